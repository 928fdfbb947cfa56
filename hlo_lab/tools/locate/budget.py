"""The `budget=` of `locate`, `bisect` and `reduce`, which end with the best that they have."""

import math
import numbers
from collections.abc import Callable
from typing import Literal

from hlo_lab.ir import deadlines
from hlo_lab.ir.deadlines import Deadline, OutOfTime
from hlo_lab.ir.errors import HloLabError

DEFAULT_BUDGET = 600.0

Ending = Literal["finished", "out of time", "interrupted"]
ENDINGS = {
    "out of time": "The budget ran out, and this is the best so far.",
    "interrupted": "It was interrupted, and this is the best so far.",
}


def require_budget(budget: float | None) -> None:
    """Raises unless the budget is None or a positive number."""
    if budget is not None and not (
        isinstance(budget, numbers.Real) and (0 < budget < 1e308 or budget == math.inf)
    ):
        raise HloLabError(f"budget= takes a positive number of seconds or None, not {budget!r}.")


def spend(deadline: Deadline, work: Callable[[], object]) -> Ending:
    """Does the work until it ends, the deadline passes or the user interrupts it.

    Work that is overdue is left behind on its thread, so it must publish what it finds as it goes.
    """

    def checked() -> None:
        try:
            work()
        except HloLabError:
            deadlines.check()  # A run that the deadline cut short has not failed.
            raise

    try:
        deadline.call(checked)
    except OutOfTime:
        return "out of time"
    except KeyboardInterrupt:
        return "interrupted"
    return "finished"
