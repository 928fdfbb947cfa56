"""The explorer, as Python sees it."""

import json
import sys

import ipywidgets
import pandas as pd
import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output

import hlo_lab as hl
from support import EXAMPLE_LOG, entry
from support.large import layers

WIDGET = "application/vnd.jupyter.widget-view+json"


def outputs(shown):
    shell = InteractiveShell.instance()
    try:
        with capture_output() as captured:
            shell.display_formatter.format(shown)
    finally:
        InteractiveShell.clear_instance()
    return [set(output.data) - {"text/plain"} for output in captured.outputs]


def view(explorer):
    return explorer._shown["view"]


def test_a_widget_comes_with_a_copy_that_needs_none():
    m = hl.load(EXAMPLE_LOG)
    still = {"text/html", "image/svg+xml"}
    assert outputs(m) == outputs(hl.explore(m)) == [{WIDGET}, still]
    assert outputs(hl.explore(m, static=True)) == [still]
    assert outputs(hl.graph(m, static=True)) == [{"image/svg+xml"}]
    assert set(m._repr_mimebundle_()) == {WIDGET, "image/svg+xml", "text/plain"}


def test_without_the_widget_package_it_is_html(monkeypatch):
    monkeypatch.setitem(sys.modules, "anywidget", None)
    assert outputs(hl.explore(EXAMPLE_LOG)) == [{"text/html", "image/svg+xml"}]


def test_the_view_follows_the_traits():
    explorer = hl.explore(EXAMPLE_LOG)
    explorer.selected = "%compare.19"
    assert (explorer.selected, explorer.focus) == ("compare.19", "best-first.14")
    assert [x["text"] for x in view(explorer)["crumbs"]] == ["SyncTensorsGraph.40", "best-first.14"]
    explorer.focus = "total.26"
    assert (explorer.selected, view(explorer)["focus"]) == ("", "total.26")
    explorer.focus = "sort.20"
    assert explorer.focus == "around sort.20"
    explorer.focus = None
    explorer.expanded = ["sort.20>best-first.14"]
    explorer.selected = "compare.19"
    assert (explorer.focus, explorer.expanded) == (
        "SyncTensorsGraph.40",
        ("sort.20>best-first.14",),
    )


TWO_CALLS = entry(
    *("zero = s32[] constant(0)", "a = f32[] constant(1)", "b = f32[] constant(50)"),
    *("c = f32[] call(a), to_apply=f", "d = f32[] call(b), to_apply=f"),
    "e = f32[] conditional(zero, c, d), branch_computations={g, g}",
    before="f {\n p = f32[] parameter(0)\n n = f32[] negate(p)\n}\ng {\n q = f32[] parameter(0)\n}\n",
)


def test_paths_into_a_computation_end_at_any_of_its_calls():
    assert view(hl.explore(TWO_CALLS, focus="between b and n"))["shown"] == ["b", "d"]


def test_the_operands_of_an_expanded_call_start_go_to_its_parameters():
    module = entry(
        "x = f32[] parameter(0)",
        "start = ((f32[]), f32[]) call-start(x), to_apply=f",
        "done = f32[] call-done(start)",
        before="f {\n p = f32[] parameter(0)\n n = f32[] negate(p)\n}\n",
    )
    explorer = hl.explore(module)
    explorer.expanded = ["start>f"]
    assert 'data-source="x" data-target="p"' in explorer.to_svg()


def test_a_value_that_is_one_of_several_says_so_and_branches_have_numbers():
    explorer = hl.explore(hl.trace(TWO_CALLS))
    explorer.expanded = ["c>f"]
    assert (explorer.to_svg().count("last of 2"), "branch 1: g" in explorer.to_svg()) == (2, True)


