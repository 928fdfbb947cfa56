"""A tree of groups over a computation, or over a slice of one. It grows as it is looked at."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from hlo_lab.analysis.scopes import Scope, scopes_of
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation
from hlo_lab.ir.shapes import TupleShape
from hlo_lab.viewer.outline.contents import most_telling
from hlo_lab.viewer.outline.division import MOST_PARTS, Kind, Part, divide
from hlo_lab.viewer.outline.folding import Folding

WHOLE_UP_TO = 200
"""A computation or a slice of this many nodes has no groups."""
_MOST_WEIGHT = 6 * WHOLE_UP_TO


class Ground:
    """What all the groups of one computation share."""

    def __init__(self, computation: Computation) -> None:
        self.computation = computation
        self.folding = Folding(computation)

    @cached_property
    def scopes(self) -> dict[str, Scope]:
        """The scope of each node, from its `op_name`."""
        return scopes_of(self.folding.nodes)

    @cached_property
    def places(self) -> dict[str, int]:
        """The position of each instruction in the text."""
        return {name: place for place, name in enumerate(self.computation.by_name)}


@dataclass(frozen=True, eq=False, repr=False)
class Group:
    """Some instructions of one computation, drawn as one node until it is expanded."""

    key: str
    """Names it as a focus: its root's key, and then `#` and its number at each level."""
    ground: Ground
    part: Part
    parent: Group | None = None
    number: int = 0
    """Its place among its parent's children."""
    _borrowed: Sequence[Group] = ()

    @classmethod
    def root(cls, key: str, ground: Ground, nodes: Sequence[Instruction]) -> Group:
        """The group at the top of a tree."""
        return cls(key, ground, Part("whole", key, nodes, 0))

    @classmethod
    def of_blocks(cls, blocks: Sequence[Group]) -> Group:
        """Some blocks of a repeat, as one node. It is no part of the tree."""
        first, last = blocks[0], blocks[-1]
        stem = first.parent.part.title if first.parent else ""
        title = f"{stem} ({first.number + 1:,} to {last.number + 1:,})"
        members = [member for block in blocks for member in block.members]
        part = Part("repeat", title, members, 0, [block.part for block in blocks])
        return cls(f"{first.key}-{last.number}", first.ground, part, first.parent, 0, blocks)

    @property
    def kind(self) -> Kind:
        """How its members were chosen."""
        return self.part.kind

    @property
    def members(self) -> Sequence[Instruction]:
        """Its instructions, without those that are folded into them."""
        return self.part.members

    @property
    def title(self) -> str:
        """What its node and its frame are called."""
        if self.kind == "repeat":
            return f"{len(self.part.parts):,} × {self.part.title}"
        if self.parent and self.parent.kind == "repeat":
            place = f"{self.number + 1:,} of {len(self.parent.part.parts):,}"
            return f"{self.part.title} ({place})"
        return self.part.title or f"{self.landmark.name} and {len(self.instructions) - 1:,} more"

    @cached_property
    def landmark(self) -> Instruction:
        """The member that names and colours it."""
        return most_telling(self.members, self.opcodes)

    @cached_property
    def instructions(self) -> list[Instruction]:
        """Its members, and what is folded into them."""
        return [*self.members, *self.ground.folding.held_by(self.members)]

    @cached_property
    def opcodes(self) -> Counter[str]:
        """How many of its instructions have each opcode."""
        return Counter([instruction.opcode for instruction in self.instructions])

    @cached_property
    def children(self) -> list[Group | Instruction]:
        """What it expands into."""
        if self._borrowed:
            return list(self._borrowed)
        parts = self.part.parts
        if not parts:
            if len(self.members) <= MOST_PARTS or (not self.parent and _is_light(self.members)):
                return list(self.members)
            parts = divide(self.members, self.ground.scopes, self.part.depth)
        joint = "." if self.parent else "#"
        return [
            Group(f"{self.key}{joint}{n}", self.ground, x, self, n) if isinstance(x, Part) else x
            for n, x in enumerate(parts)
        ]

    @cached_property
    def subgroups(self) -> list[Group]:
        """The children that are groups."""
        return [child for child in self.children if isinstance(child, Group)]

    @cached_property
    def numbered(self) -> dict[str, Group]:
        """The subgroups, by the last part of their keys."""
        return {str(group.number): group for group in self.subgroups}

    @property
    def entrance(self) -> Group:
        """What a click shows: of a repeat, one block."""
        return self.subgroups[0] if self.kind == "repeat" else self

    def ancestry(self) -> Iterator[Group]:
        """The groups from the root down to this one."""
        if self.parent:
            yield from self.parent.ancestry()
        yield self

    def innermost(self, name: str) -> Group:
        """The group that draws this member, or the node that it is folded into."""
        holder = self._holders.get(self.ground.folding.homes.get(name, name))
        return holder.innermost(name) if holder else self

    @cached_property
    def _holders(self) -> dict[str, Group]:
        return {member.name: group for group in self.subgroups for member in group.members}


def _is_light(members: Sequence[Instruction]) -> bool:
    """Many operands, long names and tuples make a picture heavy, to read as well as to send."""
    return (
        len(members) <= WHOLE_UP_TO
        and sum(
            (2 + min(len(x.operands), 8) + 4 * isinstance(x.shape, TupleShape))
            * (1 + len(x.name) / 150)
            for x in members
        )
        <= _MOST_WEIGHT
    )
