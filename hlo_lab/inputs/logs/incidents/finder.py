"""Finds the signs of the table in a log, counts repeats once, and ties each to its instruction."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from hlo_lab.inputs.candidates import Candidate
from hlo_lab.inputs.logs.cleaning.rows import TYPED_INSTRUCTION
from hlo_lab.inputs.logs.cleaning.streams import Log
from hlo_lab.inputs.logs.incidents.kinds import FATAL, KINDS, Kind
from hlo_lab.inputs.logs.incidents.readers import Facts, Passage, Quote, raised_at
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.frames import Source
from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.shapes import compatible

_SEARCHED = 4000
"""How much of a row is searched for a sign."""
_AFTERMATH_ROWS = 100
_MOST_ROWS = 2000
# Modules carry the texts of assertions, and source code the texts of its messages.
_IS_CODE = re.compile(
    rf"\s*+(?:{TYPED_INSTRUCTION}|//|%[\w#:]++[ ]=[ ]|\d++[ ][\"{{]|#loc|[a-z_]++:[ ]\""
    r"|backend_config=|metadata=|raise[ ]|assert[ ]|print\(|except[ ])"
)
_HARMLESS = re.compile(
    r"you can ignore this|this is not a failure|(?<!Error: )Unable to initialize backend"
    r"|message larger than max"
    # These are parts of the report above them.
    r"|Profiling failure on|Original error: (?!RESOURCE)"
)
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
        """Counts a repeat, and takes what more it says."""
        self.count += repeat.count
        self.raised_at = self.raised_at or repeat.raised_at
        if repeat.kind is self.kind:
            self.facts.absorb(repeat.facts)


def find_reports(logs: Iterable[Log]) -> list[Report]:
    """The incidents of some logs in order, each once with its repeats."""
    found = [pair for log in logs for pair in _keyed_reports(log)]
    files = {name: n for n, name in enumerate(dict.fromkeys(report.file for _, report in found))}
    found.sort(key=lambda pair: (files[pair[1].file], pair[1].line))
    definite = {report.kind.name for _, report in found if not report.kind.is_vague}

    reports: dict[object, Report] = {}
    for keys, report in found:
        if report.kind.is_vague and report.kind.name in definite:
            continue
        if first := next(filter(None, map(reports.get, keys)), None):
            first.absorb(report)
        else:
            reports[keys[0]] = report
    return list(reports.values())


@cache
def _signs() -> tuple[re.Pattern[str], list[tuple[Kind, re.Pattern[str]]]]:
    signs = [(kind, re.compile(sign)) for kind in KINDS for sign in kind.signs]
    anywhere = "|".join(re.sub(r"\(\?P<\w+>", "(?:", sign.pattern) for _, sign in signs)
    return re.compile(anywhere), signs


def _hits(log: Log) -> Iterator[tuple[int, Kind, re.Match[str]]]:
    anywhere, signs = _signs()
    # Most rows of a long log differ only in their numbers.
    quiet: set[str] = set()
    for number, (row, site) in enumerate(zip(log.document.rows, log.sites, strict=True)):
        if len(row) < 10 or _IS_CODE.match(row):
            continue
        row = row[:_SEARCHED]
        form, hit = row.translate(_DIGITS), None
        if form not in quiet and anywhere.search(row):
            hit = next((kind, match) for kind, sign in signs if (match := sign.search(row)))
        else:
            quiet.add(form)
        if not hit and site.startswith("F") and log.sites[max(0, number - 1) : number] != [site]:
            hit = FATAL, next(re.finditer("", row))
        # A status that is only logged as a warning was dealt with.
        if hit and not (
            _HARMLESS.search(row) or (hit[0].name == "error" and site[:1] in ("I", "W"))
        ):
            yield number, *hit


def _keyed_reports(log: Log) -> Iterator[tuple[list[object], Report]]:
    document, rows = log.document, log.document.rows
    hits = list(_hits(log))
    numbers = [-1, *(number for number, _, _ in hits), len(rows) + _MOST_ROWS]
    pending: Source | None = None
    report: Report | None = None
    for (number, kind, sign), above, below in zip(hits, numbers, numbers[2:], strict=False):
        own = list(_message(log, number, min(below, number + _MOST_ROWS, len(rows))))
        before = [row[:_SEARCHED] for row in rows[max(above + 1, number - _MOST_ROWS) : number]]
        passage = Passage(sign, own, before)
        surfaced, pending = raised_at(passage) or pending, None
        if kind.is_vague and below - number <= _reach(own[0]):
            pending = surfaced
            continue
        facts, line = kind.read(passage), document.numbers[number]
        if kind.is_aftermath and report and number - above <= _AFTERMATH_ROWS:
            report.raised_at = report.raised_at or facts.source
            continue
        report = Report(kind, own[0].strip(), document.name, line, facts, surfaced)
        yield _keys(kind, passage, facts), report


def _message(log: Log, start: int, end: int) -> Iterator[str]:
    """The rows of one report, without the messages of other loggers that came in between."""
    is_own = True
    for row, site in zip(log.document.rows[start:end], log.sites[start:end], strict=True):
        is_own = site == log.sites[start] if site else is_own
        if is_own:
            yield row[:_SEARCHED]


def _reach(row: str) -> int:
    """How far below this row the error may stand that it only introduces."""
    if "Graph execution error" in row:
        return 400
    return 3 if row.rstrip().endswith(":") or "Non-OK-status" in row else 0


def _keys(kind: Kind, passage: Passage, facts: Facts) -> list[object]:
    """The report's own key, then any others under which it is a repeat."""
    named = passage.sign.groupdict()
    if (key := named.get("key") or facts.details.get("module")) or named.get("key") == "":
        return [(kind.name, key)]
    if size := facts.details.get("requested_bytes") or facts.details.get("used_bytes"):
        # One message has it in bytes, and another rounded.
        step = round(math.log(float(str(size))) * 200)
        return [(kind.name, step + offset) for offset in (0, -1, 1)]
    if facts.quote:
        return [(kind.name, facts.quote.name, str(facts.quote.shape))]
    return [(kind.name, _INCIDENTAL.sub("", passage.rows[0][passage.sign.start() :]).lower()[:200])]


