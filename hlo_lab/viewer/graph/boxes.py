"""What each node says, and the size of the box that holds it."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import PureWindowsPath
from typing import Literal, NamedTuple

from hlo_lab.analysis.scopes import op_name, split_scope
from hlo_lab.ir.attributes import unquote
from hlo_lab.ir.frames import file_label
from hlo_lab.ir.module import Computation, Instruction
from hlo_lab.ir.shapes import Shape, TupleShape
from hlo_lab.ir.wording import count, shorten
from hlo_lab.viewer.graph.scene import Chip, Scene
from hlo_lab.viewer.graph.views import Node, roles
from hlo_lab.viewer.outline.groups import MOST_CHIPS, Group, commonest_sources, gist
from hlo_lab.viewer.outline.terms import tail

FONT_SIZE = 12
ROW_HEIGHT = 17
INSET = 13
BUTTON = 19
# Wide enough for the common monospaced fonts, whose characters take 0.6 of their size.
_CHARACTER_WIDTH = 7.3
_MOST_CHARACTERS = 52
_GIST_CHARACTERS = 36
_PATH_CHARACTERS = 40
_SCOPE_CHARACTERS = 22
_MOST_GROUP_CHIPS = 2
_INDENT = "\N{NO-BREAK SPACE}"
_KEY_ATTRIBUTES = ("custom_call_target", "direction", "kind", "index", "slice", "dimensions")

Seen = Callable[[str], tuple[list[str], str, int] | None]
"""For an instruction that ran: its real shapes, a glance at its last value, and its runs."""


class Row(NamedTuple):
    """One line in a node's box."""

    kind: Literal["name", "title", "shape", "value", "quiet", "chip", "undefined", "call"]
    text: str
    aside: str = ""
    """Stands at the right."""
    target: str = ""
    """The instruction or node that a chip leads to, or the computation of a call."""
    is_dynamic: bool = False
    is_folded: bool = False

    @property
    def line(self) -> str:
        """The row as plain text."""
        text = f"{self.text}  {self.aside}".rstrip()
        return f"▸ {text}" if self.kind == "call" else text

    @property
    def width(self) -> float:
        """Its width in pixels, with its buttons."""
        buttons = {"title": 2, "call": 1}.get(self.kind, 0) * BUTTON
        return text_width(self.line) + (buttons + 4 if buttons else 0)


class Box(NamedTuple):
    """A node with the rows that it shows, and its size in pixels."""

    node: Node
    rows: list[Row]
    width: int
    height: int


def text_width(text: str) -> float:
    """The width of a text in pixels, in the graph's font."""
    wide = 0 if text.isascii() else sum(unicodedata.east_asian_width(x) in "WF" for x in text)
    return (len(text) + wide) * _CHARACTER_WIDTH


def boxes(scene: Scene, seen: Seen | None = None) -> list[Box]:
    """The box of each node of a scene. `seen` adds the values of a trace."""
    found = []
    for node in scene.nodes.values():
        item = node.item
        rows = (
            _group(scene, node, item) if isinstance(item, Group) else _op(scene, node, item, seen)
        )
        if outward := scene.outward[node.key]:
            rows.append(_far_end(scene, node, "↓ ", outward))
        rows = _shortened(rows, _MOST_CHARACTERS)
        width = round(max(row.width for row in rows)) + INSET + 9
        found.append(Box(node, rows, width, len(rows) * ROW_HEIGHT + 9))
    return found


def refilled(box: Box, rows: list[Row]) -> Box:
    """The box with other rows, which are cut so that it keeps its size."""
    most = int((box.width - INSET - 8) / _CHARACTER_WIDTH)
    kept = _shortened(rows[: len(box.rows)], most)
    fitted = [x._replace(aside="") if x.kind == "shape" and len(x.line) > most else x for x in kept]
    return box._replace(rows=fitted)


def _shortened(rows: list[Row], most: int) -> list[Row]:
    return [row._replace(text=shorten(row.text, most)) for row in rows]


def _group(scene: Scene, node: Node, group: Group) -> list[Row]:
    one = group.entrance
    files = Counter(source.file for source in commonest_sources(scene.module, one).elements())
    file = "".join(_file_name(name) for name, _ in files.most_common(1))
    size, holds = count(len(group.instructions), "instruction"), gist(one.opcodes, _GIST_CHARACTERS)
    if group is not one:
        size, holds = f"{size} in all", f"each: {holds}"
    rows = [Row("title", group.title), Row("quiet", size, file), Row("value", holds)]
    chips = scene.inward[node.key]
    apart = chips if len(chips) <= _MOST_GROUP_CHIPS else chips[: _MOST_GROUP_CHIPS - 1]
    rows += [_far_end(scene, node, "↑ ", [chip]) for chip in apart]
    return [*rows, _far_end(scene, node, "↑ ", chips[len(apart) :])] if chips != apart else rows


