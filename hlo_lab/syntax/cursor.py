"""A position in the text, and the lexical rules that every part of the grammar shares."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from hlo_lab.ir.attributes import OPAQUE
from hlo_lab.ir.findings import Document, Finding, Severity

_T = TypeVar("_T")

MAX_NESTING = 64
"""How deep tuple shapes, nested operands and inline computations may go."""

NAME = r"[A-Za-z_][A-Za-z0-9_.\-]*+"
GAP = r"(?:\s++|/\*[\s\S]*?(?:\*/|\Z)|//[^\n]*+)*+"
INSTRUCTION_START = rf"(?:ROOT\s++)?%?{NAME}[ \t]*+=[ \t]*+(?:\(|[a-z][\w\-]*+[\[(])"
COMPUTATION_START = (
    rf"(?:ENTRY[ \t]++%?{NAME}[ \t]*+[({{]|%?{NAME}[ \t]*+(?:\(\)[ \t]*+->|\(%?{NAME}:))"
)

_GAP = re.compile(GAP)
_NAME = re.compile(rf"%?({NAME})")
_FOUND = re.compile(r"[\w.%\-]{1,30}|.")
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
    def __init__(self, document: Document, start: int, end: int, line: int) -> None:
        self.document = document
        self.text = document.text
        self.position = start
        self.end = end
        self.findings: list[Finding] = []
        self._depth = 0
        self._counted_to = start
        self._line = line

    def line_at(self, position: int) -> int:
        if position >= self._counted_to:
            self._line += self.text.count("\n", self._counted_to, position)
        else:
            self._line -= self.text.count("\n", position, self._counted_to)
        self._counted_to = position
        return self._line

    def next_position(self) -> int:
        """Where the next token starts, past white space and comments."""
        gap = _GAP.match(self.text, self.position, self.end)
        assert gap
        return gap.end()

    def at_end(self) -> bool:
        return self.next_position() == self.end

    def peek(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        return pattern.match(self.text, self.next_position(), self.end)

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        match = self.peek(pattern)
        if match:
            self.position = match.end()
        return match

    def sees(self, token: str) -> bool:
        return self.text.startswith(token, self.next_position(), self.end)

    def accept(self, token: str) -> bool:
        start = self.next_position()
        found = self.text.startswith(token, start, self.end)
        if found:
            self.position = start + len(token)
        return found

    def expect(self, token: str, why: str) -> None:
        if not self.accept(token):
            raise self.expected(f"'{token}' {why}")

    def require(self, pattern: re.Pattern[str], what: str) -> re.Match[str]:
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
        return self.require(_NAME, what)[1]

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
        if self._depth == MAX_NESTING:
            raise ParseFault(f"nested more than {MAX_NESTING} levels deep", self.next_position())
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    def expected(self, what: str) -> ParseFault:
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
        line = self.line_at(position)
        column = position - self.text.rfind("\n", 0, position) - 1
        excerpt = self.document.excerpt(line, column)
        self.findings.append(
            Finding(code, severity, message, instruction, line, self.document.name, excerpt)
        )
