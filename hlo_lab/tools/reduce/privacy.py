"""Takes what belongs to the user's machine out of a text that strangers will read."""

import contextlib
import getpass
import os
import re
import socket
from collections.abc import Iterable

from hlo_lab.ir.attributes import OPAQUE
from hlo_lab.ir.diagnostics import Document
from hlo_lab.ir.module import Module
from hlo_lab.syntax.parser import parse
from hlo_lab.syntax.printer import to_text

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


def is_private(text: str) -> bool:
    """Whether it holds a path, or the name of the user or of the host."""
    return without_names(without_paths(text)) != text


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


def without_names(text: str) -> str:
    """The text without the user's login and the host's name, where they stand as words."""
    names = [socket.gethostname()]
    with contextlib.suppress(KeyError, OSError):  # A container's user may have no name.
        names.append(getpass.getuser())
    for name in filter(None, names):
        text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", _NAME, text)
    return text


def public_message(message: str, document: Document, paths: Iterable[str]) -> str:
    """An error without the user's lines that it quotes, their file, or a log's time and process."""
    message = _LOG_PREFIX.sub("", _EXCERPT.sub("", message))
    message = re.sub(rf"(?m)^{re.escape(document.name)}(?::\d+)?: ", "", message)
    return without_names(without_paths(message, paths)).rstrip()


def public_module(module: Module, *, keeps_names: bool = False) -> Module:
    """The module without comments, and without paths and names in its strings."""

    def public(match: re.Match[str]) -> str:
        if match[0].startswith("/"):
            return " " if is_private(match[0]) else match[0]
        text = without_paths(match[0])
        return text if keeps_names else without_names(text)

    text = to_text(module)
    distinct: dict[str, str] = {}
    changed = _OPAQUE.sub(
        lambda match: distinct.get(match[0]) or distinct.setdefault(match[0], public(match)), text
    )
    if changed == text:
        return module
    parsed = parse(Document(text=changed)).module
    assert parsed
    return parsed
