"""The command `bisect`."""

from argparse import Namespace

from hlo_lab.tools.commands import Add, Outcome
from hlo_lab.tools.compare.command import add_sides
from hlo_lab.tools.locate.command import add_budget, follow_difference


def register(add: Add) -> None:
    """Declares the command and its flags."""
    parser = add(bisect)
    add_sides(parser)
    add_budget(parser)
    parser.add_argument("-o", "--output", metavar="FILE", help="write it as one .html file")


def bisect(arguments: Namespace) -> Outcome:
    """Find the compiler passes behind a difference, a crash, a hang or a compile error."""
    from hlo_lab.tools.bisect import api

    return follow_difference(arguments, api.bisect)
