"""Finds instructions by name, opcode, shape and source. `widgets/saved.js` does so offline."""

import heapq
import re
from typing import Any, NamedTuple

from hlo_lab.analysis.scopes import op_name
from hlo_lab.ir.module import Module
from hlo_lab.ir.wording import printable, shorten

MOST_HITS = 100


class SearchEntry(NamedTuple):
    """The fields in which a search looks for one instruction."""

    name: str
    opcode: str
    """With the target of a custom-call."""
    shape: str
    source: str
    """The Python line and the `op_name`; for a root, also its computation."""


def search_index(module: Module) -> list[SearchEntry]:
    """What a search looks through: every instruction."""
    shapes: dict[int, str] = {}
    sources: dict[str, str] = {}
    found = []
    owners = module.computations.values()
    for owner, instruction in ((x, y) for x in owners for y in x.instructions):
        if (shape := shapes.get(id(instruction.shape))) is None:
            shape = shapes[id(instruction.shape)] = shorten(str(instruction.shape), 200)
        metadata = instruction.attributes.text.partition("metadata={")[2]
        if (source := sources.get(metadata)) is None:
            words = f"{instruction.source or ''} {op_name(instruction)}".strip() if metadata else ""
            source = sources[metadata] = printable(shorten(words, 400))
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
    comes first, then a whole opcode, and then a name that starts with the word.
    """
    words = [_split(word) for word in re.sub(r"([,:])\s+", r"\1", query.lower()).split()]
    hits = index if words else []
    for field, text in words:
        if field is None:
            hits = [entry for entry in hits if text in "\n".join(entry).lower()]
        else:
            hits = [entry for entry in hits if text in entry[field].lower()]

    def rank(entry: SearchEntry) -> int:
        name, text = entry.name.rpartition("/")[2].lower(), words[0][1]
        return [name == text, entry.opcode == text, name.startswith(text), True].index(True)

    return {"total": len(hits), "hits": [list(x) for x in heapq.nsmallest(MOST_HITS, hits, rank)]}


def _split(word: str) -> tuple[int | None, str]:
    field, colon, text = word.partition(":")
    if colon and field in SearchEntry._fields:
        return SearchEntry._fields.index(field), text.removeprefix("%")
    return None, word.removeprefix("%")
