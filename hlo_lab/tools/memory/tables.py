"""Buffers and live bytes as tables."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from hlo_lab.report.tables import MAX, with_origin
from hlo_lab.tools.memory.buffers import ESTIMATE, LIBRARY, XLA, Buffer
from hlo_lab.tools.memory.result import Memory

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = (
    "bytes",
    "shape",
    "instruction",
    "source",
    "padding_bytes",
    "kind",
    "opcode",
    "op_name",
    "buffer",
    "first_step",
    "last_step",
    "origin",
)


def buffer_name(buffer: Buffer) -> str:
    """As XLA writes it: `fusion.5{1}` is an element of a tuple."""
    return buffer.name + (f"{{{','.join(map(str, buffer.index))}}}" if buffer.index else "")


def rows(memory: Memory, buffers: Sequence[Buffer]) -> list[tuple[object, ...]]:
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
            buffer_name(buffer) or None,
            buffer.start,
            None if buffer.start is None else buffer.end,
            ESTIMATE if buffer.kind == LIBRARY else origin,
        )
        for buffer in buffers
    ]


def frame(memory: Memory) -> pd.DataFrame:
    return buffer_frame(memory, memory._listed)


def buffer_frame(memory: Memory, buffers: Sequence[Buffer]) -> pd.DataFrame:
    import pandas as pd

    return with_origin(pd.DataFrame(rows(memory, buffers), columns=list(COLUMNS)))


def live_frame(memory: Memory) -> pd.DataFrame:
    import pandas as pd

    timeline = memory._timeline
    steps = {"step": range(len(timeline.schedule)), "instruction": timeline.schedule}
    kinds = {f"{kind.replace('-', '_')}_bytes": sizes for kind, sizes in timeline.live.items()}
    levels = {"bytes": timeline.sums(), **kinds}
    return with_origin(pd.DataFrame({**steps, **levels}), dict.fromkeys(levels, MAX))
