"""Where in the user's Python program an instruction came from."""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from hlo_lab.ir.attributes import escape_controls, fields, unquote
from hlo_lab.ir.wording import printable

TABLE_NAMES = ("FileNames", "FunctionNames", "FileLocations", "StackFrames")
LIBRARY = re.compile(r"(?:site|dist)-packages|[/\\]lib[/\\]python|<frozen|[/\\]jax[/\\]_src[/\\]")
"""Finds the path of code that is not the user's own."""
_DEEPEST = 200


class Source(NamedTuple):
    """A line of a Python file."""

    file: str
    line: int

    def __str__(self) -> str:
        return printable(f"{file_label(self.file)}:{self.line}")


def file_label(file: str) -> str:
    """How to show a file's name: `In[3]` for a cell of this kernel, and any other as it is."""
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    name_of = getattr(getattr(shell, "compile", None), "format_code_name", None)
    cell = name_of(file) if name_of else None
    return str(cell[1]) if cell else file


@dataclass(frozen=True, slots=True)
class FrameTables:
    """The tables after a module's header, each a tuple of rows as written. Ids count from 1."""

    file_names: tuple[str, ...]
    function_names: tuple[str, ...]
    file_locations: tuple[str, ...]
    stack_frames: tuple[str, ...]
    _stacks: dict[int, tuple[Source, ...]] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    def __post_init__(self) -> None:
        for table in ("file_names", "function_names"):
            object.__setattr__(self, table, tuple(map(escape_controls, getattr(self, table))))

    def by_name(self) -> dict[str, tuple[str, ...]]:
        """The tables under the names that HLO text gives them."""
        tables = (self.file_names, self.function_names, self.file_locations, self.stack_frames)
        return dict(zip(TABLE_NAMES, tables, strict=True))

    def stack(self, frame_id: int) -> tuple[Source, ...]:
        """The innermost frame, and if that is a library's, the user's line that led to it."""
        if frame_id not in self._stacks:
            frames = islice(self._outward(frame_id), _DEEPEST)
            found = [source for source, _ in islice(frames, 1) if source.file]
            if found and LIBRARY.search(found[0].file):
                # A script's or a cell's top level only starts the program, and so tells nothing.
                own = (x for x, name in frames if name != "<module>" and not LIBRARY.search(x.file))
                found += (source for source in islice(own, 1) if source.file)
            self._stacks[frame_id] = tuple(found)
        return self._stacks[frame_id]

    def _outward(self, frame_id: int) -> Iterator[tuple[Source, str]]:
        # XLA adds 1 to each parent's id when it prints. The first frame has none, so shows that.
        shift = _number(fields(_row(self.stack_frames, 1)).get("parent_frame_id"))
        while frame := fields(_row(self.stack_frames, frame_id)):
            location = fields(_row(self.file_locations, _number(frame.get("file_location_id"))))
            file = unquote(_row(self.file_names, _number(location.get("file_name_id"))))
            name = unquote(_row(self.function_names, _number(location.get("function_name_id"))))
            yield Source(file, _number(location.get("line"))), name
            frame_id = _number(frame.get("parent_frame_id")) - shift


def sources_of(metadata: dict[str, str], tables: FrameTables | None) -> tuple[Source, ...]:
    """The Python lines that an instruction's metadata names, innermost first.

    They come from `source_file` and `source_line`, or from `stack_frame_id`.
    """
    if file := metadata.get("source_file"):
        return (Source(file, _number(metadata.get("source_line"))),)
    return tables.stack(_number(metadata.get("stack_frame_id"))) if tables else ()


def _row(table: tuple[str, ...], number: int) -> str:
    return table[number - 1] if 1 <= number <= len(table) else ""


def _number(text: str | None) -> int:
    return int(text) if text and text.isdecimal() and len(text) < 20 else 0
