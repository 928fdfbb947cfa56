"""Why a program was compiled again: from the modules of a dump, or from the arguments of calls."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import PurePath

from hlo_lab.analysis.matching.edits import Edit
from hlo_lab.backends.xla.monitoring import Argument, Call
from hlo_lab.inputs.candidates import Candidate
from hlo_lab.inputs.contents import Contents
from hlo_lab.inputs.dumps.compiles import compiles_in
from hlo_lab.ir.diagnostics import Finding, errors
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.frames import Source
from hlo_lab.ir.module import Module
from hlo_lab.ir.wording import count, listing, printable, shorten
from hlo_lab.tools.diff.result import Diff, diff

HOW_TO_DUMP = "XLA_FLAGS=--xla_dump_to=FOLDER"

_CODE, _SKIPPED = "metrics.recompile", "metrics.not-compared"
_MOST_COMPARED = 50
_SERIAL = re.compile(r"(?:__\d++)?(?:\.\d++)++$")
_SHARED_NAMES = ("SyncTensorsGraph", "IrToHlo", "ReplicateShardedData")
"""PyTorch/XLA gives these to unrelated graphs."""
_LEAST_LIKENESS = 0.5
_MOST_CAUSES = 3
_WIDTH = 80
_USUAL_EAGER_COMPILES = 5
"""Up to this many from one line, as of `jnp.ones`, need no explanation."""


@dataclass(frozen=True, repr=False, eq=False)
class Recompile:
    """A compile of something that had been compiled before."""

    name: str
    where: str
    """The module in the dump, or the Python line that made the call."""
    _explain: Callable[[], tuple[Finding, Diff | None]]
    """Called on first use, since two large modules are slow to compare."""

    @cached_property
    def _explanation(self) -> tuple[Finding, Diff | None]:
        return self._explain()

    @property
    def _finding(self) -> Finding:
        return self._explanation[0]

    @property
    def diff(self) -> Diff | None:
        """From the earlier module to this one. A live recording has no modules."""
        return self._explanation[1]

    @property
    def reason(self) -> str:
        """What changed, and then what to try if that is known."""
        return ": ".join(filter(None, [self._finding.message, self._finding.advice]))

    def __repr__(self) -> str:
        return printable(f"{self.name} ({self.where}): {self.reason}")


def _causes(changes: Iterable[tuple[str, str]]) -> str:
    """Pairs of a thing and what changed in it, in words. Things that changed alike go together."""
    things: dict[str, list[str]] = {}
    for thing, change in changes:
        things.setdefault(change, []).append(thing)
    told = [f"{listing(names, 3)}: {change}" for change, names in things.items()]
    if len(told) > _MOST_CAUSES:
        told[_MOST_CAUSES:] = [f"and {count(len(told) - _MOST_CAUSES, 'more change')}"]
    return "; ".join(told)


def recompiles_in_dump(contents: Contents) -> tuple[dict[str, int], list[Recompile], list[Finding]]:
    """The compiles by name; the recompiles, the largest program's first; and what was not read."""
    families: dict[tuple[str, PurePath], list[Candidate]] = {}
    for candidate in _inputs_of_compiles(contents):
        # Each folder is another process's, which has to compile everything for itself.
        key = _SERIAL.sub("", candidate.name), PurePath(candidate.file).parent
        families.setdefault(key, []).append(candidate)
    ranked, findings, counts = [], list[Finding](), Counter[str]()
    for (name, _), family in families.items():
        counts[name] += len(family)
        if len(family) > 1 and (readable := list(_readable(name, family, findings))):
            size = max(len(candidate.module.instructions) for candidate in readable)
            ranked.append((size, list(_paired(name, readable))))
    ranked.sort(key=lambda pair: -pair[0])
    return dict(counts), [recompile for _, own in ranked for recompile in own], findings


