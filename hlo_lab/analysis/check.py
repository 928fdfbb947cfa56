"""The static check: the verifier's errors, the lints, and the flow of dynamic sizes."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from hlo_lab.analysis import lints
from hlo_lab.analysis.dynamic_dimensions import DynamicDimensionInference
from hlo_lab.analysis.liveness import Liveness
from hlo_lab.analysis.padding import DynamicSize, dynamic_sizes, padding_warnings
from hlo_lab.analysis.uses import Uses
from hlo_lab.analysis.verifier import Verdict, verifier_faults
from hlo_lab.analysis.verifier.names_and_shapes import UNDEFINED
from hlo_lab.ir.diagnostics import Finding, errors, ranked
from hlo_lab.ir.module import Module
from hlo_lab.ir.traversal import breadth_first
from hlo_lab.ir.wording import listing
from hlo_lab.syntax.collector import collector_paused

# Of each kind of waste, this many are warnings: the largest. The rest are notes.
_MOST_WARNINGS = 10
# Loading reports these too, and says less of them.
_FOUND_AGAIN = ("structure.operand", "structure.callee")
# These are about how a framework writes HLO, which the user of a live program cannot change.
_FRAMEWORKS_DOING = ("dead.", "old.", "layout.cancels")


class Checked(NamedTuple):
    """What a check finds."""

    findings: tuple[Finding, ...]
    """Errors, then warnings, then notes."""
    sizes: tuple[DynamicSize, ...]


def run_checks(module: Module, verdict: Verdict) -> Checked:
    """Adds the lints and the further rules of XLA's verifier to a verdict on the module."""
    with collector_paused():
        uses = verdict.uses
        faulty = {(finding.code, finding.instruction) for finding in verdict.errors}
        loaded = [
            x
            for x in module.findings
            if not (x.code in _FOUND_AGAIN and (x.code, x.instruction) in faulty)
        ]
        found = [*loaded, *verdict.errors, *lints.unknown_opcodes(uses), *_old_spellings(verdict)]
        found += (*lints.constant_indices(uses), *lints.constant_sizes(uses))
        found += (*lints.type_names(uses.module), *lints.scalar_literals(uses))
        sizes: list[DynamicSize] = []
        costly = [
            lints.tile_padding(uses),
            lints.elided_or_large_constants(uses),
            lints.needless_moves(uses),
        ]
        # What is live, and where sizes go, cannot be told while a part is wrong or missing.
        if not errors(found):
            live = _live(uses)
            found += _of_sizes(uses, live, sizes)
            costly.append(lints.dead_code(uses, live))
        found = [replace(x, severity="warning") if x.code == UNDEFINED else x for x in found]
        if not errors(found):
            found += verifier_faults(uses, verdict.changes)
        found += (finding for kind in costly for finding in _largest_first(kind))
    if module.is_live:
        found = [module.quoting(x) for x in found if not x.code.startswith(_FRAMEWORKS_DOING)]
    return Checked(ranked(found), tuple(sizes))


def _live(uses: Uses) -> dict[str, set[str]]:
    """The live instructions of each computation that is called."""
    module, liveness = uses.module, Liveness(uses.module)
    called = breadth_first([module.entry_name], uses.callees)
    return {name: liveness.live(module.computations[name]) for name in called}


def _of_sizes(uses: Uses, live: dict[str, set[str]], sizes: list[DynamicSize]) -> Iterator[Finding]:
    """The findings about dynamic sizes. The sizes themselves are appended to `sizes`."""
    samples = (use.sample for use in uses.distinct)
    if not any(x.shape.is_dynamic or x.opcode == "set-dimension-size" for x in samples):
        return
    try:
        inference = DynamicDimensionInference(uses)
    except RecursionError:
        message = "sizes were not followed, since calls are nested too deeply"
        yield uses.module.document.finding("dynamic.skipped", "warning", message, None)
        return
    yield from padding_warnings(uses, inference, live)
    for size, note in dynamic_sizes(uses.module, inference):
        sizes.append(size)
        yield note


def _largest_first(weighed: Iterable[lints.Weighed]) -> Iterator[Finding]:
    seen: Counter[str] = Counter()
    for _, finding in sorted(weighed, key=lambda pair: (-pair[0], pair[1].line or 0)):
        seen[finding.code] += 1
        yield finding if seen[finding.code] <= _MOST_WARNINGS else replace(finding, severity="note")


def _old_spellings(verdict: Verdict) -> Iterator[Finding]:
    groups: dict[str, list[str]] = {}
    for change in verdict.changes:
        groups.setdefault(change.rule, []).append(change.instruction)
    document = verdict.uses.module.document
    for first in {change.rule: change for change in reversed(verdict.changes)}.values():
        message = f"{listing(groups[first.rule], 3)}: checked in today's form. {first.reason}"
        note = document.finding(f"old.{first.rule}", "note", message.removesuffix("."), first.line)
        yield replace(note, instruction=first.instruction)
