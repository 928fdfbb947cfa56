"""StableHLO as text or bytecode. XLA converts it to HLO, in a worker."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import PurePath

from hlo_lab.ir.attributes import NO_ATTRIBUTES, fields
from hlo_lab.ir.deadlines import Deadline
from hlo_lab.ir.errors import BackendError, HloLabError
from hlo_lab.ir.findings import Document, Finding, excerpt, report
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation, Module
from hlo_lab.ir.wording import shorten
from hlo_lab.sources.candidates import Candidate, with_findings
from hlo_lab.sources.cleaning.rows import row_before
from hlo_lab.sources.cleaning.streams import Stream
from hlo_lab.sources.converted import read_printed, relocated
from hlo_lab.sources.stablehlo_repairs import ELIDED_STAND_IN, repair

BYTECODE_START = b"ML\xefR"

_START = re.compile(
    r"(?<![\w.\-/])module(?:[ ]@([\w.$\-]++|\"[^\"\n]*+\"))?[ ](?:attributes[ ])?\{"
    r"|^[ \t]*+(?:func\.func[ ]|\"builtin\.module\"\(\))",
    re.MULTILINE,
)
_BRACES = re.compile(r'"(?:[^"\\\n]++|\\.)*+"?|//[^\n]*+|[{}]|^[ \t]*+(?:```|~~~)', re.MULTILINE)
_GOES_ON = re.compile(r"[^\n{]*+\{|[^\n]*+\s++(?:(?://[^\n]*+\s++)*+func\.func[ ])")
_ALIAS = r"[#!][\w.]++[ ]=[ ]"
_TRAILER = re.compile(rf"(?:[ ]*+loc\(.*\)|\)?[ ]:[ ]\(\).*+)?(?:\s++{_ALIAS}.*+)*+")
_ALIAS_ROW = re.compile(rf"[ \t]*+(?:{_ALIAS}|$)")
_FUNCTION = re.compile(r"func\.func|\bfunc[ ](?:public[ ])?@")
_OP = re.compile(r'=[ ]"?([a-z_]++)\.[a-z]')
_DIALECTS = {"stablehlo", "mhlo", "chlo", "vhlo"}
_DIAGNOSTIC = re.compile(r"-:(\d{1,9}):(\d{1,9}): error: (.*)")


def bytecode_candidate(data: bytes, name: str) -> Candidate:
    def read() -> Module:
        return read_printed(_convert(data, Document(name), 0), name)

    return Candidate(PurePath(name).stem, "StableHLO bytecode", name, None, read)


def find_stablehlo(stream: Stream) -> Iterator[Candidate]:
    document, text = stream.document, stream.document.text
    position = row = counted = 0
    while "func" in text and (match := _START.search(text, position)):
        row += text.count("\n", counted, match.start())
        counted, position = match.start(), match.end()
        before = row_before(match)
        if re.search(r"//|^\s*+#|\\n", before):
            continue
        position = _end(text, match)
        if re.search(r'(?:=|:[ ])"(?!"")', before):
            continue  # A kernel, in a string of an instruction.
        body = text[match.start() : position]
        dialects = set(_OP.findall(body)) - {"func", "sdy"}
        if _FUNCTION.search(body) and (dialects & _DIALECTS or not dialects):
            first = row
            while first and _ALIAS_ROW.match(document.rows[first - 1]):
                first -= 1
            body = "\n".join([*document.rows[first:row], body])
            name = (match[1] or "main").strip('"')
            read = partial(_read, stream, body, first)
            yield Candidate(name, "StableHLO", document.name, document.numbers[row], read)


def _end(text: str, start: re.Match[str]) -> int:
    """Past the closing brace, the functions beside a bare one, and the aliases of locations."""
    depth, is_bare = 0, "func.func" in start[0]
    for token in _BRACES.finditer(text, start.start()):
        if token[0].lstrip()[:1] in "`~":
            return token.start()
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if token[0] == "}" and depth <= 0:
            more = _GOES_ON.match(text, token.end(), token.end() + 100_000)
            if depth < 0 or not more or not (is_bare or more[0].endswith("{")):
                trailer = _TRAILER.match(text, token.end())
                return trailer.end() if trailer else token.end()
    return len(text)


def _read(stream: Stream, text: str, first: int) -> Module:
    document, line = stream.document, stream.document.numbers[first]
    last = first + text.count("\n")
    notes = stream.notes(first, last)
    text, repairs = repair(text)
    notes += (document.finding("load.repaired", *each, line) for each in repairs)
    printed = _convert(text.encode(errors="replace"), document, first)

    def move(_: Computation, each: Instruction) -> Instruction:
        place, own_line = fields(each.attributes.get("metadata", "")), line
        if each.source and each.source.file == "-":
            own_line = document.numbers[min(last, first + max(1, each.source.line) - 1)]
            if "op_name" not in place:
                each = replace(each, attributes=each.attributes.without("metadata"))
        if each.custom_call_target == ELIDED_STAND_IN:
            each = replace(each, opcode="constant", literal="{...}", attributes=NO_ATTRIBUTES)
        return replace(each, line=own_line)

    return with_findings(relocated(read_printed(printed, document.name), document, move), notes)


def _convert(code: bytes, document: Document, first: int) -> str:
    from hlo_lab.runtime import conversions

    try:
        return conversions.text_of_stablehlo(code)
    except BackendError as error:
        if error.stage == "start" or Deadline(None).is_over:
            raise
        faults = [_fault(document, first, each) for each in _DIAGNOSTIC.finditer(str(error))]
        reason = report(faults) if document.text and faults else shorten(str(error), 1000)
        is_cut = document.text and code.count(b"{") > code.count(b"}")
        what = "it seems to be cut short, and XLA needs all of it" if is_cut else "XLA refuses it"
        raise HloLabError(
            f"Cannot read the StableHLO in {document.name}: {what}.\n{reason}"
        ) from None


def _fault(document: Document, first: int, diagnostic: re.Match[str]) -> Finding:
    row = min(first + max(1, int(diagnostic[1])), len(document.rows)) - 1
    shown = excerpt(document.rows[row], max(0, int(diagnostic[2]) - 1))
    message, line = shorten(diagnostic[3], 400), document.numbers[row]
    return Finding("syntax.stablehlo", "error", message, None, line, document.name, shown)
