"""The source pane: the user's Python lines, and the instructions that each of them made.

What the browser is sent can be saved. So it has text only when that is asked for, and then only
of the functions that instructions come from. Other lines are looked up, and never stored.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby
from pathlib import PureWindowsPath
from typing import Any

from hlo_lab.inputs.source_texts import function_ranges
from hlo_lab.ir.frames import file_label
from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.wording import printable, shorten
from hlo_lab.ops import traits
from hlo_lab.viewer.explorer.python_text import highlighted
from hlo_lab.viewer.graph.scene import Scene
from hlo_lab.viewer.outline.groups import Group
from hlo_lab.viewer.outline.terms import UserTerms

_MOST_LINES = 3_000
"""Of a module with more lines than this, those with the most instructions are listed."""
_MOST_ROWS = 4_000
"""If its functions are longer than this, only the lines that have instructions are shown."""
_ROWS_AT_ONCE = 300
_FEWEST_STEPS = 3
_MINOR = traits.RESHAPES | traits.LAYOUT_CHANGES
_CLASS = re.compile(r"\s*class (\w+)\s*[(:\[]")
_NO_LINES = (
    "No instruction names a line of your Python code. PyTorch/XLA records lines only with "
    "XLA_HLO_DEBUG=1, and a dump may have been printed without its metadata."
)
_NOT_SAVED = (
    "This copy was saved without the Python text. To include it, save an explorer "
    'whose source pane is open: hl.explore(m, panes=["source"]).save(path).'
)
_NOT_HELD = (
    "The text of {} is not held, since no path that a dump names is read. To show it, give the "
    'folder of your code: hl.load(dump, source_root="…").'
)
_NOT_FOUND = "Python had no text for {} when the program was loaded."
LEFT_OUT: dict[str, Any] = {"files": [], "lines": {}, "hint": _NOT_SAVED}
"""The closed pane of a small copy of a huge module."""


class SourceMap:
    """The instructions of each Python line, and the text around those lines."""

    def __init__(self, terms: UserTerms) -> None:
        self._terms, self._module = terms, terms.module

    @cached_property
    def _steps(self) -> dict[int, list[str]]:
        """The instructions of each line: those that do its work first, the outermost first."""
        module = self._module
        ranked: dict[int, list[tuple[int, str]]] = {}
        for name in dict.fromkeys([module.entry_name, *module.callers, *module.computations]):
            owner = module.computations[name]
            for instruction in owner.by_name.values():
                for key in self._terms.keys_of(owner, instruction):
                    step = _rank(module, owner, instruction), module.label(owner, instruction.name)
                    ranked.setdefault(key, []).append(step)
        return {
            key: [label for _, label in sorted(steps, key=lambda step: step[0])]
            for key, steps in sorted(ranked.items(), key=lambda pair: -len(pair[1]))
        }

    def pane(self, most_steps: int, *, with_text: bool) -> dict[str, Any]:
        """The pane as `Source` in `widgets/types.js`, with about `most_steps` instructions."""
        steps = dict(list(self._steps.items())[:_MOST_LINES])
        most = _fair_share([len(labels) for labels in steps.values()], most_steps)
        marked: dict[str, dict[int, int]] = {}
        for key in steps:
            source = self._terms.sources[key]
            marked.setdefault(source.file, {})[source.line] = key
        texts = self._module.source_texts if with_text else {}
        ranges = self._functions if texts else {}
        files = [
            {
                "path": printable(file_label(file)),
                "name": printable(shorten(PureWindowsPath(file_label(file)).name, 60)),
                "key": next(iter(keys.values())),
                "rows": list(_rows(texts.get(file, ()), ranges.get(file, []), keys)),
            }
            for file, keys in marked.items()
        ]
        return {
            "files": files,
            "lines": {key: {"total": len(x), "steps": x[:most]} for key, x in steps.items()},
            "hint": self._hint(list(marked), with_text),
        }

    @cached_property
    def _functions(self) -> dict[str, list[range]]:
        ranges = function_ranges(self._module)
        return ranges if sum(len(x) for some in ranges.values() for x in some) <= _MOST_ROWS else {}

    def _hint(self, files: list[str], with_text: bool) -> str:
        missing = [file for file in files if file not in self._module.source_texts]
        if not files:
            return _NO_LINES
        if len(missing) < len(files) and not with_text:
            return _NOT_SAVED
        if len(self._steps) > _MOST_LINES:
            return (
                f"Of {len(self._steps):,} lines, these {_MOST_LINES:,} have the most instructions."
            )
        if not missing:
            return ""
        which = "this file" if len(files) == 1 else "these files"
        which = "some files" if len(missing) < len(files) else which
        return (_NOT_FOUND if self._module.is_live else _NOT_HELD).format(which)

    def between(self, key: int, first: int, last: int) -> list[dict[str, Any]]:
        """The rows of a gap in the file of a line. A long gap leaves a shorter one."""
        lines = self._module.source_texts.get(self._terms.sources[key].file, ())
        first, last = max(first, 1), min(last, len(lines))
        start = max(first, last - _ROWS_AT_ONCE + 1)
        rest = [{"number": first, "last": start - 1}] if start > first else []
        pieces = highlighted(lines[start - 1 : last])
        return rest + [{"number": start + n, "pieces": row} for n, row in enumerate(pieces)]


def lines_held(scene: Scene) -> dict[str, dict[str, Any]]:
    """For each node and chip of a view: the key of its own line, and those of the lines inside."""
    terms, found = scene.terms, dict[str, dict[str, Any]]()
    for key, node in scene.nodes.items():
        owner, item = node.outline.computation, node.item
        if isinstance(item, Group):
            found[key] = {"holds": sorted(terms.keys_within(owner, item.instructions))}
            continue
        inside = {*terms.keys_within(owner, [item]), *terms.keys_of(owner, item)}
        at = terms.key_of(owner, item)
        found[key] = {"at": at, "holds": sorted(line for line in inside if line != at)}
        for chip in scene.inward[key]:
            if chip.why == "folded":
                at = terms.key_of(owner, owner.by_name[chip.name])
                found.setdefault(scene.module.label(owner, chip.name), {"at": at, "holds": []})
    return {key: held for key, held in found.items() if held["holds"] or held.get("at") is not None}


def _rank(module: Module, owner: Computation, instruction: Instruction) -> int:
    caller = module.callers.get(owner.name)
    is_reducer = caller is not None and caller[1].opcode not in traits.CALLS_WHOLE
    if instruction.opcode in traits.PLUMBING:
        return 3
    if is_reducer or instruction.opcode in _MINOR:
        return 2
    return 0 if instruction.opcode in traits.PRODUCTS else 1


def _fair_share(sizes: list[int], room: int) -> int:
    """The most that any list may keep, if all together are to fit."""
    for number, size in enumerate(sorted(sizes)):
        if size > (share := room // (len(sizes) - number)):
            return max(share, _FEWEST_STEPS)
        room -= size
    return max(sizes, default=0)


def _rows(
    lines: Sequence[str], functions: list[range], keys: dict[int, int]
) -> Iterator[dict[str, Any]]:
    """The functions' lines and those that have instructions, with a gap for the text between."""
    numbers = sorted({*keys, *(number for function in functions for number in function)})
    held = [number for number in numbers if 0 < number <= len(lines)]
    done = 0
    for _, pairs in groupby(enumerate(held), lambda pair: pair[1] - pair[0]):
        run = [number for _, number in pairs]
        if any(line.strip() for line in lines[done : run[0] - 1]):
            yield {"number": done + 1, "last": run[0] - 1, "owner": _class_of(lines, done, run[0])}
        elif done:
            yield from ({"number": number, "pieces": []} for number in range(done + 1, run[0]))
        for number, pieces in zip(run, highlighted(lines[run[0] - 1 : run[-1]]), strict=True):
            yield {"number": number, "pieces": pieces, "key": keys.get(number)}
        done = run[-1]
    if any(line.strip() for line in lines[done:]):
        yield {"number": done + 1, "last": len(lines)}
    for number in sorted(keys.keys() - set(held)):
        yield {"number": number, "key": keys[number]}


def _class_of(lines: Sequence[str], after: int, number: int) -> str:
    """The name of the class that a line is directly inside, if that begins after line `after`."""
    depth = len(lines[number - 1]) - len(lines[number - 1].lstrip())
    for line in reversed(lines[after : number - 1]):
        if line.strip() and len(line) - len(line.lstrip()) < depth:
            return shorten(found[1], 60) if (found := _CLASS.match(line)) else ""
    return ""
