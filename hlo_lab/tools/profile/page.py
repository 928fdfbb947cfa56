"""A profile's dashboard."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

from hlo_lab.ir.errors import HloLabError
from hlo_lab.report.charts import has_plotly
from hlo_lab.tools.profile import report
from hlo_lab.viewer.dashboard.board import Board, Linked
from hlo_lab.viewer.dashboard.page import board_html

if TYPE_CHECKING:
    from hlo_lab.tools.profile.result import Profile

_BARS = 15


def html(profile: Profile) -> str:
    return board_html(board(profile))


def board(profile: Profile) -> Board:
    words = report.report_words(*report.report(profile))
    if not has_plotly() or profile.events.empty:
        return Board(words)
    from hlo_lab.tools.profile.charts import roofline_chart, scope_chart, top_chart
    from hlo_lab.tools.profile.timeline import timeline_chart

    if profile.ops.empty:
        return Board(words, {"Timeline": timeline_chart(profile)})
    charts = {
        "Top ops": top_chart(profile, _BARS),
        "Timeline": timeline_chart(profile),
        "By scope": scope_chart(profile),
        "Roofline": roofline_chart(profile),
    }
    return Board(words, charts, _graphs(profile))


def _graphs(profile: Profile) -> dict[str, Linked]:
    """The module of the slowest op comes first."""
    graphs = {}
    for key, ops in report.merged_ops(profile).groupby("module", sort=False):
        # The profile's notes tell of a module that is absent or damaged.
        with contextlib.suppress(HloLabError):
            times = ops.set_index("instruction")["self_seconds"]
            graphs[str(key)] = Linked(profile.modules[str(key)], times)
    return graphs
