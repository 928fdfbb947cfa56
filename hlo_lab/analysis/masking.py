"""Proves that padding which an instruction reads reaches no result, whatever the real sizes are.

It runs the module on what is `Known` of each array. What it does not understand spreads padding,
so a proof can be missed but is never wrong.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from hlo_lab.analysis.dataflow import Budget, Exhausted, holds_exactly, small_constant
from hlo_lab.analysis.dynamic_dimensions import (
    forwarded_leaves,
    has_dynamic_dimension_rule,
    makes_static,
)
from hlo_lab.analysis.linear import Linear, Symbol, variable
from hlo_lab.analysis.mask_rules import transferred
from hlo_lab.analysis.masks import (
    Facts,
    Known,
    Mask,
    Reader,
    Taint,
    arithmetic,
    constant,
    outside,
)
from hlo_lab.analysis.uses import Uses
from hlo_lab.ir.module import Computation, Instruction
from hlo_lab.ir.shapes import UNBOUNDED, ArrayShape, Shape, kind_of
from hlo_lab.ir.tuple_tree import flatten, unflatten
from hlo_lab.ops import traits
from hlo_lab.ops.dynamic_dimensions import DynamicDimensions, Size, varies
from hlo_lab.ops.op import Family, Op
from hlo_lab.ops.opcodes.control import Call, Conditional, Fusion, While
from hlo_lab.values.dtypes import integer_range

_MOST_REGIONS = 64


def masked(
    uses: Uses, reads: Collection[Reader], static: Collection[Reader], sorts: Collection[Reader]
) -> set[Reader]:
    """Those of these instructions whose padding surely reaches no output and no effect.

    `reads` take an operand at its bound. `static` declare a result static that has a real size.
    `sorts` leave a static operand unsorted past the real size.
    """
    proof, entry = _Proof(uses, reads, static, sorts), uses.module.entry
    try:
        proof.escape(proof.call(entry, [_unknown(x.shape) for x in entry.parameters]))
    except (Exhausted, RecursionError):
        return set()
    return proof.followed - proof.escaped


def _unknown(shape: Shape, taint: Taint = frozenset()) -> Any:
    """Any value of a shape, whose every element may have this taint."""
    leaves = (
        _named(Known(tuple(_any_size(leaf, n) for n in range(leaf.rank)), taint), leaf)
        for leaf in shape.leaves()
    )
    return unflatten(shape, leaves)


def _any_size(shape: ArrayShape, axis: int, is_dynamic: bool = False) -> Linear | None:
    if not (is_dynamic or axis in shape.dynamic):
        return None
    bound = shape.dimensions[axis]
    return variable(Symbol(0, 2**31 if bound == UNBOUNDED else bound))


def _named(known: Known, shape: ArrayShape) -> Known:
    """Drops a value that its type cannot hold, and gives a lone integer a symbol if it has none."""
    kind, value = shape.element_type, known.value
    if value:
        ends = value.lowest(shape.dimensions), value.highest(shape.dimensions)
        value = value if all(holds_exactly(kind, end) for end in ends) else None
    is_lone = shape.element_count == 1 and not known.mask
    if not value and is_lone and kind_of(kind) in ("signed", "unsigned"):
        value = variable(Symbol(*integer_range(kind)))
    # A narrow type may lack 0 or 1.
    mask = known.mask if kind == "pred" or holds_exactly(kind, 1) else None
    return replace(known, value=value, mask=mask)


def _everywhere(value: Any) -> Taint:
    return frozenset((reader, Linear()) for leaf in flatten(value) for reader, _ in leaf.taint)


class _Proof:
    """One abstract run. A value is a `Known`, or a tuple of values."""

    def __init__(
        self,
        uses: Uses,
        reads: Collection[Reader],
        static: Collection[Reader],
        sorts: Collection[Reader],
    ) -> None:
        self._uses, self._reads, self._static, self._sorts = uses, reads, static, sorts
        self._budget = Budget()
        self._facts: Facts = frozenset()
        """What the enclosing branches and loop conditions promise."""
        self._narrowed: list[tuple[Symbol, int, int]] = []
        self.followed: set[Reader] = set()
        self.escaped: set[Reader] = set()

    def escape(self, value: Any) -> None:
        """Gives up on the padding that is in a value."""
        self.escaped.update(reader for reader, _ in _everywhere(value))

    def call(self, owner: Computation, arguments: Sequence[Any]) -> Any:
        """The result of a computation."""
        values: dict[str, Any] = {}
        for instruction, use in zip(owner.instructions, self._uses.of[owner.name], strict=True):
            self._budget.spend()
            if instruction.opcode == "parameter":
                values[instruction.name] = arguments[int(instruction.literal)]
            else:
                operands = [values[name] for name in instruction.operands]
                values[instruction.name] = self._result(owner, instruction, use.op, operands)
        return values[owner.root_name]

    def _result(
        self, owner: Computation, instruction: Instruction, op: Op | None, operands: list[Any]
    ) -> Any:
        if isinstance(op, Call | Fusion):
            return self.call(
                (op.to_apply if isinstance(op, Call) else op.calls).computation, operands
            )
        if isinstance(op, Conditional):
            return self._conditional(op, *operands)
        if isinstance(op, While):
            return self._loop(op, *operands)
        is_lost = instruction.opcode in traits.COLLECTIVES | traits.ASYNC_STARTS
        if is_lost or traits.has_side_effect(instruction):
            self.escape(tuple(operands))
        if op and (leaves := forwarded_leaves(op, operands)) is not None:
            return unflatten(op.shape, leaves)
        if op and not operands and op.opcode in ("iota", "constant"):
            return _generated(owner, instruction, op)
        if op and has_dynamic_dimension_rule(op) and not op.finds_sizes:
            return self._applied(owner, instruction, op, operands)
        # It has no rule for sizes, so it may read any padding, and the result may have any.
        return _unknown(instruction.shape, _everywhere(tuple(operands)))

    @contextmanager
    def _assuming(self, facts: Facts) -> Iterator[None]:
        """Runs code that a run may skip, so what is learnt in it holds only there."""
        outer, known = self._facts, len(self._narrowed)
        self._facts |= facts
        yield
        self._facts = outer
        while len(self._narrowed) > known:
            symbol, low, high = self._narrowed.pop()
            symbol.low, symbol.high = low, high

    def _conditional(self, op: Conditional, index: Known, *arguments: Any) -> Any:
        self.escape(index)
        is_pred = op.operands[0].element_type == "pred"
        results = []
        for number, (branch, argument) in enumerate(zip(op.branches, arguments, strict=True)):
            facts = (index.mask or Mask())[1 - number] if is_pred else frozenset()
            with self._assuming(facts):
                found = flatten(self.call(branch.computation, [argument]))
                pairs = zip(found, op.shape.leaves(), strict=True)
                results.append([replace(x, taint=outside(x.taint, facts, y)) for x, y in pairs])
        joined = map(_either, op.shape.leaves(), *results)
        return unflatten(op.shape, joined)

    def _loop(self, op: While, first: Any) -> Any:
        """Widens the state until one more iteration tells nothing new."""
        shapes, state = list(op.shape.leaves()), list(flatten(first))
        invariant = {symbol for leaf in state for symbol in _symbols(leaf)}
        widened: set[int] = set()
        while True:
            given = unflatten(op.shape, state)
            test = self.call(op.condition.computation, [given])
            self.escape(test)
            with self._assuming((test.mask or Mask()).if_one):
                after = list(flatten(self.call(op.body.computation, [given])))
            changed = [
                n
                for n, (old, new) in enumerate(zip(state, after, strict=True))
                if old != new and not (n in widened and _covers(old, new, invariant))
            ]
            if not changed:
                return given
            for n in changed:
                wider = _either(shapes[n], state[n], after[n])
                # Any other symbol is another number in the next iteration.
                stays = all(where.symbols <= invariant for _, where in wider.taint)
                taint = wider.taint if stays and n not in widened else _everywhere(wider)
                state[n] = _named(Known(wider.sizes, taint), shapes[n])
            widened.update(changed)

    def _applied(
        self, owner: Computation, instruction: Instruction, op: Op, operands: list[Known]
    ) -> Any:
        here = owner.name, instruction.name
        shapes = [
            replace(shape, dynamic=tuple(n for n, size in enumerate(x.sizes) if size))
            for shape, x in zip(op.operands, operands, strict=True)
        ]
        rule = op.dynamic_dimensions(*shapes)
        real, unequal = _real_sizes(rule, shapes, operands)
        is_elementwise = op.family is Family.ELEMENTWISE
        for number, (x, shape) in enumerate(zip(operands, shapes, strict=True)):
            axes = rule.operand(number, shape.rank)
            if here in self._reads:
                x = self._padded(here, x, [n for n in shape.dynamic if axes[n] is None])
            elif here in self._static and is_elementwise:
                x = self._padded(here, x, shape.dynamic)
            if any(axes[n] in unequal for n in shape.dynamic):  # One element may be repeated.
                x = replace(x.moved({}, shape), sizes=x.sizes)
            operands[number] = x
        operands = _real_parts(op, rule, operands, real)
        if op.sets_sizes or op.opcode == "custom-call":
            self.escape(tuple(operands[1:]))

        results = []
        for number, leaf in enumerate(op.shape.leaves()):
            found = transferred(op, rule, number, operands)
            sizes = [
                self._size(size, real, operands, leaf, axis)
                if size and varies(size, rule.varying(shapes))
                else None
                for axis, size in enumerate(rule.result(number, leaf.rank))
            ]
            if makes_static(owner, instruction):
                sizes[instruction.attributes.integer("dimensions") or 0] = None
            found = replace(found, sizes=tuple(sizes))
            if here in self._static and not is_elementwise:
                found = self._padded(here, found, range(leaf.rank))
            if here in self._sorts:
                for x in operands:
                    unsorted = self._padded(here, Known(x.sizes), range(leaf.rank)).taint
                    found = replace(found, taint=found.taint | unsorted)
            inside = [x - variable(n) - 1 for n, x in enumerate(sizes) if x and n in leaf.dynamic]
            taint = outside(found.taint, [*inside, *self._facts], leaf)
            found = replace(
                found, taint=taint if len(taint) < _MOST_REGIONS else _everywhere(found)
            )
            results.append(_named(found, leaf))
        return unflatten(op.shape, results)

    def _padded(self, reader: Reader, x: Known, axes: Collection[int]) -> Known:
        """The array with the reader's taint on its padding, of which nothing else is known."""
        regions = {(reader, variable(n) - size) for n in axes if (size := x.sizes[n])}
        if not regions:
            return x
        self.followed.add(reader)
        return Known(x.sizes, x.taint | regions)

    def _size(
        self,
        size: Size,
        real: Mapping[Size, Linear],
        operands: Sequence[Known],
        leaf: ArrayShape,
        axis: int,
    ) -> Linear | None:
        def measure(term: Size | int) -> Linear | None:
            if isinstance(term, int):
                return Linear(term)
            return operands[term.terms[0]].value if term.kind == "value" else real[term]

        found, bound = size.fold(measure, arithmetic), leaf.dimensions[axis]
        for symbol in found.symbols if found and bound != UNBOUNDED else ():
            # A run that gets past here has a size within the bound.
            if found == variable(symbol):
                self._narrowed.append((symbol, symbol.low, symbol.high))
                symbol.low, symbol.high = max(symbol.low, 0), min(symbol.high, bound)
        return found or _any_size(leaf, axis, is_dynamic=True)


