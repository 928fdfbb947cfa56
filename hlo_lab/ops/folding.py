"""Folds arrays with a computation of scalars."""

import math
from collections.abc import Sequence

import numpy as np

from hlo_lab.ops.decoding import Callee
from hlo_lab.ops.numerics import converted_to, native, type_info, wide, wide_type
from hlo_lab.ops.op import Machine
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


def in_types_of(callee: Callee, arrays: Sequence[Array]) -> list[Array]:
    """Converts each array to the type of the reducer's matching result."""
    pairs = zip(arrays, callee.result.leaves(), strict=True)
    return [converted_to(array, leaf.element_type) for array, leaf in pairs]


def fold(
    machine: Machine, callee: Callee, arrays: Sequence[Array], starts: Sequence[Array], rank: int
) -> list[Array]:
    """Folds away the last `rank` axes. Sums and products are accumulated in 64 bits."""
    starts = in_types_of(callee, starts)
    kept = arrays[0].shape[: arrays[0].ndim - rank]
    length = math.prod(arrays[0].shape[len(kept) :])
    if not length:
        return [np.broadcast_to(start, kept) for start in starts]
    if (ufunc := _UFUNCS.get(callee.binary_opcode)) is not None:
        return [_fold_natively(machine, ufunc, arrays[0], starts[0], rank)]

    require_memory(sum(3 * array.size * array.itemsize for array in arrays), "a reduction")
    rows = in_types_of(callee, [array.reshape(*kept, length) for array in arrays])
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
    results = [array.flatten() for array in in_types_of(callee, arrays)]
    values = in_types_of(callee, values)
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


def _rounds(places: Array) -> list[Array]:
    """Splits the updates, in order, into rounds within which no place repeats."""
    order = np.argsort(places, kind="stable")
    ranked = places[order]
    repeats = np.arange(len(places)) - np.searchsorted(ranked, ranked)
    by_round = order[np.argsort(repeats, kind="stable")]
    return np.split(by_round, np.cumsum(np.bincount(repeats)))[:-1]
