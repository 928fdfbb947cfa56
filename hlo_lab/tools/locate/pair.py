"""Two backends that disagree, the symptom of that, and a count of what asking them costs.

The symptom is what counts as the same difference, when a module has been cut or compiled otherwise.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import starmap
from typing import NamedTuple

import numpy as np

from hlo_lab.backends.protocol import Backend, ReferenceBackend, XlaBackend
from hlo_lab.backends.reference.settings import Reference
from hlo_lab.backends.result import Run
from hlo_lab.ir import deadlines
from hlo_lab.ir.errors import HloLabError
from hlo_lab.syntax.printer import to_text
from hlo_lab.tools.compare.result import Comparison, Side, errors_between
from hlo_lab.tools.locate.cases import Case, Values, case_of
from hlo_lab.values.convert import leaves_of
from hlo_lab.values.dtypes import Array, Value, element_type_of, widened
from hlo_lab.values.tolerance import Error, Tolerance, are_identical, chunks, gaps, measure

HIGHEST_BAR = 30.0
UNEQUAL = 1e30
"""The excess of finite values that had to be equal. Only a NaN or an infinity has more."""
Step = Callable[..., None]
_TIME_TO_START = 20.0


class Reading(NamedTuple):
    """How two values of an instruction differ."""

    error: Error
    """Of the array that is furthest out, where the values have several."""
    size: float
    """In tolerances: up to 1, the values agree. Infinite for a NaN or an infinity on one side."""


@dataclass(frozen=True)
class Symptom:
    """A difference between two runs. Sizes are in tolerances: up to 1, two values agree."""

    tolerance: Tolerance
    bar: float
    """The size from which it counts as present. Rounding noise stays below."""
    is_nonfinite: bool = False
    """Whether it is a NaN or an infinity on one side only. Nothing else then counts."""
    masks: Mapping[int, Array | None] | None = None
    """The elements that differ, by output. None stands for all."""
    is_direct: bool = False
    """Whether any value that differs counts, whatever becomes of it."""
    baseline: Run | None = None
    """The first side's run, in which the symptom was seen."""
    is_beyond_noise = False

    @classmethod
    def between(cls, first: Run, second: Run, tolerance: Tolerance) -> Symptom:
        """The symptom of two runs that differ."""
        masks: dict[int, Array | None] = {}
        for number, a, b in _pairs(first, second):
            if a is None or b is None:
                continue
            if a.shape != b.shape:
                masks[number] = None
            elif (beyond := gaps(a, b, tolerance).beyond).any():
                old = masks.get(number, beyond)
                masks[number] = None if old is None or old.shape != a.shape else old | beyond
        size = cls(tolerance, bar=1, masks=masks).size(first, second)
        return cls(
            tolerance, min(math.sqrt(size), HIGHEST_BAR), math.isinf(size), masks, baseline=first
        )

    def size(self, first: Run, second: Run) -> float:
        """The largest error between two runs, where the symptom has one."""
        sizes = (
            _excess(a, b, self.tolerance, (self.masks or {}).get(number))
            for number, a, b in _pairs(first, second)
            if self.masks is None or number in self.masks
        )
        size = max(sizes, default=0.0)
        return 0.0 if self.is_nonfinite and math.isfinite(size) else size

    def shows(self, first: Run, second: Run) -> bool:
        """Whether two runs have the symptom."""
        return self.size(first, second) > self.bar


def excess(first: object, second: object, tolerance: Tolerance) -> float:
    """The largest error between two values of an instruction, in tolerances."""
    pairs = zip(leaves_of(first), leaves_of(second), strict=False)
    return max((_excess(a, b, tolerance) for a, b in pairs), default=0.0)


def reading(first: object, second: object, tolerance: Tolerance) -> Reading:
    """Measures how two values of an instruction differ."""
    pairs = zip(leaves_of(first), leaves_of(second), strict=False)
    sized = ((_excess(a, b, tolerance), a, b) for a, b in pairs)
    size, a, b = max(sized, key=lambda entry: entry[0], default=(0.0, None, None))
    return Reading(measure(a, b, tolerance), size)


