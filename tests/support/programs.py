"""A program as its library's tutorial would write it, with the result that it should give."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass
class Program:
    source: object
    args: tuple | None
    expected: object
    """From the framework itself, or from NumPy where the framework cannot run it."""
    kwargs: Mapping | None = None
    rtol: float = 1e-4
    skips: Mapping[str, str] = field(default_factory=dict)
    """The verbs that do not apply, each with the reason."""
