"""The charts of a profile: top ops, scopes and the roofline; and the changes between two."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from hlo_lab.analysis.scopes import split_scope
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.wording import count, duration, file_and_line, quantity, shorten
from hlo_lab.report.charts.figures import finished, label
from hlo_lab.report.charts.portions import HOVER, Portion, bars, tiles
from hlo_lab.report.palette import LIGHT
from hlo_lab.tools.profile.changes import Pair, names_of
from hlo_lab.tools.profile.ops import merged_ops
from hlo_lab.tools.profile.report import change_text

if TYPE_CHECKING:
    from hlo_lab.tools.profile.result import Profile


_MOST_POINTS, _MOST_CHANGES = 1_000, 12
_MARGIN = 3
_NO_OPS = "This profile has no events of XLA's ops."
_SIDES = {"after": LIGHT["movement"], "before": LIGHT["line"]}

_Row = Mapping[Hashable, Any]
"""A row of `merged_ops`."""


def roofline_chart(
    profile: Profile, flops_per_second: float | None = None, bytes_per_second: float | None = None
) -> go.Figure:
    """Each op's FLOP/s against its arithmetic intensity, under the peaks that are known."""
    flops, moved, about = _peaks(profile, flops_per_second, bytes_per_second)
    every = merged_ops(profile.ops)
    figures = every[["flops", "bytes_accessed", "self_seconds"]]
    ops = every[(figures > 0).all(axis=1)].head(_MOST_POINTS)
    if ops.empty:
        return _blank("No op has both FLOPs and bytes that are known, so there is no roofline.")
    x, y = ops["flops"] / ops["bytes_accessed"], ops["flops"] / ops["self_seconds"]
    points = go.Scatter(
        x=x.to_numpy(),
        y=y.to_numpy(),
        mode="markers",
        marker={
            "size": 6 + 22 * np.sqrt(ops["self_seconds"] / ops["self_seconds"].max()).to_numpy(),
            "color": LIGHT["movement"],
            "opacity": 0.75,
            "line": {"color": LIGHT["algebra"], "width": 1},
        },
        customdata=[_point(op, _speed(op, flops, moved)) for op in ops.to_dict("records")],
        **HOVER,
    )
    ridge = [flops / moved] if flops and moved else []
    left, right = min([x.min(), *ridge]) / _MARGIN, max([x.max(), *ridge]) * _MARGIN
    figure = go.Figure(points, {"showlegend": False, "hovermode": "closest"})
    if flops or moved:
        corners = [left, *ridge, right]
        heights = [_roof(corner, flops, moved) for corner in corners]
        line = {"color": LIGHT["collective"], "width": 2}
        figure.add_scatter(x=corners, y=heights, mode="lines", line=line, hoverinfo="skip")
    ends = [math.log10(left), math.log10(right)]
    figure.update_xaxes(type="log", title="FLOPs per byte", range=ends, dtick=1)
    figure.update_yaxes(type="log", title="FLOP/s", tickformat="~s", dtick=1)
    heading = (
        f"{len(ops):,} of {count(len(every), 'op')}, with {ops['share'].sum():.0%} of the time"
    )
    if len(ops) < min(len(every), _MOST_POINTS):
        heading += "; the rest have no FLOPs, or none that are known"
    subtitle = {"text": label(about), "font": {"size": 12}}
    return finished(figure, label(heading), 420).update_layout(title_subtitle=subtitle)


def _peaks(
    profile: Profile, flops: float | None, moved: float | None
) -> tuple[float | None, float | None, str]:
    """The peak FLOP/s and bytes a second, and a sentence on where they come from."""
    for name, peak in (("flops_per_second", flops), ("bytes_per_second", moved)):
        is_number = isinstance(peak, Real) and not isinstance(peak, bool)
        if peak is not None and not (is_number and 0 < peak < math.inf):
            raise HloLabError(f"{name}= is a number above 0, such as 1.5e12; not {peak!r}.")
    known, origins = profile.peaks, ["as given"] if flops or moved else []
    if known and not (flops and moved):
        flops, moved = flops or known.flops_per_second, moved or known.bytes_per_second
        origins.append(known.origin)
    if not origins:
        measure = ".roofline(measure=True) or " if profile._recording.machine else ""
        call = ".roofline(flops_per_second=…, bytes_per_second=…)"
        return None, None, f"No roof is drawn, since no peak is known. Call {measure}{call}."
    peaks = (
        quantity(flops, "FLOP/s") if flops else "no flops_per_second=",
        quantity(moved, "B/s") if moved else "no bytes_per_second=",
    )
    return flops, moved, f"Roof: {' and '.join(peaks)}, {' and '.join(origins)}"


def _roof(intensity: float, flops: float | None, moved: float | None) -> float:
    return min(flops or math.inf, intensity * (moved or math.inf))


