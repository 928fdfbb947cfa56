"""Heat maps of two arrays and of their difference."""

import math
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.wording import shorten
from hlo_lab.report.charts.figures import ALARM, finished, label
from hlo_lab.values.dtypes import Array, widened
from hlo_lab.values.tolerance import Tolerance, chunks, gaps

_MOST_ROWS, _MOST_COLUMNS = 64, 64
_MOST_CELLS = 40_000
_MOST_PLANES = 48
_TRACES_FOR_EACH_PLANE = 4


class Plane(NamedTuple):
    """A two-dimensional slice, in which each cell holds the worst element of a block."""

    at: tuple[int, ...]
    """The index in each dimension that is not drawn."""
    rows: Array
    columns: Array
    """For each cell, where its element is."""
    expected: Array
    actual: Array
    severity: Array

    @property
    def absolute(self) -> Array:
        """The absolute differences, infinite where only one side has a NaN or an infinity."""
        return gaps(self.expected, self.actual, Tolerance()).absolute


class Cut(NamedTuple):
    """The planes of two arrays that are drawn."""

    axes: tuple[int, ...]
    planes: list[Plane]
    total: int
    """How many planes the arrays have."""
    block: tuple[int, int]


def cut_planes(
    expected: Array,
    actual: Array,
    tolerance: Tolerance,
    axes: Sequence[int] | None = None,
    at: Sequence[int] | None = None,
) -> Cut:
    """Cuts two arrays, which are not empty, into planes that are small enough to draw.

    It keeps the plane at `at`, or else the worst ones, in order.
    """
    drawn = _axes(axes, expected.shape)
    severity = _severity(expected, actual, tolerance)
    order = [*(n for n in range(expected.ndim) if n not in drawn), *drawn]
    lead = (None,) * (2 - len(drawn))
    stacks = [array.transpose(order)[lead] for array in (expected, actual, severity)]
    *others, height, width = stacks[0].shape
    block = -(-height // _MOST_ROWS), -(-width // (_MOST_COLUMNS * (8 if height == 1 else 1)))
    if at is None:
        cells = -(-height // block[0]) * -(-width // block[1])
        worst = np.asarray(stacks[2].max(axis=(-2, -1))).reshape(-1)
        kept = np.argsort(-worst, kind="stable")[: min(_MOST_PLANES, _MOST_CELLS // cells)]
        chosen = [tuple(map(int, np.unravel_index(n, others))) for n in sorted(kept)]
    else:
        chosen = [_indices("at", at, others)]
    planes = [_plane(index, [array[index] for array in stacks], block) for index in chosen]
    return Cut(drawn, planes, math.prod(others), block)


def _severity(expected: Array, actual: Array, tolerance: Tolerance) -> Array:
    """Grows with the absolute error, and is higher for every mismatch than for the rest."""
    found = np.empty(expected.size, np.float64)
    for start, a, b in chunks(expected, actual):
        absolute, beyond = gaps(a, b, tolerance)
        # Among negative numbers, -1/x keeps the order of x.
        with np.errstate(all="ignore"):
            found[start : start + a.size] = np.where(beyond, absolute, -1 / absolute)
    return found.reshape(expected.shape)


def _plane(at: tuple[int, ...], arrays: Sequence[Array], block: tuple[int, int]) -> Plane:
    severity = arrays[2]
    (height, width), (tall, wide) = severity.shape, block
    rows, columns = np.empty((2, -(-height // tall), -(-width // wide)), np.int64)
    for i, j in np.ndindex(rows.shape):
        part = severity[i * tall : (i + 1) * tall, j * wide : (j + 1) * wide]
        down, across = divmod(int(part.argmax()), part.shape[1])
        rows[i, j], columns[i, j] = i * tall + down, j * wide + across
    return Plane(at, rows, columns, *(array[rows, columns] for array in arrays))


def _axes(axes: Sequence[int] | None, sizes: Sequence[int]) -> tuple[int, ...]:
    rank = len(sizes)
    if axes is None:
        # A dimension of 1, such as a single channel, would make a poor side of a picture.
        return tuple(sorted(sorted(range(rank), key=lambda n: sizes[n] > 1)[-2:]))
    drawn = _indices("axes", axes, [rank] * min(rank, 2))
    if len(set(drawn)) < len(drawn):
        raise HloLabError(f"axes= takes two different dimensions, not {axes!r}.")
    return drawn


def _indices(key: str, given: Sequence[int], limits: Sequence[int]) -> tuple[int, ...]:
    found = [given] if isinstance(given, numbers.Integral) else given
    if not (
        isinstance(found, list | tuple)
        and len(found) == len(limits)
        and all(
            isinstance(x, numbers.Integral) and -limit <= int(x) < limit
            for x, limit in zip(found, limits, strict=True)
        )
    ):
        raise HloLabError(f"{key}= takes an index below each of {list(limits)}, not {given!r}.")
    return tuple(int(x) % limit for x, limit in zip(found, limits, strict=True))


def draw_planes(cut: Cut, names: tuple[str, str], heading: str) -> go.Figure:
    """Draws both sides and their difference, with a slider over the planes."""
    titles = [*(label(shorten(name, 45)) for name in names), "absolute difference"]
    figure = make_subplots(1, 3, subplot_titles=titles, horizontal_spacing=0.08)
    first = max(range(len(cut.planes)), key=lambda n: cut.planes[n].severity.max())
    for number, plane in enumerate(cut.planes):
        traces = [trace.update(visible=number == first) for trace in _traces(cut, plane)]
        figure.add_traces(traces, rows=1, cols=[1, 2, 3, 3])

    height, width = cut.planes[0].rows.shape
    titled = [f"dimension {axis}" for axis in cut.axes]
    figure.update_xaxes(**_axis(width, cut.block[1]), title=titled[-1] if titled else None)
    figure.update_yaxes(**_axis(height, cut.block[0], is_reversed=True), visible=len(titled) > 1)
    for column in (2, 3):
        figure.update_xaxes(matches="x", col=column).update_yaxes(matches="y", col=column)
    figure.update_yaxes(title=titled[0] if len(titled) > 1 else None, col=1)
    figure.update_layout(
        coloraxis={"colorscale": "Viridis", "colorbar_x": 0.64, **_range(cut)},
        coloraxis2={"colorscale": "Reds", "colorbar_x": 1.0, "cmin": 0},
        coloraxis2_cmax=_darkest(cut.planes[first]),
        showlegend=False,
        sliders=[_slider(cut, first)] if len(cut.planes) > 1 else [],
    )
    figure.update_coloraxes(colorbar={"thickness": 10, "xpad": 4, "exponentformat": "e"})
    size = (230 if height == 1 else 420) + (80 if len(cut.planes) > 1 else 0)
    return finished(figure, f"{label(heading)}<br><sup>{_legend(cut)}</sup>", size, top=90)


def _traces(cut: Cut, plane: Plane) -> list[Any]:
    (tall, wide), (height, width) = cut.block, plane.rows.shape
    # Each cell is drawn over the indices that it stands for.
    x, y = np.arange(width + 1) * wide - 0.5, np.arange(height + 1) * tall - 0.5
    where = _position(cut, plane, "%{customdata[0]}", "%{customdata[1]}")
    common = {"x": x, "y": y, "customdata": np.dstack([plane.rows, plane.columns])}
    maps = [
        go.Heatmap(
            z=_drawable(values),
            coloraxis=scale,
            hovertemplate=f"{where}: %{{z:.9~g}}<extra></extra>",
            hoverongaps=False,
            **common,
        )
        for values, scale in (
            (plane.expected, "coloraxis"),
            (plane.actual, "coloraxis"),
            (plane.absolute, "coloraxis2"),
        )
    ]
    return [*maps, _marks(cut, plane)]


def _range(cut: Cut) -> dict[str, float]:
    """Plotly widens the range of a constant map by 1, which would hide a small difference."""
    sides = [_drawable(x) for plane in cut.planes for x in (plane.expected, plane.actual)]
    spans = [(np.nanmin(x), np.nanmax(x)) for x in sides if np.isfinite(x).any()]
    if all(low < high for low, high in spans):
        return {}
    low, high = float(np.min(spans)), float(np.max(spans))
    return {"cmin": low, "cmax": high} if low < high else {}


def _darkest(plane: Plane) -> float:
    """The top of the scale of differences. Left to plotly, a map of zeros would be mid-red."""
    return float(plane.absolute.max(initial=0, where=np.isfinite(plane.absolute))) or 1.0


def _marks(cut: Cut, plane: Plane) -> go.Scatter:
    """A ring on the worst element, and a cross wherever only one side has a NaN or an infinity."""
    crosses = np.isinf(plane.absolute)
    marked = crosses.copy()
    marked.flat[plane.severity.argmax()] = plane.absolute.any()
    rows, columns = plane.rows[marked], plane.columns[marked]
    found = zip(
        rows, columns, widened(plane.expected[marked]), widened(plane.actual[marked]), strict=True
    )
    return go.Scatter(
        x=columns,
        y=rows,
        mode="markers",
        marker={
            "symbol": np.where(crosses[marked], "x-thin-open", "circle-open").tolist(),
            "size": np.where(crosses[marked], 8, 16).tolist(),
            "color": ALARM if crosses.any() else "#00b0f0",
            "line": {"width": 2},
        },
        hovertext=[f"{_position(cut, plane, i, j)}: {a} against {b}" for i, j, a, b in found],
        hoverinfo="text",
        cliponaxis=False,
    )


def _drawable(values: Array) -> Array:
    wide = widened(values)
    real = np.abs(wide) if wide.dtype.kind == "c" else wide.astype(np.float64)
    return np.where(np.isfinite(real), real, np.nan)


def _position(cut: Cut, plane: Plane, row: object = ":", column: object = ":") -> str:
    """The index in the whole array of an element of a plane, or by default of the plane."""
    drawn = dict(zip(reversed(cut.axes), (column, row), strict=False))
    others, rank = iter(plane.at), len(plane.at) + len(cut.axes)
    return f"[{', '.join(str(drawn[n] if n in drawn else next(others)) for n in range(rank))}]"


def _axis(cells: int, block: int, is_reversed: bool = False) -> dict[str, Any]:
    ends = [-0.5, cells * block - 0.5]
    ticks = {"dtick": 1} if cells * block <= 8 else {}
    return {
        "range": ends[::-1] if is_reversed else ends,
        "showgrid": False,
        "zeroline": False,
        **ticks,
    }


def _slider(cut: Cut, active: int) -> dict[str, Any]:
    traces = range(len(cut.planes) * _TRACES_FOR_EACH_PLANE)
    steps = []
    for number, plane in enumerate(cut.planes):
        visible = [trace // _TRACES_FOR_EACH_PLANE == number for trace in traces]
        changes = [{"visible": visible}, {"coloraxis2.cmax": _darkest(plane)}]
        steps.append({"label": _position(cut, plane), "method": "update", "args": changes})
    return {
        "steps": steps,
        "active": active,
        "currentvalue": {"prefix": "slice "},
        "pad": {"t": 45},
    }


def _legend(cut: Cut) -> str:
    parts = ["○ the worst element, × a NaN or infinity on one side; blank cells are not finite."]
    if cut.block != (1, 1):
        parts.append(f"Each cell is the worst of {cut.block[0]:,} × {cut.block[1]:,}.")
    if cut.planes[0].expected.dtype.kind == "c":
        parts.append("Magnitudes are drawn.")
    if len(cut.planes) == 1 < cut.total:
        parts.append(f"Slice {_position(cut, cut.planes[0])}.")
    elif len(cut.planes) < cut.total:
        parts.append(f"The worst {len(cut.planes)} of {cut.total:,} slices; at= chooses any.")
    return " ".join(parts)
