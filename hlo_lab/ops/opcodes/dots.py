"""Products of matrices: in any number of dimensions, split into groups, or scaled in blocks."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from hlo_lab.ir.attributes import Ints, braced, fields, integer
from hlo_lab.ir.shapes import ELEMENT_TYPES, UNBOUNDED, ArrayShape, Shape
from hlo_lab.ir.wording import count
from hlo_lab.ops.dynamic_dimensions import DynamicDimensions, Size, label
from hlo_lab.ops.faults import Invalid, Unsupported
from hlo_lab.ops.numerics import converted, converted_to, wide_type
from hlo_lab.ops.op import Example, Family, Machine, Op, Work, define
from hlo_lab.ops.phrases import amount, numbered, sentences, series, sized
from hlo_lab.ops.rounding import Rounds
from hlo_lab.ops.rules import (
    INTEGER,
    array,
    fits,
    others,
    require_axes,
    require_kind,
    require_one_axis,
    shown,
)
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
    """The base of `dot`, and of its ragged and scaled forms."""

    lhs_batch_dims: Ints = ()
    rhs_batch_dims: Ints = ()
    lhs_contracting_dims: Ints = ()
    rhs_contracting_dims: Ints = ()
    rounds = Rounds.EACH_TERM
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

    def dynamic_dimensions(self, x: ArrayShape, y: ArrayShape, *rest: Any) -> DynamicDimensions:
        """Any scales are read at their bounds, and the kernel takes the part that it needs."""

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

    def evaluate(self, x: Array, y: Array) -> Array:
        return self.product(x, y)


_ROWS_BY_COLUMNS = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"


@define("ragged-dot", family=Family.ALGEBRA)
class RaggedDot(Contraction):
    """A `dot` in which the third operand splits one dimension of the left one into groups.

    If that is a contracting dimension, each group has its own sum, along a new first dimension of
    the result. If it is a batch dimension, the groups change nothing. Otherwise each group meets
    its own slice of `rhs_group_dims`, and what is in no group gives 0.
    """

    lhs_ragged_dims: Ints
    rhs_group_dims: Ints = ()
    examples = (
        Example(
            "f32[3,1] ragged-dot(x, y, sizes), lhs_contracting_dims={1}, rhs_contracting_dims={1}, "
            "lhs_ragged_dims={0}, rhs_group_dims={0}",
            x=[[1], [2], [3]],
            y=[[[10]], [[100]]],
            sizes=("s32", [2, 1]),
            gives=[[10], [20], [300]],
            not_on_xla="XLA has no kernel for it on CPU. The result is that of jax.lax.ragged_dot.",
        ),
    )

    def free(self, side: int, rank: int) -> list[int]:
        return [n for n in super().free(side, rank) if not side or n not in self.rhs_group_dims]

    def infer(self, x: ArrayShape, y: ArrayShape, sizes: ArrayShape) -> Shape:
        ragged = require_one_axis(self.lhs_ragged_dims, x, "lhs_ragged_dims")
        require_kind(sizes, INTEGER, "group sizes")
        product = self.product_shape(x, y)
        leading = [x.dimensions[axis] for axis in self.leading_axes(x.rank)]
        if sizes.rank not in (1, len(leading) + 1) or not all(
            map(fits, leading, sizes.dimensions[:-1])
        ):
            wanted = f"a vector of group sizes, or one for each place in {leading}"
            raise Invalid(f"needs {wanted}, but has {shown(sizes)}")
        groups = sizes.dimensions[-1]
        if ragged in self.free(0, x.rank):
            self._require_groups(y, groups)
        elif self.rhs_group_dims:
            wanted = "no rhs_group_dims where a batch or contracting dimension is ragged"
            raise Invalid(
                f"needs {wanted}, but has {braced(self.rhs_group_dims)}", "rhs_group_dims"
            )
        if ragged in self.lhs_contracting_dims:
            return array(product.element_type, (groups, *product.dimensions))
        return product

    def _require_groups(self, y: ArrayShape, groups: int) -> None:
        axis = require_one_axis(self.rhs_group_dims, y, "rhs_group_dims")
        if axis in self.rhs_batch_dims + self.rhs_contracting_dims:
            message = f"has {axis} in rhs_group_dims, and as a batch or contracting dimension too"
            raise Invalid(message, at="rhs_group_dims")
        if not fits(y.dimensions[axis], groups):
            found = f"dimension {axis} of {shown(y)} has {y.dimensions[axis]}"
            raise Invalid(f"has sizes for {groups} groups, but {found}", at="rhs_group_dims")

    def leading_axes(self, rank: int) -> list[int]:
        """The axes of the left operand along which the group sizes may differ."""
        (ragged,) = self.lhs_ragged_dims
        is_summed = ragged in self.lhs_contracting_dims
        order = [
            *self.lhs_batch_dims,
            *(self.lhs_contracting_dims if is_summed else self.free(0, rank)),
        ]
        return order[: order.index(ragged)]

    def dynamic_dimensions(self, x: ArrayShape, y: ArrayShape, *rest: Any) -> DynamicDimensions:
        (sizes,) = rest
        product = super().dynamic_dimensions(x, y)
        (left, right), (result,) = product.operands, product.results
        right = [None if axis in self.rhs_group_dims else z for axis, z in enumerate(right)]
        leading = [left[axis] for axis in self.leading_axes(x.rank)][: sizes.rank - 1]
        is_summed = self.lhs_ragged_dims[0] in self.lhs_contracting_dims
        return DynamicDimensions([left, right, leading], [[None, *result] if is_summed else result])

    def evaluate(self, machine: Machine, x: Array, y: Array, sizes: Array) -> Array:
        (ragged,) = self.lhs_ragged_dims
        if ragged in self.lhs_batch_dims:
            return self.product(x, y)
        x, y = factors(self.result.element_type, x, y)
        result = np.zeros(self.result.dimensions, x.dtype)
        leading = self.leading_axes(x.ndim)
        for group, run, inside in _groups(sizes, x.shape[ragged], len(leading)):
            machine.tick()
            if ragged in self.lhs_contracting_dims:
                on_left = [*leading, ragged]
                on_right = [*self.rhs_batch_dims, *self.rhs_contracting_dims][: len(on_left)]
                parts = _masked(x, on_left, run, inside), _masked(y, on_right, run, inside)
                result[group] = contract(*parts, self.batch, self.contracting)
                continue
            place = (*[slice(None)] * len(leading), run)
            part = _cut(x, ragged, run), _cut(y, self.rhs_group_dims[0], slice(group, group + 1))
            product = contract(*part, self.batch, self.contracting).reshape(result[place].shape)
            real = _masked(product, range(inside.ndim), slice(None), inside)
            result[place] += real.astype(result.dtype)
        return result

    def describe(self, x: str, y: str, sizes: str) -> str:
        groups = count(self.operands[2].dimensions[-1], "group")
        split = sized(self.lhs_ragged_dims, self.operands[0])
        return f"Splits {split} of {x} into {groups}, by {sizes}. {super().describe(x, y)}"


def _groups(sizes: Array, length: int, rank: int) -> Iterator[tuple[int, slice, Array]]:
    """For each group, a run of the ragged axis that holds it, and its own places there."""
    sizes = converted_to(sizes, "s64").reshape((1,) * (rank + 1 - sizes.ndim) + sizes.shape)
    ends = np.cumsum(sizes, -1)
    for group in range(sizes.shape[-1] if sizes.size else 0):
        start, end = (np.clip(z[..., group, None], 0, length) for z in (ends - sizes, ends))
        places = np.arange(start.min(), end.max())
        yield group, slice(start.min(), end.max()), (start <= places) & (places < end)


def _cut(x: Array, axis: int, run: slice) -> Array:
    return x[*[slice(None)] * axis, run]


def _masked(x: Array, axes: Sequence[int], run: slice, inside: Array) -> Array:
    """`inside` lies along `axes`, of which the last is cut to the run."""
    inside = inside.reshape(inside.shape + (1,) * (x.ndim - inside.ndim))
    return np.where(np.moveaxis(inside, range(len(axes)), axes), _cut(x, axes[-1], run), 0)


class _Scaled(Contraction):
    """A dot whose operands are scaled in blocks."""

    def require_scale(self, scale: ArrayShape, x: ArrayShape) -> None:
        if not scale.rank:
            return
        pairs = zip(x.dimensions, scale.dimensions, strict=False)
        divides = all(fits(a, b) or (b and not a % b) for a, b in pairs)
        if scale.rank != x.rank or not divides:
            wanted = f"a scale whose dimensions divide those of {shown(x)}"
            raise Invalid(f"needs {wanted}, but has {shown(scale)}")

    def blocks(self, side: int, scale: Array) -> list[int]:
        pairs = zip(self.operands[side].dimensions, scale.shape, strict=False)
        return [size // max(count, 1) for size, count in pairs]

    def scaled(self, side: int, x: Array, scale: Array) -> Array:
        pairs = zip(x.shape, self.blocks(side, scale), strict=False)
        scale = scale[np.ix_(*(np.arange(size) // block for size, block in pairs))]
        return np.asarray(converted_to(x, "f64") * converted_to(scale, "f64"))


@define("scaled-dot", family=Family.ALGEBRA)
class ScaledDot(_Scaled):
    """A `dot` of two operands that are first multiplied by the third and the fourth. Each element
    of a scale serves one block of its operand, and all the blocks are of one size."""

    examples = (
        Example(
            f"f32[1,1] scaled-dot(x, y, p, q), {_ROWS_BY_COLUMNS}",
            x=("f8e4m3fn", [[1, 2, 3, 4]]),
            y=("f8e4m3fn", [[1], [1], [1], [1]]),
            p=("f8e8m0fnu", [[1, 4]]),
            q=("f8e8m0fnu", [[2]]),
            gives=[[62]],
            not_on_xla="XLA has no kernel for it on CPU. The result is that of jax.lax.scaled_dot.",
        ),
    )

    def infer(self, x: ArrayShape, y: ArrayShape, p: ArrayShape, q: ArrayShape) -> Shape:
        self.require_scale(p, x)
        self.require_scale(q, y)
        return self.product_shape(x, y)

    def evaluate(self, x: Array, y: Array, p: Array, q: Array) -> Array:
        return self.product(self.scaled(0, x, p), self.scaled(1, y, q))

    def describe(self, x: str, y: str, p: str, q: str) -> str:
        return f"Scales blocks of {x} by {p}, and of {y} by {q}. {super().describe(x, y)}"


@dataclass(frozen=True)
class Sides:
    """A config attribute of `dot-general`: lists of numbers by name, for each operand."""

    sides: tuple[dict[str, Ints], ...] = ({}, {})

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads a config such as `{lhs={scale_idx=2 strides=1x32} rhs={…}}`."""
        parts = dict(re.findall(r"\b(lhs|rhs)=\{([^{}]*)\}", text))
        try:
            entries = [fields(parts.get(side, "")).items() for side in ("lhs", "rhs")]
            return cls(tuple({k: tuple(map(integer, v.split("x"))) for k, v in x} for x in entries))
        except ValueError:
            raise ValueError("numbers for each side, as in {lhs={scale_idx=2}}") from None


