"""The playground's widget: an editor and its panes, with an explorer beside them.

What was typed is found again when its cell runs. `widgets/playground_edits.js` writes each edit
into the cell's metadata. It is saved with the notebook, and JupyterLab sends it with each request
to run the cell. The kernel remembers edits too, for front ends that do neither.
"""

import hashlib
import threading
from typing import Any, TypedDict, TypeGuard, get_type_hints

import traitlets
from IPython.core.getipython import get_ipython

from hlo_lab.ir.errors import HloLabError
from hlo_lab.module import Module
from hlo_lab.report import assets
from hlo_lab.report.result import Findings
from hlo_lab.tools.playground.state import PlaygroundState
from hlo_lab.viewer.explorer.session import Session
from hlo_lab.viewer.widgets.explorer import Companion, Explorer, Panel, reply_to

_METADATA_KEY = "hlo_lab_edits"


class Edit(TypedDict):
    """What was typed in one playground of a cell."""

    key: str
    """Stands for the source that was edited. An edit never replaces another source."""
    slot: int
    """How many playgrounds the cell made before this one."""
    text: str
    isInUse: bool
    """Whether the playground starts with it, or only offers it."""
    time: int
    """In milliseconds, by the browser's clock. The newest edit counts."""


_remembered: dict[str, dict[str, Edit]] = {}
"""By cell, and then by key."""
_made: dict[str, list[str]] = {}
"""For the request that is running, a digest of the source of each playground that it has made."""


class KeptEdit:
    """The edit of a playground that the running cell makes from `source`."""

    def __init__(self, source: str) -> None:
        request = getattr(get_ipython(), "parent_header", None) or {}
        metadata = request.get("metadata") or {}
        cell = metadata.get("cellId") or request.get("content", {}).get("code", "")
        digest = hashlib.sha256(source.encode(errors="replace")).hexdigest()[:16]
        earlier = _made_by(request["header"]["msg_id"]) if cell else []
        key, slot = f"{digest}.{earlier.count(digest)}", len(earlier)
        earlier.append(digest)
        self.place = {"cell": metadata.get("cellId", ""), "key": key, "slot": slot}
        self._of_cell = _remembered.setdefault(cell, {}) if cell else {}
        stored = metadata.get(_METADATA_KEY)
        edits = [*self._of_cell.values(), *(stored if isinstance(stored, list) else ())]
        self.edit = _chosen(list(filter(_is_edit, edits)), key, slot)

    def text_or(self, original: str) -> str:
        """The text that the playground starts with."""
        return self.edit["text"] if self.edit and self.edit["isInUse"] else original

    def keep(self, edit: object) -> None:
        """Takes what a browser sent."""
        if _is_edit(edit):
            self.edit = self._of_cell[edit["key"]] = edit


def _made_by(request_id: str) -> list[str]:
    if request_id not in _made:
        _made.clear()
    return _made.setdefault(request_id, [])


def _chosen(edits: list[Edit], key: str, slot: int) -> Edit | None:
    """The newest edit of this source, or else one of the source that it replaced, to offer."""
    newest_first = sorted(edits, key=lambda edit: -edit["time"])
    for edit in newest_first:
        if edit["key"] == key:
            return edit
    for edit in newest_first:
        if edit["slot"] == slot:
            return {**edit, "key": key, "isInUse": False}
    return None


def _is_edit(value: Any) -> TypeGuard[Edit]:
    """Whether a value has the fields of an `Edit`. Anyone can change a cell's metadata."""
    fields = get_type_hints(Edit).items()
    return isinstance(value, dict) and all(type(value.get(name)) is kind for name, kind in fields)


class _Editor(Companion):
    """The kernel's half of `widgets/playground.js`."""

    _esm = assets.script("playground.js")
    # With no module to draw, there is no explorer to bring its styles.
    _css = assets.stylesheet() + assets.read("playground.css")

    original: Any = traitlets.Unicode().tag(sync=True)
    place: Any = traitlets.Dict().tag(sync=True)


class Playground(Panel):
    """The result of `hl.playground`."""

    _shows: PlaygroundState
    text: Any = traitlets.TraitType[Any, Any]("")
    """What the editor holds. Setting it returns when all is up to date."""

    def __init__(self, state: PlaygroundState, original: str, kept: KeptEdit) -> None:
        self._editor, self._kept = _Editor(original=original, place=kept.place), kept
        self._explorer: Explorer | None = None
        self._apology = ""
        self._typed = ("", "")
        """The last text that came from a browser, and the view that it came from."""
        self._computing, self._telling = threading.Lock(), threading.Lock()
        self._copying = threading.Lock()
        super().__init__(state, self._editor, "hl-playground")
        self.text = state.text
        self._tell()
        self._editor.on_msg(self._answer)

    @property
    def module(self) -> Module | None:
        """The module of the last text that had no error."""
        return self._shows.module

    @property
    def findings(self) -> Findings:
        """The findings of the text as it is."""
        return self._shows.findings

    @traitlets.validate("text")
    def _take(self, proposal: Any) -> str:
        if not isinstance(proposal.value, str) or proposal.value != self._shows.text:
            self._shows._read(proposal.value)
        return self._shows.text

    @traitlets.observe("text")
    def _follow(self, _: object) -> None:
        if self.text != self._typed[0]:
            self._typed = ("", "")
        self._draw()
        self._tell()
        if not self._typed[1]:
            self._compute()

    def _draw(self) -> None:
        subject, old = self._shows._drawn, self._explorer
        if subject is None or (old and old._session.subject is subject):
            return
        try:
            new = Explorer(Session(subject), [], self._editor.theme)
        except HloLabError as error:
            self._apology = f"The graph is not up to date. {error}"
            return
        traitlets.dlink((new, "theme"), (self._editor, "theme"))
        self._explorer, self._apology, self.children = new, "", (self._editor, new)
        if old:
            old.close()

    def _compute(self) -> None:
        self._update_copy()  # The text should not wait for a run to be in a saved notebook.
        with self._computing:
            for _ in self._shows._computing():
                self._tell()
                self._update_copy()

    def _update_copy(self) -> None:
        with self._copying:
            super()._update_copy()

    def _tell(self) -> None:
        with self._telling:
            own = {"text": self._shows.text, "author": self._typed[1], "apology": self._apology}
            self._editor.shown = {**self._shows._shown(), **own, "edit": self._kept.edit}

    def _answer(self, _: object, message: dict[str, Any], __: object) -> None:
        self._typed = message["text"], message["author"]
        self._kept.keep(message.get("edit"))
        self._editor.send(reply_to(message, lambda: setattr(self, "text", message["text"])))
        # In the kernel's own thread, an endless loop would hold up the cells until the timeout.
        threading.Thread(target=self._compute, name="hlo-lab-playground", daemon=True).start()
