"""Takes the text of the user's Python files, for findings to quote and the source pane to show.

A module may name any path. So a file is read only if this process runs its code, or if it is under
the folder that the user gave.
"""

import functools
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from hlo_lab.ir.diagnostics import Finding
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.frames import Source, is_users
from hlo_lab.ir.libraries import installed_package
from hlo_lab.ir.module import Instruction, Module
from hlo_lab.ir.traversal import breadth_first, callee_names

if TYPE_CHECKING:
    import ast

_MOST_BYTES = 2 * 2**20
_MOST_FILES = 500
_DEEPEST_PATH = 40
_FOREIGN = re.compile(r"call_exported|XlaCallModule")
"""Finds the `op_name` of a call to serialised StableHLO, whose frames are as a dump's."""

Lines = tuple[str, ...]


def with_source_texts(
    module: Module, root: str | os.PathLike[str] | None, program: object = None
) -> Module:
    """The module with the text of its files: those under `root`, or else a live program's own.

    `program` is the object that the module was just traced from.
    """
    # A bare MLIR or HLO object may have been parsed from anywhere.
    is_parsed = type(program).__module__.startswith("jaxlib") and not callable(program)
    if root is not None:
        module = _with_files_under(module, root)
    elif module.is_live and not (module.source_texts or is_parsed):
        module = _with_running_code(module, program)
    return replace(module, findings=tuple(map(module.quoting, module.findings)))


def _with_running_code(module: Module, program: object) -> Module:
    from hlo_lab.inputs import running_code

    frames = _frames(_traced_here(module))
    packages = running_code.user_packages(program, {frame.file for frame in frames})
    module = replace(module, user_packages=(*module.user_packages, *packages))
    lines: dict[str, set[int]] = {}
    for frame in frames:
        if is_users(frame.file, module.origins.user_packages):
            lines.setdefault(frame.file, set()).add(frame.line)
    texts, edited = running_code.texts(lines, _read, program)
    name = module.document.name
    message = "{} has changed since Python loaded it. Its lines are numbered as they were then, "
    message += "and are not quoted. Reload it, or restart Python"
    notes = (Finding("load.source", "note", message.format(file), file=name) for file in edited)
    return replace(module, source_texts=texts, findings=(*module.findings, *notes))


def _traced_here(module: Module) -> list[Instruction]:
    """The instructions, less those of any serialised program that the module calls."""
    names = {id(op): module.origins.own(op).op_name for op in module.instructions}
    marked = {id(op): op for op in module.instructions if _FOREIGN.search(names[id(op)])}
    callees = [name for op in marked.values() for _, name in op.calls]
    callees += filter(_FOREIGN.search, module.computations)
    foreign = set(
        breadth_first(
            filter(module.computations.__contains__, callees),
            lambda name: callee_names(module, module.computations[name]),
        )
    )
    return [
        op
        for owner, op in module.walk()
        if owner.name not in foreign
        and (id(op) not in marked or (op.opcode == "call" and _is_named_last(names[id(op)])))
    ]


def _is_named_last(op_name: str) -> bool:
    """Whether this is the user's own call, rather than an op that was inlined from it."""
    return not _FOREIGN.search(op_name.rpartition("/")[0])


def _frames(instructions: Iterable[Instruction]) -> set[Source]:
    distinct = {(op.attributes.text, id(op.frames)): op for op in instructions}
    return {frame for stack in {op.stack for op in distinct.values()} for frame in stack}


def _with_files_under(module: Module, root: object) -> Module:
    folder = _folder(root)
    texts, packages = dict(module.source_texts), list(module.user_packages)
    files = {frame.file for frame in _frames(module.instructions)}
    matches: dict[Path, list[tuple[int, str]]] = {}
    for file in sorted(files - set(texts)):
        if found := _match(file, folder, module.origins.user_packages):
            matches.setdefault(found[0], []).append((found[1], file))
    for path, candidates in list(matches.items())[:_MOST_FILES]:
        # Of `a/util.py` and `b/util.py`, at most one is the `util.py` here.
        (length, file), *others = sorted(candidates, reverse=True)
        if not (others and others[0][0] == length) and (lines := _read(path)):
            texts[file] = lines
            packages += filter(None, [installed_package(file)])
    module = replace(module, source_texts=texts, user_packages=tuple(dict.fromkeys(packages)))
    own = sorted(file for file in files if is_users(file, module.origins.user_packages))
    if own and not texts:
        message = f"source_root={str(root)!r} has none of its Python files, such as {own[0]}"
        note = Finding("load.source", "note", message, file=module.document.name)
        return replace(module, findings=(*module.findings, note))
    return module


