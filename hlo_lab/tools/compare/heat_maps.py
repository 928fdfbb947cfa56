"""Heat maps of two arrays, and of their error over the noise or over a tolerance."""

import math
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.wording import shorten
from hlo_lab.report.charts.figures import finished, label
from hlo_lab.values.dtypes import Array, element_type_of, widened
from hlo_lab.values.tolerance import Tolerance, chunks, gaps, over_noise

_MOST_ROWS, _MOST_COLUMNS = 64, 64
_MOST_CELLS = 40_000
_MOST_PLANES = 48
_TRACES_FOR_EACH_PLANE = 4
_OFF_SCALE = 1000
"""More decades than an f64 has, either side of 1."""
_WITHIN, _BEYOND = ("#ffffff", "#c6dbef", "#4292c6"), ("#fdc358", "#e8452c", "#67000d")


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
    """As `_severity` gives it."""
    allowed: Array
    """The noise at each element, or else the tolerance."""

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
    unit: str
    """What errors are divided by: "noise" or "tolerance"."""
    decades: tuple[int, int]
    """The ends of the scale of colours, as powers of ten. It covers the planes not drawn, too."""


def cut_planes(
    expected: Array,
    actual: Array,
    noise: Array | None,
    tolerance: Tolerance,
    axes: Sequence[int] | None = None,
    at: Sequence[int] | None = None,
) -> Cut:
    """Cuts two arrays, which are not empty, into planes that are small enough to draw.

    It keeps the plane at `at`, or else the worst ones, in order. The tolerance stands in where
    there is no noise.
    """
    drawn = _axes(axes, expected.shape)
    allowed = _allowed(expected, tolerance) if noise is None else noise
    severity = _severity(expected, actual, allowed, tolerance)
    order = [*(n for n in range(expected.ndim) if n not in drawn), *drawn]
    lead = (None,) * (2 - len(drawn))
    stacks = [array.transpose(order)[lead] for array in (expected, actual, severity, allowed)]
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
    unit = "tolerance" if noise is None else "noise"
    return Cut(drawn, planes, math.prod(others), block, unit, _decades(severity))


def _allowed(expected: Array, tolerance: Tolerance) -> Array:
    rtol, atol = tolerance.of(element_type_of(expected.dtype))
    return np.asarray(atol + rtol * np.nan_to_num(np.abs(_real(expected)), posinf=0))


@np.errstate(all="ignore")
def _severity(expected: Array, actual: Array, allowed: Array, tolerance: Tolerance) -> Array:
    """The logarithm of each error over what is allowed.

    Where nothing is allowed, or anything, it is off the scale and grows with the absolute error, so
    that the worst element is still the largest. But a visible difference where anything is allowed
    is put just inside the boundary, where it shows.
    """
    found, limits = np.empty(expected.size, np.float64), allowed.reshape(-1)
    for start, a, b in chunks(expected, actual):
        part = slice(start, start + a.size)
        absolute, is_visible = gaps(a, b, tolerance)
        error, limit = np.log10(absolute), np.log10(limits[part])
        inside = (np.minimum(error, _OFF_SCALE) - 2 * _OFF_SCALE) * 1e-6
        plain = error - np.clip(limit, -2 * _OFF_SCALE, 2 * _OFF_SCALE)
        found[part] = np.where(is_visible & (limit == np.inf), inside, plain)
    return found.reshape(expected.shape)


