"""The compiler passes without which two backends agree."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np

from hlo_lab.backends.protocol import XlaBackend
from hlo_lab.ir.attributes import fields
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Module
from hlo_lab.ir.wording import listing
from hlo_lab.legacy.display import Presented
from hlo_lab.tools.bisect.trials import Subject, Trials, Try
from hlo_lab.tools.compare.result import errors_between
from hlo_lab.tools.locate.descent import Window
from hlo_lab.tools.locate.pair import Pair
from hlo_lab.tools.locate.result import Finding, Location, find, location_of
from hlo_lab.tools.locate.symptom import Reading, Symptom
from hlo_lab.tools.passes.result import Snapshot


@dataclass(frozen=True, repr=False, eq=False)
class Bisection(Presented):
    """The result of `hl.bisect`. Its table has a row for each try."""

    _shown_by: ClassVar[str] = "bisections"

    module: Module
    backends: tuple[str, str]
    passes: list[str]
    """Without all of these, and no fewer, the difference is gone. Empty if no pass is to blame."""
    backend: str | None
    """The one whose passes they are."""
    equal: bool
    """Whether all the outputs then agree. If not, there is another cause as well."""
    location: Location | None
    changes: tuple[Snapshot, ...]
    """The runs of those passes that changed the place. Each has a `.diff`."""
    tries: tuple[Try, ...]
    compiles: int
    notes: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.module.name


class _Cure(NamedTuple):
    passes: list[str]
    whole: Trials
    part: Trials | None
    """On the few instructions that differ, if those passes cure them too."""


def bisect(pair: Pair) -> Bisection:
    sides, notes, log = _compiling(pair), [], list[Try]()
    try:
        found: Finding | None = find(pair)
    except HloLabError as error:
        found = None
        notes.append(f"The instruction was not found. {error}")
    location = location_of(pair, found) if found else None
    cures = ((side, _cure(pair, side, found, log)) for side in sides)
    side, cure = next(((side, cure) for side, cure in cures if cure), (0, None))
    if failed := dict.fromkeys(" and ".join(x.disabled) for x in log if x.outcome == "failed"):
        notes.append(f"XLA failed without {listing(list(failed))}, which tells nothing.")
    return Bisection(
        module=pair.comparison.module,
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


def _cure(pair: Pair, side: int, found: Finding | None, log: list[Try]) -> _Cure | None:
    """The few instructions that differ compile quickly, so they go first. The whole confirms."""
    whole = Trials(pair, side, Subject(pair.case, pair.runs, pair.symptom), log)
    local = None
    if found and found.window:
        part = Trials(pair, side, _subject(pair, found.window, found.own), log)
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
        and not runs[0].outputs[1:]
        and mask[position := own.error.worst[0].position]
    ):
        alone = np.zeros_like(mask)
        alone[position] = True
        symptom = replace(symptom, masks={0: alone})
    return Subject(window.case, runs, symptom)


def _changes(cure: _Cure, location: Location | None) -> list[Snapshot]:
    runs = [snapshot for snapshot in (cure.part or cure.whole).snapshots if snapshot.name in cure.passes]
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
        *map(diff.before.__getitem__, diff.removed),
        *map(diff.after.__getitem__, diff.edits),
    ]
    found = (fields(x.attributes.get("metadata", "")).get("op_name", "") for x in touched)
    return any(op_name.rpartition("/")[2] in names for op_name in found)


def _agree(pair: Pair, cure: _Cure) -> bool:
    runs = cure.whole.runs.get(frozenset(cure.passes))
    return runs is not None and all(x.equal for _, _, x in errors_between(*runs, pair.tolerance))
