"""The graph's widget. The browser sets `selected` and `computation`; Python answers with a view."""

from typing import Any

import anywidget
import traitlets

from hlo_lab.ir.module import Module
from hlo_lab.views import assets
from hlo_lab.views.graph.layout import Drawing, lay_out
from hlo_lab.views.graph.payload import view_payload
from hlo_lab.views.graph.scene import MOST_NODES, build_scene


class GraphWidget(anywidget.AnyWidget):
    _esm = assets.script("widget.js")
    _css = assets.stylesheet()

    selected = traitlets.Unicode().tag(sync=True)
    """The name of the selected instruction, or an empty string."""
    computation = traitlets.Unicode().tag(sync=True)
    """The name of the computation on show."""
    _view: Any = traitlets.Dict().tag(sync=True)

    def __init__(self, module: Module, drawing: Drawing, selected: str = "") -> None:
        self._module = module
        view = view_payload(module, drawing)
        super().__init__(_view=view, computation=view["computation"], selected=selected)
        self.observe(self._follow, names=["selected", "computation"])

    def view_reference(self) -> dict[str, Any]:
        """The entry of a MIME bundle that shows this widget."""
        reference = {"model_id": self.model_id, "version_major": 2, "version_minor": 1}
        return {"application/vnd.jupyter.widget-view+json": reference}

    @traitlets.validate("selected")
    def _as_label(self, proposal: Any) -> str:
        if not proposal.value:
            return ""
        owner, instruction = self._module.find(proposal.value)
        return self._module.label(owner, instruction.name)

    @traitlets.validate("computation")
    def _as_computation(self, proposal: Any) -> str:
        return self._module.computations[proposal.value].name

    def _follow(self, change: Any) -> None:
        owner, around = self._module.computations[self.computation], None
        if self.selected:
            holder, instruction = self._module.find(self.selected)
            if holder is owner or change.name == "selected":
                owner, around = holder, instruction.name
        shown = self.selected in self._view["details"] if around else True
        with self.hold_sync():
            if owner.name != self._view["computation"] or not shown:
                whole = len(owner.instructions) <= MOST_NODES
                scene = build_scene(owner, None if whole else around)
                self._view = view_payload(self._module, lay_out([scene])[0])
            self.computation = owner.name
            if not around:
                self.selected = ""