def _pairs(first: Run, second: Run) -> list[tuple[int, Value, Value]]:
    return [
        (number, a, b)
        for ours, theirs in zip(first.per_device, second.per_device, strict=False)
        for number, (a, b) in enumerate(zip(ours, theirs, strict=False))
    ]


@np.errstate(all="ignore")
def _excess(a: Value, b: Value, tolerance: Tolerance, mask: Array | None = None) -> float:
    if a is None or b is None:
        return 0.0
    if a.shape != b.shape:
        return UNEQUAL
    if mask is not None and mask.shape == a.shape:
        a, b = a[mask], b[mask]
    rtol, atol = tolerance.of(element_type_of(a.dtype))
    largest = 0.0
    for _, ours, theirs in chunks(a, b):
        if ours.tobytes() == theirs.tobytes():
            continue
        absolute = gaps(ours, theirs, tolerance).absolute
        if np.isinf(absolute).any():
            return math.inf
        unlike = absolute > 0
        ratios = absolute[unlike] / (atol + rtol * np.abs(widened(ours)[unlike] * 1.0))
        largest = max(largest, min(float(ratios.max(initial=0)), UNEQUAL))
    return largest


def run_case(backend: Backend, case: Case) -> Run:
    """Runs a case on a backend.

    A run that the applied deadline cuts short has not failed: it raises `OutOfTime`.
    """
    deadlines.check()
    try:
        return backend.run(case.module, case.inputs)
    except HloLabError:
        deadlines.check()
        raise


def within(backend: Backend, seconds: float) -> Backend:
    """The backend with a timeout no longer than this."""
    if not isinstance(backend, XlaBackend | ReferenceBackend):
        return backend
    if seconds >= (backend.options.timeout or math.inf):
        return backend
    return backend.with_options(replace(backend.options, timeout=seconds))


def patience(seconds: float) -> float:
    """How long to wait for a variant of what took this long, which may have been made endless."""
    return _TIME_TO_START + 10 * seconds


class Suspects(NamedTuple):
    """Steps of a case, in order, of which one is the cause."""

    case: Case
    steps: Sequence[str]


