"""The old text forms."""

from hlo_lab.ir.wording import count
from hlo_lab.report.arrays import output_lines


def summary(result):
    match type(result).__name__:
        case "Run":
            return _run(result)
        case "Backends":
            return "\n".join(f"{name}: {hardware}" for name, hardware in result.items())
        case "Dump":
            from hlo_lab.tools.scan.report import dump_text

            return dump_text(result)
        case "Incident":
            from hlo_lab.tools.scan.report import incident_text

            return incident_text(result)
        case "Trace":
            from hlo_lab.tools.trace.report import trace_text

            return trace_text(result)
    return str(result._upward("views").text(result))


def run_title(run) -> str:
    which = " of device 0; .per_device has all" if run.per_device[1:] else ""
    return f"{run.module_name} on {run.backend}: {count(len(run.outputs), 'output')}{which}"


def _run(run) -> str:
    lines = [run_title(run), *output_lines(run.shapes, run.outputs)]
    return "\n".join([*lines, *(f"  note: {note}" for note in run.notes)])
