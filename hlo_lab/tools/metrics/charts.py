"""The charts of counters. Each name keeps its colour from tab to tab."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import cycle, pairwise

import plotly.graph_objects as go
from plotly.colors import qualitative
from plotly.subplots import make_subplots

from hlo_lab.ir.wording import count, shorten
from hlo_lab.report.charts.figures import ALARM, finished, label
from hlo_lab.tools.metrics.diagnosis import COMPILES
from hlo_lab.tools.metrics.result import Metrics, amount, divided, shown_reports
from hlo_lab.tools.metrics.series import Reading, Report, by_worker, steps_before

_HEIGHT = 380
_MOST_NAMES = 24
_MOST_POINTS = 500
_SHOWN_AT_FIRST = 4
"""In each panel. The others are a click away, in the legend."""
_MOST_MARKERS = 40
_PALETTE = [colour for colour in qualitative.D3 + qualitative.Dark2 if colour != qualitative.D3[3]]

_Measure = Callable[[int, Reading], float]
"""Of a reading, and the place of its report among those shown."""


def charts(metrics: Metrics) -> dict[str, go.Figure]:
    """The charts that have something to show, by the titles of their tabs."""
    if metrics._origin == "dump":
        return {"Compiles": _compiles(metrics.compiles)}
    reports = shown_reports(metrics)
    figures = _over_time(reports) if len(reports) > 1 else {"Totals": _totals(reports[0])}
    figures["Percentiles"] = _percentiles(reports[-1])
    if len(workers := by_worker(metrics._reports)) > 1:
        figures["Workers"] = _workers([own[-1] for own in workers.values()])
    if len(metrics.compiles) > 1:
        figures["Compiles"] = _compiles(metrics.compiles)
    return {title: figure for title, figure in figures.items() if figure.data}


def _over_time(reports: list[Report]) -> dict[str, go.Figure]:
    steps = steps_before(reports)
    is_stepped = all(taken > 0 for taken in steps[:-1]) and sum(x > 0 for x in steps) > 1
    if not is_stepped:
        steps = [1.0] * len(reports)
    interval = "step" if is_stepped else "report"

    def added(part: int) -> _Measure:
        return lambda n, x: reports[n].changes[x.name][part] / (steps[n] if steps[n] > 0 else 1)

    def lines(heading: str, times: _Measure, value: _Measure, per: str = "") -> go.Figure:
        panels = {
            f"count {per}": lambda n, x: times(n, x) if x.unit != "bytes" else math.nan,
            f"seconds {per}": lambda n, x: value(n, x) if x.unit == "seconds" else math.nan,
            f"bytes {per}": lambda n, x: value(n, x) if x.unit == "bytes" else math.nan,
        }
        return _lines(reports, heading, panels)

    return {
        "Change": lines(f"What each {interval} adds", added(0), added(1), f"per {interval}"),
        "Totals": lines("Totals so far", lambda _, x: x.count, lambda _, x: x.value),
        "Rates": lines("Rates", lambda _, x: x.rate, lambda _, x: x.value_rate, "per second"),
    }


def _lines(reports: list[Report], heading: str, panels: Mapping[str, _Measure]) -> go.Figure:
    """A panel of lines for each measure. A long series is thinned, but keeps its last report."""
    stride = math.ceil(len(reports) / _MOST_POINTS)
    places = sorted({*range(0, len(reports), stride), len(reports) - 1})
    steps = [report.step or report.count("MarkStep") for report in reports]
    by_step = steps[0] > 0 and all(a < b for a, b in pairwise(steps))
    xs = [steps[n] if by_step else reports[n].number for n in places]
    traces: dict[str, list[go.Scatter]] = {}
    for rank, (name, colour) in enumerate(_colours(reports).items()):
        readings = [(n, reports[n].readings.get(name)) for n in places]
        series = {
            panel: [measure(n, reading) if reading else math.nan for n, reading in readings]
            for panel, measure in panels.items()
        }
        own = [panel for panel, ys in series.items() if any(map(math.isfinite, ys))]
        is_shown = name.startswith("aten::") or any(
            len(traces.get(panel, ())) < _SHOWN_AT_FIRST for panel in own
        )
        for panel in own:
            trace = go.Scatter(
                x=xs,
                y=series[panel],
                name=label(shorten(name, 40)),
                legendgroup=str(rank),
                showlegend=panel == own[0],
                legendrank=rank,
                visible=is_shown or "legendonly",
                mode="lines+markers" if len(xs) <= _MOST_MARKERS else "lines",
                line={"color": colour, "width": 3 if name == COMPILES[0] else 1.5},
                zorder=int(name == COMPILES[0]),
                yhoverformat=".4~s" if "bytes" in panel else ",.4~g",
            )
            traces.setdefault(panel, []).append(trace)
    titles = [title for title in panels if title in traces]
    figure = make_subplots(cols=len(titles) or 1, subplot_titles=titles)
    for column, panel in enumerate(titles, 1):
        figure.add_traces(traces[panel], rows=1, cols=column)
    figure.update_xaxes(title="step" if by_step else "report", dtick=1 if xs[-1] < 12 else None)
    figure.update_yaxes(rangemode="tozero", exponentformat="SI")
    figure.update_layout(hovermode="x unified", legend={"tracegroupgap": 0})
    some = f", in every {stride:,}th report" if stride > 1 else ""
    return finished(figure, heading + some + _whose(reports[0]), _HEIGHT)


def _colours(reports: Sequence[Report]) -> dict[str, str]:
    every = {name: reading for report in reports for name, reading in report.readings.items()}
    main, rest = divided(Report(every, ""))
    rest.sort(key=lambda reading: reading.kind != "metric")
    others = cycle(_PALETTE)
    names = [reading.name for reading in (main + rest)[:_MOST_NAMES] if reading.name != "MarkStep"]
    return {name: ALARM if name == COMPILES[0] else next(others) for name in names}


def _times(report: Report) -> list[Reading]:
    """The readings that are times, with the longest last, which is at the top of a chart."""
    times = [
        reading
        for reading in report.readings.values()
        if reading.unit == "seconds" and reading.value > 0
    ]
    return sorted(times, key=lambda reading: reading.value)[-_MOST_NAMES:]


def _totals(report: Report) -> go.Figure:
    times = _times(report)
    words = [
        f"{amount(reading.value, 'seconds')}, {count(int(reading.count), 'sample')}"
        for reading in times
    ]
    values = {reading.name: reading.value for reading in times}
    return _bars(values, words, "seconds", f"Total time{_whose(report)}")


def _compiles(compiles: Mapping[str, int]) -> go.Figure:
    most = dict(sorted(compiles.items(), key=lambda pair: -pair[1])[:_MOST_NAMES][::-1])
    words = [f"{number:,}" for number in most.values()]
    return _bars(most, words, "compiles", "What was compiled most often")


def _bars(values: Mapping[str, float], words: list[str], axis: str, heading: str) -> go.Figure:
    bar = go.Bar(
        x=list(values.values()),
        y=list(range(len(values))),
        text=words,
        orientation="h",
        marker_color=[ALARM if name == COMPILES[0] else _PALETTE[0] for name in values],
        hoverinfo="text",
    )
    figure = go.Figure([bar] if values else []).update_xaxes(title=axis)
    return _with_rows(figure, list(values), heading)


def _percentiles(report: Report) -> go.Figure:
    times = [reading for reading in _times(report) if reading.percentiles]
    figure = go.Figure()
    for row, reading in enumerate(times):
        points = sorted(reading.percentiles.items())
        figure.add_scatter(
            x=[value for _, value in points],
            y=[row] * len(points),
            text=[label(f"{rank:g}%: {amount(value, 'seconds')}") for rank, value in points],
            mode="lines+markers",
            line={"color": ALARM if reading.name == COMPILES[0] else _PALETTE[0], "width": 2},
            marker={"size": [12 if rank == 50 else 6 for rank, _ in points]},
            hoverinfo="text",
            showlegend=False,
        )
    figure.update_xaxes(type="log", dtick=1, exponentformat="SI", minexponent=0, ticksuffix="s")
    heading = f"Percentiles of one sample's time{_whose(report)}; the large dot is the median"
    return _with_rows(figure, [reading.name for reading in times], heading)


def _workers(lasts: list[Report]) -> go.Figure:
    figure = go.Figure(layout={"barmode": "group", "yaxis": {"title": "seconds"}})
    colours = _colours(lasts)
    for name in [x.name for x in _times(lasts[0])[::-1] if x.name in colours][:5]:
        figure.add_bar(
            x=[label(last.worker) for last in lasts],
            y=[last.readings[name].value if name in last.readings else None for last in lasts],
            name=label(name),
            marker_color=colours[name],
        )
    figure.update_xaxes(type="category")
    return finished(figure, "Total time in each worker's last report", _HEIGHT, top=50)


def _with_rows(figure: go.Figure, names: list[str], heading: str) -> go.Figure:
    ticks = [label(shorten(name, 50)) for name in names]
    rows = list(range(len(names)))
    figure.update_yaxes(
        tickvals=rows, ticktext=ticks, range=[-0.6, len(rows) - 0.4], zeroline=False
    )
    return finished(figure, heading, 120 + 26 * len(rows), top=50)


def _whose(report: Report) -> str:
    return f", for {label(report.worker)}" if report.worker else ""
