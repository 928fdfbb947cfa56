"""Paints a view: as SVG, or as DOT for the user's own Graphviz and for PNG.

The SVG is the same for the widget, the saved notebook and the HTML file. Its styles are attributes
and it has no ids, so several can share a page and any viewer shows them.
"""

import html
import math
import re
from collections.abc import Mapping
from typing import NamedTuple

from hlo_lab.ir.module import Instruction
from hlo_lab.ir.wording import printable, shorten
from hlo_lab.ops.op import Family
from hlo_lab.ops.table import family_of
from hlo_lab.report import palette
from hlo_lab.report.palette import Colours
from hlo_lab.syntax.printer import to_text
from hlo_lab.viewer.graph.boxes import (
    BUTTON,
    FONT_SIZE,
    INSET,
    ROW_HEIGHT,
    Box,
    Row,
    Seen,
    boxes,
    text_width,
)
from hlo_lab.viewer.graph.layout import Area, Drawing, Point, frame_title, nested
from hlo_lab.viewer.graph.scene import Edge, Scene
from hlo_lab.viewer.graph.views import Frame, Node, call_key
from hlo_lab.viewer.outline.groups import Group

_MOST_NUMBERED = 12
"""Past this many operands, their numbers would be printed over each other."""
_FONT = "ui-monospace, SFMono-Regular, Menlo, Consolas, DejaVu Sans Mono, monospace"
_LINE_HEIGHT = 20
_SHAPE_PARTS = re.compile(r"(<=\d+|\?|\d+ of ≤\d+)|(\{[^}]*\}?)|\d+|[^<?{\d]+|<")
_INKS = {"call": "link", "chip": "muted", "quiet": "muted", "undefined": "error"}
_KIND_OF = {
    Family.PARAMETER: "input",
    Family.MOVEMENT: "movement",
    Family.REDUCTION: "reduction",
    Family.ALGEBRA: "algebra",
    Family.CONTROL: "control",
    Family.SIZE: "size",
    Family.COLLECTIVE: "collective",
    Family.TRANSFER: "collective",
    Family.OTHER: "other",
}
_ICONS = {
    "expand": ("Expand here", "M4 7.5h7M7.5 4v7"),
    "collapse": ("Collapse", "M4 7.5h7"),
    "focus": ("Open", "M4.5 10.5l6-6M6 4.5h4.5V9"),
    "previous": ("Previous block", "M9 4L5.5 7.5 9 11"),
    "next": ("Next block", "M6 4l3.5 3.5L6 11"),
}


class Paint(NamedTuple):
    """An overlay's colour and text for one node."""

    colour: str
    """A name in the palette."""
    text: str


class Marks(NamedTuple):
    """What is painted over the geometry, by the key of a node or a chip."""

    faults: Mapping[str, str] = {}
    """A severity."""
    paints: Mapping[str, Paint] | None = None
    legend: str = ""


def to_svg(drawing: Drawing, colours: Colours, marks: Marks) -> str:
    """Paints a drawing as SVG.

    A picture that stands alone has the caption that a viewer has in its bars.
    """
    scene, is_live = drawing.scene, colours is palette.LIVE
    caption = f"{scene.heading}: {scene.caption}"
    lines = [] if is_live else [line for line in (caption, marks.legend) if line]
    width = max([drawing.width, *(text_width(line) + 24 for line in lines)])
    top = _LINE_HEIGHT * len(lines)
    parts = [
        "" if is_live else f'<rect width="100%" height="100%" fill="{colours["paper"]}"/>',
        *(
            f'<text x="12" y="{number * _LINE_HEIGHT}" fill="{colours["muted"]}">{escape(x)}</text>'
            for number, x in enumerate(lines, 1)
        ),
        f'<g transform="translate(0 {top})">',
        *(_frame_fill(area, colours) for _, area in drawing.frames),
        *(_edge_svg(scene, edge, points, colours) for edge, points in drawing.edges),
        *(_frame_svg(frame, area, colours) for frame, area in drawing.frames),
        f'<g class="hl-fills">{fills(drawing, colours, marks.paints)}</g>',
        *(
            _node_svg(scene, box, corner, colours, marks.faults.get(box.node.key, ""))
            for box, corner in drawing.boxes
        ),
        "</g>",
    ]
    size = f'width="{width:.0f}" height="{drawing.height + top:.0f}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} '
        f'viewBox="0 0 {width:.0f} {drawing.height + top:.0f}" aria-label="{escape(caption)}" '
        f'font-family="{_FONT}" font-size="{FONT_SIZE}" fill="{colours["ink"]}">'
        f"{''.join(parts)}</svg>"
    )


