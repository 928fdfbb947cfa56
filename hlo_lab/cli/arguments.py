"""The commands and their flags."""

import argparse
import importlib
import pkgutil
from collections.abc import Callable, Sequence
from typing import NoReturn

from hlo_lab import __version__
from hlo_lab.cli import commands, outputs, verbs
from hlo_lab.ir.controls import printable


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # It quotes the words that it does not know, which may be the names of files.
        super().error(printable(message))


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """A command with the default `others` gets there, in order, the words that it does not know."""
    parser = build_parser()
    arguments, others = parser.parse_known_args(argv)
    if "others" not in arguments:
        return parser.parse_args(argv)
    arguments.others = others
    return arguments


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        "hlo-lab",
        description="Open, check, draw and run XLA's HLO.",
        epilog="Exit status: 0 fine, 1 faults or incidents were found, 2 could not do it.",
    )
    parser.add_argument("--version", action="version", version=f"hlo-lab {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(
        command: Callable[[argparse.Namespace], commands.Outcome], *, reads: bool = True
    ) -> argparse.ArgumentParser:
        about = command.__doc__
        sub = subparsers.add_parser(command.__name__, help=about, description=about)
        sub.set_defaults(command=command, check_output=outputs.check_file)
        sub.add_argument("--json", action="store_true", help="print one JSON object")
        if reads:
            sub.add_argument(
                "file", help="a module, or a log or folder with one; - for standard input"
            )
            sub.add_argument("--name", help="among several modules, the one with this name")
            sub.add_argument("--index", type=int, help="among several modules, this one, from 0")
        return sub

    scan = add(commands.scan, reads=False)
    scan.add_argument("file", help="a log, a file or a dump folder; - for standard input")
    scan.add_argument("-o", "--output", metavar="FILE", help="write the report as one .html file")

    show = add(commands.show)
    show.add_argument(
        "-o", "--output", metavar="FILE", help="draw to a .html, .svg, .png or .dot file"
    )
    part = show.add_mutually_exclusive_group()
    part.add_argument("--around", metavar="INSTRUCTION", help="draw only its neighbourhood")
    part.add_argument("--computation", metavar="NAME", help="start on this and not on the entry")

    check = add(commands.check)
    check.add_argument("-o", "--output", metavar="FILE", help="write the report as one .html file")
    check.add_argument("--strict", action="store_true", help="exit with 1 on a warning too")

    extract = add(commands.extract)
    extract.add_argument("instruction", help="the one that the new module ends at")
    extract.add_argument("-o", "--output", metavar="FILE", help="write the HLO here")

    trace = add(commands.trace)
    commands.add_values(trace)
    trace.add_argument("--padding", default="0", help="what padding holds: a number, or random")
    trace.add_argument(
        "--show", action="append", default=[], metavar="INSTRUCTION", help="print its values too"
    )
    trace.add_argument("-o", "--output", metavar="FILE", help="write the report as one .html file")

    run = add(commands.run)
    commands.add_values(run)
    run.add_argument(
        "--on", default="cpu", help="cpu (the default), gpu, tpu or reference, as for compare"
    )
    run.add_argument("--save", metavar="FILE", help="write the run, to compare it elsewhere")
    run.add_argument(
        "--values",
        nargs="*",
        metavar="INSTRUCTION",
        help="with --save, keep these intermediate values too; all if none is named",
    )
    run.add_argument(
        "--no-check", action="store_true", help="run even what is known to crash or hang XLA"
    )

    upgrade = add(commands.upgrade)
    upgrade.add_argument("-o", "--output", metavar="FILE", help="write the HLO here")
    add(commands.backends, reads=False)
    for each in pkgutil.iter_modules(verbs.__path__):
        if not each.name.startswith("_"):
            importlib.import_module(f"{verbs.__name__}.{each.name}").register(add)
    return parser
