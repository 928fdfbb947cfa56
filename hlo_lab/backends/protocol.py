"""Whatever can give a module's outputs: XLA, the reference interpreter, or a saved run."""

import os
import platform
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import ClassVar, Protocol

import numpy as np

from hlo_lab.backends import cluster
from hlo_lab.backends.arguments import Constants, constant_values, elided_in, resolve_arguments
from hlo_lab.backends.intermediates import with_values
from hlo_lab.backends.reference.run import interpret
from hlo_lab.backends.reference.settings import Reference
from hlo_lab.backends.result import Run
from hlo_lab.backends.saved_runs import is_saved_run, read_run
from hlo_lab.backends.xla import run as runtime
from hlo_lab.backends.xla.settings import PLATFORMS, Xla, xla_flags
from hlo_lab.backends.xla.versions import describe
from hlo_lab.ir.deadlines import Deadline
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Module
from hlo_lab.ir.wording import listing, shorten
from hlo_lab.transforms.runnable import runnable
from hlo_lab.transforms.trim import reachable
from hlo_lab.values.convert import leaves_of, nest
from hlo_lab.values.tolerance import are_identical

On = str | Xla | Reference | Run | os.PathLike[str]


class Backend(Protocol):
    is_live: ClassVar[bool]
    """Whether it can run any module. A saved run has only its own."""

    @property
    def name(self) -> str: ...

    def run(self, module: Module, inputs: object) -> Run:
        """Raises `BackendError` if it cannot, crashes or hangs."""
        ...


@dataclass(frozen=True, eq=False)
class RunOptions:
    """The options of `hl.run`, which hold for every backend and for every part of a module."""

    timeout: float | None = None
    seed: int = 0
    check: bool = True
    constants: Mapping[tuple[str, str], object] = field(default_factory=dict)
    """The value of each elided constant, by its computation and its name."""
    notes: tuple[str, ...] = ()
    """For each run that uses the constants."""

    def with_constants(self, module: Module, constants: Constants) -> "RunOptions":
        """Invented once, since a part of the module would number its constants otherwise."""
        if constants is None:
            return self
        work = partial(self._with_constants, module, constants)
        return Deadline(self.timeout).prepare(work, f"preparing the constants of {module.name}")

    def _with_constants(self, module: Module, constants: Constants) -> "RunOptions":
        ready = reachable(module)
        if isinstance(constants, str) and elided_in(module, ready):
            # Invented values suit their use, which is found in today's HLO.
            ready = runnable(module, self.check).module
        elided = elided_in(module, ready)
        values = constant_values(module, ready, elided, constants, self.seed)
        found = {
            (each.computation.name, each.instruction.name): nest(each.instruction.shape, iter(own))
            for each, own in zip(elided, values, strict=True)
        }
        if not isinstance(constants, str):
            return replace(self, constants=found)
        names = listing([each.label for each in elided])
        note = f"Invented the elided {names} from seed {self.seed}: the outputs are not real."
        return replace(self, constants=found, notes=(note,))

    def constants_in(self, module: Module) -> dict[str, object] | None:
        """As `constants=`, for the module or for one made from it by cutting and inlining."""
        if not self.constants:
            return None
        by_name = {name: value for (_, name), value in self.constants.items()}
        return {
            module.label(owner, each.name): self.constants.get(
                (owner.name, each.name), by_name[each.name]
            )
            for owner, each in module.walk()
            if each.is_elided and each.name in by_name
        }


@dataclass(frozen=True, eq=False)
class XlaBackend:
    is_live: ClassVar[bool] = True
    xla: Xla
    settings: RunOptions

    @property
    def name(self) -> str:
        xla = self.xla
        parts = [f"without {listing(xla.disable_passes, 3)}"] if xla.disable_passes else []
        parts += (f"{key}={value}" for key, value in xla.options.items())
        parts += [f"python={os.fspath(xla.python)}"] if xla.python else []
        parts += ["on the cluster"] if xla.executor is not None else []
        return " ".join([xla.platform, *parts])

    def run(self, module: Module, inputs: object) -> Run:
        xla, settings = replace(self.xla, executor=None), self.settings
        work = partial(_on_xla, module, inputs, xla, settings)
        with Deadline(settings.timeout).applied():
            if self.xla.executor is None:
                return _recorded(work(), self, module)
            return _recorded(cluster.call(self.xla.executor, work, settings.timeout), self, module)


