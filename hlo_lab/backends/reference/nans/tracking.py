"""Taint tracking for NaN and infinity: each such element carries a mark of where it was made.

While all is finite there are no marks, and a step costs one test of its result.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from hlo_lab.backends.reference.dynamic_arrays import plain
from hlo_lab.backends.reference.nans.ledger import MERGES, UNMARKED, Ledger, Marks, as_one, fitted
from hlo_lab.backends.reference.nans.origins import (
    Kind,
    Link,
    Origin,
    number,
    parents_of,
)
from hlo_lab.backends.reference.nans.propagation import (
    NONE,
    Labels,
    exchanged,
    merged,
    moved_count,
    propagated,
)
from hlo_lab.backends.reference.places import Position
from hlo_lab.backends.reference.plan import Place, Step
from hlo_lab.backends.reference.store import distinct
from hlo_lab.ir.module import Computation, Instruction
from hlo_lab.ops import traits
from hlo_lab.ops.collectives import Distributed
from hlo_lab.ops.numerics import native, type_info
from hlo_lab.ops.op import Family, Op
from hlo_lab.ops.opcodes.convolution import Convolution
from hlo_lab.ops.opcodes.dots import Contraction
from hlo_lab.ops.opcodes.reduction import Reduce
from hlo_lab.ops.pointwise import Pointwise
from hlo_lab.values.convert import leaves_of
from hlo_lab.values.dtypes import Array


class Tracker:
    """Marks the values of one device."""

    def __init__(self, ledger: Ledger, device: int, position: Position) -> None:
        self._ledger, self._device, self._position = ledger, device, position
        self._is_dynamic = ledger.module.is_dynamic
        self._named: dict[int, list[Marks]] = {}
        """In a dynamic module, the marks of each instruction. Its kernels get cuts of arrays."""
        self._inner: dict[int, Marks] = {}
        """For a loop or a scan that is running, what its computation adds to its result."""
        self._is_sent: dict[int, bool] = {}
        self._constants: dict[int, list[Marks]] = {}
        self._place: Place
        ledger.holders.append(self._held)
        ledger.positions.append(position)

    def _held(self) -> list[Marks]:
        """The marks that are kept here, and not on arrays."""
        lists = (*self._named.values(), *self._constants.values())
        return [*self._inner.values(), *(marks for leaves in lists for marks in leaves)]

    def parameter(self, owner: Computation, instruction: Instruction, value: Any) -> None:
        """Marks an input. Any other parameter comes with its marks, or is a slice of a scan."""
        self._place, calls = (owner, instruction), self._position.calls
        if not calls:
            self._mark_given(value, is_constant=False)
        elif self._ledger.entries and calls[-1][1].opcode == "scan":
            for x in _arrays_in(value):
                if id(x) not in self._ledger.entries:
                    whole = as_one(self._ledger.around(x))
                    self._ledger.put(x, _only_where_not_finite(x, whole))
        if self._ledger.entries or self._named:
            self._publish(value)

    def result(self, step: Step, operands: Sequence[Any], value: Any) -> None:
        """Marks the result of a step."""
        op, ledger = step.op, self._ledger
        self._place = step.owner, step.instruction
        if op.opcode == "constant":
            self._mark_constant(value)
        elif not op.is_opaque or (isinstance(op, Distributed) and op.family is not Family.TRANSFER):
            self._mark_computed(step, op, operands, value)
        elif op.opcode in ("while", "conditional"):
            self._mark_steered(step, operands, value)
        elif (wrapped := getattr(op, "wrapped", None)) and not getattr(value, "missing", True):
            self._mark_computed(step, wrapped.resized(wrapped.checked()), operands, value.result)
        if ledger.entries or self._named:
            self._publish(value)
            ledger.sweep()

    def _publish(self, value: Any) -> None:
        """Keeps the marks of a value for those who will not get the array itself."""
        (owner, instruction), ledger, calls = self._place, self._ledger, self._position.calls
        key, is_root = id(instruction), instruction.name == owner.root_name
        if key not in self._is_sent:
            users = (owner.by_name[name] for name in owner.users.get(instruction.name, ()))
            self._is_sent[key] = ledger.devices > 1 and any(map(_is_collective, users))
        caller = calls[-1][1] if is_root and calls else None
        is_inner = caller and (caller.opcode == "scan" or ("condition", owner.name) in caller.calls)
        if not (self._is_sent[key] or self._is_dynamic or is_inner or (is_root and not calls)):
            return
        marks = [ledger.of(leaf) for leaf in leaves_of(plain(value))]
        if self._is_dynamic:
            self._named[key] = marks
        if is_root and not calls:
            ledger.outputs[self._device] = marks
        if all(x is UNMARKED for x in marks):
            return
        if self._is_sent[key]:
            ledger.sent.setdefault((key, self._position.runs[key]), {})[self._device] = marks
        if is_inner:
            self._inner[id(caller)] = as_one([self._inner.get(id(caller), UNMARKED), *marks])

    def _mark_constant(self, value: Any) -> None:
        """A constant is the same array in each run, and keeps its first marks."""
        key = id(self._place[1])
        if key not in self._constants:
            self._mark_given(value, is_constant=True)
            self._constants[key] = [self._ledger.of(x) for x in _arrays_in(value)]
        elif self._ledger.entries:
            for x, marks in zip(_arrays_in(value), self._constants[key], strict=True):
                if self._ledger.of(x).decision is not None:
                    self._ledger.put(x, marks)

    def _mark_given(self, value: Any, *, is_constant: bool) -> None:
        for leaf, x in enumerate(leaves_of(plain(value))):
            if x is not None and not _is_finite(x) and id(x) not in self._ledger.entries:
                is_nan, is_inf = _nan_and_inf(x)
                kind = Kind.FILL if is_constant and is_nan.all() else Kind.NAN
                marks = self._made(kind, is_nan, leaf, UNMARKED, None)
                self._ledger.put(x, self._made(Kind.MASK, is_inf, leaf, marks, None))

    def _mark_steered(self, step: Step, operands: Sequence[Any], value: Any) -> None:
        """If a NaN chose a branch or ended a loop, all that came of that depends on it."""
        steering = self._inner.pop(id(step.instruction), UNMARKED)
        if step.op.opcode == "conditional":
            steering = self._ledger.of(plain(operands[0]))
        if steering.decision is not None:
            given, results = set(map(id, _arrays_in(tuple(operands)))), _arrays_in(value)
            for x in [x for x in results if id(x) not in given] or results:
                own = self._ledger.of(x)
                decision = merged(np.maximum, own.decision, _at_least(steering.decision))
                self._ledger.put(x, own._replace(decision=decision))

    def _mark_computed(self, step: Step, op: Op, operands: Sequence[Any], value: Any) -> None:
        ledger = self._ledger
        if not (ledger.entries or ledger.sent or self._named or self._inner):
            is_moved = op.moves and not self._is_dynamic
            if is_moved or all(map(_is_finite, _arrays_in(value))):
                return
        arrays = list(leaves_of(plain(tuple(operands))))
        results = list(leaves_of(plain(value)))
        given = self._of_operands(step, arrays)
        sizes = [np.shape(x) for x in results]
        if isinstance(op, Distributed) and ledger.devices > 1:
            carried = self._exchanged(step, op, arrays, given, sizes)
        elif op.is_opaque or op.opcode == "scan":
            carried = [as_one([*given, self._inner.pop(id(step.instruction), UNMARKED)])]
            carried = given if op.is_opaque else carried * len(results)
        elif op.moves and not self._is_dynamic and all(x is UNMARKED for x in given):
            return
        else:
            # A finite float has no origin to inherit.
            is_plain = all(x is None or (_is_float(x) and _is_finite(x)) for x in results)
            if is_plain and all(x.decision is None for x in given):
                return
            carried = _propagated(op, arrays, given, sizes)
        for leaf, (x, marks) in enumerate(zip(results, carried, strict=True)):
            if x is None or any(x is operand for operand in arrays):
                continue
            if op.opcode in ("and", "or") and x.dtype == bool:
                marks = _unsettled(op, arrays, given, marks)
            elif not _is_float(x):
                marks = self._decided(step, op, x, leaf, marks)
            elif _is_finite(x):
                marks = Marks(decision=self._unguarded(op, arrays, marks.decision))
            else:
                marks = self._classified(op, arrays, given, x, leaf, marks, sizes)
            ledger.put(x, marks)

    def _of_operands(self, step: Step, arrays: Sequence[Array]) -> list[Marks]:
        if not self._is_dynamic:
            return [self._ledger.of(x) for x in arrays]
        operands = (step.owner.by_name[name] for name in step.operands)
        named = [x for op in operands for x in self._named.get(id(op)) or _unmarked(op)]
        return [fitted(marks, np.shape(x)) for marks, x in zip(named, arrays, strict=True)]

    def _exchanged(
        self,
        step: Step,
        op: Op,
        arrays: Sequence[Array],
        own: list[Marks],
        sizes: Sequence[tuple[int, ...]],
    ) -> list[Marks]:
        ledger, run = self._ledger, self._position.runs[id(step.instruction)]
        by_device: list[list[Marks]] = [[] for _ in range(ledger.devices)]
        for operand in (step.owner.by_name[name] for name in step.operands):
            sent = ledger.sent.get((id(operand), run), {})
            for device, marks in enumerate(by_device):
                marks += sent.get(device) or _unmarked(operand)
            # No device needs a run that all of them have left behind.
            passed = min(x.runs.get(id(operand), 0) for x in ledger.positions) - 1
            while ledger.sent.pop((id(operand), passed), None):
                passed -= 1
        by_device[self._device] = own
        fields: list[list[Labels]] = []
        for n, merge in enumerate(MERGES):
            labels = [[marks[n] for marks in leaves] for leaves in by_device]
            found = None
            if any(x is not None for leaves in labels for x in leaves):
                place = self._device, ledger.partitions, ledger.module.attributes
                found = exchanged(op, arrays, labels, *place, merge)
            if found is None or [x.shape if x is not None else () for x in found] != sizes:
                found = [as_one([x for leaves in by_device for x in leaves])[n]] * len(sizes)
            fields.append(found)
        return [Marks(*leaf) for leaf in zip(*fields, strict=True)]

    def _decided(self, step: Step, op: Op, x: Array, leaf: int, marks: Marks) -> Marks:
        """An integer or a pred cannot show that it came from a NaN, so it gets a decision."""
        if marks.origin is None or moved_count(op) or op.opcode in ("sort", "topk"):
            return Marks(decision=marks.decision)
        is_test = op.opcode in ("is-finite", "custom-call") or op.reads_bits
        is_test |= op.opcode == "compare" and len(set(step.operands)) == 1
        kind, least = (Kind.TESTED, Kind.INF) if is_test else (Kind.DECIDED, Kind.FILL)
        is_new = np.broadcast_to(marks.origin >= least.least, x.shape)
        made = self._made(kind, is_new, leaf, UNMARKED, marks.origin).origin
        return Marks(decision=merged(np.maximum, marks.decision, made))

    def _unguarded(self, op: Op, arrays: Sequence[Array], decision: Labels) -> Labels:
        """The decisions that a float keeps. A select that threw a NaN away was there for that."""
        if decision is None or op.opcode != "select":
            return _at_least(decision)
        other = native(np.where(arrays[0], arrays[2], arrays[1]))
        return _at_least(np.where(np.isnan(other), NONE, decision))

    def _classified(
        self,
        op: Op,
        arrays: Sequence[Array],
        given: Sequence[Marks],
        x: Array,
        leaf: int,
        marks: Marks,
        sizes: Sequence[tuple[int, ...]],
    ) -> Marks:
        """Tells the elements that an op made non-finite from those that it handed on."""
        decision = self._unguarded(op, arrays, marks.decision)
        if moved_count(op) == 1 and not self._is_dynamic:
            return marks._replace(decision=decision)
        is_nan, is_inf = _nan_and_inf(x)
        origin = np.broadcast_to(NONE if marks.origin is None else marks.origin, x.shape)
        if (is_mixed := is_inf & (origin >= Kind.FILL.least)).any():
            infs = [_only_infinities(operand) for operand in given]
            origin = np.where(
                is_mixed, _or_none(_propagated(op, arrays, infs, sizes)[leaf][0]), origin
            )
        parent = origin
        is_fill = is_nan & (origin >= Kind.FILL.least) & (origin < Kind.TIMES_ZERO.least)
        if op.opcode == "select" and is_fill.any():
            # A library answers a NaN that it finds with one of its own.
            other = np.where(arrays[0], _or_none(given[2].origin), _or_none(given[1].origin))
            found = np.where(other >= Kind.TIMES_ZERO.least, other, _or_none(given[0].decision))
            parent = np.where(is_fill & (found > 0), found, parent)
        elif op.reads_bits and marks.decision is not None:
            parent = np.where(origin > 0, origin, marks.decision)
        new_nan = is_nan & (origin < Kind.TIMES_ZERO.least)
        if moved_count(op) == 1 or op.opcode == "convert":
            new_nan &= ~is_fill
        new_inf = is_inf & (origin < (Kind.INF if _is_sum(op) else Kind.MASK).least)

        is_bad = is_nan | is_inf
        sites = None if marks.sites is None else np.where(is_bad, marks.sites, NONE)
        found_marks = Marks(np.where(is_bad, origin, NONE), sites, decision)
        if (is_zeroed := _times_zero(op, arrays, origin >= Kind.NAN.least)) is not None:
            found_marks = self._made(Kind.TIMES_ZERO, is_zeroed & is_nan, leaf, found_marks, parent)
        shown = arrays if isinstance(op, Pointwise) else ()
        found_marks = self._made(Kind.INF, new_inf, leaf, found_marks, parent, shown)
        found_marks = self._made(Kind.NAN, new_nan, leaf, found_marks, parent, shown)
        if is_nan.any() and (latest := _or_none(found_marks.origin).max()) >= Kind.TIMES_ZERO.least:
            self._ledger.latest_nan = int(latest)
        return found_marks

    def _made(
        self,
        kind: Kind,
        is_new: Array,
        leaf: int,
        marks: Marks,
        parent: Labels,
        shown: Sequence[Array] = (),
    ) -> Marks:
        """The marks, with the running instruction as the origin of the new elements."""
        if not (count := int(np.count_nonzero(is_new))):
            return marks
        is_new = np.asarray(is_new)
        position, origins = self._position, self._ledger.origins
        site = self._ledger.site(kind, self._place, position.calls)
        run = position.runs[id(self._place[1])]
        when = self._device, position.step, run, position.loops
        parents = parents_of(is_new, parent)
        origin = Origin(site, origins.next_start, *when, leaf, is_new.shape, count, parents)
        if site.first is None:
            site.first = Link(origin, int(is_new.argmax()))
            at = site.first.coordinates
            values = [number(native(np.asarray(x[at] if x.ndim else x)).item()) for x in shown]
            site.call = f"{self._place[1].opcode}({', '.join(values)})" if values else ""
        site.devices.add(self._device)
        first = site.first.origin
        site.times += (self._device, leaf) == (first.device, first.leaf)
        own = np.where(is_new, origins.add(origin, is_new), _or_none(marks.origin))
        bits = np.where(is_new, np.uint64(site.bit), NONE) if site.bit else None
        return Marks(own, merged(np.bitwise_or, marks.sites, bits), marks.decision)


def _propagated(
    op: Op, arrays: Sequence[Array], given: Sequence[Marks], sizes: Sequence[tuple[int, ...]]
) -> list[Marks]:
    fields = [
        propagated(op, arrays, [marks[n] for marks in given], sizes, merge)
        for n, merge in enumerate(MERGES)
    ]
    return [Marks(*leaf) for leaf in zip(*fields, strict=True)]


def _unsettled(op: Op, arrays: Sequence[Array], given: Sequence[Marks], marks: Marks) -> Marks:
    """The marks of an `and` or an `or`, except where an operand that no NaN decided settles it."""
    first, second = (
        (x == (op.opcode == "or")) & (_or_none(own.decision) < Kind.DECIDED.least)
        for x, own in zip(arrays, given, strict=True)
    )
    decision = _or_none(marks.decision)
    return Marks(
        decision=np.where((first | second) & (decision >= Kind.DECIDED.least), NONE, decision)
    )


def _times_zero(op: Op, arrays: Sequence[Array], is_handed_on: Array) -> Array | None:
    """The elements that would be numbers, if 0 times NaN were 0."""
    is_product = isinstance(op, Contraction) and op.opcode == "dot" and len(arrays) == 2
    if not (is_product or op.opcode in ("multiply", "divide")) or not is_handed_on.any():
        return None
    x, y = map(native, arrays)
    if isinstance(op, Pointwise):
        return np.asarray(is_handed_on & ((x == 0) | ((y == 0) & (op.opcode == "multiply"))))
    assert isinstance(op, Contraction)
    pairs = (np.isnan(x), y != 0), (x != 0, np.isnan(y))
    terms = sum(op.product(a.astype(np.float32), b.astype(np.float32)) for a, b in pairs)
    return np.asarray(is_handed_on & (terms == 0))


def _is_sum(op: Op) -> bool:
    """Whether an op adds elements up, after which an infinity is a mask no longer."""
    is_total = isinstance(op, Reduce) and op.to_apply.binary_opcode == "add"
    return is_total or isinstance(op, Contraction | Convolution)


def _is_collective(instruction: Instruction) -> bool:
    definition = traits.traits_of(instruction)
    return issubclass(definition, Distributed) or instruction.opcode in traits.COLLECTIVES


def _unmarked(instruction: Instruction) -> list[Marks]:
    return [UNMARKED for _ in instruction.shape.leaves()]


def _only_infinities(marks: Marks) -> Marks:
    origin = marks.origin
    return Marks(None if origin is None else np.where(origin < Kind.FILL.least, origin, NONE))


def _only_where_not_finite(x: Array, marks: Marks) -> Marks:
    is_bad = ~np.isfinite(native(x))
    origin, sites = (np.where(is_bad, _or_none(y), NONE) for y in marks[:2])
    return Marks(origin, sites, marks.decision)


def _at_least(decision: Labels) -> Labels:
    """The decisions without the mere tests, which a program makes on purpose."""
    return None if decision is None else np.where(decision >= Kind.DECIDED.least, decision, NONE)


def _or_none(labels: Labels) -> Array:
    return np.asarray(NONE) if labels is None else labels


def _arrays_in(value: Any) -> list[Array]:
    if type(value) is np.ndarray:
        return [value]
    return [leaf for leaf in leaves_of(plain(value)) if leaf is not None]


def _is_float(x: Array) -> bool:
    return type_info(x.dtype).kind in ("float", "complex")


def _is_finite(x: Array) -> bool:
    return not _is_float(x) or bool(np.isfinite(distinct(x)[0]).all())


def _nan_and_inf(x: Array) -> tuple[Array, Array]:
    is_nan = np.asarray(np.isnan(x := native(x)))
    return is_nan, np.asarray(np.isinf(x) & ~is_nan)
