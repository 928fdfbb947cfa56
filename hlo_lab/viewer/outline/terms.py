"""Instructions in the user's own terms: their Python lines, and the paths of their values."""

from collections.abc import Iterable
from functools import cached_property

from hlo_lab.ir.frames import Source
from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.signature import output_name


class UserTerms:
    """The lines and paths of a module's instructions, found as they are asked for.

    The browser knows a line by its key, which is its place in `sources`.
    """

    def __init__(self, module: Module) -> None:
        self.module = module
        self.sources: list[Source] = []
        self._keys: dict[Source, int] = {}
        self._within: dict[str, frozenset[int]] = {}

    def key_of(self, owner: Computation, instruction: Instruction) -> int | None:
        """The key of an instruction's own line, if it has one."""
        source = self.module.source_of(owner, instruction)
        return None if source is None else self._key(source)

    def keys_of(self, owner: Computation, instruction: Instruction) -> list[int]:
        """Its own line and, in a helper that several lines call, such as `relu`, theirs."""
        if (key := self.key_of(owner, instruction)) is None:
            return []
        origins = self.module.origins
        if owner.name == self.module.entry_name or origins.own(instruction).source:
            return [key]
        return list(dict.fromkeys([key, *map(self._key, origins.all_sources(owner, instruction))]))

    def _key(self, source: Source) -> int:
        if source not in self._keys:
            self._keys[source] = len(self.sources)
            self.sources.append(source)
        return self._keys[source]

    def keys_within(self, owner: Computation, instructions: Iterable[Instruction]) -> set[int]:
        """The lines of some instructions, and of all that they call."""
        keys = set[int]()
        for instruction in instructions:
            if (key := self.key_of(owner, instruction)) is not None:
                keys.add(key)
            for _, callee in instruction.calls:
                keys |= self._keys_below(callee)
        return keys

    def _keys_below(self, name: str) -> frozenset[int]:
        """A shared helper's ops add none: in each call they belong to that call's own line."""
        if name not in self._within:
            keys, seen, pending = set[int](), {name}, [name]
            while pending:
                if (known := self._within.get(current := pending.pop())) is not None:
                    keys |= known
                elif owner := self.module.computations.get(current):
                    found = (self.keys_of(owner, member) for member in owner.instructions)
                    keys.update(own[0] for own in found if len(own) == 1)
                    callees = {callee for x in owner.instructions for _, callee in x.calls} - seen
                    seen |= callees
                    pending += sorted(callees)
            self._within[name] = frozenset(keys)
        return self._within[name]

    def input_path(self, owner: Computation, name: str) -> str:
        """The argument that a parameter of the entry stands for, or nothing."""
        return self._inputs.get(name, "") if owner.name == self.module.entry_name else ""

    def output_paths(self, owner: Computation, name: str) -> list[str]:
        """The outputs that an instruction of the entry gives, such as `result['loss']`."""
        return self._outputs.get(name, []) if owner.name == self.module.entry_name else []

    def operand_names(self, owner: Computation, instruction: Instruction) -> list[str]:
        """What to call each operand: by its path if it is an argument."""
        return [self.input_path(owner, name) or name for name in instruction.operands]

    def paths(self, owner: Computation, name: str) -> list[str]:
        """An instruction's argument and its outputs."""
        if name not in self._inputs and name not in self._outputs:
            return []
        return list(filter(None, [self.input_path(owner, name), *self.output_paths(owner, name)]))

    @cached_property
    def _inputs(self) -> dict[str, str]:
        pairs = zip(self.module.entry.parameters, self.module.input_paths, strict=True)
        return {parameter.name: path for parameter, path in pairs if path}

    @cached_property
    def _outputs(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for path, name in self.outputs:
            found.setdefault(name, []).append(path)
        return found

    @cached_property
    def outputs(self) -> list[tuple[str, str]]:
        """Each output that has a path, with the instruction that gives it."""
        entry, paths = self.module.entry, self.module.output_paths
        if all(path is None for path in paths):
            return []
        givers: list[str] = []
        pending = [entry.root]
        while pending and len(givers) < len(paths):
            giver = pending.pop()
            if giver.opcode == "tuple" and all(name in entry.by_name for name in giver.operands):
                pending += [entry.by_name[name] for name in reversed(giver.operands)]
            else:
                givers += [giver.name for _ in giver.shape.leaves()]
        pairs = enumerate(zip(paths, givers, strict=False))
        return [(output_name(path, n), name) for n, (path, name) in pairs if path is not None]


def tail(text: str, width: int) -> str:
    """A path or a scope, cut to `width` characters at its start, which tells the least."""
    return text if len(text) <= width else "…" + text[1 - width :]
