"""Paints a drawing as SVG, the same for the widget, the saved notebook and the HTML file.

Styles are attributes and there are no ids, so several can share a page and any viewer shows them.
"""

import math
import re

from hlo_lab.ir.module import Module
from hlo_lab.ir.wording import shorten
from hlo_lab.views.graph import palette
from hlo_lab.views.graph.boxes import FONT_SIZE, PADDING, ROW_HEIGHT, Box, Row
from hlo_lab.views.graph.layout import Drawing, Point
from hlo_lab.views.graph.scene import Edge
from hlo_lab.views.markup import escape

_FONT = "ui-monospace, SFMono-Regular, Menlo, Consolas, DejaVu Sans Mono, monospace"
_SHAPE_PARTS = re.compile(r"(<=\d+|\?)|(\{[^}]*\}?)|[^<?{]+|<")
_ARROW = 7
_CAPTION_HEIGHT = 24
_MOST_NUMBERED = 12
"""Past this many operands, their numbers would be printed over each other."""
_TEXT_STYLES = {
    "name": 'font-weight="bold"',
    "call": f'fill="{palette.LINK}"',
    "chip": f'fill="{palette.MUTED}"',
    "more": f'fill="{palette.MUTED}"',
    "undefined": f'fill="{palette.FAULT}"',
}


def to_svg(module: Module, drawing: Drawing, *, captioned: bool = False, marked: str = "") -> str:
    """A picture that stands alone needs the caption that a viewer has in its toolbar. `marked` is
    an instruction at fault."""
    scene = drawing.scene
    width, top = drawing.width, _CAPTION_HEIGHT if captioned else 0
    caption = f"{scene.computation.name}: {scene.caption}"
    parts = [
        f'<g transform="translate(0 {top})">',
        *(_edge(module, drawing, edge, points) for edge, points in drawing.edges),
        *(_node(module, drawing, box, corner, marked) for box, corner in drawing.boxes),
        "</g>",
    ]
    if captioned:
        width = max(width, len(caption) * 7.3 + 24)
        paper = f'<rect width="100%" height="100%" fill="{palette.PAPER}"/>'
        parts[:0] = [paper, f'<text x="12" y="20" fill="{palette.MUTED}">{escape(caption)}</text>']
    size = f'width="{width:.0f}" height="{drawing.height + top:.0f}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} '
        f'viewBox="0 0 {width:.0f} {drawing.height + top:.0f}" aria-label="{escape(caption)}" '
        f'font-family="{_FONT}" font-size="{FONT_SIZE}" fill="{palette.INK}">'
        f"{''.join(parts)}</svg>"
    )


def _node(module: Module, drawing: Drawing, box: Box, corner: Point, marked: str) -> str:
    each, owner = box.instruction, drawing.scene.computation
    colour, thickness = (palette.FAULT, 3.5) if each.name == marked else palette.outline(each)
    classes = "hl-node hl-dynamic" if each.shape.is_dynamic else "hl-node"
    rows = "".join(_row(module, drawing, box, row, number) for number, row in enumerate(box.rows))
    return (
        f'<g class="{classes}" data-name="{escape(module.label(owner, each.name))}" '
        f'transform="translate({corner[0]:.1f} {corner[1]:.1f})">'
        f"<title>{escape(shorten(each.to_text(), 300))}</title>"
        f'<rect class="hl-box" width="{box.width}" height="{box.height}" rx="6" '
        f'fill="{palette.fill(each)}" stroke="{colour}" stroke-width="{thickness}"/>{rows}</g>'
    )


def _row(module: Module, drawing: Drawing, box: Box, row: Row, number: int) -> str:
    if row.kind == "call" and row.target not in module.computations:
        row = Row("undefined", row.text.replace("▸", "?", 1))
    top = PADDING / 2 + 1 + number * ROW_HEIGHT
    content = _shape(row.text) if row.kind == "shape" else escape(row.text)
    style = _TEXT_STYLES.get(row.kind, "")
    text = f'<text x="{PADDING + 2}" y="{top + FONT_SIZE:g}" {style}>{content}</text>'
    if not row.target:
        return text
    size = f'width="{box.width - 10}" height="{ROW_HEIGHT - 1}"'
    owner, colour = drawing.scene.computation, palette.LINK
    link = f'class="hl-call" data-computation="{escape(row.target)}"'
    if row.kind == "chip":
        colour, _ = palette.outline(owner.by_name[row.target])
        link = f'class="hl-chip" data-name="{escape(module.label(owner, row.target))}"'
    return (
        f'<g {link}><rect x="5" y="{top + 0.5:g}" {size} '
        f'rx="7" fill="{palette.PAPER}" stroke="{colour}" stroke-width=".6"/>{text}</g>'
    )


def _shape(text: str) -> str:
    def paint(part: re.Match[str]) -> str:
        if part[1]:
            return f'<tspan fill="{palette.DYNAMIC}" font-weight="bold">{escape(part[0])}</tspan>'
        if part[2]:
            return f'<tspan fill="{palette.MUTED}">{escape(part[0])}</tspan>'
        return escape(part[0])

    return _SHAPE_PARTS.sub(paint, text)


def _edge(module: Module, drawing: Drawing, edge: Edge, points: list[Point]) -> str:
    owner = drawing.scene.computation
    colour, thickness = palette.outline(owner.by_name[edge.source])
    start, *rest = (f"{x:.1f} {y:.1f}" for x, y in points)
    (x, y), (before_x, before_y) = points[-1], points[-2]
    angle = math.degrees(math.atan2(y - before_y, x - before_x))
    label = ""
    if 1 < len(owner.by_name[edge.target].operands) <= _MOST_NUMBERED:
        positions = shorten(",".join(map(str, edge.positions)), 8)
        # Above a level edge, and beside a steep one on the side that it does not come from.
        level = abs(x - before_x) > abs(y - before_y)
        anchor, offset = ("end", -6) if (x < before_x) != level else ("start", 6)
        y_offset = -8 if level else -1
        label = (
            f'<text x="{x + offset:.1f}" y="{y + y_offset:.1f}" text-anchor="{anchor}" '
            f'font-size="9" fill="{palette.MUTED}">{positions}</text>'
        )
    source, target = (escape(module.label(owner, name)) for name in edge[:2])
    return (
        f'<g class="hl-edge" data-source="{source}" data-target="{target}" color="{colour}">'
        f'<path d="M{start}C{" ".join(rest)}" fill="none" stroke="currentColor" '
        f'stroke-width="{thickness}"/><path d="M0 -3.2L{_ARROW} 0L0 3.2Z" fill="currentColor" '
        f'transform="translate({x:.1f} {y:.1f}) rotate({angle:.0f})"/>{label}</g>'
    )
