"""One call names the line of a NaN bug, its cause, and a cure that works."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hlo_lab as hl
from support import CHECKOUT, entry

pytest.importorskip("flax")
import optax

from support.nan_bugs import MORE, TEN

QUICK = ("where_gradient", "f16_overflow", "entropy", "unstable_euler", "negative_variance")
BUGS = [
    pytest.param(bug, id=name, marks=() if name in QUICK else pytest.mark.acceptance)
    for name, bug in (TEN | MORE).items()
]


@pytest.mark.parametrize("bug", BUGS)
def test_the_line_the_cause_and_the_cure(bug):
    function, args = bug.make(cured=False)
    found = hl.trace(function, args=args, budget=0).first_nan
    assert (found.source.line, found.quote[-5:]) == (bug.line(), "# bug")
    assert bug.cause in found.message
    assert bug.cure in found.advice
    if where := bug.line("# where"):
        assert f"`where` at nan_bugs.py:{where}" in found.message

    function, args = bug.make(cured=True)
    trace = hl.trace(function, args=args)
    assert [x for x in trace.findings if x.severity != "note"] == []
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(jax.jit(function)(*args)))


@pytest.mark.parametrize(("kind", "dtype"), [("f32", np.float32), ("c64", np.complex64)])
def test_a_divisor_that_underflowed_in_any_type(kind, dtype):
    rows = "x = {0}[] parameter(0)", "y = {0}[] exponential(x)", "ROOT z = {0}[] divide(y, y)"
    module = entry(*(row.format(kind) for row in rows))
    found = hl.trace(module, [dtype(-1000)]).first_nan
    assert "which underflows" in found.message


def test_the_root_of_a_negative_real_part():
    module = entry("x = c64[] parameter(0)", "y = f32[] convert(x)", "ROOT z = f32[] sqrt(y)")
    assert "no real square root" in hl.trace(module, [np.complex64(-4 + 1j)]).first_nan.message


def test_what_handles_nan_or_infinity_on_purpose_is_no_alarm():
    def careful(x):
        logs, masked = jnp.log(x), jnp.where(x > 0, x, -jnp.inf)
        guards = jnp.where(logs > 0, logs, 0.0), jnp.isnan(logs) | (logs > 3), jnp.fmax(logs, 0)
        by_library = jnp.nanmedian(logs), jnp.nanargmax(logs), jnp.isclose(logs, 0)
        return guards, by_library, masked, jax.nn.log_softmax(masked), jax.nn.sigmoid(200 * x)

    trace = hl.trace(careful, args=(np.float32([1, -1, 2]),))
    assert (trace.first_nan, trace.first_inf) == (None, None)
    assert {x.severity for x in trace.findings} == {"note"}


def test_the_users_own_comparison_with_a_nan_is_an_alarm():
    trace = hl.trace(lambda x: (jnp.log(x) > 0).mean(), args=(np.float32([2, -1]),))
    assert "decides the result" in trace.first_nan.message


def test_an_input_is_named_by_its_path():
    batch = {"x": np.float32([1, 2]), "y": np.float32([1, np.nan])}
    found = hl.trace(lambda batch: {"loss": batch["x"] @ batch["y"]}, args=(batch,)).first_nan
    assert "batch['y']" in found.message
    assert found.message.endswith("It reaches result['loss']")


def test_an_eps_in_the_numerator_is_not_blamed():
    x = np.float16([0, 1])
    assert "The eps" not in hl.trace(lambda x: (x + 1e-8) / x, args=(x,)).first_nan.message
    assert "The eps" in hl.trace(lambda x: x / (x + 1e-8), args=(x,)).first_nan.message


@pytest.mark.parametrize("name", ["where_gradient", "norm_at_zero"])
def test_a_backward_pass_is_recognised_without_metadata(name):
    function, args = TEN[name].make(cured=False)
    text = jax.jit(function).lower(*args).as_text("hlo")
    assert "metadata" not in text
    advice = hl.trace(text, jax.tree.leaves(args)).first_nan.advice
    assert advice == hl.trace(function, args=args).first_nan.advice


def test_a_masked_mean_without_metadata_is_no_backward_pass():
    args = np.float32([1, 2]), np.zeros(2, bool)
    text = jax.jit(lambda x, mask: x.mean(where=mask)).lower(*args).as_text("hlo")
    assert "an empty mask" in hl.trace(text, list(args)).first_nan.message


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16, jnp.float16])
def test_the_numbers_of_a_cure_survive_in_the_type(dtype):
    x = np.array([2, -2], dtype)
    for function in (jnp.log, jnp.arctanh):
        cure = hl.trace(function, args=(x,)).first_nan.advice.split("`")[1]
        assert np.isfinite(function(eval(cure, {"jnp": jnp, "x": x}))).all()


def test_an_overflow_in_a_product_shows_its_largest_term():
    found = hl.trace(jnp.dot, args=(np.float16([1, 300]), np.float16([2, 400]))).first_inf
    assert "its largest term is 300 * 400" in found.message


def test_a_librarys_own_line_is_named_too():
    found = hl.trace(lambda x: optax.cosine_similarity(x, x), args=(np.zeros(2, "f4"),)).first_nan
    assert found.source.file == __file__
    assert "(inside optax/losses/" in found.message


def test_a_loss_that_is_a_mask_is_followed_to_it():
    def loss(logits):
        masked = jnp.where(logits > 0, logits, -jnp.inf)
        return -jax.nn.log_softmax(masked)[1]

    found = hl.trace(loss, args=(np.float32([1, -1]),)).first_inf
    assert (found.severity, found.quote.split()[0]) == ("note", "masked")


def test_a_nan_that_comes_back_in_a_loop_has_its_first_iteration():
    def loop(x):
        return jax.lax.fori_loop(0, 4, lambda i, _: jnp.log(x - i), x)

    message = hl.trace(loop, args=(np.float32(0.5),)).first_nan.message
    assert "in iteration 4 of 4" in message
    assert "3 times in all, first in iteration 2" in message


@pytest.mark.acceptance
def test_the_device_of_a_shard():
    code = (
        "import jax; jax.config.update('jax_num_cpu_devices', 4); import hlo_lab as hl\n"
        "from support.nan_bugs import TEN\n"
        "function, args = TEN['empty_shard'].make(False)\n"
        "print(hl.trace(function, args=args).first_nan.message)"
    )
    code = f"import sys; sys.path[:0] = {[str(CHECKOUT), str(CHECKOUT / 'tests')]}\n{code}"
    assert "(on device 3)" in subprocess.check_output([sys.executable, "-c", code], text=True)


@pytest.mark.acceptance
@pytest.mark.parametrize("name", ["empty_shard", "naive_softmax"])
def test_an_op_in_a_fusion_has_its_own_line(name):
    function, args = TEN[name].make(cured=False)
    compiled = jax.jit(function).lower(*args).compile()
    assert hl.trace(compiled, list(args)).first_nan.source.line == TEN[name].line()
