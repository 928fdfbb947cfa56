"""Pairs the instructions of two computations."""

from collections import Counter

from hlo_lab.analysis.matching.graphs import CONTROL, NOWHERE, Graph
from hlo_lab.analysis.matching.rules import Pairing

# Undoes pairs that look right from one side only, as where a node was taken for its twin.


def repaired(a: Graph, b: Graph, partners: list[int]) -> list[int]:
    """Gives an operand the partner that its users point to, if more edges then agree."""
    partners = partners.copy()
    holders = {y: x for x, y in enumerate(partners)}
    moved, wanted = set[int](), set[int]()
    for (x, y), _ in _wishes(a, b, partners).most_common():
        if x in moved or y in wanted or a.opcodes[x] != b.opcodes[y]:
            continue
        moved.add(x)
        wanted.add(y)
        move = {x: y}
        if (holder := holders.get(y)) is not None and holder != x:
            is_alike = partners[x] != NOWHERE and a.opcodes[holder] == b.opcodes[partners[x]]
            move[holder] = partners[x] if is_alike else NOWHERE
        old = {node: partners[node] for node in move}
        agreed = _agreement(a, b, partners, move)
        _apply(move, partners, holders)
        if _agreement(a, b, partners, move) <= agreed:
            _apply(old, partners, holders)
    return partners


def _wishes(a: Graph, b: Graph, partners: list[int]) -> Counter[tuple[int, int]]:
    return Counter(
        (x, y)
        for user, partner in enumerate(partners)
        if partner != NOWHERE
        for x, y in zip(a.operands[user], b.operands[partner], strict=False)
        if NOWHERE not in (x, y) and partners[x] != y
    )


def _apply(move: dict[int, int], partners: list[int], holders: dict[int, int]) -> None:
    for node in move:
        holders.pop(partners[node], None)
    for node, partner in move.items():
        partners[node], holders[partner] = partner, node


def _agreement(a: Graph, b: Graph, partners: list[int], nodes: dict[int, int]) -> int:
    """How many of the labels and edges of these nodes their partners have too."""
    paired = [x for x in nodes if partners[x] != NOWHERE]
    edges = {(user, at, x) for x in paired for at, user in a.after[x]}
    edges |= {(x, at, operand) for x in paired for at, operand in a.before[x]}
    return sum(a.labels[x] == b.labels[partners[x]] for x in paired) + sum(
        b.operands[partners[user]][at : at + 1] == [partners[x]]
        for user, at, x in edges
        if at != CONTROL and NOWHERE not in (partners[user], partners[x])
    )


def pair_instructions(a: Graph, b: Graph) -> list[int]:
    """For each node of `a`, its partner in `b` or `NOWHERE`."""
    in_step = _in_step(a, b)
    if in_step and not _cost(a, b, in_step):
        return in_step
    # A pass keeps names, and they then tell twins apart. A renumbering makes them lie.
    named = [
        (x, y)
        for name, x in a.places.items()
        if (y := b.places.get(name)) is not None and a.opcodes[x] == b.opcodes[y]
    ]
    tries = [Pairing(a, b).completed(start) for start in ([named, []] if named else [[]])]
    tries += [repaired(a, b, each) for each in tries]
    if in_step and _is_wired_alike(a, b, in_step):
        tries.append(in_step)
    return min(tries, key=lambda each: _cost(a, b, each))


def are_wired_alike(a: Graph, b: Graph, partners: list[int], x: int) -> tuple[bool, bool]:
    """Whether a node and its partner have the same operands, and control predecessors."""
    y = partners[x]
    operands = _mapped(a.operands[x], partners) == b.operands[y]
    if x not in a.controls and y not in b.controls:
        return operands, True
    return operands, set(_mapped(a.controls.get(x, []), partners)) == set(b.controls.get(y, []))


def _is_wired_alike(a: Graph, b: Graph, partners: list[int]) -> bool:
    return all(are_wired_alike(a, b, partners, x)[0] for x in range(a.size))


def _mapped(nodes: list[int], partners: list[int]) -> list[int | None]:
    return [x if x == NOWHERE else None if partners[x] == NOWHERE else partners[x] for x in nodes]


def _in_step(a: Graph, b: Graph) -> list[int] | None:
    """Walks both from their roots, which is enough where only labels differ and all is live."""
    if a.size != b.size:
        return None
    partners = [NOWHERE] * a.size
    partners[a.root] = b.root
    reached = [a.root]
    for node in reached:
        for x, y in zip(a.operands[node], b.operands[partners[node]], strict=False):
            if x != NOWHERE and partners[x] == NOWHERE:
                partners[x] = y
                reached.append(x)
    if len(reached) < a.size:
        taken = set(partners)
        dead = {b.history[y]: y for y in range(b.size) if y not in taken}
        partners = [
            dead.get(a.history[x], y) if y == NOWHERE else y for x, y in enumerate(partners)
        ]
    return partners if len({*partners, NOWHERE}) > a.size else None


def _cost(a: Graph, b: Graph, partners: list[int]) -> int:
    """How many instructions would be reported. Another opcode counts as one out and one in."""
    same = paired = 0
    for x, y in enumerate(partners):
        if y != NOWHERE:
            paired += a.forms[x] == b.forms[y] or a.opcodes[x] == b.opcodes[y]
            same += a.labels[x] == b.labels[y] and all(are_wired_alike(a, b, partners, x))
    return a.size + b.size - paired - same + (partners[a.root] != b.root)
