"""Events as intervals of time: which lies inside which, and how those that overlap share time.

Unless a function says otherwise, events are in the order that `in_order` gives.
"""

import heapq

import numpy as np
from numpy.typing import NDArray

from hlo_lab.inputs.protos.columns import Integers
from hlo_lab.tools.profile.trace import Kind, Role

Mask = NDArray[np.bool_]
_ROUNDING_PS = 1000
_FEW = 64
_END = "end: "


def in_order(lane: Integers, start: Integers, duration: Integers) -> Integers:
    """Sorts by lane, start and longest first, so each event comes before those inside it."""
    order = np.argsort(start, kind="stable")
    order = order[
        np.argsort(lane[order].astype(np.min_scalar_type(lane.max(initial=0))), kind="stable")
    ]
    is_tied = (np.diff(start[order], prepend=0) == 0) & (np.diff(lane[order], prepend=-1) == 0)
    # A sort by all three keys is several times as slow, and few events start together.
    tied = np.flatnonzero(is_tied | np.roll(is_tied, -1))
    some = order[tied]
    order[tied] = some[np.lexsort((-duration[some], start[some], lane[some]))]
    return order


def parents(lane: Integers, start: Integers, end: Integers, nests: Mask) -> Integers:
    """For each event that `nests`, the innermost one around it. Otherwise -1."""
    parent = np.where(nests & (np.diff(lane, prepend=-1) == 0), np.arange(len(lane)) - 1, -1)
    reach = np.maximum(end - _ROUNDING_PS, start + 1)
    unsure = np.flatnonzero(parent >= 0)
    while len(unsure) > _FEW:
        unsure = unsure[end[parent[unsure]] < reach[unsure]]
        parent[unsure] = parent[parent[unsure]]
        unsure = unsure[parent[unsure] >= 0]
    for event in unsure.tolist():
        while parent[event] >= 0 and end[parent[event]] < reach[event]:
            parent[event] = parent[parent[event]]
    return parent


def nearest(parent: Integers, among: Mask) -> Integers:
    """For each event, the innermost of `among` that is around it, or -1."""
    found = parent.copy()
    unsure = np.flatnonzero(found >= 0)
    while len(unsure := unsure[~among[found[unsure]]]):
        found[unsure] = found[found[unsure]]
        unsure = unsure[found[unsure] >= 0]
    return found


def depths(parent: Integers) -> Integers:
    """For each event, how many are around it."""
    depth, above = (parent >= 0).astype(np.int64), parent.copy()
    unsure = np.flatnonzero(above >= 0)
    while len(unsure):
        depth[unsure] += depth[above[unsure]]
        above[unsure] = above[above[unsure]]
        unsure = unsure[above[unsure] >= 0]
    return depth


def stacked(start: Integers, end: Integers) -> list[int]:
    """For events that overlap without nesting, in order of start: the lowest row that is free."""
    busy: list[tuple[int, int]] = []
    free: list[int] = []
    rows = []
    for begins, ends in zip(start.tolist(), end.tolist(), strict=True):
        while busy and busy[0][0] <= begins:
            heapq.heappush(free, heapq.heappop(busy)[1])
        rows.append(heapq.heappop(free) if free else len(busy))
        heapq.heappush(busy, (ends, rows[-1]))
    return rows


def grouped(events: Integers, keys: Integers) -> dict[int, Integers]:
    """Splits the events by their keys, and keeps their order."""
    order = np.argsort(keys, kind="stable")
    distinct, firsts = np.unique(keys[order], return_index=True)
    return dict(zip(distinct.tolist(), np.split(events[order], firsts[1:]), strict=False))


def pooled_ops(
    kinds: list[Kind], kind: Integers, start: Integers, end: Integers, inside_op: Integers
) -> tuple[Integers, Integers]:
    """The CPU's ops that hand their work to a thread pool, and when the work of each was done.

    Their events cover only the launch: a convolution of 7 ms can have an event of 0.1 ms. XLA marks
    the true end with `end: name`, on whichever thread finishes. For other ops that mark lies inside
    their own event.
    """
    names = [shared.op if shared.role == Role.HOST else "" for shared in kinds]
    numbers = {name: number for number, name in enumerate(names) if name}
    marked = (
        shared.label.name[len(_END) :] if shared.label.name.startswith(_END) else ""
        for shared in kinds
    )
    started = np.array([numbers.get(name, -1) for name in names], int)[kind]
    ended = np.array([numbers.get(name, -1) for name in marked], int)[kind]
    marks = np.flatnonzero(ended >= 0)
    is_inside = (inside_op[marks] >= 0) & (started[inside_op[marks]] == ended[marks])
    started[inside_op[marks[is_inside]]] = -1
    marks = marks[~is_inside]
    ops = np.flatnonzero(np.isin(started, ended[marks]))
    found, by_op = [np.zeros((2, 0), np.int64)], grouped(marks, ended[marks])
    for number, own in grouped(ops, started[ops]).items():
        own, finish = own[np.argsort(start[own])], np.sort(start[by_op[number]])
        # The profile may have started or stopped while one ran.
        finish = finish[finish >= start[own[0]]][: len(own)]
        own = own[: len(finish)]
        found.append(np.stack([own, np.maximum(finish, end[own])]))
    pooled, finish = np.concatenate(found, axis=1)
    return pooled, finish


def pooled_self_times(
    start: Integers, end: Integers, busy_start: Integers, busy_end: Integers
) -> Integers:
    """How much of its span in the pool is each op's own.

    A small copy can queue behind a large product, so a moment at which a thread is `busy` with an
    op goes to none, and any other to the one that is done next.
    """
    edges = np.unique(np.concatenate([start, end]))
    idle = np.diff(edges - _covered(busy_start, busy_end, edges)).tolist()
    own, order = [0] * len(start), np.argsort(-start)
    pending = list(zip(start[order].tolist(), end[order].tolist(), order.tolist(), strict=True))
    waiting: list[tuple[int, int]] = []
    for edge, length in zip(edges.tolist(), idle, strict=False):
        while pending and pending[-1][0] <= edge:
            heapq.heappush(waiting, pending.pop()[1:])
        while waiting and waiting[0][0] <= edge:
            heapq.heappop(waiting)
        if waiting:
            own[waiting[0][1]] += length
    return np.array(own, np.int64)


def _covered(start: Integers, end: Integers, times: Integers) -> Integers:
    """How much of the time up to each of `times` is in one span or more."""
    order = np.argsort(start)
    start, reach = start[order], np.maximum.accumulate(end[order])
    fresh = reach - np.maximum(start, np.concatenate([start[:1], reach[:-1]]))
    last = np.searchsorted(start, times, "right") - 1
    return np.where(last < 0, 0, np.cumsum(fresh)[last] - np.maximum(reach[last] - times, 0))
