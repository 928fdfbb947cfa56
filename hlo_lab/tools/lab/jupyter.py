"""Starts JupyterLab, with this environment's Python as its kernel."""

import importlib.util
import json
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import quote

from hlo_lab.ir.errors import HloLabError

KERNEL = {"name": "python3", "display_name": "Python 3 (hlo-lab)", "language": "python"}
_SWITCHES = ("--no-", "--allow-root", "--debug", "--autoreload", "--collaborative", "-y")
"""How JupyterLab's flags that take no value start."""


def files_and_flags(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Parts the user's files from JupyterLab's flags and their values."""
    files, flags, wants_value = list[str](), list[str](), False
    for word in words:
        is_flag = word.startswith("-") and word != "-"
        (flags if is_flag or wants_value else files).append(word)
        wants_value = is_flag and "=" not in word and not word.startswith(_SWITCHES)
    return files, flags


def require_jupyterlab() -> None:
    """Raises if JupyterLab or its kernel is not installed."""
    for package in ("jupyterlab", "ipykernel"):
        if importlib.util.find_spec(package) is None:
            raise HloLabError(
                f"{package} is not installed for {sys.executable}. Install it with "
                f"`python -m pip install {package}`, or add --no-start to write only the notebook."
            )


def serve(notebook: Path, flags: Sequence[str]) -> None:
    """Runs JupyterLab on a notebook, until it is shut down."""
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
        from jupyterlab.labapp import main

        try:
            main(words)  # type: ignore[no-untyped-call]
        except SystemExit as ending:
            if ending.code:
                raise HloLabError("JupyterLab stopped, for the reason above.") from None


def _defaults(notebook: Path, flags: str) -> Iterator[str]:
    if os.name == "posix" and os.geteuid() == 0 and "allow_root" not in flags.replace("-", "_"):
        yield "--allow-root"
    if not any(flag in flags for flag in ("root_dir", "notebook-dir", "default_url")):
        yield f"--ServerApp.root_dir={notebook.absolute().parent}"
        # Where there is no browser to open, the address that it prints leads to the notebook.
        yield f"--LabApp.default_url=/lab/tree/{quote(os.fsencode(notebook.name))}"
