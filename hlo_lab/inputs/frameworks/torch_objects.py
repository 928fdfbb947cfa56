"""PyTorch's models, functions, lazy tensors and exported programs."""

import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Module

_EXPORTED = ("torch.export", "ExportedProgram")
_CONVERTED = ("torch_xla.stablehlo", "StableHLOGraphModule")
_OTHERS = {"jax", "jaxlib", "flax", "equinox", "tensorflow", "keras"}


def is_torch_object(
    source: object, args: Sequence[Any] | None = None, kwargs: Mapping[str, Any] | None = None
) -> bool:
    """Whether this is for torch_xla to trace. Asking does not import torch.

    A plain function is told by the packages that its code uses, and failing that by its arguments.
    """
    if "torch" not in sys.modules:
        return False
    from hlo_lab.inputs.frameworks import torch_state as state

    if state.is_model(source) or state.is_a(source, *_EXPORTED) or state.is_a(source, *_CONVERTED):
        return True
    if state.package_of(source) in _OTHERS | {"hlo_lab"}:
        return False
    code, given = state.Walk(), state.Walk()
    code.captured(source, "self")
    if not callable(source):
        return bool(code.places)
    given.arguments({"args": args, "kwargs": kwargs})
    uses_torch = bool(code.packages & {"torch", "torch_xla"})
    if uses_torch != bool(code.packages & _OTHERS):
        return uses_torch
    return "torch" in given.packages


def read_torch_object(
    source: object, args: Sequence[Any] | None, kwargs: Mapping[str, Any] | None
) -> Module:
    """Traces a program, or takes the graph of lazy tensors. The module keeps its inputs."""
    from hlo_lab.inputs.frameworks import torch_state as state
    from hlo_lab.inputs.frameworks.torch_runtime import import_torch_xla

    import_torch_xla()
    from hlo_lab.inputs.frameworks import torch_lowering

    if state.is_a(source, *_CONVERTED):
        return _read_converted(source, args, kwargs)
    if callable(source) or state.is_a(source, *_EXPORTED):
        return torch_lowering.read_program(source, args, kwargs)
    if args or kwargs:
        raise HloLabError("Lazy tensors have their inputs already, and take no args= or kwargs=.")
    return torch_lowering.read_tensors(source)


def _read_converted(
    source: Any, args: Sequence[Any] | None, kwargs: Mapping[str, Any] | None
) -> Module:
    """What `exported_program_to_stablehlo` returns is read as the folder that it saves."""
    from hlo_lab.inputs.dumps.folders import of_folder

    with tempfile.TemporaryDirectory() as folder:
        source.save(folder)
        module = of_folder(Path(folder)).candidates[0].module
    if module.binding is None or (args is None and kwargs is None):
        return module
    return replace(module, inputs=module.binding.inputs(args or (), kwargs or {}))
