"""Batch normalisation."""

import math
from typing import Any

import numpy as np

from hlo_lab.ir.shapes import ArrayShape, Shape, TupleShape
from hlo_lab.ops.dynamic_dimensions import DynamicDimensions, Size, labels
from hlo_lab.ops.numerics import wide
from hlo_lab.ops.op import Example, Family, Op, Work, define
from hlo_lab.ops.phrases import sized
from hlo_lab.ops.rounding import Rounds
from hlo_lab.ops.rules import (
    FLOAT,
    array,
    others,
    require_axes,
    require_kind,
    require_same_dimensions,
    require_shape,
)
from hlo_lab.values.dtypes import Array


class _BatchNorm(Op):
    """The base of the batch-norm ops."""

    epsilon: float
    feature_index: int

    rounds = Rounds.COMPONENTWISE

    def _require(self, x: ArrayShape, *vectors: ArrayShape) -> ArrayShape:
        require_kind(x, FLOAT)
        require_axes([self.feature_index], x, "feature_index")
        for vector in vectors:
            require_kind(vector, FLOAT)
            wanted = array(vector.element_type, [x.dimensions[self.feature_index]])
            require_shape(vector, wanted, "each operand with one element for each feature")
        return vectors[0]

    def _axes(self, x: ArrayShape) -> tuple[list[Size], list[Size], list[Size]]:
        """Those of the operand, of a vector, and of a result that depends on the whole batch."""
        axes, feature = labels(x.rank), self.feature_index
        return axes, [axes[feature]], [y if n == feature else y.mixed() for n, y in enumerate(axes)]

    def _aligned(self, x: Array, *vectors: Array) -> list[Array]:
        sizes = [-1 if axis == self.feature_index else 1 for axis in range(x.ndim)]
        return [wide(x), *(wide(vector).reshape(sizes) for vector in vectors)]

    def _sum(self, x: Array) -> Array:
        return np.asarray(x.sum(tuple(others(x.ndim, [self.feature_index])), keepdims=True))

    def _mean(self, x: Array) -> Array:
        return self._sum(x) / math.prod(x.shape[n] for n in others(x.ndim, [self.feature_index]))

    def work(self) -> Work | None:
        """XLA counts it only once it has expanded it."""
        return None

    def features(self, name: str) -> str:
        along = sized([self.feature_index], self.operands[0])
        return f"each feature of {name} along {along}"


@define("batch-norm-inference", family=Family.REDUCTION)
class BatchNormInference(_BatchNorm):
    """Normalises each feature with a given mean and variance, then scales and shifts it."""

    examples = (
        Example(
            "f32[2,1] batch-norm-inference(x, scale, offset, mean, variance), "
            "epsilon=0, feature_index=1",
            x=[[1], [5]],
            scale=[2],
            offset=[10],
            mean=[3],
            variance=[4],
            gives=[[8], [12]],
        ),
    )

    def infer(
        self, x: ArrayShape, a: ArrayShape, b: ArrayShape, c: ArrayShape, d: ArrayShape
    ) -> Shape:
        self._require(x, a, b, c, d)
        return x

    def dynamic_dimensions(self, x: ArrayShape, *vectors: ArrayShape) -> DynamicDimensions:
        axes, vector, _ = self._axes(x)
        return DynamicDimensions([axes, *[vector] * 4], [axes])

    def evaluate(self, *arrays: Array) -> Any:
        x, scale, offset, mean, variance = self._aligned(*arrays)
        return (x - mean) / np.sqrt(variance + self.epsilon) * scale + offset

    def describe(self, x: str, scale: str, offset: str, mean: str, variance: str) -> str:
        formula = f"({x} - {mean}) / sqrt({variance} + {self.epsilon:g}) × {scale} + {offset}"
        return f"Computes {formula}, for {self.features(x)}."


@define("batch-norm-training", family=Family.REDUCTION)
class BatchNormTraining(_BatchNorm):
    """Normalises each feature with the batch's own mean and variance, and returns those too."""

    examples = (
        Example(
            "(f32[2,1], f32[1], f32[1]) batch-norm-training(x, scale, offset), "
            "epsilon=0, feature_index=1",
            x=[[1], [5]],
            scale=[2],
            offset=[10],
            gives=([[8], [12]], [3], [4]),
        ),
    )

    def infer(self, x: ArrayShape, scale: ArrayShape, offset: ArrayShape) -> Shape:
        vector = self._require(x, scale, offset)
        return TupleShape((x, vector, vector))

    def dynamic_dimensions(self, x: ArrayShape, *vectors: ArrayShape) -> DynamicDimensions:
        axes, vector, mixed = self._axes(x)
        return DynamicDimensions([axes, vector, vector], [mixed, vector, vector])

    def evaluate(self, *arrays: Array) -> Any:
        x, scale, offset = self._aligned(*arrays)
        mean = self._mean(x)
        variance = self._mean((x - mean) ** 2)
        result = (x - mean) / np.sqrt(variance + self.epsilon) * scale + offset
        return result, mean.reshape(-1), variance.reshape(-1)

    def describe(self, x: str, scale: str, offset: str) -> str:
        return f"Brings {self.features(x)} to mean 0 and variance 1, times {scale}, plus {offset}."


@define("batch-norm-grad", family=Family.REDUCTION)
class BatchNormGrad(_BatchNorm):
    """The gradients of `batch-norm-training` for its operand, scale and offset."""

    examples = (
        Example(
            "(f32[3,1], f32[1], f32[1]) batch-norm-grad(x, scale, mean, variance, gradient), "
            "epsilon=0, feature_index=1",
            x=[[1], [3], [5]],
            scale=[2],
            mean=[3],
            variance=[4],
            gradient=[[3], [0], [0]],
            gives=([[1], [-1], [0]], [-3], [3]),
        ),
    )

    def infer(
        self, x: ArrayShape, a: ArrayShape, b: ArrayShape, c: ArrayShape, gradient: ArrayShape
    ) -> Shape:
        vector = self._require(x, a, b, c)
        require_kind(gradient, FLOAT)
        require_same_dimensions(x, gradient)
        return TupleShape((x, vector, vector))

    def dynamic_dimensions(self, x: ArrayShape, *rest: ArrayShape) -> DynamicDimensions:
        axes, vector, mixed = self._axes(x)
        return DynamicDimensions([axes, *[vector] * 3, axes], [mixed, vector, vector])

    def evaluate(self, *arrays: Array) -> Any:
        (x, scale, mean, variance), gradient = self._aligned(*arrays[:4]), wide(arrays[4])
        deviation = np.sqrt(variance + self.epsilon)
        normal = (x - mean) / deviation
        centred = gradient - self._mean(gradient) - normal * self._mean(gradient * normal)
        sums = (self._sum(terms).reshape(-1) for terms in (gradient * normal, gradient))
        return scale / deviation * centred, *sums

    def describe(self, x: str, *rest: str) -> str:
        return f"Takes the gradient {rest[-1]} back through the normalising of {self.features(x)}."
