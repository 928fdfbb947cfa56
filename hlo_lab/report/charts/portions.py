"""How a total divides among instructions: as ranked bars, and as nested tiles."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import plotly.graph_objects as go

from hlo_lab.ir.wording import shorten
from hlo_lab.report.charts.figures import finished, label
from hlo_lab.report.palette import LIGHT

MOST_TILES = 600
HOVER = {"hovertemplate": "%{customdata[2]}<extra></extra>", "hoverlabel": {"align": "left"}}


class Portion(NamedTuple):
    """One instruction's part of a total."""

    name: str
    value: float
    path: tuple[str, ...]
    """The scopes that hold it, outermost first."""
    caption: str
    """What is written beside its bar."""
    point: Sequence[str]
    """Its `customdata`: the graph, the instruction, and what `HOVER` shows."""


def bars(top: Sequence[Portion], heading: str, unit: str) -> go.Figure:
    """A figure of ranked bars. The portions come with the largest first."""
    places = list(range(len(top)))
    trace = go.Bar(
        orientation="h",
        x=[portion.value for portion in top],
        y=places,
        text=[label(portion.caption) for portion in top],
        textposition="outside",
        cliponaxis=False,
        customdata=[portion.point for portion in top],
        marker={"color": LIGHT["movement"], "line": {"width": 0}},
        **HOVER,
    )
    figure = go.Figure(trace, {"hovermode": "y"})
    figure.update_xaxes(
        range=[0, 1.5 * top[0].value or 1], exponentformat="SI", minexponent=1, ticksuffix=unit
    )
    figure.update_yaxes(
        tickvals=places,
        ticktext=[label(shorten(portion.name, 40)) for portion in top],
        ticklabelstandoff=6,
        range=[len(top) - 0.5, -0.5],
        showgrid=False,
        zeroline=False,
    )
    return finished(figure, label(heading), 90 + 22 * len(top), top=50)


def tiles(portions: Sequence[Portion], heading: str, written: Callable[[float], str]) -> go.Figure:
    """A treemap by scope. The portions come with the largest first.

    Those past `MOST_TILES` count in their scopes, and have no tile.
    """
    total = sum(portion.value for portion in portions)
    sums: dict[tuple[str, ...], float] = defaultdict(float)
    drawn: dict[tuple[str, ...], Sequence[str]] = {}
    for place, portion in enumerate(portions):
        # No scope is empty, so the gap keeps an op apart from a scope of its name.
        leaf = (*portion.path, "", portion.name)
        for key in (*(portion.path[: n + 1] for n in range(len(portion.path))), leaf):
            sums[key] += portion.value
            if place < MOST_TILES:
                drawn.setdefault(key, portion.point if key is leaf else ())
    ids = {key: str(number) for number, key in enumerate(drawn)}
    shares = {key: label(f"{written(sums[key])} ({sums[key] / total:.1%})") for key in drawn}
    tree = go.Treemap(
        ids=list(ids.values()),
        parents=[ids.get(key[: -2 if own else -1], "") for key, own in drawn.items()],
        labels=[label(shorten(key[-1], 50)) for key in drawn],
        # plotly draws nothing if rounding leaves a parent below the sum of its children.
        values=[sums[key] * (1 - 1e-9 * len(key)) for key in drawn],
        branchvalues="total",
        text=list(shares.values()),
        customdata=[
            own or ["", "", f"<b>{label(shorten(key[-1], 90))}</b><br>{shares[key]}"]
            for key, own in drawn.items()
        ],
        marker={
            "colors": [_shade(key, bool(own)) for key, own in drawn.items()],
            "line": {"color": LIGHT["paper"], "width": 1},
            "pad": {"t": 20, "l": 3, "r": 3, "b": 3},
        },
        textfont={"color": LIGHT["ink"]},
        **HOVER,
    )
    figure = finished(go.Figure(tree), f"{heading}. Click a scope to open it.", 440)
    return figure.update_layout(
        margin={"l": 4, "r": 4, "b": 4}, uniformtext={"minsize": 10, "mode": "hide"}
    )


def _shade(path: tuple[str, ...], is_op: bool) -> str:
    return "#8fcbf0" if is_op else ("#d5dae0", "#e6e9ee")[len(path) % 2]
