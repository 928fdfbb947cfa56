"""The events of every host on one clock, each with its op, its depth and its self time."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hlo_lab.inputs.protos.columns import Integers
from hlo_lab.report.tables import with_origin
from hlo_lab.tools.profile import intervals
from hlo_lab.tools.profile.intervals import Mask, grouped
from hlo_lab.tools.profile.modules import Programs
from hlo_lab.tools.profile.trace import (
    LATEST_PS,
    Kind,
    Program,
    Role,
    Trace,
    device_of,
    op_of,
    roles_of,
)

_LONGEST_SKEW_NS = 86_400 * 10**9
_CONTROL = re.compile(r"(?:while|cond|conditional|(?:closed_)?call)(?:\..*)?")
"""The usual names of control flow, since an event does not say its opcode."""


@dataclass(frozen=True, eq=False)
class Events:
    """Events, as an array for each field. Times are whole nanoseconds, as in `ProfileData`."""

    kinds: list[Kind]
    lanes: list[str]
    kind: Integers
    lane: Integers
    start: Integers
    duration: Integers
    self_time: Integers
    overlap: Integers
    """The time for which an op was under way beside others, and which is not its own."""
    depth: Integers
    is_first: Mask
    """False for the further kernels of an op that takes several."""

    @classmethod
    def of(cls, traces: Sequence[Trace]) -> "Events":
        """The events of all the hosts. With several, a device's name starts with its host's."""
        kinds: list[Kind] = []
        lanes: list[str] = []
        parts = []
        for trace in traces:
            own = _of_host(trace)
            skew = trace.origin_ns - traces[0].origin_ns
            start = own.start + (skew if abs(skew) < _LONGEST_SKEW_NS else -own.start.min())
            numbers = own.kind + len(kinds), own.lane + len(lanes)
            times = start, own.duration, own.self_time, own.overlap
            parts.append((*numbers, *times, own.depth, own.is_first))
            host = f"{trace.host}/" if len(traces) > 1 else ""
            kinds += [kind._replace(device=host + kind.device) for kind in own.kinds]
            lanes += own.lanes
        return cls(kinds, lanes, *(np.concatenate(column) for column in zip(*parts, strict=True)))

    def having(self, *roles: Role) -> Mask:
        """Which events are in a lane with one of these roles."""
        return np.array([kind.role in roles for kind in self.kinds], bool)[self.kind]

    def to_frame(self, programs: Programs) -> pd.DataFrame:
        """The table `Profile.events`."""
        kinds = self.kinds
        modules = [programs.name_of(x.program) if x.is_in_program else None for x in kinds]
        # A TPU names an event by the whole text of its instruction.
        names = [x.op if x.op and x.role != Role.STREAM else x.label.name for x in kinds]
        columns = {
            "device": _categories([kind.device for kind in kinds], self.kind),
            "lane": _categories(self.lanes, self.lane),
            "name": _categories(names, self.kind),
            "start_seconds": (self.start - self.start.min(initial=LATEST_PS)) / 1e9,
            "seconds": self.duration / 1e9,
            "self_seconds": self.self_time / 1e9,
            "depth": self.depth,
            "module": _categories(modules, self.kind),
            "instruction": _categories([kind.op or None for kind in kinds], self.kind),
        }
        return with_origin(pd.DataFrame(columns, copy=False))


def _of_host(trace: Trace) -> Events:
    """Gives each event of one host its op, and each moment to one event of a lane."""
    order = intervals.in_order(trace.lane, trace.start, trace.duration)
    lane, label, start = trace.lane[order], trace.label[order], trace.start[order]
    duration = trace.duration[order]
    end, roles = start + duration, roles_of(trace.lanes)
    role = np.array(roles, np.int8)[lane]
    kind, kinds = _kinds(trace, roles, lane, label, _modules(trace, lane, label, role, start, end))
    is_op = np.array([bool(kind.op) for kind in kinds], bool)[kind]
    is_async = (role == Role.ASYNC_OPS) | (role == Role.ASYNC)

    parent = intervals.parents(lane, start, end, ~is_async & (role != Role.STREAM))
    inside_op = intervals.nearest(parent, is_op)
    # A thread's ops are shown on their device, apart from the rest of what it does.
    peer = np.where(is_op, inside_op, intervals.nearest(parent, ~is_op))
    depth = intervals.depths(peer)

    whole = duration // 1000
    is_in_op = ~is_op & (inside_op >= 0)
    holder = np.where(inside_op >= 0, inside_op, parent)
    inner = np.bincount(holder + 1, np.where(is_in_op, 0, whole), len(whole) + 1)[1:]
    self_time = np.where(is_async | is_in_op, 0, np.maximum(whole - inner.astype(np.int64), 0))

    device = pd.factorize(np.array([kind.device for kind in kinds], object))[0][kind]
    pooled, finish = intervals.pooled_ops(kinds, kind, start, end, inside_op)
    # What a loop waits for is in the ops of its body, on whichever threads they run.
    is_control = np.array([bool(_CONTROL.fullmatch(kind.op)) for kind in kinds], bool)
    is_control[kind[inside_op[is_op & (inside_op >= 0)]]] = True
    is_work, overlap = is_op & ~is_control[kind], np.where(role == Role.ASYNC_OPS, whole, 0)
    working = np.flatnonzero(is_work[pooled])
    for number, some in grouped(working, device[pooled][working]).items():
        ops, busy = pooled[some], is_work & (device == number)
        in_pool = intervals.pooled_self_times(end[ops], finish[some], start[busy], end[busy])
        self_time[ops] += in_pool // 1000
        overlap[ops] = np.maximum((finish[some] - start[ops]) // 1000 - self_time[ops], 0)
    whole[pooled] = (finish - start[pooled]) // 1000
    end[pooled], lane[pooled], is_async[pooled] = finish, len(trace.lanes), True
    for some in grouped(np.flatnonzero(is_async), (lane * len(kinds) + device)[is_async]).values():
        some = some[np.argsort(start[some], kind="stable")]
        depth[some] = intervals.stacked(start[some], end[some])

    lanes = [*(lane.name for lane in trace.lanes), "Thread pool"]
    is_first = _firsts(kinds, kind, lane, is_op & (role == Role.STREAM))
    return Events(
        kinds, lanes, kind, lane, start // 1000, whole, self_time, overlap, depth, is_first
    )


def _modules(
    trace: Trace, lane: Integers, label: Integers, role: np.ndarray, start: Integers, end: Integers
) -> Integers:
    """For each of a TPU's ops, the label of the module's event that it started in. Otherwise -1."""
    found = np.full(len(lane), -1)
    modules = np.flatnonzero(role == Role.MODULES)
    ops = np.flatnonzero((role == Role.OPS) | (role == Role.ASYNC_OPS))
    plane = pd.factorize(np.array([lane.plane for lane in trace.lanes], object))[0]
    by_plane = grouped(modules, plane[lane[modules]])
    for number, own in grouped(ops, plane[lane[ops]]).items():
        if number in by_plane:
            around = by_plane[number][np.argsort(start[by_plane[number]], kind="stable")]
            last = around[np.searchsorted(start[around], start[own], "right") - 1]
            is_inside = (start[last] <= start[own]) & (start[own] <= end[last])
            found[own[is_inside]] = label[last[is_inside]]
    return found


def _kinds(
    trace: Trace, roles: list[Role], lane: Integers, label: Integers, module: Integers
) -> tuple[Integers, list[Kind]]:
    """The number of each event's kind, and the kinds."""
    places: dict[tuple[Role, str], int] = {}
    place_of = [
        places.setdefault((role, device_of(lane)), len(places))
        for role, lane in zip(roles, trace.lanes, strict=True)
    ]
    place = np.array(place_of, int)[lane]
    kind = pd.factorize((place * len(trace.labels) + label) * (len(trace.labels) + 1) + module)[0]
    examples = np.zeros(kind.max(initial=-1) + 1, np.int64)
    examples[kind] = np.arange(len(kind))
    kinds, listed = [], list(places)
    columns = (column[examples].tolist() for column in (place, label, module))
    for where, own, around in zip(*columns, strict=True):
        (role, device), named = listed[where], trace.labels[own]
        op = op_of(named, role)
        if around >= 0 or role == Role.MODULES:
            program = Program.of(trace.labels[own if around < 0 else around].name)
        else:
            program = Program.of(named.text("hlo_module"), named.stats.get("program_id"))
        if op and role == Role.HOST:
            device = f"CPU:{named.text('device_ordinal') or 0}"
        kinds.append(Kind(named, role, device, op, program))
    return kind, kinds


def _firsts(kinds: list[Kind], kind: Integers, lane: Integers, is_kernel: Mask) -> Mask:
    """Which events begin a run of their op: of several kernels, each return of the first."""
    is_first, kernels = np.ones(len(kind), bool), np.flatnonzero(is_kernel)
    numbers: dict[tuple[str, Program], int] = {}
    op = np.array([numbers.setdefault((x.op, x.program), len(numbers)) for x in kinds], int)
    own = kind[kernels]
    is_new = (np.diff(op[own], prepend=-1) != 0) | (np.diff(lane[kernels], prepend=-1) != 0)
    is_first[kernels] = own == own[is_new][np.cumsum(is_new) - 1]
    return is_first


def _categories(values: Sequence[str | None], rows: Integers) -> "pd.Categorical":
    codes, distinct = pd.factorize(np.array(values, object))
    is_used = np.bincount(codes[rows] + 1, minlength=len(distinct) + 1)[1:] > 0
    kept = np.append(np.cumsum(is_used) - 1, -1)
    return pd.Categorical.from_codes(kept[codes][rows], pd.Index(distinct[is_used].tolist()))
