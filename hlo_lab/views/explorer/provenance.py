"""Recognises a column of one of our tables in a Series, after pandas has selected from it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from hlo_lab.values.tables import SUM, Aggregation, origin_of

_NAMING_COLUMNS = ("instruction", "before", "after")
_OPPOSITE: dict[str, Literal["max", "min"]] = {"max": "min", "min": "max"}


class Column(NamedTuple):
    """The column that a Series was taken from."""

    aggregation: Aggregation
    rows: pd.DataFrame
    """The table's row for each value of the Series."""
    scale: float
    """What the column was multiplied by."""


def column_of(series: pd.Series, names: Sequence[object]) -> Column | None:
    """Finds the column whose values these are. None for a Series that is to be added up.

    A name is not enough: pandas keeps the name and the origin when a user overwrites a column.
    The values may have lost their signs. If the name is kept they may be in another unit, and an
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
                    return Column(_turned(known[column], found[column], series), found, scale)
            if not is_renamed and known[column].how in _OPPOSITE:
                found = table.iloc[_rows_in_turn(wanted, held)]
                if len(found) and _trend(found[column], series):
                    return Column(_turned(known[column], found[column], series), found, 1.0)
    return None


def _turned(aggregation: Aggregation, own: pd.Series, given: pd.Series) -> Aggregation:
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


def _rows_in_turn(wanted: Sequence[object], held: Sequence[object]) -> list[int]:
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
