"""`hl.bisect`: the compiler pass behind a difference, a crash, a hang or a compile error."""

from dataclasses import replace

from hlo_lab.backends.protocol import ReferenceBackend, XlaBackend
from hlo_lab.ir.deadlines import GRACE_SECONDS, Deadline
from hlo_lab.ir.errors import BackendError, HloLabError
from hlo_lab.ir.module import Module
from hlo_lab.report.progress import progress
from hlo_lab.tools.bisect.crashes import CrashSearch
from hlo_lab.tools.bisect.differences import DifferenceSearch
from hlo_lab.tools.bisect.result import Bisection
from hlo_lab.tools.compare.result import Comparison
from hlo_lab.tools.compare.verdict import Side
from hlo_lab.tools.locate.api import require_comparison
from hlo_lab.tools.locate.budget import DEFAULT_BUDGET, require_budget, spend
from hlo_lab.tools.locate.pair import Step, is_absent


def bisect(
    comparison: Comparison | BackendError, *, budget: float | None = DEFAULT_BUDGET
) -> Bisection:
    """Finds the compiler passes behind a difference, a crash, a hang or a compile error.

    The result has `.passes`, their names, which is empty if no pass is at fault; `.changes`, their
    snapshots, each with a `.diff`; and for a difference `.location`, as from `locate`.

    Args:
        comparison: One in which the backends differ or XLA failed, or the error that
            `hl.run` raised.
        budget: Seconds from this call, or None for no limit. When they run out or you interrupt
            the call, the result is the best so far, and `.ending` says so.

    Raises:
        HloLabError: The backends agree, or none of those at fault is XLA.
    """
    require_budget(budget)
    deadline = Deadline(budget, is_budget=True)
    with progress("bisect", unit="compile") as step:
        search = _search_for(comparison, step)
        # However small the budget, a small comparison with nothing to follow is refused.
        ending = spend(Deadline(deadline.left + GRACE_SECONDS, is_budget=True), search.prepare)
        if ending == "finished":
            ending = spend(deadline, search.run)
    found = search.found
    return replace(found, ending=ending, suspects=() if ending == "finished" else found.suspects)


def _search_for(failure: object, step: Step) -> CrashSearch | DifferenceSearch:
    """A crash goes before a difference."""
    if isinstance(failure, BackendError):
        side, inputs = _side_of(failure)
        return CrashSearch(side, inputs, (), step)
    if not isinstance(failure, Comparison):
        raise HloLabError(
            "bisect takes the result of hl.compare or the hl.BackendError of a run, not a "
            f"{type(failure).__name__}: hl.bisect(hl.compare(module, inputs))."
        )
    require_comparison(failure, "bisect")
    ran = [side for side in failure.sides if side.run]
    for side in failure.sides:
        if not (side.failure and isinstance(side.backend, XlaBackend)) or is_absent(side):
            continue
        # An op that one version lacks is no reason to overlook a difference between two others.
        if side.failure.stage not in ("prepare", "parse", "convert") or len(ran) < 2:
            return CrashSearch(side, failure.inputs, ran, step)
    return DifferenceSearch(failure, step)


def _side_of(error: BackendError) -> tuple[Side, object]:
    """The run that raised an error, and its inputs."""
    match getattr(error, "attempt", None):
        case (Module() as module, inputs, XlaBackend() as backend):
            side = Side(backend.name, backend, None, error, module, backend.options)
            if is_absent(side):
                why = "did not start, which no pass is to blame for"
                raise HloLabError(f"{side.name} {why}.\n{error}")
            return side, inputs
        case (_, _, ReferenceBackend()):
            raise HloLabError("This error is the reference's, which has no passes to disable.")
    raise HloLabError(
        "This error does not have its module: only one that hl.run raised does. "
        "For a backend that failed in a comparison, pass the comparison."
    )
