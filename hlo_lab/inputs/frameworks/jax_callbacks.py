"""Finds the Python functions that a JAX program calls back."""

from dataclasses import replace

from hlo_lab.ir.module import Module


def with_callbacks(module: Module, stage: object) -> Module:
    """The module with the callbacks of `stage`, the `Lowered` or `Compiled` that it is the HLO of."""
    arguments = getattr(getattr(stage, "_lowering", None), "compile_args", {})
    return replace(module, callbacks=tuple(arguments.get("host_callbacks", ())))
