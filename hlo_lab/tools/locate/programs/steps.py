"""From two values that differ to the pairs just before them that differ too."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from hlo_lab.ops import traits
from hlo_lab.tools.locate.programs.alignment import Alignment, distance, numbers
from hlo_lab.tools.locate.programs.graph import Node, ancestors
from hlo_lab.tools.locate.programs.values import Both, Match, Values, ordered

_COMMUTATIVE = ("add", "multiply", "maximum", "minimum", "and", "or", "xor", "dot", "compare")
_MOST_LOOKED_AT = 200
_NEGLIGIBLE = 1e-11
_CLOSE = 0.1
"""A value that is all noise agrees with any other. Beyond this distance that means nothing."""


def steps_from(both: Both, match: Match) -> list[Match]:
    """The earlier matches that the structure of the programs shows this one to come from."""
    if level := _in_one_iteration(both, match):
        return [] if level.agrees else [level]
    if (side := goes_on(both, match)) is not None and not _changes_nothing(match.nodes[1 - side]):
        return []
    cores = tuple(map(Values.core, both.sides, match.nodes))
    if cores != match.nodes and (inner := both.aligned(*cores)):
        found = [] if inner.agrees else [inner]
        return [step for step in found if is_computed_wrongly(both, step)]
    found = list(_through_operands(both, match))
    found = found or list(_through_moves(both, match))
    found = found or list(_past_an_op(both, match))
    if across_devices(both, match):
        # Before a missing psum the devices may rightly differ, as by the size of their batch.
        found = [step for step in found if across_devices(both, step)]
    return [step for step in found if is_computed_wrongly(both, step)]


def _in_one_iteration(both: Both, match: Match) -> Match | None:
    """If two loops began alike and one ran for longer, the values where the other ended."""
    first, second = match.nodes
    counts = [node.iterations for node in match.nodes]
    if counts[0] == counts[1] or len(counts[0]) != len(counts[1]):
        return None
    if first.opcode != second.opcode or first.value.shape != second.value.shape:
        return None
    side = int(counts[1] > counts[0])
    earlier = both.sides[side].graph.in_iteration(match.nodes[side], counts[1 - side])
    start = both.sides[0].graph.in_iteration(first, (*counts[0][:-1], 1))
    if not (earlier and start):
        return None
    inside = (x for x in ancestors([start]) if x.iterations == start.iterations)
    equals = (both.equal_of(x, 0) for x in islice(inside, _MOST_LOOKED_AT) if not x.is_constant)
    if first.is_constant or any(x and x.nodes[1].iterations[-1:] == (1,) for x in equals):
        return both.match(*ordered(side, earlier, match.nodes[1 - side]), Alignment())
    return None


def _changes_nothing(node: Node) -> bool:
    """Whether a value is that of an operand, as when zero is added."""
    own = node.value.reshape(-1)
    return any(np.array_equal(own, operand.value.reshape(-1)) for operand in node.operands)


def operand_matches(both: Both, match: Match) -> list[tuple[Node, Node, Match | None]]:
    """The operands side by side, without their wrappers, if both ops have as many."""
    first, second = (node.operands for node in match.nodes)
    if len(first) != len(second):
        return []
    orders = [second]
    if len(second) == 2 and match.nodes[0].opcode in _COMMUTATIVE:
        orders.append(second[::-1])
    found = [
        [_operands(both, match, a, b) for a, b in zip(first, order, strict=True)]
        for order in orders
    ]
    costs = [sum(_cost(both, step) for _, _, step in entries) for entries in found]
    return found[-1] if costs[-1] < costs[0] - 0.1 else found[0]


def _operands(both: Both, parent: Match, a: Node, b: Node) -> tuple[Node, Node, Match | None]:
    cores = both.sides[0].core(a), both.sides[1].core(b)
    keeps_places = all(
        node.opcode in traits.ELEMENTWISE
        and core.value.shape == node.value.shape
        and (core is operand or core.value.ndim < 2 or operand.opcode == "convert")
        for node, operand, core in zip(parent.nodes, (a, b), cores, strict=True)
    )
    return *cores, both.match(*cores, parent.alignment) if keeps_places else both.aligned(*cores)


def _cost(both: Both, step: Match | None) -> float:
    if step is None:
        return 2.0
    if step.distance <= min(step.limit, _CLOSE):
        return 0.0
    ours, theirs = (side.likeness(x) for side, x in zip(both.sides, step.nodes, strict=True))
    return min(step.distance, 1.0) + (0.0 if ours == theirs else 0.5)


def _through_operands(both: Both, match: Match) -> Iterator[Match]:
    """If the same op has one operand that differs, that is the cause. Several need more signs."""
    first, second = match.nodes
    entries = operand_matches(both, match)
    differing = list({(a, b): x for a, b, x in entries if x is None or not x.agrees}.values())
    is_same_op = first.opcode == second.opcode and (
        first.instruction.custom_call_target == second.instruction.custom_call_target
    )
    for step in filter(None, differing):
        is_in_proportion = step.nodes[0].value.size * second.value.size == (
            step.nodes[1].value.size * first.value.size
        )
        # What a mask fills in often differs too, and does no harm.
        is_mask = step.nodes[0].value.dtype == bool and len(differing) < len(entries)
        is_only = (len(differing) == 1 or is_mask) and is_in_proportion
        is_likely = is_same_op and (is_only or both.are_near(step) or both.have_one_line(step))
        if is_likely or both.are_alike(step):
            yield step
    if is_same_op and not differing and are_identical_ops(first, second):
        yield from _misplaced(both, match) or (_amplified(entries) if both.is_exact else ())


def are_identical_ops(first: Node, second: Node) -> bool:
    """Whether two instructions must give equal values from equal operands."""
    ours, theirs = (
        (
            [operand.value.shape for operand in node.operands],
            node.instruction.attributes.without("metadata", "sharding", "to_apply").text,
            [
                [inner.opcode for inner in node.step.op.computations[name].instructions]
                for _, name in node.instruction.calls
                if node.step
            ],
        )
        for node in (first, second)
    )
    return ours == theirs


def _misplaced(both: Both, match: Match) -> list[Match]:
    """Operands with the right elements in the wrong places, as after a wrong transposition."""
    pairs = zip(match.nodes[0].operands, match.nodes[1].operands, strict=True)
    steps = (both.match(a, b, Alignment()) for a, b in pairs)
    return [
        step
        for step in steps
        if not step.agrees and (both.sides[0].moves(step.nodes[0]) or _are_twins(step))
    ]


def _amplified(entries: list[tuple[Node, Node, Match | None]]) -> list[Match]:
    """A difference that is within the noise of an operand, and grows beyond that of the result."""
    steps = [step for _, _, step in entries if step and step.distance > _NEGLIGIBLE]
    steps = [step for step in steps if step.distance < _CLOSE or _are_twins(step)]
    return sorted(steps, key=lambda step: step.distance)[-1:]


def _are_twins(match: Match) -> bool:
    first, second = match.nodes
    return first.opcode == second.opcode and first.value.shape == second.value.shape


def _through_moves(both: Both, match: Match) -> Iterator[Match]:
    """Splits a value that was put together, as by a loop or from shards, into its pieces."""
    side = next((n for n in (0, 1) if both.sides[n].moves(match.nodes[n])), None)
    if side is None:
        return
    pieces = both.sides[side].pieces(match.nodes[side])
    own, other = match.positions(side), match.positions(1 - side)
    theirs, whole = both.sides[1 - side], match.nodes[1 - side]
    their_sources = theirs.pieces(whole).sources if theirs.moves(whole) else []
    owners = pieces.owners[own]
    order = np.argsort(owners, kind="stable")
    for group in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1):
        if not group.size or owners[group[0]] < 0:
            continue
        source = pieces.sources[owners[group[0]]]
        if (equal := both.equal_of(source, side)) and equal.nodes[1 - side] in their_sources:
            continue  # Both take from the same value, as two slices at different offsets do.
        nodes = ordered(side, source, whole)
        positions = pieces.positions[own[group]], other[group]
        step = both.match(*nodes, Alignment(*positions[:: -1 if side else 1]))
        # If it agrees in another place, the movement itself is wrong.
        if not (step.agrees or ((best := both.aligned(*nodes)) and both.is_same(best))):
            yield step


def _past_an_op(both: Both, match: Match) -> Iterator[Match]:
    """Where one program has an op more than the other, looks at what is before it."""
    for side in (0, 1):
        values, other = both.sides[side], match.nodes[1 - side]
        for core in map(values.core, match.nodes[side].operands):
            is_like = values.likeness(core) == both.sides[1 - side].likeness(other) != 0
            if is_like and (step := both.aligned(*ordered(side, core, other))) and not step.agrees:
                yield step


def is_computed_wrongly(both: Both, step: Match) -> bool:
    """Whether a difference can lie in how a value is made, and not in the choice of an operand."""
    first, second = step.nodes
    if first.is_given:
        return False
    # Two slices may be two parts of one split, of which the wrong one was taken.
    is_moved = both.sides[0].moves(first) and not first.opcode == second.opcode == "slice"
    if first.is_constant or step.agrees or is_moved:
        return True
    if (equal := both.equal_of(first, 0)) and equal.nodes == step.nodes:
        return True  # It has the right elements, in the wrong places.
    if not _elsewhere(both, step, 0):
        return True
    if both.are_alike(step) and both.sides[0].is_repeated(first):
        return True
    return not (second.is_given or _elsewhere(both, step, 1)) and goes_on(both, step) is not None


def _elsewhere(both: Both, match: Match, side: int) -> Match | None:
    """Where the other program has this side's value, which is not where the match has it."""
    value = match.nodes[side].value
    if value.dtype == bool or (value.size > 1 and (value == value.flat[0]).all()):
        return None  # Such values repeat by chance.
    equal = both.equal_of(match.nodes[side], side)
    # A loop that changes its state slowly comes near many of the other loop's values.
    return None if equal and equal.distance > _NEGLIGIBLE and both.are_alike(match) else equal