def _generated(owner: Computation, instruction: Instruction, op: Op) -> Any:
    if not isinstance(op.shape, ArrayShape):
        return _unknown(op.shape)
    if op.opcode == "iota":
        known = Known(value=variable(op.attributes.integer("iota_dimension") or 0))
    else:
        array = small_constant(owner, instruction.name)
        known = Known() if array is None else constant(array)
    return _named(replace(known, sizes=(None,) * op.shape.rank), op.shape)


def _either(shape: ArrayShape, *cases: Known) -> Known:
    """What holds of an array that is one of these."""
    if len(set(cases)) == 1:
        return cases[0]
    sizes = (
        sizes[0] if len(set(sizes)) == 1 else _any_size(shape, axis, is_dynamic=True)
        for axis, sizes in enumerate(zip(*(x.sizes for x in cases), strict=True))
    )
    return _named(Known(tuple(sizes), frozenset().union(*(x.taint for x in cases))), shape)


def _symbols(x: Known) -> set[Symbol]:
    parts = (x.value, *x.sizes, *(where for _, where in x.taint))
    return {symbol for part in parts if part for symbol in part.symbols}


def _covers(state: Known, after: Known, invariant: set[Symbol]) -> bool:
    """Whether a part of a loop's state, of which only sizes and taint are assumed, still fits."""
    sizes = zip(state.sizes, after.sizes, strict=True)
    return all(old == new or (old and old.symbols - invariant) for old, new in sizes) and all(
        region in state.taint or (region[0], Linear()) in state.taint for region in after.taint
    )


