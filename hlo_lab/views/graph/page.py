"""One HTML file that shows a module offline, with no kernel."""

from hlo_lab.ir.module import Module
from hlo_lab.views import assets
from hlo_lab.views.graph.layout import Drawing, lay_out
from hlo_lab.views.graph.payload import view_payload
from hlo_lab.views.graph.scene import build_scene
from hlo_lab.views.markup import escape, script_json

_MOST_NODES = 4000
"""Computations are added, nearest to the entry first, until the page has this many nodes."""


def to_page(module: Module, first: Drawing, selected: str) -> str:
    start = first.scene.computation.name
    scenes, room = [], _MOST_NODES
    for name in dict.fromkeys([*module.callers, *module.computations]):
        if name != start and room > 0:
            scenes.append(build_scene(module.computations[name]))
            room -= len(scenes[-1].nodes)
    views = [view_payload(module, drawing) for drawing in (first, *lay_out(scenes))]
    data = {"views": views, "selected": selected, "total": len(module.computations)}
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{escape(module.name)}</title>
<style>{assets.stylesheet()}</style>
</head>
<body class="hl-page">
<script type="application/json" id="hl-data">{script_json(data)}</script>
<script type="module">{assets.script("page.js")}</script>
</body>
</html>
"""
