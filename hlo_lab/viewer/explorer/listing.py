"""The module as text: its highlighted listing, and the search through its instructions."""

import heapq
import re
from bisect import bisect_right
from itertools import accumulate
from typing import Any, NamedTuple

from hlo_lab.analysis.scopes import op_name
from hlo_lab.ir.module import Computation, Instruction
from hlo_lab.ir.wording import printable, shorten
from hlo_lab.syntax.printer import to_text
from hlo_lab.viewer.explorer.facts import brief
from hlo_lab.viewer.outline.terms import UserTerms, tail

Piece = list[str]
"""Text and a style and, for a link, the instruction or computation that it leads to."""

PAGE_ROWS = 100
MOST_HITS = 100
_MOST_OPERANDS = 40
_MOST_ATTRIBUTES = 24
_WIDEST_PIECE = 200
_WIDEST_ASIDE = 44
_LINE_NUMBER = re.compile(r":\d+$")
_QUIET = ("metadata", "backend_config", "frontend_attributes")
_BOUND = re.compile(r"(<=\d+)")
_EXTRA_ROWS = 3
"""A computation's rows besides its instructions: a blank one, its head and its brace."""


class Listing:
    """A module's text, a page of rows at a time. A row is a list of pieces to highlight."""

    def __init__(self, terms: UserTerms) -> None:
        module = terms.module
        self._module, self._terms = module, terms
        sizes = (len(computation.instructions) + _EXTRA_ROWS for computation in module.definitions)
        *self._starts, self.length = accumulate(sizes, initial=1)
        self._numbers = {id(computation): n for n, computation in enumerate(module.definitions)}
        self._places: dict[int, dict[str, int]] = {}

    def row_of(self, owner: Computation, name: str | None = None) -> int:
        """The row of an instruction, or of the computation's head."""
        number = self._numbers[id(owner)]
        if name is None:
            return self._starts[number] + 1
        if number not in self._places:
            names = [instruction.name for instruction in owner.instructions]
            self._places[number] = dict(zip(names[::-1], range(len(names))[::-1], strict=True))
        return self._starts[number] + 2 + self._places[number][name]

    def page(self, number: int, *, is_hasty: bool = False) -> list[dict[str, Any]]:
        """The rows of one page, as the browser gets them.

        If it `is_hasty`, only the entry's have Python lines, since others need the call graph.
        """
        rows = range(max(number, 0) * PAGE_ROWS, min((number + 1) * PAGE_ROWS, self.length))
        return [self._row(row, is_hasty) for row in rows]

    def _row(self, row: int, is_hasty: bool) -> dict[str, Any]:
        module = self._module
        if row == 0:
            rest = f", {module.attributes.text}" if module.attributes.text else ""
            return _shown_row([["HloModule ", "word"], [module.name, "name"], [rest, "quiet"]])
        number = bisect_right(self._starts, row) - 1
        owner, place = module.definitions[number], row - self._starts[number] - 2
        if place == -1:
            entry = "ENTRY " if owner.name == module.entry_name else ""
            head = [[entry, "word"], [f"%{owner.name}", "callee", owner.name], [" {", ""]]
            return _shown_row(head, owner.line)
        if not 0 <= place < len(owner.instructions):
            return _shown_row([["}" if place > 0 else "", ""]])
        instruction = owner.instructions[place]
        if module.computations[owner.name] is not owner:  # An earlier one has its name.
            return _shown_row([[f"  {to_text(instruction)}", "quiet"]], instruction.line)
        return {
            **_shown_row(self._pieces(owner, instruction), instruction.line),
            "name": module.label(owner, instruction.name),
            **({} if is_hasty and owner is not module.entry else self._origin(owner, instruction)),
        }

    def _origin(self, owner: Computation, instruction: Instruction) -> dict[str, Any]:
        """A row's path or Python line in words, that line's key, and those of its other lines."""
        terms, name = self._terms, instruction.name
        paths = [terms.input_path(owner, name), *terms.output_paths(owner, name)[:1]]
        at = terms.key_of(owner, instruction)
        place = "" if paths[0] or at is None else self._module.where(owner, instruction, short=True)
        words = " → ".join(tail(x, _WIDEST_ASIDE) for x in [paths[0] or place, *paths[1:]]).strip()
        found: dict[str, Any] = {"aside": printable(words)} if words else {}
        fused = terms.keys_within(owner, [instruction]) if instruction.opcode == "fusion" else ()
        if others := {*fused, *terms.keys_of(owner, instruction)} - {at}:
            found["holds"] = sorted(key for key in others if key is not None)
        return found if at is None else {**found, "at": at}

    def _pieces(self, owner: Computation, instruction: Instruction) -> list[Piece]:
        module = self._module
        pieces = [["  ROOT " if instruction.name == owner.root_name else "  ", "word"]]
        pieces += [[f"%{instruction.name}", "name"], [" = ", ""]]
        shape = _BOUND.split(brief(instruction.shape, _WIDEST_PIECE, layout=True))
        pieces += [[part, "bound" if n % 2 else "shape"] for n, part in enumerate(shape)]
        pieces += [
            [f" {instruction.opcode}", "word"],
            [f"({instruction.literal[: _WIDEST_PIECE + 1]}", ""],
        ]
        for position, name in enumerate(instruction.operands[:_MOST_OPERANDS]):
            is_defined = name in owner.by_name
            link = ["operand", module.label(owner, name)] if is_defined else ["undefined"]
            pieces += [[", " if position else "", ""], [f"%{name}", *link]]
        more = len(instruction.operands) - _MOST_OPERANDS
        pieces.append([f", … {more:,} more)" if more > 0 else ")", ""])
        calls = instruction.calls
        for key, value in list(instruction.attributes.items())[:_MOST_ATTRIBUTES]:
            if callees := [name for attribute, name in calls if attribute == key][:_MOST_OPERANDS]:
                opening, closing = ("{", "}") if value.startswith("{") else ("", "")
                pieces.append([f", {key}={opening}", ""])
                for position, name in enumerate(callees):
                    link = ["callee", name] if name in module.computations else ["undefined"]
                    pieces += [[", " if position else "", ""], [f"%{name}", *link]]
                pieces.append([closing, ""])
            else:
                style = "quiet" if key in _QUIET else ""
                pieces.append([f", {key}={value[:_WIDEST_PIECE]}", style])
        return pieces


