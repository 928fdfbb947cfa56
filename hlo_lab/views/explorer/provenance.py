"""Recognises a column of one of our tables in a Series, after pandas has selected from it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from hlo_lab.values.tables import SUM, Aggregation, origin_of

_NAMING_COLUMNS = ("instruction", "before", "after")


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
    The values may have lost their signs, or, if the name is kept, be in another unit.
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
                    return Column(known[column], table.iloc[rows], scale)
    return None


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
