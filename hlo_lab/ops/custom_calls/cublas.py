"""Products of matrices, as XLA's GPU compiler hands them to cuBLAS."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hlo_lab.ir.attributes import Ints, braced
from hlo_lab.ir.shapes import ArrayShape
from hlo_lab.ir.tiling import major_to_minor
from hlo_lab.ir.wording import count
from hlo_lab.ops.custom_calls.library_call import ACTIVATIONS, ON_GPU, LibraryCall
from hlo_lab.ops.faults import Invalid
from hlo_lab.ops.numerics import type_info, wide
from hlo_lab.ops.op import Example, Machine, Work, target
from hlo_lab.ops.opcodes.dots import Dot
from hlo_lab.ops.rounding import Rounds
from hlo_lab.ops.rules import others, require_axes, shown
from hlo_lab.values.dtypes import Array, dtype_of, float_info

_SECTION = "gemm_backend_config"
_ROWS_BY_COLUMNS = (
    '"dot_dimension_numbers":{"lhs_contracting_dimensions":["1"],'
    '"rhs_contracting_dimensions":["0"]}'
)


class Factor(NamedTuple):
    """An operand as the product takes it."""

    shape: ArrayShape
    batch: Ints
    contracting: Ints
    repeats: bool = False
    """Whether the operand is one matrix, which is repeated along the leading, batch dimensions."""

    @property
    def batch_sizes(self) -> Ints:
        return tuple(self.shape.dimensions[axis] for axis in self.batch)

    @property
    def matrix_sizes(self) -> Ints:
        return tuple(self.shape.dimensions[axis] for axis in others(self.shape.rank, self.batch))

    def beside(self, other: "Factor") -> "Factor":
        wanted = other.batch_sizes
        is_smaller = math.prod(wanted) != 1 or len(self.batch) < len(wanted)
        if math.prod(self.batch_sizes) != 1 or not is_smaller:
            return self
        kept = others(self.shape.rank, self.batch)
        contracting = tuple(len(wanted) + kept.index(axis) for axis in self.contracting)
        shape = ArrayShape(self.shape.element_type, wanted + self.matrix_sizes)
        return Factor(shape, tuple(range(len(wanted))), contracting, repeats=True)


@target("__cublas$gemm", "__cublas$lt$matmul")
class Gemm(LibraryCall):
    """alpha a b + beta c. The epilogue may add a vector, and then apply an activation.

    With an epilogue that ends in AUX, the second result is the value before the activation. A last
    result of bytes is scratch space.
    """

    rounds = Rounds.NORMWISE
    is_product = True
    examples = (
        Example(
            '(f32[1,2], s8[16]) custom-call(a, b, bias), custom_call_target="__cublas$lt$matmul", '
            f'backend_config={{"{_SECTION}":{{"alpha_real":2,"epilogue":"BIAS_RELU",'
            f"{_ROWS_BY_COLUMNS}}}}}",
            a=[[1, 2]],
            b=[[1, -1], [3, -3]],
            bias=[5, 5],
            gives=([[19, 0]], ...),
            not_on_xla=ON_GPU,
        ),
    )

    def compute(self, machine: Machine, a: Array, b: Array, *rest: Array) -> list[Array]:
        return self.finished(self.product(a, b), rest)

    @property
    def dot(self) -> Dot:
        """The product, with both factors given the whole batch."""
        factors = self.factors
        dimensions = {}
        for side, factor in zip(("lhs", "rhs"), factors, strict=True):
            dimensions[f"{side}_batch_dims"] = braced(factor.batch)
            dimensions[f"{side}_contracting_dims"] = braced(factor.contracting)
        return self.like(Dot, self.leaves[0], [factor.shape for factor in factors], dimensions)

    @property
    def factors(self) -> list[Factor]:
        """One matrix serves a whole batch: XLA folds a `broadcast` into the call that way."""
        if len(self.operands) < 2:
            raise self.misfit(f"does not take {count(len(self.operands), 'operand')}")
        given = []
        for side, shape in zip(("lhs", "rhs"), self.operands, strict=False):
            batch, contracting = (
                self.option(_SECTION, "dot_dimension_numbers", f"{side}_{key}", default=())
                for key in ("batch_dimensions", "contracting_dimensions")
            )
            require_axes(batch + contracting, shape, f"{side}_batch_dims")
            given.append(Factor(shape, batch, contracting))
        return [given[0].beside(given[1]), given[1].beside(given[0])]

    def work(self) -> Work:
        return self.dot.work()

    def describe(self, *names: str) -> str:
        try:
            return f"Calls {self.custom_call_target}. {self.dot.describe(*names)}"
        except Invalid:
            return super().describe(*names)

    def product(self, a: Array, b: Array) -> Array:
        whole = (
            np.broadcast_to(x.reshape(factor.matrix_sizes), factor.shape.dimensions)
            if factor.repeats
            else x
            for x, factor in zip((a, b), self.factors, strict=True)
        )
        product = self.dot.evaluate(*whole)
        imaginary = self.option(_SECTION, "alpha_imag", default=0.0)
        # Before it could be complex, the factor was named alpha.
        real = self.option(_SECTION, "alpha", default=float(not imaginary))
        real = self.option(_SECTION, "alpha_real", default=real)
        return product * (complex(real, imaginary) if imaginary else real)

    def finished(self, total: Array, addends: Sequence[Array]) -> list[Array]:
        beta = self.option(_SECTION, "beta", default=0.0)
        epilogue = self.option(_SECTION, "epilogue", default="DEFAULT")
        steps = epilogue.lower().split("_")
        activation = "_".join(x for x in steps if x not in ("default", "bias", "aux")) or "none"
        if activation not in ACTIVATIONS:
            raise self.unsupported(f"the epilogue {epilogue}")
        if len(addends) < bool(beta) + ("bias" in steps):
            raise self.misfit(f"lacks an operand to add for beta={beta:g} and epilogue={epilogue}")
        if beta:
            total = total + beta * self._addend(addends[0], total.shape)
        if "bias" in steps:
            total = total + self._bias(addends[-1], total.shape)
        activated = ACTIVATIONS[activation](total)
        return [activated, total] if "aux" in steps else [activated]

    def _addend(self, x: Array, sizes: Sequence[int]) -> Array:
        if x.size != np.prod(sizes):
            raise self.misfit(f"needs {np.prod(sizes)} elements to add, but has {x.size}")
        return wide(x).reshape(sizes)

    def _bias(self, bias: Array, sizes: Sequence[int]) -> Array:
        own = next(x for x in reversed(self.operands) if x.dimensions == bias.shape)
        if len(sizes) != self.leaves[0].rank:
            raise self.misfit(f"gives rank {len(sizes)} where {shown(self.leaves[0])} is declared")
        order, (axes, missing) = major_to_minor(self.leaves[0]), self.bias_axes(own)
        stored = [sizes[axis] if axis in axes else 1 for axis in order]
        elements = np.pad(wide(bias).transpose(major_to_minor(own)).ravel(), (0, missing))
        return self._addend(elements, stored).transpose(np.argsort(order))

    def bias_axes(self, bias: ArrayShape) -> tuple[Sequence[int], int]:
        """The axes of the result along which a bias runs, and how many elements it lacks.

        They are the most minor in memory. XLA pads a product to a size that suits the device, and
        leaves its bias vector short; the columns past the bias are sliced off afterwards.
        """
        result = self.leaves[0]
        axes = major_to_minor(result)[max(result.rank - bias.rank, 0) :]
        wanted = math.prod(result.dimensions[axis] for axis in axes)
        missing = wanted - bias.element_count
        if missing < 0 or (missing and bias.rank != 1):
            raise self.misfit(f"needs {wanted} elements to add, but has {bias.element_count}")
        return axes, missing


@target("__cublas$lt$matmul$f8")
class ScaledGemm(Gemm):
    """The same for 8-bit floats, each matrix with a scalar that it is multiplied by.

    A result of 8 bits is multiplied by the last scalar, and saturates. A scalar result is the
    largest magnitude before that.
    """

    examples = (
        Example(
            'f32[1,1] custom-call(a, b, p, q), custom_call_target="__cublas$lt$matmul$f8", '
            f'backend_config={{"alpha_real":1,{_ROWS_BY_COLUMNS}}}',
            a=("f8e4m3fn", [[1, 2]]),
            b=("f8e4m3fn", [[3], [4]]),
            p=2,
            q=5,
            gives=[[110]],
            not_on_xla=ON_GPU,
        ),
    )

    def compute(self, machine: Machine, a: Array, b: Array, *rest: Array) -> list[Array]:
        scales = [wide(operand) for operand in rest if not operand.ndim]
        if len(scales) < 2:
            raise self.unsupported("scales that are not scalars")
        addends = [operand for operand in rest if operand.ndim]
        result, *more = self.finished(self.product(a, b) * scales[0] * scales[1], addends)
        if any(not leaf.rank for leaf in self.leaves[1:]):
            more.append(np.abs(result).max(initial=0))
        if type_info(dtype := dtype_of(self.leaves[0].element_type)).bits == 8:
            result = _saturated(result * (scales[-1] if len(scales) > 2 else 1), dtype)
        return [result, *more]


def _saturated(x: Array, dtype: np.dtype[Any]) -> Array:
    largest = float(float_info(dtype).max)
    return np.clip(x, -largest, largest)
