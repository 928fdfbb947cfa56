"""Interval arithmetic, forwards and backwards: which inputs keep a value in a function's domain.

Forwards, it finds what holds whatever the inputs are, such as that a square is not negative.
Backwards, it asks of the operands only what is still missing.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from hlo_lab.analysis.dataflow import RESHAPES, Place, known_range
from hlo_lab.ops import traits

Interval = tuple[float, float]
Demands = Iterator[tuple[Place, float, float]]

TINY = 1e-9
"""As an interval's end, it stands for "above 0"."""
ANYTHING = (-math.inf, math.inf)
_DEEPEST = 24
_MOST_FACTORS = 8

_Function = Callable[[float], Any]
_MONOTONE: dict[str, tuple[Interval, _Function, _Function]] = {
    "negate": (ANYTHING, np.negative, np.negative),
    "exponential": (ANYTHING, np.exp, np.log),
    "exponential-minus-one": (ANYTHING, np.expm1, np.log1p),
    "log": ((0, math.inf), np.log, np.exp),
    "log-plus-one": ((-1, math.inf), np.log1p, np.expm1),
    "sqrt": ((0, math.inf), np.sqrt, np.square),
    "rsqrt": ((0, math.inf), lambda x: 1 / np.sqrt(x), lambda y: 1 / np.square(y)),
    "cbrt": (ANYTHING, np.cbrt, lambda y: np.power(y, 3)),
    "tanh": (ANYTHING, np.tanh, np.arctanh),
    "logistic": (ANYTHING, lambda x: 1 / (1 + np.exp(-x)), lambda y: np.log(y) - np.log1p(-y)),
}
"""The domain of each, the function, and its inverse."""
_RANGES = {
    **dict.fromkeys(("sine", "cosine", "erf", "sign"), (-1.0, 1.0)),
    "compare": (0.0, 1.0),
    "cosh": (1.0, math.inf),
    "exp2": (TINY, math.inf),
}
_ALL_REDUCES = ("all-reduce", "reduce-scatter")
_SUMS = ("reduce", "reduce-window", *_ALL_REDUCES)


def is_input(place: Place) -> bool:
    """Whether a value is generated, and at most moved or converted on its way here."""
    place = place.invariant_source(*RESHAPES, "slice", "dynamic-slice")
    return place.instruction.is_elided or (place.opcode == "parameter" and not place.loop)


def combiner(place: Place, number: int = 0) -> str:
    """The opcode that gives one result of a reduction's computation."""
    key = "scatter" if place.opcode == "select-and-scatter" else "to_apply"
    reducer = place.frame.module.computations[dict(place.instruction.calls)[key]]
    root = (
        reducer.by_name[reducer.root.operands[number]]
        if reducer.root.opcode == "tuple"
        else reducer.root
    )
    while root.opcode in ("convert", "copy"):
        root = reducer.by_name[root.operands[0]]
    return root.opcode


def _image(function: _Function, interval: Interval, domain: Interval) -> Interval:
    with np.errstate(all="ignore"):
        low, high = sorted(float(function(np.clip(np.float64(x), *domain))) for x in interval)
    return low, high


def _product(a: Interval, b: Interval) -> Interval:
    corners = [x * y if x and y else 0.0 for x in a for y in b]
    return min(corners), max(corners)


def _magnitude(x: Interval) -> Interval:
    """An input is almost never 0, unless it is clipped there."""
    return TINY if x[0] < 0 < x[1] else max(x[0], -x[1]), max(-x[0], x[1])


