"""Ops that fold many elements into one, and the folds with a reducer that `scatter` shares."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from hlo_lab.ir.attributes import Ints
from hlo_lab.ir.shapes import ArrayShape, Shape, TupleShape, kind_of
from hlo_lab.ir.wording import count
from hlo_lab.ops import orders
from hlo_lab.ops.choices import Choice, Draw, Known, differs
from hlo_lab.ops.decoding import Callee
from hlo_lab.ops.dynamic_dimensions import DynamicDimensions, labels
from hlo_lab.ops.faults import Invalid
from hlo_lab.ops.numerics import converted_to, native, type_info, wide, wide_type
from hlo_lab.ops.op import Example, Family, Machine, Op, Work, define, elements, first_elements
from hlo_lab.ops.phrases import amount, fold_of, series, sized, sliding
from hlo_lab.ops.rounding import Decides, Rounds
from hlo_lab.ops.rules import (
    PRED,
    array,
    one_or_tuple,
    others,
    require_axes,
    require_reducer,
    require_same_dimensions,
    require_shape,
    require_signature,
)
from hlo_lab.ops.windows import Span, Window, windows
from hlo_lab.values.dtypes import Array
from hlo_lab.values.memory import require_memory

_UFUNCS: dict[str | None, np.ufunc] = {
    "add": np.add,
    "multiply": np.multiply,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
# Up to this length a fold goes from left to right, as XLA's does on CPU. XLA promises no order.
_IN_ORDER = 256


def _in_types_of(callee: Callee, arrays: Sequence[Array]) -> list[Array]:
    """Converts each array to the type of the reducer's matching result."""
    pairs = zip(arrays, callee.result.leaves(), strict=True)
    return [converted_to(array, leaf.element_type) for array, leaf in pairs]


def _fold(
    machine: Machine, callee: Callee, arrays: Sequence[Array], starts: Sequence[Array], rank: int
) -> list[Array]:
    """Folds away the last `rank` axes. Sums and products are accumulated in 64 bits."""
    starts = _in_types_of(callee, starts)
    kept = arrays[0].shape[: arrays[0].ndim - rank]
    length = math.prod(arrays[0].shape[len(kept) :])
    if not length:
        return [np.broadcast_to(start, kept) for start in starts]
    if (ufunc := _UFUNCS.get(callee.binary_opcode)) is not None:
        return [_fold_natively(machine, ufunc, arrays[0], starts[0], rank)]

    require_memory(sum(3 * array.size * array.itemsize for array in arrays), "a reduction")
    rows = _in_types_of(callee, [array.reshape(*kept, length) for array in arrays])
    while (length := rows[0].shape[-1]) > _IN_ORDER:
        even = length - length % 2
        neighbours = [row[..., side:even:2] for side in (0, 1) for row in rows]
        joined = zip(machine.map(callee, *neighbours), rows, strict=True)
        rows = [np.concatenate([pairs, row[..., even:]], -1) for pairs, row in joined]
    totals = [np.broadcast_to(start, kept) for start in starts]
    for position in range(length):
        totals = machine.map(callee, *totals, *(row[..., position] for row in rows))
    return totals


def _fold_natively(machine: Machine, ufunc: np.ufunc, x: Array, start: Array, rank: int) -> Array:
    dtype = wide_type(x.dtype)
    axes = tuple(range(x.ndim - rank, x.ndim))
    if x.size > 2**26 and x.ndim > rank and len(x) > 1:
        # Overlapping windows can be far more elements than memory holds, and take long.
        parts = np.array_split(x, min(len(x), x.size >> 25))
        return np.concatenate([_fold_natively(machine, ufunc, p, start, rank) for p in parts])
    machine.tick()
    total = ufunc.reduce(native(x), axis=axes, dtype=dtype)
    result = np.asarray(ufunc(native(start).astype(dtype), total))
    is_extreme = ufunc in (np.maximum, np.minimum)
    if is_extreme and type_info(x.dtype).kind == "float" and (is_zero := result == 0).any():
        # NumPy takes either zero, and XLA ranks -0 below +0.
        best = 0.0 if ufunc is np.maximum else -0.0
        found = [(y == 0) & (np.signbit(y) == np.signbit(best)) for y in map(native, (x, start))]
        result = np.where(is_zero, np.where(found[0].any(axes) | found[1], best, -best), result)
    return result


