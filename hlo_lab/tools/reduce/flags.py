"""Finds which of XLA's flags, options and disabled passes a failure needs, by trying without."""

import contextlib
import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from hlo_lab.backends.protocol import Backend, XlaBackend
from hlo_lab.backends.xla.settings import DISABLE_PASSES, compile_options, using_xla_flags
from hlo_lab.inputs.files import read_text
from hlo_lab.ir.errors import HloLabError
from hlo_lab.tools.reduce import privacy

_NAMES_A_PATH = re.compile(r"_(?:to|from|dir|directory|path|file|prefix)$|flagfile")
_WORD = re.compile(r"""(?:[^\s=]++=(?:"(?:[^"\\]|\\.)*+"|'[^']*+'))|\S++""")


class Flag(NamedTuple):
    """One setting of XLA. Each disabled pass is one."""

    side: int | None
    """The backend whose option it is. None for one in `XLA_FLAGS`."""
    name: str
    value: bool | int | float | str | None

    @property
    def is_private(self) -> bool:
        """Whether its value is a path, or names the user or the host."""
        if not (isinstance(self.value, str) and self.value):
            return False
        is_path = _NAMES_A_PATH.search(self.name) or "/" in self.value
        return bool(is_path) or privacy.is_private(self.value)

    def public(self) -> "Flag":
        return self._replace(value=privacy.PATH) if self.is_private else self


def flags_of(environment: str, backends: Sequence[Backend]) -> list[Flag]:
    """All that is set, in this value of `XLA_FLAGS` and on each backend."""
    environment = _spelled_out(environment)
    flags = []
    for word in _WORD.findall(environment):
        name, has_value, value = word.lstrip("-").partition("=")
        if value.startswith(("'", '"')):
            with contextlib.suppress(ValueError):
                value = "".join(shlex.split(value))
        # A backend has the disabled passes of `XLA_FLAGS` among its own.
        if word.startswith("-") and not (name == DISABLE_PASSES and backends):
            flags.append(Flag(None, name, value if has_value else None))
    for side, backend in enumerate(backends):
        if isinstance(backend, XlaBackend):
            with using_xla_flags(environment):
                _, passes = compile_options(backend.xla)
            options = backend.xla.options.items()
            flags += [Flag(side, name, value) for name, value in options if name != DISABLE_PASSES]
            flags += [Flag(side, DISABLE_PASSES, name) for name in passes]
    return flags


def environment_of(flags: Sequence[Flag]) -> str:
    """The value of `XLA_FLAGS` that sets these, apart from the backends' own."""
    words = []
    for side, name, value in flags:
        if side is None and value is None:
            words.append(f"--{name}")
        elif side is None and re.search(r"\s", str(value)):
            escaped = re.sub(r'["\\]', r"\\\g<0>", str(value))
            words.append(f'--{name}="{escaped}"')
        elif side is None:
            words.append(f"--{name}={value}")
    return " ".join(words)


def with_flags(backends: Sequence[Backend], flags: Sequence[Flag]) -> list[Backend]:
    """The backends with these options and disabled passes, and no others."""
    changed = list(backends)
    for side, backend in enumerate(backends):
        if isinstance(backend, XlaBackend):
            own = [flag for flag in flags if flag.side == side and flag.value is not None]
            options = {name: value for _, name, value in own if name != DISABLE_PASSES}
            passes = [str(value) for _, name, value in own if name == DISABLE_PASSES]
            xla = replace(backend.xla, options=options, disable_passes=passes)  # type: ignore[arg-type]
            changed[side] = replace(backend, xla=xla)
    return changed


def minimise(flags: Sequence[Flag], still_fails: Callable[[list[Flag]], bool]) -> None:
    """Finds the flags that are needed, by trying without all, then without halves, and so on.

    The answer is the last list of which `still_fails` was true.
    """
    kept, size = list(flags), len(flags)
    tried: set[tuple[Flag, ...]] = set()
    while kept:
        before, start = len(kept), 0
        while start < len(kept):
            fewer = kept[:start] + kept[start + size :]
            if tuple(fewer) not in tried and still_fails(fewer):
                kept = fewer
            else:
                tried.add(tuple(fewer))
                start += size
        if size == 1 and len(kept) == before:
            return
        size = (min(size, len(kept)) + 1) // 2


def _spelled_out(environment: str) -> str:
    """XLA takes a value that does not start as a flag for the name of a file of flags."""
    if not environment.strip() or environment.lstrip().startswith("-"):
        return environment
    try:
        return read_text(environment)
    except HloLabError:
        return ""
