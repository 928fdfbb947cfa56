"""The explorer's widget, and the panel that puts other widgets around one."""

from collections.abc import Callable, Sequence
from typing import Any

import anywidget
import ipywidgets
import traitlets
from IPython.display import DisplayHandle, display

from hlo_lab.ir.errors import HloLabError
from hlo_lab.report import assets
from hlo_lab.report.html import KEY_SCOPE, guarded, render, shows_html, to_html
from hlo_lab.report.result import Displayable
from hlo_lab.viewer.explorer.payload import live_source, live_view, margins, outset
from hlo_lab.viewer.explorer.session import Session, as_panes, as_theme
from hlo_lab.viewer.explorer.source import lines_held
from hlo_lab.viewer.widgets.graph import Exports

_WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
# Unlike `Any`, it hands None to the validators too.
_Value = traitlets.TraitType[Any, Any]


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


class Explorer(Exports, anywidget.AnyWidget):
    """The result of `hl.explore`: an ipywidget, whose traits can be read, set and observed.

    A session holds the state, and the traits mirror it.
    """

    _esm = assets.script("widget.js")
    _css = assets.stylesheet()

    selected: Any = _Value("").tag(sync=True)
    """The name of the selected instruction, or an empty string."""
    focus: Any = _Value("")
    """What the graph shows: a computation, a group, or a slice such as `"around sort.20"`."""
    expanded: Any = _Value(())
    """The keys of the groups and calls that are expanded in place."""
    overlay: Any = _Value(None)
    """Set to a pandas Series, "bytes", "findings" or None. It reads back as a name."""
    panes: Any = _Value(()).tag(sync=True)
    """Which of "source", "text", "details" and "findings" are open."""
    theme: Any = _Value("auto").tag(sync=True)
    """Light, dark, or "auto" to follow the notebook."""
    _shown: Any = traitlets.Dict().tag(sync=True)
    _source: Any = traitlets.Dict().tag(sync=True)
    """Empty while its pane is closed, since a notebook can save a widget's state."""
    _still_class: Any = traitlets.Unicode().tag(sync=True)

    def __init__(self, session: Session, panes: Sequence[str], theme: str) -> None:
        self._session, self._drawn = session, object()
        self._margins: tuple[object, dict[str, Any]] = "", {}
        super().__init__(panes=panes, theme=theme)
        self.observe(self._follow, "panes")
        self._still_class = f"hl-for-{self.model_id}"
        self._mirror()
        self.on_msg(self._answer)

    @traitlets.validate("panes")
    def _as_panes(self, proposal: Any) -> tuple[str, ...]:
        return as_panes(proposal.value)

    @traitlets.validate("theme")
    def _as_theme(self, proposal: Any) -> object:
        return as_theme(proposal.value)

    @traitlets.validate("selected", "focus", "expanded", "overlay")
    def _apply(self, proposal: Any) -> object:
        """Moves the session, so that a bad value raises and leaves all as it was."""
        name, value = proposal.trait.name, proposal.value
        current = self._state()[name]
        if type(value) is not type(current) or value != current:
            self._move(lambda: self._session.set(name, value))
            if name == "overlay" and self._state()[name] == current:
                self._mirror()  # New values under the old name are no change to an observer.
        return self._state()[name]

    @traitlets.observe("selected", "focus", "expanded", "overlay")
    def _follow(self, _: object) -> None:
        self._mirror()

    def _move(self, move: Callable[[], None]) -> None:
        session = self._session
        before = session.place, session.selected, session.overlay
        try:
            move()
            _ = session.drawing
        except BaseException:
            session.place, session.selected, session.overlay = before
            raise

    def _state(self) -> dict[str, object]:
        session = self._session
        place = {"focus": session.place.focus, "expanded": session.place.expanded}
        return {**place, "overlay": session.overlay or None, "selected": session.selected}

    def _mirror(self) -> None:
        session = self._session
        overlay = session.overlay and session.overlay_named(session.overlay)
        # The lines of a large module wait with its check, until it has been drawn.
        has_source = "source" in self.panes and session.subject.is_checked
        drawn = (
            session.place,
            session.subject.trace,
            overlay,
            session.subject.is_checked,
            has_source,
        )
        with self.hold_sync():
            if drawn != self._drawn:
                view = live_view(session)
                shown = {"view": view, "overlay": session.overlay, "outset": outset(session)}
                if has_source:
                    if self._margins[0] != overlay:
                        self._margins = (
                            overlay,
                            margins(session, [session.overlay] if overlay else []),
                        )
                    view["held"], shown["margins"] = lines_held(session.scene), self._margins[1]
                self._source = (self._source or live_source(session)) if has_source else {}
                self._shown, self._drawn = shown, drawn
            for name in self._state():
                # Read anew each time, since an observer of one trait may set another.
                setattr(self, name, self._state()[name])

    def _answer(self, _: object, message: dict[str, Any], __: object) -> None:
        def answer() -> object:
            if "move" not in message:
                return self._session.look_up(message["lookUp"])
            self._move(lambda: self._session.move(message["move"]))
            self._mirror()
            return None

        self.send(reply_to(message, answer))

    def _look(self) -> tuple[Sequence[str], str]:
        return self.panes, self.theme

    def _repr_mimebundle_(self, **_: Any) -> Any:
        return {**reference(self), "image/svg+xml": self._checked_svg()}

    def _ipython_display_(self) -> None:
        """Displays the widget, and a still copy that it hides wherever it runs."""
        display(reference(self), raw=True)
        display(self._still(self._still_class), raw=True)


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
        """Displays the widget, and a still copy that its style hides wherever it runs."""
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