def _inputs_of_compiles(contents: Contents) -> list[Candidate]:
    firsts = [compiled._files[0].candidate for compiled in compiles_in(contents)]
    # Beside those, a module with no such stage is one of the compiler's own, as in autotuning.
    inputs = [first for first in firsts if first.stage.endswith("before_optimizations")]
    return inputs or firsts or contents.candidates


def _readable(name: str, family: list[Candidate], findings: list[Finding]) -> Iterator[Candidate]:
    if len(family) > _MOST_COMPARED:
        message = (
            f"of the {len(family):,} modules of {name}, the last {_MOST_COMPARED} are compared"
        )
        findings.append(Finding(_SKIPPED, "note", message, file=family[0].file))
    for candidate in family[-_MOST_COMPARED:]:
        try:
            if not errors(candidate.module.findings):
                yield candidate
                continue
            fault = "it is cut short or damaged"
        except HloLabError as error:
            fault = str(error)
        message = f"{candidate.label} is not compared: {fault}"
        findings.append(Finding(_SKIPPED, "note", message, None, candidate.line, candidate.file))


def _paired(name: str, family: Sequence[Candidate]) -> Iterator[Recompile]:
    """Each module goes with the most similar one before it, and among equals with the latest."""
    tallies = [_opcodes(candidate.module) for candidate in family]
    for later in range(1, len(family)):
        likeness, earlier = max((_likeness(tallies[n], tallies[later]), n) for n in range(later))
        if likeness >= _LEAST_LIKENESS or not name.startswith(_SHARED_NAMES):
            a, b = family[earlier], family[later]
            yield Recompile(name, f"{_place(a)} to {_place(b)}", partial(_compare, a, b))


def _opcodes(module: Module) -> Counter[str]:
    """Counts the opcodes that do work, or all if none does."""
    from hlo_lab.ops.traits import PLUMBING  # It imports NumPy, which a log does not need.

    every = Counter(instruction.opcode for instruction in module.instructions)
    idle = PLUMBING | {"broadcast"}
    return Counter({name: n for name, n in every.items() if name not in idle}) or every


def _likeness(a: Counter[str], b: Counter[str]) -> float:
    return 2 * (a & b).total() / (a.total() + b.total())


def _place(candidate: Candidate) -> str:
    return candidate.place if candidate.number is None else f"module_{candidate.number:04}"


def _compare(old: Candidate, new: Candidate) -> tuple[Finding, Diff]:
    found = diff(old.module, new.module)
    return Finding(_CODE, "warning", _reason(found), line=new.line, file=new.file), found


def _reason(found: Diff) -> str:
    if found.equal:
        is_elided = any(instruction.is_elided for instruction in found.ir_after.instructions)
        hidden = ", unless a constant printed as {...} differs" if is_elided else ""
        return (
            f"the modules are the same{hidden}: the function was made anew, a cache was cleared "
            "or full, or another process compiled it"
        )
    structure = [
        f"{count(len(names), 'instruction')} {word} ({listing(_commonest(module, names), 3)})"
        for word, module, names in (
            ("added", found.ir_after, found.added),
            ("removed", found.ir_before, found.removed),
        )
        if names
    ]
    # What comes from outside is the cause, and the rest follows from it.
    edits = list(_of_inputs(found)) or ([] if structure else list(_of_others(found)))
    return "; ".join(filter(None, [_causes(edits), *structure]))


def _commonest(module: Module, names: Sequence[str]) -> list[str]:
    return [opcode for opcode, _ in Counter(module[name].opcode for name in names).most_common()]


def _of_inputs(found: Diff) -> Iterator[tuple[str, str]]:
    module = found.ir_after
    for parameter in module.entry.parameters:
        for edit in found.edits.get(module.label(module.entry, parameter.name), ()):
            if edit.part != "number":
                yield f"parameter {parameter.literal} ({parameter.name})", _change(edit)
    for name, edits in found.edits.items():
        yield from ((name, _change(edit)) for edit in edits if edit.part == "value")


def _of_others(found: Diff) -> Iterator[tuple[str, str]]:
    edits = [(name, change) for name, own in found.edits.items() for change in own]
    edits.sort(key=lambda pair: pair[1].part in ("shape", "operands"))
    for name, edit in edits or [("the header", change) for change in found.header]:
        yield name, _change(edit)


