"""The widget of a dashboard's charts.

plotly's own `FigureWidget` sends and compiles all of plotly.js for each figure.
"""

import uuid
from typing import Any, ClassVar

import anywidget
import ipywidgets
import traitlets
from IPython.display import DisplayHandle, display

from hlo_lab.ir.errors import HloLabError
from hlo_lab.report import assets, palette
from hlo_lab.report.html import KEY_SCOPE, guarded, render
from hlo_lab.viewer.blocks import Board
from hlo_lab.viewer.dashboard.page import PANES, gzipped_plotly, packed_tabs, session_of
from hlo_lab.viewer.explorer.payload import data_url
from hlo_lab.viewer.explorer.session import with_source
from hlo_lab.viewer.widgets.explorer import Explorer, reply_to

_DRAWN_AT_ONCE = 20_000
"""A module of more instructions waits for a click."""


class Library(anywidget.AnyWidget):
    """Brings plotly.js to the page. All dashboards share one, so it is sent once."""

    _esm = assets.script("library_widget.js")
    _gzipped: Any = traitlets.Bytes().tag(sync=True)
    _shared: ClassVar["Library | None"] = None

    @classmethod
    def shared(cls) -> "Library":
        if cls._shared is None or cls._shared.comm is None:
            cls._shared = cls(_gzipped=gzipped_plotly(), layout={"display": "none"})
        return cls._shared


class Charts(anywidget.AnyWidget):
    """The kernel's half of `widgets/board_widget.js`, in a box with the linked explorer."""

    _esm = assets.script("board_widget.js")
    _css = assets.read("board.css")

    _tabs: Any = traitlets.Unicode().tag(sync=True)
    _graphs: Any = traitlets.List().tag(sync=True)
    _graph: Any = traitlets.Unicode().tag(sync=True)
    _still_class: Any = traitlets.Unicode().tag(sync=True)

    def __init__(self, board: Board) -> None:
        library = Library.shared()
        super().__init__(
            _tabs=packed_tabs(board.charts),
            _graphs=list(board.graphs),
            _still_class=f"hl-for-{uuid.uuid4().hex}",
        )
        self._board, self._explorers = board, dict[str, Explorer]()
        self._box = ipywidgets.VBox([library, self]).add_class(KEY_SCOPE)
        self._still = DisplayHandle()
        self._chart_picture = self._graph_picture = self._paper = ""
        self.on_msg(self._answer)

    def show(self) -> None:
        """Displays the widgets, and a still copy that they hide wherever they run."""
        words = f"<Charts: {', '.join(self._board.charts)}>"
        display({**self._box._repr_mimebundle_(), "text/plain": words}, raw=True)
        for key, linked in list(self._board.graphs.items())[:1]:
            if len(linked.module.instructions) <= _DRAWN_AT_ONCE:
                try:
                    self._select(key, "")
                    self._graph_picture = data_url(self._explorers[key]._checked_svg())
                except HloLabError as error:
                    self._box.children += (ipywidgets.Label(f"It could not be drawn. {error}"),)
        self._still.display(self._still_bundle(), raw=True)

    def _select(self, key: str, instruction: str) -> None:
        if key not in self._explorers:
            linked = self._board.graphs[key]
            panes = with_source(linked.module, PANES)
            self._explorers[key] = Explorer(session_of(linked), panes, "auto")
        self._box.children, self._graph = (*self._box.children[:2], self._explorers[key]), key
        if instruction:
            self._explorers[key].selected = instruction

    def _keep_picture(self, address: str, theme: str) -> None:
        if not self._chart_picture and address.startswith("data:image/png;base64,"):
            self._chart_picture, self._paper = address, palette.colours(theme)["paper"]
            self._still.update(self._still_bundle(), raw=True)

    def _still_bundle(self) -> dict[str, str]:
        still = render(
            "viewer/templates/dashboard_still.html",
            classes=self._still_class,
            titles=self._board.charts,
            chart=self._chart_picture,
            paper=self._paper,
            graph=self._graph_picture,
        )
        return {"text/html": guarded(still)}

    def _answer(self, _: object, message: dict[str, Any], __: object) -> None:
        def answer() -> object:
            if "detail" in message:
                tab, start, end = message["detail"]
                return list(self._board.charts.values())[tab]._spans.bars(start, end)
            if "select" in message:
                self._select(*message["select"])
            else:
                self._keep_picture(*message["picture"])
            return None

        self.send(reply_to(message, answer))
