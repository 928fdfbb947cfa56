"""`Location`, the result of `hl.locate`: in words, as a table, and painted on the graph."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hlo_lab.ir.origins import Origin
from hlo_lab.ir.wording import count, file_and_line, listing, shorten
from hlo_lab.module import Module
from hlo_lab.report.blocks import Block, Code, Data, Heading, Notes, Text
from hlo_lab.report.result import Result
from hlo_lab.report.tables import MAX, with_origin
from hlo_lab.syntax.printer import to_text
from hlo_lab.tools.compare.verdict import Verdict
from hlo_lab.tools.locate.budget import ENDINGS, Ending
from hlo_lab.tools.locate.symptom import UNEQUAL, Reading
from hlo_lab.tools.run.values import strict
from hlo_lab.viewer.blocks import GraphView

if TYPE_CHECKING:
    import pandas as pd

    from hlo_lab.viewer.explorer.session import Session

_WIDTH = 160
_ROUNDING_ULPS = 4
_MEASURES = ("absolute", "relative", "ulps", "mismatches", "nan_mismatches")
_SIZE = "error ÷ tolerance"
_MEANINGS: dict[Verdict | None, str] = {
    "rounding": "This is only rounding, and no fault: the outputs are within their noise.",
    "unspecified": "This is no fault: XLA promises no single answer there.",
    "mismatch": "This is a mismatch: the outputs differ by more than rounding can explain.",
}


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
    within: tuple[Caller, ...] = ()
    """The loops, calls and fusions around it, the outermost first."""
    together_with: tuple[str, ...] | None = None
    """What must be compiled with it for it to differ. None if that could not be tried."""
    amplifier: str | None = None
    """The one that makes much more of the error, or a NaN."""
    errors: Mapping[str, Reading] = field(default_factory=dict)
    """For each instruction whose values were seen."""
    compiles: int = 0
    notes: tuple[str, ...] = ()
    ending: Ending = "finished"
    suspects: tuple[str, ...] = ()
    """If the search was stopped, those that it had not ruled out. `instruction` is the last."""
    verdict: Verdict | None = None
    """On the difference that was followed. None if it was judged by a given tolerance."""

    @property
    def name(self) -> str:
        """The name of the module."""
        return self.module.name

    def _blocks(self) -> Iterable[Block]:
        first, second = self.backends
        yield Heading(f"{self.name}: {second} first differs from {first} at {creator_of(self)}")
        if self.ending != "finished":
            left = f"Not ruled out: {listing(self.suspects, 8)}."
            yield Text(f"{ENDINGS[self.ending]}\n{left}", indent=2)
        if meaning := _MEANINGS.get(self.verdict):
            yield Text(meaning, indent=2)
        for role, name, sentences in _roles(self):
            origin = _origin(self, name)
            yield Code(f"{role}: {_written(self, name, origin)}", indent=2)
            if code := self.module.ir.code_at(origin.source):
                yield Code(shorten(code, _WIDTH), indent=4)
            if origin.is_backward:
                sentences.insert(0, "It belongs to the backward pass.")
            yield Text("\n".join(sentences), indent=4)
        yield Notes([*self.notes, f"It took {count(self.compiles, 'compile')}."], prefix="  ")
        yield GraphView(lambda: session(self), panes=("details",), with_picture=True)
        yield Data(self._fields)

    def _fields(self) -> dict[str, object]:
        keys = ("backends", "instruction", "together_with", "amplifier", "compiles", "notes")
        return {
            **{key: getattr(self, key) for key in (*keys, "ending", "suspects", "verdict")},
            "within": [{"instruction": name, "turn": iteration} for name, iteration in self.within],
            "errors": strict(_rows(self)),
        }

    def _table(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(_rows(self))

    def _input_paths(self) -> Iterable[str]:
        return [self.module.ir.document.path]


def creator_of(found: Location) -> str:
    """The instruction that creates the difference, with the user's line if it has one."""
    if len(found.suspects) > 1:
        ends = f"{found.suspects[0]} to {found.instruction}"
        return f"one of {count(len(found.suspects), 'instruction')}, from {ends}"
    source = _origin(found, found.instruction).source
    place = named(found, found.instruction)
    return f"{place}, {file_and_line(source)}" if source else place


def named(found: Location, name: str, iteration: int | None = None) -> str:
    """An instruction's name, with its opcode and, for a loop, the iteration."""
    when = f", iteration {iteration:,}" if iteration else ""
    return f"{name} ({found.module[name].opcode}{when})"


