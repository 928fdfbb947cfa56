"""Keeps the control characters of an input away from terminals and pages."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

CONTROLS = (
    "\x00-\x08\x0b-\x1f\x7f-\x9f"
    # These reorder or break the text around them.
    "\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069"
    # XML forbids these, or UTF-8 cannot encode them.
    "\ud800-\udfff\ufffe\uffff"
)
"""As the inside of a character class. A tab and a line feed are not among them."""

_CONTROL = re.compile(f"[{CONTROLS}]")


def has_controls(text: str) -> bool:
    """Whether `printable` would change the text."""
    return not text.isprintable() and _CONTROL.search(text) is not None


def printable(text: str) -> str:
    """The text with U+FFFD for each control character, so that columns stay where they were."""
    return _CONTROL.sub("\ufffd", text)


def printable_table(table: pd.DataFrame) -> pd.DataFrame:
    """The table with printable cells and labels. pandas prints a string as it is."""
    for name, column in table.items():
        if column.dtype.kind == "O":
            cells = column.cat.categories if column.dtype == "category" else column
            if any(isinstance(cell, str) and has_controls(cell) for cell in cells.tolist()):
                table = table.assign(**{str(name): column.map(_printable_cell)})
    for axis, labels in enumerate(table.axes):
        if labels.dtype.kind == "O" and has_controls(
            "".join(map(str, labels.to_frame().values.flat))
        ):
            table = table.rename(_printable_cell, axis=axis)  # type: ignore[call-overload]
    return table


def _printable_cell(cell: object) -> object:
    return printable(cell) if isinstance(cell, str) else cell
