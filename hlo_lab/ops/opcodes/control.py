"""Ops that run other computations."""

from collections import Counter
from typing import Any, Literal

import numpy as np

from hlo_lab.ir.attributes import Ints
from hlo_lab.ir.shapes import ArrayShape, Shape, TupleShape
from hlo_lab.ir.wording import count
from hlo_lab.ops.decoding import Callee
from hlo_lab.ops.faults import BadAttribute, Invalid
from hlo_lab.ops.op import Example, Family, Machine, Op, Work, define
from hlo_lab.ops.phrases import series, sized
from hlo_lab.ops.rules import (
    PRED,
    S32,
    array,
    one_or_tuple,
    require_one_axis,
    require_shape,
    require_signature,
    shown,
)
from hlo_lab.values.dtypes import Array, dtype_of


def _scalar_function(name: str, root: str) -> str:
    return f"{name} {{\n  a = f32[] parameter(0)\n  ROOT b = {root}\n}}\n"


_SQUARE = _scalar_function("square", "f32[] multiply(a, a)")
_FLIP = _scalar_function("flip", "f32[] negate(a)")
_IS_SMALL = """is_small {
  a = f32[] parameter(0)
  limit = f32[] constant(100)
  ROOT b = pred[] compare(a, limit), direction=LT
}"""
_RUNNING_SUM = """step {
  a = f32[] parameter(0)
  carry = f32[] parameter(1)
  sum = f32[] add(a, carry)
  ROOT both = (f32[], f32[]) tuple(sum, sum)
}"""


@define("call", family=Family.CONTROL)
class Call(Op):
    """Runs a computation on its operands."""

    to_apply: Callee
    is_opaque = True
    is_free = True
    is_control_flow = True
    is_call = True
    calls_whole = True
    examples = (Example("f32[] call(x), to_apply=square", x=3, uses=_SQUARE, gives=9),)

    def infer(self, *arguments: Shape) -> Shape:
        return require_signature(self.to_apply, arguments)

    def evaluate(self, machine: Machine, *values: Any) -> Any:
        return machine.call(self.to_apply, *values)

    def describe(self, *names: str) -> str:
        size = count(len(self.to_apply.computation.instructions), "instruction")
        return f"Runs {self.to_apply.name} ({size}) on {series(names)}."


@define("fusion", family=Family.CONTROL)
class Fusion(Op):
    """A call that the compiler turns into one kernel, so that no value inside reaches memory."""

    calls: Callee
    # The last three are of 2017 and 2018.
    kind: Literal[
        "kLoop",
        "kInput",
        "kOutput",
        "kCustom",
        "kTransposeDot",
        "kConvBackwardFilter",
        "kConvBackwardInput",
    ]
    is_opaque = True
    is_call = True
    calls_whole = True
    examples = (Example("f32[] fusion(x), kind=kLoop, calls=square", x=3, uses=_SQUARE, gives=9),)

    def infer(self, *arguments: Shape) -> Shape:
        # Operands beyond the parameters only keep their values alive.
        taken = arguments[: len(self.calls.parameters)]
        return require_signature(self.calls, taken, key="calls")

    def evaluate(self, machine: Machine, *values: Any) -> Any:
        return machine.call(self.calls, *values)

    def describe(self, *names: str) -> str:
        inside = Counter(inner.opcode for inner in self.calls.computation.instructions)
        del inside["parameter"], inside["constant"]
        ops = series(f"{n} × {opcode}" if n > 1 else opcode for opcode, n in inside.items())
        return f"Runs {self.calls.name} on {series(names)} as one kernel. It holds {ops}."


@define("while", family=Family.CONTROL)
class While(Op):
    """Replaces a state with `body(state)` for as long as `condition(state)` holds."""

    condition: Callee
    body: Callee
    is_opaque = True
    is_free = True
    is_control_flow = True
    calls_whole = True
    examples = (
        Example(
            "f32[] while(x), condition=is_small, body=square",
            x=3,
            uses=_SQUARE + _IS_SMALL,
            gives=6561,
        ),
    )

    def infer(self, state: Shape) -> Shape:
        require_signature(self.condition, [state], PRED, "condition")
        return require_signature(self.body, [state], state, "body")

    def evaluate(self, machine: Machine, state: Any) -> Any:
        while machine.decide(machine.call(self.condition, state)):
            state = machine.call(self.body, state)
        return state

    def describe(self, state: str) -> str:
        values = count(len(list(self.operands[0].leaves())), "value")
        return (
            f"Starts from {state}, a state of {values}. For as long as {self.condition.name} gives "
            f"true for the state, {self.body.name} makes the next one. The result is the last."
        )


