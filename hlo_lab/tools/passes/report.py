"""The report of a compile's passes: those that changed something, as a list or on a slider."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from hlo_lab.inputs.dumps.compiles import START
from hlo_lab.ir.wording import count
from hlo_lab.report import html
from hlo_lab.report.blocks import Block, Code, Data, Heading, Notes, View
from hlo_lab.report.charts.figures import OURS, Chart, label
from hlo_lab.report.palette import LIGHT
from hlo_lab.report.progress import progress
from hlo_lab.tools.diff import report as diffs

if TYPE_CHECKING:
    from markupsafe import Markup
    from plotly.graph_objects import Figure

    from hlo_lab.tools.passes.result import Passes, Snapshot

_MOST_LINES = 500
_NODES_FOR_EACH_PASS = 200


def blocks(passes: Passes) -> Iterator[Block]:
    """The counts, the passes that changed something, and the notes."""
    yield Data(lambda: {"name": passes.name, "snapshots": rows(passes)})
    snapshots = count(len(passes), "snapshot")
    yield Heading(f"{passes.name}: {snapshots}, {len(passes.changed):,} with changes")
    yield Code(_listing(passes), only="text")
    yield Notes(passes.notes, key="notes")
    yield Slider(passes)


def rows(passes: Passes) -> list[dict[str, object]]:
    """The name, the pipeline and the tally of each snapshot."""
    _ = passes.changed  # It shows the progress.
    return [{"name": x.name, "pipeline": x.pipeline, **x.tally._asdict()} for x in passes]


@dataclass(frozen=True)
class Slider(View):
    """A chart of the module's size, over a slider that shows each pass's diff and graph.

    A page needs plotly for both. In a notebook, the slider needs only the widgets.
    """

    is_live = True

    passes: Passes

    def html(self) -> Markup:
        if not html.installed("plotly"):
            return html.to_html([Code(_listing(self.passes))])
        stops, panels = _stops(self.passes), []
        with progress("Drawing passes", len(stops), "pass") as step:
            for snapshot in stops:
                graph = diffs.graph(snapshot.diff, _NODES_FOR_EACH_PASS)
                panels.append(html.to_html([*_snapshot_blocks(snapshot), graph]))
                step(snapshot.name)
        chart = Chart(lambda: [_size_chart(self.passes)], has_toolbar=False).html()
        return html.render(
            "tools/passes/slider.html", chart=chart, panels=panels, first=self._first
        )

    def show(self) -> None:
        from IPython.display import display

        if html.installed("plotly"):
            display(_size_chart(self.passes))
        if html.installed("anywidget"):
            display(self.widget())
        else:
            display({"text/plain": _listing(self.passes)}, raw=True)

    def widget(self) -> Any:
        """An ipywidgets box of the slider, the diff and the graph."""
        import ipywidgets

        slider = ipywidgets.SelectionSlider(
            options=[(f"{stop.index}. {stop.name}", stop.index) for stop in _stops(self.passes)],
            index=self._first,
            continuous_update=False,
            readout=False,
            description="pass",
            layout={"width": "98%"},
        )
        words = ipywidgets.HTML()
        box = ipywidgets.VBox([slider, words]).add_class(html.KEY_SCOPE)

        def follow(_: object = None) -> None:
            snapshot, old_graphs = self.passes[slider.value], box.children[2:]
            words.value = str(html.to_html(_snapshot_blocks(snapshot)))
            box.children = (slider, words, diffs.graph(snapshot.diff).widget())
            for graph in old_graphs:
                graph.close()

        slider.observe(follow, "value")
        follow()
        return box

    @property
    def _first(self) -> int:
        """The stop that it opens at."""
        return 1 if self.passes.changed else 0


def _listing(passes: Passes) -> str:
    lines = (
        f"{stop.index:5}  {stop.tally.instructions:12,}  {_caption(stop)}: {_outcome(stop)}"
        for stop in _stops(passes)
    )
    return "\n".join(["index  instructions  pass", *lines])


def _snapshot_blocks(snapshot: Snapshot) -> list[Block]:
    title = f"{snapshot.index}. {_caption(snapshot)}"
    if not snapshot.index:
        return [Heading(title)]
    diff = snapshot.diff
    heading = Heading(f"{title}: {diffs.verdict(diff)}")
    return [heading, diffs.ColouredLines(diff, _MOST_LINES), Notes(diff.notes)]


def _caption(snapshot: Snapshot) -> str:
    if snapshot.name == START:
        return f"before {snapshot.pipeline}"
    return f"{snapshot.name} in {snapshot.pipeline}" if snapshot.pipeline else snapshot.name


def _stops(passes: Passes) -> tuple[Snapshot, ...]:
    """The first snapshot, and each that changed something."""
    return passes[0], *passes.changed


def _outcome(snapshot: Snapshot) -> str:
    if not snapshot.changed:
        return "no change" if snapshot.index else "the start"
    return diffs.tally(snapshot.tally.added, snapshot.tally.removed, snapshot.tally.edited)


def _size_chart(passes: Passes) -> Figure:
    """The module's size over the pipeline. The second trace has a point for each stop."""
    import plotly.graph_objects as go

    marked, colour = _stops(passes), LIGHT["algebra"]
    steps = go.Scatter(
        y=[snapshot.tally.instructions for snapshot in passes],
        mode="lines",
        line={"shape": "hv", "color": colour},
        hoverinfo="skip",
    )
    points = go.Scatter(
        x=[stop.index for stop in marked],
        y=[stop.tally.instructions for stop in marked],
        text=[f"{label(_caption(x))}<br>{_outcome(x)}" for x in marked],
        mode="markers",
        marker={"color": colour, "size": 7},
        selected={"marker": {"color": LIGHT["size"], "size": 12}},
        unselected={"marker": {"opacity": 1}},
        hovertemplate="%{x}: %{text}<br>%{y:,} instructions<extra></extra>",
    )
    layout = go.Layout(
        template="simple_white",
        meta=OURS,
        height=240,
        margin={"l": 60, "r": 20, "t": 20, "b": 40},
        showlegend=False,
        xaxis={"title": "snapshot"},
        yaxis={"title": "instructions", "rangemode": "tozero"},
    )
    return go.Figure([steps, points], layout)
