"""A location in a notebook: its words over the graph, with the error painted on."""

from IPython.display import display

from hlo_lab.legacy.notebook import show_words
from hlo_lab.tools.locate import report
from hlo_lab.tools.locate.result import Location
from hlo_lab.viewer.widgets.graph import Graph


def show(found: Location) -> None:
    show_words(found, report.summary(found))
    display(Graph(report.session(found)))
