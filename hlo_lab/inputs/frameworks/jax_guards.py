"""Watches the user's Python while it is traced, for what a tracer silently changes in it."""

import dis
import inspect
import sys
import types
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import takewhile
from typing import Any

import jax

from hlo_lab.backends.xla.calls import stack
from hlo_lab.inputs.frameworks.jax_calls import globals_used
from hlo_lab.ir.frames import is_library

Steps = set[tuple[types.CodeType, int]]
"""The bytecode instructions that ran, each as its code and its offset."""

_TYPE_TESTS = frozenset(("isinstance", "type", "hasattr", "getattr", "isscalar", "is_array"))
_DEEPEST = 5
_LARGEST = 10_000


@contextmanager
def watching_type_tests() -> Iterator[Steps]:
    """Records the way that the block takes through those of the user's functions that test types.

    A debugger does not see the block.
    """
    steps: Steps = set()

    def on_call(frame: types.FrameType, _event: str, _argument: object) -> Any:
        if is_library(frame.f_code.co_filename):
            return None
        if _tests_types(frame.f_code):
            # Its callers may be the ones that branch on its answer.
            for own in takewhile(lambda x: not is_library(x.f_code.co_filename), stack(frame)):
                own.f_trace, own.f_trace_opcodes = on_step, True
            return on_step
        return None

    def on_step(frame: types.FrameType, _event: str, _argument: object) -> Any:
        steps.add((frame.f_code, frame.f_lasti))
        return on_step

    previous = sys.gettrace()
    # Python 3.12 reports opcodes only if some frame asked for them before `settrace`.
    sys._getframe().f_trace_opcodes = True
    sys.settrace(on_call)
    try:
        yield steps
    finally:
        sys.settrace(previous)


@lru_cache(maxsize=1024)
def _tests_types(code: types.CodeType) -> bool:
    return not _TYPE_TESTS.isdisjoint(code.co_names) or (
        dis.opmap["MATCH_CLASS"] in code.co_code[::2]
    )


@contextmanager
def undoing_leaks(roots: Iterable[tuple[str, Any]]) -> Iterator[list[str]]:
    """Restores each of the user's objects in which the block stored a tracer, and lists its path.

    `roots` are the values from which such objects are looked for, each with its name.
    """
    before, undone = list(_owners(roots)), list[str]()
    try:
        yield undone
    finally:
        for path, owner, old in before:
            # Of a file's globals, which have no path, only those that a function names are ours.
            new = _contents(owner) if path else {key: owner.get(key) for key in old}
            changed = [key for key in new if key not in old or new[key] is not old[key]]
            if leaked := [key for key in changed if _has_tracer(new[key], _DEEPEST)]:
                if not path:
                    undone += leaked
                    owner.update({key: old[key] for key in changed})
                else:
                    steps = [_step(path, owner, key) for key in leaked]
                    undone += [path] if isinstance(owner, list) else steps
                    _restore(owner, old)


def _owners(roots: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any, dict[Any, Any]]]:
    """Each object that can be reached, with its path and a copy of its contents."""
    level, seen = list(roots), set()
    for _ in range(_DEEPEST):
        inside: list[tuple[str, Any]] = []
        for path, value in level:
            if id(value) in seen or len(inside) > 10 * _LARGEST:
                continue
            seen.add(id(value))
            if isinstance(value, types.MethodType):
                inside += [("self", value.__self__), (path, value.__func__)]
            elif isinstance(value, partial):
                inside += [(path, value.func), ("args", value.args), *value.keywords.items()]
            elif inspect.isfunction(value):
                if not is_library(value.__code__.co_filename):
                    used = globals_used(value)
                    yield "", value.__globals__, used
                    inside += used.items()
                cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
                inside += cells
            elif isinstance(value, tuple) or _is_watched(value):
                contents = _contents(value)
                yield path, value, contents
                inside += ((_step(path, value, key), part) for key, part in contents.items())
        level = inside


def _is_watched(value: Any) -> bool:
    if isinstance(value, list | dict):
        return len(value) <= _LARGEST
    if isinstance(value, types.CellType | types.SimpleNamespace):
        return True
    file = getattr(sys.modules.get(type(value).__module__), "__file__", None)
    is_users = type(value).__module__ == "__main__" or (file and not is_library(file))
    return bool(is_users) and not isinstance(value, type) and type(value).__dictoffset__ != 0


def _contents(owner: Any) -> dict[Any, Any]:
    if isinstance(owner, types.CellType):
        return {} if owner == types.CellType() else {"": owner.cell_contents}
    if isinstance(owner, list | tuple):
        return dict(enumerate(owner[: 2 * _LARGEST]))
    return dict(owner if isinstance(owner, dict) else vars(owner))


def _step(path: str, owner: Any, key: Any) -> str:
    if isinstance(owner, types.CellType):
        return path
    return f"{path}[{key!r}]" if isinstance(owner, list | tuple | dict) else f"{path}.{key}"


def _has_tracer(value: Any, depth: int) -> bool:
    if isinstance(value, jax.core.Tracer):
        return True
    has_parts = depth and (isinstance(value, tuple) or _is_watched(value))
    parts = _contents(value).values() if has_parts else jax.tree.leaves(value)
    return any(part is not value and _has_tracer(part, depth - 1) for part in parts if depth)


def _restore(owner: Any, old: dict[Any, Any]) -> None:
    if isinstance(owner, types.CellType):
        owner.cell_contents = old.get("")
    elif isinstance(owner, list):
        owner[:] = old.values()
    else:
        contents = owner if isinstance(owner, dict) else vars(owner)
        contents.clear()
        contents.update(old)
