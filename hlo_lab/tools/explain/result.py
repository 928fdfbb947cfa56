"""`Explanation`, the result of `hl.explain`, and the sections that it is made of."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hlo_lab.report import blocks
from hlo_lab.report.blocks import Block, Code, Data, Heading, Text, View
from hlo_lab.report.html import render
from hlo_lab.report.palette import LIGHT
from hlo_lab.report.result import Result
from hlo_lab.tools.explain.pictures import Picture

if TYPE_CHECKING:
    import pandas as pd
    from markupsafe import Markup

_HUES = [
    ",".join(map(str, bytes.fromhex(LIGHT[name][1:])))
    for name in ("movement", "collective", "input", "reduction", "heat", "control")
]


@dataclass(frozen=True)
class Section:
    """One topic of an explanation, such as an instruction's shape."""

    heading: str = ""
    code: str = ""
    words: tuple[str, ...] = ()
    """Paragraphs, with code between backticks."""
    picture: Picture | None = None
    is_aside: bool = False
    """Whether a page folds it away."""


@dataclass(frozen=True)
class Table:
    """An explanation's table, whose rows are made only when they are asked for."""

    columns: tuple[str, ...]
    rows: Callable[[], Iterable[tuple[object, ...]]]


@dataclass(frozen=True, repr=False, eq=False)
class Explanation(Result):
    """The result of `hl.explain`. It prints as plain words, and a notebook adds the pictures.

    Attributes:
        name: The opcode, instruction, shape or sharding that it is about.
    """

    name: str
    _sections: tuple[Section, ...]
    _lazy_table: Table
    _sources: tuple[str, ...] = ()

    def _blocks(self) -> Iterable[Block]:
        yield Data(self._fields)
        if not self._sections[0].code:
            yield Heading(self.name)
        pictures = [section.picture for section in self._sections if section.picture]
        for section in self._sections:
            summary = section.heading if section.is_aside else ""
            yield blocks.Section(list(_blocks_of(section, pictures)), summary, apart=True)

    def _fields(self) -> dict[str, object]:
        table = self._lazy_table
        rows = [dict(zip(table.columns, row, strict=True)) for row in table.rows()]
        return {"name": self.name, "text": repr(self), "rows": rows}

    def _table(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(list(self._lazy_table.rows()), columns=list(self._lazy_table.columns))

    def _input_paths(self) -> Iterable[str]:
        return self._sources


@dataclass(frozen=True)
class Prose(View):
    """A paragraph in which what stands between backticks is set as code."""

    text: str

    def html(self) -> Markup:
        return render("tools/explain/prose.html", spans=_spans(self.text))


@dataclass(frozen=True)
class PictureView(View):
    """A picture as HTML with no script."""

    picture: Picture
    styles: Sequence[Picture]
    """The pictures whose stylesheet it brings. The first of a report brings that of all."""

    def html(self) -> Markup:
        return render(
            "tools/explain/picture.html",
            picture=self.picture,
            lit_by=self.picture.lit_by(),
            notes=_spans(" ".join(self.picture.notes)),
            styled_cells=[cell for picture in self.styles for cell in picture.cells],
            hues=_HUES,
        )


def _blocks_of(section: Section, pictures: Sequence[Picture]) -> Iterator[Block]:
    if section.heading:
        yield Heading(f"{section.heading}:", only="text" if section.is_aside else None, apart=True)
    yield Code(section.code, indent=2 if section.heading else 0)
    for paragraph in section.words:
        yield Text(paragraph, wrap=True, only="text")
        yield Prose(paragraph)
    if section.picture:
        yield PictureView(section.picture, pictures if section.picture is pictures[0] else ())


def _spans(text: str) -> list[str]:
    """Words and code, alternately."""
    return re.split(r"`([^`]+)`", text)
