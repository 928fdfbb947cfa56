"""A module at another precision, for the reference interpreter to run."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from hlo_lab.ir.cloning import fresh_names
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation, Module
from hlo_lab.ir.shapes import ArrayShape, Shape
from hlo_lab.ir.tuple_tree import map_leaves
from hlo_lab.ops import traits
from hlo_lab.transforms.driver import Emitter, Scope, rewrite, rule
from hlo_lab.values.convert import leaves_of, map_inputs
from hlo_lab.values.dtypes import Value, dtype_of, element_type_of
from hlo_lab.values.literals import from_literal, to_literal

MANTISSA_BITS = {"bf16": 7, "TF32": 10}

# A float of 8 bits or fewer is quantisation that the program asks for, so it stays.
_WIDER = {"f16": "f64", "bf16": "f64", "f32": "f64", "c64": "c128"}
_LIBRARY_PRODUCTS = ("__cublas$gemm", "__cublas$lt$matmul", "__cudnn$conv")
_FULL_PRECISION = re.compile(r"highest|dot_f32_f32_f32|_x[369]\b", re.IGNORECASE)


def in_float64(module: Module) -> Module:
    """The module with every float as an f64. Constants keep the values of their own types."""
    fresh, definitions = fresh_names(module), []
    for computation in module.definitions:
        emitter = Emitter(fresh)
        for instruction in computation.instructions:
            emitter.instructions.append(_widened(instruction, computation, emitter))
        definitions.append(replace(computation, instructions=tuple(emitter.instructions)))
    header = module.attributes.without("entry_computation_layout")
    return replace(module, definitions=tuple(definitions), attributes=header, inputs=None)


def widened_value(value: Any) -> Any:
    """Widens an input or a constant for the module that `in_float64` gives."""
    return map_inputs(value, _widened_leaf)


def _widened_leaf(value: Value) -> Value:
    if value is None or (wider := _WIDER.get(element_type_of(value.dtype))) is None:
        return value
    with np.errstate(invalid="ignore"):
        return value.astype(dtype_of(wider))


def with_rounded_products(module: Module, to: str) -> Module | None:
    """The module with each product's f32 factors rounded to bf16 or TF32. None if it has none."""

    @rule(*traits.PRODUCTS, "custom-call")
    def round_factors(product: Instruction, scope: Scope) -> Instruction | None:
        if not _may_round(product):
            return None
        bits = {"exponent_bits": 8, "mantissa_bits": MANTISSA_BITS[to]}
        factors = tuple(
            scope.emit(product, "reduce-precision", shape, name, literal="", **bits)
            if shape.element_type == "f32"
            else name
            for name, shape in zip(product.operands[:2], scope.arrays(product), strict=False)
        )
        if not factors or factors == product.operands[:2]:
            return None
        return replace(product, operands=factors + product.operands[2:])

    done = rewrite(module, [round_factors])
    return done.module if done.changes else None


def _may_round(product: Instruction) -> bool:
    if product.opcode == "custom-call" and not product.custom_call_target.startswith(
        _LIBRARY_PRODUCTS
    ):
        return False
    return not _FULL_PRECISION.search(product.attributes.without("metadata").text)


def _widened(instruction: Instruction, owner: Computation, emitter: Emitter) -> Instruction:
    wide = _wide(instruction.shape)
    reads_bits = instruction.opcode in traits.READS_BITS
    operands = [owner.by_name[name] for name in instruction.operands] if reads_bits else []
    types = {leaf.element_type for x in (instruction, *operands) for leaf in x.shape.leaves()}
    if operands and len(types) > 1:
        narrow = tuple(
            x.name
            if _wide(x.shape) == x.shape
            else emitter.emit(instruction, "convert", x.shape, x.name)
            for x in operands
        )
        result = emitter.emit(instruction, instruction.opcode, instruction.shape, *narrow)
        return Instruction(instruction.name, "convert", wide, (result,), line=instruction.line)
    if wide == instruction.shape:
        return instruction
    if instruction.opcode == "constant" and not instruction.is_elided:
        leaves = leaves_of(from_literal(instruction.shape, instruction.literal))
        return replace(instruction, shape=wide, literal=to_literal(wide, iter(leaves)))
    return replace(instruction, shape=wide)


def _wide(shape: Shape) -> Shape:
    def wider(leaf: ArrayShape) -> Shape:
        element_type = _WIDER.get(leaf.element_type)
        return replace(leaf, element_type=element_type) if element_type else leaf

    return map_leaves(shape, wider)
