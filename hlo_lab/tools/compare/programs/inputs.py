"""Gives two programs the same inputs, though their parameters may differ in order and in type."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hlo_lab.backends.arguments import resolve_arguments
from hlo_lab.ir.cloning import FreshNames, clone_module, fresh_names
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.shapes import ArrayShape, Shape, TupleShape, compatible, kind_of
from hlo_lab.ir.wording import count, listing
from hlo_lab.ops.numerics import converted
from hlo_lab.tools.compare.programs.program import Program, are_alike, is_narrower, is_token
from hlo_lab.transforms.driver import Emitter
from hlo_lab.values.convert import leaves_of, map_inputs
from hlo_lab.values.dtypes import dtype_of
from hlo_lab.values.tolerance import are_identical

_NUMBER = re.compile(r"\.\d+$")
_ADVICE = "Give both as functions, with args=."


class _Slot(NamedTuple):
    """A parameter that takes data."""

    number: int
    name: str
    path: str | None
    shape: Shape

    def __str__(self) -> str:
        return f"{self.path or self.name} ({self.shape.text(layout=False)})"


def share_inputs(source: Program, against: Program, given: object) -> list[str]:
    """Fills in the inputs that either program lacks, and returns notes on where they are from."""
    notes: list[str] = []
    for program in (source, against):
        if program.inputs is not None:
            program.inputs = program.checked(program.inputs)
    if source.inputs is None and against.inputs is None:
        if given is None:
            notes += _generate(source, against)
        else:
            _take(source, against, given)
    for taker, giver in ((source, against), (against, source)):
        if taker.inputs is None:
            _hand_over(giver, taker)
    notes += _unequal(source, against)
    for narrow, wide in ((source, against), (against, source)):
        notes += _round_inside(narrow, wide)
    return notes


def _take(source: Program, against: Program, given: object) -> None:
    """The inputs are for `source`, unless they fit only the other."""
    try:
        source.inputs = source.checked(given)
    except HloLabError as misfit:
        try:
            against.inputs = against.checked(given)
        except HloLabError:
            raise misfit from None


def _slots(program: Program, *, with_weights: bool = False) -> list[_Slot]:
    parameters = zip(program.ready.entry.parameters, program.module.input_paths, strict=True)
    return [
        _Slot(number, parameter.name, path, parameter.shape)
        for number, (parameter, path) in enumerate(parameters)
        if not is_token(parameter.shape) and (with_weights or number not in program.weights)
    ]


def _pairs(ours: Program, theirs: Program) -> list[tuple[_Slot, _Slot]]:
    """The parameters that stand for the same argument. Raises if that cannot be told."""
    own, other = _slots(ours), _slots(theirs)
    renamed = _same_places(ours, theirs)
    by_path = {slot.path: slot for slot in _slots(theirs, with_weights=True) if slot.path}
    paths = [renamed.get(slot.path or "", slot.path) for slot in own]
    pairs = [
        (slot, by_path[path]) for slot, path in zip(own, paths, strict=True) if path in by_path
    ]
    is_whole = len(pairs) == min(len(own), len(other))
    if not (renamed or is_whole):
        # With its own weights, a program may have the parameters of a dump of it.
        held = _slots(theirs, with_weights=True)
        other = held if len(held) == len(own) else other
        is_moved = any(own.index(a) != other.index(b) for a, b in pairs if b in other)
        if len(own) == len(other) and not is_moved:
            pairs = list(zip(own, other, strict=True))
        elif not (pairs := pairs or _by_stem(ours, own, theirs, other)):
            raise HloLabError(
                f"The parameters cannot be paired: {_takes(ours, own)}, but "
                f"{_takes(theirs, other)}. {_ADVICE}"
            )
    for first, second in pairs:
        if not are_alike(first.shape, second.shape):
            raise HloLabError(
                f"The programs take different inputs: {ours.name} has {first}, where "
                f"{theirs.name} has {second}."
            )
    return pairs


def _by_stem(
    ours: Program, own: Sequence[_Slot], theirs: Program, other: Sequence[_Slot]
) -> list[tuple[_Slot, _Slot]]:
    """In a dump without metadata, JAX's parameters are still named after its arguments."""
    first, second = ({_NUMBER.sub("", x.name): x for x in slots} for slots in (own, other))
    pairs = [(slot, second[stem]) for stem, slot in first.items() if stem in second]
    is_jax = all(program.module.name.startswith("jit_") for program in (ours, theirs))
    are_named = not any(stem.startswith("Arg_") for stem in first)
    return pairs if is_jax and are_named and len(pairs) == min(len(own), len(other)) else []


