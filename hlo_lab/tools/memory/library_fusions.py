"""Estimates what library fusions hold, and adds it to a buffer assignment.

On the CPU, XLA hands some fusions to a library such as YNNPACK, which allocates their
intermediate arrays itself. XLA's buffer assignment has only their operands and results.

YNNPACK computes the fusion's result in nested loops, one for each axis, outermost first. It
computes another value inside the loops that all its users share, as far as those run along axes
that the value has, and so holds only one slice of it for each thread. A value that can join no
loop is held whole. How a dot takes part differs between releases, which `_Policy` describes.
"""

import math
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib import metadata
from itertools import accumulate
from typing import NamedTuple

from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.shapes import ArrayShape
from hlo_lab.ir.tiling import bytes_of
from hlo_lab.ir.wording import byte_size
from hlo_lab.ops.rules import others
from hlo_lab.ops.traits import ELEMENTWISE, RESHAPES
from hlo_lab.tools.memory.buffers import Buffer, BufferAssignment, add_metadata, total_size

_Release = tuple[int, ...]
_KIND = re.compile(r"fusion_config\W{1,12}kind\W{1,12}__(\w{1,30})_fusion")
_USUAL_NAME = re.compile(r"(?:ynn|xnn|onednn)_fusion")
_SMALLEST = 2**20
"""A slice under this many bytes is left out, as a thread's stack is."""
_ROW_STEP = 64
"""About how many rows a dot computes at a time."""
_LONG_CONTRACTION, _CONTRACTION_STEP = 8192, 4096
_NARROW_CONTRACTION, _NARROW_COLUMNS, _WIDE_COLUMNS = 1024, 32, 512


@dataclass(frozen=True)
class _Policy:
    """How one release of a library runs a fusion. `benchmarks/library_memory.py` measures it."""

    shares_loops: bool = True
    """If not, the ops run one after another, on whole arrays, and elementwise ones in place."""
    splits_long_contractions: bool = False
    """A dot loops over a long contraction outside its loop over rows."""
    stores_lhs: bool = False
    """A dot's left operand is computed before the loop over rows starts."""
    isolates_dots: bool = False
    """Most dots join no loop, and a convolution copies its input."""
    packs_rhs: bool = False
    """A dot that is fused with other ops keeps a packed copy of its right operand."""


class _Held(NamedTuple):
    """An array that the library allocates, with its first and last position in the fusion."""

    instruction: Instruction
    shape: ArrayShape
    size: int
    start: int
    end: int


@dataclass(eq=False)
class _Loop:
    """One of the library's loops, along one axis."""

    owner: int
    """The position of the instruction that opened it."""
    extent: int
    step: int = 1
    is_parallel: bool = True
    first_dot: "_Dot | None" = None


_Nest = list[tuple[_Loop, int | None]]
"""Loops, outermost first, each with the axis of a value along which it runs."""


class _Dot(NamedTuple):
    """The axes of a dot's operands by role, and the sizes of one matrix product."""

    batch: tuple[tuple[int, ...], tuple[int, ...]]
    contracted: tuple[tuple[int, ...], tuple[int, ...]]
    free: tuple[tuple[int, ...], tuple[int, ...]]
    rows: int
    columns: int
    contraction: int


class _Use(NamedTuple):
    """A use of a value, and the position of its user in the fusion."""

    nest: _Nest
    """The user's loops, with the axes of the value that it uses."""
    position: int


_YNNPACK: dict[_Release, _Policy] = {
    (0, 10): _Policy(isolates_dots=True, packs_rhs=True),
    (0, 11): _Policy(splits_long_contractions=True, stores_lhs=True),
    (0, 12): _Policy(splits_long_contractions=True, packs_rhs=True),
}
"""By the release of jaxlib. Any other release is taken to be like the nearest of these."""
_OP_BY_OP = _Policy(shares_loops=False)


def mentioned_in(text: str) -> bool:
    """Whether a module's text has a library fusion."""
    return _KIND.search(text) is not None


def most_held(module: Module) -> int:
    """The bytes inside the module's fullest library fusion, with the installed jaxlib."""
    return _most(_buffers_by_fusion(module, _release(None)))


