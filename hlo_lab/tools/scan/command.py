"""The command `scan`."""

from argparse import Namespace

from hlo_lab.report.blocks import Data, Text
from hlo_lab.report.text import to_json
from hlo_lab.tools.commands import Add, Outcome, source_of


def register(add: Add) -> None:
    """Declares the command and its flags."""
    parser = add(scan, reads=False)
    parser.add_argument("file", help="a log, a file or a dump folder; - for standard input")
    parser.add_argument("-o", "--output", metavar="FILE", help="write the report as one .html file")


def scan(arguments: Namespace) -> Outcome:
    """Say what a log, a file or a folder holds, and what went wrong."""
    from hlo_lab.tools.scan import api

    dump = api.scan(source_of(arguments))
    blocks = list(dump._blocks())
    if arguments.output:
        written = Text(f"Wrote {dump.save(arguments.output)}")
        blocks = [blocks[0], written, Data(lambda: to_json(dump._blocks()))]
    return Outcome([*blocks, Data(lambda: {"output": arguments.output})], dump._has_faults())
