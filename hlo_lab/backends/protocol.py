"""The backends behind one protocol, and the one place that resolves `on=`."""

import contextlib
import json
import os
import platform
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, ClassVar, Protocol, Self, TypeVar

import numpy as np

from hlo_lab.backends import cluster
from hlo_lab.backends.arguments import resolve_arguments
from hlo_lab.backends.callbacks import OUT_OF_REACH, Host, sites_of
from hlo_lab.backends.options import RunOptions
from hlo_lab.backends.reference.run import interpret
from hlo_lab.backends.reference.settings import Reference
from hlo_lab.backends.result import Execution, Plan, Run
from hlo_lab.backends.saved_runs import is_saved_run, read_run, with_values
from hlo_lab.backends.xla import run as runtime
from hlo_lab.backends.xla.run import describe
from hlo_lab.backends.xla.settings import PLATFORMS, Xla, xla_flags
from hlo_lab.ir.deadlines import Deadline
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Module
from hlo_lab.ir.wording import listing, shorten
from hlo_lab.ops.faults import CallbackFailed
from hlo_lab.transforms.runnable import runnable
from hlo_lab.values.convert import leaves_of
from hlo_lab.values.tolerance import are_identical

On = str | Xla | Reference | Run | os.PathLike[str]
BACKEND_NAMES = (*PLATFORMS, "reference")

_T = TypeVar("_T")


class Backend(Protocol):
    """Whatever can give a module's outputs: XLA, the reference interpreter, or a saved run."""

    is_live: ClassVar[bool]
    """Whether it can run any module. A saved run has only its own."""

    @property
    def name(self) -> str:
        """What tables and messages call it."""
        ...

    def run(self, module: Module, inputs: object) -> Run:
        """Runs a module. Raises `BackendError` if it cannot, crashes or hangs."""
        ...


class _LiveBackend:
    """The base of the dataclasses that can run any module."""

    is_live: ClassVar[bool] = True
    options: RunOptions

    def with_options(self, options: RunOptions) -> Self:
        """The same backend with other options."""
        return self if options is self.options else replace(self, options=options)  # type: ignore[type-var]

    def run(self, module: Module, inputs: object) -> Run:
        """Runs a module, and adds what saving needs: the seed, the constants, a way to rerun."""
        options = self.options.bound_to(module)
        run = self._run(module, inputs, options)
        constants = options.constants_in(module) or {}
        assert not isinstance(constants, str)
        return replace(
            run,
            notes=(*options.notes, *run.notes) if constants else run.notes,
            ir_module=module,
            seed=options.seed,
            constants=constants,
            _with_values=_Rerun(self.with_options(replace(options, effects=False))),
        )

    def _run(self, module: Module, inputs: object, options: RunOptions) -> Run:
        raise NotImplementedError


@dataclass(frozen=True)
class _Rerun:
    """Runs a run's module again for its intermediate values, with its callbacks replayed."""

    backend: _LiveBackend

    def __call__(self, run: Run, names: Sequence[str] | None) -> Run:
        return with_values(self.backend.run, run, names)


@dataclass(frozen=True, eq=False)
class XlaBackend(_LiveBackend):
    """XLA, in a worker process here or on a Dask cluster."""

    xla: Xla
    options: RunOptions

    @property
    def name(self) -> str:
        """The platform, and each setting that is not the default."""
        xla = self.xla
        parts = [f"without {listing(xla.disable_passes, 3)}"] if xla.disable_passes else []
        parts += (f"{key}={value}" for key, value in xla.options.items())
        parts += [f"python={os.fspath(xla.python)}"] if xla.python else []
        parts += ["on the cluster"] if xla.executor is not None else []
        return " ".join([xla.platform, *parts])

    def sample(self, module: Module, inputs: object, plan: Plan) -> Execution:
        """Runs the module several times under XLA's profiler."""
        options = self.options.bound_to(module)
        taken = self._call(partial(runtime.sample, inputs=inputs, plan=plan), module, options)
        return taken._replace(notes=(*options.notes, *taken.notes))

    def _run(self, module: Module, inputs: object, options: RunOptions) -> Run:
        with Deadline(options.timeout).applied():
            return self._call(partial(_run_on_xla, inputs=inputs), module, options)

    def _call(self, work: Callable[..., _T], module: Module, options: RunOptions) -> _T:
        """Calls `work` here, or on the cluster, where it must pickle."""
        if self.xla.executor is None:
            return work(module, xla=self.xla, options=options)
        host = Host(module, options.effects, options.recording)
        for site in sites_of(module):
            if not (site.op.results or host.leaves_out(site)):
                raise host.error(site, CallbackFailed(OUT_OF_REACH), "prepare")
        # The user's own functions and objects stay here.
        signature = module.signature and replace(module.signature, binding=None)
        remote = partial(
            work,
            replace(module, callbacks=(), signature=signature),
            xla=replace(self.xla, executor=None),
            options=replace(options, recording=None),
        )
        return cluster.call(self.xla.executor, remote, self.options.timeout)


@dataclass(frozen=True, eq=False)
class ReferenceBackend(_LiveBackend):
    """The reference interpreter."""

    reference: Reference
    options: RunOptions

    @property
    def name(self) -> str:
        """The word "reference", and its padding if that is not 0."""
        padding = self.reference.padding
        return "reference" if padding == 0 else f"reference padding={padding}"

    def _run(self, module: Module, inputs: object, options: RunOptions) -> Run:
        run = interpret(module, inputs, self.reference, options).run
        return replace(run, details={"platform": "reference", **_host()})


