"""`Bisection`, the result of `hl.bisect`, and its report."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

from hlo_lab.ir.wording import count, listing
from hlo_lab.module import Module
from hlo_lab.report.blocks import Block, Code, Data, Heading, Notes, Section, Table, Text, and_more
from hlo_lab.report.result import Result
from hlo_lab.report.text import to_json
from hlo_lab.tools.diff import report as diffs
from hlo_lab.tools.locate.result import Location, creator_of
from hlo_lab.tools.passes.result import Snapshot

if TYPE_CHECKING:
    import pandas as pd

_MOST_CHANGES, _MOST_LINES, _MOST_LINES_ON_A_PAGE = 4, 20, 2_000


Outcome = Literal["gone", "stays", "failed"]
"""What became of the difference. A try that failed tells nothing."""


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
    backends: tuple[str, str]
    passes: list[str]
    """Without all of these, and no fewer, the difference is gone. Empty if no pass is at fault."""
    backend: str | None
    """The one whose passes they are."""
    equal: bool
    """Whether all the outputs then agree. If not, there is another cause as well."""
    location: Location | None
    changes: tuple[Snapshot, ...]
    """The runs of those passes that changed the place. Each has a `.diff`."""
    tries: tuple[Try, ...]
    compiles: int
    notes: tuple[str, ...]

    @property
    def name(self) -> str:
        """The name of the module."""
        return self.module.name

    def _blocks(self) -> Iterable[Block]:
        yield Heading(f"{self.name}: {self._verdict()}")
        yield Text("\n".join(self._whereabouts()), indent=2)
        for change in self.changes[:_MOST_CHANGES]:
            verdict = diffs.verdict(change.diff)
            yield Text(f"{change.name} in {change.pipeline}: {verdict}", indent=2)
            yield Code("\n".join(diffs.lines(change.diff, _MOST_LINES)), indent=4, only="text")
            yield diffs.ColouredLines(change.diff, _MOST_LINES_ON_A_PAGE)
            yield Notes(change.diff.notes, only="html")
        rows = [
            [backend, ", ".join(disabled), f"{instructions:,}", outcome]
            for backend, disabled, instructions, outcome in self.tries
        ]
        headings = ["backend", "without", "instructions", "the difference"]
        yield Section([Table(headings, rows, right=[2], code=[1])], "What was tried", only="html")
        more = and_more(len(self.changes), _MOST_CHANGES, ".changes")
        notes = [more, *self.notes, f"It took {count(self.compiles, 'compile')}."]
        yield Notes(list(filter(None, notes)), prefix="  ")
        yield Data(self._fields)

    def _verdict(self) -> str:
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
        if not self.passes:
            yield "Look to the code that XLA generates, its libraries, or its options."
        elif not self.equal:
            yield "To follow what remains, compare again with disable_passes= set to these."

    def _fields(self) -> dict[str, object]:
        return {
            **{key: getattr(self, key) for key in ("passes", "backend", "compiles", "notes")},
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
