"""Interpreters in float64: an exact one, and those that depart from it as a backend may."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast

import numpy as np

from hlo_lab.backends.noise.decisions import Decision, past_bound
from hlo_lab.backends.noise.errors import Errors, Kernel
from hlo_lab.backends.noise.formats import FORMATS, Format, in_range, is_wide
from hlo_lab.backends.noise.growth import Growth
from hlo_lab.backends.noise.widening import WideStep, widened
from hlo_lab.backends.reference.dynamic_arrays import DynamicArray
from hlo_lab.backends.reference.interpreter import Interpreter, Setting
from hlo_lab.backends.reference.plan import Step, as_declared
from hlo_lab.ir.module import Computation
from hlo_lab.ir.tuple_tree import flatten, map_values, with_leaves
from hlo_lab.ops.decoding import Callee
from hlo_lab.ops.op import Op
from hlo_lab.ops.opcodes.reduction import Reduce
from hlo_lab.ops.rounding import Decides
from hlo_lab.values.dtypes import Array, element_type_of

_MOST_BYTES = 2**28
"""Of each kind that the exact run keeps, in loops and calls. The entry may keep as much again."""
_ENTRY_BYTES = 400
"""What Python takes for a kept value, beside its data."""
_FEW_TOTALS = 16

_Site = tuple[int, int]
"""One run of one step: the calls and iterations that led to it, and the step."""


@dataclass
class Record:
    """What one device saw in the exact run, for the other runs to be held against."""

    decisions: dict[_Site, Decision] = field(default_factory=dict)
    bounds: dict[_Site, tuple[Sequence[Array], Array]] = field(default_factory=dict)
    """The operands and the result of each op that holds a value at a bound."""
    totals: dict[_Site, tuple[Array, Array]] = field(default_factory=dict)
    """The terms and the result of each sum that has few elements."""
    sums: dict[_Site, list[Any]] = field(default_factory=dict)
    """The size of each sum's own error, for each leaf of its result."""
    choices: dict[_Site, Any] = field(default_factory=dict)
    """The result of each op that has several right ones, such as eigenvectors."""
    values: dict[_Site, Any] | None = None
    """The result of each op that rounds or decides, if the growth of errors is followed."""
    has_edges: bool = False
    """Whether the edge of a function's domain counts as a decision."""
    steps: int = 0
    _bytes: Counter[str] = field(default_factory=Counter)

    def has_room(self, kind: str, site: _Site, value: Any) -> bool:
        """Whether a value fits in what is left for its kind. If so, it is counted."""
        size = _ENTRY_BYTES + sum(x.nbytes for x in flatten(value) if x is not None)
        fits = self._bytes[kind] + size <= _MOST_BYTES * (1 if site[0] else 2)
        self._bytes[kind] += size if fits else 0
        return fits


