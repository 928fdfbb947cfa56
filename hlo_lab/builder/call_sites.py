"""Finds the line of the user's program that called the builder."""

import inspect
import linecache
import reprlib

from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.frames import Source

_OURS = ("hlo_lab.builder.", "contextlib")


class WrongCall(HloLabError):
    """Its message has the caller's line already."""


def caller() -> Source:
    frame = inspect.currentframe()
    while frame and str(frame.f_globals.get("__name__")).startswith(_OURS):
        frame = frame.f_back
    return Source(frame.f_code.co_filename, frame.f_lineno or 0) if frame else Source("?", 0)


def wrong(message: str) -> WrongCall:
    source = caller()
    code = linecache.getline(*source).strip()
    return WrongCall(f"{source}: {message}" + (f"\n    {code}" if code else ""))


def brief(given: object) -> str:
    """What the user passed, for a message."""
    shortener = reprlib.Repr()
    shortener.maxstring = shortener.maxother = 80
    return shortener.repr(given)
