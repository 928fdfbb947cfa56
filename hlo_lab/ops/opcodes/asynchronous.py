"""Any op, run asynchronously. The work is done as soon as all its operands are there."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.shapes import OmittedShape, Shape, TupleShape, compatible
from hlo_lab.ir.tuple_tree import flatten, unflatten
from hlo_lab.ir.wording import count
from hlo_lab.ops.decoding import Callee
from hlo_lab.ops.example import Example
from hlo_lab.ops.faults import BadAttribute, Invalid, Unsupported
from hlo_lab.ops.numerics import converted_to, elements_of, zeros
from hlo_lab.ops.op import Family, Machine, Op, Traffic, Work, define, signature_of
from hlo_lab.ops.opcodes.async_pairs import part_of
from hlo_lab.ops.opcodes.control import Call
from hlo_lab.ops.phrases import sentences, series
from hlo_lab.ops.rules import S32, require_signature, shown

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
