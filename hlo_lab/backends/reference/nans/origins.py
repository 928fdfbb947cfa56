"""Where a NaN or an infinity was made, and the mark that stands for that on an element.

A mark is a uint64: a `Kind` in its high bits, and below them a serial number, which counts down.
So the maximum of several marks is the earliest of the gravest kind.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from hlo_lab.backends.reference.places import Calls, Iteration
from hlo_lab.backends.reference.plan import Place
from hlo_lab.values.dtypes import Array

_SERIAL_BITS = 60
_LAST_SERIAL = 2**_SERIAL_BITS - 1
SHARED_BIT = 1 << 63
"""The bit of every site after the first 63."""


class Kind(IntEnum):
    """What an element is, from the least grave."""

    TESTED = 1
    """The answer of a test for NaN or infinity, or a library's status code."""
    DECIDED = 2
    """A finite value that a NaN decided, through a comparison, an argmax or a conversion."""
    MASK = 3
    """An infinity that is written in the program or given to it."""
    INF = 4
    FILL = 5
    """A NaN that is written in the program, and not yet among data."""
    TIMES_ZERO = 6
    """A NaN that a factor of 0 did not remove."""
    NAN = 7

    @property
    def least(self) -> np.uint64:
        """No mark of this kind is smaller, and every mark of a lesser kind is."""
        return np.uint64(self.value << _SERIAL_BITS)


@dataclass(eq=False)
class Site:
    """An instruction, reached by one chain of calls, that makes marks of one kind."""

    kind: Kind
    place: Place
    calls: Calls
    bit: int
    """Stands for the site on each element that it is a cause of. 0 unless it makes a NaN or INF."""
    first: Link | None = None
    call: str = ""
    """For an elementwise op, its first element with the operands' values: `log(-2)`."""
    times: int = 0
    """In how many runs it made any, on the device of the first."""
    devices: set[int] = field(default_factory=set)


@dataclass(eq=False, slots=True)
class Origin:
    """One run of a site. Element n of its result has the serial number `start + n`."""

    site: Site
    start: int
    device: int
    step: int
    """How many values the device had computed, with this one."""
    run: int
    loops: tuple[Iteration, ...]
    leaf: int
    shape: tuple[int, ...]
    count: int
    """Of the elements that it marked."""
    parents: tuple[Array, Array] | None
    """Flat indices in order, and for each and those up to the next, the mark that it came from."""


class Link(NamedTuple):
    """One element of an origin."""

    origin: Origin
    position: int
    """Its flat index."""

    @property
    def kind(self) -> Kind:
        return self.origin.site.kind

    @property
    def coordinates(self) -> tuple[int, ...]:
        return tuple(map(int, np.unravel_index(self.position, self.origin.shape)))


class Origins:
    """The origins of one run, on all its devices, in the order in which they arose."""

    def __init__(self) -> None:
        self._origins: list[Origin] = []
        self.next_start = 0
        self.size = 0
        """About how many bytes they take."""

    def add(self, origin: Origin, is_new: Array) -> Array:
        """Takes an origin that starts at `next_start`. Returns a mark for each of its elements."""
        self._origins.append(origin)
        self.next_start += is_new.size
        self.size += _bytes(origin)
        first = origin.site.kind.least + np.uint64(_LAST_SERIAL - origin.start)
        return np.asarray(first - np.arange(is_new.size, dtype=np.uint64).reshape(is_new.shape))

    def link(self, mark: int) -> Link:
        """The element that a mark stands for."""
        serial = _LAST_SERIAL - (int(mark) & _LAST_SERIAL)
        origin = self._origins[bisect_right(self._origins, serial, key=lambda x: x.start) - 1]
        return Link(origin, serial - origin.start)

    def chain(self, link: Link) -> list[Link]:
        """The links that led to one, the earliest first, and then itself."""
        links = [link]
        while parents := link.origin.parents:
            if not (mark := parents[1][np.searchsorted(parents[0], link.position, "right") - 1]):
                break
            links.append(link := self.link(mark))
        return links[::-1]

    def distinct(self, marks: Array) -> Iterator[int]:
        """The greatest of these marks for each origin that has any, from the greatest down."""
        marks = np.unique(marks)
        while len(marks) and (mark := int(marks[-1])):
            yield mark
            origin, position = self.link(mark)
            last = max(mark + position - (int(np.prod(origin.shape)) - 1), 0)
            marks = marks[: np.searchsorted(marks, np.uint64(last))]

    def keep_only(self, marks: Iterable[Array], links: Iterable[Link]) -> None:
        """Forgets each origin that none of these leads to, as most in a long loop do not."""
        pending = [self.link(mark).origin for array in marks for mark in self.distinct(array)]
        pending += [link.origin for link in links]
        kept: set[Origin] = set()
        while pending:
            if (origin := pending.pop()) not in kept:
                kept.add(origin)
                parents = self.distinct(origin.parents[1]) if origin.parents else ()
                pending += [self.link(mark).origin for mark in parents]
        self._origins = [origin for origin in self._origins if origin in kept]
        self.size = sum(map(_bytes, self._origins))


def number(value: object) -> str:
    """An element's value in words."""
    return f"{value:.7g}" if isinstance(value, float) else str(value).lower()


def parents_of(is_new: Array, marks: Array | None) -> tuple[Array, Array] | None:
    """The marks of the new elements, in the form of `Origin.parents`."""
    if marks is None or not (found := np.broadcast_to(marks, is_new.shape)[is_new]).any():
        return None
    is_change = np.concatenate([[True], found[1:] != found[:-1]])
    return np.flatnonzero(is_new)[is_change], found[is_change]


def _bytes(origin: Origin) -> int:
    return 512 + sum(array.nbytes for array in origin.parents or ())
