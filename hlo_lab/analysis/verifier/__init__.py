"""The rules of XLA's verifier that go beyond shapes. A module that breaks one still has a value."""

from collections.abc import Iterable

from hlo_lab.analysis.uses import Uses
from hlo_lab.analysis.verifier import aliases, async_pairs, buffers, calls, devices, instructions
from hlo_lab.analysis.verifier import instructions as header
from hlo_lab.analysis.verifier.subject import Subject
from hlo_lab.ir.diagnostics import Finding
from hlo_lab.transforms.driver import Change
from hlo_lab.transforms.retired import retired_faults

_RULES = (
    instructions.opcode_faults,
    instructions.attribute_faults,
    instructions.control_faults,
    async_pairs.pair_faults,
    async_pairs.host_channel_faults,
    calls.fusion_faults,
    calls.async_faults,
    calls.thread_faults,
    devices.group_faults,
    devices.layout_constraint_faults,
    devices.sharding_faults,
    devices.control_flow_sharding_faults,
    header.entry_layout_faults,
    aliases.instruction_alias_faults,
    aliases.header_alias_faults,
    buffers.buffer_faults,
)


def verifier_faults(uses: Uses, changes: Iterable[Change]) -> list[Finding]:
    """The errors of a module whose names and shapes passed the check, after these upgrades."""
    subject = Subject(uses)
    found = [finding for rule in _RULES for finding in rule(subject)]
    found += retired_faults(subject, changes)
    return sorted(found, key=lambda finding: finding.line or 0)
