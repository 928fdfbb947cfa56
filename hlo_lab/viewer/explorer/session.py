"""The state of one explorer, and how it answers the browser."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Module
from hlo_lab.ir.wording import did_you_mean, printable, shorten
from hlo_lab.syntax.collector import collector_paused
from hlo_lab.viewer.explorer import listing
from hlo_lab.viewer.explorer.details import group_details, instruction_details, overview
from hlo_lab.viewer.explorer.overlays import (
    BUILT_IN,
    Overlay,
    bytes_overlay,
    findings_overlay,
    series_overlay,
    shade,
)
from hlo_lab.viewer.explorer.subject import Subject
from hlo_lab.viewer.graph import views
from hlo_lab.viewer.graph.layout import Drawing, lay_out
from hlo_lab.viewer.graph.painting import Marks
from hlo_lab.viewer.graph.scene import Scene
from hlo_lab.viewer.graph.views import Place
from hlo_lab.viewer.outline.groups import Group

PANES = ("source", "text", "details", "findings")
_THEMES = ("auto", "light", "dark")


def as_panes(value: object) -> tuple[str, ...]:
    """Checks a user's `panes`, and puts them in their order."""
    given = [value] if isinstance(value, str) else value
    if not isinstance(given, list | tuple | set) or any(pane not in PANES for pane in given):
        raise HloLabError(f"panes is a list of {', '.join(PANES)}; not {value!r}.")
    return tuple(pane for pane in PANES if pane in given)


def with_source(module: Module, panes: Sequence[str]) -> tuple[str, ...]:
    """The panes to open by default: these, and the source if the user's program is at hand."""
    return ("source", *panes) if module.is_live or module.source_texts else tuple(panes)


def as_theme(value: object) -> str:
    """Checks a user's `theme`."""
    if not isinstance(value, str) or value not in _THEMES:
        raise HloLabError(f"theme is one of {', '.join(_THEMES)}; not {value!r}.")
    return value


