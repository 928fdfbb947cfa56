"""One thing that went wrong, and what is known of it while a log is read."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from hlo_lab.ir.frames import Source
from hlo_lab.ir.shapes import Shape


class Quote(NamedTuple):
    """An instruction as a message has it, often cut short."""

    name: str
    text: str = ""
    shape: Shape | None = None


class Passage(NamedTuple):
    """The log from a sign to the next."""

    sign: re.Match[str]
    rows: list[str]
    above: list[str]


@dataclass
class Facts:
    remarks: list[str] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)
    quote: Quote | None = None
    guess: Quote | None = None
    """A word that counts as the instruction only if a module has it."""
    source: Source | None = None
    details: dict[str, object] = field(default_factory=dict)
    has_suspect: bool = False
    """Whether the remarks point at something, even if it is no instruction."""
    rows: list[str] = field(default_factory=list)
    """Of an out-of-memory report, which `hl.memory` reads in full."""

    def absorb(self, other: "Facts") -> None:
        """A repeat may say more than the first report did."""
        if _fullness(other) > _fullness(self):
            self.rows = other.rows
        if len(other.details) > len(self.details):
            self.remarks, self.advice = other.remarks, other.advice
            self.has_suspect = other.has_suspect
        self.details = {**other.details, **self.details}
        self.quote, self.source = self.quote or other.quote, self.source or other.source


def _fullness(facts: Facts) -> tuple[object, int]:
    return facts.details.get("buffers", 0), len(facts.details)


Reader = Callable[[Passage], Facts]
