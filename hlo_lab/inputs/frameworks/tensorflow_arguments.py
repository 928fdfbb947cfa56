"""A TensorFlow program's arguments and results: their paths, and the way to and from a module's."""

import inspect
import re
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import FunctionType
from typing import Any

import numpy as np
import tensorflow as tf

from hlo_lab.inputs.frameworks.keras_layers import is_layer
from hlo_lab.inputs.frameworks.tensorflow_objects import PACKAGES, packages_of
from hlo_lab.inputs.frameworks.tensorflow_variables import is_plain, reachable, variable_of
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.wording import shorten
from hlo_lab.values.tensors import to_numpy

_AGAIN = "Load the program again with these arguments."
_COMPONENTS = ("flat_values", "values", "indices", "dense_shape", "row_splits")
_PRIVATE = re.compile(r"\._(?!trainable$)")
_TRAINING_STATE = re.compile(
    r"\.(?:optimizer|history|_compile_\w+|(?:train|test|predict)_function|stop_\w+ing)\b"
)
_Parameter = inspect.Parameter


def is_array(value: object) -> bool:
    """Whether `tf.function` takes this leaf as a tensor."""
    is_tensor = isinstance(value, tf.TensorSpec) or hasattr(type(value), "__array__")
    return is_tensor and variable_of(value) is None


