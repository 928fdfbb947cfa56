"""Checks where a command is to write, before it starts its work."""

import os
import stat
from argparse import Namespace

from hlo_lab.ir.saving import as_path, require_not_input, require_writable

INPUT_FLAGS = ("file", "before", "after", "inputs", "constants", "on", "against", "dump")
"""The arguments that can name a file or a folder to read."""
OUTPUT_FLAGS = ("output", "save")


def require_safe_outputs(arguments: Namespace) -> None:
    """Refuses an output that is one of the command's inputs, or that could not be written."""
    for output in _named(arguments, OUTPUT_FLAGS):
        arguments.check_output(output, _inputs(arguments))


def check_file(output: str, inputs: list[str]) -> None:
    """The `check_output` of a command that writes one file."""
    require_not_input([output], inputs)
    require_writable(output)


def writes_to_stdout(arguments: Namespace) -> bool:
    """Whether an output goes to the pipe or the file of standard output, and needs it alone."""
    for output in _named(arguments, OUTPUT_FLAGS):
        try:
            status = as_path(output).stat()
            if os.path.samestat(status, os.fstat(1)) and not stat.S_ISCHR(status.st_mode):
                return True
        except OSError:
            continue
    return False


def _inputs(arguments: Namespace) -> list[str]:
    return ["/dev/stdin" if name == "-" else name for name in _named(arguments, INPUT_FLAGS)]


def _named(arguments: Namespace, flags: tuple[str, ...]) -> list[str]:
    names = []
    for flag in flags:
        if value := getattr(arguments, flag, None):
            names += value if isinstance(value, list) else [os.fspath(value)]
    return names
