"""A recompile, the words for what changed, and the findings for programs that keep recompiling."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from hlo_lab.backends.xla.calls import Framework
from hlo_lab.ir.diagnostics import Finding
from hlo_lab.ir.frames import Source
from hlo_lab.ir.wording import count, listing, printable, shorten
from hlo_lab.tools.diff.result import Diff
from hlo_lab.tools.metrics.advice import Cause, advice
from hlo_lab.tools.metrics.diagnosis import EVERY_STEP

HOW_TO_DUMP = "XLA_FLAGS=--xla_dump_to=FOLDER"
LEAST_LIKENESS = 0.5
"""Two graphs that share less of their ops are different programs."""
MOST_EAGER = 8
"""An op outside `jit` is meant to serve many shapes, so up to this many alike are no fault."""
EAGER_PROGRAMS = 4
"""So many different graphs of a single op come of PyTorch/XLA's eager mode."""

_CODE = "metrics.recompile"
_MOST_CAUSES = 3
_MOST_FINDINGS = 10
_WIDTH = 80

Explanation = tuple[Finding, Diff | None]


@dataclass(frozen=True, repr=False, eq=False)
class Recompile:
    """A compile of something that had been compiled before."""

    name: str
    where: str
    """The modules in the dump, the Python line that made the call, or else the line of the log."""
    _explain: Callable[[], Explanation]
    """Called on first use, since two large modules are slow to compare."""
    _repeats: int
    """Which recompile of its program this is, from 1."""
    _is_settled: bool = False
    """Whether the program then ran for long without compiling."""
    _overall: str = ""
    """What changed since the program's first compile, if that says more than the reason."""
    _verb: str = "compiled"
    """Without XLA, TensorFlow only traces."""

    @cached_property
    def _explanation(self) -> Explanation:
        return self._explain()

    @property
    def _finding(self) -> Finding:
        return self._explanation[0]

    @property
    def diff(self) -> Diff | None:
        """From the earlier module to this one. None where there are no modules, as when live."""
        return self._explanation[1]

    @property
    def reason(self) -> str:
        """What changed."""
        return self._finding.message

    def __repr__(self) -> str:
        return printable(f"{self.name} ({self.where}): {self.reason}")


def explanation(
    message: str, framework: Framework, cause: Cause, source: Source | None
) -> Explanation:
    """A reason, with the framework's advice for its cause."""
    return Finding(_CODE, "warning", message, advice=advice(framework, cause), source=source), None


def with_recompiles(
    findings: Sequence[Finding],
    recompiles: Sequence[Recompile],
    compiles: Mapping[str, int],
    file: str,
) -> list[Finding]:
    """Adds a finding for each program that keeps recompiling. One recompile alone is usual.

    A compile at every step is already told of, and gets the first program's line and advice.
    """
    latest = {x.name: x for x in recompiles if x._repeats > 1 and not x._is_settled}
    added = [_told(x, compiles[x.name], file) for x in list(latest.values())[:_MOST_FINDINGS]]
    result = list(findings)
    for number, finding in enumerate(findings):
        if finding.code == EVERY_STEP and added:
            first = added.pop(0)
            result[number] = replace(
                finding, source=first.source, quote=first.quote, advice=first.advice
            )
    return [*result, *added]


def notes_on(recompiles: Sequence[Recompile], file: str) -> list[Finding]:
    """A note for each program that was recompiled only once, or that then settled."""
    warned = {x.name for x in recompiles if x._repeats > 1 and not x._is_settled}
    latest = {x.name: x for x in recompiles if x.name not in warned}
    return [
        replace(
            x._finding, severity="note", message=f"{x.name} {x._verb} again: {x.reason}.", file=file
        )
        for x in list(latest.values())[:_MOST_FINDINGS]
    ]


def _told(last: Recompile, compiles: int, file: str) -> Finding:
    finding = last._finding
    why = f": {last._overall}" if last._overall else f". The last time, {last.reason}"
    message = f"{last.name} {last._verb} {count(compiles, 'time')}{why}."
    return replace(
        finding, message=message, file=finding.file if finding.file != "<text>" else file
    )


def likeness(a: Counter[str], b: Counter[str]) -> float:
    """The share of their ops that two programs have in common, from 0 to 1."""
    return 2 * (a & b).total() / (a.total() + b.total() or 1)


def causes(changes: Iterable[tuple[str, str]]) -> str:
    """Pairs of a thing and what changed in it, in words. Things that changed alike go together."""
    things: dict[str, list[str]] = {}
    for thing, change in changes:
        things.setdefault(change, []).append(thing)
    told = [f"{listing(names, 3)}: {change}" for change, names in things.items()]
    if len(told) > _MOST_CAUSES:
        told[_MOST_CAUSES:] = [f"and {count(len(told) - _MOST_CAUSES, 'more change')}"]
    return "; ".join(told)


def from_to(part: str, old: str, new: str) -> str:
    """A change in words. Long values are shown where they start to differ."""
    same = next((n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), 0)
    if max(len(old), len(new)) > _WIDTH and (start := same - _WIDTH // 4) > 0:
        old, new = f"…{old[start:]}", f"…{new[start:]}"
    return f"{part} from {shorten(old, _WIDTH) or 'none'} to {shorten(new, _WIDTH) or 'none'}"


def shape_changes(old: Sequence[object], new: Sequence[object]) -> Iterator[str]:
    """Each dimension that changed, or the whole shape if its rank did."""
    if len(old) != len(new):
        yield from_to("shape", str(tuple(old)), str(tuple(new)))
    else:
        sizes = enumerate(zip(old, new, strict=True))
        yield from (f"dimension {axis} from {a} to {b}" for axis, (a, b) in sizes if a != b)
