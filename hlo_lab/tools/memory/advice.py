"""Advice: the findings that a program's largest buffers suggest."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from hlo_lab.inputs.logs.incidents.out_of_memory import FILL_THE_TILES, why_padded
from hlo_lab.ir.diagnostics import Finding
from hlo_lab.ir.frames import metadata_in
from hlo_lab.ir.shapes import ArrayShape
from hlo_lab.ir.wording import byte_size, count, shorten
from hlo_lab.tools.memory.buffers import Buffer, largest_first, total_size
from hlo_lab.tools.memory.heap_simulation import donated
from hlo_lab.tools.memory.remedies import Remedies, remedies_for
from hlo_lab.tools.memory.result import Memory, place

_WORD = re.compile(r"\w+")
_WORTH_SAVING = 2**20
"""Under this many bytes, no advice is of use."""


def finding(code: str, message: str, advice: str = "", buffer: Buffer | None = None) -> Finding:
    """A piece of advice, which may be about one buffer."""
    found = Finding(f"memory.{code}", "note", message, advice=advice)
    if buffer is None:
        return found
    if buffer.is_backward:
        message += " This belongs to the backward pass."
    label, source, scope = buffer.label or None, buffer.source, buffer.op_name
    return replace(found, message=message, instruction=label, source=source, scope=scope)


def advised(memory: Memory, remedies: Remedies | None = None) -> Memory:
    """The result with advice added, if its buffers are large enough to deserve any."""
    peak = memory._highest or memory
    whole = max(peak.peak_bytes or memory.total_bytes or 0, total_size(peak._listed))
    if whole < _WORTH_SAVING:
        return memory
    truest = replace(memory, padding_bytes=peak.padding_bytes, _listed=peak._listed)
    remedies = remedies or remedies_for(_clues(truest))
    found = [
        *_padding(truest, whole),
        *_holders(truest, whole, remedies),
        *_arguments(truest, whole, remedies),
    ]
    quoted = map(memory.module.ir.quoting, found) if memory.module else found
    return replace(memory, _findings=(*quoted, *memory._findings))


def _clues(memory: Memory) -> Iterator[str]:
    """What may tell the framework."""
    instructions = memory.module.ir.entry.instructions if memory.module else ()
    yield from (metadata_in(instruction.attributes.text) for instruction in instructions)
    yield from (buffer.op_name for buffer in memory._listed)
    yield memory.name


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


def _holders(memory: Memory, whole: int, remedies: Remedies) -> Iterator[Finding]:
    """Names the line or the shape that holds the most, unless that is padding."""
    groups: dict[object, list[Buffer]] = {}
    for buffer in memory._listed:
        if not _is_given(memory, buffer) and buffer.padding < buffer.size / 2:
            key = buffer.source or buffer.shape or buffer, buffer.is_backward
            groups.setdefault(key, []).append(buffer)
    group = max(groups.values(), key=total_size, default=[])
    size = total_size(group)
    if size < whole / 5:
        is_temporary = memory.totals.get("temporary", 0) > whole / 2
        if is_temporary and memory._listed and not memory.padding_bytes:
            message = "No one line or shape stands out among the temporaries."
            if group:
                message += f" The most, {byte_size(size)}, is {_common(group[0])}."
            advice = f"Use a smaller batch, or recompute activations with {remedies.recompute}."
            yield finding("many-temporaries", message, advice, next(iter(group), None))
        return
    first, share = group[0], f"{byte_size(size)} ({size / whole:.0%})"
    if first.kind == "library":
        share = f"{byte_size(memory._library_bytes)} ({memory._library_bytes / whole:.0%})"
        message = f"{_named(first)} is inside a library fusion, which holds an estimated {share}."
        advice = remedies.in_chunks
    elif len(group) == 1:
        message = f"{_named(first)} holds {share}."
        advice = "Compute it in chunks or in a narrower type."
    else:
        message = f"{count(len(group), 'buffer')} {_common(first)} hold {share}."
        advice = (
            "Compute them in chunks or in a narrower type; if they are kept for the gradient, "
            f"recompute them with {remedies.recompute}."
        )
    yield finding("large-buffer", message, advice, first)


def _arguments(memory: Memory, whole: int, remedies: Remedies) -> Iterator[Finding]:
    pairs = _donatable(memory)
    if (donatable := total_size(output for output, _ in pairs)) > whole / 10:
        output, argument = pairs[0]
        message = f"{byte_size(donatable)} of outputs have the shapes of arguments"
        if argument.path is not None:
            made = f", made at {output.source}," if output.source else ""
            message += f": {_title(output)}{made} has that of {_title(argument)}"
        advice = f"If they replace them, {remedies.donate} so that they share memory."
        yield finding("donation", f"{message}.", advice, output)
    size = memory.totals.get("argument", 0)
    if memory._ran_out and size > (memory.capacity_bytes or whole) / 2:
        message = f"The arguments alone take {byte_size(size)}."
        if named := [x for x in memory._listed if x.kind == "argument" and x.path]:
            message += f" The largest is {_title(named[0])}, with {byte_size(named[0].size)}."
        advice = "Shard the weights and the optimiser's state, or keep them in a narrower type."
        yield finding("large-arguments", message, advice)


def _donatable(memory: Memory) -> list[tuple[Buffer, Buffer]]:
    """Outputs, largest first, each with an argument of its shape whose memory it could take."""
    listed = largest_first(memory._timeline.buffers or memory._listed)
    kept = [x for x in listed if isinstance(x.shape, ArrayShape) and _stays(memory, x)]
    given: set[str] = set()
    if memory.module:
        module = memory.module.ir
        numbers = {number for number, index in donated(module) if not index}
        given = {x.name for number, x in enumerate(module.entry.parameters) if number in numbers}
    arguments = [x for x in kept if x.kind == "argument" and x.label not in given]
    # What a program updates in place is an output that it does not return.
    outputs = [x for x in kept if x.kind == "output" and not (x.path or "")[:1].isidentifier()]
    pairs: dict[Buffer, Buffer] = {}
    for words in (3, 2, 1, 0):
        taken, free = set(pairs.values()), defaultdict(list)
        for argument in reversed(arguments):
            if argument not in taken:
                free[_likeness(argument, words)].append(argument)
        for output in outputs:
            if output not in pairs and (alike := free[_likeness(output, words)]):
                pairs[output] = alike.pop()
    return sorted(pairs.items(), key=lambda pair: -pair[0].size)


def _likeness(buffer: Buffer, words: int) -> tuple[object, ...]:
    """A buffer's shape, and the last words of its path."""
    return _shape(buffer), buffer.size, *_WORD.findall(buffer.path or "")[::-1][:words]


