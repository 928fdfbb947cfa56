"""The table form of each result."""

import math

import pandas as pd

from hlo_lab.report.arrays import real_shape
from hlo_lab.report.tables import with_origin


def to_frame(result: object) -> pd.DataFrame:
    return with_origin(_table(result))


def _table(result: object) -> pd.DataFrame:
    match type(result).__name__:
        case "Run":
            pairs = enumerate(zip(result.shapes, result.outputs, strict=True))
            rows = [(number, real_shape(shape, value), value) for number, (shape, value) in pairs]
            return pd.DataFrame(rows, columns=["output", "shape", "value"])
        case "Trace":
            return _trace(result)
        case "Dump":
            from hlo_lab.tools.scan.report import MODULE_COLUMNS, module_rows

            return pd.DataFrame(module_rows(result), columns=MODULE_COLUMNS).astype(
                {"id": "Int64", "line": "Int64"}
            )
        case "Backends":
            return pd.DataFrame(list(result.items()), columns=["backend", "hardware"])
    return result._upward("views").frame(result)


def _trace(trace) -> pd.DataFrame:
    from hlo_lab.tools.trace.report import TRACE_COLUMNS, trace_rows

    kinds = {"line": "Int64", "min": "float64", "max": "float64", "mean": "float64"}
    frame = pd.DataFrame(trace_rows(trace), columns=TRACE_COLUMNS).astype(kinds)
    sizes = [math.prod(getattr(trace[label], "shape", [0])) for label in frame["instruction"]]
    finite = (sizes - frame["nans"] - frame["infs"]).clip(lower=0)
    return with_origin(frame, finite_elements=finite.tolist())