def _change(edit: Edit) -> str:
    return edit.detail or _from_to(edit.part, edit.old, edit.new)


def _from_to(part: str, old: str, new: str) -> str:
    same = next((n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), 0)
    if max(len(old), len(new)) > _WIDTH and (start := same - _WIDTH // 4) > 0:
        old, new = f"…{old[start:]}", f"…{new[start:]}"
    return f"{part} from {shorten(old, _WIDTH) or 'none'} to {shorten(new, _WIDTH) or 'none'}"


def function_labels(calls: Sequence[Call]) -> dict[tuple[str, str], str]:
    """A name for each function, by its `key`. Two of one name are told apart by their lines."""
    keys = dict.fromkeys(call.key for call in calls if not call.is_eager)
    uses = Counter(name for name, _ in keys)
    own = {(name, at): f"{name} at {at}" if uses[name] > 1 else name for name, at in keys}
    return own | {call.key: f"{call.name} (eager)" for call in calls if call.is_eager}


def recompiles_in_calls(calls: Sequence[Call]) -> list[Recompile]:
    """The recompiles among JAX's live calls, those of the user's functions first."""
    names, groups = function_labels(calls), dict[object, list[Call]]()
    for call in sorted(calls, key=lambda call: call.is_eager):
        # One op serves many lines, which have nothing to do with each other.
        groups.setdefault((call.key, call.is_eager and call.caller), []).append(call)
    return [
        Recompile(names[call.key], call.caller, partial(_explain_call, own, number))
        for own in groups.values()
        if not own[0].is_eager or len(own) > _USUAL_EAGER_COMPILES
        for number, call in enumerate(own[1:], 1)
    ]


def _explain_call(calls: list[Call], known: int) -> tuple[Finding, None]:
    """Why the call at `known` compiled, though those before it had."""
    old, new, advice = calls[known - 1], calls[known], ""
    earlier = next((x for x in reversed(calls[:known]) if x.arguments == new.arguments), None)
    if old.arguments is None or new.arguments is None:
        message = "this version of JAX does not show the arguments; compare the modules of a dump"
    elif earlier is None:
        message = _causes(_changes(old.arguments, new.arguments))
    elif new.is_eager:
        message = "the arguments are as before, so it was given a function that was made anew"
        advice = "define that once, or put the call under jax.jit"
    elif earlier.identity != new.identity:
        message = "the arguments are as before, but the function was made anew"
        advice = "call jax.jit on it once"
    else:
        message = (
            "the arguments look as before: a static one is not equal to its earlier self, a "
            "setting of JAX changed, or a cache was cleared"
        )
    file, _, line = new.caller.rpartition(":")
    source = Source(file, int(line)) if line.isdecimal() else None
    return Finding(_CODE, "warning", message, advice=advice, source=source), None


def _changes(old: dict[str, Argument], new: dict[str, Argument]) -> Iterator[tuple[str, str]]:
    for name in new:
        if name in old and (parts := list(_of_argument(old[name], new[name]))):
            yield name, listing(parts)
    yield from ((name, "new") for name in new if name not in old)
    yield from ((name, "gone") for name in old if name not in new)


def _of_argument(old: Argument, new: Argument) -> Iterator[str]:
    if old.static != new.static:
        yield _from_to("static value", old.static, new.static)
        return
    if old.dtype != new.dtype:
        yield _from_to("type", old.dtype, new.dtype)
    if len(old.shape) != len(new.shape):
        yield _from_to("shape", str(old.shape), str(new.shape))
    else:
        sizes = enumerate(zip(old.shape, new.shape, strict=True))
        yield from (f"dimension {axis} from {a} to {b}" for axis, (a, b) in sizes if a != b)
    if old.sharding != new.sharding:
        yield _from_to("sharding", old.sharding or "uncommitted", new.sharding or "uncommitted")
