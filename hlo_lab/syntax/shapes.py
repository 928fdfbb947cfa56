"""Reads shapes, and overrides those that XLA's parser does not take as written."""

import re
from collections.abc import Sequence
from functools import lru_cache

from hlo_lab.ir.attributes import COMMENT
from hlo_lab.ir.shapes import (
    UNBOUNDED,
    ArrayShape,
    BufferShape,
    Layout,
    OmittedShape,
    Shape,
    TupleShape,
    compatible,
)
from hlo_lab.ir.wording import shorten
from hlo_lab.syntax.cursor import GAP, Cursor, ParseFault

SHAPE_START = re.compile(r"\(|b\(|[a-z]\w*+[ \t]*+\[")

# A brace after a shape may also open a computation, whose first token is never a digit or a colon.
_ARRAY = re.compile(
    r"([a-z]\w*+)[ \t]*+\[([^\[\]]*+)\]"
    rf"(?:(?:[ \t]++(?=\{{\s*+[\d:]))?\{{((?:[\d,\s]++|{COMMENT})*+)"
    r"(?::((?:[^{}\n]++|\{[^{}\n]*+\})*+))?\})?"
)
_UNCLOSED = re.compile(r"[a-z]\w*+\[")
_DIMENSION = re.compile(r"(<=)?(\d{1,19})|\?")
_GAPS = re.compile(rf"(?=[\s/]){GAP}")


def read_shape(cursor: Cursor) -> Shape:
    """Reads the shape at the cursor, or raises `ParseFault`."""
    if match := cursor.take(_ARRAY):
        try:
            return _array(*match.groups(""))
        except ValueError as error:
            raise ParseFault(str(error), match.start(2)) from None
    if opened := cursor.peek(_UNCLOSED):
        raise ParseFault("this '[' is never closed", opened.end() - 1)
    with cursor.nested():
        if cursor.accept("("):
            return TupleShape(tuple(cursor.items(lambda: read_shape(cursor), ")", "a tuple shape")))
        if cursor.accept("b("):
            array = read_shape(cursor)
            cursor.expect(")", "to close the buffer shape")
            return BufferShape(array)
    raise cursor.expected("a shape such as f32[2,3]")


def shape_at(text: str) -> Shape | None:
    """The shape that a text starts with, if any."""
    try:
        return read_shape(Cursor.over(text))
    except ParseFault:
        return None


@lru_cache(maxsize=8192)
def _array(element_type: str, sizes: str, order: str, details: str) -> ArrayShape:
    dimensions, dynamic = [], []
    for axis, text in enumerate(_entries(sizes)):
        match = _DIMENSION.fullmatch(text.replace("<= ", "<="))
        if not match:
            found = shorten(text, 30)
            raise ValueError(f"expected a size, <=bound or ? for dimension {axis}, found {found!r}")
        dimensions.append(int(match[2]) if match[2] else UNBOUNDED)
        if match[1] or not match[2]:
            dynamic.append(axis)
    axes = _entries(order)
    if not all(axis.isdecimal() and len(axis) < 20 for axis in axes):
        raise ValueError(
            f"expected dimension numbers in the layout, found {{{shorten(order, 30)}}}"
        )
    details = details.strip()
    layout = Layout(tuple(map(int, axes)), details) if axes or details else None
    return ArrayShape(element_type, tuple(dimensions), tuple(dynamic), layout)


def _entries(text: str) -> list[str]:
    text = _GAPS.sub(" ", text).strip()
    return [entry.strip() for entry in text.split(",")] if text else []


OVERRIDDEN = frozenset(
    {"add-dependency", "after-all", "infeed", "outfeed", "recv", "recv-done", "send", "send-done"}
)
"""The opcodes whose shape XLA's parser takes from the operands, whatever the text declares."""

_CONTEXT = ArrayShape("u32")
_TOKEN = ArrayShape("token")


def overriding_shape(opcode: str, declared: Shape, operands: Sequence[Shape]) -> Shape | None:
    """The shape that replaces the declared one. None if that stands, or if it cannot be told.

    The transfers of the earliest dumps have no tokens, match no case here, and keep their shapes.
    """
    implied: Shape
    match opcode, declared, operands:
        case ("after-all", _, _) | ("outfeed", _, [_, _]):
            implied = _TOKEN
        case "send-done", _, [TupleShape([_, _, _]) | OmittedShape()]:
            implied = _TOKEN
        case "add-dependency", _, [data, _]:
            implied = data
        case ("send", _, [data, _]) | ("recv", TupleShape([data, *_]), [_]):
            implied = TupleShape((data, _CONTEXT, _TOKEN))
        case ("recv-done", _, [TupleShape([data, _, _])]) | ("infeed", TupleShape([data, *_]), [_]):
            implied = TupleShape((data, _TOKEN))
        case _:
            return None
    parts = implied.elements if isinstance(implied, TupleShape) else ()
    if compatible(declared, implied) or any(isinstance(part, OmittedShape) for part in parts):
        return None
    return implied
