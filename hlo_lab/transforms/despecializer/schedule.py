"""Undoes fusions, async pairs, markers and combined collectives, none of which changes a value."""

from dataclasses import replace
from typing import Any

from hlo_lab.ir.attributes import Attributes
from hlo_lab.ir.module import Instruction
from hlo_lab.ir.shapes import Shape, TupleShape, compatible
from hlo_lab.ops.custom_calls import markers
from hlo_lab.ops.faults import Unsupported
from hlo_lab.ops.numerics import elements_of
from hlo_lab.ops.opcodes import asynchronous
from hlo_lab.ops.opcodes.asynchronous import AsyncDone, AsyncStart, AsyncUpdate
from hlo_lab.ops.opcodes.collectives import AllGather, AllReduce, ReduceScatter
from hlo_lab.ops.opcodes.exchanges import AllToAll, CollectivePermute
from hlo_lab.ops.rules import shown
from hlo_lab.ops.table import plain_opcode
from hlo_lab.transforms.despecializer.expansion import Expansion, expands
from hlo_lab.transforms.driver import Scope, rule

_OF_THE_START = ("async_execution_thread", "control-predecessors", "metadata", "is_sync")
_COMBINED_OPCODES = ["all-gather", "all-reduce", "reduce-scatter", "collective-permute"]


@rule("fusion")
def fusion(old: Instruction, scope: Scope) -> Instruction | None:
    """A fusion became a call, and XLA fuses afresh."""
    if "calls" not in old.attributes:
        return None
    return replace(old, opcode="call", attributes=Attributes(f"to_apply={old.attributes['calls']}"))


@expands(
    AsyncStart,
    asynchronous.AllReduceStart,
    asynchronous.AllGatherStart,
    asynchronous.CollectivePermuteStart,
)
def asynchronous_start(op: Any, out: Expansion, *operands: str) -> str:
    """The start of an asynchronous op does all its work at once."""
    is_general = isinstance(op, AsyncStart)
    declared = elements_of(op.shape)
    if is_general and op.callee:
        lacks_operands = len(op.callee.parameters) > len(operands)
        if lacks_operands or not compatible(op.callee.result, declared[1]):
            raise Unsupported(
                "gets operands or its result's shape late, which has no portable form"
            )
        result = out.add("call", op.callee.result, *operands, to_apply=op.callee.name)
    else:
        attributes = op.attributes.without(*_OF_THE_START)
        result = out.add(plain_opcode(op.opcode), op.output, *operands, **attributes)
    if not (is_general or op.has_state):
        return result
    is_untupled = compatible(declared[0], out.shapes[operands[0]]) if operands else False
    held = operands[0] if is_untupled else out.bundle(*operands)
    return out.bundle(held, result, *map(out.zeros, declared[2:]))


@expands(asynchronous.CopyStart, opcodes=["copy-start"])
def asynchronous_copy(op: asynchronous.CopyStart, out: Expansion, x: str) -> str:
    """An asynchronous copy hands on its operand."""
    *buffers, context = elements_of(op.shape)
    return out.bundle(*(out.coerced(x, buffer) for buffer in buffers), out.zeros(context))


@expands(
    AsyncUpdate,
    AsyncDone,
    asynchronous.CollectiveDone,
    asynchronous.AllReduceDone,
    asynchronous.CopyDone,
)
def asynchronous_end(op: Any, out: Expansion, state: str, *late: str) -> str:
    """The end of an asynchronous op takes the result that its start computed."""
    if isinstance(op, AsyncUpdate):
        kept = out.parts(state)[:2]
        return out.bundle(*kept, *map(out.zeros, elements_of(op.shape)[2:]))
    if isinstance(op, asynchronous.AllReduceDone) and not op.has_state:
        return state
    index = 0 if isinstance(op, asynchronous.CopyDone) else 1
    part = elements_of(out.shapes[state])[index]
    return out.coerced(out.add("get-tuple-element", part, state, index=index), op.shape)


def unchanged(op: markers.Marker, out: Expansion, *operands: str) -> str:
    """The operands of a marker, in the shape of its result."""

    def leaves(shape: Shape) -> TupleShape:
        return TupleShape(tuple(shape.leaves()))

    if operands and compatible(leaves(op.shape), leaves(op.operands[0])):
        return operands[0]
    if compatible(leaves(op.shape), leaves(TupleShape(op.operands))):
        return out.bundle(*operands)
    found = f"is declared {shown(op.shape)} and has {shown(*op.operands)}"
    raise Unsupported(f"is a marker that hands on its operand, but {found}")


@expands(markers.Placement, markers.Hint, markers.Pin, opcodes=["custom-call"])
def marker(op: markers.Marker, out: Expansion, *operands: str) -> str:
    """A marker for a memory, a layout or a fact changes no value, and was removed."""
    return unchanged(op, out, *operands)


@expands(markers.Allocate, opcodes=["custom-call"])
def empty_buffer(op: markers.Allocate, out: Expansion, *operands: str) -> str:
    """A buffer that nothing has written to holds zeros."""
    return out.zeros(op.shape)


@expands(AllGather, AllReduce, ReduceScatter, CollectivePermute, opcodes=_COMBINED_OPCODES)
def combined_collective(op: Any, out: Expansion, *operands: str) -> str | None:
    """StableHLO does not take every collective of several arrays or types, so each array has its
    own."""
    if getattr(op, "is_in_place", False):
        return None
    types = {leaf.element_type for leaf in op.shape.leaves()}
    if isinstance(op, AllReduce | ReduceScatter):
        types |= {leaf.element_type for leaf in op.to_apply.result.leaves()}
    is_tuple = isinstance(op.shape, TupleShape)
    takes_several = len(operands) > 1 and isinstance(op, AllGather | AllReduce)
    if len(types) == 1 and (takes_several or not is_tuple):
        return None
    arrays = operands if len(operands) > 1 else out.parts(operands[0])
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
    return out.reducer(opcode, element_type)
