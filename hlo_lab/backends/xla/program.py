"""Makes the program that XLA is given for a module, and fits values to its static signature.

A dynamic module reaches XLA with its own dynamic shapes, or lowered to static ones.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from hlo_lab.analysis.device_counts import MOST_DEVICES, device_counts, global_width
from hlo_lab.analysis.verifier import verify
from hlo_lab.backends.arguments import Elided, elided_in
from hlo_lab.backends.xla.callbacks import Callbacks, adapt_callbacks, without_callbacks
from hlo_lab.ir.diagnostics import Document, Finding, report
from hlo_lab.ir.errors import BackendError
from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.shapes import ArrayShape, OmittedShape, compatible
from hlo_lab.ir.wording import count, listing
from hlo_lab.ops import traits
from hlo_lab.ops.faults import Invalid
from hlo_lab.ops.table import definition_of
from hlo_lab.syntax.parser import parse
from hlo_lab.syntax.printer import to_text
from hlo_lab.transforms import portable
from hlo_lab.transforms.despecializer.pipeline import adapt
from hlo_lab.transforms.devices import BORDERS, as_replicas, mesh_groups, unsharded, with_inner_root
from hlo_lab.transforms.downgrade import downgrade, flat_signature
from hlo_lab.transforms.driver import rewrite
from hlo_lab.transforms.dynamic_padder.boundary import static_boundary
from hlo_lab.transforms.dynamic_padder.bounds import Bounding
from hlo_lab.transforms.dynamic_padder.lowering import Lowering, Unlowerable
from hlo_lab.transforms.dynamic_padder.site import Watch
from hlo_lab.transforms.runnable import runnable
from hlo_lab.transforms.trim import fill_elided, strip_metadata
from hlo_lab.values.dtypes import Value, element_type_of, why_unholdable
from hlo_lab.values.memory import require_memory


@dataclass(frozen=True)
class DeviceAssignment:
    """The replicas and partitions of a run."""

    replicas: int = 1
    partitions: int = 1
    is_global: bool = False
    """Whether XLA is to partition the module, which takes and returns global arrays."""
    has_shardy: bool = False
    rows: int = 1
    """How many lists of inputs and of outputs a run has, as on the reference."""

    @property
    def devices(self) -> int:
        """How many devices the run takes."""
        return self.replicas * self.partitions

    @property
    def for_pjrt(self) -> tuple[int, int, bool]:
        """Replicas, partitions and whether Shardy partitions."""
        if self.is_global:
            return self.replicas, self.partitions, self.has_shardy
        return self.devices, 1, False


@dataclass(frozen=True)
class Request:
    """The part of a call that decides how its module is prepared."""

    platform: str = "cpu"
    """JAX's name for it."""
    devices: int | None = None
    has_per_device_inputs: bool = False
    """Whether the inputs differ from device to device."""
    lacks: frozenset[str] = frozenset()
    """What another environment's jaxlib cannot take, as `worker/versions.py` names it."""


def assign_devices(module: Module, request: Request) -> tuple[DeviceAssignment, list[str]]:
    """A module's device assignment, and notes on where its numbers are from."""
    try:
        replicas, partitions, notes = device_counts(module, request.devices)
        width = global_width(module)
    except (Invalid, KeyError):
        return DeviceAssignment(), []  # The module is wrong, and was not checked.
    rows = replicas * partitions
    if width and request.devices is None and _can_partition(module, replicas, width):
        partitions, notes = width, notes[1:]
    has_regions = any(definition_of(instruction) in BORDERS for instruction in module.instructions)
    if partitions == 1 or not (has_regions or (width and not request.has_per_device_inputs)):
        return DeviceAssignment(replicas, partitions, rows=rows), notes
    has_shardy = any(
        "xla.sdy." in instruction.attributes.text for instruction in module.instructions
    )
    notes.append(
        f"XLA partitioned {module.name} over {count(partitions, 'device')}. "
        "Its inputs and outputs are the global arrays."
    )
    return DeviceAssignment(replicas, partitions, True, has_shardy, rows), notes


