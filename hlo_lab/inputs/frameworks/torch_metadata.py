"""Gives each instruction of a trace the Python stack and the scope of the call that made it."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from hlo_lab.inputs.frameworks.frame_tables import Frame, FrameTablesBuilder, quoted
from hlo_lab.ir.attributes import fields
from hlo_lab.ir.frames import Source, user_source
from hlo_lab.ir.module import Instruction, Module

SCOPE = "hlo_lab_site_"
"""With a site's number, the scope that torch_xla is given while that site's ops are made."""

_SITE = re.compile(rf"{SCOPE}(\d+)")
_NOT_THE_USERS = re.compile(rf"{SCOPE}|(?:aten|xla|prim)_")


class Site(NamedTuple):
    """A call of one of torch's functions, or the part of the backward pass that stands for it."""

    frames: tuple[Frame, ...]
    """Innermost first."""
    layers: tuple[str, ...] = ()
    """The names of the `nn.Module`s that it is inside, outermost first."""
    is_backward: bool = False

    @property
    def source(self) -> Source | None:
        """The user's innermost line."""
        return user_source(Source(frame.file, frame.line) for frame in self.frames)


def with_sites(module: Module, sites: Sequence[Site], paths: Sequence[str]) -> Module:
    """The module with its sites as metadata. A parameter is called by its path, as in JAX."""
    tables = FrameTablesBuilder()
    frame_ids: dict[int, int] = {}
    inherited: dict[str, int] = {}

    def metadata(instruction: Instruction) -> str:
        known = fields(instruction.attributes.get("metadata", ""))
        *scopes, op = known.get("op_name", "").split("/")
        number = instruction.parameter_number
        if number is not None and paths[number]:
            return f"{{op_name={quoted(paths[number])}}}"
        # A view is made when it is first needed, which may be outside any call.
        numbers = _SITE.findall(known.get("op_name", "")) or [inherited.get(instruction.name)]
        if numbers[-1] is None or int(numbers[-1]) >= len(sites):
            return f"{{op_type={quoted(op)} op_name={quoted(op)}}}" if op else ""
        site = int(numbers[-1])
        inherited.update(dict.fromkeys(instruction.operands, site))
        if site not in frame_ids:
            frame_ids[site] = tables.frame_id(reversed(sites[site].frames))
        own = [x.rpartition(".")[0] or x for x in scopes if not _NOT_THE_USERS.match(x)]
        direction = ["backward"] if sites[site].is_backward else []
        name = quoted("/".join([*direction, *own, *sites[site].layers, op]))
        frame = f" stack_frame_id={frame_ids[site]}" if frame_ids[site] else ""
        return f"{{op_type={quoted(op)} op_name={name}{frame}}}"

    entry = module.entry
    texts = {x.name: metadata(x) for x in reversed(entry.instructions) if x is not entry.root}
    frames = tables.tables()

    def annotated(instruction: Instruction, text: str) -> Instruction:
        plain = instruction.attributes.without("metadata")
        return replace(
            instruction, attributes=plain.updated(metadata=text) if text else plain, frames=frames
        )

    definitions = tuple(
        replace(
            owner,
            instructions=tuple(
                annotated(x, texts.get(x.name, "") if owner is entry else "")
                for x in owner.instructions
            ),
        )
        for owner in module.definitions
    )
    return replace(module, definitions=definitions, frames=frames)
