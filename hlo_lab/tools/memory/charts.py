"""The figures: live bytes over the schedule, the largest buffers, and who made them."""

import re
from collections.abc import Sequence

import plotly.graph_objects as go

from hlo_lab.ir.wording import byte_size, count, file_and_line, shorten
from hlo_lab.report.charts.figures import ALARM, finished, label
from hlo_lab.tools.memory.buffers import XLA, Buffer, total_size
from hlo_lab.tools.memory.result import Memory, ending, kind_text, shape_text, whose

_COLOURS = {
    "argument": "#8a9bb0",
    "constant": "#a98bc9",
    "output": "#4aa883",
    "temporary": "#3f7fd0",
    "thread-local": "#b5b5b5",
    "other": "#3f7fd0",
    "library": "#c9709a",
}
_PADDING = "#eb9a3c"
_MOST_POINTS, _MOST_BARS = 2000, 20
_LEGEND = {"orientation": "h", "x": 1, "xanchor": "right", "y": 1, "yanchor": "bottom"}


def charts(memory: Memory) -> dict[str, go.Figure]:
    """The charts that a result has figures for, by the titles of their tabs."""
    found = {}
    if memory._timeline.live:
        found["Live bytes"] = _live(memory)
    if memory._listed:
        found["Buffers"] = _buffers(memory)
    if memory._highest:
        found["Highest step"] = _buffers(memory._highest)
    if any(buffer.source for buffer in memory._listed):
        found["Python lines"] = _lines(memory)
    if memory._timeline.live and memory._listed:
        found["Lifetimes"] = _lifetimes(memory)
    return found


