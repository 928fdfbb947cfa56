"""`Location`, the result of `hl.locate`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from hlo_lab.module import Module
from hlo_lab.report.blocks import Block
from hlo_lab.report.result import Result
from hlo_lab.tools.locate import report
from hlo_lab.tools.locate.localisation import Fault
from hlo_lab.tools.locate.pair import Pair
from hlo_lab.tools.locate.symptom import Reading
from hlo_lab.transforms.driver import users_own
from hlo_lab.transforms.inliner import CallSite, Origin

if TYPE_CHECKING:
    import pandas as pd


class Caller(NamedTuple):
    """A loop, a call, a fusion or a conditional around the instruction."""

    instruction: str
    iteration: int | None
    """Of a loop, from 1."""


@dataclass(frozen=True, repr=False, eq=False)
class Location(Result):
    """The result of `hl.locate`. Its table has a row for each instruction that was measured."""

    module: Module
    backends: tuple[str, str]
    instruction: str
    """The one that creates the difference."""
    within: tuple[Caller, ...]
    """The loops, calls and fusions around it, the outermost first."""
    together_with: tuple[str, ...] | None
    """What must be compiled with it for it to differ. None if that could not be tried."""
    amplifier: str | None
    """The one that makes much more of the error, or a NaN."""
    errors: Mapping[str, Reading]
    """For each instruction whose values were seen."""
    compiles: int
    notes: tuple[str, ...]

    @property
    def name(self) -> str:
        """The name of the module."""
        return self.module.name

    def _blocks(self) -> Iterable[Block]:
        return report.blocks(self)

    def _table(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(report.rows(self))

    def _input_paths(self) -> Iterable[str]:
        return [self.module.ir.document.path]


def location_of(pair: Pair, fault: Fault) -> Location:
    """A fault in the names of the user's own module."""
    module, origins = pair.module, fault.case.origins

    def label(place: Origin | CallSite) -> str:
        own = users_own(module, f"{place.computation}/{place.name}")
        own = own or users_own(module, place.name)
        return module.label(own[0], own[1].name) if own else place.name

    errors: dict[str, Reading] = {}
    for origin, seen in fault.readings.items():
        for name in (label(origin), *map(label, origin.within)):
            errors[name] = max(errors.get(name, seen), seen, key=lambda reading: reading.size)
    origin = origins[fault.creator]
    errors[label(origin)] = fault.own
    others = fault.window.members[:-1] if fault.window else ()
    together = dict.fromkeys(label(origins[step]) for step in others if step in origins)
    return Location(
        module=Module(module),
        backends=(pair.sides[0].name, pair.sides[1].name),
        instruction=label(origin),
        within=tuple(Caller(label(site), site.iteration) for site in origin.within),
        together_with=tuple(together) if fault.window else None,
        amplifier=label(fault.amplifier) if fault.amplifier else None,
        errors=errors,
        compiles=pair.compiles,
        notes=tuple(fault.notes),
    )
