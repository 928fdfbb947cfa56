import ml_dtypes
import numpy as np
import pytest

import hlo_lab as hl
from support import NEGATE, entry

TYPES = {
    "pred": np.bool_,
    **{f"s{bits}": getattr(np, f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": getattr(np, f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"s{bits}": getattr(ml_dtypes, f"int{bits}") for bits in (2, 4)},
    **{f"u{bits}": getattr(ml_dtypes, f"uint{bits}") for bits in (2, 4)},
    "f16": np.float16,
    "f32": np.float32,
    "f64": np.float64,
    "c64": np.complex64,
    "c128": np.complex128,
    "bf16": ml_dtypes.bfloat16,
    "f4e2m1fn": ml_dtypes.float4_e2m1fn,
    "f8e3m4": ml_dtypes.float8_e3m4,
    "f8e4m3": ml_dtypes.float8_e4m3,
    "f8e4m3fn": ml_dtypes.float8_e4m3fn,
    "f8e4m3fnuz": ml_dtypes.float8_e4m3fnuz,
    "f8e4m3b11fnuz": ml_dtypes.float8_e4m3b11fnuz,
    "f8e5m2": ml_dtypes.float8_e5m2,
    "f8e5m2fnuz": ml_dtypes.float8_e5m2fnuz,
    "f8e8m0fnu": ml_dtypes.float8_e8m0fnu,
}


def extremes(name):
    """Three values that any narrowing on the way would change."""
    if name == "pred":
        return [True, True, False]
    if name[0] in "su":
        limits = ml_dtypes.iinfo(TYPES[name])
        return [int(limits.max), 1, int(limits.min)]
    limits = ml_dtypes.finfo(TYPES[name])
    last = 1 + float(limits.eps)
    return [float(limits.max), 1.0, complex(1, last) if name[0] == "c" else last]


def identity(shape):
    return entry(f"ROOT x = {shape} parameter(0)")


@pytest.mark.parametrize("name", TYPES)
def test_every_element_type_survives(name):
    m = hl.load(entry(f"x = {name}[3] parameter(0)", f"y = {name}[3] reverse(x), dimensions={{0}}"))
    expected = np.array(extremes(name)[::-1], TYPES[name])
    for given in (np.array(extremes(name), TYPES[name]), extremes(name)):
        (output,) = hl.run(m, [given]).outputs
        assert output.dtype == TYPES[name]
        assert output.tobytes() == expected.tobytes()

    generated = hl.run(m)
    assert generated.outputs[0].tobytes() == generated.inputs[0][::-1].tobytes()
    assert np.isfinite(generated.outputs[0].astype(complex)).all()
    assert f"{name}[3]" in repr(generated)


def test_64_bit_arithmetic_is_64_bit():
    m = entry(
        "x = s64[] parameter(0)",
        "y = f64[] parameter(1)",
        "t = (s64[], f64[]) tuple(s64[] add(x, x), f64[] add(y, y))",
    )
    assert hl.run(m, [2**61 + 1, 0.1]).outputs == [2**62 + 2, 0.2]


def test_tuples_and_tokens():
    m = entry(
        "t = token[] parameter(0)",
        "p = (f32[2], (s32[], token[]), ()) parameter(1)",
        "later = token[] after-all(t)",
        "ROOT r = ((f32[2], (s32[], token[]), ()), token[]) tuple(p, later)",
    )
    run = hl.run(m, [None, ([1, 2], (7, None), ())])
    assert [x if x is None else x.tolist() for x in run.outputs] == [[1, 2], 7, None, None]
    assert hl.run(m, run.inputs).outputs[1] == 7
    assert hl.run(entry("ROOT nothing = () tuple()")).outputs == []


def test_memory_order_does_not_matter():
    m = entry("x = f32[2,3]{0,1} parameter(0)", "y = f32[2,3]{0,1} negate(x)")
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    for given in (x, np.asfortranarray(x), x[::-1, ::-1], x.astype(">f4")):
        np.testing.assert_array_equal(hl.run(m, [given]).outputs[0], -given)


def test_empty_arrays_and_jax_arrays():
    import jax.numpy as jnp

    assert hl.run(identity("f32[0,3]"), [np.zeros((0, 3), np.float32)]).outputs[0].shape == (0, 3)
    assert hl.run(NEGATE, [jnp.ones(2)]).outputs[0].tolist() == [-1, -1]


@pytest.mark.parametrize(
    ("shape", "value", "message"),
    [
        # The first two have the right size in bytes, which is all that PJRT looks at.
        ("f32[2,3]", np.zeros((2, 3), np.int32), "is f32[2,3], but got s32 (int32)"),
        ("f32[2,3]", np.zeros((3, 2), np.float32), "is f32[2,3], but got an array of shape (3, 2)"),
        ("f32[2]", np.zeros(2), ".astype(np.float32)"),
        ("bf16[2]", np.zeros(2, np.float16), ".astype(ml_dtypes.bfloat16)"),
        ("f32[2]", 1.0, "got a scalar"),
        ("f32[2,2]", [[1, 2], [3]], "uneven"),
        ("f32[]", "1", "got '1'"),
        ("f32[]", None, "got None"),
        ("f32[]", 1j, "got 1j"),
        ("f32[]", 10**400, "cannot hold"),
        ("f16[]", 1e6, "f16 cannot hold"),
        ("f8e4m3fn[]", float("inf"), "cannot hold"),
        ("f4e2m1fn[]", 7, "cannot hold"),
        ("s32[]", 1.5, "got 1.5"),
        ("s32[]", float("nan"), "got nan"),
        ("s4[]", 8, "-8 to 7"),
        ("u8[2]", [1, -1], "got -1"),
        ("pred[]", 2, "got 2"),
        ("token[]", 0, "Pass None"),
        ("f32[<=2]", [1, 2, 3], "over the bound of 2 in dimension 0"),
        ("(f32[], s32[])", np.zeros(2), "Pass a tuple of 2 values"),
        ("(f32[], s32[])", (1,), "a tuple of 1 value, not 2"),
        ("(f32[], s32[])", (1, 0.5), "(x)[1] is s32[]"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_wrong_input_names_its_parameter(shape, value, message):
    with pytest.raises(hl.HloLabError, match=r"^Parameter 0 \(x\)") as caught:
        hl.run(identity(shape), [value])
    assert message in str(caught.value)


def test_the_number_of_inputs_is_checked():
    with pytest.raises(hl.HloLabError, match=r"takes 1 input \(x: f32\[2\]\), but got 2"):
        hl.run(NEGATE, [1, 2])
    with pytest.raises(hl.HloLabError, match="Pass them in a list"):
        hl.run(NEGATE, np.zeros(2, np.float32))


def test_generated_inputs_follow_the_seed_and_are_declared():
    m = hl.load(
        entry("x = f32[9] parameter(0)", "y = f32[9] parameter(1)", "z = f32[9] subtract(x, y)")
    )
    first, again, other = (hl.run(m, seed=seed) for seed in (5, 5, 6))
    x, y = first.inputs
    assert (x != y).all()
    np.testing.assert_array_equal(first.outputs[0], x - y)
    np.testing.assert_array_equal(first.outputs[0], again.outputs[0])
    assert (first.outputs[0] != other.outputs[0]).all()
    assert "generated from seed 5" in repr(first)
    assert hl.run(m, [x, y]).notes == ()


@pytest.mark.parametrize("shape", ["s1[2]", f"f32[{','.join('1' * 65)}]", f"f32[0,{2**63 - 1}]"])
def test_a_shape_that_cannot_cross_is_refused(shape):
    with pytest.raises(hl.BackendError, match=r"error\[run.shape\]: x is"):
        hl.run(identity(shape))


def test_an_input_too_large_to_generate_is_refused():
    with pytest.raises(hl.BackendError, match=r"Not enough memory for parameter 0 \(x\)"):
        hl.run(identity("f32[1000000,1000000]"))


@pytest.mark.parametrize(
    "option", [{"timeout": 0}, {"timeout": "5"}, {"seed": -1}, {"on": 3}, {"constants": "zeros"}]
)
def test_a_wrong_option_is_named(option):
    with pytest.raises(hl.HloLabError, match=f"{next(iter(option))}="):
        hl.run(NEGATE, **option)


@pytest.mark.parametrize("on", ["cpu", "reference"])
def test_a_run_keeps_its_own_copy_of_inputs_and_constants(on, tmp_path):
    m = entry(
        "p = (f32[2], f32[2]) parameter(0)",
        "x = f32[2] get-tuple-element(p), index=0",
        "c = f32[2] constant({...})",
        "y = f32[2] add(x, c)",
    )
    x, c = np.float32([1, 2]), np.float32([10, 20])
    run = hl.run(m, [hl.PerDevice([(x, x), (x, x)])], on=on, constants={"c": c})
    x[:], c[:] = 9, 9
    saved = hl.load_run(run.save(tmp_path / "run.hlorun"))
    assert saved.inputs[0].values[1][0].tolist() == [1, 2]
    assert saved.constants["c"].tolist() == [10, 20]
    assert saved.outputs[0].tolist() == [11, 22]


def test_a_failure_keeps_its_own_copy_of_the_inputs():
    m = entry("x = f32[2] parameter(0)", 'y = f32[2] custom-call(x), custom_call_target="absent"')
    x = np.float32([1, 2])
    with pytest.raises(hl.BackendError) as caught:
        hl.run(m, [x])
    x[:] = 9
    assert caught.value.attempt[1][0].tolist() == [1, 2]
