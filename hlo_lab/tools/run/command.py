"""The commands `run` and `backends`."""

from argparse import Namespace

from hlo_lab.ir.errors import HloLabError
from hlo_lab.report.blocks import Data, Text
from hlo_lab.tools.commands import Add, Outcome, add_values, load_module


def register(add: Add) -> None:
    """Declares the command and its flags."""
    parser = add(run)
    add_values(parser)
    parser.add_argument(
        "--on", default="cpu", help="cpu (the default), gpu, tpu or reference, as for compare"
    )
    parser.add_argument("--save", metavar="FILE", help="write the run, to compare it elsewhere")
    parser.add_argument(
        "--values",
        nargs="*",
        metavar="INSTRUCTION",
        help="with --save, keep these intermediate values too; all if none is named",
    )
    parser.add_argument(
        "--no-check", action="store_true", help="run even what is known to crash or hang XLA"
    )
    add(backends, reads=False)


def run(arguments: Namespace) -> Outcome:
    """Run a module and print its outputs."""
    from hlo_lab.backends.protocol import parse_on
    from hlo_lab.tools.run import api, values

    module = load_module(arguments)
    options = values.run_options(arguments, module.ir)
    if arguments.values is not None and not arguments.save:
        raise HloLabError("--values chooses what to save: add --save FILE.")
    result = api.run(module, on=parse_on(arguments.on), check=not arguments.no_check, **options)
    blocks = list(result._blocks())
    if arguments.save:
        kept = arguments.values is not None and (arguments.values or True)
        path = result.save(arguments.save, values=kept)
        blocks += [Text(f"Wrote {path}"), Data(lambda: {"saved": str(path)})]
    return Outcome(blocks)


def backends(arguments: Namespace) -> Outcome:
    """List the backends that are present."""
    from hlo_lab.tools.run import api

    return Outcome(list(api.backends()._blocks()))
