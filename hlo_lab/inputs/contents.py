"""Tells from bytes or text, and never from a name, which modules a file holds."""

from dataclasses import dataclass, field, replace
from functools import partial

from hlo_lab.inputs import files, stablehlo
from hlo_lab.inputs.candidates import Candidate, with_findings
from hlo_lab.inputs.guesses import guess
from hlo_lab.inputs.hlo_text import find_hlo
from hlo_lab.inputs.logs.cleaning.clean import clean
from hlo_lab.inputs.logs.cleaning.streams import Log
from hlo_lab.inputs.logs.notebooks import read_notebook
from hlo_lab.inputs.protos.modules import binary_candidate, find_text_protos
from hlo_lab.ir.diagnostics import Document, Finding
from hlo_lab.ir.module import Module

_SAMPLE = 2**16


@dataclass
class Contents:
    name: str
    candidates: list[Candidate] = field(default_factory=list)
    logs: list[Log] = field(default_factory=list)
    """The text without its wrappers, for each process that wrote some."""
    findings: list[Finding] = field(default_factory=list)
    """What was passed over."""
    sample: bytes = b""
    is_folder: bool = False

    @property
    def seems(self) -> str:
        return "a folder with no dump in it" if self.is_folder else guess(self.sample)


def open_bytes(data: bytes, name: str) -> Document | Contents:
    """What starts as HLO text is only decoded, since it may need no search."""
    if data[:_SAMPLE].lstrip().startswith((b"HloModule ", b"//", b"/*")):
        return files.to_document(name, files.decode(data))
    return of_bytes(data, name)


def of_bytes(data: bytes, name: str) -> Contents:
    data, fault = files.decompress(data, name)
    contents = _of_plain_bytes(data, name)
    if fault:
        message = f"only the start of the compressed data could be read: {fault}"
        damage = Finding("load.compression", "warning", message, file=name)
        contents.findings.append(damage)
        contents.candidates = [
            replace(each, read=partial(_with, each, damage)) for each in contents.candidates
        ]
    return contents


def _with(candidate: Candidate, finding: Finding) -> Module:
    return with_findings(candidate.module, [finding])


def is_binary(data: bytes) -> bool:
    """Text in UTF-16 has many zeros, and a log may have a few."""
    start = files.decode(data[:_SAMPLE])
    return sum(map(start.count, "\x00\x01\x02\x03\x04\x10\x12\x1a\ufffd")) * 10 > len(start)


def _of_plain_bytes(data: bytes, name: str) -> Contents:
    if data.startswith(stablehlo.BYTECODE_START):
        return Contents(name, [stablehlo.bytecode_candidate(data, name)])
    if proto := binary_candidate(data, name):
        return Contents(name, [proto])
    if is_binary(data) and is_binary(data[-_SAMPLE:]):
        return Contents(name, sample=data[:_SAMPLE])
    contents = of_document(files.to_document(name, files.decode(data)))
    if b"\x00" not in data[:4]:
        contents.sample = data[:_SAMPLE]  # Magic numbers do not survive decoding.
    return contents


def of_document(document: Document) -> Contents:
    contents = Contents(document.name, sample=document.text[:_SAMPLE].encode(errors="replace"))
    notebook = read_notebook(document)
    loose = _add(contents, notebook.outputs if notebook else [document])
    # What a cell prints is often what it says, so its own text counts only if nothing else does.
    if notebook and not contents.candidates:
        logs = list(contents.logs)
        loose += _add(contents, notebook.sources)
        contents.logs = logs
    if not contents.candidates:
        contents.candidates = loose
    else:
        message = "these instructions are outside every module, and were left out"
        contents.findings += (
            Finding("load.left-out", "note", message, None, each.line, each.file) for each in loose
        )
    return contents


def _add(contents: Contents, documents: list[Document]) -> list[Candidate]:
    """Returns the runs of instructions that are in no module."""
    loose: list[Candidate] = []
    for document in documents:
        cleaned, found = clean(document), list[Candidate]()
        contents.logs += cleaned.processes
        for stream in cleaned.streams:
            for region, candidate in find_hlo(stream):
                if region.kind == "header":
                    message = f"{region.name} has a header and no instructions"
                    finding = document.finding("load.no-body", "note", message, candidate.line)
                    contents.findings.append(finding)
                else:
                    (found if region.kind == "module" else loose).append(candidate)
            found += stablehlo.find_stablehlo(stream.unquoted)
            found += find_text_protos(stream.unquoted)
        contents.candidates += sorted(found, key=lambda each: each.line or 0)
    return loose
