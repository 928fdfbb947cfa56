"""One instruction: what it does with its own numbers, and what its result is like."""

from dataclasses import replace

from hlo_lab.analysis.binding import Current, Obstacle, checked_op, current
from hlo_lab.analysis.constants import small_constant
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
from hlo_lab.tools.explain.opcodes import NO_ELEMENTS, example_section, examples_of, meaning
from hlo_lab.tools.explain.result import Explanation, Section, Table
from hlo_lab.tools.explain.scaled_down import DRAWN
from hlo_lab.tools.explain.shapes import shape_section
from hlo_lab.tools.explain.shardings import sharding_sections
from hlo_lab.values.dtypes import Array

_WIDEST_LINE = 700


def explain_instruction(module: Module, owner: Computation, each: Instruction) -> Explanation:
    if any(isinstance(x.shape, OmittedShape) for x in owner.instructions):
        module = with_inferred_shapes(module)
        owner = module.computations[owner.name]
        each = owner.by_name[each.name]
    today = current(each, owner, module)
    new = today.owner.root
    first, table, is_described = _own(each, owner, today)
    sections = [first]
    if definition := definition_of(new):
        name = new.custom_call_target if definition is not OPCODES["custom-call"] else ""
        heading = f"{name or new.opcode} in general"
        sections.append(Section(heading, words=tuple(meaning(definition))))
        if not is_described:
            sections += [example_section(x)[0] for x in examples_of(definition, new.opcode)[:1]]
    if not isinstance(each.shape, OmittedShape):
        sections.append(replace(shape_section(each.shape), heading="Its shape", is_aside=True))
    if "sharding" in each.attributes:
        sections += _sharding(module, each)
    return Explanation(each.name, tuple(sections), table, (module.document.path,))


def _own(each: Instruction, owner: Computation, today: Current) -> tuple[Section, Table, bool]:
    """The last is whether the instruction passed its shape rule."""
    new, section = today.owner.root, Section(code=_line(each, owner))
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
            found = elements.elements(op, new.operands, value_of)
            picture, table = elements.picture(found, new.name), Table(elements.COLUMNS, found.rows)
    except Obstacle as why:
        words.append(str(why))
    return replace(section, words=tuple(words), picture=picture), table, op is not None


def _line(each: Instruction, owner: Computation) -> str:
    """With the shapes of its operands, and without its metadata."""

    def typed(name: str) -> str:
        operand = owner.by_name.get(name)
        if operand is None or isinstance(operand.shape, TupleShape):
            return name
        return f"{operand.shape.text(layout=each.opcode in ('bitcast', 'copy'))} {name}".strip()

    inside = each.literal or ", ".join(map(typed, each.operands))
    head = " ".join(filter(None, [f"{each.name} =", shorten(str(each.shape), 200), each.opcode]))
    attributes = shorten(each.attributes.without("metadata").text, _WIDEST_LINE)
    return ", ".join(filter(None, [f"{head}({shorten(inside, _WIDEST_LINE)})", attributes]))


def _sharding(module: Module, each: Instruction) -> list[Section]:
    text, is_local = each.attributes["sharding"], is_partitioned(module)
    try:
        sections = sharding_sections(text, each.shape, is_local=is_local)
    except HloLabError as error:
        sections = [Section(code=shorten(text, _WIDEST_LINE), words=(str(error),))]
    words = sections[0].words
    if is_local and any(x.picture for x in sections):
        words = ("XLA has partitioned this module, so its shape is that of one piece.", *words)
    return [replace(sections[0], heading="Its sharding", words=words), *sections[1:]]
