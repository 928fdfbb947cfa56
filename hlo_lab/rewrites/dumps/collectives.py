"""Collectives that XLA's combiners have merged, as one for each array."""

from typing import Any

from hlo_lab.ir.shapes import ArrayShape, TupleShape
from hlo_lab.ops.faults import Unsupported
from hlo_lab.ops.opcodes.collectives import AllGather, AllReduce, ReduceScatter
from hlo_lab.ops.opcodes.exchanges import AllToAll, CollectivePermute
from hlo_lab.rewrites.dumps.expansion import Expansion, expands

_OPCODES = ["all-gather", "all-reduce", "reduce-scatter", "collective-permute"]


@expands(AllGather, AllReduce, ReduceScatter, CollectivePermute, opcodes=_OPCODES)
def combined_collective(op: Any, out: Expansion, *operands: str) -> str | None:
    """StableHLO does not take every collective of several arrays or types, so each array has its
    own."""
    if getattr(op, "is_in_place", False):
        return None
    types = {leaf.element_type for leaf in op.shape.leaves()}
    if isinstance(op, AllReduce | ReduceScatter):
        types |= {leaf.element_type for leaf in op.to_apply.result.leaves()}
    is_tuple = isinstance(op.shape, TupleShape)
    takes_several = bool(operands[1:]) and isinstance(op, AllGather | AllReduce)
    if len(types) == 1 and (takes_several or not is_tuple):
        return None
    arrays = operands if operands[1:] else out.parts(operands[0])
    attributes = dict(op.attributes.without("sharding", "control-predecessors", "metadata"))
    results = []
    for array, shape in zip(arrays, op.shape.leaves(), strict=True):
        if "to_apply" in attributes:
            attributes["to_apply"] = _reducer(op, out, out.array(array).element_type)
        results.append(out.add(op.opcode, shape, array, **attributes))
    return out.bundle(*results) if is_tuple else results[0]


@expands(AllToAll, opcodes=["all-to-all"])
def lone_exchange(op: AllToAll, out: Expansion, *operands: str) -> str | None:
    """An `all-to-all` in groups of one hands on its operand. XLA crashes on its tuple form."""
    return out.bundle(*operands) if len(operands) == 1 and not op.dimensions else None


def _reducer(op: Any, out: Expansion, element_type: str) -> str:
    """XLA merges reductions of several types, and keeps the computation of one."""
    if op.to_apply.result.element_type == element_type:
        return str(op.to_apply.name)
    if (opcode := op.to_apply.binary_opcode) is None:
        raise Unsupported(
            f"reduces {element_type} with {op.to_apply.name}, which is of another type"
        )
    scalars = [ArrayShape(element_type)] * 2
    return out.define(op.to_apply.name, scalars, lambda inner, *terms: inner.apply(opcode, *terms))
