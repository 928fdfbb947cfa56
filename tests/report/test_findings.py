import pytest

import hlo_lab as hl
from support import NEGATE, entry

FAULTY = entry(
    "x = f32[4,3]{1,0} parameter(0)",
    "c = f32[40] constant({...})",
    *(f"moved{n} = f32[4,3]{{0,1}} copy(x)" for n in range(7)),
    "less = pred[4,3] less-than(x, x)",
    "r = f32[5] abs(x)",
)


def html(result):
    return result._repr_mimebundle_()["text/html"]


def test_findings_are_grouped_by_code_with_the_worst_first():
    found = hl.check(FAULTY)
    assert repr(found).startswith("m: 1 error, 8 warnings, 1 note\n")
    assert "… and 2 more of layout.only" in repr(found)
    for shown in (repr(found), html(found)):
        places = [
            shown.index(code) for code in ("shape.abs", "constant.elided", "layout.only", "old.")
        ]
        assert places == sorted(places)
    assert html(found).count("<b>layout.only</b>") == 1


def test_the_table_has_every_finding():
    frame = hl.check(FAULTY).to_frame()
    assert frame.groupby("severity").size().to_dict() == {"error": 1, "warning": 8, "note": 1}
    assert frame.iloc[0][["code", "instruction", "line"]].tolist() == ["shape.abs", "r", 13]


def test_nothing_found():
    found = hl.check(NEGATE)
    assert (repr(found), bool(found), len(found.to_frame())) == ("flip: nothing found", False, 0)


def test_a_trace_as_a_table():
    text = entry("x = f32[<=4] parameter(0)", "y = f32[<=4] log(x)", "t = (f32[<=4]) tuple(y)")
    frame = hl.trace(text, [[1, -1, 0]]).to_frame().set_index("instruction")
    assert frame.loc["x", ["shape", "min", "max", "mean"]].tolist() == ["f32[3 of ≤4]", -1, 1, 0]
    assert frame.loc["y", ["nans", "infs", "runs"]].tolist() == [1, 1, 1]
    assert frame.loc["t", "shape"] == "(f32[3 of ≤4])"


@pytest.mark.parametrize("verb", [hl.check, hl.trace])
def test_the_users_text_stays_text(verb, tmp_path):
    config = '"<script>alert(1)</script>"'
    lines = "x = f32[2] constant({1, 2})", "i = s32[] constant(9)"
    result = verb(
        entry(
            *lines,
            f"r = f32[1] dynamic-slice(x, i), dynamic_slice_sizes={{1}}, backend_config={config}",
        )
    )
    page = result.save(tmp_path / "report.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script" not in page
