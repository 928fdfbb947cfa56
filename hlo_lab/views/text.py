"""The short text form of each result. Needs no NumPy unless the result holds arrays."""

from __future__ import annotations

import textwrap
from collections import Counter
from typing import TYPE_CHECKING

from hlo_lab.ir.module import Module
from hlo_lab.ir.shapes import ArrayShape
from hlo_lab.ir.wording import count, listing
from hlo_lab.rewrites.driver import Rewritten
from hlo_lab.runtime.devices import Backends
from hlo_lab.runtime.result import Run

if TYPE_CHECKING:
    from hlo_lab.values.dtypes import Value

MOST_OUTPUTS = 20


def summary(result: object) -> str:
    match result:
        case Module():
            return f"<Module {result.name}: {module_counts(result)}>"
        case Rewritten():
            return _changes(result)
        case Run():
            return _run(result)
        case Backends():
            return "\n".join(f"{name}: {hardware}" for name, hardware in result.items())
    raise TypeError(f"{type(result).__name__} has no text form")


def module_counts(module: Module) -> str:
    parts = [
        count(len(module.definitions), "computation"),
        count(len(module.instructions), "instruction"),
    ]
    severities = Counter(finding.severity for finding in module.findings)
    parts += [count(severities[name], name) for name in ("error", "warning") if severities[name]]
    return ", ".join(parts)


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
    return f"{run.module_name} on {run.backend}: {count(len(run.outputs), 'output')}"


def changes_title(result: Rewritten) -> str:
    changes = count(len(result.changes), "change") if result.changes else "already current"
    return f"{result.module.name}: {changes}"


def _run(run: Run) -> str:
    lines = [run_title(run)]
    for number, (shape, value) in enumerate(
        zip(run.shapes[:MOST_OUTPUTS], run.outputs, strict=False)
    ):
        head, shown = f"  output {number}: {real_shape(shape, value)} =", preview(value)
        lines.append(
            f"{head}\n{textwrap.indent(shown, '    ')}" if "\n" in shown else f"{head} {shown}"
        )
    if len(run.outputs) > MOST_OUTPUTS:
        lines.append(f"  … and {len(run.outputs) - MOST_OUTPUTS:,} more in .outputs")
    return "\n".join([*lines, *(f"  note: {note}" for note in run.notes)])


def _changes(result: Rewritten) -> str:
    lines = [changes_title(result)]
    for rule, changes in result.by_rule().items():
        places = listing([f"{change.instruction} (line {change.line})" for change in changes], 4)
        lines += [f"  {rule}: {changes[0].reason}", f"    {places}"]
    return "\n".join(lines)
