"""The commands `locate`, `bisect` and `reduce`."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from hlo_lab.ir.deadlines import Deadline
from hlo_lab.legacy.commands import Outcome
from hlo_lab.syntax.printer import to_text
from hlo_lab.tools.commands import check_file
from hlo_lab.tools.run.sides import add_sides, comparison_of

if TYPE_CHECKING:
    from hlo_lab.legacy.display import Presented
    from hlo_lab.tools.compare.result import Comparison
    from hlo_lab.tools.locate.result import Location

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
    from hlo_lab.tools.locate import api

    def work(comparison: Comparison) -> _Found:
        found = api.locate(comparison)
        return found, _of_location(found)

    return _outcome(arguments, work)


def bisect(arguments: Namespace) -> Outcome:
    """Find the compiler passes without which two backends agree."""
    from hlo_lab.tools.diff import report as listing
    from hlo_lab.tools.locate import api

    def work(comparison: Comparison) -> _Found:
        found = api.bisect(comparison)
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
    from hlo_lab.tools.locate import api

    budget = api.DEFAULT_BUDGET if arguments.budget is None else arguments.budget
    api.require_budget(budget)
    deadline = Deadline(budget, is_budget=True)

    def work(comparison: Comparison) -> _Found:
        # The comparison has had its share.
        found = api.reduce(comparison, budget=max(deadline.left, sys.float_info.min))
        return found, {
            **{key: getattr(found, key) for key in ("failure", "ending", "tries", "seconds")},
            "instructions": len(found.module.instructions),
            "text": to_text(found.module),
        }

    return _outcome(arguments, work)


def _check_reproducer(output: str, inputs: list[str]) -> None:
    from hlo_lab.tools.reduce import bug_report
    from hlo_lab.tools.reduce.result import is_page

    if is_page(output):
        check_file(output, inputs)
    else:
        bug_report.require_folder(output, inputs)


def _outcome(arguments: Namespace, work: Callable[[Comparison], _Found]) -> Outcome:
    """Backends that agree are no error here: a script can run the command to find out."""
    from hlo_lab.tools.run.values import strict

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
    from hlo_lab.tools.locate.report import rows

    keys = ("backends", "instruction", "together_with", "amplifier", "compiles", "notes")
    return {
        **{key: getattr(found, key) for key in keys},
        "within": [each._asdict() for each in found.within],
        "errors": list(rows(found)),
    }
