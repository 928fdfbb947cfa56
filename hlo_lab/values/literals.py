"""Writes values as HLO literals."""

from collections.abc import Iterator

from hlo_lab.ir.shapes import Shape, TupleShape
from hlo_lab.values.dtypes import Value, widened


def to_literal(shape: Shape, leaves: Iterator[Value]) -> str:
    if isinstance(shape, TupleShape):
        return f"({', '.join(to_literal(element, leaves) for element in shape.elements)})"
    array = next(leaves)
    return "{}" if array is None else _nested(widened(array).tolist())


def _nested(value: object) -> str:
    if isinstance(value, list):
        return f"{{{', '.join(map(_nested, value))}}}"
    if isinstance(value, complex):
        return f"({value.real!r}, {value.imag!r})"
    return repr(value).lower()
