"""The blocks that draw themselves."""

import html
import sys

import plotly.graph_objects as go
import pytest

import hlo_lab as hl
from hlo_lab.report.blocks import Text
from hlo_lab.report.charts.figures import Chart
from hlo_lab.report.html import to_html
from hlo_lab.viewer.blocks import GraphPicture, GraphView, Neighbourhood
from hlo_lab.viewer.graph import layout
from support import NEGATE, entry, python

MARKUP = entry('y = f32[] custom-call(), custom_call_target="<b>bold</b>"')


def session():
    return hl.graph(MARKUP)._session


GRAPHS = [
    lambda: GraphView(session, title='"><b>'),
    lambda: GraphView(session, with_picture=True),
    lambda: GraphPicture(session),
    lambda: Neighbourhood(hl.load(MARKUP).ir, "y"),
]


@pytest.mark.parametrize("make", GRAPHS)
def test_text_stays_text(make):
    fragment = to_html([make()])
    assert "could not be drawn" not in fragment
    assert "<b>" not in fragment
    assert "<script" not in fragment


@pytest.mark.parametrize("make", GRAPHS)
def test_a_layout_that_fails_leaves_a_note(make, monkeypatch):
    monkeypatch.setattr(layout, "_TIMEOUT_SECONDS", 0.001)
    assert "could not be drawn. The layout took over" in to_html([make()])


def test_a_frame_is_sandboxed_and_its_page_can_load_nothing():
    frame = str(GraphView(session).html())
    assert 'sandbox="allow-scripts"' in frame
    assert """"Content-Security-Policy" content="default-src 'none';""" in html.unescape(frame)


def test_a_chart_brings_plotly_once_and_gives_way_without_it(monkeypatch):
    blocks = [Chart(lambda: [go.Figure(), go.Figure()]), Text("In words", only="plain")]
    fragment = to_html(blocks)
    assert (fragment.count("* plotly.js v"), fragment.count('class="plotly-graph-div"')) == (1, 2)
    assert "In words" not in fragment
    monkeypatch.setitem(sys.modules, "plotly", None)
    assert "In words" in to_html(blocks)


def test_pictures_need_no_templates():
    said = python(
        "import sys; sys.modules.update(dict.fromkeys(['jinja2', 'markupsafe']))\n"
        f"import hlo_lab as hl; g = hl.graph({NEGATE!r}); print(g.to_svg()[:4], g.to_dot()[:7])"
    )
    assert said == "<svg digraph"
