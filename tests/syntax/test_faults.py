import pytest

import hlo_lab as hl
from support import SUM, entry

X = "x = f32[4] parameter(0)"


def test_a_fault_shows_its_line_and_a_caret():
    (finding,) = hl.load(entry(X, "y = f32[4] add(x x)")).findings
    assert (finding.severity, finding.instruction, finding.line) == ("error", "y", 4)
    assert str(finding) == (
        "<text>:4: error[syntax.instruction]: expected ',' or ')' in the operands, found 'x'\n"
        "    y = f32[4] add(x x)\n"
        "                     ^"
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("y = f32[4,a] abs(x)", "for dimension 1, found 'a'"),
        ("y = f32[-4] abs(x)", "for dimension 0, found '-4'"),
        ("y = f32[" + "9" * 5000 + "] abs(x)", "for dimension 0"),
        ("y = f32[4] abs(x), a={1", "this '{' is never closed"),
        ("y = f32[4] abs(x), a={1)", "expected '}', found ')'"),
        ('y = f32[4] abs(x), a="1', "this string is never closed"),
        ("y =", "the line ends here"),
        ("y = f32[4] abs(x), a", "expected an attribute"),
        ("y = f32[4] abs(x),", "the line ends here"),
        ("y = f32[4] abs(x), a=", "the line ends here"),
        ("y = f32[4] abs(x,", "the line ends here"),
        ("y = f32[4] parameter(one)", "the parameter's number"),
        ("y = constant(1)", "needs a shape"),
        ("y f32[4] abs(x)", "expected '='"),
        ("y = " + "(" * 50_000, "nested more than 64 levels"),
        ("y = f32[4] " + "abs(" * 50_000, "nested more than 64 levels"),
    ],
    ids=lambda value: value[:30],
)
def test_reading_resumes_at_the_next_instruction(line, message):
    m = hl.load(entry(X, line, "z = f32[4] negate(x)"))
    assert [instruction.name for instruction in m.instructions] == ["x", "z"]
    (finding,) = m.findings
    assert finding.line == 4
    assert message in finding.message
    assert len(str(finding)) < 500


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (entry(X)[:-2], "syntax.cut-short"),
        (entry(f"ROOT {X}", "ROOT y = f32[4] abs(x)"), "syntax.two-roots"),
        (entry(X) + "ENTRY f { y = f32[] parameter(0) }", "syntax.two-entries"),
        (entry(X, header=", is_scheduled"), "syntax.header"),
        (entry(X, before=SUM + "z = f32[] constant(1)\n"), "syntax.computation"),
        (entry(X, "y = f32[4] abs(f32[5] x)"), "shape.operand"),
        (entry(X).replace("e {", "e (x: f32[4]) -> s32[4] {"), "shape.signature"),
    ],
)
def test_a_module_with_a_fault_loads_and_does_not_run(text, code):
    m = hl.load(text)
    assert [finding.code for finding in m.findings] == [code]
    with pytest.raises(hl.HloLabError, match=code):
        hl.run(m)


def test_a_guessed_entry_is_reported_by_the_run():
    notes = hl.run(entry(X).replace("ENTRY ", "")).notes
    assert any("no computation is marked ENTRY" in note for note in notes)


def test_no_instruction_at_all_raises():
    with pytest.raises(hl.HloLabError, match=r"(?s)no HLO instruction.*<text>:3"):
        hl.load(entry("x = f32[4] parameter("))


@pytest.mark.parametrize(
    "line",
    [
        "y = f32[4] collective-reduce(x), to_apply=gone",
        "y = ((f32[4]), f32[4]) call-start(x), to_apply=gone",
        "y = ((f32[4]), f32[4]) fusion-start(x), kind=kLoop, calls=gone",
    ],
)
def test_an_undefined_callee_of_a_rare_caller(line):
    (finding,) = hl.load(entry(X, line)).findings
    assert (finding.code, finding.instruction) == ("structure.callee", "y")
