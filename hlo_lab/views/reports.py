"""The HTML form of the results that are tables. Styles are inline, and colours inherited."""

from collections.abc import Iterable, Sequence

from hlo_lab.ir.wording import listing, shorten
from hlo_lab.rewrites.driver import Rewritten
from hlo_lab.runtime.devices import Backends
from hlo_lab.runtime.result import Run
from hlo_lab.views import text
from hlo_lab.views.markup import escape

_CELL = 'style="text-align:left;vertical-align:top;padding:4px 10px"'


def to_html(result: object) -> str:
    match result:
        case Run():
            return _run(result)
        case Rewritten():
            return _changes(result)
        case Backends():
            rows = ([_code(name), escape(hardware)] for name, hardware in result.items())
            return _table(["backend", "hardware"], rows)
    raise TypeError(f"{type(result).__name__} has no HTML form")


def _run(run: Run) -> str:
    shown = enumerate(zip(run.shapes[: text.MOST_OUTPUTS], run.outputs, strict=False))
    rows = (
        [str(number), _code(text.real_shape(shape, value)), _code(text.preview(value))]
        for number, (shape, value) in shown
    )
    notes = list(run.notes)
    if len(run.outputs) > text.MOST_OUTPUTS:
        notes.insert(0, f"The first {text.MOST_OUTPUTS} are shown; .outputs has all.")
    items = "".join(f"<li>{escape(note)}</li>" for note in notes)
    return (
        _title(text.run_title(run))
        + _table(["output", "shape", "value"], rows)
        + (f'<ul style="opacity:.8;font-size:90%;margin:0">{items}</ul>' if items else "")
    )


def _changes(result: Rewritten) -> str:
    rows = [
        [
            escape(changes[0].reason),
            escape(listing([f"{each.instruction} (line {each.line})" for each in changes], 3)),
            _code(_marked("-", changes[0].before) + "\n" + _marked("+", changes[0].after)),
        ]
        for changes in result.by_rule().values()
    ]
    table = _table(["reason", "instructions", "first change"], rows) if rows else ""
    return _title(text.changes_title(result)) + table


def _marked(mark: str, lines: str) -> str:
    return "\n".join(f"{mark} {shorten(line, 200)}" for line in lines.split("\n"))


def _title(title: str) -> str:
    return f'<div style="font-weight:600;margin-bottom:4px">{escape(title)}</div>'


def _code(content: str) -> str:
    style = "margin:0;padding:0;background:none;white-space:pre-wrap;word-break:normal"
    return f'<pre style="{style}">{escape(content)}</pre>'


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    head = "".join(f"<th {_CELL}>{heading}</th>" for heading in headings)
    body = "".join(
        f"<tr>{''.join(f'<td {_CELL}>{cell}</td>' for cell in row)}</tr>" for row in rows
    )
    return (
        f'<table style="margin:0 0 6px"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'
    )
