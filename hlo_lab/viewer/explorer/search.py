"""Finds instructions by name, opcode, shape and source. `widgets/saved.js` does so offline."""

import heapq
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from hlo_lab.analysis.scopes import op_name
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation, Module
from hlo_lab.ir.wording import printable, shorten

MOST_HITS = 100


class Entry(NamedTuple):
    name: str
    opcode: str
    """With the target of a custom-call."""
    shape: str
    source: str
    """The Python line and the `op_name`; for a root, also its computation."""


def entries(module: Module, sites: Iterable[tuple[Computation, Instruction]]) -> list[Entry]:
    shapes: dict[int, str] = {}
    sources: dict[str, str] = {}
    found = []
    for owner, each in sites:
        if (shape := shapes.get(id(each.shape))) is None:
            shape = shapes[id(each.shape)] = shorten(str(each.shape), 200)
        metadata = each.attributes.text.partition("metadata={")[2]
        if (source := sources.get(metadata)) is None:
            words = f"{each.source or ''} {op_name(each)}".strip() if metadata else ""
            source = sources[metadata] = printable(shorten(words, 400))
        if each.name == owner.root_name:
            source = f"{source} (root of {shorten(owner.name, 200)})".lstrip()
        opcode = each.opcode
        if opcode == "custom-call":
            opcode = printable(shorten(f"{opcode} {each.custom_call_target}", 200))
        found.append(Entry(module.label(owner, each.name), opcode, shape, source))
    return found


def by_field(index: list[Entry]) -> dict[str, Any]:
    """The index in a small form to save: the names, and for each other field its distinct texts
    with the number of each instruction's."""
    fields = []
    for field in range(1, len(Entry._fields)):
        numbers: dict[str, int] = {}
        chosen = [numbers.setdefault(entry[field], len(numbers)) for entry in index]
        fields.append({"texts": list(numbers), "chosen": chosen})
    return {"names": [entry.name for entry in index], "fields": fields}


def search(index: list[Entry], query: str) -> dict[str, Any]:
    """Every word must be in some field, or in the one that it names, as in `shape:f32[8`.

    A whole name comes first, then a whole opcode, and then a name that starts with the word.
    """
    words = [_split(word) for word in re.sub(r"([,:])\s+", r"\1", query.lower()).split()]
    hits = index if words else []
    for field, text in words:
        if field is None:
            hits = [each for each in hits if text in "\n".join(each).lower()]
        else:
            hits = [each for each in hits if text in each[field].lower()]

    def rank(entry: Entry) -> int:
        name, text = entry.name.rpartition("/")[2].lower(), words[0][1]
        return [name == text, entry.opcode == text, name.startswith(text), True].index(True)

    return {"total": len(hits), "hits": [list(x) for x in heapq.nsmallest(MOST_HITS, hits, rank)]}


def _split(word: str) -> tuple[int | None, str]:
    field, colon, text = word.partition(":")
    if colon and field in Entry._fields:
        return Entry._fields.index(field), text.removeprefix("%")
    return None, word.removeprefix("%")