class Pair:
    """The baseline of a comparison, and the first other side that differs from it."""

    def __init__(self, comparison: Comparison, step: Step) -> None:
        if comparison.has_two_programs:
            raise HloLabError(
                "bisect and reduce take one program on two backends, and this comparison is of "
                "two programs. hl.locate names the first value at which they differ."
            )
        self.module, self.options = comparison.ir_module, comparison.options
        self.tolerance = comparison.tolerance
        self.sides = disagreeing(comparison)
        first, second = (side.run for side in self.sides)
        assert first
        assert second
        self.runs = first, second
        self.symptom = Symptom.between(first, second, self.tolerance)
        self.case = case_of(self.module, comparison.inputs, self.options)
        self.slowest = 0.0
        """The seconds of the longest run so far."""
        self.so_far = Suspects(self.case, self.case.steps(self.case.root))
        """What a search has not ruled out yet. Another thread may take it at any moment."""
        self.is_settled = False
        self._step = step
        self._compiled: set[object] = set()

    @property
    def backends(self) -> tuple[Backend, Backend]:
        """The baseline's backend, and the other side's."""
        return self.sides[0].backend, self.sides[1].backend

    @property
    def is_live(self) -> bool:
        """Whether both can run a part of the module, which a saved run cannot."""
        return all(backend.is_live for backend in self.backends)

    @property
    def compiles(self) -> int:
        """How many compiles have been asked for."""
        return len(self._compiled)

    @cached_property
    def judge(self) -> Backend:
        """The backend that takes either side's values on to the outputs, so only they differ.

        The reference does that without a compile, if it can run the module.
        """
        live = [backend for backend in self.backends if backend.is_live]
        if known := [backend for backend in live if type(backend) is ReferenceBackend]:
            return known[0]
        reference = ReferenceBackend(Reference(), self.options)
        try:
            self.run(reference, self.case)
        except HloLabError:
            if not live:
                raise
            return live[0]
        return reference

    @property
    def patient_judge(self) -> Backend:
        """The judge with a time limit, since the other side's values may make a loop endless."""
        return within(self.judge, patience(self.slowest or math.inf))

    def run(self, backend: Backend, case: Case) -> Run:
        """Runs a case, and counts its compile and its time."""
        if type(backend) is not ReferenceBackend:
            compiler = backend.xla if isinstance(backend, XlaBackend) else backend.name
            self.count((compiler, hash(to_text(case.module))))
        start = time.monotonic()
        run = run_case(backend, case)
        self.slowest = max(self.slowest, time.monotonic() - start)
        return run

    def count(self, compile_key: object) -> None:
        """Counts a compile. A worker keeps its executables, so the same one counts once."""
        if compile_key not in self._compiled:
            self._compiled.add(compile_key)
            self._step()

    def both(self, case: Case, seconds: float = math.inf) -> tuple[Run, Run]:
        """Runs a case on both sides."""
        first, second = (within(backend, seconds) for backend in self.backends)
        return self.run(first, case), self.run(second, case)

    def values(
        self, backend: Backend, case: Case, names: Sequence[str], given: Values | None = None
    ) -> Values:
        """What a backend computes for these instructions, from the inputs and what is `given`."""
        return case.read(names, self.run(backend, case.cut(names, given))) if names else {}

    def after(self, case: Case, given: Values) -> Run:
        """The outputs that follow from these values."""
        return self.run(self.patient_judge, case.cut([case.root], given))

    def size(self, case: Case, symptom: Symptom, values: Sequence[Values]) -> float:
        """How much of the symptom there is in each side's values at some point of the case."""
        first, second = values
        is_own = self.judge is self.backends[0] and type(self.judge) is ReferenceBackend
        if is_own and symptom.baseline and not symptom.is_direct:
            # From any of its own values, the reference gets the outputs that it got before.
            return symptom.size(symptom.baseline, self.after(case, second))
        return self.distance(case, symptom, first, second)

    def distance(self, case: Case, symptom: Symptom, first: Values, second: Values) -> float:
        """How much of the symptom there is between any two sets of values."""
        names = [x for x in first if x in second and first[x] is not second[x]]
        if symptom.is_direct:
            return max((excess(first[x], second[x], self.tolerance) for x in names), default=0)
        leaves = ((leaves_of(first[x]), leaves_of(second[x])) for x in names)
        if first.keys() == second.keys() and all(starmap(are_identical, leaves)):
            return 0.0
        return symptom.size(self.after(case, first), self.after(case, second))

    def narrow(self, case: Case, steps: Sequence[str]) -> None:
        """Publishes the steps that a search has left, unless the creator is known already."""
        if steps and not self.is_settled:
            self.so_far = Suspects(case, steps)


def is_absent(side: Side) -> bool:
    """Whether the side's backend did not even start."""
    return side.failure is not None and side.failure.stage == "start"


def disagreeing(comparison: Comparison) -> tuple[Side, Side]:
    """The baseline and the first side that differs from it. Raises if there is none."""
    baseline, name = comparison.baseline, comparison.ir_module.name
    for side in comparison.sides:
        if not (baseline.run and side.run) or comparison.agrees(side):
            continue
        counts = {(len(x.per_device), len(x.outputs)) for x in (baseline.run, side.run)}
        if len(counts) > 1:
            ((_, _, error),) = errors_between(baseline.run, side.run, comparison.tolerance)
            raise HloLabError(f"{side.name} did not run the same program: {error.incomparable}.")
        return baseline, side
    if failed := next((side for side in comparison.sides if side.failure), None):
        advice = "" if is_absent(failed) else " hl.reduce shrinks such a failure."
        raise HloLabError(
            f"There are no two results that differ, since {failed.name} failed.{advice}\n"
            f"{failed.failure}"
        )
    raise HloLabError(
        f"The backends agree on {name}, so there is no difference to follow. "
        "To follow a smaller one, compare with a lower rtol= and atol=."
    )
