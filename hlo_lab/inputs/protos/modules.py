"""Finds the module in a proto of any of XLA's kinds, and has XLA print it."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from hlo_lab.backends.xla import headers
from hlo_lab.inputs.candidates import Candidate, read_printed, relocated, with_findings
from hlo_lab.inputs.logs.cleaning.streams import Stream
from hlo_lab.inputs.protos.outline import entry_of, outline, read_shape
from hlo_lab.inputs.protos.wire import Message, encode_field, read_varint, varint
from hlo_lab.ir.deadlines import Deadline
from hlo_lab.ir.diagnostics import Document, Finding, Severity, errors, report
from hlo_lab.ir.errors import BackendError, HloLabError
from hlo_lab.ir.module import Module
from hlo_lab.ir.wording import shorten
from hlo_lab.syntax.cursor import Cursor

_GAP = r"(?:\s++|#[^\n]*+)*+"
_TEXT_START = re.compile(
    rf"\b(?:(?P<HloSnapshot>hlo)\s*+:?\s*+\{{{_GAP}hlo_module\b"
    rf"|(?P<HloUnoptimizedSnapshot>hlo_module)\s*+:?\s*+\{{{_GAP}\w++\s*+[:{{]"
    rf'|(?P<HloModule>name):\s*+"[^"\n]*+"{_GAP}(?:entry_computation_(?:name|id)|computations)\b)'
)
_TEXT_BODY = re.compile(r"\bcomputations[\s:\[]*+[{<]")
_TEXT_NAME = re.compile(r'\bname:\s*+"([^"\n]*+)"')
_MOST_LOST = 10
_MOST_LISTED_DEVICES = 2**20
_OPCODE = re.compile(r"[a-z][a-z0-9\-]{1,40}")


@dataclass(frozen=True)
class _Proto:
    """A module's proto, with the inputs of its snapshot."""

    module: Message
    partitions: tuple[list[Message] | list[memoryview], ...] = ()
    """For each device, its arguments: as messages, or as XLA streams them."""

    @property
    def kind(self) -> str:
        return "snapshot" if any(self.partitions) else "proto"


def binary_candidate(data: bytes, name: str) -> Candidate | None:
    """The module of a binary proto or snapshot. None if the data is neither."""
    if b"\x12" not in data[:4096] and b"\x1a" not in data[:4096]:
        return None
    kinds = ("HloModule", "HloUnoptimizedSnapshot", "HloSnapshot")
    for proto in [*(_unpack(Message(kind, data)) for kind in kinds), _unpack_streamed(data)]:
        if _is_module(proto.module):
            read = partial(_read, proto, Document(name), None, [])
            return Candidate(proto.module.text("name"), proto.kind, name, None, read)
    return None


def find_text_protos(stream: Stream) -> Iterator[Candidate]:
    """The modules and snapshots that a stream has as text protos."""
    stream = stream.unquoted
    document, text = stream.document, stream.document.text
    position, rows = 0, Cursor.over(text)
    while "computations" in text and (match := _TEXT_START.search(text, position)):
        row = rows.row_at(match.start())
        line = document.numbers[row]
        try:
            from hlo_lab.inputs.protos.text import encode
        except ImportError:
            if not (body := _TEXT_BODY.search(text, match.start())):
                return
            position, named = body.end(), _TEXT_NAME.search(text, match.start(), body.start())
            read = partial(_refuse_text, document.place(line))
            yield Candidate(named[1] if named else "", "text proto", document.name, line, read)
            continue
        assert match.lastgroup
        cursor = Cursor(document, match.start(), len(text), row)
        data, lines = encode(cursor, match.lastgroup)
        position, proto = max(cursor.position, match.end()), _unpack(Message(match.lastgroup, data))
        if proto.module.payloads("computations"):
            findings = stream.notes(row, cursor.row_at(cursor.position)) + cursor.findings
            read = partial(_read_text, proto, document, line, findings, lines)
            name = proto.module.text("name")
            yield Candidate(name, f"text {proto.kind}", document.name, line, read)


def _refuse_text(place: str) -> Module:
    raise HloLabError(
        f"{place} is a text proto. Those need protobuf, which is not installed: "
        "pip install protobuf."
    )


def _unpack(outer: Message) -> _Proto:
    """An HloProto reads as an unoptimized snapshot with no partitions."""
    if outer.kind == "HloSnapshot":
        return _Proto(outer.message("hlo").message("hlo_module"), (outer.messages("arguments"),))
    if outer.kind == "HloUnoptimizedSnapshot":
        partitions = (inputs.messages("arguments") for inputs in outer.messages("partitions"))
        return _Proto(outer.message("hlo_module"), tuple(partitions))
    return _Proto(outer)


def _unpack_streamed(data: bytes) -> _Proto:
    """A snapshot's size, the snapshot with only the sizes of its arguments, then those."""
    view = memoryview(data)
    size, start = read_varint(view, 0)
    outer, position = Message("HloUnoptimizedSnapshot", view[start : start + size]), start + size
    partitions: list[list[memoryview]] = []
    for partition in outer.messages("partitions"):
        partitions.append([])
        for descriptor in partition.messages("arguments_descriptors"):
            size = max(0, descriptor.integer("argument_size_bytes"))
            partitions[-1].append(view[position : position + size])
            position += size
    return _Proto(outer.message("hlo_module"), tuple(partitions))


def _is_module(module: Message) -> bool:
    first = module.messages("computations")[:1]
    instructions = first[0].messages("instructions") if first else []
    return bool(instructions and _OPCODE.fullmatch(instructions[0].text("opcode")))