def fills(drawing: Drawing, colours: Colours, paints: Mapping[str, Paint] | None) -> str:
    """The backgrounds of the nodes: the layer that an overlay replaces."""
    return "".join(_fill_svg(box, corner, colours, paints) for box, corner in drawing.boxes)


def escape(text: str) -> str:
    """Escapes text for an element or an attribute of SVG."""
    return html.escape(printable(text))


def _edge_svg(scene: Scene, edge: Edge, points: list[Point], colours: Colours) -> str:
    *spline, (tip_x, tip_y) = points
    start, *rest = (f"{x:.1f} {y:.1f}" for x, y in spline)
    x, y = spline[-1]
    angle = math.atan2(tip_y - y, tip_x - x)
    label = ""
    if text := _edge_label(scene, edge):
        # On the line itself, so that it cannot be taken for that of a neighbour.
        place = f'x="{x - 5 * math.cos(angle):.1f}" y="{y - 5 * math.sin(angle) + 3:.1f}"'
        label = (
            f'<text {place} text-anchor="middle" font-size="9" fill="{colours["muted"]}" '
            f'stroke="{colours["paper"]}" stroke-width="3" paint-order="stroke">{text}</text>'
        )
    dashes = ' stroke-dasharray="4 3"' if edge.is_call else ""
    return (
        f'<g class="hl-edge" data-source="{escape(edge.source)}" '
        f'data-target="{escape(edge.target)}" '
        f'color="{colours["dynamic" if edge.is_dynamic else "line"]}">'
        f'<path d="M{start}C{" ".join(rest)}" fill="none" stroke="currentColor" '
        f'stroke-width="{_edge_width(edge):.2g}"{dashes}/><path d="M0 -3.2L7 0L0 3.2Z" '
        f'fill="currentColor" transform="translate({x:.1f} {y:.1f}) '
        f'rotate({math.degrees(angle):.0f})"/>{label}</g>'
    )


def _edge_width(edge: Edge) -> float:
    """An edge is thicker for a dynamic size, and for many values."""
    return min(1 + 0.8 * edge.is_dynamic + math.log10(max(len(edge.values), 1)), 3)


def _edge_label(scene: Scene, edge: Edge) -> str:
    """Which operand an edge is or, where it stands for many values, how many."""
    target = scene.nodes[edge.target].item
    if len(edge.values) > 1:
        return f"×{len(edge.values):,}"
    if isinstance(target, Instruction) and 1 < len(target.operands) <= _MOST_NUMBERED:
        return "" if edge.is_call else shorten(",".join(map(str, edge.positions)), 8)
    return ""


def is_dynamic(node: Node) -> bool:
    """Whether a node has a value of a dynamic size."""
    shapes = {id(member.shape): member.shape for member in node.members}
    return any(shape.is_dynamic for shape in shapes.values())


def _fill_name(node: Node, paints: Mapping[str, Paint] | None) -> str:
    """The name in the palette of a node's background. `paints` are an overlay's, if one is on."""
    if paints is not None:
        return paints[node.key].colour if node.key in paints else "paper"
    return "panel" if isinstance(node.item, Group) else f"{_kind_of(node.item)}-tint"


def _kind_of(instruction: Instruction) -> str:
    """The key in `palette.KINDS` by which an instruction is coloured."""
    return _KIND_OF.get(family_of(instruction.opcode), "plain")


def _fill_svg(box: Box, corner: Point, colours: Colours, paints: Mapping[str, Paint] | None) -> str:
    (x, y), item = corner, box.node.item
    size = f'width="{box.width}" height="{box.height}" rx="5"'
    fill = colours[_fill_name(box.node, paints)]
    layers = (8, 4) if isinstance(item, Group) and item.kind == "repeat" else ()
    parts = [
        f'<rect x="{x + n:.1f}" y="{y + n:.1f}" {size} fill="{fill}" stroke="{colours["line"]}"/>'
        for n in layers
    ]
    parts.append(f'<rect class="hl-fill" x="{x:.1f}" y="{y:.1f}" {size} fill="{fill}"/>')
    for number, row in enumerate(box.rows):
        if own := row.is_folded and paints and paints.get(row.target):
            parts.append(_pill(box, x, y + _top(number), f'fill="{colours[own.colour]}"'))
    if paint := paints and paints.get(box.node.key):
        parts.append(
            f'<text class="hl-badge" x="{x + box.width - 2:.1f}" y="{y - 4:.1f}" text-anchor="end" '
            f'font-size="11" font-weight="bold" stroke="{colours["paper"]}" stroke-width="3" '
            f'paint-order="stroke">{escape(paint.text)}</text>'
        )
    return "".join(parts)


