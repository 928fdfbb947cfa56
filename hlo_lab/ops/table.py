"""Looks up the definition of an instruction."""

import importlib
import pkgutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from hlo_lab.ir.module import Computation, Instruction
from hlo_lab.ir.shapes import UNBOUNDED, ArrayShape, Shape
from hlo_lab.ir.tuple_tree import map_leaves
from hlo_lab.ops import custom_calls, opcodes
from hlo_lab.ops.dynamic_dimensions import varies
from hlo_lab.ops.op import OPCODES, TARGETS, Family, Op

for _package in (opcodes, custom_calls):
    for _file in pkgutil.iter_modules(_package.__path__):
        importlib.import_module(f"{_package.__name__}.{_file.name}")

ASYNC_PHASES = ("start", "update", "done")
_SCALED = ("block_scaling_config", "sparsity_config")


def definition_of(instruction: Instruction) -> type[Op] | None:
    """The definition of an instruction's op, or None if the table lacks its opcode."""
    opcode = instruction.opcode
    if opcode == "custom-call":
        return TARGETS.get(instruction.custom_call_target, OPCODES[opcode])
    if (
        opcode == "dot"
        and len(instruction.operands) > 2
        and any(map(instruction.attributes.get, _SCALED))
    ):
        return OPCODES["dot-general"]  # It began as a dot with further operands.
    return OPCODES.get(opcode) or _wrapper_of(opcode)


def _wrapper_of(opcode: str) -> type[Op] | None:
    """XLA prints `async-start` of a lone `slice` as `slice-start`."""
    return OPCODES.get(f"async-{async_phase(opcode)}") if plain_opcode(opcode) in OPCODES else None


def async_phase(opcode: str) -> str | None:
    """Returns "start", "update" or "done" for a step of an asynchronous op, known or not."""
    stem, _, phase = opcode.rpartition("-")
    return phase if stem and phase in ASYNC_PHASES else None


def plain_opcode(opcode: str) -> str:
    """Strips the asynchronous phase: `all-reduce` for `all-reduce-start` and for itself."""
    return opcode.rpartition("-")[0] if async_phase(opcode) else opcode


def bind(
    instruction: Instruction, operands: Sequence[Shape], computations: Mapping[str, Computation]
) -> Op | None:
    """Makes an instruction's `Op`, or None for an unknown opcode. Raises `BadAttribute`."""
    definition = definition_of(instruction)
    return definition(instruction, operands, computations) if definition else None


def family_of(opcode: str) -> Family:
    """The family of an opcode. `slice-start` is in that of `slice`, and an unknown one in OTHER."""
    definition = OPCODES.get(opcode) or OPCODES.get(plain_opcode(opcode))
    return definition.family if definition else Family.OTHER


def inferred(op: Op) -> Shape:
    """The shape that the operands give, with `<=` where their sizes reach. Raises `Invalid`."""
    shape = op.checked()
    if op.is_opaque or not all(isinstance(operand, ArrayShape) for operand in op.operands):
        return shape
    dimensions = op.resized(shape).dynamic_dimensions(*op.operands)
    varying = dimensions.varying(op.operands)
    dynamic_axes = (
        tuple(
            axis
            for axis, size in enumerate(dimensions.result(number, leaf.rank))
            if varies(size, varying) or leaf.dimensions[axis] == UNBOUNDED
        )
        for number, leaf in enumerate(shape.leaves())
    )
    return with_dynamic(shape, dynamic_axes)


def with_dynamic(shape: Shape, axes: Iterator[tuple[int, ...]]) -> Shape:
    """The shape with these dynamic axes, a tuple of them for each leaf."""
    return map_leaves(shape, lambda leaf: replace(leaf, dynamic=next(axes)))
