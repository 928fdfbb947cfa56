"""One instruction: what it does with its own numbers, and what its result is like."""

from dataclasses import replace

from hlo_lab.analysis.binding import Obstacle, checked_op
from hlo_lab.analysis.dataflow import small_constant
from hlo_lab.analysis.device_counts import is_partitioned
from hlo_lab.analysis.uses import with_inferred_shapes
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation, Module
from hlo_lab.ir.shapes import OmittedShape, TupleShape
from hlo_lab.ir.wording import did_you_mean, shorten
from hlo_lab.ops.op import OPCODES, Op
from hlo_lab.ops.table import definition_of
from hlo_lab.tools.explain import elements
from hlo_lab.tools.explain.opcodes import (
    NO_ELEMENTS,
    Upgraded,
    example_section,
    examples_of,
    meaning,
    upgraded,
)
from hlo_lab.tools.explain.result import Explanation, Section, Table
from hlo_lab.tools.explain.scaled_down import DRAWN
from hlo_lab.tools.explain.shapes import shape_section
from hlo_lab.tools.explain.shardings import sharding_sections
from hlo_lab.values.dtypes import Array

_WIDEST_LINE = 700


def explain_instruction(
    module: Module, owner: Computation, instruction: Instruction
) -> Explanation:
    """Explains an instruction, its opcode in general, its shape and its sharding."""
    if any(isinstance(x.shape, OmittedShape) for x in owner.instructions):
        module = with_inferred_shapes(module)
        owner = module.computations[owner.name]
        instruction = owner.by_name[instruction.name]
    today = upgraded(instruction, owner, module)
    new = today.owner.root
    first, table, is_described = _own(instruction, owner, today)
    sections = [first]
    if definition := definition_of(new):
        name = new.custom_call_target if definition is not OPCODES["custom-call"] else ""
        heading = f"{name or new.opcode} in general"
        sections.append(Section(heading, words=tuple(meaning(definition))))
        if not is_described:
            sections += [example_section(x)[0] for x in examples_of(definition, new.opcode)[:1]]
    if not isinstance(instruction.shape, OmittedShape):
        sections.append(
            replace(shape_section(instruction.shape), heading="Its shape", is_aside=True)
        )
    if "sharding" in instruction.attributes:
        sections += _sharding(module, instruction)
    return Explanation(instruction.name, tuple(sections), table, (module.document.path,))


def _own(
    instruction: Instruction, owner: Computation, today: Upgraded
) -> tuple[Section, Table, bool]:
    """The instruction's own section and table, and whether it passed its shape rule."""
    new, section = today.owner.root, Section(code=_line(instruction, owner))
    words = [f"This is HLO of an earlier year. {' '.join(today.reasons)}"] if today.reasons else []
    if definition_of(new) is None:
        close = did_you_mean(new.opcode, OPCODES)
        words.append(f"hlo-lab does not know the opcode `{new.opcode}`.{close}")
        return replace(section, words=tuple(words)), NO_ELEMENTS, False
    op: Op | None = None
    picture, table = None, NO_ELEMENTS

    def value_of(name: str) -> Array | None:
        return small_constant(owner if name in owner.by_name else today.owner, name)

    try:
        op = checked_op(new, today.owner, today.computations)
        words += filter(None, [op.describe(*new.operands)])
        if new.opcode in DRAWN:
            found = elements.dependence_of(op, new.operands, value_of)
            picture, table = elements.picture(found, new.name), Table(elements.COLUMNS, found.rows)
    except Obstacle as why:
        words.append(str(why))
    return replace(section, words=tuple(words), picture=picture), table, op is not None


def _line(instruction: Instruction, owner: Computation) -> str:
    """Its line of HLO, with the shapes of its operands and without its metadata."""

    def typed(name: str) -> str:
        operand = owner.by_name.get(name)
        if operand is None or isinstance(operand.shape, TupleShape):
            return name
        return (
            f"{operand.shape.text(layout=instruction.opcode in ('bitcast', 'copy'))} {name}".strip()
        )

    inside = instruction.literal or ", ".join(map(typed, instruction.operands))
    head = " ".join(
        filter(
            None,
            [f"{instruction.name} =", shorten(str(instruction.shape), 200), instruction.opcode],
        )
    )
    attributes = shorten(instruction.attributes.without("metadata").text, _WIDEST_LINE)
    return ", ".join(filter(None, [f"{head}({shorten(inside, _WIDEST_LINE)})", attributes]))


def _sharding(module: Module, instruction: Instruction) -> list[Section]:
    text, is_local = instruction.attributes["sharding"], is_partitioned(module)
    try:
        sections = sharding_sections(text, instruction.shape, is_local=is_local)
    except HloLabError as error:
        sections = [Section(code=shorten(text, _WIDEST_LINE), words=(str(error),))]
    words = sections[0].words
    if is_local and any(x.picture for x in sections):
        words = ("XLA has partitioned this module, so its shape is that of one piece.", *words)
    return [replace(sections[0], heading="Its sharding", words=words), *sections[1:]]
