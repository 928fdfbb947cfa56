"""Listens in on a framework that has no listeners of its own, and puts everything back after."""

import contextlib
import functools
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_INHERITED = object()


def wrap(owner: Any, name: str, around: Callable[..., Any], undo: ExitStack) -> Callable[..., Any]:
    """Until `undo` closes, a call of `owner.name` goes to `around`, with the original first.

    Recorders may stop in any order, so a wrapper that lies under another is only switched off.
    """
    original, state = getattr(owner, name), {"before": vars(owner).get(name, _INHERITED)}

    @functools.wraps(original, updated=())
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return original(*args, **kwargs) if "is_off" in state else around(original, *args, **kwargs)

    def restore() -> None:
        state["is_off"] = True
        while "is_off" in (top := getattr(vars(owner).get(name), "_hlo_lab_hook", {})):
            if top["before"] is _INHERITED:
                delattr(owner, name)
            else:
                setattr(owner, name, top["before"])

    vars(wrapper)["_hlo_lab_hook"] = state
    setattr(owner, name, wrapper)
    undo.callback(restore)
    return wrapper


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
