"""Open, draw and run XLA's HLO.

>>> import hlo_lab as hl
>>> m = hl.load("ENTRY e { x = f32[2] parameter(0) ROOT y = f32[2] negate(x) }")
>>> hl.run(m, [[1, 2]]).outputs
[array([-1., -2.], dtype=float32)]
"""

import importlib as _importlib
import pathlib as _pathlib
import re as _re
import sys as _sys
import types as _types
import typing as _typing

__version__ = "0.1.0"

# The stub lists the public names. Reading a module so never waits for NumPy or a widget package.
_STUB = _pathlib.Path(__file__).with_suffix(".pyi").read_text(encoding="utf-8")
_HOMES = {name: home for home, name in _re.findall(r"from (\S+) import[\s(]+(\w+) as", _STUB)}
__all__ = sorted(_HOMES)


class _Package(_types.ModuleType):
    """This package, whose public names are imported on first use."""

    def __getattr__(self, name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'hlo_lab' has no attribute {name!r}")
        value = globals()[name] = getattr(_importlib.import_module(_HOMES[name]), name)
        return value

    def __setattr__(self, name: str, value: object) -> None:
        # Importing the folder `backends` would otherwise put it in the place of `hl.backends`.
        if not (name in _HOMES and isinstance(value, _types.ModuleType)):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return [*__all__, "__version__"]

    def __reduce__(self) -> tuple[object, ...]:
        # Dask pickles the globals that a function names, and knows only plain modules.
        return _importlib.import_module, (self.__name__,)


_sys.modules[__name__].__class__ = _Package


def load_ipython_extension(shell: _typing.Any) -> None:
    """Registers `%%hlo`. Importing hlo_lab in IPython does so too."""
    from hlo_lab.tools.magic import register

    register(shell)


if _shell := getattr(_sys.modules.get("IPython"), "get_ipython", lambda: None)():
    load_ipython_extension(_shell)
