"""The command `memory`."""

from argparse import Namespace

from hlo_lab.report.blocks import Data
from hlo_lab.tools.commands import Add, Outcome, reported, source_of


def register(add: Add) -> None:
    """Declares the command and its flags."""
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
    from hlo_lab.backends.protocol import parse_on
    from hlo_lab.tools.memory import api

    options = {key: vars(arguments)[key] for key in ("name", "index", "timeout", "estimate")}
    on = arguments.on and parse_on(arguments.on)
    found = api.memory(source_of(arguments), on=on, **options)
    return reported(found, arguments, [Data(lambda: {"output": arguments.output})])
