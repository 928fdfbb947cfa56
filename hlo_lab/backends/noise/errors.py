"""The rounding errors of one imagined backend: what it may rightly do to each op's exact result."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from hlo_lab.backends.noise.formats import (
    F32,
    Format,
    hashed,
    is_wide,
    parts,
    quantum,
    rounded,
    truncated,
)
from hlo_lab.backends.noise.widening import WideStep
from hlo_lab.backends.result import Run
from hlo_lab.ir.tuple_tree import flatten, map_values
from hlo_lab.ops import traits
from hlo_lab.ops.custom_calls.factors import CholeskyCall
from hlo_lab.ops.custom_calls.lapack import MatrixCall
from hlo_lab.ops.numerics import converted, wide
from hlo_lab.ops.op import Op, first_elements
from hlo_lab.ops.opcodes.indexing import Scatter
from hlo_lab.ops.opcodes.reduction import Reduce, ReduceWindow
from hlo_lab.ops.opcodes.solvers import Cholesky, Fft
from hlo_lab.ops.rounding import Rounds
from hlo_lab.values.dtypes import Array

Kernel = Callable[[Sequence[Any]], Any]
Memo = Callable[[Callable[[], list[Any]]], list[Any]]
"""Gives what a function gives, or what it gave at this place in an earlier run."""

_BF16, _TF32, _BF16_X3 = 7, 10, 15
_ALGORITHMS = (
    (re.compile(r"dot_(f32|f64)_|_x[69]\b|tf32_f32_x3"), F32.mantissa),
    (re.compile(r"_x3\b"), _BF16_X3),
    (re.compile(r"dot_(tf32|f16)_"), _TF32),
    (re.compile(r"dot_bf16_"), _BF16),
    (re.compile(r"highest"), F32.mantissa),
)
_BEFORE_TF32 = re.compile(r"\b(K80|M60|P4|P40|P100|V100S?|T4|GTX|RTX 20\d\d|Quadro|TITAN)\b")
_MOST_IN_A_ROW = 2**18
"""No backend adds more terms than this one after another, unless they are a scatter's."""
_TREE = 32
"""XLA's CPU backend splits each dimension of a sum into pieces of this length."""


@dataclass(frozen=True)
class Freedoms:
    """What the backends in question may do, beyond what all may."""

    product_bits: int = F32.mantissa
    """The mantissa that a product keeps of its f32 factors by default."""
    rounds_constants: bool = False
    """Whether a constant stands for a number that another program may have in another type."""
    crosses_edges: bool = False
    """Whether to try if rounding can take a value out of a function's domain. The NaN that this
    makes hides all else in its run, so it is for when a NaN or an infinity is to be explained."""

    @classmethod
    def of(cls, runs: Sequence[Run], **others: bool) -> "Freedoms":
        """Those of the devices that made these runs."""
        return cls(min(map(_product_bits, runs)), **others)


def _product_bits(run: Run) -> int:
    platform = run.details.get("platform", "")
    if platform == "tpu":
        return _BF16
    is_gpu = platform in ("gpu", "cuda", "rocm")
    has_tf32 = is_gpu and not _BEFORE_TF32.search(run.details.get("device_kind", ""))
    return _TF32 if has_tf32 else F32.mantissa


