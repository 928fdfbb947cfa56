"""Faults in how instructions and computations name one another."""

from collections.abc import Callable, Iterable, Iterator

from hlo_lab.analysis.uses import Uses
from hlo_lab.ir.attributes import split_commas
from hlo_lab.ir.diagnostics import Finding
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation, Module
from hlo_lab.ir.wording import did_you_mean, listing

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
        yield module.finding(
            owner, instruction, "structure.duplicate", f"{instruction.name} has an attribute twice"
        )
    ordered = {use for use in uses.distinct if "control-predecessors" in use.sample.attributes}
    for owner, instruction, _ in uses.where(ordered):
        for name in instruction.control_predecessors:
            if name not in owner.by_name:
                message = (
                    f"{instruction.name} runs after {name}, which is not defined in {owner.name}"
                )
                yield module.finding(owner, instruction, "structure.operand", message, at=name)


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
        close = (
            did_you_mean(name, owner.by_name) if may_search and len(owner.by_name) < 5000 else ""
        )
        message = f"{user.name} uses {name}, which is not defined in {owner.name}"
        message += f".{close}" if close else ""
    elif may_search and (path := _path(name, user.name, operands)):
        code, message = "structure.cycle", f"{user.name} depends on itself{_through(path)}"
    return module.finding(owner, user, code, message, at=name)


def _late_callee(uses: Uses, owner: Computation, caller: Instruction, name: str) -> Finding:
    def callees(of: str) -> Iterable[str]:
        return (callee for use in uses.of.get(of, ()) for callee in use.calls)

    module, code = uses.module, "structure.callee"
    message = f"{caller.name} calls {name}, which is not defined in the module"
    if name in module.computations:
        message = f"{caller.name} calls {name}, which is not defined before {owner.name}"
        if path := _path(name, owner.name, callees):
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
