"""`Program`: one of the two modules of a comparison, with the values that it runs on."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from hlo_lab.backends.arguments import devices_in, resolve_arguments
from hlo_lab.backends.options import RunOptions
from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.shapes import ELEMENT_TYPES, ArrayShape, Shape, kind_of
from hlo_lab.transforms.runnable import runnable

# These describe the parameters and the result as they were.
_SIGNATURE_FIELDS = (
    "entry_computation_layout",
    "input_output_alias",
    "buffer_donor",
    "allow_spmd_sharding_propagation_to_output",
)


@dataclass(eq=False)
class Program:
    """A module on its way to a run. Each step of the preparation fills in or changes a part."""

    name: str
    module: Module
    options: RunOptions
    inputs: Sequence[object] | None = None

    def __post_init__(self) -> None:
        self.binding = self.module.binding
        """That of the module as it was loaded. A rewrite loses it."""

    @cached_property
    def ready(self) -> Module:
        """The module as it was loaded, in today's HLO and with every shape spelled out."""
        return runnable(self.module, self.options.check).module

    @property
    def weights(self) -> Mapping[int, object]:
        """The values that the program holds for itself, by the number of their parameter."""
        return getattr(self.binding, "weights", {})

    def checked(self, inputs: object) -> list[object]:
        """An array of the right type for each parameter. For None, they are generated."""
        seed, devices = self.options.seed, devices_in(inputs) or 1
        return resolve_arguments(self.module, self.ready, inputs, [], None, seed, devices).inputs

    def rewrite(
        self,
        instructions: Iterable[Instruction],
        root_name: str,
        output_paths: Sequence[str | None],
        input_paths: Sequence[str | None],
    ) -> None:
        """Gives the module another entry computation, with these paths."""
        old = self.module
        entry = Computation(old.entry_name, tuple(instructions), root_name, old.entry.attributes)
        header = old.attributes.without(*_SIGNATURE_FIELDS)
        module = replace(old.with_computation(entry), attributes=header, inputs=None)
        known = [path for path in output_paths if path is not None]
        module = module.with_signature([path or "" for path in input_paths], known, None)
        if module.signature and len(known) < len(output_paths):
            module = replace(module, signature=replace(module.signature, root=None))
        self.module = module


def are_alike(first: Shape, second: Shape) -> bool:
    """Whether two shapes hold the same values, if perhaps at different precisions."""
    if not (isinstance(first, ArrayShape) and isinstance(second, ArrayShape)):
        return first.text(layout=False) == second.text(layout=False)
    kinds = kind_of(first.element_type), kind_of(second.element_type)
    is_integer = set(kinds) == {"signed", "unsigned"}
    return first.dimensions == second.dimensions and (kinds[0] == kinds[1] or is_integer)


def is_narrower(first: Shape, second: Shape) -> bool:
    """Whether the first is an array of a type with fewer bits than the second's."""
    if not (isinstance(first, ArrayShape) and isinstance(second, ArrayShape)):
        return False
    ours, theirs = ELEMENT_TYPES.get(first.element_type), ELEMENT_TYPES.get(second.element_type)
    return bool(ours and theirs and ours.bits < theirs.bits)


def is_token(shape: Shape) -> bool:
    """Whether a shape is that of a token, which holds no data."""
    return isinstance(shape, ArrayShape) and shape.is_token
