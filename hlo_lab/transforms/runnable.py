"""What every backend does to a module before it runs it."""

from dataclasses import dataclass

from hlo_lab.analysis.uses import Uses, with_inferred_shapes
from hlo_lab.analysis.verifier import verifier_faults
from hlo_lab.analysis.verifier.shapes import shape_faults
from hlo_lab.analysis.verifier.structure import structure_faults
from hlo_lab.ir.diagnostics import Finding, errors, report
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Module
from hlo_lab.ops.table import definition_of
from hlo_lab.syntax.collector import collector_paused
from hlo_lab.transforms.driver import Change
from hlo_lab.transforms.trim import reachable
from hlo_lab.transforms.upgrade import upgrade

# All that makes a module invalid, once old spellings are set aside.


@dataclass(frozen=True)
class Verdict:
    uses: Uses
    """Of the module as it was judged: with every shape, and upgraded if need be."""
    errors: list[Finding]
    changes: tuple[Change, ...] = ()


def judge(module: Module) -> Verdict:
    """Upgrading takes longer than checking, so it is tried only on a module that seems wrong."""
    verdict = judge_as_is(module)
    is_doubtful = verdict.errors or not all(definition_of(x.sample) for x in verdict.uses.distinct)
    if is_doubtful and (upgraded := upgrade(module)).changes:
        verdict = judge_as_is(upgraded.module)
        return Verdict(verdict.uses, verdict.errors, upgraded.changes)
    return verdict


def judge_as_is(module: Module) -> Verdict:
    with collector_paused():
        uses = Uses(with_inferred_shapes(module))
        errors = [*structure_faults(uses), *shape_faults(uses)]
    return Verdict(uses, sorted(errors, key=lambda each: each.line or 0))


@dataclass(frozen=True)
class Runnable:
    module: Module
    """Only what the entry reaches, in today's HLO."""
    notes: tuple[str, ...]


def runnable(original: Module, check: bool) -> Runnable:
    # Where the text was read whole, the check finds undefined names again, among all other faults.
    unread = errors(original.findings)
    if not (check and all(each.code.startswith("structure.") for each in unread)):
        _require_sound(original, unread)
    upgraded = upgrade(reachable(original))
    module = with_inferred_shapes(upgraded.module)
    notes = [finding.headline for finding in original.findings if finding.severity == "warning"]
    if check:
        verdict = judge_as_is(module)
        _require_sound(original, verdict.errors or unread)
        for fault in verifier_faults(verdict.uses, upgraded.changes)[:1]:
            notes.append(f"It ran, though XLA's verifier would refuse it: {fault.headline}")
    return Runnable(module, (*notes, *upgraded.summaries("Upgraded")))


def _require_sound(module: Module, faults: list[Finding]) -> None:
    if faults:
        raise HloLabError(f"{module.name} cannot run.\n{report(faults)}")