def _speed(op: _Row, flops: float | None, moved: float | None) -> str:
    speed, traffic = op["flops"] / op["self_seconds"], op["bytes_accessed"] / op["self_seconds"]
    words = f"{quantity(speed, 'FLOP/s')} and {quantity(traffic, 'B/s')}"
    if not (flops and moved):
        return words
    roof = _roof(speed / traffic, flops, moved)
    return f"{words}: {speed / roof:.0%} of the {'compute' if roof == flops else 'memory'} roof"


def top_chart(profile: Profile, n: int) -> go.Figure:
    """The `n` ops with the most self time, as bars."""
    if isinstance(n, bool) or not isinstance(n, Integral) or n < 1:
        raise HloLabError(f"n is how many ops to show, 1 or more; not {n!r}.")
    ops = merged_ops(profile.ops)
    if ops.empty:
        return _blank(_NO_OPS)
    top = ops.head(n)
    heading = f"{len(top):,} of {count(len(ops), 'op')}, with {top['share'].sum():.0%}"
    return bars(_portions(top), f"{heading} of the self time", "s")


def scope_chart(profile: Profile) -> go.Figure:
    """Self time by scope, as a treemap."""
    portions = [portion for portion in _portions(merged_ops(profile.ops)) if portion.value > 0]
    return tiles(portions, "Self time by scope", duration) if portions else _blank(_NO_OPS)


def _portions(ops: pd.DataFrame) -> list[Portion]:
    root = ("all modules",) if ops["module"].nunique() > 1 else ()
    return [
        Portion(
            op["instruction"],
            op["self_seconds"],
            (*root, op["module"], *split_scope(op["scope"])),
            f"{duration(op['self_seconds'])}  {op['share']:.1%}  {file_and_line(op['source'])}",
            _point(op),
        )
        for op in ops.to_dict("records")
    ]


def _point(op: _Row, *more: str) -> list[str]:
    """An op's `customdata`: what a click selects, and what a hover shows."""
    time = f"{duration(op['self_seconds'])} ({op['share']:.1%}) in {count(op['count'], 'event')}"
    if op["async_seconds"] > 0:
        time += f", and {duration(op['async_seconds'])} alongside other ops"
    kind = f"{op['opcode']} {op['shape']}".strip()
    lines = [kind, op["fused"] and f"of {op['fused']}", time, *more, op["scope"], op["source"]]
    name = f"<b>{label(shorten(op['instruction'], 60))}</b> {label(shorten(op['module'], 40))}"
    words = "<br>".join([name, *(label(_end_of(line)) for line in lines if line)])
    return [op["module"], op["instruction"], words]


def _blank(words: str) -> go.Figure:
    hidden = {"visible": False}
    return finished(go.Figure(layout={"xaxis": hidden, "yaxis": hidden}), words, 120)


def _end_of(words: str) -> str:
    return words if len(words) <= 90 else f"{words[:25]}…{words[-64:]}"


def changes_chart(pairs: Sequence[Pair]) -> go.Figure:
    """The largest changes in self time, as a bar for before and one for after."""
    top = pairs[:_MOST_CHANGES]
    heading = "The largest changes in self time, for one run"
    figure, other = (bars([_side(pair, side) for pair in top], heading, "s") for side in _SIDES)
    figure.add_trace(other.data[0])
    for trace, (side, colour), offset in zip(figure.data, _SIDES.items(), (0, -0.4), strict=True):
        trace.update(name=side, marker_color=colour, width=0.4, offset=offset, constraintext="none")
    return figure.update_layout(
        xaxis_range=[0, 1.5 * max(max(pair.seconds) for pair in top) or 1],
        height=90 + 32 * len(top),
        hovermode="closest",
        barmode="overlay",
        legend={"x": 1, "xanchor": "right", "y": 0, "yanchor": "bottom", "traceorder": "reversed"},
    )


def _side(pair: Pair, side: str) -> Portion:
    if not (ops := getattr(pair, side)):
        return Portion(pair.title, 0, (), "", ["", "", ""])
    op, seconds, caption = ops[0], sum(op.seconds for op in ops), ""
    if (side == "after") == (pair.seconds[1] > pair.seconds[0]):  # The longer bar has the caption.
        fate = "" if pair.matched_by else " (new)" if pair.after else " (gone)"
        caption = f"{change_text(*pair.seconds)}{fate}  {file_and_line(op.source)}"
    lines = (f"{side}: {duration(seconds)}", names_of(ops), op.shape, op.scope, op.source)
    hover = "<br>".join(label(shorten(line, 90)) for line in lines if line)
    point = [f"{side}: {op.module}", op.instruction, hover]
    return Portion(pair.title, seconds, (), caption, point)
