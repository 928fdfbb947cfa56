"""Says how the two values of a match differ, and what is known of why."""

from collections.abc import Iterator, Sequence

import numpy as np

from hlo_lab.backends.reference.places import own_place
from hlo_lab.ir.wording import file_and_line, listing
from hlo_lab.module import Module
from hlo_lab.tools.locate.programs.alignment import factor
from hlo_lab.tools.locate.programs.graph import Node
from hlo_lab.tools.locate.programs.result import Spot
from hlo_lab.tools.locate.programs.search import Search
from hlo_lab.tools.locate.programs.steps import (
    across_devices,
    are_identical_ops,
    goes_on,
    operand_matches,
)
from hlo_lab.tools.locate.programs.values import Match, Values
from hlo_lab.tools.locate.result import Caller


def spot_of(values: Values, node: Node) -> Spot:
    """A value's place in the user's own module."""
    module = values.graph.module

    def label(*place: object) -> str:
        owner, instruction = own_place(module, place)  # type: ignore[arg-type]
        return module.label(owner, instruction.name)

    origin = values.origin(node)
    within = tuple(Caller(label(*call.place), call.iteration) for call in node.calls)
    name = label(node.owner, node.instruction)
    return Spot(Module(module), name, origin.source, within, origin.is_backward)


def sentences(search: Search, match: Match, names: Sequence[str]) -> Iterator[str]:
    """`names` has that of the measured program first."""
    both = search.both
    yield _worst_element(match, names)
    if name := both.sides[0].name_of(match.nodes[0]) or both.sides[1].name_of(match.nodes[1]):
        yield f"Its checkpoint_name is {name!r}."
    if spread := across_devices(both, match):
        sharded, word = spread
        cure = "psum" if word == "sum" else "pmean"
        yield (
            f"The {word} of this value over the devices of {names[sharded]} is that of "
            f"{names[1 - sharded]}: an all-reduce, such as {cure}, seems to be missing."
        )
        return
    ratio = factor(*match.elements, min(max(4 * match.limit, 1e-6), match.distance / 10))
    if ratio is not None:
        yield f"Every element is {ratio:.6g} times as large in {names[0]} as in {names[1]}."
    if (side := goes_on(both, match)) is not None:
        equal = both.equal_of(match.nodes[1 - side], 1 - side)
        assert equal
        yield (
            f"{names[side]} has the value of {names[1 - side]} earlier, at "
            f"{spot_of(both.sides[side], equal.nodes[side])}, and then changes it."
        )
    elif match.nodes[0].opcode == match.nodes[1].opcode:
        yield from _operands(search, match, names)
        if len(search.since_agreement(match.nodes[0], 0)) == 1:
            return
    yield from _lines_between(search, match, names)


@np.errstate(all="ignore")
def _worst_element(match: Match, names: Sequence[str]) -> str:
    a, b = match.elements
    is_same = (a == b) | (np.isnan(a) & np.isnan(b))
    worst = int(np.argmax(np.where(is_same, 0.0, np.nan_to_num(np.abs(a - b), nan=np.inf))))
    shape = match.nodes[0].value.shape
    position = [int(x) for x in np.unravel_index(match.positions(0)[worst], shape)]
    element = f"Element {position}" if position else "It"
    device = f", on device {match.nodes[0].device}," if match.nodes[0].device else ""
    return f"{element}{device} is {a[worst]:.9g} in {names[0]} and {b[worst]:.9g} in {names[1]}."


def _operands(search: Search, match: Match, names: Sequence[str]) -> Iterator[str]:
    entries = operand_matches(search.both, match)
    differing = [(a, b) for a, b, step in entries if not (step and step.agrees)]
    if entries and not differing:
        if not are_identical_ops(*match.nodes):
            yield "Its operands agree, so the programs do different things with them here."
        elif search.both.is_exact:
            yield "Its operands agree as far as their rounding lets one tell."
        else:
            yield "Its operands are still close."
    for a, b in differing if len(differing) == 1 else ():
        ours, theirs = map(_operand, search.both.sides, (a, b))
        yield f"One operand differs: it is {ours} in {names[0]}, and {theirs} in {names[1]}."


def _operand(values: Values, node: Node) -> str:
    if node.is_constant and node.value.size == 1 and node.value.dtype.kind != "c":
        return f"the constant {float(node.value.reshape(-1)[0]):.7g}"
    return str(spot_of(values, node))


def _lines_between(search: Search, match: Match, names: Sequence[str]) -> Iterator[str]:
    """Where the programs are written differently, the cause may be in any op since they agreed."""
    parts = []
    for side, (values, node) in enumerate(zip(search.both.sides, match.nodes, strict=True)):
        between = (x for x in search.since_agreement(node, side) if not values.moves(x))
        distinct = {id(x.instruction): x for x in between if not x.is_given}.values()
        lines = {values.origin(x).source for x in distinct} - {values.origin(node).source}
        if places := [file_and_line(line) for line in sorted(filter(None, lines))]:
            parts.append(f"{listing(places, 6)} in {names[side]}")
    if parts:
        yield (
            "No value between the last ones that agree and this one could be paired, so the cause "
            f"may also be at {', or '.join(parts)}."
        )
