"""The way back from what XLA made of a module to the user's instructions and Python lines."""

import re
from collections import defaultdict
from dataclasses import replace
from functools import cached_property

from hlo_lab.ir.attributes import STRING, fields
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation, Module
from hlo_lab.transforms.driver import users_own

PRODUCTS = ("dot", "convolution", "ragged-dot", "scaled-dot")
_OP_NAME = re.compile(rf"op_name=({STRING})")
_Place = tuple[Computation, Instruction]


def op_name(instruction: Instruction) -> str:
    return fields(instruction.attributes.get("metadata", "")).get("op_name", "")


class Origins:
    """A module is compiled without metadata, so each old name comes back as an `op_name`."""

    def __init__(self, original: Module) -> None:
        self._original = original
        self._labels: dict[tuple[str, str], list[str]] = {}

    def of(self, computation: str, instruction: str) -> list[str]:
        return self._labels.get((computation, instruction), [])

    def restored(self, compiled: Module) -> Module:
        """With the metadata of the user's instructions in place of their names."""
        definitions = tuple(
            replace(computation, instructions=tuple(self._restored(computation.name, y) for y in computation.instructions))
            for computation in compiled.definitions
        )
        return replace(compiled, definitions=definitions, frames=self._original.frames)

    def _restored(self, computation: str, instruction: Instruction) -> Instruction:
        # XLA joins the names of the ops that it merges.
        paths = [path for name in op_name(instruction).split(";") if (path := self._path(name))]
        if not paths and len(twins := self._products.get(_look(instruction), [])) == 1:
            paths = [twins]
        self._labels[computation, instruction.name] = [
            self._original.label(owner, theirs.name) for *_, (owner, theirs) in paths
        ]
        attributes = instruction.attributes.without("metadata")
        if paths and (metadata := paths[0][-1][1].attributes.get("metadata")):
            # As XLA does when it inlines a call.
            scopes = [x[1][1:-1] for _, y in paths[0] if (x := _OP_NAME.search(y.attributes.text))]
            is_whole = len(scopes) < 2 or scopes[-1].startswith(scopes[0])
            whole = (
                metadata
                if is_whole
                else _OP_NAME.sub(lambda _: f'op_name="{"/".join(scopes)}"', metadata)
            )
            attributes = attributes.updated(metadata=whole)
        return replace(instruction, attributes=attributes, frames=self._original.frames)

    def _path(self, name: str) -> list[_Place]:
        """The user's calls that were inlined, and then the instruction."""
        parts = name.split("/")
        found = (
            users_own(self._original, f"{before}/{part}") or users_own(self._original, part)
            for before, part in zip(["", *parts], parts, strict=False)
        )
        return [place for place in found if place and place[1].opcode != "parameter"]

    @cached_property
    def _products(self) -> dict[tuple[object, ...], list[_Place]]:
        """XLA on CPU drops the metadata of a convolution when it reorders the dimensions."""
        found = defaultdict(list)
        for owner, instruction in self._original.walk():
            if instruction.opcode in PRODUCTS:
                found[_look(instruction)].append((owner, instruction))
        return found


def _look(instruction: Instruction) -> tuple[object, ...]:
    sizes = (size for leaf in instruction.shape.leaves() for size in leaf.dimensions)
    return instruction.opcode, instruction.attributes.get("window"), *sorted(sizes)
