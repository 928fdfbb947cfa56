"""Runs several devices, each on a thread of its own, and joins them at collectives.

Only one runs at a time, until it has to wait for another. So the order of all that happens is the
same in every run, nothing that devices share needs a lock, and a deadlock is seen at once.
"""

import contextvars
import math
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from hlo_lab.backends.reference.plan import Failure
from hlo_lab.backends.reference.settings import Exceeded, Limits
from hlo_lab.ir.errors import BackendError
from hlo_lab.ir.wording import listing
from hlo_lab.ops.collectives import Parcel
from hlo_lab.values.memory import require_memory

_POLL_SECONDS = 0.1
_GRACE_SECONDS = 2
_MEASURE_SECONDS = 0.01
_HEADROOM = 2**27


@dataclass
class _Device:
    """One device's thread and its state."""

    work: Callable[[], Any]
    may_run: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(0))
    visits: Counter[Hashable] = field(default_factory=Counter)
    collective: "_Collective | None" = None
    """Where it is waiting."""
    thread: threading.Thread | None = None
    result: Any = None
    error: BaseException | None = None


@dataclass
class _Collective:
    """One execution of a collective, with what its devices have sent so far."""

    devices: Sequence[int]
    parcels: dict[int, Parcel] = field(default_factory=dict)


class Rendezvous:
    """Schedules the devices of a run. `work` has one function for each."""

    def __init__(self, limits: Limits, work: Sequence[Callable[[], Any]]) -> None:
        self._limits = limits
        self._devices = [_Device(function) for function in work]
        self._ready = deque(range(len(work)))
        self._pending: dict[Hashable, _Collective] = {}
        self._paused = threading.Semaphore(0)
        self._measured = -math.inf

    def run(self) -> list[Any]:
        """Returns each device's result. Raises the first failure of any, or a deadlock."""
        try:
            while self._ready:
                number = self._ready.popleft()
                self._resume(number)
                if error := self._devices[number].error:
                    raise _on_device(error, number)
            waiting = {n: x.collective for n, x in enumerate(self._devices) if x.collective}
        finally:
            self._stop()
        if waiting:
            raise self._deadlock(waiting)
        return [device.result for device in self._devices]

    def exchange(self, number: int, devices: Sequence[int], parcel: Parcel) -> list[Any]:
        """Sends device `number`'s parcel, and if it waits, returns those of all `devices`."""
        device, kind = self._devices[number], (tuple(devices), parcel.purpose)
        device.visits[kind] += 1
        key = kind, device.visits[kind]
        collective = self._pending.setdefault(key, _Collective(devices))
        collective.parcels[number] = parcel
        if len(collective.parcels) == len(devices):
            del self._pending[key]
            self._ready.extend(n for n in devices if self._devices[n].collective is collective)
        elif parcel.waits and not self._limits.is_cancelled:
            device.collective = collective
            self._paused.release()
            device.may_run.acquire()
            device.collective = None
        if self._limits.is_cancelled:
            raise Exceeded("was stopped")
        return [collective.parcels[peer] for peer in devices] if parcel.waits else []

    def _resume(self, number: int) -> None:
        device = self._devices[number]
        # Values that are each too small for the interpreter to ask about add up over many devices.
        if time.monotonic() > self._measured + _MEASURE_SECONDS:
            require_memory(_HEADROOM, f"device {number} of {len(self._devices):,}")
            self._measured = time.monotonic()
        if device.thread:
            device.may_run.release()
        else:
            context = contextvars.copy_context()
            thread = threading.Thread(
                target=context.run, args=(self._run_device, device), daemon=True
            )
            try:
                thread.start()
            except RuntimeError as error:
                message = f"The host has no thread for device {number}: {error}"
                raise BackendError(message, stage="execute") from None
            device.thread = thread
        # On Windows, a wait with no timeout cannot be interrupted.
        while not self._paused.acquire(timeout=_POLL_SECONDS):
            pass

    def _run_device(self, device: _Device) -> None:
        try:
            device.result = device.work()
        except BaseException as error:
            device.error = error
        self._paused.release()

    def _stop(self) -> None:
        """A kernel that is still busy after the grace ends by itself, at its next step."""
        alive = [(x, x.thread) for x in self._devices if x.thread and x.thread.is_alive()]
        self._limits.is_cancelled = True
        for device, _ in alive:
            device.may_run.release()
        for _, thread in alive:
            thread.join(_GRACE_SECONDS)

    def _deadlock(self, waiting: dict[int, _Collective]) -> BaseException:
        """Each device that was stopped has a failure that says where it was."""
        errors = {n: self._devices[n].error for n in waiting}
        places = {n: error.place for n, error in errors.items() if isinstance(error, Failure)}
        first, collective = next(iter(waiting.items()))
        absent = [
            f"device {n} " + (f"waits at {places[n][1].name}" if n in places else "has ended")
            for n in collective.devices
            if n not in collective.parcels
        ]
        message = f"is in a deadlock: device {first} waits here, but {listing(absent, 4)}"
        return Failure(places[first], "run.deadlock", message)


def _on_device(error: BaseException, number: int) -> BaseException:
    if isinstance(error, Failure):
        error.args = (f"(on device {number}) {error}",)
    return error
