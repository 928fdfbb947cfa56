"""How one view leads to the next, within the budget of nodes."""

from hlo_lab.viewer.graph.nodes import NodeSet, Place
from hlo_lab.viewer.outline.division import LEFT_OVER
from hlo_lab.viewer.outline.group_index import GroupIndex
from hlo_lab.viewer.outline.groups import Group

MOST_NODES = 300
_FEWEST_AT_FIRST = 12
_MOST_AT_FIRST = 48


def opened(group_index: GroupIndex, focus: str) -> Place:
    """The first view of a focus.

    A view of very few groups tells little, so the largest are expanded.
    """
    place = Place(_inside(group_index, focus).key)
    while len(nodes := NodeSet(group_index, place).nodes) < _FEWEST_AT_FIRST:
        groups = [x.item for x in nodes if isinstance(x.item, Group) and x.item.kind != "repeat"]
        groups = groups or [x.item for x in nodes if isinstance(x.item, Group)]
        # Not a second block of a repeat, and not what is left over beside the scopes.
        unseen = [x for x in groups if not x.parent or x.parent.kind != "repeat"]
        unseen = [x for x in unseen if x.part.title != LEFT_OVER]
        for group in sorted(unseen, key=lambda group: -len(group.members)):
            if len(nodes) + len(group.entrance.children) <= _MOST_AT_FIRST:
                place = place._replace(expanded=(*place.expanded, group.entrance.key))
                break
        else:
            break
    return place


def expanded(group_index: GroupIndex, place: Place, key: str) -> Place:
    """The view with a group or a call expanded in place.

    Makes room by collapsing what was expanded first. If that is not enough, it opens.
    """
    inside = _inside(group_index, key)
    key = key if ">" in key else inside.key
    kept = [x for x in place.expanded if x.rpartition(">")[2] != inside.key]
    node_set = NodeSet(group_index, place._replace(expanded=(*kept, key)))
    parents = {frame.key: frame.frame for frame in node_set.frames}
    if key in parents:
        needed, outer = set(), key
        while outer:
            needed.add(outer)
            outer = parents[outer]
        spare = [x for x in kept if x not in needed]
        while len(node_set.nodes) > MOST_NODES and spare:
            node_set = NodeSet(group_index, collapsed(group_index, node_set.place, spare.pop(0)))
        if len(node_set.nodes) <= MOST_NODES:
            return _tidied(node_set)
    return opened(group_index, inside.key)


def collapsed(group_index: GroupIndex, place: Place, key: str) -> Place:
    """The view with a group or a call collapsed."""
    kept = tuple(other for other in place.expanded if other != key)
    return _tidied(NodeSet(group_index, place._replace(expanded=kept)))


def restored(group_index: GroupIndex, focus: str, keys: list[str]) -> Place:
    """The view with these expanded, as far as the budget allows."""
    place = Place(group_index.group(focus).entrance.key)
    for key in keys:
        place = expanded(group_index, place, key)
    return place


def revealed(group_index: GroupIndex, place: Place, label: str) -> Place:
    """A view that shows an instruction: this one if it does."""
    if place.focus.startswith("around ") and not shows(group_index, place, label):
        return Place(f"around {label}")
    if not shows(group_index, place, label):
        owner, instruction = group_index.module.find(label)
        root = next(group_index.group(place.focus).ancestry())
        is_inside = root.ground.computation is owner and any(
            x is instruction for x in root.instructions
        )
        place = opened(
            group_index,
            (root.innermost(instruction.name) if is_inside else group_index.home(label)).key,
        )
    return place if shows(group_index, place, label) else place._replace(pinned=label)


def shows(group_index: GroupIndex, place: Place, label: str) -> bool:
    """Whether a view shows an instruction, as a node or as the chip of a folded operand."""
    owner, instruction = group_index.module.find(label)
    return any(
        node.item is instruction or instruction.name in node.ground.folding.chips_on(node.item)
        for node in NodeSet(group_index, place).nodes
        if node.ground.computation is owner and not isinstance(node.item, Group)
    )


def _inside(group_index: GroupIndex, key: str) -> Group:
    """What the key of a group or of a call leads into."""
    caller, _, callee = key.rpartition(">")
    if caller:
        group_index.enter(callee, caller)
    return group_index.group(callee).entrance


def _tidied(node_set: NodeSet) -> Place:
    """Without the keys that have no effect."""
    drawn = {frame.key for frame in node_set.frames}
    return node_set.place._replace(expanded=tuple(x for x in node_set.place.expanded if x in drawn))
