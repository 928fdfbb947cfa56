"""The limits on a difference: around bounds, ties, counts, overflows and very large outputs."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hlo_lab as hl
from hlo_lab.backends.noise import spread
from support.disagreements import giving

GPU = {"platform": "gpu", "device_kind": "NVIDIA H100"}


def normal(*shapes, seed=0, dtype=np.float32):
    random = np.random.default_rng(seed)
    return tuple(random.normal(size=shape).astype(dtype) for shape in shapes)


def judged(function, args, change, details=None):
    """The reference against a saved run whose one output `change` made from the right one."""
    run = hl.run(function, args=args, on="reference")
    other = giving(run, np.asarray(change(run.outputs[0]), run.outputs[0].dtype))
    other = replace(other, details=details or other.details)
    return hl.compare(run.module, on=["reference", other])


def with_element(x, at, value):
    changed = x.copy()
    changed[at] = value
    return changed


@pytest.mark.parametrize(
    ("function", "change"),
    [
        (lambda x, w: (x @ w / 5 > 0.1).sum(), lambda n: n * 2),
        (lambda x, w: jnp.round(x @ w * 4).astype(jnp.int16), lambda q: q + 50),
    ],
)
def test_a_count_in_doubt_may_move_only_by_little(function, change):
    args = normal((64, 24), (24, 24), dtype=jnp.bfloat16)
    wide = np.asarray(function(*(x.astype(np.float64) for x in args)))
    assert not judged(function, args, lambda _: wide).is_alarm
    assert judged(function, args, change).verdict == "mismatch"


def test_an_index_in_doubt_may_move_far():
    x = np.zeros(200, np.float32)
    x[[3, 4, 190]] = 7
    found = judged(
        lambda x: jnp.argmax(jnp.tanh(x / 9 + jnp.arange(200) * -1e-10)), (x,), lambda _: 190
    )
    assert found.verdict == "rounding"


def test_a_mask_does_not_excuse_the_other_elements():
    def masked(x, w):
        return jnp.where(jnp.arange(10) > 6, -1e9, x @ w)

    args = normal((32, 24), (24, 10), dtype=jnp.bfloat16)
    assert judged(masked, args, lambda y: with_element(y, (0, 0), -y[0, 0])).verdict == "mismatch"


def test_a_relu_may_be_just_past_its_bound():
    x, w = normal((8, 256), (256, 8))
    x[0] -= (x[0] @ w[:, 0] + 0.01) * w[:, 0] / (w[:, 0] @ w[:, 0])

    def verdict(value):
        def change(y):
            return with_element(y, (0, 0), value)

        return judged(lambda x, w: jax.nn.relu(x @ w), (x, w), change, GPU).verdict

    assert (verdict(0.002), verdict(0.5)) == ("equal", "mismatch")


def test_a_guard_does_not_hide_the_noise_of_what_is_exactly_zero():
    def distances(x):
        squares = (x * x).sum(1)
        return jnp.sqrt(jnp.maximum(squares[:, None] + squares - 2 * x @ x.T, 1e-12))

    (x,) = normal((64, 24))
    one_last_place = np.sqrt(np.spacing(2 * (x * x).sum(1)))
    found = judged(distances, (x,), lambda y: with_element(y, np.diag_indices(64), one_last_place))
    assert found.verdict == "rounding"


def test_the_gradient_of_a_maximum_may_be_shared_by_a_near_tie():
    x, w = normal((16, 8), (8, 4))
    w[:, 1] = w[:, 0]
    w[0, 1] += 1
    x[0] = w[:, 0]
    x[0, 0] = 1e-7 * 8
    x[0] *= 1.1
    scores = x.astype(np.float64) @ w
    shares = (scores >= scores.max(1, keepdims=True) - 1e-5).astype(np.float32)
    assert shares.sum(1).tolist() == [2] + [1] * 15
    gradient = x.T @ (shares / shares.sum(1, keepdims=True))
    function = jax.grad(lambda w, x: (x @ w).max(1).sum())
    assert judged(function, (w, x), lambda _: gradient).verdict == "rounding"


@pytest.mark.parametrize(("factor", "verdict"), [(1, "rounding"), (1.01, "mismatch")])
def test_a_gpu_may_truncate_to_tf32(factor, verdict):
    args = tuple(map(abs, normal((16, 64), (64, 16))))
    a, b = ((x.view(np.uint32) & 0xFFFFE000).view(np.float32) for x in args)
    assert judged(jnp.dot, args, lambda _: a @ b * factor, GPU).verdict == verdict


@pytest.mark.acceptance
@pytest.mark.parametrize(
    ("function", "rank"), [(jnp.linalg.det, 3), (jnp.linalg.slogdet, 3), (jnp.linalg.cholesky, 5)]
)
def test_a_singular_matrix_is_no_alarm(function, rank):
    module = hl.load(lambda a: function(a @ a.T / 3), args=normal((6, rank)))
    for seed in (3, 6, 15):
        found = hl.compare(module, args=normal((6, rank), seed=seed))
        assert not found.is_alarm, found


def test_a_program_that_overflows_where_the_other_does_not_is_a_mismatch():
    def naive(x):
        return jnp.exp(x) / jnp.exp(x).sum()

    x = np.float32([1, 2, 95])
    assert (
        hl.compare(naive, against=jax.nn.softmax, args=(x,), on="reference").verdict == "mismatch"
    )


def test_a_large_output_is_judged_in_pieces(monkeypatch):
    monkeypatch.setattr(spread, "_PIECE", 500)
    x, w = normal((64, 24), (24, 50))

    def function(x, w):
        return jnp.tanh(x @ w).T

    exact = np.tanh(x.astype(np.float64) @ w).T
    assert judged(function, (x, w), lambda _: exact).verdict == "equal"
    found = judged(function, (x, w), lambda _: with_element(exact, (49, 62), 1.01))
    assert (found.verdict, found.cells[0].error.mismatches) == ("mismatch", 1)
    assert found.cells[0].error.worst[0].position == (49, 62)


def test_a_distance_of_zero_may_pass_a_guard_that_no_sample_passed():
    def distances(x):
        squares = (x * x).sum(1)
        d = squares[:, None] + squares - 2 * x @ x.T
        return jnp.sqrt(jnp.where(d > 1e-12, d, 1e-12))

    for seed in range(6):
        x = np.random.default_rng(seed).normal(size=(32, 8)).astype(np.float32)
        c = hl.compare(distances, args=(x,))
        assert not c.is_alarm, c
