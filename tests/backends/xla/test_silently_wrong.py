"""What jaxlib would run to a wrong answer without a word."""

import ml_dtypes
import numpy as np
import pytest

import hlo_lab as hl
from support import NEGATE, SUM, entry

X = "x = f32[4] parameter(0)"
ELIDED = entry(
    "x = f32[12] parameter(0)",
    "weights = f32[12] constant({...})",
    "y = f32[12] multiply(x, weights)",
    "z = f32[12] call(y), to_apply=shift",
    before="shift { v = f32[12] parameter(0) bias = f32[12] constant({...}) ROOT w = f32[12] add(v, bias) }\n",
)


def test_an_elided_constant_needs_a_value():
    with pytest.raises(
        hl.HloLabError, match=r'(?s)bias has no data.*weights has no data.*"random"'
    ):
        hl.run(ELIDED)
    with pytest.raises(hl.HloLabError, match="bias has no data"):
        hl.run(ELIDED, constants={"weights": [1] * 12})


def test_given_constants_are_used_each_time():
    m = hl.load(ELIDED)
    for x, weights, bias in np.random.default_rng(0).integers(-9, 9, (2, 3, 12)).astype(np.float32):
        run = hl.run(m, [x], constants={"weights": weights, "shift/bias": bias})
        np.testing.assert_array_equal(run.outputs[0], x * weights + bias)
        assert run.notes == ()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("f64", np.array([0.1, -np.inf, np.nan])),
        ("u64", np.array([0, 1, 2**64 - 1], np.uint64)),
        ("c64", np.complex64([0.1 + 2j, 0, -1j])),
        ("pred", np.array([True, False, True])),
        ("bf16", np.array([0.1, 3e38, -0.0], ml_dtypes.bfloat16)),
    ],
)
def test_constants_inside_calls_keep_their_bits(name, value):
    m = entry(
        f"r = {name}[3] call(), to_apply=f", before=f"f {{ c = {name}[3] constant({{...}}) }}\n"
    )
    assert hl.run(m, constants={"c": value}).outputs[0].tobytes() == value.tobytes()


def test_constant_tuples():
    shape = "(s32[], (f32[2], c64[]))"
    m = entry(
        f"given = {shape} call(), to_apply=f",
        f"written = {shape} constant((1, /*index=1*/({{2, 3}}, (4, 5))))",
        "both = tuple(given, written)",
        before=f"f {{ c = {shape} constant((1, ({{...}}, (4, 5)))) }}\n",
    )
    run = hl.run(m, constants={"c": (1, ([2, 3], 4 + 5j))})
    assert [output.tolist() for output in run.outputs] == [1, [2, 3], 4 + 5j] * 2
    assert run.notes[0].startswith("Adapted written.")


def test_a_constant_beside_a_dynamic_parameter():
    m = entry("x = f32[<=3] parameter(0)", "c = f32[3] constant({...})", "y = f32[<=3] add(x, c)")
    assert hl.run(m, [[1, 2]], constants={"c": [10, 20, 30]}).outputs[0].tolist() == [11, 22]


def test_invented_constants_follow_the_seed_and_are_declared():
    first, again, other = (
        hl.run(ELIDED, [[1] * 12], constants="random", seed=s) for s in (1, 1, 2)
    )
    np.testing.assert_array_equal(first.outputs[0], again.outputs[0])
    assert (first.outputs[0] != other.outputs[0]).all()
    assert "Invented the elided bias, weights from seed 1" in first.notes[0]


@pytest.mark.parametrize(
    ("constants", "message"),
    [
        ({"weight": 1}, "Did you mean weights"),
        ({"y": 1}, "y is not an elided constant"),
        ({"weights": [1], "bias": [1] * 12}, r"The constant weights is f32\[12\], but got"),
    ],
)
def test_wrong_constants(constants, message):
    with pytest.raises(hl.HloLabError, match=message):
        hl.run(ELIDED, constants=constants)


def all_reduce(groups, header=""):
    line = f"r = f32[4] all-reduce(x), replica_groups={groups}, to_apply=sum"
    return entry(X, line, before=SUM, header=header)


@pytest.mark.parametrize(
    ("text", "devices", "peers"),
    [
        (all_reduce("{}", ", replica_count=4"), 4, 4),
        (all_reduce("{{0,1},{2,3}}"), 4, 2),
        (all_reduce("[2,4]<=[8]"), 8, 4),
        (all_reduce("mesh['axis_0'=2,'axis_1'=3] {'axis_0'}"), 6, 2),
    ],
)
def test_a_collective_does_not_return_its_input(text, devices, peers):
    found = hl.run(text, [[1, 2, 3, 4]]).per_device
    assert [output.tolist() for (output,) in found] == [[peers * n for n in (1, 2, 3, 4)]] * devices


def test_a_collective_with_no_count_says_so():
    assert "so it ran on one" in hl.run(all_reduce("{}"), [[1, 2, 3, 4]]).notes[0]


@pytest.mark.parametrize("text", [all_reduce("{{0}}"), all_reduce("{}", ", replica_count=1")])
def test_a_collective_of_one_runs(text):
    assert hl.run(text, [[1, 2, 3, 4]]).outputs[0].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    "line",
    [
        "r = f32[2,2] negate(x)",
        "r = s32[4] negate(x)",
        "r = f32[7] concatenate(x, x), dimensions={0}",
        "r = f32[3] slice(x), slice={[0:2]}",
        "r = f32[1] dot(x, x), lhs_contracting_dims={0}, rhs_contracting_dims={0}",
    ],
)
def test_a_wrong_declared_shape_is_named_even_in_dead_code(line):
    with pytest.raises(hl.HloLabError, match=r"<text>:4: .* r\b"):
        hl.run(entry(X, line + ', metadata={op_name="jit(f)/x"}', "ROOT fine = f32[4] abs(x)"))


def test_an_output_that_differs_from_its_declaration_is_an_error():
    with pytest.raises(hl.BackendError, match=r"declared s32\[2\], but XLA gave s32\[\]"):
        hl.run(entry("x = f32[] parameter(0)", "r = s32[2] bitcast-convert(x)"), check=False)


def test_a_misspelt_pass_is_an_error(monkeypatch):
    for on in (
        hl.Xla("cpu", disable_passes=["algsimp", "fusoin"]),
        hl.Xla("cpu", options={"xla_disable_hlo_passes": "fusoin"}),
    ):
        with pytest.raises(hl.BackendError, match=r"no pass named 'fusoin'.* Did you mean fusion"):
            hl.run(entry(X), on=on)
    monkeypatch.setenv("XLA_FLAGS", "--xla_disable_hlo_passes=fusoin")
    with pytest.raises(hl.BackendError, match="no pass named 'fusoin'"):
        hl.run(entry(X))


def test_a_disabled_pass_does_not_run(tmp_path):
    for name, passes in (("on", []), ("off", ["algsimp"])):
        dump = {"xla_dump_to": str(tmp_path / name), "xla_dump_hlo_pass_re": "algsimp|dce"}
        hl.run(NEGATE, on=hl.Xla(options=dump, disable_passes=passes))
        assert list((tmp_path / name).glob("*after_dce*"))
        assert bool(list((tmp_path / name).glob("*after_algsimp*"))) == (name == "on")


def test_an_unknown_option_is_an_error():
    with pytest.raises(hl.BackendError, match="xla_no_such_flag"):
        hl.run(entry(X), on=hl.Xla(options={"xla_no_such_flag": True}))
