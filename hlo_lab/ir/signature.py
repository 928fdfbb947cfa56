"""The user's own names for a module's inputs and outputs, and the way between the two forms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol


class Binding(Protocol):
    """Converts between a Python program's own values and its module's flat ones."""

    def inputs(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[object, ...]:
        """One value for each parameter. Raises `HloLabError`, with the path, if they do not fit."""
        ...

    def result(self, outputs: Sequence[Any]) -> Any:
        """What the program returns, from the leaves of the module's result."""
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
    return path if path[:1].isidentifier() else f"result{path}"
