"""Prints the IR as HLO text that parses back to an equal value."""

from hlo_lab.ir.attributes import Attributes
from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.shapes import OmittedShape
from hlo_lab.ir.wording import printable
from hlo_lab.syntax.shapes import OVERRIDDEN


def to_text(value: Module | Computation | Instruction) -> str:
    """HLO text that parses back to an equal value. Control characters are escaped."""
    # Strings were escaped when they were read, which leaves comments and broken names.
    if isinstance(value, Instruction):
        return printable(_instruction(value))
    return printable(_module(value) if isinstance(value, Module) else _computation(value))


def _module(module: Module) -> str:
    blocks = [f"HloModule {module.name}{_attributes(module.attributes)}"]
    if module.frames:
        for name, rows in module.frames.by_name().items():
            blocks.append("\n".join([name, *(f"{n} {row}" for n, row in enumerate(rows, 1))]))
    entry = module.entry
    blocks += [("ENTRY " if c is entry else "") + _computation(c) for c in module.definitions]
    return "\n\n".join(blocks) + "\n"


def _computation(computation: Computation) -> str:
    root = computation.root
    lines = [f"%{computation.name}{_signature(computation)} {{"]
    for instruction in computation.instructions:
        lines.append(("  ROOT " if instruction is root else "  ") + _instruction(instruction))
    lines.append("}" + _attributes(computation.attributes))
    return "\n".join(lines)


def _signature(computation: Computation) -> str:
    root, result = computation.root, computation.root.shape
    # With an operand's shape left out, it cannot be told whether XLA will override the root's.
    sources = map(computation.by_name.get, root.operands) if root.opcode in OVERRIDDEN else ()
    if any(source and isinstance(source.shape, OmittedShape) for source in (root, *sources)):
        return ""
    parameters = (f"{p.name}: {p.shape.text(layout=False)}" for p in computation.parameters)
    return f" ({', '.join(parameters)}) -> {result.text(layout=False)}"


def _instruction(instruction: Instruction) -> str:
    inside = instruction.literal or ", ".join(f"%{name}" for name in instruction.operands)
    definition = f"{instruction.shape} {instruction.opcode}({inside})".lstrip()
    return f"%{instruction.name} = {definition}{_attributes(instruction.attributes)}"


def _attributes(attributes: Attributes) -> str:
    return f", {attributes.text}" if attributes.text else ""
