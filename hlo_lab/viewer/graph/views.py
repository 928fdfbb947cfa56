"""Which nodes a view has, and how one view leads to the next within the budget of nodes.

A view is a group's children, with some of them expanded in place.
"""

from collections.abc import Sequence
from typing import NamedTuple

from hlo_lab.ir.module import Instruction
from hlo_lab.viewer.outline.division import LEFT_OVER
from hlo_lab.viewer.outline.groups import Group, GroupIndex, Outline

MOST_NODES = 300
_FEWEST_AT_FIRST = 12
_MOST_AT_FIRST = 48


class Place(NamedTuple):
    """Where the user is in a module: all that decides what is drawn."""

    focus: str
    expanded: tuple[str, ...] = ()
    """The keys of groups, and of calls."""
    pinned: str = ""
    """An instruction that is drawn as a node, though it would be folded."""


class Node(NamedTuple):
    """An instruction or a collapsed group, as one box."""

    key: str
    item: Instruction | Group
    outline: Outline
    frame: str
    """The key of the frame around it, if there is one."""

    @property
    def members(self) -> Sequence[Instruction]:
        return self.item.members if isinstance(self.item, Group) else (self.item,)


class Frame(NamedTuple):
    """The outline around a group or a call that has been expanded."""

    key: str
    title: str
    group: Group
    frame: str
    caller: str = ""


def call_key(caller: str, callee: str) -> str:
    """The key that names one computation as called by one instruction."""
    return f"{caller}>{callee}"


class NodeSet:
    """The nodes and frames of a place, with no edges yet."""

    def __init__(self, group_index: GroupIndex, place: Place) -> None:
        self.group_index, self.place = group_index, place
        self.nodes: list[Node] = []
        self.frames: list[Frame] = []
        self.focus = group_index.group(place.focus)
        # A computation is drawn once at most, which keeps keys unique and ends any recursion.
        self._drawn = {self.focus.outline.computation.name}
        self._add_children(self.focus, "")

    def _add_children(self, group: Group, frame: str) -> None:
        if group.kind == "repeat":
            self._add_repeat(group, frame)
            return
        for child in group.children:
            if isinstance(child, Instruction):
                self._add_instruction(child, group.outline, frame)
            elif child.kind == "repeat":
                self._add_repeat(child, frame)
            else:
                self._add_group(child, frame)

    def _add_group(self, group: Group, frame: str) -> None:
        if group.key in self.place.expanded:
            self.frames.append(Frame(group.key, group.title, group, frame))
            self._add_children(group, group.key)
        else:
            self.nodes.append(Node(group.key, group, group.outline, frame))

    def _add_repeat(self, repeat: Group, frame: str) -> None:
        """One block is expanded at most. Those before it are one node, and those after another."""
        keys = (key.rpartition(".") for key in reversed(self.place.expanded))
        blocks = repeat.numbered
        shown = next((blocks[n] for key, _, n in keys if key == repeat.key and n in blocks), None)
        if shown is None:
            self.nodes.append(Node(repeat.key, repeat, repeat.outline, frame))
            return
        self._add_others(repeat, repeat.subgroups[: shown.number], frame)
        self._add_group(shown, frame)
        self._add_others(repeat, repeat.subgroups[shown.number + 1 :], frame)

    def _add_others(self, repeat: Group, blocks: list[Group], frame: str) -> None:
        if blocks:
            others = blocks[0] if len(blocks) == 1 else Group.of_blocks(blocks)
            self.nodes.append(Node(others.key, others, repeat.outline, frame))

    def _add_instruction(self, instruction: Instruction, outline: Outline, frame: str) -> None:
        module, owner = self.group_index.module, outline.computation
        label = module.label(owner, instruction.name)
        if self.place.pinned in module:
            holder, pinned = module.find(self.place.pinned)
            is_here = holder is owner and outline.folded_into.get(pinned.name) == instruction.name
            if is_here and pinned not in self.focus.members:
                self.nodes.append(Node(self.place.pinned, pinned, outline, frame))
        for role, callee in roles(instruction):
            key = call_key(label, callee)
            is_new = callee in module.computations and callee not in self._drawn
            if is_new and key in self.place.expanded:
                self._drawn.add(callee)
                group = self.group_index.whole(callee)
                self.frames.append(Frame(key, role + callee, group, frame, label))
                self._add_children(group, key)
        self.nodes.append(Node(label, instruction, outline, frame))


def roles(caller: Instruction) -> list[tuple[str, str]]:
    """The role and the name of each callee. A role is `body: `, `branch 1: ` or empty."""
    found = []
    for number, (attribute, callee) in enumerate(caller.calls):
        word = attribute.removesuffix("_computation")
        if attribute == "branch_computations":
            word = f"branch {number}"
        found.append(("" if word == "to_apply" or word.endswith("s") else f"{word}: ", callee))
    return found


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
    if shows(group_index, place, label):
        return place
    if place.focus.startswith("around "):
        return Place(f"around {label}")
    owner, instruction = group_index.module.find(label)
    root = next(group_index.group(place.focus).ancestry())
    if root.outline.computation is not owner or all(
        x is not instruction for x in root.instructions
    ):
        root = group_index.whole(owner.name)
    place = opened(group_index, root.innermost(instruction.name).key)
    return place if shows(group_index, place, label) else place._replace(pinned=label)


def shows(group_index: GroupIndex, place: Place, label: str) -> bool:
    """Whether a view shows an instruction, as a node or as the chip of a folded operand."""
    owner, instruction = group_index.module.find(label)
    return any(
        node.item is instruction or instruction.name in node.outline.chips_on(node.item)
        for node in NodeSet(group_index, place).nodes
        if node.outline.computation is owner and not isinstance(node.item, Group)
    )


def _inside(group_index: GroupIndex, key: str) -> Group:
    """What the key of a group or of a call leads into."""
    caller, _, callee = key.rpartition(">")
    if caller:
        group_index.enter(callee, caller)
    return group_index.group(callee).entrance


def _tidied(node_set: NodeSet) -> Place:
    """The place of these nodes, without the expanded keys that have no effect."""
    drawn = {frame.key for frame in node_set.frames}
    return node_set.place._replace(expanded=tuple(x for x in node_set.place.expanded if x in drawn))
