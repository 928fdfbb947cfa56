"""Where XLA's arithmetic is not NumPy's: types to compute in, conversions and orders."""

from functools import cache
from typing import Any

import numpy as np

from hlo_lab.ir.shapes import ELEMENT_TYPES, ElementType, Shape, TupleShape
from hlo_lab.values.dtypes import Array, dtype_of, element_type_of, integer_range


@cache
def type_info(dtype: np.dtype[Any]) -> ElementType:
    """The kind, bits and NumPy name of a dtype's element type."""
    return ELEMENT_TYPES[element_type_of(dtype)]


@cache
def _native_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    kind, bits, _ = type_info(dtype)
    if kind == "float":
        return np.dtype(np.float32) if bits < 32 else dtype
    return np.dtype(np.int8 if kind == "signed" else np.uint8) if bits < 8 else dtype


def native(x: Array) -> Array:
    """The same values in a type that NumPy computes in well. Rounding a sum, product or quotient
    back from float32 gives what rounding the exact one would."""
    return x.astype(_native_type(x.dtype), copy=False)


@cache
def wide_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The widest dtype of the same kind."""
    widest = {"float": "f8", "complex": "c16", "signed": "i8", "unsigned": "u8", "pred": "?"}
    return np.dtype(widest[type_info(dtype).kind])


def wide(x: Array) -> Array:
    """The same values in the widest type of their kind."""
    return x.astype(wide_type(x.dtype), copy=False)


def unsigned(x: Array) -> Array:
    """The bits of each element, as an unsigned integer of the smallest type that holds them."""
    kind, bits, _ = type_info(x.dtype)
    if bits >= 8:
        return x.view(f"u{x.dtype.itemsize}")
    raw = x.view(np.uint8) if kind == "float" else native(x).view(np.uint8)
    return np.asarray(raw & np.uint8(2**bits - 1))


def converted(x: Array, dtype: np.dtype[Any]) -> Array:
    """Converts an array to a dtype as XLA's `convert` does."""
    if x.dtype == dtype:
        return x
    old, new = type_info(x.dtype), type_info(dtype)
    if new.kind == "pred":
        return np.asarray(native(x) != 0)
    x = native(np.asarray(x.real) if old.kind == "complex" and new.kind != "complex" else x)
    if new.kind in ("signed", "unsigned"):
        if old.kind in ("float", "complex"):
            x = _saturated(x, dtype)
        return x.astype(_native_type(dtype), copy=False).astype(dtype, copy=False)
    if new.kind == "float" and new.bits < 32 and dtype != np.float16 and x.dtype != np.float32:
        x = _rounded_to_odd(x.astype(np.float64))
    return x.astype(dtype)


def converted_to(x: Array, element_type: str) -> Array:
    """Converts an array to an HLO element type as XLA's `convert` does."""
    return converted(np.asarray(x), dtype_of(element_type))


def _saturated(x: Array, dtype: np.dtype[Any]) -> Array:
    """XLA gives 0 for NaN and the nearest end for what is out of range; NumPy gives anything."""
    low, high = integer_range(element_type_of(dtype))
    holder = np.int64 if low else np.uint64
    x = x.astype(np.float64)
    inside = np.where((x > low) & (x < high), x, 0).astype(holder)
    return np.where(x >= high, holder(high), np.where(x <= low, holder(low), inside))


def _rounded_to_odd(x: Array) -> Array:
    """ml_dtypes narrows by way of float32. Rounding that step to odd keeps the whole exact."""
    near = x.astype(np.float32)
    bits = near.view(np.int32)
    is_off = (near != x) & np.isfinite(near) & (bits & 1 == 0)
    step = np.where(np.abs(near) > np.abs(x), -1, 1)
    return np.where(is_off, bits + step, bits).astype(np.int32).view(np.float32)


