"""Makes the computations that ops call: from functions, builders, modules and opcodes."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hlo_lab import module as handles
from hlo_lab.builder.arguments import brief
from hlo_lab.builder.operands import operand
from hlo_lab.builder.tape import Annotations, Frame, Tape, allowed_name, computation_of
from hlo_lab.builder.value import Value
from hlo_lab.ir.attributes import fields
from hlo_lab.ir.cloning import clone_instruction
from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.shapes import Shape, TupleShape
from hlo_lab.ir.wording import count
from hlo_lab.ops.faults import Invalid
from hlo_lab.ops.op import OPCODES, Family
from hlo_lab.ops.rules import PRED, array, one_or_tuple, shown
from hlo_lab.transforms.runnable import runnable

_DIRECTIONS = ("EQ", "NE", "LT", "LE", "GT", "GE")


class Wanted(NamedTuple):
    """What an op passes to a computation, and what it expects back where that is known."""

    parameters: Sequence[Shape]
    result: Shape | None = None


def is_computation(tape: Tape, given: object) -> bool:
    """Whether an argument stands for a computation rather than for an operand."""
    return callable(given) or isinstance(given, str | handles.Module | type(tape.builder))


def wanted_by(opcode: str, key: str, operands: Sequence[Shape]) -> Wanted:
    """The signature that an op needs of the computation in its attribute `key`."""
    scalars = [array(leaf.element_type) for shape in operands for leaf in shape.leaves()]
    half = len(scalars) // 2
    if opcode == "while":
        return Wanted(operands, PRED if key == "condition" else one_or_tuple(operands))
    if opcode == "map":
        return Wanted(scalars)
    if opcode == "sort":
        return Wanted([scalar for scalar in scalars for _ in range(2)], PRED)
    if key == "select":
        return Wanted(scalars[:1] * 2, PRED)
    if key in ("calls", "called_computations") or OPCODES[opcode].family is Family.CONTROL:
        return Wanted(operands)
    folded = {
        "reduce": scalars[half:],
        "reduce-window": scalars[half:],
        "scatter": scalars[:half],
        "select-and-scatter": scalars[-1:],
    }.get(opcode, scalars[:1])
    return Wanted(folded * 2, one_or_tuple(folded))


def callee(tape: Tape, key: str, given: Any, wanted: Wanted) -> str:
    """Records a computation, and returns its name."""
    if not is_computation(tape, given):
        choices = 'a function, a Builder, a Module or an opcode such as "add"'
        raise Invalid(f"needs {choices} as {key}, but has {brief(given)}")
    if isinstance(given, type(tape.builder)):
        given = given.build()
    if isinstance(given, handles.Module):
        return _adopted(tape, given.ir)
    if isinstance(given, str):
        types = [leaf.element_type for shape in wanted.parameters for leaf in shape.leaves()]
        return _traced(
            tape, "_".join([given, *types[:1]]), _applying(tape, key, given, wanted), wanted
        )
    name = getattr(given, "__name__", "<lambda>")
    return _traced(tape, key if name == "<lambda>" else name, given, wanted)


def _applying(tape: Tape, key: str, word: str, wanted: Wanted) -> Callable[..., Any]:
    builder = tape.builder
    if word.upper() in _DIRECTIONS:
        return lambda *values: builder.compare(*values[:2], word)
    method = word.replace("-", "_").rstrip("_")
    if method.replace("_", "-") not in OPCODES:
        choices = 'an opcode such as "add" or "maximum", or a direction such as "LT",'
        raise Invalid(f"needs {choices} as {key}, but has {brief(word)}")
    apply = getattr(builder, method if hasattr(builder, method) else f"{method}_")
    if key == "to_apply" and isinstance(wanted.result, TupleShape):
        many = len(wanted.result.elements)
        return lambda *values: list(map(apply, values[:many], values[many:]))
    return lambda *values: apply(*values)


def _traced(tape: Tape, name: str, function: Callable[..., Any], wanted: Wanted) -> str:
    """While the function runs, the builder's methods add to the new computation."""
    if isinstance(function, np.ufunc):
        raise Invalid(f'cannot trace NumPy\'s {function.__name__}. Pass an opcode, such as "add"')
    outer = tape.frame, tape.annotations
    frame = tape.frame = Frame(tape.fresh(allowed_name(name), numbered=True))
    tape.annotations = Annotations(tape.annotations.op_name, tape.annotations.op_type)
    result = function(*_arguments(tape, function, wanted.parameters))
    if result is None:
        raise Invalid(f"needs {name} to return a value, but it returns None")
    root = operand(tape, result, wanted.result).name
    tape.frame, tape.annotations = outer
    done = computation_of(frame.name, frame.instructions, root, tape.computations)
    tape.computations[done.name] = done
    return done.name


def _arguments(tape: Tape, function: Callable[..., Any], shapes: Sequence[Shape]) -> list[Value]:
    """A lone tuple is unpacked for a function that takes its elements."""
    if (names := _names(function, len(shapes))) is not None:
        return list(map(tape.parameter, shapes, names))
    is_tuple = len(shapes) == 1 and isinstance(shapes[0], TupleShape)
    elements = getattr(shapes[0], "elements", ()) if is_tuple else ()
    if not is_tuple or _names(function, len(elements)) is None:
        raise Invalid(
            f"passes {count(len(shapes), 'value')} ({shown(*shapes)}) to {tape.frame.name}, "
            f"but the function takes {inspect.signature(function)}"
        )
    return list(tape.parameter(shapes[0]))


def _names(function: Callable[..., Any], many: int) -> list[str | None] | None:
    """What the function calls this many arguments; None if it cannot take them."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # Some built-in functions have none.
        return [None] * many
    try:
        bound = signature.bind(*range(many)).arguments
    except TypeError:
        return None
    names = {number: name for name, number in bound.items() if isinstance(number, int)}
    return [names.get(number) for number in range(many)]


def _adopted(tape: Tape, given: Module) -> str:
    """Copies in a module's computations, under names that are free here."""

    def fresh(name: str) -> str:
        return tape.fresh(allowed_name(name), numbered="." not in name)

    module = runnable(given, check=True).module
    names: dict[str, str] = {}
    for old in module.definitions:
        is_entry = old.name == module.entry_name
        names[old.name] = fresh(module.name if is_entry else old.name)
        own = {instruction.name: fresh(instruction.name) for instruction in old.instructions}
        clones = (clone_instruction(original, own, names) for original in old.instructions)
        instructions = tuple(map(_without_stack_frames, clones))
        new = Computation(names[old.name], instructions, own[old.root_name], old.attributes)
        tape.computations[new.name] = new
    return names[module.entry_name]


def _without_stack_frames(instruction: Instruction) -> Instruction:
    """Writes the source line into the metadata, since the tables stay behind with their module."""
    attributes = instruction.attributes
    if "stack_frame_id" in (metadata := fields(attributes.get("metadata", ""))):
        own = Annotations(metadata.get("op_name", ""), metadata.get("op_type", ""))
        attributes = attributes.without("metadata")
        if instruction.source:
            attributes = attributes.updated(metadata=own.metadata(instruction.source))
    return replace(instruction, attributes=attributes, frames=None)
