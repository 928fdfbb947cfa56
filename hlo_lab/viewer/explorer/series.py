"""Reads a pandas Series as an overlay."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.wording import byte_size, count, duration, listing, printable, quantity, shorten
from hlo_lab.report.palette import CATEGORIES
from hlo_lab.report.tables import SUM, Aggregation, origin_of
from hlo_lab.viewer.explorer.overlays import BUILT_IN, Overlay, plain_number, table_of
from hlo_lab.viewer.explorer.subject import Subject

_NAMING_COLUMNS = ("instruction", "before", "after")
_OPPOSITE: dict[str, Literal["max", "min"]] = {"max": "min", "min": "max"}
_WORDS = {"max": "greatest", "min": "least", "mean": "weighted mean", "std": "pooled"}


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
            scales = [1.0] if is_renamed else [1.0, _scale(wanted, values, held, own)]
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


def _scale(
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
        hint = hint if isinstance(given, pd.DataFrame) else ""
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
            "name that repeats."
        )
    note = f"{count(len(unknown), 'row')} left out: {listing(unknown, 2)}" if unknown else ""
    written: Callable[[float], str] = plain_number if "bytes" not in name else _bytes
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
    tables = {
        key: table_of(
            subject,
            (pair for pair in zip(labels, part.tolist(), strict=True) if pair[0]),
            aggregation,
        )
        for key, part in _parts(values, column).items()
    }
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
    """The rarest have the last colour in common."""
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
