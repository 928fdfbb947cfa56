"""What a reader of the tables should know about the events behind them."""

from collections.abc import Iterator

import numpy as np

from hlo_lab.ir.wording import count, duration
from hlo_lab.tools.profile.events import Events
from hlo_lab.tools.profile.recording import Recording
from hlo_lab.tools.profile.roles import Role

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
        if dropped := [number for number in (y.get("dropped_traces") for y in trace.planes.values()) if number]:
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
        (kind.op, ns) for kind, ns in zip(events.kinds, totals, strict=True) if kind.role == Role.STREAM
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
