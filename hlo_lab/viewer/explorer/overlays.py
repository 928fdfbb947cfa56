"""Overlays: values by instruction, how they combine over groups and calls, and their colours.

Two are built in. Any other is read from a pandas Series.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Instruction
from hlo_lab.ir.tiling import bytes_of
from hlo_lab.ir.wording import byte_size, count, duration, listing, printable, quantity, shorten
from hlo_lab.ops import traits
from hlo_lab.report.palette import CATEGORIES, STEPS
from hlo_lab.report.tables import SUM, Aggregation, origin_of
from hlo_lab.viewer.explorer.subject import Subject
from hlo_lab.viewer.graph.painting import Paint
from hlo_lab.viewer.graph.scene import Scene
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
_NAMING_COLUMNS = ("instruction", "before", "after")
_OPPOSITE: dict[str, Literal["max", "min"]] = {"max": "min", "min": "max"}
_WORDS = {"max": "greatest", "min": "least", "mean": "weighted mean", "std": "pooled"}


def _plain_number(value: float) -> str:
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
    written: Callable[[float], str] = _plain_number
    note: str = ""
    includes_callees: bool = True
    aggregation: Aggregation = SUM

    def of_node(self, node: Node) -> dict[str, float]:
        """What `of` gives for all that a node holds."""
        item, name = node.item, node.outline.computation.name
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
                found[category] = some
        return self.combined(found)

    def combined(self, parts: Mapping[str, Iterable[float]]) -> dict[str, float]:
        """What `of` gives, from the values that each of `tables` has for some instructions."""
        found = {key: self._combine(values) for key, values in parts.items()}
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
        return _EXTREMES.get(self.aggregation.how, sum)(values)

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
        call_sites = self.subject.group_index.call_sites
        changed = set(totals)
        while changed:
            insides = {name: self._combine(totals[name].values()) for name in changed}
            changed = {
                owner.name
                for name, inside in insides.items()
                for owner, caller in call_sites.get(name, ())
                if hand_up(inside, owner.name, caller.name)
            }
        return totals


def table_of(
    subject: Subject, values: Iterable[tuple[str, float]], aggregation: Aggregation = SUM
) -> Table:
    """A table of values by label. Those of one instruction are combined."""
    table: Table = {}
    combine = _EXTREMES.get(aggregation.how, sum)
    for label, value in values:
        owner, instruction = subject.module.find(label)
        inner, name = table.setdefault(owner.name, {}), instruction.name
        inner[name] = combine((inner[name], value)) if name in inner else value
    return table


def bytes_overlay(subject: Subject) -> Overlay:
    """The built-in overlay of the size of each new result."""
    shapes = {id(x.shape): x.shape for x in subject.module.instructions}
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
        owner = scene.nodes[key].outline.computation
        for name in (chip.name for chip in chips if chip.why == "folded"):
            if found := overlay.of(owner.name, [owner.by_name[name]]):
                sums[scene.module.label(owner, name)] = found
    return shade_values(overlay, sums)


def shade_values(overlay: Overlay, sums: dict[str, dict[str, float]]) -> Shading:
    """Colours what `Overlay.of` gave for each key, on a scale that spans those values."""
    title = overlay.name + (f" ({overlay.note})" if overlay.note else "")
    if "" not in overlay.tables:
        return _of_categories(overlay, sums, title)
    values = {key: found[""] for key, found in sums.items()}
    finite = [value for value in values.values() if math.isfinite(value)]
    if not values:
        return Shading({}, f"{title}: no value in this view", [])
    low, high, share, scale = _colour_scale(finite or [0.0])
    paints = {}
    for key, value in values.items():
        part = share(value) if math.isfinite(value) else float(not value < 0)
        paints[key] = Paint(f"heat-{round(part * (STEPS - 1))}", overlay.written(value))
    swatches = [(f"heat-{step}", "") for step in range(STEPS)]
    swatches[-1] = (swatches[-1][0], overlay.written(high) + scale)
    least = f"≤{overlay.written(low)}" if min(values.values()) < low else overlay.written(low)
    return Shading(paints, f"{title}: {least}", swatches)


def _colour_scale(values: list[float]) -> tuple[float, float, Callable[[float], float], str]:
    """A scale's ends, each value's share of it, and its note. Far-apart values get a log scale."""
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


class Column(NamedTuple):
    """The column that a Series was taken from."""

    aggregation: Aggregation
    rows: pd.DataFrame
    """The table's row for each value of the Series."""
    scale: float
    """What the column was multiplied by."""


