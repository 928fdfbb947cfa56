"""Places boxes and frames, and routes edges. Graphviz sees only numbers, never the user's text."""

import base64
import json
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.wording import shorten
from hlo_lab.viewer.graph.boxes import BUTTON, Box, Seen, boxes, text_width
from hlo_lab.viewer.graph.scene import Edge, Scene
from hlo_lab.viewer.graph.views import Frame

Point = tuple[float, float]

_POINTS_PER_INCH = 72
_MARGIN = 18
_SCRIPT = Path(__file__).with_name("engine_process.py")
_TIMEOUT_SECONDS = 60


def rendered(sources: list[str], form: str) -> list[bytes]:
    """What the Graphviz in pygraphviz's wheel makes of each DOT source, in the format `form`.

    It gets a process of its own, since it holds the GIL and cannot be interrupted.
    """
    try:
        done = subprocess.run(
            [sys.executable, "-P", str(_SCRIPT)],
            input=json.dumps([form, sources]).encode(),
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
    return list(map(base64.b64decode, json.loads(done.stdout)))


class Area(NamedTuple):
    """A rectangle, by its top left corner."""

    x: float
    y: float
    width: float
    height: float


@dataclass(frozen=True)
class Drawing:
    """A scene that is laid out."""

    scene: Scene
    width: float
    height: float
    boxes: list[tuple[Box, Point]]
    """Each with its top left corner."""
    frames: list[tuple[Frame, Area]]
    edges: list[tuple[Edge, list[Point]]]
    """Each with the control points of a Bézier spline, and then the tip of its arrow."""


def lay_out(scenes: Sequence[Scene], seen: Seen | None = None) -> list[Drawing]:
    """Lays out several scenes, with one run of Graphviz."""
    measured = [boxes(scene, seen) for scene in scenes]
    graphs = list(map(_geometry_only, scenes, measured))
    # The blocks of a repeat, and the reducers of a module, mostly have one geometry.
    distinct = list(dict.fromkeys(graphs))
    placed = dict(zip(distinct, map(json.loads, rendered(distinct, "json0")), strict=True))
    return list(map(_read, scenes, measured, map(placed.__getitem__, graphs)))


def frame_title(frame: Frame) -> str:
    """A frame's title, cut to the length that is drawn."""
    return shorten(frame.title, 44)


def nested(scene: Scene, node: Callable[[str], str], head: Callable[[Frame], str]) -> Iterator[str]:
    """The lines of DOT for all nodes, each within the clusters of its frames."""

    def within(outer: str) -> Iterator[str]:
        yield from (node(key) for key, member in scene.nodes.items() if member.frame == outer)
        for number, frame in enumerate(scene.frames):
            if frame.frame == outer:
                yield from (f"subgraph cluster{number} {{", head(frame), *within(frame.key), "}")

    return within("")


def _geometry_only(scene: Scene, measured: list[Box]) -> str:
    numbers = {key: number for number, key in enumerate(scene.nodes)}

    def node(key: str) -> str:
        box = measured[numbers[key]]
        width, height = box.width / _POINTS_PER_INCH, box.height / _POINTS_PER_INCH
        return f"{numbers[key]} [width={width:.3f}, height={height:.3f}]"

    def head(frame: Frame) -> str:
        size = f'width="{text_width(frame_title(frame)) + 4 * BUTTON + 8:.0f}" height="14"'
        return f'margin=12; label=<<table fixedsize="true" {size}><tr><td></td></tr></table>>'

    lines = [
        "digraph {",
        "graph [nodesep=0.25, ranksep=0.36, nslimit=8, mclimit=0.7, labeljust=l, newrank=true]",
        'node [shape=box, fixedsize=true, label=""]',
        "edge [arrowsize=0.7]",
        *nested(scene, node, head),
    ]
    for number, edge in enumerate(scene.edges):
        ends = [numbers[edge.source], numbers[edge.target]]
        upper, lower = ends[::-1] if edge.is_backward else ends
        direction = ", dir=back" if edge.is_backward else ""
        lines.append(f"{upper} -> {lower} [id={number}{direction}]")
    return "\n".join([*lines, "}"])


def _read(scene: Scene, measured: list[Box], placed: dict[str, Any]) -> Drawing:
    width, height = map(float, placed["bb"].split(",")[2:])

    def points(text: str) -> list[Point]:
        numbers = [float(x) for x in text.replace(" ", ",").split(",") if x not in "es"]
        pairs = zip(numbers[::2], numbers[1::2], strict=True)
        return [(_MARGIN + x, _MARGIN + height - y) for x, y in pairs]

    corners, frames, edges = {}, [], []
    for item in placed["objects"]:
        if item["name"].startswith("cluster"):
            (left, bottom), (right, top) = points(item["bb"])
            frame = scene.frames[int(item["name"].removeprefix("cluster"))]
            frames.append((frame, Area(left, top, right - left, bottom - top)))
        else:
            box, ((x, y),) = measured[int(item["name"])], points(item["pos"])
            corners[box.node.key] = x - box.width / 2, y - box.height / 2
    for item in placed.get("edges", ()):
        edge = scene.edges[int(item["id"])]
        tip, *spline = points(item["pos"])
        edges.append((edge, [*(spline[::-1] if edge.is_backward else spline), tip]))
    cornered = [(box, corners[box.node.key]) for box in measured]
    return Drawing(scene, width + 2 * _MARGIN, height + 2 * _MARGIN, cornered, frames, edges)
