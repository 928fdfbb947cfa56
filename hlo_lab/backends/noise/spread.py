"""From one output's values in a few runs to how far apart two right answers may be."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, count

import numpy as np

from hlo_lab.backends.noise.formats import FORMATS, as_floats, quantum
from hlo_lab.values.dtypes import Array, element_type_of, widened
from hlo_lab.values.tolerance import Tolerance

FEWEST_SAMPLES = 3
"""With fewer, those that are missing count as no error. So a later one only widens the limits."""
_POOLED = 30
"""A few samples may understate an element's error by this much, but not below its neighbours'."""
_SELDOM = 4
"""Few elements are out by so many times the limit on the whole."""
_FITFUL = 1e-3
"""A run that moves an element by this share of its usual error has not moved it."""
_JUMPS = 4
"""A real flip may move an element so many times as far as the one that was tried."""
_ALONG = 6
"""A difference is put down to flips if this many times its part along them covers it."""
_COUNTS = 8
"""A count may move so many times as far as any in its output was seen to."""
_PEERS = 7
"""An element with more than 2 to this power times another's error is no neighbour of it."""
_PIECE = 2**20
"""A larger output is judged in pieces, since the temporaries take 200 bytes for each element."""
_USELESS = 4
"""Agreement proves nothing if so many times the noise is as large as the output."""


@dataclass(frozen=True, eq=False)
class Spread:
    """One output of one program, in each run of the measure."""

    exact: Array
    samples: Sequence[Array]
    """With errors at each op, and the exact run's decisions."""
    flipped: Sequence[Array]
    """With decisions flipped. A NaN in these means nothing: a guard was flipped on its own."""
    limited: Sequence[Array]
    """With overflows and flushed subnormals."""
    declared: Array | None
    """In the declared types."""
    element_type: str
    is_final: bool
    """Whether no more runs are to come."""
    is_adrift: bool
    """Whether noise decides how long a loop runs, so that a count may be any."""
    has_truncated: bool = False
    """Whether the second sample cut the factors of products short. That errs one way only."""
    is_amount: bool = False
    """Whether it has integers that count or measure, and so move by little."""

    def piece(self, part: slice) -> "Spread":
        """The same for some of the flattened elements. All runs must have the same sizes."""
        return replace(
            self,
            exact=_cut(self.exact, part),
            samples=[_cut(x, part) for x in self.samples],
            flipped=[_cut(x, part) for x in self.flipped],
            limited=[_cut(x, part) for x in self.limited],
            declared=None if self.declared is None else _cut(self.declared, part),
        )

    @cached_property
    def has_other_sizes(self) -> bool:
        """Whether rounding can change the output's real sizes."""
        return any(x.shape != self.exact.shape for x in self._runs)

    @cached_property
    def deviations(self) -> list[Array]:
        """Each sample's error, if that is random."""
        kept = (x for n, x in enumerate(self.samples) if not (self.has_truncated and n == 1))
        return list(map(self.deviation, kept))

    @cached_property
    def sigma(self) -> Array:
        """The root mean square of each element's error."""
        total = np.zeros(self.exact.shape)
        for deviation in self.deviations:
            total = np.hypot(total, np.abs(deviation))
        taken = len(self.deviations)
        if taken >= FEWEST_SAMPLES:
            return np.asarray(total / math.sqrt(taken))
        # Too few, if they stay so, may understate it further than the limits allow for.
        return total if self.is_final else np.asarray(total / math.sqrt(FEWEST_SAMPLES))

    @cached_property
    def jumps(self) -> list[Array]:
        """What flips and the range of the types did, in each run that tried them."""
        found = (self.deviation(x) for x in (*self.flipped, *self.limited))
        return [jump for jump in found if jump.any()]

    @cached_property
    def own_error(self) -> Array:
        """The error of the run in the declared types."""
        return np.zeros(()) if self.declared is None else self.deviation(self.declared)

    @cached_property
    def is_unstable(self) -> Array:
        """The elements that are NaN or infinite in one run and something else in another."""
        found = np.zeros(self.exact.shape, bool)
        declared = () if self.declared is None else (self.declared,)
        for run in map(widened, (*self.samples, *self.limited, *declared)):
            if run.shape == self.exact.shape:
                is_same = (run == self.exact) | (np.isnan(run) & np.isnan(self.exact))
                found |= ~is_same & ~(np.isfinite(run) & np.isfinite(self.exact))
        return found

    @property
    @np.errstate(all="ignore")
    def is_ill_conditioned(self) -> bool:
        """Whether the noise is about as large as the output."""
        if self.element_type not in FORMATS or not self.exact.size:
            return False
        if self.exact.size > _PIECE:
            return (
                not self.has_other_sizes and self.piece(_pieces(self.exact)[0]).is_ill_conditioned
            )
        seen = max(map(_rms, self.deviations), default=0.0)
        size = _rms(np.where(np.isfinite(self.exact), self.exact, 0))
        return _USELESS * seen > size or bool(self.is_unstable.mean() > 0.5)

    def deviation(self, run: Array) -> Array:
        """A run's distance from the exact one. It is 0 where either is not finite."""
        if run.shape != self.exact.shape:
            return np.zeros(self.exact.shape)
        return _finite(as_floats(run) - as_floats(self.exact))

    def touched(self) -> Array:
        """The elements that any run changed."""
        found = np.full(self.exact.shape, self.is_adrift and self.exact.size == 1)
        for run in self._runs:
            found |= run != self.exact if run.shape == self.exact.shape else True
        return found

    def furthest(self) -> float:
        """How far any run has moved any element."""
        return max(float(np.abs(self.deviation(x)).max(initial=0)) for x in self._runs)

    @property
    def _runs(self) -> list[Array]:
        declared = [] if self.declared is None else [self.declared]
        return [*self.samples, *self.flipped, *self.limited, *declared]


