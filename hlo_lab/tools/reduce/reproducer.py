"""What a bug report gets of a case: what its failure needs, and nothing of the user's machine."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from hlo_lab.backends.protocol import Backend, XlaBackend
from hlo_lab.backends.xla.settings import using_xla_flags
from hlo_lab.ir import deadlines
from hlo_lab.tools.locate.cases import Case
from hlo_lab.tools.locate.pair import Step
from hlo_lab.tools.reduce import privacy
from hlo_lab.tools.reduce.failures import Failure, Predicate
from hlo_lab.tools.reduce.flags import Flag, environment_of, flags_of, minimise, with_flags
from hlo_lab.transforms.trim import anonymous

_SECONDS = 600.0
_NEEDS_ITS_STRINGS = (
    "It did not fail in this way once the local paths were taken out of the module."
)


@dataclass(frozen=True)
class Reproducer:
    """A case as a bug report gets it."""

    case: Case
    failure: Failure
    """As it was last seen. Its backends have only the options that are needed."""
    flags: list[Flag]
    """Those that are needed, with a placeholder for each path."""
    backends: list[Backend]
    """Those of the failure, with the same placeholders."""
    recorded: str
    """How it fails, in words that anyone may read."""


def reproducer_of(case: Case, failure: Failure, environment: str, step: Step) -> Reproducer:
    """Runs the case without its settings, to see which it needs. `environment` is `XLA_FLAGS`.

    If that takes over ten minutes, those that have not been ruled out are kept.
    """
    given = flags_of(environment, failure.backends)
    trials = _Trials(case, failure, given, step)
    plain = replace(case, module=anonymous(case.module))
    public, notes = _public(plain), []
    with contextlib.suppress(deadlines.OutOfTime), deadlines.Deadline(_SECONDS).applied():
        # Only a predicate can see metadata: it is taken out before XLA gets a module.
        seen = case if isinstance(failure, Predicate) else plain
        if public.module != seen.module:
            choices = (public, _public(seen), _public(seen, keeps_names=True))
            if not (chosen := next(filter(trials.fails_as, choices), None)):
                notes.append(_NEEDS_ITS_STRINGS)
            public = chosen or public
        minimise(given, trials.fails_with)

    needed = [flag.public() for flag in trials.flags]
    paths = [str(flag.value) for flag in given if flag.is_private] + _pythons(failure.backends)
    backends = list(map(_without_python, with_flags(failure.backends, needed)))
    description = trials.failure.on(backends).describe()
    words = privacy.public_message(description, case.module.document, paths)
    return Reproducer(public, trials.failure, needed, backends, "\n".join([words, *notes]))


class _Trials:
    """Keeps the last case and flags with which the failure was seen."""

    def __init__(self, case: Case, failure: Failure, flags: list[Flag], step: Step) -> None:
        self._case, self._step = case, step
        self.failure, self.flags = failure, flags

    def fails_as(self, case: Case) -> bool:
        return self._fails(case, self.flags)

    def fails_with(self, flags: list[Flag]) -> bool:
        return self._fails(self._case, flags)

    def _fails(self, case: Case, flags: list[Flag]) -> bool:
        backends = with_flags(self.failure.backends, flags)
        environment = environment_of(flags)
        if environment != environment_of(self.flags):
            backends = list(map(_in_a_worker, backends))
        failure = self.failure.on(backends)
        with using_xla_flags(environment):
            holds = failure.holds(case)
        deadlines.check()
        self._step()
        if holds:
            self._case, self.failure, self.flags = case, failure, flags
        return holds


def _public(case: Case, *, keeps_names: bool = False) -> Case:
    return replace(case, module=privacy.public_module(case.module, keeps_names=keeps_names))


def _in_a_worker(backend: Backend) -> Backend:
    """This process has read `XLA_FLAGS` already, and would seem to need none of them."""
    if isinstance(backend, XlaBackend):
        return replace(backend, xla=replace(backend.xla, in_process=False))
    return backend


def _without_python(backend: Backend) -> Backend:
    if isinstance(backend, XlaBackend) and backend.xla.python:
        return replace(backend, xla=replace(backend.xla, python=privacy.PATH))
    return backend


def _pythons(backends: Sequence[Backend]) -> list[str]:
    xlas = (backend.xla for backend in backends if isinstance(backend, XlaBackend))
    return [os.fspath(xla.python) for xla in xlas if xla.python]
