"""The noise allows what a backend may rightly do, and no more. NumPy stands in for the backend."""

import math
from dataclasses import replace
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import hlo_lab as hl
from hlo_lab.backends.noise.formats import FORMATS, rounded
from hlo_lab.backends.reference.interpreter import Interpreter
from support import SUM, entry

BF16 = ml_dtypes.bfloat16
NO_ALARM = ("equal", "rounding")
PRODUCT = "dot(x, y), lhs_contracting_dims={1}, rhs_contracting_dims={0}"


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def judged(text, inputs, *outputs, **details):
    """The comparison of the reference with a backend that gave these outputs."""
    run = hl.run(text, inputs, on="reference")
    typed = [
        np.asarray(new).astype(old.dtype) for new, old in zip(outputs, run.outputs, strict=True)
    ]
    return hl.compare(replace(run, per_device=[typed], details=details), on=["reference"])


def of_one(shape, *lines, before=""):
    return entry(f"x = {shape} parameter(0)", *lines, before=before)


def product(more=""):
    parameters = "x = f32[32,64] parameter(0)", "y = f32[64,32] parameter(1)"
    return entry(*parameters, f"ROOT z = f32[32,32] {PRODUCT}{more}")


def shortened(x, bits):
    """Rounds an f32 to so many bits of mantissa."""
    fraction, exponent = np.frexp(x.astype(np.float64))
    return np.ldexp(np.round(fraction * 2.0 ** (bits + 1)), exponent - bits - 1)


@pytest.mark.parametrize("name", ["bf16", "f16", "f32"])
def test_a_random_rounding_is_as_large_as_a_true_one_and_spares_exact_values(name):
    dtype = {"bf16": BF16, "f16": np.float16, "f32": np.float32}[name]
    to, key = FORMATS[name], np.uint64(0x9E3779B97F4A7C16)
    x = np.geomspace(1e-7, 1e3, 20_000) * np.sign(normal(20_000))
    held = x.astype(dtype).astype(np.float64)
    np.testing.assert_array_equal(rounded(held, to, key), held)
    ours, true = (
        np.mean(np.abs(y - x) / np.maximum(abs(x), to.tiny)) for y in (rounded(x, to, key), held)
    )
    assert 1 < ours / true / 2**to.slack < 2


@pytest.mark.parametrize("scale", [1e-30, 1e-8, 1, 1e8, 1e30])
def test_a_fault_is_a_mismatch_at_any_scale_and_another_order_is_none(scale):
    x, y = normal(32, 64) * np.float32(scale), normal(64, 32, seed=1)
    in_order = np.cumsum(x[:, ::-1, None] * y[None, ::-1], axis=1, dtype=np.float32)[:, -1]
    assert judged(product(), [x, y], in_order).verdict == "equal"
    assert judged(product(), [x, y], in_order * 1.001).verdict == "mismatch"
    in_order[3, 4] += 0.01 * scale
    assert judged(product(), [x, y], in_order).verdict == "mismatch"


def test_a_fault_in_the_small_elements_of_an_output_is_seen():
    text, x = (
        of_one("f32[200]", "ROOT y = f32[200] exponential(x)"),
        np.linspace(-60, 5, 200, dtype="f"),
    )
    assert judged(text, [x], np.exp(x)).verdict == "equal"
    assert judged(text, [x], np.exp(x) * np.where(x < -50, 1.01, 1)).verdict == "mismatch"


@pytest.mark.parametrize(
    ("bits", "details", "precision", "is_right"),
    [
        (10, {"platform": "gpu", "device_kind": "NVIDIA H100 80GB HBM3"}, "", True),
        (7, {"platform": "tpu"}, "", True),
        (7, {"platform": "gpu"}, "", False),
        (10, {"platform": "gpu", "device_kind": "Tesla V100-SXM2-16GB"}, "", False),
        (10, {"platform": "cpu"}, "", False),
        (10, {"platform": "gpu"}, ", operand_precision={highest,highest}", False),
        (7, {"platform": "tpu"}, ", operand_precision={high,high}", False),
        (7, {"platform": "cpu"}, ", algorithm=dot_bf16_bf16_f32", True),
    ],
)
def test_short_factors_are_right_only_where_they_are_the_default_or_asked_for(
    bits, details, precision, is_right
):
    x, y = normal(32, 64), normal(64, 32, seed=1)
    c = judged(product(precision), [x, y], shortened(x, bits) @ shortened(y, bits), **details)
    assert c.verdict == ("rounding" if is_right else "mismatch")


@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_a_fused_multiply_and_add_is_rounding_that_the_subtraction_amplifies(dtype):
    x = normal(300, dtype=f"f{int(dtype[1:]) // 8}") * (1e3 if dtype == "f32" else 1e6)
    lines = (
        f"square = {dtype}[300] multiply(x, x)",
        f"ROOT rest = {dtype}[300] subtract(square, square)",
    )
    fused = [float(Fraction(float(v)) ** 2 - Fraction(float(v * v))) for v in x]
    c = judged(of_one(f"{dtype}[300]", *lines), [x], fused)
    assert (c.verdict, c.amplifier.instruction) == ("rounding", "rest")


