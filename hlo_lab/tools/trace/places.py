"""Finds the values of a Python line, a scope or a `checkpoint_name` in a trace."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from hlo_lab.backends.reference.trace import Trace
from hlo_lab.ir.errors import HloLabError, UnknownNameError
from hlo_lab.ir.frames import Source, file_label
from hlo_lab.ir.wording import did_you_mean, listing, shorten

_LINE = re.compile(r"(?:Cell )?(.+)(?::|, line )(\d{1,12})")
_TRANSFORM = re.compile(r"\w+\(|\)")


class Visit(NamedTuple):
    """The last run of an instruction by way of one chain of calls."""

    label: str
    position: int
    """Of its value in the instruction's history."""
    source: Source | None
    stack: tuple[Source, ...]
    """Its frames, and those of the calls."""
    scope: str
    """Its `op_name`, after those of the calls."""


def positions_at(trace: Trace, where: object) -> dict[str, int]:
    """The instructions at a place, each with the position of its last value there."""
    if isinstance(where, tuple) and [*map(type, where)] == [str, int]:
        where = Source(*where)
    if not isinstance(where, str | Source) or not where:
        raise HloLabError(
            'at() takes a line such as "model.py:42", a scope or a checkpoint_name, '
            f"not {shorten(repr(where), 60)}."
        )
    visits = list(_visits(trace))
    if isinstance(where, Source):
        found = _at_line(trace, visits, where)
    else:
        found = _named(trace, visits, where) or _in_scope(visits, where)
        if not found and (line := _LINE.fullmatch(where.strip())):
            found = _at_line(trace, visits, Source(line[1], int(line[2])))
    if not found:
        raise UnknownNameError(_no_such_name(trace, visits, str(where)))
    positions: dict[str, int] = {}
    for visit in found:
        positions[visit.label] = max(visit.position, positions.get(visit.label, 0))
    return positions


def _visits(trace: Trace) -> Iterator[Visit]:
    module = trace.ir_module
    for label, history in trace._histories.items():
        owner, instruction = module.find(label)
        for route, position in history.latest.items():
            calls = trace._routes[route]
            source = module.origins.of(owner, instruction, calls).source
            origins = [module.origins.own(op) for _, op in (*calls, (owner, instruction))]
            stack = tuple(frame for origin in origins for frame in origin.stack)
            yield Visit(label, position, source, stack, "/".join(x.op_name for x in origins))


def _named(trace: Trace, visits: list[Visit], name: str) -> list[Visit]:
    module = trace.ir_module
    labels = {
        module.label(module.computations[owner], instruction)
        for owner, instruction in module.checkpoint_names.get(name, ())
        if owner in module.computations
    }
    return [visit for visit in visits if visit.label in labels]


def _in_scope(visits: list[Visit], scope: str) -> list[Visit]:
    """JAX wraps a scope in the transformations that it went through: `jvp(encoder)/dense`."""
    pattern = re.compile(rf"(?:^|[/;(]){re.escape(scope.strip('/'))}(?:$|[/;)])")
    names = {visit.scope for visit in visits if scope.strip("/")}
    inside = {x for x in names if pattern.search(x) or pattern.search(_unwrapped(x))}
    return [visit for visit in visits if visit.scope in inside]


def _unwrapped(scope: str) -> str:
    return "/".join(filter(None, _TRANSFORM.sub("", scope).split("/")))


def _at_line(trace: Trace, visits: list[Visit], wanted: Source) -> list[Visit]:
    own = {visit.source for visit in visits if visit.source}
    frames = {frame for visit in visits for frame in visit.stack}
    files = _files_named(own, wanted.file) or _files_named(frames, wanted.file)
    if not files:
        known = sorted({file_label(source.file) for source in own})
        if not known:
            raise UnknownNameError(
                f"{trace.name} names no line of your code. Give a scope instead."
            )
        raise UnknownNameError(
            f"Nothing that ran is from {wanted.file}. Its lines are in {listing(known)}."
        )
    if len(files) > 1:
        raise UnknownNameError(f"{wanted.file} could be {listing(files)}. Give more of its path.")
    line = Source(files[0], wanted.line)
    # A line that only calls the user's own function stands for all that the call does.
    found = [x for x in visits if x.source == line] or [x for x in visits if line in x.stack]
    if found:
        return found
    module = trace.ir_module
    is_there = any(line in module.origins.all_sources(*place) for place in module.walk())
    reason = "has instructions, but none with a value" if is_there else "made no instruction"
    lines = {source.line for source in own | frames if source.file == line.file}
    nearest = sorted(sorted(lines, key=lambda n: (abs(n - line.line), n))[:3])
    choices = listing([str(Source(wanted.file, number)) for number in nearest])
    raise UnknownNameError(f"{wanted} {reason} in this run. The nearest with values: {choices}.")


def _files_named(sources: set[Source], name: str) -> list[str]:
    """The file of this name, or else those whose paths end with it."""
    files = sorted({source.file for source in sources})
    tail = "/" + name.replace("\\", "/").removeprefix("./")
    exact = [file for file in files if name in (file, file_label(file))]
    return exact or [file for file in files if ("/" + file.replace("\\", "/")).endswith(tail)]


def _no_such_name(trace: Trace, visits: list[Visit], name: str) -> str:
    module = trace.ir_module
    if name in module.checkpoint_names:
        return f"The value named {name!r} was not computed in this run."
    if name in module:
        return f"{name} is an instruction: its value is t[{name!r}]."
    scopes = {part for scope in {x.scope for x in visits} for part in _unwrapped(scope).split("/")}
    hint = did_you_mean(name, sorted({*scopes, *module.checkpoint_names}))
    if not hint and (source := next((x.source for x in reversed(visits) if x.source), None)):
        hint = f' A line is written as "{source}".'
    if not (module.checkpoint_names or did_you_mean(name, scopes)):
        hint += " A checkpoint_name is kept only when hlo-lab is given the function itself."
    return f"{trace.name} has no line, scope or checkpoint_name {name!r}.{hint}"
