"""A module's graph: displayed, exported or saved."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from hlo_lab.ir.diagnostics import errors
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.saving import PathLike, require_not_input, suffix_of, write_bytes, write_text
from hlo_lab.report import palette
from hlo_lab.report.html import installed
from hlo_lab.viewer.explorer import payload
from hlo_lab.viewer.explorer.session import Session
from hlo_lab.viewer.graph import layout
from hlo_lab.viewer.graph.painting import to_dot, to_svg

if TYPE_CHECKING:
    import graphviz

    from hlo_lab.viewer.widgets.explorer import Explorer


_NOTEBOOK_NODES = 400
"""What is kept beside a live widget. It adds to the notebook's size at every display."""


class Exports:
    """The pictures and files of the current view, for a graph and an explorer alike."""

    _session: Session

    def __repr__(self) -> str:
        scene = self._session.scene
        return f"<{type(self).__name__} of {scene.heading}: {scene.caption}>"

    def to_svg(self, *, theme: str | None = None) -> str:
        """The current view as SVG."""
        return to_svg(self._session.drawing, self._colours(theme), self._session.marks)

    def to_dot(self, *, theme: str | None = None) -> str:
        """The current view in Graphviz's DOT language."""
        session = self._session
        return to_dot(session.scene, self._colours(theme), session.marks, session.subject.seen)

    def to_png(self, *, theme: str | None = None) -> bytes:
        """The current view as PNG."""
        return layout.rendered([self.to_dot(theme=theme)], "png")[0]

    def to_graphviz(self) -> graphviz.Source:
        """The current view for the `graphviz` package, which needs the program `dot`."""
        import graphviz

        return graphviz.Source(self.to_dot())

    def save(self, path: PathLike, *, theme: str | None = None) -> Path:
        """Writes .html (interactive, and whole in itself), .svg, .png or .dot, by the suffix."""
        require_not_input([path], [self._session.subject.module.document.path])
        texts: dict[str, Callable[..., str]] = {".html": self._to_page, ".svg": self.to_svg}
        texts |= {".htm": self._to_page, ".dot": self.to_dot, ".gv": self.to_dot}
        suffix = suffix_of(path)
        self._session.subject.check()
        if suffix == ".png":
            return write_bytes(path, self.to_png(theme=theme))
        if suffix not in texts:
            raise HloLabError(f"Cannot save a graph as {str(path)!r}: use .html, .svg, .png, .dot.")
        return write_text(path, texts[suffix](theme=theme))

    def _look(self) -> tuple[Sequence[str], str]:
        """The open panes, and the theme."""
        raise NotImplementedError

    def _colours(self, theme: str | None) -> palette.Colours:
        theme = theme or self._look()[1]
        return palette.colours("light" if theme == "auto" else theme)

    def _checked_svg(self) -> str:
        """A picture to keep, which has the marks of findings however large the module is."""
        return payload.checked_svg(self._session, self._colours(None))

    def _to_page(self, *, theme: str | None = None) -> str:
        self._colours(theme)
        panes, own = self._look()
        return payload.to_page(self._session, panes, theme or own, payload.FILE_NODES)

    def _still(self, classes: str = "") -> dict[str, Any]:
        """An output that needs no kernel and no widgets. With `classes`, it stands in for one."""
        most, picture = _NOTEBOOK_NODES if classes else payload.FILE_NODES, self._checked_svg()
        whole = payload.to_page(self._session, *self._look(), most, is_packed=True)
        frame = payload.to_iframe(whole, picture=picture, classes=classes)
        return {"text/html": str(frame), "image/svg+xml": picture}


@dataclass(frozen=True, repr=False, eq=False)
class Graph(Exports):
    """The result of `hl.graph`."""

    _session: Session
    _form: Literal["widget", "page", "picture"] = "widget"
    _panes: tuple[str, ...] = ()
    _theme: str = "auto"

    @cached_property
    def widget(self) -> Explorer:
        """The ipywidget that a notebook shows: an explorer with its other panes closed."""
        from hlo_lab.viewer.widgets.explorer import Explorer

        return Explorer(self._session, self._panes, self._theme)

    def _look(self) -> tuple[Sequence[str], str]:
        return self.widget._look() if "widget" in vars(self) else (self._panes, self._theme)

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
        return {"text/plain": f"{self._session.subject.module!r}\nIt could not be drawn. {error}"}

    @property
    def _is_live(self) -> bool:
        return self._form == "widget" and installed("anywidget")


def plain_graph(session: Session, is_static: bool = False) -> Graph:
    """The graph alone, unless there are errors to read."""
    panes = ("findings",) if errors(session.subject.findings) else ()
    return Graph(session, "picture" if is_static else "widget", panes)
