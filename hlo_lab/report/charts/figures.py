"""Plotly figures: their common look, and their block in a report.

This file can be imported without plotly.
"""

from __future__ import annotations

import html
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hlo_lab.ir.wording import printable
from hlo_lab.report.blocks import View
from hlo_lab.report.html import trusted

if TYPE_CHECKING:
    from markupsafe import Markup
    from plotly.graph_objects import Figure

ALARM = "#d62f2f"
OURS = "hlo-lab"
"""The `meta` of a layout, by which `widgets/guard.js` knows our figures."""


@dataclass(frozen=True)
class Chart(View):
    """The block of a report that shows plain figures, one under the other.

    On a page it brings plotly.js along, so a report should have one such block.
    """

    needs = ("plotly",)
    is_live = True

    figures: Callable[[], Iterable[Figure]]
    """Called only when they are drawn, so it may import plotly."""
    notebook_figures: Callable[[], Iterable[Figure]] | None = None
    """What a notebook shows, if not the same."""
    has_toolbar: bool = True
    """Whether a page shows plotly's buttons."""

    def html(self) -> Markup:
        config = {"displaylogo": False, "responsive": True}
        if not self.has_toolbar:
            config["displayModeBar"] = False
        parts = (
            figure.to_html(
                full_html=False,
                include_plotlyjs=number == 0,
                config=config,
                default_height=figure.layout.height or "100%",
            )
            for number, figure in enumerate(self.figures())
        )
        return trusted("".join(parts))

    def show(self) -> None:
        from IPython.display import display

        for figure in (self.notebook_figures or self.figures)():
            display(figure)


def label(words: str) -> str:
    """Escapes text for a figure: plotly reads tags, and a notebook typesets between two `$`."""
    return html.escape(printable(words), quote=False).replace("$", "&#36;").replace("%", "&#37;")


def finished(figure: Figure, heading: str, height: int, top: int = 70) -> Figure:
    """Gives a figure its title, its height and the look that all of ours have."""
    return figure.update_layout(
        template="plotly_white",
        meta=OURS,
        title={
            "text": heading,
            "font": {"size": 14},
            "x": 0.01,
            "y": 1,
            "pad": {"t": 18},
            "yanchor": "top",
        },
        height=height,
        margin={"l": 50, "r": 20, "t": top, "b": 20},
        font={"size": 12},
    ).update_annotations(font={"size": 12})
