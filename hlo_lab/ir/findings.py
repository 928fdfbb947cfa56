"""What was repaired, skipped or found wrong, and where."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from hlo_lab.ir.wording import count

Severity = Literal["error", "warning", "note"]

_EXCERPT_WIDTH = 120


@dataclass(frozen=True)
class Document:
    """The text that was parsed. Cleaning a log keeps each line at its number."""

    name: str = "<text>"
    text: str = field(default="", repr=False)

    @cached_property
    def _lines(self) -> list[str]:
        return self.text.split("\n")

    def place(self, line: int | None) -> str:
        return f"{self.name}:{line}" if line else self.name

    def line(self, line: int | None) -> str:
        return self._lines[line - 1] if line and line <= len(self._lines) else ""

    def excerpt(self, line: int | None, column: int, width: int = 1) -> str:
        """The line, cut to the part around `column`, with carets below it."""
        text = self.line(line).replace("\t", " ")
        if not text.strip():
            return ""
        indent = min(column, len(text) - len(text.lstrip()))
        start = max(indent, column - _EXCERPT_WIDTH * 2 // 3)
        lead = "…" if start > indent else ""
        tail = "…" if len(text) > start + _EXCERPT_WIDTH else ""
        shown = text[start : start + _EXCERPT_WIDTH]
        carets = " " * (column - start + len(lead)) + "^" * min(width, _EXCERPT_WIDTH // 3)
        return f"    {lead}{shown}{tail}\n    {carets}"


@dataclass(frozen=True, slots=True, repr=False)
class Finding:
    code: str
    severity: Severity
    message: str
    instruction: str | None = None
    line: int | None = None
    file: str = "<text>"
    excerpt: str = ""

    @property
    def headline(self) -> str:
        place = Document(self.file).place(self.line)
        return f"{place}: {self.severity}[{self.code}]: {self.message}"

    def __repr__(self) -> str:
        return f"{self.headline}\n{self.excerpt}".rstrip()


def errors(findings: Sequence[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == "error"]


def report(findings: Sequence[Finding], most: int = 10) -> str:
    """The first few findings in full."""
    lines = [str(finding) for finding in findings[:most]]
    if len(findings) > most:
        lines.append(f"… and {count(len(findings) - most, 'more finding')}")
    return "\n".join(lines)
