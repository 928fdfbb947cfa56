"""Starts JupyterLab, with this environment's Python as its kernel."""

import importlib
import importlib.util
import json
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.saving import write_bytes, write_folder

KERNEL = {"name": "python3", "display_name": "Python 3 (hlo-lab)", "language": "python"}
_SWITCHES = ("--no-", "--allow-root", "--debug", "--autoreload", "--collaborative", "-y")
"""How JupyterLab's flags that take no value start."""


def files_and_flags(words: Sequence[str]) -> tuple[list[str], list[str]]:
    files, flags, wants_value = list[str](), list[str](), False
    for word in words:
        is_flag = word.startswith("-") and word != "-"
        (flags if is_flag or wants_value else files).append(word)
        wants_value = is_flag and "=" not in word and not word.startswith(_SWITCHES)
    return files, flags


def require_jupyterlab() -> None:
    for package in ("jupyterlab", "ipykernel"):
        if importlib.util.find_spec(package) is None:
            raise HloLabError(
                f"{package} is not installed for {sys.executable}. Install it with "
                f"`python -m pip install {package}`, or add --no-start to write only the notebook."
            )


def serve(notebook: Path, flags: Sequence[str]) -> None:
    """Returns when JupyterLab is shut down."""
    words = [str(notebook.absolute()), *_defaults(notebook, " ".join(flags)), *flags]
    # A `python3` kernel of the user's own would come first, and may be another environment's.
    with tempfile.TemporaryDirectory(prefix="hlo-lab-") as folder:
        home = Path(folder, "kernels", KERNEL["name"])
        home.mkdir(parents=True)
        start = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        described = {"argv": start, "metadata": {"debugger": True}, **KERNEL}
        (home / "kernel.json").write_text(json.dumps(described))
        paths = filter(None, [folder, os.environ.get("JUPYTER_PATH")])
        os.environ["JUPYTER_PATH"] = os.pathsep.join(paths)
        try:
            importlib.import_module("jupyterlab.labapp").main(words)
        except SystemExit as ending:
            if ending.code:
                raise HloLabError("JupyterLab stopped, for the reason above.") from None


def _defaults(notebook: Path, flags: str) -> Iterator[str]:
    if os.name == "posix" and os.geteuid() == 0 and "allow_root" not in flags.replace("-", "_"):
        yield "--allow-root"
    if not any(each in flags for each in ("root_dir", "notebook-dir", "default_url")):
        yield f"--ServerApp.root_dir={notebook.absolute().parent}"
        # Where there is no browser to open, the address that it prints leads to the notebook.
        yield f"--LabApp.default_url=/lab/tree/{quote(os.fsencode(notebook.name))}"


# The notebooks and examples that come with the package.


_PACKAGE = Path(__file__).parents[2]


class Copied(NamedTuple):
    written: list[str]
    same: list[str]
    kept: list[str]
    """Those that were there and differ."""


def copy_to(folder: Path) -> Copied:
    # A checkout, also when installed as editable, has them beside the package.
    packaged = _PACKAGE / "_notebooks"
    origin = packaged if packaged.is_dir() else _PACKAGE.parent / "notebooks"
    copied, new = Copied([], [], []), {}
    for source in sorted(origin.rglob("*")):
        name = source.relative_to(origin)
        if source.is_dir() or any(x.startswith(".") or x == "__pycache__" for x in name.parts):
            continue
        target, data = folder / name, source.read_bytes()
        if os.path.lexists(target):
            (copied.same if _holds(target, data) else copied.kept).append(name.as_posix())
        else:
            copied.written.append(name.as_posix())
            new[name.as_posix()] = data
    write_folder(folder, new)
    return copied


def create(path: Path, data: bytes) -> bool:
    """Writes a new file. False if something has that name already."""
    if os.path.lexists(path):
        return False
    write_bytes(path, data)
    return True


def _holds(path: Path, data: bytes) -> bool:
    try:
        return path.is_file() and path.read_bytes() == data
    except OSError:
        return False
