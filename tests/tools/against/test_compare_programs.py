import itertools
import json
import re
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import io_callback

import hlo_lab as hl
from hlo_lab.cli import main
from support import NEGATE, entry

X, W, B = (np.random.default_rng(n).normal(size=(4, 4)).astype(np.float32) for n in range(3))
DOUBLE = entry("x = f32[2] parameter(0)", "ROOT y = f32[2] add(x, x)")


def compare(source, *given, on="reference", **options):
    return hl.compare(source, *given, on=on, **options)


def affine(x, w, b):
    return {"y": x @ w + b, "total": x.sum()}


def linear(first, second, unused):
    return {"y": first @ second, "total": first.sum()}


def lowered(function, dtype=np.float32):
    return jax.jit(function).lower(*(x.astype(dtype) for x in (X, W, B)))


def test_both_run_on_the_cpu_and_against_is_the_baseline():
    c = hl.compare(linear, against=affine, args=(X, W, B))
    assert [(side.name, side.backend.name) for side in c.sides] == [
        ("affine", "cpu"),
        ("linear", "cpu"),
    ]
    rows = c.to_frame().set_index("path")
    assert dict(rows["verdict"]) == {"['total']": "equal", "['y']": "mismatch"}
    np.testing.assert_allclose(c.baseline.run.outputs[1], X @ W + B, atol=1e-5)


def test_two_backends_are_one_for_each_with_the_baseline_first():
    c = compare(NEGATE, against=DOUBLE, on=["reference", "cpu"])
    assert [side.name for side in c.sides] == ["m on reference", "flip on cpu"]


def test_kwargs_reach_both_and_equal_names_are_told_apart():
    c = compare(lambda x, *, k: x * k, against=lambda x, *, k: k * x, args=(X,), kwargs={"k": W})
    assert c.equal
    assert [side.name for side in c.sides] == ["lambda (against)", "lambda (source)"]


@pytest.mark.parametrize("order", [1, -1])
def test_generated_inputs_are_paired_by_place_though_one_is_dropped(order):
    source, against = [lowered(linear), lowered(affine)][::order]
    plain, biased = (side.run for side in compare(source, against=against).sides[::-order])
    np.testing.assert_allclose(biased.outputs[1] - plain.outputs[1], biased.inputs[2], atol=1e-5)


def test_arguments_are_paired_by_place_and_not_by_name():
    first, second = jax.jit(lambda x, y: x - y), jax.jit(lambda y, x: y - x)
    assert compare(first.lower(X, W), against=second.lower(X, W)).equal


def test_dumps_are_paired_by_the_names_of_their_parameters():
    def without_w(x, w, b):
        return x + b

    source, against = (lowered(f).as_text("hlo") for f in (without_w, lambda x, w, b: x + b + w))
    c = compare(source, [X, W, B], against=against)
    np.testing.assert_array_equal(c.sides[1].run.outputs[0], X + B)


def test_generated_inputs_suit_both_programs():
    root = entry("x = f32[64] parameter(0)", "ROOT y = f32[64] sqrt(x)")
    plain = entry("x = f32[64] parameter(0)", "ROOT y = f32[64] copy(x)")
    for c in (compare(root, against=plain), compare(plain, against=root)):
        assert (c.inputs[0] >= 0).all()


def test_a_program_of_a_narrower_type_gets_the_arguments_rounded():
    def difference(x, w, b):
        return (x - w).astype(np.float32)

    close = X + np.float32(1e-3)
    c = compare(lowered(difference, jnp.bfloat16), against=difference, args=(X, close, B))
    assert c.verdict == "rounding"
    assert "x, w in a narrower type" in repr(c)
    narrow = X.astype(jnp.bfloat16) - close.astype(jnp.bfloat16)
    np.testing.assert_array_equal(c.sides[1].run.outputs[0], narrow.astype(np.float32))


def test_text_takes_the_arguments_of_a_function_and_gives_it_its_inputs():
    text = lowered(affine).as_text("hlo")
    assert compare(text, against=affine, args=(X, W, B)).equal
    assert compare(affine, against=text).equal
    assert list(compare(affine, against=text).to_frame()["path"]) == ["['total']", "['y']"]


def test_each_model_keeps_its_own_weights():
    nnx = pytest.importorskip("flax.nnx")
    first, second = (nnx.Linear(4, 4, rngs=nnx.Rngs(seed)) for seed in (0, 1))
    c = compare(first, against=second, args=(X,))
    assert c.verdict == "mismatch"
    assert "different values for model.kernel" in repr(c)


def test_outputs_are_paired_by_path():
    @jax.tree_util.register_dataclass
    @dataclass
    class Pair:
        z: jax.Array
        a: jax.Array

    assert compare(lambda x: Pair(x, -x), against=lambda x: {"a": -x, "z": x}, args=(X,)).equal


