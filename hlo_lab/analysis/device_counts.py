"""How many replicas and partitions a module is for."""

from collections.abc import Iterator
from dataclasses import dataclass

from hlo_lab.ir.errors import BackendError
from hlo_lab.ir.module import Module
from hlo_lab.ir.shardings import leaf_shardings
from hlo_lab.ir.wording import count
from hlo_lab.ops.collectives import Distributed, Mode, Reach
from hlo_lab.ops.custom_calls.shards import meshes_in
from hlo_lab.ops.opcodes.asynchronous import AsyncStart
from hlo_lab.ops.table import bind, definition_of

MOST_DEVICES = 1024
_HEADER = {"replica": "replica_count", "partition": "num_partitions"}


@dataclass(frozen=True)
class _Clue:
    """Evidence of how many replicas, partitions or devices there are."""

    noun: str
    """One of "replica", "partition" and "device"."""
    number: int
    is_exact: bool
    source: str

    def __str__(self) -> str:
        least = "" if self.is_exact else "at least "
        return f"{self.source} is for {least}{count(self.number, self.noun)}"

    def allows(self, replicas: int, partitions: int) -> bool:
        found = {"replica": replicas, "partition": partitions}.get(self.noun, replicas * partitions)
        return found == self.number if self.is_exact else found >= self.number


def device_counts(module: Module, wanted: int | None) -> tuple[int, int, list[str]]:
    """How many replicas and partitions to run, and notes on where those numbers are from."""
    stated, reaches = list(_stated(module)), list(_reaches(module))
    clues = [_Clue(x.mode.noun, x.least, x.is_exact, name) for name, x in reaches]
    tells_apart = any(x.mode is not Mode.REPLICAS for _, x in reaches)
    sharded = _sharded(module)
    notes = []
    is_global = _is_global(module, reaches)
    if sharded and is_global and wanted != _least(stated, "replica") * sharded.number:
        notes.append(
            f"{module.name} is sharded over {sharded.number:,} devices, but nothing in it depends "
            "on the partition, so one device computed the global arrays."
        )
        stated, sharded = [clue for clue in stated if clue.noun == "replica"], None
    if sharded and not any(x.is_exact and x.noun != "replica" for x in (*stated, *clues)):
        clues.append(sharded)
    asked = [_Clue("device", wanted, True, "this run (by devices= or PerDevice)")] if wanted else []
    if stated and wanted:
        # The header leaves out a count of 1.
        number = _least(stated + clues, "replica") * _least(stated + clues, "partition")
        clues += [] if _exact(clues, "device") else [_Clue("device", number, True, module.name)]
    replicas, partitions = _solved(module, [*stated, *clues, *asked], tells_apart)
    return replicas, partitions, notes + _inferred(stated + asked, clues, replicas, partitions)


def global_width(module: Module) -> int | None:
    """Over how many devices the module is sharded, if one device can compute it as well."""
    sharded = _sharded(module)
    return sharded.number if sharded and _is_global(module, list(_reaches(module))) else None


def _is_global(module: Module, reaches: list[tuple[str, Reach]]) -> bool:
    return all(x.mode is Mode.REPLICAS for _, x in reaches) and not is_partitioned(module)


def _solved(module: Module, clues: list[_Clue], prefers_partitions: bool) -> tuple[int, int]:
    replicas, partitions = _least(clues, "replica"), _least(clues, "partition")
    if (total := _least(clues, "device")) > replicas * partitions:
        if prefers_partitions and not _exact(clues, "partition"):
            partitions = total // replicas
        elif not _exact(clues, "replica"):
            replicas = total // partitions
    if wrong := next((x for x in clues if not x.allows(replicas, partitions)), None):
        telling = [
            x for x in clues if x.allows(replicas, partitions) and (x.number > 1 or x.is_exact)
        ]
        other = min(telling, key=lambda x: x.noun != wrong.noun, default=f"{module.name} is for 1")
        message = f"{module.name} cannot run: {other}, but {wrong}."
        raise BackendError(message, stage="prepare")
    if replicas * partitions > MOST_DEVICES:
        raise BackendError(
            f"{module.name} cannot run: {max(clues, key=lambda clue: clue.number)}, and "
            f"hlo-lab runs at most {MOST_DEVICES:,} devices in all.",
            stage="prepare",
        )
    return replicas, partitions


def _exact(clues: list[_Clue], noun: str) -> int | None:
    return next((clue.number for clue in clues if clue.noun == noun and clue.is_exact), None)


def _least(clues: list[_Clue], noun: str) -> int:
    return _exact(clues, noun) or max((x.number for x in clues if x.noun == noun), default=1)


def _inferred(given: list[_Clue], clues: list[_Clue], replicas: int, partitions: int) -> list[str]:
    if not clues or _exact(given, "device"):
        return []
    if replicas * partitions == _least(given, "replica") * _least(given, "partition"):
        if given or any(clue.is_exact for clue in clues):
            return []
        return [
            f"{clues[0].source} depends on the number of devices, which the module does not give, "
            "so it ran on one. For more, pass hl.PerDevice inputs, or devices= to hl.Xla or "
            "hl.Reference."
        ]
    ran = [
        count(n, noun) for n, noun in ((replicas, "replica"), (partitions, "partition")) if n > 1
    ]
    best = max(clues, key=lambda clue: (clue.number, clue.is_exact))
    return [f"Inferred {' of '.join(ran)}, which the header does not give: {best}."]


def _stated(module: Module) -> Iterator[_Clue]:
    for noun, key in _HEADER.items():
        if key in module.attributes:
            if (number := module.attributes.integer(key) or 0) < 1:
                found = f"{key}={module.attributes[key]}"
                message = f"{module.name} has {found}, where a number from 1 is expected."
                raise BackendError(message, stage="prepare")
            yield _Clue(noun, number, True, f"the header ({key}={number})")


def _reaches(module: Module) -> Iterator[tuple[str, Reach]]:
    for owner, instruction in module.walk():
        if issubclass(definition_of(instruction) or object, (Distributed, AsyncStart)):
            operands = [owner.by_name[name].shape for name in instruction.operands]
            op = bind(instruction, operands, module.computations)
            op = op.wrapped if isinstance(op, AsyncStart) else op
            if isinstance(op, Distributed):
                yield from ((module.label(owner, instruction.name), reach) for reach in op.reach())


def _sharded(module: Module) -> _Clue | None:
    """The widest mesh or sharding, if it has several devices."""
    meshes = meshes_in(module.attributes.get("frontend_attributes", ""))
    widths = {f"Shardy's @{name}": mesh.devices.count for name, mesh in meshes.items()}
    texts = {x.attributes["sharding"]: x for x in module.instructions if "sharding" in x.attributes}
    for text, instruction in texts.items():
        counts = (leaf.devices.count for leaf in leaf_shardings(text) if leaf.devices)
        widths[f"the sharding of {instruction.name}"] = max(counts, default=1)
    source = max(widths, key=widths.__getitem__, default="")
    return _Clue("partition", widths[source], True, source) if widths.get(source, 1) > 1 else None


def is_partitioned(module: Module) -> bool:
    """Whether the module has been through the SPMD partitioner.

    The partitioner keeps the shardings of parameters, and adds to the entry's name.
    """
    return "_spmd" in module.entry_name or module.attributes.get("is_scheduled") == "true"
