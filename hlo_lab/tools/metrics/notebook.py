"""Counters in a notebook."""

from hlo_lab.legacy.dashboard import show_board
from hlo_lab.tools.metrics.page import board
from hlo_lab.tools.metrics.recorder import Recorder
from hlo_lab.tools.metrics.result import Metrics


def show(result: Metrics | Recorder) -> None:
    metrics = result._now()
    show_board(metrics, board(metrics))
