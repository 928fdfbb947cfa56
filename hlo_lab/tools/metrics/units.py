"""The numbers that PyTorch/XLA prints, as seconds, bytes or plain amounts."""

import math
import re
from typing import Literal

Unit = Literal["seconds", "bytes", ""]

_NANOSECONDS = (86_400 * 10**9, 3_600 * 10**9, 60 * 10**9, 10**9, 10**6)
_SIZES = ("B", "KB", "MB", "GB", "TB", "PB")
_PARTS = "".join(rf"(?:(\d{{1,20}}){suffix})?" for suffix in ("d", "h", "m(?!s)", "s", "ms"))
_TIME = re.compile(rf"(-?){_PARTS}(\d{{1,20}}\.\d{{3}})us")
_AMOUNT = re.compile(r"(-?\d{1,300}\.\d\d|-?nan|-?inf)([KMGTP]?B|us)?")


def decode(text: str) -> tuple[float, Unit] | None:
    """None for anything else, such as a number that was cut short."""
    if time := _TIME.fullmatch(text):
        return _seconds(time), "seconds"
    if not (amount := _AMOUNT.fullmatch(text)):
        return None
    number, suffix = float(amount[1]), amount[2]
    if suffix == "us":
        return None if math.isfinite(number) else (number, "seconds")
    return (number * 1024 ** _SIZES.index(suffix), "bytes") if suffix else (number, "")


def _seconds(time: re.Match[str]) -> float:
    """Each part is printed rounded, but only its floor was taken from the parts after it."""
    sign, *parts, microseconds = time.groups()
    total = int(microseconds.replace(".", ""))
    for part, unit in zip(reversed(parts), reversed(_NANOSECONDS), strict=True):
        if part:
            was_rounded_up = 2 * total > unit and int(part) > 0
            total += (int(part) - was_rounded_up) * unit
    return (-total if sign else total) / 1e9
