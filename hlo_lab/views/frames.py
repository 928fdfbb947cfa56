"""The table form of each result."""

import math
from dataclasses import astuple, fields
from typing import cast

import pandas as pd

from hlo_lab.ir.display import Presented
from hlo_lab.ir.findings import Findings
from hlo_lab.ir.module import Module
from hlo_lab.reference.trace import Trace
from hlo_lab.rewrites.driver import Change, Rewritten
from hlo_lab.runtime.devices import Backends
from hlo_lab.sources.dump import Dump
from hlo_lab.values.result import Run
from hlo_lab.values.tables import with_origin
from hlo_lab.views.text import real_shape
from hlo_lab.views.traces import TRACE_COLUMNS, trace_rows
from hlo_lab.views.triage import MODULE_COLUMNS, module_rows


def to_frame(result: object) -> pd.DataFrame:
    return with_origin(_table(result))


def _table(result: object) -> pd.DataFrame:
    match result:
        case Presented():
            return cast("pd.DataFrame", result._upward("views").frame(result))
        case Module():
            return _instructions(result)
        case Rewritten():
            columns = [field.name for field in fields(Change)]
            return pd.DataFrame([astuple(change) for change in result.changes], columns=columns)
        case Run():
            pairs = enumerate(zip(result.shapes, result.outputs, strict=True))
            rows = [(number, real_shape(shape, value), value) for number, (shape, value) in pairs]
            return pd.DataFrame(rows, columns=["output", "shape", "value"])
        case Findings():
            columns = ["severity", "code", "instruction", "line", "message"]
            found = [[getattr(each, key) for key in columns] for each in result]
            return pd.DataFrame(found, columns=columns).astype({"line": "Int64"})
        case Trace():
            return _trace(result)
        case Dump():
            return pd.DataFrame(module_rows(result), columns=MODULE_COLUMNS).astype(
                {"id": "Int64", "line": "Int64"}
            )
        case Backends():
            return pd.DataFrame(list(result.items()), columns=["backend", "hardware"])
    raise TypeError(f"{type(result).__name__} has no table form")


def _trace(trace: Trace) -> pd.DataFrame:
    kinds = {"line": "Int64", "min": "float64", "max": "float64", "mean": "float64"}
    frame = pd.DataFrame(trace_rows(trace), columns=TRACE_COLUMNS).astype(kinds)
    sizes = [math.prod(getattr(trace[label], "shape", [0])) for label in frame["instruction"]]
    finite = (sizes - frame["nans"] - frame["infs"]).clip(lower=0)
    return with_origin(frame, finite_elements=finite.tolist())


def _instructions(module: Module) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "instruction": module.label(owner, each.name),
            "computation": owner.name,
            "opcode": each.opcode,
            "shape": str(each.shape),
            "dynamic": each.shape.is_dynamic,
            "operands": each.operands,
            "line": each.line,
            "source": str(source) if (source := each.source) else None,
        }
        for owner, each in module.walk()
    )
