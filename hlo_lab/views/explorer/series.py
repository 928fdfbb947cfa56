"""Reads a pandas Series as an overlay."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.wording import byte_size, count, duration, listing, quantity, shorten
from hlo_lab.values.tables import SUM, origin_of
from hlo_lab.views.explorer.overlays import BUILT_IN, Overlay, plain_number, table_of
from hlo_lab.views.explorer.subject import Subject
from hlo_lab.views.graph.palette import CATEGORIES
from hlo_lab.views.markup import printable

if TYPE_CHECKING:
    import numpy as np

    from hlo_lab.views.explorer.provenance import Column

_WORDS = {"max": "greatest", "min": "least", "mean": "weighted mean", "std": "pooled"}


def series_overlay(subject: Subject, given: Any) -> Overlay:
    import pandas as pd

    from hlo_lab.views.explorer.provenance import column_of

    series = pd.Series(dict(given)) if isinstance(given, Mapping) else given
    if not isinstance(series, pd.Series):
        hint = ' Take one column: frame.set_index("instruction")["column"].'
        raise HloLabError(
            'An overlay is "bytes", "findings", None, or a pandas Series indexed by instruction, '
            f"not a {type(given).__name__}.{hint * isinstance(given, pd.DataFrame)}"
        )
    name = printable(shorten(str("values" if series.name in (None, "") else series.name), 40))
    name += " (given)" * (name in BUILT_IN)
    series = series.dropna().infer_objects()
    index = series.index
    names = index.get_level_values("instruction") if "instruction" in index.names else index
    labels = [subject.label_of(each) for each in names]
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
    tables = {word: table_of(subject, each) for word, each in members.items()}
    return Overlay(subject, name, tables, CATEGORIES[: len(tables)], note=note)


def _bytes(value: float) -> str:
    return "-" * (value < 0) + byte_size(abs(value))
