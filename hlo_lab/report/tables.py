"""Our pandas tables: what their columns mean, so that an overlay can combine rows, and CSV."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    import pandas as pd


_ATTRIBUTE = "hlo_lab"
_FORMULA = ("=", "+", "-", "@", "\t", "\r")


class Aggregation(NamedTuple):
    """How the values of a column combine over several rows."""

    how: Literal["sum", "max", "min", "mean", "std"] = "sum"
    weight: str = ""
    """For a mean or a deviation, the column that says how much each row stands for."""
    centre: str = ""
    """For a deviation, the column of means."""
    covers_callees: bool = False
    """Whether a caller's own row already stands for the computations that it calls."""


SUM, MAX, MIN = Aggregation("sum"), Aggregation("max"), Aggregation("min")
_BY_NAME = {
    **dict.fromkeys(("max", "max_seconds", "last_step", "depth"), MAX),
    **dict.fromkeys(("absolute", "relative", "ulps", "tolerances", "rtol", "atol"), MAX),
    **dict.fromkeys(("min", "min_seconds", "first_step", "start_seconds"), MIN),
    **dict.fromkeys(("line", "step"), Aggregation("min", covers_callees=True)),
    **dict.fromkeys(("total_seconds", "seconds"), Aggregation("sum", covers_callees=True)),
    "mean": Aggregation("mean", "finite_elements"),
    "mean_seconds": Aggregation("mean", "count", covers_callees=True),
    "std_seconds": Aggregation("std", "count", "mean_seconds", covers_callees=True),
    "ratio": Aggregation("mean", "before_seconds"),
}
"""Any other column, such as a count, a time, a size or a share, adds up."""


class Origin(str):
    """The table that a frame or a Series was taken from. pandas hands it on in `attrs`.

    It is a string because Parquet and other writers put `attrs` into JSON.
    """

    table: pd.DataFrame
    aggregations: Mapping[str, Aggregation]

    def __deepcopy__(self, _: object) -> Origin:
        """pandas copies `attrs` at every step."""
        return self


def with_origin(
    frame: pd.DataFrame,
    aggregations: Mapping[str, Aggregation] | None = None,
    **hidden: Sequence[float],
) -> pd.DataFrame:
    """Marks a table as ours, unless it is marked already.

    Args:
        aggregations: For columns whose names do not have their usual meaning.
        hidden: Weights that are no column of the table.
    """
    if origin_of(frame) is None:
        origin, known = Origin("table"), {**_BY_NAME, **(aggregations or {})}
        origin.table = frame.assign(**hidden) if hidden else frame.copy(deep=False)
        origin.aggregations = {name: known.get(name, SUM) for name in frame.columns}
        frame.attrs[_ATTRIBUTE] = origin
    return frame


def origin_of(data: pd.DataFrame | pd.Series) -> Origin | None:
    """The table of ours that a frame or a Series was taken from, if any."""
    origin = data.attrs.get(_ATTRIBUTE)
    return origin if isinstance(origin, Origin) else None


def to_csv(frame: pd.DataFrame) -> str:
    """A table as CSV. A cell that a spreadsheet would run as a formula gets a `'` before it."""
    import pandas as pd

    has_index = any(frame.index.names)
    frame = frame.reset_index(drop=not has_index).rename(columns=_as_text)
    texts = {
        name: column.astype(object).map(_as_text)
        for name, column in frame.items()
        if column.dtype.kind not in "biufcmM"
    }
    table = pd.DataFrame({name: texts.get(name, column) for name, column in frame.items()})
    return table.to_csv(index=False, lineterminator="\r\n")


def _as_text(cell: object) -> object:
    if isinstance(cell, tuple | list):
        cell = " ".join(map(str, cell))
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA) else cell
