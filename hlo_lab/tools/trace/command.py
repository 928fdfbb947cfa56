"""The command `trace`."""

from argparse import Namespace

import hlo_lab as hl
from hlo_lab.legacy.commands import Outcome
from hlo_lab.tools.commands import Add, add_values, load_module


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
    """Interpret a module, and report NaNs, stray indices and padding that is read."""
    from hlo_lab.tools.run import values
    from hlo_lab.tools.trace.report import history_text

    module = load_module(arguments)
    for name in arguments.show:
        module.ir.find(name)
    padding = values.read_padding(arguments.padding)
    result = hl.trace(module, padding=padding, **values.run_options(arguments, module.ir))
    blocks = [repr(result), *(history_text(result, name) for name in arguments.show)]
    if arguments.output:
        blocks.append(f"Wrote {result.save(arguments.output)}")
    has_findings = any(each.severity != "note" for each in result.findings)
    text = "\n\n".join(blocks)
    return Outcome(text, lambda: values.trace_as_json(result, arguments.show), "", has_findings)
