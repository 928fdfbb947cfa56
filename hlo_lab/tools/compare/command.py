"""The command `compare`."""

from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hlo_lab.backends.xla.settings import PLATFORMS, Xla
from hlo_lab.ir.errors import HloLabError
from hlo_lab.legacy.commands import Outcome
from hlo_lab.tools.run.sides import add_sides, comparison_of, sides_of

if TYPE_CHECKING:
    from hlo_lab.legacy.display import Presented


def register(add: Callable[..., ArgumentParser]) -> None:
    parser = add(compare)
    add_sides(parser)
    parser.add_argument(
        "--rounding",
        action="store_true",
        help="say whether rounding explains it, however long that takes",
    )
    parser.add_argument(
        "--scheduler", metavar="ADDRESS", help="for a folder, the Dask scheduler to run it on"
    )
    parser.add_argument("-o", "--output", metavar="FILE", help="write it as one .html file")


def compare(arguments: Namespace) -> Outcome:
    """Run a module, a saved run's module or a whole folder on several backends, and compare."""
    is_one = arguments.name is not None or arguments.index is not None or arguments.inputs
    if os.path.isdir(arguments.file) and not is_one:  # noqa: PTH112 (it never raises)
        return _of_folder(arguments)
    if arguments.scheduler:
        raise HloLabError("--scheduler is for a whole folder, without --name, --index or --inputs.")
    return _of_module(arguments)


def _of_module(arguments: Namespace) -> Outcome:
    from hlo_lab.tools.compare import report, rounding_report
    from hlo_lab.tools.run.values import strict

    found = comparison_of(arguments)
    if not any(side.run for side in found.sides):
        raise HloLabError(repr(found))
    asked = found.rounding if arguments.rounding else None

    def data() -> dict[str, Any]:
        known = asked or report.known_rounding(found)
        return {
            "module": found.name,
            "equal": found.equal,
            "backends": [side.name for side in found.sides],
            "rows": strict(list(report.rows(found))),
            "rounding": known
            and {
                "verdict": known.verdict,
                "nearest": known.nearest,
                "rows": strict(rounding_report.rows(known)),
                "notes": known.notes,
            },
            "notes": report.notes(found),
        }

    return _outcome(found, data, found.equal, arguments)


def _of_folder(arguments: Namespace) -> Outcome:
    from hlo_lab.tools.compare import api
    from hlo_lab.tools.compare.survey import Survey
    from hlo_lab.tools.compare.survey_report import rows
    from hlo_lab.tools.run.values import strict

    if arguments.rounding:
        raise HloLabError("--rounding is for one module: choose it with --name or --index.")
    options = sides_of(arguments) | {"seed": arguments.seed, "constants": arguments.constants}
    if arguments.timeout is not None:
        options["timeout"] = arguments.timeout
    with _client(arguments.scheduler) as client:
        on = (Xla(each) if each in PLATFORMS else each for each in options["on"])
        options["on"] = [replace(x, executor=client) if isinstance(x, Xla) else x for x in on]
        found = api.compare(Path(arguments.file), **options)
    assert isinstance(found, Survey)
    data = {
        "name": found.name,
        "equal": found.equal,
        "rows": strict(rows(found)),
        "notes": found.notes,
    }
    return _outcome(found, lambda: data, found.equal, arguments)


def _outcome(
    found: Presented, data: Callable[[], dict[str, Any]], is_equal: bool, arguments: Namespace
) -> Outcome:
    written = f"\nWrote {found.save(arguments.output)}" if arguments.output else ""
    return Outcome(repr(found) + written, data, "", not is_equal)


@contextmanager
def _client(address: str | None) -> Iterator[object]:
    if not address:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise HloLabError("--scheduler needs Dask: pip install 'hlo-lab[cluster]'.") from None
    connect: Callable[..., Any] = Client
    try:
        client = connect(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise HloLabError(f"Cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        yield client
