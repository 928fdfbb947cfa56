"""What it is to fail in the same way: as a crash, or by the user's own test."""

import contextlib
import copy
import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

from hlo_lab import module as handles
from hlo_lab.backends.protocol import Backend
from hlo_lab.backends.xla.failures import Way
from hlo_lab.ir.errors import BackendError, HloLabError
from hlo_lab.ir.module import Module
from hlo_lab.tools.locate.cases import Case, Values
from hlo_lab.tools.locate.pair import run_case

Oracle = Callable[[Case, list[str]], Values]
"""Gives values for some instructions of a case."""


class Failure:
    """One way of failing, which a smaller case has to keep."""

    backends: Sequence[Backend] = ()
    """Those that it runs a case on."""

    def on(self, backends: Sequence[Backend]) -> Self:
        """A copy that looks for the same failure on these."""
        other = copy.copy(self)
        other.backends = backends
        return other

    def guesses(self, case: Case, oracle: Oracle) -> Iterator[Case]:
        """Parts of the best case that are likely to fail too, the smallest first."""
        return iter(())

    def holds(self, case: Case) -> bool:
        """Whether the case fails in this way. If it does, it becomes the best."""
        raise NotImplementedError

    def describe(self) -> str:
        """How the best case fails."""
        raise NotImplementedError


class Found(NamedTuple):
    """A case, and the failure that it has."""

    case: Case
    failure: Failure


class Start(NamedTuple):
    """What is known of a failure at once, and the slow work that makes a case of it."""

    original: Module
    inputs: object
    description: str
    prepare: Callable[[], Found]


class Crash(Failure):
    """A backend raises a like `BackendError`: a refusal, an abort or a timeout."""

    def __init__(self, module: Module, backend: Backend, error: BackendError) -> None:
        self.backends, self.error = [backend], error
        self._way = Way.of(error, module)

    def guesses(self, case: Case, oracle: Oracle) -> Iterator[Case]:
        name = (self.error.instruction or "").rpartition("/")[2]
        if name in case.by_name:
            yield case.cut([name], oracle(case, case.border([name])))
            yield case.cut([name])

    def holds(self, case: Case) -> bool:
        try:
            run_case(self.backends[0], case)
        except BackendError as error:
            if is_same := self._way.is_like(Way.of(error, case.module)):
                self.error = error
            return is_same
        except HloLabError:
            pass
        return False

    def describe(self) -> str:
        return str(self.error)


class Predicate(Failure):
    """The user's own function is true of the case."""

    def __init__(self, test: Callable[..., object]) -> None:
        self._test, self._takes_inputs = test, _needs_two(test)

    def ask(self, module: Module, inputs: list[object]) -> bool:
        """Calls the user's function, with a handle on the module."""
        handle = handles.Module(replace(module, inputs=tuple(inputs)))
        return bool(self._test(handle, inputs) if self._takes_inputs else self._test(handle))

    def holds(self, case: Case) -> bool:
        try:
            return self.ask(case.module, case.inputs)
        except Exception:
            return False  # It may look up an instruction that is gone.

    def describe(self) -> str:
        return "the predicate holds"


def _needs_two(test: Callable[..., object]) -> bool:
    for arguments in ((None,), (None, None)):
        with contextlib.suppress(TypeError):
            try:
                inspect.signature(test).bind(*arguments)
            except ValueError:
                return False  # A built-in function may have no signature.
            return len(arguments) == 2
    raise HloLabError("A predicate takes (module) or (module, inputs), and returns True or False.")
