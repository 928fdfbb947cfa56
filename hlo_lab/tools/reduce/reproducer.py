"""What a bug report gets of a case: what its failure needs, and nothing of the user's machine.

It finds which of XLA's flags, options and disabled passes are needed by trying without them.
Paths and names are taken out, since strangers will read the report.
"""

import contextlib
import getpass
import os
import re
import shlex
import socket
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from hlo_lab.backends.protocol import Backend, XlaBackend
from hlo_lab.backends.xla.settings import DISABLE_PASSES, compile_options, using_xla_flags
from hlo_lab.inputs.files import read_text
from hlo_lab.ir import deadlines
from hlo_lab.ir.attributes import OPAQUE
from hlo_lab.ir.diagnostics import Document
from hlo_lab.ir.errors import HloLabError
from hlo_lab.syntax.parser import parse
from hlo_lab.syntax.printer import to_text
from hlo_lab.tools.locate.cases import Case
from hlo_lab.tools.locate.pair import Step
from hlo_lab.tools.reduce.failures import Failure, Predicate
from hlo_lab.transforms.trim import anonymous

PATH = "<path>"
_NAME = "<name>"

_ROOT = r"(?:[a-z][a-z0-9]*+://+|(?:~[\w.\-]*+|\.\.?)?/(?=[\w.@\-])|[A-Za-z]:[\\/]++(?=\w))"
# A slash also stands in base64, in an op's scope and in `computation/instruction`.
_START = r"(?:(?<![\w+/.)\]>*\-])|(?<=\\[nt]))"
_PATH = re.compile(rf"""{_START}{_ROOT}(?:[^\s"'`,;:()\[\]{{}}<>\\]|\\++(?=\w))*+""")
_QUOTED_PATH = re.compile(rf"""((\\*+)(["'])){_ROOT}[^"'\n]*?(?=\2\3)""")
_OPAQUE = re.compile(OPAQUE)
_EXCERPT = re.compile(r"^ {4}.*\n {4,}\^+$\n?", re.MULTILINE)
_LOG_PREFIX = re.compile(r"\b[IWEF]\d{4} [\d:.]+ +\d+ ")
_NAMES_A_PATH = re.compile(r"_(?:to|from|dir|directory|path|file|prefix)$|flagfile")
_FLAG_WORD = re.compile(r"""(?:[^\s=]++=(?:"(?:[^"\\]|\\.)*+"|'[^']*+'))|\S++""")
_SECONDS = 600.0
_NEEDS_ITS_STRINGS = (
    "It did not fail in this way once the local paths were taken out of the module."
)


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
        return bool(is_path) or is_private(self.value)

    def public(self) -> "Flag":
        """The flag with a placeholder for a private value."""
        return self._replace(value=PATH) if self.is_private else self


@dataclass(frozen=True)
class Reproducer:
    """A case as a bug report gets it."""

    case: Case
    failure: Failure
    """As it was last seen. Its backends have only the options that are needed."""
    flags: list[Flag]
    """Those that are needed, with a placeholder for each path."""
    backends: list[Backend]
    """Those of the failure, with the same placeholders."""
    recorded: str
    """How it fails, in words that anyone may read."""


def reproducer_of(case: Case, failure: Failure, environment: str, step: Step) -> Reproducer:
    """Runs the case without its settings, to see which it needs. `environment` is `XLA_FLAGS`.

    If that takes over ten minutes, those that have not been ruled out are kept.
    """
    given = _flags_of(environment, failure.backends)
    trials = _Trials(case, failure, given, step)
    plain = replace(case, module=anonymous(case.module))
    public, notes = _public(plain), []
    with contextlib.suppress(deadlines.OutOfTime), deadlines.Deadline(_SECONDS).applied():
        # Only a predicate can see metadata: it is taken out before XLA gets a module.
        seen = case if isinstance(failure, Predicate) else plain
        if public.module != seen.module:
            choices = (public, _public(seen), _public(seen, keeps_names=True))
            chosen = next((choice for choice in choices if trials.fails(choice, given)), None)
            if not chosen:
                notes.append(_NEEDS_ITS_STRINGS)
            public = chosen or public
        minimise(given, lambda flags: trials.fails(trials.case, flags))

    needed = [flag.public() for flag in trials.flags]
    paths = [str(flag.value) for flag in given if flag.is_private]
    xlas = (backend.xla for backend in failure.backends if isinstance(backend, XlaBackend))
    paths += [os.fspath(xla.python) for xla in xlas if xla.python]
    backends = list(map(_without_python, _with_flags(failure.backends, needed)))
    description = trials.failure.on(backends).describe()
    words = _public_message(description, case.module.document, paths)
    return Reproducer(public, trials.failure, needed, backends, "\n".join([words, *notes]))


