"""Findings as text and as HTML: grouped by code, the worst first."""

from collections.abc import Sequence
from typing import get_args

from hlo_lab.ir.diagnostics import Finding, Severity
from hlo_lab.ir.wording import count
from hlo_lab.legacy.markup import escape, folded

_MOST_IN_TEXT = {"error": 20, "warning": 5, "note": 2}
_MOST_IN_HTML = 50
_OPEN_AT_FIRST = 5
_COLOURS = {"error": "#d1242f", "warning": "#bf8700", "note": "#8c959f"}


def grouped(findings: Sequence[Finding]) -> list[list[Finding]]:
    """The findings are in order of severity, so each group starts with its worst."""
    groups: dict[str, list[Finding]] = {}
    for each in findings:
        groups.setdefault(each.code, []).append(each)
    return list(groups.values())


def tally(findings: Sequence[Finding]) -> str:
    counts = ((sum(x.severity == each for x in findings), each) for each in get_args(Severity))
    return ", ".join(count(*each) for each in counts if each[0]) or "nothing found"


def findings_text(findings: Sequence[Finding]) -> list[str]:
    """One block for each code."""
    blocks = []
    for group in grouped(findings):
        most = _MOST_IN_TEXT[group[0].severity]
        lines = [x.headline if x.severity == "note" else str(x) for x in group[:most]]
        if group[most:]:
            lines.append(f"… and {len(group) - most:,} more of {group[0].code}")
        blocks.append("\n".join(lines))
    return blocks


def findings_html(findings: Sequence[Finding]) -> str:
    return "".join(map(_group, grouped(findings)))


def _group(group: list[Finding]) -> str:
    worst = group[0]
    shown = len(group) if worst.severity == "error" else _OPEN_AT_FIRST
    items = [_item(each) for each in group[:_MOST_IN_HTML]]
    if group[_MOST_IN_HTML:]:
        items.append(f"<div>… and {len(group) - _MOST_IN_HTML:,} more in .to_frame()</div>")
    body = "".join(items[:shown])
    if rest := "".join(items[shown:]):
        body += folded(f"{len(group) - shown:,} more", rest)
    heading = f'<b>{escape(worst.code)}</b> <span style="opacity:.75">{tally(group)}</span>'
    is_open = worst.severity != "note" or worst.code == "dynamic.size"
    style = f"border-left:3px solid {_COLOURS[worst.severity]};padding-left:10px;margin:6px 0"
    return f'<div style="{style}">{folded(heading, body, is_open=is_open)}</div>'


def _item(finding: Finding) -> str:
    place = f'<span style="opacity:.65">line {finding.line}</span> ' if finding.line else ""
    style = "margin:2px 0 0;padding:0;background:none;font-size:90%;white-space:pre;overflow-x:auto"
    has_excerpt = finding.excerpt and finding.severity != "note"
    excerpt = f'<pre style="{style}">{escape(finding.excerpt)}</pre>' if has_excerpt else ""
    return f'<div style="margin:4px 0">{place}{escape(finding.message)}{excerpt}</div>'
