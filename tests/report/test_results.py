import hlo_lab as hl
from support import EXAMPLE_INPUTS, EXAMPLE_LOG, entry


def test_a_run_in_three_forms():
    run = hl.run(EXAMPLE_LOG, EXAMPLE_INPUTS)
    assert "output 0: s32[3 of ≤6] = [1 4 3]" in repr(run)
    assert "s32[3 of ≤6]" in run._repr_mimebundle_()["text/html"]
    assert list(run.to_frame()["shape"]) == ["s32[3 of ≤6]", "f32[3 of ≤6]"]


def test_a_large_result_stays_short():
    shapes, operands = (", ".join([part] * 30) for part in ("f32[300,300]", "x"))
    run = hl.run(entry("x = f32[300,300] parameter(0)", f"t = ({shapes}) tuple({operands})"))
    assert "10 more in .outputs" in repr(run)
    assert len(repr(run)) < 15_000


def test_changes_escape_the_users_text():
    result = hl.upgrade(entry('x = s32[3] iota(), metadata={op_name="<img src=x>"}'))
    html = result._repr_mimebundle_()["text/html"]
    assert "&lt;img src=x&gt;" in html
    assert "<img" not in html
    assert result.to_frame()[["rule", "instruction", "line"]].to_numpy().tolist() == [
        ["iota-dimension", "x", 3]
    ]


def test_backends_in_three_forms():
    present = hl.backends()
    assert repr(present).startswith("cpu: ")
    assert "CPU core" in present._repr_mimebundle_()["text/html"]
    assert present.to_frame().backend[0] == "cpu"
