"""A scene as DOT, for the user's own Graphviz and for PNG."""

from hlo_lab.ir.wording import printable
from hlo_lab.report.palette import Colours
from hlo_lab.viewer.graph.boxes import Box, Seen, boxes
from hlo_lab.viewer.graph.layout import frame_title, nested
from hlo_lab.viewer.graph.scene import Scene
from hlo_lab.viewer.graph.svg import Marks, edge_label, edge_width, fill_name, is_dynamic
from hlo_lab.viewer.graph.views import Frame


def to_dot(scene: Scene, colours: Colours, marks: Marks, seen: Seen | None) -> str:
    """The scene in the DOT language, with its text and its colours."""
    by_key = {box.node.key: box for box in boxes(scene, seen)}
    caption = "\\n".join(
        map(_text, filter(None, [f"{scene.heading}: {scene.caption}", marks.legend]))
    )
    font = f'fontname=monospace, fontcolor="{colours["ink"]}"'

    def head(frame: Frame) -> str:
        style = f'style="rounded,dashed", color="{colours["line"]}"'
        return f'graph [label="{_text(frame_title(frame))}", labeljust=l, {style}]'

    lines = [
        f'graph [label="{caption}", labelloc=t, {font}, fontsize=11, bgcolor="{colours["paper"]}"]',
        "graph [ranksep=0.36, nslimit=8, newrank=true]",
        f'node [shape=box, style="rounded,filled", {font}, fontsize=11]',
        f"edge [{font}, fontsize=9, arrowsize=0.7]",
        *nested(scene, lambda key: _node(by_key[key], colours, marks), head),
    ]
    for edge in scene.edges:
        colour = colours["dynamic" if edge.is_dynamic else "line"]
        style = f'color="{colour}", penwidth={edge_width(edge):.2g}'
        if edge.is_call:
            style += ", style=dashed"
        if label := edge_label(scene, edge):
            style += f', headlabel="{label}", labeldistance=1.4'
        lines.append(f'"{_text(edge.source)}" -> "{_text(edge.target)}" [{style}]')
    return f'digraph "{_text(scene.heading)}" {{\n' + "".join(f"  {x}\n" for x in lines) + "}\n"


def _node(box: Box, colours: Colours, marks: Marks) -> str:
    node = box.node
    rows = [row.line for row in box.rows]
    fill = fill_name(node) if marks.paints is None else "paper"
    if paint := marks.paints and marks.paints.get(node.key):
        fill, rows = paint.colour, [*rows, paint.text]
    outline, width = ("dynamic", 1.8) if is_dynamic(node) else ("line", 1)
    if node.key in marks.faults:
        outline, width = marks.faults[node.key], 3
    label = "".join(f"{_text(row)}\\l" for row in rows)
    style = f'fillcolor="{colours[fill]}", color="{colours[outline]}", penwidth={width}'
    return f'"{_text(node.key)}" [label="{label}", {style}]'


def _text(text: str) -> str:
    # Graphviz expands entities and backslash escapes even inside quotes.
    return printable(text).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
