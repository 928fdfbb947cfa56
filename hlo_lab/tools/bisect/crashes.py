"""The pass behind a crash, a hang or a compile error.

A dump shows the pass in which a compile stopped. That pass may only have been given a bad module,
and a crash in the generated code stops in none, so the answer is tested by disabling it.
"""

import math
import time
from collections.abc import Sequence
from dataclasses import replace

from hlo_lab.backends.protocol import ReferenceBackend, XlaBackend
from hlo_lab.backends.reference.settings import Reference
from hlo_lab.backends.result import Run
from hlo_lab.backends.xla.failures import Way, invalid_after, is_timeout
from hlo_lab.ir import deadlines
from hlo_lab.ir.errors import BackendError, HloLabError
from hlo_lab.ir.wording import listing
from hlo_lab.module import Module
from hlo_lab.tools.bisect.dumped_runs import DumpedRun, dumped_run, plain_run, without
from hlo_lab.tools.bisect.halving import VITAL, cure_among, fewest
from hlo_lab.tools.bisect.result import Bisection, Outcome, Try
from hlo_lab.tools.compare.verdict import Side, judge
from hlo_lab.tools.locate.pair import Step, patience, within
from hlo_lab.values.tolerance import Tolerance

_BEFORE_PASSES = ("prepare", "parse", "convert")
_LONGEST_CHAIN = 4
"""Of passes that each fail once those before them are disabled."""


