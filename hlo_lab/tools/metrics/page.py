"""The dashboard of counters."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hlo_lab.legacy.findings import findings_html
from hlo_lab.legacy.markup import escape, folded, table, title
from hlo_lab.report.charts import has_plotly
from hlo_lab.tools.diff import page as differences
from hlo_lab.tools.metrics import report as listing
from hlo_lab.viewer.dashboard.board import Board

if TYPE_CHECKING:
    from hlo_lab.tools.metrics.recompiles import Recompile
    from hlo_lab.tools.metrics.recorder import Recorder
    from hlo_lab.tools.metrics.result import Metrics
    from hlo_lab.tools.metrics.series import Reading, Report

_MOST_ROWS = 1000
_MOST_DIFF_LINES = 100


def html(result: Metrics | Recorder) -> str:
    from hlo_lab.viewer.dashboard.page import board_html

    return board_html(board(result._now()))


def board(metrics: Metrics) -> Board:
    words = title(listing.heading(metrics)) + findings_html(metrics.findings)
    for name, own in list(listing.recompiled(metrics).items())[: listing.MOST_PROGRAMS]:
        heading = f"<b>{escape(listing.program_heading(metrics, name, own))}</b>"
        reasons = "".join(_reason(*pair) for pair in listing.latest(own))
        words += _section(folded(heading, reasons, is_open=True))
    remarks = (listing.other_programs(metrics), listing.hint(metrics))
    words += differences.notes(tuple(filter(None, remarks))) + _totals(metrics)
    if not has_plotly():
        return Board(words)
    from hlo_lab.tools.metrics.charts import charts

    return Board(words, charts(metrics))


def _reason(where: str, recompile: Recompile) -> str:
    words = f'<span style="opacity:.65">{escape(where)}</span> {escape(recompile.reason)}'
    if recompile.diff is not None and not recompile.diff.equal:
        words = folded(words, differences.summary(recompile.diff, most=_MOST_DIFF_LINES))
    return f'<div style="margin:3px 0 3px 16px">{words}</div>'


def _totals(metrics: Metrics) -> str:
    report = listing.shown_reports(metrics)[-1]
    main, rest = listing.divided(report)
    if not main or metrics._origin == "dump":
        return ""
    body = _table(report, main)
    if rest:
        cut = f", of which the first {_MOST_ROWS:,} are here" * (len(rest) > _MOST_ROWS)
        body += folded(f"{len(rest):,} more{cut}", _table(report, rest[:_MOST_ROWS]))
    return _section(folded(f"<b>{escape(listing.totals_heading(metrics))}</b>", body, is_open=True))


def _table(report: Report, readings: list[Reading]) -> str:
    headings, *rows = listing.totals(report, readings)
    return table(headings, ([escape(cell) for cell in row] for row in rows))


def _section(body: str) -> str:
    return f'<div style="margin:8px 0">{body}</div>'
