"""Reads and writes Chrome's JSON format for traces, which Perfetto opens."""

from __future__ import annotations

import json
import math
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.wording import count, printable, shorten
from hlo_lab.tools.profile import intervals
from hlo_lab.tools.profile.trace import LATEST_PS, Label, Lane, Trace, words
from hlo_lab.values.memory import require_memory

if TYPE_CHECKING:
    from hlo_lab.tools.profile.result import Profile


_LIST = re.compile(r'"traceEvents"\s*+:\s*+\[')
_TOP_LEVEL_LIST = re.compile(r"[\s\ufeff]*+\[")
_GAP = re.compile(r"[\s,]*+")
_LONGEST_EVENT, _LONGEST_ARGUMENT = 2**22, 400
_BYTES_PER_CHARACTER = 32
_LABELLING = ("long_name", "hlo_op", "hlo_module", "program_id", "device_ordinal")


def read_chrome(text: str, name: str) -> Trace:
    """Reads a trace one event at a time, so that a cut one is not lost. `name` is for messages."""
    start = _TOP_LEVEL_LIST.match(text) or _LIST.search(text)
    if not start:
        raise HloLabError(f"{name} is not a Chrome trace, or is cut short: it has no traceEvents.")
    events, notes = _Collector(), []
    try:
        for event in _objects(text, start.end(), may_stay_open=start.re is _TOP_LEVEL_LIST):
            events.add(event)
    except json.JSONDecodeError as error:
        kept = text.rstrip()
        is_cut = error.pos >= len(kept) or not kept.endswith(("}", "]"))
        what = "cut short" if is_cut else f"damaged at character {error.pos:,} ({error.msg})"
        if not events.starts:
            raise HloLabError(f"{name} is {what}, and no event can be read.") from None
        notes.append(f"{name} is {what}. This is what could be read, so totals may be too low.")
    return events.trace(notes)


def _objects(text: str, position: int, may_stay_open: bool) -> Iterator[Any]:
    decode = json.JSONDecoder().raw_decode
    window, at = "", 0
    while True:
        # Through a window, since one endless value would take many times its size in memory.
        if len(window) - at < _LONGEST_EVENT and position + len(window) < len(text):
            require_memory(_BYTES_PER_CHARACTER * min(len(text), 2 * _LONGEST_EVENT), "the trace")
            position += at
            window, at = text[position : position + 2 * _LONGEST_EVENT], 0
        gap = _GAP.match(window, at)
        assert gap
        if gap.end() == len(window) and position + len(window) < len(text):
            at = gap.end()
            continue
        if window.startswith("]", gap.end()) or (may_stay_open and gap.end() == len(window)):
            return
        try:
            value, at = decode(window, gap.end())
        except json.JSONDecodeError as error:
            raise json.JSONDecodeError(error.msg, text, position + error.pos) from None
        except (ValueError, RecursionError):
            raise json.JSONDecodeError("A value is too large", text, position + at) from None
        yield value


