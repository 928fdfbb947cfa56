"""A dashboard as HTML that needs no kernel."""

import base64

from hlo_lab.ir.errors import HloLabError
from hlo_lab.views import assets
from hlo_lab.views.charts.board import Board, Linked
from hlo_lab.views.charts.tabs import gzipped_plotly, packed_tabs
from hlo_lab.views.markup import script_json

_DETAIL_BYTES = 2_200_000
_NODES = (2_000, 1_000, *[300] * 10)
"""How much is drawn of the first graph, of the second, and so on."""


def board_html(board: Board) -> str:
    if not board.charts and not board.graphs:
        return board.words
    data = {
        "plotly": base64.b64encode(gzipped_plotly()).decode() if board.charts else "",
        "tabs": packed_tabs(board.charts, _DETAIL_BYTES),
        "graphs": [
            {"key": key, **_graph(linked, number)}
            for number, (key, linked) in enumerate(board.graphs.items())
        ],
    }
    return (
        f'<div class="hl-report hl-keys">{board.words}'
        f"<style>{assets.stylesheet()}{assets.board_stylesheet()}</style>"
        f'<script type="application/json" class="hl-board-data">{script_json(data)}</script>'
        f'<script type="module">{assets.script("board_page.js")}</script></div>'
    )


def _graph(linked: Linked, number: int) -> dict[str, str]:
    from hlo_lab.views.charts.linked import saved_graph

    if number >= len(_NODES):
        return {"excuse": f"This file draws only the first {len(_NODES)} modules. Use a notebook."}
    try:
        return {"packed": assets.packed(script_json(saved_graph(linked, _NODES[number])))}
    except (HloLabError, ImportError) as error:
        return {"excuse": f"{linked.module.name} could not be drawn. {error}"}
