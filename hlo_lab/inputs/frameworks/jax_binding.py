"""Converts between a JAX program's own values and its module's flat ones."""

import contextlib
import functools
import hashlib
import marshal
import pickle
import reprlib
import sys
import types
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from hlo_lab.inputs.frameworks.jax_calls import Names
from hlo_lab.inputs.frameworks.jax_trees import SCALARS, Structure, Tree, is_array
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.wording import listing, printable, shorten

_AGAIN = "Load the program again to trace it with these arguments."
_DEEPEST = 6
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
        return bool(jax.dtypes.issubdtype(self.dtype, jax.dtypes.prng_key))

    def __str__(self) -> str:
        name = "float0" if self.dtype == jax.dtypes.float0 else self.dtype.name
        return f"{name}[{','.join(map(str, self.shape))}]"


class Static(NamedTuple):
    """A value that tracing made part of the program."""

    text: str
    fingerprint: Any

    @classmethod
    def of(cls, value: Any) -> "Static":
        """Records the value as it is now, since it may change."""
        return cls(shorten(printable(reprlib.repr(value)), 80), _fingerprint(value, _DEEPEST))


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
        given = Tree(self.names.bind(args, kwargs), self.as_graphs)
        self._require_structure(given)
        arrays = {}
        for path, traced in self.leaves.items():
            value = given.leaves[path]
            if isinstance(traced, ArrayType):
                arrays[path] = to_numpy(path, value, traced, self.has_x64)
            elif not _equal(traced.fingerprint, (new := Static.of(value)).fingerprint):
                other = "has changed since" if new.text == traced.text else f"is now {new.text}"
                raise HloLabError(
                    f"{path} is static: it was traced as {traced.text}, and {other}. {_AGAIN}"
                )
        return arrays

    def _require_structure(self, given: Tree) -> None:
        traced, found = {**self.nodes, **self.leaves}, {**given.nodes, **given.leaves}
        missing, extra = _outermost(traced, found), _outermost(found, traced)
        faults = [f"lack {listing(missing, most=4)}"] if missing else []
        if extra:
            faults.append(f"have {listing(extra, most=4)}, which the program was not traced with")
        if faults:
            raise HloLabError(f"The arguments {', and '.join(faults)}.")
        for path in traced:
            old, new = self.nodes.get(path), given.nodes.get(path)
            if (path in self.leaves) != (path in given.leaves) or not _equal(old, new):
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


def _equal(first: Any, second: Any) -> bool:
    try:
        return first is second or bool(first == second)
    except (TypeError, ValueError):
        return False


def _fingerprint(value: Any, depth: int) -> Any:
    """What a value is compared by. It holds no array, and does not change when the value does."""
    kind = type(value)
    if isinstance(value, jax.core.Tracer):
        return kind
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        array = np.asarray(_data(value))
        if array.shape == () and type(array.item()) in SCALARS:
            return repr(array.item())
        return array.shape, array.dtype, hashlib.sha256(array.tobytes()).digest()
    if kind in SCALARS:
        return repr(value)
    parts = _parts(value) if depth else None
    if parts is None:
        return kind, value
    return kind, {key: _fingerprint(part, depth - 1) for key, part in parts.items()}


def _parts(value: Any) -> Mapping[Any, Any] | None:
    """What is inside a value, unless its own equality can be trusted, as `jax.jit` trusts it."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if isinstance(value, set):
        return dict.fromkeys(value)
    if isinstance(value, types.FunctionType):
        cells = {n: _contents(cell) for n, cell in enumerate(value.__closure__ or ())}
        return {"code": marshal.dumps(value.__code__, 2), "defaults": value.__defaults__, **cells}
    if isinstance(value, type | types.ModuleType) or not hasattr(value, "__dict__"):
        return None
    kind = type(value)
    if kind.__hash__ is None or (
        kind.__eq__ is object.__eq__ and vars(value) and not callable(value)
    ):
        return vars(value)
    return None


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def holds_tracer(value: Any, depth: int = _DEEPEST) -> bool:
    """Whether an object that JAX cannot flatten has a traced array inside."""
    if isinstance(value, jax.core.Tracer):
        return True
    parts = _parts(value) or ({} if callable(value) else getattr(value, "__dict__", {}))
    return depth > 0 and any(holds_tracer(part, depth - 1) for part in parts.values())


def _data(value: Any) -> Any:
    if isinstance(value, jax.Ref):
        value = value[...]
    is_key = isinstance(value, jax.Array) and ArrayType.of(value).is_key
    return jax.random.key_data(value) if is_key else value


def is_abstract(value: Any) -> bool:
    """Whether a leaf has a shape and no data."""
    return isinstance(value, jax.ShapeDtypeStruct | jax.core.ShapedArray | jax.core.Tracer)


def to_numpy(path: str, value: Any, traced: ArrayType, has_x64: bool) -> Any:
    """A copy of a leaf as its parameter takes it, or None if it is abstract."""
    if type(value).__name__ == "Token":
        return None
    if isinstance(value, SCALARS) and not isinstance(value, np.generic):
        return _scalar(path, value, traced)
    if not is_array(value) and hasattr(value, "__array__"):
        value = np.asarray(value)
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
        return np.array(_data(value), None if traced.is_key else traced.dtype, order="C")
    except RuntimeError as error:  # It was donated, or is on another host.
        raise HloLabError(f"{path} cannot be read: {error}") from None


def _scalar(path: str, value: Any, traced: ArrayType) -> Any:
    kinds = {bool: np.bool_, int: np.number, float: np.inexact, complex: np.complexfloating}
    fitting = next(kind for python, kind in kinds.items() if isinstance(value, python))
    if traced.shape == () and jax.dtypes.issubdtype(traced.dtype, fitting):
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
        return jax.random.wrap_key_data(value, impl=output.type.dtype._impl)
    if output.type.dtype == jax.dtypes.float0:
        return np.zeros(output.type.shape, jax.dtypes.float0)
    return value


@dataclass(frozen=True, eq=False, repr=False)
class JaxBinding:
    """The `Binding` of a JAX program. It holds none of the user's arrays."""

    arguments: Arguments
    parameters: tuple[Any, ...]
    """For each, its path in the arguments, or else its value: a model's weight, or None."""
    returned: Returned
    tokens: int

    def inputs(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[object, ...]:
        """One value for each parameter."""
        arrays = self.arguments.arrays(args, kwargs)
        needed = (x for x in self.parameters if isinstance(x, str))
        if abstract := [path for path in needed if arrays[path] is None]:
            raise HloLabError(
                f"A run needs values, and {listing(abstract, most=4)} has only a shape."
            )
        return tuple(arrays[x] if isinstance(x, str) else x for x in self.parameters)

    def result(self, outputs: Sequence[Any]) -> Any:
        """What the program returns."""
        return self.returned.build(outputs[self.tokens :])

    def __deepcopy__(self, memo: object) -> "JaxBinding":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """The user's classes and functions may not pickle, and the module must all the same."""
        for pickler in filter(None, (pickle, sys.modules.get("cloudpickle"))):
            with contextlib.suppress(Exception):
                return _PickledBinding, (pickler.dumps(vars(self)),)
        return _PickledBinding, (None,)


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

    def result(self, outputs: Sequence[Any]) -> Any:
        return self._binding.result(outputs)
