"""A row for each report and name."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from hlo_lab.tools.metrics.series import PERCENTILES

if TYPE_CHECKING:
    import pandas as pd

    from hlo_lab.tools.metrics.recorder import Recorder
    from hlo_lab.tools.metrics.result import Metrics

_TYPES = {
    "report": "int64",
    "name": "str",
    "kind": "str",
    "samples": "Int64",
    "value": "float64",
    "unit": "str",
    "new_samples": "Int64",
    "change": "float64",
    "worker": "str",
    "step": "Int64",
    "line": "Int64",
    "rate": "float64",
    "value_rate": "float64",
    "mean": "float64",
    "stddev": "float64",
}


def rows(metrics: Metrics) -> Iterator[dict[str, object]]:
    ranks = _ranks(metrics)
    for report in metrics._reports:
        for each in report.readings.values():
            change = report.changes[each.name]
            cells = (
                *(report.number, each.name, each.kind, each.samples, each.value, each.unit),
                *(None if each.samples is None else change.times, change.value),
                *(report.worker, report.step, report.line),
                *(each.rate, each.value_rate, each.mean, each.stddev),
            )
            percentiles = {name: each.percentiles.get(n, math.nan) for name, n in ranks.items()}
            yield {**dict(zip(_TYPES, cells, strict=True)), **percentiles}


def frame(result: Metrics | Recorder) -> pd.DataFrame:
    import pandas as pd

    metrics = result._now()
    types = _TYPES | dict.fromkeys(_ranks(metrics), "float64")
    return pd.DataFrame(list(rows(metrics)), columns=list(types)).astype(types)


def _ranks(metrics: Metrics) -> dict[str, float]:
    printed = {
        n for x in metrics._reports for each in x.readings.values() for n in each.percentiles
    }
    return {f"p{rank:g}": rank for rank in sorted(printed.union(PERCENTILES))}
