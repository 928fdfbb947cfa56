"""A dashboard in a notebook: words, charts, and the graph that they select in."""

from hlo_lab.viewer.dashboard.board import Board
from hlo_lab.viewer.widgets.graph import has_widgets


def show_board(result: object, board: Board) -> None:
    from IPython.display import display

    from hlo_lab.legacy.notebook import show_words

    show_words(result, board.words)
    if board.charts and not show_live(board):
        for figure in board.charts.values():
            display(figure)


def show_live(board: Board) -> bool:
    """Says whether it could: that takes the widget packages, and a kernel to answer them."""
    if not has_widgets():
        return False
    from IPython.core.getipython import get_ipython

    if getattr(get_ipython(), "kernel", None) is None:
        return False
    from hlo_lab.viewer.dashboard.widget import Charts

    Charts(board).show()
    return True
