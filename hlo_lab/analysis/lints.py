"""Lints: what is valid but unlikely to be meant, is wasteful, or could not be checked."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, TypeGuard

import numpy as np

from hlo_lab.analysis.dataflow import small_constant
from hlo_lab.analysis.uses import Use, Uses
from hlo_lab.ir.attributes import braced, fields
from hlo_lab.ir.diagnostics import Finding, Severity
from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.shapes import ELEMENT_TYPES, UNBOUNDED, ArrayShape, Shape
from hlo_lab.ir.tiling import has_sound_layout, is_tiled, major_to_minor, stored_bytes
from hlo_lab.ir.traversal import breadth_first
from hlo_lab.ir.tuple_tree import subshape
from hlo_lab.ir.wording import byte_size, count, did_you_mean, listing
from hlo_lab.ops import traits
from hlo_lab.ops.op import OPCODES
from hlo_lab.ops.opcodes.movement import Transpose
from hlo_lab.ops.opcodes.plumbing import Constant
from hlo_lab.ops.rules import shown
from hlo_lab.ops.table import definition_of
from hlo_lab.values.dtypes import Array, why_unholdable
from hlo_lab.values.literals import from_literal, is_lone_scalar

_TYPE_NAMES = frozenset({*ELEMENT_TYPES, "token", "opaque"})
_LARGE_CONSTANT = 2**20
_LARGE_WASTE = 2**16
# Builders leave these behind all the time, and they compute nothing.
_FREE = traits.PLUMBING | traits.RESHAPES | {"iota", "after-all"}
_BORROWS_BUFFER = traits.ALIASING | traits.IN_PLACE
_LOWERED_OP = re.compile(r"[A-Z]|(?:aten|xla|prim)__")
_LOWERED_MODULE = re.compile(r"SyncTensorsGraph|IrToHlo|[a_]_(?:inference|forward)_|cluster_")

Weighed = tuple[int, Finding]
"""How many bytes or instructions are wasted, and the finding that says so."""


def constant_indices(uses: Uses) -> Iterator[Finding]:
    """Warns of constant indices that are out of bounds."""
    known: dict[tuple[str, str], Array | None] = {}

    def constant(owner: Computation, name: str) -> Array | None:
        if (owner.name, name) not in known:
            known[owner.name, name] = small_constant(owner, name)
        return known[owner.name, name]

    for owner, instruction, use in uses.where(uses.bound(*traits.INDEXED)):
        assert use.op
        shapes: tuple[ArrayShape, ...] = use.op.operands
        # A scatter's indices stand between its operands and their updates.
        is_scatter = instruction.opcode == "scatter"
        numbers = [len(shapes) // 2] if is_scatter else range(use.op.moves, len(shapes))
        indices = {n: constant(owner, instruction.operands[n]) for n in numbers}
        given = {n: index for n, index in indices.items() if index is not None}
        # A start that is not known is taken to be 0, which is always in range.
        if not any(map(np.any, given.values())) or any(map(why_unholdable, shapes)):
            continue
        arrays = [given.get(n, np.broadcast_to(0, x.dimensions)) for n, x in enumerate(shapes)]
        if fault := use.op.out_of_bounds(*arrays):
            message = f"{instruction.name} always {fault[1]}"
            yield uses.module.finding(owner, instruction, f"index.{fault[0]}", message, "warning")


def constant_sizes(uses: Uses) -> Iterator[Finding]:
    """Warns of a constant size that is outside its dimension's bound."""
    for owner, setter, use in uses.where(uses.bound("set-dimension-size")):
        assert use.op
        bound = use.op.result.dimensions[setter.attributes.integer("dimensions") or 0]
        size = small_constant(owner, setter.operands[1])
        if size is not None and bound != UNBOUNDED and not 0 <= size <= bound:
            message = f"{setter.name} always sets the size {size}, outside 0 to {bound}"
            yield uses.module.finding(owner, setter, "dynamic.range", message, "warning")


def scalar_literals(uses: Uses) -> Iterator[Finding]:
    """Warns of `f32[3] constant(7)`, which looks like three sevens and is {7, 0, 0}."""
    misleading = {
        use
        for use in uses.bound("constant")
        if isinstance(op := use.op, Constant)
        and "..." not in op.literal
        and is_lone_scalar(op.shape, op.literal)
        and op.result.element_count > 1
        and from_literal(ArrayShape(op.result.element_type), op.literal) != 0
    }
    for owner, constant, _ in uses.where(misleading):
        message = (
            f"{constant.name} is {shown(constant.shape)}, and XLA sets only its first element to "
            f"{constant.literal}; the rest are 0. To fill it, broadcast a scalar"
        )
        yield uses.module.finding(owner, constant, "constant.scalar", message, "warning")


