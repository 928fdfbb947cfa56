"""Linear expressions in an element's position and in unknown integers, such as `i0 + 1 - n`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

_DEEPEST = 6


@dataclass(eq=False)
class Symbol:
    """A scalar integer that is known only at run time."""

    low: int
    high: int
    choices: tuple[Linear, ...] = ()
    """If there are any, it is the least or the greatest of them."""
    is_minimum: bool = True


@dataclass(frozen=True)
class Linear:
    """A constant plus multiples of variables. An `int` variable is the position along that axis."""

    constant: int = 0
    terms: frozenset[tuple[int | Symbol, int]] = frozenset()

    def __add__(self, other: Linear | int) -> Linear:
        if isinstance(other, int):
            return Linear(self.constant + other, self.terms)
        factors = dict(self.terms)
        for name, factor in other.terms:
            factors[name] = factors.get(name, 0) + factor
        terms = frozenset(term for term in factors.items() if term[1])
        return Linear(self.constant + other.constant, terms)

    def __mul__(self, number: int) -> Linear:
        terms = frozenset((name, factor * number) for name, factor in self.terms if number)
        return Linear(self.constant * number, terms)

    def __sub__(self, other: Linear | int) -> Linear:
        return self + other * -1

    @property
    def axes(self) -> set[int]:
        """The axes along which it varies."""
        return {name for name, _ in self.terms if isinstance(name, int)}

    @property
    def symbols(self) -> set[Symbol]:
        """The unknown integers in it."""
        return {name for name, _ in self.terms if isinstance(name, Symbol)}

    def moved(self, positions: Mapping[int, Linear], dimensions: Sequence[int]) -> Linear:
        """The expression with these in place of its positions. Any other takes its worst case.

        So the result is never less than the expression, for an array of these dimensions.
        """
        total = Linear(self.constant)
        for name, factor in self.terms:
            if isinstance(name, Symbol):
                total += variable(name) * factor
            elif name in positions:
                total += positions[name] * factor
            else:
                total += max(factor * (dimensions[name] - 1), 0)
        return total

    def highest(self, dimensions: Sequence[int] = (), depth: int = _DEEPEST) -> int:
        """An upper bound, over all the positions of an array of these dimensions."""
        scalar = self.moved({}, dimensions)
        symbols = [(name, factor) for name, factor in scalar.terms if isinstance(name, Symbol)]
        bound = scalar.constant + sum(max(n * x.low, n * x.high) for x, n in symbols)
        for symbol, factor in symbols if depth > 0 else ():
            if symbol.choices:
                cases = (scalar + (x - variable(symbol)) * factor for x in symbol.choices)
                best = min if symbol.is_minimum == (factor > 0) else max
                bound = min(bound, best(x.highest((), depth - len(symbols)) for x in cases))
        return bound

    def lowest(self, dimensions: Sequence[int] = ()) -> int:
        """A lower bound, likewise."""
        return -(self * -1).highest(dimensions)


def variable(name: int | Symbol) -> Linear:
    """The position along an axis, or a symbol, by itself."""
    return Linear(0, frozenset([(name, 1)]))


def extreme(a: Linear, b: Linear, *, is_minimum: bool) -> Linear:
    """The lesser or the greater of two scalars."""
    for small, large in ((a, b), (b, a)):
        if (small - large).highest() <= 0:
            return small if is_minimum else large
    pick = min if is_minimum else max
    low, high = pick(a.lowest(), b.lowest()), pick(a.highest(), b.highest())
    return variable(Symbol(low, high, (a, b), is_minimum))
