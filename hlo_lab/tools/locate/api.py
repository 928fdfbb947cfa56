"""`locate`, `bisect` and `reduce`."""

import numbers
import time
from collections.abc import Callable

from hlo_lab.ir.deadlines import GRACE_SECONDS, Deadline
from hlo_lab.ir.errors import BackendError, HloLabError
from hlo_lab.ir.module import Module
from hlo_lab.report.progress import progress
from hlo_lab.tools.bisect import result as bisection
from hlo_lab.tools.compare.result import Comparison
from hlo_lab.tools.load.api import Loadable
from hlo_lab.tools.locate import result as location
from hlo_lab.tools.locate.pair import Pair
from hlo_lab.tools.reduce import result, starts
from hlo_lab.tools.run.api import Inputs, load_to_run

DEFAULT_BUDGET = 600.0

Test = Callable[..., object]


def locate(comparison: Comparison) -> location.Location:
    """Finds the instruction at which two backends part, inside loops, calls and fusions too.

    The result has `.instruction`, which creates the difference; `.amplifier`, which makes it
    large or a NaN, or None; `.within`, `.together_with` and `.compiles`. Of several backends, the
    first is set against the next that differs from it.

    Raises:
        HloLabError: The backends agree, one of them failed, or a saved run lacks the values.
    """
    with progress("locate", unit="compile") as step:
        return location.locate(Pair(_compared(comparison, "locate"), step))


def bisect(comparison: Comparison) -> bisection.Bisection:
    """Finds the compiler passes without which two backends agree.

    The result has `.passes`, their names, which is empty if no pass is to blame; `.changes`, their
    snapshots, each with a `.diff`; and `.location`, as from `locate`.

    Raises:
        HloLabError: The backends agree, one of them failed, or neither is XLA.
    """
    with progress("bisect", unit="compile") as step:
        return bisection.bisect(Pair(_compared(comparison, "bisect"), step))


def reduce(
    failure: Comparison | BackendError | Loadable | tuple[Loadable, Test],
    predicate: Test | None = None,
    *,
    inputs: Inputs = None,
    budget: float | None = DEFAULT_BUDGET,
) -> result.Reduction:
    """Shrinks a failure to a small module with inputs that fails in the same way.

    The result has `.module` and `.inputs`, and `.save(folder)` writes them with a script that needs
    only jax and NumPy. When time runs out or you interrupt it, the best so far is returned.

    Args:
        failure: A comparison with a mismatch or a crash; the error that `hl.run` raised; or, with
            a predicate, a module or anything that `load` takes.
        predicate: Takes `(module)` or `(module, inputs)`, and is true of those that fail.
        inputs: With a predicate, the module's inputs, as in `run`.
        budget: Seconds from this call, or None for no limit.

    Raises:
        HloLabError: There is no failure to begin with.
    """
    require_budget(budget)
    began, deadline = time.monotonic(), Deadline(budget, is_budget=True)
    if isinstance(failure, tuple) and len(failure) == 2 and predicate is None:
        failure, predicate = failure
    if isinstance(failure, Comparison | BackendError) and (predicate or inputs is not None):
        raise HloLabError("A predicate and inputs= go with a module, not with a failure.")
    with progress("reduce", unit="try") as step:
        if isinstance(failure, Comparison):
            start = starts.of_comparison(failure, step)
        elif isinstance(failure, BackendError):
            start = starts.of_error(failure)
        elif callable(predicate) and not isinstance(failure, tuple):
            start = starts.of_predicate(*_loaded(failure, inputs, deadline), predicate)
        else:
            raise HloLabError(
                "reduce takes the result of hl.compare, the hl.BackendError of a run, or a module "
                f"and a function. It got {type(failure).__name__} and predicate={predicate!r}."
            )
        return result.reduce(start, deadline, step, began)


def require_budget(budget: float | None) -> None:
    if budget is not None and not (isinstance(budget, numbers.Real) and float(budget) > 0):
        raise HloLabError(f"budget= takes a positive number of seconds or None, not {budget!r}.")


def _loaded(source: Loadable, inputs: Inputs, budget: Deadline) -> tuple[Module, Inputs]:
    deadline = Deadline(budget.left + 2 * GRACE_SECONDS, is_budget=True)
    try:
        with deadline.applied():
            return load_to_run(source, inputs, None, 0)
    except BackendError:
        if not deadline.is_over:
            raise
    raise HloLabError(f"The budget of {budget.seconds:g} s ran out before the module was loaded.")


def _compared(comparison: object, verb: str) -> Comparison:
    if not isinstance(comparison, Comparison):
        raise HloLabError(
            f"{verb} takes the result of hl.compare, not a {type(comparison).__name__}: "
            f"hl.{verb}(hl.compare(module, inputs))."
        )
    return comparison