def _op(scene: Scene, node: Node, instruction: Instruction, seen: Seen | None) -> list[Row]:
    root = "ROOT " if instruction.name == node.outline.computation.root_name else ""
    real, glance, runs = (seen and seen(node.key)) or ([], "", 0)
    value = Row("value", glance, f"last of {runs:,}" if runs > 1 else "")
    shapes = [Row("shape", line) for line in _shape_lines(instruction.shape, real)]
    owner = node.outline.computation
    argument = tail(scene.terms.input_path(owner, instruction.name), _PATH_CHARACTERS)
    aside = shorten(instruction.name, 18) if argument else _place(scene, owner, instruction)
    shapes = _capped(shapes, "elements")
    # By the declared shape, so that a stepper's box has the same rows at every step.
    if len(_shape_lines(instruction.shape, [])[0]) < _GIST_CHARACTERS:
        shapes[0] = shapes[0]._replace(aside=aside)
    elif aside:
        shapes.append(Row("quiet", "", aside))
    name = argument or shorten(instruction.name, 40)
    outputs = scene.terms.output_paths(owner, instruction.name)
    results = [Row("value", f"→ {tail(path, _PATH_CHARACTERS)}") for path in outputs]
    chips = [_operand(scene, node, chip) for chip in scene.inward[node.key]]
    return [
        Row("name", root + name, shorten(_operation(instruction), 40)),
        *shapes,
        *([value] if glance and instruction.opcode != "constant" else []),
        *_capped(results, "outputs"),
        *_capped(chips, "operands"),
        *_capped([_call(scene, instruction, *call) for call in roles(instruction)], "calls"),
    ]


def _place(scene: Scene, owner: Computation, instruction: Instruction) -> str:
    """An instruction's Python line or, where it has none, its scope."""
    if source := scene.module.source_of(owner, instruction):
        return f"{_file_name(source.file)}:{source.line}"
    return tail("/".join(split_scope(op_name(instruction))), _SCOPE_CHARACTERS)


def _file_name(path: str) -> str:
    return shorten(PureWindowsPath(file_label(path)).name, 18)


def _operation(instruction: Instruction) -> str:
    """The opcode, unless the name has it already, with the literal or the key attribute."""
    opcode = "" if instruction.name.partition(".")[0] == instruction.opcode else instruction.opcode
    if instruction.literal:
        is_named_constant = not opcode and instruction.opcode == "constant"
        return _literal(instruction) if is_named_constant else f"{opcode}({_literal(instruction)})"
    for key in _KEY_ATTRIBUTES:
        if (value := instruction.attributes.get(key, "{}")) != "{}":
            value = " ".join(unquote(value[:200]).split())
            return (f"{opcode} index={value}" if key == "index" else f"{opcode} {value}").lstrip()
    return opcode


def _literal(constant: Instruction) -> str:
    return shorten(" ".join(constant.literal[:200].split()), 20)


def _shape_lines(shape: Shape, real: list[str]) -> list[str]:
    if not isinstance(shape, TupleShape):
        return real or [str(shape) or "(shape not given)"]
    parts = real or [element.text(layout=False) for element in shape.elements]
    if len(whole := f"({', '.join(parts)})") <= _MOST_CHARACTERS:
        return [whole]
    last = len(parts) - 1
    return [f"{_INDENT if n else '('}{x}{')' if n == last else ','}" for n, x in enumerate(parts)]


def _operand(scene: Scene, node: Node, chip: Chip) -> Row:
    owner = node.outline.computation
    if chip.why == "undefined":
        return Row("undefined", f"{chip.position}: {chip.name} is undefined")
    other, label = owner.by_name[chip.name], scene.module.label(owner, chip.name)
    name = tail(scene.terms.input_path(owner, chip.name), 36) or shorten(chip.name, 28)
    if chip.why != "folded":
        return Row("chip", f"{chip.position}: ↑ {name}", "", label, other.shape.is_dynamic)
    if other.opcode in ("parameter", "get-tuple-element"):
        shape = shorten(other.shape.text(layout=False), 24)
        return Row("chip", f"{chip.position}: {name}", shape, label, is_folded=True)
    constant = owner.by_name[other.operands[0]] if other.operands else other
    return Row("chip", f"{chip.position}: {name} = {_literal(constant)}", "", label, is_folded=True)


def _far_end(scene: Scene, node: Node, arrow: str, chips: Sequence[Chip]) -> Row:
    """One chip for several edges. It leads to the first."""
    first, owner = chips[0], node.outline.computation
    other = scene.nodes[first.node].item if first.node else None
    more = f"+{len(chips) - 1:,}" if len(chips) > 1 else ""
    if isinstance(other, Group):
        return Row("chip", arrow + shorten(other.title, 32), more, first.node)
    name = tail(scene.terms.input_path(owner, first.name), 32) or shorten(first.name, 32)
    return Row("chip", arrow + name, more, scene.module.label(owner, first.name))


def _call(scene: Scene, caller: Instruction, role: str, name: str) -> Row:
    if (callee := scene.module.computations.get(name)) is None:
        return Row("undefined", f"? {role}{name}")
    opcodes = Counter(x.opcode for x in callee.instructions if x.opcode != "parameter")
    if caller.opcode == "fusion" and opcodes:
        return Row("call", gist(opcodes, _GIST_CHARACTERS - 6), count(opcodes.total(), "op"), name)
    about = next(iter(opcodes)) if opcodes.total() == 1 else count(opcodes.total(), "op")
    return Row("call", role + shorten(name, 30), shorten(about, 16), name)


def _capped(rows: list[Row], what: str) -> list[Row]:
    """The rows, cut to a few. Those that carry a dynamic size are the last to go."""
    if len(rows) <= MOST_CHIPS:
        return rows
    kept = sorted(sorted(range(len(rows)), key=lambda n: not rows[n].is_dynamic)[: MOST_CHIPS - 2])
    return [*(rows[n] for n in kept), Row("quiet", f"… {len(rows) - len(kept):,} more {what}")]
