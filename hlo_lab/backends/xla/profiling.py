"""Profiles the user's own process."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from hlo_lab.ir.errors import HloLabError

_session = threading.Lock()


@contextmanager
def profiling(keep: Callable[[bytes], None]) -> Iterator[None]:
    """Profiles this process's JAX, and gives `keep` the XSpace however the block ends."""
    with only_session():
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
def only_session() -> Iterator[None]:
    """Holds the one profiler of this process."""
    if not _session.acquire(blocking=False):
        raise HloLabError(
            "hl.profile() is recording already, and a process has only one profiler. "
            "To mark a part of the outer block, use jax.profiler.TraceAnnotation."
        )
    try:
        yield
    finally:
        _session.release()
