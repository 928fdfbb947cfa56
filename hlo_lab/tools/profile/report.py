"""The report of a profile, and the notes on what it lacks."""

from __future__ import annotations

import contextlib
import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.wording import count, duration, listing, shorten
from hlo_lab.report.blocks import Block, Data, Heading, Notes, Section, Table, Text
from hlo_lab.tools.profile import runtime
from hlo_lab.tools.profile.events import Events
from hlo_lab.tools.profile.modules import TORCH_GRAPH, short_name
from hlo_lab.tools.profile.ops import merged_ops, place_of
from hlo_lab.tools.profile.recording import Recording
from hlo_lab.tools.profile.trace import Program, Role
from hlo_lab.viewer.blocks import Board, Dashboard, Linked

if TYPE_CHECKING:
    from hlo_lab.tools.profile.result import Profile

_HEADINGS = ("self time", "share", "count", "instruction", "opcode", "source")
MOST_OPS = 10
_FOR_OPS = "hl.profile(model, args=...) times each op, and has its Python line."
_WORTH_A_NOTE = 0.01
_JSON_LIMITS = (1_000_000, 5_000_000)
"""XLA's export to JSON keeps this many events, by its version."""


def blocks(profile: Profile) -> Iterator[Block]:
    """The report of a profile: its slowest ops, its notes and its charts."""
    ops = merged_ops(profile._xla_ops)
    kernels = runtime.tensorflow_kernels(profile._events)
    yield Heading(_heading(profile, kernels))
    yield from _top_ops(profile, ops)
    if not kernels.empty:
        yield _kernel_table(kernels, is_alone=ops.empty)
        yield Data(lambda: {"tensorflow_ops": json_rows(kernels)})
    if profile.phases:
        yield Notes([", ".join(f"{name} {duration(x)}" for name, x in profile.phases.items())])
    yield Notes(profile.notes)
    if not profile.events.empty:
        yield Dashboard(lambda: board(profile))
    yield Data(lambda: json_fields(profile, profile.notes, profile._xla_ops))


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


def _heading(profile: Profile, kernels: pd.DataFrame) -> str:
    ops, events = profile._xla_ops, count(len(profile.events), "event")
    if not ops.empty:
        return (
            f"{profile.name}: {duration(ops['self_seconds'].sum())} in "
            f"{count(len(ops[['module', 'instruction']].drop_duplicates()), 'op')} of "
            f"{count(ops['module'].nunique(dropna=False), 'module')} on "
            f"{count(ops['device'].nunique(), 'device')}; {events}"
        )
    traces = profile._recording.traces
    if executions := runtime.executions(traces):
        graphs = [Program.of(key).name for trace in traces for key in trace.protos]
        graph = f" of one graph, {shorten(short_name(graphs[0]), 60)}," if len(graphs) == 1 else ""
        compiles = count(runtime.compiles(traces).times, "compile")
        return f"{profile.name}: {count(executions, 'execution')}{graph} and {compiles}; {events}"
    if not kernels.empty:
        return f"{profile.name}: {_outside_xla(kernels)}; {events}"
    return f"{profile.name}: {events}, and no ops"


def _outside_xla(kernels: pd.DataFrame) -> str:
    seconds = duration(kernels["self_seconds"].sum())
    return f"{seconds} in {count(len(kernels), 'op')} that TensorFlow ran without XLA"


def _kernel_table(kernels: pd.DataFrame, is_alone: bool) -> Section:
    total = kernels["self_seconds"].sum() or 1
    rows = [
        [duration(seconds), f"{seconds / total:.1%}", f"{times:,}", kernel, place_of("", scope)]
        for kernel, scope, times, seconds in kernels.itertuples(index=False)
    ]
    headings, caption = ("time", "share", "count", "op", "scope"), _outside_xla(kernels)
    table = Table(headings, rows, range(3), most=MOST_OPS, rest='.by("kernel")')
    if is_alone:
        return Section([table])
    return Section([Text(f"Also {caption}:", only="text"), table], f"Also {caption}")


