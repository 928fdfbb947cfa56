"""What the figures share."""

import html

import plotly.graph_objects as go

from hlo_lab.legacy.markup import printable

ALARM = "#d62f2f"
OURS = "hlo-lab"
"""The `meta` of a layout, by which `widgets/guard.js` knows our figures."""


def label(words: str) -> str:
    """plotly reads tags in its labels, and a notebook typesets what is between dollar signs."""
    return html.escape(printable(words), quote=False).replace("$", "&#36;").replace("%", "&#37;")


def finished(figure: go.Figure, heading: str, height: int, top: int = 70) -> go.Figure:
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