@define("conditional", family=Family.CONTROL)
class Conditional(Op):
    """Runs one branch, on the operand that goes with it. A pred picks the first if true; an index
    that is out of range picks the last."""

    true_computation: Callee | None = None
    false_computation: Callee | None = None
    branch_computations: tuple[Callee, ...] = ()
    is_opaque = True
    is_free = True
    is_control_flow = True
    calls_whole = True
    examples = (
        Example(
            "f32[] conditional(i, x, x), branch_computations={square, flip}",
            i=("s32", -1),
            x=3,
            uses=_SQUARE + _FLIP,
            gives=-3,
        ),
    )

    @property
    def branches(self) -> tuple[Callee, ...]:
        if self.true_computation and self.false_computation:
            return self.true_computation, self.false_computation
        if not self.branch_computations:
            raise BadAttribute("needs branch_computations=, or true_ and false_computation=")
        return self.branch_computations

    def infer(self, selector: ArrayShape, *arguments: Shape) -> Shape:
        branches = self.branches
        is_pred = selector.element_type == "pred" and len(branches) == 2
        wanted = PRED if is_pred or self.true_computation else S32
        require_shape(selector, wanted, "its first operand")
        if len(arguments) != len(branches):
            found = count(len(arguments), "operand")
            raise Invalid(f"has {len(branches)} branches, but {found} after the first")
        for branch, argument in zip(branches, arguments, strict=True):
            require_signature(branch, [argument], branches[0].result, "branch_computations")
        return branches[0].result

    def chosen(self, selector: int) -> int:
        if self.operands[0].element_type == "pred":
            return 0 if selector else 1
        return selector if 0 <= selector < len(self.branches) else len(self.branches) - 1

    def evaluate(self, machine: Machine, selector: Any, *values: Any) -> Any:
        branch = self.chosen(machine.decide(selector))
        return machine.call(self.branches[branch], values[branch])

    def out_of_bounds(self, selector: Any, *values: Any) -> tuple[str, str] | None:
        index, last = int(selector), len(self.branches) - 1
        if 0 <= index <= last:
            return None
        return "clamped", f"has the index {index}, outside 0 to {last}, so branch {last} runs"

    def describe(self, selector: str, *names: str) -> str:
        calls = [f"{x.name}({name})" for x, name in zip(self.branches, names, strict=True)]
        if self.operands[0].element_type == "pred":
            return f"Runs {calls[0]} if {selector} is true, and {calls[1]} if not."
        choices = series(f"{call} for {number}" for number, call in enumerate(calls))
        return f"Runs one branch, by {selector}: {choices}. Any other number runs the last."


@define("scan", family=Family.CONTROL)
class Scan(Op):
    """Runs a computation on each slice along a dimension, handing carries from one to the next.

    The last `num_carries` operands start the carries. The results are the stacked outputs, then the
    last carries.
    """

    dimensions: Ints
    to_apply: Callee
    num_carries: int
    is_reverse: bool = False
    calls_whole = True
    examples = (
        Example(
            "(f32[3], f32[]) scan(x, zero), dimensions={0}, num_carries=1, to_apply=step",
            x=[1, 2, 3],
            zero=0,
            uses=_RUNNING_SUM,
            gives=([1, 3, 6], 6),
        ),
    )

    def infer(self, *operands: ArrayShape) -> Shape:
        results = list(self.to_apply.result.leaves())
        if not 0 <= self.num_carries <= min(len(operands), len(results)):
            wanted = f"num_carries from 0 to {min(len(operands), len(results))}"
            raise Invalid(f"needs {wanted}, but has {self.num_carries}", at="num_carries")
        inputs, carries = self._split(operands)
        outputs, new_carries = self._split(results)
        stacked = inputs or self._split(list(self.shape.leaves()))[0]
        if not stacked:
            raise Invalid("needs an input or an output to take its length from")
        (axis,) = {require_one_axis(self.dimensions, shape) for shape in stacked}
        if len(lengths := {shape.dimensions[axis] for shape in stacked}) > 1:
            raise Invalid(f"needs one length in dimension {axis}, but has {shown(*stacked)}")
        slices = [array(x.element_type, np.delete(x.dimensions, axis).tolist()) for x in inputs]
        require_signature(self.to_apply, [*slices, *carries])
        require_shape(TupleShape(tuple(new_carries)), TupleShape(tuple(carries)), "its new carries")
        grown = [
            array(x.element_type, (*x.dimensions[:axis], *lengths, *x.dimensions[axis:]))
            for x in outputs
        ]
        shapes = (*grown, *carries)
        is_tuple = isinstance(self.to_apply.result, TupleShape)
        return TupleShape(shapes) if is_tuple else one_or_tuple(shapes)

    def evaluate(self, machine: Machine, *arrays: Array) -> Any:
        (axis,), (inputs, carries) = self.dimensions, self._split(arrays)
        declared = self._split(list(self.shape.leaves()))[0]
        outputs = [np.empty(leaf.dimensions, dtype_of(leaf.element_type)) for leaf in declared]
        for step in range((inputs or outputs)[0].shape[axis])[:: -1 if self.is_reverse else 1]:
            at: Any = (*[slice(None)] * axis, step, ...)
            results = machine.call(self.to_apply, *(sequence[at] for sequence in inputs), *carries)
            parts, carries = self._split(results if isinstance(results, tuple) else (results,))
            for output, part in zip(outputs, parts, strict=True):
                output[at] = part
        return (*outputs, *carries)

    def _split(self, entries: Any) -> tuple[Any, Any]:
        end = len(entries) - self.num_carries
        return entries[:end], entries[end:]

    def work(self) -> Work:
        return Work(applies=[(self.to_apply, self.operands[0].dimensions[self.dimensions[0]])])

    def describe(self, *names: str) -> str:
        inputs, carries = self._split(names)
        along = sized(self.dimensions, self.operands[0])
        if self.is_reverse:
            along += ", last first"
        return (
            f"Runs {self.to_apply.name} on each slice of {series(inputs)} along {along}. "
            f"What it carries from one to the next starts as {series(carries)}."
        )
