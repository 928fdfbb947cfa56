"""The command `profile`."""

from __future__ import annotations

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import hlo_lab as hl
from hlo_lab.ir.errors import HloLabError
from hlo_lab.legacy.commands import Outcome, add_values, source_of

if TYPE_CHECKING:
    from hlo_lab.tools.profile.result import Profile

_FOR_MODULES = ("name", "index", "inputs", "timeout", "constants", "on", "warmup", "repeats")
_MOST_GROUPS = 30


def register(add: Callable[..., ArgumentParser]) -> None:
    parser = add(profile)
    add_values(parser)
    parser.add_argument(
        "--on", metavar="BACKEND", help="cpu (the default), gpu or tpu, with any settings after it"
    )
    parser.add_argument("--warmup", type=int, metavar="N", help="runs before profiling; 2")
    parser.add_argument("--repeats", type=int, metavar="N", help="runs that are profiled; 10")
    parser.add_argument("--run", help="among the runs in a log folder, this one and not the last")
    parser.add_argument("--by", metavar="KEY", help="sum by opcode, scope, source or kernel")
    parser.add_argument(
        "--against", metavar="PROFILE", help="say what changed since this earlier profile"
    )
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="write .html, .csv, or for Perfetto .json(.gz)"
    )


def profile(arguments: Namespace) -> Outcome:
    """Time each op of a module, or read an .xplane.pb, a Chrome trace or a log folder."""
    if arguments.against and arguments.by:
        raise HloLabError("--against compares op by op, so it cannot go with --by.")
    earlier = hl.load_profile(arguments.against) if arguments.against else None
    found = _taken(arguments)
    shown = earlier.compare(found) if earlier else found
    groups = found.by(arguments.by).reset_index() if arguments.by else None
    lines = [repr(shown)]
    if groups is not None:
        table = groups[[arguments.by, "count", "self_seconds", "share"]]
        formats = {"self_seconds": "{:.6f}".format, "share": "{:.1%}".format}
        text = table.head(_MOST_GROUPS).to_string(index=False, formatters=formats, na_rep="unknown")
        lines.append(text)
        if len(groups) > _MOST_GROUPS:
            lines.append(f"… and {len(groups) - _MOST_GROUPS:,} more, which --json has")
    if arguments.output:
        lines.append(f"Wrote {shown.save(arguments.output)}")

    def data() -> dict[str, Any]:
        rows = shown.to_frame() if groups is None else groups
        return {
            "name": found.name,
            "phases": dict(found.phases),
            "peaks": found.peaks and asdict(found.peaks),
            "notes": shown.notes,
            "rows": json.loads(rows.to_json(orient="records", double_precision=15)),
            "output": arguments.output,
        }

    return Outcome("\n".join(lines), data)


def _taken(arguments: Namespace) -> Profile:
    from hlo_lab.tools.profile.files import is_profile
    from hlo_lab.tools.run import values

    source = source_of(arguments)
    given = {key: x for key in _FOR_MODULES if (x := vars(arguments)[key]) is not None}
    if is_profile(source):
        if given:
            raise HloLabError(f"--{next(iter(given))} is for running a module; this is a profile.")
        return hl.load_profile(source, run=arguments.run)
    if arguments.run is not None:
        raise HloLabError("--run chooses among the profiles in a log folder, and none is here.")
    module = hl.load(source, name=arguments.name, index=arguments.index).ir
    plan = {key: given[key] for key in ("warmup", "repeats") if key in given}
    on = values.backend_named(arguments.on or "cpu")
    return hl.profile(module, on=on, **plan, **values.run_options(arguments, module))
