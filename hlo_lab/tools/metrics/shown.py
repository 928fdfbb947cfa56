"""How `Metrics` and a `Recorder` are shown."""

from hlo_lab.tools.metrics.page import html
from hlo_lab.tools.metrics.report import text
from hlo_lab.tools.metrics.table import frame

__all__ = ["frame", "html", "text"]