def test_a_subnormal_may_be_flushed_and_a_normal_number_may_not():
    text = entry(
        "x = f32[2] parameter(0)",
        "y = f32[2] parameter(1)",
        "small = f32[2] multiply(x, x)",
        "ROOT z = f32[2] multiply(small, y)",
    )
    inputs = [[1e-20, 1e-18], [1e38, 1e38]]
    assert judged(text, inputs, [0, 100]).verdict in NO_ALARM
    assert judged(text, inputs, [0.01, 0]).verdict == "mismatch"


def test_a_bf16_sum_may_stall_as_far_as_xla_lets_it():
    def total(shape):
        axes = ",".join(map(str, range(shape.count(",") + 1)))
        fold = f"ROOT y = bf16[] reduce(x, zero), dimensions={{{axes}}}, to_apply=sum"
        before = SUM.replace("f32", "bf16")
        return of_one(f"bf16[{shape}]", "zero = bf16[] constant(0)", fold, before=before)

    x = np.full(4096, 0.1, BF16)
    assert judged(total("16,16,16"), [x.reshape(16, 16, 16)], 32).verdict == "rounding"
    assert judged(total("4096"), [x], 32).verdict == "mismatch"


GATE = entry(
    "x = f32[64] parameter(0)",
    "edge = f32[64] parameter(1)",
    "bent = f32[64] tanh(x)",
    "on = pred[64] compare(bent, edge), direction=GT",
    "ROOT gate = f32[64] convert(on)",
)


def test_only_a_decision_within_the_noise_may_flip():
    x = normal(64)
    edge = np.tanh(x) - np.float32(0.01)
    edge[5] = np.nextafter(np.tanh(np.float64(x[5])).astype("f"), -np.inf, dtype="f")
    close_call, clear_call = np.ones((2, 64))
    close_call[5] = clear_call[6] = 0
    c = judged(GATE, [x, edge], close_call)
    assert (c.verdict, c.amplifier.instruction) == ("rounding", "on")
    assert judged(GATE, [x, edge], clear_call).verdict == "mismatch"


def test_a_nan_is_rounding_only_at_the_edge_of_a_domain():
    lines = "y = f32[2] parameter(1)", "square = f32[2] multiply(x, x)"
    lines += "rest = f32[2] subtract(square, y)", "ROOT root = f32[2] sqrt(rest)"
    x = np.float32([1.1, 3])
    inputs = [x, [x[0] * x[0], 5]]
    assert judged(of_one("f32[2]", *lines), inputs, [np.nan, 2]).verdict == "rounding"
    assert judged(of_one("f32[2]", *lines), inputs, [0, np.nan]).verdict == "mismatch"


def test_a_norm_of_noise_is_never_nan():
    lines = "a = f32[] tanh(x)", "b = f32[] parameter(1)", "rest = f32[] subtract(a, b)"
    text = of_one("f32[]", *lines, "s = f32[] multiply(rest, rest)", "ROOT n = f32[] sqrt(s)")
    assert judged(text, [0.5, math.tanh(0.5)], 6e-8).verdict == "equal"
    assert judged(text, [0.5, math.tanh(0.5)], np.nan).verdict == "mismatch"


def test_the_sign_that_adam_keeps_of_a_gradient_in_doubt_may_flip():
    lines = "y = bf16[2] parameter(1)", "bent = bf16[2] tanh(x)", "g = bf16[2] subtract(bent, y)"
    text = of_one("bf16[2]", *lines, "size = bf16[2] abs(g)", "ROOT u = bf16[2] divide(g, size)")
    inputs = [[0.7, 0.7], [np.tanh(0.7) - 0.008, 0.3]]
    assert judged(text, inputs, [-1, 1]).verdict == "rounding"
    assert judged(text, inputs, [1, -1]).verdict == "mismatch"


def test_an_exact_result_has_no_noise():
    text = of_one(
        "f32[300]",
        "z = f32[] constant(0)",
        "s = f32[] reduce(x, z), dimensions={0}, to_apply=sum",
        "ROOT n = s32[] convert(s)",
        before=SUM,
    )
    assert judged(text, [np.ones(300, "f")], 299).verdict == "mismatch"


def test_the_verdict_takes_at_most_six_runs_and_none_for_identical_outputs(monkeypatch):
    x = normal(64)
    edge = np.tanh(x)
    right = hl.run(GATE, [x, edge], on="reference").outputs[0]
    same, wrong = (judged(GATE, [x, edge], y) for y in (right, right + 100))
    runs, run = [], Interpreter.run
    monkeypatch.setattr(Interpreter, "run", lambda *given: runs.append(1) or run(*given))
    assert (same.verdict, len(runs)) == ("equal", 0)
    assert (wrong.verdict, wrong.verdict) == ("mismatch", "mismatch")
    assert 0 < len(runs) <= 6
