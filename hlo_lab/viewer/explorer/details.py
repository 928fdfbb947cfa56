"""The details pane, for an instruction or a group."""

from collections.abc import Iterable, Sequence
from itertools import groupby, islice
from pathlib import PurePath, PureWindowsPath
from typing import Any

from hlo_lab.analysis.scopes import op_name
from hlo_lab.analysis.uses import description
from hlo_lab.ir.frames import Source
from hlo_lab.ir.libraries import is_library
from hlo_lab.ir.module import Computation
from hlo_lab.ir.wording import count, file_and_line, printable, shorten
from hlo_lab.viewer.explorer import facts
from hlo_lab.viewer.explorer.subject import Subject
from hlo_lab.viewer.graph.views import call_key, roles
from hlo_lab.viewer.outline.groups import Group, commonest_sources, gist
from hlo_lab.viewer.outline.terms import UserTerms

Link = dict[str, Any]

MOST_LINKS = 2000
_MOST_FACTS = 40
_MOST_FRAMES = 8
_WIDEST_FACT = 1500
_RUNS = {0: "none recorded", 1: ""}
_ABOUT = {
    "repeat": "Blocks that have the same opcodes and shapes.",
    "block": "One of several blocks that have the same opcodes and shapes.",
    "scope": "The instructions whose op_name is in this scope, and their neighbours with none.",
    "section": "Instructions that stand together in the text.",
}


def instruction_details(subject: Subject, label: str, most: int = MOST_LINKS) -> dict[str, Any]:
    """The pane for one instruction, with at most `most` links in each list."""
    module, trace, terms = subject.module, subject.trace, subject.group_index.terms
    owner, instruction = module.find(label)
    shown_elsewhere = ("sharding", "metadata", *dict(instruction.calls))
    runs = trace.runs(label) if trace is not None else 0
    source, at = module.source_of(owner, instruction), terms.key_of(owner, instruction)
    fused = terms.keys_within(owner, [instruction]) if instruction.opcode == "fusion" else set()
    others = sorted(terms.sources[key] for key in fused - {at})
    known = {
        "argument": terms.input_path(owner, instruction.name),
        "output": "\n".join(terms.output_paths(owner, instruction.name)),
        "shape": facts.brief(instruction.shape, _WIDEST_FACT),
        "layout": facts.layout_words(instruction.shape),
        "bytes": facts.size_words(instruction.shape),
        "number" if instruction.opcode == "parameter" else "value": instruction.literal,
        "sharding": facts.sharding_words(instruction.attributes.get("sharding", "")),
        "Python": str(source or ""),
        "pass": "backward" if module.is_backward(owner, instruction) else "",
        "also fuses": ", ".join(map(file_and_line, others)),
        "stack": _stack(instruction.stack, source),
        "op_name": op_name(instruction),
        "HLO line" if source or module.is_live else "line": str(instruction.line or ""),
        "runs": "" if trace is None else _RUNS.get(runs, f"{runs:,}; the last is shown"),
    }
    attributes = [pair for pair in instruction.attributes.items() if pair[0] not in shown_elsewhere]
    calls = (_link(role + x, {"focus": call_key(label, x)}) for role, x in roles(instruction))
    words = description(instruction, owner, module, terms.operand_names(owner, instruction))
    about = words.replace("`", "") or facts.meaning(instruction)
    return {
        "title": label,
        "subtitle": instruction.opcode,
        "about": printable(shorten(about, _WIDEST_FACT)),
        "row": subject.listing.row_of(owner, instruction.name),
        "at": at,
        "findings": findings_of(subject, label),
        "facts": _facts([*known.items(), *attributes]),
        "grids": facts.grids(instruction.shape, trace[label]) if trace is not None and runs else [],
        "lists": [
            _list("Real sizes", _size_links(subject, label), 2 * most),
            _list("Calls", calls, most, len(instruction.calls)),
            _neighbours("Operands", terms, owner, instruction.operands, most)
            | {"isNumbered": True},
            _neighbours("Users", terms, owner, owner.users[instruction.name], most),
        ],
    }


def findings_of(subject: Subject, label: str) -> list[list[str]]:
    """The severity and the message of an instruction's first findings."""
    found = subject.findings_at.get(label, [])[:5]
    return [[x.severity, printable(shorten(x.message, _WIDEST_FACT))] for x in found]


def group_details(subject: Subject, group: Group, most: int = MOST_LINKS) -> dict[str, Any]:
    """The pane for a group, with at most `most` links in each list."""
    terms, owner = subject.group_index.terms, group.outline.computation
    sources = commonest_sources(subject.module, group).most_common(3)
    inside = {member.name for member in group.instructions}
    taken = {x: None for member in group.members for x in member.operands if x not in inside}
    given = [x.name for x in group.members if not inside.issuperset(owner.users[x.name])]
    lines = [member.line for member in group.members if member.line]
    known = {
        "holds": gist(group.opcodes, 160),
        "lines": f"{min(lines):,} to {max(lines):,}" if lines else "",
        "Python": "\n".join(str(x) for x, _ in sources),
    }
    blocks = group.subgroups if group.kind == "repeat" else []
    links = (_link(block.title, {"expand": block.key}) for block in blocks)
    return {
        "title": printable(shorten(group.title, 200)),
        "subtitle": count(len(inside), "instruction"),
        "about": _ABOUT[group.kind],
        "row": subject.listing.row_of(owner, group.members[0].name),
        "opens": group.entrance.key,
        "findings": [],
        "facts": _facts(known.items()),
        "grids": [],
        "lists": [
            _list("Blocks", links, most, len(blocks)),
            _neighbours("Takes", terms, owner, list(taken), most),
            _neighbours("Gives", terms, owner, given, most),
        ],
    }


