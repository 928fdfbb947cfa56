"""Writes Python values as the text of attributes. `ops.decoding` reads them back."""

import json
import numbers
from collections.abc import Iterable, Mapping
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import numpy as np

from hlo_lab.builder.call_sites import brief
from hlo_lab.ir.shapes import Shape
from hlo_lab.ops.decoding import Ints, integers
from hlo_lab.ops.faults import Invalid
from hlo_lab.syntax.attributes import read_attributes
from hlo_lab.syntax.cursor import Cursor, ParseFault

SEQUENCES = (list, tuple, range, np.ndarray)

_IN_QUOTES = ("custom_call_target", "infeed_config", "outfeed_config", "async_execution_thread")
_ESCAPES = {byte: f"\\{byte:03o}" for byte in (*range(32), *range(127, 256))} | {
    ord('"'): '\\"',
    ord("\\"): "\\\\",
    ord("\n"): "\\n",
}


def quoted(text: str) -> str:
    return '"' + text.encode(errors="replace").decode("latin-1").translate(_ESCAPES) + '"'


def required_type(hint: Any) -> Any:
    """Without `| None`."""
    if get_origin(hint) in (Union, UnionType):
        return next(each for each in get_args(hint) if each is not NoneType)
    return hint


def encode(key: str, given: object, hint: Any) -> str:
    """`hint` is the type that the op's definition reads the attribute as."""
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
    """Text that spills out of its attribute would spoil the whole module."""
    try:
        is_whole = dict(read_attributes(Cursor.over(f", {key}={text}"))) == {key: text}
    except ParseFault:
        is_whole = False
    if not is_whole or "\n" in text:
        raise Invalid(f"needs one HLO value on one line as {key}, but has {brief(text)}")


def whole_numbers(given: Any, what: str) -> Ints:
    """From one number, several, or HLO's `{0,1}`."""
    if isinstance(given, np.ndarray):
        given = given.tolist()
    try:
        found: Any = integers(f"{{{given.strip('{}')}}}") if isinstance(given, str) else given
    except ValueError:
        found = None
    found = tuple(found) if isinstance(found, SEQUENCES) else (found,)
    if not all(isinstance(each, numbers.Integral) for each in found):
        raise Invalid(f"needs whole numbers as {what}, but has {brief(given)}")
    return tuple(map(int, found))


def per_dimension(given: Any, what: str) -> str:
    """`3x3` from [3, 3], and `1_2x0_0` from [(1, 2), (0, 0)]."""
    if isinstance(given, str):
        return given
    entries: Iterable[Any] = given if isinstance(given, SEQUENCES) else [given]
    return "x".join("_".join(map(str, whole_numbers(each, what))) for each in entries)


def _string(given: str) -> str:
    return given if len(given) > 1 and given[0] == given[-1] == '"' else quoted(given)


def _word(given: str, hint: Any) -> str:
    # XLA minds the case of a choice.
    choices = get_args(hint) if get_origin(hint) is Literal else ("true", "false")
    return next((each for each in choices if each.lower() == given.lower()), given.strip())


def _plain(key: str, given: object) -> str:
    if isinstance(given, np.ndarray | np.generic):
        given = given.tolist()
    if isinstance(given, bool):
        return str(given).lower()
    if isinstance(given, int | float | str | Shape):
        return str(given)
    if isinstance(given, SEQUENCES):
        return f"{{{','.join(_plain(key, each) for each in given)}}}"
    raise Invalid(f"needs a number, a list or HLO text as {key}, but has {brief(given)}")


def _window(given: object) -> str:
    if isinstance(given, str):
        return given if given.startswith("{") else f"{{{given}}}"
    if not isinstance(given, Mapping):
        wanted = 'HLO text or a dict such as {"size": [2, 2], "pad": [(0, 1), (0, 1)]}'
        raise Invalid(f"needs {wanted} as window, but has {brief(given)}")
    parts = {key: per_dimension(each, key) for key, each in given.items() if each is not None}
    return f"{{{' '.join(f'{key}={text}' for key, text in parts.items() if text)}}}"


def _configuration(given: object) -> str:
    if isinstance(given, str):
        return _string(given)
    try:
        return json.dumps(given, separators=(",", ":"))
    except (TypeError, ValueError):
        raise Invalid(f"needs a string or JSON as backend_config, but has {brief(given)}") from None
