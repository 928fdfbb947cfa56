"""A diff in a notebook: its text over its graph."""

from IPython.display import display

from hlo_lab.legacy.notebook import show_words
from hlo_lab.tools.diff import page
from hlo_lab.tools.diff.picture import DiffSession
from hlo_lab.tools.diff.result import Diff
from hlo_lab.viewer.widgets.graph import Graph

_MOST_LINES = 500


def show(diff: Diff) -> None:
    show_words(diff, page.summary(diff, most=_MOST_LINES))
    if not diff.equal:
        display(Graph(DiffSession(diff)))
