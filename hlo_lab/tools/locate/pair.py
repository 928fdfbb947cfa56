"""Two backends that disagree, and a count of what asking them costs."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import starmap
from typing import NamedTuple

from hlo_lab.backends.arguments import devices_in
from hlo_lab.backends.protocol import Backend, ReferenceBackend, XlaBackend
from hlo_lab.backends.reference.settings import Reference
from hlo_lab.backends.result import Run
from hlo_lab.ir import deadlines
from hlo_lab.ir.diagnostics import report
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.wording import count
from hlo_lab.syntax.printer import to_text
from hlo_lab.tools.compare.result import Comparison
from hlo_lab.tools.compare.verdict import Side, Verdict
from hlo_lab.tools.locate.cases import Case, Values, case_of
from hlo_lab.tools.locate.parts import Parts
from hlo_lab.tools.locate.symptom import Reading, Symptom, excess, reading
from hlo_lab.values.convert import PerDevice, leaves_of
from hlo_lab.values.tolerance import are_identical

Step = Callable[..., None]
QUICKLY_COMPILED = 160
"""The instructions up to which a module is not worth saving a compile or a check of."""
_KEPT_PLANS = 4
_TIME_TO_START = 20.0
_FOLLOWED: tuple[Verdict, ...] = ("mismatch", "unknown", "rounding", "unspecified")
"""The verdicts of a difference, in the order in which they are followed."""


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
    """The baseline of a comparison, and the other side with the worst verdict."""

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
        self.verdict = comparison.verdict_of(self.sides[1])
        if self.verdict == "unspecified":
            raise HloLabError(
                f"{self.sides[1].name} and {self.sides[0].name} differ only where XLA promises no "
                "single answer, so there is no fault to follow. To follow the difference all the "
                f"same, compare with rtol= or atol=.\n{report(list(comparison.unspecified))}"
            )
        self.cells = [cell for cell in comparison.cells if cell.side is self.sides[1]]
        worst = [cell for cell in self.cells if cell.verdict == self.verdict]
        self.symptom = Symptom.of(worst, self.tolerance)
        self.case = case_of(self.module, comparison.inputs, self.options)
        self.slowest = 0.0
        """The seconds of the longest run so far."""
        self.so_far = Suspects(self.case, self.case.steps(self.case.root))
        """What a search has not ruled out yet. Another thread may take it at any moment."""
        self.is_settled = False
        self._step, self._devices = step, len(first.per_device)
        self._parts: deque[Parts] = deque(maxlen=_KEPT_PLANS)
        self._cut: tuple[tuple[object, ...], Case] | None = None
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
        if not names:
            return {}
        known = {**case.values, **(given or {})}
        if case.module.is_dynamic or len(case.module.instructions) <= QUICKLY_COMPILED:
            return case.read(names, self.run(backend, case.cut(names, given)))
        if type(backend) is ReferenceBackend:
            found = self._interpreted(backend, case, names, known)
            return found or case.read(names, self.run(backend, case.cut(names, given)))
        # A backend prepares a module once, so the same cut with other values is kept.
        key = case.module, list(names), known.keys()
        if not (self._cut and self._cut[0][0] is key[0] and self._cut[0][1:] == key[1:]):
            self._cut = key, case.cut(names, given)
        part = self._cut[1]
        part = replace(part, values={name: known[name] for name in part.values})
        return case.read(names, self.run(backend, part))

    def _interpreted(
        self, backend: ReferenceBackend, case: Case, names: Sequence[str], known: Values
    ) -> Values | None:
        deadlines.check()
        if devices_in(list(known.values())):
            return None
        start = time.monotonic()
        parts = next((x for x in self._parts if x.module is case.module), None)
        if not parts:
            self._parts.append(parts := Parts(backend, case))
        try:
            found = parts.values(backend, names, known)
        except HloLabError:
            deadlines.check()
            raise
        self.slowest = max(self.slowest, time.monotonic() - start)
        return found

    def after(self, case: Case, given: Values, target: str | None = None) -> Run:
        """The outputs that follow from these values, or the value of the `target`."""
        name = target or case.root
        value = self.values(self.patient_judge, case, [name], given)[name]
        rows = value.values if isinstance(value, PerDevice) else [value] * self._devices
        leaves = [list(leaves_of(row)) for row in rows]
        return Run(leaves, [], (), (), case.module.name, self.judge.name)

    def size(self, case: Case, symptom: Symptom, values: Sequence[Values]) -> float:
        """How much of the symptom there is in each side's values at some point of the case."""
        first, second = values
        if baseline := self.baseline(symptom):
            return symptom.size(baseline, self.after(case, second, symptom.target))
        return self.distance(case, symptom, first, second)

    def baseline(self, symptom: Symptom) -> Run | None:
        """What follows from any of the first side's values, if that side is the reference."""
        is_own = self.judge is self.backends[0] and type(self.judge) is ReferenceBackend
        return symptom.baseline if is_own and not symptom.is_direct else None

    def distance(self, case: Case, symptom: Symptom, first: Values, second: Values) -> float:
        """How much of the symptom there is between any two sets of values."""
        names = [x for x in first if x in second and first[x] is not second[x]]
        if symptom.is_direct:
            return max((excess(first[x], second[x], self.tolerance) for x in names), default=0)
        leaves = ((leaves_of(first[x]), leaves_of(second[x])) for x in names)
        if first.keys() == second.keys() and all(starmap(are_identical, leaves)):
            return 0.0
        return symptom.size(*(self.after(case, x, symptom.target) for x in (first, second)))

    def reading(self, first: object, second: object) -> Reading:
        """How two values differ, for the report. Rounding counts only once it is visible."""
        return reading(first, second, self.tolerance, has_floor=self.verdict == "rounding")

    def narrow(self, case: Case, steps: Sequence[str]) -> None:
        """Publishes the steps that a search has left, unless the creator is known already."""
        if steps and not self.is_settled:
            self.so_far = Suspects(case, steps)


def is_absent(side: Side) -> bool:
    """Whether the side's backend did not even start."""
    return side.failure is not None and side.failure.stage == "start"


def disagreeing(comparison: Comparison) -> tuple[Side, Side]:
    """The baseline and the side with the worst difference from it. Raises if there is none."""
    baseline, name = comparison.baseline, comparison.ir_module.name
    sides = comparison.sides
    for side in (x for verdict in _FOLLOWED for x in sides if comparison.verdict_of(x) == verdict):
        assert baseline.run
        assert side.run
        for noun, ours, theirs in (
            ("device", baseline.run.per_device, side.run.per_device),
            ("output", baseline.run.outputs, side.run.outputs),
        ):
            if len(ours) != len(theirs):
                counts = f"{count(len(theirs), noun)} against {len(ours)}"
                raise HloLabError(f"{side.name} did not run the same program: {counts}.")
        return baseline, side
    if failed := next((side for side in comparison.sides if side.failure), None):
        advice = "" if is_absent(failed) else " hl.reduce shrinks such a failure."
        if advice and isinstance(failed.backend, XlaBackend):
            advice += " hl.bisect names its pass."
        raise HloLabError(
            f"There are no two results that differ, since {failed.name} failed.{advice}\n"
            f"{failed.failure}"
        )
    raise HloLabError(
        f"The backends agree on {name}, so there is no difference to follow. "
        "To follow a smaller one, compare with a lower rtol= and atol=."
    )
