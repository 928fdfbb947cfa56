"""The uses of jax that have to be in the user's own process.

They are reading JAX's objects, profiling its JAX, and a run on a TPU that its JAX holds.
"""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np

from hlo_lab.backends.result import Plan, Sample
from hlo_lab.backends.xla import activity
from hlo_lab.backends.xla.activity import Stages
from hlo_lab.backends.xla.device_assignment import DeviceAssignment
from hlo_lab.backends.xla.program import Program
from hlo_lab.backends.xla.settings import Xla, compile_options
from hlo_lab.ir.errors import BackendError, HloLabError
from hlo_lab.values.dtypes import Value

_session = threading.Lock()


def holds(platform: str) -> bool:
    """Whether this process's JAX has opened the platform. Asking does not import jax."""
    if "jax" not in sys.modules:
        return False
    from hlo_lab.backends.xla.worker import pjrt

    return platform in pjrt.initialised_platforms()


def details(platform: str) -> dict[str, str]:
    """The device and the versions of this process."""
    from hlo_lab.backends.xla.worker import pjrt

    return pjrt.Device(platform).details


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


def run_here(
    platform: str, xla: Xla, code: bytes, program: Program, rows: Sequence[list[Value]]
) -> tuple[list[list[Value]], str]:
    """Runs `code`, StableHLO from a worker: parsing and converting crash too easily to do here."""
    with _attempt() as stages:
        device, executable, _ = _compile(_compiled, platform, xla, code, program, stages)
        outputs = device.execute(executable, rows, program.dimensions, stages.enter)
    stages.report_run(program.name, chain(*rows, *outputs))
    # What PJRT returns is read-only, and may share memory with an input.
    return [[x if x is None else np.array(x) for x in row] for row in outputs], device.description


def sample_here(
    platform: str, xla: Xla, code: bytes, program: Program, rows: Sequence[list[Value]], plan: Plan
) -> Sample:
    """Runs `code` under the profiler."""
    with _only_session(), _attempt() as stages:
        device, executable, took = _compile(_compiled, platform, xla, code, program, stages)
        outputs, xspace, seconds = device.sample(
            executable, rows, program.dimensions, stages.enter, *plan
        )
    stages.report_run(program.name, chain(*rows, *outputs), sum(plan))
    return Sample(xspace, took, stages.seconds("transfer"), seconds, outputs)


def compile_here(platform: str, xla: Xla, code: bytes, program: Program) -> None:
    """Compiles `code`, even if that was done before."""
    with _attempt() as stages:
        _compile(_compiled.__wrapped__, platform, xla, code, program, stages)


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


def _compile(
    compiler: Callable[..., tuple[Any, float]],
    platform: str,
    xla: Xla,
    code: bytes,
    program: Program,
    stages: Stages,
) -> tuple[Any, Any, float]:
    """The device, the executable, and the seconds that it took to make."""
    from hlo_lab.backends.xla.worker import pjrt

    options, disabled = compile_options(xla)
    device = pjrt.Device(platform)
    stages.enter("compile")
    settings = tuple(options.items()), tuple(disabled), program.assignment, program.name
    return device, *compiler(platform, code, *settings)


@lru_cache(maxsize=8)
def _compiled(
    platform: str,
    code: bytes,
    options: tuple[tuple[str, object], ...],
    disabled: tuple[str, ...],
    assignment: DeviceAssignment,
    name: str,
) -> tuple[Any, float]:
    from hlo_lab.backends.xla.worker import passes, pjrt

    device, stages = pjrt.Device(platform), Stages("compile")
    passes.require_passes(device, disabled, code, dict(options), assignment.for_pjrt)
    executable = device.compile(code, dict(options), assignment.for_pjrt)
    activity.report(activity.Event("compile", stages.seconds(), name))
    return executable, stages.seconds()
