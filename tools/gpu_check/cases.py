"""The programs that the steps run, each with its results from NumPy."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import hlo_lab as hl

RATE = 0.5
BOUND = 64
INFINITY = np.asarray(np.inf, np.float32)


class Case(NamedTuple):
    name: str
    module: hl.Module
    inputs: list[np.ndarray]
    expected: list[np.ndarray]

    def require(self, outputs: Sequence[object]) -> None:
        """Raises unless these are NumPy's results, in shape and in value."""
        for found, expected in zip(outputs, self.expected, strict=True):
            assert np.shape(found) == np.shape(expected), (np.shape(found), np.shape(expected))
            np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5, equal_nan=False)


def _normal(*shapes: tuple[int, ...]) -> list[np.ndarray]:
    generator = np.random.default_rng(0)
    return [generator.normal(0, 0.3, shape).astype(np.float32) for shape in shapes]


def train(first, second, x, y, rate=RATE, precision="highest"):
    """One step of gradient descent for two layers: the loss, and the new weights."""

    def loss(first, second):
        hidden = jnp.tanh(jnp.dot(x, first, precision=precision))
        return jnp.mean((jnp.dot(hidden, second, precision=precision) - y) ** 2)

    value, gradients = jax.value_and_grad(loss, (0, 1))(first, second)
    return value, first - rate * gradients[0], second - rate * gradients[1]


def _train_in_numpy(first, second, x, y):
    hidden = np.tanh(x @ first)
    error = hidden @ second - y
    slope = 2 * error / error.size
    of_first, of_second = x.T @ (slope @ second.T * (1 - hidden**2)), hidden.T @ slope
    return [np.mean(error**2), first - RATE * of_first, second - RATE * of_second]


def training() -> Case:
    inputs = _normal((32, 64), (64, 16), (128, 32), (128, 16))
    expected = _train_in_numpy(*map(np.float64, inputs))
    return Case("training", hl.load(train, args=inputs), inputs, expected)


def dynamic(rows: int = 37, *, faulty: bool = False) -> Case:
    """Scores a bounded number of rows, and keeps the positive scores, largest first."""
    b = hl.Builder("positive_scores")
    x, weights = b.parameter(f"f32[<={BOUND},8]", name="x"), b.parameter("f32[8]", name="weights")
    scores = b.tanh(b.reduce(x * weights, 0, "add", [1]))
    inputs = _normal((rows, 8), (8,))
    if faulty:
        infinity = b.parameter("f32[]", name="infinity")
        scores *= _one_unless_simplified(infinity, lambda mask: b.convert(mask, "f32"))
        inputs.append(INFINITY)
    count = b.reduce(b.convert(scores > 0, "s32"), 0, "add", [0])
    kept = b.set_dimension_size(b.sort(scores, "GT", dimensions=0), count, 0)
    module = b.build([kept, b.reduce(kept, 0, "add", [0])])

    in_numpy = np.tanh(np.float64(inputs[0]) @ inputs[1])
    positive = np.sort(in_numpy[in_numpy > 0])[::-1]
    return Case("dynamic", module, inputs, [positive, positive.sum()])


def _one_unless_simplified(infinity, to_float):
    """A planted fault: 1 as written, and 2 on XLA.

    Infinity times a mask of 0 is NaN. The pass algsimp makes the product a select, which gives 0.
    """
    masked = infinity * to_float(infinity < 0)
    return 2 - to_float(masked != masked)


def faulty_training() -> Case:
    """The training step, with a rate that XLA gets wrong."""

    def faulty(first, second, x, y, infinity):
        return train(first, second, x, y, RATE * _one_unless_simplified(infinity, jnp.float32))

    case = training()
    inputs = [*case.inputs, INFINITY]
    return case._replace(module=hl.load(faulty, args=inputs), inputs=inputs)


def faulty_dynamic() -> Case:
    """The dynamic module, with scores that XLA gets wrong."""
    return dynamic(faulty=True)
