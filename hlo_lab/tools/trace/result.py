"""The result of `hl.trace`, and how it is shown."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from hlo_lab.backends.reference.store import Summary, summary
from hlo_lab.backends.reference.trace import Trace as TraceData
from hlo_lab.backends.result import paths_of, result_of
from hlo_lab.ir.frames import Source
from hlo_lab.ir.signature import output_name
from hlo_lab.ir.wording import count, file_and_line, shorten
from hlo_lab.module import Module
from hlo_lab.report import html
from hlo_lab.report.arrays import output_lines, preview, real_shape
from hlo_lab.report.blocks import Block, Code, Data, FindingList, Heading, Notes, Section, View
from hlo_lab.report.result import Findings, Result
from hlo_lab.report.tables import with_origin
from hlo_lab.report.text import tally
from hlo_lab.tools.run.values import json_value
from hlo_lab.tools.trace.places import positions_at
from hlo_lab.values.convert import leaves_of

if TYPE_CHECKING:
    import pandas as pd
    from markupsafe import Markup

    from hlo_lab.viewer.stepper.state import StepperState
    from hlo_lab.viewer.stepper.widget import Stepper

_COLUMNS = (
    *("instruction", "computation", "opcode", "line", "runs", "shape"),
    *("min", "max", "mean", "nans", "infs", "kept", "source", "path"),
)
_MOST_ROWS = 300
_MOST_ROWS_UNFOLDED = 30
_MOST_RUNS = 10
_MOST_ELEMENTS_IN_FULL = 12


class Trace(TraceData, Result):
    """The result of `hl.trace`. It maps each instruction that ran to its last value.

    A value is an array at its real size, a tuple of values, or None for a token. Where the budget
    had no room for an array, a summary stands in for it.
    """

    findings: Findings

    @classmethod
    def of(cls, trace: TraceData) -> Trace:
        """The public form of what the interpreter recorded."""
        paths = (trace.ir_module.document.path,)
        findings = Findings(trace.name, tuple(trace.findings), _sources=paths)
        return replace(cls(**vars(trace)), findings=findings)

    @property
    def module(self) -> Module:
        """The module that was run."""
        return Module(self.ir_module)

    @property
    def result(self) -> Any:
        """The outputs in the structure that the program returns. None if the run failed."""
        run = self._run and replace(self._run, ir_module=self.ir_module)
        return result_of(self.ir_module, run._whole_outputs) if run else None

    def at(self, where: str | Source) -> dict[str, Any]:
        """The last value of each instruction at a place in the program, in the order they ran.

        Args:
            where: A Python line, such as "model.py:42", "In[3]:2" or a `.source`; a scope, such
                as "encoder/attention"; or a name given with JAX's `checkpoint_name`.

        Raises:
            UnknownNameError: Nothing ran there. The message names what is nearest.
        """
        positions = positions_at(self, where)
        return {label: self._value(label, position) for label, position in positions.items()}

    def stepper(self) -> Stepper | StepperState:
        """Walks through the run, one instruction at a time, with the values on the graph.

        The result is an ipywidget. Its trait `step` counts the instructions that have run, up to
        `.steps`; `.instruction` and `.value` are those of that step.
        """
        from hlo_lab.viewer.stepper.state import stepper

        return stepper(self)

    def _blocks(self) -> Iterable[Block]:
        ran = count(len(self), "instruction")
        shapes = list(self.ir_module.entry.root.shape.leaves())
        headlines = {finding.headline for finding in self.findings}
        shown = f"the first {_MOST_ROWS}; .to_frame() has all" if len(self) > _MOST_ROWS else "all"
        yield Data(self._fields)
        yield Heading(f"Trace of {self.name}: {ran} ran; {tally(self.findings)}")
        yield FindingList(self.findings, apart=True)
        lines = output_lines(shapes, self.outputs, self._output_paths)
        yield Code("\n".join(lines), apart=bool(self.findings))
        yield Notes([note for note in self.notes if note not in headlines], prefix="  note: ")
        yield Section(
            [_ValueTable(self)], f"Values ({shown})", is_open=len(self) <= _MOST_ROWS_UNFOLDED
        )

    @property
    def _output_paths(self) -> tuple[str | None, ...]:
        return paths_of(self.ir_module, len(self.outputs))

    @cached_property
    def _paths(self) -> dict[str, str]:
        """The path of each instruction of the entry that is an input or an output."""
        module, entry = self.ir_module, self.ir_module.entry
        results = entry.root.operands if entry.root.opcode == "tuple" else (entry.root_name,)
        paths = {}
        if len(results) == len(module.output_paths):
            outputs = enumerate(zip(results, module.output_paths, strict=True))
            paths = {name: output_name(path, n) for n, (name, path) in outputs if path is not None}
        inputs = zip(entry.parameters, module.input_paths, strict=True)
        paths |= {parameter.name: path for parameter, path in inputs if path}
        return {module.label(entry, name): path for name, path in paths.items()}

    def _last_source(self, label: str) -> Source | None:
        """The line of an instruction's last run. In a shared helper, that depends on the call."""
        latest = self._histories[label].latest
        calls = self._routes[max(latest, key=latest.__getitem__, default=0)]
        return self.ir_module.origins.of(*self.ir_module.find(label), calls).source

    def _fields(self) -> dict[str, object]:
        return {
            "module": self.name,
            "outputs": json_value(self.outputs),
            "paths": self._output_paths,
            "findings": self.findings,
            "first_nan": self.first_nan and self.first_nan.instruction,
            "first_inf": self.first_inf and self.first_inf.instruction,
            "notes": self.notes,
        }

    def _table(self) -> pd.DataFrame:
        """A row for each instruction, in the order in which they first ran."""
        import pandas as pd

        kinds = {"line": "Int64", "min": "float64", "max": "float64", "mean": "float64"}
        frame = pd.DataFrame(map(self._row, self), columns=_COLUMNS).astype(kinds)
        sizes = [math.prod(getattr(self[label], "shape", [0])) for label in self]
        finite = (sizes - frame["nans"] - frame["infs"]).clip(lower=0)
        return with_origin(frame, finite_elements=finite.tolist())

    def _row(self, label: str) -> tuple[Any, ...]:
        """A tuple has no minimum, maximum or mean."""
        (owner, instruction), value = self.ir_module.find(label), self[label]
        parts = [summary(leaf) for leaf in leaves_of(value) if leaf is not None]
        whole = parts[0] if parts and not isinstance(value, tuple) else None
        return (
            *(label, owner.name, instruction.opcode, instruction.line, self.runs(label)),
            _real_shapes(self, label, value),
            *((whole.min, whole.max, whole.mean) if whole else [None] * 3),
            *(sum(part.nans for part in parts), sum(part.infs for part in parts)),
            not any(isinstance(leaf, Summary) for leaf in leaves_of(value)),
            (source := self._last_source(label)) and str(source),
            self._paths.get(label),
        )

    def _input_paths(self) -> Iterable[str]:
        return [self.ir_module.document.path]


