"""Which nodes a view has: a group's children, with some of them expanded in place."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hlo_lab.ir.instruction import Instruction
from hlo_lab.viewer.outline.group_index import GroupIndex
from hlo_lab.viewer.outline.groups import Ground, Group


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
    ground: Ground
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


@dataclass
class NodeSet:
    """The nodes and frames of a place, with no edges yet."""

    group_index: GroupIndex
    place: Place
    nodes: list[Node] = field(default_factory=list)
    frames: list[Frame] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.focus = self.group_index.group(self.place.focus)
        # A computation is drawn once at most, which keeps keys unique and ends any recursion.
        self._drawn = {self.focus.ground.computation.name}
        self._add_children(self.focus, "")

    def _add_children(self, group: Group, frame: str) -> None:
        if group.kind == "repeat":
            self._add_repeat(group, frame)
            return
        for child in group.children:
            if isinstance(child, Instruction):
                self._add_instruction(child, group.ground, frame)
            elif child.kind == "repeat":
                self._add_repeat(child, frame)
            else:
                self._add_group(child, frame)

    def _add_group(self, group: Group, frame: str) -> None:
        if group.key in self.place.expanded:
            self.frames.append(Frame(group.key, group.title, group, frame))
            self._add_children(group, group.key)
        else:
            self.nodes.append(Node(group.key, group, group.ground, frame))

    def _add_repeat(self, repeat: Group, frame: str) -> None:
        """One block is expanded at most. Those before it are one node, and those after another."""
        keys = (key.rpartition(".") for key in reversed(self.place.expanded))
        blocks = repeat.numbered
        shown = next((blocks[n] for key, _, n in keys if key == repeat.key and n in blocks), None)
        if shown is None:
            self.nodes.append(Node(repeat.key, repeat, repeat.ground, frame))
            return
        self._add_others(repeat, repeat.subgroups[: shown.number], frame)
        self._add_group(shown, frame)
        self._add_others(repeat, repeat.subgroups[shown.number + 1 :], frame)

    def _add_others(self, repeat: Group, blocks: list[Group], frame: str) -> None:
        if len(blocks) == 1:
            self.nodes.append(Node(blocks[0].key, blocks[0], repeat.ground, frame))
        elif blocks:
            others = Group.of_blocks(blocks)
            self.nodes.append(Node(others.key, others, repeat.ground, frame))

    def _add_instruction(self, instruction: Instruction, ground: Ground, frame: str) -> None:
        module, owner = self.group_index.module, ground.computation
        label = module.label(owner, instruction.name)
        if self.place.pinned in module:
            holder, pinned = module.find(self.place.pinned)
            is_here = holder is owner and ground.folding.homes.get(pinned.name) == instruction.name
            if is_here and pinned not in self.focus.members:
                self.nodes.append(Node(self.place.pinned, pinned, ground, frame))
        for role, callee in roles(instruction):
            key = call_key(label, callee)
            is_new = callee in module.computations and callee not in self._drawn
            if is_new and key in self.place.expanded:
                self._drawn.add(callee)
                group = self.group_index.whole(callee)
                self.frames.append(Frame(key, role + callee, group, frame, label))
                self._add_children(group, key)
        self.nodes.append(Node(label, instruction, ground, frame))


def roles(caller: Instruction) -> list[tuple[str, str]]:
    """The role and the name of each callee. A role is `body: `, `branch 1: ` or empty."""
    found = []
    for number, (attribute, callee) in enumerate(caller.calls):
        word = attribute.removesuffix("_computation")
        if attribute == "branch_computations":
            word = f"branch {number}"
        found.append(("" if word == "to_apply" or word.endswith("s") else f"{word}: ", callee))
    return found
