"""What each node says, and the size of the box that holds it."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from hlo_lab.ir.attributes import unquote
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.shapes import Shape, TupleShape
from hlo_lab.ir.wording import shorten
from hlo_lab.views.graph.scene import Chip, Scene

FONT_SIZE = 12
ROW_HEIGHT = 17
PADDING = 8
# Wide enough for the common monospaced fonts, whose characters take 0.6 of their size.
_CHARACTER_WIDTH = 7.3
_MOST_CHARACTERS = 56
_MOST_ROWS = 6
_INDENT = "\N{NO-BREAK SPACE}"
_KEY_ATTRIBUTES = ("custom_call_target", "direction", "kind", "index", "slice", "dimensions")


class Row(NamedTuple):
    kind: Literal["name", "opcode", "shape", "chip", "undefined", "call", "more"]
    text: str
    target: str = ""
    """The operand of a chip, or the computation of a call."""


@dataclass(frozen=True)
class Box:
    instruction: Instruction
    rows: tuple[Row, ...]

    @property
    def width(self) -> int:
        return round(max(len(row.text) for row in self.rows) * _CHARACTER_WIDTH) + 2 * PADDING + 4

    @property
    def height(self) -> int:
        return len(self.rows) * ROW_HEIGHT + PADDING + 2


def boxes(scene: Scene) -> list[Box]:
    return [_box(scene, each) for each in scene.nodes]


def _box(scene: Scene, each: Instruction) -> Box:
    root = "ROOT " if each.name == scene.computation.root_name else ""
    rows = [
        Row("name", root + each.name),
        Row("opcode", _operation(each)),
        *_capped([Row("shape", line) for line in _shape_lines(each.shape)], "elements"),
        *_capped([_chip(scene, chip) for chip in scene.chips[each.name]], "operands"),
        *_capped([Row("call", f"▸ {_role(key)}{name}", name) for key, name in each.calls], "calls"),
    ]
    return Box(each, tuple(row._replace(text=shorten(row.text, _MOST_CHARACTERS)) for row in rows))


def _operation(each: Instruction) -> str:
    if each.literal:
        return f"{each.opcode}({_literal(each)})"
    for key in _KEY_ATTRIBUTES:
        if (value := each.attributes.get(key, "{}")) != "{}":
            return f"{each.opcode} {' '.join(unquote(value).split())}"
    return each.opcode


def _literal(constant: Instruction) -> str:
    return shorten(" ".join(constant.literal[:200].split()), 24)


def _shape_lines(shape: Shape) -> list[str]:
    text = str(shape)
    if not isinstance(shape, TupleShape) or len(text) <= _MOST_CHARACTERS:
        return [text or "(shape not given)"]
    last = len(shape.elements) - 1
    return [
        f"{_INDENT if index else '('}{element}{')' if index == last else ','}"
        for index, element in enumerate(shape.elements)
    ]


def _chip(scene: Scene, chip: Chip) -> Row:
    if chip.why == "undefined":
        return Row("undefined", f"{chip.position}: {chip.name} is undefined")
    if chip.why != "folded":
        return Row("chip", f"{chip.position}: ↑ {chip.name}", chip.name)
    constant = scene.computation.by_name[chip.name]
    if constant.operands:
        constant = scene.computation.by_name[constant.operands[0]]
    return Row("chip", f"{chip.position}: {chip.name} = {_literal(constant)}", chip.name)


def _role(attribute: str) -> str:
    role = attribute.removesuffix("_computation")
    return "" if role in ("to_apply", "calls") or role.endswith("s") else f"{role}: "


def _capped(rows: list[Row], what: str) -> list[Row]:
    if len(rows) <= _MOST_ROWS:
        return rows
    return [*rows[: _MOST_ROWS - 1], Row("more", f"… {len(rows) - _MOST_ROWS + 1:,} more {what}")]
