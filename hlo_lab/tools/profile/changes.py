"""What became slower or faster between two profiles."""

from __future__ import annotations

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.wording import count, duration, listing, shorten
from hlo_lab.report.blocks import Block, Data, Heading, Notes
from hlo_lab.report.html import require
from hlo_lab.report.result import Result
from hlo_lab.tools.profile.ops import place_of
from hlo_lab.tools.profile.report import MOST_OPS, json_fields, top_table
from hlo_lab.tools.profile.trace import Program
from hlo_lab.viewer.blocks import Board, Dashboard, Linked

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

    from hlo_lab.tools.profile.result import Profile

_NUMBERS = re.compile(r"\.\d+|\.clone|\.remat\w*|^.*/")
_LAYOUT = re.compile(r"\{[^{}]*\}")
_OUTER_JIT = re.compile(r"^p?jit\([^/]*\)/")
_WORDS = ["opcode", "fused", "scope", "source", "shape"]
_ALIKE = (
    ("name", ("instruction", "kind", "scope", "source", "shape")),
    ("work", ("kind", "scope", "source", "shape")),
    ("work", ("kind", "scope", "shape")),
    ("line", ("stem", "scope", "source")),
    ("line", ("scope", "source")),
    ("scope", ("scope",)),
    ("shape", ("kind", "shape")),
    ("stem", ("stem",)),
)
"""What two ops must share, the strictest first. A compile numbers its fusions anew."""
_HEADINGS = ("change", "before", "after", "instruction", "opcode", "source")
_COLUMNS = (
    *("module", "before", "after", "before_seconds", "after_seconds", "change_seconds", "ratio"),
    *("matched_by", "opcode", "scope", "source"),
)


class Op(NamedTuple):
    """One op of one profile, with what it is matched by."""

    module: str
    instruction: str
    seconds: float
    """In one run of its module on one device."""
    opcode: str
    kind: str
    """Its opcode, and those fused into it."""
    stem: str
    scope: str
    source: str
    shape: str


class Pair(NamedTuple):
    """The ops before and after that stand for the same work.

    Ops that cannot be told apart are together, the slowest first. One side may have none.
    """

    before: list[Op]
    after: list[Op]
    matched_by: str

    @property
    def seconds(self) -> tuple[float, float]:
        return sum(x.seconds for x in self.before), sum(x.seconds for x in self.after)

    @property
    def title(self) -> str:
        """The names before and after, or one if they are the same."""
        return " → ".join(dict.fromkeys(names_of(ops) for ops in (self.before, self.after) if ops))


def names_of(ops: list[Op]) -> str:
    """The name of the first op, and how many follow it."""
    name = shorten(ops[0].instruction, 40)
    return f"{name} and {len(ops) - 1:,} more" if len(ops) > 1 else name


@dataclass(frozen=True, eq=False, repr=False)
class ProfileChanges(Result):
    """The result of `Profile.compare`. Times are self times in one run of each module."""

    before: Profile
    after: Profile
    notes: tuple[str, ...]
    _pairs: tuple[Pair, ...]

    @property
    def name(self) -> str:
        return " to ".join(dict.fromkeys((self.before.name, self.after.name)))

    @property
    def before_seconds(self) -> float:
        return sum(pair.seconds[0] for pair in self._pairs)

    @property
    def after_seconds(self) -> float:
        return sum(pair.seconds[1] for pair in self._pairs)

    @property
    def ops(self) -> pd.DataFrame:
        """A row for each op, or for each set of like ops; the largest change first."""
        return self.to_frame()

    def chart(self) -> Figure:
        """The largest changes, as bars."""
        require("plotly", "Figures")
        from hlo_lab.tools.profile.charts import changes_chart

        return changes_chart(self._pairs)

    def _blocks(self) -> Iterable[Block]:
        before, after = self.before_seconds, self.after_seconds
        times = f"from {duration(before)} to {duration(after)}, {change_text(before, after)}"
        yield Heading(f"{self.name}: {times}")
        yield from top_table(_HEADINGS, list(map(_cells, self._pairs[:MOST_OPS])))
        yield Notes(self.notes)
        yield Dashboard(lambda: _board(self))
        yield Data(lambda: json_fields(self.after, self.notes, self.ops))

    def _table(self) -> pd.DataFrame:
        return pd.DataFrame(map(_row, self._pairs), columns=list(_COLUMNS))

    def _input_paths(self) -> Iterable[str]:
        return [*self.before._input_paths(), *self.after._input_paths()]


def compare_profiles(before: Profile, after: Profile) -> ProfileChanges:
    """Matches the ops of two profiles, and sorts them by the change in self time."""
    (old, old_runs), (new, new_runs) = _per_run(before, "first"), _per_run(after, "second")
    pairs = sorted(_paired(old, new), key=lambda pair: -abs(pair.seconds[1] - pair.seconds[0]))
    notes = [f"Times are for one run on one device. Before: {old_runs}. After: {new_runs}."]
    if not any(pair.before and pair.after for pair in pairs):
        notes.append("No op is in both. Are these profiles of the same program?")
    elif not all(op.kind or op.scope for op in (*old, *new)):
        notes.append("Some ops are known only by their names, which a new compile may change.")
    return ProfileChanges(before, after, tuple(notes), tuple(pairs))


