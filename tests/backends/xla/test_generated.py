"""Generated inputs suit their use. A trace reports each index out of range, and each NaN."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import hlo_lab as hl
from support import SUM, entry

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


def halves(*sizes):
    return jax.ShapeDtypeStruct(sizes, "float16")


def adam(gradient, moment, step, decay):
    moment = decay * moment + (1 - decay) * gradient**2
    return gradient / (jnp.sqrt(moment / (1 - decay**step)) + 1e-8)


def recurrence(combine):
    return lambda a, x: lax.scan(lambda h, x: (combine(a, h) + x, None), x[0], x)[0]


def deep(x, *weights):
    for w in weights:
        x = jnp.maximum(x @ w, 0)
    return x


MANY = floats(99)
DOMAINS = {
    "adam": (adam, MANY, MANY, floats(), floats()),
    "centred moment": (lambda nu, mu: lax.rsqrt(0.9 * nu - mu**2), MANY, MANY),
    "probability": (lambda p: jnp.log(p) + jnp.log(1 - p), MANY),
    "negated": (lambda x: jnp.sqrt(-3 - x), MANY),
    "inverse cosines": (lambda x, y: jnp.arccos(x) + jnp.arccosh(y), MANY, MANY),
    "quantile": (jax.scipy.special.ndtri, MANY),
    "roots": (lambda a, b, c: (jnp.sqrt(b * b - 4 * a * c) - b) / (2 * a), MANY, MANY, MANY),
    "power": (jnp.power, MANY, MANY),
    "quotient": (jnp.divide, halves(9999), halves(9999)),
    "exponential": (lambda x: jnp.exp(10 * x) / 99, halves(99)),
    "triangular": (jax.scipy.linalg.solve_triangular, floats(99, 99), MANY),
    "conjugate gradients": (
        lambda a, b: jax.scipy.sparse.linalg.cg(a, b)[0],
        floats(9, 9),
        floats(9),
    ),
    "long product": (jnp.prod, floats(900)),
    "decay": (recurrence(jnp.multiply), floats(9), floats(99, 9)),
    "recurrent matrix": (recurrence(jnp.matmul), floats(8, 8), floats(99, 8)),
    "deep": (deep, *[halves(64, 64)] * 9),
}


@pytest.mark.parametrize("name", DOMAINS)
def test_a_result_is_neither_huge_nor_vanishing(name):
    function, *shapes = DOMAINS[name]
    module = hl.load(jax.jit(function).lower(*shapes))
    for seed in range(3):
        (output,) = hl.run(module, on="reference", seed=seed).outputs
        assert 1e-3 < np.abs(output).max() < 1e3


def test_what_is_in_its_domain_anyway_keeps_both_signs():
    def normalised(x, w):
        y = jax.nn.standardize(x @ w)
        return jax.nn.log_softmax(y) / jnp.linalg.norm(x)

    run = hl.run(jax.jit(normalised).lower(floats(9, 9), floats(9, 9)), on="reference")
    assert all(x.min() < 0 < x.max() for x in run.inputs)


@pytest.mark.parametrize("shape", ["u32[500]", "bf16[200]", "u8[40,200]"])
def test_the_keys_of_an_unstable_sort_do_not_tie(shape):
    kind, axis = shape.partition("[")[0], shape.count(",")
    scalars = " ".join(f"p{n} = {kind}[] parameter({n})" for n in range(4))
    text = entry(
        f"values = {shape} parameter(0)",
        f"keys = {shape} parameter(1)",
        f"y = ({shape}, {shape}) sort(values, keys), dimensions={{{axis}}}, to_apply=less",
        before=f"less {{ {scalars} ROOT r = pred[] compare(p2, p3), direction=LT }}\n",
    )
    assert (np.diff(hl.run(text, on="reference").outputs[1].astype(float)) > 0).all()


@pytest.mark.parametrize(("window", "starts"), [(1, 12), (2, 3)])
def test_updates_that_overwrite_do_not_collide(window, starts):
    def scatter(indices):
        numbers = lax.ScatterDimensionNumbers((1, 2), (), (0, 1))
        return lax.scatter(jnp.zeros((2, 6)), indices, jnp.ones((starts, window, window)), numbers)

    module = hl.load(jax.jit(scatter).lower(integers(starts, 2)))
    assert all(hl.run(module, on="reference", seed=seed).outputs[0].all() for seed in SEEDS)


@pytest.mark.parametrize(("opcode", "fold"), [("add", np.sum), ("multiply", np.prod)])
def test_an_initial_value_is_the_identity(opcode, fold):
    text = entry(
        "x = f32[4] parameter(0)",
        "y = f32[] reduce(x, f32[] parameter(1)), dimensions={0}, to_apply=sum",
        before=SUM.replace("add(", f"{opcode}("),
    )
    run = hl.run(text, on="reference")
    np.testing.assert_allclose(run.outputs[0], fold(run.inputs[0]), rtol=1e-5)


def test_the_limits_of_a_clamp_are_in_order():
    low, _, high = hl.run(jax.jit(lax.clamp).lower(MANY, MANY, MANY), on="reference").inputs
    assert (low < high).all()
