"""StableHLO as text or bytecode. XLA converts it to HLO, in a worker."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import PurePath

from hlo_lab.inputs import pretty_locations
from hlo_lab.inputs.candidates import Candidate, read_printed, relocated, with_findings
from hlo_lab.inputs.logs.cleaning.rows import row_before
from hlo_lab.inputs.logs.cleaning.streams import Stream
from hlo_lab.ir.attributes import NO_ATTRIBUTES, fields
from hlo_lab.ir.deadlines import Deadline
from hlo_lab.ir.diagnostics import Document, Finding, Severity, excerpt, report
from hlo_lab.ir.errors import BackendError, HloLabError
from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.signature import Signature
from hlo_lab.ir.wording import shorten
from hlo_lab.syntax.cursor import Cursor

ELIDED_STAND_IN = "hlo_lab_elided"
"""XLA refuses a constant with no data, so a call to this stands in during the conversion."""

_TENSOR = r"tensor<(?:[^<>\n]++|<\w++>)*+>"
_ELIDED = re.compile(
    r"\"?(?:stablehlo|mhlo)\.constant\"?(?:\(\)[ ]<?\{value[ ]=)?[ ]"
    r"(?:dense_resource<__elided__>|dense<\"?(?:__elided__|\.\.\.)\"?>|opaque<[^<>\n]*+>)"
    rf"[ ]:[ ]({_TENSOR})(?:\}}>?[ ]:[ ]\(\)[ ]->[ ]{_TENSOR})?"
)
_SYMBOL = r"@(?:[\w.$\-]++|\"[^\"\n]*+\")"
_DEFINED_FUNCTION = re.compile(rf"func\.func[ ](?:public[ ])?({_SYMBOL})")
_CALL = re.compile(rf"call[ ]({_SYMBOL})")
_OLD_FUNCTION = re.compile(
    r"^([ \t]*+)(?:builtin\.)?func[ ](?=(?:public |private )?@)", re.MULTILINE
)
_OLD_LIST = re.compile(
    r"\b((?:broadcast_|window_)?dimensions|permutation|(?:start|limit)_indices|(?:window_)?strides"
    r"|(?:slice|broadcast)_sizes|edge_padding_(?:low|high)|interior_padding|fft_length"
    r"|(?:base|window)_dilations|[lr]hs_dilation)"
    r"[ ]=[ ]dense<\[?([\d, \-]*+)\]?>[ ]:[ ]tensor<(\d\d?)xi64>"
)
_START = re.compile(
    r"(?<![\w.\-/])module(?:[ ]@([\w.$\-]++|\"[^\"\n]*+\"))?[ ](?:attributes[ ])?\{"
    r"|^[ \t]*+(?:func\.func[ ]|\"builtin\.module\"\(\))",
    re.MULTILINE,
)
_BRACES = re.compile(r'"(?:[^"\\\n]++|\\.)*+"?|//[^\n]*+|[{}]|^[ \t]*+(?:```|~~~)', re.MULTILINE)
_GOES_ON = re.compile(r"[^\n{]*+\{|[^\n]*+\s++(?:(?://[^\n]*+\s++)*+func\.func[ ])")
_ALIAS = r"[#!][\w.]++[ ]=[ ]"
_CALLER = r"at[ ]#loc\d*+"
_TRAILER = re.compile(
    rf"(?:[ ]*+loc\(.*\)|\)?[ ]:[ ]\(\).*+|[ ]{pretty_locations.LOCATION})?"
    rf"(?:\s++(?:{_ALIAS}|{_CALLER}).*+)*+"
)
_ALIAS_ROW = re.compile(rf"[ \t]*+(?:{_ALIAS}|{_CALLER}|$)")
_NAMES = re.compile(r"\n// names: (.*)\s*+\Z")
_PATH = re.compile(r"(?!\w*__|Arg_\d|[\w\-]+\.\d+$)[^\W\d]\w*+(?:[.\[].*)?")
"""An argument's name, as JAX writes it. torch_xla's `xla__device_data` and XLA's `p.1` are not."""
_FUNCTION = re.compile(r"func\.func|\bfunc[ ](?:public[ ])?@")
_OP = re.compile(r'=[ ]"?([a-z_]++)\.[a-z]')
_DIALECTS = {"stablehlo", "mhlo", "chlo", "vhlo"}
_DIAGNOSTIC = re.compile(r"-:(\d{1,9}):(\d{1,9}): error: (.*)")


