"""The pass behind a difference: compiles one case again and again, with passes disabled."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hlo_lab.backends.options import RunOptions
from hlo_lab.backends.protocol import XlaBackend
from hlo_lab.backends.result import Run
from hlo_lab.backends.xla.run import without_search
from hlo_lab.ir import deadlines
from hlo_lab.ir.attributes import fields
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.wording import listing
from hlo_lab.tools.bisect.dumped_runs import changes_in, without
from hlo_lab.tools.bisect.halving import VITAL, cure_among, fewest
from hlo_lab.tools.bisect.result import Bisection, Outcome, Try
from hlo_lab.tools.compare.result import Comparison
from hlo_lab.tools.compare.verdict import ALARMS, judge
from hlo_lab.tools.locate.api import Fault, find_fault, location_of
from hlo_lab.tools.locate.cases import Case
from hlo_lab.tools.locate.pair import Pair, Step, patience, within
from hlo_lab.tools.locate.result import Location
from hlo_lab.tools.locate.symptom import Reading, Symptom
from hlo_lab.tools.locate.windows import Window
from hlo_lab.tools.passes.api import passes_of
from hlo_lab.tools.passes.result import Snapshot

_LIKELY = 2
"""So many passes are tried alone, before the rest are searched by halves."""


class DifferenceSearch:
    """Disables passes until two sides agree. `found` is the best so far, at any moment."""

    def __init__(self, comparison: Comparison, step: Step) -> None:
        self._comparison, self._step = comparison, step
        self._pair: Pair | None = None
        self._log: list[Try] = []
        self._found = Bisection(comparison.module, tuple(x.name for x in comparison.sides[:2]))

    @property
    def found(self) -> Bisection:
        """The answer, with what was tried."""
        compiles = self._pair.compiles if self._pair else 0
        cures = [x.disabled for x in self._log if x.outcome == "gone"]
        suspects = min(cures, key=len, default=())
        return replace(self._found, tries=tuple(self._log), compiles=compiles, suspects=suspects)

    def prepare(self) -> None:
        """Raises if there is no difference, or no XLA."""
        pair = Pair(self._comparison, self._step)
        _compiling(pair)
        self._found = replace(self._found, backends=tuple(side.name for side in pair.sides))
        self._pair = pair

    def run(self) -> None:
        """Searches, and leaves the answer in `found`."""
        pair, log, notes = self._pair, self._log, []
        assert pair
        try:
            fault: Fault | None = find_fault(pair)
        except HloLabError as error:
            deadlines.check()
            fault = None
            notes.append(f"The instruction was not found. {error}")
        location = location_of(pair, fault) if fault else None
        self._found = replace(self._found, location=location, notes=tuple(notes))
        cures = ((side, _cure(pair, side, fault, log)) for side in _compiling(pair))
        side, cure = next(((side, cure) for side, cure in cures if cure), (0, None))
        failed = [x.disabled[0] for x in log if x.outcome == "failed" and len(x.disabled) == 1]
        if failed := list(dict.fromkeys(failed)):
            notes.append(f"XLA failed without {listing(failed)}, which tells nothing.")
        self._found = replace(self._found, notes=tuple(notes))
        if cure:
            self._found = replace(self._found, passes=cure.passes, backend=pair.sides[side].name)
            changes = tuple(_changes(cure, location))
            self._found = replace(self._found, changes=changes, equal=self._agree(pair, cure))

    def _agree(self, pair: Pair, cure: _Cure) -> bool:
        """Once a mismatch is gone, what rounding is left does not count."""
        if not (runs := cure.whole.runs.get(frozenset(cure.passes))):
            return False
        first, second = (replace(x, run=run) for x, run in zip(pair.sides, runs, strict=True))
        verdict = judge(first, second, self._comparison.tolerance).verdict
        was_mismatch = self._comparison.verdict_of(pair.sides[1]) == "mismatch"
        return verdict == "equal" or (was_mismatch and verdict not in ALARMS)


def _compiling(pair: Pair) -> list[int]:
    """The sides that are XLA, the one that runs more of its passes first."""
    disabled = {
        side: len(backend.xla.disable_passes)
        for side in (1, 0)
        if isinstance(backend := pair.backends[side], XlaBackend)
    }
    if not disabled:
        raise HloLabError(
            f"Neither {pair.sides[0].name} nor {pair.sides[1].name} is an XLA that can compile "
            "here, so there are no passes to disable. Run hl.bisect where the compiler is."
        )
    return sorted(disabled, key=disabled.__getitem__)


def _cure(pair: Pair, side: int, fault: Fault | None, log: list[Try]) -> _Cure | None:
    """The few instructions that differ compile quickly, so they go first. The whole confirms."""
    whole = _Trials(pair, side, _Subject(pair.case, pair.runs, pair.symptom), log)
    local, is_thorough = None, True
    if fault and fault.window:
        runs = pair.both(fault.window.case)
        symptom = _symptom(pair, runs, fault.window, fault.own)
        part = _Trials(pair, side, _Subject(fault.window.case, runs, symptom), log)
        if names := next(part.cures(), []):
            local = _Cure(names, whole, part)
            if whole.outcome(names) == "gone":
                return local
        # If no single pass cures the few instructions, each is not worth a compile of the whole.
        is_thorough = bool(names)
    names = next(whole.cures(is_thorough), [])
    return _Cure(names, whole, None) if names else local


def _symptom(pair: Pair, runs: tuple[Run, Run], window: Window, own: Reading) -> Symptom:
    """Other NaNs may have other causes, so of those only the one that was reported is watched."""
    if math.isfinite(own.size):
        return Symptom(pair.tolerance, bar=min(own.size, window.reading.size) / 2)
    symptom = Symptom.between(*runs, pair.tolerance)
    mask = (symptom.masks or {}).get(0)
    if mask is None or len(runs[0].outputs) != 1:
        return symptom
    alone, position = np.zeros_like(mask), own.error.worst[0].position
    alone[position] = True
    return replace(symptom, masks={0: alone}) if mask[position] else symptom


def _changes(cure: _Cure, location: Location | None) -> list[Snapshot]:
    runs = [run for run in (cure.part or cure.whole).snapshots if run.name in cure.passes]
    if cure.part or not location:
        return runs
    place = [location.instruction, *(location.together_with or ())]
    chosen = []
    for name in cure.passes:
        own = [run for run in runs if run.name == name]
        chosen += [run for run in own if _touches(run, place)] or own[:1]
    return sorted(chosen, key=lambda run: run.index)


def _touches(snapshot: Snapshot, labels: Sequence[str]) -> bool:
    """XLA renames instructions, and keeps the old name as `op_name`."""
    diff, names = snapshot.diff, {label.rpartition("/")[2] for label in labels}
    touched = [diff.ir_before[name] for name in diff.removed]
    touched += [diff.ir_after[name] for name in diff.edits]
    op_names = (fields(x.attributes.get("metadata", "")).get("op_name", "") for x in touched)
    return any(op_name.rpartition("/")[2] in names for op_name in op_names)


class _Subject(NamedTuple):
    """A case, with the two runs that differ on it and their symptom."""

    case: Case
    runs: tuple[Run, Run]
    symptom: Symptom


class _Trials:
    """Disables passes on one side, and holds its results against what the other side gave."""

    def __init__(self, pair: Pair, side: int, subject: _Subject, log: list[Try]) -> None:
        backend, other = pair.backends[side], pair.backends[1 - side]
        assert isinstance(backend, XlaBackend)
        self._pair, self._side, self._backend = pair, side, backend
        self._subject, self._log = subject, log
        self._hinted = other.xla.disable_passes if isinstance(other, XlaBackend) else ()
        self._outcomes: dict[frozenset[str], Outcome] = {}
        self.runs: dict[frozenset[str], tuple[Run, Run]] = {}
        """Both sides' results, for each try that removed the difference."""
        self._patience = math.inf

    @cached_property
    def snapshots(self) -> list[Snapshot]:
        """The passes that changed something.

        Their compile also shows how long a try should take.
        """
        start, backend, case = time.monotonic(), self._backend, self._subject.case
        timeout, check = backend.options.timeout, backend.options.check
        dumped = passes_of(case.module, backend.xla, RunOptions(timeout, check=check))
        self._pair.count(object())
        self._pair.run(backend, case)
        self._patience = patience(time.monotonic() - start)
        return changes_in(dumped)

    def cures(self, is_thorough: bool = True) -> Iterator[list[str]]:
        """Sets of passes that remove the difference: single ones, then the fewest that serve."""
        # An early pass often only prepares the ground for the one that does the harm.
        latest = list(dict.fromkeys(snapshot.name for snapshot in reversed(self.snapshots)))
        vital = [x.name for x in self.snapshots if x.name in VITAL or x.pipeline in VITAL]
        usual = sorted((x for x in latest if x not in vital), key=lambda x: x not in self._hinted)
        yield from ([name] for name in usual[:_LIKELY] if self.outcome([name]) == "gone")
        if cure := cure_among(usual, self.outcome, is_thorough):
            yield sorted(cure, key=latest.index, reverse=True)
        if self._hinted and self.outcome(self._hinted) == "gone":
            yield fewest(list(self._hinted), self.outcome)
        yield from ([x] for x in latest if x in VITAL and self.outcome([x]) == "gone")

    def outcome(self, names: Sequence[str]) -> Outcome:
        """What becomes of the difference without these passes. No set is tried twice."""
        if (key := frozenset(names)) not in self._outcomes:
            found = self._outcomes[key] = self._tried(names)
            size = len(self._subject.case.module.instructions)
            self._log.append(Try(self._pair.sides[self._side].name, tuple(names), size, found))
        return self._outcomes[key]

    def _tried(self, names: Sequence[str]) -> Outcome:
        case, (first, second), symptom = self._subject
        try:
            with without_search():
                run = self._pair.run(within(without(self._backend, names), self._patience), case)
        except HloLabError:
            return "failed"
        runs = (first, run) if self._side else (run, second)
        if symptom.shows(*runs):
            return "stays"
        self.runs[frozenset(names)] = runs
        return "gone"


class _Cure(NamedTuple):
    """Passes without which the difference is gone, and the trials that showed it."""

    passes: list[str]
    whole: _Trials
    part: _Trials | None
    """On the few instructions that differ, if those passes cure them too."""
