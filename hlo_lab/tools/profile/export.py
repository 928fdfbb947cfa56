"""Writes a profile in Chrome's JSON format, for Perfetto."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from hlo_lab.ir.wording import printable, shorten
from hlo_lab.tools.profile import intervals
from hlo_lab.tools.profile.trace import Label, Trace

if TYPE_CHECKING:
    from hlo_lab.tools.profile.result import Profile

_LONGEST_WORDS = 400


def to_chrome_json(profile: Profile) -> bytes:
    """A trace of the events as they were recorded, with what the modules tell of each op."""
    traces, facts, lines = profile._recording.traces, _facts(profile), list[str]()
    processes: dict[str, int] = {}
    threads = iter(range(1, 2**31))
    for trace, shift in zip(traces, _shifts(profile), strict=True):
        members = [_members(label, facts.get(id(label), {})) for label in trace.labels]
        for number, events in _by_lane(trace, shift):
            lane = trace.lanes[number]
            plane = f"{trace.host}/{lane.plane}" if len(traces) > 1 else lane.plane
            if plane not in processes:
                processes[plane] = next(threads)
                lines.append(_naming("process", plane, processes[plane], processes[plane]))
            process, tracks = processes[plane], dict[int, int]()
            if lane.is_async:
                for label, start, end in events:
                    same = f'"pid":{process},"cat":"async","id":{len(lines)},{members[label]}}}'
                    lines += [
                        f'{{"ph":"{phase}","ts":{t / 1e3},{same}'
                        for phase, t in (("b", start), ("e", end))
                    ]
                continue
            for track, label, start, end in _nested(events):
                if track not in tracks:
                    tracks[track] = next(threads)
                    lines.append(_naming("thread", lane.name, process, tracks[track]))
                where = f'"pid":{process},"tid":{tracks[track]}'
                times = f'"ts":{start / 1e3},"dur":{(end - start) / 1e3}'
                lines.append(f'{{"ph":"X",{where},{times},{members[label]}}}')
    return ('{"displayTimeUnit":"ns","traceEvents":[\n' + ",\n".join(lines) + "\n]}\n").encode()


def _shifts(profile: Profile) -> list[int]:
    """What to add to each host's nanoseconds, to be on the clock of `.events`."""
    shifts, first = [], 0
    starts = profile.events["start_seconds"].to_numpy()
    for trace in profile._recording.traces:
        own = starts[first : (first := first + len(trace.start))]
        shifts.append(round(own.min() * 1e9) - int(trace.start.min()) // 1000 if len(own) else 0)
    return shifts


def _by_lane(trace: Trace, shift: int) -> Iterator[tuple[int, list[list[int]]]]:
    """The label, start and end of each event, each before those inside it."""
    starts, durations = trace.start // 1000 + shift, trace.duration // 1000
    order = intervals.in_order(trace.lane, starts, durations)
    events = np.stack([trace.label, starts, starts + durations], axis=1)[order]
    lanes, firsts = np.unique(trace.lane[order], return_index=True)
    for lane, own in zip(lanes.tolist(), np.split(events, firsts[1:]), strict=False):
        yield lane, own.tolist()


def _nested(events: list[list[int]]) -> Iterator[tuple[int, int, int, int]]:
    """Perfetto takes no partial overlap in a thread, so each event gets the first track that it
    fits in. An overlap of one nanosecond comes of rounding, and is cut off."""
    tracks: list[list[int]] = []
    for label, start, end in events:
        for track, around in enumerate((*tracks, [])):
            while around and around[-1] <= start + (end > around[-1] + 1):
                start = max(start, around.pop())
            if not around or end <= around[-1] + 1:
                end = min([end, *around[-1:]])
                around.append(end)
                tracks[track : track + 1] = [around]
                yield track, label, start, end
                break


def _facts(profile: Profile) -> dict[int, dict[str, Any]]:
    """Each op's source, shape and costs, by its label's identity and under the profiler's names."""
    ops = profile.ops.drop_duplicates(["module", "instruction"]).to_dict("records")
    by_name = {(op["module"], op["instruction"].rpartition("/")[2]): op for op in ops}
    found = {}
    for kind in (kind for kind in profile._events.kinds if kind.op):
        if op := by_name.get((profile._programs.name_of(kind.program), kind.op)):
            per_run = {
                key: op[key] / (op["runs"] or math.nan) for key in ("flops", "bytes_accessed")
            }
            words = {"source": op["source"], "name": op["scope"], "shape": op["shape"]}
            found[id(kind.label)] = {**words, **per_run}
    return found


def _members(label: Label, facts: dict[str, Any]) -> str:
    """An event's name and arguments, as members of a JSON object."""
    name, is_text, _ = (
        label.name.partition(" = ") if label.name[:1] == "%" else (label.name, "", "")
    )
    given = {**facts, **label.stats, "long_name": label.name if is_text else None}
    arguments = {
        # JavaScript would round an id of 64 bits.
        key: printable(shorten(str(value), _LONGEST_WORDS))
        for key, value in given.items()
        if isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))
    }
    name = name.removeprefix("%") if is_text else name
    return json.dumps({"name": printable(name), "args": arguments}, separators=(",", ":"))[1:-1]


def _naming(kind: str, name: str, process: int, thread: int) -> str:
    event = {"ph": "M", "name": f"{kind}_name", "pid": process, "tid": thread}
    return json.dumps({**event, "args": {"name": printable(name)}})
