"""Gets XLA's figures for a module by compiling it, and for what JAX has compiled."""

from dataclasses import replace
from importlib import metadata
from typing import Any

from hlo_lab.backends.arguments import Constants
from hlo_lab.backends.xla.settings import Xla
from hlo_lab.backends.xla.versions import describe
from hlo_lab.inputs.dumps.dumping import dumped
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Module
from hlo_lab.ir.wording import count
from hlo_lab.tools.memory import accounts, dumps, lifetimes
from hlo_lab.tools.memory.assignment_proto import read_proto
from hlo_lab.tools.memory.model import ARGUMENT, OUTPUT, TEMPORARY, XLA
from hlo_lab.tools.memory.result import Memory


def of_compile(module: Module, xla: Xla, timeout: float | None) -> Memory:
    # No size depends on the data that a dump left out.
    constants: Constants = "random" if any(instruction.is_elided for instruction in module.instructions) else None
    with dumped(module, xla, timeout=timeout, constants=constants) as dump:
        stems = [
            stem for stem in dumps.stems_in(dump.folder) if stem.name.startswith(dump.compile.prefix + ".")
        ]
        if not stems:
            raise HloLabError(
                f"XLA compiled {module.name} on {xla.platform}, but dumped no buffer assignment. "
                "Use estimate=True."
            )
        basis = f"XLA's compile for {xla.platform}"
        result = dumps.of_stem(stems[-1], basis, module, describe(xla)["jaxlib"])
    notes = list(dump.notes)
    if constants:
        notes.append("The entry's constants that have no data count as arguments.")
    if given := lifetimes.donated(module):
        notes.append(
            f"The module donates {count(len(given), 'argument')}, which this compile does not: "
            "their outputs count as well. JAX's Lowered and Compiled objects keep the donation."
        )
    return replace(result, notes=(*notes, *result.notes))


def of_compiled(compiled: Any, module: Module) -> Memory:
    """`module` is the optimised one that `compiled` holds."""
    stats = compiled.memory_analysis()
    data = getattr(stats, "serialized_buffer_assignment_proto", b"")
    proto = compiled.runtime_executable().hlo_modules()[0].as_serialized_hlo_module_proto()
    if found := read_proto(data, proto):
        jaxlib = metadata.version("jaxlib")
        return accounts.of_assignment(found, module.name, "JAX's compile", module, jaxlib=jaxlib)
    result = accounts.of_estimate(module, "This backend does not give its buffer assignment.")
    if stats is None:
        return result
    totals = {
        ARGUMENT: stats.argument_size_in_bytes,
        OUTPUT: stats.output_size_in_bytes - stats.alias_size_in_bytes,
        TEMPORARY: stats.temp_size_in_bytes,
    }
    return replace(
        result,
        total_bytes=sum(totals.values()),
        totals=totals,
        origins={**result.origins, "total_bytes": XLA, "totals": XLA},
        _basis="JAX's compile",
    )
