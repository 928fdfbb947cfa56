"""`metrics`."""

from __future__ import annotations

from typing import cast, overload

from hlo_lab.inputs.contents import Contents, of_document
from hlo_lab.inputs.frameworks.jax_objects import is_jax_object
from hlo_lab.ir.diagnostics import Document
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Module
from hlo_lab.tools.load.api import Loadable, open_source
from hlo_lab.tools.metrics.recorder import Recorder
from hlo_lab.tools.metrics.result import Metrics, read_metrics


@overload
def metrics() -> Recorder: ...
@overload
def metrics(source: Loadable, *, dump: Loadable | None = None) -> Metrics: ...
@overload
def metrics(*, dump: Loadable) -> Metrics: ...
def metrics(source: Loadable | None = None, *, dump: Loadable | None = None) -> Metrics | Recorder:
    """Reads PyTorch/XLA's metrics reports, or with no source records JAX and hlo-lab live.

    The result has `.findings`, `.compiles`, `.recompiles`, `.to_frame()` and `.save(path)`. A
    recorder also has `.step()` and `.stop()`, and stops at the end of a `with` block.

    Args:
        source: A log, its text, or a folder with logs, XLA's dump or both.
        dump: The folder that XLA dumped to in the same run. Its modules say why it recompiled.
    """
    if source is None:
        return Recorder() if dump is None else read_metrics(_contents(dump), None)
    return read_metrics(_contents(source), None if dump is None else _contents(dump))


def _contents(source: Loadable) -> Contents:
    if isinstance(source, Module) or is_jax_object(source):
        raise HloLabError(
            "Expected a log or a dump folder, but got one program. To count its compiles, call it "
            "within `with hl.metrics() as recorder:`."
        )
    # What `metrics_report()` returns before anything has run, which is no path.
    is_empty = isinstance(source, str) and not source
    opened = open_source(b"" if is_empty else source, None)
    return opened if isinstance(opened, Contents) else of_document(cast("Document", opened))
