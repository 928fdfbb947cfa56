"""Upgrades a module before it is checked or run, so that old spellings are no errors."""

from dataclasses import dataclass

from hlo_lab.analysis.check import Checked, run_checks
from hlo_lab.analysis.uses import with_inferred_shapes
from hlo_lab.analysis.verifier import Verdict, verifier_faults, verify
from hlo_lab.ir.diagnostics import Finding, errors, report
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Module
from hlo_lab.ir.traversal import without_dead_computations
from hlo_lab.ops.table import definition_of
from hlo_lab.syntax.collector import collector_paused
from hlo_lab.transforms.callbacks import without_uncallable
from hlo_lab.transforms.upgrade import upgrade


def judge(module: Module) -> Verdict:
    """Verifies a module, upgraded if need be.

    Upgrading takes longer than verifying, so it is tried only on a module that seems wrong.
    """
    verdict = verify(module)
    seems_wrong = verdict.errors or not all(definition_of(x.sample) for x in verdict.uses.distinct)
    if seems_wrong and (upgraded := upgrade(module)).changes:
        return verify(upgraded.module, upgraded.changes)
    return verdict


def check_module(module: Module) -> Checked:
    """Runs the verifier and the lints on a module, upgraded if need be."""
    with collector_paused():
        return run_checks(module, judge(module))


@dataclass(frozen=True)
class Runnable:
    """A module that is ready for a backend, and what the user should know of it."""

    module: Module
    """Only what the entry reaches, in today's HLO."""
    notes: tuple[str, ...]


def runnable(original: Module, check: bool) -> Runnable:
    """Prunes, upgrades and, with `check`, verifies a module. Every backend starts with this."""
    # Where the text was read whole, the check finds undefined names again, among all other faults.
    unread = errors(original.findings)
    if not (check and all(error.code.startswith("structure.") for error in unread)):
        _require_sound(original, unread)
    upgraded = upgrade(without_dead_computations(original))
    module = with_inferred_shapes(upgraded.module)
    notes = [finding.headline for finding in original.findings if finding.severity == "warning"]
    if check:
        verdict = verify(module)
        _require_sound(original, verdict.errors or unread)
        for fault in verifier_faults(verdict.uses, upgraded.changes)[:1]:
            notes.append(f"It ran, though XLA's verifier would refuse it: {fault.headline}")
    quiet = without_uncallable(module)
    changes = (*upgraded.summaries("Upgraded"), *quiet.summaries("Adapted"))
    return Runnable(quiet.module, (*notes, *changes))


def _require_sound(module: Module, faults: list[Finding]) -> None:
    if faults:
        raise HloLabError(f"{module.name} cannot run.\n{report(faults)}")
