"""The commands `lab` and `notebooks`."""

import shlex
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.wording import count, listing, printable
from hlo_lab.report.blocks import Data, Text
from hlo_lab.tools.commands import Add, Outcome

_FOLDER = "hlo-lab-notebooks"
_TOUR = "tour.ipynb"
_SWITCHES = ("--no-", "--allow-root", "--debug", "--autoreload", "--collaborative", "-y")
"""How JupyterLab's flags that take no value start."""


def register(add: Add) -> None:
    """Declares the commands and their flags."""
    opener = add(lab, reads=False)
    opener.usage = "%(prog)s [FILE] [--no-start] [JupyterLab's flags]"
    opener.epilog = (
        "FILE is a module, a log, a dump folder, a profile, a buffer assignment, a saved run or a "
        f"notebook. Its notebook is written in this folder, and the tour in {_FOLDER}."
    )
    opener.allow_abbrev = False
    opener.add_argument("--no-start", action="store_true", help="only write the notebook")
    opener.set_defaults(others=[])
    copier = add(notebooks, reads=False)
    copier.add_argument("folder", nargs="?", default=_FOLDER, help=f"{_FOLDER} by default")


def lab(arguments: Namespace) -> Outcome:
    """Open JupyterLab on a notebook for your file, or on the tour."""
    from hlo_lab.tools.lab.api import copy_to, notebook_for, require_jupyterlab, serve

    files, flags = files_and_flags(arguments.others)
    if len(files) > 1 or files == ["-"]:
        raise HloLabError(f"lab takes one file or folder, not {listing(files)}.")
    if not arguments.no_start:
        require_jupyterlab()
    if not files:
        notebook = Path(_FOLDER, _TOUR)
        is_new = _TOUR in copy_to(notebook.parent).written
    elif (given := Path(files[0]).expanduser()).suffix == ".ipynb" and given.is_file():
        notebook, is_new = given, False
    else:
        notebook, is_new = notebook_for(given, Path())
    text = printable(
        f"Wrote {notebook}" if is_new else f"{notebook} is there, and is left as it is"
    )
    data = Data(lambda: {"notebook": str(notebook), "new": is_new})
    if arguments.no_start:
        return Outcome([Text(text), data])
    print(text, file=sys.stderr, flush=True)
    serve(notebook, flags)
    return Outcome([data])


def files_and_flags(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Parts the user's files from JupyterLab's flags and their values."""
    files, flags, wants_value = list[str](), list[str](), False
    for word in words:
        is_flag = word.startswith("-") and word != "-"
        (flags if is_flag or wants_value else files).append(word)
        wants_value = is_flag and "=" not in word and not word.startswith(_SWITCHES)
    return files, flags


def notebooks(arguments: Namespace) -> Outcome:
    """Copy the tour, the course, the case studies and their examples to a folder."""
    from hlo_lab.tools.lab.api import copy_to

    folder = Path(arguments.folder).expanduser()
    copied = copy_to(folder)
    lines = [f"Wrote {count(len(copied.written), 'file')} to {folder}."]
    if copied.same:
        lines.append(f"Already there: {count(len(copied.same), 'file')}.")
    if copied.kept:
        lines.append(
            f"Kept your own {listing(copied.kept)}. For the original of a file, move it away and "
            "run this again."
        )
    lines.append(f"To start: hlo-lab lab {shlex.quote(str(folder.absolute() / _TOUR))}")
    return Outcome([*map(Text, lines), Data(lambda: {"folder": str(folder), **copied._asdict()})])
