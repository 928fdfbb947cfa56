"""Chooses the replicas and partitions that a module runs on."""

from dataclasses import dataclass

from hlo_lab.analysis.device_counts import MOST_DEVICES, device_counts, global_width
from hlo_lab.ir.module import Module
from hlo_lab.ir.wording import count
from hlo_lab.ops.faults import Invalid
from hlo_lab.ops.table import definition_of
from hlo_lab.transforms.devices import BORDERS


@dataclass(frozen=True)
class DeviceAssignment:
    """The replicas and partitions of a run."""

    replicas: int = 1
    partitions: int = 1
    is_global: bool = False
    """Whether XLA is to partition the module, which takes and returns global arrays."""
    has_shardy: bool = False
    rows: int = 1
    """How many lists of inputs and of outputs a run has, as on the reference."""

    @property
    def devices(self) -> int:
        """How many devices the run takes."""
        return self.replicas * self.partitions

    @property
    def for_pjrt(self) -> tuple[int, int, bool]:
        """Replicas, partitions and whether Shardy partitions."""
        if self.is_global:
            return self.replicas, self.partitions, self.has_shardy
        return self.devices, 1, False


@dataclass(frozen=True)
class Request:
    """The part of a call that decides how its module is prepared."""

    platform: str = "cpu"
    """JAX's name for it."""
    devices: int | None = None
    has_per_device_inputs: bool = False
    """Whether the inputs differ from device to device."""


def assign_devices(module: Module, request: Request) -> tuple[DeviceAssignment, list[str]]:
    """A module's device assignment, and notes on where its numbers are from."""
    try:
        replicas, partitions, notes = device_counts(module, request.devices)
        width = global_width(module)
    except (Invalid, KeyError):
        return DeviceAssignment(), []  # The module is wrong, and was not checked.
    rows = replicas * partitions
    if width and request.devices is None and _can_partition(module, replicas, width):
        partitions, notes = width, notes[1:]
    has_regions = any(definition_of(instruction) in BORDERS for instruction in module.instructions)
    if partitions == 1 or not (has_regions or (width and not request.has_per_device_inputs)):
        return DeviceAssignment(replicas, partitions, rows=rows), notes
    has_shardy = any(
        "xla.sdy." in instruction.attributes.text for instruction in module.instructions
    )
    notes.append(
        f"XLA partitioned {module.name} over {count(partitions, 'device')}. "
        "Its inputs and outputs are the global arrays."
    )
    return DeviceAssignment(replicas, partitions, True, has_shardy, rows), notes


def _can_partition(module: Module, replicas: int, width: int) -> bool:
    fits = module.attributes.integer("num_partitions") in (None, width)
    return fits and replicas * width <= MOST_DEVICES and not module.is_dynamic
