"""Valid HLO that has no StableHLO form, rewritten to HLO that has."""

import re
from dataclasses import replace

from hlo_lab.ir.attributes import COMMENT, split_commas
from hlo_lab.ir.module import Instruction
from hlo_lab.ir.shapes import ArrayShape, Shape, TupleShape, kind_of
from hlo_lab.transforms.driver import Scope, rule


@rule("constant")
def tuple_constant(old: Instruction, scope: Scope) -> Instruction | None:
    """StableHLO has no constant tuples, so this became a tuple of constants."""

    def elements(shape: Shape, literal: str) -> list[str] | None:
        if not isinstance(shape, TupleShape):
            return None
        parts = split_commas(re.sub(COMMENT, "", literal).strip()[1:-1])
        if len(parts) != len(shape.elements):
            return None
        return [element(*pair) for pair in zip(shape.elements, parts, strict=True)]

    def element(shape: Shape, literal: str) -> str:
        if (operands := elements(shape, literal)) is None:
            return scope.emit(old, "constant", shape, literal=literal)
        return scope.emit(old, "tuple", shape, *operands)

    if old.is_elided or (operands := elements(old.shape, old.literal)) is None:
        return None
    return replace(old, opcode="tuple", operands=tuple(operands), literal="")


@rule("convert")
def complex_truth(old: Instruction, scope: Scope) -> Instruction | None:
    """The step to StableHLO crashes on a complex number that is converted to a pred, so it is
    compared with 0."""
    operands = scope.arrays(old)
    if len(operands) != 1 or kind_of(operands[0].element_type) != "complex":
        return None
    if not isinstance(old.shape, ArrayShape) or old.shape.element_type != "pred":
        return None
    zeros = scope.filled(old, operands[0])
    attributes = old.attributes.updated(direction="NE")
    return replace(old, opcode="compare", operands=(*old.operands, zeros), attributes=attributes)


@rule("compare")
def total_order(old: Instruction, scope: Scope) -> Instruction | None:
    """Older versions of jaxlib have no `order=`, so it is spelt as a `type=`."""
    order, operands = old.attributes.get("order"), scope.arrays(old)
    if order not in ("TOTAL", "PARTIAL", "WEAK") or not operands:
        return None
    is_float = kind_of(operands[0].element_type) == "float"
    if is_float and order == "WEAK":
        return None
    attributes = old.attributes.without("order")
    if is_float and order == "TOTAL":
        attributes = attributes.updated(type="TOTALORDER")
    return replace(old, attributes=attributes)


@rule("compare")
def weak_order(old: Instruction, scope: Scope) -> Instruction | None:
    """Older versions of jaxlib have no `order=WEAK`. It is the total order, once the zeros have
    one sign and all NaNs are the same."""
    if old.attributes.get("order") != "WEAK" or not (operands := scope.arrays(old)):
        return None

    def canonical(name: str, shape: ArrayShape) -> str:
        zeros = scope.filled(old, shape)
        is_zero = scope.emit(old, "compare", old.shape, name, zeros, direction="EQ")
        is_nan = scope.emit(old, "compare", old.shape, name, name, direction="NE")
        unsigned = scope.emit(old, "select", shape, is_zero, zeros, name)
        return scope.emit(old, "select", shape, is_nan, scope.filled(old, shape, "nan"), unsigned)

    attributes = old.attributes.without("order").updated(type="TOTALORDER")
    names = tuple(map(canonical, old.operands, operands))
    return replace(old, operands=names, attributes=attributes)


@rule("call")
def partial_composite(old: Instruction, scope: Scope) -> Instruction | None:
    """StableHLO needs a composite's attributes and version, so this became a plain call."""
    given = old.attributes.get("frontend_attributes", "")
    is_whole = "composite.attributes" in given and "composite.version" in given
    if is_whole or old.attributes.get("is_composite") != "true":
        return None
    return replace(old, attributes=old.attributes.without("is_composite"))


@rule("after-all")
def token_after_data(old: Instruction, scope: Scope) -> Instruction | None:
    """In StableHLO a token follows only other tokens, so the other operands were left out."""
    tokens = tuple(name for name in old.operands if scope.shapes.get(name) == ArrayShape("token"))
    return None if tokens == old.operands else replace(old, operands=tokens)


RULES = (
    tuple_constant,
    complex_truth,
    total_order,
    weak_order,
    partial_composite,
    token_after_data,
)
