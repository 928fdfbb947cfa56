"""Any number of events in rows, as no more bars than a browser can draw."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import plotly.graph_objects as go
from numpy.typing import NDArray

from hlo_lab.report import assets
from hlo_lab.report.html import script_json
from hlo_lab.report.palette import LIGHT

MOST_BARS = 3_000
_HALVINGS = 9
_FINER = 4
_GAP_WEIGHT = 4
"""A bar across a gap shows work where there was none, so a gap parts events sooner."""
_PIXELS, _LETTERS, _PALE = 1_100, 110, 0.55
_CUT_ENTITY = re.compile("&[^;]*$")
_HOVER = "%{customdata[2]}<br>%{customdata[4]:.3~s}s, from %{customdata[3]:.7~s}s<extra></extra>"

Integers = NDArray[np.int64]


class Kind(NamedTuple):
    """What the events of one kind have in common."""

    graph: str
    instruction: str
    name: str
    """Escaped for plotly."""
    colour: str


@dataclass(frozen=True, eq=False)
class Spans:
    """Events in rows, as columns of numbers.

    Ordered by row and then by start, with no overlap in a row. Times are in nanoseconds.
    """

    rows: Integers
    starts: Integers
    ends: Integers
    kinds: Integers
    describe: Callable[[int], Kind]
    middles: list[float]
    """Where each row is drawn."""
    heights: list[float]

    @property
    def range(self) -> tuple[float, float]:
        """The first start and the last end, in seconds."""
        if not len(self.rows):
            return 0.0, 1.0
        first = int(self.starts.min())
        return first / 1e9, max(int(self.ends.max()), first + 1) / 1e9

    def bars(self, start: float, end: float, most: int = MOST_BARS) -> dict[str, Any]:
        """What lies between two times in seconds, as `Bars` in `widgets/bars.js`.

        Short neighbours are merged as far as needed, and take the kind of the longest.
        """
        inside = np.flatnonzero((self.starts <= end * 1e9) & (self.ends >= start * 1e9))
        rows, starts, ends = self.rows[inside], self.starts[inside], self.ends[inside]
        firsts = _firsts(rows, starts, ends - starts, most)
        counts = np.diff(firsts, append=len(inside))
        is_longest = ends - starts == np.repeat(np.maximum.reduceat(ends - starts, firsts), counts)
        longest = np.maximum.reduceat(np.where(is_longest, inside, 0), firsts)
        used, kinds = np.unique(self.kinds[longest], return_inverse=True)
        starts, ends = starts[firsts], ends[firsts + counts - 1]
        return {
            "gaps": (starts - np.append(0, ends)[:-1]).tolist(),
            "lengths": (ends - starts).tolist(),
            "rows": rows[firsts].tolist(),
            "counts": counts.tolist(),
            "kinds": kinds.tolist(),
            "legend": list(map(self.describe, used.tolist())),
        }

    def levels(self, room: int) -> list[str]:
        """The whole range, packed, ever finer until it is exact or `room` bytes are used."""
        levels, most, kept = list[str](), MOST_BARS, 0
        while kept < len(self.rows) and most > 1.5 * kept:
            level = assets.packed(script_json(self.bars(*self.range, most)))
            if len(level) <= room or not levels:
                levels.append(level)
                room, kept = room - len(level), most
            fitting = int(0.95 * room / len(level) * min(most, len(self.rows)))
            most = fitting if fitting < 2 * _FINER * kept else _FINER * kept
        return levels


def _firsts(rows: Integers, starts: Integers, lengths: Integers, most: int) -> Integers:
    """Where each bar begins. Events shorter than a step are merged within that step."""
    if len(rows) <= most:
        return np.arange(len(rows))
    is_new_row, offsets = rows[1:] != rows[:-1], (starts - starts.min()).astype(float)
    gaps = np.diff(starts) - lengths[:-1]
    apart = np.maximum(np.maximum(lengths[1:], lengths[:-1]), _GAP_WEIGHT * gaps).astype(float)

    def breaks(step: float) -> NDArray[np.bool]:
        bins = np.floor(offsets / step)
        return np.append(True, is_new_row | (apart >= step) | (bins[1:] != bins[:-1]))

    fine, coarse = 1.0, float(max(offsets.max(), apart.max()) + 1)
    for _ in range(_HALVINGS):
        step = (fine * coarse) ** 0.5
        fine, coarse = (step, coarse) if np.count_nonzero(breaks(step)) > most else (fine, step)
    return np.flatnonzero(breaks(coarse))


class Zoomable(go.Figure):  # type: ignore[misc]
    """A figure of bars over time. In a notebook, its first trace is made anew at each zoom."""

    # A copy or a pickle has neither, and is a plain figure.
    _spans: Spans | None = None
    _show_live: Callable[[Zoomable], bool] | None = None

    def _ipython_display_(self) -> None:
        if not (self._show_live and self._show_live(self)):
            super()._ipython_display_()

    def show(self, *args: Any, **options: Any) -> None:
        if args or options or not (self._show_live and self._show_live(self)):
            super().show(*args, **options)


def zoomable(spans: Spans, start: float, end: float) -> Zoomable:
    """The figure of the events between two times, in seconds."""
    figure = Zoomable(_trace(spans, start, end))
    figure._spans = spans
    first, last = spans.range
    figure.update_xaxes(
        range=[start, end],
        minallowed=min(first, start),
        maxallowed=max(last, end),
        exponentformat="SI",
        minexponent=1,
        ticksuffix="s",
        side="top",
        zeroline=False,
    )
    figure.update_layout(hovermode="closest", barmode="overlay", showlegend=False)
    return figure


def is_merged(figure: Zoomable) -> bool:
    """Whether some bar of the figure stands for several events."""
    return bool(np.any(np.asarray(figure.data[0].marker.opacity) == _PALE))


def zoom_of(figure: Zoomable, spans: Spans) -> dict[str, Any]:
    """What the browser needs to draw finer bars, as `Zoom` in `widgets/bars.js`."""
    rows = {"middles": spans.middles, "heights": spans.heights}
    look = {"most": MOST_BARS, "pixels": _PIXELS, "letters": _LETTERS, "pale": _PALE}
    return {**rows, **look, "isMerged": is_merged(figure)}


def _bar_name(longest: str, events: int) -> str:
    return f"{longest} and {events - 1:,} shorter" if events > 1 else longest


def _trace(spans: Spans, start: float, end: float) -> go.Bar:
    """Bars are cut at the edges, so that their names stay in sight, and are a pixel at least."""
    bars = spans.bars(start, end)
    rows, counts = np.array(bars["rows"], int), np.array(bars["counts"], int)
    seconds = np.array(bars["lengths"]) / 1e9
    ends = np.cumsum(np.add(bars["gaps"], bars["lengths"])) / 1e9
    starts = np.round(ends - seconds, 9)
    bases = np.maximum(starts, start)
    lengths = np.maximum(np.minimum(ends, end) - bases, (end - start) / _PIXELS)
    heights = np.array(spans.heights)[rows]
    rooms = (lengths / (end - start) * _LETTERS).astype(int) * ((counts == 1) & (heights > 0.5))
    kinds = [bars["legend"][number] for number in bars["kinds"]]
    facts = zip(kinds, counts.tolist(), starts.tolist(), seconds.tolist(), strict=True)
    return go.Bar(
        orientation="h",
        base=bases,
        x=lengths,
        y=np.array(spans.middles)[rows],
        width=heights,
        text=[
            _CUT_ENTITY.sub("", kind.name[:room]) if room > 3 else ""
            for kind, room in zip(kinds, rooms, strict=True)
        ],
        customdata=[
            [x.graph, x.instruction, _bar_name(x.name, count), *times] for x, count, *times in facts
        ],
        marker={
            "color": [kind.colour for kind in kinds],
            "opacity": np.where(counts > 1, _PALE, 1),
            "line": {"width": 0},
        },
        textposition="inside",
        insidetextanchor="start",
        textangle=0,
        constraintext="none",
        textfont={"size": 10, "color": LIGHT["ink"]},
        hovertemplate=_HOVER,
    )