class Errors:
    """Draws the errors of one run. Equal values get equal errors, on every device too.

    Args:
        leans_down: Whether to try what errs one way only, which chance would not: to cut the
            factors of a TF32 product short, and to take a matrix towards being indefinite.
    """

    def __init__(self, number: int, freedoms: Freedoms, devices: int, leans_down: bool) -> None:
        self._leans_down = leans_down
        self.has_truncated = False
        """Whether the factors of a product were cut short."""
        self._random = np.random.default_rng([number, 4])
        self._freedoms, self._devices = freedoms, devices
        # An even key drops the sign, so that x and -x err alike.
        self._key, self._other_key = self._random.integers(2**62, size=2, dtype=np.uint64) * 4 + 2
        self._biases: dict[str, float] = {}

    def applied(
        self, step: WideStep, op: Op, arrays: Sequence[Any], kernel: Kernel, remembered: Memo
    ) -> Any:
        """The op's result, with errors. `kernel` computes it exactly, from any operands."""
        if step.rounds is Rounds.NEVER:
            return kernel(arrays)
        if op.is_product:
            arrays = self._factors(step, arrays)
        elif step.rounds in (Rounds.COMPONENTWISE, Rounds.NORMWISE):
            pairs = zip(arrays, step.operand_formats, strict=True)
            arrays = [self._backward(step, op, x, to) if to and x.ndim else x for x, to in pairs]
        result = kernel(arrays)
        if step.rounds is Rounds.EACH_TERM:
            sizes = iter(
                remembered(partial(self._errors_of_sums, step, op, arrays, result, kernel))
            )
            result = map_values(result, lambda x: self._accumulated(x, next(sizes, None)))
        if is_wide(result) and (to := step.formats[0]) and result.size:
            return rounded(self._before_rounding(step, op, arrays, result, to), to, self._key)
        formats = iter(step.formats)

        def erring(x: Any) -> Any:
            to = next(formats)
            if x is not None and (step_size := quantum(x.dtype)):
                moved = wide(x) * (1 + step_size * hashed(wide(x), self._key))
                return np.where(np.isfinite(wide(new := converted(moved, x.dtype))), new, x)
            if not (to and is_wide(x) and x.size):
                return x
            return rounded(self._before_rounding(step, op, arrays, x, to), to, self._key)

        return map_values(result, erring)

    def constant(self, step: WideStep, value: Any) -> Any:
        """A constant, off by what writing it in its type may have lost."""
        to = step.formats[0] if self._freedoms.rounds_constants and is_wide(value) else None
        if not to:
            return value
        # One that leaves the last bits of its type unused, such as 0.5, is what was meant.
        is_full = parts(value).view(np.uint64) & replace(to, mantissa=to.mantissa - 3).lost_bits
        moved = parts(value) * (1 + to.ulp / 2 * hashed(parts(value), self._key) * (is_full > 0))
        return np.asarray(moved).view(value.dtype).reshape(value.shape)

    def _before_rounding(
        self, step: WideStep, op: Op, arrays: Sequence[Any], x: Array, to: Format
    ) -> Array:
        if step.rounds in (Rounds.COMPONENTWISE, Rounds.NORMWISE):
            return self._backward(step, op, x, to)
        if op.opcode in ("add", "subtract"):
            return self._summed(step, arrays, x, to)
        if x.dtype.kind == "c" and op.opcode != "convert":
            # One part may be the small difference of products as large as the whole.
            errors = hashed(parts(x), self._other_key).view(x.dtype).reshape(x.shape)
            return _moved(x, to.error * np.abs(x) * errors * (2 if op.opcode != "multiply" else 1))
        if step.rounds in (Rounds.APPROXIMATELY, Rounds.UNKNOWN):
            return self._approximated(op, x, to)
        if op.opcode == "divide":
            # XLA multiplies by the reciprocal of a constant or a scalar, and a GPU by any.
            divisor = np.asarray(arrays[1])
            is_inexact = np.abs(np.frexp(divisor)[0]) != 0.5
            return np.asarray(x * (1 + to.error / 2 * is_inexact * hashed(divisor, self._key)))
        return x

    def _summed(self, step: WideStep, arrays: Sequence[Any], x: Array, to: Format) -> Array:
        """A sum of two, one of which may come unrounded, as in a fused multiply-add."""
        first = arrays[0]
        if to.mantissa > F32.mantissa:
            # No wider type shows whether the sum was exact, but subtracting does.
            second = arrays[1] if step.op.opcode == "add" else -arrays[1]
            is_inexact = (x - first != second) | (x - second != first)
            x = _moved(x, to.error * x * is_inexact * hashed(x.real, self._other_key))
        if x.all() or not (to.is_narrow or _may_be_fused(step)):
            return x
        return _moved(x, np.where(x == 0, rounded(first, to, self._other_key) - first, 0))

    def _approximated(self, op: Op, x: Array, to: Format) -> Array:
        """Part of a function's error is the same at every element, and survives a mean."""
        if op.opcode not in self._biases:
            self._biases[op.opcode] = self._random.uniform(-1, 1)
        bias, errors = self._biases[op.opcode], hashed(x, self._other_key)
        size = to.error / 2 if to.is_narrow else 1.5 * to.error
        moved = x * (errors * size + (1 + bias * min(to.error, F32.error) / 2))
        # No backend lets a tanh or a cosine exceed 1.
        if (crosses := (np.abs(moved) > 1) & (np.abs(x) <= 1)).any():
            moved = np.where(crosses, 2 * np.sign(moved) - moved, moved)
        return np.asarray(moved)

    def _backward(self, step: WideStep, op: Op, x: Array, to: Format) -> Array:
        """An operand or a result of a library's routine, off by that routine's backward error."""
        if not x.size:
            return x
        rank = len(op.fft_length) if isinstance(op, Fft) else 2
        axes = tuple(range(max(x.ndim - rank, 0), x.ndim))
        sizes = np.nan_to_num(np.abs(x), nan=0, posinf=0)
        if step.rounds is Rounds.NORMWISE:
            largest = sizes.max(axes, keepdims=True)
            shares = np.divide(sizes, largest, out=np.zeros_like(sizes), where=largest > 0)
            sizes = largest * (np.sqrt((shares**2).mean(axes, keepdims=True)) + 0.1)
        length = max(x.shape[-2:], default=1)
        growth = 1 if isinstance(op, Fft) else 0.5 + length**0.5 / 4
        # An iteration, as for eigenvalues, ends once it is within many units in the last place.
        growth *= 6 if isinstance(op, MatrixCall) and op.iterates else 1
        error = to.error / 2 if to.is_narrow else to.error * growth
        errors = self._random.uniform(-1, 1, parts(x).size).view(x.dtype).reshape(x.shape)
        if self._freedoms.crosses_edges and isinstance(op, Cholesky | CholeskyCall):
            errors = errors + np.eye(length) * (-2 if self._leans_down else 2)
        return _moved(x, error * sizes * errors)

    def _factors(self, step: WideStep, arrays: Sequence[Any]) -> list[Any]:
        """A product's operands, as a device takes them that multiplies in bf16 or TF32."""
        asked = step.instruction.attributes.without("metadata").text.lower()
        bits = next((bits for name, bits in _ALGORITHMS if name.search(asked)), None)
        if bits is None:
            bits = self._freedoms.product_bits
            bits = _BF16_X3 if bits == _BF16 and re.search(r"\bhigh\b", asked) else bits
        if bits >= F32.mantissa:
            return list(arrays)
        coarse = replace(F32, mantissa=bits, slack=0)
        pairs = zip(arrays[:2], step.operand_formats, strict=False)
        # A tensor core that is given f32 ignores its last bits, and not every kernel rounds first.
        is_cut = bits == _TF32 and self._leans_down
        self.has_truncated |= is_cut and F32 in step.operand_formats[:2]
        narrowed = (
            partial(truncated, to=coarse) if is_cut else partial(rounded, to=coarse, key=self._key)
        )
        return [*(narrowed(x) if to is F32 else x for x, to in pairs), *arrays[2:]]

    def _accumulated(self, x: Any, size: Array | None) -> Any:
        if size is None or size.shape != x.shape:
            return x
        errors = hashed(parts(x + size), self._other_key).view(x.dtype).reshape(x.shape)
        return np.asarray(x + size * errors)

    def _errors_of_sums(
        self, step: WideStep, op: Op, arrays: Sequence[Any], result: Any, kernel: Kernel
    ) -> list[Array | None]:
        """For each leaf, the most that another order of the terms, in its own type, is to add."""
        fold = "add" if op.is_product else op.to_apply.binary_opcode  # type: ignore[attr-defined]
        if fold not in ("add", "multiply"):
            return []  # Its computation ran on the interpreter, with errors at each step.
        terms = self._terms(op, arrays, kernel)
        if np.max(terms, initial=0) <= 1:
            return []
        squares = result
        if fold == "add":
            squares = kernel([np.abs(x) ** 2 if is_wide(x) else x for x in arrays])

        def size(x: Any, square: Any, to: Format | None) -> Array | None:
            if not (to and is_wide(x) and is_wide(square) and x.size):
                return None
            if fold == "multiply":
                sigma = to.error * np.sqrt(terms) * np.abs(x)
            else:
                sigma = _error_of_sum(op, x, np.abs(square), terms, to)
            return np.where(np.isfinite(sigma), math.sqrt(3) * sigma, 0)

        return list(map(size, flatten(result), flatten(squares), step.formats))

    def _terms(self, op: Op, arrays: Sequence[Any], kernel: Kernel) -> Any:
        """How many terms make one element of the result."""
        if isinstance(op, Scatter):
            if op.attributes.get("unique_indices") == "true" or op.to_apply.binary_opcode != "add":
                return 2
            ones = [np.ones_like(x) if is_wide(x) else x for x in arrays]
            return np.abs(next(flatten(kernel(ones))))
        if op.opcode in traits.COLLECTIVES:
            return self._devices
        work = op.work()
        assert work
        folds = work.applies[0][1] if work.applies else work.flops / 2
        return min(folds / max(first_elements(op.shape), 1) + bool(work.applies), _MOST_IN_A_ROW)


