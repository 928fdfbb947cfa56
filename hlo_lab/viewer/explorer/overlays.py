"""Overlays: values by instruction, how they combine over groups and calls, and their colours."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.tiling import bytes_of
from hlo_lab.ir.wording import byte_size, count
from hlo_lab.ops import traits
from hlo_lab.report.palette import STEPS
from hlo_lab.report.tables import SUM, Aggregation
from hlo_lab.viewer.explorer.subject import Subject
from hlo_lab.viewer.graph.scene import Scene
from hlo_lab.viewer.graph.svg import Paint
from hlo_lab.viewer.graph.views import Node
from hlo_lab.viewer.outline.groups import Group

Table = dict[str, dict[str, float]]
"""By computation, and then by instruction."""

BUILT_IN = ("bytes", "findings")
_ALIASES = traits.ALIASING - {"call", "conditional"}
"""They make no new result. Those two stand for their callees, which the view may not show."""
_EXTREMES: dict[str, Callable[[Iterable[float]], float]] = {"max": max, "min": min}
_ROUNDING = 1e-14
"""A variance that is less than this part of the mean square is what a subtraction left of 0."""
_LINEAR_UP_TO = 100
_LOG_RANGE = 1000


def plain_number(value: float) -> str:
    """A number with no unit, in a few digits."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.3g}"


@dataclass(frozen=True, eq=False)
class Overlay:
    """Numbers or categories by instruction, to colour a graph by."""

    subject: Subject
    name: str
    tables: dict[str, Table]
    """For numbers, one with an empty key; a mean or a deviation has its weighted values there,
    beside "weights" and "squares". Otherwise one of counts for each category."""
    colours: tuple[str, ...] = ()
    """For each category."""
    written: Callable[[float], str] = plain_number
    note: str = ""
    includes_callees: bool = True
    aggregation: Aggregation = SUM

    def of_node(self, node: Node) -> dict[str, float]:
        """What `of` gives for all that a node holds."""
        item, name = node.item, node.ground.computation.name
        if not any(name in table for table in self._totals.values()):
            return {}
        held = item.instructions if isinstance(item, Group) else [item]
        return self.of(name, held)

    def of(self, computation: str, held: Iterable[Instruction]) -> dict[str, float]:
        """The combined number of some instructions, under an empty key; or their categories."""
        found = {}
        for category, table in self._totals.items():
            values = table.get(computation, {})
            if some := [values[x.name] for x in (held if values else ()) if x.name in values]:
                found[category] = self._combine(some)
        if "weights" not in self.tables:
            return found
        if not found.get("weights"):
            return {}
        mean = found[""] / found["weights"]
        if "squares" not in found:
            return {"": mean}
        square = found["squares"] / found["weights"]
        variance = square - mean * mean
        return {"": math.sqrt(variance) if variance > _ROUNDING * square else 0.0}

    def _combine(self, values: Iterable[float]) -> float:
        return _combiner(self.aggregation)(values)

    @cached_property
    def _totals(self) -> dict[str, Table]:
        return {key: self._with_callees(table) for key, table in self.tables.items()}

    def _with_callees(self, table: Table) -> Table:
        """The table, with each caller's value combined with the values inside it."""
        if not self.includes_callees or table.keys() <= {self.subject.module.entry_name}:
            return table
        totals = {name: dict(values) for name, values in table.items()}

        def hand_up(inside: float, owner: str, caller: str) -> bool:
            """Says whether the caller's value changed."""
            if self.aggregation.covers_callees and caller in table.get(owner, ()):
                return False
            outer = totals.setdefault(owner, {})
            before = outer.get(caller)
            outer[caller] = inside if before is None else self._combine((before, inside))
            return outer[caller] != before

        if self.aggregation.how not in _EXTREMES:
            # A computation counts at its first caller alone, so that nothing is counted twice.
            for name, (owner, caller) in reversed([*self.subject.module.callers.items()]):
                if name in totals:
                    hand_up(sum(totals[name].values()), owner.name, caller.name)
            return totals
        callers: dict[str, list[tuple[str, str]]] = {}
        for owner, caller in self.subject.module.walk():
            for _, name in caller.calls:
                callers.setdefault(name, []).append((owner.name, caller.name))
        changed = set(totals)
        while changed:
            insides = {name: self._combine(totals[name].values()) for name in changed}
            changed = {
                site[0]
                for name, inside in insides.items()
                for site in callers.get(name, ())
                if hand_up(inside, *site)
            }
        return totals


def _combiner(aggregation: Aggregation) -> Callable[[Iterable[float]], float]:
    return _EXTREMES.get(aggregation.how, sum)


