"""A profile in a notebook."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hlo_lab.legacy.dashboard import show_board, show_live
from hlo_lab.tools.profile.page import board
from hlo_lab.viewer.dashboard.board import Board

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

    from hlo_lab.tools.profile.result import Profile


def show(profile: Profile) -> None:
    show_board(profile, board(profile))


def show_timeline(figure: Figure) -> bool:
    return show_live(Board("", {"Timeline": figure}))
