"""What the browser gets: the data of a live view, or a page that needs no kernel."""

from __future__ import annotations

import base64
import heapq
import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import count as counter
from itertools import islice
from typing import TYPE_CHECKING, Any

from hlo_lab.ir.diagnostics import Finding
from hlo_lab.ir.module import Module
from hlo_lab.ir.wording import count, file_and_line, printable, shorten
from hlo_lab.report import assets, palette
from hlo_lab.report.html import render, script_json, trusted
from hlo_lab.syntax.collector import collector_paused
from hlo_lab.viewer.explorer.details import (
    findings_of,
    group_details,
    instruction_details,
    overview,
)
from hlo_lab.viewer.explorer.listing import MOST_HITS, PAGE_ROWS, saved_index
from hlo_lab.viewer.explorer.margins import margin
from hlo_lab.viewer.explorer.overlays import shade
from hlo_lab.viewer.explorer.session import Session
from hlo_lab.viewer.explorer.source import LEFT_OUT, lines_held
from hlo_lab.viewer.explorer.subject import Subject
from hlo_lab.viewer.graph import views
from hlo_lab.viewer.graph.layout import Drawing, lay_out
from hlo_lab.viewer.graph.painting import Marks, fills, is_dynamic, to_svg
from hlo_lab.viewer.graph.scene import Scene
from hlo_lab.viewer.outline.groups import Group

if TYPE_CHECKING:
    from markupsafe import Markup


_MOST_FINDINGS = 150
_MOST_OF_A_KIND = {"error": 150, "warning": 50, "note": 10}
_LINKS_AT_FIRST = 24
_LARGEST_AT_FIRST = 40_000
_DETAILS_BYTES = 250_000
_TEXT_BYTES = 120_000
_VIEW_BYTES = 750_000
FILE_NODES = 10_000
_ROWS_FOR_EACH_NODE = 5
_HIDDEN_FOR_EACH_NODE = 100
_LEAST_COST = 4
_MOST_LINKS = 200
_LIVE_STEPS = 20_000
_TRIVIAL = 4
_NEAR, _LATER_BLOCK, _SCALAR, _UNCALLED = range(4)
_PLAIN_UP_TO = 2_000_000


def outset(session: Session) -> dict[str, Any]:
    """What stays the same from view to view: the findings, the legend and the text's length."""
    subject = session.subject
    # The user has never seen the HLO text of a live program.
    unseen = {"line": None} if subject.module.is_live else {}
    findings = [
        {**finding_fields(finding), "name": subject.label_of(finding.instruction), **unseen}
        for finding in islice(_listed(subject.findings), _MOST_FINDINGS)
    ]
    return {
        "rows": subject.listing.length,
        "pageRows": PAGE_ROWS,
        "kinds": list(palette.KINDS.items()),
        "overlays": session.overlays,
        "findings": findings,
        "findingCount": len(subject.findings),
        "tally": subject.tally,
        "isChecked": subject.is_checked,
        "hasPython": bool(subject.module.source_texts),
    }


def finding_fields(finding: Finding) -> dict[str, Any]:
    """A finding as every widget gets it."""
    return {
        "severity": finding.severity,
        "code": finding.code,
        "message": printable(shorten(finding.message, 400)),
        "line": finding.line,
        "source": file_and_line(finding.source) if finding.source else "",
        "quote": printable(shorten(finding.quote, 300)),
    }


