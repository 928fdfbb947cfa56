"""What the figures suggest."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from hlo_lab.inputs.logs.incidents.out_of_memory import FILL_THE_TILES, why_padded
from hlo_lab.ir.shapes import ArrayShape
from hlo_lab.ir.wording import byte_size, count, shorten
from hlo_lab.tools.memory.buffers import ARGUMENT, LIBRARY, OUTPUT, TEMPORARY, Buffer
from hlo_lab.tools.memory.result import Memory

_WORTH_SAVING = 2**20
"""Under this many bytes, no advice is of use."""


def advised(memory: Memory) -> Memory:
    peak = memory._highest or memory
    whole = max(peak.peak_bytes or memory.total_bytes or 0, sum(x.size for x in peak._listed))
    if whole < _WORTH_SAVING:
        return memory
    truest = replace(memory, padding_bytes=peak.padding_bytes, _listed=peak._listed)
    found = [*_padding(truest, whole), *_holders(truest, whole), *_arguments(truest, whole)]
    return replace(memory, advice=(*found, *memory.advice))


def _padding(memory: Memory, whole: int) -> Iterator[str]:
    worst = max(memory._listed, key=lambda buffer: buffer.padding, default=None)
    lost = memory.padding_bytes or 0
    if worst and worst.padding and lost > whole / 20:
        data = byte_size(worst.size - worst.padding)
        yield (
            f"{_named(worst)} takes {byte_size(worst.size)} for {data} of data"
            f"{why_padded(worst.shape)} {FILL_THE_TILES}"
        )
    needed, room = memory.total_bytes, memory.capacity_bytes
    if needed and room and needed - lost <= room < needed:
        yield f"Unpadded, all would fit: it would need about {byte_size(max(0, needed - lost))}."


def _holders(memory: Memory, whole: int) -> Iterator[str]:
    """Names the line or the shape that holds the most, unless that is padding."""
    made = [
        buffer
        for buffer in memory._listed
        if not _is_given(memory, buffer) and buffer.padding < buffer.size / 2
    ]
    groups: dict[object, list[Buffer]] = {}
    for buffer in made:
        groups.setdefault(buffer.source or buffer.shape or buffer, []).append(buffer)
    group = max(groups.values(), key=lambda some: sum(x.size for x in some), default=[])
    size = sum(buffer.size for buffer in group)
    if size < whole / 5:
        if (
            memory.totals.get(TEMPORARY, 0) > whole / 2
            and memory._listed
            and not memory.padding_bytes
        ):
            yield (
                "No one line or shape stands out among the temporaries. Use a smaller batch, or "
                "recompute activations with jax.checkpoint."
            )
        return
    first, share = group[0], f"{byte_size(size)} ({size / whole:.0%})"
    if first.kind == LIBRARY:
        share = f"{byte_size(memory._library_bytes)} ({memory._library_bytes / whole:.0%})"
        yield (
            f"{_named(first)} is inside a library fusion, which holds an estimated {share}. "
            "Compute it in chunks, as jax.lax.map does with batch_size=."
        )
    elif len(group) == 1:
        yield f"{_named(first)} holds {share}. Compute it in chunks or in a narrower type."
    else:
        common = f"made at {first.source}" if first.source else f"of {_shape(first)}"
        yield (
            f"{count(len(group), 'buffer')} {common} hold {share}. Compute them in chunks or in a "
            "narrower type; if they are kept for the gradient, recompute them with jax.checkpoint."
        )


def _arguments(memory: Memory, whole: int) -> Iterator[str]:
    def shapes(kind: str) -> Counter[tuple[str, int]]:
        listed = memory._timeline.buffers or memory._listed
        kept = (x for x in listed if x.kind == kind and _stays(memory, x))
        return Counter(
            (_shape(buffer), buffer.size) for buffer in kept if isinstance(buffer.shape, ArrayShape)
        )

    twins = sum(size * times for (_, size), times in (shapes(ARGUMENT) & shapes(OUTPUT)).items())
    if twins > whole / 10:
        yield (
            f"{byte_size(twins)} of outputs have the shapes of arguments. If they replace them, "
            "donate those arguments (donate_argnums in jax.jit) so that they share memory."
        )
    size = memory.totals.get(ARGUMENT, 0)
    if memory._ran_out and size > (memory.capacity_bytes or whole) / 2:
        yield (
            f"The arguments alone take {byte_size(size)}. Shard the weights and the optimiser's "
            "state, or keep them in a narrower type."
        )


def _is_given(memory: Memory, buffer: Buffer) -> bool:
    """Whether the program's signature demands it."""
    return buffer.kind == ARGUMENT or (buffer.kind == OUTPUT and _stays(memory, buffer))


def _stays(memory: Memory, buffer: Buffer) -> bool:
    """Earlier values may borrow an output's bytes, and an output takes a donated argument's."""
    is_last = buffer.end >= len(memory._timeline.schedule) - 1
    return is_last and (buffer.kind == OUTPUT or not buffer.start)


def _named(buffer: Buffer) -> str:
    name = shorten(buffer.label, 80) or "A buffer"
    name = f"The {name}" if name == buffer.opcode else name
    return ", ".join(filter(None, [name, _shape(buffer)])) + (
        f" at {buffer.source}," if buffer.source else "," * bool(buffer.shape)
    )


def _shape(buffer: Buffer) -> str:
    return shorten(buffer.shape.text(layout=False), 80) if buffer.shape else ""
