"""Why PyTorch/XLA compiled again, from where each graph was cut and what it held.

Its graphs have no names, so a program is named for the line that made it run.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Literal, NamedTuple

from hlo_lab.inputs.candidates import Candidate
from hlo_lab.ir.diagnostics import Finding, errors
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.frames import Source
from hlo_lab.ir.wording import count, file_and_line, listing
from hlo_lab.tools.metrics.advice import AVOID_READS, Cause
from hlo_lab.tools.metrics.diagnosis import HOST_SYNC
from hlo_lab.tools.metrics.dumps import compare
from hlo_lab.tools.metrics.recompiles import (
    EAGER_PROGRAMS,
    LEAST_LIKENESS,
    MOST_EAGER,
    Explanation,
    Recompile,
    causes,
    explanation,
    from_to,
    likeness,
    shape_changes,
)

Trigger = Literal[
    "sync", "loader's sync", "sync before torch_xla.compile", "tensor read", "fallback", "dynamo"
]

_NODE = re.compile(r"^.{0,200}?%\d++ = (.{1,2000}?) (\w++::\w++)\(([^()]*+)\)(.*+)$", re.MULTILINE)
_ARRAY = re.compile(r"(\w++)\[([^\[\]]*+)\](?:\{[^{}]*+\})?")
_LAYOUT = re.compile(r"(?<=\])\{[^{}]*+\}")
_NOISE = re.compile(r", (?:location|scope|xla_shape|ROOT)=.*?(?=, \w++=|$)")
_INPUTS = ("xla::device_data", "parameter")
_IDLE = ("aten::view", "aten::permute", "aten::expand", "prim::Constant")
_IDLE_OPCODES = ("reshape", "transpose", "broadcast", "constant")
_WARM_UP = 2
"""A healthy step compiles twice, since the first also makes the optimizer's state."""
_LONG_WARM_UP = 4
"""Where later runs show that it ended, as with accumulated gradients."""
_MOST_COMPARED = 20


class Node(NamedTuple):
    """One op of a graph."""

    op: str
    shape: str
    attributes: str = ""


class Run(NamedTuple):
    """One graph that was cut, to be compiled or found in the cache."""

    trigger: Trigger
    source: Source | None
    is_compile: bool
    nodes: Sequence[Node] = ()
    """Empty if the graph is not known."""
    inputs: int | None = None
    outputs: int | None = None
    module: Candidate | None = None
    worker: str = ""
    is_copy: bool = False
    """Whether another replica compiled the same graph."""
    is_partial: bool = False
    """Whether the nodes are only those of the forward pass."""
    file: str = "<text>"
    line: int | None = None


def nodes_in(text: str) -> list[Node]:
    """The ops of PyTorch/XLA's own IR, as it prints them."""
    return [
        Node(op, _LAYOUT.sub("", shape), _NOISE.sub("", rest.rstrip()).strip(", "))
        for shape, op, _, rest in _NODE.findall(text)
    ]


@dataclass(eq=False)
class _Version:
    """One graph of a program."""

    run: Run
    runs: int = 1
    """How often its line ran, until the program's next graph."""

    @cached_property
    def nodes(self) -> Sequence[Node]:
        try:
            module = self.run.module and self.run.module.module
        except HloLabError:
            return ()
        if not module or errors(module.findings):
            return self.run.nodes
        return [
            Node(x.opcode, _LAYOUT.sub("", str(x.shape)), x.literal)
            for x in module.entry.instructions
        ]

    @cached_property
    def ops(self) -> Counter[str]:
        """Those that do work. The others come and go as the first steps lay out the weights."""
        idle = {*_INPUTS, *_IDLE, *_IDLE_OPCODES}
        return Counter(node.op for node in self.nodes if node.op not in idle)

    @cached_property
    def order(self) -> list[str]:
        return [node.op for node in self.nodes]

    @cached_property
    def inputs(self) -> Counter[str]:
        return Counter(node.shape for node in self.nodes if node.op in _INPUTS)

    def is_variant_of(self, old: "_Version") -> bool:
        """Whether it surely is the same code, run with other shapes or constants."""
        if not self.ops or self.ops != old.ops:
            return False
        if self.order == old.order:  # If nothing differs, it may be only what is donated.
            return self.nodes != old.nodes
        return self.inputs.keys() != old.inputs.keys()


@dataclass(eq=False)
class _Program:
    """The graphs that one line ran, or that are the same but for shapes and constants."""

    name: str
    versions: list[_Version] = field(default_factory=list)


