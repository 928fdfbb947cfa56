"""The custom-calls for dynamic shapes.

XLA's dynamic padder passes between dynamic shapes and static ones with sizes, and TensorFlow's
bridge hands XLA windows whose padding depends on a real size.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np

from hlo_lab.ir.module import Instruction
from hlo_lab.ir.shapes import ArrayShape, Shape
from hlo_lab.ops.custom_calls.library_call import LibraryCall
from hlo_lab.ops.dynamic_dimensions import DynamicDimensions, labels, value_of
from hlo_lab.ops.op import Example, Machine, Op, Work, target
from hlo_lab.ops.opcodes.convolution import Convolution
from hlo_lab.ops.opcodes.custom_call import CustomCall
from hlo_lab.ops.opcodes.reduction import ReduceWindow
from hlo_lab.ops.rounding import Rounds
from hlo_lab.ops.rules import S32, shown
from hlo_lab.ops.windows import Edge, Span, Window, padded
from hlo_lab.values.dtypes import Array

_NO_KERNEL = "XLA has no kernel for it on CPU. The result follows from the definition."


@target("PadToStatic")
class PadToStatic(LibraryCall):
    """A dynamic array padded to its bounds, and then the real size of each dimension."""

    pads = True
    examples = (
        Example(
            '(f32[4], s32[]) custom-call(x), custom_call_target="PadToStatic"',
            x=("f32[<=4]", [7, 8]),
            gives=(..., 2),
            not_on_xla=_NO_KERNEL,
        ),
    )

    def dynamic_dimensions(self, *operands: ArrayShape) -> DynamicDimensions:
        return DynamicDimensions([labels(operand.rank) for operand in operands[:1]])

    def compute(self, machine: Machine, x: Array) -> list[Array]:
        bounds = self.operands[0].dimensions
        edges = [Edge(0, bound - size) for bound, size in zip(bounds, x.shape, strict=True)]
        return [padded(x, edges, 0), *map(np.asarray, x.shape)]


@target("SliceToDynamic")
class SliceToDynamic(LibraryCall):
    """The real part of a padded array. The other operands are the size of each dimension."""

    moves = 1
    examples = (
        Example(
            'f32[<=4] custom-call(x, n), custom_call_target="SliceToDynamic"',
            x=[1, 2, 3, 4],
            n=("s32", 2),
            gives=[1, 2],
            not_on_xla=_NO_KERNEL,
        ),
    )

    def dynamic_dimensions(self, *operands: ArrayShape) -> DynamicDimensions:
        if not self._has_sizes():
            return DynamicDimensions()
        axes, dynamic = list(enumerate(labels(operands[0].rank))), self.result.dynamic
        before = [None if axis in dynamic else size for axis, size in axes]
        return DynamicDimensions(
            [before], [[value_of(1 + n) if n in dynamic else size for n, size in axes]]
        )

    def _has_sizes(self) -> bool:
        sizes = [operand.dimensions for operand in self.operands[1:]]
        is_array = isinstance(self.shape, ArrayShape) and not self.shape.is_token
        return is_array and bool(self.operands) and sizes == [()] * self.result.rank

    def compute(self, machine: Machine, x: Array, *sizes: Array) -> list[Array]:
        if not self._has_sizes() or x.ndim != len(sizes):
            wanted = f"an array, and an {shown(S32)} for each of its dimensions"
            raise self.misfit(f"takes {wanted}, but has {shown(*self.operands)}")
        return [x[tuple(map(slice, self.result.dimensions))]]


@target("SetBound")
class SetBound(LibraryCall):
    """Its operand. `literal` tells the compiler a number that the operand does not exceed."""

    moves = 1
    examples = (
        Example(
            's32[] custom-call(n), custom_call_target="SetBound", literal=s32[] 8', n=3, gives=3
        ),
    )

    def dynamic_dimensions(self, *operands: ArrayShape) -> DynamicDimensions:
        axes = [labels(operand.rank) for operand in operands[:1]]
        return DynamicDimensions(axes, axes)

    def compute(self, machine: Machine, x: Any) -> list[Array]:
        return [x]


class DynamicWindow(CustomCall):
    """A windowed op. With SAME padding, n real elements give n / stride windows, rounded up."""

    window: Window = Window()
    rounds = Rounds.NORMWISE
    is_pure = True
    definition: ClassVar[type[Op]]
    plain_opcode: ClassVar[str]

    @property
    def is_same(self) -> bool:
        return True

    @property
    def windowed_axes(self) -> Sequence[int]:
        """The axis of the first operand for each dimension of the window."""
        return range(len(self.window.spans))

    @cached_property
    def at_bounds(self) -> Any:
        """The plain op, with the padding that the bounds need."""
        return self._plain(self.operands[0].dimensions)

    def infer(self, x: ArrayShape, y: ArrayShape) -> Shape:  # type: ignore[override]
        self._plain(None).checked()
        shape: Shape = self.at_bounds.checked()
        return shape

    def dynamic_dimensions(self, x: ArrayShape, y: ArrayShape) -> DynamicDimensions:
        # One less than a window's reach gives that number of windows, wherever it is put.
        op = self._plain(None)
        if self.is_same:
            spans = (span._replace(edge=Edge(0, span.reach - 1)) for span in self.window.spans)
            op.window = Window(tuple(spans))
        found: DynamicDimensions = op.dynamic_dimensions(x, y)
        return found

    def evaluate(self, machine: Machine, x: Array, y: Array) -> Any:
        return self._plain(x.shape).evaluate(machine, x, y)

    def work(self) -> Work | None:
        work: Work | None = self.at_bounds.work()
        return work

    def _plain(self, sizes: Sequence[int] | None) -> Any:
        """The plain op for an operand of these sizes, or with the window as it is written."""
        opcode = self.plain_opcode
        written = Instruction(opcode, opcode, self.shape, attributes=self.attributes)
        op: Any = self.definition(written, self.operands, self.computations)
        if sizes is not None and self.is_same:
            pairs = zip(self.window.spans, self.windowed_axes, strict=True)
            op.window = Window(tuple(_same(span, sizes[axis]) for span, axis in pairs))
        return op


def _same(span: Span, size: int) -> Span:
    """The larger half of the padding goes after the elements."""
    windows = -(-size // span.stride)
    total = max((windows - 1) * span.stride + span.reach - size, 0) if size else 0
    return span._replace(edge=Edge(total // 2, total - total // 2))


@target("DynamicConvolutionForward")
class DynamicConvolution(DynamicWindow):
    """A `convolution` over dynamic dimensions, with SAME padding or with none."""

    padding_type: Literal["PADDING_VALID", "PADDING_SAME", "PADDING_INVALID"] = "PADDING_INVALID"
    definition, plain_opcode = Convolution, "convolution"
    examples = (
        Example(
            'f32[1,1,<=3] custom-call(x, kernel), custom_call_target="DynamicConvolutionForward", '
            "window={size=3 stride=2 pad=0_1}, dim_labels=bf0_oi0->bf0, padding_type=PADDING_SAME",
            x=("f32[1,1,<=6]", [[[1, 2, 3]]]),
            kernel=[[[100, 10, 1]]],
            gives=[[[12, 230]]],
        ),
    )

    @property
    def is_same(self) -> bool:
        return self.padding_type == "PADDING_SAME"

    @property
    def windowed_axes(self) -> Sequence[int]:
        axes: Sequence[int] = self._plain(None).dim_labels.input[2:]
        return axes


@target("DynamicReduceWindowSamePadding")
class DynamicReduceWindow(DynamicWindow):
    """A `reduce-window` over dynamic dimensions, with SAME padding."""

    definition, plain_opcode = ReduceWindow, "reduce-window"
    examples = (
        Example(
            'f32[<=3] custom-call(x, zero), custom_call_target="DynamicReduceWindowSamePadding", '
            "window={size=3 stride=2 pad=0_1}, to_apply=add_f32",
            x=("f32[<=6]", [1, 2, 4]),
            zero=0,
            gives=[3, 6],
        ),
    )
