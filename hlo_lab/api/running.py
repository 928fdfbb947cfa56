"""`run` and `backends`."""

import numbers
from collections.abc import Sequence

from hlo_lab.api.loading import Loadable, load
from hlo_lab.ir.errors import HloLabError
from hlo_lab.runtime import devices
from hlo_lab.runtime import run as runtime
from hlo_lab.runtime.result import Run
from hlo_lab.runtime.xla import Xla
from hlo_lab.values.constants import Constants

DEFAULT_TIMEOUT = 600.0


def run(
    source: Loadable,
    inputs: Sequence[object] | None = None,
    *,
    on: str | Xla = "cpu",
    timeout: float | None = DEFAULT_TIMEOUT,
    seed: int = 0,
    check: bool = True,
    constants: Constants = None,
) -> Run:
    """Runs a module through PJRT, in a worker process. The result has `.outputs` and `.notes`.

    Args:
        source: A module, or anything that `load` takes. Old syntax is upgraded.
        inputs: One value for each parameter. Python numbers and lists take the parameter's type,
            and arrays must have it. A tuple takes a tuple, a token takes None, and a
            bounded-dynamic parameter takes an array of its real size. Left out, they are those
            that came with the module, or else generated. For a function, they are its arguments.
        on: "cpu", "gpu", "tpu", or an `Xla` with settings.
        timeout: Seconds for compiling and running, or None for no limit.
        seed: For generated inputs and invented constants.
        check: With False, a module that is known to crash or hang XLA is handed to it anyway.
        constants: Values by name for constants printed as `{...}`, or "random" to invent them.

    Raises:
        BackendError: The backend is absent, cannot run this module, or crashed or hung on it.
        HloLabError: The module or an input is wrong.
    """
    if not isinstance(on, str | Xla):
        raise HloLabError(f'on= takes "cpu", "gpu", "tpu" or an hl.Xla, not {on!r}.')
    if timeout is not None and not (isinstance(timeout, numbers.Real) and float(timeout) > 0):
        raise HloLabError(f"timeout= takes a positive number of seconds or None, not {timeout!r}.")
    if not isinstance(seed, numbers.Integral) or int(seed) < 0:
        raise HloLabError(f"seed= takes a whole number from 0, not {seed!r}.")
    xla = Xla(on) if isinstance(on, str) else on
    if callable(source) and not hasattr(source, "as_text"):
        source, inputs = load(source, args=inputs), None
    return runtime.run(
        load(source), inputs, xla, timeout=timeout, seed=int(seed), check=check, constants=constants
    )


def backends() -> devices.Backends:
    """The backends that are present, as a mapping from what `on=` takes to its hardware.

    Only files and installed packages are looked at: no device is opened, and no network is used.
    """
    return devices.backends()
