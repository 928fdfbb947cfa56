"""A tree of groups over a computation, or over a slice of one, and the index of those trees.

A tree grows as it is looked at.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from hlo_lab.analysis.scopes import Scope, scopes_of
from hlo_lab.ir.errors import HloLabError, UnknownNameError
from hlo_lab.ir.frames import Source
from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.shapes import ArrayShape, TupleShape
from hlo_lab.ir.traversal import breadth_first, dependencies
from hlo_lab.ir.wording import did_you_mean
from hlo_lab.ops.op import Family
from hlo_lab.ops.table import family_of
from hlo_lab.viewer.outline.division import MOST_PARTS, Kind, Part, divide
from hlo_lab.viewer.outline.terms import UserTerms

Site = tuple[Computation, Instruction]

PLAIN_UP_TO = 24
"""A computation of this size has no chips."""
MOST_CHIPS = 6
WHOLE_UP_TO = 200
"""A computation or a slice of this many nodes has no groups."""
_FAMILIES_BY_SIGNIFICANCE = (
    *(Family.ALGEBRA, Family.OTHER, Family.CONTROL, Family.COLLECTIVE, Family.TRANSFER),
    *(Family.SIZE, Family.REDUCTION, Family.ELEMENTWISE, Family.MOVEMENT, Family.TUPLE),
    *(Family.PARAMETER, Family.CONSTANT),
)
_SAMPLE = 60
_COMMONPLACE = ("convert", "opt-barrier", "after-all", "partition-id", "replica-id")
_INPUTS_DRAWN_UP_TO = 120
_MOST_WEIGHT = 6 * WHOLE_UP_TO
_WIDEST_FAN = 8
_NEIGHBOURHOOD = 40
_SLICES_KEPT = 16
_FORMS = '"around NAME", "feeding NAME", "using NAME" or "between NAME and NAME"'


class Outline:
    """What the groups of one computation share: which instructions are nodes, and their scopes.

    The rest are folded: they are chips on their users. Those are constants, broadcasts of scalar
    ones, and the inputs of a large computation.
    """

    def __init__(self, computation: Computation) -> None:
        self.computation = computation
        by_name = dict(computation.by_name.items())
        candidates = _candidates(computation) if len(by_name) > PLAIN_UP_TO else set()
        self.folded_into: dict[str, str] = {}
        """For each folded instruction, a node that is sure to have room for its chip."""
        for instruction in by_name.values():
            if instruction.name not in candidates and len(instruction.operands) <= MOST_CHIPS:
                for name in instruction.operands:
                    if name in candidates:
                        self.folded_into.setdefault(name, instruction.name)
        for name, home in list(self.folded_into.items()):
            for behind in candidates.intersection(by_name[name].operands):
                self.folded_into.setdefault(behind, home)
        self.nodes = [node for node in by_name.values() if node.name not in self.folded_into]
        self._held: dict[str, list[Instruction]] = {}
        for name, home in self.folded_into.items():
            self._held.setdefault(home, []).append(by_name[name])

    @cached_property
    def scopes(self) -> dict[str, Scope]:
        """The scope of each node, from its `op_name`."""
        return scopes_of(self.nodes)

    @cached_property
    def places(self) -> dict[str, int]:
        """The position of each instruction in the text."""
        return {name: place for place, name in enumerate(self.computation.by_name)}

    def chips_on(self, node: Instruction) -> list[str]:
        """The folded operands that a node is sure to show."""
        if len(node.operands) > MOST_CHIPS:
            return []
        return [name for name in node.operands if name in self.folded_into]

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


@dataclass(frozen=True, eq=False, repr=False)
class Group:
    """Some instructions of one computation, drawn as one node until it is expanded."""

    key: str
    """Names it as a focus: its root's key, and then `#` and its number at each level."""
    outline: Outline
    part: Part
    parent: Group | None = None
    number: int = 0
    """Its place among its parent's children."""
    _borrowed: Sequence[Group] = ()

    @classmethod
    def of_blocks(cls, blocks: Sequence[Group]) -> Group:
        """Some blocks of a repeat, as one node. It is no part of the tree."""
        first, last = blocks[0], blocks[-1]
        stem = first.parent.part.title if first.parent else ""
        title = f"{stem} ({first.number + 1:,} to {last.number + 1:,})"
        members = [member for block in blocks for member in block.members]
        part = Part("repeat", title, members, 0, [block.part for block in blocks])
        return cls(f"{first.key}-{last.number}", first.outline, part, first.parent, 0, blocks)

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
        """The member whose opcode says the most, which names and colours the group."""
        ranks = {opcode: rank for rank, opcode in enumerate(_by_significance(self.opcodes))}
        return min(self.members, key=lambda member: ranks[member.opcode])

    @cached_property
    def instructions(self) -> list[Instruction]:
        """Its members, and what is folded into them."""
        return [*self.members, *self.outline.held_by(self.members)]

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
            parts = divide(self.members, self.outline.scopes, self.part.depth)
        joint = "." if self.parent else "#"
        return [
            Group(f"{self.key}{joint}{n}", self.outline, x, self, n) if isinstance(x, Part) else x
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
        holder = self._holders.get(self.outline.folded_into.get(name, name))
        return holder.innermost(name) if holder else self

    @cached_property
    def _holders(self) -> dict[str, Group]:
        return {member.name: group for group in self.subgroups for member in group.members}


def _is_light(members: Sequence[Instruction]) -> bool:
    """Many operands, long names and tuples make a picture heavy, to read as well as to send."""
    weights = (
        (2 + min(len(x.operands), 8) + 4 * isinstance(x.shape, TupleShape))
        * (1 + len(x.name) / 150)
        for x in members
    )
    return len(members) <= WHOLE_UP_TO and sum(weights) <= _MOST_WEIGHT


def _by_significance(opcodes: Counter[str]) -> list[str]:
    """The opcodes, those that say the most about a group first."""

    def rank(opcode: str) -> tuple[int, int]:
        family = Family.MOVEMENT if opcode in _COMMONPLACE else family_of(opcode)
        return _FAMILIES_BY_SIGNIFICANCE.index(family), -opcodes[opcode]

    return sorted(opcodes, key=rank)


def gist(opcodes: Counter[str], width: int) -> str:
    """Lists opcodes, as in `7 dot, 9 all-gather, …`, in about `width` characters."""
    words: list[str] = []
    for opcode in _by_significance(opcodes):
        word = f"{opcodes[opcode]:,} {opcode}" if opcodes[opcode] > 1 else opcode
        if words and len(", ".join([*words, word])) > width:
            return ", ".join([*words, "…"])
        words.append(word)
    return ", ".join(words)


def commonest_sources(module: Module, group: Group) -> Counter[Source]:
    """Counts the Python lines that made a sample of a group's members."""
    owner, sample = group.outline.computation, group.members[:: len(group.members) // _SAMPLE + 1]
    return Counter(source for member in sample if (source := module.source_of(owner, member)))


def neighbourhood(owner: Computation, centre: str, folded: Container[str], most: int) -> set[str]:
    """The names of the `most` instructions that are nearest to `centre`."""
    near, pending = {centre}, deque([centre])
    while pending:
        name = pending.popleft()
        for side in (owner.by_name[name].operands, owner.users[name]):
            new = [x for x in side if x in owner.by_name and x not in near and x not in folded]
            fan = max(most // 2 if name == centre else 0, _WIDEST_FAN)
            for neighbour in list(dict.fromkeys(new))[: min(fan, most - len(near))]:
                near.add(neighbour)
                pending.append(neighbour)
    return near


def feeding(owner: Computation, names: Iterable[str]) -> set[str]:
    """The backward slice from these instructions."""
    return dependencies(owner, names) & owner.by_name.keys()


def using(owner: Computation, names: Iterable[str]) -> set[str]:
    """The forward slice from these instructions."""
    return set(breadth_first(names, owner.users.__getitem__))


def between(owner: Computation, some: Iterable[str], others: Iterable[str]) -> set[str]:
    """The instructions on a path from either side to the other."""
    forward = using(owner, some) & feeding(owner, others)
    return forward | using(owner, others) & feeding(owner, some)


class GroupIndex:
    """The groups of a module, made as they are asked for."""

    def __init__(self, module: Module, neighbourhood: int = _NEIGHBOURHOOD) -> None:
        self.module, self.terms = module, UserTerms(module)
        self._neighbourhood = neighbourhood
        self._wholes: dict[str, Group] = {}
        self._slices: dict[str, Group] = {}
        self._entered: dict[str, Site] = {}

    def whole(self, name: str) -> Group:
        """The group of all of a computation."""
        if name not in self._wholes:
            outline = Outline(self.module.computations[name])
            self._wholes[name] = Group(name, outline, Part("whole", name, outline.nodes, 0))
        return self._wholes[name]

    def group(self, focus: str) -> Group:
        """The group that a focus names: a computation or a slice, and a path after `#`."""
        start, _, numbers = focus.partition("#")
        found = self._root(start.strip().removeprefix("%"))
        for number in numbers.split(".") if numbers else ():
            if number not in found.numbered:
                raise UnknownNameError(f"There is no group {focus!r}.")
            found = found.numbered[number]
        return found

    def enter(self, callee: str, caller: str) -> None:
        """Makes the way back from a computation with several callers lead to this one."""
        site = self.module.find(caller)
        if callee not in (name for _, name in site[1].calls):
            raise UnknownNameError(f"{caller} does not call {callee}.")
        self._entered[callee] = site

    def callers(self, name: str) -> list[Site]:
        """The calls that lead to a computation, from the entry down."""
        chain: dict[str, Site] = {}
        while name != self.module.entry_name and name not in chain:
            if not (site := self._entered.get(name) or self.module.callers.get(name)):
                break
            chain[name], name = site, site[0].name
        return list(chain.values())[::-1]

    @cached_property
    def call_sites(self) -> dict[str, list[Site]]:
        """Every call of each computation."""
        found: dict[str, list[Site]] = {}
        for owner in self.module.computations.values():
            for instruction in owner.instructions:
                for _, callee in instruction.calls:
                    found.setdefault(callee, []).append((owner, instruction))
        return found

    def _root(self, focus: str) -> Group:
        module = self.module
        if not focus or focus in module.computations:
            return self.whole(focus or module.entry_name)
        if focus not in self._slices:
            if len(self._slices) == _SLICES_KEPT:
                del self._slices[next(iter(self._slices))]
            self._slices[focus] = self._slice(focus)
        return self._slices[focus]

    def _slice(self, focus: str) -> Group:
        module = self.module
        match focus.split():
            case [name] if name in module:
                return self._slice(f"around {name}")
            case [("around" | "feeding" | "using") as word, name]:
                owner, instruction = module.find(name)
                ends, key = {instruction.name}, f"{word} {module.label(owner, instruction.name)}"
                if word == "around":
                    folded = self.whole(owner.name).outline.folded_into
                    names = neighbourhood(owner, instruction.name, folded, self._neighbourhood)
                else:
                    names = (feeding if word == "feeding" else using)(owner, ends)
            case ["between", first, "and", second] | ["between", first, second]:
                sites = [module.find(name) for name in (first, second)]
                key = "between " + " and ".join(module.label(x, y.name) for x, y in sites)
                owner, names, ends = self._between(*sites)
            case _:
                known = [*module.computations, *(x.name for x in module.instructions)]
                raise UnknownNameError(
                    f"Cannot focus on {focus!r}: give a computation, an instruction, {_FORMS}."
                    + did_you_mean(focus, known)
                )
        outline = self.whole(owner.name).outline
        names = (names - outline.folded_into.keys()) | ends
        members = [member for member in owner.by_name.values() if member.name in names]
        return Group(key, outline, Part("whole", key, members, 0))

    def _between(self, first: Site, second: Site) -> tuple[Computation, set[str], set[str]]:
        """Paths in the nearest computation that has any, and their ends."""
        others = self._leading_to(*second)
        for name, some in self._leading_to(*first).items():
            owner = self.module.computations[name]
            if names := name in others and between(owner, some, others[name]):
                return owner, names, names & (some | others[name])
            if name == first[0].name == second[0].name:
                break
        raise HloLabError(f"No path leads from {first[1].name} to {second[1].name}, or back.")

    def _leading_to(self, owner: Computation, instruction: Instruction) -> dict[str, set[str]]:
        """By computation, nearest first: the instruction, and then the calls that lead to it."""
        found, pending = {owner.name: {instruction.name}}, deque([owner.name])
        while pending:
            for outer, call in self.call_sites.get(pending.popleft(), ()):
                if outer.name not in found:
                    pending.append(outer.name)
                found.setdefault(outer.name, set()).add(call.name)
        return found