def session(found: Location) -> Session:
    """The graph, opened at the instruction, with an overlay of errors and one of roles."""
    import pandas as pd

    from hlo_lab.viewer.explorer.session import Session
    from hlo_lab.viewer.explorer.subject import Subject

    module = found.module.ir
    if not found.errors:
        painted = Session(Subject(module))
        painted.set("overlay", pd.Series(_unmeasured_roles(found), name="role"))
        painted.select(found.instruction)
        return painted
    opened = {module.find(name)[0].name for name in found.errors}
    # A caller counts the roles inside it, so its own would be counted twice.
    names = [x for x in found.errors if opened.isdisjoint(name for _, name in module[x].calls)]
    painted = Session(Subject(module))
    painted.set("overlay", pd.Series({x: _role_of(found, x) for x in names}, name="role"))
    sizes = [(name, _tolerances(reading)) for name, reading in found.errors.items()]
    errors = with_origin(pd.DataFrame(sizes, columns=["instruction", _SIZE]), {_SIZE: MAX})
    painted.set("overlay", errors.set_index("instruction")[_SIZE])
    painted.select(found.instruction)
    return painted


def _unmeasured_roles(found: Location) -> dict[str, str]:
    return dict.fromkeys(found.suspects, "suspect") or {found.instruction: "creates"}


def _role_of(found: Location, name: str) -> str:
    if name in (found.instruction, found.amplifier):
        return "creates" if name == found.instruction else "amplifies"
    size = found.errors[name].size
    return "differs" if size > 1 else "within tolerance" if size else "same"


def _rows(found: Location) -> list[dict[str, Any]]:
    """The role and the error of each instruction that was measured, in the module's order."""
    module = found.module.ir
    if not found.errors:
        roles = _unmeasured_roles(found).items()
        return [{"instruction": x, "opcode": module[x].opcode, "role": role} for x, role in roles]
    labels = ((module.label(owner, x.name), x.opcode) for owner, x in module.walk())
    return [
        {
            "instruction": name,
            "opcode": opcode,
            "role": _role_of(found, name),
            "tolerances": _tolerances(reading),
            **{key: getattr(reading.error, key) for key in _MEASURES},
            "source": str(source) if (source := _origin(found, name).source) else None,
        }
        for name, opcode in labels
        if (reading := found.errors.get(name))
    ]


def _tolerances(reading: Reading) -> float:
    return math.inf if reading.size >= UNEQUAL else reading.size


def _roles(found: Location) -> Iterator[tuple[str, str, list[str]]]:
    if not (own := found.errors.get(found.instruction)):
        return
    said = []
    if found.within:
        said.append(f"It is inside {' › '.join(named(found, *site) for site in found.within)}.")
    said.append(_size(found, own))
    if found.together_with:
        said.append(
            "Alone, on equal operands, it agrees. It differs when it is compiled together with "
            f"{listing(found.together_with, 5)}."
        )
    elif found.together_with is not None:
        said.append("It differs by itself, on equal operands.")
    if own.size <= 1 and found.verdict == "mismatch":
        said.append("That is small, but enough to take the outputs beyond their noise.")
    elif own.size <= 1:
        is_small = own.error.ulps <= _ROUNDING_ULPS
        said.append("That is ordinary rounding." if is_small else "That is within the tolerance.")
    yield "creator", found.instruction, said
    if found.amplifier:
        grown = found.errors[found.amplifier]
        makes = "makes much more of that error"
        if math.isinf(grown.size):
            makes = "turns it into a NaN or an infinity"
        yield "amplifier", found.amplifier, [f"It {makes}.", _size(found, grown)]


def _size(found: Location, reading: Reading) -> str:
    error = reading.error
    if error.incomparable:
        return f"Its real size differs: {error.incomparable}."
    if not error.worst:
        return "Its own value was not seen to differ."
    worst, (first, second) = error.worst[0], found.backends
    element = f"Element {list(worst.position)}" if worst.position else "It"
    values = f"{_number(worst.expected)} on {first} and {_number(worst.actual)} on {second}"
    beyond = f"; {error.mismatches:,} of {error.elements:,} beyond tolerance"
    return f"{element} is {values}{beyond if error.mismatches else ''}."


def _number(value: complex) -> str:
    """With the digits that tell it from its neighbours, and no more."""
    is_narrow = isinstance(value, float) and abs(value) < 3e38 and float(np.float32(value)) == value
    return f"{value:.9g}" if is_narrow else str(value)


def _origin(found: Location, name: str) -> Origin:
    """Where an instruction came from. For the creator, the calls that led to it are known."""
    module = found.module.ir
    within = found.within if name == found.instruction else ()
    calls = [module.find(caller.instruction) for caller in within]
    return module.origins.of(*module.find(name), calls)


def _written(found: Location, name: str, origin: Origin) -> str:
    instruction = found.module[name].ir
    attributes = instruction.attributes.without("metadata", "backend_config")
    text = shorten(to_text(replace(instruction, attributes=attributes)).replace("\n", " "), _WIDTH)
    has_text = instruction.line and not found.module.ir.is_live
    places = [f"line {instruction.line}"] if has_text else []
    if origin.source or origin.op_name:
        places.append(str(origin.source or shorten(origin.op_name, _WIDTH)))
    return f"{text}  ({', '.join(places)})" if places else text
