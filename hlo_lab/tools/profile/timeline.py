"""The timeline: a lane for each stream or thread of each device."""

from __future__ import annotations

import math
import re
import zlib
from functools import cache
from itertools import accumulate
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.wording import count, shorten
from hlo_lab.report.charts.figures import finished, label
from hlo_lab.report.charts.spans import Integers, Kind, Spans, is_merged, zoomable
from hlo_lab.tools.profile import intervals
from hlo_lab.viewer.dashboard.board import Board, show_live

_OP_COLOURS = (
    *("#7cb9e8", "#f2b84b", "#62c9a7", "#e09cc3", "#e6dc63", "#f0935c", "#b5a1f5", "#9fd37a"),
)
_OTHER_COLOURS = ("#b4bcc7", "#c3cad3", "#a6b0bd")
_THREAD_ID = re.compile(r"-?\d{6,}(?=\d{4}$)")
_ROW_PIXELS, _TALLEST = 18, 6_000
_FULL_ROWS, _THIN_ROW, _LANE_GAP = 5, 0.25, 0.4


class _Placed(NamedTuple):
    """Events sorted into lanes. An array has an entry for each event; times are in nanoseconds."""

    names: list[tuple[str, str]]
    """The device and name of each lane. Devices, and then lanes, that ran ops come first."""
    lanes: Integers
    starts: Integers
    ends: Integers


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
    names, lanes, starts, ends = _placed(events)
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
    """A GPU names an op's event after its kernel."""
    if instruction not in ("", name):
        name = f"{instruction}: {name}"
    colours = _OP_COLOURS if instruction else _OTHER_COLOURS
    colour = colours[zlib.crc32((instruction or name).encode(errors="replace")) % len(colours)]
    return Kind(module, instruction, label(shorten(name, 90)), colour)


def _placed(events: pd.DataFrame) -> _Placed:
    groups = events.groupby(["device", "lane"], sort=False, observed=True, dropna=False)
    with_ops = groups["instruction"].count()
    found = [(str(device), str(lane)) for device, lane in with_ops.index]
    busy = {name for name, ops in zip(found, with_ops, strict=True) if ops}
    devices = list(
        dict.fromkeys(device for device, _ in [*filter(busy.__contains__, found), *found])
    )
    order = sorted(
        range(len(found)), key=lambda n: (devices.index(found[n][0]), found[n] not in busy)
    )
    starts = events["start_seconds"].to_numpy(float)
    ends = starts + events["seconds"].to_numpy(float)
    lanes = np.argsort(order)[groups.ngroup().to_numpy(int)]
    return _Placed([found[n] for n in order], lanes, _nanoseconds(starts), _nanoseconds(ends))


def _levels(rows: Integers, starts: Integers, ends: Integers) -> Integers:
    """For events ordered by row and start: the lowest level of its row that is free for each."""
    levels = np.zeros(len(rows), int)
    # Rounding alone can make an overlap of one nanosecond.
    for row in np.unique(rows[1:][(rows[1:] == rows[:-1]) & (starts[1:] < ends[:-1] - 1)]):
        first, last = np.searchsorted(rows, [row, row + 1])
        levels[first:last] = intervals.stacked(starts[first:last], ends[first:last] - 1)
    return levels


def _nanoseconds(seconds: np.ndarray) -> Integers:
    return np.asarray(np.rint(seconds * 1e9), np.int64)
