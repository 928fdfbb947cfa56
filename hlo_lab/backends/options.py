"""`RunOptions`: what a verb's `timeout`, `seed`, `check` and `constants` are to every backend."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial

from hlo_lab.backends.arguments import Constants, constant_values, elided_in, invention_notes
from hlo_lab.backends.callbacks import Recording
from hlo_lab.ir.deadlines import Deadline
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Module
from hlo_lab.ir.traversal import without_dead_computations
from hlo_lab.ir.tuple_tree import unflatten
from hlo_lab.transforms.runnable import runnable


@dataclass(frozen=True, eq=False)
class RunOptions:
    """The options of `hl.run`, which hold for every backend and for every part of a module.

    A verb makes one from its user's arguments, and a wrong value raises `HloLabError` here.
    """

    timeout: float | None = None
    seed: int = 0
    check: bool = True
    constants: Constants = None
    _: KW_ONLY
    effects: bool = False
    """Whether the program's prints and other effects happen. Only `hl.run` asks for them."""
    donates: bool = False
    """Whether a compile that is never run keeps the module's donation, for its memory figures."""
    recording: Recording | None = field(default_factory=Recording)
    """What callbacks with an effect have returned, which every run with these options gets again.
    None on a cluster, where the user's functions are out of reach."""
    bound_constants: Mapping[tuple[str, str], object] | None = None
    """After `bound_to`, the value of each elided constant, by its computation and its name.
    It then takes the place of `constants`."""
    notes: tuple[str, ...] = ()
    """For each run that uses the bound constants."""

    def __post_init__(self) -> None:
        timeout, seed = self.timeout, self.seed
        if timeout is not None and not (isinstance(timeout, numbers.Real) and float(timeout) > 0):
            raise HloLabError(
                f"timeout= takes a positive number of seconds or None, not {timeout!r}."
            )
        if not isinstance(seed, numbers.Integral) or int(seed) < 0:
            raise HloLabError(f"seed= takes a whole number from 0, not {seed!r}.")
        object.__setattr__(self, "seed", int(seed))

    def bound_to(self, module: Module) -> RunOptions:
        """These options with a value for each elided constant of `module`. Binding twice is free.

        Bind before you run parts of a module: each part would invent other values by itself.
        """
        if self.constants is None:
            return self
        work = partial(self._bind, module)
        return Deadline(self.timeout).prepare(work, f"preparing the constants of {module.name}")

    def _bind(self, module: Module) -> RunOptions:
        ready = without_dead_computations(module)
        if isinstance(self.constants, str) and elided_in(module, ready):
            # Invented values suit their use, which is found in today's HLO.
            ready = runnable(module, self.check).module
        elided = elided_in(module, ready)
        values = constant_values(module, ready, elided, self.constants, self.seed)
        bound = {
            (owner.name, constant.name): unflatten(constant.shape, leaves)
            for (_, owner, constant), leaves in zip(elided, values, strict=True)
        }
        notes = invention_notes(elided, self.constants, self.seed)
        # The given values go, or a cluster would be sent each twice.
        return replace(self, constants=None, bound_constants=bound, notes=notes)

    def constants_in(self, module: Module) -> Constants:
        """`constants=` for the bound module, or for one made from it by cutting and inlining."""
        if not (bound := self.bound_constants):
            return self.constants
        by_name = {name: value for (_, name), value in bound.items()}
        return {
            module.label(owner, constant.name): bound.get(
                (owner.name, constant.name), by_name[constant.name]
            )
            for owner, constant in module.walk()
            if constant.is_elided and constant.name in by_name
        }
