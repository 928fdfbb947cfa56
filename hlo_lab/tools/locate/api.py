"""`hl.locate`: the instruction that creates a difference, and what becomes of its error."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from hlo_lab.backends.saved_runs import DISTURBED
from hlo_lab.ir.deadlines import GRACE_SECONDS, Deadline
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Module as IrModule
from hlo_lab.ir.wording import count, listing
from hlo_lab.module import Module
from hlo_lab.ops import traits
from hlo_lab.report.progress import progress
from hlo_lab.tools.compare.result import Comparison
from hlo_lab.tools.locate import onward
from hlo_lab.tools.locate.budget import DEFAULT_BUDGET, Ending, require_budget, spend
from hlo_lab.tools.locate.cases import Case, Values
from hlo_lab.tools.locate.descent import Descent, descend
from hlo_lab.tools.locate.pair import Pair, disagreeing
from hlo_lab.tools.locate.programs.api import locate_in_programs
from hlo_lab.tools.locate.result import Caller, Location
from hlo_lab.tools.locate.symptom import Reading, Symptom, reading
from hlo_lab.tools.locate.windows import Window, neighbourhood, smallest_window, window_of
from hlo_lab.transforms.driver import users_own
from hlo_lab.transforms.inliner import CallSite, Origin

_NEAR = 4
_REGION_ENDS = ("xla.sdy.LocalToGlobalShape", "SPMDShardToFullShape")


def locate(comparison: Comparison, *, budget: float | None = DEFAULT_BUDGET) -> Location:
    """Finds where one backend first differs from another, inside loops, calls and fusions too.

    The result has `.instruction`, which creates the difference; `.amplifier`, which makes it
    large or a NaN, or None; `.within`, `.together_with` and `.compiles`. Of several backends, the
    first is set against the one with the worst verdict. In a mismatch, only what is beyond the
    noise is followed.

    Of two programs, it finds the first value that they have in common and that differs: `.first`
    has its place in each, and `.agreeing` the last values that agree.

    Args:
        budget: Seconds from this call, or None for no limit. When they run out or you interrupt
            the call, `.ending` says so, and `.suspects` has the instructions that are left.

    Raises:
        HloLabError: The backends agree, one of them failed, or a saved run lacks the values.
    """
    require_comparison(comparison, "locate")
    require_budget(budget)
    if comparison.has_two_programs:
        return locate_in_programs(comparison, budget)
    deadline, pairs, found = Deadline(budget, is_budget=True), list[Pair](), list[Location]()

    def start() -> None:
        if known := _unspecified(comparison):
            found.append(known)
        else:
            pairs.append(Pair(comparison, step))

    with progress("locate", unit="compile") as step:
        # However small the budget, a small comparison with nothing to follow is refused.
        lenient = Deadline(deadline.left + GRACE_SECONDS, is_budget=True)
        ending = spend(lenient, start)
        if ending != "finished":
            return _unsearched(comparison, ending)
        if found:
            return found[0]
        (pair,) = pairs
        ending = spend(deadline, lambda: found.append(location_of(pair, find_fault(pair))))
    return found[0] if found else location_so_far(pair, ending)


def require_comparison(given: object, verb: str) -> None:
    """Raises unless a verb's argument is the result of `hl.compare`."""
    if not isinstance(given, Comparison):
        raise HloLabError(
            f"{verb} takes the result of hl.compare, not a {type(given).__name__}: "
            f"hl.{verb}(hl.compare(module, inputs))."
        )


@dataclass
class Fault:
    """What the search found.

    It is in the names of `case`, which is the module with the loops and calls around them opened.
    """

    case: Case
    creator: str
    own: Reading
    amplifier: Origin | None = None
    visible: Origin | None = None
    """The first later value that its error alone takes beyond the tolerance."""
    window: Window | None = None
    readings: dict[Origin, Reading] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def step_of(self, origin: Origin | None) -> str | None:
        """An instruction's name in `case`, if it is there."""
        steps = (x for x in self.case.by_name if self.case.origins.get(x) == origin)
        return next(steps, None) if origin else None

    def add_candidates(self, names: Sequence[str], why: str) -> None:
        """Notes the earlier instructions that could not be ruled out, if there are any."""
        if names:
            others = count(len(names), "earlier instruction")
            self.notes.append(f"The cause may also be in {others}: {listing(names, 5)}. {why}.")


