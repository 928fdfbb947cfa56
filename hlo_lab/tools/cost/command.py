"""The command `cost`."""

from argparse import Namespace

from hlo_lab.ir.errors import HloLabError
from hlo_lab.report.blocks import Block, Code, Data
from hlo_lab.tools.commands import Add, Outcome, load_module, reported


def register(add: Add) -> None:
    """Declares the command and its flags."""
    parser = add(cost)
    parser.add_argument(
        "--trips", action="append", default=[], metavar="WHILE=N", help="a loop's trip count"
    )
    parser.add_argument("--by", metavar="KEY", help="sum by opcode, scope, source or computation")
    parser.add_argument("-o", "--output", metavar="FILE", help="write it as .html or .csv")


def cost(arguments: Namespace) -> Outcome:
    """Count FLOPs and bytes, without compiling."""
    from hlo_lab.tools.cost import api

    found = api.cost(load_module(arguments), trips=dict(map(_trips, arguments.trips)))
    extra: list[Block] = []
    if arguments.by:
        groups = found.by(arguments.by).reset_index()
        text = groups.to_string(index=False, float_format="{:,.0f}".format)
        extra = [Code(text), Data(lambda: {"rows": groups})]
    return reported(found, arguments, extra)


def _trips(text: str) -> tuple[str, int]:
    name, _, number = text.rpartition("=")
    if not name or not number.isdecimal() or len(number) > 18:
        raise HloLabError(f"--trips takes a name and a number, such as while.3=100, not {text!r}.")
    return name, int(number)
