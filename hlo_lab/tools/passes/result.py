"""`Passes` and `Snapshot`: a module as each compiler pass left it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, NamedTuple, overload

from hlo_lab.inputs.dumps.compiles import START, Stage
from hlo_lab.ir.errors import HloLabError, UnknownNameError
from hlo_lab.ir.module import Module as IrModule
from hlo_lab.ir.wording import did_you_mean, printable
from hlo_lab.module import Module
from hlo_lab.report.blocks import Block
from hlo_lab.report.progress import progress
from hlo_lab.report.result import Result
from hlo_lab.tools.diff.result import Diff, diff
from hlo_lab.tools.passes import report
from hlo_lab.transforms.restoring import Restorer

if TYPE_CHECKING:
    import pandas as pd

_KEPT = 4


class Tally(NamedTuple):
    """The size of a snapshot, and the counts of its diff."""

    instructions: int
    computations: int
    changed: bool = False
    added: int = 0
    removed: int = 0
    edited: int = 0


class _Cache:
    """Parses each distinct text on demand. Only the last few are kept, since each can be large."""

    def __init__(self, stages: Sequence[Stage], original: IrModule | None) -> None:
        readers = {stage.digest: stage.read for stage in reversed(stages)}
        # A module is compiled without its metadata, which has to be put back.
        has_metadata = original and any(
            "metadata=" in x.attributes.text for x in original.instructions
        )

        def read(key: bytes) -> IrModule:
            module = readers[key]()
            if original and has_metadata:
                return Restorer(original).restored(module)
            return module.with_texts_of(original) if original else module

        self.module: Callable[[bytes], IrModule] = lru_cache(_KEPT)(read)
        self.diff: Callable[[bytes, bytes], Diff] = lru_cache(_KEPT)(
            lambda old, new: diff(self.module(old), self.module(new))
        )


@dataclass(frozen=True, repr=False, eq=False)
class Snapshot:
    """A module as one pass left it."""

    index: int
    name: str
    """Of the pass that has just run, or of a stage such as `before_optimizations`."""
    pipeline: str
    _digest: bytes
    _previous: Snapshot | None
    _cache: _Cache

    @property
    def module(self) -> Module:
        """The module, which is parsed when asked for."""
        return Module(self._cache.module(self._digest))

    @property
    def diff(self) -> Diff:
        """The diff from the snapshot before this one. The first is compared with itself."""
        return self._cache.diff((self._previous or self)._digest, self._digest)

    @property
    def changed(self) -> bool:
        """Whether `diff` has anything in it."""
        return self._is_new_text and self.tally.changed

    @cached_property
    def tally(self) -> Tally:
        """Its size, and the counts of its diff. A text that repeats is not parsed again."""
        last = self
        while not last._is_new_text and last._previous:
            last = last._previous
        if last is not self:
            return Tally(*last.tally[:2])
        module = self._cache.module(self._digest)
        sizes = len(module.instructions), len(module.definitions)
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
class Passes(Result, Sequence[Snapshot]):
    """The result of `hl.passes`. Its table has a row for each snapshot."""

    name: str
    notes: tuple[str, ...]
    _snapshots: tuple[Snapshot, ...]
    _source: str

    @cached_property
    def changed(self) -> tuple[Snapshot, ...]:
        """The snapshots that differ from the one before."""
        found = []
        with progress("Comparing snapshots", len(self), "pass") as step:
            for snapshot in self:
                if snapshot.changed:
                    found.append(snapshot)
                step(snapshot.name)
        return tuple(found)

    @overload
    def __getitem__(self, key: int | str) -> Snapshot: ...
    @overload
    def __getitem__(self, key: slice) -> tuple[Snapshot, ...]: ...
    def __getitem__(self, key: int | str | slice) -> Snapshot | tuple[Snapshot, ...]:
        """A name gives the first run of that pass that changed something, or else its first."""
        if not isinstance(key, str):
            return self._snapshots[key]
        if runs := [snapshot for snapshot in self._snapshots if snapshot.name == key]:
            return next((snapshot for snapshot in runs if snapshot.changed), runs[0])
        hint = did_you_mean(key, dict.fromkeys(snapshot.name for snapshot in self._snapshots))
        raise UnknownNameError(f"{self.name} has no snapshot after a pass named {key!r}.{hint}")

    def __len__(self) -> int:
        return len(self._snapshots)

    def _blocks(self) -> Iterable[Block]:
        return report.blocks(self)

    def _table(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(report.rows(self))

    def _input_paths(self) -> Iterable[str]:
        return [self._source]


def of_stages(
    name: str,
    stages: Sequence[Stage],
    notes: Sequence[str],
    source: str,
    original: IrModule | None = None,
) -> Passes:
    """Makes snapshots of a compile's stages.

    `source` is the path that they came from, and `original` the module if it was compiled here.
    """
    if not stages:
        raise HloLabError(f"XLA dumped no snapshot of {name}.")
    cache = _Cache(stages, original)
    snapshots: list[Snapshot] = []
    for stage in stages:
        previous = snapshots[-1] if snapshots else None
        # The start of a pipeline is no pass, but XLA also edits a module between pipelines.
        if stage.name != START or not previous or previous._digest != stage.digest:
            snapshots.append(
                Snapshot(len(snapshots), stage.name, stage.pipeline, stage.digest, previous, cache)
            )
    return Passes(name, tuple(notes), tuple(snapshots), source)
