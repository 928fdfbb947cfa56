"""The first stage of the verifier: faults in names, shapes and attributes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from hlo_lab.analysis.uses import Use, Uses, holds_loosely, is_known
from hlo_lab.ir.attributes import split_commas
from hlo_lab.ir.diagnostics import Finding
from hlo_lab.ir.module import CONTROL_PREDECESSORS, Computation, Instruction, Module
from hlo_lab.ir.shapes import Shape, TupleShape, compatible
from hlo_lab.ir.shardings import sharding_fault
from hlo_lab.ir.tiling import has_sound_layout, is_tiled
from hlo_lab.ir.wording import did_you_mean, listing
from hlo_lab.ops.faults import BadAttribute, Undefined
from hlo_lab.ops.rules import shown

UNDEFINED = "value.undefined"
"""The code of a fault that stops a run, and that `hl.check` gives as a warning."""

_MOST_BYTES = 2**63 - 1
# Each search for a cycle or a close name goes through a whole computation.
_SEARCHES = 20


def structure_faults(uses: Uses) -> Iterator[Finding]:
    """Finds names that are undefined, repeated or in a cycle, and gaps in parameter numbers."""
    module = uses.module
    earlier: set[str] = set()
    for computation, own in zip(module.definitions, uses.in_order, strict=True):
        if computation.name in earlier:
            message = f"there are two computations named {computation.name}"
            yield module.document.finding("structure.duplicate", "error", message, computation.line)
        yield from _operands(module, computation)
        yield from _parameter_numbers(module, computation)
        for instruction, use in zip(computation.instructions, own, strict=True):
            if use.calls and not earlier.issuperset(use.calls):
                for name in dict.fromkeys(name for name in use.calls if name not in earlier):
                    yield _late_callee(uses, computation, instruction, name)
        earlier.add(computation.name)

    texts = ((use, use.sample.attributes) for use in uses.distinct)
    twice = {
        use for use, x in texts if x.text.count("=") > 1 and len(split_commas(x.text)) > len(x)
    }
    for owner, instruction, _ in uses.where(twice):
        message = f"{instruction.name} has an attribute twice"
        yield module.finding(owner, instruction, "structure.duplicate", message)
    for owner, waiting, _ in uses.where(uses.with_attribute(CONTROL_PREDECESSORS)):
        for name in waiting.control_predecessors:
            if name not in owner.by_name:
                message = f"{waiting.name} runs after {name}, which is not defined in {owner.name}"
                yield module.finding(owner, waiting, "structure.operand", message, at=name)


def _operands(module: Module, owner: Computation) -> Iterator[Finding]:
    defined: set[str] = set()
    searches = _SEARCHES
    for instruction in owner.instructions:
        if not defined.issuperset(instruction.operands):
            for name in dict.fromkeys(name for name in instruction.operands if name not in defined):
                searches -= 1
                yield _late_operand(module, owner, instruction, name, may_search=searches > 0)
        if instruction.name in defined:
            message = f"{instruction.name} is defined twice in {owner.name}"
            yield module.finding(owner, instruction, "structure.duplicate", message)
        defined.add(instruction.name)


def _late_operand(
    module: Module, owner: Computation, user: Instruction, name: str, *, may_search: bool
) -> Finding:
    def operands(of: str) -> Iterable[str]:
        return owner.by_name[of].operands if of in owner.by_name else ()

    code, message = "structure.operand", f"{user.name} uses {name}, which is not defined before it"
    if name not in owner.by_name:
        message = f"{user.name} uses {name}, which is not defined in {owner.name}"
        if may_search and len(owner.by_name) < 5000 and (hint := did_you_mean(name, owner.by_name)):
            message += f".{hint}"
    elif may_search and (path := _path(name, user.name, operands)):
        code, message = "structure.cycle", f"{user.name} depends on itself{_through(path)}"
    return module.finding(owner, user, code, message, at=name)


def _late_callee(uses: Uses, owner: Computation, caller: Instruction, name: str) -> Finding:
    module, code = uses.module, "structure.callee"
    message = f"{caller.name} calls {name}, which is not defined in the module"
    if name in module.computations:
        message = f"{caller.name} calls {name}, which is not defined before {owner.name}"
        if path := _path(name, owner.name, uses.callees):
            code = "structure.cycle"
            cycle = f"makes {owner.name} call itself{_through(path)}"
            message = f"{caller.name} {cycle}; HLO has no recursion"
    return module.finding(owner, caller, code, message, at=name)


def _path(start: str, end: str, successors: Callable[[str], Iterable[str]]) -> list[str]:
    """From `start` to `end`, both included; empty if there is none."""
    before: dict[str, str | None] = {start: None}
    pending = [start]
    for name in pending:
        if name == end:
            path = [name]
            while (previous := before[path[-1]]) is not None:
                path.append(previous)
            return path[::-1]
        for other in successors(name):
            if other not in before:
                before[other] = name
                pending.append(other)
    return []


def _through(path: list[str]) -> str:
    return f", through {listing(path[:-1])}" if len(path) > 1 else ""


def _parameter_numbers(module: Module, computation: Computation) -> Iterator[Finding]:
    previous, expected = None, 0
    for parameter in computation.parameters:
        number, message = int(parameter.literal), ""
        if previous and previous.parameter_number == number:
            message = f"{parameter.name} and {previous.name} are both parameter {number}"
        elif number != expected:
            lacks = f"{computation.name} has no parameter {expected}"
            message = f"{parameter.name} is parameter {number}, but {lacks}"
        if message:
            yield module.finding(computation, parameter, "structure.parameter-number", message)
        previous, expected = parameter, number + 1


class _Fault(NamedTuple):
    """What is wrong with a use, before it is reported for each instruction."""

    code: str
    message: str
    """The rest of a sentence that starts with the instruction's name."""
    at: str = ""
    explains_operands: bool = False