@collector_paused()
def live_view(session: Session) -> dict[str, Any]:
    """The current view for a widget.

    It comes with as much of the details and the text as fits, so that a busy kernel is not missed.
    """
    subject, scene = session.subject, session.scene
    view = _view_of(session, session.drawing, [session.overlay] if session.overlay else [])
    if not session.sends_ahead:
        return view
    details = details_of(subject, scene, _LINKS_AT_FIRST, _LARGEST_AT_FIRST)
    room = _VIEW_BYTES - len(json.dumps(view))
    view["details"] = _within(details, min(_DETAILS_BYTES, room - _TEXT_BYTES))
    rows = [view["row"], *(pane["row"] for pane in view["details"].values())]
    numbers = dict.fromkeys((row + step) // PAGE_ROWS for row in rows for step in (0, -20, 20))
    is_hasty = not subject.is_checked  # The view is sent again after the check.
    pages = ((str(n), subject.listing.page(n, is_hasty=is_hasty)) for n in numbers if n >= 0)
    return {**view, "pages": _within(pages, min(_TEXT_BYTES, room))}


@collector_paused()
def live_source(session: Session) -> dict[str, Any]:
    """The source pane of a widget in which it is open."""
    return session.subject.source_map.pane(_LIVE_STEPS, with_text=True)


@collector_paused()
def margins(session: Session, overlays: Sequence[str]) -> dict[str, Any]:
    """For each overlay, the colour and the text beside each Python line."""
    return {name: margin(session.overlay_named(name)).paints for name in overlays}


def saved_view(
    session: Session, drawing: Drawing, overlays: Sequence[str], source: dict[str, Any]
) -> dict[str, Any]:
    """A view for a file, which cannot ask later which lines its nodes hold."""
    held = lines_held(drawing.scene) if source["files"] else {}
    return {**_view_of(session, drawing, overlays), "held": held}


def _view_of(session: Session, drawing: Drawing, overlays: Sequence[str]) -> dict[str, Any]:
    """One view, as `View` in `widgets/types.js`, with a layer for each of `overlays`."""
    subject, scene = session.subject, drawing.scene
    owner, first = scene.focus.outline.computation, scene.focus.members[0].name
    is_whole = scene.focus.key == owner.name
    layers = {}
    for name in overlays:
        shading = shade(session.overlay_named(name), scene)
        svg = fills(drawing, palette.LIVE, shading.paints)
        layers[name] = {"svg": svg, "title": shading.title, "swatches": shading.swatches}
    return {
        "focus": scene.place.focus,
        "expanded": list(scene.place.expanded),
        "crumbs": list(_crumbs(subject, scene.focus)),
        "pager": _pager(scene.focus),
        "caption": scene.caption,
        "svg": to_svg(drawing, palette.LIVE, Marks(session.faults(scene))),
        "height": drawing.height,
        "row": subject.listing.row_of(owner, None if is_whole else first),
        "shown": shown_in(scene),
        "overview": overview(subject, scene.focus, _LINKS_AT_FIRST),
        "layers": layers,
        "sizes": _sizes(subject, scene),
    }


def details_of(
    subject: Subject, scene: Scene, most: int, largest: float = math.inf
) -> Iterator[tuple[str, dict[str, Any]]]:
    """The details of all that a view shows.

    The groups of a computation larger than `largest` are left out.
    """
    for key, node in scene.nodes.items():
        if isinstance(node.item, Group) and len(node.outline.computation.by_name) <= largest:
            yield key, group_details(subject, node.item, most)
    for label in shown_in(scene):
        yield label, instruction_details(subject, label, most)


def shown_in(scene: Scene) -> list[str]:
    """The instructions that are nodes, and those that are folded into them."""
    drawn = [node for node in scene.nodes.values() if not isinstance(node.item, Group)]
    labels = [node.key for node in drawn]
    for node in drawn:
        owner = node.outline.computation
        folded = [chip.name for chip in scene.inward[node.key] if chip.why == "folded"]
        behind = [x.name for x in node.outline.held_by(node.members)]
        labels += [scene.module.label(owner, name) for name in folded[:_LINKS_AT_FIRST] + behind]
    return list(dict.fromkeys(labels))


def _listed(findings: Iterable[Finding]) -> Iterator[Finding]:
    """The first few findings of each code."""
    seen = Counter[str]()
    for finding in findings:
        seen[finding.code] += 1
        if seen[finding.code] <= _MOST_OF_A_KIND[finding.severity]:
            yield finding


def _within(pairs: Iterator[tuple[str, Any]], room: int) -> dict[str, Any]:
    kept = {}
    for key, value in pairs:
        if (room := room - len(json.dumps(value))) < 0:
            break
        kept[key] = value
    return kept


def _crumbs(subject: Subject, focus: Group) -> Iterator[dict[str, Any]]:
    module, owner = subject.module, focus.outline.computation
    callers = subject.group_index.callers(owner.name)
    if owner is not module.entry and not callers:
        yield {"text": module.entry_name, "request": {"focus": module.entry_name}}
    for outer, call in callers[-20:]:
        request = {"focus": outer.name, "select": module.label(outer, call.name)}
        yield {"text": shorten(outer.name, 40), "request": request}
    groups = [group for group in focus.ancestry() if group.kind != "repeat"]
    for group in dict.fromkeys([subject.group_index.whole(owner.name), *groups]):
        yield {"text": printable(shorten(group.title, 60)), "request": {"focus": group.key}}


def _pager(focus: Group) -> dict[str, Any] | None:
    if not (focus.parent and focus.parent.kind == "repeat"):
        return None
    return {"repeat": focus.parent.key, "number": focus.number, "count": len(focus.parent.children)}


def _sizes(subject: Subject, scene: Scene) -> dict[str, Any]:
    """For each node with a real size: which sizes, and the nodes that feed it."""
    if not subject.module.is_dynamic:
        return {}
    givers: dict[str, list[int]] = {}
    for number, size in enumerate(subject.sizes):
        givers.setdefault(size.set_by or "", []).append(number)
    sources: dict[str, list[str]] = {}
    for edge in (*scene.edges, *scene.cut):
        sources.setdefault(edge.target, []).append(edge.source)
    found = {}
    for key, node in scene.nodes.items():
        owner = node.outline.computation
        labels = [scene.module.label(owner, member.name) for member in node.members]
        sizes = {size for label in labels for size, _ in subject.dynamic_dimensions.get(label, ())}
        given = {number for label in labels for number in givers.get(label, ())}
        if not subject.sizes and is_dynamic(node):
            sizes = {-1}  # The check could not follow the sizes, so they count as one.
        if sizes or given:
            ends = {"carries": sorted(sizes)[:50], "gives": sorted(given)[:50]}
            found[key] = {**ends, "sources": sources.get(key, [])}
    return found


def to_page(
    session: Session, panes: Sequence[str], theme: str, most_nodes: int, *, is_packed: bool = False
) -> str:
    """The explorer as one HTML file, which holds views of about `most_nodes` nodes in all."""
    data = script_json({**saved_data(session, most_nodes, panes), "theme": theme})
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


def to_iframe(page: str, title: str = "HLO graph", picture: str = "", classes: str = "") -> Markup:
    """The page in a sandboxed frame, which lies over `picture` if that SVG is given."""
    address = data_url(picture) if picture else ""
    values = {"page": page, "title": title, "picture": address, "classes": classes}
    return render("viewer/templates/frame.html", **values)


def checked_svg(session: Session, colours: palette.Colours = palette.LIGHT) -> str:
    """A picture to keep, which has the marks of findings however large the module is."""
    session.subject.check()
    return to_svg(session.drawing, colours, session.marks)


def data_url(picture: str) -> str:
    """The address of an image that is this SVG."""
    return f"data:image/svg+xml;base64,{base64.b64encode(picture.encode()).decode()}"


@collector_paused()
def saved_data(session: Session, most_nodes: int, panes: Sequence[str]) -> dict[str, Any]:
    """Chooses what a file holds, since with no kernel nothing more can be laid out.

    It has Python text only if the source is among `panes`.
    """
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
    if is_huge and "source" not in panes:
        source = LEFT_OUT
    else:
        source = subject.source_map.pane(
            most_nodes * _ROWS_FOR_EACH_NODE, with_text="source" in panes
        )
    return {
        "source": source,
        "margins": margins(session, overlays) if source["files"] else {},
        "panes": list(panes),
        "outset": {**outset(session), "overlays": overlays},
        "views": [saved_view(session, drawing, overlays, source) for drawing in drawings],
        "details": details,
        "homes": homes,
        "pages": pages,
        "rows": rows,
        "findings": findings,
        "index": saved_index(session.index),
        "mostHits": MOST_HITS,
        "selected": session.selected,
        "overlay": session.overlay,
        "leftOut": _left_out(module, len(homes), len(rows)),
    }


def _left_out(module: Module, drawn: int, listed: int) -> str:
    total = sum(len(owner.by_name) for owner in module.computations.values())
    if drawn >= total and listed >= total:
        return ""
    text = "all" if listed >= total else f"{listed:,}"
    return (
        f"This copy draws {drawn:,} of the module's {count(total, 'instruction')}, and has "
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
    yield from ((_NEAR, name) for name in (entry, scene.focus.outline.computation.name))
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
