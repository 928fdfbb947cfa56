"""The dashboard of a `Memory`."""

from hlo_lab.legacy.markup import escape, folded, table, title
from hlo_lab.report.charts import has_plotly
from hlo_lab.tools.diff.page import notes
from hlo_lab.tools.memory import report
from hlo_lab.tools.memory.result import Memory
from hlo_lab.viewer.dashboard.board import Board, Linked
from hlo_lab.viewer.dashboard.page import board_html


def html(memory: Memory) -> str:
    return board_html(board(memory))


def board(memory: Memory) -> Board:
    if not has_plotly():
        return Board(_words(memory))
    from hlo_lab.tools.memory.charts import charts

    return Board(_words(memory), charts(memory), _graphs(memory))


def _words(memory: Memory) -> str:
    tiles = "".join(
        f'<div><div style="opacity:.8">{escape(what)}, {escape(whose)}</div>'
        f'<div style="font-size:150%;font-weight:600">{escape(size)}</div>'
        f'<div style="opacity:.8;font-size:90%;max-width:22em">{escape(remark)}</div></div>'
        for what, size, whose, remark in report.figures(memory)
    )
    parts = [
        title(report.heading(memory)),
        f'<div style="display:flex;flex-wrap:wrap;gap:6px 32px;margin:8px 0">{tiles}</div>',
        *(
            f'<p style="margin:4px 0;max-width:60em">{escape(advice)}</p>'
            for advice in memory.advice
        ),
    ]
    for caption, rows in report.largest(memory):
        headings, *cells = ([escape(cell) for cell in row] for row in rows)
        # The charts and the graph need the room.
        is_open = not (memory._timeline.live and has_plotly())
        parts.append(folded(escape(caption), table(headings, cells), is_open=is_open))
    return "".join([*parts, notes(memory.notes)])


def _graphs(memory: Memory) -> dict[str, Linked]:
    import pandas as pd

    module, sizes = memory.module, dict[str, float]()
    if module is None:
        return {}
    for buffer in memory._listed:
        if buffer.instruction:
            sizes[buffer.instruction] = sizes.get(buffer.instruction, 0) + buffer.size
    return {memory.name: Linked(module, pd.Series(sizes, dtype=float, name="bytes at the peak"))}
