"""Reads a trace in Chrome's JSON format, one event at a time, so that a cut one is not lost."""

import json
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.wording import count
from hlo_lab.tools.profile.trace import LATEST_PS, Label, Lane, Trace, words
from hlo_lab.values.memory import require_memory

_LIST = re.compile(r'"traceEvents"\s*+:\s*+\[')
_TOP_LEVEL_LIST = re.compile(r"[\s\ufeff]*+\[")
_GAP = re.compile(r"[\s,]*+")
_LONGEST_EVENT = 2**22
_BYTES_PER_CHARACTER = 32
_LABELLING = ("long_name", "hlo_op", "hlo_module", "program_id", "device_ordinal")


def read_chrome(text: str, name: str) -> Trace:
    """Reads the text of a trace. `name` is for messages."""
    start = _TOP_LEVEL_LIST.match(text) or _LIST.search(text)
    if not start:
        raise HloLabError(f"{name} is not a Chrome trace, or is cut short: it has no traceEvents.")
    events, notes = _Events(), []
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


class _Events:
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
        lanes = [
            Lane(
                self._names.get((process,), words(f"process {process}")),
                "Async"
                if is_async
                else self._names.get((process, thread), words(f"thread {thread}")),
                is_async,
            )
            for process, thread, is_async in self._lanes
        ]
        times = (np.rint(times * 1e6) for times in (starts[is_sane] - origin, durations[is_sane]))
        columns = np.array(self._lane)[is_sane], np.array(self._label)[is_sane], *times
        lane, label, start, duration = (column.astype(np.int64) for column in columns)
        return Trace(
            "", lanes, self._labels, lane, label, start, duration, origin * 1000, notes=tuple(notes)
        )
