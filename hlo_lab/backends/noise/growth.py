"""Follows how an error grows through a run, to name the op that amplifies it most."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hlo_lab.backends.noise.formats import F32, is_wide
from hlo_lab.backends.noise.widening import WideStep
from hlo_lab.backends.reference.dynamic_arrays import DynamicArray
from hlo_lab.backends.reference.places import Calls
from hlo_lab.ir.tuple_tree import flatten
from hlo_lab.values.dtypes import Array


class Amplifier(NamedTuple):
    """Of the ops that an array's error came through, the one that enlarged it most."""

    step: WideStep
    calls: Calls
    gain: float
    """Its result's error over its operands', or over one rounding if that is more."""


class Growth:
    """The error of each array of one run, by the array's identity.

    An error is the largest deviation, relative to the array's magnitude if that is over 1, as the
    tolerance is. Tuples, calls and loops hand arrays on as they are, and so need no rule.
    """

    def __init__(self) -> None:
        self._errors: dict[int, tuple[float, Amplifier | None]] = {}

    def amplifier_of(self, array: Array) -> Amplifier | None:
        """The amplifier of an array that the run still holds."""
        return self._errors.get(id(array), (0.0, None))[1]

    def note(
        self, step: WideStep, calls: Calls, operands: Sequence[Any], result: Any, exact: Any
    ) -> None:
        """Takes in a step's result. Without its `exact` value, it has its operands' error."""
        known = (self._errors.get(id(x)) for x in map(_data, operands))
        came, best = max(filter(None, known), key=lambda entry: entry[0], default=(0.0, None))
        exacts = flatten(exact)
        for array, to in zip(map(_data, flatten(result)), step.formats, strict=False):
            error = came if exact is None else _error(array, next(exacts), came)
            gain = error / max(came, (to or F32).error) if came < np.inf else 1.0
            is_best = exact is not None and error > 0 and (not best or gain > best.gain)
            self._errors[id(array)] = error, Amplifier(step, calls, gain) if is_best else best


def _data(value: Any) -> Any:
    return value.data if isinstance(value, DynamicArray) else value


def _error(array: Any, exact: Any, otherwise: float) -> float:
    if array is None or array.shape != exact.shape:
        return otherwise
    if not is_wide(array):
        return float((array != exact).any())
    largest, error = np.abs(exact).max(initial=1), np.abs(array - exact).max(initial=0)
    if not np.isfinite(error):
        is_finite = np.isfinite(exact)
        if not np.isfinite(array[is_finite]).all():
            return np.inf
        return _error(array[is_finite], exact[is_finite], otherwise)
    return float(error / largest)
