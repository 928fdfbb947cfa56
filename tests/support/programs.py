"""A program as its library's tutorial would write it, with the result that it should give."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass
class Program:
    source: object
    args: tuple | None
    expected: object
    """From the framework itself, or from NumPy where the framework cannot run it."""
    kwargs: Mapping | None = None
    rtol: float = 1e-4
