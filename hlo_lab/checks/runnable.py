"""What every backend does to a module before it runs it."""

from dataclasses import dataclass

from hlo_lab.analysis.uses import with_inferred_shapes
from hlo_lab.checks.errors import judge_as_is
from hlo_lab.checks.verifier import verifier_faults
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.findings import Finding, errors, report
from hlo_lab.ir.module import Module
from hlo_lab.rewrites.trim import reachable
from hlo_lab.rewrites.upgrade import upgrade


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
