"""Which device and which jaxlib an `Xla` stands for."""

from hlo_lab.backends.xla import inprocess, pool
from hlo_lab.backends.xla.devices import jax_platform
from hlo_lab.backends.xla.failures import detail_of
from hlo_lab.backends.xla.settings import Xla
from hlo_lab.ir.errors import BackendError


def describe(xla: Xla) -> dict[str, str]:
    """The device and the versions of the process that runs modules for `xla`.

    The keys are `platform`, `device_kind`, `platform_version`, `jax`, `jaxlib` and `python`.
    """
    platform = jax_platform(xla)
    if xla.in_process:
        return inprocess.details(platform)
    try:
        return pool.worker(platform, xla.python).details()
    except BackendError as failure:
        message = f"XLA on {xla.platform} did not start: {detail_of(failure)}"
        raise BackendError(message, **vars(failure)) from None
