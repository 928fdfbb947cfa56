"""A tree of groups over a computation, or over a slice of one. It grows as it is looked at."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from hlo_lab.analysis.scopes import Scope, scopes_of
from hlo_lab.ir.frames import Source
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation
from hlo_lab.ir.shapes import ArrayShape, TupleShape
from hlo_lab.ops.op import Family
from hlo_lab.ops.table import family_of
from hlo_lab.viewer.outline.division import MOST_PARTS, Kind, Part, divide

PLAIN_UP_TO = 24
"""A computation of this size has no chips."""
MOST_CHIPS = 6
WHOLE_UP_TO = 200
"""A computation or a slice of this many nodes has no groups."""
_TELLING = (
    *(Family.ALGEBRA, Family.OTHER, Family.CONTROL, Family.COLLECTIVE, Family.TRANSFER),
    *(Family.SIZE, Family.REDUCTION, Family.ELEMENTWISE, Family.MOVEMENT, Family.TUPLE),
    *(Family.PARAMETER, Family.CONSTANT),
)
_SAMPLE = 60
_COMMONPLACE = ("convert", "opt-barrier", "after-all", "partition-id", "replica-id")
_INPUTS_DRAWN_UP_TO = 120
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


class Folding:
    """Which instructions of a computation are chips on their users, and not nodes.

    Those are constants, broadcasts of scalar ones, and the inputs of a large computation.
    """

    def __init__(self, computation: Computation) -> None:
        by_name = dict(computation.by_name.items())
        candidates = _candidates(computation) if len(by_name) > PLAIN_UP_TO else set()
        self.homes: dict[str, str] = {}
        """For each folded instruction, a node that is sure to have room for its chip."""
        for instruction in by_name.values():
            if instruction.name not in candidates and len(instruction.operands) <= MOST_CHIPS:
                for name in instruction.operands:
                    if name in candidates:
                        self.homes.setdefault(name, instruction.name)
        for name, home in list(self.homes.items()):
            for behind in candidates.intersection(by_name[name].operands):
                self.homes.setdefault(behind, home)
        self.nodes = [
            instruction for instruction in by_name.values() if instruction.name not in self.homes
        ]
        self._held: dict[str, list[Instruction]] = {}
        for name, home in self.homes.items():
            self._held.setdefault(home, []).append(by_name[name])

    def chips_on(self, node: Instruction) -> list[str]:
        """The folded operands that a node is sure to show."""
        if len(node.operands) > MOST_CHIPS:
            return []
        return [name for name in node.operands if name in self.homes]

    def held_by(self, nodes: Iterable[Instruction]) -> Iterator[Instruction]:
        """The instructions that are folded into these nodes."""
        held = self._held
        return (x for node in nodes if node.name in held for x in held[node.name])


def _candidates(computation: Computation) -> set[str]:
    folds_inputs = len(computation.instructions) > _INPUTS_DRAWN_UP_TO
    found, scalars, states = set[str](), set[str](), set[str]()
    for instruction in computation.instructions:
        opcode, shape = instruction.opcode, instruction.shape
        if opcode == "constant":
            if not instruction.is_elided:
                found.add(instruction.name)
                if isinstance(shape, ArrayShape) and shape.rank == 0:
                    scalars.add(instruction.name)
        elif opcode == "broadcast":
            if (
                len(instruction.operands) == 1
                and instruction.operands[0] in scalars
                and not shape.is_dynamic
            ):
                found.add(instruction.name)
        elif folds_inputs and opcode in ("parameter", "get-tuple-element"):
            is_input = states.issuperset(instruction.operands)
            if is_input and not isinstance(shape, ArrayShape):
                states.add(instruction.name)
            elif is_input and not shape.is_dynamic:
                found.add(instruction.name)
    return found - {computation.root_name}


def telling(opcodes: Counter[str]) -> list[tuple[str, int]]:
    """The opcodes with their counts, those that say the most first."""

    def rank(opcode: str) -> tuple[int, int]:
        family = Family.MOVEMENT if opcode in _COMMONPLACE else family_of(opcode)
        return _TELLING.index(family), -opcodes[opcode]

    return [(opcode, opcodes[opcode]) for opcode in sorted(opcodes, key=rank)]


def gist(opcodes: Counter[str], width: int) -> str:
    """Lists opcodes, as in `7 dot, 9 all-gather, …`, in about `width` characters."""
    words: list[str] = []
    for opcode, number in telling(opcodes):
        word = f"{number:,} {opcode}" if number > 1 else opcode
        if words and len(", ".join([*words, word])) > width:
            return ", ".join([*words, "…"])
        words.append(word)
    return ", ".join(words)


def most_telling(members: Sequence[Instruction], opcodes: Counter[str]) -> Instruction:
    """The member whose opcode says the most about the group."""
    ranks = {opcode: rank for rank, (opcode, _) in enumerate(telling(opcodes))}
    return min(members, key=lambda instruction: ranks[instruction.opcode])


def commonest_sources(members: Sequence[Instruction]) -> Counter[Source]:
    """Counts the Python lines that made a sample of the members."""
    sample = members[:: len(members) // _SAMPLE + 1]
    return Counter(source for member in sample if (source := member.source))