def repair(text: str) -> tuple[str, list[tuple[Severity, str]]]:
    """Changes StableHLO text that XLA would refuse, and says how. No line is added or removed."""
    repairs: list[tuple[Severity, str]] = []
    text = pretty_locations.parsable(text)
    current = _OLD_FUNCTION.sub(r"\1func.func ", text)
    if "stablehlo." in text:
        current = _OLD_LIST.sub(_as_array, current)
    if current != text:
        text = current
        repairs.append(("note", "read spellings of before 2024 as today's"))

    called = set(_CALL.findall(text))
    roots = [name for name in _DEFINED_FUNCTION.findall(text) if name not in called]
    if roots and not re.search(r"@main\(", text):
        text = text.replace(f"{roots[0]}(", "@main(")
        message = f"there is no @main, so {roots[0]} is the entry"
        repairs.append(("warning" if len(roots) > 1 else "note", message))
    return _ELIDED.sub(rf"stablehlo.custom_call @{ELIDED_STAND_IN}() : () -> \1", text), repairs


def _as_array(match: re.Match[str]) -> str:
    key, values, size = match.groups()
    items = values if "," in values else ", ".join([values] * int(size))
    return f"{key} = array<i64: {items}>" if int(size) else f"{key} = array<i64>"


def bytecode_candidate(data: bytes, name: str) -> Candidate:
    """The module of StableHLO bytecode."""

    def read() -> Module:
        return _with_paths(_convert(data, Document(name), 0), name)

    return Candidate(PurePath(name).stem, "StableHLO bytecode", name, None, read)


def find_stablehlo(stream: Stream) -> Iterator[Candidate]:
    """The modules of StableHLO text in a stream."""
    stream = stream.unquoted
    document, text = stream.document, stream.document.text
    position, rows = 0, Cursor.over(text)
    while "func" in text and (match := _START.search(text, position)):
        row, position = rows.row_at(match.start()), match.end()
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
    """Past the closing brace, the functions after one with no module, and locations' aliases."""
    depth, is_lone_function = 0, "func.func" in start[0]
    for token in _BRACES.finditer(text, start.start()):
        if token[0].lstrip()[:1] in "`~":
            return token.start()
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if token[0] == "}" and depth <= 0:
            more = _GOES_ON.match(text, token.end(), token.end() + 100_000)
            if depth < 0 or not more or not (is_lone_function or more[0].endswith("{")):
                trailer = _TRAILER.match(text, token.end())
                return trailer.end() if trailer else token.end()
    return len(text)


def _read(stream: Stream, text: str, first: int) -> Module:
    document, line = stream.document, stream.document.numbers[first]
    last = first + text.count("\n")
    notes = stream.notes(first, last)
    text, repairs = repair(text)
    notes += (document.finding("load.repaired", *change, line) for change in repairs)
    printed = _convert(text.encode(errors="replace"), document, first)

    def move(_: Computation, instruction: Instruction) -> Instruction:
        place, own_line = fields(instruction.attributes.get("metadata", "")), line
        if instruction.source and instruction.source.file == "-":
            own_line = document.numbers[min(last, first + max(1, instruction.source.line) - 1)]
            if "op_name" not in place:
                instruction = replace(
                    instruction, attributes=instruction.attributes.without("metadata")
                )
        if instruction.custom_call_target == ELIDED_STAND_IN:
            instruction = replace(
                instruction, opcode="constant", literal="{...}", attributes=NO_ATTRIBUTES
            )
        return replace(instruction, line=own_line)

    return with_findings(relocated(_with_paths(printed, document.name), document, move), notes)


def _with_paths(printed: str, name: str) -> Module:
    """Parses XLA's conversion, and names its inputs and outputs as JAX did in the StableHLO."""
    found = _NAMES.search(printed)
    module = read_printed(printed[: found.start()] if found else printed, name)
    arguments, results = (json.loads(found[1]) if found else None) or ([], [])
    parameters = module.entry.parameters
    if len(arguments) != len(parameters) or not any(arguments):
        places = (fields(x.attributes.get("metadata", "")).get("op_name", "") for x in parameters)
        arguments = [place if _PATH.fullmatch(place) else "" for place in places]
    paths = [path or "" for path in arguments]
    if len(results) == len(list(module.entry.root.shape.leaves())) and set(results) - {None}:
        # Only an effect's token has no name. Before 0.5, JAX left out the word "result".
        outputs = ["token" if path is None else path.removeprefix("result") for path in results]
        return module.with_signature(paths, outputs, None)
    by_name = {parameter.name: path for parameter, path in zip(parameters, paths, strict=True)}
    return replace(module, signature=Signature(by_name, (), None)) if any(paths) else module


def _convert(code: bytes, document: Document, first: int) -> str:
    from hlo_lab.backends.xla import conversions

    try:
        return conversions.text_of_stablehlo(code)
    except BackendError as error:
        if error.stage == "start" or Deadline(None).is_over:
            raise
        faults = [_fault(document, first, match) for match in _DIAGNOSTIC.finditer(str(error))]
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
