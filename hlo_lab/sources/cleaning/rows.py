"""The rows of a text while it is cleaned, and the signs by which the steps recognise code."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from hlo_lab.syntax.cursor import COMPUTATION_START, NAME, STATEMENT_START


class Writer(NamedTuple):
    """Who printed a row, as far as its prefixes tell."""

    tag: str = ""
    """What a launcher or a paste put before every row of one process."""
    site: str = ""
    """The level, thread, file and line of a logger, which marks only a message's first row."""


NOBODY = Writer()


class Row(NamedTuple):
    text: str
    line: int
    writer: Writer = NOBODY


Rows = list[Row]

ELEMENT_TYPE = r"(?:pred|token|bf16|[sufc]\d{1,3}+(?:e\d\w*+)?+)"
TYPED_INSTRUCTION = rf"(?:ROOT[ ]++)?%?{NAME}[ \t]*+=[ \t]*+[( ]*+{ELEMENT_TYPE}\["
"""Unlike an instruction with its shape left out, this cannot be Python."""

OPENING = re.compile(
    rf"HloModule[ ]|ENTRY[ ]++%?{NAME}|module[ ](?:@|\{{|attributes)|func\.func[ ]"
    rf"|hlo_module[ ]*+\{{|entry_computation_name:|(?<![\w.\-%])(?=%){COMPUTATION_START}"
)
"""Found anywhere in a row: what a module or a computation starts with."""

STARTS_CODE = re.compile(
    rf"\s*+(?:{STATEMENT_START}|HloModule[ ]|%?{NAME}[ ]\{{\s*+$|\}}\s*+$|\d++[ ][\"{{]|FileNames$"
    r"|%[\w#:]++[ ]=[ ]|(?:func\.|stablehlo\.)?return\b|func\.func[ ]|#loc)"
)
CODE_SIGN = re.compile(rf"\b{ELEMENT_TYPE}\[|HloModule[ ]|tensor<|[ ]\{{[ ]\w++:[ ]|op_name=")


def may_open(text: str) -> bool:
    """Rules out most rows of a log far sooner than a search for `OPENING` would."""
    return "{" in text or "HloModule" in text or "ENTRY" in text or "func" in text or "e:" in text


def has_code(text: str) -> bool:
    is_possible = "[" in text or "{" in text or "<" in text or "HloM" in text or "op_name" in text
    return is_possible and bool(CODE_SIGN.search(text))


def row_before(match: re.Match[str], most: int = 400) -> str:
    """What stands before a match on its row."""
    return match.string[max(0, match.start() - most) : match.start()].rpartition("\n")[2]


def text_of(rows: Iterable[Row]) -> str:
    return "\n".join([row.text for row in rows])


def openness(text: str) -> int:
    """How many brackets the text leaves open."""
    return sum(map(text.count, "([{")) - sum(map(text.count, ")]}"))