def _error_of_sum(op: Op, total: Array, squares: Array, terms: Any, to: Format) -> Array:
    """The standard deviation of a sum's error, if its terms are added one after another."""
    size = np.maximum(np.sqrt(squares + np.abs(total) ** 2), np.abs(total))
    kept = F32 if to.is_narrow and op.is_product else to
    length = _narrow_row(op, terms) if kept.is_narrow else terms
    # Random errors grow with the square root of the length. Those of like terms add up.
    likeness = np.fmin(np.abs(total) / np.sqrt(terms * squares), 1)
    in_a_row = length if isinstance(op, Scatter) else np.minimum(length, _TREE**3)
    by_chance = 0.2 * kept.error * length**0.5
    drift = kept.ulp * np.maximum(0.05 * length**0.75, likeness**2 * in_a_row / 40)
    if kept.is_narrow:
        # In the end the sum is too large to take in a term: 1,000 bf16 ones make 256.
        drift = np.minimum(np.maximum(drift, (length * kept.ulp / 8) ** 2), 0.5)
        drift = drift * np.minimum(3 * likeness, 1)
    error = size * np.maximum(by_chance, drift)
    if kept is not to:
        # The sum may be split, over threads or devices, and each part rounded.
        error = error + 0.2 * to.error * np.sqrt(squares)
    is_whole = (np.rint(total.real) == total.real) & (np.rint(squares) == squares)
    return np.where(is_whole & (terms * squares <= 4.0 ** (to.mantissa + 1)), 0, error)


def _narrow_row(op: Op, terms: Any) -> Any:
    """How many terms of a 16-bit sum are added in a row. To allow for all would hide faults."""
    if isinstance(op, Reduce):
        sizes = [op.operands[0].dimensions[axis] for axis in op.dimensions]
        return np.minimum(terms, 2 * math.prod(min(size, _TREE) for size in sizes))
    is_running = isinstance(op, ReduceWindow) and any(
        max(span.edge[:2]) >= span.size - 1 > _TREE for span in op.window.spans
    )
    return np.minimum(terms, 2 * _TREE) if is_running else terms


def _may_be_fused(step: WideStep) -> bool:
    """Whether an operand is a product, or may be one that comes from outside the computation."""
    for name in step.operands:
        source = step.owner.by_name[name]
        while source.operands and source.opcode in traits.DATA_MOVEMENT:
            source = step.owner.by_name[source.operands[0]]
        if source.opcode in ("multiply", "divide", "parameter", *traits.CALLS):
            return True
    return False


def _moved(x: Array, by: Array) -> Array:
    """A NaN or an infinity has no error, and gives its neighbours none."""
    return np.where(np.isfinite(by) & (by != 0), x + by, x)