def _node_svg(scene: Scene, box: Box, corner: Point, colours: Colours, fault: str) -> str:
    node, item = box.node, box.node.item
    has_size = is_dynamic(node)
    outline, thickness = ("dynamic", 1.8) if has_size else ("line", 1)
    if fault == "error":
        outline, thickness = fault, 3
    classes = "hl-node hl-dynamic" if has_size else "hl-node"
    if isinstance(item, Group):
        classes += " hl-group"
    tip = item.title if isinstance(item, Group) else to_text(item)
    parts = [
        f"<title>{escape(shorten(tip, 200))}</title>",
        f'<rect class="hl-box" width="{box.width}" height="{box.height}" rx="5" fill="none" '
        f'stroke="{colours[outline]}" stroke-width="{thickness}"/>',
        *(_row(scene, box, row, _top(n), colours) for n, row in enumerate(box.rows)),
    ]
    if (kind := _kind_of(item.landmark if isinstance(item, Group) else item)) != "plain":
        size = f'width="5" height="{box.height - 8}" rx="2"'
        parts.append(f'<rect x="3" y="4" {size} fill="{colours[kind]}"/>')
    if fault:
        shape = '<circle r="8"/>' if fault == "error" else '<path d="M0 -10L10 7H-10Z"/>'
        parts.append(
            f'<g class="hl-fault hl-{fault}" fill="{colours[fault]}">{shape}<text y="4.5" '
            f'font-weight="bold" text-anchor="middle" fill="{colours["paper"]}">!</text></g>'
        )
    return (
        f'<g class="{classes}" data-name="{escape(node.key)}" '
        f'transform="translate({corner[0]:.1f} {corner[1]:.1f})">{"".join(parts)}</g>'
    )


def _frame_fill(area: Area, colours: Colours) -> str:
    sides = " ".join(f'{side}="{size:.1f}"' for side, size in area._asdict().items())
    return f'<rect {sides} rx="8" fill="{colours["line"]}" fill-opacity=".07"/>'


def _frame_svg(frame: Frame, area: Area, colours: Colours) -> str:
    title, group = frame_title(frame), frame.group
    buttons = [("collapse", "collapse", frame.key), ("focus", "focus", group.key)]
    if group.parent and group.parent.kind == "repeat":
        blocks = group.parent.subgroups
        for icon, step in (("previous", -1), ("next", 1)):
            buttons.append((icon, "expand", blocks[(group.number + step) % len(blocks)].key))
    left = 14 + text_width(title)
    return (
        f'<g class="hl-surround" data-frame="{escape(frame.key)}" '
        f'transform="translate({area.x:.1f} {area.y:.1f})"><rect class="hl-box" '
        f'width="{area.width:.1f}" height="{area.height:.1f}" rx="8" fill="none" '
        f'stroke="{colours["line"]}" stroke-dasharray="2 3"/>'
        f'<g class="hl-head" data-room="{area.width - left - len(buttons) * BUTTON:.0f}">'
        f'<text x="9" y="17" font-weight="bold" fill="{colours["muted"]}">{escape(title)}</text>'
        + "".join(_button(*x, left + n * BUTTON, 5, colours) for n, x in enumerate(buttons))
        + "</g></g>"
    )


def _top(number: int) -> float:
    return 4.5 + number * ROW_HEIGHT


def _row(scene: Scene, box: Box, row: Row, top: float, colours: Colours) -> str:
    right, key = box.width - 8, call_key(box.node.key, row.target)
    is_open = row.kind == "call" and any(frame.key == key for frame in scene.frames)
    content = _shape(row.text, colours) if row.kind == "shape" else escape(row.text)
    if row.kind == "call":
        content, right = f"{'▾' if is_open else '▸'} {content}", right - BUTTON
    style = ' font-weight="bold"' if row.kind in ("name", "title") else ""
    style += f' fill="{colours[_INKS[row.kind]]}"' if row.kind in _INKS else ""
    baseline = f'y="{top + FONT_SIZE + 0.5:g}"'
    text = f'<text x="{INSET}" {baseline}{style}>{content}</text>'
    if row.aside:
        quiet = "" if row.kind == "name" else f' fill="{colours["muted"]}"'
        text += f'<text x="{right}" {baseline} text-anchor="end"{quiet}>{escape(row.aside)}</text>'
    if isinstance(item := box.node.item, Group) and row.kind == "title":
        inside = item.entrance.key
        text += _button("expand", "expand", inside, right - 2 * BUTTON + 7, top, colours)
        return text + _button("focus", "focus", inside, right - BUTTON + 7, top, colours)
    if not row.target:
        return text
    colour = colours["link" if row.kind == "call" else "dynamic" if row.is_dynamic else "line"]
    pill = _pill(box, 0, top, f'fill="none" stroke="{colour}" stroke-width=".6"')
    if row.kind == "chip":
        return f'<g class="hl-chip" data-name="{escape(row.target)}">{pill}{text}</g>'
    toggle = f'data-{"collapse" if is_open else "expand"}="{escape(key)}"'
    opener = _button("focus", "focus", key, right + 3, top + 1, colours)
    return f'<g class="hl-call" {toggle}>{pill}{text}</g>{opener}'


