"""The command `reduce`."""

from argparse import Namespace

from hlo_lab.tools.commands import Add, Outcome, check_file
from hlo_lab.tools.compare.command import add_sides
from hlo_lab.tools.locate.command import add_budget, follow_difference


def register(add: Add) -> None:
    """Declares the command and its flags."""
    parser = add(reduce)
    add_sides(parser)
    add_budget(parser)
    parser.add_argument(
        "-o", "--output", metavar="FOLDER", help="write the module, its inputs and a script here"
    )
    parser.set_defaults(check_output=_check_output)


def reduce(arguments: Namespace) -> Outcome:
    """Shrink a mismatch or a crash to a small module that fails in the same way."""
    from hlo_lab.tools.reduce import api

    return follow_difference(arguments, api.reduce)


def _check_output(output: str, inputs: list[str]) -> None:
    from hlo_lab.tools.reduce.bug_report import require_folder
    from hlo_lab.tools.reduce.result import is_page

    if is_page(output):
        check_file(output, inputs)
    else:
        require_folder(output, inputs)
