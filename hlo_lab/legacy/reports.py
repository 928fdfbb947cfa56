"""The HTML form of tables and reports. Styles are inline, and colours inherited."""

import os
from pathlib import Path

from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.saving import suffix_of, write_text
from hlo_lab.legacy.display import Reported
from hlo_lab.legacy.markup import code, document, escape, table, title
from hlo_lab.legacy.text import run_title
from hlo_lab.report import arrays


def save_report(result: Reported, path: str | os.PathLike[str]) -> Path:
    if suffix_of(path) == ".csv":
        from hlo_lab.report.tables import to_csv

        return write_text(path, to_csv(result.to_frame()))
    if suffix_of(path) not in (".html", ".htm"):
        raise HloLabError(f"Cannot save a report as {str(path)!r}: use .html or .csv.")
    body = f'<body style="font:14px/1.45 system-ui,sans-serif;margin:24px">{to_html(result)}</body>'
    return write_text(path, document(getattr(result, "name", "hlo-lab"), body))


def _run(run) -> str:
    shown = enumerate(zip(run.shapes[: arrays.MOST_OUTPUTS], run.outputs, strict=False))
    rows = (
        [str(number), code(arrays.real_shape(shape, value)), code(arrays.preview(value))]
        for number, (shape, value) in shown
    )
    notes = list(run.notes)
    if len(run.outputs) > arrays.MOST_OUTPUTS:
        notes.insert(0, f"The first {arrays.MOST_OUTPUTS} are shown; .outputs has all.")
    items = "".join(f"<li>{escape(note)}</li>" for note in notes)
    return (
        title(run_title(run))
        + table(["output", "shape", "value"], rows)
        + (f'<ul style="opacity:.8;font-size:90%;margin:0">{items}</ul>' if items else "")
    )


def to_html(result):
    match type(result).__name__:
        case "Run":
            return _run(result)
        case "Backends":
            rows = ([code(name), escape(hardware)] for name, hardware in result.items())
            return table(["backend", "hardware"], rows)
        case "Dump":
            from hlo_lab.tools.scan.html import dump_html

            return dump_html(result)
        case "Incident":
            from hlo_lab.tools.scan.html import incident_html

            return incident_html(result)
        case "Trace":
            from hlo_lab.tools.trace.report import trace_html

            return trace_html(result)
    return str(result._upward("views").html(result))
