"""The `key=value` pairs after an instruction, kept as text until one is asked for."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterable, Iterator, Mapping

from hlo_lab.ir.wording import CONTROLS, has_controls

Ints = tuple[int, ...]

STRING = r'"(?:[^"\\]++|\\[\s\S])*+"'
# It gives up at the next `/*`, so that many comments left open cost linear time.
COMMENT = r"/\*(?:(?!/\*)[\s\S])*?\*/"
OPAQUE = rf"{STRING}|'[^'\n]*+'|{COMMENT}|//[^\n]*+"
"""Strings and comments: brackets and commas inside them do not count."""

_STRUCTURE = re.compile(rf"{OPAQUE}|[(\[{{,)\]}}]")
# Most lists have no string or comment, and one level of braces at most.
_PLAIN_PART = re.compile(r"""(?:[^,"'/(\[{)\]}]++|\{[^"'/(\[{)\]}]*+\})++""")
_PLAIN = re.compile(rf"(?:{_PLAIN_PART.pattern},)*+(?=\s*+\S){_PLAIN_PART.pattern}")
_INTEGER = re.compile(r"-?\d{1,19}")
_INTEGERS = re.compile(r"\{?+\s*+(?:-?\d{1,19}+\s*+(?:,\s*+|(?!\d)))*+\}?")
_FIELD = re.compile(rf"{STRING}|(\w++)=({STRING}|[^\s{{}}]*+)|\w++")
_ESCAPE = re.compile(r"""(?:\\(?:[0-3][0-7]{2}|x[0-9a-fA-F]{2}|[nrt"'\\]))+""")
_CONTROL_IN_STRING = re.compile(rf"(\\?)([{CONTROLS}])|\\.")
_STRING_OR_DICT = re.compile(rf"{OPAQUE}|(?<=backend_config=)\{{|(?<==)\{{(?=\s*+{STRING}\s*+:)")
_BRACE = re.compile(rf"{STRING}|[{{}}]")


def split_commas(text: str) -> list[str]:
    """Splits at the commas that are outside all brackets, strings and comments."""
    if _PLAIN.fullmatch(text):
        return [part.strip() for part in _PLAIN_PART.findall(text)]
    parts, start, depth = [], 0, 0
    for match in _STRUCTURE.finditer(text):
        token = match[0]
        if token in "([{":
            depth += 1
        elif token in ")]}":
            depth -= 1
        elif token == "," and depth == 0:
            parts.append(text[start : match.start()].strip())
            start = match.end()
    last = text[start:].strip()
    return [*parts, last] if last else parts


def integer(text: str) -> int:
    """Reads a whole number.

    Like `items` and `integers`, it raises a ValueError that says what was expected.
    """
    if not _INTEGER.fullmatch(text.strip()):
        raise ValueError("a whole number")
    return int(text)


def items(text: str) -> list[str]:
    """What is between the commas of `{a, b}`."""
    if text[:1] != "{" or text[-1:] != "}":
        raise ValueError("a list in braces")
    return split_commas(text[1:-1])


def integers(text: str) -> Ints:
    """Reads a list such as `{0,2}`."""
    try:
        return tuple(map(integer, items(text)))
    except ValueError:
        raise ValueError("a list of whole numbers such as {0,1}") from None


def unquote(text: str) -> str:
    """The value of a string with C escapes, which stand for bytes of UTF-8."""
    if not text.startswith('"'):
        return text
    return _ESCAPE.sub(
        lambda run: (
            codecs.decode(run[0], "unicode_escape").encode("latin-1").decode(errors="replace")
        ),
        text[1:-1],
    )


def escape_controls(text: str) -> str:
    """HLO text that means the same to XLA, with octal escapes for the controls in its strings."""
    if not has_controls(text):
        return text
    pieces, done = [], 0
    while match := _STRING_OR_DICT.search(text, done):
        end = _end_of_dict(text, match.start()) if match[0] == "{" else match.end()
        value = text[match.start() : end]
        if match[0] == "{" and has_controls(value):
            # XLA takes a dictionary byte for byte, with no escapes, but takes a string as well.
            value = '"' + re.sub(r'["\\]', r"\\\g<0>", value).replace("\n", r"\n") + '"'
        if value.startswith('"'):
            value = _CONTROL_IN_STRING.sub(_in_octal, value)
        pieces += [text[done : match.start()], value]
        done = end
    return "".join([*pieces, text[done:]])


def _end_of_dict(text: str, start: int) -> int:
    depth = 0
    for match in _BRACE.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(match[0], 0)
        if depth == 0:
            return match.end()
    return len(text)


def _in_octal(match: re.Match[str]) -> str:
    if not match[2]:
        return match[0]
    # A backslash before a control character starts no escape, and so stands for itself.
    backslash = r"\\" if match[1] else ""
    return backslash + "".join(f"\\{byte:03o}" for byte in match[2].encode(errors="replace"))


def fields(text: str) -> dict[str, str]:
    """The plain fields of a value such as `{op_name="add" source_line=3}`."""
    return {match[1]: unquote(match[2]) for match in _FIELD.finditer(text) if match[1]}


def braced(numbers: Iterable[int]) -> str:
    """The numbers as HLO writes a list: `{0,2}`."""
    return f"{{{','.join(map(str, numbers))}}}"


class Attributes(Mapping[str, str]):
    """Maps each key to its value's text, in the order written. Unknown keys are kept."""

    __slots__ = ("_pairs", "text")

    def __init__(self, text: str = "") -> None:
        self.text = escape_controls(text)
        self._pairs: dict[str, str] | None = None

    @classmethod
    def of(cls, pairs: Mapping[str, object]) -> Attributes:
        """Attributes with these keys and values."""
        return cls(", ".join(f"{key}={value}" for key, value in pairs.items()))

    def updated(self, **values: object) -> Attributes:
        """A copy with these values set."""
        return self.of({**self, **values})

    def without(self, *keys: str) -> Attributes:
        """A copy that lacks these keys."""
        if not any(key in self for key in keys):
            return self
        return self.of({key: value for key, value in self.items() if key not in keys})

    def integers(self, key: str) -> Ints | None:
        """A value such as `{0,2}` or `3`; None if it is absent or of another form."""
        value = self.get(key)
        if value is None or not _INTEGERS.fullmatch(value):
            return None
        return tuple(map(int, re.findall(r"-?\d+", value)))

    def integer(self, key: str) -> int | None:
        """A value that is one number, in braces or not; otherwise None."""
        numbers = self.integers(key)
        return numbers[0] if numbers and len(numbers) == 1 else None

    def _decoded(self) -> dict[str, str]:
        if self._pairs is None:
            parts = (part.partition("=") for part in split_commas(self.text))
            self._pairs = {key: value for key, _, value in parts}
        return self._pairs

    def __getitem__(self, key: str) -> str:
        return self._decoded()[key]

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and key in self.text and key in self._decoded()

    def __iter__(self) -> Iterator[str]:
        return iter(self._decoded())

    def __len__(self) -> int:
        return len(self._decoded())

    def __eq__(self, other: object) -> bool:
        return (isinstance(other, Attributes) and self.text == other.text) or super().__eq__(other)

    def __hash__(self) -> int:
        return hash(frozenset(self.items()))

    def __repr__(self) -> str:
        return repr(self._decoded())


NO_ATTRIBUTES = Attributes()
