"""The uses of jax that have to be in the user's own process.

They are reading JAX's objects, profiling its JAX, and a run on a TPU that its JAX holds.
"""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np

from hlo_lab.backends.result import Execution, Plan
from hlo_lab.backends.xla import activity, pool
from hlo_lab.backends.xla.activity import Stages
from hlo_lab.backends.xla.program import Program
from hlo_lab.backends.xla.settings import Xla, compile_options
from hlo_lab.ir.deadlines import Deadline
from hlo_lab.ir.errors import BackendError, HloLabError
from hlo_lab.values.dtypes import Value

_session = threading.Lock()


def holds(platform: str) -> bool:
    """Whether this process's JAX has opened the platform. Asking does not import jax."""
    if "jax" not in sys.modules:
        return False
    from hlo_lab.backends.xla.worker import pjrt

    return platform in pjrt.initialised_platforms()


def read_program(
    source: Any, args: Sequence[Any] | None
) -> tuple[str, list[Any] | None, list[str]]:
    """The HLO of a function or a JAX object, its inputs if known, and the arguments not used.

    JAX made this HLO, so it is safe to print here.
    """
    from hlo_lab.backends.xla.worker import pjrt

    text = pjrt.text_of(source)
    if text is None and callable(source):
        source, args = pjrt.lower(source, args or ())
        text = pjrt.text_of(source)
    if text is None:
        raise HloLabError(f"JAX's {type(source).__name__} holds no HLO.")
    leaves, dropped = (None, []) if args is None else pjrt.arguments_of(source, args)
    return text, leaves, dropped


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
    ) -> Execution:
        """Compiles unless it has already, and runs: once, or by a plan and under the profiler."""
        with _only_session() if plan else nullcontext(), _attempt() as stages:
            executable, seconds = self._load(xla, program, deadline, stages)
            outputs, *profile = executable.run(rows, program.dimensions, stages.enter, plan)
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
        return compiler(self._platform, code, options, program.assignment.for_pjrt, program.name)


@contextmanager
def profiling(keep: Callable[[bytes], None]) -> Iterator[None]:
    """Profiles this process's JAX, and gives `keep` the XSpace however the block ends."""
    with _only_session():
        try:
            from hlo_lab.backends.xla.worker import pjrt

            # This also opens the backend, which is when a device's tracer registers itself.
            pjrt.await_dispatched()
            session = pjrt.start_profiler()
        except (ImportError, RuntimeError) as error:
            raise HloLabError(f"The profiler cannot start: {error}.") from None
        try:
            yield
            # Not after an error or an interrupt: the work may be endless.
            pjrt.await_dispatched()
        except BaseException:
            with suppress(RuntimeError):
                keep(bytes(session.stop()))
            raise
        try:
            keep(bytes(session.stop()))
        except RuntimeError as error:
            raise HloLabError(f"The profiler recorded nothing: {error}") from None


@contextmanager
def _only_session() -> Iterator[None]:
    if not _session.acquire(blocking=False):
        raise HloLabError(
            "hl.profile() is recording already, and a process has only one profiler. "
            "To mark a part of the outer block, use jax.profiler.TraceAnnotation."
        )
    try:
        yield
    finally:
        _session.release()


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
    name: str,
) -> tuple[Any, float]:
    from hlo_lab.backends.xla.worker import pjrt

    stages = Stages("compile")
    executable = pjrt.Device(platform).compile(code, dict(options), assignment)
    activity.report(activity.Event("compile", stages.seconds(), name))
    return executable, stages.seconds()