@define("dot-general", family=Family.ALGEBRA)
class DotGeneral(_Scaled):
    """A `dot` whose further operands hold the scales of blocks, or say where the elements of a
    sparse operand belong. The two configs give their numbers.

    XLA's own evaluator refuses it. The reference computes plain scales, as `scaled-dot` has them.
    """

    block_scaling_config: Sides = Sides()
    sparsity_config: Sides = Sides()
    examples = (
        Example(
            f"f32[1,1] dot-general(x, y, p), {_ROWS_BY_COLUMNS}, "
            "block_scaling_config={lhs={scale_idx=2 strides=1x2 steps=1x1}}",
            x=[[1, 2, 3, 4]],
            y=[[1], [1], [1], [1]],
            p=[[1, 10]],
            gives=[[73]],
            not_on_xla="XLA has no kernel for it on CPU. The result is that of a scaled-dot.",
        ),
    )

    def infer(self, x: ArrayShape, y: ArrayShape, *rest: ArrayShape) -> Shape:
        for key in ("block_scaling_config", "sparsity_config"):
            for side in getattr(self, key).sides:
                for name, (number, *_) in side.items():
                    if name.endswith("idx") and not 2 <= number < len(self.operands):
                        wanted = f"one of its {len(rest)} further operands, which start at 2"
                        raise Invalid(f"needs {name} to be {wanted}, but has {number}", at=key)
        return self.product_shape(*map(_dense, (x, y), self.sparsity_config.sides))

    def evaluate(self, x: Array, y: Array, *rest: Array) -> Array:
        if any(self.sparsity_config.sides):
            raise Unsupported("has a sparse operand, whose indices XLA has not documented")
        x, y = self._restored(0, x, rest), self._restored(1, y, rest)
        if sum("scale_idx" in side for side in self.block_scaling_config.sides) < len(rest):
            raise Unsupported("has operands beyond plain scales, which XLA has not documented")
        return self.product(x, y)

    def _restored(self, side: int, x: Array, rest: Sequence[Array]) -> Array:
        config = self.block_scaling_config.sides[side]
        if "scale_idx" not in config:
            return x
        (number, *_) = config["scale_idx"]
        self.require_scale(self.operands[number], self.operands[side])
        blocks = tuple(self.blocks(side, scale := rest[number - 2]))
        plain = {"strides": blocks, "block_sizes": blocks, "steps": (1,) * len(blocks)}
        for name, value in config.items():
            if name != "scale_idx" and value != plain.get(name):
                found = f"{name}={'x'.join(map(str, value))}"
                raise Unsupported(f"scales blocks with {found}, which XLA has not documented")
        return self.scaled(side, x, scale)

    def describe(self, x: str, y: str, *rest: str) -> str:
        inner = "" if "sparsity_config" in self.attributes else super().describe(x, y)
        return sentences(f"Multiplies {x} and {y}, as restored by {series(rest)}.", inner)


def _dense(x: ArrayShape, sparsity: dict[str, Ints]) -> ArrayShape:
    """`sparsity=2x4` keeps two elements of each four."""
    if not sparsity:
        return x
    axis = require_one_axis(sparsity.get("dimension", (0,)), x, "sparsity_config")
    if len(ratio := sparsity.get("sparsity", ())) != 2 or min(ratio) < 1:
        raise Invalid("needs a ratio such as sparsity=1x4", at="sparsity_config")
    sizes = list(x.dimensions)
    if sizes[axis] != UNBOUNDED:
        sizes[axis] = sizes[axis] * ratio[1] // ratio[0]
    return replace(x, dimensions=tuple(sizes))
