"""The flags that choose backends and tolerances."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any, cast

from hlo_lab.legacy import commands

if TYPE_CHECKING:
    from hlo_lab.tools.compare.result import Comparison


def add_sides(parser: ArgumentParser) -> None:
    commands.add_values(parser)
    parser.add_argument(
        "--on",
        action="append",
        metavar="BACKEND",
        help="once for each: reference, cpu, gpu, tpu or a saved run. Settings may follow a "
        "platform: 'cpu disable_passes=fusion,algsimp python=PATH devices=2 xla_flag=VALUE'. "
        "The default is reference and cpu, and one alone is compared with reference",
    )
    parser.add_argument(
        "--rtol", type=float, help="relative tolerance; by element type if left out"
    )
    parser.add_argument(
        "--atol", type=float, help="absolute tolerance; by element type if left out"
    )
    parser.add_argument(
        "--no-check", action="store_true", help="run even what is known to crash or hang XLA"
    )


def comparison_of(arguments: Namespace) -> Comparison:
    """The file is a module, or a saved run."""
    from hlo_lab.backends.saved_runs import is_saved_run, read_run
    from hlo_lab.tools.compare.api import compare
    from hlo_lab.tools.run import values

    saved = read_run(arguments.file) if is_saved_run(arguments.file) else None
    module = saved.ir_module if saved and saved.ir_module else commands.load_module(arguments)
    options = sides_of(arguments, is_saved=bool(saved)) | values.run_options(arguments, module)
    return cast("Comparison", compare(saved or module, **options))


def sides_of(arguments: Namespace, is_saved: bool = False) -> dict[str, Any]:
    from hlo_lab.tools.run.values import backend_named

    on = [backend_named(each) for each in arguments.on or ["cpu"]]
    return {
        "on": on if on[1:] or is_saved else ["reference", *on],
        "rtol": arguments.rtol,
        "atol": arguments.atol,
        "check": not arguments.no_check,
    }
