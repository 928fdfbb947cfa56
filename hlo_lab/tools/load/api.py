"""`hl.load`. For HLO text it imports no NumPy, jax, pandas or widgets."""

import os
from collections.abc import Callable, Sequence
from typing import Any, Protocol, runtime_checkable

from hlo_lab.inputs import contents, files, formats
from hlo_lab.inputs.candidates import Candidate
from hlo_lab.inputs.dumps.folders import of_folder
from hlo_lab.ir import module as ir
from hlo_lab.ir.diagnostics import Document
from hlo_lab.ir.errors import HloLabError
from hlo_lab.module import Module


class _JaxStage(Protocol):
    """A `Lowered` or a `Compiled`."""

    def as_text(self) -> str | None: ...


@runtime_checkable
class _Scanned(Protocol):
    """The result of `hl.scan`, which is a tool above this one."""

    @property
    def _contents(self) -> contents.Contents: ...


Loadable = (
    Module | ir.Module | _Scanned | str | bytes | os.PathLike[str] | Callable[..., Any] | _JaxStage
)


def load(
    source: Loadable,
    *,
    name: str | None = None,
    index: int | None = None,
    args: Sequence[object] | None = None,
) -> Module:
    """Reads one module, whatever its format and whatever a log or a paste put around it.

    A `str` is text if it has a newline, a `{` or `HloModule` in it, and a path otherwise. This
    raises only if no instruction can be read; other faults are in the module's `findings`.

    Args:
        source: A file, a dump folder, text or bytes; a function, or its `Lowered` or `Compiled`.
        name: Among several modules, the name of the one to read, or of its file in a folder.
        index: Among several modules, its place in `scan(source).modules`.
        args: The arguments of a function. They stay with the module, as its `inputs`.
    """
    if isinstance(source, Module) and name is None and index is None and args is None:
        return source
    opened = open_source(source, args)
    if isinstance(opened, ir.Module):
        if name is None and index is None:
            return Module(opened)
        opened = _holding(opened)
    return Module(contents.load_module(opened, name, index))


def open_source(source: object, args: object = None) -> ir.Module | Document | contents.Contents:
    """Opens anything that `load` takes, and does no more than is needed to tell what it is."""
    if framework := formats.framework_of(source):
        return framework.read(source, args)
    if args is not None:
        raise HloLabError("args= is for a function. To run a module, use hl.run(m, inputs).")
    if isinstance(source, Module):
        return source.ir
    if isinstance(source, ir.Module):
        return source
    if isinstance(source, str) and any(sign in source for sign in ("\n", "{", "HloModule")):
        return files.to_document("<text>", source)
    if isinstance(source, bytes | bytearray | memoryview):
        files.require_size(len(source), "<bytes>")
        return contents.open_bytes(bytes(source), "<bytes>")
    if folder := files.folder_at(source):
        return of_folder(folder)
    if isinstance(source, str | os.PathLike):
        return contents.open_bytes(files.read_file(source), os.fspath(source))
    if isinstance(source, _Scanned):
        return source._contents
    live = " or ".join(x.words for x in formats.FORMATS if isinstance(x, formats.Framework))
    raise HloLabError(f"Expected a path, text, bytes or {live}, but got {type(source).__name__}.")


def open_contents(source: object) -> contents.Contents:
    """All the modules and logs in anything that `load` takes."""
    opened = open_source(source)
    if isinstance(opened, Document):
        return contents.of_document(opened)
    return _holding(opened) if isinstance(opened, ir.Module) else opened


def _holding(module: ir.Module) -> contents.Contents:
    file, line = module.document.name, module.definitions[0].line
    found = Candidate(module.name, "module", file, line, lambda: module)
    return contents.Contents(module.name, [found])
