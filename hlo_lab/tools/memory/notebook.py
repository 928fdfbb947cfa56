"""A program's memory in a notebook."""

from hlo_lab.legacy.dashboard import show_board
from hlo_lab.tools.memory.page import board
from hlo_lab.tools.memory.result import Memory


def show(memory: Memory) -> None:
    show_board(memory, board(memory))
