"""Tells TensorFlow's and Keras's programs from others, without importing either."""

import inspect
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Module

PACKAGES = frozenset({"tensorflow", "keras", "tf_keras"})
_OTHER_PACKAGES = frozenset({"jax", "jaxlib", "flax", "equinox", "optax", "torch", "torch_xla"})
_KERAS_LOOPS = re.compile(
    r"(?:tf_)?keras\..*(?:Trainer|Model)\.(?:fit|evaluate|predict|\w+_on_batch|_?make_\w*function\..*)"
)


def is_tensorflow_object(
    source: object, args: Sequence[Any] | None = None, kwargs: Mapping[str, Any] | None = None
) -> bool:
    """Whether this is TensorFlow's or Keras's, or a function that is given or uses what is."""
    if PACKAGES.isdisjoint(sys.modules):
        return False
    function = source
    while isinstance(function, partial):
        args, function = (args, function.args, function.keywords), function.func
    owner = getattr(function, "__self__", function)
    if PACKAGES & packages_of([owner]):
        return True
    if not isinstance(function := getattr(function, "__func__", function), FunctionType):
        function = type(function).__call__ if callable(function) else None
    if not isinstance(function, FunctionType):
        return False
    if function.__globals__.get("__name__", "").startswith("tensorflow."):
        return True
    # On its other backends, Keras's functions are those of that framework.
    own = PACKAGES if keras_backend() == "tensorflow" else {"tensorflow"}
    given, used = packages_of([args, kwargs]), packages_of([owner, dict(names_used(function))])
    return (
        bool((given | used) & own) and not (used if given & own else given | used) & _OTHER_PACKAGES
    )


def read_tensorflow_object(
    source: object, args: Sequence[Any] | None, kwargs: Mapping[str, Any] | None
) -> Module:
    """Has TensorFlow lower a program. The module keeps arguments and variables as its inputs."""
    if not callable(source):
        raise HloLabError(
            f"This {type(source).__name__} cannot be called, and so is no program. Give a "
            "tf.function or a Keras model, or one of a SavedModel's `.signatures`."
        )
    name = f"{getattr(source, '__module__', '')}.{getattr(source, '__qualname__', '')}"
    if _KERAS_LOOPS.fullmatch(name):
        raise HloLabError(
            "This is Keras's Python loop around a step, and XLA compiles only the step. Give the "
            "model with args=(x,), or model.train_step or model.test_step with args=((x, y),)."
        )
    owner = getattr(source, "__self__", source)
    if keras_backend() != "tensorflow" and "keras" in packages_of([owner]):
        from hlo_lab.inputs.frameworks.keras_backends import read_on_backend

        return read_on_backend(keras_backend(), source, args, kwargs)
    from hlo_lab.inputs.frameworks.tensorflow_tracing import read_program

    return read_program(source, args, kwargs)


def keras_backend() -> str:
    """The framework that Keras computes with."""
    keras = sys.modules.get("keras")
    return str(keras.backend.backend()) if keras else "tensorflow"


def packages_of(values: Iterable[object]) -> set[str]:
    """The packages that values come from, looking into lists, tuples and dicts."""
    found: set[str] = set()
    pending, seen = list(values), set()
    while pending:
        value = pending.pop()
        if isinstance(value, ModuleType):
            found.add(value.__name__)
        elif isinstance(value, FunctionType):
            found.add(value.__module__ or "")
        elif not isinstance(value, dict | list | tuple):
            found.update(str(kind.__module__) for kind in type(value).__mro__)
        elif id(value) not in seen:
            seen.add(id(value))
            pending += value.values() if isinstance(value, dict) else value
    return {name.partition(".")[0] for name in found}


def names_used(function: FunctionType) -> Iterator[tuple[str, object]]:
    """The variables that a function takes from around it, with their values."""
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield name, cell.cell_contents
        except ValueError:  # It is not assigned yet.
            continue
    pending: list[CodeType] = [function.__code__]
    while pending:
        code = pending.pop()
        pending += filter(inspect.iscode, code.co_consts)
        yield from (
            (x, function.__globals__[x]) for x in code.co_names if x in function.__globals__
        )