@pytest.mark.parametrize(
    ("trait", "value", "words"),
    [
        ("selected", "sort.2", "Did you mean sort.20"),
        ("selected", 3, "is a name"),
        ("focus", "total.2", "Did you mean total.26"),
        ("focus", "total.26#4", "no group"),
        ("focus", "between left.15 and right.16", "No path"),
        ("expanded", "sort.20", "a list"),
        ("expanded", ["sort.20>nowhere"], "nowhere"),
        ("expanded", ["gather.24>total.26"], "does not call"),
        ("overlay", "byte", "Did you mean bytes"),
        ("overlay", pd.Series([1, 2]), "names no instruction"),
        ("overlay", pd.DataFrame(), "Take one column"),
        ("panes", ["graph"], "text, details, findings"),
        ("theme", "blue", "auto, light, dark"),
    ],
)
def test_a_bad_value_changes_nothing(trait, value, words):
    explorer = hl.explore(EXAMPLE_LOG, selected="gather.24", overlay="bytes")
    before = explorer.get_state(), explorer.focus, explorer.overlay, explorer.to_svg()
    with pytest.raises(hl.HloLabError, match=words):
        setattr(explorer, trait, value)
    assert (explorer.get_state(), explorer.focus, explorer.overlay, explorer.to_svg()) == before


def test_it_composes_with_ipywidgets():
    m = hl.load(layers(60))
    first, second, menu = hl.explore(m), hl.explore(m), ipywidgets.Dropdown(options=["", "bent.40"])
    assert ipywidgets.VBox([menu, first]).children[1] is first
    ipywidgets.link((first, "selected"), (second, "selected"))
    ipywidgets.dlink((menu, "value"), (first, "selected"))
    foci = []
    second.observe(lambda change: foci.append(change.new), "focus")
    menu.value = "bent.40"
    assert "bent.40" in view(second)["shown"]
    assert foci == [first.focus]


def test_an_observer_may_move_the_view():
    explorer = hl.explore(layers(60))
    explorer.observe(lambda x: setattr(explorer, "focus", f"feeding {x.new}"), "selected")
    explorer.selected = "bent.3"
    assert (explorer.selected, explorer.focus) == ("bent.3", "feeding bent.3")
    assert view(explorer)["focus"] == "feeding bent.3"


def test_new_values_under_the_old_name_are_drawn():
    explorer = hl.explore(EXAMPLE_LOG, overlay=pd.Series({"sort.20": 11}, name="time"))
    explorer.overlay = pd.Series({"sort.20": 22}, name="time")
    assert explorer.overlay == "time"
    assert ">22<" in view(explorer)["layers"]["time"]["svg"]
    explorer.overlay = None
    assert (explorer.overlay, view(explorer)["layers"]) == (None, {})


def test_a_constant_with_no_chip_of_its_own_is_drawn_when_it_is_selected():
    lines = (f"x{n} = f32[2] add(x{n - 1}, ones)" for n in range(1, 40))
    start = ("one = f32[] constant(1)", "ones = f32[2] broadcast(one), dimensions={}")
    explorer = hl.explore(entry(*start, "x0 = f32[2] parameter(0)", *lines))
    assert 'data-name="one"' not in explorer.to_svg()
    explorer.selected = "one"
    assert 'class="hl-node" data-name="one"' in explorer.to_svg()


def test_the_first_payload_is_small_whatever_the_module_holds():
    shape, note = f"({', '.join(['f32[<=1000,1000,1000]{2,1,0}'] * 40)})", "n" * 3000
    name = "long_" * 12 + "{}"
    lines = [f"{name.format(0)} = {shape} parameter(0)"]
    for n in range(1, 199):
        operands = ", ".join(name.format(max(n - back, 0)) for back in range(1, 30))
        lines.append(f'{name.format(n)} = {shape} frob({operands}), a="{note}", b="{note}"')
    explorer = hl.explore(entry(*lines), overlay="bytes")
    assert len(json.dumps(explorer.get_state())) < 1_000_000


def test_a_terminal_gets_text():
    m = hl.load(EXAMPLE_LOG)
    for result in (m, hl.compare(m, on=["reference", "reference"])):
        InteractiveShell.instance().display_formatter.active_types = ["text/plain"]
        assert outputs(result) == [set()]
