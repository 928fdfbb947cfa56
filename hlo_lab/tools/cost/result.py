"""The cost of a whole run: each instruction's own, times how often it runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple

from hlo_lab.analysis.costs import Cost, Costs
from hlo_lab.analysis.dataflow import TripCounts
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.frames import Source
from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.wording import printable_table
from hlo_lab.ops import traits
from hlo_lab.report.blocks import Block
from hlo_lab.report.result import Result
from hlo_lab.tools.cost import report

if TYPE_CHECKING:
    import pandas as pd

_RUNS_CALLEES = traits.CONTROL_FLOW | traits.ASYNC_CALLS
_ONCE = "has an unknown trip count, so its body is counted once"
_COSTLIEST = "runs a branch that is not known, so the costliest is counted"


class Entry(NamedTuple):
    """One instruction, with the cost of one run of it and how often it runs."""

    owner: Computation
    instruction: Instruction
    cost: Cost
    runs: int
    uncertain_at: str
    """The loop or conditional that makes `runs` uncertain."""


@dataclass(frozen=True, repr=False, eq=False)
class CostAnalysis(Result):
    """The result of `hl.cost`. Arrays count as declared, and dynamic sizes at their bounds."""

    _module: Module
    flops: int
    transcendentals: int
    """Exponentials, roots and the like, which XLA counts apart from FLOPs."""
    bytes_accessed: int
    trips: Mapping[str, int | None]
    """For each loop, how often one run of it runs its body. None if that is not known."""
    unknown: Mapping[str, str]
    """The instructions that make the totals uncertain, each with the reason."""
    _entries: tuple[Entry, ...]
    _calls: Mapping[str, list[tuple[str, str, int]]]
    """For each computation, what it runs, as (instruction, callee, times)."""

    @property
    def name(self) -> str:
        return self._module.name

    def by(self, key: str) -> pd.DataFrame:
        """The totals for each "opcode", "scope", "source" or "computation", by FLOPs."""
        return printable_table(report.grouped(self, key))

    def _runs_by_line(self, entry: Entry) -> Mapping[Source | None, int]:
        """An instruction's runs, by line. A helper with no line runs for those that call it."""
        source = self._module.origins.local(entry.owner, entry.instruction).source
        return {source: entry.runs} if source else self._callers_lines[entry.owner.name]

    @cached_property
    def _callers_lines(self) -> dict[str, Counter[Source | None]]:
        module = self._module
        lines = {module.entry_name: Counter[Source | None]({None: 1})}
        for owner in {entry.owner.name: entry.owner for entry in self._entries}.values():
            for caller, callee, times in self._calls[owner.name]:
                own = module.origins.local(owner, owner.by_name[caller]).source
                for source, runs in lines[owner.name].items():
                    lines.setdefault(callee, Counter())[own or source] += runs * times
        return lines

    def _blocks(self) -> Iterable[Block]:
        return report.blocks(self)

    def _table(self) -> pd.DataFrame:
        return report.frame(self)

    def _input_paths(self) -> Iterable[str]:
        return [self._module.document.path]


def analyse(module: Module, given: Mapping[str, int]) -> CostAnalysis:
    """Adds up the costs of a module. `given` has trip counts by the name of the loop."""
    plan = _Plan(module, given)
    entries = tuple(plan.entries())
    unknown = {
        module.label(x.owner, x.instruction.name): why
        for x in entries
        if x.runs
        and (why := x.cost.unknown or plan.uncertainties.get((x.owner.name, x.instruction.name)))
    }
    flops, transcendentals, size = (
        sum(x.runs * (getattr(x.cost, key) or 0) for x in entries)
        for key in ("flops", "transcendentals", "bytes_accessed")
    )
    trips = MappingProxyType(plan.trips)
    return CostAnalysis(
        module, flops, transcendentals, size, trips, MappingProxyType(unknown), entries, plan.calls
    )


class _Plan:
    """How often each instruction runs each computation."""

    def __init__(self, module: Module, given: Mapping[str, int]) -> None:
        self._module, self._costs, self._finder = module, Costs(module), TripCounts(module)
        self._given = dict(_checked(module, given))
        self.trips: dict[str, int | None] = {}
        self.uncertainties: dict[tuple[str, str], str] = {}
        self.calls: dict[str, list[tuple[str, str, int]]] = {}
        self._weights: dict[str, tuple[int, int]] = {}
        for owner in self._costs.order:
            self.calls[owner.name] = calls = [
                (instruction.name, *call)
                for instruction in owner.instructions
                for call in self._of(owner, instruction)
            ]
            own = self._costs.of[owner.name]
            flops, size = sum(x.flops or 0 for x in own), sum(x.bytes_accessed or 0 for x in own)
            for _, callee, times in calls:
                flops += times * self._weights[callee][0]
                size += times * self._weights[callee][1]
            self._weights[owner.name] = flops, size

    def entries(self) -> Iterator[Entry]:
        """Callers come before what they run. What a fusion or a reduction holds is left out."""
        module = self._module
        runs, uncertainties = Counter({module.entry_name: 1}), dict[str, str]()
        for owner in reversed(self._costs.order):
            if owner.name not in runs:
                continue
            times, uncertain_at = runs[owner.name], uncertainties.get(owner.name, "")
            for instruction, cost in zip(
                owner.instructions, self._costs.of[owner.name], strict=True
            ):
                yield Entry(owner, instruction, cost, times, uncertain_at)
            for caller, callee, factor in self.calls[owner.name]:
                runs[callee] += times * factor
                is_uncertain = (owner.name, caller) in self.uncertainties
                own = module.label(owner, caller) if is_uncertain else ""
                uncertainties[callee] = uncertainties.get(callee) or own or uncertain_at

    def _of(self, owner: Computation, instruction: Instruction) -> list[tuple[str, int]]:
        if instruction.opcode not in _RUNS_CALLEES:
            return []
        calls = [(key, name) for key, name in instruction.calls if name in self._weights]
        if len(calls) < len(instruction.calls):
            self.uncertainties[owner.name, instruction.name] = (
                "runs a computation that is not defined"
            )
        if instruction.opcode == "while":
            label = self._module.label(owner, instruction.name)
            found = (
                self._given[label] if label in self._given else self._finder.of(owner, instruction)
            )
            self.trips[label] = found
            if found is None:
                self.uncertainties.setdefault((owner.name, instruction.name), _ONCE)
            trips = 1 if found is None else found
            return [(name, trips + (key == "condition")) for key, name in calls]
        if instruction.opcode == "conditional" and len(calls) > 1:
            self.uncertainties.setdefault((owner.name, instruction.name), _COSTLIEST)
            chosen = max(calls, key=lambda call: self._weights[call[1]])
            return [(call[1], int(call is chosen)) for call in calls]
        return [(name, 1) for _, name in calls]


def _checked(module: Module, given: Mapping[str, int]) -> Iterator[tuple[str, int]]:
    if not isinstance(given, Mapping):
        raise HloLabError(f'trips= takes a dict such as {{"while.3": 100}}, not {given!r}.')
    for name, trips in given.items():
        owner, instruction = module.find(name)
        if instruction.opcode != "while":
            raise HloLabError(
                f"trips= names {name}, whose opcode is {instruction.opcode} and not while."
            )
        if not hasattr(trips, "__index__") or trips < 0:
            raise HloLabError(f"trips= needs a whole number from 0 for {name}, not {trips!r}.")
        yield module.label(owner, instruction.name), int(trips)
