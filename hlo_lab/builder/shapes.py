"""Reads the shapes and element types that a user gives."""

from typing import Any

import numpy as np

from hlo_lab.builder.call_sites import brief
from hlo_lab.builder.encoding import whole_numbers
from hlo_lab.builder.value import Value
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation, Module
from hlo_lab.ir.shapes import ELEMENT_TYPES, ArrayShape, Shape
from hlo_lab.ops.faults import Invalid
from hlo_lab.syntax.cursor import Cursor, ParseFault
from hlo_lab.syntax.shapes import read_shape
from hlo_lab.transforms.runnable import judge_as_is
from hlo_lab.values.dtypes import element_type_of


def shape_from(given: object) -> Shape:
    wanted = f'needs a shape such as "f32[2,3]" or "(s32[], f32[<=4])", but has {brief(given)}'
    if not isinstance(given, str | Shape):
        raise Invalid(wanted)
    cursor = Cursor.over(text := str(given).strip())
    try:
        shape = read_shape(cursor)
    except ParseFault:
        raise Invalid(wanted) from None
    if text[cursor.position :]:
        raise Invalid(wanted)
    alone = Computation("main", (Instruction("that", "parameter", shape, literal="0"),), "that")
    for fault in judge_as_is(Module("shape", (alone,), "main")).errors:
        raise Invalid(f"needs a valid shape, but has one {fault.message}")
    return shape


def array_from(given: object, element_type: str) -> ArrayShape:
    """From a whole shape, or from its dimensions alone."""
    if not isinstance(given, str | Shape):
        sizes = whole_numbers(given, "the shape")
        if min(sizes, default=0) < 0:
            raise Invalid(f"needs sizes from 0, but has {list(sizes)}")
        given = ArrayShape(element_type, sizes)
    return require_array(shape_from(given))


def type_from(given: Any) -> str:
    """From HLO's name or NumPy's type."""
    if isinstance(given, str):
        name = given
    else:
        try:
            name = element_type_of(np.dtype(given)) if given is not None else ""
        except (TypeError, ValueError):
            name = ""
    name = next((key for key, each in ELEMENT_TYPES.items() if each.numpy_name == name), name)
    if name not in ELEMENT_TYPES:
        raise Invalid(f'needs an element type such as "f32" or "s32", but has {brief(given)}')
    return name


def require_array(given: Shape | Value) -> ArrayShape:
    shape = given.shape if isinstance(given, Value) else given
    if not isinstance(shape, ArrayShape) or shape.is_token:
        raise Invalid(f"needs an array, but has {shape.text(layout=False)}")
    return shape
