"""Converts to and from XLA's other formats. A worker does it, since bad input can crash jaxlib."""

import json
from dataclasses import replace

from hlo_lab.analysis.verifier import verify
from hlo_lab.backends.xla import failures, headers, pool
from hlo_lab.backends.xla.failures import detail_of, explain
from hlo_lab.ir.cloning import legal_name
from hlo_lab.ir.deadlines import Deadline
from hlo_lab.ir.diagnostics import errors, report
from hlo_lab.ir.errors import BackendError, HloLabError
from hlo_lab.ir.module import Module
from hlo_lab.ir.wording import listing
from hlo_lab.syntax.printer import to_text
from hlo_lab.transforms import portable
from hlo_lab.transforms.despecializer.pipeline import for_stablehlo
from hlo_lab.transforms.devices import mesh_groups
from hlo_lab.transforms.driver import rewrite
from hlo_lab.transforms.upgrade import upgrade

_SECONDS = 60
_BYTES_PER_SECOND = 2**20

# These crash or hang XLA's reader. Any other fault may be what the export is meant to show.
_FATAL = (
    "structure.",
    *("shape.element-type", "shape.size", "shape.layout", "shape.reshape", "shape.concatenate"),
    *("shape.tuple", "shape.get-tuple-element", "shape.call", "shape.while", "shape.conditional"),
)


def text_of_proto(data: bytes) -> str:
    """The HLO text of a serialised `HloModuleProto`."""
    return _imported("from_proto", data)


def text_of_stablehlo(code: bytes) -> str:
    """The HLO text of StableHLO text or bytecode."""
    return _imported("from_stablehlo", code)


def to_proto(module: Module) -> bytes:
    """A serialised `HloModuleProto` as XLA writes it, which leaves out a part of the header."""
    current = rewrite(_current(module), [portable.total_order]).module
    return _exported("to_proto", module, current)


def to_stablehlo(module: Module) -> str:
    """A module as StableHLO text, with the header's fields as its attributes."""
    adapted = rewrite(for_stablehlo(_current(module)), [*portable.RULES, mesh_groups]).module
    packed = headers.pack(adapted, headers.NOT_IN_STABLEHLO)
    header = json.dumps(headers.stablehlo_header(adapted))
    return _exported("to_stablehlo", module, packed, f"{header}\n").decode()


def _transform(method: str, data: str | bytes) -> bytes:
    seconds = _SECONDS + len(data) // _BYTES_PER_SECOND
    return pool.worker("cpu").transform(method, data, Deadline(None), seconds)


def _imported(method: str, data: bytes) -> str:
    try:
        return _transform(method, data).decode(errors="replace")
    except BackendError as failure:
        what = str(failure).partition(": ")[0]
        doing = "while starting" if failure.stage == "start" else "on it"
        raise BackendError(f"XLA {what} {doing}: {detail_of(failure)}", **vars(failure)) from None


def _current(module: Module) -> Module:
    """Upgrades a module. Refuses what XLA would fill in with made-up values, or crash on."""
    upgraded = upgrade(module).module
    fatal = (error for error in verify(upgraded).errors if error.code.startswith(_FATAL))
    if faults := errors(module.findings) or list(fatal):
        raise HloLabError(f"{module.name} cannot be exported.\n{report(faults)}")
    if elided := [module.label(owner, x.name) for owner, x in module.walk() if x.is_elided]:
        raise HloLabError(
            f"{module.name} cannot be exported: the data of {listing(elided)} was left out when "
            "it was printed. Dump it again with --xla_dump_large_constants, or as a proto."
        )
    return replace(upgraded, name=legal_name(module.name))


def _exported(method: str, original: Module, module: Module, before: str = "") -> bytes:
    text = to_text(module)
    try:
        return _transform(method, before + text)
    except BackendError as failure:
        culprit = failures.named_in(detail_of(failure), original, text)
        raise explain(failure, original, "cpu", culprit) from None
