"""Every use of jax and jaxlib, private names included. Those that move are found by probing."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.extend.backend
import jax.extend.mlir
import numpy as np

from .wire import Arrays


def _probe(name: str, *modules: str) -> Any:
    for module in modules:
        try:
            return getattr(importlib.import_module(module), name)
        except (ImportError, AttributeError):
            continue
    raise ImportError(f"hlo-lab needs {name}, and did not find it in jax {jax.__version__}")


def _native(name: str) -> Any:
    return _probe(name, "jaxlib._hlo", "jaxlib._jax", "jaxlib.xla_client")


def initialised_platforms() -> list[str]:
    """The platforms that JAX has opened in this process. Asking opens none."""
    return list(_probe("_backends", "jax._src.xla_bridge"))


def parse(text: str) -> Any:
    return _native("hlo_module_from_text")(text)


def to_stablehlo(module: Any) -> bytes:
    return bytes(jax.extend.mlir.hlo_to_stablehlo(module.as_serialized_hlo_module_proto()))


class Device:
    """The first device of a platform."""

    def __init__(self, platform: str) -> None:
        self._client = jax.extend.backend.get_backend(platform)
        self._device = self._client.local_devices()[0]
        model = "" if platform == "cpu" else f"{self._device.device_kind}, "
        self.description = f"{model}jax {jax.__version__}"

    def compile(self, code: bytes, options: Mapping[str, object]) -> Any:
        settings = _native("CompileOptions")()
        settings.env_option_overrides = list(options.items())
        if self._client.platform == "cpu" and b"lapack_" in code:
            # Until this is called, a LAPACK custom-call jumps through a null pointer.
            _probe("initialize", "jaxlib.cpu._lapack")()
        return self._client.compile_and_load(code, _native("DeviceList")((self._device,)), settings)

    def execute(
        self,
        executable: Any,
        inputs: Arrays,
        tokens: Sequence[int],
        announce: Callable[[str], None],
    ) -> Arrays:
        """`tokens` has the positions of the outputs that are tokens, which cannot be read."""
        announce("transfer")
        # Without this, 64-bit inputs are narrowed.
        with jax.enable_x64(True):
            hosted = [np.zeros(0, bool) if array is None else array for array in inputs]
            buffers = [jax.device_put(array, self._device) for array in hosted]
            announce("execute")
            results = executable.execute_sharded(buffers).disassemble_into_single_device_arrays()
            outputs: Arrays = []
            for position, (result,) in enumerate(results):
                result.block_until_ready()
                outputs.append(None if position in tokens else np.asarray(result))
        return outputs
