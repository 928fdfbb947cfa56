"""`Bisection`, the result of `hl.bisect`, and its report."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

from hlo_lab.backends.xla.failures import is_timeout
from hlo_lab.ir.errors import BackendError
from hlo_lab.ir.wording import count, listing
from hlo_lab.module import Module
from hlo_lab.report.blocks import Block, Code, Data, Heading, Notes, Section, Table, Text, and_more
from hlo_lab.report.result import Result
from hlo_lab.report.text import to_json
from hlo_lab.tools.diff import report as diffs
from hlo_lab.tools.locate.budget import ENDINGS, Ending
from hlo_lab.tools.locate.result import Location, creator_of
from hlo_lab.tools.passes.result import Snapshot

if TYPE_CHECKING:
    import pandas as pd

_MOST_CHANGES, _MOST_LINES, _MOST_LINES_ON_A_PAGE = 4, 20, 2_000


Outcome = Literal["gone", "stays", "failed"]
"""What became of the difference or the failure. A try that failed tells nothing."""


class Try(NamedTuple):
    """One compile with some passes disabled."""

    backend: str
    disabled: tuple[str, ...]
    instructions: int
    """Of the module that was compiled: the whole, or the few instructions that differ."""
    outcome: Outcome


@dataclass(frozen=True, repr=False, eq=False)
class Bisection(Result):
    """The result of `hl.bisect`. Its table has a row for each try."""

    module: Module
    backends: tuple[str, ...]
    """The two that differ, or the one that failed."""
    _: KW_ONLY
    passes: list[str] = field(default_factory=list)
    """Without all of these, and no fewer, the fault is gone. Empty if no pass is at fault."""
    backend: str | None = None
    """The one whose passes they are."""
    is_cure: bool = True
    """False for a pass that fails by itself, and that XLA cannot do without."""
    equal: bool = False
    """Whether all the outputs then agree. If not, there may be another cause as well."""
    failure: BackendError | None = None
    """The crash, hang or error that was bisected. None for a difference."""
    stopped_in: str | None = None
    """The pass in which the compile failed, which an earlier one may have caused."""
    location: Location | None = None
    changes: tuple[Snapshot, ...] = ()
    """The runs of those passes that changed the place. Each has a `.diff`."""
    tries: tuple[Try, ...] = ()
    compiles: int = 0
    notes: tuple[str, ...] = ()
    ending: Ending = "finished"
    suspects: tuple[str, ...] = ()
    """If the search did not finish, the fewest passes so far without which the fault was gone."""

    @property
    def name(self) -> str:
        """The name of the module."""
        return self.module.name

    def _blocks(self) -> Iterable[Block]:
        yield Heading(f"{self.name}: {self._verdict()}")
        if self.failure:
            yield Code(str(self.failure), indent=2)
        yield Text("\n".join(self._whereabouts()), indent=2)
        for change in self.changes[:_MOST_CHANGES]:
            verdict = diffs.verdict(change.diff)
            yield Text(f"{change.name} in {change.pipeline}: {verdict}", indent=2)
            yield Code("\n".join(diffs.lines(change.diff, _MOST_LINES)), indent=4, only="text")
            yield diffs.ColouredLines(change.diff, _MOST_LINES_ON_A_PAGE)
            yield Notes(change.diff.notes, only="html")
        rows = [
            [backend, ", ".join(disabled) or "nothing", f"{instructions:,}", outcome]
            for backend, disabled, instructions, outcome in self.tries
        ]
        headings = ["backend", "without", "instructions", f"the {self._fault}"]
        yield Section([Table(headings, rows, right=[2], code=[1])], "What was tried", only="html")
        more = and_more(len(self.changes), _MOST_CHANGES, ".changes")
        notes = [
            more,
            *self.notes,
            ENDINGS.get(self.ending, ""),
            f"It took {count(self.compiles, 'compile')}.",
        ]
        yield Notes(list(filter(None, notes)), prefix="  ")
        yield Data(self._fields)

    @property
    def _fault(self) -> str:
        if not self.failure:
            return "difference"
        if is_timeout(self.failure):
            return "timeout"
        return "crash" if self.failure.signal or self.failure.status else "error"

    def _verdict(self) -> str:
        if not self.passes and self.ending != "finished":
            return f"the search for the pass behind the {self._fault} did not finish"
        if self.failure:
            fault = f"{self._fault} on {self.backends[0]}"
            if not self.passes:
                return f"no pass explains the {fault}"
            if not self.is_cure:
                return f"the {fault} is in {self.passes[0]}, which XLA cannot do without"
            return f"without {listing(self.passes)}, the {fault} is gone"
        first, second = self.backends
        if not self.passes:
            return f"no pass explains why {second} differs from {first}"
        if not self.equal:
            return f"without {listing(self.passes)}, one of the differences is gone"
        other = first if self.backend == second else second
        return f"without {listing(self.passes)}, {self.backend} agrees with {other}"

    def _whereabouts(self) -> Iterator[str]:
        if location := self.location:
            place = creator_of(location)
            if location.together_with:
                place += f", together with {listing(location.together_with, 5)}"
            yield f"They first differ at {place}."
        if self.stopped_in and self.is_cure:
            yield f"The compile stopped in {self.stopped_in}."
        if self.ending != "finished":
            if self.suspects and not self.passes:
                yield f"A try without {listing(self.suspects, 12)} did not have it."
        elif self.failure:
            if self.passes and self.is_cure:
                yield f"To work around it, pass disable_passes={self.passes} to hl.Xla."
            yield "hl.reduce shrinks it for a bug report."
        elif not self.passes:
            yield "Look to the code that XLA generates, its libraries, or its options."
        elif not self.equal:
            yield "To follow what remains, compare again with disable_passes= set to these."

    def _fields(self) -> dict[str, object]:
        return {
            **{key: getattr(self, key) for key in ("passes", "backend", "compiles", "notes")},
            **{key: getattr(self, key) for key in ("is_cure", "stopped_in", "ending", "suspects")},
            "failure": str(self.failure) if self.failure else None,
            "equal_without": self.equal,
            "location": to_json(self.location._blocks()) if self.location else None,
            "changes": [
                {"pass": x.name, "pipeline": x.pipeline, "diff": list(diffs.lines(x.diff, None))}
                for x in self.changes
            ],
            "tries": [attempt._asdict() for attempt in self.tries],
        }

    def _table(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(list(self.tries), columns=list(Try._fields))

    def _input_paths(self) -> Iterable[str]:
        return [self.module.ir.document.path]
