"""Asynchronous ops that have opcodes of their own. A start does all the work here."""

from typing import Any, ClassVar

from hlo_lab.ir.shapes import OmittedShape, Shape, TupleShape, compatible
from hlo_lab.ir.wording import byte_size
from hlo_lab.ops.collectives import Channelled
from hlo_lab.ops.dynamic_dimensions import DynamicDimensions
from hlo_lab.ops.example import Example
from hlo_lab.ops.faults import Invalid
from hlo_lab.ops.numerics import elements_of, zeros
from hlo_lab.ops.op import Family, Machine, Op, Traffic, data_bytes, define
from hlo_lab.ops.opcodes.collectives import AllGather, AllReduce
from hlo_lab.ops.opcodes.exchanges import CollectivePermute
from hlo_lab.ops.rules import array, one_or_tuple, shown

_CONTEXT = array("u32")
_REDUCE = Example(
    """started = f32[2] all-reduce-start(x), replica_groups={{0,1}}, to_apply=add_f32
    f32[2] all-reduce-done(started)""",
    devices=2,
    x=[[1, 2], [10, 20]],
    gives=[[11, 22], [11, 22]],
)
_GATHER = Example(
    """started = (f32[1], f32[2]) all-gather-start(x), replica_groups={{0,1}}, dimensions={0}
    f32[2] all-gather-done(started)""",
    devices=2,
    x=[[1], [2]],
    gives=[[1, 2], [1, 2]],
)
_PERMUTE = Example(
    """started = (f32[1], f32[1]) collective-permute-start(x), source_target_pairs={{0,1},{1,0}}
    f32[1] collective-permute-done(started)""",
    devices=2,
    x=[[1], [2]],
    gives=[[2], [1]],
)
_COPY = Example(
    "started = (f32[2], f32[2], u32[]) copy-start(x)\nf32[2] copy-done(started)",
    x=[1, 2],
    gives=[1, 2],
    not_on_xla="XLA on CPU lacks it. The result is that of copy.",
)


class _Start(Channelled):
    """The start of an asynchronous collective.

    Its value is a tuple of the operands, the result, and whatever the backend keeps.
    """

    has_side_effect = True

    @property
    def has_state(self) -> bool:
        """Whether its value is that tuple, and not the result alone."""
        return True

    @property
    def output(self) -> Shape:
        if not self.has_state:
            return self.shape
        return next(iter(elements_of(self.shape)[1:]), OmittedShape())

    def checked(self) -> Shape:
        result, declared = super().checked(), elements_of(self.shape)
        if not self.has_state:
            return result
        operands = self.operands[:1] if "slice_sizes" in self.attributes else self.operands
        is_wrapped = declared and compatible(declared[0], TupleShape(operands))
        held = TupleShape(operands) if is_wrapped else one_or_tuple(operands)
        return TupleShape((held, result, *declared[2:]))

    def dynamic_dimensions(self, *operands: Any, **_: Any) -> DynamicDimensions:
        axes = self.axes(*operands)
        return DynamicDimensions(axes, axes * 2 if self.has_state else axes)

    def evaluate(self, machine: Machine, *values: Any) -> Any:
        result = super().evaluate(machine, *values)
        if not self.has_state:
            return result
        held = values if len(values) > 1 else values[0]
        return (held, result, *map(zeros, elements_of(self.shape)[2:]))

    def traffic(self) -> Traffic:
        return Traffic([*map(data_bytes, self.operands)], data_bytes(self.output))

    def describe(self, *names: Any, **_: Any) -> str:
        return f"{super().describe(*names)} It only begins that, and does not wait."


@define("all-reduce-start", family=Family.COLLECTIVE)
class AllReduceStart(_Start, AllReduce):
    """Begins an `all-reduce`, so that other work can go on until its `all-reduce-done`."""

    examples = (_REDUCE,)

    @property
    def has_state(self) -> bool:
        """Only in older dumps is its value a tuple, as that of the other starts is."""
        result = one_or_tuple(self.operands)
        holds_result = any(compatible(output, result) for output in elements_of(self.shape)[1:2])
        return holds_result and not compatible(self.shape, result)


@define("all-gather-start", family=Family.COLLECTIVE)
class AllGatherStart(_Start, AllGather):
    """Begins an `all-gather`. Its value holds the operand and the buffer for the result."""

    examples = (_GATHER,)


@define("collective-permute-start", family=Family.COLLECTIVE)
class CollectivePermuteStart(_Start, CollectivePermute):
    """Begins a `collective-permute`. Its value holds the operand and the buffer for the result."""

    examples = (_PERMUTE,)


def part_of(state: Shape, index: int) -> Shape:
    """An element of the tuple that an asynchronous start gives."""
    if len(elements_of(state)) < 2:
        raise Invalid(f"needs the tuple that its start gives, but has {shown(state)}")
    return elements_of(state)[index]


class _Done(Op):
    """The end of an asynchronous pair. It takes the result out of its start's tuple."""

    result_index: ClassVar[int] = 1
    is_opaque = True
    is_free = True

    def infer(self, state: Shape) -> Shape:
        return part_of(state, self.result_index)

    def evaluate(self, state: Any) -> Any:
        return state[self.result_index]

    def describe(self, state: str) -> str:
        return f"Waits for what {state} began, and gives the result."


@define("all-gather-done", "collective-permute-done", family=Family.COLLECTIVE)
class CollectiveDone(_Done):
    """Waits for the collective that its operand began, and gives the result."""

    is_pure = False
    has_side_effect = True
    examples = (_GATHER, _PERMUTE)


@define("all-reduce-done", family=Family.COLLECTIVE)
class AllReduceDone(_Done):
    """Waits for an `all-reduce-start`, and gives the result."""

    is_pure = False
    has_side_effect = True
    forwards_operand = True
    examples = (_REDUCE,)

    @property
    def has_state(self) -> bool:
        (state,) = self.operands
        return len(elements_of(state)) > 1 and not compatible(state, self.shape)

    def infer(self, state: Shape) -> Shape:
        return part_of(state, 1) if self.has_state else state

    def evaluate(self, state: Any) -> Any:
        return state[1] if self.has_state else state


@define("copy-start", family=Family.MOVEMENT)
class CopyStart(Op):
    """Begins a copy, most often to another memory. Its value holds the new buffer, the old one and
    a context."""

    is_opaque = True
    changes_layout = True
    examples = (_COPY,)

    def infer(self, x: Shape) -> Shape:
        # Early dumps leave out the old buffer.
        declared = elements_of(self.shape)
        is_old = len(declared) == 2 and compatible(declared[1], _CONTEXT)
        return TupleShape((x, _CONTEXT) if is_old else (x, x, _CONTEXT))

    def evaluate(self, x: Any) -> Any:
        return (*[x] * (len(elements_of(self.shape)) - 1), zeros(_CONTEXT))

    def traffic(self) -> Traffic:
        return Traffic([data_bytes(self.operands[0])], data_bytes(self.operands[0]))

    def describe(self, x: str) -> str:
        return f"Begins to copy {x} ({byte_size(data_bytes(self.operands[0]))}), and does not wait."


@define("copy-done", family=Family.MOVEMENT)
class CopyDone(_Done):
    """Waits for a `copy-start`, and gives the copy."""

    result_index = 0
    changes_layout = True
    examples = (_COPY,)
