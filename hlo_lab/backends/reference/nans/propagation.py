"""How labels on the elements of an op's operands pass to the elements of its result.

Labels are arrays of uint64, in which 0 is no label. Where several elements make one, their labels
are merged with a ufunc: the maximum, or a bitwise or.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, reduce
from typing import Any, cast

import numpy as np

from hlo_lab.backends.reference.dynamic_arrays import projected
from hlo_lab.ir.diagnostics import Document
from hlo_lab.ir.shapes import ArrayShape
from hlo_lab.ir.tuple_tree import map_leaves
from hlo_lab.ops.collectives import Parcel
from hlo_lab.ops.decoding import Callee
from hlo_lab.ops.dynamic_dimensions import Axes, DynamicDimensions
from hlo_lab.ops.faults import Invalid
from hlo_lab.ops.numerics import converted
from hlo_lab.ops.op import Machine, Op, signature_of
from hlo_lab.ops.opcodes.convolution import Convolution
from hlo_lab.ops.opcodes.custom_call import CustomCall
from hlo_lab.ops.opcodes.indexing import Scatter
from hlo_lab.ops.opcodes.reduction import ReduceWindow
from hlo_lab.ops.pointwise import Pointwise
from hlo_lab.ops.windows import Span, windows
from hlo_lab.syntax.parser import parse
from hlo_lab.values.convert import leaves_of
from hlo_lab.values.dtypes import Array

NONE = np.uint64(0)
Labels = Array | None
Sizes = tuple[int, ...]


def merged(merge: np.ufunc, *labels: Labels) -> Labels:
    """The labels of those that have any, merged element by element."""
    given = [x for x in labels if x is not None]
    return np.asarray(reduce(merge, given)) if given else None


def propagated(
    op: Op,
    arrays: Sequence[Array],
    labels: Sequence[Labels],
    results: Sequence[Sizes],
    merge: np.ufunc,
) -> list[Labels]:
    """The labels of each leaf of a result, from those of the leaves of the operands.

    They broadcast to the leaf. Where an op does not say what depends on what, all depends on all.
    """
    if all(x is None for x in labels):
        return [None] * len(results)
    if op.opcode == "select":
        chosen = np.where(arrays[0], *(NONE if x is None else x for x in labels[1:]))
        return [merged(merge, chosen, labels[0])]
    if isinstance(op, Pointwise):
        return [merged(merge, *labels)]
    if isinstance(op, ReduceWindow):
        return [_over_windows(op, labels, merge)] * len(results)

    found: list[Labels] = [None] * len(results)
    rest = dict(enumerate(labels))
    if (moved := moved_count(op)) and len(results) == 1:
        given = [_filled(rest.pop(n), arrays[n].shape) for n in range(moved)]
        found = [moved_by(op, [*given, *arrays[moved:]], results[0])]
    elif isinstance(op, Scatter):
        found = [_scattered(op, arrays, rest, leaf, merge) for leaf in range(len(results))]
    elif isinstance(op, Convolution) and op.batch_group_count == 1:
        found = [_convolved(op, rest.pop(0), merge)]
    rule = axes_of(op)
    for number, own in rest.items():
        for leaf, sizes in enumerate(results) if own is not None else ():
            assert own is not None
            axes = rule.operand(number, own.ndim), rule.result(leaf, len(sizes))
            found[leaf] = merged(merge, found[leaf], _projected(own, *axes, merge, sizes))
    return found


def axes_of(op: Op) -> DynamicDimensions:
    """Which axes of an op's operands and results correspond."""
    takes_arrays = all(isinstance(shape, ArrayShape) for shape in op.operands)
    if takes_arrays and not isinstance(op, CustomCall):
        return op.dynamic_dimensions(*op.operands)
    return DynamicDimensions()


def moved_count(op: Op) -> int:
    """How many leading operands an op only copies elements from, as a bitcast of one type does."""
    if op.opcode == "bitcast":
        return int(op.result_type == op.operands[0].element_type)
    return len(op.operands) if op.moves < 0 else op.moves


def moved_by(op: Op, operands: Sequence[Array], sizes: Sizes) -> Array:
    """What an op that only moves elements makes of labels in their place."""
    shape = replace(op.result, element_type="u64") if op.opcode == "bitcast" else None
    (result,) = leaves_of(op.resized(shape or ArrayShape("u64", sizes)).evaluate(*operands))
    return np.asarray(result)


def _filled(labels: Labels, sizes: Sizes) -> Array:
    return np.broadcast_to(NONE if labels is None else labels, sizes)


def _projected(labels: Array, old: Axes, new: Axes, merge: np.ufunc, sizes: Sizes) -> Array:
    lost = tuple(n for n, axis in enumerate(old) if not axis or axis not in new or axis in old[:n])
    found = projected(merge.reduce(labels, lost, keepdims=True, initial=0), old, new)
    uneven = tuple(n for n, size in enumerate(found.shape) if size not in (1, sizes[n]))
    return np.asarray(merge.reduce(found, uneven, keepdims=True, initial=0))


