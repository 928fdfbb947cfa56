"""A module as each compiler pass left it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import ClassVar, NamedTuple, overload

from hlo_lab.inputs.dumps.compiles import START, Stage
from hlo_lab.ir.errors import HloLabError, UnknownNameError
from hlo_lab.ir.module import Module
from hlo_lab.ir.wording import did_you_mean, printable
from hlo_lab.legacy.display import Presented
from hlo_lab.report.progress import progress
from hlo_lab.tools.diff.result import Diff, diff

_KEPT = 4


class Tally(NamedTuple):
    instructions: int
    computations: int
    changed: bool = False
    added: int = 0
    removed: int = 0
    edited: int = 0


class _Shelf:
    """Parses each distinct text on demand. Only the last few are kept, since each can be large."""

    def __init__(self, stages: Sequence[Stage]) -> None:
        readers = {each.digest: each.read for each in reversed(stages)}
        self.module: Callable[[bytes], Module] = lru_cache(_KEPT)(lambda key: readers[key]())
        self.diff: Callable[[bytes, bytes], Diff] = lru_cache(_KEPT)(
            lambda old, new: diff(self.module(old), self.module(new))
        )


@dataclass(frozen=True, repr=False, eq=False)
class Snapshot:
    index: int
    name: str
    """Of the pass that has just run, or of a stage such as `before_optimizations`."""
    pipeline: str
    _digest: bytes
    _previous: Snapshot | None
    _shelf: _Shelf

    @property
    def module(self) -> Module:
        return self._shelf.module(self._digest)

    @property
    def diff(self) -> Diff:
        """From the snapshot before this one. The first is compared with itself."""
        return self._shelf.diff((self._previous or self)._digest, self._digest)

    @property
    def changed(self) -> bool:
        return self._is_new_text and self.tally.changed

    @cached_property
    def tally(self) -> Tally:
        last = self
        while not last._is_new_text and last._previous:
            last = last._previous
        if last is not self:
            return Tally(*last.tally[:2])
        sizes = len(self.module.instructions), len(self.module.definitions)
        if not self._previous:
            return Tally(*sizes)
        found = self.diff
        return Tally(*sizes, not found.equal, *map(len, (found.added, found.removed, found.edits)))

    @property
    def _is_new_text(self) -> bool:
        return self._previous is not None and self._previous._digest != self._digest

    def __repr__(self) -> str:
        where = f" in {self.pipeline}" if self.pipeline else ""
        return printable(f"<Snapshot {self.index}: {self.name}{where}>")


@dataclass(frozen=True, repr=False, eq=False)
class Passes(Presented, Sequence[Snapshot]):
    """The result of `hl.passes`. Its table has a row for each snapshot."""

    _shown_by: ClassVar[str] = "pipelines"
    _is_interactive: ClassVar[bool] = True

    name: str
    notes: tuple[str, ...]
    _snapshots: tuple[Snapshot, ...]
    _sources: tuple[str, ...] = ()

    @cached_property
    def changed(self) -> tuple[Snapshot, ...]:
        """The snapshots that differ from the one before."""
        found = []
        with progress("Comparing snapshots", len(self), "pass") as step:
            for each in self:
                found += [each] * each.changed
                step(each.name)
        return tuple(found)

    @overload
    def __getitem__(self, key: int | str) -> Snapshot: ...
    @overload
    def __getitem__(self, key: slice) -> tuple[Snapshot, ...]: ...
    def __getitem__(self, key: int | str | slice) -> Snapshot | tuple[Snapshot, ...]:
        """A name gives the first run of that pass that changed something, or else its first."""
        if not isinstance(key, str):
            return self._snapshots[key]
        if runs := [each for each in self._snapshots if each.name == key]:
            return next((each for each in runs if each.changed), runs[0])
        hint = did_you_mean(key, dict.fromkeys(each.name for each in self._snapshots))
        raise UnknownNameError(f"{self.name} has no snapshot after a pass named {key!r}.{hint}")

    def __len__(self) -> int:
        return len(self._snapshots)


def of_stages(name: str, stages: Sequence[Stage], notes: Sequence[str]) -> Passes:
    if not stages:
        raise HloLabError(f"XLA dumped no snapshot of {name}.")
    shelf = _Shelf(stages)
    snapshots: list[Snapshot] = []
    for each in stages:
        previous = snapshots[-1] if snapshots else None
        # The start of a pipeline is no pass, but XLA also edits a module between pipelines.
        if each.name != START or not previous or previous._digest != each.digest:
            snapshots.append(
                Snapshot(len(snapshots), each.name, each.pipeline, each.digest, previous, shelf)
            )
    return Passes(name, tuple(notes), tuple(snapshots))
