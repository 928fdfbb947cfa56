"""The command `memory`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import Any

from hlo_lab.legacy.commands import Outcome, source_of

_FIGURES = ("total", "peak", "requested", "capacity", "padding")


def register(add: Callable[..., ArgumentParser]) -> None:
    parser = add(memory)
    how = parser.add_mutually_exclusive_group()
    how.add_argument(
        "--on", metavar="BACKEND", help="compile for cpu, gpu or tpu, with any settings after it"
    )
    how.add_argument("--estimate", action="store_true", help="estimate, and compile nothing")
    parser.add_argument("--timeout", type=float, default=600, metavar="SECONDS")
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="write the dashboard as .html, or the buffers as .csv",
    )


def memory(arguments: Namespace) -> Outcome:
    """Say who holds the memory, from a module, a dump or an out-of-memory log."""
    from hlo_lab.tools.memory import tables
    from hlo_lab.tools.memory.api import memory as memory_of
    from hlo_lab.tools.run.values import backend_named

    options = {key: vars(arguments)[key] for key in ("name", "index", "timeout", "estimate")}
    on = arguments.on and backend_named(arguments.on)
    found = memory_of(source_of(arguments), on=on, **options)
    written = f"\nWrote {found.save(arguments.output)}" if arguments.output else ""

    def data() -> dict[str, Any]:
        sizes = [f"{figure}_bytes" for figure in _FIGURES]
        keys = ["name", *sizes, "totals", "origins", "peak_step", "advice", "notes"]
        rows = tables.rows(found, found._listed)
        return {key: getattr(found, key) for key in keys} | {
            "buffers": [dict(zip(tables.COLUMNS, row, strict=True)) for row in rows],
            "live_bytes": found._timeline.sums(),
            "output": arguments.output,
        }

    return Outcome(repr(found) + written, data)
