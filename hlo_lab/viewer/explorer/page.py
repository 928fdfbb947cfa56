"""HTML that shows a module offline, with no kernel: a file, or an output of a notebook."""

import base64
import html
from collections.abc import Sequence

from hlo_lab.ir.errors import HloLabError
from hlo_lab.legacy.markup import document, escape, script_json
from hlo_lab.report import assets, palette
from hlo_lab.viewer.explorer.saved import saved_data
from hlo_lab.viewer.explorer.session import Session
from hlo_lab.viewer.graph import svg

FILE_NODES = 10_000
_PLAIN_UP_TO = 2_000_000
_FRAME_HEIGHT = 640
# Whatever a name or a piece of metadata may hold, the page can load nothing.
_POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:"


def to_page(
    session: Session, panes: Sequence[str], theme: str, most_nodes: int, *, is_packed: bool = False
) -> str:
    data = script_json({**saved_data(session, most_nodes), "panes": list(panes), "theme": theme})
    kind = "application/json"
    if is_packed or len(data) > _PLAIN_UP_TO:
        kind, data = "application/gzip", assets.packed(data)
    head = f"""<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<style>{assets.stylesheet()}</style>
"""
    body = f"""<body>
<script type="{kind}" id="hl-data">{data}</script>
<script type="module">{assets.script("page.js")}</script>
</body>"""
    return document(session.subject.module.name, body, head, ' class="hl-page"')


def framed(page: str, name: str, style: str = "") -> str:
    """The page inside another, which it cannot reach."""
    return (
        f'<iframe title="{name}" srcdoc="{html.escape(page)}" sandbox="allow-scripts" '
        'loading="lazy" allowfullscreen '
        f'style="width:100%;height:{_FRAME_HEIGHT}px;border:0;{style}"></iframe>'
    )


def embedded(page: str, picture: str, classes: str = "") -> str:
    """The page lies over the picture. A front end that does not trust the notebook removes the
    one, and leaves the other."""
    return (
        f'<div class="hl-still {classes}" '
        f'style="position:relative;height:{_FRAME_HEIGHT}px;overflow:auto">'
        + framed(page, "HLO graph", "position:absolute;inset:0;z-index:1")
        + f'<div style="height:{_FRAME_HEIGHT}px;overflow:auto">{pictured(picture)}</div></div>'
    )


def pictured(svg: str) -> str:
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
    return f'<img alt="HLO graph" style="max-width:100%" src="{source}">'


# A view as an image within HTML, which a notebook shows even where it trusts nothing.


def still_picture(session: Session) -> str:
    session.subject.check()
    try:
        picture = svg.to_svg(session.drawing, palette.LIGHT, session.marks)
    except HloLabError as error:
        return escape(f"It could not be drawn. {error}")
    return f'<div style="max-height:32em;overflow:auto">{pictured(picture)}</div>'
