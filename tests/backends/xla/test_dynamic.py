"""A dynamic module must give what NumPy gives at the real sizes, with one strategy or the other."""

import json

import numpy as np
import pytest

import hlo_lab as hl
from hlo_lab.backends.xla import run as runtime
from hlo_lab.backends.xla.program import LoweringStrategy, next_strategy
from hlo_lab.transforms.dynamic_padder import bounds
from support import EXAMPLE_INPUTS, EXAMPLE_LOG, SUM, entry, shared
from support.static_equivalents import force_lowering

CALLEES = (
    SUM
    + """
by_key { a = f32[] parameter(0) b = f32[] parameter(1) c = f32[] parameter(2) d = f32[] parameter(3)
  ROOT less = pred[] compare(a, b), direction=LT }
again { s = (s32[], f32[@5]) parameter(0) i = s32[] get-tuple-element(s), index=0
  ROOT more = pred[] compare(i, s32[] constant(3)), direction=LT }
double { s = (s32[], f32[@5]) parameter(0) i = s32[] get-tuple-element(s), index=0
  v = f32[@5] get-tuple-element(s), index=1
  ROOT next = (s32[], f32[@5]) tuple(s32[] add(i, s32[] constant(1)), f32[@5] add(v, v)) }
"""
)
GIVEN = (
    "x = f32[<=5] parameter(0)",
    "m = f32[<=5,4] parameter(1)",
    "q = f32[<=5,<=4] parameter(2)",
    "zero = f32[] constant(0)",
    "ramp = f32[5] iota(), iota_dimension=0",
)
X = np.float32([-3, -1, -2])
M = np.arange(1, 13, dtype=np.float32).reshape(3, 4)
Q = M[:, :2]
LOOP = "s = (s32[], f32[@5]) tuple(s32[] constant(0), x); l = (s32[], f32[@5]) while(s), condition=again, body=double"

# Each runs twice, with @ as `<=` and as nothing: a size travels with its value either way.
RIGHT = [
    ("r = f32[@5] negate(x)", -X),
    ("r = f32[@4,@5] transpose(q), dimensions={1,0}", Q.T),
    ("e = f32[@5] exponential(x); r = f32[] reduce(e, zero), dimensions={0}, to_apply=sum", np.exp(X).sum()),
    ("s = f32[@5] reduce(q, zero), dimensions={1}, to_apply=sum; r = f32[@5] abs(s)", Q.sum(1)),
    ("s = f32[@5] reduce(m, zero), dimensions={1}, to_apply=sum; r = s32[] get-dimension-size(s), dimensions={0}", 3),
    ("r = f32[@5,@5] dot(m, m), lhs_contracting_dims={1}, rhs_contracting_dims={1}", M @ M.T),
    ("r = f32[@10] concatenate(x, x), dimensions={0}", np.r_[X, X]),
    ("r = f32[@20] reshape(q)", Q.ravel()),
    ("r = f32[@5] reverse(x), dimensions={0}", X[::-1]),
    ("r = f32[@8] pad(x, zero), padding=1_2", np.pad(X, (1, 2))),
    ("r = f32[@2] slice(x), slice={[0:2]}", X[:2]),
    ("r = f32[@4] slice(x), slice={[0:4]}", X),
    ("r = f32[@4] slice(x), slice={[1:5]}", X[1:]),
    ("s = f32[1] slice(x), slice={[1:2]}; r = f32[] reshape(s)", X[1]),
    ("r = pred[@5] convert(x)", X != 0),
    ("i = f32[@5] iota(), iota_dimension=0; r = f32[@5] add(i, x)", X + np.arange(3)),
    ("a = f32[@5,@5] broadcast(x), dimensions={0}; b = f32[@5,@5] broadcast(x), dimensions={1}; r = f32[@5,@5] subtract(a, b)", X[:, None] - X),
    ("p = pred[@5] compare(x, x), direction=EQ; r = f32[@5] select(p, ramp, ramp)", [0, 1, 2]),
    ("r = f32[@5] clamp(x, ramp, ramp)", [0, 1, 2]),
    ("r = f32[@5] map(ramp, x), dimensions={0}, to_apply=sum", X + np.arange(3)),
    ("s = (f32[@5], f32[5]) sort(x, ramp), dimensions={0}, to_apply=by_key; r = f32[5] get-tuple-element(s), index=1", [*np.argsort(X), 3, 4]),
    ("r = f32[@4] reduce-window(x, zero), window={size=2}, to_apply=sum", X[1:] + X[:-1]),
]  # fmt: skip


