"""How a `Reduction` is shown."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING

import numpy as np

from hlo_lab.ir.wording import count, shorten
from hlo_lab.legacy.markup import code, title
from hlo_lab.module import Module
from hlo_lab.report.arrays import preview
from hlo_lab.syntax.printer import to_text
from hlo_lab.tools.diff.page import notes
from hlo_lab.tools.reduce.result import Reduction
from hlo_lab.values.convert import leaves_of

if TYPE_CHECKING:
    import pandas as pd

_MOST_LINES, _MOST_INPUTS, _WIDTH = 40, 8, 200
_ENDINGS = {
    "finished": "No move shrinks it further.",
    "out of time": "The budget ran out, and this is the best so far.",
    "interrupted": "It was interrupted, and this is the best so far.",
}


def text(found: Reduction) -> str:
    body = "\n".join([found.failure, _module(found), *_inputs(found), _closing(found)])
    return f"{_heading(found)}\n{textwrap.indent(body, '  ')}"


def html(found: Reduction) -> str:
    parts = (found.failure, _module(found), "\n".join(_inputs(found)))
    boxes = "".join(f'<div style="margin-bottom:8px">{code(each)}</div>' for each in parts)
    return title(_heading(found)) + boxes + notes((_closing(found),))


def frame(found: Reduction) -> pd.DataFrame:
    return Module(found.module).to_frame()


def _heading(found: Reduction) -> str:
    before, after = (len(each.instructions) for each in (found.original, found.module))
    return f"{found.name}: {count(after, 'instruction')}, from {before:,}"


def _module(found: Reduction) -> str:
    lines = [shorten(each, _WIDTH) for each in to_text(found.module).splitlines() if each]
    rest = ["… and more; .module has all."] * bool(lines[_MOST_LINES:])
    return "\n".join([*lines[:_MOST_LINES], *rest])


def _inputs(found: Reduction) -> list[str]:
    pairs = list(zip(found.module.entry.parameters, found.inputs, strict=False))
    lines = [
        f"{each.name} = {shorten(', '.join(map(_preview, leaves_of(value))), 4 * _WIDTH)}"
        for each, value in pairs[:_MOST_INPUTS]
    ]
    return lines + ["… and more; .inputs has all."] * bool(pairs[_MOST_INPUTS:])


def _preview(leaf: object) -> str:
    """If time ran out at once, the inputs are still as they were given, such as lists."""
    return preview(leaf) if leaf is None or isinstance(leaf, np.ndarray) else str(leaf)


def _closing(found: Reduction) -> str:
    tries = "1 try" if found.tries == 1 else f"{found.tries:,} tries"
    return f"{_ENDINGS[found.ending]} It took {tries} and {found.seconds:.1f} s."