def recompiles_in_runs(runs: Sequence[Run]) -> tuple[Counter[str], list[Recompile]]:
    """The compiles by the lines that caused them, and the recompiles."""
    compiles, recompiles = Counter[str](), list[Recompile]()
    workers: dict[str, list[Run]] = {}
    for run in runs:
        if run.is_copy:
            compiles[_name(run)] += 1
        else:
            workers.setdefault(run.worker, []).append(run)
    for programs in map(_programs, workers.values()):
        single = [x for x in programs if all(y.nodes and y.ops.total() <= 1 for y in x.versions)]
        for program in programs:
            compiles[program.name] += sum(version.run.is_compile for version in program.versions)
            found = list(_recompiles(program))
            # In eager mode each op is a graph, and is meant to serve many shapes.
            if len(single) < EAGER_PROGRAMS or program not in single or len(found) > MOST_EAGER:
                recompiles += found
    return +compiles, recompiles


def _name(run: Run) -> str:
    return f"{run.trigger} at {file_and_line(run.source)}" if run.source else run.trigger


def _programs(runs: list[Run]) -> list[_Program]:
    programs: list[_Program] = []
    at_line: dict[object, list[_Program]] = {}
    by_ops: dict[object, _Program] = {}
    for run in runs:
        new, own = _Version(run), at_line.setdefault((run.trigger, run.source), [])
        if (
            not run.is_compile
            and own
            and (not run.nodes or own[-1].versions[-1].nodes == new.nodes)
        ):
            own[-1].versions[-1].runs += 1
            continue
        ops = run.trigger, frozenset(new.ops.items())
        program = by_ops.get(ops) if new.ops else None
        if program and program not in own and program.versions[-1].inputs == new.inputs:
            program = None
        program = program or next((x for x in own[::-1][:_MOST_COMPARED] if _follows(x, new)), None)
        if program is None:
            programs.append(program := _Program(_name(run)))
        program.versions.append(new)
        by_ops[ops] = program
        own[:] = [*(x for x in own if x is not program), program]
    return programs


def _follows(program: _Program, new: _Version) -> bool:
    """One line may run unrelated graphs, as a helper does, or a model that dynamo cuts up."""
    old = program.versions[-1]
    if old.nodes and new.nodes:
        return new.run.trigger != "dynamo" and likeness(old.ops, new.ops) >= LEAST_LIKENESS
    sizes = [(run.inputs, run.outputs) for run in (old.run, new.run)]
    return new.run.trigger != "dynamo" or sizes[0] == sizes[1]


def _recompiles(program: _Program) -> Iterator[Recompile]:
    versions = program.versions
    compiled = [number for number, version in enumerate(versions) if version.run.is_compile]
    if not compiled:
        return
    later = sum(version.runs for version in versions[compiled[-1] :]) - 1
    until_last = sum(version.runs for version in versions[: compiled[-1]]) + 1
    pairs = [(_closest(versions[:n], versions[n]), versions[n]) for n in compiled if n]
    rebuilt = [new for old, new in pairs if not new.is_variant_of(old)]
    for number, last in reversed(list(enumerate(rebuilt[:_LONG_WARM_UP]))):
        if (last is rebuilt[-1] or last.runs > 1) and _is_warm_up(versions, versions.index(last)):
            pairs = [(old, new) for old, new in pairs if new not in rebuilt[: number + 1]]
            break
    for repeats, (old, new) in enumerate(pairs, 1):
        where = file_and_line(new.run.source) or f"line {new.run.line}"
        overall = "" if new.nodes else _sizes(versions[0].run, new.run)
        is_settled = later >= max(until_last, _WARM_UP)
        explain = partial(_explain, old, new)
        yield Recompile(program.name, where, explain, repeats, is_settled, overall)


def _is_warm_up(versions: list[_Version], last: int) -> bool:
    """Whether the graphs up to this one changed only as those of a healthy start do."""
    runs = sum(version.runs for version in versions[:last]) + 1
    later = sum(version.runs for version in versions[last:]) - 1
    if not versions[0].run.is_compile:
        return False
    # A loader also syncs before the first step, which makes the weights.
    if runs <= _WARM_UP + (later > 0 or versions[0].run.trigger == "loader's sync"):
        return True
    return last < _LONG_WARM_UP and later >= runs / 2


def _closest(earlier: list[_Version], new: _Version) -> _Version:
    def closeness(old: _Version) -> tuple[bool, float, int]:
        changed = (new.inputs - old.inputs).total()
        return new.order == old.order, likeness(old.ops, new.ops), -changed

    return max(earlier[::-1][:_MOST_COMPARED], key=closeness)


