"""Finds PyTorch/XLA's metrics reports in a log, and who printed each; tells a log of compiles."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, zip_longest
from typing import NamedTuple

from hlo_lab.inputs.logs.cleaning.streams import Log
from hlo_lab.ir.diagnostics import Document

COMPILE_LOG = re.compile(
    r"Compilation Cause|Execution Cause|pt-xla-profiler: (?:Op\(s\)|\w+ too)|TensorsGraphInfo:"
    r"|Compiling \S.{0,200}? (?:with global shapes and types|(?:for|with) args)"
    r"|Finished XLA compilation of |TRACING CACHE MISS at |triggered\s+tf\.function"
)
"""Finds what PyTorch/XLA, JAX and TensorFlow can be made to log as they compile or trace."""

# In 2019 a metric's total was an indented `Counter:`, whose value is a number.
_HEAD = r"(?:Metric|Counter):[ \t]++(?!nan|inf(?:\b|[A-Z]))[A-Za-z_]"
_DETAIL = (
    r"(?:(?:TotalSamples|Accumulator|Counter|Percentiles|Value|Mean|StdDev):"
    r"|(?:Value)?Rate:(?=[ \t]++\S++[ ]/[ ]second))"
)
_KEY = re.compile(rf"(?<![A-Za-z])(?:(?P<head>{_HEAD})|{_DETAIL}(?![^ \t]))")
_ESCAPED_BREAK = re.compile(r"(?<!\\)(?:\\++[rn])++")
_STEP = re.compile(r"(?<![a-z])step\b[ \t=:#]{0,3}+(\d{1,15}+)(?![.,]\d)", re.IGNORECASE)
_HEADER = "[MetricsData;"
_LATER_SECTIONS = ("Metric: CompileTime", "Metric: Xrt")
"""What the runtime's metrics and the server's start with, after the counters of one report."""
_LOOKED_ABOVE = 3
_ADDRESS = r"(?:\d{1,3}+\.){3}\d{1,3}+"
_CLOCK = re.compile(rf"(?<![\d.])(?:({_ADDRESS})|\d++(?:[:.\-/,T]\d++)++|\d{{9,}}+)")
_WORKER = r"(?:rank|worker|host|node|core|process|ordinal|device|xla|tpu|gpu)"
_NAMES_WORKER = re.compile(rf"{_WORKER}|{_ADDRESS}|^\[\d++\]|^\d++:$", re.IGNORECASE)
_NUMBERED_WORKER = re.compile(rf"\b{_WORKER}[ =:#_\-]{{0,2}}+\d++", re.IGNORECASE)


@dataclass(frozen=True)
class MetricsReport:
    """One metrics report of PyTorch/XLA, and where it was printed."""

    file: str
    line: int
    text: str = field(repr=False)
    """As printed, without the log's prefixes."""
    worker: str = ""
    """What tells its process from the others in the file."""
    step: int | None = None
    """The step that the lines just above it name."""


class _Piece(NamedTuple):
    """A row of a report, or of whatever else was printed."""

    line: int
    process: str
    prefix: str
    text: str
    role: str = ""
    """"head" or "detail", in a report."""


class _Entry(NamedTuple):
    """The rows of one metric or counter."""

    head: _Piece
    rows: list[str]
    above: list[str]
    """What else was printed since the last entry."""


def has_compile_log(logs: Iterable[Log]) -> bool:
    """Whether a framework logged its compiles here, for `hl.metrics` to read."""
    return any(COMPILE_LOG.search(log.document.text) for log in logs)


def find_metrics(logs: Iterable[Log]) -> list[MetricsReport]:
    """The metrics reports of some logs, file by file."""
    files: dict[str, list[Log]] = {}
    for log in logs:
        files.setdefault(log.document.name, []).append(log)
    return [report for name, own in files.items() for report in _in_file(name, own)]


def _in_file(name: str, processes: list[Log]) -> list[MetricsReport]:
    """A report's first row may be all that has a process's prefix, so they are read together."""
    if not any(key in x.document.text for x in processes for key in ("Metric:", "Counter:")):
        return []
    pieces: list[_Piece] = []
    for log in processes:
        tag = log.tag.strip(": ") or "untagged"
        pieces += _pieces(log.document, tag if len(processes) > 1 else "")
    pieces.sort(key=lambda piece: piece.line)
    groups: dict[str, list[_Piece]] = {}
    for worker, piece in zip(_workers(pieces), pieces, strict=True):
        groups.setdefault(worker, []).append(piece)
    found = [pair for worker, own in groups.items() for pair in _signed(worker, own)]
    are_several = len({worker for worker, _ in found}) > 1
    reports = (
        MetricsReport(
            name,
            entries[0].head.line,
            "\n".join(row for entry in entries for row in entry.rows),
            worker if are_several else "",
            _step(entries[0]),
        )
        for worker, entries in found
    )
    return sorted(reports, key=lambda report: report.line)


