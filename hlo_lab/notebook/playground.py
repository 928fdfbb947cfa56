"""The playground's widget: an editor and its panes, with an explorer beside them."""

import threading
from typing import Any

import traitlets

from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.findings import Findings
from hlo_lab.ir.module import Module
from hlo_lab.notebook.edits import KeptEdit
from hlo_lab.notebook.explorer import Explorer
from hlo_lab.notebook.panel import Companion, Panel
from hlo_lab.notebook.replies import reply_to
from hlo_lab.views import assets
from hlo_lab.views.explorer.session import Session
from hlo_lab.views.playground.bench import Bench


class _Editor(Companion):
    _esm = assets.script("playground.js")
    # With no module to draw, there is no explorer to bring its styles.
    _css = assets.stylesheet() + assets._read("playground.css")

    original: Any = traitlets.Unicode().tag(sync=True)
    place: Any = traitlets.Dict().tag(sync=True)


class Playground(Panel):
    """The result of `hl.playground`."""

    _shows: Bench
    text: Any = traitlets.TraitType[Any, Any]("")
    """What the editor holds. Setting it returns when all is up to date."""

    def __init__(self, bench: Bench, original: str, kept: KeptEdit) -> None:
        self._editor, self._kept = _Editor(original=original, place=kept.place), kept
        self._explorer: Explorer | None = None
        self._apology = ""
        self._typed = ("", "")
        """The last text that came from a browser, and the view that it came from."""
        self._computing, self._telling = threading.Lock(), threading.Lock()
        self._copying = threading.Lock()
        super().__init__(bench, self._editor, "hl-playground")
        self.text = bench.text
        self._tell()
        self._editor.on_msg(self._answer)

    @property
    def module(self) -> Module | None:
        """That of the last text that had no error."""
        return self._shows.module

    @property
    def findings(self) -> Findings:
        """Those of the text as it is."""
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
