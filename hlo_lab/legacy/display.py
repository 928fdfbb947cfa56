"""Display and export methods: the only code that reaches up to higher layers, and lazily."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any, ClassVar, Literal, cast

from hlo_lab.ir.saving import require_not_input
from hlo_lab.ir.wording import printable, printable_table

if TYPE_CHECKING:
    import os
    from pathlib import Path

    import pandas as pd

    from hlo_lab.backends.reference.trace import Trace
    from hlo_lab.viewer.stepper.walk import Walk
    from hlo_lab.viewer.stepper.widget import Stepper


class Stepped:
    """A trace."""

    __slots__ = ()

    def stepper(self) -> Stepper | Walk:
        """Walks through the run, one instruction at a time, with the values on the graph.

        The result is an ipywidget. Its trait `step` counts the instructions that have run, up to
        `.steps`; `.instruction` and `.value` are those of that step.
        """
        from hlo_lab.viewer.stepper.walk import Walk
        from hlo_lab.viewer.widgets.graph import has_widgets

        walk = Walk(cast("Trace", self))
        if not has_widgets():
            return walk
        from hlo_lab.viewer.stepper.widget import Stepper

        return Stepper(walk)


class Displayed:
    """A result with a short text form and a rich notebook form."""

    __slots__ = ()

    def __repr__(self) -> str:
        from hlo_lab.legacy.text import summary

        return printable(summary(self))

    def _repr_mimebundle_(self, **_: object) -> dict[str, Any]:
        from hlo_lab.legacy.markup import as_written
        from hlo_lab.legacy.reports import to_html

        return {"text/html": as_written(to_html(self))}


class Tabular(Displayed):
    __slots__ = ()

    def to_frame(self) -> pd.DataFrame:
        from hlo_lab.legacy.frames import to_frame

        return printable_table(to_frame(self))


class Reported(Tabular):
    __slots__ = ()
    _sources: tuple[str, ...] = ()
    """The paths that it was made from, if it keeps no module that tells them."""

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Writes the report as one .html file, or its table as .csv."""
        from hlo_lab.legacy.reports import save_report

        require_not_input([path], self._input_paths())
        return save_report(self, path)

    def _input_paths(self) -> list[str]:
        """The files and folders that this was made from, which `save` must not replace."""
        from hlo_lab.inputs.contents import Contents
        from hlo_lab.ir.module import Module

        paths = list(self._sources)
        for part in vars(self).values():
            if isinstance(part, Module):
                paths.append(part.document.path)
            elif isinstance(part, Contents):
                paths.append(part.name)
            elif isinstance(part, Reported):
                paths += part._input_paths()
        return paths


class Presented(Reported):
    """A result that names the two modules which show it.

    `hlo_lab.views.<name>` has `text(result)`, `html(result)` and `frame(result)`.
    `hlo_lab.notebook.<name>`, if `_is_interactive`, has `show(result)`.
    """

    __slots__ = ()
    _shown_by: ClassVar[str]
    _is_interactive: ClassVar[bool] = False

    def _upward(self, layer: Literal["views", "notebook"]) -> Any:
        return importlib.import_module(
            "hlo_lab.tools." + _HOMES[self._shown_by][layer == "notebook"]
        )

    def _ipython_display_(self) -> None:
        from IPython.display import display

        if shown_in_terminal(self):
            return
        if self._is_interactive:
            self._upward("notebook").show(self)
        else:
            display({"text/plain": repr(self), **self._repr_mimebundle_()}, raw=True)


def shown_in_terminal(result: object) -> bool:
    """IPython's terminal takes only text, and a plotly figure would open a browser from it."""
    from IPython.core.getipython import get_ipython
    from IPython.display import display

    formatter = getattr(get_ipython(), "display_formatter", None)
    if formatter is None or "text/html" in formatter.active_types:
        return False
    display({"text/plain": repr(result)}, raw=True)
    return True


_HOMES = {
    "bisections": ("bisect.report",),
    "metrics": ("metrics.shown", "metrics.notebook"),
    "profiles": ("profile.shown", "profile.notebook"),
    "changes": ("profile.changes_report", "profile.changes_notebook"),
    "explanations": ("explain.report",),
    "locations": ("locate.report", "locate.notebook"),
    "comparison": ("compare.shown", "compare.notebook"),
    "survey": ("compare.survey_report",),
    "rounding": ("compare.rounding_report",),
    "pipelines": ("passes.shown", "passes.notebook"),
    "differences": ("diff.shown", "diff.notebook"),
    "reductions": ("reduce.report",),
    "memory": ("memory.shown", "memory.notebook"),
}
