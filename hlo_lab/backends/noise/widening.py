"""Plans in which every float is a float64, and each step remembers its declared types."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from hlo_lab.backends.noise.formats import FORMATS, Format
from hlo_lab.backends.reference.dynamic_arrays import DynamicArray
from hlo_lab.backends.reference.plan import Planner, Step, as_declared
from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.shapes import ArrayShape, Shape, kind_of
from hlo_lab.ir.tuple_tree import map_leaves, map_values
from hlo_lab.ops import traits
from hlo_lab.ops.op import Op
from hlo_lab.ops.opcodes.conversion import Convert, ReducePrecision
from hlo_lab.ops.opcodes.plumbing import Constant, Iota
from hlo_lab.ops.opcodes.randomness import Rng
from hlo_lab.ops.opcodes.reduction import Reduce
from hlo_lab.ops.rounding import Decides, Rounds
from hlo_lab.values.dtypes import dtype_of, element_type_of

_WIDER = {"f16": "f64", "bf16": "f64", "f32": "f64", "c64": "c128"}
_RECIPROCALS = ("rsqrt", "power", "divide")
_EDGE_AT_ZERO = ("sqrt", "rsqrt", "log", "log2", "power")
_KEEPS_SIGN = (*traits.RESHAPES, "convert", "reduce", "add", "multiply", "divide", "maximum")
_DEPTH = 8
_SHARED = ("broadcast", "constant")


@dataclass(slots=True)
class WideStep(Step):
    """A step whose floats are float64."""

    narrow: Any = None
    """The same step in the declared types."""
    operand_formats: tuple[Format | None, ...] = ()
    formats: tuple[Format | None, ...] = ()
    """The declared type of each leaf of the result, or None if its rounding is not modelled."""
    rounds: Rounds = Rounds.NEVER
    decides: Decides = Decides.NOTHING
    needs_own_types: bool = False
    """Whether its value depends on the declared types, so that it is computed in those."""
    is_plain: bool = True
    """Whether it neither rounds nor decides, and works in any type."""


class WidePlanner(Planner):
    """Plans a module with `f16`, `bf16`, `f32` and `c64` widened."""

    def __init__(self, module: Module) -> None:
        super().__init__(_wide_module(module), keeps_dead=False)
        self.narrow = Planner(module, keeps_dead=False)

    def step(self, owner: Computation, instruction: Instruction) -> WideStep:
        """Binds an instruction to its kernel, and works out how it may err."""
        wide = super().step(owner, instruction)
        declared = self.narrow.module.computations[owner.name]
        narrow = self.narrow.step(declared, declared.by_name[instruction.name])
        step = WideStep(*(getattr(wide, name) for name in Step.__slots__))
        step.narrow, op = narrow, narrow.op
        step.formats = tuple(FORMATS.get(leaf.element_type) for leaf in op.shape.leaves())
        if isinstance(op, Constant):
            step.kernel = cache(lambda: widened(as_declared(op.evaluate(), op.shape)))
        if op.is_opaque:
            return step
        step.operand_formats = tuple(
            FORMATS.get(shape.element_type) if isinstance(shape, ArrayShape) else None
            for shape in op.operands
        )
        if op.opcode == "multiply" and _is_reciprocal(owner, step.operands[0]):
            step.operands = step.operands[::-1]
        step.rounds, step.decides = _rounds(op, step), _decides(op, step)
        step.needs_own_types = _needs_own_types(op)
        step.is_plain = not (
            step.needs_own_types
            or step.rounds is not Rounds.NEVER
            or step.decides is not Decides.NOTHING
        )
        return step


def widened(value: Any) -> Any:
    """A value of the declared types, as a wide plan holds it."""

    def leaf(old: Any) -> Any:
        if isinstance(old, DynamicArray):
            return replace(old, data=leaf(old.data))
        wider = old is not None and _WIDER.get(element_type_of(old.dtype))
        return old.astype(dtype_of(wider)) if wider else old

    with np.errstate(invalid="ignore"):
        return map_values(value, leaf)


def _rounds(op: Op, step: WideStep) -> Rounds:
    if all(kind_of(leaf.element_type) not in ("float", "complex") for leaf in op.shape.leaves()):
        return Rounds.NEVER
    if isinstance(op, Convert):
        (old,), (new,) = step.operand_formats, step.formats
        is_exact = not new or (old and (old is new or new.mantissa > max(old.mantissa, 10)))
        return Rounds.NEVER if is_exact else Rounds.ONCE
    if op.opcode in ("abs", "sign") and kind_of(op.operands[0].element_type) == "complex":
        return Rounds.APPROXIMATELY
    if op.rounds is Rounds.EACH_TERM and not op.is_product:
        # A maximum is one of the terms, which its gradient looks for with ==.
        picks = op.to_apply.binary_opcode in ("maximum", "minimum")  # type: ignore[attr-defined]
        return Rounds.NEVER if picks else op.rounds
    return op.rounds


def _decides(op: Op, step: WideStep) -> Decides:
    first = step.operand_formats[0] if step.operand_formats else None
    if first is None or kind_of(op.operands[0].element_type) != "float":
        return Decides.NOTHING
    if isinstance(op, Convert) and not any(step.formats):
        return Decides.BY_STEPS
    if isinstance(op, ReducePrecision) and op.mantissa_bits < first.mantissa:
        return Decides.BY_STEPS
    if isinstance(op, Reduce) and not all(step.formats):  # An argmax.
        return Decides.BY_RANK
    if op.opcode == "multiply" and _is_reciprocal(step.owner, step.operands[1]):
        return Decides.BY_SIGN
    if op.opcode == "divide" and step.owner.by_name[step.operands[1]].opcode not in _SHARED:
        return Decides.BY_SIGN
    is_safe = op.opcode in _EDGE_AT_ZERO and _is_never_negative(step.owner, step.operands[0])
    return Decides.NOTHING if is_safe else op.decides


def _is_never_negative(owner: Computation, name: str, depth: int = _DEPTH) -> bool:
    """Whether a value is built from squares, so that no rounding takes it below 0."""
    source = owner.by_name[name]
    is_square = len(source.operands) == 2 and len(set(source.operands)) == 1
    if source.opcode in ("abs", "exponential") or (is_square and source.opcode == "multiply"):
        return True
    if is_square and source.opcode == "dot" and not next(source.shape.leaves()).rank:
        return True
    if source.opcode == "constant":
        return not source.literal.lstrip("{ ").startswith("-") and " -" not in source.literal
    if not depth or source.opcode not in _KEEPS_SIGN:
        return False
    # An input may be a running mean of such squares.
    computed = [x for x in source.operands if owner.by_name[x].opcode != "parameter"]
    test = any if source.opcode == "maximum" else all
    return bool(computed) and test(_is_never_negative(owner, x, depth - 1) for x in computed)


def _is_reciprocal(owner: Computation, name: str) -> bool:
    """Whether each element may be one over a size of its own, as in RMSProp's `g * rsqrt(v)`."""
    source = owner.by_name[name]
    if source.opcode == "select" or source.opcode in traits.CALLS:
        return any(owner.by_name[x].opcode in _RECIPROCALS for x in source.operands)
    return source.opcode in _RECIPROCALS


def _needs_own_types(op: Op) -> bool:
    types = {leaf.element_type for shape in (op.shape, *op.operands) for leaf in shape.leaves()}
    if types.isdisjoint(_WIDER):
        return False
    is_typed = op.rounds is Rounds.UNKNOWN or isinstance(op, Iota | Rng | ReducePrecision)
    return is_typed or (op.reads_bits and len(types) > 1)


def _wide_module(module: Module) -> Module:
    """Its literals are still those of the declared types."""
    shapes: dict[int, Shape] = {}

    def instruction(old: Instruction) -> Instruction:
        if id(old.shape) not in shapes:
            shapes[id(old.shape)] = map_leaves(old.shape, _wide_leaf)
        shape = shapes[id(old.shape)]
        return old if shape is old.shape else replace(old, shape=shape)

    definitions = tuple(
        replace(computation, instructions=tuple(map(instruction, computation.instructions)))
        for computation in module.definitions
    )
    return replace(module, definitions=definitions, inputs=None)


def _wide_leaf(leaf: ArrayShape) -> Shape:
    wider = _WIDER.get(leaf.element_type)
    return replace(leaf, element_type=wider) if wider else leaf
