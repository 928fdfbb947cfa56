"""Converts between a JAX program's own values and its module's flat ones."""

import contextlib
import functools
import io
import pickle
import reprlib
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from hlo_lab.inputs.frameworks.jax_calls import Names, library_of
from hlo_lab.inputs.frameworks.jax_statics import Static, are_alike
from hlo_lab.inputs.frameworks.jax_trees import SCALARS, Structure, Tree, data_of, is_array
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.wording import listing, printable, shorten
from hlo_lab.values import tensors
from hlo_lab.values.convert import PerDevice

SURPLUS = "surplus"
"""What the arguments are called that a stage does not take."""
_AGAIN = "Load the program again to trace it with these arguments."
_NARROWED = {"float64": "float32", "int64": "int32", "uint64": "uint32", "complex128": "complex64"}


class ArrayType(NamedTuple):
    """An array's shape and type as JAX has them. For a PRNG key, they are not those of its data."""

    shape: tuple[int, ...]
    dtype: Any

    @classmethod
    def of(cls, value: Any) -> "ArrayType":
        """The type of an array or of an abstract value. A token has that of an empty array."""
        return cls(tuple(getattr(value, "shape", (0,))), getattr(value, "dtype", np.dtype(bool)))

    @property
    def is_key(self) -> bool:
        """Whether its elements are PRNG keys."""
        return bool(jax.numpy.issubdtype(self.dtype, jax.dtypes.prng_key))

    def __str__(self) -> str:
        name = "float0" if self.dtype == jax.dtypes.float0 else self.dtype.name
        return f"{name}[{','.join(map(str, self.shape))}]"


class Output(NamedTuple):
    """A leaf of the result that the module computes."""

    number: int
    """Among the outputs that follow the tokens."""
    type: ArrayType


