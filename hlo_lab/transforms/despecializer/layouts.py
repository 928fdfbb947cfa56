"""Rewrites bitcasts as the moves that they stand for, since PJRT chooses layouts afresh."""

import math
import re
from dataclasses import replace

from hlo_lab.ir.attributes import NO_ATTRIBUTES
from hlo_lab.ir.module import Instruction, Module
from hlo_lab.ir.shapes import ELEMENT_TYPES, ArrayShape, Layout, kind_of
from hlo_lab.ir.tiling import major_to_minor, stored_count, tile_steps, tiled_sizes
from hlo_lab.ir.tuple_tree import map_leaves, without_buffers
from hlo_lab.ops.faults import Unsupported
from hlo_lab.ops.opcodes.custom_call import CustomCall
from hlo_lab.ops.opcodes.reshaping import Bitcast
from hlo_lab.transforms.despecializer.expansion import Expansion, expands

_FOR_THE_BACKEND = ("backend_config", "constrain_layout", "statistics", "origin")
_DETAILS = re.compile(r"\{:[^{}]*\}|:[^{}]*(?=\})")


@expands(Bitcast, opcodes=["bitcast"])
def bitcast(op: Bitcast, out: Expansion, x: str) -> str:
    """A bitcast became the transposes and reshapes that its two layouts stand for."""
    source, result = op.operands[0], op.result
    op.checked()
    if source.dynamic or result.dynamic:
        raise Unsupported("is a bitcast of a dynamic array, which has no portable form")
    return _read(out, _to_memory(out, x, source), result)


@expands(CustomCall, opcodes=["custom-call"])
def joined_slices(op: CustomCall, out: Expansion, *slices: str) -> str | None:
    """A TPU fetches an array in slices that lie end to end. They were joined and read as one."""
    if out.origin.custom_call_target != "ConcatBitcast":
        return None
    stored = [_to_memory(out, piece, out.array(piece)) for piece in slices]
    flat = [out.reshaped(piece, [out.array(piece).element_count]) for piece in stored]
    return _read(out, out.concatenated(0, *flat), op.result)


def _read(out: Expansion, memory: str, result: ArrayShape) -> str:
    memory = _retyped(out, memory, result.element_type)
    stored, needed = out.array(memory).element_count, stored_count(result)
    if stored < needed:
        raise Unsupported("reads past the end of its operand, by its backend's rules")
    if stored > needed:
        memory = out.cut(out.reshaped(memory, [stored]), 0, 0, needed)
    return _from_memory(out, memory, result)


def _to_memory(out: Expansion, x: str, shape: ArrayShape) -> str:
    """An array whose elements, row by row, are in the order of the buffer."""
    x = out.transposed(x, major_to_minor(shape))
    for merged, tile in tile_steps(shape):
        grown, split, order = _tiling(merged, tile)
        x = out.reshaped(x, merged)
        if grown != merged:
            padding = "x".join(f"0_{new - old}" for new, old in zip(grown, merged, strict=True))
            padded = ArrayShape(shape.element_type, tuple(grown))
            x = out.write("pad", padded, x, out.number(0, x), padding=padding)
        x = out.transposed(out.reshaped(x, split), order)
    return x


def _from_memory(out: Expansion, x: str, shape: ArrayShape) -> str:
    for merged, tile in reversed(list(tile_steps(shape))):
        grown, _, order = _tiling(merged, tile)
        x = out.transposed(out.reshaped(x, tiled_sizes(merged, tile)), _inverse(order))
        x = out.reshaped(x, grown)
        for axis, size in enumerate(merged):
            x = x if size == grown[axis] else out.cut(x, axis, 0, size)
    order = list(major_to_minor(shape))
    return out.transposed(out.reshaped(x, [shape.dimensions[n] for n in order]), _inverse(order))


def _tiling(sizes: list[int], tile: list[int]) -> tuple[list[int], list[int], list[int]]:
    """The sizes in whole tiles, those split into a count and a tile, and the tiled order."""
    outer = len(sizes) - len(tile)
    pairs = list(zip(tiled_sizes(sizes, tile)[outer : len(sizes)], tile, strict=True))
    inner = range(outer, outer + 2 * len(tile))
    return (
        [*sizes[:outer], *map(math.prod, pairs)],
        [*sizes[:outer], *(size for pair in pairs for size in pair)],
        [*range(outer), *inner[::2], *inner[1::2]],
    )


def _inverse(order: list[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _retyped(out: Expansion, x: str, kind: str) -> str:
    """The same bits. `bitcast-convert` takes neither preds nor complex numbers."""
    shape = out.array(x)
    count, own = shape.element_count, shape.element_type
    if own == kind:
        return x
    if own == "pred":
        return _retyped(out, out.typed(x, "u8"), kind)
    if kind == "pred":
        return out.compare(_retyped(out, x, "u8"), "NE", 0)
    old, new = ELEMENT_TYPES[own].bits, ELEMENT_TYPES[kind].bits
    if kind_of(own) == "complex":
        x, half = out.reshaped(x, [count, 1]), ArrayShape(f"f{old // 2}", (count, 1))
        components = [out.write(part, half, x) for part in ("real", "imag")]
        return _retyped(out, out.concatenated(1, *components), kind)
    if kind_of(kind) == "complex":
        count = count * old // new
        both_parts = out.reshaped(_retyped(out, x, f"f{new // 2}"), [count, 2])
        components = [out.cut(both_parts, 1, n, n + 1) for n in (0, 1)]
        return out.write("complex", ArrayShape(kind, (count, 1)), *components)
    if old < new:
        sizes: tuple[int, ...] = (count * old // new,)
        x = out.reshaped(x, [*sizes, new // old])
    else:
        sizes = shape.dimensions + ((old // new,) if old > new else ())
    return out.write("bitcast-convert", ArrayShape(kind, sizes), x)


def without_backend_details(module: Module) -> tuple[Module, bool]:
    """Drops tiles, memory spaces, threads and kernel settings. Also says whether it had any."""
    plain = {id(x.shape): x.shape for x in module.instructions}
    plain = {key: map_leaves(without_buffers(x), _without_details) for key, x in plain.items()}

    def cleaned(instruction: Instruction) -> Instruction:
        attributes, shape = instruction.attributes, plain[id(instruction.shape)]
        if instruction.opcode != "custom-call":
            attributes = attributes.without(*_FOR_THE_BACKEND)
        elif ":" in (constraints := attributes.get("operand_layout_constraints", "")):
            constraints = _DETAILS.sub("", constraints)
            attributes = attributes.updated(operand_layout_constraints=constraints)
        is_same = attributes is instruction.attributes and shape is instruction.shape
        return instruction if is_same else replace(instruction, shape=shape, attributes=attributes)

    definitions = tuple(
        replace(x, instructions=tuple(map(cleaned, x.instructions)), attributes=NO_ATTRIBUTES)
        for x in module.definitions
    )
    return replace(module, definitions=definitions), definitions != module.definitions


def _without_details(leaf: ArrayShape) -> ArrayShape:
    if not (leaf.layout and leaf.layout.details):
        return leaf
    return replace(leaf, layout=Layout(leaf.layout.minor_to_major) if leaf.rank else None)
