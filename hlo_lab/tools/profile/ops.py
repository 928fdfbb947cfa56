"""The table of ops, and its sums by group."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.wording import count, did_you_mean, listing, shorten
from hlo_lab.report.tables import with_origin
from hlo_lab.tools.profile.events import Events
from hlo_lab.tools.profile.facts import RUNS_OTHERS, Facts, Index, completed
from hlo_lab.tools.profile.origins import Origins
from hlo_lab.tools.profile.programs import Programs
from hlo_lab.tools.profile.roles import Role
from hlo_lab.tools.profile.trace import Label

_COLUMNS = (
    *("module", "device", "instruction", "opcode", "count", "self_seconds", "total_seconds"),
    *("async_seconds", "mean_seconds", "min_seconds", "max_seconds", "std_seconds", "runs"),
    *("flops", "bytes_accessed", "fused", "scope", "source", "shape", "origin"),
)
_GROUPS = (
    "opcode",
    "scope",
    "source",
    "module",
    "device",
    "instruction",
    "shape",
    "fused",
    "origin",
)
_SUMMED = ["count", "self_seconds", "async_seconds", "flops", "bytes_accessed"]


class Ops(NamedTuple):
    frame: pd.DataFrame
    notes: tuple[str, ...]


def ops_of(events: Events, programs: Programs, origins: Origins | None) -> Ops:
    rows: dict[tuple[str, str, str], int] = {}
    labels: dict[tuple[str, str], Label] = {}
    row_of = np.full(len(events.kinds), -1)
    for number, kind in enumerate(events.kinds):
        if kind.op:
            module = programs.name_of(kind.program)
            row_of[number] = rows.setdefault((module, kind.device, kind.op), len(rows))
            labels.setdefault((module, kind.op), kind.label)
    facts, notes = _facts(labels, programs, origins)
    known = [(module, device, *facts[module, op]) for module, device, op in rows]
    frame = pd.DataFrame(known, columns=["module", "device", *Facts._fields])
    frame = frame.assign(**_times(events, row_of[events.kind], len(rows)))
    # XLA on CPU makes one kernel of a small loop, whose body then has no events.
    is_opaque = frame["opcode"].isin(RUNS_OTHERS) & frame["self_seconds"].eq(frame["total_seconds"])
    for column in ("flops", "bytes_accessed"):
        frame[column] = frame[column].astype(float).mask(is_opaque) * frame["runs"]
    frame = _slowest_first(frame[list(_COLUMNS)]).reset_index(drop=True)
    return Ops(with_origin(frame), tuple(notes))


def _times(events: Events, row: np.ndarray, size: int) -> dict[str, np.ndarray]:
    overlapped = np.bincount(row + 1, events.overlap, size + 1)[1:]
    is_counted = (row >= 0) & ~events.having(Role.ASYNC_OPS)
    row, duration = row[is_counted], events.duration[is_counted].astype(float)
    number, total = np.bincount(row, minlength=size), np.bincount(row, duration, size)
    divisor = np.where(number, number, np.nan)
    least, most = np.full(size, np.inf), np.zeros(size)
    np.minimum.at(least, row, duration)
    np.maximum.at(most, row, duration)
    spread = np.bincount(row, (duration - (total / divisor)[row]) ** 2, size)
    return {
        "count": number,
        "runs": np.bincount(row[events.is_first[is_counted]], minlength=size),
        "self_seconds": np.bincount(row, events.own[is_counted], size) / 1e9,
        "total_seconds": total / 1e9,
        "async_seconds": overlapped / 1e9,
        "mean_seconds": total / divisor / 1e9,
        "min_seconds": np.where(number, least, np.nan) / 1e9,
        "max_seconds": np.where(number, most, np.nan) / 1e9,
        "std_seconds": np.sqrt(spread / divisor) / 1e9,
    }


def _facts(
    labels: dict[tuple[str, str], Label], programs: Programs, origins: Origins | None
) -> tuple[dict[tuple[str, str], Facts], list[str]]:
    indexes, notes, absent = {}, [], []
    for name in dict.fromkeys(module for module, _ in labels):
        if name not in programs:
            absent.append(shorten(name, 80))
            continue
        try:
            indexes[name] = Index(programs[name], origins)
        except HloLabError as error:
            notes.append(f"The ops of {name} are not joined to it: {shorten(str(error), 300)}")
            continue
        if any(finding.code == "proto.outline" for finding in programs[name].findings):
            notes.append(f"jaxlib cannot read {name}, so only its outline is known.")
    facts, strays = {}, []
    for (module, op), label in labels.items():
        known = indexes[module].facts(op) if module in indexes else None
        facts[module, op] = completed(known or Facts(op), label)
        strays += [shorten(op, 80)] if module in indexes and not known else []
    if absent:
        notes.append(
            f"The profile does not embed {listing(absent, 3)}, so FLOPs, fused ops and Python "
            "lines are known only where events carry them. An .xplane.pb usually has the modules."
        )
    if strays:
        notes.append(
            f"No instruction is found for {count(len(strays), 'op')}: {listing(strays, 3)}."
        )
    return facts, notes


def grouped(ops: pd.DataFrame, keys: Sequence[str], depth: int | None) -> pd.DataFrame:
    for key in keys:
        if key not in _GROUPS:
            hint = did_you_mean(str(key), _GROUPS)
            choices = ", ".join((*_GROUPS, "or kernel by itself"))
            raise HloLabError(f"Cannot group by {key!r}.{hint} The choices are {choices}.")
    if depth is not None:
        paths = [scope if pd.isna(scope) else "/".join(scope.split("/")[:depth]) for scope in ops["scope"]]
        ops = ops.assign(scope=paths)
    groups = ops.groupby(list(dict.fromkeys(keys)), dropna=False, sort=False)
    return _with_shares(groups[_SUMMED].sum(min_count=1))


def by_kernel(events: Events) -> pd.DataFrame:
    """Has what belongs to no op, such as copies, and splits what a CUDA graph runs."""
    is_kernel = events.having(Role.STREAM)
    if not is_kernel.any():
        raise HloLabError("Only a GPU's profile has kernels. Group by opcode, scope or source.")
    names = np.array([kind.label.name for kind in events.kinds], object)[events.kind[is_kernel]]
    groups = pd.DataFrame({"kernel": names, "own": events.own[is_kernel] / 1e9}).groupby("kernel")
    return _with_shares(groups.agg(count=("own", "size"), self_seconds=("own", "sum")))


def _with_shares(groups: pd.DataFrame) -> pd.DataFrame:
    share = groups["self_seconds"] / groups["self_seconds"].sum()
    groups.insert(list(groups).index("self_seconds") + 1, "share", share)
    return _slowest_first(groups)


def _slowest_first(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.sort_values("self_seconds", ascending=False, kind="stable")
