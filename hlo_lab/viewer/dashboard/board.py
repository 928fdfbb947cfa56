"""What a dashboard holds. `page.py` writes it as HTML, and `notebook/dashboard.py` shows it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from hlo_lab.ir.module import Module
from hlo_lab.report.blocks import View
from hlo_lab.report.html import trusted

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
    """A click on a point whose `customdata` starts with a key of `graphs` and the name of an
    instruction selects that instruction. The first graph is the one shown at first."""

    words: str
    """HTML that stands above the charts, and alone where plotly is missing."""
    charts: Mapping[str, Figure] = field(default_factory=dict)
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

        return trusted(board_html(self.board()))

    def show(self) -> None:
        from IPython.display import display

        from hlo_lab.legacy.dashboard import show_live

        board = self.board()
        if board.charts and not show_live(board):
            for figure in board.charts.values():
                display(figure)
