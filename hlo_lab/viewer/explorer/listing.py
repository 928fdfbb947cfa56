"""The module's text, a page of rows at a time. A row is a list of pieces to highlight."""

import re
from bisect import bisect_right
from itertools import accumulate
from typing import Any

from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation, Module
from hlo_lab.ir.wording import printable, shorten
from hlo_lab.syntax.printer import to_text
from hlo_lab.viewer.explorer.facts import brief

PAGE_ROWS = 100
_MOST_OPERANDS = 40
_MOST_ATTRIBUTES = 24
_WIDEST_PIECE = 200
_QUIET = ("metadata", "backend_config", "frontend_attributes")
_BOUND = re.compile(r"(<=\d+)")
_AROUND_EACH = 3
"""A computation's rows besides its instructions: a blank one, its head and its brace."""

Piece = list[str]
"""Text and a style and, for a link, the instruction or computation that it leads to."""


class Listing:
    def __init__(self, module: Module) -> None:
        self._module = module
        sizes = (len(each.instructions) + _AROUND_EACH for each in module.definitions)
        *self._starts, self.length = accumulate(sizes, initial=1)
        self._numbers = {id(each): n for n, each in enumerate(module.definitions)}
        self._places: dict[int, dict[str, int]] = {}

    def row_of(self, owner: Computation, name: str | None = None) -> int:
        """That of an instruction, or of the computation's head."""
        number = self._numbers[id(owner)]
        if name is None:
            return self._starts[number] + 1
        if number not in self._places:
            names = [each.name for each in owner.instructions]
            self._places[number] = dict(zip(names[::-1], range(len(names))[::-1], strict=True))
        return self._starts[number] + 2 + self._places[number][name]

    def page(self, number: int) -> list[dict[str, Any]]:
        rows = range(max(number, 0) * PAGE_ROWS, min((number + 1) * PAGE_ROWS, self.length))
        return [self._row(row) for row in rows]

    def _row(self, row: int) -> dict[str, Any]:
        module = self._module
        if row == 0:
            rest = f", {module.attributes.text}" if module.attributes.text else ""
            return _made([["HloModule ", "word"], [module.name, "name"], [rest, "quiet"]])
        number = bisect_right(self._starts, row) - 1
        owner, place = module.definitions[number], row - self._starts[number] - 2
        if place == -1:
            entry = "ENTRY " * (owner.name == module.entry_name)
            head = [[entry, "word"], [f"%{owner.name}", "callee", owner.name], [" {", ""]]
            return _made(head, owner.line)
        if not 0 <= place < len(owner.instructions):
            return _made([["}" * (place > 0), ""]])
        each = owner.instructions[place]
        if module.computations[owner.name] is not owner:  # An earlier one has its name.
            return _made([[f"  {to_text(each)}", "quiet"]], each.line)
        return {
            **_made(self._pieces(owner, each), each.line),
            "name": module.label(owner, each.name),
        }

    def _pieces(self, owner: Computation, each: Instruction) -> list[Piece]:
        module = self._module
        pieces = [["  ROOT " if each.name == owner.root_name else "  ", "word"]]
        pieces += [[f"%{each.name}", "name"], [" = ", ""]]
        shape = _BOUND.split(brief(each.shape, _WIDEST_PIECE, layout=True))
        pieces += [[part, "bound" if n % 2 else "shape"] for n, part in enumerate(shape)]
        pieces += [[f" {each.opcode}", "word"], [f"({each.literal[: _WIDEST_PIECE + 1]}", ""]]
        for position, name in enumerate(each.operands[:_MOST_OPERANDS]):
            link = (
                ["operand", module.label(owner, name)] if name in owner.by_name else ["undefined"]
            )
            pieces += [[", " * bool(position), ""], [f"%{name}", *link]]
        more = len(each.operands) - _MOST_OPERANDS
        pieces.append([f", … {more:,} more)" if more > 0 else ")", ""])
        calls = each.calls
        for key, value in list(each.attributes.items())[:_MOST_ATTRIBUTES]:
            if callees := [name for attribute, name in calls if attribute == key][:_MOST_OPERANDS]:
                pieces.append([f", {key}={'{' * value.startswith('{')}", ""])
                for position, name in enumerate(callees):
                    link = ["callee", name] if name in module.computations else ["undefined"]
                    pieces += [[", " * bool(position), ""], [f"%{name}", *link]]
                pieces.append(["}" * value.startswith("{"), ""])
            else:
                pieces.append([f", {key}={value[:_WIDEST_PIECE]}", "quiet" * (key in _QUIET)])
        return pieces


def _made(pieces: list[Piece], line: int | None = None) -> dict[str, Any]:
    shown = [
        [printable(shorten(text, _WIDEST_PIECE)).replace("\n", " "), *rest]
        for text, *rest in pieces
        if text
    ]
    return {"pieces": shown, "line": line}