def add_buffers(found: BufferAssignment, module: Module, jaxlib: str | None) -> None:
    """Adds our estimate of the arrays in each library fusion, at that fusion's steps.

    `jaxlib` is the version that compiled the module, or None if that is not known.
    """
    if not any(map(_library, module.instructions)):
        return
    release = _release(jaxlib)
    inside = _buffers_by_fusion(module, release)
    added = [
        replace(buffer, start=step, end=step)
        for step, name in enumerate(found.schedule)
        for buffer in inside.get(name, ())
    ]
    add_metadata(added, module)
    found.buffers += added
    most = _most(inside)
    if added:
        found.notes.append(
            "XLA's own figures leave out what a library fusion allocates inside. We estimate up "
            f"to {byte_size(most)}, and list those arrays with the kind library."
        )
    if jaxlib is None:
        worst, other = max((_most(_buffers_by_fusion(module, x)), x) for x in _YNNPACK)
        if worst > 2 * most:
            found.notes.append(
                f"Library fusions are estimated as jaxlib {_dotted(release)} runs them. If jaxlib "
                f"{_dotted(other)} compiled this module, one holds about {byte_size(worst)}."
            )


def note_unseen(found: BufferAssignment) -> None:
    """Says so if the assignment names library fusions, whose contents are not at hand."""
    if any(_USUAL_NAME.match(buffer.name) for buffer in found.buffers):
        found.notes.append(
            "What its library fusions allocate inside is not counted, and can be far more. To have "
            "it estimated, keep the dump's *after_optimizations.txt beside the buffer assignment."
        )


def _buffers_by_fusion(module: Module, release: _Release) -> dict[str, list[Buffer]]:
    found = {}
    for owner, fusion in module.walk():
        if (library := _library(fusion)) and (body := _body(module, fusion)):
            policy = _YNNPACK[release] if library == "ynn" else _OP_BY_OP
            found[module.label(owner, fusion.name)] = [
                Buffer(
                    module.label(body, held.instruction.name), (), held.size, held.shape, "library"
                )
                for held in _held_at_once(body, policy, _threads())
            ]
    return found


def _threads() -> int:
    """XLA starts a thread for each core that the process may use."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _library(instruction: Instruction) -> str | None:
    """The library that runs a fusion, such as "ynn"."""
    if instruction.opcode != "fusion":
        return None
    kind = _KIND.search(instruction.attributes.get("backend_config", ""))
    return kind[1] if kind else None


def _body(module: Module, fusion: Instruction) -> Computation | None:
    return module.computations.get(fusion.calls[0][1]) if fusion.calls else None


def _most(inside: dict[str, list[Buffer]]) -> int:
    return max(map(total_size, inside.values()), default=0)


def _release(jaxlib: str | None) -> _Release:
    """The nearest release that we know to a version of jaxlib, or to the installed one."""
    numbers = tuple(map(int, re.findall(r"\d+", jaxlib or metadata.version("jaxlib"))[:2]))
    return max((known for known in _YNNPACK if known <= numbers), default=min(_YNNPACK))


def _dotted(release: _Release) -> str:
    return ".".join(map(str, release))


def _held_at_once(body: Computation, policy: _Policy, threads: int) -> list[_Held]:
    """The arrays that the library holds at the fusion's fullest moment."""
    held = list(_allocations(body, policy, threads))
    if not policy.shares_loops:
        held = _overwritten(held)
    changes = [0] * (len(body.instructions) + 1)
    for array in held:
        changes[array.start] += array.size
        changes[array.end + 1] -= array.size
    live = list(accumulate(changes))
    fullest = live.index(max(live))
    return [array for array in held if array.start <= fullest <= array.end]