def column_of(series: pd.Series, names: Sequence[object]) -> Column | None:
    """Recognises a column of one of our tables in a Series, after pandas has selected from it.

    It gives None for a Series that is to be added up.

    A name is not enough: pandas keeps the name and the origin when a user overwrites a column. The
    values may have lost their signs. If the name is kept they may be in another unit, and an
    extreme may be any rising or falling function of ours, such as its rounding or its logarithm.
    """
    origin = origin_of(series)
    if origin is None or series.dtype.kind not in "iuf":
        return None
    table, known = origin.table, origin.aggregations
    is_renamed = series.name not in known
    if is_renamed:
        columns = sorted(known, key=lambda name: (known[name] != SUM, known[name].how != "max"))
    else:
        columns = [] if known[str(series.name)] == SUM else [str(series.name)]
    values = _magnitudes(series)
    namings = [(names, table[key].tolist()) for key in _NAMING_COLUMNS if key in table]
    for column in (name for name in columns if table[name].dtype.kind in "iuf"):
        own = _magnitudes(table[column])
        for wanted, held in namings or [([""] * len(values), [""] * len(own))]:
            scales = [1.0] if is_renamed else [1.0, _unit_ratio(wanted, values, held, own)]
            for scale in scales:
                rows = _matching_rows(wanted, values / scale, held, own, is_renamed)
                if rows is not None:
                    found = table.iloc[rows]
                    return Column(_reoriented(known[column], found[column], series), found, scale)
            if not is_renamed and known[column].how in _OPPOSITE:
                found = table.iloc[_rows_in_order(wanted, held)]
                if len(found) and _trend(found[column], series):
                    return Column(_reoriented(known[column], found[column], series), found, 1.0)
    return None


def _reoriented(aggregation: Aggregation, own: pd.Series, given: pd.Series) -> Aggregation:
    """The least of some numbers is the greatest of their negatives, and so is of their sizes."""
    if aggregation.how not in _OPPOSITE:
        return aggregation
    if (own < 0).any() and (given >= 0).all() and _trend(own.abs(), given) > 0:
        return aggregation._replace(how="max")
    is_falling = _trend(own, given) < 0
    return aggregation._replace(how=_OPPOSITE[aggregation.how]) if is_falling else aggregation


def _trend(own: pd.Series, given: pd.Series) -> int:
    """1 if `given` is a rising function of `own`, -1 if it is a falling one, and otherwise 0."""
    pairs = np.column_stack([x.to_numpy(float, na_value=np.nan) for x in (own, given)])
    x, y = np.unique(pairs[~np.isnan(pairs).any(axis=1)], axis=0).T
    rises, falls = (y[1:] > y[:-1]).any(), (y[1:] < y[:-1]).any()
    return 0 if (x[1:] == x[:-1]).any() else int(rises) - int(falls)


def _rows_in_order(wanted: Sequence[object], held: Sequence[object]) -> list[int]:
    """A row for each name, in the table's order where one repeats. Empty if a name has none."""
    return _matching_rows(wanted, np.zeros(len(wanted)), held, np.zeros(len(held)), True) or []


def _magnitudes(series: pd.Series) -> np.ndarray:
    magnitudes: np.ndarray = np.abs(series.to_numpy(float, na_value=np.nan))
    return magnitudes


def _unit_ratio(
    wanted: Sequence[object], values: np.ndarray, held: Sequence[object], own: np.ndarray
) -> float:
    """The ratio of the greatest values, among the instructions that the Series has."""
    present = set(wanted)
    own = own[np.array([name in present for name in held], bool)]
    ours, theirs = (float(part[np.isfinite(part)].max(initial=0)) for part in (own, values))
    return theirs / ours if ours and theirs else 1.0


def _matching_rows(
    wanted: Sequence[object],
    values: np.ndarray,
    held: Sequence[object],
    own: np.ndarray,
    is_strict: bool,
) -> list[int] | None:
    """For each name and value, a row that has them; None if one has no row.

    Unless `is_strict`, a row with no value matches any, since `fillna` may have given it one.
    """
    with np.errstate(over="ignore"):
        rounded, own_rounded = (part.astype(np.float32).tolist() for part in (values, own))
    rows_with: dict[tuple[object, float | None], list[int]] = {}
    for row, (name, value) in enumerate(zip(held, own_rounded, strict=True)):
        rows_with.setdefault((name, value if value == value else None), []).append(row)
    rows, taken = [], Counter[object]()
    for name, value in zip(wanted, rounded, strict=True):
        key = (name, value if is_strict or (name, value) in rows_with else None)
        if not (alike := rows_with.get(key)):
            return None
        rows.append(alike[taken[key] % len(alike)])
        taken[key] += 1
    return rows


