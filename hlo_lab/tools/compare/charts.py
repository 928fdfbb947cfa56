"""The figures of a comparison. They are plain, so they need no kernel once drawn."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import plotly.graph_objects as go
from plotly.colors import qualitative
from plotly.subplots import make_subplots

from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.wording import count, did_you_mean, listing, shorten
from hlo_lab.report.charts.figures import finished, label
from hlo_lab.tools.compare import summary
from hlo_lab.tools.compare.heat_maps import cut_planes, draw_planes
from hlo_lab.tools.compare.result import Comparison
from hlo_lab.tools.compare.verdict import Cell, Side
from hlo_lab.values.dtypes import Array
from hlo_lab.values.tolerance import Tolerance, chunks, gaps, relative, ulps

_MOST_ROWS = 500
_ROW_HEIGHT, _LINE_HEIGHT = 46, 16
_CHARACTERS = 115
"""What fits across a table in a notebook."""
_BREAK = re.compile(r"(?<=, )(?![^\[]*\])|(?<=\])(?=[\[. ])|(?<=[a-z])(?=\.)")
"""After a comma that is not in a shape, and between the keys of a path."""
_PLAIN = "#f3f4f6"
_COLOURS = {
    "equal": "#e3f4e5",
    "rounding": "#dfedfa",
    "unspecified": "#dfedfa",
    "mismatch": "#fbdedb",
    "failed": "#ffeec2",
    "unknown": "#ffeec2",
}
_TITLES = ("absolute error", "relative error", "error in ULPs")
_EXACT, _NOT_FINITE = -1000, 1000
"""Bins beyond the decades that an f64 has."""


def table(comparison: Comparison) -> go.Figure:
    """A table of each output's verdict on each side, with the worst first."""
    places = list(dict.fromkeys(cell.place for cell in summary.ranked(comparison.cells)))
    shown = places[:_MOST_ROWS] or ["all"]
    cells = {(cell.side.name, cell.place): cell for cell in comparison.cells}
    columns = [[(place, _PLAIN) for place in shown]]
    for side in comparison.sides:
        columns.append([_entry(comparison, side, cells.get((side.name, place))) for place in shown])
    names = ["", *(side.name for side in comparison.sides)]
    widths = _widths([[x, *(words for words, _ in y)] for x, y in zip(names, columns, strict=True)])
    lines = [
        [_wrapped(words, width) for words, _ in column]
        for column, width in zip(columns, widths, strict=True)
    ]
    drawn = go.Table(
        columnwidth=[width + 3 for width in widths],
        header={
            "values": ["", *(f"<b>{label(side.name)}</b>" for side in comparison.sides)],
            "align": "left",
            "fill_color": "#e2e5ea",
        },
        cells={
            "values": [["<br>".join(map(label, cell)) for cell in column] for column in lines],
            "fill_color": [[colour for _, colour in column] for column in columns],
            "align": "left",
            "height": _ROW_HEIGHT,
        },
    )
    cut = f": the worst {len(shown):,} of {len(places):,}" if len(places) > _MOST_ROWS else ""
    tall = [max(map(len, row)) for row in zip(*lines, strict=True)]
    height = 115 + sum(_ROW_HEIGHT + _LINE_HEIGHT * max(0, n - 2) for n in tall[:6])
    return finished(go.Figure(drawn), f"The verdict on each output{cut}", height, top=40)


def heat_maps(
    comparison: Comparison,
    output: int | str | None = None,
    backend: str | None = None,
    device: int | None = None,
    axes: Sequence[int] | None = None,
    at: Sequence[int] | None = None,
) -> go.Figure:
    """Heat maps of the worst output among those chosen, as `Comparison.heat_maps` describes."""
    cell = _drawable(comparison, output, backend, device)[0]
    cut = cut_planes(*cell.arrays, cell.noise, cell.tolerance, axes, at)
    heading = f"{cell.place}: {summary.outcome(cell)}"
    return draw_planes(cut, (comparison.baseline.name, cell.side.name), heading)


def histogram(comparison: Comparison, output: int | str | None = None) -> go.Figure:
    """The number of elements with errors of each decade, for each backend."""
    cells = _drawable(comparison, output)
    counts = {
        side.name: _counted(pairs)
        for side in comparison.sides
        if (pairs := [cell.arrays for cell in cells if cell.side is side])
    }
    which = "all outputs" if output is None else cells[0].name
    return _draw_histogram(counts, f"Errors against {comparison.baseline.name}, in {which}")


def overview(comparison: Comparison, most_maps: int) -> Iterator[go.Figure]:
    """The table, and where any element differs, heat maps of the worst and the histogram."""
    yield table(comparison)
    inexact = [cell for cell in summary.ranked(comparison.cells) if cell.error.worst]
    differing = [cell for cell in inexact if not cell.error.equal]
    for cell in differing[:most_maps] or inexact[:1]:
        yield heat_maps(comparison, cell.output, cell.side.name, cell.device)
    if inexact:
        yield histogram(comparison)


