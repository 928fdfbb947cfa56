"""Converts between a PyTorch program's own values and its module's flat ones."""

import copy
import reprlib
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from hlo_lab.inputs.frameworks import torch_state as state
from hlo_lab.inputs.frameworks.torch_state import Alias, Container, Walk
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.shapes import ArrayShape
from hlo_lab.ir.wording import listing
from hlo_lab.values.convert import convert
from hlo_lab.values.dtypes import Array, element_type_of
from hlo_lab.values.tensors import is_tensor, to_numpy

_LOAD_AGAIN = "Load the program again with these arguments."


@dataclass(frozen=True)
class Output:
    """Stands for a leaf of the module's result, in what the program returns."""

    number: int
    dtype: str | None = None
    """The tensor's. torch_xla computes some indices and counts in a narrower type."""

    def of(self, outputs: Sequence[Any]) -> Any:
        """Its value."""
        value = outputs[self.number]
        is_typed = self.dtype and isinstance(value, np.ndarray)
        return value.astype(self.dtype, copy=False) if is_typed else value


def mapped(value: Any, function: Callable[[Any, str], Any], path: str = "") -> Any:
    """A copy of a structure, with the function applied to each leaf and its path."""
    return _Mapper(function).map(value, path)


@dataclass
class _Mapper:
    """Copies a structure, with a function applied to each tensor and its path."""

    function: Callable[[Any, str], Any]
    copies: dict[int, Any] = field(default_factory=dict)

    def map(self, value: Any, path: str) -> Any:
        if id(value) in self.copies:
            return self.copies[id(value)]
        is_leaf = isinstance(value, Output) or state.is_torch_tensor(value)
        if is_leaf or (parts := state.parts_of(value)) is None:
            return self.function(value, path)
        if isinstance(value, tuple):
            return state.rebuilt(value, [self.map(x.value, path + x.suffix) for x in parts])
        duplicate = self.copies[id(value)] = _shallow_copy(value)
        done: dict[tuple[Any, int], Any] = {}
        for part in state.parts_of(duplicate) or ():
            key = part.key, id(part.value)
            if key not in done:
                done[key] = self.map(part.value, path + part.suffix)
            part.put(done[key])
        return duplicate


def _shallow_copy(value: Any) -> Any:
    if not state.is_model(value):
        return copy.copy(value)
    duplicate = object.__new__(type(value))
    for name, item in vars(value).items():
        vars(duplicate)[name] = copy.copy(item) if isinstance(item, dict | list | deque) else item
    return duplicate


def shape_of(array: Array) -> ArrayShape:
    """The HLO shape of an array."""
    return ArrayShape(element_type_of(array.dtype), array.shape)


def overlapping(tensors: Mapping[str, Any], changed: Collection[str]) -> tuple[str, str] | None:
    """Two paths whose tensors share memory, of which the first is changed in place."""
    groups: dict[object, list[tuple[str, int, int]]] = {}
    for path, tensor in tensors.items():
        if state.is_torch_tensor(tensor) and tensor.numel() and not tensor.is_sparse:
            memory, start, end = _extent(tensor)
            groups.setdefault(memory, []).append((path, start, end))
    for group in groups.values():
        for path, start, end in (place for place in group if place[0] in changed):
            for other, other_start, other_end in group:
                if other != path and start < other_end and other_start < end:
                    return path, other
    return None


def _extent(tensor: Any) -> tuple[object, int, int]:
    if tensor.device.type == "xla":
        return id(tensor if tensor._base is None else tensor._base), 0, 1
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    start = tensor.data_ptr()
    return tensor.untyped_storage().data_ptr(), start, start + (last + 1) * tensor.element_size()


class Frozen(NamedTuple):
    """An argument whose value was read into Python, so that the module holds only for it."""

    value: Array
    where: str


