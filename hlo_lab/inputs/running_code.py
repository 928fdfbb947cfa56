"""The Python code that this process runs: its text, and which installed packages are the user's."""

import gc
import inspect
import json
import linecache
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from types import CodeType, FunctionType
from urllib.parse import unquote, urlparse

from hlo_lab.ir.libraries import installed_package

Lines = tuple[str, ...]

_MOST_WRAPPERS = 20
_confirmed: dict[str, Lines] = {}
"""The text of each file that was found to be what Python had loaded."""


def texts(
    used: Mapping[str, set[int]], read: Callable[[str], Lines], program: object
) -> tuple[dict[str, Lines], list[str]]:
    """The text of each file whose code is loaded, and the files whose `used` lines were edited."""
    cells = {file: lines for file in used for lines, is_cell in [_cached(file)] if is_cell}
    on_disk = {file: read(file) for file in sorted(used) if file not in cells}
    loaded = _loaded_code(x for x, lines in on_disk.items() if lines and lines != _confirmed.get(x))
    # The program may be from before a reload, and so older than the rest of what is loaded.
    functions = filter(inspect.isfunction, _unwrapped(program))
    own = [code for function in functions for code in _nested(function.__code__)]
    found, edited = cells, []
    for file, current in on_disk.items():
        if file not in loaded and file not in _confirmed:
            continue
        # After an edit, the text that was loaded may still be held from earlier.
        for lines in filter(None, (current, _confirmed.get(file), _cached(file)[0])):
            changed = _changed_lines(lines, loaded.get(file, []))
            if file in loaded and not changed:
                _confirmed[file] = lines
            changed |= _changed_lines(lines, [x for x in own if x.co_filename == file])
            if changed.isdisjoint(used[file]) and (file in loaded or lines == _confirmed[file]):
                found[file] = lines
                break
        else:
            edited.append(file)
    return found, edited


def _cached(file: str) -> tuple[Lines, bool]:
    """What `linecache` holds of a file, and whether that is its only copy, as with a cell."""
    entry = linecache.cache.get(file, ())
    if len(entry) != 4:
        return (), False
    return tuple(line.rstrip("\r\n") for line in entry[2]), entry[1] is None


def _loaded_code(files: Iterable[str]) -> dict[str, list[CodeType]]:
    """The code of these files that functions hold or that is running. Others are left out."""
    if not (wanted := set(files)):
        return {}
    codes = [thing.__code__ for thing in gc.get_objects() if type(thing) is FunctionType]
    frame = inspect.currentframe()
    while frame:
        codes.append(frame.f_code)
        frame = frame.f_back
    loaded: dict[str, list[CodeType]] = {}
    for code in codes:
        if code.co_filename in wanted:
            loaded.setdefault(code.co_filename, []).extend(_nested(code))
    return loaded


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _changed_lines(lines: Lines, loaded: list[CodeType]) -> set[int]:
    """The lines of loaded code that this text does not compile to.

    After a reload, older code may linger. So one version that agrees is enough for a line.
    """
    agreeing: set[int] = set()
    differing: set[int] = set()
    fresh = _compiled(lines) if loaded else frozenset()
    for code in loaded:
        # pytest rewrites the functions that assert.
        agrees = _identity(code) in fresh or "@pytest_ar" in code.co_names
        (agreeing if agrees else differing).update(line for _, _, line in code.co_lines() if line)
    return differing - agreeing


@lru_cache(maxsize=64)
def _compiled(lines: Lines) -> frozenset[object]:
    try:
        with warnings.catch_warnings(action="ignore"):
            code = compile("\n".join(lines) + "\n", "<text>", "exec", dont_inherit=True)
        return frozenset(map(_identity, _nested(code)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return frozenset()


def _identity(code: CodeType) -> object:
    constants = tuple(x for x in code.co_consts if not isinstance(x, CodeType))
    return code.co_code, code.co_names, code.co_varnames, constants, tuple(code.co_lines())


def user_packages(program: object, files: Iterable[str]) -> list[str]:
    """Of the installed packages that have these files, those that are the user's own.

    They are the one that defines the program, and any that was installed from a local folder.
    """
    packages = set(filter(None, map(installed_package, files)))
    own = set(map(installed_package, _defining_files(program))) if packages else set()
    return sorted(x for x in packages if x in own or _is_from_a_folder(x))


def _defining_files(program: object) -> Iterator[str]:
    """The files of a function or a model's class, and of what it wraps."""
    for layer in _unwrapped(program):
        owner = layer.__self__ if inspect.ismethod(layer) else layer
        with suppress(TypeError, OSError):
            yield inspect.getfile(owner if inspect.isfunction(owner) else type(owner))


def _unwrapped(program: object) -> Iterator[object]:
    """A program, and what it wraps, as `jax.jit` and `functools.partial` do."""
    for _ in range(_MOST_WRAPPERS):
        yield program
        inner = (getattr(program, name, None) for name in ("__wrapped__", "func"))
        if (program := next(filter(callable, inner), None)) is None:
            return


@cache
def _is_from_a_folder(package: str) -> bool:
    """Whether `pip install .` installed a package, from a folder that is still there."""
    path = Path(package)
    for record in path.parent.glob("*.dist-info/direct_url.json"):
        with suppress(OSError, ValueError, KeyError, TypeError):
            origin = json.loads(record.read_bytes())
            if "dir_info" in origin and Path(unquote(urlparse(origin["url"]).path)).is_dir():
                rows = record.with_name("RECORD").read_text().splitlines()
                if any(row.startswith((f"{path.name}/", f"{path.name},")) for row in rows):
                    return True
    return False
