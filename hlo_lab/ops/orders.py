"""Whether a fold depends on its order, or on how often its initial value goes in."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from hlo_lab.ops.choices import Choice, Permits, differs, epsilon, probes
from hlo_lab.ops.decoding import Callee
from hlo_lab.ops.numerics import converted, wide
from hlo_lab.ops.op import Machine
from hlo_lab.values.dtypes import Array, float_info

_IN_ANY_ORDER = ("add", "multiply", "maximum", "minimum", "and", "or", "xor")
_REDUCER_ADVICE = (
    "Use a computation that is associative and commutative. For an argmax, let the lower index "
    "win a tie."
)
_START_ADVICE = (
    "Start from the identity, such as 0 for a sum or -inf for a maximum, and apply the value to "
    "the result afterwards."
)


def depends_on_order(machine: Machine, callee: Callee) -> bool:
    """Whether a reducer fails to be associative and commutative, beyond rounding, on probes."""
    if callee.binary_opcode in _IN_ANY_ORDER:
        return False
    shapes = callee.parameters[: len(callee.parameters) // 2]
    a, b, c = (probes(shapes, seed) for seed in range(3))
    both, swapped = machine.map(callee, *a, *b), machine.map(callee, *b, *a)
    left = machine.map(callee, *both, *c)
    right = machine.map(callee, *a, *machine.map(callee, *b, *c))
    scales = [1.0] * len(both)
    return any(map(np.any, apart(both, [swapped], scales) + apart(left, [right], scales)))


def may_be_no_identity(machine: Machine, callee: Callee, starts: Sequence[Array | None]) -> bool:
    """Whether initial values are not known to be an identity. None is one that is no constant."""
    known = [start for start in starts if start is not None]
    if len(known) < len(starts):
        return True
    if callee.binary_opcode in ("maximum", "minimum") and epsilon(known[0].dtype):
        # PyTorch starts from the last finite value, which is as good as the infinity.
        far = wide(known[0]).real * (1 if callee.binary_opcode == "minimum" else -1)
        return not far >= float_info(known[0].dtype).max
    return not is_identity(machine, callee, known, probes(callee.parameters[: len(known)], 0))


def is_identity(
    machine: Machine, callee: Callee, starts: Sequence[Array], arrays: Sequence[Array]
) -> bool:
    """Whether folding these elements into the initial values gives the elements themselves."""
    pairs = zip(machine.map(callee, *starts, *arrays), arrays, strict=True)
    return not any(
        differs(new, converted(x, new.dtype), epsilon(new.dtype) * np.abs(wide(x))).any()
        for new, x in pairs
    )


def fold_choices(
    machine: Machine,
    callee: Callee,
    rows: Callable[[], Sequence[Array]],
    inputs: Sequence[Array],
    starts: Sequence[Array],
    results: Sequence[Array],
) -> Iterator[Choice]:
    """The choices of a fold. `rows` gives the inputs, with all that one result folds on the last
    axis."""
    is_ordered = depends_on_order(machine, callee)
    if not inputs[0].size or not (is_ordered or not is_identity(machine, callee, starts, inputs)):
        return
    arrays = rows()
    if not arrays[0].size:
        return
    scales = [np.abs(wide(row) * 1.0).max(-1) for row in arrays]
    without = _tree(machine, callee, arrays)
    masks = [np.zeros(result.shape, bool) for result in results]
    if is_ordered:
        shuffle = np.random.default_rng(0).permutation(arrays[0].shape[-1])
        trees = (
            _tree(machine, callee, [x[..., at] for x in arrays]) for at in (shuffle, np.s_[::-1])
        )
        others = [machine.map(callee, *starts, *tree) for tree in (without, *trees)]
        masks = apart(results, [*others, machine.map(callee, *without, *starts)], scales)
        yield order_choice(callee, masks)
    again = apart(results, [machine.map(callee, *starts, *results)], None)
    never = apart(machine.map(callee, *starts, *without), [without], None)
    if is_ordered:
        again = never = apart(results, [machine.map(callee, *starts, *results)], scales)

    def permits(leaf: int, value: Array) -> Any:
        """A sum has its initial value a whole number of times."""
        if is_ordered or callee.binary_opcode != "add" or value.dtype.kind == "c":
            return True
        start, gap = wide(starts[0]), wide(value) - wide(converted(results[0], value.dtype))
        if not (eps := epsilon(value.dtype)):
            return converted(gap, value.dtype) % start == 0 if value.itemsize > 2 else True
        slack = 4 * eps * np.sqrt(arrays[0].shape[-1]) * (np.abs(wide(value)) + scales[0])
        times = np.round(gap / start)
        return ~np.isfinite(times) | ((times >= -1) & (np.abs(gap - times * start) <= slack))

    masks = [(x | y) & ~done for x, y, done in zip(again, never, masks, strict=True)]
    yield start_choice(callee, masks, permits)


def order_choice(callee: Callee, masks: Sequence[Any]) -> Choice:
    """The choice of the order in which a reducer is applied."""
    what = f"may apply {callee.name} in any order, and on these values the order matters"
    return Choice("order", what, _REDUCER_ADVICE, masks)


def start_choice(callee: Callee, masks: Sequence[Any], permits: Permits | None = None) -> Choice:
    """The choice of how often an initial value is folded in."""
    what = (
        f"has an initial value that is not an identity of {callee.name}, and a backend may fold it "
        "in any number of times"
    )
    return Choice("initial-value", what, _START_ADVICE, masks, permits=permits)


def _tree(machine: Machine, callee: Callee, rows: Sequence[Array]) -> list[Array]:
    """Folds the last axis in pairs, with no initial value."""
    while (length := rows[0].shape[-1]) > 1:
        even = length - length % 2
        pairs = machine.map(callee, *(row[..., side:even:2] for side in (0, 1) for row in rows))
        rows = [
            np.concatenate([new, converted(row[..., even:], new.dtype)], -1)
            for new, row in zip(pairs, rows, strict=True)
        ]
    return [row[..., 0] for row in rows]


def apart(
    results: Sequence[Array], others: Sequence[Sequence[Array]], scales: Sequence[Any] | None
) -> list[Array]:
    """Where any of the others differs: at all, or with `scales` by more than rounding."""
    masks = []
    for leaf, result in enumerate(results):
        slack: Any = 0
        if scales is not None:
            size = np.maximum(np.abs(wide(result) * 1.0), np.nan_to_num(scales[leaf], posinf=0))
            slack = np.sqrt(epsilon(result.dtype)) * size
        found = (differs(result, converted(x[leaf], result.dtype), slack) for x in others)
        masks.append(np.asarray(np.any(list(found), 0)))
    return masks
