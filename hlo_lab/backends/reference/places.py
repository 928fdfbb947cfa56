"""The way back from a place in the upgraded module that ran to the user's own."""

from hlo_lab.backends.reference.plan import Place
from hlo_lab.ir.diagnostics import Finding, Severity
from hlo_lab.ir.module import Module
from hlo_lab.transforms.driver import users_own

Calls = tuple[Place, ...]
"""The calls that led to an instruction, the outermost first."""


def own_place(original: Module, place: Place) -> Place:
    """The user's own instruction for a place in the upgraded module."""
    return users_own(original, f"{place[0].name}/{place[1].name}") or place


def finding_at(
    original: Module,
    place: Place,
    code: str,
    message: str,
    severity: Severity = "error",
    calls: Calls = (),
) -> Finding:
    """A finding about the user's own instruction for `place`. `message` goes after its name."""
    owner, instruction = own_place(original, place)
    route = [own_place(original, call) for call in calls]
    message = f"{instruction.name} {message}"
    return original.finding(owner, instruction, code, message, severity, calls=route)
