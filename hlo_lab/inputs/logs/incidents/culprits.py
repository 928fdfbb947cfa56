"""Ties each report to its instruction in a module, and words the incident."""

import re
from collections.abc import Sequence

from hlo_lab.inputs.candidates import Candidate
from hlo_lab.inputs.formats import HOW_TO_DUMP
from hlo_lab.inputs.logs.incidents.finder import Report
from hlo_lab.inputs.logs.incidents.incident import Incident, Quote
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation, Module
from hlo_lab.ir.shapes import compatible
from hlo_lab.ir.wording import listing, shorten
from hlo_lab.syntax.printer import to_text

_MOST_TIED = 100
_MOST_OPENED = 8
_MOST_TRACED = 2000
_DEFINED = re.compile(r"(?<![\w.\-])([\w.\-]++) = ")

_Culprit = tuple[Module, Computation, Instruction]


def to_incidents(reports: Sequence[Report], found: Sequence[Candidate]) -> tuple[Incident, ...]:
    named = [(each, quote) for each in reports if (quote := each.facts.quote or each.facts.guess)]
    holders = _holders({quote.name for _, quote in named[:_MOST_TIED]}, found)
    culprits = {id(each): _culprit(each, quote, holders) for each, quote in named[:_MOST_TIED]}
    return tuple(_incident(each, culprits.get(id(each)), bool(found)) for each in reports)


def _holders(names: set[str], found: Sequence[Candidate]) -> dict[str, list[Candidate]]:
    """For each name, the modules whose text defines it. None is parsed for this."""
    holders: dict[str, list[Candidate]] = {name: [] for name in names}
    for each in found if names else ():
        try:
            for name in names.intersection(_DEFINED.findall(each.text())):
                holders[name].append(each)
        except HloLabError:
            continue
    return holders


def _culprit(report: Report, quote: Quote, holders: dict[str, list[Candidate]]) -> _Culprit | None:
    def distance(each: Candidate) -> tuple[bool, bool, int]:
        gap = report.line - (each.line or 0) if each.file == report.file else 0
        return each.file != report.file, gap < 0, abs(gap)

    # Among the files of a dump, the latest stage is the one that failed.
    latest_first = holders[quote.name][::-1]
    nearest = sorted(latest_first, key=distance)
    is_elsewhere = bool(nearest) and nearest[0].file != report.file
    if is_elsewhere and not quote.shape and len({each.name for each in nearest}) > 1:
        return None  # A name alone does not tell modules apart.
    first = None
    for each in nearest[:_MOST_OPENED]:
        try:
            module = each.module
        except HloLabError:
            continue
        for owner in reversed(module.definitions):
            instruction = owner.by_name.get(quote.name)
            if instruction and (not quote.shape or compatible(quote.shape, instruction.shape)):
                if not quote.text or _has_its_operands(quote, instruction):
                    return module, owner, instruction
                # A pass may have changed the operands since the module was printed.
                first = first or (module, owner, instruction)
    return first


def _has_its_operands(quote: Quote, instruction: Instruction) -> bool:
    words = set(re.findall(r"[\w.\-]++", quote.text))
    return words.issuperset([instruction.opcode, *instruction.operands[:2]])


def _incident(report: Report, culprit: _Culprit | None, has_modules: bool) -> Incident:
    kind, facts, quote = report.kind, report.facts, report.facts.quote
    remarks, advice, details = (
        list(facts.remarks),
        [*facts.advice, kind.advice],
        dict(facts.details),
    )
    module, name, source = None, quote.name if quote else None, facts.source
    if culprit:
        module, owner, instruction = culprit
        name, source = module.label(owner, instruction.name), source or instruction.source
        quote = Quote(name, to_text(instruction))
        remarks += _origins(owner, instruction)
    elif quote:
        remarks.append(f"The module that has {quote.name} is not here.")
    elif kind.has_culprit and not facts.has_suspect:
        remarks.append("The log cannot name a culprit.")
    if kind.has_culprit and not (has_modules or facts.advice or facts.has_suspect):
        advice.append(HOW_TO_DUMP)
    if quote and quote.text:
        details["definition"] = shorten(quote.text, 2000)
    if not source and report.raised_at:
        source = report.raised_at
        remarks.append(f"Python saw it at {source}.")
    message = f"{' '.join([kind.meaning, *remarks])}\n{shorten(report.said, 400)}"
    return Incident(
        kind.name,
        message,
        " ".join(advice),
        report.file,
        report.line,
        report.count,
        name,
        source,
        module,
        details,
    )


def _origins(owner: Computation, instruction: Instruction) -> list[str]:
    described = []
    for name in list(dict.fromkeys(instruction.operands))[:3]:
        seen, pending, parameters = {name}, [name], []
        while pending and len(seen) < _MOST_TRACED:
            each = owner.by_name.get(pending.pop())
            if each and each.opcode == "parameter" and each.name != name:
                parameters.append(each.name)
            new = [x for x in dict.fromkeys(each.operands if each else ()) if x not in seen]
            seen.update(new)
            pending += new
        described.append(f"{name} (from {listing(parameters, 3)})" if parameters else name)
    more = len(set(instruction.operands)) - len(described)
    rest = f" and {more:,} more" if more else ""
    return [f"{instruction.name} takes {', '.join(described)}{rest}."] if described else []