def _same_places(ours: Program, theirs: Program) -> Mapping[str, str]:
    """For each of our arguments, their path for the one in its place. The names may differ."""
    own, other = (getattr(x.binding, "argument_paths", ()) for x in (ours, theirs))
    return dict(zip(own, other, strict=True)) if len(own) == len(other) else {}


def _takes(program: Program, slots: Sequence[_Slot]) -> str:
    listed = f": {listing([str(slot) for slot in slots], 4)}" if slots else ""
    return f"{program.name} takes {count(len(slots), 'input')}{listed}"


def _hand_over(giver: Program, taker: Program) -> None:
    assert giver.inputs is not None
    values = dict(taker.weights)
    for own, other in _pairs(taker, giver):
        values[own.number] = _cast(giver.inputs[other.number], own.shape)
    if missing := [str(slot) for slot in _slots(taker) if slot.number not in values]:
        raise HloLabError(
            f"{taker.name} takes {listing(missing, 4)}, for which {giver.name} has no value. "
            f"{_ADVICE} For two modules, give a value for each parameter of {taker.name}."
        )
    numbers = range(len(taker.ready.entry.parameters))
    taker.inputs = taker.checked([values.get(number) for number in numbers])


@np.errstate(all="ignore")
def _cast(value: object, shape: Shape) -> Any:
    if not isinstance(shape, ArrayShape):
        return value
    if kind_of(shape.element_type) in ("signed", "unsigned"):
        # As Python numbers, those that the type cannot hold are refused.
        dtype = dtype_of(shape.element_type)
        return map_inputs(value, lambda x: x if x.dtype == dtype else x.tolist())
    return map_inputs(value, partial(converted, dtype=dtype_of(shape.element_type)))


def _generate(source: Program, against: Program) -> list[str]:
    """Generates inputs for a module that calls both programs, so that they suit the uses of both.

    Where the two types of a parameter differ, the value has the narrower, which both can hold.
    """
    slots = _slots(against)
    places = [{slot.number: place for place, slot in enumerate(slots)}, {}]
    pairs = _pairs(source, against)
    for own, other in pairs:
        if (place := places[0].get(other.number)) is not None:
            places[1][own.number] = place
            slots[place] = own if is_narrower(own.shape, other.shape) else other
    held = {own.number: other.number for own, other in pairs}
    for slot in _slots(source):
        if slot.number not in held:
            places[1][slot.number] = len(slots)
            slots.append(slot)
    joint = _calling_both((against, source), slots, places)
    generated = resolve_arguments(joint, joint, None, [], None, source.options.seed)
    for program, own_places in zip((against, source), places, strict=True):
        values = dict(program.weights)
        for slot in _slots(program):
            if slot.number in own_places:
                value = generated.inputs[own_places[slot.number]]
            else:
                value = against.weights[held[slot.number]]
            values[slot.number] = _cast(value, slot.shape)
        numbers = range(len(program.ready.entry.parameters))
        program.inputs = program.checked([values.get(number) for number in numbers])
    return generated.notes


def _calling_both(
    programs: Sequence[Program], slots: Sequence[_Slot], places: Sequence[Mapping[int, int]]
) -> Module:
    """`places` has, for each program, where each of its parameters is among the `slots`."""
    fresh = FreshNames(["both"])
    parameters = [
        Instruction(fresh(slot.name), "parameter", slot.shape, literal=str(number))
        for number, slot in enumerate(slots)
    ]
    emitter, definitions, calls = Emitter(fresh), list[Computation](), []
    for program, own_places in zip(programs, places, strict=True):
        renamed = {name: fresh(name) for name in program.ready.computations}
        module = clone_module(program.ready, callees=renamed)
        definitions += module.definitions
        operands = []
        for number, own in enumerate(module.entry.parameters):
            if number not in own_places:
                operands.append(emitter.emit(own, "constant", own.shape, literal="{...}"))
            elif compatible((shared := parameters[own_places[number]]).shape, own.shape):
                operands.append(shared.name)
            else:
                operands.append(emitter.emit(own, "convert", own.shape, shared.name))
        root = module.entry.root
        calls.append(emitter.emit(root, "call", root.shape, *operands, to_apply=module.entry_name))
    shapes = TupleShape(tuple(program.ready.entry.root.shape for program in programs))
    root = Instruction(fresh("results"), "tuple", shapes, tuple(calls))
    entry = Computation("both", (*parameters, *emitter.instructions, root), root.name)
    joint = Module(programs[0].name, (*definitions, entry), entry.name)
    paths = [""] * len(list(shapes.leaves()))
    return joint.with_signature([slot.path or "" for slot in slots], paths, None)


