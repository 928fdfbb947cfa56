import re

import pytest

import hlo_lab as hl
from support import EXAMPLE_LOG, NEGATE, SUM, entry

WHOLE = hl.load(EXAMPLE_LOG)
TEXT = WHOLE.to_text().rstrip()
ENDS = [match.end() for match in re.finditer(r"(?m)^  .*$", TEXT)]
STARTS = [match.start() for match in re.finditer(r"(?m)^  .*$", TEXT)]


def assert_draws_and_does_not_run(m):
    assert hl.graph(m).to_dot().startswith("digraph")
    with pytest.raises(hl.HloLabError, match=r"cut short|not defined|middle of|left out"):
        hl.run(m)


@pytest.mark.parametrize(
    "after", ["", "\nTraceback (most recent call last):\n  x\nError: in\n%q.1 = f32[] abs(%r)\n"]
)
def test_a_file_cut_anywhere_keeps_every_whole_instruction(after):
    for cut in range(ENDS[0], len(TEXT) - 1, 7):
        m = hl.load(TEXT[:cut] + after)
        whole = sum(end <= cut for end in ENDS)
        assert m.instructions[:whole] == WHOLE.instructions[:whole], cut
        assert len(m.instructions) <= whole + 1, cut
        assert_draws_and_does_not_run(m)


def test_a_file_whose_start_is_lost():
    for cut in range(STARTS[0] + 5, STARTS[-2], 11):
        m = hl.load(TEXT[cut:])
        whole = sum(start >= cut for start in STARTS)
        assert m.instructions[-whole:] == WHOLE.instructions[-whole:], cut
        assert_draws_and_does_not_run(m)


@pytest.mark.parametrize("mark", ["...", "…", "[...]", "<snip>", "... (120 more lines)"])
def test_lines_left_out(mark):
    m = hl.load(
        entry(
            "x = f32[] parameter(0)",
            mark,
            "y = f32[] add(x, gone)",
            "z = f32[] call(y), to_apply=f",
        )
    )
    assert [(f.code, f.line) for f in m.findings] == [
        ("syntax.left-out", 4),
        ("structure.operand", 5),
        ("structure.callee", 6),
    ]
    drawn = hl.graph(m).to_svg()
    assert "gone is undefined" in drawn
    assert ">? f<" in drawn
    assert "data-computation" not in drawn
    assert_draws_and_does_not_run(m)


def test_quoted_lines_are_a_fragment_even_with_shapes():
    lines = "%a = f32[2] abs(f32[2] %x)\n%b = f32[2] negate(f32[2] %a)\n"
    assert [each.name for each in hl.load(lines).entry.parameters] == ["x"]
    for paste in (
        f"See here:\n{lines}Why is that?",
        f"```\n{lines}```",
        "".join(f"# {x}\n" for x in lines.splitlines()),
    ):
        m = hl.load(paste)
        assert [each.name for each in m.instructions] == ["a", "b"]
        assert_draws_and_does_not_run(m)


def test_a_line_that_failed_is_not_also_missing():
    m = hl.load(
        entry("x = f32[] parameter(0)", "y = f32[] abs(x x)", "z = f32[] abs(y)", "w = f32[ abs(z)")
    )
    assert [f.instruction for f in m.findings] == ["y", "w"]


@pytest.mark.parametrize("between", ["// -----\n", "```\nand then\n```\n", "\n"])
def test_modules_with_no_header(between):
    bare = NEGATE.partition("\n")[2]
    dump = hl.scan(between.join([SUM + bare, bare.replace("negate", "abs")]))
    assert [(len(m.computations), m["y"].opcode, m.findings) for m in dump.modules] == [
        (2, "negate", ()),
        (1, "abs", ()),
    ]


def test_nothing_is_dropped_without_a_finding():
    m = hl.load(f"Compiling:\nHloModule other\nDone with it.\n{NEGATE}And also this one\n{SUM}")
    assert m == hl.load(NEGATE)
    assert [(f.code, f.line) for f in m.findings] == [("load.no-body", 2), ("load.left-out", 10)]


def test_a_header_tells_that_the_entry_is_lost():
    header = "HloModule m, entry_computation_layout={(f32[4]{0})->f32[]}\n"
    assert [f.code for f in hl.load(header + SUM).findings] == ["syntax.cut-short"]
    fitting = header.replace("f32[4]{0}", "f32[], f32[]")
    assert [f.code for f in hl.load(fitting + SUM).findings] == ["syntax.no-entry"]
