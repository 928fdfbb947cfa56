"""Prefixes that no table lists: comment marks, line numbers, and any launcher's tag.

They are learnt from what stands before the start of a module or of a known prefix,
if the rows below have it too.
"""

import re
from collections.abc import Iterator
from functools import cache
from itertools import islice, pairwise

from hlo_lab.sources.cleaning.prefixes import KNOWN_ANYWHERE
from hlo_lab.sources.cleaning.rows import (
    CODE_SIGN,
    OPENING,
    STARTS_CODE,
    TYPED_INSTRUCTION,
    Row,
    Rows,
    Writer,
    may_open,
)
from hlo_lab.syntax.cursor import COMPUTATION_START

_LONGEST = 300
_MOST_TRIES = 200
_LOOKED_AT = 12
_MARKS = re.compile(r"[ \t]*+(?:#++|>|//++|\*|;++|--|\+)(?=[ \t>%A-Za-z]|$)")
_FILE_CHECK = re.compile(r"CHECK|^[ \t]*+(?://|#)[ ]*+[A-Z][A-Z0-9_\-]*+:(?!\w)")
_LIVE = re.compile(rf"[ \t]*+(?:{OPENING.pattern}|{COMPUTATION_START}|\w++[ ]\{{$)")
_MAY_BE_CODE = re.compile(rf"{CODE_SIGN.pattern}|^(?:{STARTS_CODE.pattern})|\w:[ ]\"|\w[ ]\{{$")
_MARKED_INSTRUCTION = re.compile(rf"{_MARKS.pattern}[ \t#>]*+{TYPED_INSTRUCTION}")
_OPENING_QUOTE = re.compile(r"""[(\[]?b?['"]""")
_LOG_OPENING = re.compile(
    r"\.(?:cc|h|py):\d++\]|pid=\d|Traceback \(most|Peak buffers|Largest program"
)
_TIME = r"\d++(?:[:.\-/,T]\d++)++"
_NUMBER = re.compile(r"\d++")
_WORD = re.compile(r"\S++")
_PARTS = re.compile(rf"({_TIME})|(\d++)|(\s++)|.")
_TABLE_ROW = re.compile(r"[ \t]*+\|(?:[ \t]*+\d*+[ \t]*+\|)?(.*)")


def strip_table(rows: Rows) -> Rows | None:
    if not any(_TABLE_ROW.match(row.text) and OPENING.search(row.text) for row in rows):
        return None
    return [
        row._replace(text=cell[1].rstrip("| \t").replace("\\|", "|"))
        if (cell := _TABLE_ROW.match(row.text))
        else row
        for row in rows
    ]


def strip_margin(rows: Rows) -> Rows | None:
    has_live_code = cache(lambda: any(_LIVE.match(row.text) for row in rows))
    for number, before in islice(_openings(rows), _MOST_TRIES):
        below = [row.text for row in rows[number + 1 : number + _LOOKED_AT] if row.text.strip()]
        margin = _shared(before, below)
        if "\\n" in rows[number].text and not margin and (marks := _MARKS.match(before)):
            margin, below = marks[0], [rows[number].text]
        if not margin:
            continue
        # Beside code that is not commented out, a comment is only that.
        if margin.lstrip().startswith("//") and has_live_code():
            continue
        form = rf"[ \t]*+{_PARTS.sub(_general, margin.strip())}"
        matches = filter(None, map(re.compile(form).match, [rows[number].text, *below]))
        rests = [rest for each in matches if (rest := each.string[each.end() :]).strip()]
        if any(map(_MAY_BE_CODE.search, rests[1:])) or (
            len(rests) > 2 and _LOG_OPENING.search(rests[0])
        ):
            gap = min(len(rest) - len(rest.lstrip(" \t")) for rest in rests)
            return _stripped(rows, re.compile(rf"{form}[ \t]{{0,{gap}}}+"), margin)
    return None


def _openings(rows: Rows) -> Iterator[tuple[int, str]]:
    """The rows on which code or a log starts after something else, each with that."""
    for number, row in enumerate(rows):
        opening = OPENING.search(row.text, 0, _LONGEST) if may_open(row.text) else None
        if not opening and _MARKED_INSTRUCTION.match(row.text):
            opening = re.search(r"[\w%]", row.text)
        if not opening and ("]" in row.text or "(" in row.text or ":" in row.text):
            opening = _LOG_OPENING.search(row.text, 0, _LONGEST)
        if not opening:
            continue
        before = _OPENING_QUOTE.split(row.text[: opening.start()])[0]
        known = KNOWN_ANYWHERE.search(row.text, 0, _LONGEST)
        if known and known.start() <= len(before):
            before = before[: known.start()]
        elif opening[0].startswith((".", "pid")):
            continue
        if before.strip() and not (_FILE_CHECK.search(before) or STARTS_CODE.match(row.text)):
            yield number, before


def _shared(before: str, below: list[str]) -> str:
    """The start of `before` that most of the rows below have too: the outermost margin."""
    forms = [_form(text[:_LONGEST]) for text in below]
    marks = _MARKS.match(before)
    starts = [marks[0]] if marks else [before[: word.end()] for word in _WORD.finditer(before)]
    votes = [sum(each.startswith(form) for each in forms) for form in map(_form, starts)]
    most, margin = max(zip(votes, starts, strict=True))
    return margin if most * 2 > len(below) else ""


def _form(text: str) -> str:
    return " ".join(_NUMBER.sub(" 0", text).split())


def _general(part: re.Match[str]) -> str:
    """Times and numbers may differ from row to row, and with them the padding."""
    if part[1]:
        return _TIME
    if part[2]:
        return r"[ ]*+(\d++)"
    return r"[ \t]++" if part[3] else re.escape(part[0])


def _stripped(rows: Rows, template: re.Pattern[str], margin: str) -> Rows:
    matches = [template.match(row.text) for row in rows]
    # A number that goes up and down tells writers apart. One that only goes up counts or times.
    columns = zip(*(match.groups() for match in matches if match), strict=True)
    telling = [
        group
        for group, column in enumerate(columns, 1)
        if any((len(a), a) > (len(b), b) for a, b in pairwise(column))
        and len(set(column)) * 3 <= len(column)
    ]
    kind = re.sub(r"\d++", "", margin).strip() or "0"
    result = []
    for row, match in zip(rows, matches, strict=True):
        if match:
            tag = " ".join([row.writer.tag + kind, *(match[group] for group in telling)])
            row = Row(row.text[match.end() :], row.line, Writer(tag, row.writer.site))
        result.append(row)
    return result
