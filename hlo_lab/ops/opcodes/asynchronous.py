"""Any op, run asynchronously. The work is done as soon as all its operands are there."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np

from hlo_lab.ir.module import Instruction
from hlo_lab.ir.shapes import OmittedShape, Shape, TupleShape, compatible
from hlo_lab.ir.tuple_tree import flatten, unflatten
from hlo_lab.ir.wording import byte_size, count
from hlo_lab.ops.collectives import Channelled
from hlo_lab.ops.decoding import Callee
from hlo_lab.ops.dynamic_dimensions import DynamicDimensions
from hlo_lab.ops.faults import BadAttribute, Invalid, Unsupported
from hlo_lab.ops.numerics import converted_to, elements_of, zeros
from hlo_lab.ops.op import (
    Example,
    Family,
    Machine,
    Op,
    Traffic,
    Work,
    data_bytes,
    define,
    signature_of,
)
from hlo_lab.ops.opcodes.collectives import AllGather, AllReduce
from hlo_lab.ops.opcodes.control import Call
from hlo_lab.ops.opcodes.exchanges import CollectivePermute
from hlo_lab.ops.phrases import sentences, series
from hlo_lab.ops.rules import S32, array, one_or_tuple, require_signature, shown

# Asynchronous ops that have opcodes of their own. A start does all the work here.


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


_UNBOUND = TupleShape(())
"""In the place of a result that a later step gives the shape of."""
_NOT_CONVERTED = "It cannot be lowered to PJRT. The result is that of the op that it wraps."
_SUBTRACT = """difference {
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT c = f32[] subtract(a, b)
}"""
_LATE = Example(
    """started = ((f32[]), (), s32[]) async-start(x), calls=difference
    bound = ((f32[], f32[]), f32[], s32[]) async-update(started, y)
    f32[] async-done(bound)""",
    x=5,
    y=3,
    uses=_SUBTRACT,
    gives=2,
    not_on_xla=_NOT_CONVERTED,
)
_SUGAR = Example(
    """started = ((f32[3]), f32[2], s32[]) slice-start(x), slice={[1:3]}
    f32[2] slice-done(started)""",
    x=[1, 2, 3],
    gives=[2, 3],
    not_on_xla=_NOT_CONVERTED,
)


class _InFlight(tuple[Any, ...]):
    """The value of a start or an update, with what its shape may have no place for yet."""

    missing: int
    """How many operands are still to come."""
    work: Callable[..., Any]
    result: Any


def _is_part_of(known: Shape, result: Shape) -> bool:
    """Whether a later step has yet to give the shape of the result, or of its last elements."""
    first, whole = elements_of(known), elements_of(result)
    return known == _UNBOUND or (0 < len(first) < len(whole) and all(map(compatible, first, whole)))


def _advanced(
    shape: Shape, operands: tuple[Any, ...], missing: int, work: Callable[..., Any]
) -> _InFlight:
    result = None if missing else work(*operands)
    held, output, *context = elements_of(shape)
    is_partial = isinstance(result, tuple) and len(result) > len(elements_of(output))
    shown_result = zeros(output) if missing or is_partial or output == _UNBOUND else result
    is_untupled = len(operands) == 1 and not isinstance(held, TupleShape)
    state = _InFlight(
        (operands[0] if is_untupled else operands, shown_result, *map(zeros, context))
    )
    state.missing, state.result = missing, result
    state.work = work if missing else lambda *_: result
    return state


@define("async-start", family=Family.CONTROL)
class AsyncStart(Op):
    """Begins a computation that runs beside the caller until an `async-done`. Its value holds the
    operands, the buffer for the result, and a context.

    XLA prints the start of a lone `slice` as `slice-start`, and so on for any op.
    """

    calls: Callee | None = None
    is_opaque = True
    is_pure = False
    calls_whole = True
    examples = (_SUGAR, _LATE)

    @property
    def output(self) -> Shape:
        declared = elements_of(self.shape)[1:2]
        return declared[0] if declared and declared[0] != _UNBOUND else OmittedShape()

    @cached_property
    def wrapped(self) -> Op | None:
        """The op that the printed form names."""
        from hlo_lab.ops.table import bind  # The table imports this file.

        opcode = self.opcode.removesuffix("-start")
        whole = Instruction(opcode, opcode, self.output, attributes=self.attributes)
        return bind(whole, self.operands, self.computations)

    @property
    def callee(self) -> Callee | None:
        if self.opcode == "async-start" and not self.calls:
            raise BadAttribute("needs the attribute calls=, and has none of that name")
        return self.wrapped.to_apply if isinstance(self.wrapped, Call) else self.calls

    def infer(self, *operands: Shape) -> Shape:
        if callee := self.callee:
            late = callee.parameters[len(operands) :]
            result = require_signature(callee, [*operands, *late], key="calls")
        else:
            result = self.wrapped.checked() if self.wrapped else self.output
        if not (declared := elements_of(self.shape)):
            return TupleShape((TupleShape(operands), result, S32))
        # In older dumps a lone operand stands without a tuple.
        is_untupled = len(operands) == 1 and not isinstance(declared[0], TupleShape)
        held = operands[0] if is_untupled else TupleShape(operands)
        output = declared[1] if len(declared) > 1 and _is_part_of(declared[1], result) else result
        return TupleShape((held, output, *declared[2:]))

    def evaluate(self, machine: Machine, *values: Any) -> Any:
        if callee := self.callee:
            missing = len(callee.parameters) - len(values)
            return _advanced(self.shape, values, missing, partial(machine.call, callee))
        return _advanced(self.shape, values, 0, partial(self._run_wrapped, machine))

    def _run_wrapped(self, machine: Machine, *values: Any) -> Any:
        assert self.wrapped
        shape = self.wrapped.checked()
        op = self.wrapped.resized(shape)
        if not op.is_opaque:
            values = _at_bounds(values, self.operands)
        needs_machine = signature_of(type(op)).needs_machine
        result = op.evaluate(machine, *values) if needs_machine else op.evaluate(*values)
        if op.is_opaque:
            return result
        pairs = zip(flatten(result), shape.leaves(), strict=True)
        return unflatten(
            shape, (x if x is None else converted_to(x, y.element_type) for x, y in pairs)
        )

    def work(self) -> Work | None:
        if self.callee:
            return Work()
        return self.wrapped.work() if self.wrapped else None

    def traffic(self) -> Traffic:
        return self.wrapped.traffic() if self.wrapped and not self.callee else Traffic()

    def describe(self, *names: str) -> str:
        if callee := self.callee:
            return f"Begins {callee.name} on {series(names)}, and does not wait for it."
        inner = self.wrapped.describe(*names) if self.wrapped else ""
        return sentences(
            f"Begins a {self.opcode.removesuffix('-start')}, and does not wait.", inner
        )


def _at_bounds(values: tuple[Any, ...], shapes: Sequence[Shape]) -> Any:
    whole = TupleShape(tuple(shapes))
    arrays = [x if x is None else np.asarray(x) for x in flatten(values)]
    pairs = zip(arrays, whole.leaves(), strict=True)
    if any(x is not None and x.shape != leaf.dimensions for x, leaf in pairs):
        raise Unsupported("has an operand below its bound, which only async-start itself can take")
    return unflatten(whole, arrays)


@define("async-update", family=Family.CONTROL)
class AsyncUpdate(Op):
    """A step between an `async-start` and its `async-done`. It can bring operands, or the shape of
    the result, that the start did not have."""

    is_opaque = True
    is_pure = False
    is_free = True
    forwards_operand = True
    examples = (_LATE,)

    def infer(self, state: Shape, *late: Shape) -> Shape:
        held, result, declared = part_of(state, 0), part_of(state, 1), elements_of(self.shape)
        # Further operands can also be buffers for the result, which the first place leaves out.
        if late and not (declared and compatible(declared[0], held)):
            held = TupleShape((*elements_of(held), *late))
        if len(declared) > 1 and _is_part_of(result, declared[1]):
            result = declared[1]
        return TupleShape((held, result, *(declared or elements_of(state))[2:]))

    def evaluate(self, state: Any, *late: Any) -> Any:
        if not isinstance(state, _InFlight):
            return state
        held = state[0] if isinstance(state[0], tuple) else (state[0],)
        taken = late[: state.missing]
        return _advanced(self.shape, (*held, *taken), state.missing - len(taken), state.work)

    def describe(self, state: str, *late: str) -> str:
        return f"Carries on what {state} began" + (f", with {series(late)}." if late else ".")


@define("async-done", family=Family.CONTROL)
class AsyncDone(Op):
    """Waits for what an `async-start` began, and gives its result."""

    is_opaque = True
    is_free = True
    examples = (_LATE,)

    def infer(self, state: Shape) -> Shape:
        known = part_of(state, 1)
        is_late = _is_part_of(known, self.shape) and not isinstance(self.shape, OmittedShape)
        return self.shape if is_late else known

    def evaluate(self, state: Any) -> Any:
        if not isinstance(state, _InFlight):
            return state[1]
        if state.missing:
            raise Invalid(f"ends a computation that still lacks {count(state.missing, 'operand')}")
        sizes = [np.ndim(array) for array in flatten(state.result)]
        if sizes != [leaf.rank for leaf in self.shape.leaves()]:
            raise Invalid(f"is declared {shown(self.shape)}, which is not what its start computes")
        return state.result

    def describe(self, state: str) -> str:
        return f"Waits for what {state} began, and gives its {shown(self.checked())}."
