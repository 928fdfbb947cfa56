"""Calls a function on a Dask cluster."""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from hlo_lab.ir.deadlines import GRACE_SECONDS, TIMEOUT_ADVICE, Deadline
from hlo_lab.ir.errors import BackendError, HloLabError

_T = TypeVar("_T")
_POLL_SECONDS = 0.25
_MOST_SECONDS_EMPTY = 120.0


def threads_of(client: Any) -> int:
    """How many calls the cluster can work on at once."""
    if not callable(getattr(client, "nthreads", None)) or client.asynchronous:
        raise HloLabError(f"executor= takes a blocking dask.distributed.Client, not {client!r}.")
    try:
        return int(sum(client.nthreads().values()))
    except Exception as error:
        raise _unusable(error) from error


def call(client: Any, function: Callable[[], _T], timeout: float | None) -> _T:
    """Calls a function on a worker of the cluster. If that dies, Dask calls it again on another.

    The function keeps its own time. `timeout` bounds only the wait in a cluster with no worker,
    and the deadline that is applied bounds the whole call, with its time in the queue.
    """
    threads_of(client)
    try:
        # Arguments go inside the task, since data that was scattered is lost with its worker.
        future = client.submit(partial(_caught, function), pure=False)
        try:
            result: _T | HloLabError = _awaited(client, future, timeout)
        finally:
            future.release()
    except HloLabError:
        raise
    except Exception as error:
        raise _unusable(error) from error
    if isinstance(result, HloLabError):
        raise result
    return result


def _awaited(client: Any, future: Any, timeout: float | None) -> Any:
    patience = min(timeout or _MOST_SECONDS_EMPTY, _MOST_SECONDS_EMPTY)
    deadline, last_seen = Deadline(None), time.monotonic()
    # Dask's own `result(timeout=)` can fail with an internal error when the time runs out.
    done = threading.Event()
    future.add_done_callback(lambda _: done.set())
    while True:
        is_last_chance = deadline.is_over
        if done.wait(GRACE_SECONDS if is_last_chance else _POLL_SECONDS):
            return future.result(timeout=_MOST_SECONDS_EMPTY)
        if threads_of(client):
            last_seen = time.monotonic()
        elif time.monotonic() - last_seen > patience:
            raise BackendError(f"The cluster has had no worker for {patience:g} s.", stage="start")
        if is_last_chance:
            message = f"The call {deadline.verdict} while waiting for the cluster."
            raise BackendError(f"{message}\n{TIMEOUT_ADVICE}", stage="execute")


def _caught(function: Callable[[], _T]) -> _T | HloLabError:
    """Returns our own errors, since Dask would log one that is raised, with the whole task."""
    try:
        return function()
    except HloLabError as error:
        return error


def _unusable(error: Exception) -> BackendError:
    if type(error).__name__ == "KilledWorker":
        return BackendError("Each Dask worker that tried this died.", stage="execute")
    return BackendError(
        f"The cluster could not run this: {type(error).__name__}: {error}\n"
        "Its scheduler must be up, and it and the workers need this version of hlo-lab.",
        stage="start",
    )
