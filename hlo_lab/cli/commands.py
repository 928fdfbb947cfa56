"""What each command does. Each docstring is its line in `--help`."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import hlo_lab as hl
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.findings import errors, report
from hlo_lab.ir.module import Module
from hlo_lab.ir.wording import shorten
from hlo_lab.sources.files import MAX_BYTES
from hlo_lab.views import triage
from hlo_lab.views.files import write_text
from hlo_lab.views.triage import module_counts


class Outcome(NamedTuple):
    text: str
    data: Callable[[], dict[str, Any]]
    """Called only for `--json`."""
    remarks: str = ""
    """For standard error."""
    has_findings: bool = False


def show(arguments: Namespace) -> Outcome:
    """Summarise a module, and with -o draw it."""
    module = load_module(arguments)
    entry = module.entry
    lines = [f"{module.name}: {module_counts(module)}"]
    lines += [f"  parameter {p.literal}: {p.name} = {p.shape}" for p in entry.parameters]
    lines.append(f"  result: {entry.root_name} = {shorten(str(entry.root.shape), 400)}")
    if module.findings:
        lines.append(report(module.findings))
    if arguments.output:
        around, owner = arguments.around, arguments.computation
        focus = f"around {around}" if around else owner and module.computations[owner].name
        drawn = hl.explore(module, focus=focus, selected=around, static=True)
        lines.append(f"Wrote {drawn.save(arguments.output)}")
    elif arguments.around or arguments.computation:
        raise HloLabError("--around and --computation choose what to draw: add -o graph.html.")
    data = {
        "name": module.name,
        "computations": len(module.definitions),
        "instructions": len(module.instructions),
        "parameters": [{"name": p.name, "shape": str(p.shape)} for p in entry.parameters],
        "result": str(entry.root.shape),
        "findings": [asdict(finding) for finding in module.findings],
        "output": arguments.output,
    }
    return Outcome("\n".join(lines), lambda: data, "", bool(errors(module.findings)))


def scan(arguments: Namespace) -> Outcome:
    """Say what a log, a file or a folder holds, and what went wrong."""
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


def check(arguments: Namespace) -> Outcome:
    """List all that is wrong or doubtful in a module."""
    found = hl.check(load_module(arguments))
    failing = ("error", "warning") if arguments.strict else ("error",)
    data = {
        "name": found.name,
        "findings": [asdict(each) for each in found],
        "sizes": [asdict(each) for each in found.sizes],
    }
    text = repr(found) + (f"\nWrote {found.save(arguments.output)}" if arguments.output else "")
    return Outcome(text, lambda: data, "", any(each.severity in failing for each in found))


def extract(arguments: Namespace) -> Outcome:
    """Print a runnable module that ends at one instruction."""
    text = hl.extract(load_module(arguments), arguments.instruction).to_text()
    if arguments.output:
        write_text(arguments.output, text)
    return Outcome("" if arguments.output else text, lambda: {"text": text})


def run(arguments: Namespace) -> Outcome:
    """Run a module and print its outputs."""
    from hlo_lab.cli import values

    module = load_module(arguments)
    options = values.run_options(arguments, module)
    if arguments.values is not None and not arguments.save:
        raise HloLabError("--values chooses what to save: add --save FILE.")
    on = values.backend_named(arguments.on)
    result = hl.run(module, on=on, check=not arguments.no_check, **options)
    text, saved = repr(result), {}
    if arguments.save:
        kept = arguments.values is not None and (arguments.values or True)
        saved = {"saved": str(result.save(arguments.save, values=kept))}
        text += f"\nWrote {saved['saved']}"
    return Outcome(text, lambda: values.run_as_json(result) | saved)


def trace(arguments: Namespace) -> Outcome:
    """Interpret a module, and report NaNs, stray indices and padding that is read."""
    from hlo_lab.cli import values
    from hlo_lab.views.traces import history_text

    module = load_module(arguments)
    for name in arguments.show:
        module.find(name)
    padding = values.read_padding(arguments.padding)
    result = hl.trace(module, padding=padding, **values.run_options(arguments, module))
    blocks = [repr(result), *(history_text(result, name) for name in arguments.show)]
    if arguments.output:
        blocks.append(f"Wrote {result.save(arguments.output)}")
    has_findings = any(each.severity != "note" for each in result.findings)
    text = "\n\n".join(blocks)
    return Outcome(text, lambda: values.trace_as_json(result, arguments.show), "", has_findings)


def upgrade(arguments: Namespace) -> Outcome:
    """Print a module as today's HLO, with the changes on standard error."""
    module = load_module(arguments)
    result = hl.upgrade(module)
    text = result.module.to_text()
    faults = [finding for finding in module.findings if finding.severity != "note"]
    if arguments.output:
        write_text(arguments.output, text)
    data = {
        "text": text,
        "changes": [asdict(change) for change in result.changes],
        "findings": [asdict(finding) for finding in module.findings],
    }
    remarks = f"{report(faults)}\n{result!r}".strip()
    return Outcome("" if arguments.output else text, lambda: data, remarks, bool(errors(faults)))


def backends(arguments: Namespace) -> Outcome:
    """List the backends that are present."""
    present = hl.backends()
    return Outcome(repr(present), lambda: dict(present))


def load_module(arguments: Namespace) -> Module:
    return hl.load(source_of(arguments), name=arguments.name, index=arguments.index)


def source_of(arguments: Namespace) -> bytes | Path:
    return sys.stdin.buffer.read(MAX_BYTES + 1) if arguments.file == "-" else Path(arguments.file)


def add_values(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--inputs", help="a JSON list, a .json file or an .npz file; generated if left out"
    )
    parser.add_argument("--seed", type=int, default=0, help="for generated values")
    parser.add_argument("--timeout", type=float, metavar="SECONDS", help="600 by default")
    parser.add_argument(
        "--constants", help="for elided constants: random, a JSON object, or a .json or .npz file"
    )
