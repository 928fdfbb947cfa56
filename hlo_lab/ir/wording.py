"""Phrases that messages in every layer share."""

import difflib
from collections.abc import Iterable, Sequence


def count(number: int, noun: str) -> str:
    """`1 input`, `2 inputs`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listing(items: Sequence[str], most: int = 8) -> str:
    """The first few items, and how many more there are."""
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest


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
