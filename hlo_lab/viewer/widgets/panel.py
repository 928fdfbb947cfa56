"""What the widgets share: replies to the browser, and a box that leaves a still copy."""

from collections.abc import Callable
from typing import Any

import anywidget
import ipywidgets
import traitlets
from IPython.display import DisplayHandle, display

from hlo_lab.ir.errors import HloLabError
from hlo_lab.report.html import KEY_SCOPE, guarded, render, shows_html, to_html
from hlo_lab.report.result import Displayable

_WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"


def reference(widget: Any) -> dict[str, Any]:
    """The MIME bundle that shows a widget."""
    model = {"model_id": widget.model_id, "version_major": 2, "version_minor": 1}
    return {_WIDGET_VIEW: model, "text/plain": repr(widget)}


def reply_to(message: dict[str, Any], answer: Callable[[], object]) -> dict[str, Any]:
    """The reply to a request of `widgets/requests.js`. An error is in it, as no cell shows it."""
    try:
        return {"id": message["id"], "result": answer()}
    except Exception as error:
        words = str(error) if isinstance(error, HloLabError) else repr(error)
        return {"id": message["id"], "error": words}


class Companion(anywidget.AnyWidget):
    """The kernel's half of `widgets/panel.js`."""

    shown: Any = traitlets.Dict().tag(sync=True)
    theme: Any = traitlets.Unicode("auto").tag(sync=True)
    _still_class: Any = traitlets.Unicode().tag(sync=True)


class Panel(ipywidgets.Box):  # type: ignore[misc]
    """A box of widgets around an explorer, which leaves a copy for where no widget runs."""

    def __init__(self, shows: Displayable, companion: Companion, style: str) -> None:
        self._shows, self._companion = shows, companion
        self._copy: DisplayHandle | None = None
        super().__init__([companion])
        companion._still_class = f"hl-for-{self.model_id}"
        self.add_class(style).add_class(KEY_SCOPE).add_class(f"{companion._still_class}-live")

    def __repr__(self) -> str:
        return repr(self._shows)

    def _repr_mimebundle_(self, **_: Any) -> Any:
        return {**reference(self), **self._shows._repr_mimebundle_()}

    def _ipython_display_(self) -> None:
        """A style of the widget hides the copy, which so shows only where the widget does not."""
        if not shows_html():
            display({"text/plain": repr(self)}, raw=True)
            return
        display(reference(self), raw=True)
        self._copy = self._copy or DisplayHandle()
        self._copy.display(self._copy_bundle(), raw=True)

    def _update_copy(self) -> None:
        """Brings what a saved notebook shows up to date, wherever this was displayed."""
        if self._copy:
            self._copy.update(self._copy_bundle(), raw=True)

    def _copy_bundle(self) -> dict[str, str]:
        body, classes = to_html(self._shows._blocks()), self._companion._still_class
        copy = render("viewer/templates/copy.html", body=body, classes=classes)
        return {"text/html": guarded(copy)}

    def close(self) -> None:
        for child in self.children:
            child.close()
        super().close()
