"""The planter of faults, by which the verdict is measured, plants what it says."""

import random

import numpy as np
import pytest

import hlo_lab as hl
from hlo_lab.syntax.printer import to_text
from support import SUM, entry, mutations

X, Y = np.float32([[1, 2], [3, 5]]), np.float32([[7, 11], [13, 17]])
PARAMETERS = "x = f32[2,2] parameter(0)", "y = f32[2,2] parameter(1)"
DOT = "ROOT z = f32[2,2] dot(x, y), lhs_contracting_dims={1}, rhs_contracting_dims={0}"
SUBTRACT = "ROOT z = f32[2,2] subtract(x, y)"
ROWS = "zero = f32[] constant(0)", "ROOT z = f32[2] reduce(x, zero), dimensions={1}, to_apply=sum"
LOOP = """HloModule m
test {
  s = (s32[], f32[]) parameter(0)
  seen = s32[] get-tuple-element(s), index=0
  limit = s32[] constant(3)
  ROOT more = pred[] compare(seen, limit), direction=LT
}
body {
  t = (s32[], f32[]) parameter(0)
  i = s32[] get-tuple-element(t), index=0
  one = s32[] constant(1)
  next = s32[] add(i, one)
  v = f32[] get-tuple-element(t), index=1
  dead = f32[] sine(v)
  square = f32[] multiply(v, v)
  ROOT state = (s32[], f32[]) tuple(next, square)
}
ENTRY e {
  start = (s32[], f32[]) parameter(0)
  ROOT loop = (s32[], f32[]) while(start), condition=test, body=body
}"""


def results_of_mutants(text, kind, inputs):
    module = hl.load(text).ir
    mutants = {to_text(mutations.plant(module, kind, random.Random(seed))[0]) for seed in range(30)}
    return sorted(hl.run(x, inputs, on="reference").outputs[0].tolist() for x in mutants)


@pytest.mark.parametrize(
    ("kind", "lines", "expected"),
    [
        (mutations.wrong_op, [SUBTRACT], [X + Y]),
        (mutations.wrong_operand, [DOT], [X @ X, Y @ Y]),
        (mutations.wrong_constant, ROWS, [X.sum(1) + 1]),
        (mutations.wrong_axis, ROWS, [X.sum(0)]),
        (mutations.wrong_axis, [DOT], [X.T @ Y, X @ Y.T]),
        (mutations.lost_term, [SUBTRACT], [X, -Y]),
        (mutations.lost_term, [DOT], [X[:, :1] @ Y[:1]]),
        (mutations.value_off, [SUBTRACT], [(X - Y) * np.float32(1.01)]),
    ],
)
def test_each_kind_gives_all_its_mutants_and_no_others(kind, lines, expected):
    found = results_of_mutants(entry(*PARAMETERS, *lines, before=SUM), kind, [X, Y])
    assert found == sorted(x.tolist() for x in expected)


def test_a_value_is_off_by_a_quarter_in_bf16():
    text = entry("x = bf16[] parameter(0)", "ROOT y = bf16[] negate(x)")
    assert results_of_mutants(text, mutations.value_off, [4]) == [-5]


def test_a_loop_has_faults_but_not_in_its_counter_or_in_dead_code():
    names = {x.name for _, x in mutations.live_instructions(hl.load(LOOP).ir)}
    assert names == {"start", "loop", "limit", "t", "v", "square", "state"}


def test_a_scale_keeps_an_output_within_its_type():
    assert mutations.factor_for(X, 1e-8) == np.float32(1e-8)
    assert 1e3 < (X.astype("f2") * mutations.factor_for(X.astype("f2"), 1e8)).max() < np.inf


def test_a_case_has_the_mutants_outputs_and_the_originals_text():
    *faulty, control = mutations.faulty_cases("m", hl.load(lambda x, y: x - y, args=(X, Y)), 2)
    np.testing.assert_allclose(control.run.outputs[0], (X - Y) * faulty[-1].fault.scale, rtol=1e-6)
    assert control.compare().verdict == "equal"
    assert len({case.fault.kind for case in faulty}) == 2
    for case in faulty:
        right = (X - Y) * np.float64(case.fault.scale)
        change = np.linalg.norm(case.run.outputs[0] - right) / np.linalg.norm(right)
        assert case.fault.change == pytest.approx(change, rel=1e-3)
        assert case.compare().verdict == "mismatch"
        assert case.fault.changes_an_output


@pytest.mark.parametrize(
    ("healthy", "off", "changes"),
    [(0, 1e-7, False), (0, 1e-6, True), (1e-4, 1e-4, False), (1e-4, 3e-4, True), (0, np.nan, True)],
)
def test_a_change_is_more_than_twice_the_rounding_at_any_scale(healthy, off, changes):
    counts, factor = np.int32([4, 5]), np.float32(1e-8)
    rounding = mutations.rounding_of([counts, X], [counts, X * (1 + healthy)])
    right = [counts, X * factor]
    assert (
        mutations.exceeds_rounding(right, [counts, X * factor * (1 + off)], rounding, [factor])
        == changes
    )
    assert mutations.exceeds_rounding(right, [counts + 1, right[1]], rounding, [factor])
