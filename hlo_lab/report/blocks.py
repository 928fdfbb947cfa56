"""The blocks in which a result describes itself.

A block holds plain text and never markup: escaping is the renderer's job.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, ClassVar, Literal

from hlo_lab.ir.diagnostics import Finding, Severity

if TYPE_CHECKING:
    from markupsafe import Markup


@dataclass(frozen=True)
class Block:
    """One part of a report."""

    _: KW_ONLY
    only: Literal["text", "html", "plain"] | None = None
    """Limits it to one form. A "plain" block stands in for the views: it is in the text, and on a
    page only where a view lacks a package."""
    key: str | None = None
    """Its name in the JSON form. A block with no key is left out of that."""
    apart: bool = False
    """Whether the text form has an empty line before it."""


@dataclass(frozen=True)
class Heading(Block):
    """A line that says what the result is, or what follows."""

    text: str


@dataclass(frozen=True)
class Text(Block):
    """A paragraph."""

    text: str
    indent: int = 0
    """Spaces before each line of the text form."""
    wrap: bool = False
    """Whether the text form breaks it at 100 columns."""
    muted: bool = False


@dataclass(frozen=True)
class Code(Block):
    """Lines whose columns matter, such as HLO or an array."""

    text: str
    indent: int = 0
    """Spaces before each line of the text form."""


@dataclass(frozen=True)
class Notes(Block):
    """Small print, one remark on each line."""

    items: Sequence[str]
    prefix: str = ""
    """What starts each line of the text form, such as "  note: "."""
    most: int | None = None
    rest: str = ""
    """Where the items beyond `most` can be found, such as ".notes"."""


@dataclass(frozen=True)
class Table(Block):
    """Rows of cells that are formatted already. With no rows, nothing is shown."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    right: Container[int] = ()
    """The columns that hold numbers."""
    code: Container[int] = ()
    """The columns that hold code."""
    most: int | None = None
    rest: str = ".to_frame()"
    """Where the rows beyond `most` can be found."""


@dataclass(frozen=True)
class FindingList(Block):
    """Findings, grouped by code with the worst first."""

    findings: Sequence[Finding]
    most: int | None = None
    """If given, that many are shown in full and in order, with no groups."""


@dataclass(frozen=True)
class Section(Block):
    """Blocks that belong together."""

    blocks: Sequence[Block]
    summary: str = ""
    """If given, a page folds the blocks under these words. The text form leaves them out."""
    is_open: bool | Literal["plain"] = False
    """With "plain", it is open only where a view lacks a package, as a plain block is shown."""
    severity: Severity | None = None
    """If given, a page draws a bar of its colour beside the blocks."""


@dataclass(frozen=True)
class Data(Block):
    """Fields of the JSON form alone. They are computed only when that form is asked for."""

    fields: Callable[[], Mapping[str, object]]


@dataclass(frozen=True)
class View(Block):
    """A part that draws itself, such as a chart or a graph. The text form leaves it out.

    A subclass does its work, and imports its packages, in `html` and `show`.
    """

    needs: ClassVar[tuple[str, ...]] = ()
    """The packages without which it is left out."""
    is_live: ClassVar[bool] = False
    """Whether a notebook calls `show`, rather than showing `html`."""

    def html(self) -> Markup:
        """The form that needs no kernel."""
        raise NotImplementedError

    def show(self) -> None:
        """Displays it in a notebook."""
        raise NotImplementedError


def flattened(blocks: Iterable[Block]) -> Iterator[Block]:
    """The blocks, each section followed by what it holds."""
    for block in blocks:
        yield block
        if isinstance(block, Section):
            yield from flattened(block.blocks)


def and_more(total: int, most: int | None, where: str = "") -> str:
    """The line after a list that was cut to `most` items. Empty if nothing was cut."""
    if most is None or total <= most:
        return ""
    return f"… and {total - most:,} more" + (f" in {where}" if where else "")