def _can_partition(module: Module, replicas: int, width: int) -> bool:
    fits = module.attributes.integer("num_partitions") in (None, width)
    return fits and replicas * width <= MOST_DEVICES and not module.is_dynamic


_HOST_TRANSFERS = traits.TRANSFERS - traits.ASYNC_UPDATES - traits.ASYNC_DONES
_ON_CPU = Request()
_AT_BOUNDS = "Dynamic arrays cross PJRT at their bounds, and are cut to their real sizes."


@dataclass(frozen=True)
class LoweringStrategy:
    """Whether to give XLA the dynamic shapes, or to lower them to static ones first."""

    may_lower: bool
    """False when the module is unchecked, so that XLA's own crash can be reproduced."""
    lowered_because: str = ""
    """Empty while XLA's own dynamic shapes are to be tried."""


@dataclass(frozen=True)
class LoweredModule:
    """A dynamic module in a form that can cross PJRT."""

    module: Module
    """It has the signature of `static_boundary`. If it has watches, a fault ends its outputs."""
    strategy: LoweringStrategy
    watches: tuple[Watch, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Prepared:
    """A module that is current, checked, and within what a run can do."""

    module: Module
    source: Module
    """Before it was adapted, which is how the reference has it."""
    assignment: DeviceAssignment
    elided: list[Elided]
    strategy: LoweringStrategy | None
    """None if the module is static."""
    notes: tuple[str, ...]
    callbacks: Callbacks
    lacks: frozenset[str]


@dataclass(frozen=True)
class Program:
    """What XLA is given, and what is needed to pass values in and out of it."""

    prepared: Prepared
    name: str
    text: str
    digest: str
    literals: Mapping[tuple[str, str], str]
    inputs: tuple[ArrayShape, ...]
    outputs: tuple[ArrayShape, ...]
    lowered: LoweredModule | None
    """None if the module is static."""

    @property
    def assignment(self) -> DeviceAssignment:
        """The replicas and partitions that it runs on."""
        return self.prepared.assignment

    @property
    def notes(self) -> tuple[str, ...]:
        """Everything that was upgraded, adapted or lowered."""
        return (*self.prepared.notes, *(self.lowered.notes if self.lowered else ()))

    @property
    def dimensions(self) -> list[tuple[int, ...] | None]:
        """The dimensions of each output, with None for a token."""
        return [None if shape.is_token else shape.dimensions for shape in self.outputs]


def prepare(
    original: Module, check: bool, reprint: Callable[[str], str], request: Request = _ON_CPU
) -> Prepared:
    """Upgrades, checks and adapts a module for XLA. `reprint` has XLA parse and print a text."""
    ready = runnable(original, check)
    source = ready.module
    if any(isinstance(instruction.shape, OmittedShape) for instruction in source.instructions):
        source = _with_shapes_of(source, reprint(to_text(strip_metadata(source))))
    _refuse(list(_unusable_shapes(source)))
    if check:
        _refuse(list(_host_dependencies(source)))
    assignment, on_devices = assign_devices(source, request)
    adapted = adapt(source, request.platform)
    older = downgrade(adapted.module, request.lacks, assignment.has_shardy)
    module = older.module
    if "shardy" in request.lacks:
        assignment = replace(assignment, has_shardy=False)
    if assignment.has_shardy or not assignment.is_global:
        module = unsharded(module, keeps_shardy=assignment.has_shardy)
    else:
        module = with_inner_root(module)
    rules = (
        [mesh_groups]
        if assignment.is_global
        else as_replicas(assignment.replicas, assignment.partitions)
    )
    rewritten = rewrite(module, [*portable.RULES, *rules])
    _refuse(list(older.refusals))
    if check:
        _refuse([*adapted.refusals, *rewritten.refusals])
    if "callbacks" in request.lacks:
        why = "on a jax before 0.6"
        calling, callbacks = without_callbacks(rewritten.module, why), Callbacks()
    else:
        calling, callbacks = adapt_callbacks(
            rewritten.module, request.platform, assignment.devices, assignment.is_global, source
        )
    _refuse(list(calling.refusals))
    module = calling.module
    changes = (x for done in (older, rewritten, calling) for x in done.summaries("Adapted"))
    notes = (*ready.notes, *on_devices, *adapted.notes, *changes)
    strategy = LoweringStrategy(may_lower=check) if module.is_dynamic else None
    elided = elided_in(original, module)
    return Prepared(module, source, assignment, elided, strategy, notes, callbacks, request.lacks)


def _refuse(findings: list[Finding]) -> None:
    if findings:
        message = report(findings, most=3)
        error = BackendError.of(findings[0], "prepare")
        error.args = (message,)
        raise error


def _host_dependencies(module: Module) -> Iterator[Finding]:
    """Finds what only worked in the process that the module came from."""
    for owner, instruction in module.walk():
        if instruction.opcode in _HOST_TRANSFERS:
            code = "transfer"
            reason = f"({instruction.opcode}) needs a host or peer at its other end"
        elif instruction.custom_call_target == "CustomSPMDPartitioning":
            code = "callback"
            reason = (
                "is JAX's custom_partitioning, whose Python functions only JAX's own compile can "
                "call. Load the program as it is compiled, or lowered for one device"
            )
        else:
            continue
        yield module.finding(owner, instruction, f"run.{code}", f"{instruction.name} {reason}")


def _unusable_shapes(module: Module) -> Iterator[Finding]:
    for owner, instruction in module.walk():
        for leaf in instruction.shape.leaves():
            reason = why_unholdable(leaf)
            if leaf.element_type in ("s1", "u1"):
                reason = f"is {leaf}, and StableHLO would take a one-bit integer for a pred"
            if reason:
                message = f"{instruction.name} {reason}"
                yield module.finding(owner, instruction, "run.shape", message)
                break


def _with_shapes_of(module: Module, printed: str) -> Module:
    inferred = parse(Document(text=printed)).module
    assert inferred
    definitions = []
    for computation in module.definitions:
        known = inferred.computations[computation.name].by_name
        instructions = tuple(
            replace(instruction, shape=known[instruction.name].shape)
            if isinstance(instruction.shape, OmittedShape)
            else instruction
            for instruction in computation.instructions
        )
        definitions.append(replace(computation, instructions=instructions))
    return replace(module, definitions=tuple(definitions))


def lower(prepared: Prepared, literals: Mapping[tuple[str, str], str]) -> Program:
    """Makes the text for XLA. `literals` has the data of the elided constants outside the entry."""
    module = prepared.module
    if prepared.elided:
        module = rewrite(fill_elided(module, literals), portable.RULES).module
    inputs = tuple(
        leaf for parameter in module.entry.parameters for leaf in parameter.shape.leaves()
    )
    outputs = tuple(module.entry.root.shape.leaves())
    try:
        lowered = _lower_dynamic(module, prepared.strategy) if prepared.strategy else None
    except RecursionError:
        message = f"{module.name} has dynamic shapes, and calls nested too deeply to follow them."
        raise BackendError(message, stage="prepare") from None
    given = lowered.module if lowered else module
    if "tuples" in prepared.lacks:
        given = flat_signature(given)
    text = to_text(strip_metadata(given, prepared.assignment.has_shardy))
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()
    return Program(prepared, module.name, text, digest, literals, inputs, outputs, lowered)


def _lower_dynamic(module: Module, strategy: LoweringStrategy) -> LoweredModule:
    """Gives a dynamic module a static signature, and static shapes if XLA is not to be trusted."""
    bordered, first_size = static_boundary(module), len(module.entry.parameters)
    if not strategy.may_lower and verify(module).errors:
        return LoweredModule(bordered, strategy, (), (_AT_BOUNDS,))
    if not strategy.lowered_because:
        bounding = Bounding(bordered, first_size)
        kept = bounding.rewritten()
        risks = [f"{module.label(x, y.name)} {why}" for x, y, why in bounding.illegal[:1]]
        if not (risks and strategy.may_lower):
            notes = [*_adapted(module, bounding.adapted), _AT_BOUNDS]
            notes += [f"XLA may get this wrong, and check=False keeps it: {x}." for x in risks]
            return LoweredModule(kept, strategy, tuple(bounding.watches), tuple(notes))
        because = f"{risks[0]}, which the route through StableHLO cannot be trusted to carry"
        strategy = replace(strategy, lowered_because=because)
    lowering = Lowering(bordered, first_size)
    try:
        static = lowering.rewritten()
    except Unlowerable as refusal:
        raise _refused(module, strategy, refusal) from None
    note = (
        f"Lowered dynamic shapes to static ones with sizes and masks: {strategy.lowered_because}."
    )
    return LoweredModule(static, strategy, tuple(lowering.watches), (note,))


def is_rejection(failure: BackendError) -> bool:
    """Whether XLA could not take a program. A worker that was killed ran out of time or memory."""
    return failure.stage in ("convert", "compile") and failure.signal != "SIGKILL"


def next_strategy(strategy: LoweringStrategy, failure: BackendError) -> LoweringStrategy | None:
    """The strategy to try next, if any."""
    if strategy.lowered_because or not (strategy.may_lower and is_rejection(failure)):
        return None
    what = failure.instruction or "the module"
    because = f"with its own dynamic shapes, XLA could not {failure.stage} {what}"
    return replace(strategy, lowered_because=because)


def _refused(module: Module, strategy: LoweringStrategy, refusal: Unlowerable) -> BackendError:
    instruction = refusal.instruction
    message = (
        f"{instruction.name} {refusal}, so it cannot be lowered to static shapes. "
        f"That is needed, since {strategy.lowered_because}"
    )
    finding = module.finding(refusal.owner, instruction, "run.dynamic", message)
    return BackendError.of(finding, "prepare")


def _adapted(module: Module, places: list[tuple[Computation, Instruction]]) -> list[str]:
    own = ((owner, x) for owner, x in places if x.name in module.computations[owner.name].by_name)
    names = list(dict.fromkeys(module.label(owner, instruction.name) for owner, instruction in own))
    reason = "StableHLO needs `<=` exactly where a size arrives, and operands of one size."
    return [f"Adapted {listing(names, most=3)}. {reason}"] if names else []


def pad_inputs(program: Program, inputs: Sequence[Value]) -> list[Value]:
    """The inputs at their bounds, and then their real sizes."""
    padded, sizes = list(inputs), []
    for position, (value, shape) in enumerate(zip(inputs, program.inputs, strict=True)):
        if value is not None and shape.dynamic:
            require_memory(shape.byte_count, f"an input of {shape}")
            padded[position] = full = np.zeros(shape.dimensions, value.dtype)
            full[tuple(map(slice, value.shape))] = value
            sizes += [np.array(value.shape[axis], np.int32) for axis in shape.dynamic]
    return [*padded, *sizes]


def trim_outputs(program: Program, returned: list[Value]) -> list[Value]:
    """What XLA returned, cut to the real sizes. Raises if the run met a wrong size."""
    values = returned[: len(program.outputs)]
    for position, (value, declared) in enumerate(zip(values, program.outputs, strict=True)):
        found = declared if value is None else ArrayShape(element_type_of(value.dtype), value.shape)
        if not compatible(found, declared):
            message = f"Output {position} is declared {declared}, but XLA gave {found}."
            raise BackendError(message, stage="execute")
    if program.lowered is None:
        return values
    sizes = (int(size) for size in returned[len(values) :] if size is not None)
    real = [tuple(islice(sizes, shape.rank)) for shape in program.outputs]
    number, *wrong = [*sizes] or [0]
    if number:
        owner, instruction, message = program.lowered.watches[number - 1]
        message = f"{instruction.name} {message.format(*wrong)}"
        finding = program.prepared.module.finding(owner, instruction, "run.size", message)
        raise BackendError.of(finding, "execute")
    outputs = []
    for position, (value, shape) in enumerate(zip(values, real, strict=True)):
        if value is not None and value.shape != shape:
            if not all(0 <= size <= bound for size, bound in zip(shape, value.shape, strict=True)):
                raise BackendError(
                    f"Output {position} has the real size {shape}, outside {value.shape}.",
                    stage="execute",
                )
            # A view would keep the padding within reach.
            value = value[tuple(map(slice, shape))].copy()
        outputs.append(value)
    return outputs