def table_of(
    subject: Subject, values: Iterable[tuple[str, float]], aggregation: Aggregation = SUM
) -> Table:
    """A table of values by label. Those of one instruction are combined."""
    table: Table = {}
    combine = _combiner(aggregation)
    for label, value in values:
        owner, instruction = subject.module.find(label)
        inner, name = table.setdefault(owner.name, {}), instruction.name
        inner[name] = combine((inner[name], value)) if name in inner else value
    return table


def bytes_overlay(subject: Subject) -> Overlay:
    """The built-in overlay of the size of each new result."""
    shapes = {
        id(instruction.shape): instruction.shape for instruction in subject.module.instructions
    }
    sizes = {key: float(min(bytes_of(shape), 2**100)) for key, shape in shapes.items()}
    table = {
        name: {x.name: sizes[id(x.shape)] for x in owner.instructions if x.opcode not in _ALIASES}
        for name, owner in subject.module.computations.items()
    }
    note = "of each new result"
    return Overlay(subject, "bytes", {"": table}, (), byte_size, note, includes_callees=False)


def findings_overlay(subject: Subject) -> Overlay:
    """The built-in overlay that counts findings by severity."""
    severities = ("error", "warning", "note")
    found = [(label, x.severity) for label, some in subject.findings_at.items() for x in some]
    tables = {
        severity: table_of(subject, ((label, 1) for label, own in found if own == severity))
        for severity in severities
    }
    return Overlay(subject, "findings", tables, severities)


class Shading(NamedTuple):
    """An overlay's colours in one view, and their legend."""

    paints: dict[str, Paint]
    title: str
    swatches: list[tuple[str, str]]
    """A colour, and what is written after it."""


def shade(overlay: Overlay, scene: Scene) -> Shading:
    """Colours the nodes of a view, on a scale that spans the values in it."""
    sums = {key: found for key, node in scene.nodes.items() if (found := overlay.of_node(node))}
    for key, chips in scene.inward.items():
        owner = scene.nodes[key].ground.computation
        for name in (chip.name for chip in chips if chip.why == "folded"):
            if found := overlay.of(owner.name, [owner.by_name[name]]):
                sums[scene.module.label(owner, name)] = found
    title = overlay.name + (f" ({overlay.note})" if overlay.note else "")
    if "" not in overlay.tables:
        return _of_categories(overlay, sums, title)
    values = {key: found[""] for key, found in sums.items()}
    finite = [value for value in values.values() if math.isfinite(value)]
    if not values:
        return Shading({}, f"{title}: no value in this view", [])
    low, high, share, scale = _scale(finite or [0.0])
    paints = {}
    for key, value in values.items():
        part = share(value) if math.isfinite(value) else float(not value < 0)
        paints[key] = Paint(f"heat-{round(part * (STEPS - 1))}", overlay.written(value))
    swatches = [(f"heat-{step}", "") for step in range(STEPS)]
    swatches[-1] = (swatches[-1][0], overlay.written(high) + scale)
    least = f"≤{overlay.written(low)}" if min(values.values()) < low else overlay.written(low)
    return Shading(paints, f"{title}: {least}", swatches)


def _scale(values: list[float]) -> tuple[float, float, Callable[[float], float], str]:
    """From the least to the greatest in the view; by logarithms where they are far apart."""
    low, high = min(values), max(values)
    least = max(min((x for x in values if x > 0), default=0), high / _LOG_RANGE)
    if low >= 0 and high > _LINEAR_UP_TO * least:
        span = math.log(high / least)
        return least, high, lambda x: math.log(max(x, least) / least) / span, ", log scale"
    half = high / 2 - low / 2
    return low, high, lambda x: (x / 2 - low / 2) / half if half else float(x > 0), ""


def _of_categories(overlay: Overlay, sums: dict[str, dict[str, float]], title: str) -> Shading:
    colours = dict(zip(overlay.tables, (f"{x}-wash" for x in overlay.colours), strict=True))
    is_severity = overlay.colours[:1] == ("error",)

    def counted(category: str, number: float) -> str:
        if is_severity:
            return count(int(number), category)
        return category if number == 1 else f"{number:,.0f} {category}"

    def paint(found: dict[str, float]) -> Paint:
        ranked = list(found) if is_severity else sorted(found, key=lambda word: -found[word])
        words = ", ".join(counted(category, found[category]) for category in ranked[:2])
        return Paint(colours[ranked[0]], f"{words}, …" if len(ranked) > 2 else words)

    paints = {key: paint(found) for key, found in sums.items()}
    return Shading(paints, f"{title}:", [(colour, word) for word, colour in colours.items()])
