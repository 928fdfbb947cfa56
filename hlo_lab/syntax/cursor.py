"""A position in the text, and the lexical rules that every part of the grammar shares."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from hlo_lab.ir.attributes import OPAQUE
from hlo_lab.ir.diagnostics import Document, Finding, Severity, excerpt

_T = TypeVar("_T")

MAX_NESTING = 64
"""How deep tuple shapes, nested operands and inline computations may go."""
MAX_FINDINGS = 10_000
"""How many faults of one module are listed one by one."""

OPCODE = r"[a-z][a-z0-9_\-]*+"
NAME = r"[A-Za-z_][A-Za-z0-9_.\-]*+"
GAP = r"(?:\s++|/\*[\s\S]*?(?:\*/|\Z)|//[^\n]*+)*+"
INSTRUCTION_START = rf"(?:ROOT\s++)?%?{NAME}[ \t]*+=[ \t]*+(?:\(|[a-z][\w\-]*+[\[(])"
# TensorFlow of 2017 put a function's attributes in its name: `cluster_3[_XlaNumArgs=0].v7`.
COMPUTATION_NAME = rf"{NAME}(?:\[[^\[\]\s]*+\][\w.\-]*+)?+"
COMPUTATION_START = (
    rf"(?:ENTRY[ \t]++%?{COMPUTATION_NAME}[ \t]*+[({{]"
    rf"|%?{COMPUTATION_NAME}[ \t]*+(?:\(\)[ \t]*+->|\(%?{NAME}:))"
)

_GAP = re.compile(GAP)
_NAME = re.compile(rf"%?({NAME})")
_COMPUTATION_NAME = re.compile(rf"%?({COMPUTATION_NAME})")
_FOUND = re.compile(r"[\w.%\-]{1,30}|.")
_NEAR = 200
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
# Nothing stays open past the start of another statement. That keeps the cost of a line that was
# cut short to that line. Attributes have no space before `=`, and instructions do.
STATEMENT_START = rf"(?!{NAME}=){INSTRUCTION_START}|{COMPUTATION_START}"
_STATEMENT = re.compile(STATEMENT_START)
_BRACKETS = re.compile(rf'{OPAQUE}|[(\[{{)\]}}"]|\n(?=[ \t]*+(?:{STATEMENT_START}))')


class ParseFault(Exception):
    """Abandons one statement. The parser turns it into a finding and goes on."""

    def __init__(self, message: str, position: int) -> None:
        super().__init__(message)
        self.position = position


class Cursor:
    """A position in a document, with the findings made so far.

    Whatever reads a token first skips white space and comments.
    """

    def __init__(self, document: Document, start: int, end: int, row: int) -> None:
        """`row` is the number of line breaks before `start`."""
        self.document = document
        self.text = document.text
        self.position = start
        self.end = end
        self.findings: list[Finding] = []
        self.saw_broken_value = False
        """Whether a value or a literal has a line break in it."""
        self._depth = 0
        self._counted_to = start
        self._row = row

    @classmethod
    def over(cls, text: str) -> Cursor:
        """A cursor at the start of a text of its own."""
        return cls(Document(text=text), 0, len(text), 0)

    def row_at(self, position: int) -> int:
        """The number of line breaks before a position."""
        if position >= self._counted_to:
            self._row += self.text.count("\n", self._counted_to, position)
        else:
            self._row -= self.text.count("\n", position, self._counted_to)
        self._counted_to = position
        return self._row

    def line_at(self, position: int) -> int:
        """The line of the user's file that a position is from."""
        return self.document.numbers[self.row_at(position)]

    def move_to(self, position: int, row: int) -> None:
        """Moves to a position whose row is known, which saves counting."""
        self.position = self._counted_to = position
        self._row = row

    def next_position(self) -> int:
        """Where the next token starts, past white space and comments."""
        gap = _GAP.match(self.text, self.position, self.end)
        assert gap
        return gap.end()

    def at_end(self) -> bool:
        """Whether no token is left."""
        return self.next_position() == self.end

    def peek(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Matches a pattern at the next token, and stays."""
        return pattern.match(self.text, self.next_position(), self.end)

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Matches a pattern at the next token, and moves past it."""
        match = self.peek(pattern)
        if match:
            self.position = match.end()
        return match

    def sees(self, token: str) -> bool:
        """Whether this token is next."""
        return self.text.startswith(token, self.next_position(), self.end)

    def accept(self, token: str) -> bool:
        """Moves past this token if it is next, and says whether it was."""
        start = self.next_position()
        found = self.text.startswith(token, start, self.end)
        if found:
            self.position = start + len(token)
        return found

    def expect(self, token: str, why: str) -> None:
        """Moves past this token, or raises `ParseFault`."""
        if not self.accept(token):
            raise self.expected(f"'{token}' {why}")

    def require(self, pattern: re.Pattern[str], what: str) -> re.Match[str]:
        """Takes a pattern, or raises `ParseFault`."""
        match = self.take(pattern)
        if not match:
            raise self.expected(what)
        return match

    def require_more(self, what: str) -> None:
        """Stops a line that ends too early from taking the next statement for its rest."""
        start = self.next_position()
        if self.text.find("\n", self.position, start) >= 0 and self.peek(_STATEMENT):
            raise self.expected(what)

    def name(self, what: str) -> str:
        """Reads a name, and drops its `%`."""
        return self.require(_NAME, what)[1]

    def computation_name(self) -> str:
        """Reads the name of a computation, and drops its `%`."""
        return self.require(_COMPUTATION_NAME, "the name of a computation")[1]

    def starts_row(self, position: int) -> bool:
        """Whether only blanks are before a position in its row."""
        before = self.text[max(0, position - _NEAR) : position].rstrip(" \t")
        return before.endswith("\n") or (not before and position <= _NEAR)

    def line_end(self, position: int) -> int:
        """Where the row of a position ends."""
        found = self.text.find("\n", position, self.end)
        return self.end if found < 0 else found

    def items(self, read: Callable[[], _T], closer: str, what: str) -> list[_T]:
        """A list with commas between its items, from after its opener to past its closer."""
        items: list[_T] = []
        while not self.accept(closer):
            if items and not self.accept(","):
                raise self.expected(f"',' or '{closer}' in {what}")
            self.require_more(f"the rest of {what}")
            items.append(read())
        return items

    def skip_group(self, start: int) -> int:
        """The position after the bracket that closes the one at `start`."""
        opened: list[int] = []
        for match in _BRACKETS.finditer(self.text, start, self.end):
            token = match[0]
            if token in _CLOSERS:
                opened.append(match.start())
            elif token in ")]}":
                wanted = _CLOSERS[self.text[opened.pop()]]
                if token != wanted:
                    raise ParseFault(f"expected '{wanted}', found '{token}'", match.start())
                if not opened:
                    return match.end()
            elif token == '"':
                raise ParseFault("this string is never closed", match.start())
            elif token == "\n":
                break
        raise ParseFault(f"this '{self.text[opened[-1]]}' is never closed", opened[-1])

    @contextmanager
    def nested(self) -> Iterator[None]:
        """Counts one level of nesting, and raises `ParseFault` past `MAX_NESTING`."""
        if self._depth == MAX_NESTING:
            raise ParseFault(f"nested more than {MAX_NESTING} levels deep", self.next_position())
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    def expected(self, what: str) -> ParseFault:
        """A fault that says what was expected, and what is there instead."""
        start = self.next_position()
        found = _FOUND.match(self.text, start, self.end)
        if not found:
            return ParseFault(f"expected {what}, but the text ends here", self.position)
        if "\n" in self.text[self.position : start]:
            return ParseFault(f"expected {what}, but the line ends here", self.position)
        return ParseFault(f"expected {what}, found {found[0]!r}", start)

    def report(
        self,
        code: str,
        message: str,
        position: int,
        instruction: str | None = None,
        severity: Severity = "error",
    ) -> None:
        """Records a finding, with an excerpt that points at the position."""
        if len(self.findings) > MAX_FINDINGS:
            return
        if len(self.findings) == MAX_FINDINGS:
            code, severity, instruction = "syntax.too-many", "error", None
            message = f"the faults after the first {MAX_FINDINGS:,} are not listed"
        near = max(0, position - _NEAR)
        start = max(near, self.text.rfind("\n", near, position) + 1)
        row = self.text[start : position + _NEAR].partition("\n")[0]
        line, shown = self.line_at(position), excerpt(row, position - start)
        self.findings.append(
            Finding(code, severity, message, instruction, line, self.document.name, shown)
        )