def _over_windows(op: ReduceWindow, labels: Sequence[Labels], merge: np.ufunc) -> Labels:
    half = len(labels) // 2
    if (inputs := merged(merge, *labels[:half])) is not None:
        view = windows(inputs, op.window.spans, NONE)
        inputs = merge.reduce(view, tuple(range(inputs.ndim, view.ndim)), initial=0)
    return merged(merge, inputs, *labels[half:])


def _convolved(op: Convolution, labels: Labels, merge: np.ufunc) -> Labels:
    if labels is None:
        return None
    by_feature = labels.transpose(op.dim_labels.input)
    batch, features, *space = by_feature.shape
    groups, spans = op.feature_group_count, op.window.spans
    by_group = merge.reduce(by_feature.reshape(batch, groups, features // groups, *space), 2)
    whole = [Span(), Span()]
    view = windows(by_group, [*whole, *spans], NONE) if spans else by_group
    found = merge.reduce(view, tuple(range(by_group.ndim, view.ndim)), initial=0)
    if groups > 1:
        found = found.repeat(op.result.dimensions[op.dim_labels.output[1]] // groups, 1)
    return np.asarray(found).transpose(np.argsort(op.dim_labels.output))


def _scattered(
    op: Scatter, arrays: Sequence[Array], labels: dict[int, Labels], leaf: int, merge: np.ufunc
) -> Array:
    """Takes the labels of one array and of its updates out of `labels`."""
    half = len(arrays) // 2
    old, new = (_filled(labels.pop(n), arrays[n].shape) for n in (leaf, half + 1 + leaf))
    overwrites = op.to_apply.computation.root.parameter_number == 1
    machine = LabelMachine((lambda _, update: update) if overwrites else merge)
    return np.asarray(machine.evaluate(op, [old, arrays[half], new])[0])


@cache
def _reducer() -> Callee:
    """Stands in for any reducer. It is never run: `LabelMachine.map` does its work."""
    text = "HloModule m\nENTRY e {\n a = u64[] parameter(0)\n ROOT b = u64[] parameter(1)\n}"
    module = parse(Document(text=text)).module
    assert module
    return Callee(module.entry)


class _Sent(Exception):
    """Stops a collective at the point where it has packed its parcel."""

    def __init__(self, parcel: Parcel) -> None:
        self.parcel = parcel


@dataclass
class LabelMachine:
    """Runs the kernel of a scatter or a collective on labels, as one device."""

    merge: Callable[[Array, Array], Array]
    replica: int = 0
    partition: int = 0
    replicas: int = 1
    partitions: int = 1
    parcel_of: Callable[[int], Parcel] | None = None
    """What another device sends. Without it, the kernel is stopped at its own sending."""
    header: Any = None
    state: dict[str, Any] = field(default_factory=dict)

    def evaluate(self, op: Op, operands: Sequence[Any]) -> list[Any]:
        """The leaves of the op's result."""
        op = copy.copy(op)
        if hasattr(op, "to_apply"):
            op.to_apply = _reducer()
        machine = [cast(Machine, self)] if signature_of(type(op)).needs_machine else []
        return list(leaves_of(op.evaluate(*machine, *operands)))

    def map(self, _: Callee, old: Array, new: Array) -> list[Array]:
        return [np.asarray(self.merge(old, new))]

    def exchange(self, devices: Sequence[int], parcel: Parcel) -> list[Parcel]:
        if self.parcel_of is None:
            raise _Sent(parcel)
        own = self.replica * self.partitions + self.partition
        return [parcel if n == own else self.parcel_of(n) for n in devices if parcel.waits]

    def tick(self) -> None:
        pass


def exchanged(
    op: Op,
    arrays: Sequence[Array],
    labels: Sequence[Sequence[Labels]],
    device: int,
    partitions: int,
    header: object,
    merge: np.ufunc,
) -> list[Labels] | None:
    """The labels of a collective's result on one device. `labels` are the operands' on each.

    None if the op steers by an operand's value, as a ragged exchange does.
    """
    if op.opcode == "ragged-all-to-all" or getattr(op, "has_dynamic_root", False):
        return None
    op = op.resized(map_leaves(op.shape, lambda leaf: ArrayShape("u64", leaf.dimensions)))

    def evaluate(number: int, parcel_of: Callable[[int], Parcel] | None) -> list[Any]:
        place = (*divmod(number, partitions), len(labels) // partitions, partitions)
        operands = [_filled(x, np.shape(y)) for x, y in zip(labels[number], arrays, strict=True)]
        return LabelMachine(merge, *place, parcel_of, header).evaluate(op, operands)

    def parcel_of(number: int) -> Parcel:
        try:
            evaluate(number, None)
        except _Sent as sent:
            return sent.parcel
        raise Invalid("sends nothing")

    try:
        found = evaluate(device, parcel_of)
    except (Invalid, ValueError):  # The devices' real sizes differ.
        return None
    return [None if x is None else converted(np.asarray(x), NONE.dtype) for x in found]
