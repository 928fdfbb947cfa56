"""The command `locate`, and what `bisect` and `reduce` share with it."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING

from hlo_lab.report.blocks import Code, Data
from hlo_lab.report.result import Result
from hlo_lab.tools.commands import Add, Outcome, reported
from hlo_lab.tools.compare.command import add_sides, comparison_of

if TYPE_CHECKING:
    from hlo_lab.tools.compare.result import Comparison


def register(add: Add) -> None:
    """Declares the command and its flags."""
    parser = add(locate)
    add_sides(parser)
    parser.add_argument("-o", "--output", metavar="FILE", help="write it as one .html file")


def locate(arguments: Namespace) -> Outcome:
    """Find the instruction at which one backend first differs from another."""
    from hlo_lab.tools.locate import api

    return follow_difference(arguments, api.locate)


def follow_difference(arguments: Namespace, verb: Callable[[Comparison], Result]) -> Outcome:
    """Compares the backends, and applies the verb if they differ.

    Backends that agree are no error here: a script can run the command to find out.
    """
    comparison = comparison_of(arguments)
    verdict = Data(lambda: {"module": comparison.name, "equal": comparison.equal})
    if comparison.equal:
        return Outcome([verdict, Code(repr(comparison))])
    outcome = reported(verb(comparison), arguments, has_findings=True)
    return outcome._replace(blocks=[verdict, *outcome.blocks])
