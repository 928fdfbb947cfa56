"""Renders blocks as text for a terminal, and as JSON."""

import dataclasses
import json
import math
import textwrap
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, get_args

from hlo_lab.ir.diagnostics import Finding, Severity, report
from hlo_lab.ir.frames import Source
from hlo_lab.ir.wording import count, printable
from hlo_lab.report.blocks import (
    Block,
    Code,
    Data,
    FindingList,
    Heading,
    Notes,
    Section,
    Table,
    Text,
    and_more,
    flattened,
)

_WIDTH = 100
_MOST_OF_A_CODE = {"error": 20, "warning": 5, "note": 2}


def to_text(blocks: Iterable[Block]) -> str:
    """The text form, with control characters escaped."""
    parts: list[str] = []
    for block in blocks:
        if block.only != "html" and (text := _text_of(block)):
            parts.append(f"\n{text}" if block.apart and parts else text)
    return printable("\n".join(parts))


def _text_of(block: Block) -> str:
    match block:
        case Heading():
            return block.text
        case Text(wrap=True):
            margin = " " * block.indent
            wrapper = textwrap.TextWrapper(
                _WIDTH, margin, margin, break_long_words=False, break_on_hyphens=False
            )
            return wrapper.fill(block.text)
        case Text() | Code():
            return textwrap.indent(block.text, " " * block.indent)
        case Notes():
            more = and_more(len(block.items), block.most, block.rest)
            items = filter(None, [*block.items[: block.most], more])
            return "\n".join(block.prefix + item for item in items)
        case Table() if block.rows:
            lines = aligned([block.headings, *block.rows[: block.most]], right=block.right)
            more = and_more(len(block.rows), block.most, block.rest)
            return "\n".join([*lines, f"  {more}"] if more else lines)
        case FindingList(most=None):
            return "\n\n".join(map(_group_text, by_code(block.findings)))
        case FindingList(most=int(most)):
            return report(block.findings, most)
        case Section():
            return to_text(block.blocks)
    return ""


def aligned(rows: Sequence[Sequence[str]], *, right: Container[int] = ()) -> list[str]:
    """Rows as indented lines of aligned columns. `right` has the columns that hold numbers."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "".join(
            "  " + (cell.rjust if place in right else cell.ljust)(widths[place])
            for place, cell in enumerate(row)
        ).rstrip()
        for row in rows
    ]


def by_code(findings: Sequence[Finding]) -> list[list[Finding]]:
    """Groups findings by code. If they come in order of severity, a group starts with its worst."""
    groups: dict[str, list[Finding]] = {}
    for finding in findings:
        groups.setdefault(finding.code, []).append(finding)
    return list(groups.values())


def tally(findings: Sequence[Finding]) -> str:
    """Counts findings by severity, as in "1 error, 2 notes"."""
    severities = [finding.severity for finding in findings]
    counts = [count(severities.count(x), x) for x in get_args(Severity) if x in severities]
    return ", ".join(counts) or "nothing found"


def _group_text(group: list[Finding]) -> str:
    most = _MOST_OF_A_CODE[group[0].severity]
    lines = [str(finding) for finding in group[:most]]
    if more := and_more(len(group), most):
        lines.append(f"{more} of {group[0].code}")
    return "\n".join(lines)


def to_json(blocks: Iterable[Block]) -> dict[str, Any]:
    """The JSON form: each block that has a key, and the fields of each `Data`."""
    fields: dict[str, object] = {}
    for block in flattened(blocks):
        if isinstance(block, Data):
            fields |= block.fields()
        elif block.key:
            fields[block.key] = _content_of(block)
    return {key: plain(value) for key, value in fields.items()}


def _content_of(block: Block) -> object:
    match block:
        case Heading() | Text() | Code():
            return block.text
        case Notes():
            return block.items
        case Table():
            return [dict(zip(block.headings, row, strict=True)) for row in block.rows]
        case FindingList():
            return block.findings
    raise TypeError(f"A {type(block).__name__} has no JSON form")


def plain(value: Any) -> Any:
    """A value in JSON's own types. A table becomes its rows, and NaN or an infinity null."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Source):
        return str(value)
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, Sequence):
        return [plain(item) for item in value]
    if dataclasses.is_dataclass(value):
        names = [x.name for x in dataclasses.fields(value)]
        if isinstance(value, Finding):
            names.remove("is_live")
        return {name: plain(getattr(value, name)) for name in names}
    if hasattr(value, "columns"):
        return json.loads(value.to_json(orient="records"))
    return plain(value.tolist())
