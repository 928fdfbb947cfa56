"""Reads what the frameworks log as they compile, run a graph or retrace."""

import html
import math
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import PurePath

from hlo_lab.inputs.candidates import Candidate
from hlo_lab.inputs.contents import Contents
from hlo_lab.inputs.logs.metrics import COMPILE_LOG, has_compile_log
from hlo_lab.ir.diagnostics import Document, Finding
from hlo_lab.ir.frames import Source, user_source
from hlo_lab.ir.wording import count, listing
from hlo_lab.tools.metrics.advice import AVOID_FALLBACKS, AVOID_READS, advice
from hlo_lab.tools.metrics.diagnosis import EVERY_STEP, FALLBACK, GRAPHS, HOST_SYNC
from hlo_lab.tools.metrics.graphs import Run, Trigger, cuts_in, nodes_in, recompiles_in_runs
from hlo_lab.tools.metrics.jax_logs import read_jax_log
from hlo_lab.tools.metrics.recompiles import Explanation, Recompile, explanation
from hlo_lab.tools.metrics.samples import Mark, Sample, reports_of
from hlo_lab.tools.metrics.series import Reading, Report

_ESCAPED_BREAK = re.compile(r"(?:\\r)?\\n(?![\w.\\ -]*+\.py:)")
"""As in a string's repr, and not in a Windows path."""
_WORKER = re.compile(
    r"\s*+(?:(\d{1,5}): |([\w.\-]{1,60}+) *+\| "  # Slurm's srun, and Docker Compose
    r"|.{0,60}?\b((?:rank|worker|host|node|process|task)[ =:#_\-]{0,2}+\d++)\b(?![(\[]))",
    re.IGNORECASE,
)
_ANALYSIS = re.compile(r"(?<!Post )(?<!Unexpected )(Compilation|Execution) Analysis:(.*)")
_FRAME = re.compile(r"[\w<>.]++ \((.{1,1000}):(\d{1,9})\)\W*+$")
_HASH = re.compile(r"Graph Hash: *+(\w++)")
_ROOT_HASHES = re.compile(r"Hashes: *+\((.*)\)")
_SIZE = re.compile(r"Number of Graph (Input|Output)s?: *+(\d{1,9})")
_TRIGGERS: dict[str, Trigger] = {
    "access tensor value": "tensor read",
    "dynamo": "dynamo",
    "parallel.loader": "loader's sync",
    "clear.{1,5}pending": "sync before torch_xla.compile",
}
_TOO_FREQUENT = re.compile(
    r"pt-xla-profiler: (\w++) too frequent: (\d{1,15}) counts during (\d{1,15})"
)
_NOT_LOWERED = re.compile(r"pt-xla-profiler: Op\(s\) not lowered:(.*)")
_RETRACING = re.compile(
    r"(\d{1,3})\s++out\s++of\s++the\s++last\s++(\d{1,9})\s++calls\s++to\s++(.{1,1000}?)\s++"
    r"triggered\s++tf\.function\s++retracing",
    re.DOTALL,
)
_FUNCTION = re.compile(r"<(?:function|bound\s++method)\s++(\S++)|<([\w.]++)")
_ADDRESS = re.compile(r"0x[0-9a-fA-F]++")
_WARM_UP = 2
_MOST_REPLICAS = 64


@dataclass
class Logged:
    """What some logs say of compiles. There are no reports if they say nothing."""

    other_modules: list[Candidate]
    """Those that are not graphs that PyTorch/XLA saved as it ran them."""
    reports: list[Report] = field(default_factory=list)
    """One for each worker."""
    compiles: Counter[str] = field(default_factory=Counter)
    recompiles: list[Recompile] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


def read_compile_logs(contents: Contents) -> Logged:
    """Reads each process's log apart, since each has to compile everything for itself."""
    logs = [log for log in contents.logs if has_compile_log([log])]
    processes: dict[tuple[str, str], list[Document]] = {}
    for log in logs:
        file = log.document.name.partition("[cell ")[0]
        for prefix, document in _by_prefix(log.document).items():
            tag = f"{log.tag.strip(': ')} {prefix}".strip()
            processes.setdefault((file, tag), []).append(document)
    found, saved = Logged([]), set[Candidate | None]()
    for (file, tag), documents in processes.items():
        printed = [entry for document in documents for entry in _runs(document, contents)]
        saved.update(run.module for run, _, _ in printed)
        runs = list(_marked(printed))
        compiles, recompiles = recompiles_in_runs(runs)
        samples = _samples(runs, printed)
        for read in (read_jax_log, _read_retraces):
            own_samples, own_compiles, own_recompiles = read(documents)
            samples += own_samples
            compiles += own_compiles
            recompiles += own_recompiles
        findings = [*cuts_in(runs, file), *_profilers_findings(documents, runs)]
        if not (samples or findings):
            continue
        labels = {sample.call.key: sample.call.name for sample in samples if sample.call}
        (report,) = reports_of(samples, [Mark(len(samples), 0, {}, None)], labels, file)
        counts = {f"Compiles[{name}]": n for name, n in compiles.items()}
        readings = {**report.readings, **{x: Reading(x, "counter", n) for x, n in counts.items()}}
        name = PurePath(file).name if len({file for file, _ in processes}) > 1 else ""
        worker = (f"{name} {tag}".strip() or "untagged") if len(processes) > 1 else ""
        found.reports.append(replace(report, readings=readings, worker=worker))
        found.compiles += compiles
        found.recompiles += recompiles
        for finding in findings:
            if all(finding.code != known.code for known in found.findings):
                found.findings.append(finding)
    found.other_modules = [candidate for candidate in contents.candidates if candidate not in saved]
    return found


