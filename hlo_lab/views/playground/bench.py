"""The state of a playground, and how it reads with no kernel."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.findings import Findings
from hlo_lab.ir.module import Module
from hlo_lab.ir.wording import shorten
from hlo_lab.views.explorer.picture import still_picture
from hlo_lab.views.explorer.session import Session
from hlo_lab.views.explorer.subject import Subject
from hlo_lab.views.findings import findings_html, findings_text, tally
from hlo_lab.views.markup import code, folded, printable, title
from hlo_lab.views.playground.draft import read
from hlo_lab.views.playground.outcome import Pane, optimised, pane_of, result_of

_MOST_FINDINGS = 50


class Bench:
    """Stands in for the widget where the widget packages are missing."""

    def __init__(self, text: str, inputs: object, timeout: float) -> None:
        self._inputs, self._timeout = inputs, timeout
        self._good: Subject | None = None
        self._panes: dict[str, Pane] = {}
        """Of the good module, as far as they have been computed."""
        self._picture: tuple[Subject | None, str] = (None, "")
        self.text = text

    @property
    def text(self) -> str:
        return self._draft.text

    @text.setter
    def text(self, text: object) -> None:
        self._read(text)
        for _ in self._computing():
            pass

    @property
    def module(self) -> Module | None:
        return self._good.module if self._good else None

    @property
    def findings(self) -> Findings:
        return self._draft.findings

    @property
    def _drawn(self) -> Subject | None:
        """A faulty module is drawn only until there is a good one."""
        return self._good or self._draft.subject

    def _read(self, text: object) -> None:
        if not isinstance(text, str):
            hint = " Pass its .to_text()." * hasattr(text, "to_text")
            raise HloLabError(f"text is HLO in a str, not a {type(text).__name__}.{hint}")
        self._draft = read(text)
        if self._draft.is_sound:
            self._good, self._panes = self._draft.subject, {}

    def _computing(self) -> Iterator[None]:
        """Fills the panes one by one. It may run in another thread, and ends at a newer module."""
        good, panes = self._good, self._panes
        makers = {
            "result": partial(result_of, inputs=self._inputs),
            "optimised": partial(optimised),
        }
        for name, make in makers.items():
            if good and good is self._good and name not in panes:
                panes[name] = pane_of(partial(make, good.module, timeout=self._timeout))
                yield

    def _status(self) -> str:
        words = tally(self.findings) if self.findings else "No findings"
        is_behind = self._good and not self._draft.is_sound
        return words + ". The graph and the result are of the last good text." * bool(is_behind)

    def _shown(self) -> dict[str, Any]:
        """What the browser gets."""
        findings = [
            {
                "severity": each.severity,
                "code": each.code,
                "message": printable(shorten(each.message, 400)),
                "line": each.line,
            }
            for each in self.findings[:_MOST_FINDINGS]
        ]
        return {
            "status": self._status(),
            "isSound": self._draft.is_sound,
            "hasModule": self._good is not None,
            "findings": findings,
            "panes": {name: list(pane) for name, pane in dict(self._panes).items()},
        }

    def __repr__(self) -> str:
        result = [self._panes["result"].text] if "result" in self._panes else []
        blocks = [self.text.strip("\n"), self._status(), *findings_text(self.findings), *result]
        return printable("\n\n".join(blocks))

    def _repr_html_(self) -> str:
        if (drawn := self._drawn) is not self._picture[0]:
            self._picture = drawn, still_picture(Session(drawn)) if drawn else ""
        sides = "".join(
            f'<div style="flex:1 1 22em;min-width:0">{side}</div>'
            for side in (code(self.text.strip("\n")), self._picture[1])
        )
        panes = "".join(
            folded(name.capitalize(), code(pane.text), is_open=name == "result")
            for name, pane in dict(self._panes).items()
        )
        return (
            f'<div style="display:flex;flex-wrap:wrap;gap:12px;margin-bottom:6px">{sides}</div>'
            + (title(self._status()) + findings_html(self.findings)) * bool(self.findings)
            + panes
        )