class Intervals:
    """The intervals of the values of one module."""

    def __init__(self) -> None:
        self._found: dict[Place, Interval] = {}

    def of(self, place: Place, depth: int = _DEEPEST) -> Interval:
        """An interval that holds a value for almost any inputs."""
        place = place.invariant_source(*RESHAPES)
        if place not in self._found and depth:
            place.frame.budget.spend()
            low, high = known_range(place) or self._computed(place, depth - 1)
            self._found[place] = (low, high) if low <= high else ANYTHING
        return self._found.get(place, ANYTHING)

    def fits(self, place: Place, low: float, high: float) -> bool:
        """Whether a value is within these ends already."""
        least, most = self.of(place)
        return (least >= low or (least > 0 and low <= TINY)) and most <= high

    def _computed(self, place: Place, depth: int) -> Interval:
        opcode, operands = place.opcode, place.operands
        if opcode in _RANGES:
            return _RANGES[opcode]
        if opcode == "multiply":
            scale, factors = self._factors(place)
            total = (scale, scale)
            for factor, times in factors.items():
                interval = self.of(factor, depth)
                for _ in range(times):
                    total = _product(total, interval if times % 2 else _magnitude(interval))
            return total
        chosen = {"select": operands[1:], "clamp": operands[::2]}.get(opcode)
        if parts := chosen or operands[traits.moved_operands(opcode)]:
            lows, highs = zip(*(self.of(part, depth) for part in parts), strict=True)
            return min(lows), max(highs)
        if not operands or not (opcode in traits.ELEMENTWISE or opcode in _SUMS):
            return ANYTHING
        a, b = self.of(operands[0], depth), self.of(operands[-1], depth)
        if opcode in _MONOTONE:
            low, high = _image(_MONOTONE[opcode][1], a, _MONOTONE[opcode][0])
            return max(low, TINY) if opcode in ("exponential", "logistic", "rsqrt") else low, high
        if opcode in _SUMS:
            return (a[0], math.inf) if a[0] >= 0 and not place.path else ANYTHING
        if opcode == "divide" and b[0] > 0:
            low, high = _product(a, (1 / b[1], 1 / b[0]))
            return max(low, TINY) if a[0] > 0 else low, high
        return {
            "add": (a[0] + b[0], a[1] + b[1]),
            "subtract": (a[0] - b[1], a[1] - b[0]),
            "maximum": (max(a[0], b[0]), max(a[1], b[1])),
            "minimum": (min(a[0], b[0]), min(a[1], b[1])),
            "abs": _magnitude(a),
            "power": (TINY, math.inf) if a[0] > 0 else ANYTHING,
        }.get(opcode, ANYTHING)

    def _factors(self, place: Place) -> tuple[float, Counter[Place]]:
        """A product as a constant, and how often each other factor occurs."""
        scale, factors, pending = 1.0, Counter[Place](), [place]
        for number, factor in enumerate(pending):
            factor = factor.invariant_source(*RESHAPES)
            if factor.opcode in ("multiply", "negate") and number < _MOST_FACTORS:
                scale *= -1 if factor.opcode == "negate" else 1
                pending += factor.operands
            elif (fixed := known_range(factor)) and fixed[0] == fixed[1]:
                scale *= fixed[0]
            else:
                factors[factor] += 1
        return scale, factors

    def demands(self, place: Place, low: float, high: float) -> Demands:
        """Intervals for the operands of an op that put its result in this one, if any are plain."""
        opcode, operands = place.opcode, place.operands
        if opcode in _MONOTONE:
            domain, function, inverse = _MONOTONE[opcode]
            least, most = _image(inverse, (low, high), _image(function, domain, domain))
            yield operands[0], max(least, TINY) if least == 0 < low else least, most
        elif opcode == "abs" and high >= 0:
            yield operands[0], low if low > 0 else -high, high
        elif opcode in ("add", "subtract"):
            yield from self._of_sum(operands[0], operands[1], opcode == "subtract", low, high)
        elif opcode == "multiply":
            yield from _of_factors(*self._factors(place), low, high)
        elif opcode == "divide":
            least, most = self.of(operands[1])
            if least == most != 0:
                yield operands[0], *_product((low, high), (least, least))
            elif 0 <= low <= TINY and high == math.inf:
                yield operands[0], low, high  # The divisor is asked to be positive anyway.
        elif opcode == "power" and 0 < high <= 1:
            # As in Adam's 1 - beta ** step.
            yield from ((operands[0], TINY, high), (operands[1], TINY, math.inf))
        elif low >= 0 and high == math.inf:
            # A product of computed values would ask this of a whole model's weights.
            if opcode in traits.PRODUCTS and all(map(is_input, operands)):
                yield from ((operand, 0, high) for operand in operands)
            elif opcode in _SUMS:
                yield operands[0], min(low, TINY), high

    def _of_sum(self, a: Place, b: Place, is_minus: bool, low: float, high: float) -> Demands:
        sign = -1 if is_minus else 1
        first, second = self.of(a), _product(self.of(b), (sign, sign))
        for x, direction, rest in ((a, 1, second), (b, sign, first)):
            least = low - rest[0] if low > -math.inf else low
            most = high - rest[1] if high < math.inf else high
            is_fixed = (own := self.of(x))[0] == own[1]
            # To stay below a square that may be tiny, the other would have to be tiny too.
            is_squeezed = direction < 0 and rest[1] == math.inf
            if (
                least <= most
                and least < math.inf
                and most > -math.inf
                and not (is_fixed or is_squeezed)
            ):
                yield x, *_product((least, most), (direction, direction))
                return
        if not is_minus:
            yield from ((x, low if low == TINY else low / 2, high / 2) for x in (a, b))
        elif high == math.inf:
            yield from ((a, low + 2, high), (b, -1, 1))


def _of_factors(scale: float, factors: Counter[Place], low: float, high: float) -> Demands:
    if not scale or not factors:
        return
    low, high = _product((low, high), (1 / scale, 1 / scale))
    degree = factors.total()
    if degree == 1:
        yield next(iter(factors)), low, high
    elif high > 0:
        least, most = max(low, 0) ** (1 / degree), high ** (1 / degree)
        for factor, times in factors.items():
            is_signless = low <= -high or (times % 2 == 0 and low <= 2 * TINY / abs(scale))
            yield factor, -most if is_signless else least, most