def _decades(severity: Array) -> tuple[int, int]:
    """A range that has the worst element, with room on both sides of the boundary at 1."""
    on_scale = np.abs(severity) < _OFF_SCALE
    worst = float(severity.max(initial=-np.inf, where=on_scale)) if on_scale.any() else 0.0
    high = max(1, math.ceil(worst))
    return min(-2, math.floor(worst) - 1, -(high // 2)), high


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
    """Draws both sides and their error, with a slider over the planes."""
    titles = [*(label(shorten(name, 45)) for name in names), f"error / {cut.unit}"]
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
        coloraxis2=_scale(*cut.decades),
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
    common = {"x": x, "y": y, "hoverongaps": False}
    sides = [
        go.Heatmap(
            z=_drawable(values),
            coloraxis="coloraxis",
            customdata=np.dstack([plane.rows, plane.columns]),
            hovertemplate=f"{where}: %{{z:.9~g}}<extra></extra>",
            **common,
        )
        for values in (plane.expected, plane.actual)
    ]
    errors = go.Heatmap(
        z=_colours(plane.severity, *cut.decades),
        coloraxis="coloraxis2",
        customdata=_details(plane),
        hovertemplate=(
            f"{where}: %{{customdata[2]:.9~g}} against %{{customdata[3]:.9~g}}<br>"
            f"error %{{customdata[4]:.3~g}}, {cut.unit} %{{customdata[5]:.3~g}}<br>"
            f"error / {cut.unit}: %{{customdata[6]:.3~g}}<extra></extra>"
        ),
        **common,
    )
    return [*sides, errors, _marks(cut, plane)]


def _colours(severity: Array, low: int, high: int) -> Array:
    """Each element's place on the scale. Only an element with no error is at the very bottom."""
    placed = np.where(severity == -np.inf, low, np.clip(severity, 0.9 * low, high))
    # An error of just what is allowed is within it.
    return np.where(placed == 0, -1e-3, placed).astype(np.float32)


@np.errstate(all="ignore")
def _details(plane: Plane) -> Array:
    """What hovering tells of each cell, in 32 bits if they suffice: it is most of a figure."""
    exact = np.dstack([plane.rows, plane.columns, _real(plane.expected), _real(plane.actual)])
    ratio = over_noise(plane.expected, plane.actual, plane.allowed)
    rough = np.dstack([plane.absolute, plane.allowed, ratio])
    fits = np.array_equal(exact.astype(np.float32), exact, equal_nan=True) and np.allclose(
        rough.astype(np.float32), rough, rtol=1e-4, atol=0
    )
    return np.dstack([exact, rough]).astype(np.float32 if fits else np.float64)


def _scale(low: int, high: int) -> dict[str, Any]:
    """Blue up to a ratio of 1, where it turns sharply to orange and then red."""
    boundary = -low / (high - low)
    stops = [0, boundary / 10, boundary, boundary, (1 + boundary) / 2, 1]
    step = -(-(high - low) // 4)
    ticks = [decade for decade in range(low, high + 1) if decade % step == 0]
    names = [f"{10.0**decade:g}" if abs(decade) < 4 else f"1e{decade}" for decade in ticks]
    return {
        "colorscale": list(zip(stops, (*_WITHIN, *_BEYOND), strict=True)),
        "cmin": low,
        "cmax": high,
        "colorbar": {"x": 1.0, "tickvals": ticks, "ticktext": names},
    }


def _range(cut: Cut) -> dict[str, float]:
    """Plotly widens the range of a constant map by 1, which would hide a small difference."""
    sides = [_drawable(x) for plane in cut.planes for x in (plane.expected, plane.actual)]
    spans = [(np.nanmin(x), np.nanmax(x)) for x in sides if np.isfinite(x).any()]
    if all(low < high for low, high in spans):
        return {}
    low, high = float(np.min(spans)), float(np.max(spans))
    return {"cmin": low, "cmax": high} if low < high else {}


def _marks(cut: Cut, plane: Plane) -> go.Scatter:
    """A ring on the worst element, and a cross wherever only one side has a NaN or an infinity."""
    crosses = np.isinf(plane.absolute)
    marked = crosses.copy()
    marked.flat[plane.severity.argmax()] = plane.absolute.any()
    rows, columns = plane.rows[marked], plane.columns[marked]
    values = widened(plane.expected[marked]), widened(plane.actual[marked])
    found = zip(rows, columns, *values, plane.absolute[marked], plane.allowed[marked], strict=True)
    return go.Scatter(
        x=columns,
        y=rows,
        mode="markers",
        marker={
            "symbol": np.where(crosses[marked], "x-thin-open", "circle-open").tolist(),
            "size": np.where(crosses[marked], 8, 16).tolist(),
            "color": "#00c060",
            "line": {"width": 2},
        },
        hovertext=[
            f"{_position(cut, plane, i, j)}: {a} against {b}<br>"
            f"error {error:.3g}, {cut.unit} {allowed:.3g}"
            for i, j, a, b, error, allowed in found
        ],
        hoverinfo="text",
        cliponaxis=False,
    )


def _real(values: Array) -> Array:
    """The values as f64, or their magnitudes if they are complex."""
    wide = widened(values)
    return np.asarray(np.abs(wide) if wide.dtype.kind == "c" else wide, np.float64)


def _drawable(values: Array) -> Array:
    real = _real(values)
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
        changes = [{"visible": visible}]
        steps.append({"label": _position(cut, plane), "method": "update", "args": changes})
    return {
        "steps": steps,
        "active": active,
        "currentvalue": {"prefix": "slice "},
        "pad": {"t": 45},
    }


def _legend(cut: Cut) -> str:
    parts = [f"Blue is within the {cut.unit}, and red beyond it. ○ is the worst element."]
    if not all(np.isfinite(_real(x)).all() for p in cut.planes for x in (p.expected, p.actual)):
        parts.append("Blank is not finite; × on one side only.")
    if any(np.isinf(plane.allowed).any() for plane in cut.planes):
        parts.append("A difference where any value is right is dark blue.")
    if cut.block != (1, 1):
        parts.append(f"Each cell is the worst of {cut.block[0]:,} × {cut.block[1]:,}.")
    if cut.planes[0].expected.dtype.kind == "c":
        parts.append("Magnitudes are drawn.")
    if len(cut.planes) == 1 < cut.total:
        parts.append(f"Slice {_position(cut, cut.planes[0])}.")
    elif len(cut.planes) < cut.total:
        parts.append(f"The worst {len(cut.planes)} of {cut.total:,} slices; at= chooses any.")
    return " ".join(parts)
