"""The command `scan`."""

from argparse import Namespace
from dataclasses import asdict
from typing import Any

import hlo_lab as hl
from hlo_lab.ir.diagnostics import errors
from hlo_lab.legacy.commands import Outcome
from hlo_lab.tools.commands import Add, source_of


def register(add: Add) -> None:
    """Declares the command and its flags."""
    parser = add(scan, reads=False)
    parser.add_argument("file", help="a log, a file or a dump folder; - for standard input")
    parser.add_argument("-o", "--output", metavar="FILE", help="write the report as one .html file")


def scan(arguments: Namespace) -> Outcome:
    """Say what a log, a file or a folder holds, and what went wrong."""
    from hlo_lab.tools.scan import report as triage

    dump = hl.scan(source_of(arguments))
    rows = triage.listed(dump)
    findings = triage.findings(dump, rows)
    text = (
        f"{triage.title(dump)}\nWrote {dump.save(arguments.output)}"
        if arguments.output
        else repr(dump)
    )

    def data() -> dict[str, Any]:
        modules = triage.module_rows(dump)
        return {
            "incidents": [
                vars(each)
                | {
                    "source": each.source and str(each.source),
                    "module": each.module and each.module.name,
                }
                for each in dump.incidents
            ],
            "modules": [dict(zip(triage.MODULE_COLUMNS, row, strict=True)) for row in modules],
            "metrics": [asdict(each) for each in dump.metrics],
            "findings": [asdict(finding) for finding in findings],
            "output": arguments.output,
        }

    has_findings = dump.incidents or errors(findings) or any(row.fault for row in rows)
    return Outcome(text, data, "", bool(has_findings))