def module(body, bound="<="):
    return entry(*GIVEN, *body.split("; "), before=CALLEES).replace("@", bound)


@pytest.mark.parametrize("bound", ["<=", ""], ids=["declared", "undeclared"])
@pytest.mark.parametrize(("body", "expected"), RIGHT, ids=[body[-40:] for body, _ in RIGHT])
def test_against_numpy(body, expected, bound):
    (output,) = hl.run(module(body, bound), [X, M, Q]).outputs
    assert output.shape == np.shape(expected)
    np.testing.assert_allclose(output, expected, rtol=1e-6)


def lowering_note(run):
    return next((note for note in run.notes if note.startswith("Lowered")), None)


@pytest.mark.parametrize("bound", ["<=", ""], ids=["declared", "undeclared"])
def test_a_size_goes_through_a_loop_with_xlas_own_dynamic_shapes(bound):
    run = hl.run(module(LOOP, bound), [X, M, Q])
    np.testing.assert_array_equal(run.outputs[1], 8 * X)
    assert not lowering_note(run)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("r = f32[@5,@4,2] broadcast(q), dimensions={0,1}", np.stack([Q, Q], -1)),
        ("r = pred[@5,@4] convert(q)", Q != 0),
        ("r = f32[@5,@4,1] reshape(q)", Q[..., None]),
        ("r = f32[@10,2] reshape(m), inferred_dimension=0", M.reshape(6, 2)),
        ("r = f32[@5] reduce-window(x, zero), window={size=3 pad=1_1}, to_apply=sum", [-4, -6, -3]),
        ("r = f32[] reduce(x, f32[] constant(10)), dimensions={0}, to_apply=sum", 4),
        ("r = f32[@5] shuffle(x), dimensions={0}, mode=rotate, shifts={-4}", np.roll(X, 4)),
    ],
)
def test_what_stablehlo_cannot_carry_is_lowered_and_named(body, expected):
    run = hl.run(module(body), [X, M, Q])
    assert np.array_equal(run.outputs[0], expected)
    assert "masks: r " in lowering_note(run)


@pytest.fixture
def all_legal(monkeypatch):
    monkeypatch.setattr(bounds, "why_illegal", lambda site: None)


REJECTED = "n = f32[@5,@4] negate(q); r = pred[@5,@4] convert(n); s = pred[@5,@4] not(r)"
FOREIGN = 'f = f32[2] custom-call(x), custom_call_target="absent"'


def test_a_module_that_xla_rejects_is_lowered_and_stays_so(all_legal, monkeypatch):
    m = hl.load(module(REJECTED))
    for _ in range(2):
        run = hl.run(m, [X, M, Q])
        np.testing.assert_array_equal(run.outputs[0], Q == 0)
        assert lowering_note(run).endswith("XLA could not convert r.")
        monkeypatch.setattr(runtime, "next_strategy", None)


def test_without_the_check_xlas_own_failure_shows():
    with pytest.raises(hl.BackendError, match="single bounded dimension") as caught:
        hl.run(module(REJECTED), [X, M, Q], check=False)
    assert caught.value.instruction == "r"


def test_without_the_check_a_risk_is_noted():
    run = hl.run(module("r = f32[@4] slice(x), slice={[1:5]}"), [X, M, Q], check=False)
    assert not lowering_note(run)
    assert "r takes part of a bounded dimension" in run.notes[-1]


def test_a_timeout_is_not_tried_again():
    killed = hl.BackendError("timed out", stage="compile", signal="SIGKILL")
    assert next_strategy(LoweringStrategy(may_lower=True), killed) is None
    assert next_strategy(
        LoweringStrategy(may_lower=True), hl.BackendError("failed", stage="compile")
    )


