"""Generated inputs suit their use. A trace reports each index out of range, and each NaN."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import hlo_lab as hl
from support import entry

SEEDS = range(6)


def floats(*sizes):
    return jax.ShapeDtypeStruct(sizes, "float32")


def integers(*sizes):
    return jax.ShapeDtypeStruct(sizes, "int32")


def counting(goes_on, step):
    return lambda i, n, k: lax.while_loop(lambda i: goes_on(i, n), lambda i: step(i, k), i)


INDEXED = {
    "row": (lambda x, i: x[i], floats(2, 3), integers(9)),
    "from one": (lambda x, i: x[i - 1], floats(2, 3), integers(9)),
    "pairs": (lambda x, i, j: x[i, j], floats(2, 300), integers(9), integers(9)),
    "two tables": (lambda x, y, i: (x[i], y[i]), floats(300), floats(2), integers(9)),
    "strided": (lambda x, i: lax.dynamic_slice(x, [2 * i + 1], [2]), floats(5), integers()),
    "update": (lambda x, i: lax.dynamic_update_slice(x, x[:3], [i]), floats(4), integers()),
    "scatter": (lambda x, i: x.at[i].add(1), floats(2, 2), integers(9)),
    "scanned": (lambda x, i: lax.map(lambda n: x[n], i), floats(2), integers(9)),
    "limit": (lambda x, n: lax.fori_loop(0, n, lambda i, y: y + x[i], 0.0), floats(2), integers()),
    "root": (lambda x, eps: lax.rsqrt(jnp.mean(x * x) / 99 + eps), floats(4), floats()),
    "logarithm": (lambda x: jnp.log(x * 2), floats(9)),
    "cholesky": (jnp.linalg.cholesky, floats(2, 3, 3)),
}
WHOLE, REAL = [integers()] * 3, [floats()] * 3
LOOPS = {
    "up to": (counting(lambda i, n: i != n, lambda i, k: i + 1), *WHOLE),
    "down to": (counting(lambda i, n: i != n, lambda i, k: i - 1), *WHOLE),
    "by threes": (counting(lambda i, n: n != i, lambda i, k: i + 3), *WHOLE),
    "to a constant": (counting(lambda i, n: i != 10**9, lambda i, k: i + 7), *WHOLE),
    "by a step": (counting(lambda i, n: i < n, lambda i, k: i + k), *WHOLE),
    "by a real step": (counting(lambda i, n: i <= n, lambda i, k: i + k), *REAL),
    "doubling": (counting(lambda i, n: i < 100 * n, lambda i, k: i * 2), *REAL),
    "to a tolerance": (counting(lambda i, n: abs(i) > n, lambda i, k: i / 2), *REAL),
}


def forms(function, *shapes):
    lowered = jax.jit(function, keep_unused=True).lower(*shapes)
    return hl.load(lowered), hl.load(lowered.compile())


@pytest.mark.parametrize("name", INDEXED)
def test_no_index_is_out_of_bounds_and_no_nan_appears(name):
    for module in forms(*INDEXED[name]):
        for seed in SEEDS:
            trace = hl.trace(module, seed=seed)
            assert [x.code for x in trace.findings if x.code != "trace.nan"] == []
            assert all(np.isfinite(output).all() for output in trace.outputs)


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_ends(name):
    for module in forms(*LOOPS[name]):
        for seed in SEEDS:
            hl.run(module, seed=seed, on=hl.Reference(max_steps=300))


def test_indices_cover_their_range_and_do_not_repeat():
    before, after = forms(lambda x, i: x[i], floats(1000), integers(50))
    _, indices = (run := hl.run(before, on="reference")).inputs
    assert len(set(indices.tolist())) == 50
    assert 0 <= indices.min() < 500 < indices.max() < 1000
    assert "suit their use" in run.notes[0]
    np.testing.assert_array_equal(hl.run(after).inputs[1], indices)


def test_a_size_is_within_its_bound_and_that_of_its_like():
    text = entry(
        "x = f32[2] parameter(0)",
        "n = s32[] parameter(1)",
        "other = f32[<=2] parameter(2)",
        "cut = f32[<=2] set-dimension-size(x, n), dimensions={0}",
        "ROOT y = f32[<=2] add(cut, other)",
    )
    assert {len(hl.run(text, seed=seed).outputs[0]) for seed in SEEDS} == {1, 2}


def test_an_invented_constant_suits_its_use_too():
    text = entry(
        "x = s32[12] parameter(0)",
        "c = s32[12] constant({...})",
        "ROOT y = s32[12] remainder(c, c)",
    )
    assert not hl.run(text, constants="random").outputs[0].any()


def test_calls_that_multiply_do_not_take_for_ever():
    callees = "c0 {\n p = f32[] parameter(0)\n ROOT r = f32[] sqrt(p)\n}\n" + "".join(
        f"c{n + 1} {{\n p = f32[] parameter(0)\n q = f32[] call(p), to_apply=c{n}\n"
        f" ROOT r = f32[] call(q), to_apply=c{n}\n}}\n"
        for n in range(60)
    )
    text = entry("x = f32[] parameter(0)", "y = f32[] call(x), to_apply=c60", before=callees)
    with pytest.raises(hl.BackendError, match="steps"):
        hl.run(text, on=hl.Reference(max_steps=100))


@pytest.mark.parametrize(
    "passage",
    ["add-dependency(i, token[] after-all())", 'custom-call(i), custom_call_target="Sharding"'],
)
def test_an_index_is_constrained_through_an_identity(passage):
    text = entry(
        "i = s32[] parameter(0)",
        f"j = s32[] {passage}",
        "y = f32[3] dynamic-slice(f32[3] parameter(1), j), dynamic_slice_sizes={3}",
    )
    # A slice of the whole array can start only at 0.
    assert [hl.run(text, on="reference", seed=n).inputs[0] for n in range(8)] == [0] * 8