def joined(real: Array, imaginary: Array) -> Array:
    """Joins the parts of complex numbers. `real + 1j * imaginary` makes NaN of an infinity."""
    result = np.empty(np.broadcast_shapes(real.shape, imaginary.shape), np.complex128)
    result.real, result.imag = real, imaginary
    return result


def quotient(x: Array, y: Array) -> Array:
    """Divides as XLA does.

    Where NumPy gives NaN for a complex infinity, XLA gives the infinity or 0 that C does.
    """
    result = np.asarray(x / y)
    if result.dtype.kind != "c" or np.isfinite(result).all():
        return result

    def heading(z: Array) -> Array:
        return joined(*(np.copysign(np.isinf(part), part) for part in (z.real, z.imag)))

    is_lost = np.isnan(result.real) & np.isnan(result.imag)
    up, down = heading(x) * y.conj(), x * heading(y).conj()
    infinite = joined(up.real * np.inf, up.imag * np.inf)
    zero = joined(down.real * 0, down.imag * 0)
    sign = np.copysign(np.inf, y.real)
    result = np.where(y == 0, joined(x.real * sign, x.imag * sign), result)
    result = np.where(is_lost & np.isinf(x) & np.isfinite(y), infinite, result)
    return np.where(is_lost & np.isinf(y) & np.isfinite(x), zero, result)


def total_order(x: Array) -> Array:
    """Integers that rank floats as -NaN < -inf < -0 < +0 < +inf < +NaN. Others stay as they are."""
    kind, bits, name = type_info(x.dtype)
    if kind != "float":
        return native(x)
    raw = unsigned(x).astype(np.uint64)
    if name.endswith("fnu"):  # It has no sign.
        return raw
    magnitude = (raw & np.uint64(2 ** (bits - 1) - 1)).astype(np.int64)
    return np.where(raw >> np.uint64(bits - 1), -magnitude - 1, magnitude)


def extreme(x: Array, y: Array, *, largest: bool) -> Array:
    """XLA's `maximum` or `minimum`: NaN wins, -0 is below +0, and complex numbers go by their real
    parts first."""
    if x.dtype.kind == "c":
        is_above = (x.real > y.real) | ((x.real == y.real) & (x.imag > y.imag))
        return np.where(is_above == largest, x, y)
    result: Array = np.maximum(x, y) if largest else np.minimum(x, y)
    if x.dtype.kind == "f" and (tied := x == y).any():
        return np.where(tied, np.where(np.signbit(x) == largest, y, x), result)
    return result


def reinterpreted(x: Array, dtype: np.dtype[Any], *, packs_preds: bool = False) -> Array:
    """The bits of all the elements, lowest first, as a vector of another type."""
    old, new = (1 if packs_preds and t.kind == "b" else type_info(t).bits for t in (x.dtype, dtype))
    flat = np.ascontiguousarray(x).reshape(-1)
    if old < 8:
        bits = np.unpackbits(unsigned(flat)[:, None], axis=1, count=old, bitorder="little")
        if new >= 8:
            flat = np.packbits(bits, bitorder="little")
    elif new < 8:
        bits = np.unpackbits(flat.view(np.uint8), bitorder="little")
    if new < 8:
        flat = np.packbits(bits.reshape(-1, new), axis=1, bitorder="little").reshape(-1)
    return flat.view(np.uint8) != 0 if dtype.kind == "b" else flat.view(dtype)


def zeros(shape: Shape) -> Any:
    """A value of this shape, all zeros and taking no memory, for what XLA leaves undefined."""
    if isinstance(shape, TupleShape):
        return tuple(map(zeros, shape.elements))
    (leaf,) = shape.leaves()
    if leaf.is_token:
        return None
    return np.broadcast_to(np.zeros((), dtype_of(leaf.element_type)), leaf.dimensions)


def elements_of(shape: Shape) -> tuple[Shape, ...]:
    """The elements of a tuple shape. Any other shape has none."""
    return shape.elements if isinstance(shape, TupleShape) else ()
