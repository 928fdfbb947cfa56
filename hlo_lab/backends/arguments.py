"""The values that a run starts from: given, brought by the module, or generated."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Protocol, runtime_checkable

from hlo_lab.backends.constraints.propagation import input_constraints
from hlo_lab.backends.generate import generate
from hlo_lab.ir.diagnostics import report
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.tuple_tree import unflatten
from hlo_lab.ir.wording import count, listing
from hlo_lab.values.convert import PerDevice, convert, convert_inputs
from hlo_lab.values.dtypes import Value

Constants = Mapping[str, object] | Literal["random"] | None


@runtime_checkable
class _HasWeights(Protocol):
    """The binding of a program that was saved with its weights, but with no arguments."""

    @property
    def weights(self) -> Mapping[int, Value]: ...


class Elided(NamedTuple):
    """A constant whose data a dump left out."""

    label: str
    computation: Computation
    instruction: Instruction


def elided_in(original: Module, module: Module) -> list[Elided]:
    """The elided constants of `module`, which is `original` as it will run."""
    return [
        Elided(original.label(owner, constant.name), owner, constant)
        for owner, constant in module.walk()
        if constant.is_elided
    ]


def constant_values(
    original: Module, module: Module, elided: list[Elided], constants: Constants, seed: int
) -> list[list[Value]]:
    """The leaves of a value for each of `elided`. Invented ones suit their use, as inputs do."""
    if isinstance(constants, str) and constants == "random":
        constraints, values = input_constraints(module) if elided else {}, []
        for number, (label, owner, constant) in enumerate(elided):
            own = constraints.get((owner.name, constant.name))
            values.append(generate(constant.shape, f"the constant {label}", seed, (1, number), own))
        return values
    if constants is not None and not isinstance(constants, Mapping):
        raise HloLabError('constants= takes a dict of values by name, or "random".')

    given = {}
    for name, value in (constants or {}).items():
        computation, instruction = original.find(name)
        if not instruction.is_elided:
            choices = listing([constant.label for constant in elided]) or "none"
            raise HloLabError(f"{name} is not an elided constant. This module has: {choices}.")
        given[original.label(computation, instruction.name)] = value
    if missing := [constant for constant in elided if constant.label not in given]:
        raise _no_data(original, missing)
    return [
        convert(given[constant.label], constant.instruction.shape, f"The constant {constant.label}")
        for constant in elided
    ]


def _no_data(module: Module, missing: list[Elided]) -> HloLabError:
    findings = [
        module.finding(
            constant.computation,
            constant.instruction,
            "run.elided-constant",
            f"{constant.label} has no data: it was elided when the module was printed",
        )
        for constant in missing
    ]
    return HloLabError(
        f"{report(findings, most=5)}\n"
        f'Pass constants={{"{missing[0].label}": value}}, or constants="random" to invent it. '
        "To keep it in a dump, add --xla_dump_large_constants to XLA_FLAGS."
    )


@dataclass(frozen=True)
class Arguments:
    """The values that a run starts from."""

    leaves: list[list[Value]]
    """For each device, the leaves of all its inputs."""
    constants: list[list[Value]]
    """The leaves of each elided constant."""
    inputs: list[object]
    """One value for each parameter, for `Run.inputs`."""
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
    """Converts or generates the values for `module`, which is `original` as it will run."""
    parameters, notes = module.entry.parameters, []
    values = constant_values(original, module, elided, constants, seed)
    if inputs is None and original.inputs is not None:
        inputs = original.inputs
        notes += ["No inputs were given, so those that came with the module were used."]
    names = [path or x.name for path, x in zip(module.input_paths, parameters, strict=True)]
    if inputs is None:
        constraints = input_constraints(module) if parameters else {}
        binding = original.binding
        weights: Mapping[int, Value] = binding.weights if isinstance(binding, _HasWeights) else {}
        generated: list[Value] = []
        for number, parameter in enumerate(parameters):
            what = f"parameter {number} ({names[number]})"
            if number in weights:
                generated.append(weights[number])
            else:
                use = constraints.get((module.entry_name, parameter.name))
                generated += generate(parameter.shape, what, seed, (0, number), use)
        leaves = [generated] * devices
        suited = [
            name
            for name, x in zip(names, parameters, strict=True)
            if (module.entry_name, x.name) in constraints and x.parameter_number not in weights
        ]
        how = f" The values of {listing(suited, most=3)} suit their use." if suited else ""
        notes += [f"No inputs were given, so they were generated from seed {seed}.{how}"]
        notes += ["The weights are those that were saved with the program."] if weights else []
    elif _per_device_in(inputs):
        leaves = [_converted(original, parameters, names, own) for own in _split(inputs, devices)]
    else:
        leaves = [_converted(original, parameters, names, inputs)] * devices
    notes = notes if parameters else []
    notes += invention_notes(elided, constants, seed)

    nested = [[unflatten(x.shape, own) for x in parameters] for own in map(iter, leaves)]
    used = nested[0]
    if _per_device_in(inputs):
        used = [PerDevice(values) for values in zip(*nested, strict=True)]
    return Arguments(leaves, values, used, notes)


def _converted(
    original: Module, parameters: Sequence[Instruction], names: list[str], inputs: object
) -> list[Value]:
    """The leaves of given inputs. An error calls each parameter by its name in `names`."""
    named = [replace(x, name=name) for x, name in zip(parameters, names, strict=True)]
    try:
        return convert_inputs(named, inputs)
    except HloLabError as error:
        is_counted = isinstance(inputs, list | tuple) and len(inputs) == len(names)
        if original.binding and not is_counted:
            error.args = (f"{error} To give the program's own arguments, use args=.",)
        raise


def invention_notes(elided: list[Elided], constants: Constants, seed: int) -> tuple[str, ...]:
    """Tells the user which constants were invented, if any were."""
    if not (elided and isinstance(constants, str)):
        return ()
    names = listing([constant.label for constant in elided])
    return (f"Invented the elided {names} from seed {seed}: the outputs are not real.",)


def devices_in(inputs: object) -> int | None:
    """How many devices the inputs are for, if they say."""
    return next((len(spread.values) for spread in _per_device_in(inputs)), None)


def _per_device_in(inputs: object) -> list[PerDevice]:
    entries: Iterable[object] = inputs if isinstance(inputs, list | tuple) else [inputs]
    return [entry for entry in entries if isinstance(entry, PerDevice)]


def _split(inputs: object, devices: int) -> list[object]:
    for per_device in _per_device_in(inputs):
        if len(per_device.values) != devices:
            found = count(len(per_device.values), "value")
            raise HloLabError(
                f"This run is on {count(devices, 'device')}, but a PerDevice has {found}."
            )
    if isinstance(inputs, PerDevice):
        return list(inputs.values)
    assert isinstance(inputs, list | tuple)
    return [
        [x.values[n] if isinstance(x, PerDevice) else x for x in inputs] for n in range(devices)
    ]
