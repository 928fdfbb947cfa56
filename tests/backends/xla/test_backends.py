"""Accelerators are stood in for by the files that their drivers and packages create."""

import json
import sys

import numpy as np
import pytest

import hlo_lab as hl
from hlo_lab.backends.xla import devices, inprocess, pool
from support import EXAMPLE_INPUTS, EXAMPLE_LOG, NEGATE, entry, python


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Returns a function that adds a file to an otherwise bare machine."""
    monkeypatch.setattr(devices, "_ROOT", tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if any(map(devices._is_installed, ("cuda", "rocm", "tpu"))):
        pytest.skip("support for a real accelerator is installed")

    def add(name, content=""):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
        sys.path_importer_cache.pop(str(tmp_path), None)

    return add


def add_tpu(add):
    add("sys/bus/pci/devices/0/vendor", "0x1ae0\n")
    add("sys/bus/pci/devices/0/device", "0x006f\n")


@pytest.mark.parametrize(
    ("on", "message"),
    [
        ("gpu", r"no GPU.*jax\[cuda"),
        ("tpu", r"no TPU.*jax\[tpu\]"),
        ("cuda", "takes cpu, gpu, tpu"),
    ],
)
def test_an_absent_backend_says_what_is_there_and_what_to_install(machine, on, message):
    assert list(hl.backends()) == ["cpu", "reference"]
    with pytest.raises(hl.BackendError, match=rf"{message}.*Present: cpu, reference\."):
        hl.run(NEGATE, on=on)


def test_a_gpu_needs_its_plugin(machine):
    machine("dev/nvidia0")
    machine("dev/nvidia1")
    with pytest.raises(hl.BackendError, match=r"Found 2 NVIDIA GPUs, but not .*jax\[cuda"):
        hl.run(NEGATE, on="gpu")
    machine("jax_plugins/xla_cuda13/__init__.py")
    assert hl.backends()["gpu"] == "2 NVIDIA GPUs"


def test_a_tpu_is_found_without_loading_its_library(machine):
    machine("sys/bus/pci/devices/1/vendor", "0x1ae0\n")
    machine("sys/bus/pci/devices/1/device", "0x0042\n")  # The same vendor's network card.
    machine("libtpu.py", "raise SystemExit('libtpu was loaded')")
    assert "tpu" not in hl.backends()
    add_tpu(machine)
    assert hl.backends()["tpu"] == "1 TPU chip"


def test_looking_for_devices_uses_no_socket_no_process_and_no_runtime():
    code = f"""import sys
events = []
sys.addaudithook(lambda name, _: name.startswith(("socket.", "subprocess.")) and events.append(name))
import hlo_lab as hl
for absent in {{"gpu", "tpu"}} - set(hl.backends()):
    try:
        hl.run({NEGATE!r}, on=absent)
    except hl.BackendError:
        pass
print(events, "jax" in sys.modules)"""
    assert python(code) == "[] False"


def test_a_gpu_worker_starts_without_preallocation(machine, tmp_path, monkeypatch):
    machine("dev/nvidia0")
    machine(
        "python",
        f"#!{sys.executable}\nimport json, os, sys\nsys.exit(json.dumps({{k: v for k, v in os.environ.items() if k[:3] in ('XLA', 'JAX')}}))",
    )
    (tmp_path / "python").chmod(0o755)
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "true")
    with pytest.raises(hl.BackendError, match="exited with status 1") as caught:
        hl.run(NEGATE, on=hl.Xla("gpu", python=tmp_path / "python"))
    environment = json.loads(caught.value.stderr)
    assert environment["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
    assert environment["JAX_PLATFORMS"] == "cuda"


def test_a_tpu_that_this_process_holds(machine, monkeypatch):
    import jax
    from jax._src import xla_bridge

    cpu = jax.devices("cpu")[0].client
    assert not inprocess.holds("tpu")
    add_tpu(machine)
    machine("libtpu.py")
    monkeypatch.setitem(xla_bridge._backends, "tpu", cpu)
    with pytest.raises(hl.BackendError, match=r'holds the TPU.*hl.Xla\("tpu", in_process=True\)'):
        hl.run(NEGATE, on="tpu")
    run = hl.run(EXAMPLE_LOG, EXAMPLE_INPUTS, on=hl.Xla("tpu", in_process=True))
    assert run.outputs[0].tolist() == [1, 4, 3]


def test_a_run_in_this_process_keeps_64_bits_and_jaxs_settings():
    import jax.numpy as jnp

    here = hl.Xla("cpu", in_process=True)
    assert hl.run(entry("x = s64[] parameter(0)"), [2**60 + 1], on=here).outputs == [2**60 + 1]
    assert jnp.asarray(1.0).dtype == np.float32
    with pytest.raises(hl.BackendError, match="SIGABRT"):
        hl.run(entry("x = f32[] parameter(1)"), on=here, check=False)


def test_another_interpreter(tmp_path):
    wrapper = tmp_path / "python"
    wrapper.write_text(f'#!/bin/sh\necho a start-up message\nexec "{sys.executable}" "$@"\n')
    wrapper.chmod(0o755)
    assert hl.run(NEGATE, [[1, 2]], on=hl.Xla(python=wrapper)).outputs[0].tolist() == [-1, -2]
    pool.worker("cpu", wrapper).stop()
    with pytest.raises(hl.BackendError, match="could not run no-such-python"):
        hl.run(NEGATE, on=hl.Xla(python="no-such-python"))


@pytest.mark.parametrize("on", ["gpu", "tpu"])
def test_a_real_accelerator(on):
    if on not in hl.backends():
        pytest.skip(f"this machine has no {on}")
    positions, shares = hl.run(EXAMPLE_LOG, EXAMPLE_INPUTS, on=on).outputs
    assert positions.tolist() == [1, 4, 3]
    np.testing.assert_allclose(shares, [0.45, 0.3, 0.25], rtol=1e-5)


@pytest.mark.parametrize(
    ("version", "message"),
    [("0.4.30", r"has jax 0\.4\.30, .*the oldest is 0\.4\.34"), (None, "has no jax")],
)
def test_an_environment_that_is_too_old_or_has_no_jax(tmp_path, version, message):
    if version:
        (tmp_path / "jax").mkdir()
        (tmp_path / "jax/__init__.py").write_text("raise AttributeError('np.float_ was removed')")
        (tmp_path / "jax/version.py").write_text(f'_version = "{version}"')
    wrapper = tmp_path / "python"
    wrapper.write_text(f'#!/bin/sh\nPYTHONPATH="{tmp_path}" exec "{sys.executable}" -S "$@"\n')
    wrapper.chmod(0o755)
    with pytest.raises(hl.BackendError, match=message):
        hl.run(NEGATE, on=hl.Xla(python=wrapper))
