"""Tells listeners of the compiles, runs, transfers and crashes that hlo-lab itself causes."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from hlo_lab.backends.result import Plan
from hlo_lab.values.dtypes import Value


class Event(NamedTuple):
    """One compile, run, transfer or crash."""

    kind: Literal["compile", "run", "transfer", "crash"]
    seconds: float
    name: str
    """The module's, or empty if a worker crashed while it converted one."""
    size: int = 0
    """The bytes of a transfer: a run's inputs and outputs together."""


_listeners: list[Callable[[Event], None]] = []


def subscribe(callback: Callable[[Event], None]) -> Callable[[], None]:
    """Calls back on the thread that did the work. Returns the function that unsubscribes."""

    def listener(event: Event) -> None:
        callback(event)

    def unsubscribe() -> None:
        with contextlib.suppress(ValueError):
            _listeners.remove(listener)

    _listeners.append(listener)
    return unsubscribe


def report(event: Event) -> None:
    """Tells every listener of an event."""
    for listener in tuple(_listeners):
        listener(event)


class Stages:
    """How long a call spent in each of the stages that it announced."""

    def __init__(self, first: str) -> None:
        self.current = first
        self._ended: defaultdict[str, float] = defaultdict(float)
        self._since = time.perf_counter()

    def enter(self, stage: str) -> None:
        """Ends the current stage, and begins this one."""
        now = time.perf_counter()
        self._ended[self.current] += now - self._since
        self.current, self._since = stage, now

    def seconds(self, *stages: str) -> float:
        """The time so far in these stages, or in all if none is named."""
        self.enter(self.current)
        return sum(self._ended[stage] for stage in stages or tuple(self._ended))

    def report_run(self, name: str, moved: Iterable[Value], plan: Plan | None) -> float:
        """Reports the transfer of the `moved` arrays, and each run. Returns the transfer's time."""
        size = sum(array.nbytes for array in moved if array is not None)
        transfer, runs = self.seconds("transfer"), sum(plan) if plan else 1
        report(Event("transfer", transfer, name, size))
        for _ in range(runs):
            report(Event("run", self.seconds("execute") / runs, name))
        return transfer
