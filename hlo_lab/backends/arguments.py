"""The values that a run starts from: given, brought by the module, or generated."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from hlo_lab.backends.constraints.propagation import needs_of
from hlo_lab.backends.constraints.uses import Need
from hlo_lab.ir.diagnostics import report
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation, Module
from hlo_lab.ir.wording import count, listing
from hlo_lab.values.convert import PerDevice, convert, convert_inputs, nest
from hlo_lab.values.dtypes import Value
from hlo_lab.values.generate import generate

# Values for the constants whose data a dump left out.


Constants = Mapping[str, object] | Literal["random"] | None


class Elided(NamedTuple):
    label: str
    computation: Computation
    instruction: Instruction


def elided_in(original: Module, module: Module) -> list[Elided]:
    """`module` is `original` as it will run."""
    found = ((owner, each) for owner, each in module.walk() if each.is_elided)
    return [Elided(original.label(owner, each.name), owner, each) for owner, each in found]


def resolve_constants(
    module: Module, elided: list[Elided], constants: Constants, seed: int
) -> list[list[Value]]:
    """The leaves of a value for each of `elided`."""
    if isinstance(constants, str) and constants == "random":
        return [
            generate(each.instruction.shape, f"the constant {each.label}", seed, (1, number))
            for number, each in enumerate(elided)
        ]
    if constants is not None and not isinstance(constants, Mapping):
        raise HloLabError('constants= takes a dict of values by name, or "random".')

    given = {}
    for name, value in (constants or {}).items():
        computation, instruction = module.find(name)
        if not instruction.is_elided:
            choices = listing([each.label for each in elided]) or "none"
            raise HloLabError(f"{name} is not an elided constant. This module has: {choices}.")
        given[module.label(computation, instruction.name)] = value
    if missing := [each for each in elided if each.label not in given]:
        raise _no_data(module, missing)
    return [
        convert(given[each.label], each.instruction.shape, f"The constant {each.label}")
        for each in elided
    ]


def _no_data(module: Module, missing: list[Elided]) -> HloLabError:
    findings = [
        module.finding(
            each.computation,
            each.instruction,
            "run.elided-constant",
            f"{each.label} has no data: it was elided when the module was printed",
        )
        for each in missing
    ]
    return HloLabError(
        f"{report(findings, most=5)}\n"
        f'Pass constants={{"{missing[0].label}": value}}, or constants="random" to invent it. '
        "To keep it in a dump, add --xla_dump_large_constants to XLA_FLAGS."
    )


@dataclass(frozen=True)
class Arguments:
    leaves: list[list[Value]]
    """For each device, the leaves of all its inputs."""
    constants: list[list[Value]]
    """The leaves of each elided constant."""
    inputs: list[object]
    """As `Run.inputs`."""
    notes: list[str]


def resolve_arguments(
    original: Module,
    module: Module,
    inputs: object,
    elided: list[Elided],
    constants: Constants,
    seed: int,
    devices: int = 1,
) -> Arguments:
    """`module` is `original` as it will run."""
    parameters, notes = module.entry.parameters, []
    values = constant_values(original, module, elided, constants, seed)
    if inputs is None and original.inputs is not None:
        inputs = original.inputs
        notes += ["No inputs were given, so those that came with the module were used."]
    if inputs is None:
        needs = _needs(module) if parameters else {}
        generated = [
            leaf
            for number, each in enumerate(parameters)
            for leaf in generate(
                each.shape,
                f"parameter {number} ({each.name})",
                seed,
                (0, number),
                needs.get((module.entry_name, each.name)),
            )
        ]
        leaves = [generated] * devices
        suited = [x.name for x in parameters if (module.entry_name, x.name) in needs]
        how = f" The values of {listing(suited, most=3)} suit their use." if suited else ""
        notes += [f"No inputs were given, so they were generated from seed {seed}.{how}"]
    elif _spread(inputs):
        leaves = [convert_inputs(parameters, each) for each in _split(inputs, devices)]
    else:
        leaves = [convert_inputs(parameters, inputs)] * devices
    notes = notes if parameters else []
    notes += invention_notes(elided, constants, seed)

    nested = [[nest(x.shape, own) for x in parameters] for own in map(iter, leaves)]
    used = nested[0]
    if _spread(inputs):
        used = [PerDevice(values) for values in zip(*nested, strict=True)]
    return Arguments(leaves, values, used, notes)


def invention_notes(elided: list[Elided], constants: Constants, seed: int) -> tuple[str, ...]:
    """Tells the user which constants were invented, if any were."""
    if not (elided and isinstance(constants, str)):
        return ()
    names = listing([constant.label for constant in elided])
    return (f"Invented the elided {names} from seed {seed}: the outputs are not real.",)


def constant_values(
    original: Module, module: Module, elided: list[Elided], constants: Constants, seed: int
) -> list[list[Value]]:
    """The leaves of a value for each of `elided`. Invented ones suit their use, as inputs do."""
    values = resolve_constants(original, elided, constants, seed)
    needs = _needs(module) if elided and isinstance(constants, str) else {}
    for number, (label, owner, each) in enumerate(elided):
        if own := needs.get((owner.name, each.name)):
            values[number] = generate(each.shape, f"the constant {label}", seed, (1, number), own)
    return values


def _needs(module: Module) -> dict[tuple[str, str], dict[tuple[int, ...], Need]]:
    """By computation and instruction, and then by the path to a leaf."""
    found: dict[tuple[str, str], dict[tuple[int, ...], Need]] = {}
    for (owner, name, path), need in needs_of(module).items():
        found.setdefault((owner, name), {})[path] = need
    return found


def devices_in(inputs: object) -> int | None:
    """How many devices the inputs are for, if they say."""
    return next((len(each.values) for each in _spread(inputs)), None)


def _spread(inputs: object) -> list[PerDevice]:
    entries: Iterable[object] = inputs if isinstance(inputs, list | tuple) else [inputs]
    return [each for each in entries if isinstance(each, PerDevice)]


def _split(inputs: object, devices: int) -> list[object]:
    for each in _spread(inputs):
        if len(each.values) != devices:
            found = count(len(each.values), "value")
            raise HloLabError(
                f"This run is on {count(devices, 'device')}, but a PerDevice has {found}."
            )
    if isinstance(inputs, PerDevice):
        return list(inputs.values)
    assert isinstance(inputs, list | tuple)
    return [
        [x.values[n] if isinstance(x, PerDevice) else x for x in inputs] for n in range(devices)
    ]