def _is_given(memory: Memory, buffer: Buffer) -> bool:
    """Whether the program's signature demands it."""
    return buffer.kind == "argument" or (buffer.kind == "output" and _stays(memory, buffer))


def _stays(memory: Memory, buffer: Buffer) -> bool:
    """Whether a buffer is the argument or the output itself, and not a borrower of its bytes.

    Earlier values may borrow an output's bytes, and an output takes a donated argument's.
    """
    is_last = buffer.end >= len(memory._timeline.schedule) - 1
    return is_last and (buffer.kind == "output" or not buffer.start)


def _title(buffer: Buffer) -> str:
    return shorten(buffer.title, 120)


def _named(buffer: Buffer) -> str:
    name = _title(buffer) or "A buffer"
    name = f"The {name}" if name == buffer.opcode and buffer.path is None else name
    if buffer.shape:
        name += f", {_shape(buffer)}"
    if buffer.source:
        return f"{name} at {buffer.source},"
    if buffer.op_name and buffer.path is None:
        return f"{name} in {place(buffer)},"
    return f"{name}," if buffer.shape else name


def _common(buffer: Buffer) -> str:
    """What the buffers that were grouped with this one have in common."""
    return f"made at {buffer.source}" if buffer.source else f"of {_shape(buffer)}"


def _shape(buffer: Buffer) -> str:
    return shorten(buffer.shape.text(layout=False), 80) if buffer.shape else ""
