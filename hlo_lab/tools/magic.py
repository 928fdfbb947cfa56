"""The `%%hlo` cell magic.

Importing hlo_lab in IPython registers it, so it imports the tools only when a cell runs.
"""

import argparse
import keyword
import shlex
from typing import Any, NoReturn

from IPython.core.magic import no_var_expand
from IPython.display import display

from hlo_lab.ir.diagnostics import Document, errors, report
from hlo_lab.ir.errors import HloLabError


class _Parser(argparse.ArgumentParser):
    """A parser that raises, and does not exit."""

    def error(self, message: str) -> NoReturn:
        raise HloLabError(f"%%hlo: {message}\n{self.format_usage().strip()}")


def _parser() -> _Parser:
    parser = _Parser("%%hlo", description="Reads the cell as HLO and draws it.", add_help=False)
    parser.add_argument("name", nargs="?", help="the variable to bind the module to")
    parser.add_argument("--run", action="store_true", help="run it too")
    parser.add_argument("--on", help="cpu, gpu, tpu, reference, or a variable with settings")
    parser.add_argument("--inputs", metavar="EXPRESSION", help="Python that gives the inputs")
    parser.add_argument("--constants", metavar="EXPRESSION", help="a dict, or the word random")
    parser.add_argument("--seed", type=int, help="for generated values")
    parser.add_argument("--timeout", type=float, metavar="SECONDS")
    parser.add_argument("--static", action="store_true", help="draw a plain picture")
    return parser


def register(shell: Any) -> None:
    """Gives an IPython shell the magic."""

    def hlo(line: str, cell: str) -> object:
        try:
            return _execute(shell, line, cell)
        except HloLabError as error:
            # The fault is in the cell, so a Python traceback would only hide the message.
            lines = [f"{type(error).__name__}: {error}"]
            error._render_traceback_ = lambda: lines  # type: ignore[attr-defined]
            raise

    hlo.__doc__ = _parser().format_help()
    # Braces in the arguments are Python's or HLO's, not IPython's substitutions.
    shell.register_magic_function(no_var_expand(hlo), "cell")


def _execute(shell: Any, line: str, cell: str) -> object:
    from hlo_lab.inputs.contents import load_module
    from hlo_lab.module import Module
    from hlo_lab.tools.check.api import check
    from hlo_lab.tools.graph.api import graph
    from hlo_lab.tools.run.api import run

    try:
        arguments = _parser().parse_args(shlex.split(line))
    except ValueError as error:
        raise HloLabError(f"%%hlo: {error}") from None
    name = arguments.name
    if name and (not name.isidentifier() or keyword.iskeyword(name)):
        raise HloLabError(f"%%hlo: {name!r} cannot be the name of a variable.")
    options = _run_options(shell, arguments)

    # The magic itself is line 1 of the cell.
    module = Module(load_module(Document("cell", "\n" + cell)))
    if name:
        shell.user_ns[name] = module
    display(graph(module, static=arguments.static))
    if faults := errors(module.findings):
        raise HloLabError(report(faults))
    if arguments.run:
        return run(module, **options)
    found = check(module)
    return found if errors(found) else None


def _run_options(shell: Any, arguments: argparse.Namespace) -> dict[str, Any]:
    from hlo_lab.backends.protocol import BACKEND_NAMES

    def evaluate(flag: str) -> object:
        try:
            return shell.ev(given[flag])
        except Exception as error:
            raise HloLabError(f"%%hlo: --{flag} {given[flag]}: {error}") from None

    flags = ("on", "inputs", "constants", "seed", "timeout")
    given = {flag: value for flag in flags if (value := getattr(arguments, flag)) is not None}
    if given and not arguments.run:
        raise HloLabError(f"%%hlo: --{next(iter(given))} needs --run.")
    if "inputs" in given:
        given["inputs"] = evaluate("inputs")
    if given.get("constants", "random") != "random":
        given["constants"] = evaluate("constants")
    if given.get("on", "cpu") not in BACKEND_NAMES and given["on"] in shell.user_ns:
        given["on"] = evaluate("on")
    return given
