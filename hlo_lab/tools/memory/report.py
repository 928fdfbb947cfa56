"""The report of a program's memory: the figures, the largest buffers and the advice."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING

from hlo_lab.ir.wording import byte_size, file_and_line, shorten
from hlo_lab.report.blocks import Block, Code, Data, Heading, Notes, Section, Table, Text, View
from hlo_lab.report.html import installed, render
from hlo_lab.report.text import aligned
from hlo_lab.tools.memory.buffers import ESTIMATE, LIBRARY, OTHER, XLA, Buffer
from hlo_lab.viewer.dashboard.board import Board, Dashboard, Linked

if TYPE_CHECKING:
    import pandas as pd
    from markupsafe import Markup

    from hlo_lab.tools.memory.result import Memory

_SHOWN = 10
_HEADINGS = ("", "size", "padding", "shape", "instruction", "kind", "from")
_COLUMNS = (
    *("bytes", "shape", "instruction", "source", "padding_bytes", "kind", "opcode", "op_name"),
    *("buffer", "first_step", "last_step", "origin"),
)
_FIELDS = (
    *("name", "total_bytes", "peak_bytes", "requested_bytes", "capacity_bytes", "padding_bytes"),
    *("totals", "origins", "peak_step", "advice", "notes"),
)


@dataclass(frozen=True)
class _Figures(View):
    """The main figures, in large type."""

    figures: Sequence[Sequence[str]]

    def html(self) -> Markup:
        return render("tools/memory/figures.html", figures=self.figures)


def blocks(memory: Memory) -> Iterator[Block]:
    """The report of a `Memory`."""
    figures = _figures(memory)
    yield Heading(f"{memory.name}: memory, from {memory._basis}")
    yield Code("\n".join(aligned(figures, right=[1])), only="text")
    yield _Figures(figures)
    for listing in (memory, memory._highest):
        if listing and listing._listed:
            yield _largest(listing)
    yield from (Text(f"Advice: {advice}") for advice in memory.advice)
    yield Notes(memory.notes, prefix="Note: ")
    if memory._timeline.live or memory._listed:
        yield Dashboard(lambda: board(memory))
    yield Data(lambda: _fields(memory))


def board(memory: Memory) -> Board:
    """The charts, over the graph of the module if that is at hand."""
    import pandas as pd

    from hlo_lab.tools.memory.charts import charts

    if memory.module is None:
        return Board(charts=charts(memory))
    sizes = Counter[str]()
    for buffer in memory._listed:
        if buffer.instruction:
            sizes[buffer.instruction] += buffer.size
    overlay = pd.Series(sizes, dtype=float, name="bytes at the peak")
    return Board(charts=charts(memory), graphs={memory.name: Linked(memory.module.ir, overlay)})


def frame(memory: Memory, buffers: Sequence[Buffer]) -> pd.DataFrame:
    """A table with a row for each of these buffers."""
    import pandas as pd

    return pd.DataFrame(_records(memory, buffers), columns=list(_COLUMNS))


def _fields(memory: Memory) -> dict[str, object]:
    buffers = [dict(zip(_COLUMNS, row, strict=True)) for row in _records(memory, memory._listed)]
    fields = {name: getattr(memory, name) for name in _FIELDS}
    return {**fields, "buffers": buffers, "live_bytes": memory._timeline.sums()}


def _records(memory: Memory, buffers: Sequence[Buffer]) -> list[tuple[object, ...]]:
    origin = XLA if "buffers" in memory._mixed else memory.origins.get("buffers")
    return [
        (
            buffer.size,
            buffer.shape and str(buffer.shape),
            (buffer.instruction if memory._is_renamed else buffer.label) or None,
            buffer.source and str(buffer.source),
            buffer.padding,
            buffer.kind,
            buffer.opcode or None,
            buffer.op_name or None,
            buffer.position_text or None,
            buffer.start,
            None if buffer.start is None else buffer.end,
            ESTIMATE if buffer.kind == LIBRARY else origin,
        )
        for buffer in buffers
    ]


def _figures(memory: Memory) -> list[tuple[str, str, str, str]]:
    """For each that says something: what it is, its size, whose it is, and a remark."""
    total = memory.total_bytes or 0
    parts = [f"{kind} {byte_size(n)}" for kind, n in memory.totals.items() if n > total / 1000]
    step, schedule, when = memory.peak_step, memory._timeline.schedule, ""
    if schedule and step is not None:
        when = f"at step {step:,} of {len(schedule):,}, {shorten(schedule[step], 60)}"
    if inside := memory._library_bytes:
        rest = byte_size((memory.peak_bytes or 0) - inside)
        whose_rest = "XLA's" if "peak_bytes" in memory._mixed else "in XLA's buffers"
        when += f": {rest} {whose_rest}, {byte_size(inside)} estimated inside the library"
    if LIBRARY in memory._timeline.live and memory.origins.get("total_bytes") != ESTIMATE:
        parts.append("without what libraries hold")
    found = [
        ("requested", "requested_bytes", "", memory.requested_bytes != total),
        ("total", "total_bytes", ", ".join(parts), True),
        ("peak", "peak_bytes", when, when or memory.peak_bytes != total),
        ("capacity", "capacity_bytes", "", True),
        ("lost to tiling", "padding_bytes", "", memory.padding_bytes),
    ]
    return [
        (what, byte_size(size, 2), whose(memory, key), remark)
        for what, key, remark, is_telling in found
        if is_telling and (size := getattr(memory, key)) is not None
    ]


def whose(memory: Memory, key: str) -> str:
    """Says whether a figure is XLA's, our estimate, or both."""
    if key in memory._mixed:
        return "XLA's + our estimate"
    return "our estimate" if memory.origins[key] == ESTIMATE else "XLA's"


def _largest(memory: Memory) -> Section:
    """The table of the largest buffers. Equal rows are counted, and empty columns left out."""
    alike = Counter(map(_row, memory._listed)).items()
    rows = [[f"{times:,} ×" if times > 1 else "", *row] for row, times in islice(alike, _SHOWN)]
    kept = [n for n in range(len(_HEADINGS)) if any(row[n] for row in rows)]
    headings, *cells = ([row[n] for n in kept] for row in (_HEADINGS, *rows))
    more = "; the largest" if len(alike) > _SHOWN else ""
    caption = f"{memory._caption} ({whose(memory, 'buffers')}){more}"
    table = Table(headings, cells, right=[headings.index("size")])
    # With a schedule, the charts and the graph need the room.
    is_open = not (memory._timeline.live and installed("plotly"))
    return Section([Text(f"{caption}:", only="text"), table], caption, is_open)


def _row(buffer: Buffer) -> tuple[str, ...]:
    return (
        byte_size(buffer.size),
        byte_size(buffer.padding) if buffer.padding else "",
        shape_text(buffer),
        shorten(buffer.label, 40),
        "" if buffer.kind == OTHER else kind_text(buffer.kind),
        place(buffer),
    )


def kind_text(kind: str) -> str:
    """A kind of buffer, marked if XLA never states its size."""
    return f"{kind}, estimated" if kind == LIBRARY else kind


def shape_text(buffer: Buffer) -> str:
    """A buffer's shape, with its layout only if that pads it."""
    return shorten(buffer.shape.text(layout=bool(buffer.padding)), 50) if buffer.shape else ""


def place(buffer: Buffer) -> str:
    """The Python line, or else the end of the scope."""
    if buffer.source:
        return file_and_line(buffer.source)
    scope = " ".join(buffer.op_name.split())
    return scope if len(scope) <= 50 else f"…{scope[-49:]}"
