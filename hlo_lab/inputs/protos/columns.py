"""Reads many binary messages of one kind at once, as arrays: a profile has millions."""

from __future__ import annotations

from array import array
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hlo_lab.inputs.protos.wire import DELIMITED, FIXED_32, FIXED_64, VARINT, field_at
from hlo_lab.ir.errors import HloLabError
from hlo_lab.values.memory import require_memory

Integers = NDArray[np.int64]

_IN_STEP_FROM = 200
"""With fewer messages than this, a loop in Python is quicker than a round of array operations."""
_BATCH = 2**14
_BYTES_PER_FIELD = 200
_FIELDS_PER_CHECK = 2**20
_MOST_FIELDS = 30_000_000
_FIXED_SIZES = np.zeros(8, np.int64)
_FIXED_SIZES[[FIXED_64, FIXED_32]] = 8, 4
_IS_KNOWN_FORM = np.isin(np.arange(8), (VARINT, FIXED_64, DELIMITED, FIXED_32))


class _Fields(NamedTuple):
    """Fields of many messages, as columns. `owners` has the row of each field's message."""

    owners: Integers
    keys: Integers
    values: Integers
    """A varint's value, or the size that a delimited field declares."""
    starts: Integers
    """Of what follows that number."""


class Buffer:
    """Bytes, and the first place at which they were found to be malformed."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.bytes = np.frombuffer(data or b"\0", np.uint8)
        self.fault: int | None = None

    def whole(self) -> Messages:
        """All the bytes as one message."""
        return Messages(self, np.zeros(1, np.int64), np.full(1, len(self.data)))

    def varints(self, starts: Integers) -> tuple[Integers, Integers]:
        """The values, and the position after each."""
        first = self.bytes.take(starts, mode="clip")
        values, ends = (first & 127).astype(np.int64), starts + 1
        longer = np.flatnonzero(first > 127)
        for length in range(1, 10):
            if not longer.size:
                break
            after = ends[longer]
            byte = self.bytes.take(after, mode="clip")
            values[longer] |= (byte & 127).astype(np.int64) << 7 * length
            ends[longer] = after + 1
            longer = longer[byte > 127]
        return values, ends

    def note_faults(self, positions: Integers) -> None:
        """Records malformed places, of which the first is kept."""
        if positions.size:
            self.fault = min(
                int(positions.min()), len(self.data) if self.fault is None else self.fault
            )


class Messages:
    """Many messages of one kind. Each ends where it is cut short or malformed."""

    def __init__(self, buffer: Buffer, starts: Integers, ends: Integers) -> None:
        self.buffer, self.starts, self.ends = buffer, starts, ends

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: slice | Integers | NDArray[np.bool_]) -> Messages:
        return Messages(self.buffer, self.starts[rows], self.ends[rows])

    def batches(self) -> Iterator[Messages]:
        """Small enough to stay in the processor's cache."""
        return (self[start : start + _BATCH] for start in range(0, len(self), _BATCH))

    def integers(self, number: int) -> Integers:
        """One for each message; 0 where it is absent."""
        found = np.zeros(len(self), np.int64)
        for owners, _, values, _ in self._with(number, VARINT):
            found[owners] = values
        return found

    def may_have(self, number: int, values: list[int]) -> NDArray[np.bool_]:
        """False for each message that starts with this field and another value."""
        is_elsewhere = self.buffer.bytes.take(self.starts, mode="clip") != number << 3
        first = self.buffer.varints(self.starts + 1)[0]
        return np.logical_or.reduce([is_elsewhere, *(first == value for value in values)])  # type: ignore[no-any-return]

    def doubles(self, number: int) -> NDArray[np.float64]:
        """One for each message; NaN where it is absent."""
        found = np.full(len(self), np.nan)
        for owners, _, _, starts in self._with(number, FIXED_64):
            found[owners] = self.buffer.bytes[starts[:, None] + np.arange(8)].view("<f8")[:, 0]
        return found

    def message(self, number: int) -> Messages:
        """One for each message; empty where it is absent."""
        starts, ends = np.zeros((2, len(self)), np.int64)
        owners, inner = self.repeated(number, keeps_cut=True)
        starts[owners], ends[owners] = inner.starts, inner.ends
        return Messages(self.buffer, starts, ends)

    def repeated(self, number: int, keeps_cut: bool = False) -> tuple[Integers, Messages]:
        """Every occurrence, and the row that each is in. Those of one row keep their order."""
        parts = [_Fields(*np.zeros((4, 0), np.int64)), *self._with(number, DELIMITED)]
        owners, sizes, starts = (np.concatenate([part[n] for part in parts]) for n in (0, 2, 3))
        room = self.ends[owners] - starts
        inner = Messages(self.buffer, starts, starts + np.minimum(sizes, room))
        if keeps_cut or (is_whole := sizes <= room).all():
            return owners, inner
        return owners[is_whole], inner[is_whole]

    def highest_numbers(self) -> Integers:
        """For each message, the highest number among its fields."""
        found = np.zeros(len(self), np.int64)
        for fields in self._fields:
            np.maximum.at(found, fields.owners, fields.keys >> 3)
        return found

    def payloads(self) -> list[bytes]:
        """The bytes of each message."""
        data, spans = self.buffer.data, zip(self.starts.tolist(), self.ends.tolist(), strict=True)
        return [data[start:end] for start, end in spans]

    def texts(self) -> list[str]:
        """Each message as a string."""
        return [payload.decode(errors="replace") for payload in self.payloads()]

    def _with(self, number: int, form: int) -> Iterator[_Fields]:
        for fields in self._fields:
            matches = fields.keys == (number << 3 | form)
            if matches.all():
                yield fields
            elif matches.any():
                yield _Fields(*(column[matches] for column in fields))

    @cached_property
    def _fields(self) -> list[_Fields]:
        """Takes one field from every message in each round, and then walks the few long ones."""
        rows = np.flatnonzero(self.starts < self.ends)
        positions, ends, rounds = self.starts[rows], self.ends[rows], []
        tally = _Tally()
        while len(rows) >= _IN_STEP_FROM:
            tally.add(len(rows))
            fields, positions = self._read(rows, positions, ends)
            rounds.append(fields)
            if not (goes_on := positions < ends).all():
                rows, positions, ends = rows[goes_on], positions[goes_on], ends[goes_on]
        if len(rows):
            spans = zip(positions.tolist(), ends.tolist(), strict=True)
            found = [_field_starts(self.buffer.data, start, end, tally) for start, end in spans]
            rows = rows.repeat([len(starts) for starts in found])
            rounds.append(self._read(rows, np.concatenate(found), self.ends[rows])[0])
        return rounds

    def _read(self, rows: Integers, at: Integers, ends: Integers) -> tuple[_Fields, Integers]:
        """The fields at these positions, and where the next ones start."""
        keys, after_key = self.buffer.varints(at)
        values, starts = self.buffer.varints(after_key)
        forms = keys & 7
        is_delimited, fixed = forms == DELIMITED, _FIXED_SIZES[forms]
        if fixed.any():
            starts = np.where(fixed, after_key, starts)
        sizes = values * is_delimited + fixed
        is_legal = _IS_KNOWN_FORM[forms] & (keys > 7) & (sizes >= 0) & (starts <= ends)
        is_whole = is_legal & (sizes <= ends - starts)
        fields = _Fields(rows, keys, values, starts)
        if is_whole.all():
            return fields, starts + sizes
        self.buffer.note_faults(at[~is_whole])
        is_kept = is_whole | (is_legal & is_delimited)
        return _Fields(*(x[is_kept] for x in fields)), np.where(is_whole, starts + sizes, ends)


