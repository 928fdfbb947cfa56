"""What the browser needs to draw figures: plotly.js, and their data."""

from __future__ import annotations

import gzip
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING

from hlo_lab.report import assets

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


@cache
def gzipped_plotly() -> bytes:
    from plotly.offline import get_plotlyjs

    return gzip.compress(get_plotlyjs().encode(), 4, mtime=0)


def packed_tabs(charts: Mapping[str, Figure], detail_bytes: int = 0) -> str:
    """A list of `Tab` in `widgets/chart.js`. Without a kernel, detail must travel with it."""
    if not charts:
        return assets.packed("[]")
    from plotly.io.json import to_json_plotly

    from hlo_lab.report.charts.spans import Zoomable, zoom_of

    tabs = []
    for title, figure in charts.items():
        tabs.append({"title": title, **figure.to_dict()})
        if isinstance(figure, Zoomable) and (spans := figure._spans):
            levels = spans.levels(detail_bytes) if detail_bytes else []
            tabs[-1]["zoom"] = {**zoom_of(figure, spans), "levels": levels}
    return assets.packed(to_json_plotly(tabs))
