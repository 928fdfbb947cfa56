"""A profile as text, tables and figures. Only the figures need plotly."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hlo_lab.report.charts import require_plotly
from hlo_lab.tools.profile.export import perfetto, save
from hlo_lab.tools.profile.page import html
from hlo_lab.tools.profile.report import frame, text

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

    from hlo_lab.tools.profile.result import Profile

__all__ = [
    "frame",
    "html",
    "perfetto",
    "roofline",
    "save",
    "text",
    "timeline",
    "top_ops",
    "treemap",
]


def timeline(profile: Profile, *, start: float | None = None, end: float | None = None) -> Figure:
    require_plotly()
    from hlo_lab.tools.profile.timeline import timeline_chart

    return timeline_chart(profile, start, end)


def top_ops(profile: Profile, n: int = 15) -> Figure:
    require_plotly()
    from hlo_lab.tools.profile.charts import top_chart

    return top_chart(profile, n)


def treemap(profile: Profile) -> Figure:
    require_plotly()
    from hlo_lab.tools.profile.charts import scope_chart

    return scope_chart(profile)


def roofline(
    profile: Profile,
    *,
    flops_per_second: float | None = None,
    bytes_per_second: float | None = None,
) -> Figure:
    require_plotly()
    from hlo_lab.tools.profile.charts import roofline_chart

    return roofline_chart(profile, flops_per_second, bytes_per_second)
