"""Compiles one case again and again, with passes disabled."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Literal, NamedTuple

from hlo_lab.backends.options import RunOptions
from hlo_lab.backends.protocol import XlaBackend
from hlo_lab.backends.result import Run
from hlo_lab.inputs.dumps.compiles import START
from hlo_lab.ir.errors import HloLabError
from hlo_lab.tools.locate.cases import Case
from hlo_lab.tools.locate.pair import Pair, patience, within
from hlo_lab.tools.locate.symptom import Symptom
from hlo_lab.tools.passes.api import passes_of
from hlo_lab.tools.passes.result import Snapshot

Outcome = Literal["gone", "stays", "failed"]
"""What became of the difference. A try that failed tells nothing."""

_VITAL = ("layout-assignment", "copy-insertion", "fusion-wrapper", "flatten-call-graph")
"""XLA seldom survives without these, so they are tried last."""


class Try(NamedTuple):
    """One compile with some passes disabled."""

    backend: str
    disabled: tuple[str, ...]
    instructions: int
    """Of the module that was compiled: the whole, or the few instructions that differ."""
    outcome: Outcome


class Subject(NamedTuple):
    """A case, with the two runs that differ on it and their symptom."""

    case: Case
    runs: tuple[Run, Run]
    symptom: Symptom


class Trials:
    """Disables passes on one side, and holds its results against what the other side gave."""

    def __init__(self, pair: Pair, side: int, subject: Subject, log: list[Try]) -> None:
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
        return [x for x in dumped.changed if x.pipeline and x.name != START]

    def cures(self) -> Iterator[list[str]]:
        """Sets of passes that remove the difference: single ones, then the fewest that serve."""
        # An early pass often only prepares the ground for the one that does the harm.
        latest = list(dict.fromkeys(snapshot.name for snapshot in reversed(self.snapshots)))
        vital = [x.name for x in self.snapshots if x.name in _VITAL or x.pipeline in _VITAL]
        usual = sorted((x for x in latest if x not in vital), key=lambda x: x not in self._hinted)
        yield from ([name] for name in usual if self.outcome([name]) == "gone")
        if fewest := self._fewest([name for name in usual if self.outcome([name]) == "stays"]):
            yield sorted(fewest, key=latest.index, reverse=True)
        if self._hinted and self.outcome(self._hinted) == "gone":
            yield self._fewest(list(self._hinted))
        yield from ([x] for x in latest if x in vital and self.outcome([x]) == "gone")

    def outcome(self, names: Sequence[str]) -> Outcome:
        """What becomes of the difference without these passes. No set is tried twice."""
        if (key := frozenset(names)) not in self._outcomes:
            found = self._outcomes[key] = self._tried(names)
            size = len(self._subject.case.module.instructions)
            self._log.append(Try(self._pair.sides[self._side].name, tuple(names), size, found))
        return self._outcomes[key]

    def _fewest(self, names: list[str]) -> list[str]:
        if names and self.outcome(names) == "failed":
            kept: list[str] = []
            for name in names:
                if self.outcome([*kept, name]) != "failed":
                    kept.append(name)
            names = kept
        if not names or self.outcome(names) != "gone":
            return []
        for name in names[::-1]:
            fewer = [other for other in names if other != name]
            names = fewer if fewer and self.outcome(fewer) == "gone" else names
        return names

    def _tried(self, names: Sequence[str]) -> Outcome:
        case, (first, second), symptom = self._subject
        xla = replace(self._backend.xla, disable_passes=(*self._backend.xla.disable_passes, *names))
        try:
            run = self._pair.run(within(replace(self._backend, xla=xla), self._patience), case)
        except HloLabError:
            return "failed"
        runs = (first, run) if self._side else (run, second)
        if symptom.shows(*runs):
            return "stays"
        self.runs[frozenset(names)] = runs
        return "gone"
