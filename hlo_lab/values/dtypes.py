"""The NumPy type of each element type."""

import math
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.shapes import ELEMENT_TYPES, UNBOUNDED, ArrayShape
from hlo_lab.ir.wording import shorten

Array = NDArray[Any]
Value = Array | None
"""An array at its real size, or None for a token."""

_BY_NUMPY_NAME = {known.numpy_name: name for name, known in ELEMENT_TYPES.items()}
_NUMPY_RANK = 64
_NUMPY_SIZE = 2**58
_WIDEST = {
    "pred": "bool",
    "signed": "int64",
    "unsigned": "uint64",
    "float": "float64",
    "complex": "complex128",
}


@cache
def dtype_of(element_type: str) -> np.dtype[Any]:
    """The NumPy type of an element type. Raises `HloLabError` if there is none."""
    name = ELEMENT_TYPES[element_type].numpy_name if element_type in ELEMENT_TYPES else ""
    if hasattr(np, name):
        return np.dtype(name)
    # Imported at the first narrow type, since it can take seconds.
    import ml_dtypes

    if not hasattr(ml_dtypes, name):
        raise HloLabError(f"NumPy and ml_dtypes have no type that can hold {element_type}.")
    return np.dtype(name)  # The import has registered the name.


@cache
def element_type_of(dtype: np.dtype[Any]) -> str:
    """XLA's name for the type, or NumPy's where XLA has none."""
    return _BY_NUMPY_NAME.get(dtype.name, dtype.name)


def widened(array: Array) -> Array:
    """The same values in a type that NumPy itself has, and that converts to Python numbers."""
    return array.astype(_WIDEST[ELEMENT_TYPES[element_type_of(array.dtype)].kind])


def float_info(dtype: np.dtype[Any]) -> Any:
    """NumPy's `finfo`, for narrow types too."""
    if hasattr(np, dtype.name):
        return np.finfo(dtype)
    import ml_dtypes

    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def integer_range(element_type: str) -> tuple[int, int]:
    """The least and the greatest value of an integer type or of pred."""
    kind, bits, _ = ELEMENT_TYPES[element_type]
    if kind == "pred":
        return 0, 1
    return (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if kind == "signed" else (0, 2**bits - 1)


def why_unholdable(shape: ArrayShape) -> str | None:
    """Why no run can have a value of this shape, as the rest of a sentence about the value."""
    if UNBOUNDED in shape.dimensions:
        reason = "XLA needs a bound (<=N) in place of ?"
    elif shape.rank > _NUMPY_RANK or math.prod(filter(None, shape.dimensions)) > _NUMPY_SIZE:
        reason = "NumPy cannot hold an array of that shape"
    else:
        return None
    return f"is {shorten(str(shape), 80)}, and {reason}"