def _by_prefix(document: Document) -> dict[str, Document]:
    """The rows of each worker that a prefix names. A row with none goes with the one above."""
    rows = [
        (line, part)
        for line, row in zip(document.numbers, document.rows, strict=False)
        for part in _ESCAPED_BREAK.split(html.unescape(row) if "&lt;" in row else row)
    ]
    found = [_WORKER.match(row) for _, row in rows]
    names = [(match[1] or match[2] or match[3]) if match else "" for match in found]
    workers = Counter(x for x, (_, row) in zip(names, rows, strict=True) if COMPILE_LOG.search(row))
    # A viewer's line numbers differ in every row.
    are_workers = len(workers) > 1 and "" not in workers and len(set(names)) < len(rows) / 2
    groups: dict[str, list[tuple[int, str]]] = {}
    worker = ""
    for name, row in zip(names, rows, strict=True):
        worker = name if are_workers and name in workers else worker
        groups.setdefault(worker, []).append(row)
    return {
        worker: Document(document.name, "\n".join(row for _, row in own), [line for line, _ in own])
        for worker, own in groups.items()
    }


def _runs(document: Document, contents: Contents) -> Iterator[tuple[Run, str, bool]]:
    """Each graph, with its hash and whether it was saved as it ran."""
    rows = document.rows
    starts = [n for n, row in enumerate(rows) if "TensorsGraphInfo:" in row]
    modules = sorted(
        (x for x in contents.candidates if starts and x.file == document.name and x.line),
        key=lambda candidate: candidate.line or 0,
    )
    lines = [candidate.line or 0 for candidate in modules]
    for start, limit in zip(starts, [*starts[1:], len(rows)], strict=False):
        end = next((n for n in range(start, limit) if "## END_GRAPH" in rows[n]), limit - 1)
        first, last = document.numbers[start], document.numbers[end]
        module = next(
            (x for x in modules[bisect_left(lines, first) :][:1] if (x.line or 0) <= last), None
        )
        run, key = _saved(rows[max(start - 1, 0) : end + 1])
        yield run._replace(module=module, file=document.name, line=first), key, True
    blocks: list[tuple[int, str, list[str]]] = []
    for number, row in enumerate(rows):
        if "Analysis:" in row and (found := _ANALYSIS.search(row)):
            if found[2].strip().startswith(f"{found[1]} Cause"):
                blocks.append((document.numbers[number], found[1], []))
            elif blocks and blocks[-1][1] == found[1]:
                blocks[-1][2].append(found[2].strip())
    for number, (line, kind, own) in enumerate(blocks):
        # Replicas with no prefix may print row by row together, which fills only the last block.
        own = own or next((x[2] for x in blocks[number : number + _MOST_REPLICAS] if x[2]), own)
        run, key = _analysed(own, is_compile=kind == "Compilation")
        yield run._replace(file=document.name, line=line), key, False


def _source(rows: Sequence[str]) -> Source | None:
    frames = filter(None, map(_FRAME.search, rows))
    return user_source(Source(frame[1], int(frame[2])) for frame in frames)


def _trigger(words: str) -> Trigger:
    return next((x for sign, x in _TRIGGERS.items() if re.search(sign, words)), "sync")


def _analysed(rows: Sequence[str], *, is_compile: bool) -> tuple[Run, str]:
    """One block of PT_XLA_DEBUG, whose first row is its cause."""
    text = "\n".join(rows)
    sizes = {kind: int(number) for kind, number in _SIZE.findall(text)}
    run = Run(_trigger(rows[0] if rows else ""), _source(rows), is_compile)
    key = _HASH.search(text)
    return run._replace(inputs=sizes.get("Input"), outputs=sizes.get("Output")), key[
        1
    ] if key else ""


def _saved(rows: Sequence[str]) -> tuple[Run, str]:
    """One entry of XLA_SAVE_TENSORS_FILE."""
    head, _, graph = "\n".join(rows).partition("## BEGIN_GRAPH")
    frames = [row for row in head.split("\n") if _FRAME.search(row)]
    is_sync = not frames or re.search(r"\b(?:sync|mark_step) \(", frames[0])
    trigger = _trigger("\n".join(frames)) if is_sync or "dynamo" in head else "tensor read"
    # Older versions print only the roots' hashes, or none. An entry that is cut short has no key.
    hashed = _HASH.search(graph) or _ROOT_HASHES.search(head)
    key = (hashed[1] if hashed else graph) if "## END_GRAPH" in graph else ""
    return Run(trigger, _source(frames), False, nodes_in(graph)), key