class _Collector:
    """Collects events into columns, and pairs those that have a begin and an end."""

    def __init__(self) -> None:
        self.starts, self._durations = array("d"), array("d")
        self._lane, self._label = array("q"), array("q")
        self._lanes: dict[tuple[Any, Any, bool], int] = {}
        self._keys: dict[tuple[Any, ...], int] = {}
        self._labels: list[Label] = []
        self._names: dict[tuple[Any, ...], str] = {}
        self._open: defaultdict[tuple[Any, ...], list[dict[str, Any]]] = defaultdict(list)
        self._left_out: Counter[str] = Counter()

    def add(self, event: Any) -> None:
        try:
            self._add(event)
        except (AttributeError, KeyError, TypeError, ValueError, OverflowError, RecursionError):
            self._left_out["malformed"] += 1

    def _add(self, event: dict[str, Any]) -> None:
        phase, process, thread = event.get("ph"), event.get("pid"), event.get("tid")
        if phase in ("X", "i", "I"):
            self._keep(event, float(event.get("dur", 0)))
        elif phase in ("B", "E", "b", "e"):
            is_async = phase.islower()
            within = (event.get("cat"), str(event.get("id", event.get("id2"))))
            begun = self._open[(process, *within) if is_async else (process, thread)]
            if phase in "Bb":
                begun.append(event)
            elif begun:
                first = begun.pop()
                self._keep(first, float(event["ts"]) - float(first["ts"]), is_async)
            else:
                self._left_out["unpaired"] += 1
        elif phase == "M" and event.get("name") == "process_name":
            self._names[process,] = words(event["args"]["name"])
        elif phase == "M" and event.get("name") == "thread_name":
            self._names[process, thread] = words(event["args"]["name"])

    def _keep(self, event: dict[str, Any], duration: float, is_async: bool = False) -> None:
        start, arguments = float(event["ts"]), event.get("args") or {}
        key = (event.get("name", ""), *map(arguments.get, _LABELLING))
        lane = (event.get("pid"), None if is_async else event.get("tid"), is_async)
        number = self._lanes.setdefault(lane, len(self._lanes))
        if (label := self._keys.get(key)) is None:
            stats = {
                stat: words(y) for stat, y in arguments.items() if isinstance(y, str | int | float)
            }
            self._labels.append(Label(stats.pop("long_name", "") or words(key[0]), stats))
            label = self._keys[key] = len(self._labels) - 1
        self._lane.append(number)
        self._label.append(label)
        self.starts.append(start)
        self._durations.append(duration)

    def trace(self, notes: list[str]) -> Trace:
        starts, durations = np.array(self.starts), np.array(self._durations)
        is_sane = (np.abs(starts) < 1e18) & (durations >= 0) & (durations < 1e18)
        origin = int(np.median(starts[is_sane])) if is_sane.any() else 0
        is_sane[is_sane] = np.abs(starts[is_sane] - origin) + durations[is_sane] < LATEST_PS / 1e6
        self._left_out["malformed"] += int((~is_sane).sum())
        self._left_out["unpaired"] += sum(map(len, self._open.values()))
        notes += [f"Left out {count(n, f'{why} event')}." for why, n in self._left_out.items() if n]
        lanes = []
        for process, thread, is_async in self._lanes:
            plane = self._names.get((process,), words(f"process {process}"))
            name = self._names.get((process, thread), words(f"thread {thread}"))
            lanes.append(Lane(plane, "Async" if is_async else name, is_async))
        times = (np.rint(times * 1e6) for times in (starts[is_sane] - origin, durations[is_sane]))
        columns = np.array(self._lane)[is_sane], np.array(self._label)[is_sane], *times
        lane, label, start, duration = (column.astype(np.int64) for column in columns)
        return Trace(
            "", lanes, self._labels, lane, label, start, duration, origin * 1000, notes=tuple(notes)
        )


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
                    lines.append(f'{{"ph":"b","ts":{start / 1e3},{same}')
                    lines.append(f'{{"ph":"e","ts":{end / 1e3},{same}')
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
    """Puts each event in the first track that it fits in: Perfetto takes no partial overlap.

    An overlap of one nanosecond comes of rounding, and is cut off.
    """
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
    ops = profile._xla_ops.drop_duplicates(["module", "instruction"]).to_dict("records")
    by_name = {(op["module"], op["instruction"].rpartition("/")[2]): op for op in ops}
    found = {}
    for kind in (kind for kind in profile._events.kinds if kind.op):
        if op := by_name.get((profile._programs.name_of(kind.program), kind.op)):
            runs = op["runs"] or math.nan
            per_run = {key: op[key] / runs for key in ("flops", "bytes_accessed")}
            words = {"source": op["source"], "name": op["scope"], "shape": op["shape"]}
            found[id(kind.label)] = {**words, **per_run}
    return found


def _members(label: Label, facts: dict[str, Any]) -> str:
    """An event's name and arguments, as members of a JSON object."""
    is_text = label.name.startswith("%") and " = " in label.name
    given = {**facts, **label.stats, "long_name": label.name if is_text else None}
    arguments = {
        # JavaScript would round an id of 64 bits.
        key: printable(shorten(str(value), _LONGEST_ARGUMENT))
        for key, value in given.items()
        if isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))
    }
    name = label.name.partition(" = ")[0].removeprefix("%") if is_text else label.name
    return json.dumps({"name": printable(name), "args": arguments}, separators=(",", ":"))[1:-1]


def _naming(kind: str, name: str, process: int, thread: int) -> str:
    event = {"ph": "M", "name": f"{kind}_name", "pid": process, "tid": thread}
    return json.dumps({**event, "args": {"name": printable(name)}})
