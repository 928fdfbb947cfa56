"""Advice: the findings that a program's largest buffers suggest."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from hlo_lab.inputs.logs.incidents.out_of_memory import FILL_THE_TILES, why_padded
from hlo_lab.ir.diagnostics import Finding
from hlo_lab.ir.shapes import ArrayShape
from hlo_lab.ir.wording import byte_size, count, shorten
from hlo_lab.tools.memory.buffers import Buffer, total_size
from hlo_lab.tools.memory.result import Memory

_WORTH_SAVING = 2**20
"""Under this many bytes, no advice is of use."""


def finding(code: str, message: str, advice: str = "", buffer: Buffer | None = None) -> Finding:
    """A piece of advice, which may be about one buffer."""
    instruction, source = (buffer.label or None, buffer.source) if buffer else (None, None)
    return Finding(f"memory.{code}", "note", message, instruction, advice=advice, source=source)


def advised(memory: Memory) -> Memory:
    """The result with advice added, if its buffers are large enough to deserve any."""
    peak = memory._highest or memory
    whole = max(peak.peak_bytes or memory.total_bytes or 0, total_size(peak._listed))
    if whole < _WORTH_SAVING:
        return memory
    truest = replace(memory, padding_bytes=peak.padding_bytes, _listed=peak._listed)
    found = [*_padding(truest, whole), *_holders(truest, whole), *_arguments(truest, whole)]
    return replace(memory, _findings=(*found, *memory._findings))


def _padding(memory: Memory, whole: int) -> Iterator[Finding]:
    worst = max(memory._listed, key=lambda buffer: buffer.padding, default=None)
    lost = memory.padding_bytes or 0
    if worst and worst.padding and lost > whole / 20:
        data = byte_size(worst.size - worst.padding)
        message = f"{_named(worst)} takes {byte_size(worst.size)} for {data} of data"
        yield finding("padding", message + why_padded(worst.shape), FILL_THE_TILES, worst)
    needed, room = memory.total_bytes, memory.capacity_bytes
    if needed and room and needed - lost <= room < needed:
        unpadded = byte_size(max(0, needed - lost))
        yield finding("fits-unpadded", f"Unpadded, all would fit: it would need about {unpadded}.")


def _holders(memory: Memory, whole: int) -> Iterator[Finding]:
    """Names the line or the shape that holds the most, unless that is padding."""
    groups: dict[object, list[Buffer]] = {}
    for buffer in memory._listed:
        if not _is_given(memory, buffer) and buffer.padding < buffer.size / 2:
            groups.setdefault(buffer.source or buffer.shape or buffer, []).append(buffer)
    group = max(groups.values(), key=total_size, default=[])
    size = total_size(group)
    if size < whole / 5:
        is_temporary = memory.totals.get("temporary", 0) > whole / 2
        if is_temporary and memory._listed and not memory.padding_bytes:
            yield finding(
                "many-temporaries",
                "No one line or shape stands out among the temporaries.",
                "Use a smaller batch, or recompute activations with jax.checkpoint.",
            )
        return
    first, share = group[0], f"{byte_size(size)} ({size / whole:.0%})"
    if first.kind == "library":
        share = f"{byte_size(memory._library_bytes)} ({memory._library_bytes / whole:.0%})"
        message = f"{_named(first)} is inside a library fusion, which holds an estimated {share}."
        advice = "Compute it in chunks, as jax.lax.map does with batch_size=."
    elif len(group) == 1:
        message = f"{_named(first)} holds {share}."
        advice = "Compute it in chunks or in a narrower type."
    else:
        common = f"made at {first.source}" if first.source else f"of {_shape(first)}"
        message = f"{count(len(group), 'buffer')} {common} hold {share}."
        advice = (
            "Compute them in chunks or in a narrower type; if they are kept for the gradient, "
            "recompute them with jax.checkpoint."
        )
    yield finding("large-buffer", message, advice, first)


def _arguments(memory: Memory, whole: int) -> Iterator[Finding]:
    def shapes(kind: str) -> Counter[tuple[str, int]]:
        listed = memory._timeline.buffers or memory._listed
        kept = (x for x in listed if x.kind == kind and _stays(memory, x))
        return Counter(
            (_shape(buffer), buffer.size) for buffer in kept if isinstance(buffer.shape, ArrayShape)
        )

    matching = shapes("argument") & shapes("output")
    donatable = sum(size * times for (_, size), times in matching.items())
    if donatable > whole / 10:
        yield finding(
            "donation",
            f"{byte_size(donatable)} of outputs have the shapes of arguments.",
            "If they replace them, donate those arguments (donate_argnums in jax.jit) so that "
            "they share memory.",
        )
    size = memory.totals.get("argument", 0)
    if memory._ran_out and size > (memory.capacity_bytes or whole) / 2:
        yield finding(
            "large-arguments",
            f"The arguments alone take {byte_size(size)}.",
            "Shard the weights and the optimiser's state, or keep them in a narrower type.",
        )


def _is_given(memory: Memory, buffer: Buffer) -> bool:
    """Whether the program's signature demands it."""
    return buffer.kind == "argument" or (buffer.kind == "output" and _stays(memory, buffer))


def _stays(memory: Memory, buffer: Buffer) -> bool:
    """Whether a buffer is the argument or the output itself, and not a borrower of its bytes.

    Earlier values may borrow an output's bytes, and an output takes a donated argument's.
    """
    is_last = buffer.end >= len(memory._timeline.schedule) - 1
    return is_last and (buffer.kind == "output" or not buffer.start)


def _named(buffer: Buffer) -> str:
    name = shorten(buffer.label, 80) or "A buffer"
    name = f"The {name}" if name == buffer.opcode else name
    if buffer.shape:
        name += f", {_shape(buffer)}"
    if buffer.source:
        return f"{name} at {buffer.source},"
    return f"{name}," if buffer.shape else name


def _shape(buffer: Buffer) -> str:
    return shorten(buffer.shape.text(layout=False), 80) if buffer.shape else ""
