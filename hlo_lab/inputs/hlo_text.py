"""The modules of HLO text in a cleaned log."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Literal, NamedTuple

from hlo_lab.inputs.candidates import Candidate, with_findings
from hlo_lab.inputs.logs.cleaning.rows import (
    TYPED_INSTRUCTION,
    row_before,
    without_curly_quotes,
    without_odd_spaces,
)
from hlo_lab.inputs.logs.cleaning.streams import Stream
from hlo_lab.ir.attributes import COMMENT
from hlo_lab.ir.diagnostics import Document, Finding, report
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Module
from hlo_lab.syntax.computations import ELLIPSIS, PROSE
from hlo_lab.syntax.cursor import COMPUTATION_NAME, GAP, INSTRUCTION_START, Cursor
from hlo_lab.syntax.parser import COMPUTATION_LINE, MODULE_NAME, parse

_HEADER = re.compile(rf"HloModule[ \t]++%?({MODULE_NAME})")
_AFTER_NAME = re.compile(r"[ \t]*+(?:[,:\n]|/[/*]|\Z|ENTRY\b|%?[\w.\-]++[ \t]*+[({])")
_MORE_WORDS = re.compile(r"[ ][a-z]++[ ][a-z]++[ ]")
"""As in XLA's own message "HloModule dump enabled with path prefix"."""
_BREAK = re.compile(
    r"^[ \t]*+(?:(?:```|~~~)++(?:[ ]?[\w+\-]*+[ ]*+$)?|//[ ]-----[ \t]*+$)|```[ \t]*+$",
    re.MULTILINE,
)
_ENTRY = re.compile(rf"^[ \t]*+ENTRY[ \t]++%?({COMPUTATION_NAME})", re.MULTILINE)
_NAME = re.compile(rf"\s*+%?({COMPUTATION_NAME})")
_TYPED = re.compile(rf"(?<![\w.\-%]){TYPED_INSTRUCTION}")
_HAS_BODY = re.compile(rf"\bENTRY\b|[^\n]*+\n{GAP}{INSTRUCTION_START}")
_ROW = rf"[ \t]*+{TYPED_INSTRUCTION}"
_LOOSE_TEXT = re.compile(rf"{GAP}(?:{ELLIPSIS}\s++)?+{INSTRUCTION_START}")
_LOOSE_RUN = re.compile(
    rf"^{_ROW}.*+\n(?:[ \t]*+{ELLIPSIS}\n)?+(?:{_ROW}|[ \t]*+\}}[ \t]*+$)", re.MULTILINE
)
_THEN_PROSE = re.compile(rf".*+\s++{PROSE}")
_CLOSER = re.compile(r"\}\s*+\Z")
_GAP = rf"(?:\s++|//[^\n]*+|{COMMENT})*+"
_CLEAN_START = re.compile(rf"{_GAP}HloModule[ ]")
_CLEAN_END = re.compile(rf"{_GAP}\Z")


class Region(NamedTuple):
    """A span of text that holds HLO."""

    kind: Literal["module", "instructions", "header"]
    """A log may quote a few instructions, or a header, without holding a module."""
    name: str
    start: int
    end: int


def find_regions(text: str) -> Iterator[Region]:
    """Finds where the modules of a text start and end, without parsing them."""
    for start, end in _blocks(text):
        headers = [m for m in _HEADER.finditer(text, start, end) if _is_header(text, m)]
        yield from _headless(text, start, headers[0].start() if headers else end)
        for header, limit in zip(headers, [*(m.start() for m in headers[1:]), end], strict=False):
            has_body = _has_body(text, header.end(), limit)
            yield Region("module" if has_body else "header", header[1], header.start(), limit)


def holds_computation(text: str, start: int, end: int) -> re.Match[str] | None:
    """The first line of a computation in the span, if an instruction follows it."""
    found = COMPUTATION_LINE.search(text, start, end)
    return found if found and _TYPED.search(text, found.start(), end) else None


def _blocks(text: str) -> Iterator[tuple[int, int]]:
    """The spans between Markdown's fences, and the dashes that part the cases of a test file."""
    start = checked = 0
    has_header = has_entry = False
    for mark in _BREAK.finditer(text) if "```" in text or "~~~" in text or "-----" in text else ():
        has_header |= text.find("HloModule", checked, mark.start()) >= 0
        has_entry |= text.find("ENTRY", checked, mark.start()) >= 0
        checked = mark.start()
        if "-----" not in mark[0] or has_entry or not has_header:
            yield start, mark.start()
            start, has_header, has_entry = mark.end(), False, False
    yield start, len(text)


