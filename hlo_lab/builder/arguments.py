"""Reads the shapes, types and attributes that a user passes, and points at a wrong call's line."""

import inspect
import json
import linecache
import numbers
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any, Literal, get_args, get_origin

import numpy as np

from hlo_lab.analysis.verifier import verify
from hlo_lab.ir.attributes import Ints, integers
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.frames import Source
from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.shapes import ELEMENT_TYPES, ArrayShape, Shape
from hlo_lab.ops.decoding import required_type
from hlo_lab.ops.faults import Invalid
from hlo_lab.syntax.attributes import read_attributes
from hlo_lab.syntax.cursor import Cursor, ParseFault
from hlo_lab.syntax.shapes import read_shape
from hlo_lab.values.dtypes import element_type_of

_OURS = ("hlo_lab.builder.", "contextlib")
SEQUENCES = (list, tuple, range, np.ndarray)

_IN_QUOTES = ("custom_call_target", "infeed_config", "outfeed_config", "async_execution_thread")
_ESCAPES = {byte: f"\\{byte:03o}" for byte in (*range(32), *range(127, 256))} | {
    ord('"'): '\\"',
    ord("\\"): "\\\\",
    ord("\n"): "\\n",
}


class WrongCall(HloLabError):
    """A wrong call of the builder, with the caller's line in its message."""


def caller() -> Source:
    """The line of the user's program that called the builder."""
    frame = inspect.currentframe()
    while frame and str(frame.f_globals.get("__name__")).startswith(_OURS):
        frame = frame.f_back
    return Source(frame.f_code.co_filename, frame.f_lineno or 0) if frame else Source("?", 0)


def wrong(message: str) -> WrongCall:
    """An error that quotes the user's line."""
    source = caller()
    code = linecache.getline(*source).strip()
    return WrongCall(f"{source}: {message}" + (f"\n    {code}" if code else ""))


def brief(given: object) -> str:
    """A short repr of what the user passed, for a message."""
    shortener = reprlib.Repr()
    shortener.maxstring = shortener.maxother = 80
    return shortener.repr(given)


# Attributes, from Python values to text. `ops.decoding` reads them back.


def quoted(text: str) -> str:
    """Writes a string as an HLO string literal."""
    return '"' + text.encode(errors="replace").decode("latin-1").translate(_ESCAPES) + '"'


def encode(key: str, given: object, hint: Any) -> str:
    """Writes a value as an attribute's text. `hint` is the type that the op reads it as."""
    hint = required_type(hint)
    if key == "window":
        text = _window(given)
    elif key == "backend_config":
        text = _configuration(given)
    elif key == "operand_precision" and isinstance(given, str) and given.isalpha():
        text = _plain(key, [given] * 2)
    elif isinstance(given, str):
        text = _string(given) if key in _IN_QUOTES else _word(given, hint)
    else:
        is_lone = get_origin(hint) is tuple and not isinstance(given, SEQUENCES)
        text = _plain(key, [given] if is_lone else given)
    require_one_value(key, text)
    return text


def require_one_value(key: str, text: str) -> None:
    """Refuses text that would spill out of its attribute and spoil the whole module."""
    try:
        is_whole = dict(read_attributes(Cursor.over(f", {key}={text}"))) == {key: text}
    except ParseFault:
        is_whole = False
    if not is_whole or "\n" in text:
        raise Invalid(f"needs one HLO value on one line as {key}, but has {brief(text)}")


def whole_numbers(given: Any, what: str) -> Ints:
    """Reads integers from one number, several, or HLO's `{0,1}`."""
    if isinstance(given, np.ndarray):
        given = given.tolist()
    try:
        found: Any = integers(f"{{{given.strip('{}')}}}") if isinstance(given, str) else given
    except ValueError:
        found = None
    found = tuple(found) if isinstance(found, SEQUENCES) else (found,)
    if not all(isinstance(number, numbers.Integral) for number in found):
        raise Invalid(f"needs whole numbers as {what}, but has {brief(given)}")
    return tuple(map(int, found))


