"""Runs two programs on the reference, searches their values, and makes a `Location`."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from hlo_lab.backends.noise.widening import WidePlanner
from hlo_lab.backends.protocol import ReferenceBackend
from hlo_lab.backends.reference.run import Prepared
from hlo_lab.backends.reference.settings import Reference
from hlo_lab.ir.deadlines import Deadline
from hlo_lab.ir.errors import BackendError, HloLabError
from hlo_lab.module import Module
from hlo_lab.report.progress import progress
from hlo_lab.tools.compare.result import Comparison
from hlo_lab.tools.compare.verdict import Cell, Side
from hlo_lab.tools.locate.budget import Ending, spend
from hlo_lab.tools.locate.programs.alignment import Alignment, distance, numbers
from hlo_lab.tools.locate.programs.graph import Graph
from hlo_lab.tools.locate.programs.result import LocationInPrograms, Spot
from hlo_lab.tools.locate.programs.search import Search
from hlo_lab.tools.locate.programs.steps import goes_on
from hlo_lab.tools.locate.programs.values import Both, Match, Values
from hlo_lab.tools.locate.programs.wording import sentences, spot_of
from hlo_lab.tools.locate.result import Location
from hlo_lab.tools.locate.symptom import Reading
from hlo_lab.values.tolerance import Tolerance, measure

_MOST_OUTPUTS = 256
_MOST_AGREEING = 4
_MOST_OTHERS = 2
_SHOWN = 0.1
"""A run shows the difference if its outputs are at least this share as far apart."""
_IN_FLOAT64 = "Both programs ran on the reference in float64, so that rounding does not count."
_BY_PRECISION = (
    "In float64 the outputs do not have this difference, so it is one of precision. This is where "
    "it becomes large."
)


def locate_in_programs(comparison: Comparison, budget: float | None) -> Location:
    """Finds the first value that two programs have in common and that differs."""
    against, source = comparison.sides
    if failed := next((side for side in comparison.sides if side.failure), None):
        raise HloLabError(f"{failed.name} failed, so it has no values to search: {failed.failure}")
    searches, found = list[Search](), list[Location]()

    def work() -> None:
        if comparison.equal:
            raise HloLabError(
                f"{source.name} agrees with {against.name}: there is nothing to locate."
            )
        with progress("locate") as step:
            searches.append(_search_of(comparison))
            step()
            searches[0].run()
            found.append(_location(comparison, searches[0]))

    ending = spend(Deadline(budget, is_budget=True), work)
    return found[0] if found else _so_far(comparison, next(iter(searches), None), ending)


def _search_of(comparison: Comparison) -> Search:
    """A search in float64, unless the difference shows only in the programs' own types."""
    sides = comparison.sides[::-1]
    cells = [cell for cell in comparison.cells if cell.verdict == comparison.verdict]
    cells = [cell for cell in cells if not cell.error.incomparable][:_MOST_OUTPUTS]
    if not cells:
        reason = next(cell for cell in comparison.cells if cell.error.incomparable)
        raise HloLabError(
            f"The real sizes of {reason.name} differ, so there are no values to pair: "
            f"{reason.error.incomparable}. hl.trace shows the sizes in each program."
        )
    exact, declared = zip(*map(_graphs, sides), strict=True)
    both = Both(Values(exact[0], declared[0], None), Values(exact[1], declared[1], None))
    if outputs := _shown(both, cells):
        return Search(both, outputs)
    bar = _SHOWN * max(map(_observed, cells))
    both = Both(Values(declared[0], exact[0], bar), Values(declared[1], exact[1], bar))
    if outputs := _shown(both, cells):
        return Search(both, outputs)
    raise HloLabError(_only_on_backends(comparison, cells, declared))


def _graphs(side: Side) -> tuple[Graph, Graph]:
    """A program's values in float64, and in its own types."""
    assert side.run
    on = side.backend.reference if isinstance(side.backend, ReferenceBackend) else Reference()
    if len(side.run.per_device) > 1:
        on = replace(on, devices=len(side.run.per_device))
    try:
        deadline = Deadline(side.options.timeout)
        prepared = Prepared(side.module, side.run.inputs, on, side.options, deadline)
        planner = WidePlanner(prepared.module)
        return Graph(prepared, planner, is_exact=True), Graph(prepared, planner, is_exact=False)
    except BackendError as error:
        error.args = (f"locate needs the values of {side.name} from the reference. {error}",)
        raise


def _observed(cell: Cell) -> float:
    return distance(*map(numbers, cell.arrays[::-1]))


def _shown(both: Both, cells: Sequence[Cell]) -> list[Match]:
    """The outputs that are about as far apart in these values as they were in the comparison."""
    found = []
    for cell in cells:
        first, second = (
            side.graph.outputs[cell.device % len(side.graph.outputs)][cell.output]
            for side in both.sides
        )
        if first and second and first.value.shape == second.value.shape:
            match = both.match(first, second, Alignment())
            is_rounding = cell.verdict == "rounding" and both.is_exact
            if match.distance > _SHOWN * _observed(cell) and not is_rounding:
                found.append(match)
    return sorted(found, key=lambda match: -match.distance)