def test_what_cannot_be_lowered_is_refused_by_name():
    with pytest.raises(hl.BackendError, match=r"f \(absent\) has a dynamic operand") as caught:
        hl.run(module(f"{REJECTED}; {FOREIGN}"), [X, M, Q])
    assert caught.value.instruction == "f"
    assert "since r converts" in str(caught.value)


def test_a_module_that_fails_both_ways_tells_of_both():
    with pytest.raises(
        hl.BackendError, match=r"(?s)XLA on cpu failed.*cannot be lowered"
    ) as caught:
        hl.run(module(FOREIGN), [X, M, Q])
    assert caught.value.instruction == "f"


def test_the_nms_log_both_ways(monkeypatch):
    log, inputs = shared("cases/nms_crash_2020.log"), shared("cases/nms_crash_2020.json")
    for is_lowered in (False, True):
        run = hl.run(log, json.loads(inputs.read_text())["inputs"])
        assert run.outputs[0].tolist() == [2, 0, 3, 1]
        assert bool(lowering_note(run)) == is_lowered
        force_lowering(monkeypatch)


def test_xlas_own_tests_of_bounded_shapes_run():
    for m in hl.scan(shared("corpus/xla/tests/import_bounded_dynamism.hlo")).modules:
        run = hl.run(m)
        expected = hl.run(m, run.inputs, on="reference").outputs[0]
        np.testing.assert_array_equal(run.outputs[0], expected, strict=True)


@pytest.mark.parametrize("size", range(6))
def test_every_size_shows_as_real(size):
    x = np.arange(size, dtype=np.float32)
    run = hl.run(entry("x = f32[<=5] parameter(0)", "y = f32[<=5] negate(x)"), [x])
    np.testing.assert_array_equal(run.outputs[0], -x, strict=True)
    assert f"f32[{size} of ≤5]" in repr(run)


def test_dynamic_parts_of_tuples_and_parameters_out_of_order():
    m = entry(
        "b = s32[<=3,2] parameter(1)",
        "a = (token[], (f32[], f32[2,<=4])) parameter(0)",
        "ROOT r = ((token[], (f32[], f32[2,<=4])), s32[<=3,2]) tuple(a, b)",
    )
    outputs = hl.run(m, [(None, (1, [[1, 2, 3], [4, 5, 6]])), [[7, 8]]]).outputs
    assert [x if x is None else x.tolist() for x in outputs] == [
        None,
        1,
        [[1, 2, 3], [4, 5, 6]],
        [[7, 8]],
    ]
    assert hl.run(m, [(None, (1, [[], []])), []]).outputs[3].shape == (0, 2)


ADD = entry("x = f32[<=5] parameter(0)", "y = f32[<=5] parameter(1)", "z = f32[<=5] add(x, y)")


@pytest.mark.parametrize("seed", range(4))
def test_generated_sizes_agree(seed):
    run = hl.run(ADD, seed=seed)
    np.testing.assert_array_equal(run.outputs[0], run.inputs[0] + run.inputs[1], strict=True)


def test_a_dimension_with_no_bound_is_refused():
    with pytest.raises(hl.BackendError, match=r"x is f32\[\?\], and XLA needs a bound"):
        hl.run(entry("x = f32[?] parameter(0)"))


def test_the_bundled_log():
    scores = np.float32(EXAMPLE_INPUTS[0])
    kept = np.argsort(-scores)[: (scores > EXAMPLE_INPUTS[1]).sum()]
    positions, shares = hl.run(EXAMPLE_LOG, EXAMPLE_INPUTS).outputs
    np.testing.assert_array_equal(positions, kept)
    np.testing.assert_allclose(shares, scores[kept] / scores[kept].sum(), rtol=1e-6)


def test_calls_nested_too_deeply_are_refused():
    roots = ["negate(p)", *(f"call(p), to_apply=c{n}" for n in range(500))]
    calls = (
        f"c{n} {{ p = f32[<=5] parameter(0) r = f32[<=5] {x} }}\n" for n, x in enumerate(roots)
    )
    m = entry(
        "x = f32[<=5] parameter(0)", "y = f32[<=5] call(x), to_apply=c500", before="".join(calls)
    )
    with pytest.raises(hl.BackendError, match="nested too deeply"):
        hl.run(m)
