"""Prefixes that no table lists: comment marks, line numbers, and any launcher's tag.

They are learnt from what stands before the start of a module, if the rows below have it too.
"""

import re
from collections.abc import Iterator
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
)

_LONGEST = 300
_MOST_TRIES = 200
_LOOKED_AT = 12
_MARKS = re.compile(r"[ \t]*+(?:#++|>|//++|\*|;++|--)(?=[ \t>]|[%A-Za-z])")
_FILE_CHECK = re.compile(r"CHECK|^[ \t]*+(?://|#)[ ]*+[A-Z][A-Z0-9_\-]*+:(?!\w)")
_INSTRUCTION = re.compile(rf"[ \t]*+{TYPED_INSTRUCTION}")
_MARKED_INSTRUCTION = re.compile(rf"{_MARKS.pattern}[ \t#>]*+{TYPED_INSTRUCTION}")
_PARTS = re.compile(r"(\d++(?:[:.\-/,T]\d++)++)|(\d++)|(\s++)|.")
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
    has_live_code = None
    for number, margin, is_mark in islice(_margins(rows), _MOST_TRIES):
        if margin.lstrip().startswith("//"):
            # Beside code that is not commented out, a comment is only that.
            if has_live_code is None:
                has_live_code = any(_INSTRUCTION.match(row.text) for row in rows)
            if has_live_code:
                continue
        template = _template(margin)
        below = (row.text for row in rows[number + 1 : number + _LOOKED_AT])
        rests = [text[match.end() :] for text in below if (match := template.match(text))]
        if any(STARTS_CODE.match(rest) or (is_mark and _may_be_code(rest)) for rest in rests):
            return _stripped(rows, template, margin)
    return None


def _may_be_code(text: str) -> bool:
    """Behind a mark there may be more prefixes, or pieces of wrapped lines."""
    return bool(CODE_SIGN.search(text) or re.match(r"\s*+\w++(?::[ ]|[ ]\{)", text))


def _margins(rows: Rows) -> Iterator[tuple[int, str, bool]]:
    for number, row in enumerate(rows):
        opening = OPENING.search(row.text, 0, _LONGEST)
        if not opening and _MARKED_INSTRUCTION.match(row.text):
            opening = re.search(r"\w", row.text)
        margin = row.text[: opening.start()] if opening else ""
        if not margin.strip() or _FILE_CHECK.search(margin) or _INSTRUCTION.match(row.text):
            continue
        if marks := _MARKS.match(row.text):
            yield number, marks[0], True
        elif known := KNOWN_ANYWHERE.search(margin):
            if margin[: known.start()].strip():
                yield number, margin[: known.start()], True
        elif not STARTS_CODE.match(row.text):
            yield number, margin, False


def _template(margin: str) -> re.Pattern[str]:
    """Times and numbers may differ from row to row, and with them the padding."""

    def general(part: re.Match[str]) -> str:
        if part[1]:
            return r"\d++(?:[:.\-/,T]\d++)++"
        if part[2]:
            return r"[ ]*+(\d++)"
        return r"[ \t]++" if part[3] else re.escape(part[0])

    return re.compile(rf"[ \t]*+{_PARTS.sub(general, margin.strip())}[ \t]?")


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
