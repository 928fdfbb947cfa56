"""An opcode or a custom-call target in general: its meaning, attributes and examples."""

import inspect
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hlo_lab.analysis.binding import checked_op
from hlo_lab.ir.attributes import Attributes
from hlo_lab.ir.diagnostics import Document
from hlo_lab.ir.errors import UnknownNameError
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation, Module
from hlo_lab.ir.shapes import ArrayShape
from hlo_lab.ir.wording import did_you_mean, listing, shorten
from hlo_lab.ops.example import Example
from hlo_lab.ops.op import OPCODES, TARGETS, Op, attributes_of
from hlo_lab.ops.table import definition_of
from hlo_lab.syntax.parser import parse
from hlo_lab.syntax.printer import to_text
from hlo_lab.tools.explain import elements
from hlo_lab.tools.explain.result import Explanation, Section, Table
from hlo_lab.tools.explain.scaled_down import DRAWN
from hlo_lab.transforms import upgrade
from hlo_lab.transforms.driver import rewrite

NO_ELEMENTS = Table(elements.COLUMNS, tuple)
# One of these leaves the meaning as it is, and the other would put a `convert` in the op's place.
_RULES = [x for x in upgrade.RULES if x not in (upgrade.retired_metadata, upgrade.unsigned_size)]


@dataclass(frozen=True)
class Upgraded:
    """An instruction in today's HLO, as the root of a computation with little but its operands."""

    owner: Computation
    computations: Mapping[str, Computation]
    reasons: tuple[str, ...]
    """Why it is no longer written as it was."""


def upgraded(instruction: Instruction, owner: Computation, module: Module) -> Upgraded:
    """Upgrades one instruction, whatever the state of the rest of its module."""
    names = (name for name in dict.fromkeys(instruction.operands) if name != instruction.name)
    operands = filter(None, map(owner.by_name.get, names))
    part = Computation("", (*operands, instruction), instruction.name)
    done = rewrite(Module("", (part,), part.name), _RULES)
    reasons = tuple(x.reason for x in done.changes if x.instruction == instruction.name)
    computations = ChainMap(dict(done.module.computations), dict(module.computations))
    return Upgraded(done.module.entry, computations, reasons)


def explain_opcode(word: str) -> Explanation:
    """Explains an opcode or a custom-call target, in any of its spellings."""
    name, definition, remarks = _looked_up(word)
    kind = "A custom-call target." if name in TARGETS else f"Family: {definition.family}."
    facts = " ".join(filter(None, [kind, attribute_words(definition)]))
    sections = [Section(words=(*remarks, *meaning(definition), facts))]
    table = NO_ELEMENTS
    for example in examples_of(definition, name):
        section, table = example_section(example)
        sections.append(section)
    return Explanation(name, tuple(sections), table)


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


def examples_of(definition: type[Op], name: str) -> list[Example]:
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


def example_section(example: Example) -> tuple[Section, Table]:
    """An example with its picture if it can be drawn, and the table of that picture."""
    module, section = _module_of(example), Section("Example", example_text(example))
    root, parameters = module.entry.root, module.entry.parameters
    given = {x.name: value for x, value in zip(parameters, example.inputs(), strict=True)}
    is_plain = isinstance(root.shape, ArrayShape) and not module.is_dynamic
    if not (root.opcode in DRAWN and is_plain and given.keys() >= set(root.operands)):
        return section, NO_ELEMENTS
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
        old = Instruction("x", name, ArrayShape("f32"), attributes=Attributes())
        owner = Computation("", (old,), old.name)
        today = upgraded(old, owner, Module("", (owner,), owner.name))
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