def _pieces(document: Document, process: str) -> Iterator[_Piece]:
    """A row can hold a whole report, as a string's repr or a paste that lost its breaks does."""
    for line, whole in zip(document.numbers, document.rows, strict=False):
        if ":" not in whole:
            yield _Piece(line, process, "", whole)
            continue
        for row in _ESCAPED_BREAK.split(whole):
            keys = list(_KEY.finditer(row))
            if not keys:
                yield _Piece(line, process, "", row)
                continue
            ends = [*(key.start() for key in keys[1:]), None]
            for key, end in zip(keys, ends, strict=True):
                text, role = row[key.start() : end].strip(), "head" if key["head"] else "detail"
                yield _Piece(line, process, row[: min(keys[0].start(), 300)], text, role)


def _workers(pieces: list[_Piece]) -> list[str]:
    """Only a prefix on a report's inner rows is a worker's. Other rows go with the next such."""
    words = {
        prefix: _CLOCK.sub(lambda match: match[1] or "", prefix).split()
        for prefix in {piece.prefix for piece in pieces}
    }
    inner = [piece for piece in pieces if piece.role == "detail"]
    columns = zip_longest(*(words[piece.prefix] for piece in inner), fillvalue="")
    telling = [number for number, column in enumerate(columns) if _tells_workers_apart(column)]
    names = [
        " ".join([piece.process, *(w for n in telling for w in words[piece.prefix][n : n + 1])])
        for piece in pieces
    ]
    known = {name for name, piece in zip(names, pieces, strict=True) if piece.role == "detail"}
    below, result = "", []
    for name, piece in zip(reversed(names), reversed(pieces), strict=True):
        if piece.role == "detail":
            below = name
        result.append((name if name in known else below).strip())
    return result[::-1]


def _tells_workers_apart(column: Sequence[str]) -> bool:
    """A word that comes back after another does. One that only moves on may count steps."""
    runs = [word for word, _ in groupby(column) if word]
    if not 1 < len(set(runs)) <= len(column) / 2:
        return False
    return len(set(runs)) < len(runs) or all(map(_NAMES_WORKER.search, runs))


def _signed(worker: str, pieces: list[_Piece]) -> list[tuple[str, list[_Entry]]]:
    """Reports that share their inner rows' prefix may each name a worker as they start."""
    reports = list(_reports(list(_entries(pieces))))
    names = [_signature(entries[0], worker) for entries in reports]
    return list(zip(names if all(names) else [worker] * len(names), reports, strict=True))


def _signature(first: _Entry, worker: str) -> str:
    if not f"{worker} ".startswith(f"{first.head.process} ".lstrip()):
        return first.head.process
    named = filter(None, map(_NUMBERED_WORKER.search, _lead(first)[:2]))
    return next((f"{worker} {match[0]}".strip() for match in named if match[0] not in worker), "")


def _entries(pieces: list[_Piece]) -> Iterator[_Entry]:
    entry, above, keys = None, list[str](), set[str]()
    for piece in pieces:
        key = piece.text.partition(":")[0]
        if piece.role == "head":
            if entry and keys:
                yield entry
            entry, keys, above = _Entry(piece, [piece.text], above), set(), []
        elif entry and piece.role and key not in keys and _belongs(key, entry.rows[0], keys):
            keys.add(key)
            entry.rows.append(f"  {piece.text}")
            above = []
        else:
            above.append(piece.prefix + piece.text)
    if entry and keys:
        yield entry


def _belongs(key: str, head: str, keys: set[str]) -> bool:
    if head.startswith("Counter"):
        return key == "Value"
    return key == "TotalSamples" or (bool(keys) and key != "Value" and "Percentiles" not in keys)


def _reports(entries: list[_Entry]) -> Iterator[list[_Entry]]:
    """A name that comes again is in the next report, which began at the last break before it."""
    start, gap, restart, seen = 0, 0, 0, dict[str, int]()
    for position, entry in enumerate(entries):
        name = entry.rows[0]
        if entry.above:
            gap = position
        elif name.startswith("Metric") and entries[position - 1].rows[0].startswith("Counter"):
            restart = restart if name.startswith(_LATER_SECTIONS) else position
        earlier, end = seen.get(name, -1), start
        seen[name] = position
        if any(_HEADER in row for row in entry.above):
            end = position
        elif earlier >= start and not (gap <= earlier and _is_echo(entries[earlier], entry)):
            end = next(boundary for boundary in (gap, restart, position) if boundary > earlier)
        if end > start:
            yield entries[start:end]
            start = end
    if entries:
        yield entries[start:]


def _is_echo(first: _Entry, second: _Entry) -> bool:
    """A short report lists each fallback, and again if it was asked for by name."""
    return "aten::" in first.rows[0] and first.rows == second.rows


def _lead(first: _Entry) -> list[str]:
    """What stands before a report, the nearest first."""
    return [first.head.prefix, *[row for row in first.above[::-1] if row.strip()][:_LOOKED_ABOVE]]


def _step(first: _Entry) -> int | None:
    return next((int(match[1]) for row in _lead(first) if (match := _STEP.search(row))), None)