def _only_on_backends(
    comparison: Comparison, cells: Sequence[Cell], graphs: Sequence[Graph]
) -> str:
    cell = max(cells, key=_observed)

    def departure(number: int) -> float:
        outputs, ran = graphs[number].outputs, cell.arrays[1 - number]
        node = outputs[cell.device % len(outputs)][cell.output]
        is_alike = node and node.value.shape == ran.shape
        return distance(numbers(ran), numbers(node.value)) if node and is_alike else np.inf

    side = comparison.sides[1 - max((0, 1), key=departure)]
    return (
        f"On the reference the two programs agree, so the difference is in the run of {side.name}. "
        "Give that program alone to hl.compare, with its backend, and the result to hl.locate."
    )


def _location(comparison: Comparison, search: Search) -> Location:
    against, source = (side.name for side in comparison.sides)
    match, sides = search.best, search.both.sides
    notes = [_IN_FLOAT64 if search.both.is_exact else _BY_PRECISION]
    own = {values.origin(node).source for values, node in zip(sides, match.nodes, strict=True)}
    for other in islice(search.causes(), 1, 1 + _MOST_OTHERS):
        if (spot := spot_of(sides[0], other.nodes[0])).source not in own and search.is_new(other):
            own.add(spot.source)
            notes.append(f"Another difference arises at {spot}.")
    return replace(
        _at(comparison, search),
        amplifier=_amplifier(comparison) if comparison.verdict == "rounding" else None,
        errors=_errors(search, comparison.tolerance),
        agreeing=tuple(_spots(search, last) for last in _last_agreeing(search)),
        has_common_value=search.has_common_value(),
        notes=tuple(notes),
        _sentences=tuple(sentences(search, match, (source, against))),
    )


def _amplifier(comparison: Comparison) -> str | None:
    """The op that the verdict holds to amplify the rounding, if it is in the measured program."""
    found, module = comparison.amplifier, comparison.ir_module
    if found and found.instruction and found.instruction in module:
        return found.instruction if found.file == module.document.name else None
    return None


def _spots(search: Search, match: Match) -> tuple[Spot, Spot]:
    ours, theirs = map(spot_of, search.both.sides, match.nodes)
    return ours, theirs


def _at(comparison: Comparison, search: Search) -> LocationInPrograms:
    return _located(comparison, _spots(search, search.best))


def _located(comparison: Comparison, first: tuple[Spot, Spot]) -> LocationInPrograms:
    return LocationInPrograms(
        module=comparison.module,
        backends=(comparison.sides[0].name, comparison.sides[1].name),
        instruction=first[0].instruction,
        within=first[0].within,
        first=first,
    )


def _so_far(comparison: Comparison, search: Search | None, ending: Ending) -> Location:
    """The earliest difference that a search had come to, or else the programs' results."""

    def result_of(side: Side) -> Spot:
        module, entry = side.module, side.module.entry
        name = module.label(entry, entry.root_name)
        return Spot(Module(module), name, module.source_of(entry, entry.root))

    against, source = comparison.sides
    first = _spots(search, search.best) if search else (result_of(source), result_of(against))
    return replace(_located(comparison, first), ending=ending, suspects=(first[0].instruction,))


def _last_agreeing(search: Search) -> list[Match]:
    """The agreeing values that lead to the first difference. Inputs only if there are no others."""
    both, best = search.both, search.best
    if (side := goes_on(both, best)) is not None:
        return list(filter(None, [both.equal_of(best.nodes[1 - side], 1 - side)]))
    latest = search.last_agreeing(best.nodes[0], 0)
    distinct = {id(match.nodes[0].instruction): match for match in latest}.values()
    computed = [match for match in distinct if not match.nodes[0].is_given]
    return (computed or list(distinct))[:_MOST_AGREEING]


def _errors(search: Search, tolerance: Tolerance) -> dict[str, Reading]:
    """For each instruction of the measured program that was paired, its largest difference."""
    matches = [*search.agreeing.values(), *_last_agreeing(search), *search.matches.values()]
    matches.sort(key=lambda match: (match is search.best, match.distance))
    errors = {}
    for match in {id(x.nodes[0].instruction): x for x in matches}.values():
        actual, expected = match.elements
        if match.alignment.first is None:
            shape = match.nodes[0].value.shape
            actual, expected = actual.reshape(shape), expected.reshape(shape)
        own = Tolerance(match.limit, 0) if not tolerance.is_given else tolerance
        size = match.distance / match.limit if match.limit else np.inf if match.distance else 0.0
        name = spot_of(search.both.sides[0], match.nodes[0]).instruction
        errors[name] = Reading(measure(expected, actual, own), size)
    return errors
