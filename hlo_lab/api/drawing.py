"""`graph`."""

from hlo_lab.api.loading import Loadable, load
from hlo_lab.ir.errors import HloLabError
from hlo_lab.notebook.graph import Graph
from hlo_lab.views.graph.scene import build_scene


def graph(
    source: Loadable,
    *,
    around: str | None = None,
    computation: str | None = None,
    static: bool = False,
) -> Graph:
    """Draws a module. The result has `to_svg`, `to_dot`, `to_graphviz`, `save` and `widget`.

    Args:
        source: A module, or anything that `load` takes.
        around: Draw only the neighbourhood of this instruction, and select it.
        computation: Open on this computation and not on the entry.
        static: In a notebook, show a plain picture, which needs no kernel when it is reopened.
    """
    module = load(source)
    if around is None:
        owner = module.entry if computation is None else module.computations[computation]
        return Graph(module, build_scene(owner), "", static)
    if computation is not None:
        raise HloLabError(
            'Pass around= or computation=, not both; around= takes "computation/name".'
        )
    owner, centre = module.find(around)
    return Graph(module, build_scene(owner, centre.name), module.label(owner, centre.name), static)