def test_integers_of_two_widths_are_compared_in_the_wider():
    def counts(dtype):
        return lambda: jnp.arange(300).astype(dtype)

    c = compare(counts(np.int8), against=counts(np.int32))
    assert c.cells[0].error.mismatches == 300 - 128


@pytest.mark.parametrize(
    ("against", "message"),
    [
        (
            lambda x: {"a": x, "c": x},
            "only source has result['b'], and only lambda has result['c']",
        ),
        (lambda x: {"a": x, "b": x[0]}, "result['b'] is f32[4,4] in source, but f32[4] in lambda"),
        (lambda x: {"a": x > 0, "b": x}, "result['a'] is f32[4,4] in source, but pred[4,4] in"),
        (lambda x, y: x, "In against=: JAX could not lower"),
        (NEGATE, "flip has x (f32[2]), where source has x (f32[4,4])"),
        (3, "In against=: Expected a path"),
    ],
)
def test_programs_that_do_not_fit_are_refused(against, message):
    def source(x):
        return {"a": x, "b": x}

    with pytest.raises(hl.HloLabError, match=re.escape(message)):
        compare(source, against=against, args=(X,))


def test_wrong_arguments_are_refused():
    with pytest.raises(hl.HloLabError, match="one backend for both programs, or two"):
        compare(NEGATE, against=DOUBLE, on=["cpu"] * 3)
    with pytest.raises(hl.HloLabError, match="a run is none"):
        compare(NEGATE, against=hl.run(DOUBLE, on="reference"))
    with pytest.raises(hl.HloLabError, match="args= is for a function"):
        compare(NEGATE, against=DOUBLE, args=([1, 2],))


def test_a_program_that_cannot_run_has_failed():
    unknown = entry(
        "x = f32[2] parameter(0)", 'ROOT y = f32[2] custom-call(x), custom_call_target="?"'
    )
    c = compare(unknown, against=NEGATE)
    assert c.verdict == "failed"
    with pytest.raises(hl.HloLabError, match="m failed"):
        hl.locate(c)


def test_a_callback_with_an_effect_answers_both_alike_unless_its_operands_differ():
    calls = itertools.count(1)

    def stateful(x):
        return x + np.float32(next(calls))

    def program(scale):
        return lambda x: io_callback(stateful, x, x * scale)

    assert compare(program(2), against=program(2), args=(X,)).equal
    assert next(calls) == 2
    assert compare(program(2), against=program(3), args=(X,)).verdict == "mismatch"


def test_each_program_calls_its_own_functions():
    def calling(function):
        return lambda x: jax.pure_callback(function, x, x)

    assert compare(calling(np.sin), against=calling(np.cos), args=(X,)).verdict == "mismatch"


def with_elided(name, *more):
    lines = f"{name} = f32[2] constant({{...}})", f"ROOT y = f32[2] multiply(x, {name})"
    return entry("x = f32[2] parameter(0)", *more, *lines)


def test_elided_constants_are_invented_alike_or_given_by_name():
    source, against = with_elided("c"), with_elided("d")
    assert compare(source, against=against, constants="random").equal
    assert not compare(source, against=against, constants={"c": [1, 2], "d": [1, 3]}).equal
    with pytest.raises(hl.HloLabError, match="e is no elided constant of either"):
        compare(source, against=against, constants={"c": [1, 2], "e": [1, 3]})
    with pytest.raises(hl.HloLabError, match="cannot be invented alike"):
        compare(source, against=DOUBLE, constants="random")


@pytest.mark.parametrize("verb", [hl.bisect, hl.reduce])
def test_bisect_and_reduce_refuse_two_programs(verb):
    with pytest.raises(hl.HloLabError, match="two programs"):
        verb(compare(NEGATE, against=DOUBLE))


def test_the_commands(tmp_path, capsys):
    first, second = tmp_path / "a.hlo", tmp_path / "b.hlo"
    first.write_text(NEGATE)
    second.write_text(DOUBLE)
    flags = ["--on", "reference", "--inputs", "[[1, 2]]"]
    assert main(["compare", str(first), "--against", str(first), *flags]) == 0
    assert main(["compare", str(first), "--against", str(second), *flags]) == 1
    assert "a.hlo differs from b.hlo" in capsys.readouterr().out
    assert main(["locate", str(first), "--against", str(second), "--json", *flags]) == 1
    found = json.loads(capsys.readouterr().out)
    assert [spot["instruction"] for spot in found["first"]] == ["y", "y"]
    assert main(["compare", str(first), "--against", str(second), "-o", str(second)]) == 2
