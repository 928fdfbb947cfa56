"""Finds devices by looking at files and installed packages.

No runtime is loaded to ask: libtpu would take the TPU, and query the cloud's metadata server.
"""

import os
import pkgutil
from importlib import metadata, util
from pathlib import Path

from hlo_lab.backends.xla.settings import PLATFORMS, Xla
from hlo_lab.ir.errors import BackendError
from hlo_lab.ir.wording import count

_ROOT = Path("/")
_GOOGLE = "0x1ae0"
_TPU_CHIPS = {"0x0027", "0x0056", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076"}
_INSTALL = {
    "cpu": "pip install jax",
    "cuda": 'pip install "jax[cuda13]" (or "jax[cuda12]" for an older driver)',
    "rocm": "install JAX's ROCm plugin (https://docs.jax.dev/en/latest/installation.html)",
    "tpu": 'pip install "jax[tpu]"',
}


def present_backends() -> dict[str, str]:
    """Each name that `on=` takes on this machine, with its hardware."""
    found = ((platform, _hardware(platform)) for platform in PLATFORMS)
    present = {name: it[1] for name, it in found if it and _is_installed(it[0])}
    return {**present, "reference": "the NumPy interpreter"}


def jax_platform(xla: Xla) -> str:
    """JAX's name for the platform. If it is absent, says what is present and what to install."""
    if xla.platform not in PLATFORMS:
        choices = ", ".join((*PLATFORMS, "reference"))
        problem = f"There is no backend named {xla.platform!r}; on= takes {choices}."
    elif not (found := _hardware(xla.platform)):
        install = _INSTALL["cuda" if xla.platform == "gpu" else xla.platform]
        problem = f"This machine has no {xla.platform.upper()}. On one that has, {install}."
    elif not (xla.python or _is_installed(found[0])):
        problem = f"Found {found[1]}, but not JAX's support for it: {_INSTALL[found[0]]}."
    else:
        return found[0]
    raise BackendError(f"{problem} Present: {', '.join(present_backends())}.", stage="start")


def _hardware(platform: str) -> tuple[str, str] | None:
    """JAX's name for what is there, and a description of it."""
    if platform == "cpu":
        return "cpu", count(os.cpu_count() or 1, "CPU core")
    if platform == "tpu":
        chips = [path for path in _ROOT.glob("sys/bus/pci/devices/*") if _is_tpu(path)]
        return ("tpu", count(len(chips), "TPU chip")) if chips else None
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    if nvidia := list(_ROOT.glob("dev/nvidia[0-9]*")):
        return "cuda", count(len(nvidia), "NVIDIA GPU")
    if (_ROOT / "dev/kfd").exists():
        return "rocm", "an AMD GPU"
    if (_ROOT / "dev/dxg").exists():
        return ("rocm" if _is_installed("rocm") else "cuda"), "a GPU, through WSL"
    return None


def _is_tpu(device: Path) -> bool:
    try:
        vendor, model = ((device / name).read_text().strip() for name in ("vendor", "device"))
    except OSError:
        return False
    return vendor == _GOOGLE and model in _TPU_CHIPS


def _is_installed(platform: str) -> bool:
    if platform == "cpu":
        return util.find_spec("jaxlib") is not None
    if platform == "tpu":
        return util.find_spec("libtpu") is not None or "TPU_LIBRARY_PATH" in os.environ
    namespace = util.find_spec("jax_plugins")
    folders = list(namespace.submodule_search_locations or ()) if namespace else []
    plugins = [module.name for module in pkgutil.iter_modules(folders)]
    plugins += [point.value for point in metadata.entry_points(group="jax_plugins")]
    return any(platform in name for name in plugins)
