"""Kills a worker that takes too long, or that is about to exhaust the machine's memory."""

import threading
from collections.abc import Callable

from hlo_lab.ir.deadlines import POLL_SECONDS, Deadline
from hlo_lab.values import memory

_RESERVE = 2**29
"""Memory that is kept for the user's kernel. The system's own killer may pick any process, and in
some containers it takes them all."""


class Watchdog:
    def __init__(self, deadline: Deadline, kill: Callable[[], None]) -> None:
        self.verdict: str | None = None
        """Why it killed, if it did."""
        self._deadline, self._kill = deadline, kill
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def _watch(self) -> None:
        floor = None
        while not self._done.wait(POLL_SECONDS):
            room = memory.available_bytes()
            if floor is None and room is not None:
                # A machine that was short of memory before the call is no reason to stop it.
                floor = min(_RESERVE, room // 2)
            if self._deadline.is_over:
                self.verdict = self._deadline.verdict
            elif floor is not None and room is not None and room < floor:
                self.verdict = "ran out of memory"
            else:
                continue
            self._kill()
            return
