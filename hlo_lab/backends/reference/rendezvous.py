"""Lets devices take turns, each on a thread of its own, and meet at collectives.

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

from hlo_lab.backends.reference.interpreter import Failure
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
    work: Callable[[], Any]
    turn: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(0))
    visits: Counter[Hashable] = field(default_factory=Counter)
    meeting: "_Meeting | None" = None
    """Where it is waiting."""
    thread: threading.Thread | None = None
    result: Any = None
    error: BaseException | None = None


@dataclass
class _Meeting:
    devices: Sequence[int]
    parcels: dict[int, Parcel] = field(default_factory=dict)


class Rendezvous:
    def __init__(self, limits: Limits, work: Sequence[Callable[[], Any]]) -> None:
        self._limits = limits
        self._devices = [_Device(each) for each in work]
        self._ready = deque(range(len(work)))
        self._meetings: dict[Hashable, _Meeting] = {}
        self._paused = threading.Semaphore(0)
        self._measured = -math.inf

    def run(self) -> list[Any]:
        """Raises the first failure of any device, or a deadlock."""
        try:
            while self._ready:
                number = self._ready.popleft()
                self._give_turn(number)
                if error := self._devices[number].error:
                    raise _on_device(error, number)
            waiting = {n: x.meeting for n, x in enumerate(self._devices) if x.meeting}
        finally:
            self._stop()
        if waiting:
            raise self._deadlock(waiting)
        return [each.result for each in self._devices]

    def exchange(self, number: int, devices: Sequence[int], parcel: Parcel) -> list[Any]:
        device, kind = self._devices[number], (tuple(devices), parcel.purpose)
        device.visits[kind] += 1
        key = kind, device.visits[kind]
        meeting = self._meetings.setdefault(key, _Meeting(devices))
        meeting.parcels[number] = parcel
        if len(meeting.parcels) == len(devices):
            del self._meetings[key]
            self._ready.extend(n for n in devices if self._devices[n].meeting is meeting)
        elif parcel.waits and not self._limits.is_cancelled:
            device.meeting = meeting
            self._paused.release()
            device.turn.acquire()
            device.meeting = None
        if self._limits.is_cancelled:
            raise Exceeded("was stopped")
        return [meeting.parcels[each] for each in devices] if parcel.waits else []

    def _give_turn(self, number: int) -> None:
        device = self._devices[number]
        # Values that are each too small for the interpreter to ask about add up over many devices.
        if time.monotonic() > self._measured + _MEASURE_SECONDS:
            require_memory(_HEADROOM, f"device {number} of {len(self._devices):,}")
            self._measured = time.monotonic()
        if device.thread:
            device.turn.release()
        else:
            context = contextvars.copy_context()
            thread = threading.Thread(target=context.run, args=(self._live, device), daemon=True)
            try:
                thread.start()
            except RuntimeError as error:
                message = f"The host has no thread for device {number}: {error}"
                raise BackendError(message, stage="execute") from None
            device.thread = thread
        # On Windows, a wait with no timeout cannot be interrupted.
        while not self._paused.acquire(timeout=_POLL_SECONDS):
            pass

    def _live(self, device: _Device) -> None:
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
            device.turn.release()
        for _, thread in alive:
            thread.join(_GRACE_SECONDS)

    def _deadlock(self, waiting: dict[int, _Meeting]) -> BaseException:
        """Each device that was stopped has a failure that says where it was."""
        errors = {n: self._devices[n].error for n in waiting}
        places = {n: error.place for n, error in errors.items() if isinstance(error, Failure)}
        first, meeting = next(iter(waiting.items()))
        absent = [
            f"device {n} " + (f"waits at {places[n][1].name}" if n in places else "has ended")
            for n in meeting.devices
            if n not in meeting.parcels
        ]
        message = f"is in a deadlock: device {first} waits here, but {listing(absent, 4)}"
        return Failure(places[first], "run.deadlock", message)


def _on_device(error: BaseException, number: int) -> BaseException:
    if isinstance(error, Failure):
        error.args = (f"(on device {number}) {error}",)
    return error
