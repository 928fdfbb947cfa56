"""The charts of a profile: roofline, top ops, scopes and timeline; and of two compared."""

from __future__ import annotations

import math
import re
import zlib
from collections.abc import Hashable, Mapping, Sequence
from functools import cache
from itertools import accumulate
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from hlo_lab.analysis.scopes import split_scope
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.wording import count, duration, quantity, shorten
from hlo_lab.report.charts.figures import finished, label
from hlo_lab.report.charts.portions import HOVER, Portion, bars, tiles
from hlo_lab.report.charts.spans import Integers, Kind, Spans, is_merged, zoomable
from hlo_lab.report.palette import LIGHT
from hlo_lab.tools.profile import intervals
from hlo_lab.tools.profile.changes import Pair, change_text, names_of
from hlo_lab.tools.profile.modules import short_name
from hlo_lab.tools.profile.ops import merged_ops, place_of
from hlo_lab.viewer.blocks import Board, show_live

if TYPE_CHECKING:
    from hlo_lab.tools.profile.result import Profile


_MOST_POINTS, _MOST_CHANGES = 1_000, 12
_SHORT_CAPTION = 45
"""Letters. A scope is often longer, and needs more room beside its bar."""
_MARGIN = 3
_NO_OPS = "This profile has no events of XLA's ops."
_SIDES = {"after": LIGHT["movement"], "before": LIGHT["line"]}
_OP_COLOURS = (
    *("#7cb9e8", "#f2b84b", "#62c9a7", "#e09cc3", "#e6dc63", "#f0935c", "#b5a1f5", "#9fd37a"),
)
_OTHER_COLOURS = ("#b4bcc7", "#c3cad3", "#a6b0bd")
_THREAD_ID = re.compile(r"-?\d{6,}(?=\d{4}$)")
_ROW_PIXELS, _TALLEST = 18, 6_000
_FULL_ROWS, _THIN_ROW, _LANE_GAP = 5, 0.25, 0.4

_Row = Mapping[Hashable, Any]
"""A row of `merged_ops`."""


def roofline_chart(
    profile: Profile, flops_per_second: float | None = None, bytes_per_second: float | None = None
) -> go.Figure:
    """Each op's FLOP/s against its arithmetic intensity, under the peaks that are known."""
    flops, moved, about = _peaks(profile, flops_per_second, bytes_per_second)
    every = merged_ops(profile._xla_ops)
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
    ops = merged_ops(profile._xla_ops)
    if ops.empty:
        return _blank(_NO_OPS)
    top = ops.head(n)
    heading = f"{len(top):,} of {count(len(ops), 'op')}, with {top['share'].sum():.0%}"
    portions = _portions(top)
    figure = bars(portions, f"{heading} of the self time", "s")
    if max(len(portion.caption) for portion in portions) > _SHORT_CAPTION:
        figure.update_xaxes(range=[0, 2.2 * portions[0].value or 1])
    return figure


def scope_chart(profile: Profile) -> go.Figure:
    """Self time by scope, as a treemap."""
    portions = [portion for portion in _portions(merged_ops(profile._xla_ops)) if portion.value > 0]
    return tiles(portions, "Self time by scope", duration) if portions else _blank(_NO_OPS)