@dataclass(frozen=True, eq=False)
class SavedBackend:
    """A run that is already made, standing in for the backend that made it.

    `saved.values` has the intermediate values, by instruction, if it was saved with them.
    """

    is_live: ClassVar[bool] = False
    name: str
    saved: Run

    def run(self, module: Module, inputs: object) -> Run:
        """The saved run. Raises if it is of another module, or of other inputs."""
        own = self.saved.ir_module
        assert own
        if module is not own and _meaning(module) != _meaning(own):
            raise HloLabError(
                f"{self.name} is a run of another module than {module.name}. "
                "Compare the run's own: hl.compare(run, on=[...])."
            )
        if inputs is not None and inputs is not self.saved.inputs:
            self._require_own(inputs)
        return self.saved

    def require_constants(self, constants: Mapping[str, object]) -> None:
        """Raises if the run had other values for the elided constants."""
        own = self.saved.constants
        if set(own) != set(constants) or not all(
            are_identical(leaves_of(own[name]), leaves_of(constants[name])) for name in own
        ):
            raise HloLabError(f"{self.name} was run with other values for the elided constants.")

    def _require_own(self, inputs: object) -> None:
        assert self.saved.ir_module
        module = runnable(self.saved.ir_module, check=False).module
        given, own = (
            resolve_arguments(
                module, module, values, [], None, 0, len(self.saved.per_device)
            ).leaves
            for values in (inputs, self.saved.inputs)
        )
        if not are_identical(chain(*given), chain(*own)):
            raise HloLabError(
                f"{self.name} was run with other inputs. Leave the inputs out to use its own; "
                "two saved runs need the same ones."
            )


def backend_of(on: On, options: RunOptions) -> Backend:
    """The backend that `on` stands for, where a saved run or its path will do too."""
    if isinstance(on, Xla | Reference) or (isinstance(on, str) and on in BACKEND_NAMES):
        return live_backend_of(on, options)
    if isinstance(on, Run) and on.ir_module:
        recorded = isinstance(on._with_values, _Rerun) and on._with_values.backend.options.recording
        if recorded and options.recording:
            options.recording.adopt(recorded)
        return SavedBackend(f"saved {on.backend}", on)
    if isinstance(on, os.PathLike) or (isinstance(on, str) and _is_path(on)):
        return SavedBackend(os.path.basename(on), read_run(on))  # noqa: PTH119
    choices = '"cpu", "gpu", "tpu", "reference", an hl.Xla, an hl.Reference, or a saved run'
    raise HloLabError(f"A backend is {choices}, not {shorten(repr(on), 80)}.")


def live_backend_of(on: object, options: RunOptions) -> XlaBackend | ReferenceBackend:
    """The backend that `on` stands for, where it has to run the module."""
    if not isinstance(on, str | Xla | Reference):
        choices = '"cpu", "gpu", "tpu", "reference", an hl.Xla or an hl.Reference'
        raise HloLabError(f"on= takes {choices}, not {on!r}.")
    if isinstance(on, Reference) or on == "reference":
        return ReferenceBackend(reference_of(on), options)
    return XlaBackend(xla_of(on), options)


def xla_of(on: object, *, why: str = "", advice: str = "") -> Xla:
    """Resolves `on` for a verb that only XLA serves. `why` and `advice` frame the refusal."""
    if isinstance(on, Xla):
        return on
    if isinstance(on, str) and on != "reference":
        return Xla(on)
    refusal = f'on= takes "cpu", "gpu", "tpu" or an hl.Xla, not {on!r}.'
    raise HloLabError(" ".join(filter(None, [why and f"{why}:", refusal, advice])))


def reference_of(on: object) -> Reference:
    """Resolves `on` for tracing, which only the reference interpreter does."""
    if isinstance(on, Reference):
        return on
    if on is None or (isinstance(on, str) and on == "reference"):
        return Reference()
    raise HloLabError(
        f"Only the reference interpreter can trace: on= takes an hl.Reference, not {on!r}."
    )


def parse_on(text: str) -> str | Xla:
    """Reads `--on`: `cpu disable_passes=fusion` is an `Xla`, and any other text stays as it is."""
    name, _, rest = text.strip().partition(" ")
    if name not in PLATFORMS or not rest:
        return text
    try:
        pairs = [word.partition("=") for word in shlex.split(rest)]
    except ValueError as error:
        raise HloLabError(f"--on {text!r}: {error}.") from None
    if lone := [key for key, sign, _ in pairs if not sign]:
        raise HloLabError(f"--on takes settings as name=value, but {text!r} has {lone[0]!r}.")
    given = {key: value for key, _, value in pairs}
    fields: dict[str, Any] = {k: given.pop(k) for k in ("disable_passes", "python") if k in given}
    if "devices" in given:
        fields["devices"] = _typed(given.pop("devices"))
    return Xla(name, options={key: _typed(value) for key, value in given.items()}, **fields)


def _typed(text: str) -> bool | int | float | str:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(text.lower()), bool | int | float):
            return value
    return text


def _is_path(text: str) -> bool:
    return "." in text or os.sep in text or is_saved_run(text)


def _run_on_xla(module: Module, inputs: object, xla: Xla, options: RunOptions) -> Run:
    run = runtime.run(module, inputs, xla, options)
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


def _meaning(module: Module) -> object:
    """A module without its metadata, which differs when it is traced on another machine."""
    return [
        (x.name, x.opcode, x.shape, x.operands, x.literal, x.attributes.without("metadata"))
        for x in module.instructions
    ], module.entry.root_name
