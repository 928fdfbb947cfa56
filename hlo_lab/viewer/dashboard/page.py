"""A dashboard's charts and graphs as the browser gets them, and its HTML that needs no kernel."""

import base64
import gzip
from collections.abc import Mapping
from functools import cache
from typing import Any

from markupsafe import Markup
from plotly.graph_objects import Figure
from plotly.io.json import to_json_plotly
from plotly.offline import get_plotlyjs

from hlo_lab.ir.errors import HloLabError
from hlo_lab.report import assets
from hlo_lab.report.charts.spans import Zoomable, zoom_of
from hlo_lab.report.html import render, script_json, trusted
from hlo_lab.viewer.blocks import Board, Linked
from hlo_lab.viewer.explorer.listing import PAGE_ROWS
from hlo_lab.viewer.explorer.payload import details_of, saved_data, saved_view, shown_in
from hlo_lab.viewer.explorer.session import Session
from hlo_lab.viewer.explorer.subject import Subject
from hlo_lab.viewer.graph import views
from hlo_lab.viewer.graph.layout import lay_out
from hlo_lab.viewer.graph.scene import Scene

PANES = ("details",)
"""The source is not among them, so a saved report has no Python text for its graph."""
_MOST_LINKS = 50
_MOST_WORK = 4_000_000
"""Views times instructions, since a view takes time for all that its groups hide."""
_DETAIL_BYTES = 2_200_000
_NODES = (2_000, 1_000, *[300] * 10)
"""How much is drawn of the first graph, of the second, and so on."""


@cache
def gzipped_plotly() -> bytes:
    """plotly.js, compressed for the way to the browser."""
    return gzip.compress(get_plotlyjs().encode(), 4, mtime=0)


def packed_tabs(charts: Mapping[str, Figure], detail_bytes: int = 0) -> str:
    """The figures as a packed list of `Tab` in `widgets/chart.js`.

    With no kernel to ask, `detail_bytes` of a timeline's finer levels travel with it.
    """
    tabs = []
    for title, figure in charts.items():
        tabs.append({"title": title, **figure.to_dict()})
        if isinstance(figure, Zoomable) and (spans := figure._spans):
            levels = spans.levels(detail_bytes) if detail_bytes else []
            tabs[-1]["zoom"] = {**zoom_of(figure, spans), "levels": levels}
    return assets.packed(to_json_plotly(tabs))


def session_of(linked: Linked) -> Session:
    """An explorer's session for a linked module, coloured by its overlay."""
    session = Session(Subject(linked.module))
    if any(map(session.subject.label_of, linked.overlay.dropna().index)):
        session.colour_by(linked.overlay)
    return session


def saved_graph(linked: Linked, most_nodes: int) -> dict[str, Any]:
    """What a file holds of one linked module.

    Beside the views near the entry, it has those of the ops most likely to be clicked.
    """
    session = session_of(linked)
    subject, data = session.subject, saved_data(session, most_nodes, PANES)
    homes, scenes, room = data["homes"], list[Scene](), most_nodes
    for label in map(subject.label_of, linked.overlay.abs().sort_values(ascending=False).index):
        if room <= 0 or len(scenes) * len(linked.module.instructions) > _MOST_WORK:
            break
        if label and label not in homes:
            place = views.revealed(subject.group_index, session.place, label)
            scene = Scene(subject.group_index, place)
            for shown in shown_in(scene):
                homes.setdefault(shown, len(data["views"]) + len(scenes))
            scenes.append(scene)
            room -= len(scene.nodes)
    for drawing in lay_out(scenes, subject.seen) if scenes else ():
        data["views"].append(
            saved_view(session, drawing, data["outset"]["overlays"], data["source"])
        )
        for key, details in details_of(subject, drawing.scene, _MOST_LINKS):
            data["details"].setdefault(key, details)
            if (number := details["row"] // PAGE_ROWS) not in data["pages"]:
                data["pages"][number] = subject.listing.page(number)
    if scenes:
        total = len(linked.module.instructions)
        words = f"This copy draws {len(homes):,} of the module's {total:,} instructions."
        data["leftOut"] = words if len(homes) < total else ""
    return {**data, "theme": "auto"}


def board_html(board: Board) -> Markup:
    """The charts and graphs of a board as a fragment of HTML."""
    if not board.charts and not board.graphs:
        return Markup()
    data = {
        "plotly": base64.b64encode(gzipped_plotly()).decode() if board.charts else "",
        "tabs": packed_tabs(board.charts, _DETAIL_BYTES),
        "graphs": [
            {"key": key, **_graph(linked, number)}
            for number, (key, linked) in enumerate(board.graphs.items())
        ],
    }
    return render(
        "viewer/templates/dashboard.html",
        stylesheet=trusted(assets.stylesheet() + assets.read("board.css")),
        data=trusted(script_json(data)),
        script=trusted(assets.script("board_page.js")),
    )


def _graph(linked: Linked, number: int) -> dict[str, str]:
    if number >= len(_NODES):
        return {"excuse": f"This file draws only the first {len(_NODES)} modules. Use a notebook."}
    try:
        return {"packed": assets.packed(script_json(saved_graph(linked, _NODES[number])))}
    except (HloLabError, ImportError) as error:
        return {"excuse": f"{linked.module.name} could not be drawn. {error}"}
