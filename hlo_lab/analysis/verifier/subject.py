"""A module under verification, indexed so that a rule visits only what it is about."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from hlo_lab.analysis.uses import Use, Uses
from hlo_lab.ir.attributes import split_commas, unquote
from hlo_lab.ir.diagnostics import Finding
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation


class Fault(NamedTuple):
    """What a rule found wrong with an instruction."""

    message: str
    """The rest of a sentence that starts with the instruction's name."""
    at: str = ""
    """The attribute or operand to point at."""


class Subject:
    """The module that the rules look at, with its uses by opcode and by attribute."""

    def __init__(self, uses: Uses) -> None:
        self.uses = uses
        self.module = uses.module
        self.by_opcode: dict[str, list[Use]] = {}
        for use in uses.distinct:
            self.by_opcode.setdefault(use.sample.opcode, []).append(use)
        self._attribute_text = "\n".join([use.sample.attributes.text for use in uses.distinct])

    def of_opcodes(self, opcodes: Iterable[str]) -> list[Use]:
        """The uses that have one of these opcodes."""
        return [use for opcode in opcodes for use in self.by_opcode.get(opcode, ())]

    def with_attribute(self, key: str) -> list[Use]:
        """The uses that have this attribute."""
        if f"{key}=" not in self._attribute_text:
            return []
        return [use for use in self.uses.distinct if key in use.sample.attributes]

    def where(self, wanted: Iterable[Use]) -> Iterator[tuple[Computation, Instruction, Use]]:
        """The instructions that have one of these uses."""
        return self.uses.where(set(wanted))

    def error(self, rule: str, owner: Computation, culprit: Instruction, fault: Fault) -> Finding:
        """The finding, with the code `verifier.<rule>`, for a fault of one instruction."""
        message = f"{culprit.name} {fault.message}"
        return self.module.finding(owner, culprit, f"verifier.{rule}", message, at=fault.at)

    def errors(
        self, rule: str, wanted: Iterable[Use], fault_of: Callable[[Use], Fault | None]
    ) -> Iterator[Finding]:
        """Judges each use once, and reports every instruction that has a faulty one."""
        faults = {use: fault for use in wanted if (fault := fault_of(use))}
        for owner, instruction, use in self.where(faults):
            yield self.error(rule, owner, instruction, faults[use])


def frontend_attributes(instruction: Instruction) -> dict[str, str]:
    """An instruction's `frontend_attributes`, with their values unquoted."""
    text = instruction.attributes.get("frontend_attributes", "{}")
    pairs = (part.partition("=") for part in split_commas(text[1:-1]))
    return {key.strip(): unquote(value.strip()) for key, _, value in pairs}


def is_set(instruction: Instruction, flag: str) -> bool:
    """Whether a Boolean attribute is true."""
    return instruction.attributes.get(flag, "").lower() == "true"