class Exact(Interpreter):
    """Computes in float64, and fills a record."""

    def __init__(self, setting: Setting, device: int, record: Record) -> None:
        super().__init__(setting, device)
        self._record = record
        self._context = 0
        self._visits: Counter[int] = Counter()
        self._is_mapping = False

    def run(self, computation: Computation, values: Sequence[Any]) -> Any:
        """Runs the entry computation on values of the declared types."""
        result = super().run(computation, widened(tuple(values)))
        self._record.steps = self._record.steps or self._steps
        return result

    def call(self, callee: Callee, *values: Any) -> Any:
        """Runs a computation once, in a context that other runs know by the same number."""
        outer, caller = (self._context, self._visits), id(self.running)
        if self.running:
            self._visits[caller] += 1
            self._context = hash((self._context, caller, self._visits[caller]))
            self._visits = Counter()
        result = super().call(callee, *values)
        self._context, self._visits = outer
        return result

    def map(self, callee: Callee, *arrays: Array) -> list[Array]:
        """Applies a scalar computation to each element. Nothing of it is recorded."""
        outer, self._is_mapping = self._is_mapping, True
        result = super().map(callee, *arrays)
        self._is_mapping = outer
        return result

    @property
    def _is_in_loop(self) -> bool:
        return any(call.opcode == "while" for _, call in self._calls)

    def _evaluate(self, step: Step, operands: list[Any]) -> Any:
        if cast(WideStep, step).is_plain:
            return super()._evaluate(step, operands)
        return self._compute(step, step.op, operands)

    def _compute(self, step: Step, op: Op, arrays: Sequence[Any]) -> Any:
        assert isinstance(step, WideStep)
        kernel = partial(self._kernel, step, op)
        if step.is_plain:
            return kernel(arrays)
        site = None if self._is_mapping else (self._context, id(step))
        return self._result(step, op, arrays, kernel, site)

    def _result(
        self, step: WideStep, op: Op, arrays: Sequence[Any], kernel: Kernel, site: _Site | None
    ) -> Any:
        result, record = kernel(arrays), self._record
        if not site:
            return result
        is_ignored = step.decides is Decides.AT_AN_EDGE and not record.has_edges
        decides = step.decides is not Decides.NOTHING and not is_ignored
        if step.decides is Decides.AT_A_BOUND:
            if record.has_room("bounds", site, (*arrays, result)):
                record.bounds[site] = arrays, result
        elif decides and record.has_room("decisions", site, arrays[0]):
            record.decisions[site] = Decision(
                op, step.decides, arrays, result, is_in_loop=self._is_in_loop
            )
        if _is_total(op, result) and record.has_room("totals", site, arrays[0]):
            record.totals[site] = arrays[0], result
        if type(op).aligned is not Op.aligned and record.has_room("choices", site, result):
            record.choices[site] = result
        if record.values is not None and record.has_room("values", site, result):
            record.values[site] = result
        return result

    def _kernel(self, step: WideStep, op: Op, arrays: Sequence[Any]) -> Any:
        if not step.needs_own_types:
            return super()._compute(step, op, arrays)
        narrow = step.narrow.op
        if op is not step.op:
            pairs = zip(narrow.shape.leaves(), op.shape.leaves(), strict=True)
            sized = (replace(leaf, dimensions=real.dimensions) for leaf, real in pairs)
            narrow = narrow.resized(with_leaves(narrow.shape, sized))
        self.running = step.narrow
        operands = list(map(as_declared, arrays, narrow.operands))
        return widened(super()._compute(step.narrow, narrow, operands))


