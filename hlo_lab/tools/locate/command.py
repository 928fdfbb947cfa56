"""The command `locate`, and what `bisect` and `reduce` share with it."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable

from hlo_lab.ir.deadlines import Deadline
from hlo_lab.report.blocks import Code, Data
from hlo_lab.report.result import Result
from hlo_lab.tools.commands import Add, Outcome, reported
from hlo_lab.tools.compare.command import add_against, add_sides, comparison_of
from hlo_lab.tools.locate.budget import DEFAULT_BUDGET, require_budget


def register(add: Add) -> None:
    """Declares the command and its flags."""
    parser = add(locate)
    add_sides(parser)
    add_against(parser)
    add_budget(parser)
    parser.add_argument("-o", "--output", metavar="FILE", help="write it as one .html file")


def add_budget(parser: ArgumentParser) -> None:
    """Declares `--budget`, of which `follow_difference` gives the verb what is left."""
    parser.add_argument(
        "--budget", type=float, default=DEFAULT_BUDGET, metavar="SECONDS", help="600 by default"
    )


def locate(arguments: Namespace) -> Outcome:
    """Find the instruction at which one backend first differs from another."""
    from hlo_lab.tools.locate import api

    return follow_difference(arguments, api.locate)


def follow_difference(arguments: Namespace, verb: Callable[..., Result]) -> Outcome:
    """Compares the backends, and applies the verb if they differ.

    Backends that agree are no error here: a script can run the command to find out.
    """
    require_budget(budget := getattr(arguments, "budget", None))
    deadline = Deadline(budget, is_budget=True)  # The comparison has its share of it.
    comparison = comparison_of(arguments)
    verdict = Data(lambda: {"module": comparison.name, "equal": comparison.equal})
    if comparison.equal:
        return Outcome([verdict, Code(repr(comparison))])
    left = {"budget": max(deadline.left, sys.float_info.min)} if budget else {}
    outcome = reported(verb(comparison, **left), arguments, has_findings=True)
    return outcome._replace(blocks=[verdict, *outcome.blocks])
