"""Makes for_h100.json.xz: what XLA compiles for an H100, with the results of each program on CPU.

It needs no GPU. With jax 0.10.2, and outside its environment:

    pip install --no-deps --target FOLDER jax-cuda12-pjrt==0.10.2 nvidia-cuda-nvcc-cu12
    python for_h100.py FOLDER
"""

import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import jax
from jaxlib import xla_client
from programs import convolutions, factorisations, inputs_for, products, rankings, record, save

SORTS = ("sort", "argsort_up", "argsort_down", "top_all")
H100 = """
platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 minor: 7 } runtime_version { major: 12 minor: 9 }
gpu_device_info {
  cub_version: "3.1.2"
  cuda_compute_capability { major: 9 } core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  threads_per_block_limit: 1024 threads_per_warp: 32 threads_per_core_limit: 2048
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472 registers_per_core_limit: 65536 registers_per_block_limit: 65536
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  memory_bandwidth: 3352320000000 l2_cache_size: 52428800 device_memory_size: 84978434048
}"""


def absent_gpu(folder):
    os.environ["XLA_FLAGS"] = f"--xla_gpu_cuda_data_dir={folder}/nvidia/cuda_nvcc"
    library = f"{folder}/jax_plugins/xla_cuda12/xla_cuda_plugin.so"
    plugin = xla_client.load_pjrt_plugin_dynamically("cuda", library)
    xla_client.initialize_pjrt_plugin("cuda")
    topology = xla_client.make_c_api_device_topology(
        plugin, "", target_config=H100, topology="1x1x1"
    )
    return jax.sharding.SingleDeviceSharding(topology._make_compile_only_devices()[0])


def compiled(lowered, options):
    return lowered.compile({**options, "xla_gpu_autotune_level": 0}).as_text()


def with_cub(lowered, options):
    """A later pass needs a device to size CUB's scratch space, so this is from a dump before it."""
    with tempfile.TemporaryDirectory() as folder:
        dump = {"xla_dump_to": folder, "xla_dump_hlo_pass_re": "sort-rewriter"}
        with suppress(jax.errors.JaxRuntimeError):
            compiled(lowered, options | dump)
        texts = (path.read_text() for path in sorted(Path(folder).glob("*.txt")))
        return next(text for text in texts if "cub_sort" in text)


def recorded(place, name, function, shapes, options):
    abstract = [jax.ShapeDtypeStruct(*shape, sharding=place) for shape in shapes]
    lowered = jax.jit(function, keep_unused=True).lower(*abstract)
    text = (with_cub if name in SORTS else compiled)(lowered, options)
    return record(text, inputs := inputs_for(shapes), jax.jit(function)(*inputs))


if __name__ == "__main__":
    jax.config.update("jax_traceback_in_locations_limit", 0)
    place = absent_gpu(sys.argv[1])
    # Without a device, XLA finds none of JAX's calls to cuSOLVER.
    wanted = ("top_k", "adjoint", *SORTS)
    rest = [
        program for program in (*rankings(), *factorisations()) if program[0].startswith(wanted)
    ]
    records = {
        program[0]: recorded(place, *program) for program in (*products(), *convolutions(), *rest)
    }
    save(records, Path(__file__).with_suffix(".json.xz"))
