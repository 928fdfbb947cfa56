"""Diagnostics: what was repaired, rewritten or found wrong, and where in the user's text."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, get_args

from hlo_lab.ir.frames import Source
from hlo_lab.ir.saving import absolute
from hlo_lab.ir.wording import count, printable, shorten

Severity = Literal["error", "warning", "note"]

_EXCERPT_WIDTH = 120
_PART_OF_FILE = re.compile(r"(?:\[cell \d+[^\[\]]*\]| as HLO)+$")
_DEFINITION = re.compile(r"(?<![\w.\-])([\w.\-]++) =")
_VALUE = r"(?:\{(?:[^{}]++|\{[^{}]*+\})*+\}|[^\s,]*+)"
_SHAPE = re.compile(r" = *+((?:[^=]|(?<=<)=){1,2000}?[\]})]) +[a-z][\w\-]*+\(")


@dataclass(frozen=True)
class Document:
    """Text as it is parsed, in rows that may have been cut from a log, joined or split."""

    name: str = "<text>"
    text: str = field(default="", repr=False)
    numbers: Sequence[int] = field(default=range(1, 2**30), repr=False)
    """For each row, the line of the user's file that it is from. They never go down."""
    path: str = field(default="", repr=False, compare=False)
    """The absolute path of the file that `name` refers to. No save may replace that file."""

    def __post_init__(self) -> None:
        if not self.path:
            object.__setattr__(self, "path", absolute(_PART_OF_FILE.sub("", self.name)))

    @cached_property
    def rows(self) -> list[str]:
        """The text, split at line feeds."""
        return self.text.split("\n")

    def lines_from(self, row: int) -> Iterator[int]:
        """The line of each row from this one on."""
        numbers = self.numbers
        if isinstance(numbers, range):  # Indexing one is slow, and slicing one is free.
            return iter(numbers[row:])
        return map(numbers.__getitem__, range(row, len(numbers)))

    def place(self, line: int | None) -> str:
        """A location as `file:line`."""
        return f"{self.name}:{line}" if line else self.name

    def finding(self, code: str, severity: Severity, message: str, line: int | None) -> Finding:
        """A finding about a line that is no instruction."""
        return Finding(code, severity, message, None, line, self.name)

    def point_at(self, line: int | None, name: str, at: str = "") -> str:
        """An excerpt with carets under the definition of `name`, if that is on this line.

        `at` picks a part of it: "shape", or its opcode, an operand, a callee or an attribute.
        """
        first = bisect_left(self.numbers, line or 0)
        # One line can give many rows, as a repr does, and one row many instructions.
        if first not in self._definitions:
            self._definitions[first] = {
                match[1]: (row, match.start(1))
                for row in reversed(self.rows[first : bisect_right(self.numbers, line or 0)])
                for match in _DEFINITION.finditer(row)
            }
        row, column = self._definitions[first].get(name, ("", 0))
        word = rf"(?<![\w.\-])({re.escape(at)}"
        patterns = [] if at in ("", "shape") else [rf"{word}={_VALUE})", rf"{word})(?![\w.\-\[])"]
        after = column + len(name)
        part = _SHAPE.match(row, after) if at == "shape" else None
        for pattern in patterns:
            part = part or re.compile(pattern).search(row, after)
        return excerpt(row, *((part.start(1), len(part[1])) if part else (column, len(name))))

    @cached_property
    def _definitions(self) -> dict[int, dict[str, tuple[str, int]]]:
        return {}


def excerpt(row: str, column: int, width: int = 1) -> str:
    """The row, cut to the part around `column`, with carets below it."""
    start = max(0, column - _EXCERPT_WIDTH * 2 // 3)
    lead = "…" if start else ""
    if not start:
        start = len(row[:column]) - len(row[:column].lstrip())
    shown = row[start : start + _EXCERPT_WIDTH].replace("\t", " ")
    if not shown.strip():
        return ""
    tail = "…" if len(row) > start + _EXCERPT_WIDTH else ""
    carets = " " * (column - start + len(lead)) + "^" * min(width, _EXCERPT_WIDTH // 3)
    return f"    {lead}{shown}{tail}\n    {carets}"


@dataclass(frozen=True, slots=True, repr=False)
class Finding:
    """The one diagnostic type: what is wrong or worth knowing, where, and what to try."""

    code: str
    severity: Severity
    message: str
    instruction: str | None = None
    line: int | None = None
    file: str = "<text>"
    excerpt: str = ""
    advice: str = ""
    """What to try."""
    source: Source | None = None
    """The Python line at fault."""
    quote: str = ""
    """The code on that line, if its text is held."""
    scope: str = ""
    """The instruction's `op_name`, which is shown where it has no Python line."""
    is_live: bool = field(default=False, repr=False)
    """Whether it is about a Python program, so that `line` is in a text that the user never saw."""

    @property
    def headline(self) -> str:
        """The first line of the text form: `file:line: severity[code]: message`."""
        place = (self.source or self.file) if self.is_live else Document(self.file).place(self.line)
        return printable(f"{place}: {self.severity}[{self.code}]: {self.message}")

    @property
    def _context(self) -> str:
        """The indented lines below the headline. A note has only its place in the program."""
        rows = []
        if self.source and not self.is_live:
            rows.append(f"    at {self.source}")
        elif self.scope and not self.source:
            rows.append(f"    in {shorten(self.scope, 2 * _EXCERPT_WIDTH)}")
        if self.quote:
            rows.append(f"    {shorten(self.quote, _EXCERPT_WIDTH)}")
        if self.severity == "error" or (self.severity == "warning" and not self.is_live):
            rows.insert(len(rows) if self.is_live else 0, self.excerpt)
        return printable("\n".join(filter(None, rows)))

    def __repr__(self) -> str:
        return f"{self.headline}\n{self._context}".rstrip()


@dataclass(frozen=True, slots=True, repr=False)
class Change:
    """What one rewrite rule did to one instruction, and why."""

    rule: str
    instruction: str
    line: int | None
    reason: str
    before: str
    after: str
    """The replacement, after any helpers that it needs, one on each line."""

    def __repr__(self) -> str:
        return printable(f"{self.instruction} (line {self.line}): {self.reason}")


def ranked(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """The findings by severity: errors, warnings, then notes, each in the order given."""
    return tuple(sorted(findings, key=lambda finding: get_args(Severity).index(finding.severity)))


def errors(findings: Sequence[Finding]) -> list[Finding]:
    """The findings whose severity is "error"."""
    return [finding for finding in findings if finding.severity == "error"]


def report(findings: Sequence[Finding], most: int = 10) -> str:
    """The first few findings in full."""
    lines = [str(finding) for finding in findings[:most]]
    if len(findings) > most:
        lines.append(f"… and {count(len(findings) - most, 'more finding')}")
    return "\n".join(lines)