def unknown_opcodes(uses: Uses) -> Iterator[Finding]:
    """Warns once of each opcode that the table of ops lacks."""
    found: dict[str, list[Any]] = {}
    for owner, first, _ in uses.where({x for x in uses.distinct if not definition_of(x.sample)}):
        found.setdefault(first.opcode, []).append((owner, first))
    for opcode, ((owner, first), *others) in found.items():
        also = f", nor was {count(len(others), 'more use')} of it" if others else ""
        message = f"{first.name} has the unknown opcode {opcode}, so it was not checked{also}."
        message = (message + did_you_mean(opcode, OPCODES)).removesuffix(".")
        yield uses.module.finding(owner, first, "opcode.unknown", message, "warning", at=opcode)


def type_names(module: Module) -> Iterator[Finding]:
    """Warns of instructions that are named like a type, such as `s1`."""
    for owner in module.definitions:
        for name in sorted(_TYPE_NAMES.intersection(x.name for x in owner.instructions)):
            message = f"{name} has the name of a type, which XLA's parser refuses"
            yield module.finding(owner, owner.by_name[name], "structure.name", message, "warning")


def _bytes(shape: Shape) -> int:
    return sum(leaf.byte_count for leaf in shape.leaves() if UNBOUNDED not in leaf.dimensions)


def elided_or_large_constants(uses: Uses) -> Iterator[Weighed]:
    """Warns of constants whose data was left out, or is large enough to slow compiling."""
    found = uses.bound("constant")
    wanted = {x for x in found if x.sample.is_elided or _bytes(x.sample.shape) >= _LARGE_CONSTANT}
    for owner, constant, _ in uses.where(wanted):
        size = _bytes(constant.shape)
        if constant.is_elided:
            message = f"{constant.name} has no data: it was left out when the module was printed"
            yield size, uses.module.finding(owner, constant, "constant.elided", message, "warning")
        if size >= _LARGE_CONSTANT:
            message = (
                f"{constant.name} puts {byte_size(size)} into the program, which slows compiling. "
                "Pass it as an argument"
            )
            yield size, uses.module.finding(owner, constant, "constant.large", message, "warning")


def dead_code(uses: Uses, live: Mapping[str, set[str]]) -> Iterator[Weighed]:
    """Reports computations that are never called, and the last instruction of each dead chain."""
    module = uses.module
    for owner in module.definitions:
        if owner.name not in live:
            message = f"{owner.name} is never called"
            yield 0, module.document.finding("dead.computation", "note", message, owner.line)
            continue
        alive = live[owner.name]
        dead = {
            x.name: x for x in owner.instructions if x.name not in alive and x.opcode != "parameter"
        }
        free = []
        for name in reversed(list(dead)):
            if name not in dead:
                continue
            end, *feeding = _take_with_operands(dead, name)
            if all(x.opcode in _FREE for x in (end, *feeding)):
                free.append(end)
                continue
            rest = f", nor on the {count(len(feeding), 'instruction')} behind it" if feeding else ""
            message = f"{name} is dead code: no result of {owner.name} depends on it{rest}"
            # A count or a sum of real elements that is dropped may be a size that was never set.
            is_doubtful = any(_reduces_dynamic(owner, x) for x in (end, *feeding))
            severity = "warning" if is_doubtful else _severity(module, end)
            yield len(feeding), module.finding(owner, end, "dead.code", message, severity)
        if free:
            names = listing([unused.name for unused in reversed(free)], 4)
            message = f"nothing uses {names}, which {'cost' if len(free) > 1 else 'costs'} nothing"
            yield 0, module.finding(owner, free[-1], "dead.trivial", message, "note")


def _severity(module: Module, waste: Instruction) -> Severity:
    """TensorFlow and PyTorch/XLA lower each op alone, and leave it to XLA to remove the waste."""
    op_type = fields(waste.attributes.get("metadata", "")).get("op_type", "")
    is_lowering = _LOWERED_OP.match(op_type) or _LOWERED_MODULE.match(module.name)
    return "note" if is_lowering and "is_scheduled" not in module.attributes else "warning"


def _reduces_dynamic(owner: Computation, instruction: Instruction) -> bool:
    operands = instruction.operands if instruction.opcode == "reduce" else ()
    return any(owner.by_name[name].shape.is_dynamic for name in operands)


def _take_with_operands(dead: dict[str, Instruction], name: str) -> list[Instruction]:
    names = breadth_first([name], lambda user: (x for x in dead[user].operands if x in dead))
    return [dead.pop(taken) for taken in names]