def overview(subject: Subject, focus: Group, most: int = MOST_LINKS) -> dict[str, Any]:
    """What stands in the pane while nothing is selected."""
    if focus.parent:
        return group_details(subject, focus, most)
    module, terms, owner = subject.module, subject.group_index.terms, focus.outline.computation
    known = {"holds": gist(focus.opcodes, 160), "module": module.name}
    others = []
    if owner is module.entry:
        # In a text that was cut short, the entry leads to few of them.
        others = [other for other in module.computations.values() if other is not owner]
        others.sort(key=lambda other: -len(other.instructions))
        known["from"] = PurePath(module.document.name).name
        sizes = len(module.instructions), len(module.definitions)
        known["in all"] = f"{count(sizes[0], 'instruction')} in {count(sizes[1], 'computation')}"
    parameters = [parameter.name for parameter in owner.parameters]
    links = (
        _link(x.name, {"focus": x.name}, count(len(x.instructions), "instruction")) for x in others
    )
    return {
        "title": focus.title,
        "subtitle": "",
        "about": "Click a node, a line of text or a finding for its details.",
        "row": subject.listing.row_of(owner),
        "findings": [],
        "facts": _facts(known.items()),
        "grids": [],
        "lists": [
            _list("Computations", links, most // 4, len(others)),
            _list("Outputs", _output_links(terms, owner), most, len(module.output_paths))
            if owner is module.entry and any(module.output_paths)
            else _neighbours("Result", terms, owner, [owner.root_name], most),
            _neighbours("Parameters", terms, owner, parameters, most) | {"isNumbered": True},
        ],
    }


def _facts(pairs: Iterable[tuple[str, str]]) -> list[list[str]]:
    filled = islice((pair for pair in pairs if pair[1]), _MOST_FACTS)
    return [[printable(shorten(x, _WIDEST_FACT)) for x in pair] for pair in filled]


def _link(text: str, request: dict[str, str] | None, aside: str = "") -> Link:
    return {"text": printable(shorten(text, 200)), "request": request, "aside": aside}


def _list(title: str, links: Iterable[Link], most: int, total: int = 0) -> dict[str, Any]:
    items = list(islice(links, most))
    return {"title": title, "items": items, "total": max(total, len(items))}


def _neighbours(
    title: str, terms: UserTerms, owner: Computation, names: Sequence[str], most: int
) -> dict[str, Any]:
    def link(name: str) -> Link:
        if (other := owner.by_name.get(name)) is None:
            return _link(name, None, "is undefined")
        shape = facts.brief(other.shape, 60)
        text = terms.input_path(owner, name) or name
        return _link(text, {"select": terms.module.label(owner, name)}, shape)

    return _list(title, map(link, names), most, len(names))


def _output_links(terms: UserTerms, entry: Computation) -> Iterable[Link]:
    for path, name in terms.outputs:
        shape = facts.brief(entry.by_name[name].shape, 60)
        yield _link(path, {"select": terms.module.label(entry, name)}, shape)


def _stack(frames: Sequence[Source], own: Source | None) -> str:
    """The frames, innermost first, without what started the user's program.

    Of those in a library, each run has its first and a count.
    """
    distinct = (frame for frame, _ in groupby(frames))
    runs = groupby(distinct, lambda frame: frame != own and is_library(frame.file))
    grouped = [(is_theirs, list(run)) for is_theirs, run in runs]
    if len(grouped) > 1 and grouped[-1][0]:
        grouped.pop()
    users = [frame for is_theirs, run in grouped if not is_theirs for frame in run]
    # A fusion has the frames of its root, and the line of the op that does its work.
    if users and own not in users:
        return ""
    rows = []
    for is_theirs, (first, *rest) in grouped:
        if is_theirs:
            place = "/".join(PureWindowsPath(str(first).rpartition("-packages")[2]).parts[1:][-4:])
            rows.append((place or str(first)) + (f" and {len(rest):,} more" if rest else ""))
        else:
            rows += map(file_and_line, [first, *rest])
    if len(rows) > _MOST_FRAMES:
        rows[_MOST_FRAMES:] = ["…"]
    return "" if len(rows) == len(users) == 1 else "\n".join(rows)


def _size_links(subject: Subject, label: str) -> Iterable[Link]:
    for number, axis in subject.dynamic_dimensions.get(label, ()):
        size = subject.sizes[number]
        yield _link(size.instruction, {"select": size.instruction}, f"sizes dimension {axis}")
        if size.set_by:
            yield _link(size.set_by, {"select": size.set_by}, f"is the size in {size.instruction}")
