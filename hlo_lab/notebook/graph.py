"""A module's graph: displayed, exported or saved."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.findings import errors
from hlo_lab.ir.module import Module
from hlo_lab.notebook.exports import Exports
from hlo_lab.views.explorer.session import Session

if TYPE_CHECKING:
    from hlo_lab.notebook.explorer import Explorer


@dataclass(frozen=True, repr=False, eq=False)
class Graph(Exports):
    """The result of `hl.graph`."""

    _session: Session
    _form: Literal["widget", "page", "picture"] = "widget"
    _panes: tuple[str, ...] = ()
    _theme: str = "auto"

    @property
    def module(self) -> Module:
        return self._session.subject.module

    @cached_property
    def widget(self) -> Explorer:
        """The ipywidget that a notebook shows: an explorer with its other panes closed."""
        from hlo_lab.notebook.explorer import Explorer

        return Explorer(self._session, self._panes, self._theme)

    def _look(self) -> tuple[Sequence[str], str]:
        return self.widget._look() if "widget" in vars(self) else (self._panes, self._theme)

    def __repr__(self) -> str:
        return f"<Graph of {self._session.scene.heading}: {self._session.scene.caption}>"

    def _repr_mimebundle_(self, **_: object) -> dict[str, Any]:
        try:
            if self._form == "picture":
                return {"image/svg+xml": self._checked_svg()}
            return dict(self.widget._repr_mimebundle_()) if self._is_live else self._still()
        except HloLabError as error:
            return self._apology(error)

    def _ipython_display_(self) -> None:
        from IPython.display import display

        if not self._is_live:
            display({"text/plain": repr(self), **self._repr_mimebundle_()}, raw=True)
            return
        try:
            widget = self.widget
        except HloLabError as error:
            display(self._apology(error), raw=True)
        else:
            widget._ipython_display_()

    def _apology(self, error: HloLabError) -> dict[str, Any]:
        return {"text/plain": f"{self.module!r}\nIt could not be drawn. {error}"}

    @property
    def _is_live(self) -> bool:
        return self._form == "widget" and has_widgets()


def plain_graph(session: Session, is_static: bool = False) -> Graph:
    """The graph alone, unless there are errors to read."""
    panes = ("findings",) if errors(session.subject.findings) else ()
    return Graph(session, "picture" if is_static else "widget", panes)


def has_widgets() -> bool:
    try:
        import anywidget  # noqa: F401
    except ImportError:
        return False
    return True
