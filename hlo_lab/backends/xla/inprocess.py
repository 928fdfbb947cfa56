"""Runs in the user's own process, as on a TPU that its JAX holds."""

import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np

from hlo_lab.backends.result import Execution, Plan
from hlo_lab.backends.xla import activity, pool
from hlo_lab.backends.xla.activity import Stages
from hlo_lab.backends.xla.callbacks import Answers
from hlo_lab.backends.xla.profiling import only_session
from hlo_lab.backends.xla.program import Program
from hlo_lab.backends.xla.settings import Xla, compile_options
from hlo_lab.ir.deadlines import Deadline
from hlo_lab.ir.errors import BackendError
from hlo_lab.values.dtypes import Value

_calling_back = threading.Lock()


def holds(platform: str) -> bool:
    """Whether this process's JAX has opened the platform. Asking does not import jax."""
    if "jax" not in sys.modules:
        return False
    from hlo_lab.backends.xla.worker import pjrt

    return platform in pjrt.initialised_platforms()


class InProcess:
    """Stands in for a `pool.Worker`, and compiles and runs in this process."""

    def __init__(self, platform: str) -> None:
        self._platform = platform

    def details(self) -> dict[str, str]:
        """The device and the versions of this process."""
        return dict(self._device().details)

    def compile(self, xla: Xla, program: Program, deadline: Deadline, afresh: bool = False) -> None:
        """Compiles a program. With `afresh`, even a second time."""
        with _attempt() as stages:
            self._load(xla, program, deadline, stages, afresh)

    def run(
        self,
        xla: Xla,
        program: Program,
        rows: Sequence[list[Value]],
        deadline: Deadline,
        plan: Plan | None,
        answers: Answers,
    ) -> Execution:
        """Compiles unless it has already, and runs: once, or by a plan and under the profiler."""

        def answer(index: int, launch: int, operands: list[Value]) -> list[Value]:
            results = answers(index, launch, operands)
            # Among several devices it goes on, since XLA aborts if one never joins a collective.
            if answers.failure and program.assignment.devices == 1:
                raise RuntimeError("The callback failed.")
            return results

        with (
            only_session() if plan else nullcontext(),
            _attempt() as stages,
            _cached(program) as may_share,
        ):
            executable, seconds = self._load(xla, program, deadline, stages, afresh=not may_share)
            with executable.relay.answered_by(answer):
                outputs, *profile = executable.run(rows, program.dimensions, stages.enter, plan)
        if answers.failure:
            raise answers.failure
        transfer = stages.report_run(program.name, chain(*rows, *outputs), plan)
        # What PJRT returns is read-only, and may share memory with an input.
        outputs = [[x if x is None else np.array(x) for x in row] for row in outputs]
        return Execution(outputs, self._device().description, seconds, transfer, *profile)

    def _device(self) -> Any:
        from hlo_lab.backends.xla.worker import pjrt

        return pjrt.Device(self._platform)

    def _load(
        self, xla: Xla, program: Program, deadline: Deadline, stages: Stages, afresh: bool = False
    ) -> tuple[Any, float]:
        """The executable, and the seconds that it took to make."""
        # Parsing and converting crash too easily to do here.
        code = pool.worker("cpu").transform("convert", program.text, deadline)
        self._device()  # A platform that does not open is no fault of the compile.
        stages.enter("compile")
        options = tuple(compile_options(xla)[0].items())
        compiler = _compiled.__wrapped__ if afresh else _compiled
        assignment, callbacks = program.assignment.for_pjrt, program.prepared.callbacks.count
        return compiler(self._platform, code, options, assignment, callbacks, program.name)


@contextmanager
def _cached(program: Program) -> Iterator[bool]:
    """Whether a run may use the cache. An executable answers one run's callbacks at a time."""
    is_first = bool(program.prepared.callbacks.sites) and _calling_back.acquire(blocking=False)
    try:
        yield is_first or not program.prepared.callbacks.sites
    finally:
        if is_first:
            _calling_back.release()


@contextmanager
def _attempt() -> Iterator[Stages]:
    stages = Stages("start")
    try:
        yield stages
    except (RuntimeError, ValueError, TypeError, MemoryError) as error:
        raise BackendError(f"failed: {error}", stage=stages.current) from None


@lru_cache(maxsize=8)
def _compiled(
    platform: str,
    code: bytes,
    options: tuple[tuple[str, object], ...],
    assignment: tuple[int, int, bool],
    callbacks: int,
    name: str,
) -> tuple[Any, float]:
    from hlo_lab.backends.xla.worker import pjrt

    stages = Stages("compile")
    executable = pjrt.Device(platform).compile(code, dict(options), assignment, callbacks)
    activity.report(activity.Event("compile", stages.seconds(), name))
    return executable, stages.seconds()
