"""A comparison in a notebook: its summary, and then its figures."""

from IPython.display import display

from hlo_lab.legacy.notebook import show_words
from hlo_lab.report.charts import has_plotly
from hlo_lab.tools.compare.report import summary
from hlo_lab.tools.compare.result import Comparison
from hlo_lab.tools.compare.shown import figures


def show(comparison: Comparison) -> None:
    show_words(comparison, summary(comparison, with_table=not has_plotly()))
    for figure in figures().overview(comparison, most_maps=1) if has_plotly() else ():
        display(figure)
