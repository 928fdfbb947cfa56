"""The command `check`."""

from argparse import Namespace

from hlo_lab.tools.commands import Add, Outcome, load_module, reported


def register(add: Add) -> None:
    """Declares the command and its flags."""
    parser = add(check)
    parser.add_argument("-o", "--output", metavar="FILE", help="write the report as one .html file")
    parser.add_argument("--strict", action="store_true", help="exit with 1 on a warning too")


def check(arguments: Namespace) -> Outcome:
    """List all that is wrong or doubtful in a module."""
    from hlo_lab.tools.check import api

    findings = api.check(load_module(arguments))
    failing = ("error", "warning") if arguments.strict else ("error",)
    return reported(findings, arguments, has_findings=any(x.severity in failing for x in findings))
