"""Finds the modules in a text, and picks the one that the user asked for."""

import re
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.findings import Document, Finding, report
from hlo_lab.ir.module import Module
from hlo_lab.ir.wording import count, did_you_mean, listing
from hlo_lab.sources.wrappers import drop_interleaved, unwrap
from hlo_lab.syntax.cursor import GAP, INSTRUCTION_START
from hlo_lab.syntax.parser import COMPUTATION_LINE, parse

_HEADER = re.compile(r"HloModule[ \t]++%?([\w.\-]++)")
_AFTER_NAME = re.compile(r"[ \t]*+(?:[,:\[\n]|/[/*]|\Z|ENTRY\b|%?[\w.\-]++[ \t]*+[({])")
_LOOSE_INSTRUCTIONS = re.compile(rf"{GAP}{INSTRUCTION_START}")
_HOW_TO_DUMP = (
    "To get a module from JAX, use jax.jit(f).lower(*args).as_text('hlo'); from any framework, "
    "set XLA_FLAGS=--xla_dump_to=FOLDER and load a *before_optimizations.txt file."
)


class _Region(NamedTuple):
    """The text from one module's header to the next."""

    name: str
    start: int
    end: int
    line: int


def load_module(original: Document, name: str | None = None, index: int | None = None) -> Module:
    unwrapped = unwrap(original)
    document, skipped = drop_interleaved(unwrapped)
    region = _choose(document, _regions(document.text), name, index)
    module, findings, end = parse(document, region.start, region.end, region.line)
    if module is None:
        reason = report(findings) or _HOW_TO_DUMP
        raise HloLabError(f"Found no HLO instruction in {document.name}.\n{reason}")

    last_line = region.line + document.text.count("\n", region.start, end)
    notes = [f for f in skipped if f.line and region.line <= f.line <= last_line]
    if unwrapped.removed:
        message = f"read lines {region.line} to {last_line}, without {listing(unwrapped.removed)}"
        notes.insert(
            0, Finding("load.unwrapped", "note", message, None, region.line, document.name)
        )
    return replace(module, findings=(*notes, *findings))


def _regions(text: str) -> list[_Region]:
    headers = [match for match in _HEADER.finditer(text) if _is_header(text, match)]
    starts = [(match[1], match.start()) for match in headers]
    if not starts:
        bare = None if _LOOSE_INSTRUCTIONS.match(text) else COMPUTATION_LINE.search(text)
        starts = [("", bare.start() if bare else 0)]
    regions, line, counted = [], 1, 0
    for (name, start), (_, end) in pairwise([*starts, ("", len(text))]):
        line += text.count("\n", counted, start)
        counted = start
        regions.append(_Region(name, start, end, line))
    # A log may mention a module's header without printing the module.
    whole = [each for each in regions if text.find("=", each.start, each.end) >= 0]
    with_body = [each for each in whole if COMPUTATION_LINE.search(text, each.start, each.end)]
    return with_body or whole or regions[:1]


def _is_header(text: str, match: re.Match[str]) -> bool:
    """Tells a header from the same word in prose, a comment or a string."""
    before = text[max(0, match.start() - 400) : match.start()].rpartition("\n")[2]
    if not before.strip():
        return True
    hidden = before.lstrip().startswith("//") or before[-1].isalnum() or '="' in before
    return not hidden and bool(_AFTER_NAME.match(text, match.end()))


def _choose(
    document: Document, regions: list[_Region], name: str | None, index: int | None
) -> _Region:
    numbered = list(enumerate(regions))
    if index is not None:
        if not isinstance(index, int) or not -len(regions) <= index < len(regions):
            raise HloLabError(
                f"index={index!r}, but {document.name} holds {count(len(regions), 'module')}."
            )
        numbered = [numbered[index]]
    if name is not None:
        names = [region.name for _, region in numbered]
        numbered = [(number, region) for number, region in numbered if region.name == name]
        if not numbered:
            raise HloLabError(
                f"{document.name} has no module named {name!r}; it has {listing(names)}."
                + did_you_mean(str(name), names)
            )
    if len(numbered) > 1:
        choices = [f"index={n}: {region.name} (line {region.line})" for n, region in numbered]
        raise HloLabError(
            f"{document.name} holds {len(numbered)} modules. Choose one with name= or index=: "
            + listing(choices, most=20)
        )
    return numbered[0][1]
