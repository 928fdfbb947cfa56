"""The size of a module over the pipeline."""

import plotly.graph_objects as go

from hlo_lab.report.charts.style import OURS, label
from hlo_lab.report.palette import LIGHT
from hlo_lab.tools.passes.report import caption, outcome, stops
from hlo_lab.tools.passes.result import Passes

HEIGHT = 240


def size_chart(passes: Passes) -> go.Figure:
    """The second trace has a point for each of `stops`."""
    marked, colour = stops(passes), LIGHT["algebra"]
    steps = go.Scatter(
        y=[each.tally.instructions for each in passes],
        mode="lines",
        line={"shape": "hv", "color": colour},
        hoverinfo="skip",
    )
    points = go.Scatter(
        x=[each.index for each in marked],
        y=[each.tally.instructions for each in marked],
        text=[f"{label(caption(x))}<br>{outcome(x)}" for x in marked],
        mode="markers",
        marker={"color": colour, "size": 7},
        selected={"marker": {"color": LIGHT["size"], "size": 12}},
        unselected={"marker": {"opacity": 1}},
        hovertemplate="%{x}: %{text}<br>%{y:,} instructions<extra></extra>",
    )
    layout = go.Layout(
        template="simple_white",
        meta=OURS,
        height=HEIGHT,
        margin={"l": 60, "r": 20, "t": 20, "b": 40},
        showlegend=False,
        xaxis={"title": "snapshot"},
        yaxis={"title": "instructions", "rangemode": "tozero"},
    )
    return go.Figure([steps, points], layout)
