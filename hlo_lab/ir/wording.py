"""Phrases that messages in every layer share."""

import difflib
from collections.abc import Iterable, Sequence

from hlo_lab.ir.controls import printable


def count(number: int, noun: str) -> str:
    """`1 input`, `2 inputs`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listing(items: Sequence[str], most: int = 8) -> str:
    """The first few items, and how many more there are."""
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return printable(", ".join(items[:most])) + rest


def shorten(text: str, width: int) -> str:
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
    """`12.3 ms`, with three digits."""
    units = (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9))
    unit, size = next((pair for pair in units if abs(seconds) >= pair[1] * 0.9995), units[3])
    return f"{_three_digits(seconds / size)} {unit}" if seconds else "0 s"


def quantity(number: float, unit: str) -> str:
    """`1.5 GFLOP`, in powers of 1,000."""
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
