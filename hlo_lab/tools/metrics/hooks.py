"""Listens in on a framework that has no listeners of its own, and puts everything back after."""

import contextlib
import functools
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType
from typing import Any

_INHERITED = object()


def wrap(owner: Any, name: str, around: Callable[..., Any], undo: ExitStack) -> None:
    """Until `undo` closes, a call of `owner.name` goes to `around`, with the original first."""
    original, state = getattr(owner, name), dict[str, object]()

    @functools.wraps(original, updated=())
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return original(*args, **kwargs) if "is_off" in state else around(original, *args, **kwargs)

    _replace(owner, name, wrapper, state, undo)


def surround(
    owner: Any, name: str, context: Callable[[], AbstractContextManager[object]], undo: ExitStack
) -> None:
    """Until `undo` closes, each call of `owner.name` runs in a context, and sees no frame of ours.

    PyTorch/XLA tells why it compiles from the innermost Python frames, which a wrapper would be.
    """
    state: dict[str, object] = {}
    _replace(owner, name, _Frameless(getattr(owner, name), context, state), state, undo)


class _Frameless:
    """Python asks for `__call__`, calls what it gets, and then drops that."""

    def __init__(
        self,
        original: Callable[..., Any],
        context: Callable[[], AbstractContextManager[object]],
        state: dict[str, object],
    ) -> None:
        self._original, self._context, self._state = original, context, state

    @property
    def __call__(self) -> Callable[..., Any]:
        call = _Closing(self._original)
        call.contexts = ExitStack()
        if "is_off" not in self._state:
            call.contexts.enter_context(self._context())
        return call


class _Closing(functools.partial[Any]):
    """A function that leaves its contexts when it is dropped."""

    contexts: ExitStack

    def __del__(self) -> None:
        self.contexts.close()


def entry_points() -> list[CodeType]:
    """The code that a framework enters when it calls something that is wrapped or surrounded."""
    wrapper = next(x for x in wrap.__code__.co_consts if isinstance(x, CodeType))
    return [wrapper, vars(_Frameless)["__call__"].fget.__code__, _Closing.__del__.__code__]


def _replace(
    owner: Any, name: str, hook: object, state: dict[str, object], undo: ExitStack
) -> None:
    """Recorders may stop in any order, so a hook that lies under another is only switched off."""

    def restore() -> None:
        state["is_off"] = True
        while "is_off" in (top := getattr(vars(owner).get(name), "_hlo_lab_hook", {})):
            if top["before"] is _INHERITED:
                delattr(owner, name)
            else:
                setattr(owner, name, top["before"])

    state["before"] = vars(owner).get(name, _INHERITED)
    vars(hook)["_hlo_lab_hook"] = state
    setattr(owner, name, hook)
    undo.callback(restore)


def when_imported(package: str, attach: Callable[[ExitStack], None], undo: ExitStack) -> None:
    """Calls `attach` once the user has imported a package, which may be at once."""
    if sys.modules.get(package):
        attach(undo)
        return
    finder = _Finder(package, attach, undo)
    sys.meta_path.insert(0, finder)
    undo.callback(finder.remove)


class _Finder:
    """Leaves the search to the other finders, and acts when their loader has run the package."""

    def __init__(self, package: str, attach: Callable[[ExitStack], None], undo: ExitStack) -> None:
        self._package, self._attach, self._undo = package, attach, undo

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._package or self not in sys.meta_path:
            return None
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (x.find_spec(name, path, target) for x in others)), None)
        if spec and hasattr(spec.loader, "exec_module"):
            wrap(spec.loader, "exec_module", self._run, self._undo)
        return spec

    def remove(self) -> None:
        with contextlib.suppress(ValueError):
            sys.meta_path.remove(self)

    def _run(self, run: Callable[[ModuleType], None], module: ModuleType) -> None:
        run(module)
        if module.__name__ == self._package and self in sys.meta_path:
            self.remove()
            self._attach(self._undo)
