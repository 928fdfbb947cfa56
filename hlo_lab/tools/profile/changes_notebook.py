"""Two profiles compared, in a notebook."""

from hlo_lab.legacy.dashboard import show_board
from hlo_lab.tools.profile.changes import ProfileChanges
from hlo_lab.tools.profile.changes_report import board


def show(changes: ProfileChanges) -> None:
    show_board(changes, board(changes))
