import threading

import numpy as np
import pytest

import hlo_lab as hl
from support import ENDLESS, EXAMPLE_LOG, NEGATE, entry, python


@pytest.fixture
def playground():
    made = hl.playground(NEGATE, [[1, 2]])
    yield made
    made.close()


def pane(playground, name):
    return playground._editor.shown["panes"][name][0]


def type_in(playground, text):
    playground._editor._handle_custom_msg({"id": "", "text": text, "author": "view"}, [])


def settle():
    for thread in threading.enumerate():
        if thread.name == "hlo-lab-playground":
            thread.join()


def test_it_starts_with_an_example_that_is_fused():
    playground = hl.playground()
    assert playground.module == hl.load(playground.text)
    assert not playground.findings
    assert "fusion" in {x.opcode for x in hl.load(pane(playground, "optimised")).instructions}


def test_an_edit_updates_all(playground):
    assert "[-1. -2.]" in pane(playground, "result")
    playground.text = NEGATE.replace("negate(x)", "multiply(x, x)")
    assert (
        playground.module["y"].opcode
        == playground._explorer._session.subject.module["y"].opcode
        == "multiply"
    )
    assert "[1. 4.]" in pane(playground, "result")
    assert "multiply" in pane(playground, "optimised")


def test_no_half_typed_text_replaces_the_good_one(playground):
    good, graph = playground.module, playground._explorer
    for end in range(len(NEGATE) - 1):
        playground.text = NEGATE[:end]
        assert (playground.module, playground._explorer) == (good, graph)
        assert "last good text" in playground._editor.shown["status"]
    assert "[-1. -2.]" in pane(playground, "result")


@pytest.mark.parametrize("wrong", ["negate(z)", "nega(x)", "add(x)"])
def test_findings_have_lines(playground, wrong):
    playground.text = NEGATE.replace("negate(x)", wrong)
    assert [finding.line for finding in playground.findings] == [4]
    assert playground.module["y"].opcode == "negate"


def test_the_text_is_never_a_path(playground):
    playground.text = str(EXAMPLE_LOG)
    assert playground.module.name == "flip"
    assert "no instruction" in playground.findings[0].message


def test_it_can_start_with_a_fault_to_fix():
    playground = hl.playground(NEGATE.replace("y = f32[2]", "y = f32[3]"))
    assert (playground.module, playground._explorer._session.subject.module["y"].opcode) == (
        None,
        "negate",
    )
    playground.text = NEGATE
    assert playground.module == hl.load(NEGATE)
    assert hl.playground("")._editor.shown["hasModule"] is False


def test_inputs_that_no_longer_fit(playground):
    playground.text = NEGATE.replace("[2]", "[3]")
    assert pane(playground, "result").startswith("Your inputs do not fit")
    assert "output 0: f32[3]" in pane(playground, "result")


def test_huge_inputs_are_not_made(playground):
    playground.text = NEGATE.replace("[2]", "[20000,20000]")
    assert "3.0 GiB, which is too much" in pane(playground, "result")


def test_an_endless_loop_is_stopped_beside_the_kernel():
    playground = hl.playground("", timeout=2)
    type_in(playground, ENDLESS)
    assert (playground.module.name, playground._editor.shown["panes"]) == ("spin", {})
    settle()
    assert "2 s" in pane(playground, "result")
    playground._shows._timeout = 60
    type_in(playground, entry("ROOT c = s32[] constant(7)"))
    settle()
    assert "s32[] = 7" in pane(playground, "result")


def test_a_function_brings_its_arguments():
    playground = hl.playground(lambda x: x + 1, [np.float32([1, 2])])
    assert "[2. 3.]" in pane(playground, "result")


def test_wrong_arguments(playground):
    with pytest.raises(hl.HloLabError, match=r"not a Module\. Pass its \.to_text\(\)"):
        playground.text = playground.module
    assert playground.text == NEGATE
    with pytest.raises(hl.HloLabError, match="timeout= takes"):
        hl.playground(timeout=None)
    with pytest.raises(hl.HloLabError, match="one value for each parameter"):
        hl.playground(NEGATE, np.ones(2))
    with pytest.raises(hl.HloLabError, match=r"hl\.extract"):
        hl.playground(NEGATE + " " * 2**19)


def test_its_copy_keeps_text_as_text(playground):
    playground.text = NEGATE + "// <script>alert(1)</script>\n"
    page = playground._repr_mimebundle_()["text/html"]
    assert "<script>" not in page
    assert all(part in page for part in ("&lt;script&gt;", "[-1. -2.]", "<img", "Optimised"))


def test_it_needs_no_widgets():
    said = python(
        "import sys; sys.modules.update(dict.fromkeys(['anywidget', 'ipywidgets', 'IPython']))\n"
        f"import hlo_lab as hl; print(hl.playground({NEGATE[:-3]!r}))"
    )
    assert "negate(x)" in said
    assert "no closing brace" in said
