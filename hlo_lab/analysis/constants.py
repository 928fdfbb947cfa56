"""Constant folding, for the analyses and rewrites that need to know an index or a size."""

from typing import Any

import numpy as np

from hlo_lab.analysis.uses import is_known
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Computation
from hlo_lab.ir.shapes import ArrayShape, compatible
from hlo_lab.ops.faults import Invalid, Unsupported
from hlo_lab.ops.numerics import converted_to
from hlo_lab.ops.op import signature_of
from hlo_lab.ops.table import bind
from hlo_lab.values.dtypes import Array, why_unholdable

_MOST_ELEMENTS = 4096


def small_constant(owner: Computation, name: str, depth: int = 5) -> Array | None:
    """Constant folding: the value of a small array that is at most `depth` steps from constants."""
    if (instruction := owner.by_name.get(name)) is None:
        return None
    shape = instruction.shape
    if not depth or not isinstance(shape, ArrayShape) or shape.dynamic or shape.is_token:
        return None
    if not is_known(shape) or why_unholdable(shape):
        return None
    if (
        shape.element_count > _MOST_ELEMENTS
        or instruction.is_elided
        or len(instruction.operands) > 4
    ):
        return None
    operands: list[Any] = []
    for operand in instruction.operands:
        if (value := small_constant(owner, operand, depth - 1)) is None:
            return None
        operands.append(value)
    try:
        op = bind(instruction, [owner.by_name[name].shape for name in instruction.operands], {})
        if op is None or not op.is_pure or signature_of(type(op)).needs_machine:
            return None
        if not compatible(op.checked(), shape):
            return None
        with np.errstate(all="ignore"):
            return converted_to(op.evaluate(*operands), shape.element_type)
    except (Invalid, Unsupported, HloLabError):
        return None
