"""Modules that XLA printed for us, from a proto, StableHLO or a JAX object."""

from collections.abc import Callable
from dataclasses import replace

from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.findings import Document, report
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation, Module
from hlo_lab.runtime.headers import unpack
from hlo_lab.syntax.parser import parse


def read_printed(text: str, source: str) -> Module:
    """Its lines are those of that text, since the source has none."""
    module, findings, *_ = parse(Document(f"{source} as HLO", text))
    if module is None:
        raise HloLabError(f"Found no HLO instruction in {source}.\n{report(findings)}".strip())
    return unpack(module)


def relocated(
    module: Module, document: Document, move: Callable[[Computation, Instruction], Instruction]
) -> Module:
    """For a source that has lines of its own. `move` gives an instruction its line there."""
    definitions = []
    for owner in module.definitions:
        moved = tuple(move(owner, each) for each in owner.instructions)
        line = min((each.line for each in moved if each.line), default=None)
        definitions.append(replace(owner, instructions=moved, line=line))
    return replace(module, definitions=tuple(definitions), document=document)
