"""A module's graph: displayed, exported or saved."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Module
from hlo_lab.views.files import write_text
from hlo_lab.views.graph import dot, page, svg
from hlo_lab.views.graph.layout import Drawing, lay_out
from hlo_lab.views.graph.scene import Scene

if TYPE_CHECKING:
    import graphviz

    from hlo_lab.notebook.widget import GraphWidget


@dataclass(frozen=True, repr=False, eq=False)
class Graph:
    """The result of `hl.graph`. Exports show the computation that it opens on."""

    module: Module
    _scene: Scene
    _selected: str = ""
    _static: bool = False

    @cached_property
    def widget(self) -> GraphWidget:
        """The ipywidget that a notebook shows, with the traits `selected` and `computation`."""
        from hlo_lab.notebook.widget import GraphWidget

        return GraphWidget(self.module, self._drawing, self._selected)

    def to_svg(self) -> str:
        return svg.to_svg(self.module, self._drawing, captioned=True)

    def to_dot(self) -> str:
        return dot.to_dot(self._scene)

    def to_graphviz(self) -> graphviz.Source:
        """For the `graphviz` package, which needs Graphviz's `dot` program to render it."""
        import graphviz

        return graphviz.Source(self.to_dot())

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Writes .html (interactive, and whole in itself), .svg or .dot, by the path's suffix."""
        writers = {".html": self._to_page, ".svg": self.to_svg, ".dot": self.to_dot}
        suffix = Path(path).suffix.lower()
        if suffix not in writers:
            raise HloLabError(f"Cannot save a graph as {str(path)!r}: use {', '.join(writers)}.")
        return write_text(path, writers[suffix]())

    @cached_property
    def _drawing(self) -> Drawing:
        return lay_out([self._scene])[0]

    def _to_page(self) -> str:
        return page.to_page(self.module, self._drawing, self._selected)

    def __repr__(self) -> str:
        return f"<Graph of {self._scene.computation.name}: {self._scene.caption}>"

    def _repr_mimebundle_(self, **_: object) -> dict[str, Any]:
        """The SVG is what stays in a saved notebook."""
        try:
            bundle: dict[str, Any] = {"image/svg+xml": self.to_svg()}
            return bundle if self._static else {**bundle, **self.widget.view_reference()}
        except (HloLabError, ImportError) as error:
            return {"text/plain": f"{self.module!r}\nIt could not be drawn. {error}"}