def per_dimension(given: Any, what: str) -> str:
    """Writes [3, 3] as `3x3`, and [(1, 2), (0, 0)] as `1_2x0_0`."""
    if isinstance(given, str):
        return given
    entries: Iterable[Any] = given if isinstance(given, SEQUENCES) else [given]
    return "x".join("_".join(map(str, whole_numbers(entry, what))) for entry in entries)


def _string(given: str) -> str:
    return given if len(given) > 1 and given[0] == given[-1] == '"' else quoted(given)


def _word(given: str, hint: Any) -> str:
    # XLA minds the case of a choice.
    choices = get_args(hint) if get_origin(hint) is Literal else ("true", "false")
    return next((choice for choice in choices if choice.lower() == given.lower()), given.strip())


def _plain(key: str, given: object) -> str:
    if isinstance(given, np.ndarray | np.generic):
        given = given.tolist()
    if isinstance(given, bool):
        return str(given).lower()
    if isinstance(given, int | float | str | Shape):
        return str(given)
    if isinstance(given, SEQUENCES):
        return f"{{{','.join(_plain(key, element) for element in given)}}}"
    raise Invalid(f"needs a number, a list or HLO text as {key}, but has {brief(given)}")


def _window(given: object) -> str:
    if isinstance(given, str):
        return given if given.startswith("{") else f"{{{given}}}"
    if not isinstance(given, Mapping):
        wanted = 'HLO text or a dict such as {"size": [2, 2], "pad": [(0, 1), (0, 1)]}'
        raise Invalid(f"needs {wanted} as window, but has {brief(given)}")
    parts = {key: per_dimension(part, key) for key, part in given.items() if part is not None}
    return f"{{{' '.join(f'{key}={text}' for key, text in parts.items() if text)}}}"


def _configuration(given: object) -> str:
    if isinstance(given, str):
        return _string(given)
    try:
        return json.dumps(given, separators=(",", ":"))
    except (TypeError, ValueError):
        raise Invalid(f"needs a string or JSON as backend_config, but has {brief(given)}") from None


# Shapes and element types.


def shape_from(given: object) -> Shape:
    """Reads and verifies a shape that is given as text or as a `Shape`."""
    wanted = f'needs a shape such as "f32[2,3]" or "(s32[], f32[<=4])", but has {brief(given)}'
    if not isinstance(given, str | Shape):
        raise Invalid(wanted)
    cursor = Cursor.over(text := str(given).strip())
    try:
        shape = read_shape(cursor)
    except ParseFault:
        raise Invalid(wanted) from None
    if cursor.position < len(text):
        raise Invalid(wanted)
    alone = Computation("main", (Instruction("that", "parameter", shape, literal="0"),), "that")
    for fault in verify(Module("shape", (alone,), "main")).errors:
        raise Invalid(f"needs a valid shape, but has one {fault.message}")
    return shape


def array_from(given: object, element_type: str) -> ArrayShape:
    """Reads an array's shape from a whole shape, or from its dimensions alone."""
    if not isinstance(given, str | Shape):
        sizes = whole_numbers(given, "the shape")
        if min(sizes, default=0) < 0:
            raise Invalid(f"needs sizes from 0, but has {list(sizes)}")
        given = ArrayShape(element_type, sizes)
    return array_shape(shape_from(given))


def array_shape(shape: Shape) -> ArrayShape:
    """The shape itself. Raises `Invalid` for a tuple or a token."""
    if not isinstance(shape, ArrayShape) or shape.is_token:
        raise Invalid(f"needs an array, but has {shape.text(layout=False)}")
    return shape


def type_from(given: Any) -> str:
    """Reads an element type from HLO's name or NumPy's type."""
    if isinstance(given, str):
        name = given
    else:
        try:
            name = element_type_of(np.dtype(given)) if given is not None else ""
        except (TypeError, ValueError):
            name = ""
    name = next((key for key, known in ELEMENT_TYPES.items() if known.numpy_name == name), name)
    if name not in ELEMENT_TYPES:
        raise Invalid(f'needs an element type such as "f32" or "s32", but has {brief(given)}')
    return name
