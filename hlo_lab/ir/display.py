"""Display and export methods: the only code that reaches up to higher layers, and lazily."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


class HloText:
    """A part of a module, or a whole one."""

    __slots__ = ()

    def to_text(self) -> str:
        """HLO text that parses back to an equal value."""
        from hlo_lab.syntax.printer import to_text

        return to_text(self)


class Displayed:
    """A result with a short text form and a rich notebook form."""

    __slots__ = ()

    def __repr__(self) -> str:
        from hlo_lab.views.text import summary

        return summary(self)

    def _repr_mimebundle_(self, **_: object) -> dict[str, Any]:
        from hlo_lab.notebook.bundles import mime_bundle

        return mime_bundle(self)


class Tabular(Displayed):
    __slots__ = ()

    def to_frame(self) -> pd.DataFrame:
        from hlo_lab.views.frames import to_frame

        return to_frame(self)
