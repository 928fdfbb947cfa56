"""A trace as rows, as text and as HTML."""

import textwrap
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from hlo_lab.backends.reference.store import Summary, summary
from hlo_lab.backends.reference.trace import Trace
from hlo_lab.ir.wording import count, shorten
from hlo_lab.legacy.findings import findings_html, findings_text, tally
from hlo_lab.legacy.markup import code, escape, folded, table, title
from hlo_lab.report.arrays import output_lines, preview, real_shape
from hlo_lab.values.convert import leaves_of

TRACE_COLUMNS = (
    *("instruction", "computation", "opcode", "line", "runs", "shape"),
    *("min", "max", "mean", "nans", "infs", "kept"),
)
_MOST_ROWS = 300
_ROWS_AT_FIRST = 30
_MOST_RUNS = 10
_SHOWN_WHOLE = 12


def trace_rows(trace: Trace) -> Iterator[tuple[Any, ...]]:
    """One for each instruction, in the order in which they first ran. A tuple has no statistics."""
    for label in trace:
        (owner, each), value = trace.module.find(label), trace[label]
        parts = [summary(leaf) for leaf in leaves_of(value) if leaf is not None]
        own = parts[0] if parts and not isinstance(value, tuple) else None
        yield (
            *(
                label,
                owner.name,
                each.opcode,
                each.line,
                trace.runs(label),
                _shape(trace, label, value),
            ),
            *((own.min, own.max, own.mean) if own else [None] * 3),
            *(sum(x.nans for x in parts), sum(x.infs for x in parts)),
            not any(isinstance(leaf, Summary) for leaf in leaves_of(value)),
        )


def trace_text(trace: Trace) -> str:
    head = "\n".join([_title(trace), *_outcome(trace)])
    return "\n\n".join([head, *findings_text(trace.findings)])


def trace_html(trace: Trace) -> str:
    flagged = {each.instruction for each in trace.findings if each.severity != "note"}
    rows = (
        [
            f"<b>{escape(label)}</b>" if label in flagged else escape(label),
            escape(trace.module[label].opcode),
            escape(shorten(_shape(trace, label, trace[label]), 60)),
            f"{trace.runs(label):,}",
            f"<code>{escape(_glance(trace[label]))}</code>",
        ]
        for label in islice(trace, _MOST_ROWS)
    )
    shown = f"the first {_MOST_ROWS}; .to_frame() has all" if len(trace) > _MOST_ROWS else "all"
    values = table(["instruction", "opcode", "real shape", "runs", "last value"], rows)
    scrolled = f'<div style="max-height:28em;overflow:auto">{values}</div>'
    return (
        title(_title(trace))
        + findings_html(trace.findings)
        + folded("Outputs", code("\n".join(_outcome(trace))), is_open=True)
        + folded(f"Values ({shown})", scrolled, is_open=len(trace) <= _ROWS_AT_FIRST)
    )


def history_text(trace: Trace, name: str) -> str:
    """The first few values of an instruction, and its last."""
    history = trace.history(name)
    numbered = [
        *enumerate(history[:-1][:_MOST_RUNS], 1),
        *((trace.runs(name), x) for x in history[-1:]),
    ]
    lines = [
        f"{name}{f', run {run}' if history[1:] else ''}: {_shape(trace, name, value)} =\n"
        + textwrap.indent("\n".join(map(_in_full, leaves_of(value))), "    ")
        for run, value in numbered
    ]
    return "\n".join(lines) or f"{name} has no recorded value."


def _in_full(leaf: Any) -> str:
    return repr(leaf) if isinstance(leaf, Summary) else preview(leaf)


def _title(trace: Trace) -> str:
    return f"Trace of {trace.name}: {count(len(trace), 'instruction')} ran; {tally(trace.findings)}"


def _outcome(trace: Trace) -> list[str]:
    repeated = {each.headline for each in trace.findings}
    outputs = output_lines(list(trace.module.entry.root.shape.leaves()), trace.outputs)
    return [*outputs, *(f"  note: {each}" for each in trace.notes if each not in repeated)]


def _shape(trace: Trace, label: str, value: Any) -> str:
    pairs = zip(trace.module[label].shape.leaves(), leaves_of(value), strict=False)
    text = ", ".join(real_shape(*pair) for pair in pairs)
    return f"({text})" if isinstance(value, tuple) else text


def _glance(value: Any) -> str:
    if isinstance(value, tuple) or value is None:
        return ""
    if isinstance(value, np.ndarray) and value.size <= _SHOWN_WHOLE:
        return " ".join(preview(value).split())
    return repr(summary(value)).partition("; ")[2].removesuffix(">")
