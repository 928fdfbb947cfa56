"""The modules that a profile embeds, and the way back from them to the user's instructions."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property

from hlo_lab import module as public
from hlo_lab.analysis.scopes import op_name
from hlo_lab.inputs.protos.modules import binary_candidate
from hlo_lab.ir.attributes import STRING
from hlo_lab.ir.errors import HloLabError, UnknownNameError
from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.wording import did_you_mean, listing
from hlo_lab.ops.traits import PRODUCTS
from hlo_lab.tools.profile.trace import Program
from hlo_lab.transforms.driver import users_own

_UNKNOWN = "unknown module"
_OP_NAME = re.compile(rf"op_name=({STRING})")
_Place = tuple[Computation, Instruction]


class Origins:
    """Maps the instructions of a module that we compiled back to the user's.

    It is compiled without metadata, so each old name comes back as an `op_name`.
    """

    def __init__(self, original: Module) -> None:
        self._original = original
        self._labels: dict[tuple[str, str], list[str]] = {}

    def of(self, computation: str, instruction: str) -> list[str]:
        """The user's instructions that a compiled one was made from, once it is `restored`."""
        return self._labels.get((computation, instruction), [])

    def restored(self, compiled: Module) -> Module:
        """The compiled module, with the user's metadata in place of the old names."""
        definitions = []
        for owner in compiled.definitions:
            instructions = tuple(self._restored(owner.name, x) for x in owner.instructions)
            definitions.append(replace(owner, instructions=instructions))
        return replace(compiled, definitions=tuple(definitions), frames=self._original.frames)

    def _restored(self, computation: str, instruction: Instruction) -> Instruction:
        # XLA joins the names of the ops that it merges.
        paths = [path for name in op_name(instruction).split(";") if (path := self._path(name))]
        if not paths and len(alike := self._products.get(_product_key(instruction), [])) == 1:
            paths = [alike]
        self._labels[computation, instruction.name] = [
            self._original.label(owner, theirs.name) for *_, (owner, theirs) in paths
        ]
        attributes = instruction.attributes.without("metadata")
        if paths and (metadata := paths[0][-1][1].attributes.get("metadata")):
            # As XLA does when it inlines a call.
            names = (_OP_NAME.search(caller.attributes.text) for _, caller in paths[0])
            scopes = [match[1][1:-1] for match in names if match]
            if len(scopes) > 1 and not scopes[-1].startswith(scopes[0]):
                metadata = _OP_NAME.sub(lambda _: f'op_name="{"/".join(scopes)}"', metadata)
            attributes = attributes.updated(metadata=metadata)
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
                found[_product_key(instruction)].append((owner, instruction))
        return found


def _product_key(instruction: Instruction) -> tuple[object, ...]:
    sizes = (size for leaf in instruction.shape.leaves() for size in leaf.dimensions)
    return instruction.opcode, instruction.attributes.get("window"), *sorted(sizes)


class Programs(Mapping[str, public.Module]):
    """The embedded modules by name, each read when it is first asked for.

    A name that several programs have is followed by the id, unless only that one ran.
    """

    def __init__(
        self,
        protos: Mapping[str, bytes],
        ran: Iterable[Program],
        only_those: bool,
        origins: Origins | None,
    ) -> None:
        """The profiler embeds every module that its process holds, whether or not it `ran`."""
        embedded = {Program.of(key): data for key, data in protos.items()}
        names = Counter(program.name for program in embedded)
        by_name = {program.name: program for program in embedded if names[program.name] == 1}
        by_number: dict[int | None, Program] = {
            program.number: program for program in embedded if program.number is not None
        }
        ran = list(dict.fromkeys(ran))
        running = Counter(program.name for program in ran if program.number is not None)

        def meant(program: Program) -> Program:
            if program in embedded or (program.number is not None and running[program.name] > 1):
                return program
            return (
                by_name.get(program.name) if program.name else by_number.get(program.number)
            ) or program

        self._meant = {program: meant(program) for program in ran}
        used = set(self._meant.values())
        kept = used if only_those else {*used, *embedded}
        in_use, in_all = (Counter(program.name for program in group) for group in (used, kept))
        self._names = {
            program: (program.name or _UNKNOWN)
            if program.number is None or (in_use if program in used else in_all)[program.name] == 1
            else f"{program.name or _UNKNOWN}({program.number})"
            for program in kept
        }
        self._protos = {
            self._names[program]: data for program, data in embedded.items() if program in kept
        }
        self._origins = origins
        self._read: dict[str, public.Module] = {}

    def name_of(self, program: Program) -> str:
        """The name of a program that ran, as the tables have it."""
        return self._names[self._meant[program]]

    def __getitem__(self, name: str) -> public.Module:
        if name not in self._protos:
            hint = did_you_mean(str(name), self) or f" It has {listing(list(self)) or 'none'}."
            raise UnknownNameError(f"The profile embeds no module named {name!r}.{hint}")
        if name not in self._read:
            if not (found := binary_candidate(self._protos[name], name)):
                raise HloLabError(f"The profile's copy of {name} is damaged.")
            module = self._origins.restored(found.module) if self._origins else found.module
            self._read[name] = public.Module(module)
        return self._read[name]

    def __contains__(self, name: object) -> bool:
        return name in self._protos

    def __iter__(self) -> Iterator[str]:
        return iter(self._protos)

    def __len__(self) -> int:
        return len(self._protos)

    def __repr__(self) -> str:
        return f"<{listing(list(self), most=20)}>"