_MOST_TIED = 100
_MOST_OPENED = 8
_DEFINED = re.compile(r"(?<![\w.\-])([\w.\-]++) = ")


class Culprit(NamedTuple):
    """The instruction that a report is about."""

    module: Module
    computation: Computation
    instruction: Instruction


def culprits_of(reports: Sequence[Report], found: Sequence[Candidate]) -> list[Culprit | None]:
    """For each report, its instruction in the nearest of the modules that has it."""
    quotes = (report.facts.quote or report.facts.guess for report in reports)
    named = [(index, quote) for index, quote in enumerate(quotes) if quote][:_MOST_TIED]
    holders = _holders({quote.name for _, quote in named}, found)
    culprits = {index: _culprit(reports[index], quote, holders) for index, quote in named}
    return [culprits.get(index) for index in range(len(reports))]


def _holders(names: set[str], found: Sequence[Candidate]) -> dict[str, list[Candidate]]:
    """For each name, the modules whose text defines it. None is parsed for this."""
    holders: dict[str, list[Candidate]] = {name: [] for name in names}
    for candidate in found if names else ():
        try:
            for name in names.intersection(_DEFINED.findall(candidate.text())):
                holders[name].append(candidate)
        except HloLabError:
            continue
    return holders


def _culprit(report: Report, quote: Quote, holders: dict[str, list[Candidate]]) -> Culprit | None:
    def distance(candidate: Candidate) -> tuple[bool, bool, int]:
        gap = report.line - (candidate.line or 0) if candidate.file == report.file else 0
        return candidate.file != report.file, gap < 0, abs(gap)

    # Among the files of a dump, the latest stage is the one that failed.
    latest_first = holders[quote.name][::-1]
    nearest = sorted(latest_first, key=distance)
    is_elsewhere = bool(nearest) and nearest[0].file != report.file
    if is_elsewhere and not quote.shape and len({candidate.name for candidate in nearest}) > 1:
        return None  # A name alone does not tell modules apart.
    first = None
    for candidate in nearest[:_MOST_OPENED]:
        try:
            module = candidate.module
        except HloLabError:
            continue
        for owner in reversed(module.definitions):
            instruction = owner.by_name.get(quote.name)
            if instruction and (not quote.shape or compatible(quote.shape, instruction.shape)):
                if not quote.text or _has_its_operands(quote, instruction):
                    return Culprit(module, owner, instruction)
                # A pass may have changed the operands since the module was printed.
                first = first or Culprit(module, owner, instruction)
    return first


def _has_its_operands(quote: Quote, instruction: Instruction) -> bool:
    words = set(re.findall(r"[\w.\-]++", quote.text))
    return words.issuperset([instruction.opcode, *instruction.operands[:2]])
