"""`run`, `trace` and `backends`."""

import numbers
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from hlo_lab.backends.arguments import Constants
from hlo_lab.backends.protocol import RunOptions, backend_of
from hlo_lab.backends.reference import trace as tracing
from hlo_lab.backends.reference.settings import Filling, Reference, whole
from hlo_lab.backends.result import Run
from hlo_lab.backends.xla import devices
from hlo_lab.backends.xla.settings import Xla
from hlo_lab.ir.deadlines import Deadline, timed
from hlo_lab.ir.errors import BackendError, HloLabError
from hlo_lab.ir.module import Module
from hlo_lab.ir.wording import shorten
from hlo_lab.ops.custom_calls.registered import register
from hlo_lab.tools.load.api import Loadable, load
from hlo_lab.values.convert import PerDevice, snapshot

DEFAULT_TIMEOUT = 600.0
DEFAULT_BUDGET = 256 * 2**20
_QUICKLY_PARSED = 2**16

Inputs = Sequence[object] | PerDevice | None


@timed
def run(
    source: Loadable,
    inputs: Inputs = None,
    *,
    on: str | Xla | Reference = "cpu",
    timeout: float | None = DEFAULT_TIMEOUT,
    seed: int = 0,
    check: bool = True,
    constants: Constants = None,
) -> Run:
    """Runs a module on XLA, in a worker process, or on the reference interpreter.

    The result has `.outputs`, `.per_device` and `.notes`, and `.save(path)` writes it.

    Args:
        source: A module, or anything that `load` takes. Old syntax is upgraded.
        inputs: One value for each parameter. Python numbers and lists take the parameter's type,
            and arrays must have it. A tuple takes a tuple, a token takes None, and a
            bounded-dynamic parameter takes an array of its real size. Left out, they are those
            that came with the module, or else generated. For a function, they are its arguments.
        on: "cpu", "gpu", "tpu" or "reference"; or an `Xla` or a `Reference` with settings.
        timeout: Seconds from this call, apart from the worker's start, or None for no limit.
        seed: For generated inputs and invented constants.
        check: With False, a module that is known to crash or hang XLA is handed to it anyway.
        constants: Values by name for constants printed as `{...}`, or "random" to invent them.

    Raises:
        BackendError: The backend is absent, cannot run this module, or crashed or hung on it.
        HloLabError: The module or an input is wrong.
    """
    if not isinstance(on, str | Xla | Reference):
        choices = '"cpu", "gpu", "tpu", "reference", an hl.Xla or an hl.Reference'
        raise HloLabError(f"on= takes {choices}, not {on!r}.")
    if isinstance(on, str):
        on = Reference() if on == "reference" else Xla(on)
    module, inputs = load_to_run(source, inputs, timeout, seed)
    settings = RunOptions(timeout, int(seed), check).with_constants(module, constants)
    backend = backend_of(on, settings)
    try:
        return backend.run(module, inputs)
    except BackendError as error:
        error.attempt = module, snapshot(inputs), backend
        raise


@timed
def trace(
    source: Loadable,
    inputs: Inputs = None,
    *,
    padding: Filling | None = None,
    budget: int = DEFAULT_BUDGET,
    device: int = 0,
    on: Reference | None = None,
    timeout: float | None = DEFAULT_TIMEOUT,
    seed: int = 0,
    constants: Constants = None,
) -> tracing.Trace:
    """Runs a module on the reference interpreter, and keeps the value of each instruction.

    `t["name"]` is an instruction's last value and `t.history("name")` all of them. `t.findings`
    has each op that made a NaN or an infinity, each index that was out of range, and each place
    where padding entered a real element. The other arguments are those of `run`.

    Args:
        padding: What an op finds where it reads past a real size: a number, or "random". 0 unless
            `on` says otherwise.
        budget: How many bytes of values to keep. Beyond that, summaries are kept.
        device: Among several, the one whose values are kept. Findings come from all.
        on: A `Reference`, for other limits.

    Raises:
        BackendError: An instruction has no value, or a limit was reached. Its `.trace` has the
            values up to there.
        HloLabError: The module or an input is wrong.
    """
    if on is None or (isinstance(on, str) and on == "reference"):
        on = Reference()
    if not isinstance(on, Reference):
        raise HloLabError(
            f"Only the reference interpreter can trace: on= takes an hl.Reference, not {on!r}."
        )
    for key, value in (("budget", budget), ("device", device)):
        if not (isinstance(value, numbers.Real) and float(value) >= 0):
            raise HloLabError(f"{key}= takes a number from 0, not {value!r}.")
    module, inputs = load_to_run(source, inputs, timeout, seed)
    return tracing.trace(
        module,
        inputs,
        on if padding is None else replace(on, padding=padding),
        budget=whole(budget),
        device=whole(device),
        timeout=timeout,
        seed=int(seed),
        constants=constants,
    )


def load_to_run(
    source: Loadable, inputs: Inputs, timeout: float | None, seed: int
) -> tuple[Module, Inputs]:
    """Also checks the options that every kind of run has."""
    require_run_options(timeout, seed)
    if callable(source) and not hasattr(source, "as_text") and not isinstance(inputs, PerDevice):
        module = load(source, args=inputs).ir
        if any(finding.code == "load.inputs" for finding in module.findings):
            raise HloLabError(
                f"The arguments do not fit the parameters of {module.name} in shape or type."
            )
        return module, module.inputs
    is_short_text = isinstance(source, str) and "{" in source and len(source) < _QUICKLY_PARSED
    if isinstance(source, str | bytes | os.PathLike) and not is_short_text:
        return Deadline(timeout).prepare(partial(load, source), "loading the module").ir, inputs
    return load(source).ir, inputs


def require_run_options(timeout: float | None, seed: int) -> None:
    if timeout is not None and not (isinstance(timeout, numbers.Real) and float(timeout) > 0):
        raise HloLabError(f"timeout= takes a positive number of seconds or None, not {timeout!r}.")
    if not isinstance(seed, numbers.Integral) or int(seed) < 0:
        raise HloLabError(f"seed= takes a whole number from 0, not {seed!r}.")


def backends() -> devices.Backends:
    """The backends that are present, as a mapping from what `on=` takes to its hardware.

    Only files and installed packages are looked at: no device is opened, and no network is used.
    """
    return devices.backends()


# Gives the reference interpreter the meaning of a custom-call.


def register_custom_call(target: str, function: Callable[..., Any] | None) -> None:
    """Says what the custom-call `target` computes, for the reference interpreter alone.

    Args:
        target: The value of `custom_call_target`. An earlier or built-in meaning is replaced.
        function: Gets the operands as read-only NumPy arrays, with a tuple as a tuple and a token
            as None. Returns an array, or a tuple or list if the result is a tuple. A parameter
            named `backend_config` gets the decoded config, and one named `shape` the declared
            shape of the result. None removes your function, and restores any built-in meaning.
    """
    if not isinstance(target, str) or not target:
        found = shorten(repr(target), 60)
        raise HloLabError(f"The target must be the name in custom_call_target, but is {found}.")
    if function is not None and not callable(function):
        found = shorten(repr(function), 60)
        raise HloLabError(f"The meaning of {target} must be a function or None, but is {found}.")
    register(target, function)