def _per_run(profile: Profile, which: str) -> tuple[list[Op], str]:
    ops, found, counted = profile._xla_ops, list[Op](), []
    if ops.empty:
        raise HloLabError(f"The {which} profile has no ops to compare. {' '.join(profile.notes)}")
    ops[_WORDS] = ops[_WORDS].astype(object).fillna("")
    for module, own in ops.groupby("module", sort=False, observed=True):
        runs = sum(
            _runs(profile, str(module), device_ops)
            for _, device_ops in own.groupby("device", observed=True)
        )
        counted.append(f"{count(runs, 'run')} of {module}")
        groups = own.groupby("instruction", sort=False, observed=True)
        merged = groups[_WORDS].first().assign(seconds=groups["self_seconds"].sum() / runs)
        for name, opcode, fused, scope, source, shape, seconds in merged.itertuples():
            kind = f"{opcode} {sorted(fused.split(', '))}" if opcode else ""
            stem = _NUMBERS.sub("", name)
            words = opcode, kind, stem, _OUTER_JIT.sub("", scope), source, _LAYOUT.sub("", shape)
            found.append(Op(str(module), name, seconds, *words))
    return found, listing(counted, 4)


def _runs(profile: Profile, module: str, ops: pd.DataFrame) -> int:
    """How often a module ran on one device. Ops in loops and branches have other counts."""
    ops = ops[ops["runs"] > 0]
    with contextlib.suppress(HloLabError):
        known = profile.modules[module].ir
        entry = {known.label(known.entry, name) for name in known.entry.by_name}
        if len(outer := ops[ops["instruction"].isin(entry)]):
            return int(outer["runs"].mode().max())
    # The profile may have begun or ended in the middle of a run.
    fewest = ops["runs"][ops["runs"] <= ops["runs"].min() + 1]
    return int(fewest.mode().max()) if len(fewest) else 1


def _paired(old: list[Op], new: list[Op]) -> Iterator[Pair]:
    """A module that the other side lacks may have been renamed, so all those count as one."""
    programs = {module: Program.of(module).name for module in {op.module for op in (*old, *new)}}
    common = {programs[x.module] for x in old} & {programs[x.module] for x in new}
    for matched_by, fields in _ALIKE:
        groups: dict[tuple[str, ...], tuple[list[Op], list[Op]]] = defaultdict(lambda: ([], []))
        for side, ops in enumerate((old, new)):
            for op in ops:
                program = programs[op.module] if programs[op.module] in common else ""
                groups[program, *(getattr(op, x) for x in fields)][side].append(op)
        old, new = [], []
        for key, (before, after) in groups.items():
            if before and after and (key[-1] or matched_by in ("name", "work")) and any(key[1:]):
                yield Pair(_slowest_first(before), _slowest_first(after), matched_by)
            else:
                old += before
                new += after
    yield from (Pair([op], [], "") for op in old)
    yield from (Pair([], [op], "") for op in new)


def _slowest_first(ops: list[Op]) -> list[Op]:
    return sorted(ops, key=lambda op: -op.seconds)


def _row(pair: Pair) -> tuple[object, ...]:
    (before, after), op = pair.seconds, (pair.after or pair.before)[0]
    names = (", ".join(x.instruction for x in side) or None for side in (pair.before, pair.after))
    times = before, after, after - before, after / before if before else float("nan")
    words = (word or None for word in (pair.matched_by, op.opcode, op.scope, op.source))
    return op.module, *names, *times, *words


def _cells(pair: Pair) -> list[str]:
    (before, after), op = pair.seconds, (pair.after or pair.before)[0]
    times = duration(before) if pair.before else "new", duration(after) if pair.after else "gone"
    return [
        change_text(before, after),
        *times,
        pair.title,
        op.opcode,
        place_of(op.source, op.scope),
    ]


def change_text(before: float, after: float) -> str:
    """The change between two times, as in "+2 ms (+50%)"."""
    sign = "+" if after > before else ""
    share = f" ({after / before - 1:+.0%})" if before and after else ""
    return sign + duration(after - before) + share


def _board(changes: ProfileChanges) -> Board:
    times: dict[tuple[str, str], dict[str, float]] = {}
    for pair in changes._pairs:
        for side, ops in (("after", pair.after), ("before", pair.before)):
            for op in ops:
                times.setdefault((side, op.module), {})[op.instruction] = op.seconds
    graphs = {}
    for (side, name), seconds in times.items():
        with contextlib.suppress(HloLabError):
            module = getattr(changes, side).modules[name].ir
            graphs[f"{side}: {name}"] = Linked(module, pd.Series(seconds, name="self_seconds"))
    return Board(charts={"Changes": changes.chart()}, graphs=graphs)
