"""How many elements have errors of each size."""

from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np
import plotly.graph_objects as go
from plotly.colors import qualitative
from plotly.subplots import make_subplots

from hlo_lab.debugging.tolerance import Tolerance, chunks, gaps, relative, ulps
from hlo_lab.ir.wording import shorten
from hlo_lab.values.dtypes import Array
from hlo_lab.views.charts.style import finished, label

_TITLES = ("absolute error", "relative error", "error in ULPs")
_EXACT, _NOT_FINITE = -1000, 1000
"""Bins beyond the decades that an f64 has."""


def counted(pairs: Iterable[tuple[Array, Array]]) -> list[Counter[int]]:
    """For each measure, the number of elements in each decade."""
    counts: list[Counter[int]] = [Counter() for _ in _TITLES]
    for _, a, b in (chunk for pair in pairs for chunk in chunks(*pair)):
        absolute = gaps(a, b, Tolerance()).absolute
        unlike = np.isfinite(absolute) & (absolute > 0)
        a, b, apart = a[unlike], b[unlike], absolute[unlike]
        ends = {_EXACT: int((absolute == 0).sum()), _NOT_FINITE: int(np.isinf(absolute).sum())}
        for tally, errors in zip(counts, (apart, relative(a, b, apart), ulps(a, b)), strict=True):
            decades = np.floor(np.log10(np.maximum(errors * 1.0, 5e-324))).astype(int)
            found = (each.tolist() for each in np.unique(decades, return_counts=True))
            tally.update(dict(zip(*found, strict=True)) | ends)
    return [+each for each in counts]


def draw(by_backend: Mapping[str, list[Counter[int]]], heading: str) -> go.Figure:
    figure = make_subplots(1, len(_TITLES), shared_yaxes=True, subplot_titles=_TITLES)
    for measure in range(len(_TITLES)):
        used = {each for counts in by_backend.values() for each in counts[measure]}
        decades = used - {_EXACT, _NOT_FINITE}
        bins = sorted(used.union(range(min(decades, default=0), max(decades, default=0))))
        for number, (name, counts) in enumerate(by_backend.items()):
            bar = go.Bar(
                x=list(map(_bin_name, bins)),
                y=[counts[measure][each] or None for each in bins],
                name=label(shorten(name, 60)),
                legendgroup=str(number),
                showlegend=not measure,
                marker_color=qualitative.D3[number % len(qualitative.D3)],
            )
            figure.add_trace(bar, row=1, col=measure + 1)
    tallies = [tally for counts in by_backend.values() for tally in counts]
    most = max((n for tally in tallies for n in tally.values()), default=1)
    figure.update_xaxes(type="category", tickangle=-60)
    figure.update_yaxes(
        type="log", range=[-0.3, np.log10(most) + 0.4], dtick=1 if most > 20 else "D2"
    )
    figure.update_yaxes(title="elements", col=1)
    figure.update_layout(legend={"orientation": "h", "y": -0.3})
    return finished(figure, label(heading), 330)


def _bin_name(decade: int) -> str:
    return {_EXACT: "0", _NOT_FINITE: "NaN, ∞", 0: "≥1"}.get(decade, f"≥1e{decade}")