def _read_text(
    proto: _Proto, document: Document, line: int, findings: list[Finding], lines: list[int]
) -> Module:
    names = (
        (computation.text("name"), instruction.text("name"))
        for computation in proto.module.messages("computations")
        for instruction in computation.messages("instructions")
    )
    line_of = dict(zip(names, lines, strict=False))
    module = _read(proto, document, line, findings)
    return relocated(
        module, document, lambda owner, x: replace(x, line=line_of.get((owner.name, x.name), line))
    )


def _read(proto: _Proto, document: Document, line: int | None, known: list[Finding]) -> Module:
    findings = list(known)

    def add(code: str, severity: Severity, message: str) -> None:
        findings.append(document.finding(code, severity, message, line))

    module = None
    if not proto.module.is_whole:
        add("syntax.cut-short", "error", "the proto is cut short or damaged")
    if not errors(findings):
        try:
            module, lost = _converted(proto.module, document.name)
            for name, field in lost[:_MOST_LOST]:
                message = f"{name} has {field}, from a newer XLA than this jaxlib can read"
                add("proto.newer", "error", message)
        except BackendError as error:
            if error.stage == "start" or Deadline(None).is_over:
                raise
            add("proto.refused", "error", shorten(" ".join(str(error).split()), 600))
    if module is None:
        module = outline(proto.module)
        if module is None:
            raise HloLabError(f"Found no HLO instruction in {document.name}.\n{report(findings)}")
        add("proto.outline", "warning", "constants and the attributes of ops are not shown")
        return replace(module, findings=tuple(findings), document=document)
    if any(proto.partitions):
        try:
            inputs, is_partial = _inputs(proto)
            module = replace(module, inputs=inputs)
            if is_partial:
                add("proto.inputs", "warning", "kept the inputs of the first device only")
        except (ValueError, HloLabError) as error:
            add("proto.inputs", "warning", f"the snapshot's inputs cannot be read: {error}")
    return with_findings(module, findings)


def _converted(proto: Message, source: str) -> tuple[Module, list[tuple[str, str]]]:
    """The module, and the fields that jaxlib could not read, each after its instruction's name."""
    from hlo_lab.backends.xla import conversions
    from hlo_lab.inputs.protos.versions import Instructions

    instructions = Instructions(proto)
    data = instructions.upgraded()
    if not proto.payloads("host_program_shape") and (entry := entry_of(proto)):
        # XLA insists on this copy of the entry's signature, which people leave out.
        data += encode_field("HloModule", "host_program_shape", _signature(entry))
    module = read_printed(conversions.text_of_proto(data), source)
    # A proto has the numbers of replicas and partitions only in its device assignment.
    devices = proto.message("device_assignment")
    counts = devices.integer("replica_count"), devices.integer("computation_count")
    return instructions.completed(headers.with_counts(module, *counts))


def _signature(computation: Message) -> bytes:
    field, parts = partial(encode_field, "ProgramShape"), []
    for parameter in _parameters(computation):
        parts.append(field("parameters", parameter.message("shape").data))
        parts.append(field("parameter_names", b"p"))
    root_id = computation.integer("root_id")
    roots = [x for x in computation.messages("instructions") if x.integer("id") == root_id]
    parts += [field("result", root.message("shape").data) for root in roots[:1]]
    return b"".join(parts)


def _parameters(computation: Message) -> list[Message]:
    found = (x for x in computation.messages("instructions") if x.text("opcode") == "parameter")
    return sorted(found, key=lambda parameter: parameter.integer("parameter_number"))


def _inputs(proto: _Proto) -> tuple[tuple[object, ...], bool]:
    """A snapshot's inputs, and whether other devices had other values, which have no place here."""
    from hlo_lab.inputs.protos import literals

    entry = entry_of(proto.module)
    parameters = _parameters(entry) if entry else []
    inputs, is_partial = [], False
    if any(len(arguments) != len(parameters) for arguments in proto.partitions):
        raise ValueError(f"there are {len(proto.partitions[0])} for {len(parameters)} parameters")
    for parameter, *raw in zip(parameters, *proto.partitions, strict=True):
        shards = [
            literals.read_literal(shard)
            if isinstance(shard, Message)
            else literals.read_streamed(shard)
            for shard in raw
        ]
        shape = read_shape(parameter.message("shape"))
        inputs.append(literals.assemble(shards, parameter.message("sharding"), shape))
        first, *others = (shard.data if isinstance(shard, Message) else shard for shard in raw)
        is_partial |= inputs[-1] is shards[0] and any(shard != first for shard in others)
    return tuple(inputs), is_partial


def to_proto(module: Module) -> bytes:
    """The module as a serialised `HloModuleProto`, with all of its header."""
    from hlo_lab.backends.xla import conversions

    counts = headers.counts_of(module)
    if min(counts) < 1 or not 1 < math.prod(counts) <= _MOST_LISTED_DEVICES:
        return conversions.to_proto(headers.pack(module, (*headers.COUNTS, *headers.NOT_IN_PROTO)))
    data = conversions.to_proto(headers.pack(module, headers.NOT_IN_PROTO))
    return data + encode_field("HloModule", "device_assignment", _device_assignment(*counts))


def _device_assignment(replicas: int, partitions: int) -> bytes:
    """Device d is partition d % partitions of replica d // partitions."""
    field = partial(encode_field, "DeviceAssignment")
    parts = [field("replica_count", replicas), field("computation_count", partitions)]
    for partition in range(partitions):
        ids = b"".join(map(varint, range(partition, replicas * partitions, partitions)))
        devices = encode_field("ComputationDevice", "replica_device_ids", ids)
        parts.append(field("computation_devices", devices))
    return b"".join(parts)
