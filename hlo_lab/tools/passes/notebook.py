"""The snapshots of a compile in a notebook: a chart, and a slider over those that changed."""

from typing import Any

from IPython.display import display

from hlo_lab.ir.errors import HloLabError
from hlo_lab.legacy.notebook import KEY_SCOPE, show_words
from hlo_lab.report.charts import has_plotly
from hlo_lab.tools.diff.page import notes
from hlo_lab.tools.diff.picture import DiffSession
from hlo_lab.tools.passes import page
from hlo_lab.tools.passes.report import stops
from hlo_lab.tools.passes.result import Passes
from hlo_lab.viewer.widgets.graph import Graph, has_widgets


def show(passes: Passes) -> None:
    if has_widgets():
        show_words(passes, page.top(passes))
    else:
        display({"text/plain": repr(passes)}, raw=True)
    if has_plotly():
        from hlo_lab.tools.passes.chart import size_chart

        display(size_chart(passes))
    if has_widgets():
        display(stepper(passes))


def stepper(passes: Passes) -> Any:
    """A box of the slider, the diff and the graph."""
    import ipywidgets

    slider = ipywidgets.SelectionSlider(
        options=[(f"{each.index}. {each.name}", each.index) for each in stops(passes)],
        index=page.first_stop(passes),
        continuous_update=False,
        readout=False,
        description="pass",
        layout={"width": "98%"},
    )
    words = ipywidgets.HTML()
    box = ipywidgets.VBox([slider, words]).add_class(KEY_SCOPE)

    def follow(_: object = None) -> None:
        snapshot, old = passes[slider.value], box.children[2:]
        words.value = page.summary(snapshot)
        try:
            drawn = Graph(DiffSession(snapshot.diff)).widget
        except HloLabError as error:
            drawn = ipywidgets.HTML(notes((f"It could not be drawn. {error}",)))
        box.children = (slider, words, drawn)
        for each in old:
            each.close()

    slider.observe(follow, "value")
    follow()
    return box
