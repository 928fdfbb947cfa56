"""The snapshots of a compile as HTML that needs no kernel: a chart, a slider, and each diff."""

from hlo_lab.legacy.markup import code, title
from hlo_lab.report.charts import has_plotly
from hlo_lab.report.progress import progress
from hlo_lab.tools.diff import page as differences
from hlo_lab.tools.passes.report import caption, heading, stops, text
from hlo_lab.tools.passes.result import Passes, Snapshot

MOST_LINES = 500
_NODES_FOR_EACH_PASS = 200
_SCRIPT = """{
const root = document.currentScript.parentElement;
const slider = root.querySelector("input[type=range]");
const chart = root.querySelector(".plotly-graph-div");
const panels = root.querySelectorAll("template");
const show = () => {
  const panel = panels[slider.value];
  root.querySelector(".hl-pass").replaceChildren(panel.content.cloneNode(true));
  Plotly.restyle(chart, { selectedpoints: [[Number(slider.value)]] }, 1);
};
slider.addEventListener("input", show);
chart.on("plotly_click", ({ points }) => {
  slider.value = points[0].pointIndex;
  show();
});
show();
}"""


def html(passes: Passes) -> str:
    if not has_plotly():
        return code(text(passes))
    from hlo_lab.tools.passes.chart import HEIGHT, size_chart

    chart = size_chart(passes).to_html(
        full_html=False, default_height=HEIGHT, config={"displayModeBar": False}
    )
    panels = []
    with progress("Drawing passes", len(stops(passes)), "pass") as step:
        for each in stops(passes):
            graph = differences.graph(each.diff, _NODES_FOR_EACH_PASS)
            panels.append(f"<template>{summary(each)}{graph}</template>")
            step(each.name)
    return (
        f"<div>{top(passes)}{chart}"
        f'<input type="range" aria-label="pass" style="width:100%" max="{len(panels) - 1}" '
        f'value="{first_stop(passes)}"><div class="hl-pass"></div>'
        f"{''.join(panels)}<script>{_SCRIPT}</script></div>"
    )


def first_stop(passes: Passes) -> int:
    """The place among `stops` to open at."""
    return int(bool(passes.changed))


def top(passes: Passes) -> str:
    return title(heading(passes)) + differences.notes(passes.notes)


def summary(snapshot: Snapshot) -> str:
    words = f"{snapshot.index}. {caption(snapshot)}"
    return differences.summary(snapshot.diff, words, MOST_LINES) if snapshot.index else title(words)
