"""The command `upgrade`."""

from argparse import Namespace

from hlo_lab.ir.diagnostics import errors, report
from hlo_lab.ir.saving import write_text
from hlo_lab.report.blocks import Code, Data
from hlo_lab.report.text import to_json
from hlo_lab.tools.commands import Add, Outcome, load_module


def register(add: Add) -> None:
    """Declares the command and its flags."""
    parser = add(upgrade)
    parser.add_argument("-o", "--output", metavar="FILE", help="write the HLO here")


def upgrade(arguments: Namespace) -> Outcome:
    """Print a module as today's HLO, with the changes on standard error."""
    from hlo_lab.tools.upgrade import api

    module = load_module(arguments)
    result = api.upgrade(module)
    text = result.module.to_text()
    if arguments.output:
        write_text(arguments.output, text)
    faults = [finding for finding in module.findings if finding.severity != "note"]
    data = Data(lambda: to_json(result._blocks()) | {"findings": module.findings})
    remarks = f"{report(faults)}\n{result!r}".strip()
    return Outcome([Code("" if arguments.output else text), data], bool(errors(faults)), remarks)
