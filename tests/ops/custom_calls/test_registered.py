"""hl.register_custom_call, and the configs that it decodes."""

import numpy as np
import pytest

import hlo_lab as hl
from hlo_lab.ops.opcodes.custom_call import decoded_config
from support import entry

X = "x = f32[2] parameter(0)"


@pytest.fixture(autouse=True)
def _forget():
    yield
    for name in ("mine", "mhlo.tan", "Sharding"):
        hl.register_custom_call(name, None)


def run(function, shape="f32[2]", more="", target="mine"):
    hl.register_custom_call(target, function)
    text = entry(X, f'ROOT call = {shape} custom-call(x), custom_call_target="{target}"{more}')
    return hl.run(text, [[1, 2]], on="reference").outputs


def test_an_unknown_target_says_how_to_add_it():
    with pytest.raises(hl.BackendError, match=r'hl\.register_custom_call\("mine"'):
        run(None)


def test_a_later_function_replaces_an_earlier_one():
    assert run(np.negative)[0].tolist() == [-1, -2]
    assert run(lambda x: x * 3)[0].tolist() == [3, 6]


@pytest.mark.parametrize(("target", "own"), [("mhlo.tan", np.tan([1, 2])), ("Sharding", [1, 2])])
def test_none_restores_the_built_in_meaning(target, own):
    run(np.square, target=target)
    assert run(np.negative, target=target)[0].tolist() == [-1, -2]
    np.testing.assert_allclose(run(None, target=target)[0], own, rtol=1e-6)


def test_xla_does_not_use_the_function():
    hl.register_custom_call("Sharding", np.negative)
    call = 'ROOT y = f32[2] custom-call(x), custom_call_target="Sharding", sharding={replicated}'
    assert hl.run(entry(X, call), [[1, 2]]).outputs[0].tolist() == [1, 2]


def test_tuples_and_tokens_pass_both_ways():
    def swap(pair, token):
        assert token is None
        assert isinstance(pair, tuple)
        return [(pair[1], 7), None]

    hl.register_custom_call("mine", swap)
    text = entry(
        X,
        "y = f32[2] negate(x)",
        "pair = (f32[2], f32[2]) tuple(x, y)",
        "t = token[] after-all()",
        'ROOT r = ((f32[2], u8[]), token[]) custom-call(pair, t), custom_call_target="mine"',
    )
    first, second, token = hl.run(text, [[1, 2]], on="reference").outputs
    assert (first.tolist(), second.dtype, int(second), token) == ([-1, -2], np.uint8, 7, None)


def test_keywords_come_when_they_are_named():
    def scale(x, backend_config, *, shape):
        return np.resize(x, shape.dimensions) * backend_config["by"]

    found = run(scale, "f32[3]", ", backend_config={by = 2.5 : f32}")
    assert found[0].tolist() == [2.5, 5, 2.5]


@pytest.mark.parametrize(
    ("value", "shape"),
    [(3, "f32[]"), ([1, 2], "bf16[2]"), (np.ones(2), "f16[2]"), (np.arange(2), "u4[2]")],
)
def test_a_result_takes_the_declared_type(value, shape):
    (found,) = run(lambda x: value, shape)
    assert found.dtype.itemsize < 8
    assert found.astype(float).tolist() == np.asarray(value).tolist()


@pytest.mark.parametrize(
    ("value", "shape", "message"),
    [
        (np.ones(3), "f32[2]", r"needs f32\[2\] from .* mine, but got f64\[3\]"),
        (np.ones(2), "s32[2]", r"needs s32\[2\] .* got f64\[2\]"),
        (np.arange(2), "f32[2]", r"got s64\[2\]"),
        (1j, "f32[]", r"got c128\[\]"),
        ([1, 300], "s8[2]", "values from 1 to 300"),
        (None, "f32[2]", "got None"),
        ("two", "f32[]", "got 'two'"),
        ([[1], [1, 2]], "f32[2]", r"got \[\[1\], \[1, 2\]\]"),
        ((1, 2, 3), "(f32[], f32[])", "a tuple of 3 elements"),
        (np.ones(2), "(f32[], f32[])", r"got f64\[2\]"),
        ((1, [1]), "(f32[], f32[])", r"as result\[1\]"),
    ],
)
def test_a_wrong_result_names_the_target(value, shape, message):
    with pytest.raises(hl.BackendError, match=message) as caught:
        run(lambda x: value, shape)
    assert "registered for mine" in str(caught.value)


def test_operands_are_read_only_and_an_exception_names_the_instruction():
    with pytest.raises(hl.BackendError, match="read-only") as caught:
        run(lambda x: x.fill(0))
    assert caught.value.instruction == "call"
    assert isinstance(caught.value.__cause__, ValueError)


def test_a_function_may_reuse_its_buffer():
    buffer = np.zeros(2, np.float32)
    hl.register_custom_call("mine", lambda x: np.add(x, 1, out=buffer))
    call = 'f32[2] custom-call({}), custom_call_target="mine"'.format
    text = entry(X, f"a = {call('x')}", f"b = {call('a')}", "ROOT c = f32[2] subtract(b, a)")
    assert hl.run(text, [[1, 2]], on="reference").outputs[0].tolist() == [1, 1]


@pytest.mark.parametrize("arguments", [("", abs), (3, abs), (abs, "mine"), ("mine", 3)])
def test_bad_arguments(arguments):
    with pytest.raises(hl.HloLabError, match="must be"):
        hl.register_custom_call(*arguments)


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("", {}),
        ('{"a":[1,"2"]}', {"a": [1, "2"]}),
        (r'"{\"a\":0.5}"', {"a": 0.5}),
        (r'"\002\000\377\n"', b"\x02\x00\xff\n"),
        ('"1,1,100"', b"1,1,100"),
        ('"{not: a, config}"', b"{not: a, config}"),
        ('"{n = -2 : i32, on, off = false}"', {"n": -2, "on": True, "off": False}),
        ("{x = 1.500000e+00 : f32, y = 0x7F800000 : f32}", {"x": 1.5, "y": np.inf}),
        (r'{s = "a, \22b>", d = {k = [1, 2]}}', {"s": 'a, "b>', "d": {"k": [1, 2]}}),
        ("{a = array<i64: 1, 2>, b = array<i32>}", {"a": [1, 2], "b": []}),
        (
            "{a = dense<[1, 2]> : tensor<2xi64>, b = dense<3> : tensor<2xi8>}",
            {"a": [1, 2], "b": [3, 3]},
        ),
        ("{t = #my.thing<a, b>}", {"t": "#my.thing<a, b>"}),
    ],
)
def test_configs(text, wanted):
    assert decoded_config(text) == wanted


@pytest.mark.parametrize(
    ("shape", "function", "gives"),
    [("f32[3]", lambda x: x[x > 1], [3, 2]), ("f32[<=5]", np.ones_like, [1, 1, 1])],
)
def test_dynamic_arrays_come_and_go_at_their_real_sizes(shape, function, gives):
    text = f"""ENTRY e {{
      x = {shape} parameter(0)
      y = f32[<=5] custom-call(x), custom_call_target="sized"
      ROOT z = f32[<=5] abs(y)
    }}"""
    hl.register_custom_call("sized", function)
    try:
        run = hl.run(text, [[3, 1, 2]], on="reference")
    finally:
        hl.register_custom_call("sized", None)
    assert (run.outputs[0].tolist(), run.notes) == (gives, ())
