"""A profile in words."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pandas as pd

from hlo_lab.ir.wording import count, duration, file_and_line, shorten
from hlo_lab.legacy.markup import escape, folded, printable, table, title
from hlo_lab.report.charts import has_plotly
from hlo_lab.report.text import aligned
from hlo_lab.tools.diff.page import notes

if TYPE_CHECKING:
    from hlo_lab.tools.profile.result import Profile

MOST_OPS = 10
_HEADINGS = ("self time", "share", "count", "instruction", "opcode", "source")
_SUMMED = ["count", "self_seconds", "async_seconds", "flops", "bytes_accessed"]
_WORDS = ["module", "instruction", "opcode", "fused", "scope", "source", "shape"]


def frame(profile: Profile) -> pd.DataFrame:
    return profile.ops


def text(profile: Profile) -> str:
    return report_text(*report(profile))


def report(profile: Profile) -> tuple[str, Sequence[str], list[list[str]], Sequence[str]]:
    phases = ", ".join(f"{name} {duration(x)}" for name, x in profile.phases.items())
    remarks = (*filter(None, [phases]), *profile.notes)
    return _heading(profile), _HEADINGS, _rows(profile), remarks


def report_text(
    heading: str, columns: Sequence[str], rows: list[list[str]], remarks: Sequence[str]
) -> str:
    lines = aligned([columns, *rows], right=range(3)) if rows else []
    return "\n".join(map(printable, [heading, *lines, *remarks]))


def report_words(
    heading: str, columns: Sequence[str], rows: list[list[str]], remarks: Sequence[str]
) -> str:
    """Above a chart of the same, the table is closed."""
    cells = table(columns, (list(map(escape, row)) for row in rows))
    listed = folded("The top ops, as a table", cells, is_open=not has_plotly()) if rows else ""
    return title(heading) + notes(tuple(remarks)) + listed


def _heading(profile: Profile) -> str:
    ops, events = profile.ops, count(len(profile.events), "event")
    if ops.empty:
        return f"{profile.name}: {events}, and no ops"
    return (
        f"{profile.name}: {duration(ops['self_seconds'].sum())} in "
        f"{count(len(ops[['module', 'instruction']].drop_duplicates()), 'op')} of "
        f"{count(ops['module'].nunique(dropna=False), 'module')} on "
        f"{count(ops['device'].nunique(), 'device')}; {events}"
    )


def merged_ops(profile: Profile) -> pd.DataFrame:
    """Summed over the devices, slowest first. Missing words are empty."""
    ops = profile.ops.assign(**{name: _as_words(profile.ops[name]) for name in _WORDS})
    groups = ops.groupby(_WORDS[:2], sort=False)
    merged = groups[_WORDS[2:]].first().join(groups[_SUMMED].sum(min_count=1)).reset_index()
    merged["share"] = merged["self_seconds"] / (merged["self_seconds"].sum() or 1)
    return merged.sort_values("self_seconds", ascending=False, kind="stable", ignore_index=True)


def _as_words(column: pd.Series) -> pd.Series[str]:
    return column.astype(object).where(column.notna(), "").astype(str)


def _rows(profile: Profile) -> list[list[str]]:
    ops = merged_ops(profile)
    has_several = ops["module"].nunique() > 1
    return [
        [
            duration(op["self_seconds"]),
            f"{op['share']:.1%}",
            f"{op['count']:,}",
            shorten(op["instruction"], 50) + f" in {shorten(op['module'], 30)}" * has_several,
            op["opcode"],
            file_and_line(op["source"]),
        ]
        for op in ops.head(MOST_OPS).to_dict("records")
    ]
