"""The values that tracing makes part of a program, and whether later ones are the same."""

import contextlib
import dataclasses
import functools
import hashlib
import reprlib
import types
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from hlo_lab.inputs.frameworks.jax_trees import SCALARS, data_of, is_array
from hlo_lab.ir.wording import printable, shorten

_DEEPEST = 8


class Static(NamedTuple):
    """A static value as it was at one time. It holds no array."""

    text: str
    fingerprint: Any

    @classmethod
    def of(cls, value: Any) -> "Static":
        """Records the value as it is now, since it may change."""
        text = getattr(value, "__name__", None) if callable(value) else None
        text = text if isinstance(text, str) else reprlib.repr(value)
        return cls(shorten(printable(text), 80), _fingerprint(value, _DEEPEST, {}))


def are_alike(first: Any, second: Any, depth: int = 2 * _DEEPEST) -> bool:
    """Whether two values are equal, or are made of the same code and values.

    Two calls of `optax.adam(0.1)` give functions that are alike, though they are not equal.
    """
    with contextlib.suppress(TypeError, ValueError):
        if first is second or first == second:
            return True
    if type(first) is not type(second) or not depth:
        return False
    if is_array(first):
        return bool(_fingerprint(first, 0, {}) == _fingerprint(second, 0, {}))
    ours, theirs = _fields(first), _fields(second)
    if ours is None or theirs is None or ours.keys() != theirs.keys():
        return False
    return all(are_alike(part, theirs[key], depth - 1) for key, part in ours.items())


def _fields(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, jax.tree_util.PyTreeDef):
        return {"node": value.node_data(), "children": value.children()}
    if isinstance(value, types.MethodType):
        return {"function": value.__func__, "self": value.__self__}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {x.name: getattr(value, x.name, None) for x in dataclasses.fields(value)}
    return _parts(value)


def _fingerprint(value: Any, depth: int, seen: dict[int, tuple[int, Any]]) -> Any:
    kind = type(value)
    if kind in SCALARS:
        return repr(value)
    if isinstance(value, jax.core.Tracer) or (isinstance(value, jax.Array) and value.is_deleted()):
        return kind
    if is_array(value) and not isinstance(value, jax.ShapeDtypeStruct | jax.core.ShapedArray):
        array = np.asarray(data_of(value))
        if array.shape == () and type(array.item()) in SCALARS:
            return repr(array.item())  # A number that a step returned is an array in the next.
        return array.shape, array.dtype, hashlib.sha256(array.tobytes()).digest()
    parts = _parts(value) if depth else None
    if parts is None:
        return kind, value
    if hasattr(value, "__dict__"):  # Objects may refer to one another in circles.
        if id(value) in seen:
            return seen[id(value)][0]
        seen[id(value)] = len(seen), value
    label = kind.__name__ if kind.__module__ == "builtins" else kind  # Not all of those pickle.
    return label, {key: _fingerprint(part, depth - 1, seen) for key, part in parts.items()}


def _parts(value: Any) -> Mapping[Any, Any] | None:
    """What is inside a value, unless its own equality can be trusted, as `jax.jit` trusts it."""
    kind = type(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if isinstance(value, set):
        return dict.fromkeys(value)
    if isinstance(value, functools.partial):
        return {"func": value.func, "args": value.args, "keywords": value.keywords}
    if kind.__name__ == "PjitFunction":
        return {"jitted": value.__getstate__()["fun"]}  # One that was pickled has no attributes.
    if isinstance(value, types.FunctionType):
        cells = {number: _contents(cell) for number, cell in enumerate(value.__closure__ or ())}
        defaults = value.__defaults__, value.__kwdefaults__
        return {"module": value.__module__, "code": value.__code__, "defaults": defaults, **cells}
    if isinstance(value, types.CodeType):
        return {"code": value.co_code, "names": value.co_names, **dict(enumerate(value.co_consts))}
    if isinstance(value, type | types.ModuleType) or not getattr(value, "__dict__", None):
        return None
    has_equality = kind.__hash__ is not None and any("__eq__" in vars(x) for x in kind.__mro__[:-1])
    return None if has_equality else dict(vars(value))


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def holds_tracer(value: Any) -> bool:
    """Whether an object that JAX cannot flatten has a traced array inside."""
    level, seen = [value], {id(value): value}
    for _ in range(_DEEPEST):
        if any(isinstance(part, jax.core.Tracer) for part in level):
            return True
        owners = (x for x in level if not (is_array(x) or isinstance(x, type | types.ModuleType)))
        inside = (
            x for own in owners for x in (_parts(own) or getattr(own, "__dict__", {})).values()
        )
        level = [seen.setdefault(id(part), part) for part in inside if id(part) not in seen]
    return False
