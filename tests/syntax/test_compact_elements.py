"""`t#1` as an operand, which is how jax 0.12 dumps a get-tuple-element."""

import pytest

import hlo_lab as hl
from support import entry

NESTED = "t = (f32[2], (f32[2], s32[])) parameter(0)"
VALUE = ([1, 2], ([10, 20], 3))


@pytest.mark.parametrize("on", ["reference", "cpu"])
def test_it_is_the_element(on):
    m = hl.load(entry(NESTED, "a = f32[2] add(t#0, %t#1#0)", "b = f32[2] add(f32[2] %t#0, a)"))
    assert not hl.check(m)
    assert [x.name for x in m.instructions] == ["t", "t_0", "t_1", "t_1_0", "a", "b"]
    assert hl.run(m, [VALUE], on=on).outputs[0].tolist() == [12, 24]
    assert hl.load(m.to_text()) == m


def test_it_takes_no_name_that_the_module_has():
    m = hl.load(entry(NESTED, "a = f32[2] negate(t#0)", "t_0 = f32[2] add(a, t#1#0)"))
    assert hl.run(m, [VALUE], on="reference").outputs[0].tolist() == [9, 18]


@pytest.mark.parametrize(
    ("operand", "words"),
    [("t#7", "7"), ("t#0#0", "tuple"), ("u#0", "uses u"), ("s32[] t#0", "defined as f32[2]")],
)
def test_a_wrong_one_is_an_error_on_its_line(operand, words):
    m = hl.load(entry(NESTED, f"a = f32[2] negate({operand})"))
    errors = [finding for finding in hl.check(m) if finding.severity == "error"]
    assert any(words in finding.message and finding.line == m["a"].line for finding in errors)