def shape_faults(uses: Uses) -> Iterator[Finding]:
    """Finds invalid shapes, attributes and shardings, and unbinds the op of each faulty use."""
    module = uses.module
    declared = {id(use.sample.shape): use.sample.shape for use in uses.distinct}
    on_shapes = {key: list(_faults_of_shape(shape)) for key, shape in declared.items()}
    # A TPU's compiler mixes bf16 and f32 freely, and its layouts have tiles.
    may_mix = any(map(is_tiled, declared.values()))
    faults = {}
    for use in uses.distinct:
        if found := on_shapes[id(use.sample.shape)] or list(_faults_of_use(module, use, may_mix)):
            faults[use] = found
            use.op = None
    for owner, instruction, use in uses.where(faults):
        for code, predicate, at, explains_operands in faults[use]:
            message = f"{instruction.name} {predicate}"
            finding = module.finding(owner, instruction, code, message, at=at)
            yield _with_operands(finding, owner, instruction) if explains_operands else finding


def _faults_of_shape(shape: Shape) -> Iterator[_Fault]:
    for leaf in shape.leaves():
        if not is_known(leaf):
            yield _Fault("shape.element-type", f"has the unknown type {leaf.element_type}", "shape")
        elif leaf.is_token and leaf.rank:
            yield _Fault("shape.element-type", f"is {leaf}, but a token has no dimensions", "shape")
        if leaf.byte_count > _MOST_BYTES:
            yield _Fault("shape.size", f"is {leaf}, whose size in bytes overflows 64 bits", "shape")
        if leaf.layout and not has_sound_layout(leaf):
            message = f"is {leaf}, but a layout must list each dimension once"
            yield _Fault("shape.layout", message, "shape")


def _faults_of_use(module: Module, use: Use, may_mix: bool) -> Iterator[_Fault]:
    sample = use.sample
    code = f"shape.{sample.opcode}"
    is_wrong = use.fault or (use.shape and not compatible(sample.shape, use.shape))
    if isinstance(use.fault, BadAttribute):
        yield _Fault(f"attribute.{sample.opcode}", str(use.fault), use.fault.at)
    elif is_wrong and not holds_loosely(module.computations, use, may_mix):
        if isinstance(use.fault, Undefined):
            message = f"{use.fault}. XLA's verifier lets that pass, but it has no defined value"
            yield _Fault(UNDEFINED, message, use.fault.at or sample.opcode, True)
        elif use.fault:
            yield _Fault(code, str(use.fault), use.fault.at or sample.opcode, True)
        elif use.shape:
            yield _Fault(code, _mismatch(sample.shape, use.shape), "shape", True)
    is_sharded = "sharding" in sample.attributes and is_known(sample.shape)
    if is_sharded and (fault := sharding_fault(sample.attributes["sharding"], sample.shape)):
        yield _Fault("shape.sharding", fault, "sharding")


def _mismatch(declared: Shape, found: Shape) -> str:
    message = f"is declared {shown(declared)}, but its operands give {shown(found)}"
    if isinstance(declared, TupleShape) and isinstance(found, TupleShape):
        pairs = list(zip(declared.elements, found.elements, strict=False))
        wrong = next(((n, a, b) for n, (a, b) in enumerate(pairs) if not compatible(a, b)), None)
        if wrong and len(pairs) > 2:
            message += f": element {wrong[0]} is {shown(wrong[2])}, not {shown(wrong[1])}"
    return message


def _with_operands(finding: Finding, owner: Computation, instruction: Instruction) -> Finding:
    """The finding, with the shapes of the operands below its excerpt."""
    parts = [
        f"{name} is {shown(owner.by_name[name].shape)}"
        for name in dict.fromkeys(instruction.operands)
    ]
    if not parts:
        return finding
    return replace(finding, excerpt=f"{finding.excerpt}\n    {listing(parts, 4)}".lstrip("\n"))
