"""The blocks that show a graph or a dashboard. They import the viewer only when drawn."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Module
from hlo_lab.report.blocks import Notes, View
from hlo_lab.report.html import installed, render, to_html, trusted
from hlo_lab.report.palette import LIGHT

if TYPE_CHECKING:
    import pandas as pd
    from markupsafe import Markup
    from plotly.graph_objects import Figure

    from hlo_lab.viewer.explorer.session import Session


_NEIGHBOURS = 9


@dataclass(frozen=True)
class GraphView(View):
    """An explorer: a widget in a notebook, and a frame on a page."""

    is_live = True

    session: Callable[[], Session]
    title: str = "HLO graph"
    most_nodes: int = 3_000
    """How much a page holds, since it can lay out nothing more."""
    panes: tuple[str, ...] = ()
    """The panes that are open on a page."""
    with_picture: bool = False
    """Whether a picture lies under the frame, for a front end that removes frames."""

    def html(self) -> Markup:
        from hlo_lab.viewer.explorer import payload

        try:
            session = self.session()
            picture = payload.checked_svg(session) if self.with_picture else ""
            whole = payload.to_page(session, self.panes, "auto", self.most_nodes, is_packed=True)
        except (HloLabError, ImportError) as error:
            return _apology(error)
        return payload.to_iframe(whole, self.title, picture)

    def show(self) -> None:
        from IPython.display import display

        from hlo_lab.viewer.widgets.graph import Graph

        display(Graph(self.session()))

    def widget(self) -> Any:
        """The ipywidget, for a box of other widgets. If it cannot be drawn, one that says why."""
        import ipywidgets

        from hlo_lab.viewer.widgets.graph import Graph

        try:
            return Graph(self.session()).widget
        except HloLabError as error:
            return ipywidgets.HTML(str(_apology(error)))


@dataclass(frozen=True)
class GraphPicture(View):
    """A session's current view as an image, which a notebook shows even if it trusts nothing."""

    session: Callable[[], Session]

    def html(self) -> Markup:
        return self._html

    @cached_property
    def _html(self) -> Markup:
        from hlo_lab.viewer.explorer import payload

        try:
            address = payload.data_url(payload.checked_svg(self.session()))
        except HloLabError as error:
            return _apology(error)
        return render("viewer/templates/picture.html", address=address)


@dataclass(frozen=True)
class Neighbourhood(View):
    """A still picture of the few instructions around one. The module is not checked for it."""

    module: Module
    culprit: str | None = None
    """The instruction in the middle, marked as an error. With none, the root is, unmarked."""

    def html(self) -> Markup:
        from hlo_lab.viewer.graph.layout import lay_out
        from hlo_lab.viewer.graph.painting import Marks, to_svg
        from hlo_lab.viewer.graph.scene import Scene
        from hlo_lab.viewer.graph.views import Place
        from hlo_lab.viewer.outline.groups import GroupIndex

        module, culprit = self.module, self.culprit
        try:
            owner, centre = module.find(culprit) if culprit else (module.entry, module.entry.root)
            label = module.label(owner, centre.name)
            (drawing,) = lay_out([Scene(GroupIndex(module, _NEIGHBOURS), Place(f"around {label}"))])
        except (HloLabError, ImportError) as error:
            return to_html([Notes([f"The graph could not be drawn. {error}"])])
        picture = to_svg(drawing, LIGHT, Marks({label: "error"} if culprit else {}))
        fitted = picture.replace("<svg ", '<svg style="max-width:100%;height:auto" ', 1)
        return render("viewer/templates/picture.html", svg=trusted(fitted))


def _apology(error: Exception) -> Markup:
    return to_html([Notes([f"It could not be drawn. {error}"])])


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
