"""Where in the user's Python program an instruction came from."""

from dataclasses import dataclass
from typing import NamedTuple

from hlo_lab.ir.attributes import fields, unquote

TABLE_NAMES = ("FileNames", "FunctionNames", "FileLocations", "StackFrames")


class Source(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True, slots=True)
class FrameTables:
    """The tables after a module's header, each a tuple of rows as written. Ids count from 1."""

    file_names: tuple[str, ...]
    function_names: tuple[str, ...]
    file_locations: tuple[str, ...]
    stack_frames: tuple[str, ...]

    def by_name(self) -> dict[str, tuple[str, ...]]:
        tables = (self.file_names, self.function_names, self.file_locations, self.stack_frames)
        return dict(zip(TABLE_NAMES, tables, strict=True))


def resolve_source(metadata: dict[str, str], tables: FrameTables | None) -> Source | None:
    """Reads `source_file` and `source_line`, or follows `stack_frame_id` through the tables."""
    file, line = metadata.get("source_file"), metadata.get("source_line")
    if not file and tables:
        frame = fields(_row(tables.stack_frames, metadata.get("stack_frame_id")))
        location = fields(_row(tables.file_locations, frame.get("file_location_id")))
        file = unquote(_row(tables.file_names, location.get("file_name_id")))
        line = location.get("line")
    return Source(file, _number(line)) if file else None


def _row(table: tuple[str, ...], row_id: str | None) -> str:
    number = _number(row_id)
    return table[number - 1] if 1 <= number <= len(table) else ""


def _number(text: str | None) -> int:
    return int(text) if text and text.isdecimal() and len(text) < 20 else 0
