"""Turns the text of an attribute into the type that a definition annotates it with."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from hlo_lab.ir.attributes import COMMENT, Ints, integer, integers, items, unquote
from hlo_lab.ir.module import Computation
from hlo_lab.ir.shapes import Shape
from hlo_lab.ir.wording import shorten
from hlo_lab.ops.faults import BadAttribute


@dataclass(frozen=True, eq=False)
class Callee:
    """A computation as its caller sees it."""

    computation: Computation

    @property
    def name(self) -> str:
        """The computation's name."""
        return self.computation.name

    @property
    def parameters(self) -> tuple[Shape, ...]:
        """The shapes that it takes."""
        return tuple(parameter.shape for parameter in self.computation.parameters)

    @property
    def result(self) -> Shape:
        """The shape that it returns."""
        return self.computation.root.shape

    @property
    def binary_opcode(self) -> str | None:
        """The opcode, if all that this does is to apply one op to its two parameters."""
        root = self.computation.root
        names = [parameter.name for parameter in self.computation.parameters]
        return root.opcode if len(names) == 2 and sorted(root.operands) == sorted(names) else None


def decode(key: str, text: str, hint: Any, computations: Mapping[str, Computation]) -> Any:
    """Reads an attribute's text as the type `hint`. Raises `BadAttribute`.

    A type that `_value` does not list has a class method `parse`, which raises ValueError with a
    description of what it takes.
    """
    hint = required_type(hint)
    if "/*" in text and hint is not str:
        text = re.sub(COMMENT, "", text).strip()
    try:
        return _value(text, hint, computations)
    except ValueError as wanted:
        message = f"has {key}={shorten(text, 60)}, where {wanted} is expected"
        raise BadAttribute(message, at=key) from None


def required_type(hint: Any) -> Any:
    """The type hint without its `| None`."""
    if get_origin(hint) in (Union, UnionType):
        return next(member for member in get_args(hint) if member is not NoneType)
    return hint


def _value(text: str, hint: Any, computations: Mapping[str, Computation]) -> Any:
    if hint == Ints:
        return integers(text)
    if hint is int:
        return integer(text)
    if hint is str:
        return unquote(text)
    if hint is bool:
        return _choice(text, ("true", "false")) == "true"
    if hint is float:
        try:
            return float(text)
        except ValueError:
            raise ValueError("a number") from None
    if get_origin(hint) is Literal:
        return _choice(text, get_args(hint))
    if hint is Callee:
        if (computation := computations.get(text.removeprefix("%"))) is None:
            raise ValueError("the name of a computation")
        return Callee(computation)
    if get_origin(hint) is tuple:
        return tuple(_value(item, get_args(hint)[0], computations) for item in items(text))
    return hint.parse(text)


def _choice(text: str, choices: tuple[str, ...]) -> str:
    for choice in choices:
        if choice.lower() == text.lower():
            return choice
    raise ValueError(f"one of {', '.join(choices)}")
