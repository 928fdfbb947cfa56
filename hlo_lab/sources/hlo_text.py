"""The modules of HLO text in a cleaned log."""

import re
from collections.abc import Iterator
from functools import partial

from hlo_lab.ir.attributes import COMMENT
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.findings import Document, report
from hlo_lab.ir.module import Module
from hlo_lab.sources.candidates import Candidate, with_findings
from hlo_lab.sources.cleaning.characters import without_curly_quotes, without_odd_spaces
from hlo_lab.sources.cleaning.streams import Stream
from hlo_lab.sources.regions import Region, find_regions, holds_computation
from hlo_lab.syntax.parser import parse

_GAP = rf"(?:\s++|//[^\n]*+|{COMMENT})*+"
_CLEAN_START = re.compile(rf"{_GAP}HloModule[ ]")
_CLEAN_END = re.compile(rf"{_GAP}\Z")


def read_if_clean(document: Document) -> Module | None:
    """The module, if the text is that and no more. Looking for wrappers would cost as much again
    as parsing."""
    text = document.text
    if not _CLEAN_START.match(text) or "\x1b" in text or not _is_plain(text):
        return None
    module, findings, end, has_broken_value = parse(document)
    return None if findings or has_broken_value or not _CLEAN_END.match(text, end) else module


def _is_plain(text: str) -> bool:
    """The parser would take these characters, and keep them in values."""
    return text.isascii() or without_curly_quotes(without_odd_spaces(text)) == text


def find_hlo(stream: Stream) -> Iterator[tuple[Region, Candidate]]:
    document, row, counted = stream.document, 0, 0
    for region in find_regions(stream.unquoted.document.text):
        row += document.text.count("\n", counted, region.start)
        counted = region.start
        read = partial(_read, stream, region, row)
        text = partial(document.text.__getitem__, slice(region.start, region.end))
        line = document.numbers[row]
        yield region, Candidate(region.name, "HLO text", document.name, line, read, text)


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