def _allocations(body: Computation, policy: _Policy, threads: int) -> Iterator[_Held]:
    uses: dict[str, list[_Use]] = {}
    outputs = {body.root_name}
    is_lone_op = sum(map(_computes, body.instructions)) == 1
    for position, instruction in reversed(list(enumerate(body.instructions))):
        operands = [body.by_name.get(name) for name in instruction.operands]
        shapes = [x.shape for x in operands if x and isinstance(x.shape, ArrayShape)]
        shape, users = instruction.shape, uses.pop(instruction.name, [])
        is_output = instruction.name in outputs
        if is_output and instruction.opcode in ("bitcast", "reshape", "tuple"):
            outputs.update(instruction.operands)
            continue
        if not isinstance(shape, ArrayShape) or len(shapes) < len(operands) or not shapes:
            continue
        if instruction.opcode in RESHAPES:
            axes = _operand_axes(instruction, shape, shapes[0])
            uses.setdefault(instruction.operands[0], []).extend(
                _Use(_moved(use.nest, axes), use.position) for use in users
            )
            continue
        dot = _dot(instruction, shapes)
        nest = _shared_loops(users) if policy.shares_loops and not is_output else []
        if dot and policy.isolates_dots and not _can_join(dot, nest):
            nest = []
        if users and not is_output and (size := _slices(shape, nest, threads)):
            yield _Held(instruction, shape, size, position, _last_use(users, len(nest)))

        if not policy.shares_loops:
            inner: list[_Nest] = [[] for _ in shapes]
        elif dot:
            inner = _dot_loops(dot, shape, nest, position, policy)
        else:
            inner = _loops(instruction, shape, shapes, nest, position)
        for name, operand_nest in zip(instruction.operands, inner, strict=True):
            uses.setdefault(name, []).append(_Use(operand_nest, position))

        is_packed = dot and policy.packs_rhs and dot.rows >= _ROW_STEP and not is_lone_op
        if is_packed or (instruction.opcode == "convolution" and policy.isolates_dots):
            copied = 1 if dot else 0
            copying = [_Use(inner[copied], position)]
            outside = _shared_loops(copying)[: len(dot.batch[1]) if dot else 1]
            if size := _slices(shapes[copied], outside, threads):
                end = _last_use(copying, len(outside))
                yield _Held(instruction, shapes[copied], size, position, end)


def _overwritten(held: list[_Held]) -> list[_Held]:
    """Ends the life of each array just before an elementwise op that takes its bytes."""
    takers = {(x.start, x.size) for x in held if x.instruction.opcode in ELEMENTWISE}
    return [
        array._replace(end=array.end - 1) if (array.end, array.size) in takers else array
        for array in held
    ]


def _computes(instruction: Instruction) -> bool:
    return bool(instruction.operands) and instruction.opcode not in RESHAPES


def _shared_loops(users: list[_Use]) -> _Nest:
    """The outer loops that every user is in, while they run along one axis of the value."""
    shared: _Nest = []
    for level in zip(*(use.nest for use in users), strict=False):
        if level[0][1] is None or len(set(level)) > 1:
            break
        shared.append(level[0])
    return shared


def _last_use(users: list[_Use], depth: int) -> int:
    """A value that is made at this depth lives until its users' deeper loops are done."""
    return max(use.nest[depth][0].owner if len(use.nest) > depth else use.position for use in users)


def _slices(shape: ArrayShape, nest: _Nest, threads: int) -> int:
    """The bytes of the slices that exist at once, or 0 if one is too small to count."""
    size, parallel = bytes_of(shape), 1
    for loop, _ in nest:
        size = size * loop.step // loop.extent
        if loop.is_parallel:
            parallel *= loop.extent // loop.step
    return size * min(parallel, threads) if size >= _SMALLEST else 0


def _completed(nest: _Nest, shape: ArrayShape, position: int) -> _Nest:
    """The nest, and then a new loop for each axis that it does not cover."""
    covered = {axis for _, axis in nest}
    return nest + [
        (_Loop(position, extent), axis)
        for axis, extent in enumerate(shape.dimensions)
        if axis not in covered and extent > 1
    ]


def _moved(nest: _Nest, axes: dict[int, int]) -> _Nest:
    return [(loop, None if axis is None else axes.get(axis)) for loop, axis in nest]