class _Tally:
    """Counts fields against the limits: one of two bytes takes a hundred times that once read."""

    def __init__(self) -> None:
        self._total = 0

    def add(self, fields: int) -> None:
        before, self._total = self._total, self._total + fields
        if self._total // _FIELDS_PER_CHECK > before // _FIELDS_PER_CHECK:
            if self._total > _MOST_FIELDS:
                raise HloLabError(
                    f"The proto is over the limit of {_MOST_FIELDS:,} events or fields."
                )
            require_memory(self._total * _BYTES_PER_FIELD, f"{self._total:,} fields of a proto")


def _field_starts(data: bytes, position: int, end: int, tally: _Tally) -> Integers:
    found, view, last = array("q"), memoryview(data), end - 2
    while position < end:
        before, stop = len(found), min(end, position + _FIELDS_PER_CHECK)
        while position < stop:
            found.append(position)
            if position < last and (key := data[position]) & 0x87 == DELIMITED and key > 7:
                if (size := data[position + 1]) < 128:
                    position += size + 2
                    continue
                if (high := data[position + 2]) < 128:
                    position += size + (high << 7) - 125
                    continue
            key, _, after = field_at(view, position)
            position = after if key > 7 else end  # No field has the number 0.
        tally.add(len(found) - before)
    return np.frombuffer(found, np.int64)
