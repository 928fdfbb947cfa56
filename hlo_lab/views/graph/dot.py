"""A scene as DOT, for the user's own Graphviz."""

from hlo_lab.views.graph import palette
from hlo_lab.views.graph.boxes import boxes
from hlo_lab.views.graph.scene import Scene
from hlo_lab.views.markup import printable


def to_dot(scene: Scene) -> str:
    computation = scene.computation
    lines = [
        f'digraph "{_text(computation.name)}" {{',
        f'  graph [label="{_text(f"{computation.name}: {scene.caption}")}", labelloc=t]',
        '  node [shape=box, style="rounded,filled", fontname=monospace, fontsize=11]',
        "  edge [fontname=monospace, fontsize=9]",
    ]
    for box in boxes(scene):
        each = box.instruction
        label = "".join(f"{_text(row.text)}\\l" for row in box.rows)
        colour, width = palette.outline(each)
        style = f'fillcolor="{palette.fill(each)}", color="{colour}", penwidth={width}'
        lines.append(f'  "{_text(each.name)}" [label="{label}", {style}]')
    for source, target, positions in scene.edges:
        colour, width = palette.outline(computation.by_name[source])
        style = f'color="{colour}", penwidth={width}'
        if len(computation.by_name[target].operands) > 1:
            style += f', headlabel="{",".join(map(str, positions))}"'
        lines.append(f'  "{_text(source)}" -> "{_text(target)}" [{style}]')
    return "\n".join([*lines, "}\n"])


def _text(text: str) -> str:
    # Graphviz expands entities and backslash escapes even inside quotes.
    return printable(text).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
