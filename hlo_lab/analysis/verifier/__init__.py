"""The verifier, in two stages.

`verify` checks names and shapes, without which a module has no value. `verifier_faults` has the
further rules of XLA's verifier: a module that breaks one of those still runs here.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from hlo_lab.analysis.uses import Uses, with_inferred_shapes
from hlo_lab.analysis.verifier import buffers, calls, devices, instructions
from hlo_lab.analysis.verifier.names_and_shapes import shape_faults, structure_faults
from hlo_lab.ir.diagnostics import Change, Finding
from hlo_lab.ir.module import Module
from hlo_lab.syntax.collector import collector_paused

_RULES = (
    instructions.opcode_faults,
    instructions.attribute_faults,
    instructions.control_faults,
    calls.pair_faults,
    calls.host_channel_faults,
    calls.fusion_faults,
    calls.async_faults,
    calls.thread_faults,
    devices.group_faults,
    devices.layout_constraint_faults,
    devices.sharding_faults,
    devices.control_flow_sharding_faults,
    instructions.entry_layout_faults,
    buffers.instruction_alias_faults,
    buffers.header_alias_faults,
    buffers.buffer_faults,
)


@dataclass(frozen=True)
class Verdict:
    """All that makes a module invalid."""

    uses: Uses
    """Of the module as it was verified, with every shape inferred."""
    errors: list[Finding]
    changes: tuple[Change, ...] = ()
    """The upgrades that the module had before it was verified."""


def verify(module: Module, changes: tuple[Change, ...] = ()) -> Verdict:
    """Checks the names and shapes of the module as it is written."""
    with collector_paused():
        uses = Uses(with_inferred_shapes(module))
        errors = [*structure_faults(uses), *shape_faults(uses)]
    return Verdict(uses, sorted(errors, key=lambda finding: finding.line or 0), changes)


def verifier_faults(uses: Uses, changes: Iterable[Change]) -> list[Finding]:
    """The errors of a module whose names and shapes passed the check, after these upgrades."""
    found = [finding for rule in _RULES for finding in rule(uses)]
    found += instructions.retired_faults(uses, changes)
    return sorted(found, key=lambda finding: finding.line or 0)
