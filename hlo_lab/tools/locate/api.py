"""`hl.locate`."""

from hlo_lab.ir.errors import HloLabError
from hlo_lab.report.progress import progress
from hlo_lab.tools.compare.result import Comparison
from hlo_lab.tools.locate.localisation import find_fault
from hlo_lab.tools.locate.pair import Pair
from hlo_lab.tools.locate.result import Location, location_of


def locate(comparison: Comparison) -> Location:
    """Finds where one backend first differs from another, inside loops, calls and fusions too.

    The result has `.instruction`, which creates the difference; `.amplifier`, which makes it
    large or a NaN, or None; `.within`, `.together_with` and `.compiles`. Of several backends, the
    first is set against the next that differs from it.

    Raises:
        HloLabError: The backends agree, one of them failed, or a saved run lacks the values.
    """
    require_comparison(comparison, "locate")
    with progress("locate", unit="compile") as step:
        pair = Pair(comparison, step)
        return location_of(pair, find_fault(pair))


def require_comparison(given: object, verb: str) -> None:
    """Raises unless a verb's argument is the result of `hl.compare`."""
    if not isinstance(given, Comparison):
        raise HloLabError(
            f"{verb} takes the result of hl.compare, not a {type(given).__name__}: "
            f"hl.{verb}(hl.compare(module, inputs))."
        )
