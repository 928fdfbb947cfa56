"""Custom-calls that tell the compiler something, and compute nothing."""

from collections.abc import Iterator, Sequence
from typing import Any

from hlo_lab.ir.attributes import unquote
from hlo_lab.ir.shapes import OmittedShape, Shape, TupleShape, compatible
from hlo_lab.ir.tuple_tree import without_buffers
from hlo_lab.ops.choices import Choice, Draw
from hlo_lab.ops.faults import Unsupported
from hlo_lab.ops.numerics import zeros
from hlo_lab.ops.op import Example, Machine, Op, target
from hlo_lab.ops.phrases import series
from hlo_lab.ops.rules import one_or_tuple, shown
from hlo_lab.values.dtypes import Array

_IN_PLACE = "output_to_operand_aliasing={{}: (0, {})}"
_OTHER_BACKENDS = "XLA on CPU does not know this target. Other backends remove it."


class Marker(Op):
    """The base of the custom-calls that compute nothing.

    XLA takes its declared shape on trust, so a wrong one shows only when it runs.
    """

    is_opaque = True
    is_free = True

    def infer(self, *operands: Shape) -> Shape:
        return one_or_tuple(operands) if isinstance(self.shape, OmittedShape) else self.shape

    def evaluate(self, *values: Any, **_: Any) -> Any:
        return zeros(without_buffers(self.shape))

    def describe(self, *names: str) -> str:
        target = unquote(self.attributes.get("custom_call_target", ""))
        if names:
            return f"Marks {series(names)} with {target}."
        return f"{target} of {shown(self.shape)}."


class _Unchanged(Marker):
    """A marker that returns its operand."""

    is_identity = True

    def evaluate(self, *values: Any) -> Any:
        declared, operands = without_buffers(self.shape), tuple(map(without_buffers, self.operands))
        if operands and compatible(declared, operands[0]):
            return values[0]
        if compatible(declared, TupleShape(operands)):
            return values
        found = f"is declared {shown(self.shape)} and has {shown(*self.operands)}"
        raise Unsupported(f"is a marker that hands on its operand, but {found}")


def _example(name: str, more: str = "", not_on_xla: str = "") -> Example:
    text = f'f32[2] custom-call(x), custom_call_target="{name}"{more}'
    return Example(text, x=[1, 2], gives=[1, 2], not_on_xla=not_on_xla)


@target("Sharding", "xla.sdy.FuncResultSharding", "xla.sdy.PropagationBarrier")
class ShardingConstraint(_Unchanged):
    """The same value. It tells the partitioner how to spread it over the devices."""

    examples = (_example("Sharding", ", sharding={replicated}"),)


@target("annotate_device_placement", "MoveToHost", "MoveToDevice", "PinToDevice", "PinToDeviceSram")
class Placement(_Unchanged):
    """The same value, in the memory of the host or of the device."""

    examples = (_example("MoveToHost"),)


@target("LayoutConstraint", "AssumeGatherIndicesInBound")
class Hint(_Unchanged):
    """The same value, with a layout that the compiler must keep or a fact that it may rely on."""

    examples = (
        _example("LayoutConstraint"),
        _example("AssumeGatherIndicesInBound", not_on_xla=_OTHER_BACKENDS),
    )


@target("InspectSharding")
class InspectSharding(_Unchanged):
    """Has the partitioner tell a Python function how the operand is sharded, while it compiles."""

    examples = (_example("InspectSharding"),)


@target("Pin", "Unpin")
class Pin(_Unchanged):
    """Turns a value into a buffer that stays where it is, or the buffer back into a value."""

    examples = (
        Example(
            f"""pinned = b(f32[2]) custom-call(x), custom_call_target="Pin", {_IN_PLACE}
            f32[2] custom-call(pinned), custom_call_target="Unpin", {_IN_PLACE}""",
            x=[1, 2],
            gives=[1, 2],
            not_on_xla=_OTHER_BACKENDS,
        ),
    )


@target("AllocateBuffer", "CreateBuffer")
class Allocate(Marker):
    """A buffer that nothing has written to. Its contents are not defined; here they are zeros."""

    examples = (
        Example(
            'f32[2] custom-call(), custom_call_target="AllocateBuffer"',
            gives=...,
            not_on_xla="It has no defined value.",
        ),
    )

    def choices(
        self, machine: Machine, arrays: Sequence[Array], results: Sequence[Array], draw: Draw
    ) -> Iterator[Choice]:
        what = "gives a buffer that nothing has written to, and that may hold anything"
        advice = "Write every element before it is read, or start from zeros."
        yield Choice("uninitialised", what, advice, [True] * len(results))


@target("xla.sdy.ShardingGroup")
class ShardingGroup(Marker):
    """Asks that values with one group number be sharded alike. Nothing uses its result."""

    examples = (
        Example(
            """group = () custom-call(x), custom_call_target="xla.sdy.ShardingGroup"
            f32[2] negate(x)""",
            x=[1, 2],
            gives=[-1, -2],
        ),
    )
