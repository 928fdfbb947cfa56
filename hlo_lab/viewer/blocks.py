"""The block of a report that shows a graph."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hlo_lab.ir.errors import HloLabError
from hlo_lab.report.blocks import Notes, View
from hlo_lab.report.html import to_html, trusted

if TYPE_CHECKING:
    from markupsafe import Markup

    from hlo_lab.viewer.explorer.session import Session


@dataclass(frozen=True)
class GraphView(View):
    """An explorer with its panes closed: a widget in a notebook, and a frame on a page."""

    is_live = True

    session: Callable[[], Session]
    title: str
    most_nodes: int = 3_000
    """How much a page holds, since it can lay out nothing more."""

    def html(self) -> Markup:
        from hlo_lab.viewer.explorer.page import framed, to_page

        try:
            page = to_page(self.session(), (), "auto", self.most_nodes, is_packed=True)
        except HloLabError as error:
            return to_html([Notes([f"It could not be drawn. {error}"])])
        return trusted(framed(page, self.title))

    def show(self) -> None:
        from IPython.display import display

        from hlo_lab.viewer.widgets.graph import Graph

        display(Graph(self.session()))
