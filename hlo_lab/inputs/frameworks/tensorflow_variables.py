"""Finds the variables and tensors that a TensorFlow program can reach, and the path to each."""

import heapq
import itertools
import sys
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from operator import attrgetter
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from hlo_lab.inputs.frameworks.tensorflow_objects import names_used
from hlo_lab.ir.frames import is_library

_FUNCTION = "tensorflow.types.experimental.PolymorphicFunction"
_VARIABLES = ("keras.Variable", "tensorflow.Variable")
_LEAVES = (*_VARIABLES, "tensorflow.Graph", "tensorflow.types.experimental.ConcreteFunction")
_MOST_OBJECTS, _MOST_ELEMENTS = 200_000, 10_000
_PRIVATE_COST, _REGISTRY_COST = 100, 10_000
# Where Keras and TensorFlow list again what has a better name elsewhere.
_REGISTRIES = ("_variables", "_trainable_variables", "_non_trainable_variables", "_self_")
_INTERNALS = ("_tracker", "_inbound_nodes", "_outbound_nodes", "_nodes", "_nodes_by_depth")
_PLAIN = (str, bytes, int, float, complex, type(None), np.ndarray, np.generic)


def variable_of(value: object) -> Any:
    """The `tf.Variable` that a value is, or that a Keras variable holds. Otherwise None."""
    if _is_a(value, "keras.Variable"):
        value = vars(value).get("_value")
    return value if _is_a(value, "tensorflow.Variable") else None


def _is_a(value: object, *names: str) -> bool:
    kind: type = type(value)
    return _is_subclass(kind, names)


@lru_cache(maxsize=1024)
def _is_subclass(kind: type, names: tuple[str, ...]) -> bool:
    """Keras can do without TensorFlow, so neither is imported."""
    return any(
        package in sys.modules and issubclass(kind, attrgetter(rest)(sys.modules[package]))
        for package, _, rest in (name.partition(".") for name in names)
    )


def is_plain(value: object) -> bool:
    """Whether this is data that tracing takes as a constant."""
    return isinstance(value, _PLAIN) or _is_a(value, "tensorflow.Tensor")


def reachable(roots: Iterable[tuple[str, object]]) -> Iterator[tuple[str, Any]]:
    """Each object that the named roots lead to, under its shortest path of public names."""
    order = itertools.count()
    pending = [(0, next(order), path, value) for path, value in roots]
    seen: dict[int, object] = {}
    while pending and len(seen) < _MOST_OBJECTS:
        cost, _, path, value = heapq.heappop(pending)
        if is_plain(value) or (isinstance(value, FunctionType) and id(value) in seen):
            yield path, value
        elif id(value) not in seen:
            seen[id(value)] = value
            yield path, value
            for step, child_path, child in _children(path, value):
                heapq.heappush(pending, (cost + step, next(order), child_path, child))


def _children(path: str, value: Any) -> Iterator[tuple[int, str, object]]:
    if isinstance(value, ModuleType | type) or _is_a(value, *_LEAVES):
        return
    if isinstance(value, dict | list | tuple) and len(value) > _MOST_ELEMENTS:
        return
    if _is_a(value, _FUNCTION):
        yield 0, path, value.python_function
    elif isinstance(value, MethodType):
        # TensorFlow holds the owner of a method weakly, through a `target`.
        is_weak = type(value.__self__).__name__ == "TfMethodTarget"
        yield 1, "self", value.__self__.target if is_weak else value.__self__  # type: ignore[attr-defined]
        yield 1, path, value.__func__
    elif isinstance(value, partial):
        yield from ((1, f"{path}.{x}", getattr(value, x)) for x in ("func", "args", "keywords"))
    elif isinstance(value, FunctionType):
        if wrapped := getattr(value, "__original_wrapped__", getattr(value, "__wrapped__", None)):
            yield 0, path, wrapped
        if not is_library(value.__code__.co_filename):
            yield from ((2, name, used) for name, used in names_used(value))
    elif isinstance(value, dict):
        yield from ((1, f"{path}[{key!r}]", child) for key, child in value.items())
    elif isinstance(value, list | tuple):
        keys = [f".{x}" for x in getattr(value, "_fields", ())]
        yield from ((1, path + (keys[n] if keys else f"[{n}]"), x) for n, x in enumerate(value))
    else:
        yield from _attributes(path, value)


def _attributes(path: str, value: Any) -> Iterator[tuple[int, str, object]]:
    kind = type(value)
    for name, child in list(getattr(value, "__dict__", {}).items()):
        public = name.lstrip("_")
        if name in _INTERNALS:
            continue
        if name.startswith(_REGISTRIES):
            yield _REGISTRY_COST, f"{path}.{name}", child
        elif name == public or (
            _is_a(child, *_VARIABLES)
            and isinstance(getattr(kind, public, None), property)
            and getattr(value, public, None) is child
        ):
            yield 1, f"{path}.{public}", child
        else:
            yield _PRIVATE_COST, f"{path}.{name}", child
    if hasattr(kind, "get_layer"):
        yield 3, f"{path}.layers", value.layers
    for method in vars(kind).values():  # A method may use globals.
        if isinstance(method, FunctionType) or _is_a(method, _FUNCTION):
            yield _PRIVATE_COST, path, method