def _live(memory: Memory) -> go.Figure:
    timeline, sums = memory._timeline, memory._timeline.sums()
    stride, peak = -(-len(sums) // _MOST_POINTS), memory.peak_step or 0
    stretches = (range(n, min(n + stride, len(sums))) for n in range(0, len(sums), stride))
    steps = sorted({peak, *(max(stretch, key=sums.__getitem__) for stretch in stretches)})
    (unit, scale), figure = _unit(max(sums)), go.Figure()
    named = {buffer.label: buffer.instruction for buffer in timeline.buffers}
    links = [_link(memory, named.get(timeline.schedule[n], "")) for n in steps]
    for kind, sizes in timeline.live.items():
        figure.add_scatter(
            x=steps,
            y=[sizes[n] / scale for n in steps],
            name=kind_text(kind),
            stackgroup="live",
            line={"width": 0, "shape": "hvh", "color": _COLOURS[kind]},
            fillcolor=_COLOURS[kind],
            hoverinfo="skip",
        )
    figure.add_scatter(
        x=steps,
        y=[sums[n] / scale for n in steps],
        mode="lines",
        line={"width": 1, "shape": "hvh", "color": "#24466f"},
        customdata=links,
        hovertext=[
            f"step {n:,}: {label(timeline.schedule[n])}<br>{byte_size(sums[n])}" for n in steps
        ],
        hoverinfo="text",
        showlegend=False,
    )
    figure.add_scatter(
        x=[peak],
        y=[sums[peak] / scale],
        mode="markers",
        marker={"color": ALARM, "size": 9},
        name="peak",
        hoverinfo="skip",
        cliponaxis=False,
    )
    thinned = f"; the highest of each {stride:,} steps" if stride > 1 else ""
    is_xlas = memory.origins["live"] == XLA
    ranges = "from XLA's live ranges" if is_xlas else whose(memory, "live")
    figure.update_layout(hovermode="x", legend=_LEGEND)
    figure.update_xaxes(title="step of the schedule").update_yaxes(title=unit)
    return finished(figure, f"Live bytes ({ranges}){thinned}", 360)


def _buffers(memory: Memory) -> go.Figure:
    groups = [(f"{_name(buffer)}  {shape_text(buffer)}", [buffer]) for buffer in memory._listed]
    return _bars(memory, groups, f"{memory._caption} ({whose(memory, 'buffers')})")


def _lines(memory: Memory) -> go.Figure:
    lines: dict[object, list[Buffer]] = {}
    for buffer in memory._listed:
        is_estimated = buffer.kind == "library"
        lines.setdefault((buffer.source or _without_line(buffer), is_estimated), []).append(buffer)
    ordered = sorted(lines.values(), key=total_size, reverse=True)
    groups = [(file_and_line(x[0].source) or _without_line(x[0]), x) for x in ordered]
    return _bars(memory, groups, f"{memory._caption}, by Python line ({whose(memory, 'buffers')})")


def _name(buffer: Buffer) -> str:
    """A buffer's path, or else its instruction and where that is from."""
    if buffer.path is not None:
        return ending(buffer.title)
    return f"{shorten(buffer.label, 32)}  {file_and_line(buffer.source)}".rstrip()


def _without_line(buffer: Buffer) -> str:
    """The bar for a buffer with no line. All the leaves of one argument share it."""
    if buffer.path is not None:
        return re.split(r"[\[.]", buffer.title)[0]
    return ending(buffer.op_name) or f"no line: {buffer.kind}"


def _bars(memory: Memory, groups: Sequence[tuple[str, list[Buffer]]], heading: str) -> go.Figure:
    shown = groups[:_MOST_BARS]
    sizes = [total_size(some) for _, some in shown]
    padding = [sum(x.padding for x in some) for _, some in shown]
    (unit, scale), figure = _unit(max(sizes)), go.Figure()
    common = {
        "y": list(range(len(shown))),
        "orientation": "h",
        "customdata": [_link(memory, some[0].instruction) for _, some in shown],
        "hovertext": [_about(some) for _, some in shown],
        "hoverinfo": "text",
    }
    data = [(size - lost) / scale for size, lost in zip(sizes, padding, strict=True)]
    colours = [_COLOURS[some[0].kind] for _, some in shown]
    figure.add_bar(x=data, marker_color=colours, showlegend=False, **common)
    if any(some[0].kind == "library" for _, some in shown):
        colour = _COLOURS["library"]
        figure.add_bar(x=[None], orientation="h", marker_color=colour, name=kind_text("library"))
    if any(padding):
        lost = [size / scale for size in padding]
        figure.add_bar(x=lost, marker_color=_PADDING, name="lost to tiling", **common)
    figure.update_layout(barmode="stack", legend=_LEGEND, showlegend=True)
    figure.update_xaxes(title=unit)
    more = f"; the {_MOST_BARS} largest" if len(groups) > _MOST_BARS else ""
    return _with_rows(figure, [name for name, _ in shown], heading + more)


def _lifetimes(memory: Memory) -> go.Figure:
    shown = memory._listed[:_MOST_BARS]
    last = len(memory._timeline.schedule) - 1
    figure = go.Figure().add_bar(
        y=list(range(len(shown))),
        base=[(x.start or 0) - 0.5 for x in shown],
        x=[min(x.end, last) - (x.start or 0) + 1 for x in shown],
        orientation="h",
        marker_color=[_COLOURS[x.kind] for x in shown],
        customdata=[_link(memory, x.instruction) for x in shown],
        hovertext=[f"{_about([x])}<br>steps {x.start:,} to {x.end:,}" for x in shown],
        hoverinfo="text",
    )
    figure.add_vline(memory.peak_step, line={"color": ALARM, "width": 1})
    figure.update_xaxes(title="step of the schedule; the line is the peak", range=[-1, last + 1])
    names = [f"{_name(x)}  {byte_size(x.size)}" for x in shown]
    return _with_rows(figure, names, f"When those at the peak live ({whose(memory, 'live')})")


def _with_rows(figure: go.Figure, names: list[str], heading: str) -> go.Figure:
    figure.update_yaxes(
        tickvals=list(range(len(names))),
        ticktext=[label(name) + " " for name in names],
        autorange="reversed",
        showgrid=False,
        zeroline=False,
    )
    return finished(figure, heading, 150 + 22 * len(names))


def _about(buffers: Sequence[Buffer]) -> str:
    first, size = buffers[0], byte_size(total_size(buffers))
    lost = sum(x.padding for x in buffers)
    rows = [
        f"{size} in {count(len(buffers), 'buffer')}; the largest:" if len(buffers) > 1 else size,
        " ".join(filter(None, [first.label, shape_text(first), f"({kind_text(first.kind)})"])),
        f"{byte_size(lost)} lost to tiling" if lost else "",
        first.op_name if first.path is None else first.title,
        str(first.source or ""),
    ]
    return "<br>".join(label(shorten(row, 100)) for row in rows if row)


def _link(memory: Memory, instruction: str) -> list[str]:
    return [memory.name, instruction] if instruction else ["", ""]


def _unit(size: int) -> tuple[str, int]:
    """The name and the bytes of the unit for an axis that reaches this size."""
    power = min(max(size.bit_length() - 1, 0) // 10, 4)
    return ("bytes", "KiB", "MiB", "GiB", "TiB")[power], 1024**power
