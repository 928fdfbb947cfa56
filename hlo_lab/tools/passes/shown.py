"""How `Passes` is shown."""

from hlo_lab.tools.passes.page import html
from hlo_lab.tools.passes.report import frame, text

__all__ = ["frame", "html", "text"]
