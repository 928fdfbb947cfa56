"""Two profiles compared: words, a table, and bars that select in either one's graph."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

import pandas as pd

from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.wording import duration, file_and_line, shorten
from hlo_lab.report.charts import has_plotly, require_plotly
from hlo_lab.report.palette import LIGHT
from hlo_lab.tools.profile.changes import Op, Pair, ProfileChanges
from hlo_lab.tools.profile.report import MOST_OPS, report_text, report_words
from hlo_lab.viewer.dashboard.board import Board, Linked
from hlo_lab.viewer.dashboard.page import board_html

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_HEADINGS = ("change", "before", "after", "instruction", "opcode", "source")
_MOST_BARS = 12
_SIDES = {"after": LIGHT["movement"], "before": LIGHT["line"]}


def frame(changes: ProfileChanges) -> pd.DataFrame:
    return changes.ops


def text(changes: ProfileChanges) -> str:
    return report_text(_heading(changes), _HEADINGS, _rows(changes), changes.notes)


def html(changes: ProfileChanges) -> str:
    return board_html(board(changes))


def board(changes: ProfileChanges) -> Board:
    words = report_words(_heading(changes), _HEADINGS, _rows(changes), changes.notes)
    if not has_plotly():
        return Board(words)
    return Board(words, {"Changes": chart(changes)}, _graphs(changes))


def chart(changes: ProfileChanges) -> Figure:
    require_plotly()
    from hlo_lab.report.charts.portions import Portion, bars
    from hlo_lab.report.charts.style import label

    def portion(pair: Pair, side: str) -> Portion:
        ops: list[Op] = getattr(pair, side)
        seconds = sum(op.seconds for op in ops)
        is_longer = (side == "after") == (pair.seconds[1] > pair.seconds[0])
        if not ops:
            return Portion(_title(pair), 0, (), "", ["", "", ""])
        op, fate = ops[0], "" if pair.matched_by else " (new)" if pair.after else " (gone)"
        caption = f"{_change(*pair.seconds)}{fate}  {file_and_line(op.source)}"
        lines = (f"{side}: {duration(seconds)}", _names(ops), op.shape, op.scope, op.source)
        words = "<br>".join(label(shorten(line, 90)) for line in lines if line)
        point = [_key(side, op), op.instruction, words]
        return Portion(_title(pair), seconds, (), caption * is_longer, point)

    top = changes._pairs[:_MOST_BARS]
    heading = "The largest changes in self time, for one run"
    figure, other = (bars([portion(x, side) for x in top], heading, "s") for side in _SIDES)
    figure.add_trace(other.data[0])
    for trace, (side, colour), offset in zip(figure.data, _SIDES.items(), (0, -0.4), strict=True):
        trace.update(name=side, marker_color=colour, width=0.4, offset=offset, constraintext="none")
    return figure.update_layout(
        xaxis_range=[0, 1.5 * max(max(pair.seconds) for pair in top) or 1],
        height=90 + 32 * len(top),
        hovermode="closest",
        barmode="overlay",
        legend={"x": 1, "xanchor": "right", "y": 0, "yanchor": "bottom", "traceorder": "reversed"},
    )


def _graphs(changes: ProfileChanges) -> dict[str, Linked]:
    graphs = {}
    times: dict[str, tuple[str, str, dict[str, float]]] = {}
    for pair in changes._pairs:
        for side in _SIDES:
            for op in getattr(pair, side):
                times.setdefault(_key(side, op), (side, op.module, {}))[2][op.instruction] = (
                    op.seconds
                )
    for key, (side, module, own) in times.items():
        with contextlib.suppress(HloLabError):
            overlay = pd.Series(own, name="self_seconds")
            graphs[key] = Linked(getattr(changes, side).modules[module], overlay)
    return graphs


def _key(side: str, op: Op) -> str:
    return f"{side}: {op.module}"


def _heading(changes: ProfileChanges) -> str:
    before, after = changes.before_seconds, changes.after_seconds
    return f"{changes.name}: from {duration(before)} to {duration(after)}, {_change(before, after)}"


def _rows(changes: ProfileChanges) -> list[list[str]]:
    rows = []
    for pair in changes._pairs[:MOST_OPS]:
        (before, after), op = pair.seconds, (pair.after or pair.before)[0]
        times = (
            duration(before) if pair.before else "new",
            duration(after) if pair.after else "gone",
        )
        rows.append(
            [_change(before, after), *times, _title(pair), op.opcode, file_and_line(op.source)]
        )
    return rows


def _change(before: float, after: float) -> str:
    share = f" ({after / before - 1:+.0%})" if before and after else ""
    return "+" * (after > before) + duration(after - before) + share


def _title(pair: Pair) -> str:
    return " → ".join(dict.fromkeys(_names(side) for side in (pair.before, pair.after) if side))


def _names(ops: list[Op]) -> str:
    return shorten(ops[0].instruction, 40) + f" and {len(ops) - 1:,} more" * (len(ops) > 1)