def _explain(old: _Version, new: _Version) -> Explanation:
    run = new.run
    if old.run.module and run.module and old.nodes and new.nodes:
        finding, diff = compare(old.run.module, run.module, "PyTorch/XLA")
        return replace(finding, source=run.source or finding.source), diff
    if old.nodes and new.nodes:
        message, cause = _difference(old, new)
    else:
        message, cause = _sizes(old.run, run), "unknown"
    if run.trigger == "tensor read" and cause in ("structure", "unknown"):
        cause = "read"
    finding, _ = explanation(message, "PyTorch/XLA", cause, run.source)
    return replace(finding, file=run.file, line=run.line), None


def _sizes(old: Run, new: Run) -> str:
    """All that PT_XLA_DEBUG tells of a graph is how many inputs and outputs it has."""
    read = (
        "reading a tensor ran a new graph" if new.trigger == "tensor read" else "the graph is new"
    )
    sizes = (("inputs", old.inputs, new.inputs), ("outputs", old.outputs, new.outputs))
    changes = [
        f"its {what} {'grow' if b > a else 'shrink'} from {a:,} to {b:,}"
        for what, a, b in sizes
        if a is not None and b is not None and a != b
    ]
    if changes:
        return f"{read}, and {' and '.join(changes)}"
    same = "" if new.inputs is None else ", with as many inputs and outputs as before"
    return f"{read}{same}, so a shape, a constant or an op changed"


def _difference(old: _Version, new: _Version) -> tuple[str, Cause]:
    if old.order == new.order:
        pairs = [(a, b) for a, b in zip(old.nodes, new.nodes, strict=True) if a != b]
        inputs = [(a, b) for a, b in pairs if b.op in _INPUTS]
        # Each op passes a change on, so only the first one is its cause.
        changes = dict.fromkeys(_change(a, b) for a, b in inputs or pairs[:1])
        if not changes:
            if new.run.is_partial:
                same = "the forward pass has the same ops and shapes"
                return f"{same}, so a constant, an index or an op after it changed", "value"
            return "the ops and shapes are as before, so a constant or an index changed", "value"
        return causes(changes), "shape" if inputs or pairs[0][0].shape != pairs[0][
            1
        ].shape else "value"
    gone, shapes = [Node(_INPUTS[0], x) for x in old.inputs - new.inputs], []
    for node in (Node(_INPUTS[0], x) for x in new.inputs if x not in old.inputs):
        if near := [other for other in gone if _distance(other, node) == 1]:
            shapes.append(_change(near[0], node))
    if old.ops == new.ops and not shapes:
        only = (listing(list(a.inputs - b.inputs), 3) for a, b in ((old, new), (new, old)))
        shapes = [("its inputs", from_to("shapes", *only))]
    ops = [
        f"{count(extra.total(), 'op')} {word} ({listing([op for op, _ in extra.most_common()], 3)})"
        for word, extra in (("added", new.ops - old.ops), ("removed", old.ops - new.ops))
        if extra
    ]
    return "; ".join(filter(None, [causes(shapes), *ops])), "structure" if ops else "shape"


def _distance(a: Node, b: Node) -> int | None:
    """In how many sizes, or the type, two shapes of one rank differ."""
    old, new = (re.findall(r"\w++", node.shape) for node in (a, b))
    return sum(x != y for x, y in zip(old, new, strict=True)) if len(old) == len(new) else None


def _change(old: Node, new: Node) -> tuple[str, str]:
    thing = f"input {new.shape}" if new.op in _INPUTS else new.op
    before, after = _ARRAY.fullmatch(old.shape), _ARRAY.fullmatch(new.shape)
    if old.shape == new.shape:
        return thing, from_to("attributes", old.attributes, new.attributes)
    if before and after and before[1] == after[1]:
        sizes = ([size for size in shape[2].split(",") if size] for shape in (before, after))
        return thing, listing(list(shape_changes(*sizes))).replace("'", "")
    return thing, from_to("shape", old.shape, new.shape)


def cuts_in(runs: Sequence[Run], file: str) -> list[Finding]:
    """A finding for the line whose reads most often cut a step's graph in two, if at every step."""
    reads = Counter(
        (x.worker, x.source) for x in runs if x.trigger == "tensor read" and not x.is_copy
    )
    for (worker, source), times in reads.most_common(1):
        steps = sum(x.trigger.endswith("sync") and x.worker == worker for x in runs)
        if times > _WARM_UP and steps > _WARM_UP and times >= steps - 1:
            message = (
                f"a host sync: reading a tensor ran a graph of its own {count(times, 'time')} in "
                f"{count(steps, 'step')}, and the host waited for each."
            )
            return [
                Finding(HOST_SYNC, "warning", message, file=file, advice=AVOID_READS, source=source)
            ]
    return []