def find_fault(pair: Pair) -> Fault:
    """Finds the instruction that creates the difference between two backends."""
    descent = descend(pair, pair.case, pair.symptom)
    pair.narrow(descent.case, [*descent.difference.undecided, descent.difference.step])
    pair.is_settled = True
    found = _examined(pair, descent)
    return _larger(pair, found) or found


def _examined(pair: Pair, descent: Descent) -> Fault:
    case, difference = descent.case, descent.difference
    first, second = (values[difference.step] for values in difference.values)
    own = reading(first, second, pair.tolerance)
    found = Fault(case, difference.step, own, notes=descent.notes)
    for search in descent.searches:
        found.notes += search.notes
        found.readings |= _by_origin(search.stretch.case, _readings(pair, *search.exposed))
    if any(search.is_hidden for search in descent.searches):
        found.notes.append(
            "Exposing every value changed the difference, so cuts were searched. The errors "
            "after the instruction are those that follow from its result."
        )
    with contextlib.suppress(HloLabError):
        if later := onward.follow(pair, case, difference.step, difference.values):
            found.amplifier, found.visible = later.amplifier, later.visible
            is_new = descent.searches[-1].used_cuts
            found.readings = (
                found.readings | later.readings if is_new else later.readings | found.readings
            )
    if pair.is_live and (caller := _manual_call(case, difference.step, difference.undecided)):
        found.creator = caller
        found.notes.append("It is the body of a shard_map, which runs only as a whole.")
    elif pair.is_live:
        known = difference.before[0]
        enough = case.steps(found.creator, descent.searches[-1].stretch.given[0])
        found.window = smallest_window(pair, case, found.creator, own, known, enough)
        found.add_candidates(difference.undecided, "No cut between them would run")
    else:
        _allow_for_saved(pair, descent, found)
    return found


def _manual_call(case: Case, step: str, undecided: Sequence[str]) -> str | None:
    """No cut runs between the markers of a manual region, so the search ends on the last one."""
    if case.by_name[step].custom_call_target not in _REGION_ENDS:
        return None
    return next((x for x in reversed(undecided) if case.by_name[x].opcode in traits.CALLS), None)


def _larger(pair: Pair, found: Fault) -> Fault | None:
    """Where harmless rounding is enough to spoil the outputs, a real fault may still follow it."""
    if found.own.size > 1 or pair.symptom.is_beyond_noise or not pair.is_live:
        return None
    for case, name in _suspects(pair, found):
        near = neighbourhood(case, name, _NEAR)
        creator = found.case.origins[found.creator]
        members = [step for step in near if case.origins.get(step) != creator]
        window = window_of(pair, case, members, {}) if name in members else None
        if not window or window.reading.size <= pair.symptom.bar:
            continue
        with contextlib.suppress(HloLabError):
            symptom = Symptom.between(*pair.both(window.case), pair.tolerance)
            other = _examined(pair, descend(pair, window.case, symptom))
            if (
                other.own.size > 1
                or other.own.error.ulps > onward.AMPLIFYING * found.own.error.ulps
            ):
                other.readings = found.readings | other.readings
                other.notes.append(f"Rounding from {creator.name} on spoils the outputs too.")
                return other
    return None


def _suspects(pair: Pair, found: Fault) -> Iterator[tuple[Case, str]]:
    """The first instruction that is far out, if that reaches the outputs; then the amplifier."""
    with contextlib.suppress(HloLabError):
        direct = descend(pair, pair.case, replace(pair.symptom, is_direct=True))
        if onward.alone(pair, direct.case, direct.difference.values, direct.difference.step):
            yield direct.case, direct.difference.step
    if name := found.step_of(found.amplifier):
        yield found.case, name