@dataclass(eq=False)
class TorchBinding:
    """The `Binding` of a traced program, or of a saved one."""

    names: Sequence[str]
    """Of the positional arguments, as many as the program could be given."""
    leaves: Mapping[str, Any]
    """By path, what the arguments were made of, with a shape for each tensor."""
    paths: Sequence[str]
    """Of the parameters."""
    loaded: Sequence[Array | None]
    """The parameters' values. None for one that is not known."""
    returned: Any
    """What the program returned, with an `Output` for each tensor."""
    frozen: Mapping[str, Frozen] = field(default_factory=dict)
    changed: Collection[str] = ()
    """The tensors that are changed in place."""
    first_gradients: Collection[str] = ()
    """The tensors that had no gradient, and would have added to one."""
    captured: Mapping[str, object] = field(default_factory=dict)
    """The parts of the arguments that the program also reaches as variables of its own."""
    shares: bool = False

    def inputs(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[object, ...]:
        """One value for each parameter, from new arguments and the weights that were loaded."""
        if len(args) > len(self.names):
            raise HloLabError(
                f"The program was loaded with the arguments ({listing(self.names)}), "
                f"but args= has {len(args)}."
            )
        named = dict(zip(self.names, args, strict=False))
        if twice := named.keys() & kwargs.keys():
            raise HloLabError(f"{min(twice)} is both in args= and in kwargs=.")
        walk = Walk(shares=self.shares)
        walk.arguments({**named, **kwargs})
        arrays = self._arrays(walk.leaves)
        self._require_same_sharing(walk)
        for path, (value, where) in self.frozen.items():
            if self._current(path, arrays, walk.leaves).tobytes() != value.tobytes():
                raise HloLabError(
                    f"{path} differs from the one that was loaded. At {where} the program reads a "
                    f"value that depends on it, so the module holds only for that. {_LOAD_AGAIN}"
                )
        return tuple(
            self._current(path, arrays, walk.leaves) if self._is_argument(path) else loaded
            for path, loaded in zip(self.paths, self.loaded, strict=True)
        )

    def result(self, outputs: Sequence[Any]) -> Any:
        """What the program returns, with NumPy arrays for its tensors."""
        return mapped(self.returned, lambda x, _: x.of(outputs) if isinstance(x, Output) else x)

    def _is_argument(self, path: str) -> bool:
        return path in self.leaves or path.removesuffix(".grad") in self.leaves

    def _arrays(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Checks each leaf against the one that was loaded, and copies the tensors."""
        arrays = {}
        for path, known in self.leaves.items():
            if path not in given:
                raise HloLabError(f"The program was loaded with {path}, which is now missing.")
            value = given[path]
            if isinstance(value, Alias) and isinstance(known, ArrayShape):
                value = given[value.path]
            if isinstance(known, ArrayShape) and not isinstance(value, Container):
                arrays[path] = convert(value, known, path)[0]
            elif not _are_equal(known, value):
                raise HloLabError(
                    f"{path} was {_described(known)} when the program was loaded, and is now "
                    f"{_described(value)}. That is part of the module. {_LOAD_AGAIN}"
                )
        if added := [path for path in given if path not in self.leaves]:
            raise HloLabError(f"The program was loaded without {listing(added, 3)}. {_LOAD_AGAIN}")
        return arrays

    def _current(self, path: str, arrays: Mapping[str, Any], given: Mapping[str, Any]) -> Any:
        if path in arrays:
            return arrays[path]
        owner = path.removesuffix(".grad")
        if (gradient := getattr(given[owner], "grad", None)) is None:
            raise HloLabError(f"{path} is now None, but the module uses it. {_LOAD_AGAIN}")
        return convert(gradient, self.leaves[owner], path)[0]

    def _require_same_sharing(self, walk: Walk) -> None:
        for path, value in self.captured.items():
            if walk.objects.get(path) is not value:
                raise HloLabError(
                    f"{path} is another object now, but the program also reaches the one that was "
                    f"loaded through its own variables. {_LOAD_AGAIN}"
                )
        tensors = {
            path: walk.leaves[value.path] if isinstance(value, Alias) else value
            for path, value in walk.leaves.items()
            if isinstance(self.leaves[path], ArrayShape)
        }
        if pair := overlapping(tensors, self.changed):
            raise HloLabError(
                f"{pair[0]} shares memory with {pair[1]}, and the program changes it in place. "
                "They were separate when it was loaded: pass a clone()."
            )
        for path in self.first_gradients:
            if getattr(tensors.get(path), "grad", None) is not None:
                raise HloLabError(
                    f"{path}.grad was None when the program was loaded, and the program would add "
                    f"to the one that is there now. {_LOAD_AGAIN}"
                )


def _are_equal(known: Any, value: Any) -> bool:
    if known is value:
        return True
    if isinstance(known, Container) and isinstance(value, Container):
        return known == value or {known.kind, value.kind} <= {list, tuple}
    if isinstance(known, ArrayShape) or type(known) is not type(value):
        return False
    if isinstance(known, float):
        return repr(known) == repr(value)
    with suppress(Exception):
        return bool(np.array_equal(known, value) if state.is_array(known) else known == value)
    return False


def _described(value: Any) -> str:
    if isinstance(value, ArrayShape):
        return f"a tensor of {value.text(layout=False)}"
    if isinstance(value, Container):
        return f"a {value.kind.__name__}"
    if isinstance(value, Alias):
        return f"the same object as {value.path}"
    return "a tensor" if is_tensor(value) else reprlib.repr(value)


def copied(tensor: Any, path: str) -> Array:
    """A copy of a tensor's data."""
    try:
        return np.array(to_numpy(tensor), order="C")
    except (TypeError, ValueError, RuntimeError) as error:
        reason = str(error).partition("\n")[0]
        raise HloLabError(f"Cannot read the data of {path or 'a tensor'}: {reason}") from None
