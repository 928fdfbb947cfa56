"""Display and export methods: the only code that reaches up to higher layers, and lazily."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any, ClassVar, Literal, cast

from hlo_lab.ir.controls import printable, printable_table
from hlo_lab.ir.saving import require_not_input

if TYPE_CHECKING:
    import os
    from pathlib import Path

    import pandas as pd

    from hlo_lab.ir.module import Module
    from hlo_lab.notebook.stepper import Stepper
    from hlo_lab.reference.trace import Trace
    from hlo_lab.views.stepper.walk import Walk


class HloText:
    """A part of a module, or a whole one."""

    __slots__ = ()

    def to_text(self) -> str:
        """HLO text that parses back to an equal value. Control characters are escaped."""
        from hlo_lab.syntax.printer import to_text

        # Strings were escaped when they were read, which leaves comments and broken names.
        return printable(to_text(self))


class Exported(HloText):
    """A whole module. XLA makes its other formats, in a worker process."""

    __slots__ = ()

    def to_proto(self) -> bytes:
        """A serialised `HloModuleProto`."""
        from hlo_lab.sources.protos.export import to_proto

        return to_proto(cast("Module", self))

    def to_stablehlo(self) -> str:
        """StableHLO text. It has no layouts, control dependencies or names of instructions."""
        from hlo_lab.runtime.conversions import to_stablehlo

        return to_stablehlo(cast("Module", self))

    def _ipython_display_(self) -> None:
        from hlo_lab.notebook.bundles import graph_of

        if not shown_in_terminal(self):
            graph_of(cast("Module", self))._ipython_display_()


class Stepped:
    """A trace."""

    __slots__ = ()

    def stepper(self) -> Stepper | Walk:
        """Walks through the run, one instruction at a time, with the values on the graph.

        The result is an ipywidget. Its trait `step` counts the instructions that have run, up to
        `.steps`; `.instruction` and `.value` are those of that step.
        """
        from hlo_lab.notebook.graph import has_widgets
        from hlo_lab.views.stepper.walk import Walk

        walk = Walk(cast("Trace", self))
        if not has_widgets():
            return walk
        from hlo_lab.notebook.stepper import Stepper

        return Stepper(walk)


class Displayed:
    """A result with a short text form and a rich notebook form."""

    __slots__ = ()

    def __repr__(self) -> str:
        from hlo_lab.views.text import summary

        return printable(summary(self))

    def _repr_mimebundle_(self, **_: object) -> dict[str, Any]:
        from hlo_lab.notebook.bundles import mime_bundle

        return mime_bundle(self)


class Tabular(Displayed):
    __slots__ = ()

    def to_frame(self) -> pd.DataFrame:
        from hlo_lab.views.frames import to_frame

        return printable_table(to_frame(self))


class Reported(Tabular):
    __slots__ = ()
    _sources: tuple[str, ...] = ()
    """The paths that it was made from, if it keeps no module that tells them."""

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Writes the report as one .html file, or its table as .csv."""
        from hlo_lab.views.reports import save_report

        require_not_input([path], self._input_paths())
        return save_report(self, path)

    def _input_paths(self) -> list[str]:
        """The files and folders that this was made from, which `save` must not replace."""
        from hlo_lab.ir.module import Module
        from hlo_lab.sources.contents import Contents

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
        return importlib.import_module(f"hlo_lab.{layer}.{self._shown_by}")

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