def _marked(found: Sequence[tuple[Run, str, bool]]) -> Iterator[Run]:
    """Says which runs compiled. An execution is left out if its compile stands for it."""
    has_analysis = any(run.is_compile for run, _, _ in found)
    known, waiting = set[str](), Counter[str]()
    for run, key, is_saved in found:
        if is_saved and not has_analysis:
            if key or not known:
                yield run._replace(is_compile=key not in known)
        elif run.is_compile:
            waiting[key] += 1
            yield run._replace(is_copy=bool(key) and key in known)
        elif is_saved:
            continue
        elif waiting[key]:
            waiting[key] -= 1
        else:
            yield run
        known.add(key)


def _samples(runs: Sequence[Run], printed: Sequence[tuple[Run, str, bool]]) -> list[Sample]:
    """Neither kind of log has times. One run may have written both kinds."""
    executions = Counter(is_saved for run, _, is_saved in printed if not run.is_compile)
    compiles = [Sample("CompileTime", math.nan) for run in runs if run.is_compile]
    return compiles + [Sample("ExecuteTime", math.nan)] * max(executions.values(), default=0)


def _profilers_findings(documents: Sequence[Document], runs: Sequence[Run]) -> Iterator[Finding]:
    """PT_XLA_DEBUG also judges the metrics after each step, from the first on."""
    are_reads_synced = bool(runs) and all(run.trigger != "tensor read" for run in runs)
    for document in documents:
        latest = {name: (int(n), int(m)) for name, n, m in _TOO_FREQUENT.findall(document.text)}
        for name, (times, steps) in latest.items():
            if steps <= 2 * _WARM_UP or times < steps - 1:
                continue
            if name == "CompileTime":
                message = f"a compile at every step: {count(times, 'compile')} in {steps:,} steps."
                code, fix = EVERY_STEP, advice("PyTorch/XLA", "unknown")
            else:
                waits = f"{count(times, 'time')} in {steps:,} steps ({name})"
                message = f"a host sync: the host waited for a value {waits}."
                code, fix = HOST_SYNC, AVOID_READS
                if are_reads_synced:
                    message += " Each read came after a sync, so it cut no graph."
                    yield Finding(code, "note", message, file=document.name)
                    continue
            yield Finding(code, "warning", message, file=document.name, advice=fix)
        listed = " ".join(_NOT_LOWERED.findall(document.text))
        if ops := list(dict.fromkeys(re.findall(r"aten::(?!_local_scalar_dense)\w++", listed))):
            message = (
                f"a fallback to the CPU: {listing(ops)}. Each call cuts the graph and copies its "
                "inputs to the host."
            )
            yield Finding(FALLBACK, "warning", message, file=document.name, advice=AVOID_FALLBACKS)


def _read_retraces(
    documents: Sequence[Document],
) -> tuple[list[Sample], Counter[str], list[Recompile]]:
    """TensorFlow warns twice of a function and then stops, so the counts are lower bounds."""
    warnings: dict[str, list[tuple[int, str, str, Document, int]]] = {}
    for document in (x for x in documents if "retracing" in x.text):
        row, done = 0, 0
        for found in _RETRACING.finditer(document.text):
            row, done = row + document.text.count("\n", done, found.start()), found.start()
            named = _FUNCTION.search(found[3])
            name = (named[1] or named[2] if named else found[3]).rpartition("<locals>.")[2]
            address = "".join(_ADDRESS.findall(found[3]))
            warning = int(found[1]), found[2], address, document, document.numbers[row]
            warnings.setdefault(name, []).append(warning)
    compiles, recompiles = Counter[str](), list[Recompile]()
    for name, own in warnings.items():
        traces, calls, _, document, line = max(own, key=lambda warning: warning[0])
        is_made_anew = len({address for _, _, address, _, _ in own}) > 1
        message = f"{traces} of its last {calls} calls retraced it, since " + (
            "the tf.function was made anew"
            if is_made_anew
            else "a shape or a Python argument changed, or the tf.function was made anew"
        )
        explain = partial(_explain_retrace, message, is_made_anew, document, line)
        overall = f"{message}. TensorFlow warns only twice, so there may be more"
        compiles[name] = traces
        recompiles += (
            Recompile(name, f"line {line}", explain, n, _overall=overall, _verb="was traced")
            for n in range(1, traces)
        )
    return [Sample(GRAPHS, times=compiles.total())] if compiles else [], compiles, recompiles


def _explain_retrace(
    message: str, is_made_anew: bool, document: Document, line: int
) -> Explanation:
    finding, _ = explanation(
        message, "TensorFlow", "made anew" if is_made_anew else "unknown", None
    )
    return replace(finding, file=document.name, line=line), None
