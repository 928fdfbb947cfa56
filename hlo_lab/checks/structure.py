"""Faults that crash jaxlib, or that it misses, or that it reports without naming an instruction.

The shape rules of the other ops are left to the StableHLO verifier in the worker, which names the
instruction. It never sees a tuple, a call's signature or a name, because conversion removes them.
"""

from collections.abc import Iterator

from hlo_lab.ir.attributes import split_commas
from hlo_lab.ir.element_types import ELEMENT_TYPES
from hlo_lab.ir.findings import Finding
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation, Module
from hlo_lab.ir.shapes import UNBOUNDED, ArrayShape, OmittedShape, Shape, TupleShape, compatible
from hlo_lab.ir.wording import count

_Fault = tuple[str, str]
_MOST_BYTES = 2**63 - 1


def check_structure(module: Module) -> list[Finding]:
    findings = []
    earlier: set[str] = set()
    for computation in module.definitions:
        if computation.name in earlier:
            message = f"there are two computations named {computation.name}"
            line, file = computation.line, module.document.name
            findings.append(Finding("structure.duplicate", "error", message, None, line, file))
        defined: dict[str, Shape] = {}
        for each in computation.instructions:
            faults = list(_links(module, computation, each, defined, earlier))
            faults += _declared_shape(each)
            if not faults:
                faults += _shape_rule(module, each, [defined[name] for name in each.operands])
            findings += (module.finding(computation, each, *fault) for fault in faults)
            defined.setdefault(each.name, each.shape)
        findings += _parameter_numbers(module, computation)
        earlier.add(computation.name)
    return findings


def _links(
    module: Module,
    owner: Computation,
    each: Instruction,
    defined: dict[str, Shape],
    earlier: set[str],
) -> Iterator[_Fault]:
    if each.name in defined:
        yield "structure.duplicate", f"{each.name} is defined twice in {owner.name}"
    if len(split_commas(each.attributes.text)) > len(each.attributes):
        yield "structure.duplicate", f"{each.name} has an attribute twice"
    for name in dict.fromkeys(each.operands):
        if name not in defined:
            when = "before it" if name in owner.by_name else f"in {owner.name}"
            yield "structure.operand", f"{each.name} uses {name}, which is not defined {when}"
    for _, name in each.calls:
        if name not in earlier:
            when = f"before {owner.name}" if name in module.computations else "in the module"
            yield "structure.callee", f"{each.name} calls {name}, which is not defined {when}"


def _parameter_numbers(module: Module, computation: Computation) -> Iterator[Finding]:
    for expected, each in enumerate(computation.parameters):
        if each.parameter_number == expected:
            continue
        previous = computation.parameters[expected - 1]
        if expected and previous.parameter_number == each.parameter_number:
            message = f"{each.name} and {previous.name} are both parameter {each.parameter_number}"
        else:
            message = (
                f"{each.name} is parameter {each.parameter_number}, "
                f"but {computation.name} has no parameter {expected}"
            )
        yield module.finding(computation, each, "structure.parameter-number", message)
        return


def _declared_shape(each: Instruction) -> Iterator[_Fault]:
    for leaf in each.shape.leaves():
        if leaf.element_type not in ELEMENT_TYPES and leaf.element_type not in ("token", "opaque"):
            yield "shape.element-type", f"{each.name} has the unknown type {leaf.element_type}"
        if leaf.byte_count > _MOST_BYTES:
            yield "shape.size", f"{each.name} is {leaf}, whose size in bytes overflows 64 bits"
        if leaf.layout and sorted(leaf.layout.minor_to_major) != list(range(leaf.rank)):
            yield (
                "shape.layout",
                f"the layout of {each.name}, {leaf}, must list each dimension once",
            )


def _shape_rule(module: Module, each: Instruction, operands: list[Shape]) -> Iterator[_Fault]:
    code = f"shape.{each.opcode}"
    if any(isinstance(shape, OmittedShape) for shape in operands):
        return
    try:
        expected = _result(module, each, operands)
    except _Invalid as fault:
        yield code, f"{each.name} {fault}"
        return
    if expected and not compatible(each.shape, expected):
        declared, found = each.shape.text(layout=False), expected.text(layout=False)
        yield code, f"{each.name} is declared {declared}, but its operands give {found}"


class _Invalid(Exception):
    """The rest of a sentence that starts with the instruction's name."""


def _result(module: Module, each: Instruction, operands: list[Shape]) -> Shape | None:
    """The shape that the operands give, where that is known here."""
    callees = [module.computations[name] for _, name in each.calls]
    match each.opcode, operands:
        case "tuple", _:
            return TupleShape(tuple(operands))
        case "get-tuple-element", [TupleShape(elements)]:
            index = each.attributes.integer("index")
            if index is None or not 0 <= index < len(elements):
                size = count(len(elements), "element")
                raise _Invalid(f"takes index={index} of {each.operands[0]}, a tuple of {size}")
            return elements[index]
        case "get-tuple-element", _:
            raise _Invalid(f"needs one tuple as its operand, but has {_shown(operands)}")
        case "concatenate", []:
            raise _Invalid("has no operands to concatenate")
        case "reshape", [ArrayShape() as x] if isinstance(each.shape, ArrayShape):
            sizes = x.element_count, each.shape.element_count
            if sizes[0] != sizes[1] and UNBOUNDED not in x.dimensions + each.shape.dimensions:
                raise _Invalid(
                    f"reshapes {_shown([x])}, of {count(sizes[0], 'element')}, "
                    f"to {_shown([each.shape])}, of {sizes[1]:,}"
                )
        case "bitcast-convert", [ArrayShape() as x] if isinstance(each.shape, ArrayShape):
            return _reinterpreted(x, each.shape.element_type)
        case "opt-barrier", [x]:
            return x
        case "call" | "fusion", _ if len(callees) == 1:
            return _apply(callees[0], operands)
        case "while", [state] if len(callees) == 2:
            condition, body = callees
            _require(condition, _apply(condition, operands), ArrayShape("pred"))
            _require(body, _apply(body, operands), state)
            return state
        case "conditional", [_, *arguments] if len(arguments) == len(callees):
            for branch, argument in zip(callees, arguments, strict=True):
                _require(branch, _apply(branch, [argument]), each.shape)
    return None


def _reinterpreted(x: ArrayShape, element_type: str) -> Shape | None:
    """StableHLO's verifier lets a wrong shape through here, and XLA then goes by its own."""
    if x.element_type not in ELEMENT_TYPES or element_type not in ELEMENT_TYPES:
        return None
    old, new = ELEMENT_TYPES[x.element_type].bits, ELEMENT_TYPES[element_type].bits
    if old < new:
        return ArrayShape(element_type, x.dimensions[:-1])
    return ArrayShape(element_type, (*x.dimensions, old // new) if old > new else x.dimensions)


def _apply(callee: Computation, arguments: list[Shape]) -> Shape:
    parameters = [each.shape for each in callee.parameters]
    if not compatible(TupleShape(tuple(parameters)), TupleShape(tuple(arguments))):
        raise _Invalid(
            f"passes {count(len(arguments), 'operand')} ({_shown(arguments)}) to {callee.name}, "
            f"which takes {count(len(parameters), 'parameter')} ({_shown(parameters)})"
        )
    return callee.root.shape


def _require(callee: Computation, result: Shape, wanted: Shape) -> None:
    if not compatible(result, wanted):
        raise _Invalid(f"needs {callee.name} to return {_shown([wanted])}, not {_shown([result])}")


def _shown(shapes: list[Shape]) -> str:
    return ", ".join(shape.text(layout=False) for shape in shapes) or "none"
