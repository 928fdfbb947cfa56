"""All the work on a module that does not depend on its inputs, done once."""

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from hlo_lab.backends.arguments import Elided, elided_in
from hlo_lab.backends.xla.device_assignment import DeviceAssignment, Request, assign_devices
from hlo_lab.backends.xla.lowering import LoweredModule, LoweringStrategy, carry
from hlo_lab.ir.diagnostics import Document, Finding, report
from hlo_lab.ir.errors import BackendError
from hlo_lab.ir.module import Module
from hlo_lab.ir.shapes import ArrayShape, OmittedShape
from hlo_lab.syntax.parser import parse
from hlo_lab.syntax.printer import to_text
from hlo_lab.transforms import portable
from hlo_lab.transforms.despecializer.pipeline import adapt
from hlo_lab.transforms.devices import as_replicas, mesh_groups, unsharded
from hlo_lab.transforms.driver import rewrite
from hlo_lab.transforms.runnable import runnable
from hlo_lab.transforms.trim import fill_elided, strip_metadata
from hlo_lab.values.dtypes import why_unholdable

# Valid modules that would hang, crash or give a wrong answer here, and why.


_PYTHON_CALLBACK = re.compile(r"xla_(?:ffi_)?(?:partitioned_|buffer_)?python_\w*callback")


def refuse(findings: list[Finding]) -> None:
    if findings:
        message = report(findings, most=3)
        raise BackendError(message, stage="prepare", instruction=findings[0].instruction)


def needs_its_host(module: Module) -> Iterator[Finding]:
    """What only worked in the process that the module came from."""
    for owner, each in module.walk():
        target = each.custom_call_target
        if each.opcode in ("infeed", "outfeed", "send", "recv"):
            code, reason = "transfer", f"({each.opcode}) needs a host or peer at its other end"
        elif _PYTHON_CALLBACK.fullmatch(target):
            code = "callback"
            reason = (
                f"is a custom-call to a Python callback ({target}), "
                "which exists only in the process that made the module"
            )
        else:
            continue
        yield module.finding(owner, each, f"run.{code}", f"{each.name} {reason}")


def unusable_shapes(module: Module) -> Iterator[Finding]:
    for owner, each in module.walk():
        for leaf in each.shape.leaves():
            reason = why_unholdable(leaf)
            if leaf.element_type in ("s1", "u1"):
                reason = f"is {leaf}, and StableHLO would take a one-bit integer for a pred"
            if reason:
                yield module.finding(owner, each, "run.shape", f"{each.name} {reason}")
                break


_ON_CPU = Request()


@dataclass(frozen=True)
class Prepared:
    """A module that is current, checked, and within what a run can do."""

    module: Module
    source: Module
    """Before it was adapted, which is how the reference has it."""
    grid: DeviceAssignment
    elided: list[Elided]
    route: LoweringStrategy | None
    """None if the module is static."""
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Program:
    """What XLA is given, and what is needed to pass values in and out of it."""

    name: str
    text: str
    digest: str
    literals: Mapping[tuple[str, str], str]
    inputs: tuple[ArrayShape, ...]
    outputs: tuple[ArrayShape, ...]
    carried: LoweredModule | None
    """None if the module is static."""
    grid: DeviceAssignment

    @property
    def dimensions(self) -> list[tuple[int, ...] | None]:
        """Of each output, with None for a token."""
        return [None if shape.is_token else shape.dimensions for shape in self.outputs]


def prepare(
    original: Module, check: bool, reprint: Callable[[str], str], request: Request = _ON_CPU
) -> Prepared:
    """`reprint` has XLA parse and print a text."""
    ready = runnable(original, check)
    source = ready.module
    if any(isinstance(each.shape, OmittedShape) for each in source.instructions):
        source = _with_shapes_of(source, reprint(to_text(strip_metadata(source))))
    refuse(list(unusable_shapes(source)))
    if check:
        refuse(list(needs_its_host(source)))
    grid, on_devices = assign_devices(source, request)
    adapted = adapt(source, request.platform)
    module = adapted.module
    if grid.has_shardy or not grid.is_global:
        module = unsharded(module, keeps_shardy=grid.has_shardy)
    rules = [mesh_groups] if grid.is_global else as_replicas(grid.replicas, grid.partitions)
    carried = rewrite(module, [*portable.RULES, *rules])
    if check:
        refuse([*adapted.refusals, *carried.refusals])
    module = carried.module
    notes = (*ready.notes, *on_devices, *adapted.notes, *carried.summaries("Adapted"))
    route = LoweringStrategy(may_lower=check) if module.is_dynamic else None
    return Prepared(module, source, grid, elided_in(original, module), route, notes)


def lower(prepared: Prepared, literals: Mapping[tuple[str, str], str]) -> Program:
    """`literals` has the data of the elided constants outside the entry."""
    module = prepared.module
    if prepared.elided:
        module = rewrite(fill_elided(module, literals), portable.RULES).module
    inputs = tuple(leaf for each in module.entry.parameters for leaf in each.shape.leaves())
    outputs = tuple(module.entry.root.shape.leaves())
    carried = carry(module, prepared.route) if prepared.route else None
    text = to_text(strip_metadata(carried.module if carried else module, prepared.grid.has_shardy))
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()
    return Program(module.name, text, digest, literals, inputs, outputs, carried, prepared.grid)


def _with_shapes_of(module: Module, printed: str) -> Module:
    inferred = parse(Document(text=printed)).module
    assert inferred
    definitions = []
    for computation in module.definitions:
        known = inferred.computations[computation.name].by_name
        instructions = tuple(
            replace(each, shape=known[each.name].shape)
            if isinstance(each.shape, OmittedShape)
            else each
            for each in computation.instructions
        )
        definitions.append(replace(computation, instructions=instructions))
    return replace(module, definitions=tuple(definitions))
