"""The settings of XLA: its platform, its flags, and the process that it runs in."""

import numbers
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from hlo_lab.ir.errors import HloLabError

PLATFORMS = ("cpu", "gpu", "tpu")
DISABLE_PASSES = "xla_disable_hlo_passes"

_flags: ContextVar[str | None] = ContextVar("xla_flags", default=None)


@dataclass(frozen=True)
class Xla:
    """XLA on one platform, with settings of its own.

    Attributes:
        platform: "cpu", "gpu" or "tpu".
        options: XLA's flags for this compile, such as `{"xla_cpu_enable_fast_math": True}`.
        disable_passes: Compiler passes to skip. A name that XLA does not have is an error.
        devices: How many devices to run on, where the module does not say.
        python: Another environment's interpreter, to run on the jaxlib installed there.
        executor: A Dask client, to run on one of its workers.
        in_process: Compile and run in this process, for a TPU that its JAX already holds.
            A crash then takes the process with it, and `timeout` covers conversion only.
    """

    platform: str = "cpu"
    _: KW_ONLY
    options: Mapping[str, bool | int | float | str] = field(default_factory=dict, hash=False)
    disable_passes: Sequence[str] = ()
    devices: int | None = None
    python: str | os.PathLike[str] | None = None
    executor: Any = field(default=None, hash=False)
    in_process: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.options, Mapping) or not all(
            isinstance(key, str) and isinstance(value, bool | int | float | str)
            for key, value in self.options.items()
        ):
            raise HloLabError("options= takes a dict of flag names to bools, numbers or strings.")
        if self.platform == "reference":
            raise HloLabError('The reference is not XLA: pass on="reference", or an hl.Reference.')
        passes = self.disable_passes
        passes = passes.split(",") if isinstance(passes, str) else passes
        if not isinstance(passes, list | tuple | set) or not all(
            isinstance(p, str) for p in passes
        ):
            raise HloLabError('disable_passes= takes a list of names, such as ["algsimp"].')
        if self.python and self.in_process:
            raise HloLabError(
                "python= names another process, so it cannot go with in_process=True."
            )
        if self.executor is not None and not callable(getattr(self.executor, "submit", None)):
            raise HloLabError(f"executor= takes a Dask client, not {self.executor!r}.")
        if self.devices is not None:
            object.__setattr__(self, "devices", _device_count(self.devices))
        object.__setattr__(self, "options", dict(self.options))
        object.__setattr__(self, "disable_passes", tuple(passes))


def _device_count(value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        raise HloLabError(f"devices= takes a whole number from 1, or None, not {value!r}.")
    return int(value)


def xla_flags() -> str:
    """What a worker gets as `XLA_FLAGS`."""
    flags = _flags.get()
    return os.environ.get("XLA_FLAGS", "") if flags is None else flags


@contextmanager
def using_xla_flags(flags: str) -> Iterator[None]:
    """Runs in the block have these flags in place of the environment's. Other threads do not."""
    token = _flags.set(flags)
    try:
        yield
    finally:
        _flags.reset(token)


def compile_options(xla: Xla) -> tuple[dict[str, object], list[str]]:
    """The overrides for one compile, and the passes disabled in any of the three ways."""
    in_flags = re.findall(rf"--{DISABLE_PASSES}=(\S*)", xla_flags())
    lists = [*xla.disable_passes, str(xla.options.get(DISABLE_PASSES, "")), *in_flags[-1:]]
    names = [name for listed in lists for name in listed.strip("'\"").split(",") if name]
    disabled = list(dict.fromkeys(names))
    return {**xla.options, **({DISABLE_PASSES: ",".join(disabled)} if disabled else {})}, disabled