class Departing(Exact):
    """Departs from the exact run, in one or both of two ways.

    With `errors`, each op errs and each decision is the exact one. With a `half`, 1 or -1, that
    half of the decisions in doubt is flipped. With both, the errors decide how loops go. With
    `has_range`, values overflow and subnormals are flushed.
    """

    def __init__(
        self,
        setting: Setting,
        device: int,
        record: Record,
        *,
        errors: Errors | None = None,
        half: int = 0,
        has_range: bool = False,
        follows_growth: bool = False,
    ) -> None:
        super().__init__(setting, device, record)
        self._errors, self._half, self._has_range = errors, half, has_range
        self._directions = np.random.default_rng(5)
        self.growth = Growth() if follows_growth and record.values is not None else None
        self.left_range = False
        """Whether a value overflowed, was flushed or crossed the edge of a domain."""

    def run(self, computation: Computation, values: Sequence[Any]) -> Any:
        """Runs the entry computation on values of the declared types."""

        def flushed(value: Any) -> Any:
            if isinstance(value, DynamicArray):
                return replace(value, data=flushed(value.data))
            to = None if value is None else FORMATS.get(element_type_of(value.dtype))
            return self._limited(widened(value), to)

        given = map_values(tuple(values), flushed) if self._has_range else values
        return super().run(computation, given)

    def _evaluate(self, step: Step, operands: list[Any]) -> Any:
        assert isinstance(step, WideStep)
        if not step.is_plain:
            return self._compute(step, step.op, operands)
        result = Interpreter._evaluate(self, step, operands)
        if step.op.opcode == "constant":
            result = (
                self._limited(result, step.formats[0])
                if self._has_range and step.formats
                else result
            )
            return self._errors.constant(step, result) if self._errors else result
        if self.growth and not (step.op.is_opaque or self._is_mapping):
            self.growth.note(step, self._calls, operands, result, None)
        return result

    def _result(
        self, step: WideStep, op: Op, arrays: Sequence[Any], kernel: Kernel, site: _Site | None
    ) -> Any:
        record, exact_kernel = self._record, kernel
        if self._half and self._errors and self._is_in_loop:
            site = None  # Its iterations are no longer those of the exact run.
        if self._errors:
            sums = partial(self._error_of_sums, site)
            kernel = partial(self._errors.applied, step, op, kernel=kernel, remembered=sums)
        decision = record.decisions.get(site) if site else None
        if not (decision and decision.fits(arrays)) or (self.left_range and not self._half):
            result = kernel(arrays)
        elif self._half:
            result = decision.flipped(arrays, kernel, self._half, self._directions)
            if step.decides is Decides.AT_AN_EDGE:
                self.left_range |= bool((np.isfinite(result) != np.isfinite(kernel(arrays))).any())
        else:
            result = decision.kept(arrays, kernel)
        if site in record.bounds and not (self._half or self.left_range):
            result = past_bound(result, arrays, *record.bounds[site], exact_kernel)
        if site in record.totals:
            result = _uncancelled(result, arrays, *record.totals[site], exact_kernel)
        if site in record.choices:
            result = op.aligned(result, record.choices[site])
        if self._has_range:
            formats = iter(step.formats)
            result = map_values(result, lambda x: self._limited(x, next(formats)))
        if self.growth and record.values is not None and not self._is_mapping:
            exact = record.values.get(site) if site else None
            self.growth.note(step, self._calls, arrays, result, exact)
        return result

    def _error_of_sums(self, site: _Site | None, work: Callable[[], list[Any]]) -> list[Any]:
        """It takes as long as the sums do, and is about the same in each run."""
        if site is None or self._half or self.left_range:
            return work()
        if (sizes := self._record.sums.get(site)) is None:
            sizes = work()
            if self._record.has_room("sums", site, tuple(sizes)):
                self._record.sums[site] = sizes
        return sizes

    def _limited(self, value: Any, to: Format | None) -> Any:
        limited = in_range(value, to) if to and is_wide(value) else value
        if limited is not value and not self.left_range:
            self.left_range = True
            self.growth = self.growth or (None if self._record.values is None else Growth())
        return limited


def _is_total(op: Op, result: Any) -> bool:
    return (
        isinstance(op, Reduce)
        and op.to_apply.binary_opcode == "add"
        and isinstance(result, np.ndarray)
        and result.size <= _FEW_TOTALS
        and result.dtype.char in "dilIL"
    )


def _uncancelled(
    total: Array, arrays: Sequence[Array], terms: Array, exact: Array, kernel: Kernel
) -> Array:
    """A total that errs by no less than is usual for its terms' errors.

    They may cancel by luck, and a loss or a count has too few elements to make up for that.
    """
    if arrays[0].shape != terms.shape or total.shape != exact.shape:
        return total
    usual = np.sqrt(kernel([(arrays[0] - terms) ** 2, np.zeros_like(arrays[1])]))
    if not is_wide(total):
        is_lucky = np.abs(total - exact.astype(float)) < usual
        return np.where(is_lucky, exact + np.ceil(usual).astype(exact.dtype), total)
    error = total - exact
    is_lucky = (np.abs(error) < usual) & np.isfinite(usual)
    return np.where(is_lucky, exact + np.copysign(usual, error), total)
