"""The rules of XLA's verifier that go beyond shapes. A module that breaks one still has a value."""

from collections.abc import Iterable

from hlo_lab.analysis.uses import Uses
from hlo_lab.checks.verifier import aliases, buffers, calls, devices, header, instructions, pairs
from hlo_lab.checks.verifier.retired import retired_faults
from hlo_lab.checks.verifier.subject import Subject
from hlo_lab.ir.findings import Finding
from hlo_lab.rewrites.driver import Change

_RULES = (
    instructions.opcode_faults,
    instructions.attribute_faults,
    instructions.control_faults,
    pairs.pair_faults,
    pairs.host_channel_faults,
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