def _pill(box: Box, x: float, y: float, style: str) -> str:
    size = f'width="{box.width - 14}" height="{ROW_HEIGHT - 1}"'
    return f'<rect x="{x + 10:g}" y="{y + 0.5:g}" {size} rx="4" {style}/>'


def _button(icon: str, action: str, key: str, x: float, y: float, colours: Colours) -> str:
    if colours is not palette.LIVE:
        return ""
    title, path = _ICONS[icon]
    return (
        f'<g class="hl-button" data-{action}="{escape(key)}" '
        f'transform="translate({x:.1f} {y:.1f})"><title>{title}</title>'
        f'<rect width="15" height="15" rx="3"/><path d="{path}"/></g>'
    )


def _shape(text: str, colours: Colours) -> str:
    def paint(part: re.Match[str]) -> str:
        if part[1]:
            return (
                f'<tspan fill="{colours["dynamic"]}" font-weight="bold">{escape(part[0])}</tspan>'
            )
        if part[2]:
            return f'<tspan fill="{colours["muted"]}">{escape(part[0])}</tspan>'
        return escape(part[0])

    return _SHAPE_PARTS.sub(paint, text)


def to_dot(scene: Scene, colours: Colours, marks: Marks, seen: Seen | None) -> str:
    """The scene in the DOT language, with its text and its colours."""
    by_key = {box.node.key: box for box in boxes(scene, seen)}
    caption_lines = f"{scene.heading}: {scene.caption}", marks.legend
    caption = "\\n".join(_escape_dot(line) for line in caption_lines if line)
    font = f'fontname=monospace, fontcolor="{colours["ink"]}"'

    def head(frame: Frame) -> str:
        style = f'style="rounded,dashed", color="{colours["line"]}"'
        return f'graph [label="{_escape_dot(frame_title(frame))}", labeljust=l, {style}]'

    lines = [
        f'graph [label="{caption}", labelloc=t, {font}, fontsize=11, bgcolor="{colours["paper"]}"]',
        "graph [ranksep=0.36, nslimit=8, newrank=true]",
        f'node [shape=box, style="rounded,filled", {font}, fontsize=11]',
        f"edge [{font}, fontsize=9, arrowsize=0.7]",
        *nested(scene, lambda key: _node_dot(by_key[key], colours, marks), head),
    ]
    for edge in scene.edges:
        colour = colours["dynamic" if edge.is_dynamic else "line"]
        style = f'color="{colour}", penwidth={_edge_width(edge):.2g}'
        if edge.is_call:
            style += ", style=dashed"
        if label := _edge_label(scene, edge):
            style += f', headlabel="{label}", labeldistance=1.4'
        lines.append(f'"{_escape_dot(edge.source)}" -> "{_escape_dot(edge.target)}" [{style}]')
    return (
        f'digraph "{_escape_dot(scene.heading)}" {{\n' + "".join(f"  {x}\n" for x in lines) + "}\n"
    )


def _node_dot(box: Box, colours: Colours, marks: Marks) -> str:
    node = box.node
    rows = [row.line for row in box.rows]
    fill = _fill_name(node, marks.paints)
    if paint := marks.paints and marks.paints.get(node.key):
        rows.append(paint.text)
    outline, width = ("dynamic", 1.8) if is_dynamic(node) else ("line", 1)
    if node.key in marks.faults:
        outline, width = marks.faults[node.key], 3
    label = "".join(f"{_escape_dot(row)}\\l" for row in rows)
    style = f'fillcolor="{colours[fill]}", color="{colours[outline]}", penwidth={width}'
    return f'"{_escape_dot(node.key)}" [label="{label}", {style}]'


def _escape_dot(text: str) -> str:
    # Graphviz expands entities and backslash escapes even inside quotes.
    return printable(text).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
