"""What the report of a dump says, apart from how it is painted."""

import textwrap
from collections import Counter
from typing import NamedTuple

from hlo_lab.inputs.candidates import Candidate
from hlo_lab.inputs.formats import HOW_TO_DUMP
from hlo_lab.inputs.logs.incidents.incident import Incident
from hlo_lab.ir.diagnostics import Finding, report
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Module
from hlo_lab.ir.wording import byte_size, count, shorten
from hlo_lab.tools.scan.result import Dump

MOST_INCIDENTS = 20
MOST_MODULES = 20
MODULE_COLUMNS = ["module", "id", "stage", "pass", "format", "file", "line", "side_files"]
_LARGE = 2**30


class Listed(NamedTuple):
    """A module in the report. One that is costly to open stays shut."""

    position: int
    candidate: Candidate
    module: Module | None
    fault: str = ""

    @property
    def about(self) -> str:
        if self.module:
            return ", ".join(filter(None, [self.module.counts, _largest(self.module)]))
        sides = self.candidate.side_files
        return self.fault or (count(len(sides), "side file") if sides else "")


def title(dump: Dump) -> str:
    parts = [count(len(dump.incidents), "incident"), count(len(dump.modules), "module")]
    parts += [count(len(dump.metrics), "metrics report")] if dump.metrics else []
    return f"{dump.name}: {', '.join(parts)}"


def headline(incident: Incident) -> str:
    at = f" at {incident.instruction}" if incident.instruction else ""
    return f"{incident.kind}{at}"


def place(incident: Incident) -> str:
    repeats = f", reported {incident.count:,} times" if incident.count > 1 else ""
    return f"{incident.file}:{incident.line}{repeats}"


def listed(dump: Dump) -> list[Listed]:
    """Where there are many, the snapshots of single passes are left out first."""
    contents, rows = dump._contents, []
    numbered = list(enumerate(contents.candidates))
    if len(numbered) > MOST_MODULES:
        numbered = [pair for pair in numbered if not pair[1].pass_name] or numbered
    for index, each in numbered[:MOST_MODULES]:
        is_cheap = each.format in ("HLO text", "module") or len(numbered) == 1
        try:
            is_opened = each.is_open or (is_cheap and not contents.is_folder)
            rows.append(Listed(index, each, each.module if is_opened else None))
        except HloLabError as error:
            rows.append(Listed(index, each, None, shorten(str(error), 1000)))
    return rows


def module_rows(dump: Dump) -> list[tuple[object, ...]]:
    """In the order of `MODULE_COLUMNS`. No module is opened for this."""
    return [
        (x.name, x.number, x.stage, x.pass_name, x.format, x.file, x.line, tuple(x.side_files))
        for x in dump._contents.candidates
    ]


def findings(dump: Dump, rows: list[Listed]) -> list[Finding]:
    own = [x for row in rows if row.module for x in row.module.findings if x.severity != "note"]
    return list(dict.fromkeys([*dump.findings, *own]))


def closing_remarks(dump: Dump, rows: list[Listed]) -> list[str]:
    remarks = []
    if len(dump.incidents) > MOST_INCIDENTS:
        remarks.append(f"The first {MOST_INCIDENTS} incidents are shown; .incidents has all.")
    if len(rows) < len(dump.modules):
        remarks.append(
            f"{len(rows)} of {len(dump.modules):,} modules are shown; .to_frame() has all."
        )
    if not (dump.incidents or rows or dump.metrics):
        remarks += [f"It seems to be {dump._contents.seems}.", HOW_TO_DUMP]
    return remarks


def _largest(module: Module) -> str:
    sizes = Counter(
        leaf.byte_count
        for each in module.instructions
        if each.opcode not in ("tuple", "get-tuple-element", "while")
        for leaf in each.shape.leaves()
    )
    size = max(sizes, default=0)
    return f"largest: {count(sizes[size], 'value')} of {byte_size(size)}" if size >= _LARGE else ""


def dump_text(dump: Dump) -> str:
    rows = listed(dump)
    modules = [
        f"index={row.position}: {row.candidate.label}{': ' if row.about else ''}{row.about}"
        for row in rows
    ]
    blocks = [
        title(dump),
        *map(incident_text, dump.incidents[:MOST_INCIDENTS]),
        "\n".join(modules),
        report(findings(dump, rows)),
        "\n".join(closing_remarks(dump, rows)),
    ]
    return "\n\n".join(filter(None, blocks))


def incident_text(incident: Incident) -> str:
    meaning, _, said = incident.message.partition("\n")
    source = f" ({incident.source})" if incident.source else ""
    wrapper = textwrap.TextWrapper(100, "  ", "  ", break_long_words=False, break_on_hyphens=False)
    return "\n".join(
        [
            f"{place(incident)}: {headline(incident)}{source}",
            wrapper.fill(meaning),
            wrapper.fill(f"Try: {incident.advice}"),
            f"  | {said}",
        ]
    )
