"""The user's own names for a module's inputs and outputs, and the way between the two forms."""

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

_STEP = re.compile(r"""\[(\d{1,9}|'[^'\\\0\r\n]*+'|"[^"\\\0\r\n]*+")\]|\.(\w++)""")
_DEEPEST = 100


class Binding(Protocol):
    """Converts between a Python program's own values and its module's flat ones."""

    def inputs(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[object, ...]:
        """One value for each parameter. Raises `HloLabError`, with the path, if they do not fit."""
        ...

    def result(self, outputs: Sequence[Any]) -> Any:
        """What the program returns, from the leaves of the module's result."""
        ...


@runtime_checkable
class ShardedBinding(Protocol):
    """A binding that also knows which part of each output a device has."""

    def joined(self, per_device: Sequence[Sequence[Any]]) -> list[Any]:
        """The whole outputs, from those of each device."""
        ...


@dataclass(frozen=True)
class Signature:
    """The paths of a module's parameters and outputs in the program that it was made from.

    A cut of the module inherits this, so each part says what it is true of.
    """

    input_paths: Mapping[str, str]
    """By the parameter's name, in the order of their numbers: `params['dense']['bias']`."""
    output_paths: tuple[str, ...]
    """For each leaf, its place in what the program returns: `[0]['loss']`, or empty for the whole.
    A leaf that is not returned has a name that starts with a letter: `model.norm.mean`, `token`."""
    root: object
    """What tells the entry's root, which `output_paths` is of, from any other."""
    binding: Binding | None = None


def output_name(path: str | None, number: int) -> str:
    """What a message calls an output: `result[0]['loss']`, or `output 3` if it has no path."""
    if path is None:
        return f"output {number}"
    return f"result{path}" if is_returned(path) else path


def is_returned(path: str) -> bool:
    """Whether the output is part of what the program returns, and not its state or a token."""
    return not path[:1].isidentifier()


def nested_by_path(paths: Sequence[str], outputs: Sequence[Any]) -> Any:
    """What a program returned, as far as its paths tell: each container is a tuple or a dict.

    If the paths describe no tree, it is one dict by path.
    """
    returned = [pair for pair in zip(paths, outputs, strict=True) if is_returned(pair[0])]
    try:
        return _nested([(_keys(path), value) for path, value in returned]) if returned else None
    except (ValueError, SyntaxError):
        return dict(returned)


def _keys(path: str) -> list[int | str]:
    steps = list(_STEP.finditer(path))
    if len(steps) > _DEEPEST or sum(len(step[0]) for step in steps) < len(path):
        raise ValueError(path)
    return [step[2] or ast.literal_eval(step[1]) for step in steps]


def _nested(leaves: list[tuple[list[int | str], Any]]) -> Any:
    if not all(keys for keys, _ in leaves):
        ((_, value),) = leaves
        return value
    parts: dict[int | str, list[tuple[list[int | str], Any]]] = {}
    for (key, *rest), value in leaves:
        parts.setdefault(key, []).append((rest, value))
    children = {key: _nested(part) for key, part in parts.items()}
    numbers = [key for key in children if isinstance(key, int)]
    # An element with no array, such as None, leaves a gap. Far sparser keys are a dict's.
    if len(numbers) == len(children) and max(numbers) < 2 * len(numbers) + 8:
        return tuple(map(children.get, range(max(numbers) + 1)))
    return children