@dataclass(frozen=True, eq=False)
class ReferenceBackend:
    is_live: ClassVar[bool] = True
    reference: Reference
    settings: RunOptions

    @property
    def name(self) -> str:
        padding = self.reference.padding
        return "reference" if padding == 0 else f"reference padding={padding}"

    def run(self, module: Module, inputs: object) -> Run:
        settings = self.settings
        run = interpret(
            module,
            inputs,
            self.reference,
            timeout=settings.timeout,
            seed=settings.seed,
            constants=settings.constants_in(module),
        ).run
        return _recorded(replace(run, details={"platform": "reference", **_host()}), self, module)


@dataclass(frozen=True, eq=False)
class SavedBackend:
    """`saved.values` has the intermediate values, by instruction, if it was saved with them."""

    is_live: ClassVar[bool] = False
    name: str
    saved: Run

    def run(self, module: Module, inputs: object) -> Run:
        assert self.saved.module
        if module is not self.saved.module and _meaning(module) != _meaning(self.saved.module):
            raise HloLabError(
                f"{self.name} is a run of another module than {module.name}. "
                "Compare the run's own: hl.compare(run, on=[...])."
            )
        if inputs is not None and inputs is not self.saved.inputs:
            self._require_own(inputs)
        return self.saved

    def require_constants(self, constants: Mapping[str, object]) -> None:
        own = self.saved.constants
        if set(own) != set(constants) or not all(
            are_identical(leaves_of(own[name]), leaves_of(constants[name])) for name in own
        ):
            raise HloLabError(f"{self.name} was run with other values for the elided constants.")

    def _require_own(self, inputs: object) -> None:
        assert self.saved.module
        module, devices = (
            runnable(self.saved.module, check=False).module,
            len(self.saved.per_device),
        )
        given, own = (
            resolve_arguments(module, module, each, [], None, 0, devices).leaves
            for each in (inputs, self.saved.inputs)
        )
        if not are_identical(chain(*given), chain(*own)):
            raise HloLabError(
                f"{self.name} was run with other inputs. Leave the inputs out to use its own; "
                "two saved runs need the same ones."
            )


def backend_of(on: On, settings: RunOptions) -> Backend:
    if isinstance(on, str) and on in ("reference", *PLATFORMS):
        on = Reference() if on == "reference" else Xla(on)
    if isinstance(on, Xla):
        return XlaBackend(on, settings)
    if isinstance(on, Reference):
        return ReferenceBackend(on, settings)
    if isinstance(on, Run) and on.module:
        return SavedBackend(f"saved {on.backend}", on)
    if isinstance(on, os.PathLike) or (isinstance(on, str) and _is_path(on)):
        return SavedBackend(os.path.basename(on), read_run(on))  # noqa: PTH119
    choices = '"cpu", "gpu", "tpu", "reference", an hl.Xla, an hl.Reference, or a saved run'
    raise HloLabError(f"A backend is {choices}, not {shorten(repr(on), 80)}.")


def _is_path(text: str) -> bool:
    return "." in text or os.sep in text or is_saved_run(text)


def _on_xla(module: Module, inputs: object, xla: Xla, settings: RunOptions) -> Run:
    run = runtime.run(
        module,
        inputs,
        xla,
        timeout=settings.timeout,
        seed=settings.seed,
        check=settings.check,
        constants=settings.constants_in(module),
    )
    chosen = {
        "options": " ".join(f"{key}={value}" for key, value in xla.options.items()),
        "disable_passes": ",".join(xla.disable_passes),
        "XLA_FLAGS": xla_flags(),
    }
    return replace(
        run, details={**describe(xla), **_host(), **{k: x for k, x in chosen.items() if x}}
    )


def _host() -> dict[str, str]:
    return {"machine": f"{platform.system()} {platform.machine()}", "numpy": np.__version__}


def _recorded(run: Run, backend: XlaBackend | ReferenceBackend, module: Module) -> Run:
    """With all that `Run.save` needs."""
    settings = backend.settings
    constants = settings.constants_in(module) or {}
    return replace(
        run,
        notes=(*(settings.notes if constants else ()), *run.notes),
        module=module,
        seed=settings.seed,
        constants=constants,
        _with_values=partial(with_values, backend.run),
    )


def _meaning(module: Module) -> object:
    """The same function has other metadata when it is traced on another machine."""
    return [
        (x.name, x.opcode, x.shape, x.operands, x.literal, x.attributes.without("metadata"))
        for x in module.instructions
    ], module.entry.root_name
