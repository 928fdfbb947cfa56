"""Valid modules that are unlikely to do what was meant, or that could not be checked in full."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hlo_lab.analysis.constants import small_constant
from hlo_lab.analysis.uses import Uses
from hlo_lab.ir.element_types import ELEMENT_TYPES
from hlo_lab.ir.findings import Finding
from hlo_lab.ir.module import Computation, Module
from hlo_lab.ir.shapes import UNBOUNDED, ArrayShape
from hlo_lab.ir.wording import count, did_you_mean
from hlo_lab.ops.op import OPCODES
from hlo_lab.ops.opcodes.leaves import Constant
from hlo_lab.ops.rules import shown
from hlo_lab.ops.table import definition_of
from hlo_lab.values.dtypes import Array, why_unholdable
from hlo_lab.values.literals import from_literal, is_lone_scalar

_TYPE_NAMES = frozenset({*ELEMENT_TYPES, "token", "opaque"})


def constant_indices(uses: Uses) -> Iterator[Finding]:
    known: dict[tuple[str, str], Array | None] = {}

    def constant(owner: Computation, name: str) -> Array | None:
        if (owner.name, name) not in known:
            known[owner.name, name] = small_constant(owner, name)
        return known[owner.name, name]

    indexed = ("dynamic-slice", "dynamic-update-slice", "gather", "scatter")
    for owner, each, use in uses.where(
        {x for x in uses.distinct if x.op and x.op.opcode in indexed}
    ):
        assert use.op
        shapes: tuple[ArrayShape, ...] = use.op.operands
        numbers = (
            [len(shapes) // 2] if each.opcode == "scatter" else range(use.op.moves, len(shapes))
        )
        given = {n: x for n in numbers if (x := constant(owner, each.operands[n])) is not None}
        # A start that is not known is taken to be 0, which is always in range.
        if not any(map(np.any, given.values())) or any(map(why_unholdable, shapes)):
            continue
        arrays = [given.get(n, np.broadcast_to(0, x.dimensions)) for n, x in enumerate(shapes)]
        if stray := use.op.strays(*arrays):
            message = f"{each.name} always {stray[1]}"
            yield uses.module.finding(owner, each, f"index.{stray[0]}", message, "warning")


def constant_sizes(uses: Uses) -> Iterator[Finding]:
    setters = {x for x in uses.distinct if x.op and x.op.opcode == "set-dimension-size"}
    for owner, each, use in uses.where(setters):
        assert use.op
        bound = use.op.result.dimensions[each.attributes.integer("dimensions") or 0]
        size = small_constant(owner, each.operands[1])
        if size is not None and bound != UNBOUNDED and not 0 <= size <= bound:
            message = f"{each.name} always sets the size {size}, outside 0 to {bound}"
            yield uses.module.finding(owner, each, "dynamic.range", message, "warning")


def scalar_literals(uses: Uses) -> Iterator[Finding]:
    """`f32[3] constant(7)` looks like three sevens, and is {7, 0, 0}."""
    misleading = {
        use
        for use in uses.distinct
        if isinstance(op := use.op, Constant)
        and "..." not in op.literal
        and is_lone_scalar(op.shape, op.literal)
        and op.result.element_count > 1
        and from_literal(ArrayShape(op.result.element_type), op.literal) != 0
    }
    for owner, constant, _ in uses.where(misleading):
        message = (
            f"{constant.name} is {shown(constant.shape)}, and XLA sets only its first element to "
            f"{constant.literal}; the rest are 0. To fill it, broadcast a scalar"
        )
        yield uses.module.finding(owner, constant, "constant.scalar", message, "warning")


def unknown_opcodes(uses: Uses) -> Iterator[Finding]:
    found: dict[str, list[Any]] = {}
    for owner, each, _ in uses.where({x for x in uses.distinct if not definition_of(x.sample)}):
        found.setdefault(each.opcode, []).append((owner, each))
    for opcode, ((owner, each), *others) in found.items():
        also = f", nor was {count(len(others), 'more use')} of it" if others else ""
        message = f"{each.name} has the unknown opcode {opcode}, so it was not checked{also}."
        message = (message + did_you_mean(opcode, OPCODES)).removesuffix(".")
        yield uses.module.finding(owner, each, "opcode.unknown", message, "warning", at=opcode)


def type_names(module: Module) -> Iterator[Finding]:
    for owner in module.definitions:
        for name in sorted(_TYPE_NAMES.intersection(each.name for each in owner.instructions)):
            message = f"{name} has the name of a type, which XLA's parser refuses"
            yield module.finding(owner, owner.by_name[name], "structure.name", message, "warning")
