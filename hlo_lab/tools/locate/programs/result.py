"""The `Location` of a difference between two programs, which has a place in each."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from hlo_lab.ir.frames import Source
from hlo_lab.ir.wording import file_and_line, shorten
from hlo_lab.module import Module
from hlo_lab.report.blocks import Block, Code, Data, Heading, Notes, Text
from hlo_lab.syntax.printer import to_text
from hlo_lab.tools.locate.budget import ENDINGS
from hlo_lab.tools.locate.result import Caller, Location, session
from hlo_lab.viewer.blocks import GraphView

_WIDTH = 160


class Spot(NamedTuple):
    """One run of an instruction in one of two programs."""

    module: Module
    instruction: str
    source: Source | None
    """Its Python line, by the calls that led to this run."""
    within: tuple[Caller, ...] = ()
    is_backward: bool = False

    def __str__(self) -> str:
        instruction = self.module[self.instruction]
        if instruction.opcode == "parameter" and not self.within:
            path = self.module.ir.input_paths[instruction.ir.parameter_number or 0]
            return f"the input {path or self.instruction}"
        where = f", {file_and_line(self.source)}" if self.source else ""
        return f"{self.instruction} ({instruction.opcode}){where}"


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class LocationInPrograms(Location):
    """The result of `hl.locate` for two programs. `module` is the one that was measured."""

    first: tuple[Spot, Spot]
    """The first value that differs: in that program, and in the baseline."""
    agreeing: tuple[tuple[Spot, Spot], ...] = ()
    """The last values before it that both programs have."""
    has_common_value: bool = True
    """False if only their inputs and outputs could be paired."""
    _sentences: tuple[str, ...] = ()

    def _blocks(self) -> Iterable[Block]:
        against, source = self.backends
        if self.has_common_value:
            yield Heading(f"{source} first differs from {against} at {self.first[0]}")
        else:
            yield Heading(
                f"{source} and {against} have no value in common but their inputs, so they first "
                f"differ at an output: {self.first[0]}"
            )
        if self.ending != "finished":
            yield Text(ENDINGS[self.ending], indent=2)
        for name, spot in zip((source, against), self.first, strict=True):
            yield from _described(name, spot)
        yield Text("\n".join(self._sentences), indent=2)
        if self.agreeing:
            yield Text("The last values that agree:", indent=2)
            lines = [f"{a} in {source}, and {b} in {against}" for a, b in self.agreeing]
            yield Text("\n".join(lines), indent=4)
        yield Notes(self.notes, prefix="  ")
        yield GraphView(lambda: session(self), panes=("details",), with_picture=True)
        yield Data(self._fields)

    def _fields(self) -> dict[str, object]:
        return {
            **super()._fields(),
            "first": [_as_data(spot) for spot in self.first],
            "agreeing": [[_as_data(spot) for spot in pair] for pair in self.agreeing],
            "has_common_value": self.has_common_value,
        }

    def _input_paths(self) -> Iterable[str]:
        return [spot.module.ir.document.path for spot in self.first]


def _as_data(spot: Spot) -> dict[str, object]:
    return {"instruction": spot.instruction, "source": str(spot.source) if spot.source else None}


def _described(program: str, spot: Spot) -> Iterator[Block]:
    module, instruction = spot.module, spot.module[spot.instruction].ir
    attributes = instruction.attributes.without("metadata", "backend_config")
    text = shorten(to_text(replace(instruction, attributes=attributes)).replace("\n", " "), _WIDTH)
    places = [f"line {instruction.line}"] if instruction.line and not module.ir.is_live else []
    places += [str(spot.source)] if spot.source else []
    where = f"  ({', '.join(places)})" if places else ""
    yield Code(f"in {program}: {text}{where}", indent=2)
    if code := module.ir.code_at(spot.source):
        yield Code(shorten(code, _WIDTH), indent=4)
    said = ["It belongs to the backward pass."] if spot.is_backward else []
    if loops := [f"{name}, iteration {turn:,}" for name, turn in spot.within if turn]:
        said.append(f"It is inside {' › '.join(loops)}.")
    if said:
        yield Text(" ".join(said), indent=4)