def needless_moves(uses: Uses) -> Iterator[Weighed]:
    """Warns of copies and transposes that undo another, or only change the layout."""
    module, fused = uses.module, _fused(uses)
    for owner, move, use in uses.where(uses.bound("transpose", "copy")):
        before = owner.by_name[move.operands[0]]
        if not (_is_laid_out(move.shape) and _is_laid_out(before.shape)):
            continue
        size = _bytes(move.shape)
        is_relayout = _keeps_axes(use) and _order(move.shape) != _order(before.shape)
        if message := _cancelled(owner, move, use, before):
            code, severity = "layout.cancels", _severity(module, move)
        elif is_relayout and owner.name not in fused:
            old, new = (braced(major_to_minor(x)[::-1]) for x in (before.shape, move.shape))
            is_slight = size < _LARGE_WASTE and _LOWERED_MODULE.match(module.name)
            code, severity = "layout.only", "note" if is_slight else "warning"
            message = f"moves {byte_size(size)} only to change the layout from {old} to {new}"
        else:
            continue
        yield size, module.finding(owner, move, code, f"{move.name} {message}", severity)


def _is_laid_out(shape: Shape) -> TypeGuard[ArrayShape]:
    return isinstance(shape, ArrayShape) and has_sound_layout(shape)


def _keeps_axes(use: Use) -> bool:
    return not isinstance(use.op, Transpose) or list(use.op.dimensions) == sorted(use.op.dimensions)


def _order(shape: Shape) -> list[int]:
    """The order in memory, in which a dimension of size 1 has no place."""
    assert isinstance(shape, ArrayShape)
    return [axis for axis in major_to_minor(shape) if shape.dimensions[axis] != 1]


def _cancelled(owner: Computation, move: Instruction, use: Use, before: Instruction) -> str | None:
    first = owner.by_name.get(before.operands[0]) if before.operands else None
    if before.opcode != move.opcode or first is None:
        return None
    if isinstance(use.op, Transpose):
        earlier = before.attributes.integers("dimensions") or ()
        together = [earlier[axis] for axis in use.op.dimensions if axis < len(earlier)]
        does_cancel = together == sorted(use.op.dimensions) and not _keeps_axes(use)
    else:
        # Two copies in one layout are how a compiler keeps buffers apart.
        does_cancel = first.shape == move.shape and _order(before.shape) != _order(move.shape)
    return f"undoes {before.name}: it is {first.name} again" if does_cancel else None


def tile_padding(uses: Uses) -> Iterator[Weighed]:
    """Warns of buffers that their tiles make more than twice as large as their data."""
    module, fused = uses.module, _fused(uses)
    defined = {use: _defined_part(use.sample) for use in uses.distinct if use.op}
    shapes = {id(shape): shape for shape in defined.values()}
    wasteful = {key: leaf for key, shape in shapes.items() if (leaf := _wasteful(shape))}
    for owner, instruction, use in uses.where(x for x in defined if id(defined[x]) in wasteful):
        is_passed_in = instruction.opcode == "parameter" and owner.name != module.entry_name
        if not (is_passed_in or instruction.opcode in _BORROWS_BUFFER or owner.name in fused):
            leaf = wasteful[id(defined[use])]
            size = stored_bytes(leaf)
            message = (
                f"{instruction.name} takes {byte_size(size)} for {byte_size(leaf.byte_count)} "
                f"of data, because the tiles of {leaf} pad its dimensions"
            )
            code = "layout.tiling"
            yield size, module.finding(owner, instruction, code, message, "warning", at="shape")


def _defined_part(instruction: Instruction) -> Shape:
    """The shape of the buffers that it defines. A start's value also holds its operands'."""
    if instruction.opcode not in traits.ASYNC_STARTS:
        return instruction.shape
    index = 0 if instruction.opcode == "copy-start" else 1
    return subshape(instruction.shape, (index,)) or instruction.shape


def _wasteful(shape: Shape) -> ArrayShape | None:
    for leaf in shape.leaves():
        size = leaf.byte_count if is_tiled(leaf) else 0
        if size > 0 and stored_bytes(leaf) - size > max(size, _LARGE_WASTE):
            return leaf
    return None


def _fused(uses: Uses) -> set[str]:
    """The computations whose values never reach memory."""
    fused = {name for use in uses.of_opcodes("fusion") for name in use.calls}
    # Where a dump is cut short, the caller may be lost, and only the name is left to go by.
    called = {name for use in uses.distinct for name in use.calls}
    return fused | {name for name in uses.of if "fus" in name and name not in called}
