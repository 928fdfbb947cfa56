"""Reads an XSpace, the proto in an .xplane.pb.

jaxlib's reader would not survive every file, keeps nothing of a cut one, and hides the modules.
"""

import codecs
import math
from collections import ChainMap

import numpy as np
import pandas as pd

from hlo_lab.inputs.protos.columns import Buffer, Integers, Messages
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.wording import count, shorten
from hlo_lab.tools.profile.trace import LATEST_PS, Label, Lane, Trace, require_room, words

# The numbers of the fields in tsl/profiler/protobuf/xplane.proto.
_PLANES, _ERRORS, _WARNINGS, _HOSTNAMES = 1, 2, 3, 4
_NAME, _LINES, _EVENT_KINDS, _STAT_KINDS, _PLANE_STATS = 2, 3, 4, 5, 6
_TIMESTAMP_NS, _EVENTS, _LINE_DISPLAY_NAME = 3, 4, 11
_KIND, _OFFSET_PS, _DURATION_PS, _EVENT_STATS, _OCCURRENCES = 1, 2, 3, 4, 5
_KEY, _VALUE, _KIND_DISPLAY_NAME, _KIND_STATS = 1, 2, 4, 5
_DOUBLE, _UNSIGNED, _SIGNED, _STRING, _BYTES, _REFERENCE = range(2, 8)

_IDENTIFYING = ("hlo_op", "hlo_module", "program_id", "device_ordinal")
"""The stats by which events of one name differ in what they stand for."""
_MOST_PLANES = 4096
_LEAST_MANGLED = 20


def read_xplane(data: bytes, name: str) -> Trace:
    """Reads as much of an XSpace as makes sense. `name` is for messages."""
    buffer = Buffer(data)
    space = buffer.whole()
    found = space.repeated(_PLANES, keeps_cut=True)[1]
    if len(found) > _MOST_PLANES:
        raise HloLabError(f"{name} is damaged: it claims {count(len(found), 'plane')}.")
    planes = [_Plane(found[n : n + 1]) for n in range(len(found))]
    lanes = [lane for plane in planes for lane in plane.lanes]
    labels: list[Label] = []
    parts, first_lane = [np.zeros((4, 0), np.int64)], 0
    for plane in planes:
        parts.append(plane.events + np.array([[first_lane], [len(labels)], [0], [0]]))
        labels += plane.labels
        first_lane += len(plane.lanes)
    lane, label, offset, duration = np.concatenate(parts, axis=1)
    stamps = np.concatenate([parts[0][0], *(plane.timestamps for plane in planes)])[lane]
    first = int(stamps.min()) if len(stamps) else 0
    since = stamps.astype(float) - first
    is_sane = (since * 1000 + np.abs(offset * 1.0) + duration < LATEST_PS) & (duration >= 0)

    notes = [_damage(data, buffer.fault, name, len(lane))] if buffer.fault is not None else []
    if unnamed := [plane.name for plane in planes if plane.lacks_names]:
        notes.append(
            f"The names of events on {shorten(', '.join(unnamed), 200)} are lost, so they have "
            "only their times, and are not among the ops."
        )
    if not is_sane.all():
        notes.append(f"Left out {count(int((~is_sane).sum()), 'event')} with impossible times.")
    for field in (_ERRORS, _WARNINGS):
        said = space.repeated(field)[1][:5].texts()
        notes += [f"The profiler reported: {shorten(message, 400)}" for message in said]
    stats = {plane.name: plane.stats for plane in planes}
    began = stats.get("Task Environment", {}).get("profile_start_time")
    return Trace(
        "".join(space.repeated(_HOSTNAMES)[1][:1].texts()),
        lanes,
        labels,
        lane[is_sane],
        label[is_sane],
        ((stamps - first) * 1000 + offset)[is_sane],
        duration[is_sane],
        # Older profilers wrote the clock's own time.
        first + began if isinstance(began, int) and first < began // 2 else first,
        {key: proto for plane in planes for key, proto in plane.protos.items()},
        stats,
        tuple(notes),
    )


def mangled(name: str, how: str) -> HloLabError:
    """The error for a binary file that was copied as text."""
    return HloLabError(
        f"{name} is damaged: it went through a text conversion, which {how}. "
        "Copy the original again in binary mode."
    )


def _is_text(data: bytes) -> bool:
    """Whether it is valid UTF-8, which the numbers in a proto do not make by chance."""
    try:
        return len(data) - len(codecs.utf_8_decode(data)[0]) > _LEAST_MANGLED
    except UnicodeDecodeError:
        return False


def _damage(data: bytes, fault: int, name: str, events: int) -> str:
    """A note on what was lost. Raises if what is left cannot be trusted."""
    if _is_text(data):
        replaced = data.count("\ufffd".encode())
        how = f"replaced {replaced:,} of its bytes with U+FFFD" if replaced else "changed its bytes"
        raise mangled(name, how)
    # Only the last of the planes can run past the end of the file.
    probe = Buffer(data)
    last = probe.whole().repeated(_PLANES, keeps_cut=True)[1].ends[-1:]
    is_cut = probe.fault == fault and last.sum() >= len(data) - 10
    what = (
        f"cut short: it ends after {count(len(data), 'byte')}, in the middle of a plane"
        if is_cut
        else f"damaged: it stops making sense at byte {fault:,} of {len(data):,}"
    )
    if not events:
        raise HloLabError(f"{name} is {what}, and no event can be read. Copy it again.")
    return f"{name} is {what}. This is what could be read, so totals may be too low."


