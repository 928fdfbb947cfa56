"""What two programs share beside their inputs: invented constants, and the answers of callbacks."""

from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from hlo_lab.backends.arguments import Elided, elided_in
from hlo_lab.backends.callbacks import Callback, are_close, sites_of
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.traversal import without_dead_computations
from hlo_lab.ir.wording import listing
from hlo_lab.tools.compare.programs.program import Program
from hlo_lab.values.dtypes import Array

_Calls = deque[tuple[Sequence[Array], Sequence[Any]]]


def share_constants(source: Program, against: Program) -> None:
    """Binds the elided constants of both. One that is invented gets the same value in each."""
    constants = source.options.constants
    ours, theirs = _elided(source), _elided(against)
    if isinstance(constants, Mapping):
        taken = [_own(program, constants) for program in (source, against)]
        if unknown := [str(x) for x in constants if x not in taken[0] and x not in taken[1]]:
            choices = listing(list(dict.fromkeys(x.label for x in (*ours, *theirs)))) or "none"
            raise HloLabError(
                f"{listing(unknown)} is no elided constant of either program. They have: {choices}."
            )
        for program, given in zip((source, against), taken, strict=True):
            program.options = replace(program.options, constants=given).bound_to(program.module)
        return
    against.options = against.options.bound_to(against.module)
    if constants is None:
        return
    invented = against.options.bound_constants or {}
    by_shape = [_by_shape(elided) for elided in (ours, theirs)]
    values = {}
    for shape in {**by_shape[0], **by_shape[1]}:
        own, other = (found.get(shape, []) for found in by_shape)
        if len(own) != len(other):
            raise HloLabError(
                f"Constants cannot be invented alike for both: {source.name} has {len(own)} elided "
                f"of {shape}, and {against.name} has {len(other)}. Give them by name, with "
                f'constants={{"{(own or other)[0].label}": value}}.'
            )
        if {x.label for x in own} == {x.label for x in other}:
            own, other = (sorted(found, key=lambda x: x.label) for found in (own, other))
        for first, second in zip(own, other, strict=True):
            values[first.label] = invented[second.computation.name, second.instruction.name]
    bound = replace(source.options, constants=values).bound_to(source.module)
    source.options = replace(bound, notes=against.options.notes)


def _elided(program: Program) -> list[Elided]:
    return elided_in(program.module, without_dead_computations(program.module))


def _own(program: Program, constants: Mapping[str, object]) -> dict[str, object]:
    module = program.module
    return {
        name: value
        for name, value in constants.items()
        if isinstance(name, str) and name in module and module[name].is_elided
    }


def _by_shape(elided: Sequence[Elided]) -> dict[str, list[Elided]]:
    found = defaultdict(list)
    for constant in elided:
        found[constant.instruction.shape.text(layout=False)].append(constant)
    return found


def share_callbacks(source: Program, against: Program) -> None:
    """Lets `source` reuse what a function with an effect returned to `against`, which runs first.

    Such a function may count or read a file, so a second call would give other values.
    """
    ours, theirs = _effects(source), _effects(against)
    calls: dict[object, _Calls] = {key: deque() for key in ours.values() if key in theirs.values()}
    for program, keys, wrapper in ((against, theirs, _recorded), (source, ours, _reused)):
        callbacks = list(program.module.callbacks)
        for index, key in keys.items():
            if key in calls:
                old = callbacks[index]
                assert isinstance(old, Callback)
                callbacks[index] = Callback(partial(wrapper, old, calls[key]), old.is_needed)
                program.module = replace(program.module, callbacks=tuple(callbacks))


def _effects(program: Program) -> dict[int, object]:
    """By its index, what tells each callback with an effect and a result from any other."""
    found: dict[int, object] = {}
    callbacks = dict(enumerate(program.module.callbacks))
    for _, _, op in sites_of(program.module):
        if op.index is not None and op.is_effect and op.results:
            callback = callbacks.get(op.index)
            if isinstance(callback, Callback) and (origin := callback.origin) is not None:
                # Each look-up of a method makes a new object.
                identity = (
                    id(getattr(origin, "__func__", origin)),
                    id(getattr(origin, "__self__", 0)),
                )
                found[op.index] = identity, *(shape.text(layout=False) for shape in op.results)
    return found


def _recorded(function: Callable[..., Any], calls: _Calls, *arrays: Array) -> Any:
    results = function(*arrays)
    calls.append((arrays, results))
    return results


def _reused(function: Callable[..., Any], calls: _Calls, *arrays: Array) -> Any:
    for number, (operands, results) in enumerate(calls):
        if are_close(operands, arrays):
            del calls[number]
            return results
    return function(*arrays)