def _portions(ops: pd.DataFrame) -> list[Portion]:
    root = ("all modules",) if ops["module"].nunique() > 1 else ()
    return [
        Portion(
            op["instruction"],
            op["self_seconds"],
            (*root, short_name(op["module"]), *split_scope(op["scope"])),
            f"{duration(op['self_seconds'])}  {op['share']:.1%}  "
            + place_of(op["source"], op["scope"]),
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
    module = shorten(short_name(op["module"]), 40)
    name = f"<b>{label(shorten(op['instruction'], 60))}</b> {label(module)}"
    words = "<br>".join([name, *(label(_elided(line)) for line in lines if line)])
    return [op["module"], op["instruction"], words]


def _elided(words: str) -> str:
    return words if len(words) <= 90 else f"{words[:25]}…{words[-64:]}"


def _blank(words: str) -> go.Figure:
    hidden = {"visible": False}
    return finished(go.Figure(layout={"xaxis": hidden, "yaxis": hidden}), words, 120)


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
        caption = f"{change_text(*pair.seconds)}{fate}  {place_of(op.source, op.scope)}"
    lines = (f"{side}: {duration(seconds)}", names_of(ops), op.shape, op.scope, op.source)
    hover = "<br>".join(label(shorten(line, 90)) for line in lines if line)
    point = [f"{side}: {op.module}", op.instruction, hover]
    return Portion(pair.title, seconds, (), caption, point)


def timeline_chart(
    events: pd.DataFrame, start: float | None = None, end: float | None = None
) -> go.Figure:
    """The events between two times in seconds, as bars that gain detail with a zoom."""
    spans, lanes = _spans(events)
    figure = zoomable(spans, *_window(spans, start, end))
    figure._show_live = lambda shown: show_live(Board(charts={"Timeline": shown}))
    edges = [0.0, *accumulate(height for _, height in lanes)]
    figure.update_yaxes(
        range=[edges[-1] or 1, 0],
        tickvals=[top + _LANE_GAP / 2 + 0.5 for top in edges[:-1]],
        ticktext=[name for name, _ in lanes],
        tickfont={"size": 11},
        ticklabelstandoff=6,
        fixedrange=True,
        showgrid=False,
        minor={"tickvals": edges, "showgrid": True, "gridcolor": "rgba(128,128,128,.2)"},
        zeroline=False,
        automargin=True,
    )
    heading = f"{count(len(events), 'event')} in {count(len(lanes), 'lane')}"
    if is_merged(figure):
        heading += "; a faint bar stands for several"
    return finished(figure, heading, 90 + min(max(round(edges[-1] * _ROW_PIXELS), 50), _TALLEST))


def _window(spans: Spans, start: float | None, end: float | None) -> tuple[float, float]:
    first, last = spans.range
    window = first if start is None else start, last if end is None else end
    if not all(isinstance(x, Real) and math.isfinite(x) for x in window) or window[0] >= window[1]:
        raise HloLabError(
            f"start= and end= are seconds, the first before the second; not {window[0]!r} and "
            f"{window[1]!r}. The events run from {first:g} to {last:g}."
        )
    return float(window[0]), float(window[1])


def _spans(events: pd.DataFrame) -> tuple[Spans, list[tuple[str, float]]]:
    """The events as spans, and each lane's label and height. A row is one depth of one lane."""
    names, lanes = _lanes(events)
    starts = _nanoseconds(events["start_seconds"])
    ends = _nanoseconds(events["start_seconds"] + events["seconds"])
    depths = events["depth"].to_numpy(int)
    rows = lanes * (depths.max(initial=0) + 1) + depths
    order = np.lexsort((ends, starts, rows))
    levels = _levels(rows[order], starts[order], ends[order])
    rows = rows[order] * (levels.max(initial=0) + 1) + levels
    again = np.argsort(rows, kind="stable")
    order, is_first = order[again], np.diff(rows[again], prepend=-1) != 0

    middles, heights, drawn, top = [], [], [], 0.0
    has_several = len({device for device, _ in names}) > 1
    for (device, lane), many in zip(names, np.bincount(lanes[order][is_first]), strict=True):
        own = [1.0 if row < _FULL_ROWS else _THIN_ROW for row in range(many)]
        bottoms = accumulate(own)
        middles += [top + _LANE_GAP / 2 + y - h / 2 for y, h in zip(bottoms, own, strict=True)]
        heights += [0.92 * height for height in own]
        name = label(shorten(_THREAD_ID.sub("…", lane), 32))
        if has_several:
            name = f"<b>{label(shorten(device, 24))}</b> {name}"
        drawn.append((name, sum(own) + _LANE_GAP))
        top += drawn[-1][1]

    named = events[["module", "instruction", "name"]]
    kinds = named.groupby(list(named), sort=False, observed=True, dropna=False).ngroup()
    examples = named.iloc[np.unique(kinds, return_index=True)[1]].to_numpy(object, na_value="")
    describe = cache(lambda kind: _kind(*map(str, examples[kind])))
    numbers = np.cumsum(is_first) - 1
    columns = starts[order], ends[order], np.asarray(kinds, np.int64)[order]
    return Spans(numbers, *columns, describe, middles, heights), drawn


def _kind(module: str, instruction: str, name: str) -> Kind:
    """An event's name and colour. A GPU names it after its kernel, so its op is put first."""
    if instruction not in ("", name):
        name = f"{instruction}: {name}"
    colours = _OP_COLOURS if instruction else _OTHER_COLOURS
    colour = colours[zlib.crc32((instruction or name).encode(errors="replace")) % len(colours)]
    return Kind(module, instruction, label(shorten(name, 90)), colour)


def _lanes(events: pd.DataFrame) -> tuple[list[tuple[str, str]], Integers]:
    """Each lane's device and name, and each event's lane. Those that ran ops come first."""
    groups = events.groupby(["device", "lane"], sort=False, observed=True, dropna=False)
    with_ops = groups["instruction"].count()
    found = [(str(device), str(lane)) for device, lane in with_ops.index]
    busy_first = sorted(range(len(found)), key=lambda n: not with_ops.iloc[n])
    devices = list(dict.fromkeys(found[n][0] for n in busy_first))
    order = sorted(busy_first, key=lambda n: devices.index(found[n][0]))
    return [found[n] for n in order], np.argsort(order)[groups.ngroup().to_numpy(int)]


def _levels(rows: Integers, starts: Integers, ends: Integers) -> Integers:
    """For events ordered by row and start: the lowest level of its row that is free for each."""
    levels = np.zeros(len(rows), int)
    # Rounding alone can make an overlap of one nanosecond.
    for row in np.unique(rows[1:][(rows[1:] == rows[:-1]) & (starts[1:] < ends[:-1] - 1)]):
        first, last = np.searchsorted(rows, [row, row + 1])
        levels[first:last] = intervals.stacked(starts[first:last], ends[first:last] - 1)
    return levels


def _nanoseconds(seconds: pd.Series[float]) -> Integers:
    return np.asarray(np.rint(seconds * 1e9), np.int64)