def leaves_by_path(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The leaves of a nested value in `tf.nest`'s order, with a ragged tensor's parts as leaves."""
    places = tf.__internal__.nest.yield_flat_paths(value)
    for keys, leaf in zip(places, tf.nest.flatten(value), strict=True):
        place, part = path, value
        for key in keys:
            if isinstance(part, Mapping) or (isinstance(part, Sequence) and isinstance(key, int)):
                place, part = f"{place}[{key!r}]", part[key]
            elif isinstance(key, str):
                place, part = f"{place}.{key}", getattr(part, key)
            else:  # It has `__tf_flatten__`.
                child = part.__tf_flatten__()[1][key]
                place, part = place + _attribute(part, child, key), child
        parts = _parts(leaf)
        if parts[0] is leaf:
            yield place, leaf
        else:
            yield from ((place + _attribute(leaf, x, n), x) for n, x in enumerate(parts))


def packed(structure: Any, leaves: Sequence[Any]) -> Any:
    """A value like `structure`, with other leaves in the order of `leaves_by_path`."""
    remaining, whole = iter(leaves), []
    for leaf in tf.nest.flatten(structure):
        old = _parts(leaf)
        new = [next(remaining) for _ in old]
        if old[0] is not leaf:
            new = [tf.nest.pack_sequence_as(leaf, list(map(tf.convert_to_tensor, new)), True)]
        whole += new
    return tf.nest.pack_sequence_as(structure, whole)


def _parts(leaf: Any) -> list[Any]:
    if variable_of(leaf) is not None:
        return [leaf]
    return tf.nest.flatten(leaf, expand_composites=True) or [leaf]


def _attribute(owner: Any, child: Any, number: int) -> str:
    names = (*_COMPONENTS, *getattr(owner, "__dict__", ()))
    return next((f".{x}" for x in names if getattr(owner, x, None) is child), f"[{number}]")


@dataclass(frozen=True)
class Parameters:
    """What a program calls its arguments, and the specs that it declares for them."""

    signature: inspect.Signature
    specs: Mapping[str, Any]
    takes_masks: bool = False
    """Whether it is a Keras layer, which gets the mask that an earlier layer left on a tensor."""

    def names(self, count: int) -> list[str]:
        """The names of so many positional arguments."""
        known = self.signature.parameters.values()
        names = [x.name for x in known if x.kind <= _Parameter.POSITIONAL_OR_KEYWORD]
        rest = next((x.name for x in known if x.kind == _Parameter.VAR_POSITIONAL), None)
        if rest:
            return (names + [f"{rest}[{n}]" for n in range(count)])[:count]
        # A SavedModel's signature has only keywords, and takes them by position too.
        names += [x.name for x in known if x.kind == _Parameter.KEYWORD_ONLY]
        return (names + [f"args[{n}]" for n in range(len(names), count)])[:count]

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments by name. Where a spec asks for a tensor, numbers and lists become one."""
        named = dict(zip(self.names(len(args)), args, strict=True))
        if twice := named.keys() & kwargs.keys():
            raise HloLabError(f"{min(twice)} is in both args= and kwargs=.")
        named |= kwargs
        for name, value in list(named.items()) if self.takes_masks else ():
            own = [x for x in (f"{name}_mask", "mask") if x in self.signature.parameters]
            if own and (mask := getattr(value, "_keras_mask", None)) is not None:
                named.setdefault(own[0], mask)
        # A concrete function has Python values in place of some specs, and they may be left out.
        for name, value in self.specs.items():
            if name in self.signature.parameters and _is_python(value):
                named.setdefault(name, value)
        return {name: self._conformed(name, value) for name, value in named.items()}

    def left_out(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The Python values that the program gets for the arguments that are not among these."""
        missing = (x for name, x in self.signature.parameters.items() if name not in arguments)
        defaults = {x.name: x.default for x in missing if x.default is not _Parameter.empty}
        return {
            path: value
            for name, default in defaults.items()
            if not any(map(is_array, tf.nest.flatten(default)))
            for path, value in (*leaves_by_path(name, default), *_containers(name, default))
        }

    def _conformed(self, name: str, value: Any) -> Any:
        def conform(spec: Any, leaf: Any) -> Any:
            if not isinstance(spec, tf.TensorSpec) or isinstance(leaf, tf.TensorSpec):
                return leaf
            tensor = tf.convert_to_tensor(leaf, dtype_hint=spec.dtype)
            if not spec.is_compatible_with(tensor):
                raise ValueError(f"it is {_described(to_numpy(tensor))}, and not a {spec}")
            return tensor

        if name not in self.specs:
            return value
        specs = self.specs[name]
        try:
            return tf.__internal__.nest.map_structure_up_to(
                specs, conform, specs, value, check_types=False
            )
        except (TypeError, ValueError) as error:
            reason = shorten(str(error), 300)
            raise HloLabError(f"{name} does not fit the input signature: {reason}") from None


def _is_setting(value: object) -> bool:
    return is_plain(value) or isinstance(value, FunctionType)


def _is_python(value: Any) -> bool:
    return all(is_plain(leaf) and not is_array(leaf) for leaf in tf.nest.flatten(value))


def _containers(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    """What leaves do not tell of a nested value: which parts are empty, and an order of keys."""
    if isinstance(value, OrderedDict):
        yield f"list({path})", list(value)
    if isinstance(value, Mapping | list | tuple):
        if not value:
            yield path, {} if isinstance(value, Mapping) else []
        for key, child in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _containers(f"{path}[{key!r}]", child)


def values_by_path(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The leaves of the arguments, and what is held by those that are objects, such as models."""
    found = dict(pair for name, x in arguments.items() for pair in leaves_by_path(name, x))
    for root, leaf in list(found.items()):
        if not is_array(leaf):
            # A private attribute may be TensorFlow's own, unless the object is all the user's.
            start = len(root) + 1 if PACKAGES.isdisjoint(packages_of([leaf])) else len(root)
            for path, value in reachable([(root, leaf)]):
                is_public = not _PRIVATE.search(path, start)
                is_setting = is_public and (_is_setting(value) or is_layer(value))
                if path.startswith(root) and (is_setting or variable_of(value) is not None):
                    found.setdefault(path, value)
    for name, argument in arguments.items():
        found.update(_containers(name, argument))
        # An `ExtensionType` or a dataclass has fields that are not among its leaves.
        for path, value in reachable([(name, argument)]):
            if (
                path.startswith(name)
                and "._" not in path
                and is_plain(value)
                and not is_array(value)
            ):
                found.setdefault(path, value)
    return found


@dataclass(frozen=True)
class TensorFlowBinding:
    """Converts between a traced program's own values and its module's."""

    parameters: Parameters
    arrays: Mapping[str, tf.TensorSpec]
    """The tensors and variables among the arguments, by path."""
    constants: Mapping[str, Any]
    """What is part of the module: Python values, and arrays that XLA needs to know."""
    aliases: Mapping[str, str]
    """For a variable that was given twice, its first path."""
    sources: Sequence[Any]
    """For each parameter, a path in `arrays`, or else its value."""
    structure: Any
    """What the program returns, with specs for its tensors."""

    def inputs(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[object, ...]:
        """One value for each parameter. Raises `HloLabError`, with the path, if they do not fit."""
        arguments = self.parameters.bind(args, kwargs)
        given = values_by_path(arguments)
        for path, value in given.items():
            is_known = path in self.arrays or path in self.constants
            # Keras adds attributes to an object as it is used.
            owner, _, name = path.rpartition(".")
            is_held = _is_setting(value) and name.isidentifier() and owner.startswith(self._objects)
            if not (is_known or is_held or self._is_unused_training_state(path)):
                raise HloLabError(f"The module was traced without {path}. {_AGAIN}")
        given |= self.parameters.left_out(arguments)
        for path, old in self.constants.items():
            if self._is_unused_training_state(path):
                continue
            new = self._given(given, path)
            if not _is_same(old, new):
                was, now = (shorten(repr(_shown(x)), 60) for x in (old, new))
                raise HloLabError(
                    f"{path} is {now}, but {was} is a constant of the module. {_AGAIN}"
                )
        arrays = {path: self._array(path, self._given(given, path)) for path in self.arrays}
        for path, first in self.aliases.items():
            if not _is_same(arrays[path], arrays[first]):
                raise HloLabError(f"{path} and {first} were one variable, and now differ. {_AGAIN}")
        return tuple(arrays[x] if isinstance(x, str) else x for x in self.sources)

    def result(self, outputs: Sequence[Any]) -> Any:
        """What the program returns. The outputs after those are its updated variables."""
        remaining = iter(outputs)
        specs = (spec for _, spec in leaves_by_path("", self.structure))
        return packed(self.structure, [None if x is None else next(remaining) for x in specs])

    @cached_property
    def _objects(self) -> tuple[str, ...]:
        return tuple(path for path, value in self.constants.items() if not _is_setting(value))

    def _is_unused_training_state(self, path: str) -> bool:
        """Whether it is of what `fit` changes in a model, and the module has no input from that."""
        match = _TRAINING_STATE.search(path)
        if not (match and is_layer(self.constants.get(path[: match.start()]))):
            return False
        return not any(
            x.startswith(path[: match.end()]) for x in self.sources if isinstance(x, str)
        )

    def _given(self, given: Mapping[str, Any], path: str) -> Any:
        if path not in given:
            raise HloLabError(f"The module was traced with {path}, which these arguments lack.")
        return given[path]

    def _array(self, path: str, value: Any) -> Any:
        spec = self.arrays[path]
        expected = f"{spec.dtype.name}{spec.shape.as_list()}"
        try:
            is_number = isinstance(value, int | float | complex)
            array = copied(tf.constant(value, spec.dtype) if is_number else value)
        except (TypeError, ValueError):
            array = np.array(None)
        if array.dtype != spec.dtype.as_numpy_dtype or list(array.shape) != spec.shape.as_list():
            found = _described(array) if array.dtype.kind not in "OSU" else shorten(repr(value), 60)
            raise HloLabError(f"{path} is {found}, but was traced as {expected}. {_AGAIN}")
        return array


def copied(value: Any) -> Any:
    """A NumPy array of its own, with the value of a tensor, a variable or an array."""
    return np.array(to_numpy(value))


def _shown(value: Any) -> Any:
    return copied(value).tolist() if hasattr(type(value), "__array__") else value


def _described(array: Any) -> str:
    return f"{array.dtype.name}{list(array.shape)}"


def _is_same(old: Any, new: Any) -> bool:
    if hasattr(type(old), "__array__"):
        old, new = copied(old), copied(new)
        is_alike = old.shape == new.shape and old.dtype.kind == new.dtype.kind
        return bool(is_alike and np.array_equal(old, new, equal_nan=old.dtype.kind in "fc"))
    if isinstance(old, float):
        return type(old) is type(new) and repr(old) == repr(new)
    try:
        return old is new or (type(old) is type(new) and bool(old == new))
    except (TypeError, ValueError):  # It holds arrays.
        return False
