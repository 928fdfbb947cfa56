"""The command `passes`."""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING

from hlo_lab.ir.errors import HloLabError
from hlo_lab.tools.commands import Add, Outcome, reported, source_of
from hlo_lab.tools.diff.command import reported_in_full

if TYPE_CHECKING:
    from hlo_lab.tools.passes.result import Passes, Snapshot


def register(add: Add) -> None:
    """Declares the command and its flags."""
    parser = add(passes)
    parser.add_argument(
        "--on", metavar="BACKEND", help="cpu (the default), gpu or tpu, with any settings after it"
    )
    parser.add_argument("--show", metavar="PASS", help="the diff of one pass, by name or by index")
    parser.add_argument("--timeout", type=float, default=600, metavar="SECONDS")
    parser.add_argument("--constants", choices=["random"], help="invent elided constants")
    parser.add_argument("-o", "--output", metavar="FILE", help="write it as one .html file")


def passes(arguments: Namespace) -> Outcome:
    """List what each compiler pass changed, from a compile or a dump folder."""
    from hlo_lab.backends.protocol import parse_on
    from hlo_lab.tools.passes import api

    options = {key: vars(arguments)[key] for key in ("name", "index", "timeout", "constants")}
    on = parse_on(arguments.on) if arguments.on else None
    found = api.passes(source_of(arguments), on=on, **options)
    if arguments.show:
        return reported_in_full(_snapshot(found, arguments.show).diff, arguments)
    return reported(found, arguments)


def _snapshot(found: Passes, key: str) -> Snapshot:
    if not key.isdecimal():
        return found[key]
    if int(key[:20]) >= len(found):
        raise HloLabError(f"--show {key}, but the last snapshot is {len(found) - 1}.")
    return found[int(key)]
