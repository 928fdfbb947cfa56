"""Places boxes and routes edges with the Graphviz inside pygraphviz's wheel.

That runs in a process of its own, since it holds the GIL and cannot be interrupted. It sees only
numbered boxes of fixed sizes, never the user's text.
"""

import json
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hlo_lab.ir.errors import HloLabError
from hlo_lab.views.graph.boxes import Box, boxes
from hlo_lab.views.graph.scene import Edge, Scene

Point = tuple[float, float]

_SCRIPT = Path(__file__).with_name("layout_process.py")
_TIMEOUT_SECONDS = 60
_POINTS_PER_INCH = 72
_MARGIN = 12


@dataclass(frozen=True)
class Drawing:
    scene: Scene
    width: float
    height: float
    boxes: list[tuple[Box, Point]]
    """Each with its top left corner."""
    edges: list[tuple[Edge, list[Point]]]
    """Each with the control points of a Bézier spline, which stops short for the arrowhead."""


def lay_out(scenes: Sequence[Scene]) -> list[Drawing]:
    measured = [boxes(scene) for scene in scenes]
    graphs = json.dumps(list(map(_geometry_only, scenes, measured)))
    try:
        done = subprocess.run(
            [sys.executable, "-P", str(_SCRIPT)],
            input=graphs.encode(),
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise HloLabError(
            f"The layout took over {_TIMEOUT_SECONDS} s. Draw a part with around=."
        ) from None
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise HloLabError(f"The layout failed (it needs pygraphviz 2.0.4 or later): {reason}")
    return list(map(_read_plain, scenes, measured, json.loads(done.stdout)))


def _geometry_only(scene: Scene, measured: list[Box]) -> str:
    numbers = {box.instruction.name: number for number, box in enumerate(measured)}
    lines = [
        "digraph {",
        "graph [nodesep=0.25, ranksep=0.38, nslimit=8, mclimit=0.7]",
        'node [shape=box, fixedsize=true, label=""]',
        "edge [arrowsize=0.7]",
    ]
    for number, box in enumerate(measured):
        width, height = box.width / _POINTS_PER_INCH, box.height / _POINTS_PER_INCH
        lines.append(f"{number} [width={width:.3f}, height={height:.3f}]")
    lines += [f"{numbers[edge.source]} -> {numbers[edge.target]}" for edge in scene.edges]
    return "\n".join([*lines, "}"])


def _read_plain(scene: Scene, measured: list[Box], plain: str) -> Drawing:
    head, *rows = (line.split() for line in plain.replace("\\\n", "").splitlines())
    width, height = (float(inches) * _POINTS_PER_INCH for inches in head[2:4])

    def point(x: str, y: str) -> Point:
        return _MARGIN + float(x) * _POINTS_PER_INCH, _MARGIN + height - float(y) * _POINTS_PER_INCH

    by_ends = {(edge.source, edge.target): edge for edge in scene.edges}
    placed, routed = [], []
    for kind, *words in rows:
        if kind == "node":
            box, (x, y) = measured[int(words[0])], point(*words[1:3])
            placed.append((box, (x - box.width / 2, y - box.height / 2)))
        elif kind == "edge":
            source, target = (measured[int(word)].instruction.name for word in words[:2])
            numbers = words[3 : 3 + 2 * int(words[2])]
            routed.append((by_ends[source, target], list(map(point, numbers[::2], numbers[1::2]))))
    return Drawing(scene, width + 2 * _MARGIN, height + 2 * _MARGIN, placed, routed)
