"""Convolution."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from hlo_lab.ir.attributes import Ints
from hlo_lab.ir.shapes import UNBOUNDED, ArrayShape, Shape
from hlo_lab.ops.dynamic_dimensions import DynamicDimensions, Size, label, labels
from hlo_lab.ops.faults import Invalid, Unsupported
from hlo_lab.ops.op import Example, Family, Machine, Op, Work, define
from hlo_lab.ops.opcodes.dots import contract, factors, product_type
from hlo_lab.ops.phrases import amount, sentences, sized, sliding
from hlo_lab.ops.rounding import Rounds
from hlo_lab.ops.rules import array, fits, shown
from hlo_lab.ops.windows import Span, Window, windows
from hlo_lab.values.dtypes import Array

# How many elements of windows are copied out at a time.
_BATCH = 2**22


@dataclass(frozen=True)
class DimLabels:
    """The `dim_labels=` attribute.

    `b01f_01io->b01f`. Each part has the axes of b and f, or o and i, then the spatial ones.
    """

    input: Ints
    kernel: Ints
    output: Ints

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads labels such as `b01f_01io->b01f`."""
        parts = re.split("_|->", text)
        digits = "0123456789"[: len(parts[0]) - 2]
        orders = [letters + digits for letters in ("bf", "oi", "bf")]
        if [sorted(part) for part in parts] != [sorted(order) for order in orders]:
            raise ValueError("labels such as b01f_01io->b01f, with each once in each part")
        return cls(
            *(tuple(map(part.index, order)) for part, order in zip(parts, orders, strict=True))
        )


def placed(entries: Sequence[Any], axes: Ints) -> list[Any]:
    """Reorders entries, so that entry i is at `axes[i]`."""
    return [entries[axes.index(axis)] for axis in range(len(axes))]