class Session:
    """The state of one explorer: its place, its selection and its overlay."""

    sends_ahead = True
    """Whether a view comes with its details and text. They would slow one that changes often."""

    @collector_paused()
    def __init__(self, subject: Subject, focus: str = "") -> None:
        self.subject = subject
        self.place = views.opened(subject.group_index, focus)
        self.selected = ""
        self.overlay = ""
        self._given: dict[str, Overlay] = {}
        self._built: dict[tuple[str, bool], Overlay] = {}
        self._scene: Scene | None = None
        self._drawing: Drawing | None = None

    @property
    def scene(self) -> Scene:
        """The current view, before its layout."""
        if self._scene is None or self._scene.place != self.place:
            with collector_paused():
                self._scene = Scene(self.subject.group_index, self.place)
        return self._scene

    @property
    def drawing(self) -> Drawing:
        """The current view, laid out."""
        if self._drawing is None or self._drawing.scene is not self.scene:
            with collector_paused():
                (self._drawing,) = lay_out([self.scene], self.subject.seen)
        return self._drawing

    def select(self, name: str) -> None:
        """Selects an instruction. The view moves, if it does not show that."""
        if name:
            owner, instruction = self.subject.module.find(name)
            name = self.subject.module.label(owner, instruction.name)
            self.place = views.revealed(self.subject.group_index, self.place, name)
        self.selected = name

    def go(self, place: Place) -> None:
        """Moves to a place. The selection ends, if the new view does not show it."""
        self.place = place
        if self.selected and not views.shows(self.subject.group_index, place, self.selected):
            self.selected = ""

    @property
    def overlays(self) -> list[str]:
        """The names of those that can be chosen."""
        return [*BUILT_IN, *self._given]

    def colour_by(self, overlay: object) -> None:
        """Chooses an overlay: by its name, as a Series or an `Overlay`, or none."""
        if not isinstance(overlay, str | None):
            if not isinstance(overlay, Overlay):
                overlay = series_overlay(self.subject, overlay)
            self._given[overlay.name], self.overlay = overlay, overlay.name
            return
        if overlay and overlay not in self.overlays:
            raise HloLabError(
                f"There is no overlay named {overlay!r}: use {', '.join(self.overlays)}, or a "
                f"pandas Series.{did_you_mean(overlay, self.overlays)}"
            )
        if overlay == "findings":
            self.subject.check()
        self.overlay = overlay or ""

    def overlay_named(self, name: str) -> Overlay:
        """One of `overlays`. A built-in one is made anew once the module is checked."""
        if name in self._given:
            return self._given[name]
        key = name, self.subject.is_checked
        if key not in self._built:
            build = bytes_overlay if name == "bytes" else findings_overlay
            self._built[key] = build(self.subject)
        return self._built[key]

    def faults(self, scene: Scene) -> dict[str, str]:
        """The worst finding in each node, leaving notes aside."""
        overlay = self.overlay_named("findings")
        worst = ((key, next(iter(overlay.of_node(x)), "note")) for key, x in scene.nodes.items())
        return {key: severity for key, severity in worst if severity != "note"}

    @property
    def marks(self) -> Marks:
        """The faults, the overlay and its legend, for a picture that stands alone."""
        faults = self.faults(self.scene)
        if not self.overlay:
            return Marks(faults)
        shading = shade(self.overlay_named(self.overlay), self.scene)
        ends = [word for _, word in shading.swatches if word]
        joint = " " if shading.title.endswith(":") else " to " if ends else ""
        return Marks(faults, shading.paints, shading.title + joint + ", ".join(ends))

    def set(self, trait: str, value: Any) -> None:
        """Sets one of the explorer's traits, from a value as a user gives it."""
        if trait == "overlay":
            self.colour_by(value)
        elif trait == "expanded":
            if not isinstance(value, list | tuple) or not all(isinstance(x, str) for x in value):
                raise HloLabError(f"expanded is a list of keys of groups and calls, not {value!r}.")
            self.move({"focus": self.place.focus, "expanded": list(value)})
        elif isinstance(value, str | None):
            self.move({"select" if trait == "selected" else "focus": value or ""})
        else:
            hint = " Pass its .name." if hasattr(value, "name") else ""
            raise HloLabError(
                f"{trait} is a name, not a value of type {type(value).__name__}.{hint}"
            )

    @collector_paused()
    def move(self, request: dict[str, Any]) -> None:
        """Does what the browser asks: to open, expand, collapse, select, colour or check."""
        group_index = self.subject.group_index
        if "expanded" in request:
            self.go(views.restored(group_index, request["focus"], request["expanded"]))
        elif "focus" in request:
            self.go(views.opened(group_index, request["focus"]))
        elif "expand" in request:
            self.go(views.expanded(group_index, self.place, request["expand"]))
        elif "collapse" in request:
            self.go(views.collapsed(group_index, self.place, request["collapse"]))
        if "select" in request:
            self.select(request["select"])
        if "overlay" in request:
            self.colour_by(request["overlay"])
        if request.get("check"):
            self.subject.check()

    @collector_paused()
    def look_up(self, request: dict[str, Any]) -> Any:
        """Answers the browser with the hits of a search, a page of text, Python, or details."""
        if "search" in request:
            return listing.search(self.index, request["search"])
        if "page" in request:
            return self.subject.listing.page(request["page"])
        if "gap" in request:
            return self.subject.source_map.between(*request["gap"])
        if "code" in request:
            source = self.subject.group_index.terms.sources[request["code"]]
            return printable(shorten(self.subject.module.code_at(source), 300))
        if not request["details"]:
            return overview(self.subject, self.scene.focus)
        node = self.scene.nodes.get(request["details"])
        if node and isinstance(node.item, Group):
            return group_details(self.subject, node.item)
        return instruction_details(self.subject, request["details"])

    @cached_property
    def index(self) -> list[listing.SearchEntry]:
        """What a search looks through: every instruction."""
        return listing.search_index(self.subject.group_index.terms)
