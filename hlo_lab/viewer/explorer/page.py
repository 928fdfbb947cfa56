"""An explorer as HTML that needs no kernel: a file, or an output of a notebook."""

from __future__ import annotations

import base64
import heapq
from collections.abc import Iterator, Sequence
from itertools import count as counter
from typing import TYPE_CHECKING, Any

from hlo_lab.ir.wording import count
from hlo_lab.report import assets, palette
from hlo_lab.report.html import render, script_json, trusted
from hlo_lab.syntax.collector import collector_paused
from hlo_lab.viewer.explorer import listing as search
from hlo_lab.viewer.explorer.details import findings_of
from hlo_lab.viewer.explorer.listing import PAGE_ROWS
from hlo_lab.viewer.explorer.payload import details_of, outset, shown_in, view_of
from hlo_lab.viewer.explorer.session import Session
from hlo_lab.viewer.graph import svg, views
from hlo_lab.viewer.graph.layout import lay_out
from hlo_lab.viewer.graph.scene import Scene
from hlo_lab.viewer.outline.groups import Group

if TYPE_CHECKING:
    from markupsafe import Markup


FILE_NODES = 10_000
_ROWS_FOR_EACH_NODE = 5
_HIDDEN_FOR_EACH_NODE = 100
_LEAST_COST = 4
_MOST_LINKS = 200
_TRIVIAL = 4
_NEAR, _LATER_BLOCK, _SCALAR, _UNCALLED = range(4)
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


@collector_paused()
def saved_data(session: Session, most_nodes: int) -> dict[str, Any]:
    """Chooses what a file holds, since with no kernel nothing more can be laid out."""
    subject = session.subject
    subject.check()
    module, listing = subject.module, subject.listing
    # A view of groups takes time for all that they hide, which a small copy should not cost.
    is_huge = len(module.instructions) > _HIDDEN_FOR_EACH_NODE * most_nodes
    scenes = [session.scene] if is_huge else _scenes(session, most_nodes)
    overlays = [x for x in session.overlays if x == session.overlay or not is_huge]
    drawings = [session.drawing, *(lay_out(scenes[1:], subject.seen) if len(scenes) > 1 else [])]
    details, homes = dict[str, Any](), dict[str, int]()
    for number, scene in enumerate(scenes):
        details.update(details_of(subject, scene, _MOST_LINKS))
        for label in shown_in(scene):
            homes.setdefault(label, number)
    wanted = [pane["row"] // PAGE_ROWS for pane in details.values()]
    numbers = list(dict.fromkeys([*wanted, *range(-(-listing.length // PAGE_ROWS))]))
    pages = {n: listing.page(n) for n in numbers[: most_nodes * _ROWS_FOR_EACH_NODE // PAGE_ROWS]}
    rows = {
        row["name"]: number * PAGE_ROWS + place
        for number in sorted(pages)
        for place, row in enumerate(pages[number])
        if "name" in row
    }
    findings = {
        label: findings_of(subject, label) for label in subject.findings_at if label not in details
    }
    return {
        "outset": {**outset(session), "overlays": overlays},
        "views": [view_of(session, drawing, overlays) for drawing in drawings],
        "details": details,
        "homes": homes,
        "pages": pages,
        "rows": rows,
        "findings": findings,
        "index": search.saved_index(session.index),
        "mostHits": search.MOST_HITS,
        "selected": session.selected,
        "overlay": session.overlay,
        "leftOut": _left_out(
            sum(len(x.by_name) for x in module.computations.values()), homes, rows
        ),
    }


def _left_out(total: int, drawn: dict[str, int], listed: dict[str, int]) -> str:
    if len(drawn) >= total <= len(listed):
        return ""
    text = "all" if len(listed) >= total else f"{len(listed):,}"
    return (
        f"This copy draws {len(drawn):,} of the module's {count(total, 'instruction')}, and has "
        f"the text of {text}. Search and findings cover the whole module."
    )


def _scenes(session: Session, room: int) -> list[Scene]:
    """The view on show, and then those that it leads to, the most telling first."""
    group_index, order = session.subject.group_index, counter()
    scenes, seen = [session.scene], {session.place.focus}
    pending = [(_UNCALLED, next(order), name) for name in group_index.module.computations]
    while True:
        room -= max(len(scenes[-1].nodes), _LEAST_COST)
        for rank, focus in _onward(scenes[-1], group_index.module.entry_name):
            heapq.heappush(pending, (rank, next(order), focus))
        while pending and pending[0][2] in seen:
            heapq.heappop(pending)
        if room <= 0 or not pending:
            return scenes
        seen.add(focus := heapq.heappop(pending)[2])
        scenes.append(Scene(group_index, views.opened(group_index, focus)))


def _onward(scene: Scene, entry: str) -> Iterator[tuple[int, str]]:
    computations = scene.module.computations
    yield from ((_NEAR, name) for name in (entry, scene.focus.ground.computation.name))
    groups = [*scene.focus.ancestry(), *(frame.group for frame in scene.frames)]
    groups += [node.item for node in scene.nodes.values() if isinstance(node.item, Group)]
    for group in [x.entrance for x in groups]:
        blocks = [x for x in group.ancestry() if x.parent and x.parent.kind == "repeat"]
        yield _LATER_BLOCK if any(block.number for block in blocks) else _NEAR, group.key
        if group in blocks and group.parent:
            following = group.parent.subgroups[group.number + 1 : group.number + 2]
            yield from ((_LATER_BLOCK, group.key) for group in following)
    for node in scene.nodes.values():
        for _, name in () if isinstance(node.item, Group) else node.item.calls:
            if callee := computations.get(name):
                yield _SCALAR if len(callee.instructions) <= _TRIVIAL else _NEAR, name
