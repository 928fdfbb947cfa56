"""What the rules of the verifier share: a fault, and how it becomes findings."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from hlo_lab.analysis.uses import Use, Uses
from hlo_lab.ir.attributes import split_commas, unquote
from hlo_lab.ir.diagnostics import Finding
from hlo_lab.ir.module import Computation, Instruction, Module


class Fault(NamedTuple):
    """What a rule found wrong with an instruction."""

    message: str
    """The rest of a sentence that starts with the instruction's name."""
    at: str = ""
    """The attribute or operand to point at."""

    def finding(
        self, module: Module, rule: str, owner: Computation, culprit: Instruction
    ) -> Finding:
        """The error with the code `verifier.<rule>`."""
        message = f"{culprit.name} {self.message}"
        return module.finding(owner, culprit, f"verifier.{rule}", message, at=self.at)


def apply_rule(
    uses: Uses, rule: str, wanted: Iterable[Use], fault_of: Callable[[Use], Fault | None]
) -> Iterator[Finding]:
    """Judges each wanted use once, and reports every instruction that has a faulty one."""
    faults = {use: fault for use in wanted if (fault := fault_of(use))}
    for owner, instruction, use in uses.where(faults):
        yield faults[use].finding(uses.module, rule, owner, instruction)


def frontend_attributes(instruction: Instruction) -> dict[str, str]:
    """An instruction's `frontend_attributes`, with their values unquoted."""
    text = instruction.attributes.get("frontend_attributes", "{}")
    pairs = (part.partition("=") for part in split_commas(text[1:-1]))
    return {key.strip(): unquote(value.strip()) for key, _, value in pairs}


def is_set(instruction: Instruction, flag: str) -> bool:
    """Whether a Boolean attribute is true."""
    return instruction.attributes.get(flag, "").lower() == "true"
