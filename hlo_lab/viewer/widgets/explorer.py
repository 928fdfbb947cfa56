"""The explorer's widget. A session holds the state, and the traits mirror it."""

from collections.abc import Callable, Sequence
from typing import Any

import anywidget
import traitlets
from IPython.display import display

from hlo_lab.report import assets
from hlo_lab.viewer.explorer.payload import live_view, outset
from hlo_lab.viewer.explorer.session import Session, as_panes, as_theme
from hlo_lab.viewer.widgets.graph import Exports
from hlo_lab.viewer.widgets.panel import reference, reply_to

# Unlike `Any`, it hands None to the validators too.
_Value = traitlets.TraitType[Any, Any]


class Explorer(Exports, anywidget.AnyWidget):
    """The result of `hl.explore`: an ipywidget, whose traits can be read, set and observed."""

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
    """Which of "text", "details" and "findings" are open."""
    theme: Any = _Value("auto").tag(sync=True)
    """Light, dark, or "auto" to follow the notebook."""
    _shown: Any = traitlets.Dict().tag(sync=True)
    _still_class: Any = traitlets.Unicode().tag(sync=True)

    def __init__(self, session: Session, panes: Sequence[str], theme: str) -> None:
        self._session, self._drawn = session, object()
        super().__init__(panes=panes, theme=theme)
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
        drawn = session.place, session.subject.trace, overlay, session.subject.is_checked
        with self.hold_sync():
            if drawn != self._drawn:
                view = {"view": live_view(session), "overlay": session.overlay}
                self._shown, self._drawn = {**view, "outset": outset(session)}, drawn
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

    def __repr__(self) -> str:
        return f"<Explorer of {self._session.scene.heading}: {self._session.scene.caption}>"

    def _repr_mimebundle_(self, **_: Any) -> Any:
        return {**reference(self), "image/svg+xml": self._checked_svg()}

    def _ipython_display_(self) -> None:
        """The widget hides the second output, which so shows only where the widget does not."""
        display(reference(self), raw=True)
        display(self._still(self._still_class), raw=True)
