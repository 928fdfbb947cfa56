"""The reports of a profile and of two compared, and the notes on what a profile lacks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from hlo_lab.ir.wording import count, duration, file_and_line, shorten
from hlo_lab.legacy.markup import escape, folded, printable, table, title
from hlo_lab.report.charts import has_plotly
from hlo_lab.report.text import aligned
from hlo_lab.tools.diff.page import notes
from hlo_lab.tools.profile.events import Events
from hlo_lab.tools.profile.recording import Recording
from hlo_lab.tools.profile.trace import Role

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


# What a reader of the tables should know about the events behind them.


_WORTH_A_NOTE = 0.01
_JSON_LIMITS = (1_000_000, 5_000_000)
"""XLA's export to JSON keeps this many events, by its version."""


def remarks(recording: Recording, events: Events) -> Iterator[str]:
    for trace in recording.traces:
        yield from trace.notes
        if not trace.planes and len(trace.start) in _JSON_LIMITS:
            yield (
                f"{trace.host} has exactly {count(len(trace.start), 'event')}, where the export to "
                "JSON drops the rest. Read the .xplane.pb."
            )
        if dropped := [
            number for number in (y.get("dropped_traces") for y in trace.planes.values()) if number
        ]:
            yield f"The profiler's buffers were full, and it dropped {dropped[0]} events."
    if not any(kind.op for kind in events.kinds):
        yield _why_no_ops(recording, events)
    yield from _of_kernels(events)
    yield from recording.notes


def _why_no_ops(recording: Recording, events: Events) -> str:
    if any(trace.notes for trace in recording.traces):
        return "There are no ops in what was read."
    if any("hlo_op" in kind.label.stats for kind in events.kinds):
        return (
            "There are no ops: the host launched some, but the device's own events are missing. "
            "On an NVIDIA GPU, that happens when CUPTI cannot be loaded or may not be used."
        )
    if recording.original:
        return "There are no ops: after optimisation, the module has nothing left to compute."
    if recording.machine:
        return "There are no ops: the block ran no XLA program in this process."
    return (
        "There are no ops: no XLA program ran while the profiler was on, or tracing of the device "
        "was off. JAX returns early, so wait with block_until_ready before the profiler stops."
    )


def _of_kernels(events: Events) -> Iterator[str]:
    totals = np.bincount(events.kind, events.own, len(events.kinds)).tolist()
    kernels = [
        (kind.op, ns)
        for kind, ns in zip(events.kinds, totals, strict=True)
        if kind.role == Role.STREAM
    ]
    least = _WORTH_A_NOTE * sum(ns for _, ns in kernels)
    if (graphs := sum(ns for op, ns in kernels if op.startswith("command_buffer"))) > least:
        yield (
            f"{duration(graphs / 1e9)} are in command buffers (CUDA or HIP graphs), each of "
            'which is one op. .by("kernel") splits them; for their ops, profile with '
            "XLA_FLAGS=--xla_gpu_enable_command_buffer= (empty)."
        )
    if (others := sum(ns for op, ns in kernels if not op)) > least:
        yield (
            f"{duration(others / 1e9)} on the GPU belong to no op, as copies from the host do. "
            '.by("kernel") has them.'
        )
