"""Reads and writes binary protos. A message is split into fields only when one is asked for."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from functools import cached_property

from hlo_lab.inputs.protos.schema import MESSAGES

VARINT, FIXED_64, DELIMITED, FIXED_32 = 0, 1, 2, 5
_FIXED_SIZES = {FIXED_64: 8, FIXED_32: 4}


def varint(value: int) -> bytes:
    """An integer in protobuf's encoding of seven bits to a byte."""
    value &= 2**64 - 1
    groups = bytearray()
    while value > 127:
        groups.append(value & 127 | 128)
        value >>= 7
    return bytes([*groups, value])


def tag(number: int, form: int) -> bytes:
    """The key that starts a field."""
    return varint(number << 3 | form)


def delimited(number: int, payload: bytes | bytearray | memoryview) -> bytes:
    """A field that holds bytes or a message."""
    return b"".join([tag(number, DELIMITED), varint(len(payload)), payload])


def encode_field(kind: str, name: str, value: int | bytes | memoryview) -> bytes:
    """A field of a message of the schema's `kind`."""
    number = MESSAGES[kind][name].number
    if isinstance(value, int):
        return tag(number, VARINT) + varint(value)
    return delimited(number, value)


def read_varint(data: memoryview, start: int) -> tuple[int, int]:
    """The value and the position after it, which is past the end if it is not whole."""
    if start < len(data) and data[start] < 128:
        return data[start], start + 1
    value = 0
    for offset, byte in enumerate(data[start : start + 10]):
        value |= (byte & 127) << 7 * offset
        if byte < 128:
            return value, start + offset + 1
    return 0, len(data) + 1


def with_changed(data: memoryview, number: int, change: Callable[[memoryview], bytes]) -> bytes:
    """A whole message, with `change` applied to each delimited field of this number."""
    parts: list[bytes | memoryview] = []
    position = 0
    while position < len(data):
        key, start, end = field_at(data, position)
        if key == number << 3 | DELIMITED and end <= len(data):
            parts.append(delimited(number, change(data[start:end])))
        else:
            parts.append(data[position:end])
        position = end
    return b"".join(parts)


def without(data: memoryview, number: int) -> bytes:
    """A whole message, less the fields of this number."""
    parts, position = [], 0
    while position < len(data):
        key, _, end = field_at(data, position)
        if key >> 3 != number:
            parts.append(data[position:end])
        position = end
    return b"".join(parts)


def field_at(data: memoryview, position: int) -> tuple[int, int, int]:
    """A field's key, and the start and the end of its payload."""
    key, start = read_varint(data, position)
    if key & 7 == DELIMITED:
        size, start = read_varint(data, start)
        return key, start, start + size
    if key & 7 == VARINT:
        return key, start, read_varint(data, start)[1]
    return key, start, start + _FIXED_SIZES.get(key & 7, len(data))


class Message:
    """A binary message of the schema's `kind`.

    It never raises: what is cut short or malformed ends the message, and clears `is_whole`.
    """

    def __init__(self, kind: str, data: bytes | memoryview, is_cut: bool = False) -> None:
        self.kind = kind
        self.data = memoryview(data)
        self._is_cut = is_cut

    @property
    def is_whole(self) -> bool:
        """Whether it is neither cut short nor malformed."""
        return not self._is_cut and self._split[1] is None

    @property
    def numbers(self) -> Collection[int]:
        """The numbers of the fields that it has."""
        return self._split[0].keys()

    def payloads(self, name: str) -> list[memoryview]:
        """The bytes of each occurrence of a field. Joined, those of numbers are in packed form."""
        return self.numbered(MESSAGES[self.kind][name].number)

    def numbered(self, number: int) -> list[memoryview]:
        """The bytes of each occurrence of a field, by its number."""
        return self._split[0].get(number, [])

    def messages(self, name: str) -> list[Message]:
        """The messages of a repeated field."""
        kind = MESSAGES[self.kind][name].type
        return [
            Message(kind, payload, payload is self._split[1]) for payload in self.payloads(name)
        ]

    def message(self, name: str) -> Message:
        """The message of a field. An absent one is empty."""
        return (self.messages(name) or [Message(MESSAGES[self.kind][name].type, b"")])[-1]

    def text(self, name: str) -> str:
        """The string of a field."""
        return b"".join(self.payloads(name)[-1:]).decode(errors="replace")

    def integers(self, name: str) -> list[int]:
        """The integers of a repeated field, packed or not."""
        return [value for payload in self.payloads(name) for value in signed_varints(payload)]

    def integer(self, name: str) -> int:
        """The integer of a field. An absent one is 0."""
        return (self.integers(name) or [0])[-1]

    @cached_property
    def _split(self) -> tuple[dict[int, list[memoryview]], memoryview | None]:
        """The fields, and the piece at which reading had to stop."""
        data, position = self.data, 0
        fields: dict[int, list[memoryview]] = {}
        while position < len(data):
            key, start, position = field_at(data, position)
            number, form = key >> 3, key & 7
            payload = data[start:position]
            if number and (position <= len(data) or form == DELIMITED):
                fields.setdefault(number, []).append(payload)
            if position > len(data) or not number:
                return fields, payload
        return fields, None


def signed_varints(data: memoryview) -> Iterator[int]:
    """The values of a packed field, as int64."""
    position = 0
    while position < len(data):
        value, position = read_varint(data, position)
        yield (value + 2**63) % 2**64 - 2**63
