"""The figures and the largest buffers, in words."""

from collections import Counter
from itertools import islice

from hlo_lab.ir.wording import byte_size, file_and_line, shorten
from hlo_lab.legacy.markup import printable
from hlo_lab.report.text import aligned
from hlo_lab.tools.memory.buffers import ESTIMATE, LIBRARY, OTHER, Buffer
from hlo_lab.tools.memory.result import Memory

_SHOWN = 10


def heading(memory: Memory) -> str:
    return f"{memory.name}: memory, from {memory._basis}"


def figures(memory: Memory) -> list[tuple[str, str, str, str]]:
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
    if key in memory._mixed:
        return "XLA's + our estimate"
    return "our estimate" if memory.origins[key] == ESTIMATE else "XLA's"


def largest(memory: Memory) -> list[tuple[str, list[list[str]]]]:
    return [_table(shown) for shown in (memory, memory._highest) if shown and shown._listed]


def _table(memory: Memory) -> tuple[str, list[list[str]]]:
    """A caption; then headings, and a row for each of the largest. Equal rows are counted."""
    alike = Counter(_row(buffer) for buffer in memory._listed).items()
    rows = [[f"{times:,} ×" if times > 1 else "", *row] for row, times in islice(alike, _SHOWN)]
    headings = ["", "size", "padding", "shape", "instruction", "kind", "from"]
    kept = [n for n in range(len(headings)) if any(row[n] for row in rows)]
    more = "; the largest" if len(alike) > _SHOWN else ""
    caption = f"{memory._caption} ({whose(memory, 'buffers')}){more}"
    return caption, [[row[n] for n in kept] for row in (headings, *rows)]


def _row(buffer: Buffer) -> tuple[str, ...]:
    return (
        byte_size(buffer.size),
        byte_size(buffer.padding) if buffer.padding else "",
        shape_words(buffer),
        shorten(buffer.label, 40),
        "" if buffer.kind == OTHER else kind_words(buffer.kind),
        place(buffer),
    )


def kind_words(kind: str) -> str:
    """A kind of buffer, marked if XLA never states its size."""
    return f"{kind}, estimated" if kind == LIBRARY else kind


def shape_words(buffer: Buffer) -> str:
    return shorten(buffer.shape.text(layout=bool(buffer.padding)), 50) if buffer.shape else ""


def place(buffer: Buffer) -> str:
    """The Python line, or else the end of the scope."""
    if buffer.source:
        return file_and_line(buffer.source)
    scope = " ".join(buffer.op_name.split())
    return scope if len(scope) <= 50 else f"…{scope[-49:]}"


def text(memory: Memory) -> str:
    lines = [heading(memory), *aligned(figures(memory), right=[1])]
    for caption, rows in largest(memory):
        lines += [f"{caption}:", *aligned(rows, right=[rows[0].index("size")])]
    lines += [f"Advice: {advice}" for advice in memory.advice]
    lines += [f"Note: {note}" for note in memory.notes]
    return printable("\n".join(lines))
