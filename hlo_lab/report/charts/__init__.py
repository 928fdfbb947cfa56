"""What the plotly figures share. This file alone can be imported without plotly."""

import importlib.util

from hlo_lab.ir.errors import HloLabError


def has_plotly() -> bool:
    return importlib.util.find_spec("plotly") is not None


def require_plotly() -> None:
    if not has_plotly():
        raise HloLabError("Figures need plotly, which is not installed: pip install plotly.")
