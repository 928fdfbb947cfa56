"""The result of `explain`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from hlo_lab.legacy.display import Presented
from hlo_lab.tools.explain.pictures import Picture


@dataclass(frozen=True)
class Section:
    heading: str = ""
    code: str = ""
    words: tuple[str, ...] = ()
    """Paragraphs, with code between backticks."""
    picture: Picture | None = None
    is_aside: bool = False
    """Whether a page folds it away."""


@dataclass(frozen=True)
class Table:
    columns: tuple[str, ...]
    rows: Callable[[], Iterable[tuple[object, ...]]]


@dataclass(frozen=True, repr=False, eq=False)
class Explanation(Presented):
    """It prints as plain words, and a notebook adds the pictures.

    Attributes:
        name: The opcode, instruction, shape or sharding that it is about.
    """

    _shown_by = "explanations"

    name: str
    _sections: tuple[Section, ...]
    _table: Table
    _sources: tuple[str, ...] = ()
