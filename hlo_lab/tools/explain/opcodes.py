"""An opcode or a custom-call target in general, and one instruction with its own numbers."""

import inspect
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hlo_lab.analysis.dataflow import small_constant
from hlo_lab.analysis.device_counts import is_partitioned
from hlo_lab.analysis.uses import Obstacle, checked_op, with_inferred_shapes
from hlo_lab.ir.diagnostics import Document
from hlo_lab.ir.errors import HloLabError, UnknownNameError
from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.shapes import ArrayShape, OmittedShape, TupleShape
from hlo_lab.ir.wording import did_you_mean, listing, shorten
from hlo_lab.ops.op import OPCODES, TARGETS, Example, Op, attributes_of
from hlo_lab.ops.table import definition_of
from hlo_lab.syntax.parser import parse
from hlo_lab.syntax.printer import to_text
from hlo_lab.tools.explain import elements
from hlo_lab.tools.explain.result import Explanation, Section, Table
from hlo_lab.tools.explain.scaled_down import DRAWN
from hlo_lab.tools.explain.shapes import shape_section
from hlo_lab.tools.explain.shardings import sharding_sections
from hlo_lab.transforms import upgrade
from hlo_lab.transforms.driver import rewrite
from hlo_lab.values.dtypes import Array

_WIDEST_LINE = 700
_NO_ELEMENTS = Table(elements.COLUMNS, tuple)
# One of these leaves the meaning as it is, and the other would put a `convert` in the op's place.
_RULES = [x for x in upgrade.RULES if x not in (upgrade.retired_metadata, upgrade.unsigned_size)]


@dataclass(frozen=True)
class _Upgraded:
    """An instruction in today's HLO, as the root of a computation with little but its operands."""

    owner: Computation
    computations: Mapping[str, Computation]
    reasons: tuple[str, ...]
    """Why it is no longer written as it was."""


def _upgraded(instruction: Instruction, owner: Computation, module: Module) -> _Upgraded:
    """Upgrades one instruction, whatever the state of the rest of its module."""
    names = (name for name in dict.fromkeys(instruction.operands) if name != instruction.name)
    operands = filter(None, map(owner.by_name.get, names))
    part = Computation("", (*operands, instruction), instruction.name)
    done = rewrite(Module("", (part,), part.name), _RULES)
    reasons = tuple(x.reason for x in done.changes if x.instruction == instruction.name)
    computations = ChainMap(dict(done.module.computations), dict(module.computations))
    return _Upgraded(done.module.entry, computations, reasons)


def explain_opcode(word: str) -> Explanation:
    """Explains an opcode or a custom-call target, in any of its spellings."""
    name, definition, remarks = _looked_up(word)
    kind = "A custom-call target." if name in TARGETS else f"Family: {definition.family}."
    facts = " ".join(filter(None, [kind, attribute_words(definition)]))
    sections = [Section(words=(*remarks, *meaning(definition), facts))]
    table = _NO_ELEMENTS
    for example in _examples_of(definition, name):
        section, table = _example_section(example)
        sections.append(section)
    return Explanation(name, tuple(sections), table)


def explain_instruction(
    module: Module, owner: Computation, instruction: Instruction
) -> Explanation:
    """Explains an instruction, its opcode in general, its shape and its sharding."""
    if any(isinstance(x.shape, OmittedShape) for x in owner.instructions):
        module = with_inferred_shapes(module)
        owner = module.computations[owner.name]
        instruction = owner.by_name[instruction.name]
    today = _upgraded(instruction, owner, module)
    new = today.owner.root
    first, table, is_described = _own(instruction, owner, today)
    sections = [replace(first, words=(*first.words, *_origin(module, owner, instruction)))]
    if definition := definition_of(new):
        name = new.custom_call_target if definition is not OPCODES["custom-call"] else ""
        heading = f"{name or new.opcode} in general"
        sections.append(Section(heading, words=tuple(meaning(definition))))
        if not is_described:
            sections += [_example_section(x)[0] for x in _examples_of(definition, new.opcode)[:1]]
    if not isinstance(instruction.shape, OmittedShape):
        shape = shape_section(instruction.shape)
        sections.append(replace(shape, heading="Its shape", is_aside=True))
    if "sharding" in instruction.attributes:
        sections += _sharding(module, instruction)
    return Explanation(instruction.name, tuple(sections), table, (module.document.path,))


def _origin(module: Module, owner: Computation, instruction: Instruction) -> list[str]:
    """A sentence on where in the user's program an instruction is from, if that is known."""
    if not (where := module.where(owner, instruction)):
        return []
    side = "the backward pass of " if module.is_backward(owner, instruction) else ""
    return [f"It comes from {side}`{where}`."]


def _own(
    instruction: Instruction, owner: Computation, today: _Upgraded
) -> tuple[Section, Table, bool]:
    """The instruction's own section and table, and whether it passed its shape rule."""
    new, section = today.owner.root, Section(code=_line(instruction, owner))
    words = [f"This is HLO of an earlier year. {' '.join(today.reasons)}"] if today.reasons else []
    if definition_of(new) is None:
        close = did_you_mean(new.opcode, OPCODES)
        words.append(f"hlo-lab does not know the opcode `{new.opcode}`.{close}")
        return replace(section, words=tuple(words)), _NO_ELEMENTS, False
    op: Op | None = None
    picture, table = None, _NO_ELEMENTS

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
        with_layout = instruction.opcode in ("bitcast", "copy")
        return f"{operand.shape.text(layout=with_layout)} {name}".strip()

    inside = instruction.literal or ", ".join(map(typed, instruction.operands))
    shape = shorten(str(instruction.shape), 200)
    head = " ".join(filter(None, [f"{instruction.name} =", shape, instruction.opcode]))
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


