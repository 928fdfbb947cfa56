"""What the host's events tell besides XLA's ops: executions, compiles and TensorFlow's kernels."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from hlo_lab.tools.profile.events import Events
from hlo_lab.tools.profile.trace import Role, Trace

_EXECUTIONS = (
    r"PjRtComputationClient::Execute(?:Computation|Replicated)",
    r"[CG]puExecutable::ExecuteAsyncOnStream",
)
_COMPILES = (
    r"PjRtComputationClient::Compile",
    r"backend_compile(?:_and_load)?",
    r"[CG]puCompiler::RunBackend",
)
"""Each layer of a runtime has an event for the same thing, so the first that occurs is counted."""
_KERNEL = re.compile(r"(?P<scope>[A-Za-z0-9.][\w.\-/>]*+):(?P<kernel>_?[A-Z]\w*+)")
_EAGER = re.compile(r"EagerLocalExecute: (?P<kernel>[A-Z]\w*+)")
_NOT_WORK = re.compile(
    r"_?Xla(?:Launch\w*|Run|Compile)|(?:Stateful)?PartitionedCall|(?:Stateless)?(?:While|If|Case)"
    r"|SyncDevice"
)
"""Kernels that only call others, or wait."""
_SIGNS_OF_TENSORFLOW = ("EagerExecute", "ExecutorState::Process", "SessionRun", "FunctionRun")


class Tally(NamedTuple):
    """How often something happened, and the seconds that it took in all."""

    times: int = 0
    seconds: float = 0.0


def executions(traces: Iterable[Trace]) -> int:
    """How often torch_xla or TensorFlow launched a compiled program."""
    return sum(_tally(trace, _EXECUTIONS).times for trace in traces)


def compiles(traces: Iterable[Trace]) -> Tally:
    """The compiles that ended while the profiler was on."""
    found = [_tally(trace, _COMPILES) for trace in traces]
    return Tally(sum(tally.times for tally in found), sum(tally.seconds for tally in found))


def _tally(trace: Trace, patterns: Sequence[str]) -> Tally:
    for pattern in map(re.compile, patterns):
        is_wanted = np.array([bool(pattern.fullmatch(x.name)) for x in trace.labels], bool)
        if len(durations := trace.duration[is_wanted[trace.label]]):
            return Tally(len(durations), durations.sum() / 1e12)
    return Tally()


def tensorflow_kernels(events: Events) -> pd.DataFrame:
    """The ops that TensorFlow ran without XLA: `kernel`, `scope`, `count` and `self_seconds`."""
    names = [kind.label.name if kind.role == Role.HOST else "" for kind in events.kinds]
    rows, known = [], set(names)
    if not known.isdisjoint(_SIGNS_OF_TENSORFLOW):
        counts = np.bincount(events.kind, minlength=len(names))
        seconds = np.bincount(events.kind, events.duration, len(names)) / 1e9
        for name, times, total in zip(names, counts.tolist(), seconds.tolist(), strict=True):
            if kernel := _kernel_of(name, known):
                rows.append((*kernel, times, total))
    frame = pd.DataFrame(rows, columns=["kernel", "scope", "count", "self_seconds"])
    summed = frame.groupby(["kernel", "scope"], as_index=False).sum()
    return summed.sort_values("self_seconds", ascending=False, kind="stable", ignore_index=True)


def _kernel_of(name: str, known: set[str]) -> tuple[str, str] | None:
    """An event's kernel and its node. An eager op has no node, and only some have two events."""
    match = _KERNEL.fullmatch(name) or _EAGER.fullmatch(name)
    if not match or _NOT_WORK.fullmatch(kernel := match["kernel"]):
        return None
    if match.re is _KERNEL:
        return kernel, match["scope"]
    return None if f"{kernel}:{kernel}" in known else (kernel, "(eager)")


def has_work(trace: Trace) -> bool:
    """Whether its framework compiled or ran anything, besides our own waits."""
    known = {label.name for label in trace.labels}
    has_kernels = not known.isdisjoint(_SIGNS_OF_TENSORFLOW) and any(
        _kernel_of(name, known) for name in known
    )
    has_ops = any("hlo_op" in label.stats for label in trace.labels)
    return has_kernels or has_ops or bool(executions([trace]) or compiles([trace]).times)
