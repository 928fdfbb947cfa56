"""Hides the programs that HLO's own strings quote, so that no search takes one for a module."""

import re
from collections.abc import Iterator

from hlo_lab.ir.attributes import COMMENT, STRING
from hlo_lab.syntax.cursor import INSTRUCTION_START, NAME, STATEMENT_START
from hlo_lab.syntax.parser import MODULE_NAME

_SIGNS = ("HloModule", "ENTRY", "func.func", "computations", "```", "~~~", "-----")
"""Words that start a module, or part one from the next."""
_LOOKED_BACK = 2000
"""How far above the row of a string its statement may start."""
_STATEMENT = re.compile(
    rf"HloModule[ \t]++%?{MODULE_NAME}|(?<![\w.\-%])(?!{NAME}=)(?={INSTRUCTION_START})"
)
# XLA prints a module of `origin_recovery_table` between lone quotes, and does not escape its own.
_UNESCAPED_MODULE = (
    r'"\n(?=\s*+HloModule[ ])(?:(?![ \t]*+"|.*"\n\s*+HloModule[ ]).*+\n)*+[ \t]*+"(?=[ \t]*+\n)'
)
_TOKEN = re.compile(
    rf"(?P<string>{_UNESCAPED_MODULE}|{STRING})|{COMMENT}|(?P<key>\s*+,\s*+{NAME}=)"
    r"|(?P<open>[(\[{])|(?P<close>[)\]}])"
    rf"""|(?P<stop>["\\]|\n(?=[ \t]*+(?:{STATEMENT_START}|HloModule[ ])))|(?P<row>\n)"""
    r"|[ \t]++"
)
# In a line that was cut short, a string seems to end where the next one really starts.
_TRUE_END = re.compile(rf'(?<!=")(?:[ \t]*+(?:[,)\]}}\n]|//|\Z)|[ \t]++{NAME}=)')
_VISIBLE = re.compile(r"[^\n]")


def without_quoted_programs(text: str) -> str:
    """The text with spaces inside each such string. Every position and row stays as it was."""
    pieces, copied = [], 0
    for start, end in _attribute_strings(text):
        if any(text.find(sign, start, end) >= 0 for sign in _SIGNS):
            pieces += [text[copied:start], _VISIBLE.sub(" ", text[start:end])]
            copied = end
    return "".join([*pieces, text[copied:]]) if pieces else text


def _attribute_strings(text: str) -> Iterator[tuple[int, int]]:
    """The insides of the strings in the attributes of each statement that is near a sign."""
    if '"' not in text:
        return
    position = 0
    for sign in sorted(match.start() for word in _SIGNS for match in re.finditer(word, text)):
        if sign < position:
            continue
        quote = text.rfind('"', position, sign)
        while quote > 0 and text[quote - 1] == "\\":
            quote = text.rfind('"', position, quote)
        if quote < 0 and not text.startswith("HloModule", sign):
            continue
        above = text.rfind("\n", position, max(0, quote - _LOOKED_BACK)) + 1
        position = max(position, above) if quote >= 0 else sign
        while position <= sign:
            statement = _STATEMENT.search(text, position, sign + _LOOKED_BACK)
            if not statement or statement.start() > sign:
                break
            strings, position = _read_statement(text, statement.end())
            yield from strings
        position = max(position, sign + 1)


def _read_statement(text: str, start: int) -> tuple[list[tuple[int, int]], int]:
    """The strings in a statement's attributes, and the position where the statement ends."""
    strings: list[tuple[int, int]] = []
    depth, in_attributes = 0, False
    for token in _TOKEN.finditer(text, start):
        kind = token.lastgroup
        if kind == "string":
            if not in_attributes or ("\n" in token[0] and not _TRUE_END.match(text, token.end())):
                return strings, token.start() + 1
            strings.append((token.start() + 1, token.end() - 1))
        elif kind == "key":
            in_attributes |= depth == 0
        elif kind in ("open", "close"):
            depth += 1 if kind == "open" else -1
        if kind == "stop" or depth < 0 or (kind == "row" and depth == 0):
            return strings, token.end()
    return strings, len(text)
