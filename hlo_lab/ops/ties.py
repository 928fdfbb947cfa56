"""What a sort leaves open: the order of ties, and all of a row on which the comparator fails."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hlo_lab.ops.choices import Choice, Draw, Freedom, differs, epsilon, probes, with_nans
from hlo_lab.ops.decoding import Callee
from hlo_lab.ops.numerics import total_order, wide
from hlo_lab.ops.op import Machine
from hlo_lab.values.dtypes import Array

IsBefore = Callable[[Sequence[Array], Sequence[Array]], Array]
"""A comparator, on one array for each operand on either side."""

_NEAR = 32


def comparator(machine: Machine, callee: Callee) -> IsBefore:
    """A sort's computation as a function of arrays."""
    return lambda a, b: machine.map(callee, *(x for pair in zip(a, b, strict=True) for x in pair))[
        0
    ]


def is_strict_order(machine: Machine, callee: Callee) -> bool:
    """Whether a comparator is a strict weak order on probes, NaN among them."""
    is_before = comparator(machine, callee)
    a, b, c = (probes(callee.parameters[::2], seed, special=True) for seed in range(3))
    ab, bc, ac = is_before(a, b), is_before(b, c), is_before(a, c)
    return not (is_before(a, a) | (ab & is_before(b, a)) | (ac & ~ab & ~bc) | (ab & bc & ~ac)).any()


def ranks_nans_by_sign(machine: Machine, callee: Callee) -> bool:
    """Whether a comparator tells one NaN from another, on probes."""
    is_before = comparator(machine, callee)
    a, b = (probes(callee.parameters[::2], seed, special=True) for seed in range(2))
    return bool((is_before(a, b) != is_before([with_nans(x, -1) for x in a], b)).any())


def sort_choices(
    is_before: IsBefore, results: Sequence[Array], axis: int, draw: Draw, *, is_stable: bool
) -> Iterator[Choice]:
    """The choices of a sort along an axis, from its sorted results."""
    if not results[0].size or results[0].shape[axis] < 2:
        return
    rows = [np.moveaxis(result, axis, -1) for result in results]
    earlier, later = [x[..., :-1] for x in rows], [x[..., 1:] for x in rows]
    forward, backward = is_before(earlier, later), is_before(later, earlier)
    is_first = np.concatenate([np.ones_like(forward[..., :1]), forward != backward], -1)
    groups = np.cumsum(is_first).reshape(is_first.shape)
    is_broken = _is_broken(is_before, rows, groups)[..., None]

    def choice(kind: str, what: str, advice: str, groups: Array, is_open: Array) -> Choice:
        masks = [np.where(is_open & _is_mixed(row, groups), groups, 0) for row in rows]

        def permits(leaf: int, value: Array) -> Any:
            found = _holds_the_same(np.moveaxis(value, axis, -1), rows[leaf], groups)
            return np.moveaxis(found, -1, axis)

        return Choice(
            kind, what, advice, [np.moveaxis(x, -1, axis) for x in masks], permits=permits
        )

    if is_broken.any():
        whole = np.broadcast_to(groups[..., :1], groups.shape)
        what = "has a comparator that is no strict order on these keys, as LT is not among NaNs"
        advice = "Compare with type=TOTALORDER, or take the NaNs out first."
        yield choice("comparator", what, advice, whole, is_broken)
    # Even a stable sort keeps only the order of elements of which neither comes before the other.
    if not is_stable:
        what = "is not stable, so elements with equal keys may come in any order"
        advice = "Set is_stable=true, or break the ties in the comparator."
    elif (forward & backward).any():
        what = "has a comparator that holds for equal keys, so they may come in any order"
        advice = "Compare with LT or GT, and not with LE or GE."
    else:
        return
    found = choice("ties", what, advice, groups, ~is_broken)
    samples = [
        [np.moveaxis(row.reshape(-1)[order].reshape(row.shape), -1, axis) for row in rows]
        for order in _other_orders(groups)
    ]
    # Where the samples leave an open element as it is, they say nothing of what depends on it.
    is_covered = all(
        (_unlike(x, first) | _unlike(x, second) | (mask == 0)).all()
        or not differs(x, first).any()  # Only the two zeros trade places.
        for x, first, second, mask in zip(results, *samples, found.open, strict=True)
    )
    if is_covered and not is_broken.any():
        found = replace(found, freedom=Freedom.ORDER, other=samples[draw.sample])
    yield found


def _is_broken(is_before: IsBefore, rows: Sequence[Array], groups: Array) -> Array:
    """For each sorted row, whether some pair of its elements contradicts their places.

    A long row is checked at near and at doubling distances, and against the first of each group.
    """
    length = groups.shape[-1]
    places = np.broadcast_to(np.arange(length), groups.shape)
    far = (2**n for n in range(_NEAR.bit_length(), length.bit_length()))
    partners = [np.maximum(places - n, 0) for n in (*range(1, min(length, _NEAR + 1)), *far)]
    firsts = np.searchsorted(groups.reshape(-1), groups) % length
    is_broken = np.zeros(groups.shape[:-1], bool)
    for partner in (*partners, firsts):
        earlier = [np.take_along_axis(row, partner, -1) for row in rows]
        forward, backward = is_before(earlier, rows), is_before(rows, earlier)
        is_tied = np.take_along_axis(groups, partner, -1) == groups
        is_broken |= np.where(is_tied, forward != backward, backward | ~forward).any(-1)
    return is_broken


def _other_orders(groups: Array) -> list[Array]:
    """Two orders of the flat elements within their groups: turned by one place, and shuffled."""
    flat = groups.reshape(-1)
    places = np.arange(flat.size)
    turned = np.where(np.diff(flat, append=-1), np.searchsorted(flat, flat), places + 1)
    shuffled = np.lexsort((np.random.default_rng(0).random(flat.size), flat))
    # In a group of up to three, the two turns take each element to each place.
    return [turned, np.where(np.bincount(flat)[flat] <= 3, np.argsort(turned), shuffled)]


def _unlike(x: Array, y: Array) -> Array:
    """Where the values differ. Unlike in `differs`, so do the two zeros."""
    found = differs(x, y)
    return found if x.dtype.kind == "c" else found | ((total_order(x) != total_order(y)) & (x == y))


def _is_mixed(row: Array, groups: Array) -> Array:
    """For each element, whether its group holds more than one value."""
    flat, values = groups.reshape(-1), row.reshape(-1)
    is_unlike = _unlike(values, values[np.searchsorted(flat, flat)])
    return np.asarray(np.bincount(flat, is_unlike)[groups] > 0)


def _holds_the_same(x: Array, y: Array, groups: Array) -> Array:
    """For each element, whether its group has the same values in both arrays, but for rounding."""
    flat = groups.reshape(-1)
    a, b = (wide(z).reshape(-1) for z in (x, y))
    a, b = (z[np.lexsort((z.imag, z.real, flat))] for z in (a, b))
    slack = np.sqrt(epsilon(x.dtype)) * np.abs(b[np.isfinite(b)] * 1.0).max(initial=0)
    return np.asarray(np.bincount(flat, differs(a, b, slack))[groups] == 0)