def _top_ops(profile: Profile, ops: pd.DataFrame) -> Iterator[Block]:
    """The table of the slowest ops. A last column has what best tells them apart."""
    has_several, rows, codes = ops["module"].nunique() > 1, [], []
    top = ops.head(MOST_OPS)
    for op in top.to_dict("records"):
        name = shorten(op["instruction"], 50)
        if has_several:
            name += f" in {shorten(short_name(op['module']), 30)}"
        figures = duration(op["self_seconds"]), f"{op['share']:.1%}", f"{op['count']:,}"
        rows.append([*figures, name, op["opcode"], place_of(op["source"], op["scope"])])
        codes.append(shorten(_code(profile, op["module"], op["instruction"]), 60))

    def with_column(heading: str, cells: Sequence[str]) -> Iterator[Block]:
        longer = [[*row, cell] for row, cell in zip(rows, cells, strict=True)]
        return top_table((*_HEADINGS, heading), longer)

    if top["source"].all() and top["source"].nunique() == 1 < top["scope"].nunique():
        yield from with_column("scope", [place_of("", scope) for scope in top["scope"]])
    elif any(codes):  # A page that is passed on is to have none of the user's code.
        yield from (replace(block, only="text") for block in with_column("code", codes))
        yield from (replace(block, only="html") for block in top_table(_HEADINGS, rows))
    else:
        yield from top_table(_HEADINGS, rows)


def _code(profile: Profile, name: str, instruction: str) -> str:
    try:
        module = profile.modules[name].ir
        return module.code_at(module.source_of(*module.find(instruction)))
    except HloLabError:  # The profile's notes tell of what is absent or damaged.
        return ""


def board(profile: Profile) -> Board:
    """The charts of a profile, over the graphs of its modules."""
    if profile._xla_ops.empty:
        return Board(charts={"Timeline": profile.timeline()})
    charts = {
        "Top ops": profile.top_ops(),
        "Timeline": profile.timeline(),
        "By scope": profile.treemap(),
        "Roofline": profile.roofline(),
    }
    graphs = {}
    for name, ops in merged_ops(profile._xla_ops).groupby("module", sort=False):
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
    if (compiles := runtime.compiles(recording.traces)).times:
        yield (
            f"XLA spent {duration(compiles.seconds)} on {count(compiles.times, 'compile')} while "
            "the profiler was on. That is not in the times of the ops."
        )
    yield from _notes_on_kernels(events)
    yield from recording.notes


def notes_on_lines(profile: Profile) -> Iterator[str]:
    """Why the ops of some modules have no Python line, or may have that of another call."""
    ops = profile._ops.frame
    seconds, lines = ops["self_seconds"], ops.groupby("module")["source"].nunique()
    is_torchs = ops["module"].astype(str).str.startswith(TORCH_GRAPH)
    if seconds[is_torchs & ops["source"].isna()].sum() > _WORTH_A_NOTE * seconds.sum():
        yield (
            "PyTorch/XLA records no Python lines in a backward pass, and others only if a graph is "
            f"compiled inside `with hl.profile()` or with XLA_HLO_DEBUG=1. {_FOR_OPS}"
        )
    if profile._recording.is_block and "jax" in sys.modules:
        names = (str(name) for name in lines.index[lines == 1])
        eager = [name for name in names if _is_jaxs_own(profile, name)]
        if seconds[ops["module"].isin(eager)].sum() > _WORTH_A_NOTE * seconds.sum():
            yield (
                f"JAX ran ops one by one, outside jit: {listing(eager, 3)}. Each has the line that "
                "first ran it with those shapes. Under jax.jit, every use has its own."
            )


def _is_jaxs_own(profile: Profile, module: str) -> bool:
    """Whether a module is that of a function such as `jnp.sort`, and not of one of the user's."""
    name = Program.of(module).name.removeprefix("jit_")
    jax = sys.modules["jax"]
    if not any(name.strip("_") in vars(package) for package in (jax.numpy, jax.lax, jax.nn)):
        return False
    frames = profile.modules[module].ir.frames if module in profile.modules else None
    return not (frames and frames.files_that_define(name))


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
    if runtime.executions(recording.traces):
        return (
            "XLA ran, but the profile has no events for its ops: the work may have been still "
            f"under way when the profiler stopped, or the device was not traced. {_FOR_OPS}"
        )
    if not runtime.tensorflow_kernels(events).empty:
        return (
            "No XLA program ran. To have XLA compile these ops, give jit_compile=True to "
            f"tf.function or to Keras's compile. {_FOR_OPS}"
        )
    if recording.is_block:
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
