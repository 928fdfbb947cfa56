"""What XLA gives on four host devices. JAX fixes their number at its start, so one process of its
own runs all the cases, and the tests compare."""

import pickle
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import hlo_lab as hl
from hlo_lab.ops.table import OPCODES, TARGETS
from support import CHECKOUT, SUM, entry

EXAMPLES = {
    f"{definition.__name__}-{number}": example
    for definition in dict.fromkeys([*OPCODES.values(), *TARGETS.values()])
    for number, example in enumerate(definition.examples)
    if example.devices > 1 and not example.not_on_xla
}
_GLOBAL = "channel_id=1, use_global_device_ids=true"
_GATHER = "all-gather(x), dimensions={0}"
_MESH = "mesh['a'=2,'b'=2]"
# For two replicas of two partitions, and an x of f32[4].
GRID = [
    "f32[4] all-reduce(x), replica_groups={}, to_apply=sum",
    "f32[4] all-reduce(x), replica_groups={{0},{1}}, channel_id=1, to_apply=sum",
    "f32[4] all-reduce(x), replica_groups={}, channel_id=1, to_apply=sum",
    f"f32[4] all-reduce(x), replica_groups={{{{0,3,1}},{{2}}}}, {_GLOBAL}, to_apply=sum",
    f"f32[8] {_GATHER}, replica_groups={{{{1,0}}}}",
    f"f32[16] {_GATHER}, replica_groups={{{{1,0}}}}, channel_id=1",
    f"f32[8] {_GATHER}, replica_groups={{{{0}},{{1}}}}, channel_id=1",
    f"f32[8] {_GATHER}, replica_groups={{{{3,0}},{{1,2}}}}, {_GLOBAL}",
    f"f32[8] {_GATHER}, replica_groups=[2,2]<=[2,2]T(1,0), {_GLOBAL}",
    f"f32[8] {_GATHER}, replica_groups={_MESH} {{'a'}}, {_GLOBAL}",
    f"f32[16] {_GATHER}, replica_groups={_MESH} {{'b','a'}}, {_GLOBAL}",
    f"f32[8] {_GATHER}, replica_groups=mesh['a'=4] {{'a':(1)2}}, {_GLOBAL}",
    "f32[2] reduce-scatter(x), replica_groups={{1,0}}, dimensions={0}, to_apply=sum",
    "f32[1] reduce-scatter(x), replica_groups={{0,1}}, channel_id=1, dimensions={0}, to_apply=sum",
    "f32[4] all-to-all(x), replica_groups={{1,0}}, dimensions={0}",
    "f32[4] all-to-all(x), replica_groups={{1,0}}, channel_id=1, dimensions={0}",
    "f32[4] collective-permute(x), source_target_pairs={{1,0}}",
    "f32[4] collective-permute(x), source_target_pairs={{0,0}}, channel_id=1",
    "f32[4] collective-permute(x), source_target_pairs={{0,1},{1,0}}, channel_id=1",
    "u32[] replica-id()",
    "u32[] partition-id()",
]
GRID_INPUTS = [[np.arange(4, dtype=np.float32) + 10**device] for device in range(4)]
PROGRAMS = [
    "matmul",
    "sums",
    "shuffles",
    "ring",
    "nested",
    "reordered",
    "unchecked",
    "gradient",
    "mapped",
    "reshard",
    "sorting",
]


def on_grid(line):
    header = ", replica_count=2, num_partitions=2"
    lines = "x = f32[4] parameter(0)", f"ROOT y = {line}"
    return entry(*(f"{line}, sharding={{manual}}" for line in lines), before=SUM, header=header)


