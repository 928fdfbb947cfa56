"""Products of matrices, in any number of dimensions."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hlo_lab.ir.attributes import Ints, braced
from hlo_lab.ir.shapes import ELEMENT_TYPES, ArrayShape, Shape
from hlo_lab.ops.dynamic_dimensions import DynamicDimensions, Size, label
from hlo_lab.ops.example import Example
from hlo_lab.ops.faults import Invalid
from hlo_lab.ops.numerics import converted, wide_type
from hlo_lab.ops.op import Family, Op, Work, define
from hlo_lab.ops.phrases import amount, numbered, sentences, sized
from hlo_lab.ops.rules import array, fits, others, require_axes, shown
from hlo_lab.values.dtypes import Array, dtype_of


def product_type(op: Op, x: ArrayShape, y: ArrayShape) -> str:
    """The element type that a product is computed in: the declared one, or else the wider."""
    return op.result_type or max(x.element_type, y.element_type, key=_reach)


def _reach(element_type: str) -> tuple[bool, bool, int]:
    kind, bits, _ = ELEMENT_TYPES[element_type]
    return kind == "complex", kind == "float", bits


def factors(element_type: str, *arrays: Array) -> list[Array]:
    """The operands of a product of this type, in 64 bits."""
    dtype = wide_type(dtype_of(element_type))
    return [converted(operand, dtype) for operand in arrays]


def contract(x: Array, y: Array, batch: Sequence[Ints], contracting: Sequence[Ints]) -> Array:
    """Computes a general dot. `batch` and `contracting` each have x's axes, then y's."""
    free = [others(z.ndim, batch[side], contracting[side]) for side, z in enumerate((x, y))]

    def stacked(z: Array, *runs: Sequence[int]) -> Array:
        sizes = [math.prod(z.shape[axis] for axis in run) for run in runs]
        return z.transpose([axis for run in runs for axis in run]).reshape(sizes)

    left = stacked(x, batch[0], free[0], contracting[0])
    right = stacked(y, batch[1], contracting[1], free[1])
    sizes = [x.shape[axis] for axis in (*batch[0], *free[0])] + [y.shape[n] for n in free[1]]
    return np.asarray(_matmul(left, right)).reshape(sizes)


def _matmul(x: Array, y: Array) -> Any:
    # NumPy multiplies integers a hundred times as slowly as floats, which hold small sums exactly.
    if x.dtype.kind in "iu" and x.size * y.shape[-1] > 2**16:
        left, right = x.astype(np.float64), y.astype(np.float64)
        if np.abs(left).max() * np.abs(right).max() * x.shape[-1] < 2**53:
            return (left @ right).astype(x.dtype)
    return x @ y


class Contraction(Op):
    """What `dot` shares with its ragged and scaled kin."""

    lhs_batch_dims: Ints = ()
    rhs_batch_dims: Ints = ()
    lhs_contracting_dims: Ints = ()
    rhs_contracting_dims: Ints = ()
    is_product = True

    @property
    def batch(self) -> tuple[Ints, Ints]:
        return self.lhs_batch_dims, self.rhs_batch_dims

    @property
    def contracting(self) -> tuple[Ints, Ints]:
        return self.lhs_contracting_dims, self.rhs_contracting_dims

    def free(self, side: int, rank: int) -> list[int]:
        return others(rank, self.batch[side], self.contracting[side])

    def product_shape(self, x: ArrayShape, y: ArrayShape) -> ArrayShape:
        for side, (name, z) in enumerate((("lhs", x), ("rhs", y))):
            require_axes(self.batch[side], z, f"{name}_batch_dims")
            require_axes(self.contracting[side], z, f"{name}_contracting_dims")
            require_axes(self.batch[side] + self.contracting[side], z, f"{name}_contracting_dims")
        for kind, (left, right) in (("batch", self.batch), ("contracting", self.contracting)):
            sizes = [x.dimensions[axis] for axis in left], [y.dimensions[axis] for axis in right]
            if len(left) != len(right) or not all(map(fits, *sizes)):
                raise Invalid(
                    f"needs {kind} dimensions of equal sizes, but has {braced(sizes[0])} in "
                    f"{shown(x)} and {braced(sizes[1])} in {shown(y)}",
                    at=f"rhs_{kind}_dims",
                )
        lengths = [x.dimensions[axis] for axis in (*self.lhs_batch_dims, *self.free(0, x.rank))]
        lengths += [y.dimensions[axis] for axis in self.free(1, y.rank)]
        return array(product_type(self, x, y), lengths)

    def product_dimensions(self, x: ArrayShape, y: ArrayShape) -> DynamicDimensions:
        def labelled(side: int, rank: int) -> list[Size]:
            runs = {"batch": self.batch[side], "sum": self.contracting[side]}
            shared = {axis: label(k, n) for k, run in runs.items() for n, axis in enumerate(run)}
            return [shared.get(axis, label(side, axis)) for axis in range(rank)]

        left, right = labelled(0, x.rank), labelled(1, y.rank)
        result = [left[axis] for axis in (*self.lhs_batch_dims, *self.free(0, x.rank))]
        return DynamicDimensions(
            [left, right], [result + [right[axis] for axis in self.free(1, y.rank)]]
        )

    def product(self, x: Array, y: Array) -> Array:
        x, y = factors(self.result.element_type, x, y)
        return contract(x, y, self.batch, self.contracting)

    def work(self) -> Work:
        x, y = self.operands[:2]
        columns = math.prod(y.dimensions[axis] for axis in self.free(1, y.rank))
        return Work(2 * x.element_count * columns)

    def describe(self, *names: Any, **_: Any) -> str:
        (x, y), (left, right) = self.operands[:2], names[:2]
        kept = [
            f"{sized(axes, z)} of {name}"
            for side, (name, z) in enumerate(((left, x), (right, y)))
            if (axes := self.free(side, z.rank))
        ]
        (on_left, on_right), batch = self.contracting, self.lhs_batch_dims
        in_result = ["the batch", *kept] if batch else kept
        return sentences(
            f"Contracts {sized(on_left, x)} of {left} with {numbered(on_right)} of {right}, so "
            f"each element of the result is a sum of {amount(x, 'product', on_left)}."
            if on_left
            else f"Multiplies each element of {left} by each of {right}, and sums nothing.",
            batch
            and f"It does so for each place in the batch: {sized(batch, x)} of {left}, paired with "
            f"{numbered(self.rhs_batch_dims)} of {right}.",
            kept and f"The result has {', then '.join(in_result)}.",
        )


@define("dot", family=Family.ALGEBRA)
class Dot(Contraction):
    """Multiplies, and sums over the contracting dimensions.

    The result has the batch dimensions, then the left operand's other ones, then the right's.
    """

    examples = (
        Example(
            "f32[2] dot(x, y), lhs_contracting_dims={1}, rhs_contracting_dims={0}",
            x=[[1, 2], [3, 4]],
            y=[10, 1],
            gives=[12, 34],
        ),
    )

    def infer(self, x: ArrayShape, y: ArrayShape) -> Shape:
        return self.product_shape(x, y)

    def dynamic_dimensions(self, x: ArrayShape, y: ArrayShape) -> DynamicDimensions:
        return self.product_dimensions(x, y)

    def evaluate(self, x: Array, y: Array) -> Array:
        return self.product(x, y)
