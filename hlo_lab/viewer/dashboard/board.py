"""A dashboard: charts in tabs, over the graph in which a click on them selects."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from hlo_lab.ir.module import Module
from hlo_lab.report.blocks import View
from hlo_lab.report.html import installed

if TYPE_CHECKING:
    import pandas as pd
    from markupsafe import Markup
    from plotly.graph_objects import Figure


class Linked(NamedTuple):
    """A module to draw under the charts."""

    module: Module
    overlay: pd.Series[float]
    """Indexed by instruction."""


@dataclass(frozen=True)
class Board:
    """The charts and graphs of a dashboard.

    A click on a point whose `customdata` starts with a key of `graphs` and the name of an
    instruction selects that instruction. The first graph is the one shown at first.
    """

    charts: Mapping[str, Figure]
    """By the title of the tab."""
    graphs: Mapping[str, Linked] = field(default_factory=dict)


@dataclass(frozen=True)
class Dashboard(View):
    """The block of a report that shows a board."""

    needs = ("plotly",)
    is_live = True

    board: Callable[[], Board]
    """Called only when it is drawn, so it may import plotly."""

    def html(self) -> Markup:
        from hlo_lab.viewer.dashboard.page import board_html

        return board_html(self.board())

    def show(self) -> None:
        from IPython.display import display

        board = self.board()
        if board.charts and not show_live(board):
            for figure in board.charts.values():
                display(figure)


def show_live(board: Board) -> bool:
    """Displays the board as widgets, and says whether it could: that takes them and a kernel."""
    if not installed("anywidget", "jinja2"):
        return False
    from IPython.core.getipython import get_ipython

    if getattr(get_ipython(), "kernel", None) is None:
        return False
    from hlo_lab.viewer.dashboard.widget import Charts

    Charts(board).show()
    return True