@np.errstate(all="ignore")
def noise_between(first: Array, second: Array, spreads: Sequence[Spread]) -> Array:
    """How far apart two answers may be at each element, if both are right.

    `spreads` has one for each program that gave them. Each element is allowed many times its usual
    error, since one among many is sometimes unlucky. If the difference as a whole is well above the
    usual error, that allowance is withdrawn.
    """
    if any(x.has_other_sizes or x.exact.shape != first.shape for x in spreads):
        return np.full(first.shape, np.inf)
    if first.dtype.kind in "biu" or "int" in first.dtype.name or not first.size:
        return _discrete_noise(first, second, spreads)
    if first.size <= _PIECE:
        return _float_noise(first, second, spreads, first.size)
    noise = np.empty(first.size)
    for part in _pieces(first):
        pieces = [spread.piece(part) for spread in spreads]
        noise[part] = _float_noise(_cut(first, part), _cut(second, part), pieces, first.size)
    return noise.reshape(first.shape)


def _pieces(x: Array) -> list[slice]:
    """Interleaved by a step that divides no dimension, so that each is like the whole."""
    step = next(n for n in count(-(-x.size // _PIECE)) if math.gcd(n, x.size) == 1)
    return [slice(start, None, step) for start in range(step)]


def _cut(x: Array, part: slice) -> Array:
    return x.reshape(-1)[part].copy() if x.flags.c_contiguous else x.flat[part]


def _float_noise(first: Array, second: Array, spreads: Sequence[Spread], elements: int) -> Array:
    """For a whole output, or for a piece of one that has so many `elements`."""
    a, b = as_floats(first), as_floats(second)
    bias = _truncation_in(_finite(b - a), spreads)
    difference = _finite(b - a) - bias
    last_place = np.maximum(
        *(_last_place(x, np.fmax(np.abs(a), np.abs(b))) for x in (first, second))
    )
    sigma = np.hypot(spreads[0].sigma, spreads[1].sigma) if len(spreads) > 1 else spreads[0].sigma
    own = np.maximum(sigma, 0.3 * last_place)
    typical = _rms(own)
    pooled = np.clip(_among_peers(own, typical), own, _POOLED * own)
    # What a ReLU or a clip held at its bound in every run may be just past it on a backend.
    pooled = np.where(sigma == 0, np.maximum(pooled, _rms(sigma)), pooled)
    for_jumps = sum(_JUMPS * np.abs(spread.own_error) for spread in spreads)
    smooth = last_place + (10 + 5 * math.log10(elements)) * pooled
    jumps = [np.abs(jump) for spread in spreads for jump in spread.jumps]
    if (is_beyond := np.abs(difference) > smooth + for_jumps).any():
        # If some elements move in only some runs, a few more have moved in none by chance.
        least = np.minimum.reduce([np.abs(x) for spread in spreads for x in spread.deviations])
        is_fitful = (least < _FITFUL * sigma) & (sigma > _POOLED * last_place)
        if np.count_nonzero(is_beyond) <= np.count_nonzero(is_fitful) - 4 * _FITFUL * first.size:
            for_jumps = for_jumps + is_beyond * _JUMPS * sigma[is_fitful].max()
    for jump in jumps:
        for_jumps = for_jumps + _JUMPS * np.clip(jump.max(), jump, _POOLED * jump)
    noise = smooth + for_jumps
    if jumps:
        # One flip may undo another, so a few elements that could jump have not.
        largest, others = np.maximum.reduce(jumps), np.abs(difference) > noise
        if 4 * np.count_nonzero(others) <= np.count_nonzero(largest > smooth):
            noise = np.where(others, noise + 2 * largest.max(), noise)

    unit = np.where(typical > 0, np.maximum(own, typical), 1)
    limit = 2.5 + 9 / math.sqrt(_degrees_of_freedom(spreads, unit))
    excess = np.maximum(np.abs(difference) - last_place, 0)
    energy, allowed = _energy(excess / unit), limit**2 * _energy(own / unit)
    if not (energy <= allowed or energy <= allowed + _along_jumps(first, second, spreads, unit)):
        noise = np.minimum(noise, last_place + limit * own)
    # The small elements of an output count for nothing in that sum.
    seldom = last_place + _SELDOM * limit * own + for_jumps
    if np.count_nonzero(np.abs(difference) > seldom) > 5 + first.size / 20:
        noise = np.minimum(noise, seldom)
    return _with_nonfinite(noise + np.abs(bias), a, b, spreads)


def _truncation_in(difference: Array, spreads: Sequence[Spread]) -> Array:
    """The part of a difference that one side's truncated factors would explain."""
    found = np.zeros(())
    for spread in spreads:
        if spread.has_truncated and (size := _rms(bias := spread.deviation(spread.samples[1]))):
            share = np.vdot(bias / size, (difference - found) / size).real / bias.size
            found = found + np.clip(share, -1, 1) * bias
    return found


def _among_peers(own: Array, typical: float) -> Array:
    """The usual error around each element. That of a mask of -1e9 says nothing of the rest."""
    if not 0 < typical < np.inf:
        return np.asarray(typical)
    shares = np.maximum(own / typical, 2.0**-400).reshape(-1)
    powers = np.frexp(shares)[1] + 400
    energies, counts = np.bincount(powers, shares**2).cumsum(), np.bincount(powers).cumsum()
    last = np.minimum(powers + _PEERS, counts.size - 1)
    return np.asarray(typical * np.sqrt(energies[last] / counts[last])).reshape(own.shape)


def _discrete_noise(first: Array, second: Array, spreads: Sequence[Spread]) -> Array:
    """An index or a count is exact, unless a decision in doubt reaches it."""
    touched = np.logical_or.reduce([spread.touched() for spread in spreads])
    others = (first != second) & ~touched
    # After a flip, as in sampled text, some elements come out as before by chance.
    if 4 * np.count_nonzero(others) <= np.count_nonzero(touched):
        touched = touched | others
    if all(spread.is_amount and not spread.is_adrift for spread in spreads):
        return np.where(touched, _COUNTS * sum(spread.furthest() for spread in spreads), 0.0)
    return np.where(touched, np.inf, 0.0)


def _with_nonfinite(noise: Array, a: Array, b: Array, spreads: Sequence[Spread]) -> Array:
    """Rounding may make or avoid a NaN. The side that has a number must still have a right one."""
    # To overflow where another program does not, as a naive softmax does, is a fault.
    is_unstable = np.logical_and.reduce([spread.is_unstable for spread in spreads])
    is_infinite = np.isinf(a) != np.isinf(b)
    if is_infinite.any() and all(spread.is_ill_conditioned for spread in spreads):
        # What is all noise may be exactly 0, and so have no logarithm or reciprocal.
        is_unstable = is_unstable | is_infinite
    if not is_unstable.any():
        return noise
    exact = as_floats(spreads[0].exact)
    is_near = ~(np.abs(_finite(np.where(np.isfinite(a), a, b) - exact)) > noise)
    is_unknown = ~np.isfinite(exact)
    for spread in spreads:
        is_unknown |= ~np.logical_or.reduce([np.isfinite(x) for x in spread.samples])
    is_special = ~(np.isfinite(a) & np.isfinite(b))
    return np.where(is_unstable & (is_unknown | (is_special & is_near)), np.inf, noise)


def _along_jumps(first: Array, second: Array, spreads: Sequence[Spread], unit: Array) -> float:
    """How much of the two sides' errors goes the way that flips or the declared types took.

    The flips of a backend are some of those that were tried, so its error has a large part along
    theirs. A fault has no reason to.
    """

    def along(error: Array, jump: Array) -> float:
        return abs(float(np.sum((error / unit * np.conj(jump / unit)).real)))

    total = 0.0
    for side, spread in ((first, spreads[0]), (second, spreads[-1])):
        error = spread.deviation(side)
        if spread.declared is not None and np.array_equal(error, spread.own_error):
            total += along(_finite(as_floats(second) - as_floats(first)), error)
        else:
            total += sum(along(error, jump) for jump in spread.jumps)
            total += min(along(error, spread.own_error), _energy(spread.own_error / unit) * 2)
    return _ALONG * total


def _degrees_of_freedom(spreads: Sequence[Spread], unit: Array) -> float:
    """How many independent errors make up the noise. The fewer, the less a few runs tell."""
    overlaps = []
    for spread in spreads:
        for first, second in combinations((x / unit for x in spread.deviations), 2):
            # What the two have in common, as where each value lies between two floats, drops out.
            u, v = first - second, first + second
            if size := _energy(u) * _energy(v):
                overlaps.append(abs(np.vdot(u, v)) ** 2 / size)
    return min(unit.size, 1 / max(float(np.mean(overlaps)), 1e-9)) if overlaps else unit.size


def _last_place(like: Array, sizes: Array) -> Array:
    """The step between neighbours in an array's type, and what flushing may lose."""
    if to := FORMATS.get(element_type_of(like.dtype)):
        least = to.tiny if to.flushes else to.tiny * to.ulp
        powers = np.where(sizes > 0, np.ldexp(0.5, np.frexp(_finite(sizes))[1]), 0)
        return np.asarray(powers * to.ulp + least)
    if step := quantum(like.dtype):
        return np.asarray(_finite(sizes) * step + Tolerance().of(element_type_of(like.dtype))[1])
    return np.zeros(())


def _finite(x: Array) -> Array:
    return np.where(np.isfinite(x), x, 0)


def _energy(x: Array) -> float:
    return float(np.vdot(x, x).real)


def _rms(x: Array) -> float:
    """Scaled first, since the squares of float64 can overflow and underflow."""
    largest = float(np.abs(x).max(initial=0))
    return largest * math.sqrt(_energy(x / largest) / x.size) if largest else 0.0
