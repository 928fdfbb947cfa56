"""Writes HLO's tables of stack frames, for a framework that does not write the user's own."""

import json
from collections.abc import Iterable
from typing import NamedTuple

from hlo_lab.ir.frames import FrameTables


class Frame(NamedTuple):
    """A line of a Python function."""

    file: str
    line: int
    function: str


class FrameTablesBuilder:
    """Numbers the rows of the tables as they come."""

    def __init__(self) -> None:
        self._rows: tuple[dict[str, int], ...] = ({}, {}, {}, {})
        self._ids: dict[tuple[int, Frame], int] = {}

    def frame_id(self, outermost_first: Iterable[Frame]) -> int:
        """The `stack_frame_id` of a stack, which is 0 if it has no frame."""
        parent = 0
        for frame in outermost_first:
            if (parent, frame) not in self._ids:
                self._ids[parent, frame] = self._add(parent, frame)
            parent = self._ids[parent, frame]
        return parent

    def tables(self) -> FrameTables | None:
        """The tables, if they have a row."""
        return FrameTables(*map(tuple, self._rows)) if self._ids else None

    def _add(self, parent: int, frame: Frame) -> int:
        file, name = self._row(0, quoted(frame.file)), self._row(1, quoted(frame.function))
        place = f"line={frame.line} end_line={frame.line} column=0 end_column=0"
        location = self._row(2, f"{{file_name_id={file} function_name_id={name} {place}}}")
        # XLA adds 1 to each parent's id when it prints.
        return self._row(3, f"{{file_location_id={location} parent_frame_id={parent + 1}}}")

    def _row(self, table: int, row: str) -> int:
        return self._rows[table].setdefault(row, len(self._rows[table]) + 1)


def quoted(text: str) -> str:
    """A string as HLO text has it."""
    return json.dumps(text, ensure_ascii=False)
