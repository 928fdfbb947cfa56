"""How a `Comparison` is shown. Only the figures need plotly."""

import importlib
from types import ModuleType

from hlo_lab.report.charts import has_plotly, require_plotly
from hlo_lab.tools.compare.report import frame, summary, text
from hlo_lab.tools.compare.result import Comparison

__all__ = ["figures", "frame", "html", "text"]


def figures() -> ModuleType:
    require_plotly()
    return importlib.import_module("hlo_lab.tools.compare.charts")


def html(comparison: Comparison) -> str:
    """Whole in itself: plotly's script is inside."""
    if not has_plotly():
        return summary(comparison, with_table=True)
    return summary(comparison, with_table=False) + str(figures().embedded(comparison))
