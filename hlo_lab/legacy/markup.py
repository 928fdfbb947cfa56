"""Pieces of HTML, in which the user's text stays text."""

import html
import json
from collections.abc import Iterable, Sequence

from hlo_lab.ir.saving import GENERATOR
from hlo_lab.ir.wording import printable as printable

_CELL = 'style="text-align:left;vertical-align:top;padding:4px 10px"'


def escape(text: object) -> str:
    return html.escape(printable(str(text)))


def script_json(value: object) -> str:
    """JSON that cannot end the script element that holds it."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")


def document(name: str, body: str, head: str = "", root: str = "") -> str:
    """A whole file. `body` is that element, and `root` the attributes of the outermost one."""
    return f"""<!DOCTYPE html>
<html lang="en"{root}>
<head>
<meta charset="utf-8">
{GENERATOR}
<meta name="viewport" content="width=device-width, initial-scale=1">
{head}<link rel="icon" href="data:,">
<title>{escape(name)}</title>
</head>
{body}
</html>
"""


def as_written(body: str) -> str:
    """A notebook would typeset what stands between two `$`, as in `__cublas$gemm`."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def title(words: str) -> str:
    return f'<div style="font-weight:600;margin-bottom:4px">{escape(words)}</div>'


def code(content: str) -> str:
    style = "margin:0;padding:0;background:none;white-space:pre-wrap;word-break:normal"
    return f'<pre style="{style}">{escape(content)}</pre>'


def folded(heading: str, body: str, *, is_open: bool = False) -> str:
    """Both are HTML."""
    summary = f'<summary style="cursor:pointer;display:list-item">{heading}</summary>'
    return f"<details{' open' * is_open}>{summary}{body}</details>"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Headings and cells are HTML."""
    head = "".join(f"<th {_CELL}>{heading}</th>" for heading in headings)
    body = "".join(
        f"<tr>{''.join(f'<td {_CELL}>{cell}</td>' for cell in row)}</tr>" for row in rows
    )
    return (
        f'<table style="margin:0 0 6px"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'
    )
