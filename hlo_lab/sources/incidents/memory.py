"""Reads an out-of-memory report, from a GPU or a TPU."""

import re
from typing import NamedTuple

from hlo_lab.ir.frames import Source
from hlo_lab.ir.shapes import ArrayShape, Shape
from hlo_lab.ir.wording import byte_size, count
from hlo_lab.sources.incidents.incident import Facts, Passage, Quote
from hlo_lab.sources.incidents.readers import add_node, exact_size, quoted, source_in
from hlo_lab.syntax.shapes import shape_at

SIZE = r"\d{1,24}(?:\.\d{1,9})?[ ]?(?:bytes|[KMGT](?:i?B)?|B)?"

_START = re.compile(rf"(?<![a-z] )\bSize: ({SIZE})")
_UNPADDED = re.compile(rf"Unpadded size: ({SIZE})")
_SHAPE = re.compile(r"(?:Shape|Subshape): (.*)")
_LABEL = re.compile(r"XLA [Ll]abel: (.*)")
_TOTALS = re.compile(rf"Unpadded \(({SIZE})\) Padded \(({SIZE})\)")
_ARGUMENTS = re.compile(rf"\barguments[ ]++({SIZE})")
_TILE = re.compile(r"T\((\d{1,9}(?:,\d{1,9})*+)\)")
_ASK_FOR_BUFFERS = (
    "Ask for the buffer assignment: run again with XLA_FLAGS=--xla_dump_to=FOLDER, and read the "
    "last *-buffer-assignment.txt or *-memory-usage-report.txt there."
)


class Buffer(NamedTuple):
    size: int
    unpadded: int
    shape: Shape | None
    label: str
    source: Source | None


def to_bytes(text: str) -> int:
    """XLA's units are powers of 1,024, however they are spelt."""
    number, unit = re.split(r"(?<=\d)(?![\d.])", text, maxsplit=1)
    scale: int = 1024 ** ("KMGT".find(unit.strip()[:1] or "B") + 1)
    return round(float(number) * scale) if "." in number else int(number) * scale


def read_buffers(rows: list[str]) -> list[Buffer]:
    """The largest first."""
    starts = [(n, match) for n, row in enumerate(rows) if (match := _START.search(row))]
    buffers = []
    for (start, size), end in zip(starts, [*(n for n, _ in starts[1:]), len(rows)], strict=False):
        text = "\n".join(rows[start : min(end, start + 20)]).partition("=====")[0]
        unpadded, shape, label = (each.search(text) for each in (_UNPADDED, _SHAPE, _LABEL))
        buffers.append(
            Buffer(
                to_bytes(size[1]),
                to_bytes((unpadded or size)[1]),
                shape_at(shape[1]) if shape else None,
                label[1].strip() if label else "parameter" if "Entry Parameter" in text else "",
                source_in(text),
            )
        )
    return sorted(buffers, key=lambda each: -each.size)


def read_out_of_memory(passage: Passage) -> Facts:
    named = passage.sign.groupdict()
    sizes = {key: to_bytes(named[key]) for key in ("size", "used", "capacity") if named.get(key)}
    facts = Facts()
    if "used" in sizes:
        facts.details |= {"used_bytes": sizes["used"], "capacity_bytes": sizes["capacity"]}
        needs, has = (byte_size(sizes[key], digits=2) for key in ("used", "capacity"))
        facts.remarks.append(f"The program needs {needs} of {named['space']}, and there is {has}.")
        arguments = _ARGUMENTS.search("\n".join(passage.rows[:20]))
        if arguments and (size := to_bytes(arguments[1])) > sizes["capacity"] / 2:
            facts.remarks.append(f"Its arguments alone take {byte_size(size, digits=2)}.")
    elif "size" in sizes:
        facts.details["requested_bytes"] = size = sizes["size"]
        is_rounded = re.search("[.KMGT]", named["size"])
        facts.remarks.append(
            f"It asked for {byte_size(size, 2) if is_rounded else exact_size(size)}."
        )

    buffers = read_buffers(passage.rows)
    if not buffers:
        labels = (match[1] for match in map(_LABEL.search, passage.rows) if match)
        facts.quote = next(filter(None, map(quoted, [passage.rows[0], *labels])), None)
        facts.source = source_in(facts.quote.text) if facts.quote else None
        add_node(passage, facts)
        facts.advice += [] if facts.quote or facts.has_suspect else [_ASK_FOR_BUFFERS]
        return facts
    largest = buffers[0]
    facts.details |= {"buffers": len(buffers), "largest_bytes": largest.size}
    facts.quote, facts.source, facts.has_suspect = quoted(largest.label), largest.source, True
    facts.remarks.append(_about(largest, facts.quote, len(buffers)))
    if largest.size > 1.25 * largest.unpadded:
        facts.remarks.append(_padding(largest))
        facts.advice.append(
            "Reshape or transpose that array so that its two innermost dimensions fill the tiles."
        )
    totals = _TOTALS.search("\n".join(passage.rows))
    waste = sum(each.size - each.unpadded for each in buffers)
    waste = max(waste, to_bytes(totals[2]) - to_bytes(totals[1])) if totals else waste
    if "used" in sizes and waste and sizes["used"] - waste <= sizes["capacity"]:
        rest = byte_size(max(0, sizes["used"] - waste))
        facts.remarks.append(f"Unpadded, all would fit: it would need about {rest}.")
    return facts


def _about(buffer: Buffer, quote: Quote | None, total: int) -> str:
    what = quote.name if quote else f"a {buffer.label}" if buffer.label else "a value"
    shape = f" of {buffer.shape.text(layout=False)}" if buffer.shape else ""
    place = f", made at {buffer.source}" if buffer.source else ""
    return (
        f"It lists {count(total, 'buffer')}, and the largest takes {byte_size(buffer.size)}: "
        f"{what[:200]}{shape}{place}."
    )


def _padding(buffer: Buffer) -> str:
    said = f"That is for {byte_size(buffer.unpadded)} of data"
    shape = buffer.shape
    if not (isinstance(shape, ArrayShape) and shape.layout):
        return f"{said}; the rest is padding."
    tile = _TILE.search(shape.layout.details)
    steps = [int(each) for each in tile[1].split(",")] if tile else []
    pads = [
        f"dimension {axis} from {size} to {-(-size // step) * step}"
        for axis, step in zip(shape.layout.minor_to_major, reversed(steps), strict=False)
        if step and axis < shape.rank and (size := shape.dimensions[axis]) % step
    ]
    return f"{said}, because tiling pads {' and '.join(pads) or 'it'}."