def fold_at(
    machine: Machine,
    callee: Callee,
    arrays: Sequence[Array],
    places: Array,
    values: Sequence[Array],
) -> list[Array]:
    """Flat copies of the arrays, with each value folded in at its place, in order."""
    results = [array.flatten() for array in _in_types_of(callee, arrays)]
    values = _in_types_of(callee, values)
    if callee.binary_opcode in ("add", "multiply"):
        results = [wide(results[0])]
        _UFUNCS[callee.binary_opcode].at(results[0], places, wide(values[0]))
        return results
    for chosen in _rounds(places):
        old = [result[places[chosen]] for result in results]
        new = machine.map(callee, *old, *(value[chosen] for value in values))
        for result, part in zip(results, new, strict=True):
            result[places[chosen]] = part
    return results


def changed_by_order(
    machine: Machine,
    callee: Callee,
    arrays: Sequence[Array],
    places: Array,
    values: Sequence[Array],
    results: Sequence[Array],
) -> list[Array]:
    """Where the results of `fold_at` change if the values come in another order."""
    if not orders.depends_on_order(machine, callee):
        return [np.zeros(result.shape, bool) for result in results]
    random = np.random.default_rng(0)
    tried = [np.arange(len(places))[::-1], *(random.permutation(len(places)) for _ in range(3))]
    # The least and the greatest value of each place come last once.
    ranked = [np.argsort(wide(value), kind="stable") for value in values]
    tried += [order[::step] for order in ranked for step in (1, -1)]
    found = (fold_at(machine, callee, arrays, places[n], [x[n] for x in values]) for n in tried)
    shaped = [[x.reshape(results[0].shape) for x in leaves] for leaves in found]
    return orders.apart(results, shaped, [0] * len(results))


def _rounds(places: Array) -> list[Array]:
    """Splits the updates, in order, into rounds within which no place repeats."""
    order = np.argsort(places, kind="stable")
    ranked = places[order]
    repeats = np.arange(len(places)) - np.searchsorted(ranked, ranked)
    by_round = order[np.argsort(repeats, kind="stable")]
    return np.split(by_round, np.cumsum(np.bincount(repeats)))[:-1]