def meaning(definition: type[Op]) -> list[str]:
    """The paragraphs of an op's docstring."""
    return [" ".join(text.split()) for text in (inspect.getdoc(definition) or "").split("\n\n")]


def attribute_words(definition: type[Op]) -> str:
    """Lists an op's required and optional attributes."""
    keys = [key for key in attributes_of(definition) if key != "custom_call_target"]
    groups = {
        "Required": [f"`{key}`" for key in keys if not hasattr(definition, key)],
        "Optional": [f"`{key}`" for key in keys if hasattr(definition, key)],
    }
    return " ".join(f"{kind}: {', '.join(keys)}." for kind, keys in groups.items() if keys)


def _examples_of(definition: type[Op], name: str) -> list[Example]:
    """The examples that use this name, or else all: one definition can serve several names."""
    own = [x for x in definition.examples if f" {name}(" in x.text or f'"{name}"' in x.text]
    return own or list(definition.examples)


def example_text(example: Example) -> str:
    """An example's HLO, with the values in comments."""
    module = _module_of(example)
    given = [example.inputs(device) for device in range(example.devices)]
    lines = example.uses.strip().splitlines()
    for instruction in module.entry.instructions:
        line, values = to_text(instruction).replace("%", ""), []
        if instruction.parameter_number is not None:
            values = [own[instruction.parameter_number] for own in given]
        if instruction is module.entry.root and example.gives is not NotImplemented:
            values = example.gives if example.devices > 1 else [example.gives]
        places = [f"device {n}: " if example.devices > 1 else "" for n in range(len(values))]
        comment = "; ".join(at + _written(x) for at, x in zip(places, values, strict=True))
        gap = "\n  " if len(line) + len(comment) > 90 else "  "
        lines.append(f"{line}{gap}// {comment}" if comment else line)
    return "\n".join(lines)


def _example_section(example: Example) -> tuple[Section, Table]:
    """An example with its picture if it can be drawn, and the table of that picture."""
    module, section = _module_of(example), Section("Example", example_text(example))
    root, parameters = module.entry.root, module.entry.parameters
    given = {x.name: value for x, value in zip(parameters, example.inputs(), strict=True)}
    is_plain = isinstance(root.shape, ArrayShape) and not module.is_dynamic
    if not (root.opcode in DRAWN and is_plain and given.keys() >= set(root.operands)):
        return section, _NO_ELEMENTS
    op = checked_op(root, module.entry, module.computations)
    found = elements.dependence_of(op, root.operands, lambda name: np.asarray(given[name]))
    values = [*(np.asarray(given[name]) for name in root.operands), np.asarray(example.gives)]
    picture = elements.picture(found, root.name, () if found.is_scaled else values)
    words = tuple(filter(None, [op.describe(*root.operands)]))
    return replace(section, words=words, picture=picture), Table(elements.COLUMNS, found.rows)


def _module_of(example: Example) -> Module:
    module = parse(Document("<example>", example.module_text())).module
    assert module is not None
    return module


def _written(value: Any) -> str:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        inner = ", ".join(map(_written, value))
        return f"[{inner}]" if isinstance(value, list) else f"({inner})"
    if isinstance(value, float | complex):
        return f"{value:.7g}"
    return "any" if value is ... else "token" if value is None else str(value).lower()


def _looked_up(word: str) -> tuple[str, type[Op], tuple[str, ...]]:
    if word in TARGETS:
        return word, TARGETS[word], ()
    for name in _spellings(word):
        old = Instruction("x", name, ArrayShape("f32"))
        owner = Computation("", (old,), old.name)
        today = _upgraded(old, owner, Module("", (owner,), owner.name))
        new = today.owner.root
        if definition := definition_of(new):
            if new.opcode != name:
                written = ", ".join(filter(None, [new.opcode, new.attributes.text]))
                return new.opcode, definition, (f"`{name}` is an old spelling of `{written}`.",)
            stem = name.rpartition("-")[0]
            remark = f"`{name}` is short for an asynchronous op that wraps a lone `{stem}`."
            return name, definition, () if name in OPCODES else (remark,)
    longer = [name for name in OPCODES if word and name.startswith(word.lower())]
    close = f" Did you mean {listing(longer)}?" if longer else ""
    raise UnknownNameError(
        f"{shorten(word, 60)!r} is no opcode or custom-call target that hlo-lab knows."
        f"{close or did_you_mean(word[:100], [*OPCODES, *TARGETS])} "
        "For an instruction, give its module first, and then its name."
    )


def _spellings(word: str) -> Iterator[str]:
    """As written, and then as if it were `kAllReduce`, `all_reduce` or `stablehlo.all_reduce`."""
    yield word
    stem = re.sub(r"^(?:k(?=[A-Z])|(?:stablehlo|mhlo)\.)", "", word)
    yield re.sub(r"(?<=[a-z])(?=[A-Z])|[_ ]", "-", stem).lower()
