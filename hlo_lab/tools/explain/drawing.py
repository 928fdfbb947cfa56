"""A picture as HTML with no script.

Cell 7 has the class `k7`, and what it lights has `b7`, so that a style can light it on hover. A
cell that can be chosen holds a radio button, which gives taps and arrow keys. An untrusted
notebook strips the stylesheet and keeps inline styles, so those alone make a still picture.
"""

import re
from collections import defaultdict
from collections.abc import Sequence

from hlo_lab.legacy.markup import escape
from hlo_lab.report.palette import LIGHT
from hlo_lab.tools.explain.pictures import Cell, Grid, Picture

_HUES = [
    ",".join(map(str, bytes.fromhex(LIGHT[name][1:])))
    for name in ("movement", "collective", "input", "reduction", "heat", "control")
]
_GREY = "128,128,128"
_FONT = "font-family:monospace;font-size:"
_BESIDE = "display:inline-block;vertical-align:top;margin:0 "
# JupyterLab would take the arrow keys to move between its cells.
_BUTTON = '<input type="radio" name="cell" style="display:none" data-lm-suppress-shortcuts{}>'
# Text inherits its colour and cells are translucent, which suits any theme.
_STYLE = """
.hlx{margin:8px 0}
.hlx .array{max-width:100%;overflow-x:auto}
.hlx .wide{max-width:min(100%,36em)}
.hlx .notes{opacity:.75;max-width:69em;margin-top:2px}
.hlx .array table{border-collapse:separate;border-spacing:2px;table-layout:auto;width:auto;
margin:0;border:0}
.hlx .array tr{background:none!important;border:0}
.hlx .array td{--c:128,128,128;position:relative;box-sizing:border-box;min-width:24px;height:24px;
max-width:none;padding:0 2px;border:0;border-radius:3px;text-align:center;vertical-align:middle;
white-space:nowrap;font:11px/1 ui-monospace,Menlo,Consolas,monospace;cursor:default}
.hlx .array td.pad{background-image:repeating-linear-gradient(135deg,#8888 0 1px,#0000 1px 5px)}
.hlx .array td.blank{font-size:0}
.hlx .array td.large{padding:10px;font-size:14px;line-height:1.3}
.hlx small{font-size:10px}
.hlx .array input{display:block!important;position:absolute;inset:0;width:100%;height:100%;
margin:0;opacity:0;cursor:pointer}
@supports selector(:has(a)){
.hlx td,.hlx .say{--on:var(--chosen,0)}
.hlx:has(td:hover):not(:has(:focus-visible)) :is(td,.say){--on:var(--pointed,0)}
.hlx .array td{background-color:rgba(var(--c),calc(.24 + .42*var(--on)))!important;
box-shadow:inset 0 0 0 calc(1.5px*var(--on)) currentColor}
.hlx td:has(:focus-visible){outline:2px solid;outline-offset:0}
.hlx .says{display:grid}
.hlx .say{grid-area:1/1;opacity:var(--on);pointer-events:none}
.hlx .say::before{content:attr(data-says)}
.hlx .notes::after{content:" Point at a cell, or choose one and use the arrow keys."}}
"""


def prose(words: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(words))


def stylesheet(pictures: Sequence[Picture]) -> str:
    cells = [cell for each in pictures for cell in each.cells]
    pointed = (f".hlx:has(.k{n}:hover) .b{n}" for n in sorted({x.key for x in cells}))
    chosen = (f".hlx:has(.k{n} :checked) .b{n}" for n in sorted({x.key for x in cells if x.says}))
    hues = "".join(f".hlx .array .h{n}{{--c:{hue}}}" for n, hue in enumerate(_HUES))
    return f"{_STYLE}{hues}{','.join(pointed)}{{--pointed:1}}{','.join(chosen)}{{--chosen:1}}"


def picture_html(picture: Picture) -> str:
    lit_by = defaultdict(list)
    for each in picture.cells:
        for key in (each.key, *each.lights):
            lit_by[key].append(each.key)

    def array(grid: Grid, before: str = "") -> str:
        def row(cells: Sequence[Cell]) -> str:
            return f"<tr>{''.join(_cell(x, lit_by[x.key], picture.chosen) for x in cells)}</tr>"

        planes = "".join(
            f'<div style="{_BESIDE}8px 4px 0"><div style="{_FONT}10px">{escape(plane.label)}</div>'
            f"<table>{''.join(map(row, plane.rows))}</table></div>"
            for plane in grid.planes
        )
        name = f'<div style="{_FONT}12px">{before}{escape(grid.title)}</div>'
        kind = "array wide" if grid.planes[1:] else "array"
        return f'<div class="{kind}" style="{_BESIDE}16px 4px 0">{name}{planes}</div>'

    *others, last = picture.grids
    says = "".join(
        f'<div class="say b{x.key}">{escape(x.says)}</div>'
        if x.key == picture.chosen
        else f'<div class="say b{x.key}" data-says="{escape(x.says)}"></div>'
        for x in picture.cells
        if x.says
    )
    notes = prose(" ".join(picture.notes))
    # A form keeps its radio buttons apart from those of other pictures.
    return (
        f'<form class="hlx" method="dialog">{"".join(map(array, others))}{array(last, "→ ")}'
        f'<div class="says" style="{_FONT}12px">{says}</div>'
        f'<div class="notes" style="font-size:90%">{notes}</div></form>'
    )


def _cell(each: Cell, lit_by: Sequence[int], chosen: int) -> str:
    classes = [f"k{each.key}", *(f"b{key}" for key in lit_by)]
    classes += ["pad"] * each.is_padding + ["large"] * bool(each.detail)
    hue = _GREY
    if each.hue is not None:
        hue = _HUES[each.hue % len(_HUES)]
        classes.append(f"h{each.hue % len(_HUES)}")
    style = f"background-color:rgba({hue},{0.8 if chosen in lit_by else 0.2})"
    button = _BUTTON.format(" checked" * (each.key == chosen)) if each.says else ""
    text = escape(each.text) or ("░" if each.is_padding else "·")
    detail = f"<br><small>{escape(each.detail)}</small>" if each.detail else ""
    classes += ["blank"] * (not each.text)
    tag = f'<td class="{" ".join(classes)}" title="{escape(each.tip)}" style="{style}">'
    return f"{tag}{button}{text}{detail}</td>"
