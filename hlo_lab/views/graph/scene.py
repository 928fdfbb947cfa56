"""Chooses what to draw of a computation.

The cost of a layout follows the summed length of its edges. So constants are folded into their
users, long edges are cut, and both reappear as chips on the instruction that uses them.
"""

from collections import deque
from dataclasses import dataclass
from typing import Literal, NamedTuple

from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation
from hlo_lab.ir.shapes import ArrayShape
from hlo_lab.ir.wording import count

MOST_NODES = 400
"""A computation with more is drawn one neighbourhood at a time."""
NEIGHBOURHOOD = 40
_PLAIN_UP_TO = 24
_LONGEST_EDGE = 6
_WIDEST_FAN = 8
_MOST_EDGES_IN = 16


class Chip(NamedTuple):
    """An operand that has no edge."""

    position: int
    name: str
    why: Literal["folded", "distant", "hidden", "undefined"]


class Edge(NamedTuple):
    source: str
    target: str
    positions: tuple[int, ...]
    """Which operands of the target this is."""


@dataclass(frozen=True)
class Scene:
    computation: Computation
    nodes: tuple[Instruction, ...]
    edges: tuple[Edge, ...]
    chips: dict[str, list[Chip]]
    focus: str
    """Where the view opens."""

    @property
    def folded(self) -> list[str]:
        """What the chips stand for, with the constant behind each folded broadcast."""
        names = [c.name for chips in self.chips.values() for c in chips if c.why == "folded"]
        names += [x for name in names for x in self.computation.by_name[name].operands]
        drawn = {each.name for each in self.nodes}
        return [name for name in dict.fromkeys(names) if name not in drawn]

    @property
    def caption(self) -> str:
        """Says what is not drawn as a node or an edge."""
        total, folded = len(self.computation.by_name), len(self.folded)
        shown = len(self.nodes) + folded
        parts = [("" if shown == total else f"{shown} of ") + count(total, "instruction")]
        if shown != total:
            parts[0] += f", around {self.focus}"
        distant = sum(c.why == "distant" for chips in self.chips.values() for c in chips)
        chips = [count(n, noun) for n, noun in ((folded, "constant"), (distant, "edge")) if n]
        return "; ".join([*parts, f"{' and '.join(chips)} shown as chips"] if chips else parts)


def build_scene(
    computation: Computation, around: str | None = None, most: int = NEIGHBOURHOOD
) -> Scene:
    """All of the computation if it is small enough, unless `around` asks for a neighbourhood."""
    plain = len(computation.instructions) <= _PLAIN_UP_TO
    folded = set() if plain else _foldable(computation) - {around}
    candidates = [each for each in computation.by_name.values() if each.name not in folded]
    if around or len(candidates) > MOST_NODES:
        near = _neighbourhood(computation, around or computation.root_name, folded, most)
        candidates = [each for each in candidates if each.name in near]
    ranks = _ranks(candidates)

    edges, chips = [], {}
    for each in candidates:
        drawn: dict[str, list[int]] = {}
        chips[each.name] = own = list[Chip]()
        for position, name in enumerate(each.operands):
            if name in folded:
                own.append(Chip(position, name, "folded"))
            elif name not in ranks:
                why: Literal["hidden", "undefined"]
                why = "hidden" if name in computation.by_name else "undefined"
                own.append(Chip(position, name, why))
            elif name in drawn or plain or _is_short(ranks[each.name] - ranks[name], len(drawn)):
                drawn.setdefault(name, []).append(position)
            else:
                own.append(Chip(position, name, "distant"))
        edges += [Edge(name, each.name, tuple(positions)) for name, positions in drawn.items()]
    return Scene(
        computation, tuple(candidates), tuple(edges), chips, around or computation.root_name
    )


def _is_short(span: int, already_drawn: int) -> bool:
    return span <= (_LONGEST_EDGE if already_drawn < _MOST_EDGES_IN else 1)


def _foldable(computation: Computation) -> set[str]:
    """Constants, and broadcasts of scalar constants."""
    folded, scalars = set(), set()
    for each in computation.instructions:
        if not computation.users[each.name] or each.name == computation.root_name:
            continue
        if each.opcode == "constant" and not each.is_elided:
            folded.add(each.name)
            if isinstance(each.shape, ArrayShape) and each.shape.rank == 0:
                scalars.add(each.name)
        elif each.opcode == "broadcast" and len(each.operands) == 1 and each.operands[0] in scalars:
            folded.add(each.name)
    return folded


def _neighbourhood(computation: Computation, centre: str, folded: set[str], most: int) -> set[str]:
    near, pending = {centre}, deque([centre])
    while pending:
        name = pending.popleft()
        for side in (computation.by_name[name].operands, computation.users[name]):
            new = [
                x for x in side if x in computation.by_name and x not in near and x not in folded
            ]
            for neighbour in list(dict.fromkeys(new))[: min(_WIDEST_FAN, most - len(near))]:
                near.add(neighbour)
                pending.append(neighbour)
    return near


def _ranks(nodes: list[Instruction]) -> dict[str, int]:
    """Rows from the top, with each node just above its first user, so it keeps that edge."""
    ranks: dict[str, int] = {}
    for each in nodes:
        ranks[each.name] = 1 + max((ranks.get(name, -1) for name in each.operands), default=-1)
    latest: dict[str, int] = {}
    for each in reversed(nodes):
        rank = ranks[each.name] = latest.get(each.name, ranks[each.name])
        for name in each.operands:
            latest[name] = min(latest.get(name, rank), rank - 1)
    return ranks