def _is_header(text: str, match: re.Match[str]) -> bool:
    """Tells a header from the same word in prose, a comment or a string."""
    before = row_before(match)
    if not before.strip():
        return not _MORE_WORDS.match(text, match.end())
    hidden = before.lstrip().startswith("//") or before[-1].isalnum() or '="' in before
    return not hidden and bool(_AFTER_NAME.match(text, match.end()))


def _has_body(text: str, start: int, end: int) -> bool:
    row_end = text.find("\n", start, end)
    return bool(
        _HAS_BODY.match(text, start, end)
        or _TYPED.search(text, start, end if row_end < 0 else row_end)
        or COMPUTATION_LINE.search(text, start, end)
    )


def _headless(text: str, start: int, end: int) -> Iterator[Region]:
    first = holds_computation(text, start, end)
    limit = first.start() if first else end
    opening = _LOOSE_TEXT.match(text, start, limit)
    is_quoted = opening and _THEN_PROSE.match(text, opening.end(), limit)
    if opening and not is_quoted and _TYPED.search(text, start, limit):
        loose: int | None = start
    else:
        run = _LOOSE_RUN.search(text, start, limit)
        loose = run.start() if run else None
    if not first:
        if loose is not None:
            yield Region("instructions", "main", loose, end)
        return
    # Instructions just above are the end of a computation whose start was cut off.
    is_cut = loose is not None and _CLOSER.search(text, max(loose, limit - 200), limit)
    starts = [loose if loose is not None and is_cut else limit]
    entries = list(_ENTRY.finditer(text, limit, end))
    for entry, following in pairwise(entries):
        found = COMPUTATION_LINE.search(text, entry.end(), end)
        starts.append(min(found.start() if found else end, following.start()))
    names = [entry[1] for entry in entries] or [_last_name(text, limit, end)]
    for name, (begin, finish) in zip(names, pairwise([*starts, end]), strict=True):
        yield Region("module", name, begin, finish)


def _last_name(text: str, start: int, end: int) -> str:
    *_, last = COMPUTATION_LINE.finditer(text, start, end)
    name = _NAME.match(text, last.start())
    return name[1] if name else "main"


def read_if_clean(document: Document) -> Module | None:
    """The module, if the text is that and no more.

    Looking for wrappers would cost as much again as parsing.
    """
    text = document.text
    if not _CLEAN_START.match(text) or "\x1b" in text or not _is_plain(text):
        return None
    module, findings, end, has_broken_value = parse(document)
    return None if findings or has_broken_value or not _CLEAN_END.match(text, end) else module


def _is_plain(text: str) -> bool:
    """The parser would take these characters, and keep them in values."""
    return text.isascii() or without_curly_quotes(without_odd_spaces(text)) == text


def find_hlo(stream: Stream) -> Iterator[Candidate | Finding]:
    """The modules and loose instructions of a stream, and a note for each header with no body."""
    document, rows = stream.document, Cursor.over(stream.document.text)
    for region in find_regions(stream.unquoted.document.text):
        row = rows.row_at(region.start)
        read = partial(_read, stream, region, row)
        text = partial(document.text.__getitem__, slice(region.start, region.end))
        line = document.numbers[row]
        if region.kind == "header":
            message = f"{region.name} has a header and no instructions"
            yield document.finding("load.no-body", "note", message, line)
        else:
            is_loose = region.kind == "instructions"
            yield Candidate(region.name, "HLO text", document.name, line, read, text, is_loose)


def _read(stream: Stream, region: Region, row: int) -> Module:
    document = stream.document
    is_whole = not stream.removed and (region.start, region.end) == (0, len(document.text))
    module, findings, end, _ = parse(document, region.start, region.end, row, is_whole=is_whole)
    if module is None:
        reason = report(findings) or f"{region.name} has a header and no computation."
        raise HloLabError(f"Found no HLO instruction in {document.name}.\n{reason}")

    last_row = row + document.text.count("\n", region.start, end)
    notes = stream.notes(row, last_row)
    if unread := holds_computation(document.text, end, region.end):
        line = document.numbers[last_row + document.text.count("\n", end, unread.start())]
        message = f"this computation comes after the end of {module.name}, and was left out"
        notes.append(document.finding("load.left-out", "warning", message, line))
    return with_findings(module, notes)
