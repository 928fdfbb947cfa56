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
        for reading in report.readings.values():
            change = report.changes[reading.name]
            cells = (
                *(
                    report.number,
                    reading.name,
                    reading.kind,
                    reading.samples,
                    reading.value,
                    reading.unit,
                ),
                *(None if reading.samples is None else change.times, change.value),
                *(report.worker, report.step, report.line),
                *(reading.rate, reading.value_rate, reading.mean, reading.stddev),
            )
            percentiles = {name: reading.percentiles.get(n, math.nan) for name, n in ranks.items()}
            yield {**dict(zip(_TYPES, cells, strict=True)), **percentiles}


def frame(result: Metrics | Recorder) -> pd.DataFrame:
    import pandas as pd

    metrics = result._now()
    types = _TYPES | dict.fromkeys(_ranks(metrics), "float64")
    return pd.DataFrame(list(rows(metrics)), columns=list(types)).astype(types)


def _ranks(metrics: Metrics) -> dict[str, float]:
    printed = {
        n
        for report in metrics._reports
        for reading in report.readings.values()
        for n in reading.percentiles
    }
    return {f"p{rank:g}": rank for rank in sorted(printed.union(PERCENTILES))}
