"""The commands `diff` and `passes`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from hlo_lab.ir.errors import HloLabError
from hlo_lab.legacy.commands import Outcome, source_of

if TYPE_CHECKING:
    from hlo_lab.tools.diff.result import Diff
    from hlo_lab.tools.passes.result import Passes, Snapshot


def register(add: Callable[..., ArgumentParser]) -> None:
    first = add(diff, reads=False)
    first.add_argument("before", help="a module, or a log with one; - for standard input")
    first.add_argument("after", help="the module to compare it with")
    second = add(passes)
    second.add_argument(
        "--on", metavar="BACKEND", help="cpu (the default), gpu or tpu, with any settings after it"
    )
    second.add_argument("--show", metavar="PASS", help="the diff of one pass, by name or by index")
    second.add_argument("--timeout", type=float, default=600, metavar="SECONDS")
    second.add_argument("--constants", choices=["random"], help="invent elided constants")
    for parser in (first, second):
        parser.add_argument("-o", "--output", metavar="FILE", help="write it as one .html file")


def diff(arguments: Namespace) -> Outcome:
    """Say what differs between two modules, apart from names and order."""
    from hlo_lab.tools.diff import api

    if arguments.before == arguments.after == "-":
        raise HloLabError("Only one of the two modules can come from standard input.")
    sources = (source_of(Namespace(file=each)) for each in (arguments.before, arguments.after))
    found = api.diff(*sources)
    return _of_diff(found, arguments)._replace(has_findings=not found.equal)


def passes(arguments: Namespace) -> Outcome:
    """List what each compiler pass changed, from a compile or a dump folder."""
    from hlo_lab.tools.diff import api
    from hlo_lab.tools.passes import report
    from hlo_lab.tools.run.values import backend_named

    options = {key: vars(arguments)[key] for key in ("name", "index", "timeout", "constants")}
    on = arguments.on and backend_named(arguments.on)
    found = api.passes(source_of(arguments), on=on, **options)
    if arguments.show:
        return _of_diff(_snapshot(found, arguments.show).diff, arguments)

    def data() -> dict[str, Any]:
        rows = [dict(zip(report.COLUMNS, row, strict=True)) for row in report.rows(found)]
        return {"name": found.name, "snapshots": rows, "notes": found.notes}

    return Outcome(repr(found) + _written(found, arguments), data)


def _snapshot(found: Passes, key: str) -> Snapshot:
    if not key.isdecimal():
        return found[key]
    if int(key[:20]) >= len(found):
        raise HloLabError(f"--show {key}, but the last snapshot is {len(found) - 1}.")
    return found[int(key)]


def _of_diff(found: Diff, arguments: Namespace) -> Outcome:
    from hlo_lab.tools.diff import report

    def data() -> dict[str, Any]:
        rows = [dict(zip(report.COLUMNS, row, strict=True)) for row in report.rows(found)]
        names = {key: getattr(found, key) for key in ("equal", "added", "removed", "changed")}
        return {**names, "differences": rows, "notes": found.notes}

    return Outcome(report.text(found, None) + _written(found, arguments), data)


def _written(result: Diff | Passes, arguments: Namespace) -> str:
    return f"\nWrote {result.save(arguments.output)}" if arguments.output else ""
