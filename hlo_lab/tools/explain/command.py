"""The command `explain`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import Any, cast

from hlo_lab.ir.errors import HloLabError
from hlo_lab.legacy.commands import Outcome, load_module, source_of


def register(add: Callable[..., ArgumentParser]) -> None:
    parser = add(explain, reads=False)
    parser.add_argument(
        "file",
        metavar="subject",
        help="an opcode, a line of HLO, a shape, a sharding or a file; - for standard input",
    )
    parser.add_argument("instruction", nargs="?", help="after a file, the name of one in it")
    parser.add_argument("--shape", help="for a sharding, the shape of the whole array")
    parser.add_argument("--name", help="among several modules, the one with this name")
    parser.add_argument("--index", type=int, help="among several modules, this one, from 0")
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="write .html, with pictures, or .csv"
    )


def explain(arguments: Namespace) -> Outcome:
    """Say in plain words what an opcode, an instruction, a shape or a sharding means."""
    from hlo_lab.tools.explain import api

    subject = arguments.file
    if arguments.instruction:
        subject = load_module(arguments)
    elif arguments.name or arguments.index is not None:
        raise HloLabError("--name and --index choose a module: give a file and an instruction.")
    elif subject == "-":
        subject = cast("bytes", source_of(arguments)).decode(errors="replace")
    found = api.explain(subject, arguments.instruction, shape=arguments.shape)

    def data() -> dict[str, Any]:
        rows = [dict(zip(found._table.columns, row, strict=True)) for row in found._table.rows()]
        return {"name": found.name, "text": repr(found), "rows": rows, "output": arguments.output}

    written = f"\nWrote {found.save(arguments.output)}" if arguments.output else ""
    return Outcome(repr(found) + written, data)
