"""The command `show`."""

from argparse import Namespace

from hlo_lab.ir.diagnostics import errors
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.wording import shorten
from hlo_lab.report.blocks import Block, Code, Data, FindingList, Heading, Text
from hlo_lab.tools.commands import Add, Outcome, load_module


def register(add: Add) -> None:
    """Declares the command and its flags."""
    parser = add(show)
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="draw to a .html, .svg, .png or .dot file"
    )
    parser.add_argument(
        "--source-root", metavar="FOLDER", help="put its Python functions, from here, in the .html"
    )
    part = parser.add_mutually_exclusive_group()
    part.add_argument("--around", metavar="INSTRUCTION", help="draw only its neighbourhood")
    part.add_argument("--computation", metavar="NAME", help="start on this and not on the entry")


def show(arguments: Namespace) -> Outcome:
    """Summarise a module, and with -o draw it."""
    handle = load_module(arguments)
    module, entry = handle.ir, handle.ir.entry
    parameters = list(zip(entry.parameters, module.input_paths, strict=True))
    lines = [
        f"parameter {x.literal}: {x.name} = {x.shape}" + (f", {path}" if path else "")
        for x, path in parameters
    ]
    lines.append(f"result: {entry.root_name} = {shorten(str(entry.root.shape), 400)}")
    fields = {
        "name": module.name,
        "computations": len(module.definitions),
        "instructions": len(module.instructions),
        "parameters": [{"name": x.name, "shape": str(x.shape), "path": p} for x, p in parameters],
        "result": str(entry.root.shape),
        "output": arguments.output,
    }
    blocks: list[Block] = [
        Heading(f"{module.name}: {module.counts}"),
        Code("\n".join(lines), indent=2),
        Data(lambda: fields),
        FindingList(module.findings, most=10, key="findings"),
    ]
    if arguments.output:
        from hlo_lab.tools.graph.api import explore

        around, owner = arguments.around, arguments.computation
        focus = f"around {around}" if around else owner and module.computations[owner].name
        root = arguments.source_root
        drawn = explore(handle, focus=focus, selected=around, static=True, source_root=root)
        blocks.append(Text(f"Wrote {drawn.save(arguments.output)}"))
    elif arguments.around or arguments.computation:
        raise HloLabError("--around and --computation choose what to draw: add -o graph.html.")
    elif arguments.source_root:
        raise HloLabError("--source-root is for the source pane: add -o graph.html.")
    return Outcome(blocks, bool(errors(module.findings)))