@define("convolution", family=Family.ALGEBRA)
class Convolution(Op):
    """Slides a kernel over an input, and sums the products at each position.

    `dim_labels` names the dimensions of input, kernel and result: b is the batch, f the features,
    i and o the kernel's input and output features, and the digits are spatial. The kernel is not
    flipped. With groups, each share of the output features sees one share of the input.
    """

    dim_labels: DimLabels
    window: Window = Window()
    feature_group_count: int = 1
    batch_group_count: int = 1
    rounds = Rounds.EACH_TERM
    examples: ClassVar[Sequence[Example]] = (
        Example(
            "f32[1,1,3] convolution(x, kernel), window={size=2}, dim_labels=bf0_oi0->bf0",
            x=[[[1, 2, 3, 4]]],
            kernel=[[[10, 1]]],
            gives=[[[12, 23, 34]]],
        ),
    )
    is_product = True

    def infer(self, x: ArrayShape, kernel: ArrayShape, *scales: ArrayShape) -> Shape:
        if scales and not {"sparsity_config", "block_scaling_config"} & set(self.attributes):
            raise Invalid(f"has {2 + len(scales)} operands; convolution takes 2 operands")
        if "sparsity_config" in self.attributes:
            return self.result
        rank = len(self.dim_labels.input)
        if not x.rank == kernel.rank == rank:
            found = f"{shown(x)} and {shown(kernel)}"
            raise Invalid(f"has labels for rank {rank}, but its operands are {found}", "dim_labels")
        batch, features, *space = (x.dimensions[axis] for axis in self.dim_labels.input)
        outputs, inputs, *taps = (kernel.dimensions[axis] for axis in self.dim_labels.kernel)
        self._require_groups(batch, features, inputs, outputs)
        counts = self.window.counts(space)
        if not all(map(fits, sizes := [span.size for span in self.window.spans], taps)):
            found = f"the kernel {shown(kernel)} has the spatial sizes {taps}"
            raise Invalid(f"has a window of sizes {sizes}, but {found}", at="window")
        sizes = [batch // self.batch_group_count, outputs, *counts]
        return array(product_type(self, x, kernel), placed(sizes, self.dim_labels.output))

    def _require_groups(self, batch: int, features: int, inputs: int, outputs: int) -> None:
        for key, shared in (("feature_group_count", features), ("batch_group_count", batch)):
            if (groups := getattr(self, key)) < 1:
                raise Invalid(f"needs {key} of at least 1, but has {groups}", at=key)
            for size, what in ((shared, key.partition("_")[0]), (outputs, "output feature")):
                if size % groups and size != UNBOUNDED:
                    raise Invalid(f"cannot split a {what} size of {size} into {groups} groups", key)
        if min(self.feature_group_count, self.batch_group_count) > 1:
            raise Invalid("may group features or the batch, but not both", "batch_group_count")
        if not fits(inputs, wanted := features // self.feature_group_count):
            raise Invalid(f"needs a kernel of {wanted} input features, but has one of {inputs}")

    def dynamic_dimensions(
        self, x: ArrayShape, kernel: ArrayShape, *scales: ArrayShape
    ) -> DynamicDimensions:
        batch, features, *space = labels(x.rank)
        is_whole = self.feature_group_count == 1
        outputs = label("outputs") if is_whole and self.batch_group_count == 1 else None
        on_x = [batch if self.batch_group_count == 1 else None, features if is_whole else None]
        counts: list[Size] = list(map(Span.real_count, self.window.spans, space))
        return DynamicDimensions(
            [
                placed([*on_x, *space], self.dim_labels.input),
                placed([outputs, on_x[1], *labels(len(space), "tap")], self.dim_labels.kernel),
            ],
            [placed([on_x[0], outputs, *counts], self.dim_labels.output)],
        )

    def evaluate(self, machine: Machine, x: Array, kernel: Array, *scales: Array) -> Array:
        if scales or "sparsity_config" in self.attributes:
            raise Unsupported("has sparse or block-scaled operands, which XLA has not documented")
        return self.convolve(machine, *factors(self.result.element_type, x, kernel))

    def convolve(self, machine: Machine, x: Array, kernel: Array) -> Array:
        spans = self.window.spans
        x, kernel = x.transpose(self.dim_labels.input), kernel.transpose(self.dim_labels.kernel)
        # The taps that a dynamic kernel lacks are 0.
        missing = [
            (0, span.size - size) for span, size in zip(spans, kernel.shape[2:], strict=True)
        ]
        kernel = np.pad(kernel, [(0, 0), (0, 0), *missing])
        kernel = np.flip(kernel, tuple(2 + n for n, span in enumerate(spans) if span.is_reversed))
        groups = self.feature_group_count * self.batch_group_count
        (outputs, inputs, *taps), space = kernel.shape, x.shape[2:]
        batch = len(x) // self.batch_group_count
        if self.batch_group_count > 1:
            x = x.reshape(groups, batch, inputs, *space).swapaxes(0, 1)
        view = windows(x.reshape(batch, groups, inputs, *space), [Span()] * 3 + [*spans], 0)
        counts = view.shape[3 : 3 + len(spans)]
        # The axes are now: batch, group, input feature, the positions, then the taps.
        view = view.squeeze(tuple(range(3 + len(spans), 6 + len(spans))))
        kernel = kernel.reshape(groups, outputs // groups, inputs, *taps)
        total = _sum_of_products(machine, view, kernel)
        result = np.moveaxis(total, (0, -1), (1, 2)).reshape(batch, outputs, *counts)
        return result.transpose(placed(range(result.ndim), self.dim_labels.output))

    def work(self) -> Work:
        """Products with padding are left out."""
        x, kernel = self.operands[:2]
        batch, features, *space = (x.dimensions[axis] for axis in self.dim_labels.input)
        taps = math.prod(map(Span.real_taps, self.window.spans, space))
        pairs = features // self.feature_group_count * kernel.dimensions[self.dim_labels.kernel[0]]
        return Work(2 * (batch // self.batch_group_count) * pairs * taps)

    def describe(self, x: str, kernel: str, *scales: str) -> str:
        if "sparsity_config" in self.attributes:
            return f"Convolves {x} with {kernel}, one of which is stored sparsely."
        shape, weights = self.operands[:2]
        batch, features, *space = self.dim_labels.input
        outputs, inputs, *_ = self.dim_labels.kernel
        groups = max(self.feature_group_count, self.batch_group_count)
        grouped = "features are" if self.feature_group_count > 1 else "batch is"
        return sentences(
            f"Slides {kernel} over {sized(space, shape)} of {x}: {sliding(self.window)}."
            if space
            else f"Multiplies {x} by {kernel}, as a matrix product does.",
            f"The batch is {sized([batch], shape)}, and the features {sized([features], shape)}.",
            f"Each position gives {amount(weights, 'feature', [outputs])}, each a sum of "
            f"{amount(weights, 'product', [inputs, *self.dim_labels.kernel[2:]])}.",
            groups > 1 and f"The {grouped} split into {groups} groups, with a kernel for each.",
        )


def _sum_of_products(machine: Machine, view: Array, kernel: Array) -> Array:
    """Returns axes of group, batch, the positions, then output feature."""
    machine.tick()
    rank = kernel.ndim - 3
    taps = kernel.shape[3:]
    if view.size <= _BATCH or math.prod(taps) == 1:
        summed = (2, *range(3 + rank, view.ndim)), tuple(range(2, kernel.ndim))
        return contract(view, kernel, ((1,), (0,)), summed)
    longest = taps.index(max(taps))
    splits = np.array_split(view, 2, 3 + rank + longest), np.array_split(kernel, 2, 3 + longest)
    first, second = (_sum_of_products(machine, *pair) for pair in zip(*splits, strict=True))
    return np.asarray(first + second)
