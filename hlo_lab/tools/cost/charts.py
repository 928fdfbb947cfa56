"""The charts of where FLOPs and bytes go."""

from collections.abc import Callable, Iterator
from functools import partial

import pandas as pd
import plotly.graph_objects as go

from hlo_lab.analysis.scopes import split_scope
from hlo_lab.ir.wording import byte_size, count, file_and_line, quantity, shorten
from hlo_lab.report.charts.figures import label
from hlo_lab.report.charts.portions import Portion, bars, tiles

_MOST_BARS = 15
_MEASURES: dict[str, tuple[str, str, Callable[[float], str]]] = {
    "flops": ("FLOPs", "", partial(quantity, unit="FLOP")),
    "bytes_accessed": ("Bytes", "B", byte_size),
}


def charts(rows: pd.DataFrame, graph: str) -> dict[str, go.Figure]:
    """Ranked bars and a treemap of each measure, by the title of their tab."""
    found = {}
    for column, (noun, unit, written) in _MEASURES.items():
        if portions := list(_portions(rows, column, graph, written)):
            top = portions[:_MOST_BARS]
            share = sum(x.value for x in top) / sum(x.value for x in portions)
            heading = f"{len(top)} of {count(len(portions), 'instruction')}, with {share:.0%}"
            found[noun] = bars(top, f"{noun}: {heading}", unit)
            found[f"{noun} by scope"] = tiles(portions, f"{noun} by scope", written)
    return found


def _portions(
    rows: pd.DataFrame, column: str, graph: str, written: Callable[[float], str]
) -> Iterator[Portion]:
    rows = rows[rows[column].between(0, float("inf"), "neither")]
    rows = rows.fillna({"scope": "", "source": "", "unknown": ""})
    for row in rows.sort_values(column, ascending=False, kind="stable").to_dict("records"):
        name, amount = row["instruction"], written(row[column])
        lines = [f"{row['opcode']} {row['shape']}", f"{amount} in {count(int(row['runs']), 'run')}"]
        lines += [row["scope"], row["source"], row["unknown"]]
        words = "<br>".join(label(shorten(line, 90)) for line in (name, *lines) if line)
        caption = f"{amount}  {file_and_line(row['source'])}"
        path = (graph, *(split_scope(row["scope"] + "/") or [row["opcode"]]))
        yield Portion(name, row[column], path, caption, [graph, name, words])
