import pytest

import hlo_lab as hl
from support import EXAMPLE_LOG, entry

WIDGET = "application/vnd.jupyter.widget-view+json"


def test_a_module_displays_as_a_widget_with_a_picture():
    m = hl.load(EXAMPLE_LOG)
    assert set(m._repr_mimebundle_()) == {WIDGET, "image/svg+xml"}
    assert set(hl.graph(m, static=True)._repr_mimebundle_()) == {"image/svg+xml"}


def test_the_view_follows_the_traits():
    widget = hl.graph(EXAMPLE_LOG).widget
    widget.selected = "compare.19"
    assert widget.computation == "best-first.14"
    assert widget._view["path"] == ["SyncTensorsGraph.40", "best-first.14"]
    widget.computation = "total.26"
    assert (widget.selected, widget._view["focus"]) == ("", "add.29")
    with pytest.raises(hl.HloLabError, match="no instruction named 'nothing'"):
        widget.selected = "nothing"


def test_selecting_what_is_hidden_moves_the_view():
    lines = (f"x{n} = f32[] abs(x{n - 1})" for n in range(1, 1000))
    widget = hl.graph(entry("x0 = f32[] parameter(0)", *lines)).widget
    assert "x5" not in widget._view["details"]
    widget.selected = "x5"
    assert "x5" in widget._view["details"]
