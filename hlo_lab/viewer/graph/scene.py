"""Connects the nodes of a view with edges.

The cost of a layout follows the summed length of its edges. So long edges are cut, and reappear as
chips at both ends, as do the edges to what is folded or outside the view.
"""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from hlo_lab.ir.module import Instruction, Module
from hlo_lab.ir.wording import count, printable
from hlo_lab.ops import traits
from hlo_lab.viewer.graph.views import Frame, Node, NodeSet, Place
from hlo_lab.viewer.outline.groups import PLAIN_UP_TO, Group, GroupIndex, Outline

_LONGEST_EDGE = 6
_LONGEST_BETWEEN_GROUPS = 3
_MOST_EDGES_IN = 16
_MOST_EDGES_FOR_EACH_NODE = 3


def ranks_of(nodes: Sequence[str], links: Sequence[tuple[str, str]]) -> dict[str, int]:
    """Guesses the row of each node, to tell which edges would be long.

    Each node is just above its first user, so it keeps that edge. Groups can form a cycle, which is
    broken at the one that comes first in `nodes`.
    """
    order = _topological_order(nodes, links)
    places = {key: place for place, key in enumerate(order)}
    sources: dict[str, list[str]] = {key: [] for key in nodes}
    for link in links:
        early, late = sorted(link, key=places.__getitem__)
        if early != late:
            sources[late].append(early)
    ranks: dict[str, int] = {}
    for key in order:
        ranks[key] = 1 + max((ranks[source] for source in sources[key]), default=-1)
    latest: dict[str, int] = {}
    for key in reversed(order):
        rank = ranks[key] = latest.get(key, ranks[key])
        for source in sources[key]:
            latest[source] = min(latest.get(source, rank), rank - 1)
    return ranks


def _topological_order(nodes: Sequence[str], links: Sequence[tuple[str, str]]) -> list[str]:
    numbers = {key: number for number, key in enumerate(nodes)}
    waits_for = [0] * len(nodes)
    targets: list[list[int]] = [[] for _ in nodes]
    for source, target in links:
        waits_for[numbers[target]] += 1
        targets[numbers[source]].append(numbers[target])
    ready = [number for number, waits in enumerate(waits_for) if not waits]
    done: dict[int, None] = {}
    while len(done) < len(nodes):
        number = heapq.heappop(ready) if ready else min(set(range(len(nodes))) - done.keys())
        if number not in done:
            done[number] = None
            for later in targets[number]:
                waits_for[later] -= 1
                if not waits_for[later]:
                    heapq.heappush(ready, later)
    return [nodes[number] for number in done]


class Chip(NamedTuple):
    """A label on a node that stands for an edge which is not drawn."""

    why: Literal["folded", "distant", "hidden", "undefined"]
    name: str
    """The instruction at the other end."""
    position: int | None = None
    """Which operand it is, on an instruction."""
    node: str = ""
    """The node at the other end, if that is in the view."""


@dataclass
class Edge:
    """The values that go from one node to another."""

    source: str
    target: str
    values: dict[str, str] = field(default_factory=dict)
    """Each instruction whose value it carries, with one that takes it."""
    positions: list[int] = field(default_factory=list)
    """Which operands of the target this is."""
    is_dynamic: bool = False
    is_call: bool = False
    """Whether it leads into an expanded computation, or out of one."""
    is_backward: bool = False


