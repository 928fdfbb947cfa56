"""Forms that XLA once printed and now rejects: at home in an old dump, and a mistake elsewhere."""

from collections.abc import Iterable, Iterator

from hlo_lab.analysis.verifier.subject import Fault, Subject
from hlo_lab.ir.diagnostics import Change, Finding
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Module
from hlo_lab.ops.opcodes.async_pairs import AllReduceStart
from hlo_lab.ops.rules import one_or_tuple, shown
from hlo_lab.syntax.parser import is_numbered

_RETYPES_COMPARE = "comparison-type"
"""The name of the upgrade rule."""


def _may_be_old(module: Module, instruction: Instruction) -> bool:
    """In the years of these forms, XLA numbered every module, and nearly every instruction."""
    return is_numbered(module.name) or is_numbered(instruction.name)


def retired_faults(subject: Subject, changes: Iterable[Change]) -> Iterator[Finding]:
    """Finds retired forms in a module that is not old. `changes` are the upgrades it has had."""
    module = subject.module
    for change in changes:
        if change.rule == _RETYPES_COMPARE:
            owner, compare = module.find(change.instruction)
            if not _may_be_old(module, compare):
                operand = shown(owner.by_name[compare.operands[0]].shape)
                fault = Fault(f"has a type= that does not fit {operand}; leave it out", "type")
                yield subject.error("compare", owner, compare, fault)
    for owner, start, use in subject.where(subject.of_opcodes(["all-reduce-start"])):
        if (
            isinstance(op := use.op, AllReduceStart)
            and op.has_state
            and not _may_be_old(module, start)
        ):
            found = (
                f"{shown(start.shape)}, but its operands give {shown(one_or_tuple(op.operands))}"
            )
            yield subject.error("all-reduce", owner, start, Fault(f"is declared {found}", "shape"))
