"""Writes values as HLO literals, and reads them back."""

import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from hlo_lab.ir.attributes import COMMENT, split_commas
from hlo_lab.ir.shapes import ArrayShape, Shape, TupleShape, kind_of
from hlo_lab.ir.wording import count
from hlo_lab.values.dtypes import Array, Value, dtype_of, integer_range, widened

_ENTRY = re.compile(r"\((?:[^()]++|\(\w++\))*+\)|[^\s,{}()]++(?:\(\w++\))?")
_SPACE = re.compile(r"[\s,]++")
_READ_UP_TO = 10_000
_TRUTH = {"true": "1", "false": "0"}


def to_literal(shape: Shape, leaves: Iterator[Value]) -> str:
    """The text of a `constant` that has these leaves."""
    if isinstance(shape, TupleShape):
        return f"({', '.join(to_literal(element, leaves) for element in shape.elements)})"
    array = next(leaves)
    return "{}" if array is None else _nested(widened(array).tolist())


def _nested(value: object) -> str:
    if isinstance(value, list):
        return f"{{{', '.join(map(_nested, value))}}}"
    if isinstance(value, complex):
        return f"({_nested(value.real)}, {_nested(value.imag)})"
    if isinstance(value, float) and math.isnan(value) and math.copysign(1, value) < 0:
        return "-nan"
    return repr(value).lower()


def from_literal(shape: Shape, text: str) -> Any:
    """Reads a literal as an array, a tuple of values, or None for a token.

    Raises ValueError with what is wrong.
    """
    with np.errstate(all="ignore"):
        return _read(shape, text, _filled)


def is_lone_scalar(shape: Shape, text: str) -> bool:
    """Whether a literal is one number alone for an array, whose other elements XLA leaves at 0."""
    return (
        isinstance(shape, ArrayShape)
        and shape.rank > 0
        and min(shape.dimensions) > 0
        and kind_of(shape.element_type) != "complex"
        and "{" not in text
        and bool(_ENTRY.fullmatch(re.sub(COMMENT, "", text).strip()))
    )


def _filled(elements: Array, shape: ArrayShape) -> Array:
    array = elements.astype(dtype_of(shape.element_type))
    if array.size < shape.element_count:
        first, array = array, np.zeros(shape.element_count, array.dtype)
        array[:1] = first
    return array.reshape(shape.dimensions)


def _read(shape: Shape, text: str, finish: Callable[[Array, ArrayShape], Any]) -> Any:
    """`finish` gets each array's elements in a wide type."""
    if "/" in text:
        text = re.sub(rf"{COMMENT}|//[^\n]*+", "", text)
    text = text.strip()
    if isinstance(shape, TupleShape):
        parts = split_commas(text[1:-1]) if text[:1] + text[-1:] == "()" else [text]
        if len(parts) != len(shape.elements) or parts == [text]:
            raise ValueError(f"is not a tuple of {count(len(shape.elements), 'value')}")
        return tuple(_read(*pair, finish) for pair in zip(shape.elements, parts, strict=True))
    if not isinstance(shape, ArrayShape) or shape.is_token:
        return None
    if (kind := kind_of(shape.element_type)) is None:
        raise ValueError(f"cannot be written for the type {shape.element_type}")
    entries = _ENTRY.findall(text)
    if not is_lone_scalar(shape, text):
        if len(entries) != shape.element_count:
            found = count(len(entries), "element")
            raise ValueError(f"has {found}, not the {shape.element_count:,} of its shape")
        if entries and _SPACE.sub("", _ENTRY.sub("", text)) != _braces(shape.dimensions):
            raise ValueError(f"is not nested as {shape.text(layout=False)}")
    try:
        if kind == "complex":
            pairs = (entry.strip("()").split(",") for entry in entries)
            data = np.array([complex(_float(a), _float(b)) for a, b in pairs], np.complex128)
        elif kind == "float":
            data = np.array([_float(entry) for entry in entries], np.float64)
        else:
            data = _integers(entries, shape.element_type)
    except _OutOfRange:
        raise
    except ValueError as error:
        raise ValueError(f"has an element that is no {shape.element_type} ({error})") from None
    return finish(data, shape)


def literal_fault(shape: Shape, text: str) -> str | None:
    """What is wrong with a literal. Of a long one, only the number of elements is looked at."""
    if len(text) > _READ_UP_TO and isinstance(shape, ArrayShape) and "/" not in text:
        found = (text.count(",") + 1) // (2 if kind_of(shape.element_type) == "complex" else 1)
        if found == shape.element_count:
            return None
    try:
        _read(shape, text, lambda *_: None)
    except ValueError as fault:
        return str(fault)
    return None


class _OutOfRange(ValueError):
    """An integer does not fit its type."""


def _braces(sizes: tuple[int, ...]) -> str:
    """What is left of a literal without its elements and commas."""
    text = ""
    for size in reversed(sizes):
        text = "{" + text * size + "}"
    return text


def _float(text: str) -> float:
    # A NaN may have its payload in parentheses.
    return float(_TRUTH.get(text, text.partition("(")[0]))


def _integers(entries: list[str], element_type: str) -> Array:
    numbers = [int(_TRUTH.get(entry, entry)) for entry in entries]
    low, high = integer_range(element_type)
    if element_type == "u64":  # XLA has printed these as signed.
        numbers = [number + 2**64 if -(2**63) <= number < 0 else number for number in numbers]
    if element_type != "pred" and numbers and not low <= min(numbers) <= max(numbers) <= high:
        found = next(number for number in numbers if not low <= number <= high)
        raise _OutOfRange(f"has {found}, and {element_type} holds {low} to {high}")
    if element_type == "pred":
        return np.array([bool(number) for number in numbers], bool)
    return np.array(numbers, np.int64 if low else np.uint64)
