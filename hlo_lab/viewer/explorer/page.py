"""An explorer as HTML that needs no kernel: a file, or an output of a notebook."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from typing import TYPE_CHECKING

from hlo_lab.report import assets, palette
from hlo_lab.report.html import render, script_json, trusted
from hlo_lab.viewer.explorer.saved import saved_data
from hlo_lab.viewer.explorer.session import Session
from hlo_lab.viewer.graph import svg

if TYPE_CHECKING:
    from markupsafe import Markup

FILE_NODES = 10_000
_PLAIN_UP_TO = 2_000_000


def to_page(
    session: Session, panes: Sequence[str], theme: str, most_nodes: int, *, is_packed: bool = False
) -> str:
    """The explorer as one HTML file, which holds views of about `most_nodes` nodes in all."""
    data = script_json({**saved_data(session, most_nodes), "panes": list(panes), "theme": theme})
    data_type = "application/json"
    if is_packed or len(data) > _PLAIN_UP_TO:
        data_type, data = "application/gzip", assets.packed(data)
    page = render(
        "viewer/templates/explorer.html",
        name=session.subject.module.name,
        stylesheet=trusted(assets.stylesheet()),
        script=trusted(assets.script("page.js")),
        data_type=data_type,
        data=trusted(data),
    )
    return str(page)


def to_frame(page: str, title: str = "HLO graph", picture: str = "", classes: str = "") -> Markup:
    """The page in a sandboxed frame, which lies over `picture` if that SVG is given."""
    address = data_url(picture) if picture else ""
    values = {"page": page, "title": title, "picture": address, "classes": classes}
    return render("viewer/templates/frame.html", **values)


def checked_svg(session: Session, colours: palette.Colours = palette.LIGHT) -> str:
    """A picture to keep, which has the marks of findings however large the module is."""
    session.subject.check()
    return svg.to_svg(session.drawing, colours, session.marks)


def data_url(picture: str) -> str:
    """The address of an image that is this SVG."""
    return f"data:image/svg+xml;base64,{base64.b64encode(picture.encode()).decode()}"


def framed(page: str, name: str) -> str:
    return str(to_frame(page, name))


def embedded(page: str, picture: str, classes: str = "") -> str:
    return str(to_frame(page, picture=picture, classes=classes))
