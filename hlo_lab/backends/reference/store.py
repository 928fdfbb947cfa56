"""Keeps the values of a run within a budget."""

from array import array
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hlo_lab.ir.shapes import ArrayShape
from hlo_lab.ir.tuple_tree import map_values
from hlo_lab.ops.numerics import native
from hlo_lab.values.convert import leaves_of
from hlo_lab.values.dtypes import Array, element_type_of

# What Python needs to keep one value, or one summary, beside any data.
_RECORD_BYTES = 256
_LEAST_RECORDS = 100_000
_MOST_IN_ORDER = 4_000_000


@dataclass(frozen=True, slots=True, repr=False)
class Summary:
    """What is left of an array that the budget had no room for.

    The statistics are of its finite elements, and of their magnitudes if they are complex.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    min: float | None
    max: float | None
    mean: float | None
    nans: int
    infs: int

    def __repr__(self) -> str:
        parts = [str(ArrayShape(element_type_of(self.dtype), self.shape))]
        if self.mean is not None:
            parts.append(f"{self.min:.6g} to {self.max:.6g}, mean {self.mean:.6g}")
        parts += [f"{n:,} {what}" for n, what in ((self.nans, "NaN"), (self.infs, "infinite")) if n]
        return f"<Summary of {'; '.join(parts)}>"


def summary(x: Array | Summary) -> Summary:
    """The statistics of an array."""
    if isinstance(x, Summary):
        return x
    data, repeats = distinct(x)
    nans = infs = 0
    if data.dtype.kind in "fc" and not (is_finite := np.isfinite(data)).all():
        nans = int(np.count_nonzero(np.isnan(data)))
        infs = data.size - int(np.count_nonzero(is_finite)) - nans
        data = data[is_finite]
    if not data.size:
        return Summary(x.shape, x.dtype, None, None, None, nans * repeats, infs * repeats)
    with np.errstate(all="ignore"):
        data = np.abs(data) if data.dtype.kind == "c" else data
        low, high, mean = float(data.min()), float(data.max()), float(data.mean(dtype=np.float64))
    return Summary(x.shape, x.dtype, low, high, mean, nans * repeats, infs * repeats)


def distinct(x: Array) -> tuple[Array, int]:
    """An array without what a broadcast repeats, in a NumPy type; and how often it repeats."""
    if not x.size or all(x.strides):
        return native(x), 1
    once = x[*(slice(None if stride else 1) for stride in x.strides), ...]
    return native(once), x.size // once.size


def buffer_of(x: Array) -> Array:
    """The array that owns the memory."""
    while isinstance(x.base, np.ndarray):
        x = x.base
    return x


@dataclass
class History:
    """The values that one instruction has had."""

    values: list[Any] = field(default_factory=list)
    """The first runs and the last."""
    runs: int = 0
    number: int = 0
    """How many other instructions had run before its first run."""
    latest: dict[int, int] = field(default_factory=dict)
    """For each route, or chain of calls, that led to it: where its last value is in `values`."""


@dataclass
class Order:
    """What ran at each step, as the number of its history, and inside how many calls."""

    numbers: "array[int]" = field(default_factory=lambda: array("i"))
    depths: "array[int]" = field(default_factory=lambda: array("H"))


class Store:
    """The history of each instruction, within a budget of bytes.

    When room runs out, a loop's earlier values become summaries first, and then new ones do.
    """

    def __init__(self, budget: int) -> None:
        self.histories: dict[str, History] = {}
        self.order = Order()
        self.summarised = self.dropped = 0
        self._room = budget
        self._records = max(budget // _RECORD_BYTES, _LEAST_RECORDS)
        self._holders: Counter[int] = Counter()
        self._superseded: deque[tuple[list[Any], int]] = deque()

    def add(self, label: str, value: Any, depth: int, route: int) -> None:
        """Records one run of an instruction, inside `depth` calls that have the number `route`."""
        if (history := self.histories.get(label)) is None:
            history = self.histories[label] = History(number=len(self.histories))
        if len(self.order.numbers) < _MOST_IN_ORDER:
            self.order.numbers.append(history.number)
            self.order.depths.append(depth)
        history.runs += 1
        values = history.values
        self._records -= 1
        # The last value by another route is kept, as the value of another Python line.
        if self._records < 0 and len(values) > 1 and history.latest.get(route) == len(values) - 1:
            self._release(values.pop())
            self.dropped += 1
        elif values:
            self._superseded.append((values, len(values) - 1))
        history.latest[route] = len(values)
        values.append(value)
        self._hold(value)
        while self._room < 0 and self._superseded:
            self._summarise(*self._superseded.popleft())
        if self._room < 0:
            self._summarise(values, len(values) - 1)

    def _summarise(self, values: list[Any], position: int) -> None:
        self.summarised += any(isinstance(x, np.ndarray) for x in leaves_of(values[position]))
        self._release(values[position])
        values[position] = map_values(values[position], lambda x: None if x is None else summary(x))

    def _hold(self, value: Any) -> None:
        for buffer in _buffers(value):
            self._room -= 0 if self._holders[id(buffer)] else buffer.nbytes
            self._holders[id(buffer)] += 1

    def _release(self, value: Any) -> None:
        for buffer in _buffers(value):
            self._holders[id(buffer)] -= 1
            if not self._holders[id(buffer)]:
                del self._holders[id(buffer)]
                self._room += buffer.nbytes


def _buffers(value: Any) -> list[Array]:
    return [buffer_of(leaf) for leaf in leaves_of(value) if isinstance(leaf, np.ndarray)]