def _loops(
    instruction: Instruction,
    shape: ArrayShape,
    operands: list[ArrayShape],
    nest: _Nest,
    position: int,
) -> list[_Nest]:
    """The loops in which an op other than a dot reads each operand."""
    if instruction.opcode == "reduce":
        moved = _moved(nest, _operand_axes(instruction, shape, operands[0]))
        return [_completed(moved, operands[0], position), *([] for _ in operands[1:])]
    whole = _completed(nest, shape, position)
    return [_moved(whole, _operand_axes(instruction, shape, operand)) for operand in operands]


def _operand_axes(
    instruction: Instruction, shape: ArrayShape, operand: ArrayShape
) -> dict[int, int]:
    """For each axis of a result that an operand has too, its number there."""
    listed = instruction.attributes.integers("dimensions") or ()
    ours, theirs = shape.dimensions, operand.dimensions
    match instruction.opcode:
        case "broadcast":
            return {axis: number for number, axis in enumerate(listed)}
        case "transpose":
            return dict(enumerate(listed))
        case "reduce":
            return dict(enumerate(axis for axis in range(len(theirs)) if axis not in listed))
        case "bitcast" | "reshape":
            kept = {(math.prod(theirs[:axis]), size): axis for axis, size in enumerate(theirs)}
            places = ((math.prod(ours[:axis]), size) for axis, size in enumerate(ours))
            return {axis: kept[place] for axis, place in enumerate(places) if place in kept}
    sizes = enumerate(zip(ours, theirs, strict=False))
    return {axis: axis for axis, (size, operand_size) in sizes if size == operand_size}


def _dot(instruction: Instruction, operands: list[ArrayShape]) -> _Dot | None:
    if instruction.opcode != "dot" or len(operands) != 2:
        return None

    def listed(key: str) -> tuple[int, ...]:
        return instruction.attributes.integers(key) or ()

    def extent(operand: ArrayShape, axes: tuple[int, ...]) -> int:
        return math.prod(size for axis, size in enumerate(operand.dimensions) if axis in axes)

    lhs, rhs = operands
    batch = listed("lhs_batch_dims"), listed("rhs_batch_dims")
    contracted = listed("lhs_contracting_dims"), listed("rhs_contracting_dims")
    rows = tuple(others(len(lhs.dimensions), batch[0], contracted[0]))
    columns = tuple(others(len(rhs.dimensions), batch[1], contracted[1]))
    sizes = extent(lhs, rows), extent(rhs, columns), extent(lhs, contracted[0])
    return _Dot(batch, contracted, (rows, columns), *sizes)


def _can_join(dot: _Dot, nest: _Nest) -> bool:
    """Under `isolates_dots`: whether a dot is computed inside its users' loops even so."""
    if dot.batch[0] or dot.rows == dot.columns:
        return False
    later = nest[0][0].first_dot if nest else None
    return later is None or (
        later.contraction <= _NARROW_CONTRACTION and later.columns <= _NARROW_COLUMNS
    )


def _dot_loops(
    dot: _Dot, shape: ArrayShape, nest: _Nest, position: int, policy: _Policy
) -> list[_Nest]:
    """The loops in which a dot reads its left and its right operand."""
    whole = _completed(nest, shape, position)
    batches = len(dot.batch[0])
    lhs_axes = dict(enumerate(dot.batch[0] + dot.free[0]))
    for loop, axis in whole:
        loop.first_dot = loop.first_dot or dot
        if dot.free[0] and axis == len(lhs_axes) - 1:
            loop.step = min(_ROW_STEP, loop.extent)
    rhs_axes = dict(enumerate(dot.batch[1])) | dict(enumerate(dot.free[1], len(lhs_axes)))
    if policy.stores_lhs or (policy.isolates_dots and dot.columns >= _WIDE_COLUMNS):
        lhs_axes = dict(enumerate(dot.batch[0]))
    lhs, rhs = _moved(whole, lhs_axes), _moved(whole, rhs_axes)
    if policy.splits_long_contractions and dot.contraction >= _LONG_CONTRACTION:
        depth = sum(axis is not None and axis < batches for _, axis in whole)
        owner = whole[depth][0].owner if len(whole) > depth else position
        loop = _Loop(owner, dot.contraction, _CONTRACTION_STEP, is_parallel=False)
        lhs.insert(depth, (loop, dot.contracted[0][0]))
    return [lhs, rhs]
