"""What a factorisation leaves open: the signs of vectors, the basis of a space, and pivots."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hlo_lab.ops.choices import Choice, Draw, Freedom, Permits, epsilon
from hlo_lab.ops.numerics import wide
from hlo_lab.values.dtypes import Array

_SIGN_ADVICE = (
    "Fix the signs, as by making each vector's largest element positive, or compare a result that "
    "does not depend on them."
)
_BASIS_ADVICE = "Compare the projection onto the space, V Vᴴ, and not its vectors."
_FAILED_ADVICE = "Check the matrix first, or mask the result where the factorisation fails."


def resolution(values: Array) -> float:
    """The gap below which rounding hides whether eigenvalues or singular values differ."""
    largest = np.abs(wide(values)).max(initial=0)
    return float(4 * np.sqrt(len(values)) * epsilon(values.dtype) * largest)


def spaces_of(values: Array) -> Array:
    """Numbers the spaces of eigenvalues or singular values: those that repeat share a number."""
    gap, values = resolution(values), wide(values)
    if values.dtype.kind != "c":
        return np.cumsum(np.abs(np.diff(values, prepend=values[:1])) > gap)
    from scipy.sparse.csgraph import connected_components

    return np.asarray(connected_components(np.abs(values[:, None] - values) <= gap)[1])


def is_repeated(spaces: Array) -> Array:
    """For each vector, whether others share its space."""
    return np.asarray(np.bincount(spaces)[spaces] > 1)


def _shared(spaces: Array) -> Iterator[Array]:
    return (np.flatnonzero(spaces == n) for n in np.unique(spaces[is_repeated(spaces)]))


def turning(spaces: Array, dtype: np.dtype[Any], draw: Draw) -> Array:
    """A unitary matrix that takes columns to another basis of each of their spaces."""
    turn = np.diag(draw.phases(len(spaces), dtype))
    for members in _shared(spaces):
        rotation = np.linalg.qr(draw.random.standard_normal((len(members),) * 2))[0]
        rotation[:, 0] *= np.sign(np.linalg.det(rotation))
        turn[np.ix_(members, members)] = rotation * turn[members, members]
    return turn


def turning_towards(spaces: Array, vectors: Array, like: Array) -> Array:
    """The unitary matrix that takes columns, within their spaces, nearest to those of `like`."""
    vectors, like = wide(vectors), wide(like)
    turn = np.diag(phase_of((vectors.conj() * like).sum(0)))
    for members in _shared(spaces):
        left, _, right = np.linalg.svd(vectors[:, members].conj().T @ like[:, members])
        turn[np.ix_(members, members)] = left @ right
    return turn


def phase_of(x: Array) -> Array:
    """Each element over its magnitude, and 1 for what has none."""
    size = np.abs(x)
    has_size = np.isfinite(size) & (size > 0)
    return np.where(has_size, x / np.where(has_size, size, 1), 1)


def sign_choice(
    noun: str, masks: Sequence[Any], other: Sequence[Array], dtype: np.dtype[Any]
) -> Choice:
    """The choice of a sign or a phase for each vector."""
    what = f"gives each {noun} only up to its {'phase' if dtype.kind == 'c' else 'sign'}"
    return Choice("sign", what, _SIGN_ADVICE, masks, Freedom.BASIS | Freedom.PHASE, other)


def are_vectors_of(found: Array, vectors: Array, values: Array) -> Array:
    """Which columns are orthonormal, and lie in the same space as that column of `vectors`."""
    found, size = wide(found), vectors.shape[1]
    slack = np.sqrt(epsilon(values.dtype))
    values = np.pad(wide(values), (0, size - len(values)))
    parts = wide(vectors).conj().T @ found
    strays = np.abs(parts * (values[:, None] - values)).max(0, initial=0)
    is_unit = (np.abs(parts.conj().T @ parts - np.eye(size)) <= slack).all(0)
    return np.asarray(is_unit & (strays <= slack * np.abs(values).max(initial=0)))


def basis_choice(
    space: str, masks: Sequence[Any], other: Sequence[Array], permits: Permits | None = None
) -> Choice:
    """The choice of a basis for a space of several vectors."""
    what = f"may give any basis of {space}"
    return Choice("basis", what, _BASIS_ADVICE, masks, Freedom.BASIS, other, permits)


def order_choice(masks: Sequence[Any], other: Sequence[Array]) -> Choice:
    """The choice of an order for the eigenvalues of a general matrix."""
    what, advice = "may give the eigenvalues in any order", "Sort them, and their vectors alike."
    return Choice("eigenvalue-order", what, advice, masks, Freedom.BASIS | Freedom.ORDER, other)


def pivot_choice(masks: Sequence[Any], other: Sequence[Array]) -> Choice:
    """The choice between pivots of one size."""
    what = "has several pivots of one size, and may take any of them"
    advice = "Compare the product of the factors or the solution, and not the factors."
    return Choice("pivot", what, advice, masks, Freedom.BASIS, other)


def failure_choice(why: str, masks: Sequence[Any]) -> Choice:
    """What is left in the results of a factorisation that failed."""
    return Choice(
        "failure",
        f"has a matrix that is {why}, so its result may be anything",
        _FAILED_ADVICE,
        masks,
    )


def unwritten_choice(masks: Sequence[Any]) -> Choice:
    """What is in results that the call was not asked for, or uses as scratch space."""
    what = "has a result that is scratch space, and may hold anything"
    return Choice("scratch", what, "Do not use that result.", masks)


def householder(a: Array, signs: Array) -> tuple[Array, Array]:
    """LAPACK's form of a QR factorisation, in which R's diagonal has these signs."""
    a = np.array(wide(a))
    factors = np.zeros(len(signs), a.dtype)
    for n, sign in enumerate(signs):
        first, rest = a[n, n], np.linalg.norm(a[n + 1 :, n])
        pivot = sign * np.hypot(abs(first), rest)
        gap = first - pivot
        if first.real * sign > 0:  # The same, without cancellation.
            gap = first - first.real - (first.imag**2 + rest**2) / (first.real + pivot)
        if not gap:
            continue
        vector, factors[n] = np.concatenate(([1], a[n + 1 :, n] / gap)), -gap / pivot
        a[n:, n + 1 :] -= factors[n].conj() * np.outer(vector, vector.conj() @ a[n:, n + 1 :])
        a[n, n], a[n + 1 :, n] = pivot, vector[1:]
    return a, factors


def swaps_for(order: Array, steps: int) -> Array:
    """The row to swap in at each step, counted from 0, so that the rows come in this order."""
    rows, swaps = list(range(len(order))), []
    for step in range(steps):
        swaps.append(place := rows.index(order[step], step))
        rows[step], rows[place] = rows[place], rows[step]
    return np.array(swaps)