def _widths(columns: Sequence[Sequence[str]]) -> list[int]:
    """The characters for each column. The widest columns give way, so that all fit."""
    needs = [max(len(line) for text in column for line in text.split("\n")) for column in columns]
    fitting = (
        n for n in range(_CHARACTERS, 16, -1) if sum(min(n, x) for x in needs) <= _CHARACTERS
    )
    most = next(fitting, 16)
    return [min(need, most) for need in needs]


def _wrapped(text: str, width: int) -> list[str]:
    """Breaks long lines, which plotly would cut off."""
    lines = []
    for paragraph in text.split("\n"):
        lines.append("")
        for part in _BREAK.split(paragraph):
            if lines[-1] and len(lines[-1]) + len(part.rstrip()) > width:
                lines.append("")
            lines[-1] += part
    return [line.strip() for line in lines]


def _entry(comparison: Comparison, side: Side, cell: Cell | None) -> tuple[str, str]:
    if side.failure:
        how = filter(None, [side.failure.stage, side.failure.signal])
        return f"failed: {', '.join(how)}".removesuffix(": "), _COLOURS["failed"]
    if cell is None:
        return "baseline" if side is comparison.baseline else "not compared", _PLAIN
    lines = filter(None, [summary.outcome(cell), summary.measures(cell.error)])
    return "\n".join(lines), _COLOURS[cell.verdict]


def _drawable(
    comparison: Comparison,
    output: int | str | None,
    backend: str | None = None,
    device: int | None = None,
) -> list[Cell]:
    """The chosen cells that have elements, with the worst first."""
    cells = summary.ranked(comparison.cells)
    if not cells:
        raise HloLabError(f"There is nothing to draw: {summary.heading(comparison)}.")
    if isinstance(output, str):
        output = _output_at(output, cells)
    for key, wanted in (("backend", backend), ("device", device), ("output", output)):
        found = [x.side.name if key == "backend" else getattr(x, key) for x in cells]
        if wanted is not None and wanted not in found:
            choices = listing([repr(choice) for choice in sorted(set(found))])
            raise HloLabError(f"{key}= takes {choices}, not {wanted!r}.")
        cells = [x for x, own in zip(cells, found, strict=True) if wanted in (None, own)]
    if not (whole := [cell for cell in cells if cell.error.elements]):
        why = cells[0].error.incomparable or count(0, "element")
        raise HloLabError(f"There is nothing to draw for {cells[0].name}: {why}.")
    return whole


def _output_at(path: str, cells: Sequence[Cell]) -> int:
    for cell in cells:
        if path in (cell.path, cell.name):
            return cell.output
    names = list(dict.fromkeys(cell.name for cell in cells))
    hint = did_you_mean(path, names) or f" The outputs are {listing(names)}."
    raise HloLabError(f"There is no output {path!r}.{hint}")


def _counted(pairs: Iterable[tuple[Array, Array]]) -> list[Counter[int]]:
    """For each measure, the number of elements in each decade."""
    counts: list[Counter[int]] = [Counter() for _ in _TITLES]
    for _, a, b in (chunk for pair in pairs for chunk in chunks(*pair)):
        absolute = gaps(a, b, Tolerance()).absolute
        unlike = np.isfinite(absolute) & (absolute > 0)
        a, b, apart = a[unlike], b[unlike], absolute[unlike]
        ends = {_EXACT: int((absolute == 0).sum()), _NOT_FINITE: int(np.isinf(absolute).sum())}
        for tally, errors in zip(counts, (apart, relative(a, b, apart), ulps(a, b)), strict=True):
            decades = np.floor(np.log10(np.maximum(errors * 1.0, 5e-324))).astype(int)
            found = (column.tolist() for column in np.unique(decades, return_counts=True))
            tally.update(dict(zip(*found, strict=True)) | ends)
    return [+tally for tally in counts]


def _draw_histogram(by_backend: Mapping[str, list[Counter[int]]], heading: str) -> go.Figure:
    figure = make_subplots(1, len(_TITLES), shared_yaxes=True, subplot_titles=_TITLES)
    for measure in range(len(_TITLES)):
        used = {decade for counts in by_backend.values() for decade in counts[measure]}
        decades = used - {_EXACT, _NOT_FINITE}
        bins = sorted(used.union(range(min(decades, default=0), max(decades, default=0))))
        for number, (name, counts) in enumerate(by_backend.items()):
            bar = go.Bar(
                x=list(map(_bin_name, bins)),
                y=[counts[measure][decade] or None for decade in bins],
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