@cache
def results():
    """By the name of an example, a line of `GRID`, or a program and whether Shardy is on."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "results")
        code = f"import sys; sys.path[:0] = {[str(CHECKOUT), str(CHECKOUT / 'tests')]}\n"
        code += f"from support import host_devices; host_devices.record({str(path)!r})"
        done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-3000:]
        return pickle.loads(path.read_bytes())


def record(path):
    import jax

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 4)
    found = {line: _run(on_grid(line), GRID_INPUTS, 2) for line in GRID}
    for name, example in EXAMPLES.items():
        text = example.module_text()
        types = [parameter.shape.element_type for parameter in hl.load(text).entry.parameters]
        dtypes = [{"f32": np.float32, "s32": np.int32}[element_type] for element_type in types]
        inputs = [list(map(np.array, example.inputs(n), dtypes)) for n in range(example.devices)]
        found[name] = _run(text, inputs, 1)
    for has_shardy in (True, False):
        jax.config.update("jax_use_shardy_partitioner", has_shardy)
        found |= {(name, has_shardy): _trace(program) for name, program in _programs().items()}
    Path(path).write_bytes(pickle.dumps(found))


def _run(text, inputs, partitions):
    """For each device, its outputs. Where XLA fails, its message."""
    import jax
    import jax.extend
    from jaxlib import _hlo, _jax

    devices, options = jax.devices()[: len(inputs)], _jax.CompileOptions()
    options.num_replicas, options.num_partitions = len(devices) // partitions, partitions
    options.executable_build_options.use_spmd_partitioning = partitions > 1
    numbers = np.arange(len(devices)).reshape(-1, partitions)
    options.device_assignment = _jax.DeviceAssignment.create(numbers)
    # Each device's array is a shard of one that only claims to be the same on all.
    everywhere = jax.NamedSharding(jax.sharding.Mesh(np.array(devices), "d"), jax.P())
    arrays = [
        jax.make_array_from_single_device_arrays(
            column[0].shape, everywhere, list(map(jax.device_put, column, devices))
        )
        for column in zip(*inputs, strict=True)
    ]
    try:
        proto = _hlo.hlo_module_from_text(text).as_serialized_hlo_module_proto()
        code = jax.extend.mlir.hlo_to_stablehlo(proto)
        executable = devices[0].client.compile_and_load(code, _jax.DeviceList((*devices,)), options)
        outputs = executable.execute_sharded(arrays).disassemble_into_single_device_arrays()
    except RuntimeError as error:
        return str(error)
    return [[np.array(output[n]) for output in outputs] for n in range(len(devices))]


def _trace(program):
    import jax

    x = np.random.default_rng(0).normal(size=(4, 8)).astype(np.float32)
    lowered = program.lower(x)
    compiled = lowered.compile()
    (sharding,), _ = compiled.input_shardings
    outputs = jax.tree.leaves(program(x))

    def shards(array):
        by_device = {shard.device: np.array(shard.data) for shard in array.addressable_shards}
        return [by_device[device] for device in sharding._device_assignment]

    return {
        "lowered": hl.load(lowered).to_text(),
        "input": x,
        "outputs": [np.array(output) for output in outputs],
        "compiled": compiled.as_text(),
        "input shards": shards(jax.device_put(x, sharding)),
        "output shards": list(zip(*map(shards, outputs), strict=True)),
    }


def _programs():
    import jax
    import jax.numpy as jnp
    from jax import P, lax

    mesh = jax.sharding.Mesh(np.array(jax.devices()).reshape(2, 2), ("a", "b"))

    def on(*axes):
        return jax.NamedSharding(mesh, P(*axes))

    def mapped(function, takes, gives, **options):
        return jax.shard_map(function, mesh=mesh, in_specs=takes, out_specs=gives, **options)

    def sums(x):
        scattered = lax.psum_scatter(x, "b", scatter_dimension=1, tiled=True)
        return lax.psum(x, "b") + lax.axis_index("a"), lax.pmax(x, ("a", "b")), scattered

    def shuffles(x):
        return lax.all_to_all(x, "a", 1, 0, tiled=True), lax.all_gather(x, "b", axis=1, tiled=True)

    def ring(x):
        pairs = [(n, (n + 1) % 4) for n in range(4)]
        return lax.fori_loop(0, 3, lambda i, y: y * i + lax.ppermute(y, ("a", "b"), pairs), x)

    def nested(x):
        options = {"in_specs": P(None, "b"), "out_specs": P(), "axis_names": {"b"}}
        return jax.shard_map(lambda y: lax.psum(y, "b"), **options)(x)

    def numbered(x):
        return x + 10 * lax.axis_index("a") + lax.axis_index("b")

    def loss(x):
        return mapped(lambda y: lax.pmean(jnp.sin(y).sum(), ("a", "b")), P("a", "b"), P())(x) ** 2

    def reshard(x):
        return lax.with_sharding_constraint(jnp.roll(x, 3, 1)[:3].cumsum(1), on(None, "a"))

    functions = {
        "matmul": lambda x: jax.nn.softmax(x @ x.T),
        "sums": mapped(sums, P("a", "b"), (P("a"), P(), P("a", "b"))),
        "shuffles": mapped(shuffles, P("a", "b"), (P("a", "b"), P("a", "b"))),
        "ring": mapped(ring, P(("a", "b")), P(("a", "b"))),
        "nested": mapped(nested, P("a"), P("a"), axis_names={"a"}),
        "reordered": mapped(numbered, P(None, ("b", "a")), P("b", "a")),
        "unchecked": mapped(numbered, P("a"), P("a"), check_vma=False),
        "gradient": jax.value_and_grad(loss),
        "reshard": reshard,
        "sorting": lambda x: jnp.sort(x, 0)[::-1] + x.max(1, keepdims=True),
    }
    programs = {name: jax.jit(f, in_shardings=on("a", "b")) for name, f in functions.items()}
    return programs | {"mapped": jax.pmap(lambda x: x / lax.psum(x * x, "i"), "i")}


PARTITIONERS = pytest.mark.parametrize("has_shardy", [True, False], ids=["shardy", "gspmd"])


def region(sharding, shard):
    return entry(
        "x = f32[5] parameter(0)",
        f'whole = f32[5] custom-call(x), custom_call_target="Sharding", sharding={sharding}',
        f'part = {shard} custom-call(whole), custom_call_target="SPMDFullToShardShape", '
        "sharding={manual}",
        f'back = f32[5] custom-call(part), custom_call_target="SPMDShardToFullShape", '
        f"sharding={sharding}",
        f"ROOT both = ({shard}, f32[5]) tuple(part, back)",
    )
