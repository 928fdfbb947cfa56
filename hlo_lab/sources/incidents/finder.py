"""Finds the signs of the table in a log, and counts repeats once."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache

from hlo_lab.ir.findings import Document
from hlo_lab.ir.frames import Source
from hlo_lab.sources.cleaning.rows import TYPED_INSTRUCTION
from hlo_lab.sources.incidents.incident import Facts, Passage
from hlo_lab.sources.incidents.kinds import KINDS, Kind
from hlo_lab.sources.incidents.readers import raised_at

_SEARCHED = 4000
"""How much of a row is searched for a sign."""
_MOST_ROWS = 2000
_JUST_BELOW = 3
# Modules carry the texts of assertions, and source code the texts of its messages.
_IS_CODE = re.compile(
    rf"\s*+(?:{TYPED_INSTRUCTION}|//|%[\w#:]++[ ]=[ ]|\d++[ ][\"{{]|#loc|[a-z_]++:[ ]\"|raise[ ])"
)
_HARMLESS = re.compile(r"you can ignore this|(?<!Error: )Unable to initialize backend")
_INCIDENTAL = re.compile(
    r"0x[0-9a-fA-F]++|(?:ordinal|device|replica|rank|pid|GPU|task)[ _:=]*+\d++| vs\. OK\).*|\W++"
)
_DIGITS = str.maketrans("123456789", "0" * 9)


@dataclass
class Report:
    """An incident with its repeats, not yet tied to a module."""

    kind: Kind
    said: str
    file: str
    line: int
    facts: Facts
    raised_at: Source | None
    count: int = 1

    def absorb(self, repeat: "Report") -> None:
        self.count += repeat.count
        self.raised_at = self.raised_at or repeat.raised_at
        if repeat.kind is self.kind:
            self.facts.absorb(repeat.facts)


def find_reports(documents: Iterable[Document]) -> list[Report]:
    found = [pair for document in documents for pair in _keyed_reports(document)]
    files = {name: n for n, name in enumerate(dict.fromkeys(each.file for _, each in found))}
    found.sort(key=lambda pair: (files[pair[1].file], pair[1].line))
    definite = {each.kind.name for _, each in found if not each.kind.is_vague}

    reports: dict[object, Report] = {}
    for key, report in found:
        if report.kind.is_vague and report.kind.name in definite:
            continue
        if reports.setdefault(key, report) is not report:
            reports[key].absorb(report)
    return list(reports.values())


@cache
def _signs() -> tuple[re.Pattern[str], list[tuple[Kind, re.Pattern[str]]]]:
    signs = [(kind, re.compile(sign)) for kind in KINDS for sign in kind.signs]
    anywhere = "|".join(re.sub(r"\(\?P<\w+>", "(?:", sign.pattern) for _, sign in signs)
    return re.compile(anywhere), signs


def _hits(rows: list[str]) -> Iterator[tuple[int, Kind, re.Match[str]]]:
    anywhere, signs = _signs()
    # Most rows of a long log differ only in their numbers.
    quiet: set[str] = set()
    for number, row in enumerate(rows):
        if len(row) < 10 or _IS_CODE.match(row):
            continue
        row = row[:_SEARCHED]
        if (form := row.translate(_DIGITS)) in quiet:
            continue
        if not anywhere.search(row):
            quiet.add(form)
            continue
        kind, match = next((kind, match) for kind, sign in signs if (match := sign.search(row)))
        if not _HARMLESS.search(row):
            yield number, kind, match


def _keyed_reports(document: Document) -> Iterator[tuple[object, Report]]:
    rows = document.rows
    hits = list(_hits(rows))
    numbers = [-1, *(number for number, _, _ in hits), len(rows) + _JUST_BELOW + 1]
    carried = None
    for (number, kind, sign), above, below in zip(hits, numbers, numbers[2:], strict=False):
        own = [row[:_SEARCHED] for row in rows[number : min(below, number + _MOST_ROWS)]]
        before = [row[:_SEARCHED] for row in rows[max(above + 1, number - _MOST_ROWS) : number]]
        passage = Passage(sign, own, before)
        surfaced, carried = raised_at(passage) or carried, None
        if kind.is_vague and below - number <= _JUST_BELOW and _introduces(own[0]):
            carried = surfaced
            continue
        facts, line = kind.read(passage), document.numbers[number]
        yield (
            _key(kind, passage, facts),
            Report(kind, own[0].strip(), document.name, line, facts, surfaced),
        )


def _introduces(row: str) -> bool:
    return row.rstrip().endswith(":") or "Non-OK-status" in row


def _key(kind: Kind, passage: Passage, facts: Facts) -> object:
    sign = passage.sign
    if (key := sign.groupdict().get("key")) is not None:
        return kind.name, key
    if facts.quote:
        return kind.name, facts.quote.name, str(facts.quote.shape)
    return kind.name, _INCIDENTAL.sub("", passage.rows[0][sign.start() :]).lower()[:200]
