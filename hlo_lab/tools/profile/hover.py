"""What the charts say of one op."""

from collections.abc import Hashable, Mapping
from typing import Any

import plotly.graph_objects as go

from hlo_lab.ir.wording import count, duration, shorten
from hlo_lab.report.charts.style import finished, label

Op = Mapping[Hashable, Any]
"""A row of `merged_ops`."""


def point(op: Op, *more: str) -> list[str]:
    """Its `customdata`: what a click selects, and what a hover shows."""
    time = f"{duration(op['self_seconds'])} ({op['share']:.1%}) in {count(op['count'], 'event')}"
    if op["async_seconds"] > 0:
        time += f", and {duration(op['async_seconds'])} alongside other ops"
    kind = f"{op['opcode']} {op['shape']}".strip()
    lines = [kind, op["fused"] and f"of {op['fused']}", time, *more, op["scope"], op["source"]]
    name = f"<b>{label(shorten(op['instruction'], 60))}</b> {label(shorten(op['module'], 40))}"
    words = "<br>".join([name, *(label(_end_of(line)) for line in lines if line)])
    return [op["module"], op["instruction"], words]


def blank(words: str) -> go.Figure:
    hidden = {"visible": False}
    return finished(go.Figure(layout={"xaxis": hidden, "yaxis": hidden}), words, 120)


def _end_of(words: str) -> str:
    return words if len(words) <= 90 else f"{words[:25]}…{words[-64:]}"
