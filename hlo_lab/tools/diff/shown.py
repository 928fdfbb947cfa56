"""How a `Diff` is shown."""

from hlo_lab.tools.diff.page import html
from hlo_lab.tools.diff.report import frame, text

__all__ = ["frame", "html", "text"]
