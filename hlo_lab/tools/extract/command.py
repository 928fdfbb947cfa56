"""The command `extract`."""

from argparse import Namespace

from hlo_lab.ir.saving import write_text
from hlo_lab.report.blocks import Code, Data
from hlo_lab.tools.commands import Add, Outcome, load_module


def register(add: Add) -> None:
    """Declares the command and its flags."""
    parser = add(extract)
    parser.add_argument("instruction", help="the one that the new module ends at")
    parser.add_argument("-o", "--output", metavar="FILE", help="write the HLO here")


def extract(arguments: Namespace) -> Outcome:
    """Print a runnable module that ends at one instruction."""
    from hlo_lab.tools.extract import api

    text = api.extract(load_module(arguments), arguments.instruction).to_text()
    if arguments.output:
        write_text(arguments.output, text)
    return Outcome([Code("" if arguments.output else text), Data(lambda: {"text": text})])
