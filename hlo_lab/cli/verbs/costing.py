"""The command `cost`."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import Any

from hlo_lab.cli.commands import Outcome, load_module
from hlo_lab.ir.errors import HloLabError


def register(add: Callable[..., ArgumentParser]) -> None:
    parser = add(cost)
    parser.add_argument(
        "--trips", action="append", default=[], metavar="WHILE=N", help="a loop's trip count"
    )
    parser.add_argument("--by", metavar="KEY", help="sum by opcode, scope, source or computation")
    parser.add_argument("-o", "--output", metavar="FILE", help="write it as .html or .csv")


def cost(arguments: Namespace) -> Outcome:
    """Count FLOPs and bytes, without compiling."""
    from hlo_lab.api import costing

    found = costing.cost(load_module(arguments), trips=dict(map(_trips, arguments.trips)))
    groups = found.by(arguments.by).reset_index() if arguments.by else None
    lines = [repr(found)]
    if groups is not None:
        lines.append(groups.to_string(index=False, float_format="{:,.0f}".format))
    if arguments.output:
        lines.append(f"Wrote {found.save(arguments.output)}")

    def data() -> dict[str, Any]:
        rows = found.to_frame() if groups is None else groups
        figures = {
            x: getattr(found, x) for x in ("name", "flops", "transcendentals", "bytes_accessed")
        }
        doubts = {"trips": dict(found.trips), "unknown": dict(found.unknown)}
        return {**figures, **doubts, "rows": json.loads(rows.to_json(orient="records"))}

    return Outcome("\n".join(lines), data)


def _trips(text: str) -> tuple[str, int]:
    name, _, number = text.rpartition("=")
    if not name or not number.isdecimal() or number[18:]:
        raise HloLabError(f"--trips takes a name and a number, such as while.3=100, not {text!r}.")
    return name, int(number)
