"""`hl.bisect`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hlo_lab.backends.protocol import XlaBackend
from hlo_lab.ir.attributes import fields
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.wording import listing
from hlo_lab.module import Module
from hlo_lab.report.progress import progress
from hlo_lab.tools.bisect.result import Bisection
from hlo_lab.tools.bisect.trials import Subject, Trials, Try
from hlo_lab.tools.compare.result import Comparison, errors_between
from hlo_lab.tools.locate.api import require_comparison
from hlo_lab.tools.locate.descent import Window
from hlo_lab.tools.locate.localisation import Fault, find_fault
from hlo_lab.tools.locate.pair import Pair
from hlo_lab.tools.locate.result import Location, location_of
from hlo_lab.tools.locate.symptom import Reading, Symptom
from hlo_lab.tools.passes.result import Snapshot


class _Cure(NamedTuple):
    """Passes without which the difference is gone, and the trials that showed it."""

    passes: list[str]
    whole: Trials
    part: Trials | None
    """On the few instructions that differ, if those passes cure them too."""


def bisect(comparison: Comparison) -> Bisection:
    """Finds the compiler passes without which two backends agree.

    The result has `.passes`, their names, which is empty if no pass is at fault; `.changes`, their
    snapshots, each with a `.diff`; and `.location`, as from `locate`.

    Raises:
        HloLabError: The backends agree, one of them failed, or neither is XLA.
    """
    require_comparison(comparison, "bisect")
    with progress("bisect", unit="compile") as step:
        return _bisection(Pair(comparison, step))


def _bisection(pair: Pair) -> Bisection:
    sides, notes, log = _compiling(pair), [], list[Try]()
    try:
        fault: Fault | None = find_fault(pair)
    except HloLabError as error:
        fault = None
        notes.append(f"The instruction was not found. {error}")
    location = location_of(pair, fault) if fault else None
    cures = ((side, _cure(pair, side, fault, log)) for side in sides)
    side, cure = next(((side, cure) for side, cure in cures if cure), (0, None))
    if failed := dict.fromkeys(" and ".join(x.disabled) for x in log if x.outcome == "failed"):
        notes.append(f"XLA failed without {listing(list(failed))}, which tells nothing.")
    return Bisection(
        module=Module(pair.module),
        backends=(pair.sides[0].name, pair.sides[1].name),
        passes=cure.passes if cure else [],
        backend=pair.sides[side].name if cure else None,
        equal=bool(cure and _agree(pair, cure)),
        location=location,
        changes=tuple(_changes(cure, location)) if cure else (),
        tries=tuple(log),
        compiles=pair.compiles,
        notes=tuple(notes),
    )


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
    whole = Trials(pair, side, Subject(pair.case, pair.runs, pair.symptom), log)
    local = None
    if fault and fault.window:
        part = Trials(pair, side, _subject(pair, fault.window, fault.own), log)
        if names := next(part.cures(), []):
            local = _Cure(names, whole, part)
            if whole.outcome(names) == "gone":
                return local
    names = next(whole.cures(), [])
    return _Cure(names, whole, None) if names else local


def _subject(pair: Pair, window: Window, own: Reading) -> Subject:
    """Other NaNs may have other causes, so of those only the one that was reported is watched."""
    runs, size = pair.both(window.case), window.reading.size
    if math.isfinite(own.size):
        bar = min(own.size, size) / 2
        return Subject(window.case, runs, Symptom(pair.tolerance, bar, False, None))
    symptom = Symptom.between(*runs, pair.tolerance)
    mask = (symptom.masks or {}).get(0)
    if (
        mask is not None
        and len(runs[0].outputs) == 1
        and mask[position := own.error.worst[0].position]
    ):
        alone = np.zeros_like(mask)
        alone[position] = True
        symptom = replace(symptom, masks={0: alone})
    return Subject(window.case, runs, symptom)


def _changes(cure: _Cure, location: Location | None) -> list[Snapshot]:
    runs = [
        snapshot for snapshot in (cure.part or cure.whole).snapshots if snapshot.name in cure.passes
    ]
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
    touched = [
        *map(diff.ir_before.__getitem__, diff.removed),
        *map(diff.ir_after.__getitem__, diff.edits),
    ]
    op_names = (fields(x.attributes.get("metadata", "")).get("op_name", "") for x in touched)
    return any(op_name.rpartition("/")[2] in names for op_name in op_names)


def _agree(pair: Pair, cure: _Cure) -> bool:
    runs = cure.whole.runs.get(frozenset(cure.passes))
    return runs is not None and all(x.equal for _, _, x in errors_between(*runs, pair.tolerance))