def _folder(root: object) -> Path:
    with suppress(OSError, ValueError, RuntimeError, TypeError):
        if isinstance(root, str | os.PathLike) and (folder := Path(root).expanduser()).is_dir():
            return folder.resolve()
    raise HloLabError(f"source_root= takes a folder, and {str(root)!r} is not one.")


def _match(file: str, folder: Path, packages: tuple[str, ...]) -> tuple[Path, int] | None:
    """The Python file under a folder that the longest tail of a path names, and that length."""
    parts = re.split(r"[/\\]", file)[-_DEEPEST_PATH:]
    shortest = 1
    if not is_users(file, packages):
        # An installed package is the user's if the folder has it, under its own name.
        if not (package := installed_package(file)):
            return None
        shortest = len(re.split(r"[/\\]", file[len(package) - 1 :]))
        parts = parts[-shortest:]
    for length in range(len(parts), shortest - 1, -1):
        tail = parts[-length:]
        if any(part in ("", "..") or ":" in part or "\0" in part for part in tail):
            continue
        starts = [folder, folder / "src", *([folder.parent] if tail[0] == folder.name else [])]
        for start in starts:
            with suppress(OSError, ValueError):
                path = Path(os.path.realpath(start.joinpath(*tail)))
                if path.suffix == ".py" and path.is_relative_to(folder) and path.is_file():
                    return path, length
    return None


def _read(path: str | Path) -> Lines:
    """The lines of a regular Python file, or none if it is too large or cannot be read."""
    import tokenize

    with suppress(OSError, SyntaxError, ValueError, LookupError):
        if Path(path).is_file() and Path(path).stat().st_size <= _MOST_BYTES:
            with tokenize.open(path) as file:
                return tuple(file.read(_MOST_BYTES).removesuffix("\n").split("\n"))
    return ()


def function_ranges(module: Module) -> dict[str, list[range]]:
    """For each file that is held, the lines of the functions that instructions come from.

    They count from 1, and are sorted and disjoint. Outside a function, a statement stands for it.
    """
    used: dict[str, set[int]] = {}
    for source in {module.origins.local(*place).source for place in module.walk()}:
        if source and 0 < source.line <= len(module.source_texts.get(source.file, ())):
            used.setdefault(source.file, set()).add(source.line)
    ranges: dict[str, list[range]] = {}
    for file, lines in sorted(used.items()):
        functions, statements = _spans(module.source_texts[file])
        spans = (
            min((x for x in functions if line in x), key=len, default=None)
            or next((x for x in statements if line in x), range(line, line + 1))
            for line in lines
        )
        merged = ranges[file] = []
        for span in sorted(spans, key=lambda span: span.start):
            if merged and span.start < merged[-1].stop:
                merged[-1] = range(merged[-1].start, max(merged[-1].stop, span.stop))
            else:
                merged.append(span)
    return ranges


@functools.lru_cache(maxsize=64)
def _spans(lines: Lines) -> tuple[list[range], list[range]]:
    """The lines of each function of a file, and of each statement that holds no other."""
    import ast
    import warnings

    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = list(ast.walk(ast.parse("\n".join(lines))))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return [], []
    kinds = ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda
    functions = [x for x in nodes if isinstance(x, kinds)]
    statements = (x for x in nodes if isinstance(x, ast.stmt))
    simple = [x for x in statements if not (hasattr(x, "body") or hasattr(x, "cases"))]
    return list(map(_span, functions)), list(map(_span, simple))


def _span(node: "ast.stmt | ast.Lambda") -> range:
    first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
    return range(first, (node.end_lineno or first) + 1)
