"""The way back from a module that the worker compiled to the user's instructions and lines."""

import re
from collections import defaultdict
from dataclasses import replace
from functools import cached_property

from hlo_lab.analysis.scopes import op_name
from hlo_lab.ir.attributes import STRING, escape_controls
from hlo_lab.ir.frames import metadata_in
from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.origins import Origin
from hlo_lab.ops.traits import PRODUCTS
from hlo_lab.transforms.driver import users_own

_FIELD = re.compile(rf"(\w++)=({STRING}|\{{[^{{}}]*+\}}|\S*+)")
_Place = tuple[Computation, Instruction]


class Restorer:
    """Maps the instructions of a module that we compiled back to the user's.

    It is compiled without metadata, so each old name comes back as an `op_name`, after those of
    the calls that were inlined.
    """

    def __init__(self, original: Module) -> None:
        self.original = original
        self._labels: dict[tuple[str, str], list[str]] = {}

    def labels_of(self, computation: str, instruction: str) -> list[str]:
        """The user's instructions that a compiled one was made from, once it is `restored`."""
        return self._labels.get((computation, instruction), [])

    def restored(self, compiled: Module) -> Module:
        """The compiled module, with the user's metadata in place of the old names."""
        definitions = []
        for owner in compiled.definitions:
            instructions = tuple(self._restored(owner.name, x) for x in owner.instructions)
            definitions.append(replace(owner, instructions=instructions))
        module = replace(compiled, definitions=tuple(definitions), frames=self.original.frames)
        return module.with_texts_of(self.original)

    def path(self, name: str) -> list[_Place]:
        """For a compiled `op_name`, the user's calls that were inlined and then the instruction."""
        parts = name.split("/")
        found = (
            users_own(self.original, f"{before}/{part}") or users_own(self.original, part)
            for before, part in zip(["", *parts], parts, strict=False)
        )
        return [place for place in found if place]

    def origin(self, path: list[_Place]) -> Origin:
        """The line and the whole scope of a path's last instruction, in this one of its calls."""
        calls = [place for place in path[:-1] if place[1].calls]
        origin = self.original.origins.of(*path[-1], calls)
        scopes = [name for _, call in calls if (name := op_name(call))]
        # As XLA does when it inlines a call.
        if scopes and not origin.op_name.startswith(scopes[0]):
            return origin._replace(op_name="/".join([*scopes, origin.op_name]))
        return origin

    def _restored(self, computation: str, instruction: Instruction) -> Instruction:
        # XLA joins the names of the ops that it merges.
        named = (self.path(name) for name in op_name(instruction).split(";"))
        paths = [
            kept for path in named if (kept := [x for x in path if x[1].opcode != "parameter"])
        ]
        if not paths and len(alike := self._products.get(_product_key(instruction), [])) == 1:
            paths = [alike]
        self._labels[computation, instruction.name] = [
            self.original.label(owner, theirs.name) for *_, (owner, theirs) in paths
        ]
        attributes = instruction.attributes.without("metadata")
        if paths and (metadata := self._metadata(paths[0])):
            attributes = attributes.updated(metadata=f"{{{metadata}}}")
        return replace(instruction, attributes=attributes, frames=self.original.frames)

    def _metadata(self, path: list[_Place]) -> str:
        """An instruction's own metadata, with what it had from calls that are now gone."""
        theirs = path[-1][1]
        origin, own = self.origin(path), self.original.origins.own(theirs)
        fields = dict(_FIELD.findall(metadata_in(theirs.attributes.text)))
        if origin.op_name != own.op_name:
            fields["op_name"] = _quoted(origin.op_name)
        if origin.source and origin.source != own.source:
            fields |= {
                "source_file": _quoted(origin.source.file),
                "source_line": origin.source.line,
            }
        return " ".join(f"{key}={value}" for key, value in fields.items())

    @cached_property
    def _products(self) -> dict[tuple[object, ...], list[_Place]]:
        """XLA on CPU drops the metadata of a convolution when it reorders the dimensions."""
        found = defaultdict(list)
        for owner, instruction in self.original.walk():
            if instruction.opcode in PRODUCTS:
                found[_product_key(instruction)].append((owner, instruction))
        return found


def _product_key(instruction: Instruction) -> tuple[object, ...]:
    sizes = (size for leaf in instruction.shape.leaves() for size in leaf.dimensions)
    return instruction.opcode, instruction.attributes.get("window"), *sorted(sizes)


def _quoted(text: str) -> str:
    return escape_controls('"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"')