def _real_sizes(
    rule: DynamicDimensions, shapes: Sequence[ArrayShape], operands: Sequence[Known]
) -> tuple[dict[Size, Linear], set[Size]]:
    """The size of each label, and the labels whose operands may differ in it."""
    real, unequal = {}, set()
    for label, members in rule.members(shapes).items():
        bound = min(shapes[n].dimensions[axis] for n, axis in members)
        sizes = {size for n, axis in members if (size := operands[n].sizes[axis])}
        if len(sizes) > 1:
            unequal.add(label)
            sizes = {variable(Symbol(0, 2**31 if bound == UNBOUNDED else bound))}
        real[label] = sizes.pop() if sizes else Linear(bound)
    return real, unequal


def _real_parts(
    op: Op, rule: DynamicDimensions, operands: Sequence[Known], real: Mapping[Size, Linear]
) -> list[Known]:
    """The operands without the taint that lies past a real size, where a shape declares one."""
    declared, parts = rule.varying(op.operands), []
    for number, (x, shape) in enumerate(zip(operands, op.operands, strict=True)):
        axes = enumerate(rule.operand(number, shape.rank))
        inside = [real[label] - variable(n) - 1 for n, label in axes if label and label in declared]
        # An elementwise op is judged by what its result declares.
        is_cut = op.family is not Family.ELEMENTWISE
        parts.append(replace(x, taint=outside(x.taint, inside, shape)) if is_cut else x)
    return parts
