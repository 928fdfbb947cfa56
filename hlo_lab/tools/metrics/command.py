"""The command `metrics`."""

import math
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hlo_lab.legacy.commands import Outcome, source_of


def register(add: Callable[..., ArgumentParser]) -> None:
    parser = add(metrics, reads=False)
    parser.add_argument("file", help="a log or a dump folder; - for standard input")
    parser.add_argument("--dump", type=Path, metavar="FOLDER", help="XLA's dump of the same run")
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="write the dashboard as .html, or the table as .csv"
    )


def metrics(arguments: Namespace) -> Outcome:
    """Read PyTorch/XLA's metrics reports, and say from a dump why a program recompiled."""
    from hlo_lab.tools.metrics import api
    from hlo_lab.tools.metrics.table import rows

    found = api.metrics(source_of(arguments), dump=arguments.dump)
    written = f"\nWrote {found.save(arguments.output)}" if arguments.output else ""

    def data() -> dict[str, Any]:
        return {
            "name": found.name,
            "findings": [asdict(finding) for finding in found.findings],
            "compiles": dict(found.compiles),
            "recompiles": [
                {"name": recompile.name, "where": recompile.where, "reason": recompile.reason}
                for recompile in found.recompiles
            ],
            "rows": [{key: _finite(cell) for key, cell in row.items()} for row in rows(found)],
            "output": arguments.output,
        }

    has_warnings = any(finding.severity != "note" for finding in found.findings)
    return Outcome(repr(found) + written, data, "", has_warnings or bool(found.recompiles))


def _finite(cell: object) -> object:
    return None if isinstance(cell, float) and not math.isfinite(cell) else cell