class _Plane:
    """An `XPlane`, decoded: its stats, lanes, events and embedded modules."""

    def __init__(self, proto: Messages) -> None:
        (self.name,) = _texts(proto, _NAME)
        ids, kinds = _map(proto, _STAT_KINDS)
        self._stat_names = dict(zip(ids, _texts(kinds, _NAME), strict=True))
        (self.stats,) = self._stats(proto, _PLANE_STATS)
        self._kinds = self._event_kinds(proto)
        self.protos = {
            name: data
            for name, stats in self._kinds.values()
            if isinstance(data := stats.get("Hlo Proto"), bytes)
        }
        lines = proto.repeated(_LINES, keeps_cut=True)[1]
        require_room(0, len(lines))
        names = zip(*(_texts(lines, x) for x in (_LINE_DISPLAY_NAME, _NAME)), strict=True)
        self.lanes = [Lane(self.name, shown or name) for shown, name in names]
        self.timestamps = lines.integers(_TIMESTAMP_NS)
        self.labels: list[Label] = []
        self.lacks_names = False
        self.events = self._events(*lines.repeated(_EVENTS))

    def _event_kinds(self, proto: Messages) -> dict[int, tuple[str, dict[str, object]]]:
        ids, kinds = _map(proto, _EVENT_KINDS)
        names, shown = (_texts(kinds, x) for x in (_NAME, _KIND_DISPLAY_NAME))
        rows = zip(ids, names, shown, self._stats(kinds, _KIND_STATS), strict=True)
        return {key: (name or short, stats) for key, name, short, stats in rows}

    def _events(self, lanes: Integers, events: Messages) -> Integers:
        """Four rows: the lane, the label, the offset and the duration."""
        if not len(events):
            return np.zeros((4, 0), np.int64)
        wanted = [key for key, name in self._stat_names.items() if name in _IDENTIFYING][:8]
        strings: dict[bytes, int] = {}
        columns = [_columns(batch, wanted, strings) for batch in events.batches()]
        offset, duration, occurrences, kind, *stats = np.concatenate(columns, axis=1)
        label = pd.factorize(kind)[0]
        for stat in stats:
            codes, values = pd.factorize(stat)
            label = pd.factorize(label * len(values) + codes)[0]
        examples = np.zeros(label.max() + 1, np.int64)
        examples[label] = np.arange(len(label))
        require_room(len(label), len(examples))
        own = self._stats(events[examples], _EVENT_STATS)
        for key, more in zip(kind[examples].tolist(), own, strict=True):
            self.lacks_names |= key not in self._kinds
            name, shared = self._kinds.get(key, (f"unnamed event {key}", {}))
            self.labels.append(Label(name, ChainMap(more, shared)))
        # An event with a number of occurrences is a summary of others, and has no time.
        return np.stack([lanes, label, offset, duration])[:, occurrences == 0]

    def _stats(self, owners: Messages, number: int) -> list[dict[str, object]]:
        found: list[dict[str, object]] = [{} for _ in range(len(owners))]
        rows, stats = owners.repeated(number)
        numbers = (
            stats.integers(field).tolist() for field in (_KIND, _UNSIGNED, _SIGNED, _REFERENCE)
        )
        others = _texts(stats, _STRING), stats.message(_BYTES).payloads()
        columns = rows.tolist(), *numbers, *others, stats.doubles(_DOUBLE).tolist()
        for row, kind, unsigned, signed, reference, text, data, real in zip(*columns, strict=True):
            if kind in self._stat_names:
                text = self._stat_names.get(reference, "") if reference else text
                amount = unsigned % 2**64 or signed if math.isnan(real) else real
                found[row][self._stat_names[kind]] = text or data or amount
        return found


def _map(proto: Messages, number: int) -> tuple[list[int], Messages]:
    entries = proto.repeated(number)[1]
    require_room(len(entries), 0)
    return entries.integers(_KEY).tolist(), entries.message(_VALUE)


def _texts(messages: Messages, number: int) -> list[str]:
    return list(map(words, messages.message(number).texts()))


def _columns(events: Messages, wanted: list[int], strings: dict[bytes, int]) -> Integers:
    """Four of the events' own fields, and for each wanted stat a number that stands for it."""
    own = [events.integers(field) for field in (_OFFSET_PS, _DURATION_PS, _OCCURRENCES, _KIND)]
    columns = np.zeros((len(wanted), len(events)), np.int64)
    if wanted:
        rows, stats = events.repeated(_EVENT_STATS)
        is_wanted = stats.may_have(_KIND, wanted)
        rows, stats = rows[is_wanted], stats[is_wanted]
        # The 1 tells a value of 0 from an absent stat.
        values = (
            1 + stats.integers(_UNSIGNED) + stats.integers(_SIGNED) + stats.integers(_REFERENCE)
        )
        spelt, texts = stats.repeated(_STRING)
        values[spelt] = [strings.setdefault(x, -len(strings) - 1) for x in texts.payloads()]
        kinds = stats.integers(_KIND)
        for column, kind in zip(columns, wanted, strict=True):
            column[rows[kinds == kind]] = values[kinds == kind]
    return np.vstack([*own, columns])
