"""Keeps the marks of the arrays of a run.

Marks belong to array objects, which tuples, calls and loops hand on as they are, and they go when
the array does.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from hlo_lab.analysis.device_counts import device_counts
from hlo_lab.backends.reference.nans.origins import (
    SHARED_BIT,
    Kind,
    Origins,
    Site,
)
from hlo_lab.backends.reference.nans.propagation import (
    Labels,
    merged,
)
from hlo_lab.backends.reference.places import Position
from hlo_lab.backends.reference.plan import Place
from hlo_lab.backends.reference.store import buffer_of, distinct
from hlo_lab.ir.module import Module
from hlo_lab.ir.tuple_tree import map_values
from hlo_lab.values.dtypes import Array

_FIRST_SWEEP = 32 * 2**20
MERGES: tuple[np.ufunc, ...] = (np.maximum, np.bitwise_or, np.maximum)
"""For each field of `Marks`."""


class Marks(NamedTuple):
    """What is known of each element of an array."""

    origin: Labels = None
    """For a NaN or an infinity, the mark of its earliest cause."""
    sites: Labels = None
    """For a NaN or an infinity, the bits of all its causes."""
    decision: Labels = None
    """For any value, the mark of a decision that it depends on."""


UNMARKED = Marks()


@dataclass(slots=True)
class _Entry:
    """The marks of one array, for as long as it lives."""

    marks: Marks
    reference: weakref.ref[Array]
    stand_in: Array | None = None


@dataclass
class Ledger:
    """What the devices of a run share: the marks of all arrays, and what the marks stand for."""

    module: Module
    devices: int
    origins: Origins = field(default_factory=Origins)
    sites: dict[tuple[object, ...], Site] = field(default_factory=dict)
    entries: dict[int, _Entry] = field(default_factory=dict)
    sent: dict[tuple[int, int], dict[int, list[Marks]]] = field(default_factory=dict)
    """For one run of an operand of a collective, the marks of its leaves on each device."""
    holders: list[Callable[[], list[Marks]]] = field(default_factory=list)
    """What lists the marks that each device keeps apart from arrays."""
    positions: list[Position] = field(default_factory=list)
    outputs: dict[int, list[Marks]] = field(default_factory=dict)
    """By device."""
    latest_nan: int = 0
    """The mark of the NaN that was handled last."""
    _bits: int = 0
    _size_after_sweep: int = 0

    @cached_property
    def partitions(self) -> int:
        return device_counts(self.module, self.devices)[1]

    def of(self, x: Array | None) -> Marks:
        """The marks of an array."""
        return entry.marks if (entry := self.entries.get(id(x))) else UNMARKED

    def around(self, part: Array) -> list[Marks]:
        """The marks of the arrays that share their memory with one."""
        arrays = (entry.reference() for entry in list(self.entries.values()))
        return [self.of(x) for x in arrays if x is not None and buffer_of(x) is buffer_of(part)]

    def put(self, x: Array, marks: Marks) -> None:
        """Gives an array these marks, in place of any others."""
        fields = [np.broadcast_to(y, x.shape) if _has_any(y) else None for y in marks]  # type: ignore[arg-type]
        key, entries = id(x), self.entries
        if all(labels is None for labels in fields):
            entries.pop(key, None)
        else:
            entries[key] = _Entry(Marks(*fields), weakref.ref(x, lambda _: entries.pop(key, None)))

    def unmarked(self, value: Any) -> Any:
        """A value with copies for its marked arrays, so that keeping it keeps no marks alive."""

        def stand_in(x: Any) -> Any:
            if (entry := self.entries.get(id(x))) is None:
                return x
            if entry.stand_in is None:
                once = x[*(slice(None if stride else 1) for stride in x.strides), ...]
                entry.stand_in = np.broadcast_to(once.copy(), x.shape)
            return entry.stand_in

        return map_values(value, stand_in) if self.entries else value

    def site(self, kind: Kind, place: Place, calls: Sequence[Place]) -> Site:
        """The one site for these."""
        key = (kind, id(place[1]), *(id(call) for _, call in calls))
        if key not in self.sites:
            bit = min(1 << self._bits, SHARED_BIT) if kind in (Kind.NAN, Kind.INF) else 0
            self._bits += bool(bit)
            self.sites[key] = Site(kind, place, tuple(calls), bit)
        return self.sites[key]

    def sweep(self) -> None:
        """Forgets the origins that nothing leads to any more, if they take much room."""
        if self.origins.size < max(_FIRST_SWEEP, 2 * self._size_after_sweep):
            return
        held = [entry.marks for entry in list(self.entries.values())]
        held += [x for sent in self.sent.values() for leaves in sent.values() for x in leaves]
        held += [marks for leaves in self.outputs.values() for marks in leaves]
        held += [marks for holder in self.holders for marks in holder()]
        arrays = [x for marks in held for x in (marks.origin, marks.decision) if x is not None]
        firsts = [site.first for site in self.sites.values() if site.first]
        self.origins.keep_only([*arrays, np.array([self.latest_nan], np.uint64)], firsts)
        self._size_after_sweep = self.origins.size


def as_one(marks: Sequence[Marks]) -> Marks:
    """One mark of each field for all the elements of these arrays."""
    fields: list[Labels] = []
    for n, merge in enumerate(MERGES):
        given = (labels for x in marks if (labels := x[n]) is not None)
        fields.append(merged(merge, *(merge.reduce(x, None, initial=0) for x in given)))
    return Marks(*fields)


def fitted(marks: Marks, sizes: tuple[int, ...]) -> Marks:
    """The marks of an array that was cut, repeated or padded to these sizes."""

    def cut(labels: Labels) -> Labels:
        if labels is None or labels.shape == sizes:
            return labels
        found = np.zeros(sizes, np.uint64)
        kept = tuple(slice(min(pair)) for pair in zip(labels.shape, sizes, strict=True))
        found[kept] = labels[kept]
        return found

    return marks if marks is UNMARKED else Marks(*map(cut, marks))


def _has_any(labels: Labels) -> bool:
    return labels is not None and bool(distinct(np.asarray(labels))[0].any())
