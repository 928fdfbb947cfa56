"""What the browser gets: one view, and what stays the same from view to view."""

import json
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from hlo_lab.ir.wording import printable, shorten
from hlo_lab.report import palette
from hlo_lab.syntax.collector import collector_paused
from hlo_lab.viewer.explorer.details import group_details, instruction_details, overview
from hlo_lab.viewer.explorer.listing import PAGE_ROWS
from hlo_lab.viewer.explorer.overlays import shade
from hlo_lab.viewer.explorer.session import Session
from hlo_lab.viewer.explorer.subject import Subject
from hlo_lab.viewer.graph import svg
from hlo_lab.viewer.graph.layout import Drawing
from hlo_lab.viewer.graph.scene import Scene
from hlo_lab.viewer.graph.svg import is_dynamic
from hlo_lab.viewer.outline.groups import Group

_MOST_FINDINGS = 150
_MOST_OF_A_KIND = {"error": 150, "warning": 50, "note": 10}
_LINKS_AT_FIRST = 24
_LARGEST_AT_FIRST = 40_000
_DETAILS_BYTES = 250_000
_TEXT_BYTES = 120_000
_VIEW_BYTES = 750_000


def outset(session: Session) -> dict[str, Any]:
    """What stays the same from view to view: the findings, the legend and the text's length."""
    subject, seen = session.subject, Counter[str]()
    listed = (x for x in subject.findings if _tick(seen, x.code) <= _MOST_OF_A_KIND[x.severity])
    findings = [
        {
            "severity": finding.severity,
            "code": finding.code,
            "message": printable(shorten(finding.message, 400)),
            "name": subject.label_of(finding.instruction),
            "line": finding.line,
        }
        for finding in islice(listed, _MOST_FINDINGS)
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
    }


@collector_paused()
def live_view(session: Session) -> dict[str, Any]:
    """The current view for a widget.

    It comes with as much of the details and the text as fits, so that a busy kernel is not missed.
    """
    subject, scene = session.subject, session.scene
    view = view_of(session, session.drawing, [session.overlay] if session.overlay else [])
    if not session.sends_ahead:
        return view
    details = details_of(subject, scene, _LINKS_AT_FIRST, _LARGEST_AT_FIRST)
    room = _VIEW_BYTES - len(json.dumps(view))
    view["details"] = _within(details, min(_DETAILS_BYTES, room - _TEXT_BYTES))
    rows = [view["row"], *(pane["row"] for pane in view["details"].values())]
    numbers = dict.fromkeys((row + step) // PAGE_ROWS for row in rows for step in (0, -20, 20))
    pages = ((str(n), subject.listing.page(n)) for n in numbers if n >= 0)
    return {**view, "pages": _within(pages, min(_TEXT_BYTES, room))}


def view_of(session: Session, drawing: Drawing, overlays: Sequence[str]) -> dict[str, Any]:
    """One view, as `View` in `widgets/types.js`, with a layer for each of `overlays`."""
    subject, scene = session.subject, drawing.scene
    owner, first = scene.focus.ground.computation, scene.focus.members[0].name
    is_whole = scene.focus.key == owner.name
    layers = {}
    for name in overlays:
        shading = shade(session.overlay_named(name), scene)
        fills = svg.fills(drawing, palette.LIVE, shading.paints)
        layers[name] = {"svg": fills, "title": shading.title, "swatches": shading.swatches}
    return {
        "focus": scene.place.focus,
        "expanded": list(scene.place.expanded),
        "crumbs": list(_crumbs(subject, scene.focus)),
        "pager": _pager(scene.focus),
        "caption": scene.caption,
        "svg": svg.to_svg(drawing, palette.LIVE, svg.Marks(session.faults(scene))),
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
        if isinstance(node.item, Group) and len(node.ground.computation.by_name) <= largest:
            yield key, group_details(subject, node.item, most)
    for label in shown_in(scene):
        yield label, instruction_details(subject, label, most)


def shown_in(scene: Scene) -> list[str]:
    """The instructions that are nodes, and those that are folded into them."""
    drawn = [node for node in scene.nodes.values() if not isinstance(node.item, Group)]
    labels = [node.key for node in drawn]
    for node in drawn:
        owner = node.ground.computation
        folded = [chip.name for chip in scene.inward[node.key] if chip.why == "folded"]
        behind = [x.name for x in node.ground.folding.held_by(node.members)]
        labels += [scene.module.label(owner, name) for name in folded[:_LINKS_AT_FIRST] + behind]
    return list(dict.fromkeys(labels))


def _tick(seen: Counter[str], code: str) -> int:
    seen[code] += 1
    return seen[code]


def _within(pairs: Iterator[tuple[str, Any]], room: int) -> dict[str, Any]:
    kept = {}
    for key, value in pairs:
        if (room := room - len(json.dumps(value))) < 0:
            break
        kept[key] = value
    return kept


def _crumbs(subject: Subject, focus: Group) -> Iterator[dict[str, Any]]:
    module, owner = subject.module, focus.ground.computation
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
        labels = [
            scene.module.label(node.ground.computation, member.name) for member in node.members
        ]
        sizes = {
            number for label in labels for number, _ in subject.dynamic_dimensions.get(label, ())
        }
        given = {number for label in labels for number in givers.get(label, ())}
        if not subject.sizes and is_dynamic(node):
            sizes = {-1}  # The check could not follow the sizes, so they count as one.
        if sizes or given:
            ends = {"carries": sorted(sizes)[:50], "gives": sorted(given)[:50]}
            found[key] = {**ends, "sources": sources.get(key, [])}
    return found
