import sys

import IPython.display
import pandas as pd
import plotly.graph_objects as go
import pytest

import hlo_lab as hl
from hlo_lab.report import html
from hlo_lab.report.blocks import Text
from hlo_lab.viewer.blocks import Board, Dashboard, Linked
from hlo_lab.viewer.dashboard import widget as charts
from support import entry


@pytest.fixture
def board():
    module = hl.load(entry("x = f32[] parameter(0)", "y = f32[] abs(x)")).ir
    graphs = {
        "m": Linked(module, pd.Series({"y": 1.0}, name="seconds")),
        "unmatched": Linked(module, pd.Series({"elsewhere": 1.0})),
    }
    return Board(charts={"One": go.Figure(), "Two": go.Figure()}, graphs=graphs)


def test_without_widgets_the_figures_are_plain(board, monkeypatch):
    shown = []
    monkeypatch.setitem(sys.modules, "anywidget", None)
    monkeypatch.setattr(IPython.display, "display", lambda output, **_: shown.append(output))
    html.show([Text("Words"), Dashboard(lambda: board)])
    assert "Words" in shown[0]["text/html"]
    assert list(map(id, shown[1:])) == list(map(id, board.charts.values()))


def test_a_large_module_waits_for_a_click(board, monkeypatch):
    monkeypatch.setattr(charts, "_DRAWN_AT_ONCE", 1)
    widget, replies = charts.Charts(board), []
    monkeypatch.setattr(widget, "send", replies.append)
    widget.show()
    assert widget._explorers == {}
    for key, overlay in (("m", "seconds"), ("unmatched", None)):
        widget._answer(None, {"id": "1", "select": [key, "y"]}, None)
        assert (widget._box.children[-1].selected, widget._box.children[-1].overlay) == (
            "y",
            overlay,
        )
    assert replies == [{"id": "1", "result": None}] * 2


def test_plotly_is_sent_once_unless_its_widget_was_closed(board):
    first, second = (charts.Charts(board)._box.children[0] for _ in range(2))
    assert first is second
    first.close()
    assert charts.Charts(board)._box.children[0].comm is not None
