"""Decisions, such as a comparison or an argmax, that rounding may turn the other way."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hlo_lab.backends.noise.errors import Kernel
from hlo_lab.backends.noise.formats import is_wide
from hlo_lab.ir.tuple_tree import flatten, map_values
from hlo_lab.ops.op import Family, Op
from hlo_lab.ops.rounding import Decides
from hlo_lab.values.dtypes import Array

_ADRIFT = 1e-3
_ALL_NOISE = 100
_DOUBT = 4
"""A decision is in doubt if it is within so many times the largest error seen."""


class Decision:
    """One run of an op that decides: what it saw without errors, and how far that has moved.

    A flip is rare and large, so a few runs would catch it only by luck. Runs with errors therefore
    keep to the exact decision, and two further runs flip all that are in doubt, half in each.
    """

    def __init__(
        self, op: Op, how: Decides, arrays: Sequence[Any], result: Any, *, is_in_loop: bool
    ) -> None:
        self._op, self._how, self._result = op, how, result
        self._exact = self._margin(arrays)
        self._moved: Array = np.zeros(())
        self._signs: Array | None = None
        self._steers = is_in_loop and self._exact.size == 1
        self._size = float(np.abs(arrays[0]).max()) if self._steers else 0.0

    def fits(self, arrays: Sequence[Any]) -> bool:
        """Whether the operands have the real sizes that they had in the exact run."""
        return bool(self._margin_shape(arrays) == self._exact.shape)

    def kept(self, arrays: Sequence[Any], kernel: Kernel) -> Any:
        """The result that the exact decision gives. It notes how far the operands have moved."""
        moved = np.abs(self._margin(arrays) - self._exact)
        self._moved = np.fmax(self._moved, moved)
        if self._how is Decides.BY_COMPARING:
            # A tie that only exact numbers make, such as a zero pivot, is none on a backend.
            if self._breaks_ties(moved > 0):
                return kernel(arrays)
            # Where nothing but noise is compared, as a distance of 0 with 1e-12, flips are usual.
            is_noise = moved > _ALL_NOISE * np.abs(self._exact)
            if self._tests_equality or not is_noise.any():
                return self._result
            return np.where(is_noise, kernel(arrays), self._result)
        if self._how is Decides.BY_STEPS or self._op.opcode == "sign":
            return kernel([self._exact, *arrays[1:]])
        exact = flatten(self._result)
        return map_values(kernel(arrays), lambda new: _float_or(new, next(exact)))

    @property
    def is_in_doubt(self) -> bool:
        """Whether flipping may change anything."""
        if self._how in (Decides.BY_COMPARING, Decides.BY_SIGN):
            return bool(self._close_calls().any())
        return bool(self._moved.any())

    @property
    def is_near(self) -> bool:
        """Whether one more run with errors might well put it in doubt."""
        if self._how in (Decides.BY_COMPARING, Decides.BY_SIGN):
            return bool((np.abs(self._exact) < _DOUBT * self._reach()).any())
        return self.is_in_doubt

    @property
    def has_halves(self) -> bool:
        """Whether it takes two runs to flip all of it."""
        return self._how is not Decides.BY_SIGN

    @property
    def is_adrift(self) -> bool:
        """Whether it steers a loop by a value that is largely noise, as an adaptive step size does.

        To flip it by force would contradict the values around it. Errors flip it often anyway.
        """
        is_test = self._how in (Decides.BY_COMPARING, Decides.BY_SIGN)
        return is_test and self._steers and self.is_in_doubt and self._is_far

    def flipped(
        self, arrays: Sequence[Any], kernel: Kernel, half: int, random: np.random.Generator
    ) -> Any:
        """The result with one half of what is in doubt flipped. `half` is 1 or -1."""
        if self._how is Decides.BY_SIGN:
            return self._with_other_signs(arrays, kernel)
        if not self._moved.any():
            return kernel(arrays)
        if self._how is Decides.AT_AN_EDGE:
            result = kernel(arrays)
            past = kernel([np.asarray(arrays[0] + half * self._reach()), *arrays[1:]])
            return np.where(np.isfinite(past) == np.isfinite(result), result, past)
        if self._signs is None:
            self._signs = self._directions(random)
        if self._how is Decides.BY_COMPARING:
            flips = self._close_calls() & (self._signs == half)
            return np.where(flips, ~self._result, kernel(arrays))
        return kernel([np.asarray(arrays[0] + half * self._signs * self._reach()), *arrays[1:]])

    def _with_other_signs(self, arrays: Sequence[Any], kernel: Kernel) -> Any:
        """Both runs flip these, since earlier flips move a gradient more than rounding does."""
        self._moved = np.fmax(self._moved, np.abs(arrays[0] - self._exact) / 2)
        sizes = np.where(arrays[0] == 0, self._reach(), arrays[0])
        turned = np.where(self._close_calls(), -np.copysign(sizes, self._exact), arrays[0])
        return kernel([turned, *arrays[1:]])

    @property
    def _is_far(self) -> bool:
        return bool((self._reach() > _ADRIFT * self._size).any())

    def _margin(self, arrays: Sequence[Any]) -> Array:
        return np.asarray(arrays[0] - arrays[1] if self._how is Decides.BY_COMPARING else arrays[0])

    def _margin_shape(self, arrays: Sequence[Any]) -> tuple[int, ...]:
        compared = arrays[: 2 if self._how is Decides.BY_COMPARING else 1]
        return np.broadcast_shapes(*(x.shape for x in compared))

    def _reach(self) -> Array:
        """How far rounding may move each element. A few runs may all have moved one by little."""
        moved = np.nan_to_num(self._moved, posinf=0)
        typical = moved.sum() / max(np.count_nonzero(moved), 1)
        return np.asarray(_DOUBT * np.clip(typical, moved, 4 * moved))

    def _close_calls(self) -> Array:
        reach = self._reach()
        is_close = (np.abs(self._exact) <= reach) & (reach > 0)
        if self._tests_equality and not self._breaks_ties(is_close):
            # A maximum equals one of its elements on any backend, and seldom moves to another.
            is_close &= self._exact != 0
        return np.asarray(is_close)

    @property
    def _tests_equality(self) -> bool:
        return self._op.attributes.get("direction") in ("EQ", "NE")

    def _breaks_ties(self, moves: Array) -> bool:
        """Whether it tests for equality, and most of what was equal is among what moves."""
        if not self._tests_equality:
            return False
        is_tied = self._exact == 0
        return bool(2 * np.count_nonzero(is_tied & moves) > np.count_nonzero(is_tied))

    def _directions(self, random: np.random.Generator) -> Array:
        """Which way each element moves. Neighbours in rank go opposite ways."""
        shape, axes = self._exact.shape, getattr(self._op, "dimensions", (-1,))
        if self._how is Decides.BY_RANK and len(axes) == 1 and shape:
            ranks = np.argsort(np.argsort(self._exact, axes[0], kind="stable"), axes[0])
            return np.asarray(ranks % 2 * 2 - 1)
        signs = np.asarray(random.choice([-1, 1], shape))
        return (
            signs if self._op.family is Family.ELEMENTWISE else signs * random.uniform(1, 3, shape)
        )


def past_bound(
    result: Array, arrays: Sequence[Array], exacts: Sequence[Array], exact: Array, kernel: Kernel
) -> Array:
    """Where a bound has hidden the operands' errors, the result that the opposite errors give.

    A few runs may all err towards the bound, as a distance of 0 does under `maximum(d, 1e-12)`.
    """
    pairs = list(zip(arrays, exacts, strict=True))
    if any(x.shape != y.shape for x, y in pairs):
        return result
    other = kernel([x if x is y else np.asarray(y + (y - x)) for x, y in pairs])
    return np.where((result == exact) & np.isfinite(other), other, result)


def _float_or(new: Array, exact: Array) -> Array:
    return new if is_wide(new) or new.shape != exact.shape else exact
