"""A diff as HTML that needs no kernel."""

from hlo_lab.ir.errors import HloLabError
from hlo_lab.legacy.markup import escape, title
from hlo_lab.tools.diff import report
from hlo_lab.tools.diff.result import Diff

_MOST_LINES, _MOST_NODES = 2_000, 3_000
_STYLES = {
    "+": "background:#009e7330",
    "-": "background:#b3122e30",
    "~": "background:#e69f0038",
    " ": "background:#e69f0018",
    "@": "font-weight:600;margin-top:4px",
}


def html(diff: Diff) -> str:
    return summary(diff) + ("" if diff.equal else graph(diff, _MOST_NODES))


def summary(diff: Diff, heading: str = "", most: int = _MOST_LINES) -> str:
    lines = "".join(
        f'<div style="{_STYLES.get(each[0], "")}">{escape(each)}</div>'
        for each in report.lines(diff, most)
    )
    style = "font:12px/1.5 ui-monospace,monospace;white-space:pre-wrap;max-height:260px"
    return (
        title(f"{heading or diff.name}: {report.verdict(diff)}")
        + f'<div style="{style};overflow:auto;margin-bottom:6px" tabindex="0">{lines}</div>'
        + notes(diff.notes)
    )


def notes(some: tuple[str, ...]) -> str:
    return "".join(f'<div style="opacity:.8;font-size:90%">{escape(each)}</div>' for each in some)


def graph(diff: Diff, most_nodes: int) -> str:
    from hlo_lab.tools.diff.picture import DiffSession
    from hlo_lab.viewer.explorer.page import framed, to_page

    try:
        page = to_page(DiffSession(diff), (), "auto", most_nodes, is_packed=True)
    except HloLabError as error:
        return notes((f"It could not be drawn. {error}",))
    return framed(page, "Graph of the differences")