def _inputs_and_starts(operands: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any]]:
    return operands[: len(operands) // 2], operands[len(operands) // 2 :]


def _results(callee: Callee, declared: Shape, arrays: Sequence[ArrayShape]) -> Shape:
    """A lone result is in a tuple if the computation gives it in one."""
    if isinstance(callee.result, TupleShape) and not isinstance(declared, ArrayShape):
        return TupleShape(tuple(arrays))
    return one_or_tuple(arrays)


def _folded_types(callee: Callee, operands: Sequence[ArrayShape]) -> list[str]:
    if len(operands) % 2:
        found = count(len(operands), "operand")
        raise Invalid(f"needs arrays and one initial value for each, but has {found}")
    inputs, starts = _inputs_and_starts(operands)
    require_same_dimensions(*inputs)
    types = require_reducer(callee, [operand.element_type for operand in inputs])
    for start, kind in zip(starts, types, strict=True):
        require_shape(start, array(kind), "an initial value")
    return types


class _Fold(Op):
    """The base of reduce and reduce-window."""

    if TYPE_CHECKING:  # Each op declares it, in its own order of attributes.
        to_apply: Callee

    def _rows(self, inputs: Sequence[Array], starts: Sequence[Array]) -> list[Array]:
        """The inputs, with the axes of the result first and those that are folded after them."""
        raise NotImplementedError

    def may_choose(self, machine: Machine, known: Known) -> bool:
        _, starts = _inputs_and_starts([*map(known, range(len(self.operands)))])
        return orders.depends_on_order(machine, self.to_apply) or orders.may_be_no_identity(
            machine, self.to_apply, starts
        )

    def choices(
        self, machine: Machine, arrays: Sequence[Array], results: Sequence[Array], draw: Draw
    ) -> Iterator[Choice]:
        inputs, starts = (_in_types_of(self.to_apply, part) for part in _inputs_and_starts(arrays))

        def rows() -> list[Array]:
            views = self._rows(inputs, starts)
            require_memory(sum(24 * view.size for view in views), "a reduction")
            return [view.reshape(*results[0].shape, -1) for view in views]

        if results[0].size:
            yield from orders.fold_choices(machine, self.to_apply, rows, inputs, starts, results)


@define("reduce", family=Family.REDUCTION)
class Reduce(_Fold):
    """Folds away the listed dimensions, starting from an initial value, in no promised order.
    Several arrays can be folded together, which is how argmax is written."""

    dimensions: Ints
    to_apply: Callee
    rounds = Rounds.EACH_TERM
    examples = (
        Example(
            "f32[2] reduce(x, zero), dimensions={1}, to_apply=add_f32",
            x=[[1, 2, 3], [4, 5, 6]],
            zero=0,
            gives=[6, 15],
        ),
    )

    def infer(self, x: ArrayShape, y: ArrayShape, *rest: ArrayShape) -> Shape:
        types = _folded_types(self.to_apply, (x, y, *rest))
        require_axes(self.dimensions, x)
        sizes = [x.dimensions[axis] for axis in others(x.rank, self.dimensions)]
        return _results(self.to_apply, self.shape, [array(kind, sizes) for kind in types])

    def dynamic_dimensions(self, *operands: ArrayShape) -> DynamicDimensions:
        axes, many = labels(operands[0].rank), len(operands) // 2
        return DynamicDimensions(
            [axes] * many, [[axes[n] for n in others(len(axes), self.dimensions)]] * many
        )

    def evaluate(self, machine: Machine, *arrays: Array) -> Any:
        inputs, starts = _inputs_and_starts(arrays)
        moved = self._rows(inputs, starts)
        return tuple(_fold(machine, self.to_apply, moved, starts, len(self.dimensions)))

    def _rows(self, inputs: Sequence[Array], starts: Sequence[Array]) -> list[Array]:
        order = [*others(inputs[0].ndim, self.dimensions), *sorted(self.dimensions)]
        return [operand.transpose(order) for operand in inputs]

    def work(self) -> Work:
        folds = first_elements(self.operands[0]) - first_elements(self.shape)
        return Work(applies=[(self.to_apply, max(folds, 0))])

    def describe(self, *names: str) -> str:
        x, half = self.operands[0], len(names) // 2
        return (
            f"Takes {fold_of(self.to_apply)} of {series(names[:half])} over "
            f"{sized(self.dimensions, x)}, starting from {series(names[half:])}. Each element of "
            f"the result comes from {amount(x, 'element', self.dimensions)}."
        )


@define("reduce-window", family=Family.REDUCTION)
class ReduceWindow(_Fold):
    """Folds each position of a sliding window into one element, as pooling and running sums do.
    What the window's padding adds is the initial value."""

    to_apply: Callee
    window: Window = Window()
    rounds = Rounds.EACH_TERM
    examples = (
        Example(
            "f32[3] reduce-window(x, zero), window={size=2 pad=1_0}, to_apply=add_f32",
            x=[1, 2, 3],
            zero=0,
            gives=[1, 3, 5],
        ),
    )

    def infer(self, x: ArrayShape, y: ArrayShape, *rest: ArrayShape) -> Shape:
        types = _folded_types(self.to_apply, (x, y, *rest))
        sizes = self.window.counts(x.dimensions)
        return _results(self.to_apply, self.shape, [array(kind, sizes) for kind in types])

    def dynamic_dimensions(self, *operands: ArrayShape) -> DynamicDimensions:
        axes, many = labels(operands[0].rank), len(operands) // 2
        return DynamicDimensions(
            [axes] * many, [list(map(Span.real_count, self.window.spans, axes))] * many
        )

    def evaluate(self, machine: Machine, *arrays: Array) -> Any:
        inputs, starts = (_in_types_of(self.to_apply, part) for part in _inputs_and_starts(arrays))
        spans = self.window.spans
        views = self._rows(inputs, starts)
        if not any(any(span.edge) for span in spans) or _is_neutral(machine, self, inputs, starts):
            return tuple(_fold(machine, self.to_apply, views, starts, len(spans)))
        # XLA skips the padding, which shows where the initial value is not a neutral one.
        is_real = windows(np.ones(inputs[0].shape, bool), spans, False)
        totals = [np.broadcast_to(start, is_real.shape[: len(spans)]) for start in starts]
        for offset in np.ndindex(is_real.shape[len(spans) :]):
            new = machine.map(self.to_apply, *totals, *(view[..., *offset] for view in views))
            totals = [
                np.where(is_real[..., *offset], *pair) for pair in zip(new, totals, strict=True)
            ]
        return tuple(totals)

    def propagate_taint(self, arrays: Sequence[Array], taints: Sequence[Array]) -> Array:
        spans, (inputs, starts) = self.window.spans, _inputs_and_starts(taints)
        view = windows(np.asarray(np.bitwise_or.reduce(inputs)), spans, 0)
        inside = np.bitwise_or.reduce(view, tuple(range(len(spans), view.ndim)))
        return np.asarray(inside | np.bitwise_or.reduce(starts))

    def work(self) -> Work:
        folds = (self.window.volume - 1) * first_elements(self.shape)
        return Work(applies=[(self.to_apply, folds)])

    def describe(self, *names: str) -> str:
        half = len(names) // 2
        return (
            f"Slides over {series(names[:half])}: {sliding(self.window)}. At each position it "
            f"takes {fold_of(self.to_apply)}, starting from {series(names[half:])}."
        )

    def _rows(self, inputs: Sequence[Array], starts: Sequence[Array]) -> list[Array]:
        return [
            windows(x, self.window.spans, start) for x, start in zip(inputs, starts, strict=True)
        ]


def _is_neutral(
    machine: Machine, op: ReduceWindow, inputs: Sequence[Array], starts: Sequence[Array]
) -> bool:
    """Whether folding in the initial value a second time changes nothing."""
    again = machine.map(op.to_apply, *starts, *starts)
    return len(inputs) == 1 and again[0].tobytes() == starts[0].tobytes()


@define("select-and-scatter", family=Family.REDUCTION)
class SelectAndScatter(Op):
    """Picks one element in each window, and folds that window's source value into its place.
    It is the gradient of max pooling."""

    select: Callee
    scatter: Callee
    window: Window = Window()
    rounds = Rounds.ONCE
    decides = Decides.BY_STEPS
    examples = (
        Example(
            "f32[4] select-and-scatter(x, source, zero), window={size=2 stride=2}, "
            "select=ge_f32, scatter=add_f32",
            x=[1, 9, 7, 3],
            source=[10, 20],
            zero=0,
            gives=[0, 10, 20, 0],
        ),
    )

    def infer(self, x: ArrayShape, source: ArrayShape, start: ArrayShape) -> Shape:
        require_signature(self.select, [array(x.element_type)] * 2, PRED, "select")
        # XLA lets floats differ in precision.
        are_floats = kind_of(x.element_type) == kind_of(source.element_type) == "float"
        wanted = array((source if are_floats else x).element_type, self.window.counts(x.dimensions))
        require_shape(source, wanted, "its source, with one element for each window")
        (kind,) = require_reducer(self.scatter, [source.element_type], "scatter")
        require_shape(start, array(kind), "an initial value")
        return array(kind, x.dimensions)

    def dynamic_dimensions(
        self, x: ArrayShape, source: ArrayShape, start: ArrayShape
    ) -> DynamicDimensions:
        axes, own = labels(x.rank), labels(x.rank, "source")
        is_plain = [
            span == Span() and not (axis in source.dynamic and self.stays_static(x, axis))
            for axis, span in enumerate(self.window.spans)
        ]
        return DynamicDimensions(
            [axes, [axes[n] if is_plain[n] else own[n] for n in range(x.rank)]],
            [[axes[n] if is_plain[n] else axes[n].mixed() for n in range(x.rank)]],
        )

    def evaluate(self, machine: Machine, x: Array, source: Array, start: Array) -> Array:
        places, values = self._picked(machine, x, source)
        (result,) = fold_at(
            machine, self.scatter, [np.broadcast_to(start, x.size)], places, [values]
        )
        return result.reshape(x.shape)

    def _picked(self, machine: Machine, x: Array, source: Array) -> tuple[Array, Array]:
        """The flat place that each window picks, and the value that goes there."""
        views = windows(np.arange(x.size).reshape(x.shape), self.window.spans, -1)
        shared: Any = (*map(slice, map(min, source.shape, views.shape)), ...)
        views, source, flat = views[shared], source[shared], x.reshape(-1)
        best = np.full(source.shape, -1)
        for offset in np.ndindex(views.shape[x.ndim :]) if x.size else ():
            other = views[..., *offset]
            (stays,) = machine.map(self.select, np.asarray(flat[best]), np.asarray(flat[other]))
            best = np.where((other < 0) | (stays & (best >= 0)), best, other)
        return best[best >= 0], source[best >= 0]

    def work(self) -> Work:
        windows = elements(self.operands[1])
        return Work(
            applies=[(self.select, windows * (self.window.volume - 1)), (self.scatter, windows)]
        )

    def describe(self, x: str, source: str, start: str) -> str:
        return (
            f"Slides over {x}: {sliding(self.window)}. At each position {self.select.name} picks "
            f"one element, and that place gets {fold_of(self.scatter)} of {start} and the values "
            f"of {source} that pick it."
        )

    def may_choose(self, machine: Machine, known: Known) -> bool:
        return orders.depends_on_order(machine, self.scatter) or orders.may_be_no_identity(
            machine, self.scatter, [known(2)]
        )

    def choices(
        self, machine: Machine, arrays: Sequence[Array], results: Sequence[Array], draw: Draw
    ) -> Iterator[Choice]:
        x, source, start = arrays
        places, values = self._picked(machine, x, source)
        base = np.broadcast_to(start, x.shape)
        masks = changed_by_order(machine, self.scatter, [base], places, [values], results)
        yield orders.order_choice(self.scatter, masks)
        if not orders.is_identity(machine, self.scatter, [start], [values]):
            (again,) = machine.map(self.scatter, start, results[0])
            yield orders.start_choice(self.scatter, [differs(again, results[0]) & ~masks[0]])
