"""The commands `locate`, `bisect` and `reduce`."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from hlo_lab.cli.commands import Outcome
from hlo_lab.cli.outputs import check_file
from hlo_lab.cli.verbs._sides import add_sides, comparison_of
from hlo_lab.ir.deadlines import Deadline

if TYPE_CHECKING:
    from hlo_lab.debugging.blame.location import Location
    from hlo_lab.debugging.comparison import Comparison
    from hlo_lab.ir.display import Presented

_Found = tuple["Presented", dict[str, Any]]


def register(add: Callable[..., ArgumentParser]) -> None:
    for command in (locate, bisect):
        parser = add(command)
        add_sides(parser)
        parser.add_argument("-o", "--output", metavar="FILE", help="write it as one .html file")
    parser = add(reduce)
    add_sides(parser)
    parser.add_argument("--budget", type=float, metavar="SECONDS", help="600 by default")
    parser.add_argument(
        "-o", "--output", metavar="FOLDER", help="write the module, its inputs and a script here"
    )
    parser.set_defaults(check_output=_check_reproducer)


def locate(arguments: Namespace) -> Outcome:
    """Find the instruction at which two backends part."""
    from hlo_lab.api import locating

    def work(comparison: Comparison) -> _Found:
        found = locating.locate(comparison)
        return found, _of_location(found)

    return _outcome(arguments, work)


def bisect(arguments: Namespace) -> Outcome:
    """Find the compiler passes without which two backends agree."""
    from hlo_lab.api import locating
    from hlo_lab.views.differences import listing

    def work(comparison: Comparison) -> _Found:
        found = locating.bisect(comparison)
        changes = [
            {"pass": x.name, "pipeline": x.pipeline, "diff": list(listing.lines(x.diff, None))}
            for x in found.changes
        ]
        return found, {
            **{key: getattr(found, key) for key in ("passes", "backend", "compiles", "notes")},
            "equal_without": found.equal,
            "location": found.location and _of_location(found.location),
            "changes": changes,
            "tries": [each._asdict() for each in found.tries],
        }

    return _outcome(arguments, work)


def reduce(arguments: Namespace) -> Outcome:
    """Shrink a mismatch or a crash to a small module that fails in the same way."""
    from hlo_lab.api import locating

    budget = locating.DEFAULT_BUDGET if arguments.budget is None else arguments.budget
    locating.require_budget(budget)
    deadline = Deadline(budget, is_budget=True)

    def work(comparison: Comparison) -> _Found:
        # The comparison has had its share.
        found = locating.reduce(comparison, budget=max(deadline.left, sys.float_info.min))
        return found, {
            **{key: getattr(found, key) for key in ("failure", "ending", "tries", "seconds")},
            "instructions": len(found.module.instructions),
            "text": found.module.to_text(),
        }

    return _outcome(arguments, work)


def _check_reproducer(output: str, inputs: list[str]) -> None:
    from hlo_lab.debugging.shrinking import report
    from hlo_lab.debugging.shrinking.reduction import is_page

    if is_page(output):
        check_file(output, inputs)
    else:
        report.require_folder(output, inputs)


def _outcome(arguments: Namespace, work: Callable[[Comparison], _Found]) -> Outcome:
    """Backends that agree are no error here: a script can run the command to find out."""
    from hlo_lab.cli.values import strict

    comparison = comparison_of(arguments)
    known = {"module": comparison.name, "equal": comparison.equal}
    if comparison.equal:
        return Outcome(repr(comparison), lambda: known)
    found, data = work(comparison)
    written = f"\nWrote {found.save(arguments.output)}" if arguments.output else ""
    return Outcome(
        repr(found) + written, lambda: known | {k: strict(x) for k, x in data.items()}, "", True
    )


def _of_location(found: Location) -> dict[str, Any]:
    from hlo_lab.views.locations import rows

    keys = ("backends", "instruction", "together_with", "amplifier", "compiles", "notes")
    return {
        **{key: getattr(found, key) for key in keys},
        "within": [each._asdict() for each in found.within],
        "errors": list(rows(found)),
    }
