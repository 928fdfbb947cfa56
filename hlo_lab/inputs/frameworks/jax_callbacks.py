"""Finds the Python functions that a JAX program calls back."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import starmap
from types import CellType, FunctionType, SimpleNamespace
from typing import Any

import jax
import numpy as np

from hlo_lab.backends.callbacks import Callback, sites_of
from hlo_lab.backends.xla.worker import pjrt
from hlo_lab.ir.module import Module
from hlo_lab.ops.custom_calls.callbacks import PythonCallback
from hlo_lab.ops.numerics import converted_to
from hlo_lab.values.dtypes import Array, dtype_of

_WIDE_TYPES = ("f64", "s64", "u64", "c128")
_ALIAS = re.compile(r"\{(\d*)\}: \((\d+),")
_LOGGERS = ("jax._src.callback", "jax._src.debugging")


def with_callbacks(module: Module, stage: object) -> Module:
    """The module with the callbacks of `stage`, the `Lowered` or `Compiled` that it came from."""
    if not (functions := _host_callbacks(stage)):
        return module
    if not (sites := {site.op.index: site for site in sites_of(module)}):
        return module
    has_ordered_result = any(op.is_ordered and op.results for _, _, op in sites.values())
    has_x64 = bool(jax.config.jax_enable_x64)  # type: ignore[attr-defined]

    def callback(index: int, function: Callable[..., Any]) -> Callback:
        if index not in sites:  # The compiler removed it, and the others keep their indices.
            return Callback(function)
        op = sites[index].op
        # All ordered `io_callback`s share one token. Ordered prints have another.
        is_io = op.is_ordered and "io_callback" in op.attributes.get("metadata", "")
        call = partial(_call, function, op, has_x64)
        return Callback(call, is_io and has_ordered_result, origin=_users_function(function))

    return replace(module, callbacks=tuple(starmap(callback, enumerate(functions))))


def _host_callbacks(stage: object) -> Sequence[Callable[..., Any]]:
    if arguments := getattr(getattr(stage, "_lowering", None), "compile_args", None):
        return list(arguments.get("host_callbacks", ()))
    unloaded = getattr(getattr(stage, "_executable", None), "_unloaded_executable", None)
    return list(getattr(unloaded, "host_callbacks", ()))


def _users_function(wrapper: object, depth: int = 4) -> object:
    """The function that the user gave to JAX, which wraps it in several closures. Else None."""
    if type(wrapper).__name__ == "_FlatCallback":
        return getattr(wrapper, "callback_func", None)
    if not (depth and isinstance(wrapper, FunctionType)):
        return None
    inner = (cell.cell_contents for cell in wrapper.__closure__ or () if cell != CellType())
    found = (_users_function(value, depth - 1) for value in inner)
    return next((function for function in found if function is not None), None)


def _call(
    function: Callable[..., Any], op: PythonCallback, has_x64: bool, *arrays: Array
) -> tuple[Any, ...]:
    """Calls a function as JAX's own runtime would have, when the program was traced."""
    # A comparison runs the module at other precisions too.
    pairs = zip(arrays, op.arguments, strict=True)
    given = [converted_to(array, shape.element_type) for array, shape in pairs]
    is_wide = any(leaf.element_type in _WIDE_TYPES for leaf in (*op.arguments, *op.results))
    with jax.enable_x64(has_x64 or is_wide), _unlogged():
        if "buffer" in op.custom_call_target:
            return _filled(function, op, given)
        tokens = [None] * (len(op.operands) - len(given))
        return tuple(function(*tokens, *given)[len(tokens) :])


def _filled(
    function: Callable[..., Any], op: PythonCallback, given: list[Array]
) -> tuple[Any, ...]:
    """A `buffer_callback` writes its results into arrays that it is given."""
    results = [np.zeros(leaf.dimensions, dtype_of(leaf.element_type)) for leaf in op.results]
    for result, operand in _ALIAS.findall(op.attributes.get("output_to_operand_aliasing", "")):
        results[int(result or 0)] = given[int(operand)].copy()
    stage = pjrt.probe("ExecutionStage", "jax.experimental.buffer_callback").EXECUTE
    function(SimpleNamespace(stage=stage), *given, *results)
    return tuple(results)


@contextmanager
def _unlogged() -> Iterator[None]:
    """JAX logs the traceback of a callback that raises. Our error has it as its cause."""

    def has_no_traceback(record: logging.LogRecord) -> bool:
        return not record.exc_info

    for name in _LOGGERS:
        logging.getLogger(name).addFilter(has_no_traceback)
    try:
        yield
    finally:
        for name in _LOGGERS:
            logging.getLogger(name).removeFilter(has_no_traceback)
