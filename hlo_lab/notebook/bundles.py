"""What a notebook shows for each result, beside its text form."""

from typing import Any

from hlo_lab.ir.module import Module
from hlo_lab.notebook.graph import Graph
from hlo_lab.views.graph.scene import build_scene
from hlo_lab.views.reports import to_html


def mime_bundle(result: object) -> dict[str, Any]:
    if isinstance(result, Module):
        return Graph(result, build_scene(result.entry))._repr_mimebundle_()
    return {"text/html": to_html(result)}
