"""The short text form of each result. Needs no NumPy unless the result holds arrays."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

from hlo_lab.ir.display import Presented
from hlo_lab.ir.findings import Findings, report
from hlo_lab.ir.module import Module
from hlo_lab.ir.shapes import ArrayShape
from hlo_lab.ir.wording import count, listing
from hlo_lab.rewrites.driver import Rewritten
from hlo_lab.runtime.devices import Backends
from hlo_lab.sources.dump import Dump
from hlo_lab.sources.incidents.incident import Incident
from hlo_lab.values.result import Run
from hlo_lab.views import triage
from hlo_lab.views.findings import findings_text, tally
from hlo_lab.views.triage import module_counts

if TYPE_CHECKING:
    from hlo_lab.values.dtypes import Value

MOST_OUTPUTS = 20


def summary(result: object) -> str:
    match result:
        case Presented():
            return str(result._upward("views").text(result))
        case Module():
            return f"<Module {result.name}: {module_counts(result)}>"
        case Rewritten():
            return _changes(result)
        case Run():
            return _run(result)
        case Findings():
            return "\n\n".join([f"{result.name}: {tally(result)}", *findings_text(result)])
        case Dump():
            return _dump(result)
        case Incident():
            return _incident(result)
        case Backends():
            return "\n".join(f"{name}: {hardware}" for name, hardware in result.items())
    # A trace needs NumPy, so it comes last.
    from hlo_lab.reference.trace import Trace
    from hlo_lab.views.traces import trace_text

    if isinstance(result, Trace):
        return trace_text(result)
    raise TypeError(f"{type(result).__name__} has no text form")


def real_shape(shape: ArrayShape, value: Value) -> str:
    """`s32[4 of ≤5]`: the real size of each dimension, and its bound where it is dynamic."""
    sizes = shape.dimensions if value is None else value.shape
    parts = (
        f"{size} of ≤{bound}" if axis in shape.dynamic or size != bound else str(size)
        for axis, (size, bound) in enumerate(zip(sizes, shape.dimensions, strict=True))
    )
    return f"{shape.element_type}[{', '.join(parts)}]"


def preview(value: Value) -> str:
    import numpy as np

    if value is None:
        return "None"
    if not hasattr(np, value.dtype.name):
        # NumPy prints the types of ml_dtypes unaligned. Every one of them fits in a float32.
        value = value.astype(np.int8 if "int" in value.dtype.name else np.float32)
    return np.array2string(value, threshold=100, edgeitems=3, precision=6, max_line_width=100)


def run_title(run: Run) -> str:
    which = " of device 0; .per_device has all" if run.per_device[1:] else ""
    return f"{run.module_name} on {run.backend}: {count(len(run.outputs), 'output')}{which}"


def changes_title(result: Rewritten) -> str:
    changes = count(len(result.changes), "change") if result.changes else "already current"
    return f"{result.module.name}: {changes}"


def _run(run: Run) -> str:
    lines = [run_title(run), *output_lines(run.shapes, run.outputs)]
    return "\n".join([*lines, *(f"  note: {note}" for note in run.notes)])


def output_lines(shapes: Sequence[ArrayShape], outputs: Sequence[Value]) -> list[str]:
    lines = []
    for number, (shape, value) in enumerate(zip(shapes[:MOST_OUTPUTS], outputs, strict=False)):
        head, shown = f"  output {number}: {real_shape(shape, value)} =", preview(value)
        lines.append(
            f"{head}\n{textwrap.indent(shown, '    ')}" if "\n" in shown else f"{head} {shown}"
        )
    if len(outputs) > MOST_OUTPUTS:
        lines.append(f"  … and {len(outputs) - MOST_OUTPUTS:,} more in .outputs")
    return lines


def _changes(result: Rewritten) -> str:
    lines = [changes_title(result)]
    for rule, changes in result.by_rule().items():
        places = listing([f"{change.instruction} (line {change.line})" for change in changes], 4)
        lines += [f"  {rule}: {changes[0].reason}", f"    {places}"]
    return "\n".join(lines)


def _dump(dump: Dump) -> str:
    rows = triage.listed(dump)
    modules = [
        f"index={row.position}: {row.candidate.label}{': ' if row.about else ''}{row.about}"
        for row in rows
    ]
    blocks = [
        triage.title(dump),
        *map(_incident, dump.incidents[: triage.MOST_INCIDENTS]),
        "\n".join(modules),
        report(triage.findings(dump, rows)),
        "\n".join(triage.closing_remarks(dump, rows)),
    ]
    return "\n\n".join(filter(None, blocks))


def _incident(incident: Incident) -> str:
    meaning, _, said = incident.message.partition("\n")
    source = f" ({incident.source})" if incident.source else ""
    wrapper = textwrap.TextWrapper(100, "  ", "  ", break_long_words=False, break_on_hyphens=False)
    return "\n".join(
        [
            f"{triage.place(incident)}: {triage.headline(incident)}{source}",
            wrapper.fill(meaning),
            wrapper.fill(f"Try: {incident.advice}"),
            f"  | {said}",
        ]
    )
