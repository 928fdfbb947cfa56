"""Turns an overlay into the colours of one view."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from hlo_lab.ir.wording import count
from hlo_lab.report.palette import STEPS
from hlo_lab.viewer.explorer.overlays import Overlay
from hlo_lab.viewer.graph.scene import Scene
from hlo_lab.viewer.graph.svg import Paint

_LINEAR_UP_TO = 100
_LOG_RANGE = 1000


class Shading(NamedTuple):
    paints: dict[str, Paint]
    title: str
    swatches: list[tuple[str, str]]
    """A colour, and what is written after it."""

    def legend(self) -> dict[str, Any]:
        return {"title": self.title, "swatches": self.swatches}


def shade(overlay: Overlay, scene: Scene) -> Shading:
    sums = {key: found for key, node in scene.nodes.items() if (found := overlay.of_node(node))}
    for key, chips in scene.inward.items():
        owner = scene.nodes[key].ground.computation
        for name in (chip.name for chip in chips if chip.why == "folded"):
            if found := overlay.of(owner.name, [owner.by_name[name]]):
                sums[scene.module.label(owner, name)] = found
    title = overlay.name + (f" ({overlay.note})" if overlay.note else "")
    if "" not in overlay.tables:
        return _of_categories(overlay, sums, title)
    values = {key: found[""] for key, found in sums.items()}
    finite = [value for value in values.values() if math.isfinite(value)]
    if not values:
        return Shading({}, f"{title}: no value in this view", [])
    low, high, share, scale = _scale(finite or [0.0])
    paints = {}
    for key, value in values.items():
        part = share(value) if math.isfinite(value) else float(not value < 0)
        paints[key] = Paint(f"heat-{round(part * (STEPS - 1))}", overlay.written(value))
    swatches = [(f"heat-{step}", "") for step in range(STEPS)]
    swatches[-1] = (swatches[-1][0], overlay.written(high) + scale)
    return Shading(
        paints, f"{title}: {'≤' * (min(values.values()) < low)}{overlay.written(low)}", swatches
    )


def _scale(values: list[float]) -> tuple[float, float, Callable[[float], float], str]:
    """From the least to the greatest in the view; by logarithms where they are far apart."""
    low, high = min(values), max(values)
    least = max(min((x for x in values if x > 0), default=0), high / _LOG_RANGE)
    if low >= 0 and high > _LINEAR_UP_TO * least:
        span = math.log(high / least)
        return least, high, lambda x: math.log(max(x, least) / least) / span, ", log scale"
    half = high / 2 - low / 2
    return low, high, lambda x: (x / 2 - low / 2) / half if half else float(x > 0), ""


def _of_categories(overlay: Overlay, sums: dict[str, dict[str, float]], title: str) -> Shading:
    colours = dict(zip(overlay.tables, (f"{x}-wash" for x in overlay.colours), strict=True))
    is_severity = overlay.colours[:1] == ("error",)

    def paint(found: dict[str, float]) -> Paint:
        ranked = list(found) if is_severity else sorted(found, key=lambda word: -found[word])
        words = [
            count(int(found[x]), x)
            if is_severity
            else x
            if found[x] == 1
            else f"{found[x]:,.0f} {x}"
            for x in ranked
        ]
        return Paint(colours[ranked[0]], ", ".join(words[:2]) + ", …" * bool(words[2:]))

    paints = {key: paint(found) for key, found in sums.items()}
    return Shading(paints, f"{title}:", [(colour, word) for word, colour in colours.items()])