def are_both_taken(both: Both, match: Match) -> bool:
    """Whether each of two values agrees with another value of the other program."""
    equals = (_elsewhere(both, match, side) for side in (0, 1))
    return all(equal and equal.nodes != match.nodes for equal in equals)


def goes_on(both: Both, match: Match) -> int | None:
    """The side that had the other's value already, and went on to change it."""
    for side in (1, 0):
        stopped, node = match.nodes[1 - side], match.nodes[side]
        if stopped.is_constant or both.sides[1 - side].moves(stopped):
            continue
        if not (equal := _elsewhere(both, match, 1 - side)):
            continue
        if both.are_alike(match) and both.sides[1 - side].is_repeated(stopped):
            continue  # It did not stop: it took the same step again, from a stale operand.
        earlier = equal.nodes[side]
        is_done = _elsewhere(both, match, side) is None and earlier is not node
        if is_done and earlier in ancestors([node], earlier.depth):
            return side
    return None


def across_devices(both: Both, match: Match) -> tuple[int, str] | None:
    """The side whose devices' "sum" or "mean" is the other side's value, and which of those."""
    for side in (0, 1):
        node, other = match.nodes[side], match.elements[1 - side]
        peers = both.sides[side].graph.peers(node)
        own = [
            numbers(peer.value, match.alignment[side])
            for peer in peers
            if peer.value.shape == node.value.shape
        ]
        if all(np.array_equal(own[0], values) for values in own[1:]):
            continue
        with np.errstate(all="ignore"):
            total = np.sum(own, axis=0)
        for word, combined in (("sum", total), ("mean", total / len(own))):
            if distance(combined, other) <= min(max(4 * match.limit, 1e-6), match.distance / 4):
                return side, word
    return None
