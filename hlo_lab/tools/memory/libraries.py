"""Adds what library fusions hold to a buffer assignment.

On the CPU, XLA hands some fusions to a library such as YNNPACK, which allocates their
intermediate arrays itself. XLA's buffer assignment has only their operands and results.
"""

import os
import re
import sys
from importlib import metadata

from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation, Module
from hlo_lab.ir.wording import byte_size
from hlo_lab.tools.memory import origins
from hlo_lab.tools.memory.library_loops import Policy, held_at_once
from hlo_lab.tools.memory.model import LIBRARY, Assignment, Buffer

_Release = tuple[int, ...]

_KIND = re.compile(r"fusion_config\W{1,12}kind\W{1,12}__(\w{1,30})_fusion")
_USUAL_NAME = re.compile(r"(?:ynn|xnn|onednn)_fusion")
_YNNPACK: dict[_Release, Policy] = {
    (0, 10): Policy(isolates_dots=True, packs_rhs=True),
    (0, 11): Policy(splits_long_contractions=True, stores_lhs=True),
    (0, 12): Policy(splits_long_contractions=True, packs_rhs=True),
}
"""By the release of jaxlib. Any other release is taken to be like the nearest of these."""
_OP_BY_OP = Policy(shares_loops=False)


def mentioned_in(text: str) -> bool:
    """Whether a module's text has a library fusion."""
    return _KIND.search(text) is not None


def most_held(module: Module) -> int:
    """The bytes inside the module's fullest library fusion, with the installed jaxlib."""
    return _most(_buffers_by_fusion(module, _release(None)))


def add_buffers(found: Assignment, module: Module, jaxlib: str | None) -> None:
    """Adds our estimate of the arrays in each library fusion, at that fusion's steps.

    `jaxlib` is the version that compiled the module, or None if that is not known.
    """
    if not any(map(_library, module.instructions)):
        return
    release = _release(jaxlib)
    inside = _buffers_by_fusion(module, release)
    added = [
        Buffer(buffer.name, (), buffer.size, buffer.shape, LIBRARY, start=step, end=step)
        for step, name in enumerate(found.schedule)
        for buffer in inside.get(name, ())
    ]
    origins.describe(added, module)
    found.buffers += added
    most = _most(inside)
    if added:
        found.notes.append(
            f"XLA's own figures leave out what a library fusion allocates inside. We estimate up "
            f"to {byte_size(most)}, and list those arrays with the kind {LIBRARY}."
        )
    if jaxlib is None:
        worst, other = max((_most(_buffers_by_fusion(module, x)), x) for x in _YNNPACK)
        if worst > 2 * most:
            found.notes.append(
                f"Library fusions are estimated as jaxlib {_dotted(release)} runs them. If jaxlib "
                f"{_dotted(other)} compiled this module, one holds about {byte_size(worst)}."
            )


def note_unseen(found: Assignment) -> None:
    """Says so if the assignment names library fusions, whose contents are not at hand."""
    if any(_USUAL_NAME.match(buffer.name) for buffer in found.buffers):
        found.notes.append(
            "What its library fusions allocate inside is not counted, and can be far more. To have "
            "it estimated, keep the dump's *after_optimizations.txt beside the buffer assignment."
        )


def _buffers_by_fusion(module: Module, release: _Release) -> dict[str, list[Buffer]]:
    found = {}
    for owner, fusion in module.walk():
        if (library := _library(fusion)) and (body := _body(module, fusion)):
            policy = _YNNPACK[release] if library == "ynn" else _OP_BY_OP
            found[module.label(owner, fusion.name)] = [
                Buffer(
                    module.label(body, held.instruction.name), (), held.size, held.shape, LIBRARY
                )
                for held in held_at_once(body, policy, _threads())
            ]
    return found


def _threads() -> int:
    """XLA starts a thread for each core that the process may use."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _library(instruction: Instruction) -> str | None:
    """The library that runs a fusion, such as "ynn"."""
    if instruction.opcode != "fusion":
        return None
    kind = _KIND.search(instruction.attributes.get("backend_config", ""))
    return kind[1] if kind else None


def _body(module: Module, fusion: Instruction) -> Computation | None:
    return module.computations.get(fusion.calls[0][1]) if fusion.calls else None


def _most(inside: dict[str, list[Buffer]]) -> int:
    return max((sum(x.size for x in buffers) for buffers in inside.values()), default=0)


def _release(jaxlib: str | None) -> _Release:
    """The nearest release that we know to a version of jaxlib, or to the installed one."""
    numbers = tuple(map(int, re.findall(r"\d+", jaxlib or metadata.version("jaxlib"))[:2]))
    return max((known for known in _YNNPACK if known <= numbers), default=min(_YNNPACK))


def _dotted(release: _Release) -> str:
    return ".".join(map(str, release))
