"""The report of a profile, and the notes on what it lacks."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.wording import count, duration, file_and_line, shorten
from hlo_lab.report.blocks import Block, Data, Heading, Notes, Section, Table
from hlo_lab.tools.profile.events import Events
from hlo_lab.tools.profile.ops import merged_ops
from hlo_lab.tools.profile.recording import Recording
from hlo_lab.tools.profile.trace import Role
from hlo_lab.viewer.blocks import Board, Dashboard, Linked

if TYPE_CHECKING:
    from hlo_lab.tools.profile.result import Profile

_HEADINGS = ("self time", "share", "count", "instruction", "opcode", "source")
MOST_OPS = 10
_WORTH_A_NOTE = 0.01
_JSON_LIMITS = (1_000_000, 5_000_000)
"""XLA's export to JSON keeps this many events, by its version."""


def blocks(profile: Profile) -> Iterator[Block]:
    """The report of a profile: its slowest ops, its notes and its charts."""
    ops = merged_ops(profile.ops)
    yield Heading(_heading(profile))
    yield from top_table(_HEADINGS, _rows(ops))
    if profile.phases:
        yield Notes([", ".join(f"{name} {duration(x)}" for name, x in profile.phases.items())])
    yield Notes(profile.notes)
    if not profile.events.empty:
        yield Dashboard(lambda: board(profile))
    yield Data(lambda: json_fields(profile, profile.notes, profile.ops))


def top_table(headings: Sequence[str], rows: list[list[str]]) -> Iterator[Block]:
    """The table of the top ops. Above a chart of the same, it is folded."""
    if rows:
        table = Table(headings, rows, right=range(3))
        yield Section([table], "The top ops, as a table", is_open="plain")


def json_rows(table: pd.DataFrame) -> object:
    """A table as JSON's rows. pandas' usual 10 decimals would round the times of short ops."""
    return json.loads(table.to_json(orient="records", double_precision=15))


def json_fields(profile: Profile, notes: Sequence[str], ops: pd.DataFrame) -> dict[str, object]:
    """The JSON form of a profile, or of the changes that led to it."""
    fields = {name: getattr(profile, name) for name in ("name", "phases", "peaks")}
    return {**fields, "notes": notes, "rows": json_rows(ops)}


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


def _rows(ops: pd.DataFrame) -> list[list[str]]:
    has_several, rows = ops["module"].nunique() > 1, []
    for op in ops.head(MOST_OPS).to_dict("records"):
        name = shorten(op["instruction"], 50)
        if has_several:
            name += f" in {shorten(op['module'], 30)}"
        figures = duration(op["self_seconds"]), f"{op['share']:.1%}", f"{op['count']:,}"
        rows.append([*figures, name, op["opcode"], file_and_line(op["source"])])
    return rows


def board(profile: Profile) -> Board:
    """The charts of a profile, over the graphs of its modules."""
    if profile.ops.empty:
        return Board(charts={"Timeline": profile.timeline()})
    charts = {
        "Top ops": profile.top_ops(),
        "Timeline": profile.timeline(),
        "By scope": profile.treemap(),
        "Roofline": profile.roofline(),
    }
    graphs = {}
    for name, ops in merged_ops(profile.ops).groupby("module", sort=False):
        # The profile's notes tell of a module that is absent or damaged.
        with contextlib.suppress(HloLabError):
            times = ops.set_index("instruction")["self_seconds"]
            graphs[str(name)] = Linked(profile.modules[str(name)].ir, times)
    return Board(charts=charts, graphs=graphs)


def notes_on(recording: Recording, events: Events) -> Iterator[str]:
    """What a reader of the tables should know about the events behind them."""
    for trace in recording.traces:
        yield from trace.notes
        if not trace.planes and len(trace.start) in _JSON_LIMITS:
            yield (
                f"{trace.host} has exactly {count(len(trace.start), 'event')}, where the export to "
                "JSON drops the rest. Read the .xplane.pb."
            )
        if dropped := [n for plane in trace.planes.values() if (n := plane.get("dropped_traces"))]:
            yield f"The profiler's buffers were full, and it dropped {dropped[0]} events."
    if not any(kind.op for kind in events.kinds):
        yield _why_no_ops(recording, events)
    yield from _notes_on_kernels(events)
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


def _notes_on_kernels(events: Events) -> Iterator[str]:
    totals = np.bincount(events.kind, events.self_time, len(events.kinds)).tolist()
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
