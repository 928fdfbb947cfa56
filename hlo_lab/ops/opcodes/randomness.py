"""Ops that give random numbers."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np

from hlo_lab.ir.attributes import Ints
from hlo_lab.ir.shapes import ArrayShape, Shape, TupleShape, kind_of
from hlo_lab.ops.choices import Choice, Draw, Freedom, Known, epsilon
from hlo_lab.ops.faults import Invalid, Undefined, Unsupported
from hlo_lab.ops.numerics import converted, elements_of, reinterpreted, type_info, wide
from hlo_lab.ops.op import Example, Family, Machine, Op, Work, define, elements
from hlo_lab.ops.phrases import amount
from hlo_lab.ops.rules import BITS, FLOAT, array, require_kind, require_shape, shown
from hlo_lab.values.dtypes import Array, dtype_of

# Threefry-2x32 and Philox-4x32, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".
#
# Each scrambles a counter with a key. The functions for XLA give 32-bit words, or pairs of them as
# 64-bit ones, in the order in which XLA lays them out, and say how many counters they used.


ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
PARITY = 0x1BD11BDA
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_WORD = 2**32


def threefry(key: Ints, a: Array, b: Array) -> tuple[Array, Array]:
    """Threefry-2x32: twenty rounds on two arrays of u32."""
    keys = [*key, key[0] ^ key[1] ^ PARITY]
    for round_number in range(21):
        if round_number % 4 == 0:
            n = round_number // 4
            a, b = a + np.uint32(keys[n % 3]), b + np.uint32((keys[(n + 1) % 3] + n) % _WORD)
        if round_number < 20:
            a, distance = a + b, ROTATIONS[round_number % 8]
            b = a ^ (b << np.uint32(distance) | b >> np.uint32(32 - distance))
    return a, b


def philox(key: Ints, words: list[Array]) -> list[Array]:
    """Philox-4x32: ten rounds on four arrays of u32."""
    for round_number in range(10):
        k0, k1 = (
            np.uint32((k + round_number * s) % _WORD) for k, s in zip(key, _KEY_STEPS, strict=True)
        )
        low0, high0 = _low_and_high(words[0].astype(np.uint64) * np.uint64(_MULTIPLIERS[0]))
        low1, high1 = _low_and_high(words[2].astype(np.uint64) * np.uint64(_MULTIPLIERS[1]))
        words = [high1 ^ words[1] ^ k0, low1, high0 ^ words[3] ^ k1, low0]
    return words


def threefry_bits(key: int, counter: int, sizes: Ints, is_wide: bool) -> tuple[Array, int]:
    """Threefry's words in XLA's order, and the number of 64-bit counters used."""

    def words(number: int) -> tuple[Array, Array]:
        counters = np.uint64(counter) + np.arange(number, dtype=np.uint64)
        return threefry(divmod(key, _WORD)[::-1], *_low_and_high(counters))

    if is_wide:
        return _joined(*words(math.prod(sizes))).reshape(sizes), math.prod(sizes)
    # The two words of a counter are neighbours along the first even dimension, or else the longest.
    full = sizes or (1,)
    axis = next((n for n, size in enumerate(full) if size % 2 == 0), full.index(max(full)))
    outer, pairs, inner = math.prod(full[:axis]), -(-full[axis] // 2), math.prod(full[axis + 1 :])
    used = outer * pairs * inner
    both = np.stack([word.reshape(outer, pairs, inner) for word in words(used)], 2)
    return both.reshape(outer, 2 * pairs, inner)[:, : full[axis]].reshape(sizes), used


def philox_bits(key: int, counter: int, sizes: Ints, is_wide: bool) -> tuple[Array, int]:
    """Philox's words in XLA's order, and the number of 128-bit counters used."""
    used = -(-math.prod(sizes) // (2 if is_wide else 4))
    top, bottom = map(np.uint64, divmod(counter, 2**64))
    low = bottom + np.arange(used, dtype=np.uint64)
    high = top + (low < bottom).astype(np.uint64)
    words = philox(divmod(key, _WORD)[::-1], [*_low_and_high(low), *_low_and_high(high)])
    columns = [_joined(*words[:2]), _joined(*words[2:])] if is_wide else words
    return np.stack(columns, 1).ravel()[: math.prod(sizes)].reshape(sizes), used


def _low_and_high(x: Array) -> tuple[Array, Array]:
    return x.astype(np.uint32), (x >> np.uint64(32)).astype(np.uint32)


def _joined(low: Array, high: Array) -> Array:
    return low.astype(np.uint64) | high.astype(np.uint64) << np.uint64(32)


# Where XLA's own counter starts on CPU.
_FIRST_STATE = 0x7012395
_MANY_DRAWS = 32
_SEEDED = (
    "Pass the random numbers in as an argument, or make them from a key with Threefry, as JAX does "
    "by default. To compare a model, turn its dropout off."
)


@define("rng", family=Family.OTHER)
class Rng(Op):
    """Random numbers: uniform from the first operand up to but not including the second, or normal
    with that mean and standard deviation. Each backend gives different ones."""

    distribution: Literal["rng_uniform", "rng_normal"]
    is_pure = False
    has_side_effect = True
    examples = (
        Example("s32[3] rng(low, high), distribution=rng_uniform", low=7, high=8, gives=[7, 7, 7]),
    )

    def infer(self, a: ArrayShape, b: ArrayShape) -> Shape:
        require_kind(a, FLOAT if self.distribution == "rng_normal" else (*BITS, *FLOAT))
        for operand in (a, b):
            require_shape(operand, array(a.element_type), "each operand")
        is_float = kind_of(a.element_type) == kind_of(self.result.element_type) == "float"
        return self.result if is_float else array(a.element_type, self.result.dimensions)

    def evaluate(self, machine: Machine, a: Array, b: Array) -> Array:
        sizes, low, high = self.result.dimensions, wide(a), wide(b)
        if self.distribution == "rng_normal":
            return np.asarray(low + high * machine.random.standard_normal(sizes))
        if low.dtype.kind == "b":
            return np.asarray(machine.random.integers(2, size=sizes) < int(low) + int(high))
        if low.dtype.kind != "f":
            top = max(int(high), int(low) + 1)
            return np.asarray(machine.random.integers(int(low), top, sizes, low.dtype))
        share = machine.random.random(sizes)
        exact = np.asarray(low * (1 - share) + high * share)
        rounded = wide(converted(exact, dtype_of(self.result.element_type)))
        # Rounding can reach the upper end, which is excluded.
        return np.where(rounded == high, low, rounded)

    def work(self) -> Work:
        return Work(0, elements(self.shape))

    def describe(self, a: str, b: str) -> str:
        how = f"evenly from {a} up to {b}"
        if self.distribution == "rng_normal":
            how = f"with the mean {a} and the standard deviation {b}"
        return f"Draws {amount(self.result, 'random number')}, {how}."

    def choices(
        self, machine: Machine, arrays: Sequence[Array], results: Sequence[Array], draw: Draw
    ) -> Iterator[Choice]:
        low, high = map(wide, arrays)

        def permits(leaf: int, value: Array) -> Any:
            if self.distribution == "rng_normal":
                return np.abs(wide(value) - low) <= 10 * np.abs(high) + epsilon(value.dtype) * abs(
                    low
                )
            # A narrow float may round up to the end.
            is_below = (wide(value) < high) | ((wide(value) == high) & (epsilon(value.dtype) > 0))
            return (high <= low) | ((low <= wide(value)) & is_below)

        what = "draws random numbers, and each backend draws its own"
        yield Choice("random", what, _SEEDED, [True], permits=permits)


@define("rng-bit-generator", family=Family.OTHER)
class RngBitGenerator(Op):
    """Random bits that follow from a state of a key and a counter, and the next state.

    `rng_three_fry` and `rng_philox` give the same bits everywhere. `rng_default` is up to the
    backend: here it is Philox, as on CPU.
    """

    algorithm: Literal["rng_default", "rng_three_fry", "rng_philox"]
    # With a key and a counter of 0, these are the published answers of the Random123 library.
    examples = (
        Example(
            "(u64[2], u32[2]) rng-bit-generator(state), algorithm=rng_three_fry",
            state=[0, 0],
            gives=([0, 1], [0x6B200159, 0x99BA4EFE]),
        ),
        Example(
            "(u64[3], u32[4]) rng-bit-generator(state), algorithm=rng_philox",
            state=[0, 0, 0],
            gives=([0, 1, 0], [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
        ),
    )

    def infer(self, state: Shape) -> Shape:
        if not isinstance(state, ArrayShape) or state.is_token:
            raise Undefined(f"needs an array as its state, but has {shown(state)}")
        if not isinstance(self.shape, TupleShape):
            return self.result
        parts = self.shape.elements
        if len(parts) != 2 or not isinstance(parts[1], ArrayShape) or parts[1].is_token:
            raise Invalid(f"gives a state and an array, but is declared {shown(self.shape)}")
        return TupleShape((state, parts[1]))

    def evaluate(self, state: Array) -> Any:
        *_, output = self.shape.leaves()
        dtype = dtype_of(output.element_type)
        if type_info(dtype).kind in ("pred", "complex"):
            raise Unsupported(f"gives {shown(output)}, for which XLA defines no random bits")
        if state.dtype.kind not in "iu" or state.nbytes not in (16, 24):
            found = shown(self.operands[0])
            raise Unsupported(f"has the state {found}, where XLA defines u64[2] and u64[3]")
        words = reinterpreted(state, np.dtype(np.uint64)).tolist()
        bits, words = self._generated(words, output.dimensions, type_info(dtype).bits == 64)
        narrow = converted(bits, dtype_of(f"u{min(type_info(dtype).bits, 64)}"))
        values = reinterpreted(narrow, dtype).reshape(output.dimensions)
        if not elements_of(self.shape):
            return values
        return reinterpreted(np.array(words, np.uint64), state.dtype).reshape(state.shape), values

    def _generated(
        self, state: list[int], sizes: tuple[int, ...], is_wide: bool
    ) -> tuple[Array, list[int]]:
        key, low, *rest = state
        if self.algorithm == "rng_three_fry":
            bits, used = threefry_bits(key, low, sizes, is_wide)
            return bits, [key, (low + used) % 2**64, *rest]
        # With a state of two words, the key is also the upper half of the counter.
        counter = low + ((rest or [key])[0] << 64)
        bits, used = philox_bits(key, counter, sizes, is_wide)
        return bits, [key, *_words(counter + used)][: len(state)]

    def work(self) -> Work:
        return Work(0, elements(self.shape))

    def describe(self, state: str) -> str:
        *_, bits = self.shape.leaves()
        return f"Makes {shown(bits)} of random bits from {state}, with {self.algorithm}."

    def may_choose(self, machine: Machine, known: Known) -> bool:
        return self.algorithm == "rng_default"

    def choices(
        self, machine: Machine, arrays: Sequence[Array], results: Sequence[Array], draw: Draw
    ) -> Iterator[Choice]:
        if self.algorithm == "rng_default":
            what = "has algorithm=rng_default, for which each backend takes a generator of its own"
            advice = (
                'Name the algorithm: rng_three_fry or rng_philox. In JAX use "threefry2x32" keys '
                'and not "rbg", and in TensorFlow pass alg="philox".'
            )
            # Few draws could agree by chance, and so could not show that the generator is the same.
            is_many = results[-1].size >= _MANY_DRAWS
            other = (
                [
                    *results[:-1],
                    draw.random.permutation(results[-1].ravel()).reshape(results[-1].shape),
                ]
                if is_many
                else ()
            )
            yield Choice("random", what, advice, [True] * len(results), Freedom.GENERATOR, other)


def _words(counter: int) -> list[int]:
    return [counter % 2**64, (counter >> 64) % 2**64]


@define("rng-get-and-update-state", family=Family.OTHER)
class RngGetAndUpdateState(Op):
    """Gives a 128-bit counter that the device keeps, and then adds `delta` to it. The compiler
    rewrites `rng` to this and a generator."""

    delta: int
    is_pure = False
    has_side_effect = True
    examples = (Example("u64[2] rng-get-and-update-state(), delta=4", gives=[_FIRST_STATE, 0]),)

    def infer(self) -> Shape:
        return array("u64", [2])

    def evaluate(self, machine: Machine) -> Array:
        # On CPU each instruction has a counter of its own.
        counter = machine.state.get(key := f"rng {id(self)}", _FIRST_STATE)
        machine.state[key] = counter + self.delta
        return np.array(_words(counter), np.uint64)

    def describe(self) -> str:
        return f"Gives the device's random counter, and then adds {self.delta:,} to it."

    def choices(
        self, machine: Machine, arrays: Sequence[Array], results: Sequence[Array], draw: Draw
    ) -> Iterator[Choice]:
        what = (
            "reads the device's random state, which each backend starts and advances in its own way"
        )
        yield Choice("random", what, _SEEDED, [True])
