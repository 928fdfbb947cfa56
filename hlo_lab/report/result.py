"""The base classes of all that a verb returns, and the saving of results."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, overload

from hlo_lab.ir.diagnostics import Finding, ranked
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.saving import PathLike, require_not_input, suffix_of, write_text
from hlo_lab.ir.wording import printable_table
from hlo_lab.report import html
from hlo_lab.report.blocks import Block, Data, FindingList, Heading
from hlo_lab.report.tables import to_csv, with_origin
from hlo_lab.report.text import tally, to_text

if TYPE_CHECKING:
    from pathlib import Path

    import pandas as pd


class Displayable:
    """What describes itself as blocks, and so has a text form and a notebook form."""

    __slots__ = ()

    def _blocks(self) -> Iterable[Block]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return to_text(self._blocks())

    def _repr_mimebundle_(self, **_: object) -> dict[str, Any]:
        return html.to_output(self._blocks())

    def _ipython_display_(self) -> None:
        html.show(self._blocks())


class Result(Displayable):
    """The result of a verb. A subclass gives `_blocks`, `_table` and `_input_paths`."""

    __slots__ = ()

    def _table(self) -> pd.DataFrame:
        raise NotImplementedError

    def _input_paths(self) -> Iterable[str]:
        """The files and folders that this was made from, which `save` must not replace."""
        raise NotImplementedError

    def to_frame(self) -> pd.DataFrame:
        """The result as a pandas table."""
        return printable_table(with_origin(self._table()))

    def save(self, path: PathLike) -> Path:
        """Writes the report as one .html file, or its table as .csv."""
        require_not_input([path], self._input_paths())
        if suffix_of(path) == ".csv":
            return write_text(path, to_csv(self.to_frame()))
        if suffix_of(path) not in (".html", ".htm"):
            raise HloLabError(f"Cannot save a report as {str(path)!r}: use .html or .csv.")
        return write_text(path, html.to_page(getattr(self, "name", "hlo-lab"), self._blocks()))


@dataclass(frozen=True, repr=False, eq=False)
class Findings(Result, Sequence[Finding]):
    """Findings about one module or log: errors, then warnings, then notes."""

    name: str
    _found: tuple[Finding, ...]
    _sources: tuple[str, ...] = field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_found", ranked(self._found))

    @overload
    def __getitem__(self, index: int) -> Finding: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Finding]: ...
    def __getitem__(self, index: int | slice) -> Finding | Sequence[Finding]:
        return self._found[index]

    def __len__(self) -> int:
        return len(self._found)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Findings | list | tuple) and self._found == tuple(other)

    def __hash__(self) -> int:
        return hash(self._found)

    def _blocks(self) -> Iterable[Block]:
        yield Data(lambda: {"name": self.name})
        yield Heading(f"{self.name}: {tally(self)}")
        yield FindingList(self._found, key="findings", apart=True)

    def _table(self) -> pd.DataFrame:
        import pandas as pd

        columns = ["severity", "code", "instruction", "line", "message"]
        rows = [
            [getattr(finding, column) for column in columns]
            + [finding.source and str(finding.source), finding.quote or None, finding.scope or None]
            for finding in self
        ]
        frame = pd.DataFrame(rows, columns=[*columns, "source", "quote", "scope"])
        return frame.astype({"line": "Int64"})

    def _input_paths(self) -> Iterable[str]:
        return self._sources
