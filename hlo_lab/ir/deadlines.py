"""Time limits. One that is applied holds for all that is called within it, however deep."""

import atexit
import contextvars
import functools
import inspect
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ParamSpec, TypeVar

from hlo_lab.ir.errors import BackendError

_P = ParamSpec("_P")
_T = TypeVar("_T")

TIMEOUT_ADVICE = "Pass a larger timeout=, or timeout=None to wait."
POLL_SECONDS = 0.05
GRACE_SECONDS = 0.3
"""How long work that is overdue has to stop by itself, and to say where it was."""
_INTERRUPT_SECONDS = 2.0
_EXIT_SECONDS = 120.0


class OutOfTime(Exception):
    """A deadline has passed."""


class Deadline:
    """A time limit, counted from now, that ends no later than the deadline that is applied.

    A timeout is paused while a worker starts, since that time says nothing about the module. A
    budget is never paused.
    """

    def __init__(self, seconds: float | None, *, is_budget: bool = False) -> None:
        outer = _applied.get()
        self._chain: list[Deadline] = [self, *(outer._chain if outer else ())]
        self._seconds = math.inf if seconds is None else float(seconds)
        self._end = time.monotonic() + self._seconds
        self._is_budget = is_budget
        self._paused_at: float | None = None

    @property
    def seconds(self) -> float:
        """The limit that ends first, as it was given."""
        return min(self._chain, key=Deadline._own_left)._seconds

    @property
    def is_over(self) -> bool:
        """Whether no time is left."""
        return not self.left

    @property
    def left(self) -> float:
        """The seconds that are left, from 0 to infinity."""
        return max(0.0, min(map(Deadline._own_left, self._chain)))

    def _own_left(self) -> float:
        return self._end - (self._paused_at or time.monotonic())

    @contextmanager
    def paused(self) -> Iterator[None]:
        """The time in the block counts for no timeout, only for budgets."""
        began = time.monotonic()
        timeouts = [limit for limit in self._chain if not (limit._is_budget or limit._paused_at)]
        for limit in timeouts:
            limit._paused_at = began
        try:
            yield
        finally:
            for limit in timeouts:
                limit._end += time.monotonic() - began
                limit._paused_at = None

    @property
    def verdict(self) -> str:
        """The phrase "timed out after 3 s"."""
        return f"timed out after {self.seconds:g} s"

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Within the block, no deadline is later than this one."""
        token = _applied.set(self)
        try:
            yield
        finally:
            _applied.reset(token)

    def wait(self, attempt: Callable[[float], bool]) -> bool:
        """Repeats `attempt`, which blocks for the seconds that it is given, until it succeeds.

        Returns False if the time runs out first.
        """
        while not self.is_over:
            if attempt(POLL_SECONDS):
                return True
        return False

    def call(self, work: Callable[[], _T]) -> _T:
        """Calls `work` with this deadline applied, and raises `OutOfTime` if it takes longer.

        Python cannot stop a NumPy kernel or a user's function. So the work is on a thread of its
        own, which is left behind when it is overdue, and ends at its next `check`.
        """
        if self.is_over:
            raise OutOfTime
        with self.applied():
            if self.left == math.inf:
                return work()
            task = _Task(work, self)
        try:
            task.start()
            if not (self.wait(task.done.wait) or task.done.wait(GRACE_SECONDS)):
                raise OutOfTime
        except KeyboardInterrupt:
            self._end = -math.inf
            task.done.wait(_INTERRUPT_SECONDS)
            raise
        return task.result()  # type: ignore[no-any-return]

    def prepare(self, work: Callable[[], _T], doing: str) -> _T:
        """As `call`, for what comes before a run. `doing` is such as "loading the module"."""
        try:
            return self.call(work)
        except OutOfTime:
            raise self.error(doing) from None

    def error(self, doing: str) -> BackendError:
        """The error for a call whose time ran out before the run began."""
        message = f"The call {self.verdict} while {doing} (stage: prepare).\n{TIMEOUT_ADVICE}"
        return BackendError(message, stage="prepare")


_applied: contextvars.ContextVar[Deadline | None] = contextvars.ContextVar("deadline", default=None)


def check() -> None:
    """Raises `OutOfTime` if the deadline that is applied has passed."""
    if (deadline := _applied.get()) and deadline.is_over:
        raise OutOfTime


def timed(verb: Callable[_P, _T]) -> Callable[_P, _T]:
    """Makes the keyword `timeout` of a public function count from its call."""
    default = inspect.signature(verb).parameters["timeout"].default

    @functools.wraps(verb)
    def limited(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        timeout: Any = kwargs.get("timeout", default)
        try:
            deadline = Deadline(timeout)
        except (TypeError, ValueError):
            deadline = Deadline(None)  # The function says what is wrong with it.
        with deadline.applied():
            return verb(*args, **kwargs)

    return limited


def left_behind() -> list[threading.Thread]:
    """The threads of `Deadline.call` that are overdue, and still at work."""
    tasks = (thread for thread in threading.enumerate() if isinstance(thread, _Task))
    return [task for task in tasks if task.deadline.is_over and not task.done.is_set()]


@atexit.register
def _await_left_behind() -> None:
    """OpenBLAS can deadlock if the process exits while another thread is in a product."""
    end = time.monotonic() + _EXIT_SECONDS
    for thread in left_behind():
        thread.join(max(0.0, end - time.monotonic()))


class _Task(threading.Thread):
    """A call on a thread that does not keep the process alive, in its maker's context."""

    def __init__(self, work: Callable[[], Any], deadline: Deadline) -> None:
        super().__init__(name="hlo-lab-task", daemon=True)
        self.done, self.deadline = threading.Event(), deadline
        self._work, self._variables = work, contextvars.copy_context()
        self._value: Any = None
        self._errors: list[BaseException] = []

    def run(self) -> None:
        try:
            self._value = self._variables.run(self._work)
        except BaseException as error:
            self._errors.append(error)
        self.done.set()

    def result(self) -> Any:
        if self._errors:
            # Its traceback refers to this object, and a cycle would keep large arrays alive.
            raise self._errors.pop()
        return self._value
