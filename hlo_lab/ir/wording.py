"""Phrases that messages in every layer share, and text made safe for terminals and pages."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Sequence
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
        names = labels.to_frame().values.flat if labels.dtype.kind == "O" else ()
        if has_controls("".join(map(str, names))):
            table = table.rename(_printable_cell, axis=axis)  # type: ignore[call-overload]
    return table


def _printable_cell(cell: object) -> object:
    return printable(cell) if isinstance(cell, str) else cell


def count(number: int, noun: str) -> str:
    """A number with its noun: `1 input`, `2 inputs`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listing(items: Sequence[str], most: int = 8) -> str:
    """The first few items, and how many more there are."""
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return printable(", ".join(items[:most])) + rest


def shorten(text: str, width: int) -> str:
    """The text, cut to `width` characters with an ellipsis if it is longer."""
    return text if len(text) <= width else text[: width - 1] + "…"


def did_you_mean(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers close spellings, with a space before it, or nothing."""
    close = difflib.get_close_matches(name, list(choices))
    return f" Did you mean {' or '.join(close)}?" if close else ""


def byte_size(size: float, digits: int = 1) -> str:
    """A size in powers of 1,024."""
    size = float(min(size, 2**100))
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if size < 1024:
            return f"{size:.0f} B" if unit == "B" else f"{size:.{digits}f} {unit}"
        size /= 1024
    return f"{size:.3g} PiB"


def duration(seconds: float) -> str:
    """A time with three digits: `12.3 ms`."""
    units = (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9))
    unit, size = next((pair for pair in units if abs(seconds) >= pair[1] * 0.9995), units[3])
    return f"{_three_digits(seconds / size)} {unit}" if seconds else "0 s"


def quantity(number: float, unit: str) -> str:
    """A number with its unit, in powers of 1,000: `1.5 GFLOP`."""
    for prefix in ("", "k", "M", "G", "T", "P"):
        if abs(number) < 999.5:
            return f"{_three_digits(number)} {prefix}{unit}"
        number /= 1000
    return f"{_three_digits(number)} E{unit}"


def _three_digits(number: float) -> str:
    return f"{number:,.0f}" if 999.5 <= abs(number) < 1e6 else f"{number:.3g}"


def file_and_line(source: object) -> str:
    """A Python line without its folders. A Windows path takes either separator."""
    return shorten(str(source or "").replace("\\", "/").rpartition("/")[2], 60)


def one_line(error: str) -> str:
    """An error's message without its indented lines, which quote the module or a backend."""
    return shorten(" ".join(x for x in error.split("\n") if not x.startswith(" ")), 300)
