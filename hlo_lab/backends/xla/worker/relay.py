"""Passes an executable's Python callbacks on to whoever is running it."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from .wire import Arrays

Answer = Callable[[int, int, Arrays], Arrays]
"""Gives a callback's results from its index, the number of the launch, and its operands."""


class Relay:
    """The callbacks of one executable. It holds no function between runs, so it can be cached."""

    def __init__(self, count: int) -> None:
        self.functions: Sequence[Callable[..., Any]] = [
            partial(self._call, index) for index in range(count)
        ]
        self.launches = 0
        self._answer: Answer | None = None
        self._lock = threading.Lock()

    @contextmanager
    def answered_by(self, answer: Answer) -> Iterator[None]:
        """Within the block, calls go to `answer`, one at a time."""
        self._answer = answer
        try:
            yield
        finally:
            self._answer = None

    def _call(self, index: int, *operands: Any) -> tuple[Any, ...]:
        with self._lock:
            if (answer := self._answer) is None:
                raise RuntimeError("The run that this callback belongs to has ended.")
            return tuple(answer(index, self.launches, list(operands)))
