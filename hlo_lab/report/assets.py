"""The scripts and styles in `widgets/`, read and joined for the browser."""

import base64
import gzip
import re
from pathlib import Path

from hlo_lab.report import palette

_STYLES = ("viewer.css", "graph.css", "panes.css", "source.css")
_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(r'^import [^;]* from "\./([\w.]+)";\n', re.MULTILINE)
_NAMED_EXPORT = re.compile(r"^export (?!default)", re.MULTILINE)


def stylesheet() -> str:
    """The CSS of the explorer."""
    return palette.variables() + "".join(map(read, _STYLES))


def packed(text: str) -> str:
    """Compresses text for `widgets/packed.js`. The result is safe anywhere in HTML."""
    return base64.b64encode(gzip.compress(text.encode(), 6, mtime=0)).decode()


def script(entry: str) -> str:
    """One module made of `entry` and all that it imports.

    anywidget loads code from a blob URL, where a relative import cannot resolve.
    """
    joined: dict[str, str] = {}

    def add(name: str) -> None:
        if name not in joined:
            source = read(name)
            for imported in _IMPORT.findall(source):
                add(imported)
            joined[name] = _NAMED_EXPORT.sub("", _IMPORT.sub("", source))

    add(entry)
    return "\n".join(joined.values())


def read(name: str) -> str:
    """The text of one file in `widgets/`."""
    # A wheel has the files inside the package. A checkout, also when installed as editable, has
    # no such folder there and uses its own.
    packaged = _PACKAGE / "_widgets"
    folder = packaged if packaged.is_dir() else _PACKAGE.parent / "widgets"
    return (folder / name).read_text(encoding="utf-8")
