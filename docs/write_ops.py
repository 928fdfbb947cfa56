"""Writes ops.md from the table of ops. Run `python docs/write_ops.py` after changing one."""

import textwrap
from collections.abc import Iterator
from pathlib import Path

from hlo_lab.ops.op import OPCODES, TARGETS, Family, Op
from hlo_lab.tools.explain.opcodes import attribute_words, example_text, meaning

PAGE = Path(__file__).with_name("ops.md")
INTRODUCTION = """# Ops

Every opcode and custom-call that hlo-lab knows. `hl.explain("gather")` shows the same, with a
picture: see [Explaining](explaining.md). The tests run each example on the reference interpreter,
and on XLA where its CPU backend can. Comments have the values, and `add_f32`, `lt_s32` and the like
name a computation of two scalars.

`python docs/write_ops.py` writes this page from the definitions in `hlo_lab/ops/`."""


def page() -> str:
    """The Markdown of the whole page."""
    groups = {
        family.capitalize(): {name: x for name, x in OPCODES.items() if x.family is family}
        for family in Family
    }
    groups["Custom-calls"] = TARGETS
    entries = {heading: _entries(table) for heading, table in groups.items()}
    rows = (
        f"| {heading} | {', '.join(_link(heading, names[0]) for names in found.values())} |"
        for heading, found in entries.items()
    )
    blocks = [INTRODUCTION, "\n".join(["| Family | Ops |", "|---|---|", *rows])]
    for heading, found in entries.items():
        blocks.append(f"## {heading} ops" if heading != "Custom-calls" else f"## {heading}")
        blocks += (block for pair in found.items() for block in _entry(*pair))
    return "\n\n".join(blocks) + "\n"


def _entries(table: dict[str, type[Op]]) -> dict[type[Op], list[str]]:
    """Each definition with its names, in the order of the alphabet."""
    names: dict[type[Op], list[str]] = {}
    for name, definition in table.items():
        names.setdefault(definition, []).append(name)
    return dict(sorted(names.items(), key=lambda pair: pair[1][0].lower()))


def _link(heading: str, name: str) -> str:
    """GitHub numbers an anchor that an earlier heading has, as `TopK` follows `topk`."""
    anchor = "".join(x for x in name.lower() if x.isalnum() or x in "-_")
    is_second = heading == "Custom-calls" and anchor in OPCODES
    return f"[`{name}`](#{anchor}-1)" if is_second else f"[`{name}`](#{anchor})"


def _entry(definition: type[Op], names: list[str]) -> Iterator[str]:
    yield f"### `{names[0]}`"
    others = f"Also {', '.join(f'`{name}`' for name in names[1:])}." if len(names) > 1 else ""
    for words in filter(None, [*meaning(definition), attribute_words(definition), others]):
        yield textwrap.fill(words, 104, break_long_words=False, break_on_hyphens=False)
    yield from (f"```\n{example_text(example)}\n```" for example in definition.examples)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
