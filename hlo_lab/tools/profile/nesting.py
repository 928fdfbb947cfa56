"""Which event lies inside which. Events are in the order of lane, start, and longest first."""

import heapq

import numpy as np
from numpy.typing import NDArray

from hlo_lab.inputs.protos.columns import Integers

Mask = NDArray[np.bool_]
_ROUNDING_PS = 1000
_FEW = 64


def in_order(lane: Integers, start: Integers, duration: Integers) -> Integers:
    """The positions of the events, each before those inside it."""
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
    order = np.argsort(keys, kind="stable")
    distinct, firsts = np.unique(keys[order], return_index=True)
    return dict(zip(distinct.tolist(), np.split(events[order], firsts[1:]), strict=False))
