"""Chooses what a file holds, since with no kernel nothing more can be laid out."""

import heapq
from collections.abc import Iterator
from itertools import count as counter
from typing import Any

from hlo_lab.ir.wording import count
from hlo_lab.syntax.collector import collector_paused
from hlo_lab.viewer.explorer import search
from hlo_lab.viewer.explorer.details import findings_of
from hlo_lab.viewer.explorer.listing import PAGE_ROWS
from hlo_lab.viewer.explorer.payload import details_of, outset, shown_in, view_of
from hlo_lab.viewer.explorer.session import Session
from hlo_lab.viewer.graph import moves
from hlo_lab.viewer.graph.layout import lay_out
from hlo_lab.viewer.graph.scene import Scene
from hlo_lab.viewer.outline.groups import Group

_ROWS_FOR_EACH_NODE = 5
_HIDDEN_FOR_EACH_NODE = 100
_LEAST_COST = 4
_MOST_LINKS = 200
_TRIVIAL = 4
_NEAR, _LATER_BLOCK, _SCALAR, _UNCALLED = range(4)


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
        scenes.append(Scene(group_index, moves.opened(group_index, focus)))


def _onward(scene: Scene, entry: str) -> Iterator[tuple[int, str]]:
    computations = scene.module.computations
    yield from ((_NEAR, name) for name in (entry, scene.focus.ground.computation.name))
    groups = [*scene.focus.ancestry(), *(frame.group for frame in scene.frames)]
    groups += [node.item for node in scene.nodes.values() if isinstance(node.item, Group)]
    for group in (group.entrance for group in groups):
        blocks = [x for x in group.ancestry() if x.parent and x.parent.kind == "repeat"]
        yield _LATER_BLOCK if any(block.number for block in blocks) else _NEAR, group.key
        if group in blocks and group.parent:
            following = group.parent.subgroups[group.number + 1 : group.number + 2]
            yield from ((_LATER_BLOCK, group.key) for group in following)
    for node in scene.nodes.values():
        for _, name in () if isinstance(node.item, Group) else node.item.calls:
            if callee := computations.get(name):
                yield _SCALAR if len(callee.instructions) <= _TRIVIAL else _NEAR, name