def _unequal(source: Program, against: Program) -> Iterator[str]:
    """Tells of parameters that have one path and two values, as two models' weights may."""
    assert source.inputs is not None
    assert against.inputs is not None
    renamed = _same_places(source, against)
    theirs = _slots(against, with_weights=True)
    # JAX numbers what a function closes over, so those paths name nothing.
    by_path = {x.path: x for x in theirs if x.path and not x.path.startswith("constants[")}
    unequal = [
        own.path or own.name
        for own in _slots(source, with_weights=True)
        if (other := by_path.get(renamed.get(own.path or "", own.path or "")))
        and are_alike(own.shape, other.shape)
        and not _is_cast(source.inputs[own.number], own.shape, against.inputs[other.number])
        and not _is_cast(against.inputs[other.number], other.shape, source.inputs[own.number])
    ]
    if unequal:
        yield f"The programs have different values for {listing(unequal, 4)}. Each used its own."


def _is_cast(value: object, shape: Shape, other: object) -> bool:
    """Whether `value`, which has this shape, is what converting `other` to its type gives."""
    own, theirs = list(leaves_of(value)), list(leaves_of(other))
    if isinstance(shape, ArrayShape):
        with np.errstate(all="ignore"):
            theirs = [converted(leaf, dtype_of(shape.element_type)) for leaf in theirs]
    return len(own) == len(theirs) and are_identical(own, theirs)


def _round_inside(narrow: Program, wide: Program) -> Iterator[str]:
    """Where an input is the other program's, rounded, the module takes that and rounds it itself.

    That rounding then counts as noise, like any other.
    """
    assert narrow.inputs is not None
    assert wide.inputs is not None
    inputs, wider = list(narrow.inputs), dict[str, tuple[_Slot, Shape]]()
    others = _slots(wide, with_weights=True)
    for own in _slots(narrow, with_weights=True):
        # The one with the same path is the likeliest, and spares a look at the others.
        for other in sorted(others, key=lambda slot: slot.path != own.path):
            if not (is_narrower(own.shape, other.shape) and are_alike(own.shape, other.shape)):
                continue
            ours, theirs = narrow.inputs[own.number], wide.inputs[other.number]
            is_float = kind_of(next(own.shape.leaves()).element_type) == "float"
            if is_float and _is_cast(ours, own.shape, theirs):
                if not _is_cast(theirs, other.shape, ours):
                    inputs[own.number], wider[own.name] = theirs, (own, other.shape)
                break
    if not wider:
        return
    module, fresh, instructions = narrow.module, fresh_names(narrow.module), []
    for old in module.entry.instructions:
        if old.name not in wider:
            instructions.append(old)
            continue
        slot, shape = wider[old.name]
        assert isinstance(slot.shape, ArrayShape)
        unrounded = replace(slot.shape, element_type=next(shape.leaves()).element_type)
        parameter = replace(old, name=fresh(f"{old.name}.unrounded"), shape=unrounded)
        rounded = replace(old, opcode="convert", operands=(parameter.name,), literal="")
        kept = old.attributes.without("parameter_replication")
        instructions += [parameter, replace(rounded, attributes=kept)]
    narrow.rewrite(instructions, module.entry.root_name, module.output_paths, module.input_paths)
    narrow.inputs = inputs
    names = listing([slot.path or slot.name for slot, _ in wider.values()], 4)
    yield f"{narrow.name} has {names} in a narrower type. Rounding to it counts as noise."