def _allow_for_saved(pair: Pair, descent: Descent, found: Fault) -> None:
    """A saved run has only some values, all of the entry, and none that is a tuple."""
    search, case = descent.searches[-1], found.case
    saved = [n for n in (0, 1) if not pair.backends[n].is_live]
    known = set.intersection(*(set(search.exposed[n]) for n in saved))
    is_disturbed = any(DISTURBED in pair.runs[n].notes for n in saved)
    stops = known - {found.creator}
    candidates = [
        step.name
        for step in case.feeding([found.creator], stops)
        if step.name not in stops | case.fixed and step.opcode not in traits.TUPLE_PLUMBING
    ]
    last, bar = search.stretch.cuts[-1], search.symptom.bar
    if not candidates or (is_disturbed and search.size(search.values_at(last)) <= bar):
        raise HloLabError(
            "The saved intermediate values do not have the difference that the saved outputs "
            "have: exposing them changed what XLA fused. Save fewer of them, with "
            "values=[names], or run hl.locate on that machine, where it can search over cuts."
        )
    found.creator = candidates[-1]
    found.add_candidates(candidates[:-1], "The saved run has no value between them")
    if case.by_name[found.creator].calls:
        found.notes.append("A saved run has no values from inside it.")


def _readings(pair: Pair, first: Values, second: Values) -> dict[str, Reading]:
    return {name: pair.reading(first[name], second[name]) for name in first if name in second}


def _by_origin(case: Case, readings: Mapping[str, Reading]) -> dict[Origin, Reading]:
    return {case.origins[name]: seen for name, seen in readings.items() if name in case.origins}


def location_of(pair: Pair, fault: Fault) -> Location:
    """A fault in the names of the user's own module."""
    module, origins, label = pair.module, fault.case.origins, partial(_label, pair.module)
    errors: dict[str, Reading] = {}
    for origin, seen in fault.readings.items():
        for name in (label(origin), *map(label, origin.within)):
            errors[name] = max(errors.get(name, seen), seen, key=lambda reading: reading.size)
    origin = origins[fault.creator]
    errors[label(origin)] = fault.own
    others = fault.window.members[:-1] if fault.window else ()
    together = dict.fromkeys(label(origins[step]) for step in others if step in origins)
    return Location(
        module=Module(module),
        backends=(pair.sides[0].name, pair.sides[1].name),
        instruction=label(origin),
        within=tuple(Caller(label(site), site.iteration) for site in origin.within),
        together_with=tuple(together) if fault.window else None,
        amplifier=label(fault.amplifier) if fault.amplifier else None,
        errors=errors,
        compiles=pair.compiles,
        notes=tuple(fault.notes),
        verdict=None if pair.tolerance.is_given else pair.verdict,
    )


def location_so_far(pair: Pair, ending: Ending) -> Location:
    """The instructions that a search had not ruled out when it was stopped."""
    (case, steps), label = pair.so_far, partial(_label, pair.module)
    origins = [case.origins[step] for step in steps if step in case.origins]
    *_, last = origins or [Origin(pair.module.entry_name, pair.module.entry.root_name)]
    return Location(
        Module(pair.module),
        (pair.sides[0].name, pair.sides[1].name),
        label(last),
        tuple(Caller(label(site), site.iteration) for site in last.within),
        compiles=pair.compiles,
        ending=ending,
        suspects=tuple(dict.fromkeys(map(label, origins or [last]))),
    )


def _unspecified(comparison: Comparison) -> Location | None:
    """The op with no single answer, if that is the worst difference. The verdict has found it."""
    (baseline, side), module = disagreeing(comparison), comparison.ir_module
    causes = [x for x in comparison.unspecified if x.instruction and x.instruction in module]
    if comparison.verdict_of(side) != "unspecified" or not causes:
        return None
    return Location(
        comparison.module,
        (baseline.name, side.name),
        str(causes[0].instruction),
        notes=tuple(f"{x.message.rstrip('.')}. {x.advice}".rstrip() for x in causes),
        verdict="unspecified",
    )


def _unsearched(comparison: Comparison, ending: Ending) -> Location:
    """The time ran out while the comparison was judged, so the whole entry is left."""
    module, baseline = comparison.ir_module, comparison.baseline
    others = " or ".join(side.name for side in comparison.sides if side is not baseline)
    steps = [x.name for x in module.entry.instructions if x.opcode != "parameter"]
    names = tuple(module.label(module.entry, x) for x in steps or [module.entry.root_name])
    return Location(
        comparison.module, (baseline.name, others), names[-1], ending=ending, suspects=names
    )


def _label(module: IrModule, place: Origin | CallSite) -> str:
    own = users_own(module, f"{place.computation}/{place.name}") or users_own(module, place.name)
    return module.label(own[0], own[1].name) if own else place.name
