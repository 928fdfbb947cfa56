"""Turns an overlay into the colours of one view."""

import math
from collections.abc import Callable
from typing import NamedTuple

from hlo_lab.ir.wording import count
from hlo_lab.report.palette import STEPS
from hlo_lab.viewer.explorer.overlays import Overlay
from hlo_lab.viewer.graph.scene import Scene
from hlo_lab.viewer.graph.svg import Paint

_LINEAR_UP_TO = 100
_LOG_RANGE = 1000


class Shading(NamedTuple):
    """An overlay's colours in one view, and their legend."""

    paints: dict[str, Paint]
    title: str
    swatches: list[tuple[str, str]]
    """A colour, and what is written after it."""


def shade(overlay: Overlay, scene: Scene) -> Shading:
    """Colours the nodes of a view, on a scale that spans the values in it."""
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
    least = f"≤{overlay.written(low)}" if min(values.values()) < low else overlay.written(low)
    return Shading(paints, f"{title}: {least}", swatches)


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

    def counted(category: str, number: float) -> str:
        if is_severity:
            return count(int(number), category)
        return category if number == 1 else f"{number:,.0f} {category}"

    def paint(found: dict[str, float]) -> Paint:
        ranked = list(found) if is_severity else sorted(found, key=lambda word: -found[word])
        words = ", ".join(counted(category, found[category]) for category in ranked[:2])
        return Paint(colours[ranked[0]], f"{words}, …" if len(ranked) > 2 else words)

    paints = {key: paint(found) for key, found in sums.items()}
    return Shading(paints, f"{title}:", [(colour, word) for word, colour in colours.items()])