class _Trials:
    """Keeps the last case and flags with which the failure was seen."""

    def __init__(self, case: Case, failure: Failure, flags: list[Flag], step: Step) -> None:
        self.case, self.failure, self.flags = case, failure, flags
        self._step = step

    def fails(self, case: Case, flags: list[Flag]) -> bool:
        backends = _with_flags(self.failure.backends, flags)
        environment = environment_of(flags)
        if environment != environment_of(self.flags):
            backends = list(map(_in_a_worker, backends))
        failure = self.failure.on(backends)
        with using_xla_flags(environment):
            holds = failure.holds(case)
        deadlines.check()
        self._step()
        if holds:
            self.case, self.failure, self.flags = case, failure, flags
        return holds


def _in_a_worker(backend: Backend) -> Backend:
    """This process has read `XLA_FLAGS` already, and would seem to need none of them."""
    if isinstance(backend, XlaBackend):
        return replace(backend, xla=replace(backend.xla, in_process=False))
    return backend


def _without_python(backend: Backend) -> Backend:
    if isinstance(backend, XlaBackend) and backend.xla.python:
        return replace(backend, xla=replace(backend.xla, python=PATH))
    return backend


def _flags_of(environment: str, backends: Sequence[Backend]) -> list[Flag]:
    """All that is set, in this value of `XLA_FLAGS` and on each backend."""
    environment = _spelled_out(environment)
    flags = []
    for word in _FLAG_WORD.findall(environment):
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


def _with_flags(backends: Sequence[Backend], flags: Sequence[Flag]) -> list[Backend]:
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


def is_private(text: str) -> bool:
    """Whether it holds a path, or the name of the user or of the host."""
    return _without_names(without_paths(text)) != text


def without_paths(text: str, known: Iterable[str] = ()) -> str:
    """The text with a placeholder for each path.

    `known` has paths that their form may not give away: relative ones, or ones with spaces.
    """
    folders = [os.path.expanduser("~")]  # noqa: PTH111 (never raises)
    with contextlib.suppress(OSError):
        folders.append(os.getcwd())  # noqa: PTH109
    for path in sorted({*known, *folders} - {"", os.sep, "~"}, key=len, reverse=True):
        # What follows it is still a part of the path.
        text = re.sub(rf"(?<![\w./\-]){re.escape(path)}(?![\w\-])", "/path", text)
    return _PATH.sub(PATH, _QUOTED_PATH.sub(rf"\1{PATH}", text))


def _without_names(text: str) -> str:
    """The text without the user's login and the host's name, where they stand as words."""
    names = [socket.gethostname()]
    with contextlib.suppress(KeyError, OSError):  # A container's user may have no name.
        names.append(getpass.getuser())
    for name in filter(None, names):
        text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", _NAME, text)
    return text


def _public_message(message: str, document: Document, paths: Iterable[str]) -> str:
    """An error without the user's lines that it quotes, their file, or a log's time and process."""
    message = _LOG_PREFIX.sub("", _EXCERPT.sub("", message))
    message = re.sub(rf"(?m)^{re.escape(document.name)}(?::\d+)?: ", "", message)
    return _without_names(without_paths(message, paths)).rstrip()


def _public(case: Case, *, keeps_names: bool = False) -> Case:
    """The case without comments in its module, and without paths and names in its strings."""

    def public(match: re.Match[str]) -> str:
        if match[0].startswith("/"):
            return " " if is_private(match[0]) else match[0]
        text = without_paths(match[0])
        return text if keeps_names else _without_names(text)

    text = to_text(case.module)
    distinct: dict[str, str] = {}
    changed = _OPAQUE.sub(
        lambda match: distinct.get(match[0]) or distinct.setdefault(match[0], public(match)), text
    )
    if changed == text:
        return case
    parsed = parse(Document(text=changed)).module
    assert parsed
    return replace(case, module=parsed)