@dataclass(frozen=True)
class Arguments:
    """The arguments that a program was traced with, by path and without their arrays."""

    names: Names
    nodes: Mapping[str, Any]
    leaves: Mapping[str, ArrayType | Static]
    as_graphs: bool
    has_x64: bool

    def arrays(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The arrays among new arguments, by path. Raises if anything differs but their values."""
        try:
            given = Tree(self.names.bind(args, kwargs), self.as_graphs)
        except (TypeError, ValueError, RecursionError) as error:
            raise HloLabError(f"JAX could not flatten the arguments: {error}") from error
        self._require_structure(given)
        arrays = {}
        for path, traced in self.leaves.items():
            value = given.leaves[path]
            if isinstance(traced, ArrayType):
                arrays[path] = to_numpy(path, value, traced, self.has_x64)
            elif not are_alike(traced.fingerprint, (new := Static.of(value)).fingerprint):
                other = "has changed since" if new.text == traced.text else f"is now {new.text}"
                raise HloLabError(
                    f"{path} is static: it was traced as {traced.text}, and {other}. {_AGAIN}"
                )
        return arrays

    def _require_structure(self, given: Tree) -> None:
        for path, leaf in self.leaves.items():
            if path in given.nodes and path not in self.nodes:
                was = leaf if isinstance(leaf, ArrayType) else leaf.text
                now = "None" if given.nodes[path] == jax.tree.structure(None) else "a container"
                raise HloLabError(f"{path} was traced as {was}, but is {now}. {_AGAIN}")
        traced, found = {**self.nodes, **self.leaves}, {**given.nodes, **given.leaves}
        missing, extra = _outermost(traced, found), _outermost(found, traced)
        faults = [f"lack {listing(missing, most=4)}"] if missing else []
        if extra:
            faults.append(f"have {listing(extra, most=4)}, which the program was not traced with")
        if faults:
            hint = ""
            if any(path.startswith(SURPLUS) for path in extra):
                hint = " Leave out the static ones, as in a call of what JAX compiled."
            raise HloLabError(f"The arguments {', and '.join(faults)}.{hint}")
        for path in traced:
            old, new = self.nodes.get(path), given.nodes.get(path)
            if (path in self.leaves) != (path in given.leaves) or not are_alike(old, new):
                raise HloLabError(
                    f"{path} differs in its type or in a static field from what was traced"
                    f"{_difference(old, new)}. {_AGAIN}"
                )


def _outermost(paths: Mapping[str, Any], others: Mapping[str, Any]) -> list[str]:
    """Those paths that the others lack, without those that lead through another such."""
    found: list[str] = []
    for path in sorted(paths.keys() - others.keys()):
        if not (found and path.startswith((f"{found[-1]}.", f"{found[-1]}["))):
            found.append(path)
    return found


def _difference(old: Any, new: Any) -> str:
    """The place at which the descriptions of two nodes part, if they do."""
    first, second = (" ".join(str("an array" if x is None else x).split()) for x in (old, new))
    pairs = enumerate(zip(first, second, strict=False))
    if (at := next((n for n, (a, b) in pairs if a != b), None)) is None:
        return ""
    start = first.rfind(" ", 0, max(at - 30, 0)) + 1
    first, second = (printable(shorten(text[start:], at - start + 40)) for text in (first, second))
    return f": `{first}` is now `{second}`"


def is_abstract(value: Any) -> bool:
    """Whether a leaf has a shape and no data."""
    return isinstance(value, jax.ShapeDtypeStruct | jax.core.ShapedArray | jax.core.Tracer)


def to_numpy(path: str, value: Any, traced: ArrayType, has_x64: bool) -> Any:
    """A copy of a leaf as its parameter takes it, or None if it is abstract."""
    if library_of(value) == "jax" and type(value).__name__ == "Token":
        return None
    if isinstance(value, SCALARS) and not isinstance(value, np.generic):
        return _scalar(path, value, traced)
    if not is_array(value) and hasattr(value, "__array__"):
        value = tensors.to_numpy(value)
    if not is_array(value):
        raise HloLabError(f"{path} was traced as {traced}, but is {type(value).__name__}.")
    given = ArrayType.of(value)
    narrowed = given.dtype.name if has_x64 else _NARROWED.get(given.dtype.name)
    if given.shape != traced.shape or not (
        given.dtype == traced.dtype or narrowed == traced.dtype.name
    ):
        raise HloLabError(f"{path} was traced as {traced}, but is {given}. {_AGAIN}")
    if is_abstract(value):
        return None
    if traced.dtype == jax.dtypes.float0:
        return np.zeros(traced.shape, bool)
    try:
        return np.array(data_of(value), None if traced.is_key else traced.dtype, order="C")
    except RuntimeError as error:  # It was donated, or is on another host.
        raise HloLabError(f"{path} cannot be read: {error}") from None


def _scalar(path: str, value: Any, traced: ArrayType) -> Any:
    kinds = {bool: np.bool_, int: np.number, float: np.inexact, complex: np.complexfloating}
    fitting = next(kind for python, kind in kinds.items() if isinstance(value, python))
    if traced.shape == () and jax.numpy.issubdtype(traced.dtype, fitting):
        try:
            with np.errstate(over="ignore"):
                return np.array(value, traced.dtype)
        except OverflowError:
            pass
    raise HloLabError(f"{path} was traced as {traced}, but is {reprlib.repr(value)}. {_AGAIN}")


@dataclass(frozen=True)
class Returned:
    """What a program returns, with an `Output` in the place of each array."""

    structure: Structure
    leaves: tuple[Any, ...]

    def build(self, outputs: Sequence[Any]) -> Any:
        """The value, from the outputs that follow the tokens."""
        leaves = [_leaf(x, outputs) if isinstance(x, Output) else x for x in self.leaves]
        try:
            return self.structure.unflatten(leaves)[""]
        except Exception:  # A node of the user's may insist on JAX's arrays.
            with jax.enable_x64(True):
                leaves = [jax.device_put(x) if isinstance(x, np.ndarray) else x for x in leaves]
            return self.structure.unflatten(leaves)[""]


def _leaf(output: Output, outputs: Sequence[Any]) -> Any:
    value = outputs[output.number]
    if output.type.is_key:
        return jax.random.wrap_key_data(jax.device_put(value), impl=output.type.dtype._impl)
    if output.type.dtype == jax.dtypes.float0:
        return np.zeros(output.type.shape, jax.dtypes.float0)
    return value


class Shards(NamedTuple):
    """Which part of an array each device has."""

    shape: tuple[int, ...]
    indices: tuple[tuple[slice, ...], ...]

    def split(self, array: Any) -> PerDevice:
        """The part of each device."""
        return PerDevice(np.array(array[index]) for index in self.indices)

    def join(self, parts: Sequence[Any]) -> Any:
        """The whole array. A key's data has one more dimension than the key."""
        whole = np.empty(self.shape + parts[0].shape[len(self.shape) :], parts[0].dtype)
        for index, part in zip(self.indices, parts, strict=True):
            whole[index] = part
        return whole


@dataclass(frozen=True, eq=False, repr=False)
class JaxBinding:
    """The `Binding` of a JAX program. It holds none of the user's arrays."""

    arguments: Arguments
    parameters: tuple[Any, ...]
    """For each, its path in the arguments, or else its value: a model's weight, or None."""
    returned: Returned
    tokens: int
    input_shards: Mapping[int, Shards]
    output_shards: Mapping[int, Shards]
    """Both are by number. Only a program that was compiled for several devices has any."""

    @property
    def argument_paths(self) -> list[str]:
        """The path of each array among the arguments, with those that JAX dropped."""
        return [path for path, x in self.arguments.leaves.items() if isinstance(x, ArrayType)]

    @property
    def weights(self) -> dict[int, Any]:
        """The arrays that the program holds itself, by the number of their parameter."""
        return {
            number: value
            for number, value in enumerate(self.parameters)
            if isinstance(value, np.ndarray) and number not in self.input_shards
        }

    def inputs(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[object, ...]:
        """One value for each parameter."""
        arrays = self.arguments.arrays(args, kwargs)
        needed = (x for x in self.parameters if isinstance(x, str))
        if abstract := [path for path in needed if arrays[path] is None]:
            raise HloLabError(
                f"A run needs values, and there is only a shape for {listing(abstract, most=4)}."
            )
        return self.placed(arrays)

    def placed(self, arrays: Mapping[str, Any]) -> tuple[object, ...]:
        """One value for each parameter, from the arguments' arrays by path."""
        values = [arrays[x] if isinstance(x, str) else x for x in self.parameters]
        for number, shards in self.input_shards.items():
            values[number] = shards.split(values[number])
        return tuple(values)

    def joined(self, per_device: Sequence[Sequence[Any]]) -> list[Any]:
        """The whole outputs, from those of each device."""
        outputs = list(per_device[0])
        for number, shards in self.output_shards.items():
            outputs[number] = shards.join([own[number] for own in per_device])
        return outputs

    def result(self, outputs: Sequence[Any]) -> Any:
        """What the program returns."""
        for number, shards in self.output_shards.items():
            if outputs[number].shape[: len(shards.shape)] != shards.shape:
                raise HloLabError("These are one device's shards. hl.run gives the whole result.")
        return self.returned.build(outputs[self.tokens :])

    def __deepcopy__(self, memo: object) -> "JaxBinding":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """The user's classes and functions may not pickle, and the module must all the same."""
        for library in filter(None, (pickle, sys.modules.get("cloudpickle"))):
            with contextlib.suppress(Exception):
                return _PickledBinding, (_pickled(vars(self), library.Pickler),)
        return _PickledBinding, (None,)


def _pickled(value: object, base: Any) -> bytes:
    class Pickler(base):  # type: ignore[misc]
        def reducer_override(self, part: object) -> object:
            # Equinox tells this sentinel by its identity, which only its `unflatten` restores.
            if type(part).__name__ == "_Missing" and library_of(part) == "equinox":
                return jax.tree.unflatten, (jax.tree.structure(part), ())
            return getattr(super(), "reducer_override", lambda _: NotImplemented)(part)

    Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


class _PickledBinding:
    """A binding that is unpickled only if it is used, since that imports the user's libraries."""

    def __init__(self, data: bytes | None) -> None:
        self._data = data

    @functools.cached_property
    def _binding(self) -> JaxBinding:
        if self._data is None:
            raise HloLabError(
                "The structure of this program's arguments and result could not be pickled. "
                "Use inputs and .outputs, or load the program again."
            )
        return JaxBinding(**pickle.loads(self._data))

    def inputs(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[object, ...]:
        return self._binding.inputs(args, kwargs)

    def joined(self, per_device: Sequence[Sequence[Any]]) -> list[Any]:
        return list(per_device[0]) if self._data is None else self._binding.joined(per_device)

    def result(self, outputs: Sequence[Any]) -> Any:
        return self._binding.result(outputs)