class CrashSearch:
    """Disables passes on a side that failed. `found` is the best so far, at any moment."""

    def __init__(self, side: Side, inputs: object, others: Sequence[Side], step: Step) -> None:
        """`others` have run, and stand in for the reference where that cannot."""
        assert isinstance(side.backend, XlaBackend)
        assert side.failure
        self._side, self._backend, self._error = side, side.backend, side.failure
        self._module, self._inputs, self._others, self._step = side.module, inputs, others, step
        self._is_hang = is_timeout(side.failure)
        self._limit = side.options.timeout or math.inf
        self._first = DumpedRun(side.module, side.failure)
        self._runs: dict[frozenset[str], DumpedRun] = {}
        self._outcomes: dict[frozenset[str], Outcome] = {}
        self._expected: Side | None = None
        self.found = Bisection(Module(side.module), (side.name,), failure=side.failure)

    def prepare(self) -> None:
        """Raises if the backend's dumps are out of reach."""
        if self._backend.xla.executor is not None:
            raise HloLabError("An executor would dump on its own machine. Run hl.bisect there.")

    def run(self) -> None:
        """Searches, and leaves the answer in `found`."""
        if self._error.stage in _BEFORE_PASSES:
            self._note(f"It fails before any pass runs (stage: {self._error.stage}).")
        elif self._reproduce():
            self._search()

    def _reproduce(self) -> bool:
        """Runs once more with every pass on, to see how far XLA gets."""
        whole = self._limit
        limit = min(whole, patience(0)) if self._is_hang else whole
        while True:
            began = time.monotonic()
            first = self._run((), limit)
            is_cut = isinstance(first.result, BackendError) and is_timeout(first.result)
            # A long timeout need not be sat out again, once it is clear where the time goes.
            if limit >= whole or not is_cut or (first.is_stuck and self._is_at_stage(first)):
                break
            limit = min(whole, 3 * limit)
        self._log((), "stays" if self._is_again(first) else _ending(first))
        if not self._is_again(first):
            again = first.result if isinstance(first.result, BackendError) else None
            how = f"failed in another way: {_first_line(again)}" if again else "did not fail."
            self._note(f"Run again with a dump, it {how}")
            self._note("A failure that comes and goes cannot be bisected.")
            return False
        self._first = first
        seconds = time.monotonic() - began
        # A try that ends just within the timeout would prove nothing about a hang.
        self._limit = min(limit, 0.75 * whole) if self._is_hang else min(whole, patience(seconds))
        self._publish(stopped_in=first.stopped_in)
        return True

    def _is_at_stage(self, done: DumpedRun) -> bool:
        return isinstance(done.result, BackendError) and done.result.stage == self._error.stage

    def _is_again(self, done: DumpedRun) -> bool:
        """Memory that was overwritten can end a run by any signal, and at a later stage."""
        error, old = done.result, self._error
        if not isinstance(error, BackendError) or is_timeout(error) != self._is_hang:
            return False
        if _is_death(error) and _is_death(old):
            return (error.stage == "compile") == (old.stage == "compile")
        return (error.stage, error.signal) == (old.stage, old.signal)

    def _search(self) -> None:
        first, culprit = self._first, self._first.stopped_in
        if not first.steps:
            self._note("It fails before the first pass, where XLA reads the module.")
            return
        if self._is_hang and not (culprit or first.is_stuck or self._error.stage != "compile"):
            self._note("No pass takes most of the time. The compile may just need more of it.")
            return
        cure = self._cure_at(culprit) if culprit else []
        if not cure:
            names = [x for x in first.changers if x != culprit]
            usual = [name for name in names if name not in VITAL]
            cure = cure_among(usual, self._test, is_thorough=not self._is_hang)
            cure = cure or next(([x] for x in names if x in VITAL and self._mends(x)), [])
        if cure:
            self._confirm(cure)
        elif culprit and self._is_its_own(culprit):
            self._blame(culprit)
        else:
            self._acquit()

    def _cure_at(self, culprit: str) -> list[str]:
        """Disables the pass that failed, and then any that fails alike in its place."""
        chain = [culprit]
        while self._test(chain) == "stays" and len(chain) < _LONGEST_CHAIN:
            following = self._runs[frozenset(chain)].stopped_in
            if not following or following in chain:
                break
            chain.append(following)
        if self._test(chain) != "gone" or (culprit in VITAL and not self._mends(culprit)):
            return []
        return fewest(chain, self._test)

    def _mends(self, name: str) -> bool:
        """Without a vital pass a module may run and be wrong, which is no cure."""
        return self._test([name]) == "gone" and self._verdict([name]) not in ("mismatch", None)

    def _is_its_own(self, culprit: str) -> bool:
        """Whether the failure is in that pass. XLA's check of the pass before looks the same."""
        done = self._runs[frozenset([culprit])]
        if self._test([culprit]) != "stays" or culprit in done.passes:
            return True
        # A message that comes again from elsewhere is about the module, and not about the pass.
        is_further = done.progress([culprit]) > self._first.progress([culprit])
        return is_further and (self._is_hang or self._error.signal == "SIGSEGV")

    def _confirm(self, cure: list[str]) -> None:
        """Tests the answer against chance, and the outputs against the reference."""
        passes = [x for x in self._first.passes if x in cure]
        passes += [x for x in cure if x not in passes]
        self._name(passes)
        if _is_death(self._error) and not self._is_repeatable(cure):
            self._publish(passes=[], backend=None, changes=())
            self._note(f"It ran once without {listing(passes)}, but that did not hold.")
            self._note("A failure that comes and goes cannot be bisected.")
            return
        verdict = self._verdict(cure)
        against = self._expected.name if self._expected else "reference"
        self._publish(equal=verdict in ("equal", "rounding", "unspecified"))
        if self.found.equal:
            apart = {"rounding": " up to rounding", "unspecified": " where XLA has one answer"}
            self._note(f"It then agrees with {against}{apart.get(verdict or '', '')}.")
        elif verdict:
            self._note(f"Its outputs then differ from those of {against}: there is another fault.")
        else:
            self._note("The reference cannot run the module, so the outputs are not confirmed.")

    def _is_repeatable(self, cure: Sequence[str]) -> bool:
        cured = self._run(cure, self._limit, dumps=False)
        self._log(cure, _ending(cured))
        if not isinstance(cured.result, Run):
            return False
        if self._error.stage == "compile" and self._error.signal == "SIGABRT":
            return True  # A check that fails does so each time.
        again = self._run((), self._limit, dumps=False)
        self._log((), "stays" if self._is_again(again) else _ending(again))
        return self._is_again(again)

    def _blame(self, culprit: str) -> None:
        done = self._runs[frozenset([culprit])]
        self._name([culprit])
        self._publish(is_cure=False)
        if culprit in done.passes:
            self._note("XLA runs that pass even when it is disabled.")
        elif isinstance(done.result, BackendError):
            self._note(f"Without that pass it fails later: {_first_line(done.result)}")
        else:
            self._note("Without that pass it runs, but its outputs cannot be shown to be right.")

    def _acquit(self) -> None:
        first, outcomes = self._first, self._outcomes
        if first.stopped_in:
            self._note(f"It fails in the same way without {first.stopped_in}.")
        elif isinstance(first.result, BackendError) and invalid_after(first.result):
            self._note("XLA's verifier finds the module invalid.")
        elif self._error.stage != "compile":
            self._note("It fails while the program runs.")
        else:
            self._note("It fails outside any pass, such as where XLA generates code.")
        if self._is_hang and self._outcomes:
            self._note(f"Each try was given {self._limit:.3g} s.")
        if needed := [x for x in first.changers if outcomes.get(frozenset([x])) == "failed"]:
            self._note(f"XLA fails in another way without {listing(needed)}, which tells nothing.")

    def _test(self, names: Sequence[str]) -> Outcome:
        if (key := frozenset(names)) not in self._outcomes:
            # Only a failure of the compile can move from one pass to another.
            dumps = self._first.stopped_in in key
            done = self._runs[key] = self._run(names, self._limit, dumps)
            self._outcomes[key] = "stays" if self._is_alike(done) else _ending(done)
            self._log(names, self._outcomes[key])
            if self._outcomes[key] == "gone" and len(key) < len(self.found.suspects or [*key, ""]):
                self._publish(suspects=tuple(names))
        return self._outcomes[key]

    def _is_alike(self, done: DumpedRun) -> bool:
        error, first = done.result, self._first.result
        if not (isinstance(error, BackendError) and isinstance(first, BackendError)):
            return False
        if self._is_hang or (_is_death(first) and first.stage != "compile"):
            return self._is_again(done)
        return Way.of(first, self._module).is_like(Way.of(error, self._module))

    def _run(self, names: Sequence[str], seconds: float, dumps: bool = True) -> DumpedRun:
        backend = within(without(self._backend, names), seconds)
        assert isinstance(backend, XlaBackend)
        done = (dumped_run if dumps else plain_run)(backend, self._module, self._inputs)
        self._publish(compiles=self.found.compiles + 1)
        self._step()
        return done

    def _verdict(self, cure: Sequence[str]) -> str | None:
        """On the outputs without these passes. None if there is nothing to hold them against."""
        run = self._runs[frozenset(cure)].result
        assert isinstance(run, Run)
        self._expected = self._expected or self._reference(run) or next(iter(self._others), None)
        if not self._expected:
            return None
        return judge(
            self._expected, replace(self._side, run=run, failure=None), Tolerance()
        ).verdict

    def _reference(self, run: Run) -> Side | None:
        if known := [x for x in self._others if isinstance(x.backend, ReferenceBackend)]:
            return known[0]
        backend = ReferenceBackend(Reference(devices=self._backend.xla.devices), self._side.options)
        try:
            expected = backend.run(self._module, run.inputs)
        except HloLabError:
            deadlines.check()
            return None
        return replace(self._side, name=backend.name, backend=backend, run=expected, failure=None)

    def _name(self, passes: list[str]) -> None:
        changes = tuple(x for x in self._first.changes if self._first.owner(x) in passes)
        self._publish(passes=passes, backend=self._side.name, changes=changes)

    def _log(self, names: Sequence[str], outcome: Outcome) -> None:
        attempt = Try(self._side.name, tuple(names), len(self._module.instructions), outcome)
        self._publish(tries=(*self.found.tries, attempt))

    def _note(self, text: str) -> None:
        self._publish(notes=(*self.found.notes, text))

    def _publish(self, **fields: object) -> None:
        self.found = replace(self.found, **fields)  # type: ignore[arg-type]


def _ending(done: DumpedRun) -> Outcome:
    """Of a run that does not have the failure."""
    return "gone" if isinstance(done.result, Run) else "failed"


def _is_death(error: BackendError) -> bool:
    return error.signal not in (None, "SIGKILL")


def _first_line(error: BackendError) -> str:
    """The error's headline, with the start of what XLA said."""
    headline, *rest = str(error).splitlines()
    said = (line.strip() for line in rest if line.startswith("  ") and not line.startswith("   "))
    return " ".join([headline, *list(said)[:1]])