@dataclass(frozen=True)
class _ValueTable(View):
    """The last value of each instruction, in a box that scrolls. Those with a fault are bold."""

    trace: Trace

    def html(self) -> Markup:
        trace = self.trace
        rows = [
            (
                label,
                trace.ir_module[label].opcode,
                shorten(_real_shapes(trace, label, trace[label]), 60),
                f"{trace.runs(label):,}",
                _glance(trace[label]),
                trace._paths.get(label)
                or file_and_line(trace._last_source(label))
                or trace.ir_module.where(*trace.ir_module.find(label), short=True),
            )
            for label in islice(trace, _MOST_ROWS)
        ]
        flagged = {finding.instruction for finding in trace.findings if finding.severity != "note"}
        return html.render("tools/trace/values.html", rows=rows, flagged=flagged)


def history_text(trace: Trace, name: str) -> str:
    """The first few values of an instruction, and its last."""
    if not (history := trace.history(name)):
        return f"{name} has no recorded value."
    lines = []
    for run, value in [*enumerate(history[:-1][:_MOST_RUNS], 1), (trace.runs(name), history[-1])]:
        which = f", run {run}" if len(history) > 1 else ""
        lines.append(f"{name}{which}: {_real_shapes(trace, name, value)} =")
        leaves = (repr(x) if isinstance(x, Summary) else preview(x) for x in leaves_of(value))
        lines.append(textwrap.indent("\n".join(leaves), "    "))
    return "\n".join(lines)


def _real_shapes(trace: Trace, label: str, value: Any) -> str:
    pairs = zip(trace.ir_module[label].shape.leaves(), leaves_of(value), strict=False)
    text = ", ".join(real_shape(*pair) for pair in pairs)
    return f"({text})" if isinstance(value, tuple) else text


def _glance(value: Any) -> str:
    if isinstance(value, tuple) or value is None:
        return ""
    if isinstance(value, np.ndarray) and value.size <= _MOST_ELEMENTS_IN_FULL:
        return " ".join(preview(value).split())
    return repr(summary(value)).partition("; ")[2].removesuffix(">")
