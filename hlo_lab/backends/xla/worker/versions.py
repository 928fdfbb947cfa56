"""What differs between the versions of jax, from 0.4.34 on. Each difference is found by probing."""

import importlib
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import jax

DISABLE_PASSES = "xla_disable_hlo_passes"


def probe(name: str, *modules: str) -> Any:
    """The object of this name in the first of the modules that has it."""
    for module in modules:
        try:
            return getattr(importlib.import_module(module), name)
        except (ImportError, AttributeError):
            continue
    raise ImportError(f"hlo-lab needs {name}, and did not find it in jax {jax.__version__}")


def native(name: str) -> Any:
    """One of jaxlib's own classes or functions."""
    return probe(name, "jaxlib._hlo", "jaxlib._jax", "jaxlib.xla_client", "jaxlib.xla_extension")


def lacks(client: Any) -> list[str]:
    """What today's programs use and this version cannot take. `downgrade.py` works around each."""
    has = {
        # Until Shardy was the default, its form in HLO changed with each release.
        "shardy": probe("use_shardy_partitioner", "jax._src.config").value,
        "tuples": hasattr(native("mlir"), "hlo_to_stablehlo"),
        "callbacks": hasattr(client, "compile_and_load"),
        # Beside its forerunner, the call still takes a factor as a third operand.
        "trsm": client.platform != "cpu"
        or "blas_strsm" not in probe("registrations", "jaxlib.cpu._lapack")(),
    }
    return [feature for feature, is_there in has.items() if not is_there]


def ask_for_host_devices() -> None:
    """Before 0.5, JAX ignores `JAX_NUM_CPU_DEVICES`, and only XLA has a flag for it."""
    count = os.environ.get("JAX_NUM_CPU_DEVICES")
    if count and not hasattr(jax.config, "jax_num_cpu_devices"):
        flag = f"--xla_force_host_platform_device_count={count}"
        os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {flag}"


def with_64_bits() -> AbstractContextManager[None]:
    """Outside this block, 64-bit inputs are narrowed."""
    return probe("enable_x64", "jax", "jax.experimental")(True)  # type: ignore[no-any-return]


def mlir_of(proto: bytes) -> bytes:
    """A serialised `HloModuleProto` in a form that this version compiles."""
    mlir = native("mlir")
    if hasattr(mlir, "hlo_to_stablehlo"):
        return bytes(mlir.hlo_to_stablehlo(proto))
    convert = mlir.xla_computation_to_mlir_module
    # MHLO, where it can be had, keeps the ops that StableHLO has no form for.
    keywords = {"emit_stable_hlo": False} if "emit_stable_hlo" in convert.__doc__ else {}
    return str(convert(native("XlaComputation")(proto), **keywords)).encode()


def compile_options(options: Mapping[str, object]) -> Any:
    """`CompileOptions` with these flags of XLA."""
    settings = native("CompileOptions")()
    flags, debug = dict(options), settings.executable_build_options.debug_options
    if DISABLE_PASSES in flags and hasattr(debug, DISABLE_PASSES):
        # An older XLA takes no list among the overrides.
        setattr(debug, DISABLE_PASSES, flags.pop(DISABLE_PASSES))
    settings.env_option_overrides = list(flags.items())
    return settings


def takes_mlir_objects(client: Any) -> bool:
    """Whether a program with callbacks is given as a parsed module. It was bytes before 0.8."""
    return "computation: bytes" not in (client.compile_and_load.__doc__ or "").partition("\n")[0]


def load(
    client: Any,
    code: Any,
    devices: Sequence[Any],
    settings: Any,
    callbacks: Sequence[Callable[..., Any]],
) -> Any:
    """Compiles MLIR to an executable on these devices."""
    if not hasattr(client, "compile_and_load"):
        return client.compile(code, settings)
    arguments = (code, native("DeviceList")((*devices,)), settings)
    if callbacks:
        return client.compile_and_load(*arguments, callbacks)
    return client.compile_and_load(*arguments)


def is_on_one_device(proto: Any) -> bool:
    """Whether an `OpSharding` is what XLA calls maximal."""
    sharding = native("HloSharding").from_proto(proto)
    if hasattr(sharding, "is_maximal"):
        return bool(sharding.is_maximal() and not sharding.is_replicated())
    return bool(proto.type == type(proto).Type.MAXIMAL)


def start_session() -> Any:
    """A session of the profiler."""
    session = probe("ProfilerSession", "jaxlib._profiler", "jaxlib.xla_extension.profiler")
    options = probe("ProfileOptions", "jax.profiler", "jaxlib.xla_extension.profiler")()
    # Tracing Python's calls slows them several times over, and buries the ops in events.
    options.python_tracer_level = 0
    return session(options)
