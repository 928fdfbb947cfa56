"""Faults in what an instruction declares, and in what its operands and attributes give."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from hlo_lab.analysis.uses import Use, Uses, holds_loosely, is_known
from hlo_lab.ir.diagnostics import Finding
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation, Module
from hlo_lab.ir.shapes import Shape, TupleShape, compatible
from hlo_lab.ir.shardings import sharding_fault
from hlo_lab.ir.tiling import has_sound_layout, is_tiled
from hlo_lab.ir.wording import listing
from hlo_lab.ops.faults import BadAttribute, Undefined
from hlo_lab.ops.rules import shown

UNDEFINED = "value.undefined"
"""The code of a fault that stops a run, and that `hl.check` gives as a warning."""

_MOST_BYTES = 2**63 - 1


class _Fault(NamedTuple):
    """What is wrong with a use, before it is reported for each instruction."""

    code: str
    message: str
    """The rest of a sentence that starts with the instruction's name."""
    at: str = ""
    explains_operands: bool = False


def shape_faults(uses: Uses) -> Iterator[Finding]:
    """Finds invalid shapes, attributes and shardings, and unbinds the op of each faulty use."""
    module = uses.module
    declared = {id(use.sample.shape): use.sample.shape for use in uses.distinct}
    on_shapes = {key: list(_declared(shape)) for key, shape in declared.items()}
    # A TPU's compiler mixes bf16 and f32 freely, and its layouts have tiles.
    may_mix = any(map(is_tiled, declared.values()))
    faults = {}
    for use in uses.distinct:
        if found := on_shapes[id(use.sample.shape)] or list(_of_use(module, use, may_mix)):
            faults[use] = found
            use.op = None
    for owner, instruction, use in uses.where(set(faults)):
        for code, message, at, explains_operands in faults[use]:
            finding = module.finding(
                owner, instruction, code, f"{instruction.name} {message}", at=at
            )
            yield _explained(finding, owner, instruction) if explains_operands else finding


def _declared(shape: Shape) -> Iterator[_Fault]:
    for leaf in shape.leaves():
        if not is_known(leaf):
            yield _Fault("shape.element-type", f"has the unknown type {leaf.element_type}", "shape")
        elif leaf.is_token and leaf.rank:
            yield _Fault("shape.element-type", f"is {leaf}, but a token has no dimensions", "shape")
        if leaf.byte_count > _MOST_BYTES:
            yield _Fault("shape.size", f"is {leaf}, whose size in bytes overflows 64 bits", "shape")
        if leaf.layout and not has_sound_layout(leaf):
            message = f"is {leaf}, but a layout must list each dimension once"
            yield _Fault("shape.layout", message, "shape")


def _of_use(module: Module, use: Use, may_mix: bool) -> Iterator[_Fault]:
    sample = use.sample
    code = f"shape.{sample.opcode}"
    is_wrong = use.fault or (use.shape and not compatible(sample.shape, use.shape))
    if isinstance(use.fault, BadAttribute):
        yield _Fault(f"attribute.{sample.opcode}", str(use.fault), use.fault.at)
    elif is_wrong and not holds_loosely(module, use, may_mix):
        if isinstance(use.fault, Undefined):
            message = f"{use.fault}. XLA's verifier lets that pass, but it has no defined value"
            yield _Fault(UNDEFINED, message, use.fault.at or sample.opcode, True)
        elif use.fault:
            yield _Fault(code, str(use.fault), use.fault.at or sample.opcode, True)
        elif use.shape:
            yield _Fault(code, _mismatch(sample.shape, use.shape), "shape", True)
    is_sharded = "sharding" in sample.attributes and is_known(sample.shape)
    if is_sharded and (fault := sharding_fault(sample.attributes["sharding"], sample.shape)):
        yield _Fault("shape.sharding", fault, "sharding")


def _mismatch(declared: Shape, found: Shape) -> str:
    message = f"is declared {shown(declared)}, but its operands give {shown(found)}"
    if isinstance(declared, TupleShape) and isinstance(found, TupleShape):
        pairs = list(zip(declared.elements, found.elements, strict=False))
        wrong = next(((n, a, b) for n, (a, b) in enumerate(pairs) if not compatible(a, b)), None)
        if wrong and len(pairs) > 2:
            message += f": element {wrong[0]} is {shown(wrong[2])}, not {shown(wrong[1])}"
    return message


def _explained(finding: Finding, owner: Computation, instruction: Instruction) -> Finding:
    parts = [
        f"{name} is {shown(owner.by_name[name].shape)}"
        for name in dict.fromkeys(instruction.operands)
    ]
    if not parts:
        return finding
    return replace(finding, excerpt=f"{finding.excerpt}\n    {listing(parts, 4)}".lstrip("\n"))