def _shown_row(pieces: list[Piece], line: int | None = None) -> dict[str, Any]:
    shown = [
        [printable(shorten(text, _WIDEST_PIECE)).replace("\n", " "), *rest]
        for text, *rest in pieces
        if text
    ]
    return {"pieces": shown, "line": line}


class SearchEntry(NamedTuple):
    """The fields in which a search looks for one instruction."""

    name: str
    opcode: str
    """With the target of a custom-call."""
    shape: str
    source: str
    """The paths, the Python line and the `op_name`; for a root, also its computation."""


def search_index(terms: UserTerms) -> list[SearchEntry]:
    """What a search looks through: every instruction."""
    module = terms.module
    shapes: dict[int, str] = {}
    sources: dict[tuple[object, str], str] = {}
    found = []
    owners = module.computations.values()
    for owner, instruction in ((x, y) for x in owners for y in x.instructions):
        if (shape := shapes.get(id(instruction.shape))) is None:
            shape = shapes[id(instruction.shape)] = shorten(str(instruction.shape), 200)
        metadata = instruction.attributes.text.partition("metadata={")[2]
        line = module.source_of(owner, instruction)
        if (source := sources.get((line, metadata))) is None:
            words = f"{tail(str(line or ''), 200)} {op_name(instruction)}".strip()
            source = sources[line, metadata] = printable(shorten(words, 400))
        if paths := terms.paths(owner, instruction.name):
            source = f"{printable(' '.join(paths))} {source}".strip()
        if instruction.name == owner.root_name:
            source = f"{source} (root of {shorten(owner.name, 200)})".lstrip()
        opcode = instruction.opcode
        if opcode == "custom-call":
            opcode = printable(shorten(f"{opcode} {instruction.custom_call_target}", 200))
        found.append(SearchEntry(module.label(owner, instruction.name), opcode, shape, source))
    return found


def saved_index(index: list[SearchEntry]) -> dict[str, Any]:
    """The index in a small form to save.

    It has the names, and for each other field its distinct texts with the number of each
    instruction's.
    """
    fields = []
    for field in range(1, len(SearchEntry._fields)):
        numbers: dict[str, int] = {}
        chosen = [numbers.setdefault(entry[field], len(numbers)) for entry in index]
        fields.append({"texts": list(numbers), "chosen": chosen})
    return {"names": [entry.name for entry in index], "fields": fields}


def search(index: list[SearchEntry], query: str) -> dict[str, Any]:
    """Finds instructions by name, opcode, shape and source, as `widgets/saved.js` does offline.

    Every word must be in some field, or in the one that it names, as in `shape:f32[8`. A whole name
    comes first, then a whole opcode, and then a name that starts with the word. A line's number
    must be whole, so that `model.py:4` does not find `model.py:42`.
    """
    words = [_split(word) for word in re.sub(r"([,:])\s+", r"\1", query.lower()).split()]
    hits = index if words else []
    for field, text in words:
        if field is None:
            hits = [entry for entry in hits if text in "\n".join(entry).lower()]
        else:
            hits = [entry for entry in hits if text in entry[field].lower()]
        if _LINE_NUMBER.search(text):
            whole = re.compile(rf"{re.escape(text)}(?!\d)")
            hits = [entry for entry in hits if whole.search("\n".join(entry).lower())]

    def rank(entry: SearchEntry) -> int:
        name, text = entry.name.rpartition("/")[2].lower(), words[0][1]
        return [name == text, entry.opcode == text, name.startswith(text), True].index(True)

    return {"total": len(hits), "hits": [list(x) for x in heapq.nsmallest(MOST_HITS, hits, rank)]}


def _split(word: str) -> tuple[int | None, str]:
    field, colon, text = word.partition(":")
    if colon and field in SearchEntry._fields:
        return SearchEntry._fields.index(field), text.removeprefix("%")
    return None, word.removeprefix("%")
