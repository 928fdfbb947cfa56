"""What a step is, and the decorator that adds one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial


class Skip(Exception):
    """Raised by a step that this machine cannot do, with the reason."""


@dataclass(frozen=True)
class Step:
    name: str
    module: str
    """The Python module that registers it."""
    function: Callable[[str], None]
    """Takes the platform, runs in an empty folder, and raises if something is wrong."""
    seconds: float
    leaves: str | None
    """A file that it writes, which belongs beside the summary."""
    preallocates: bool
    """Whether its JAX takes most of the GPU's memory, as by default. It then runs alone."""


STEPS: dict[str, Step] = {}


def step(
    *cases: Callable[[], object],
    seconds: float = 120,
    leaves: str | None = None,
    preallocates: bool = False,
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Registers `function(on)` as a step, or `function(on, case())` as one for each case.

    In `leaves`, `{case}` stands for the name of the case.
    """

    def register(function: Callable[..., None]) -> Callable[..., None]:
        for names, bound in _variants(function, cases):
            name, file = "-".join(names).replace("_", "-"), leaves and leaves.format(case=names[-1])
            if name in STEPS:
                raise ValueError(f"There are two steps named {name}.")
            STEPS[name] = Step(name, function.__module__, bound, seconds, file, preallocates)
        return function

    return register


def _variants(
    function: Callable[..., None], cases: Sequence[Callable[[], object]]
) -> list[tuple[list[str], Callable[[str], None]]]:
    def with_case(case: Callable[[], object], on: str) -> None:
        function(on, case())

    if not cases:
        return [([function.__name__], function)]
    return [([function.__name__, case.__name__], partial(with_case, case)) for case in cases]