class Scene:
    """The nodes, frames, edges and chips of a place, before they are laid out."""

    def __init__(self, group_index: GroupIndex, place: Place) -> None:
        node_set = NodeSet(group_index, place)
        self.module: Module = group_index.module
        self.terms = group_index.terms
        self.place, self.focus = place, node_set.focus
        self.nodes: dict[str, Node] = {node.key: node for node in node_set.nodes}
        self.frames: list[Frame] = node_set.frames
        self.edges: list[Edge] = []
        self.cut: list[Edge] = []
        self.inward: dict[str, list[Chip]] = {key: [] for key in self.nodes}
        self.outward: dict[str, list[Chip]] = {key: [] for key in self.nodes}
        self._holders: dict[Outline, dict[str, str]] = {}
        for node in node_set.nodes:
            holders = self._holders.setdefault(node.outline, {})
            holders.update(dict.fromkeys([member.name for member in node.members], node.key))
        self._draw_or_cut(list(self._links()))
        if self.focus.parent or self.focus.key not in self.module.computations:
            self._add_hidden_users()

    def _holder(self, outline: Outline, name: str) -> str | None:
        """The node that is this instruction, or the group that holds it."""
        return self._holders.get(outline, {}).get(name)

    @property
    def caption(self) -> str:
        """Says what is not drawn as a node or an edge."""
        total = len(self.focus.outline.computation.by_name)
        shown = len({instruction.name for instruction in self.focus.instructions})
        parts = [("" if shown == total else f"{shown:,} of ") + count(total, "instruction")]
        if called := [x.group.outline.computation.by_name for x in self.frames if x.caller]:
            parts[0] += f", and {sum(map(len, called)):,} in {count(len(called), 'call')}"
        groups = [node.item for node in self.nodes.values() if isinstance(node.item, Group)]
        if groups:
            hidden = sum(len(group.instructions) for group in groups)
            parts.append(f"{hidden:,} hidden in {count(len(groups), 'group')}")
        folded = {
            (self.nodes[key].outline, chip.name)
            for key, chips in self.inward.items()
            for chip in chips
            if chip.why == "folded"
        }
        numbers = ((len(folded), "operand"), (len(self.cut), "edge"))
        if chips := [count(number, noun) for number, noun in numbers if number]:
            parts.append(f"{' and '.join(chips)} shown as chips")
        return "; ".join(parts)

    @property
    def heading(self) -> str:
        """The way from the computation down to the focus."""
        titles = [group.title for group in self.focus.ancestry()]
        owner = self.focus.outline.computation.name
        return printable(" › ".join(titles if titles[0] == owner else [owner, *titles]))

    def _links(self) -> Iterator[Edge]:
        for node in self.nodes.values():
            if isinstance(node.item, Group):
                yield from self._into_group(node)
            else:
                yield from self._into_instruction(node, node.item)
        for frame in self.frames:
            root = frame.group.outline.computation.root
            if frame.caller and (source := self._holder(frame.group.outline, root.name)):
                yield Edge(source, frame.caller, {}, [], root.shape.is_dynamic, is_call=True)

    def _into_group(self, node: Node) -> Iterator[Edge]:
        holders, by_name = self._holders[node.outline], node.outline.computation.by_name
        key, folded = node.key, node.outline.folded_into
        taken = {
            name: member.name
            for member in reversed(node.members)
            for name in member.operands
            if holders.get(name) != key and name not in folded
        }
        edges: dict[str, Edge] = {}
        for name, user in reversed(taken.items()):
            if source := holders.get(name):
                edge = edges.get(source) or edges.setdefault(source, Edge(source, key))
                edge.values[name] = user
            elif name in by_name:
                self.inward[key].append(Chip("hidden", name))
        for edge in edges.values():
            shapes = {id(shape): shape for shape in (by_name[x].shape for x in edge.values)}
            edge.is_dynamic = any(shape.is_dynamic for shape in shapes.values())
            yield edge

    def _into_instruction(self, node: Node, instruction: Instruction) -> Iterator[Edge]:
        holders, by_name = self._holders[node.outline], node.outline.computation.by_name
        wires, chips = self._wires(node, instruction), self.inward[node.key]
        edges: dict[tuple[str, str], Edge] = {}
        for position, name in enumerate(instruction.operands):
            if name in holders:
                ends = holders[name], wires.get(position, node.key)
                edge = edges.setdefault(ends, Edge(*ends, is_call=position in wires))
                edge.values[name] = instruction.name
                edge.positions.append(position)
                value = instruction if instruction.opcode == "get-tuple-element" else by_name[name]
                edge.is_dynamic |= value.shape.is_dynamic
            elif name in node.outline.folded_into:
                chips.append(Chip("folded", name, position))
            else:
                chips.append(Chip("hidden" if name in by_name else "undefined", name, position))
        yield from edges.values()

    def _wires(self, node: Node, caller: Instruction) -> dict[int, str]:
        """For each operand that goes straight to a parameter of an expanded call, that node."""
        wires = {}
        for frame in self.frames:
            if frame.caller == node.key:
                callee = frame.group.outline.computation
                first = _first_argument(caller, callee.name)
                for number, parameter in enumerate(callee.parameters if first is not None else ()):
                    if target := self._holder(frame.group.outline, parameter.name):
                        wires[(first or 0) + number] = target
        return wires

    def _draw_or_cut(self, links: list[Edge]) -> None:
        """Keeps the short links as edges, and cuts the rest."""
        ranks = ranks_of(self._in_order(), [(link.source, link.target) for link in links])
        is_plain = not self.frames and len(self.focus.outline.computation.by_name) <= PLAIN_UP_TO
        drawn_into = dict.fromkeys(self.nodes, 0)
        room = _MOST_EDGES_FOR_EACH_NODE * max(len(self.nodes), PLAIN_UP_TO)
        for link in sorted(links, key=lambda x: abs(ranks[x.target] - ranks[x.source])):
            span = ranks[link.target] - ranks[link.source]
            link.is_backward = span < 0
            ends = self.nodes[link.source], self.nodes[link.target]
            is_of_groups = any(isinstance(end.item, Group) for end in ends)
            longest = _LONGEST_BETWEEN_GROUPS if is_of_groups else _LONGEST_EDGE
            is_short = abs(span) <= (longest if drawn_into[link.target] < _MOST_EDGES_IN else 1)
            is_wire = link.is_call and (span <= 2 * _LONGEST_EDGE or not link.values)
            if is_wire or is_plain or (is_short and len(self.edges) < room):
                drawn_into[link.target] += 1
                self.edges.append(link)
            else:
                self._cut(link)
        order = {id(link): number for number, link in enumerate(links)}
        self.edges.sort(key=lambda edge: order[id(edge)])
        for chips in self.inward.values():
            chips.sort(key=lambda chip: chip.position or 0)

    def _in_order(self) -> list[str]:
        """The nodes in the order of the text. A group stands where its middle member does."""
        if len(self._holders) > 1 or all(x.key == x.members[0].name for x in self.nodes.values()):
            return list(self.nodes)
        places = self.focus.outline.places
        middles = {key: x.members[len(x.members) // 2].name for key, x in self.nodes.items()}
        return sorted(self.nodes, key=lambda key: places[middles[key]])

    def _cut(self, link: Edge) -> None:
        self.cut.append(link)
        name, user = next(iter(link.values.items()))
        # The way to a parameter of an expanded call is shown on the call.
        taker = (
            self._holders[self.nodes[link.source].outline][user] if link.is_call else link.target
        )
        self.outward[link.source].append(Chip("distant", user, None, taker))
        target = self.nodes[taker].item
        if isinstance(target, Instruction):
            chips = [Chip("distant", target.operands[n], n, link.source) for n in link.positions]
            self.inward[taker] += chips
        else:
            self.inward[taker].append(Chip("distant", name, None, link.source))

    def _add_hidden_users(self) -> None:
        outline = self.focus.outline
        users, holders = outline.computation.users, self._holders[outline]
        for node in self.nodes.values():
            if node.outline is outline:
                names = (name for member in node.members for name in users[member.name])
                outside = (x for x in names if x not in holders and x not in outline.folded_into)
                self.outward[node.key] += [Chip("hidden", x) for x in dict.fromkeys(outside)]


def _first_argument(caller: Instruction, callee: str) -> int | None:
    """The operand that a callee gets as its first parameter, if it gets operands as they are."""
    if caller.opcode == "conditional":
        return 1 + [name for _, name in caller.calls].index(callee)
    if caller.opcode == "while":
        return 0 if ("body", callee) in caller.calls else None
    return 0 if caller.opcode in traits.CALLS | traits.ASYNC_CALLS else None
