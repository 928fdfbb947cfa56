"""The modules that a profile embeds, by the names that its tables give them."""

import gc
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from hlo_lab import module as public
from hlo_lab.analysis.scopes import op_name
from hlo_lab.inputs.protos.modules import binary_candidate
from hlo_lab.inputs.source_texts import with_source_texts
from hlo_lab.ir.errors import HloLabError, UnknownNameError
from hlo_lab.ir.module import Module
from hlo_lab.ir.wording import did_you_mean, listing
from hlo_lab.tools.profile.trace import Program

TORCH_GRAPH = "SyncTensorsGraph"
_UNKNOWN = "unknown module"
_AROUND_FUNCTION = re.compile(r"^a_inference_|__XlaMustCompile_[\w.]*+")


def as_live(module: Module) -> Module:
    """A module that this process traced and compiled, with the text of the user's files."""
    if graph := _tensorflow_graph(module.name):
        from hlo_lab.inputs.frameworks.tensorflow_lines import Lines

        module = Lines(graph).annotate(module, [op_name(x) for x in module.entry.parameters])
    module = with_source_texts(replace(module, is_live=True), None)
    # In a live module an op with no frame takes a neighbour's line. But torch's backward pass has
    # no frames, and would then be taken for a part of the optimiser's step.
    return replace(module, is_live=not module.name.startswith(TORCH_GRAPH))


def _tensorflow_graph(module: str) -> Any:
    """The graph that a module was compiled from, which alone has the user's lines."""
    if not (module.startswith("a_inference_") and sys.modules.get("tensorflow")):
        return None
    for function in gc.get_objects():
        if type(function).__name__ == "ConcreteFunction":
            # XLA allows no name to start with two underscores.
            name = re.sub(r"\W", "_", f"a{function.name.decode()[1:]}__", flags=re.ASCII)
            if module.startswith(name):
                return function.graph
    return None


def short_name(module: str) -> str:
    """A module's name for a caption. TensorFlow's have their settings and hashes in them."""
    return _AROUND_FUNCTION.sub("", module)


class Programs(Mapping[str, public.Module]):
    """The embedded modules by name, each read when it is first asked for.

    A name that several programs have is followed by the id, unless only that one ran.
    """

    def __init__(
        self,
        protos: Mapping[str, bytes],
        ran: Iterable[Program],
        only_those: bool,
        finish: Callable[[Module], Module],
    ) -> None:
        """The profiler embeds every module that its process holds, whether or not it `ran`.

        `finish` adds to a module what is known of it besides its proto.
        """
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
        self._finish = finish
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
            self._read[name] = public.Module(self._finish(found.module))
        return self._read[name]

    def __contains__(self, name: object) -> bool:
        return name in self._protos

    def __iter__(self) -> Iterator[str]:
        return iter(self._protos)

    def __len__(self) -> int:
        return len(self._protos)

    def __repr__(self) -> str:
        return f"<{listing(list(self), most=20)}>"
