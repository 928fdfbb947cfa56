"""The command `trace`."""

from argparse import Namespace
from typing import Any

from hlo_lab.ir.errors import HloLabError
from hlo_lab.report.blocks import Code, Data, Text
from hlo_lab.tools.commands import Add, Outcome, add_values, load_module


def register(add: Add) -> None:
    """Declares the command and its flags."""
    parser = add(trace)
    add_values(parser)
    parser.add_argument("--padding", default="0", help="what padding holds: a number, or random")
    parser.add_argument(
        "--show", action="append", default=[], metavar="INSTRUCTION", help="print its values too"
    )
    parser.add_argument("-o", "--output", metavar="FILE", help="write the report as one .html file")


def trace(arguments: Namespace) -> Outcome:
    """Interpret a module, and report NaNs, out-of-bounds indices and padding that is read."""
    from hlo_lab.tools.run.values import json_value, run_options
    from hlo_lab.tools.trace import api
    from hlo_lab.tools.trace.result import history_text

    module, shown = load_module(arguments), arguments.show
    for name in shown:
        module.ir.find(name)
    try:
        padding: Any = "random" if arguments.padding == "random" else float(arguments.padding)
    except ValueError:
        raise HloLabError(
            f"--padding takes a number or random, not {arguments.padding!r}."
        ) from None
    result = api.trace(module, padding=padding, **run_options(arguments, module.ir))
    blocks = [
        *result._blocks(),
        *(Code(history_text(result, name), apart=True) for name in shown),
        Data(lambda: {"values": {name: json_value(result.history(name)) for name in shown}}),
    ]
    if arguments.output:
        blocks.append(Text(f"Wrote {result.save(arguments.output)}", apart=True))
    return Outcome(blocks, any(finding.severity != "note" for finding in result.findings))