def series_overlay(subject: Subject, given: Any) -> Overlay:
    """The overlay for a Series or a mapping that is indexed by instruction."""
    series = pd.Series(dict(given)) if isinstance(given, Mapping) else given
    if not isinstance(series, pd.Series):
        hint = ' Take one column: frame.set_index("instruction")["column"].'
        if hasattr(given, "to_frame"):
            hint = ' Take one column of its table: .to_frame().set_index("instruction")["column"].'
        elif not isinstance(given, pd.DataFrame):
            hint = ""
        raise HloLabError(
            'An overlay is "bytes", "findings", None, or a pandas Series indexed by instruction, '
            f"not a {type(given).__name__}.{hint}"
        )
    name = printable(shorten(str("values" if series.name in (None, "") else series.name), 40))
    if name in BUILT_IN:
        name += " (given)"
    series = series.dropna().infer_objects()
    index = series.index
    names = index.get_level_values("instruction") if "instruction" in index.names else index
    labels = [subject.label_of(key) for key in names]
    unknown = [shorten(str(x), 40) for x, label in zip(names, labels, strict=True) if not label]
    if unknown and len(unknown) == len(labels):
        raise HloLabError(
            f"The overlay's index names no instruction of {subject.module.name}. It has "
            f'{listing(unknown, 3)}. Use .set_index("instruction"), and computation/name for a '
            "name that repeats. A profile names the instructions of its own .modules, which are "
            "optimised."
        )
    note = f"{count(len(unknown), 'row')} left out: {listing(unknown, 2)}" if unknown else ""
    written: Callable[[float], str] = _plain_number if "bytes" not in name else _bytes
    if series.dtype.kind == "m":
        series, written = series.dt.total_seconds(), duration
    elif name.endswith("seconds"):
        written = duration
    elif name.endswith("flops"):
        written = partial(quantity, unit="FLOP")
    if series.dtype.kind not in "biufc":
        rows = [(label, value) for label, value in zip(labels, series, strict=True) if label]
        return _categories(subject, name, rows, printable(note))
    column, origin = column_of(series, names.tolist()), origin_of(series)
    aggregation = column.aggregation if column else SUM
    way = _WORDS.get(aggregation.how, "")
    if not column and origin and origin.aggregations.get(str(series.name), SUM) != SUM:
        way = "summed"  # Its name would suggest otherwise.
    values = (series.abs() if series.dtype.kind == "c" else series).to_numpy(float)
    tables = {}
    for key, part in _parts(values, column).items():
        pairs = zip(labels, part.tolist(), strict=True)
        tables[key] = table_of(subject, (pair for pair in pairs if pair[0]), aggregation)
    note = printable("; ".join(filter(None, [way, note])))
    return Overlay(subject, name, tables, (), written, note, aggregation=aggregation)


def _parts(values: np.ndarray, column: Column | None) -> dict[str, np.ndarray]:
    """The numbers to combine: the values, or the terms whose sums give a mean or a deviation."""
    if column is None or not column.aggregation.weight:
        return {"": values}
    weights = column.rows[column.aggregation.weight].to_numpy(float)
    if not column.aggregation.centre:
        return {"": weights * values, "weights": weights}
    means = column.rows[column.aggregation.centre].fillna(0).to_numpy(float) * column.scale
    return {"": weights * means, "weights": weights, "squares": weights * (values**2 + means**2)}


def _categories(subject: Subject, name: str, rows: list[tuple[str, Any]], note: str) -> Overlay:
    """The overlay for values that are not numbers. The rarest share the last colour."""
    words = [(label, printable(shorten(str(value), 30)) or '""') for label, value in rows]
    ranked = [word for word, _ in Counter(word for _, word in words).most_common()]
    kept = ranked if len(ranked) <= len(CATEGORIES) else ranked[: len(CATEGORIES) - 1]
    members: dict[str, list[tuple[str, float]]] = {word: [] for word in kept}
    for label, word in words:
        members.setdefault(word if word in kept else "others", []).append((label, 1))
    tables = {word: table_of(subject, pairs) for word, pairs in members.items()}
    return Overlay(subject, name, tables, CATEGORIES[: len(tables)], note=note)


def _bytes(value: float) -> str:
    return f"-{byte_size(-value)}" if value < 0 else byte_size(value)
