"""How much a warm `hl.run` costs, as a ratio to calling PJRT directly in this process.

Both sides start from a NumPy array and end with one, and are compiled before they are timed. They
take turns, so that a busy machine slows both.
"""

import os
import statistics
import time

import jax
import jax.extend.backend
import jax.extend.mlir
import numpy as np
from jaxlib import _hlo, _jax

import hlo_lab as hl

ROUNDS = 31
WORK = """HloModule work
again {{
  state = (s32[], f32[{size}]) parameter(0)
  step = s32[] get-tuple-element(state), index=0
  steps = s32[] constant({steps})
  ROOT more = pred[] compare(step, steps), direction=LT
}}
once {{
  state = (s32[], f32[{size}]) parameter(0)
  step = s32[] get-tuple-element(state), index=0
  one = s32[] constant(1)
  next = s32[] add(step, one)
  x = f32[{size}] get-tuple-element(state), index=1
  y = f32[{size}] cosine(x)
  ROOT out = (s32[], f32[{size}]) tuple(next, y)
}}
ENTRY main {{
  x = f32[{size}] parameter(0)
  zero = s32[] constant(0)
  start = (s32[], f32[{size}]) tuple(zero, x)
  loop = (s32[], f32[{size}]) while(start), condition=again, body=once
  ROOT y = f32[{size}] get-tuple-element(loop), index=1
}}"""


def direct_call(text):
    client = jax.extend.backend.get_backend("cpu")
    device = client.devices()[0]
    proto = _hlo.hlo_module_from_text(text).as_serialized_hlo_module_proto()
    code = jax.extend.mlir.hlo_to_stablehlo(proto)
    executable = client.compile_and_load(code, _jax.DeviceList((device,)), _jax.CompileOptions())

    def call(x):
        results = executable.execute_sharded([jax.device_put(x, device)])
        return np.asarray(results.disassemble_into_single_device_arrays()[0][0])

    return call


def seconds(call, *arguments):
    start = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - start


def measure(megabytes):
    """Takes just enough steps to keep a direct call above 50 ms: the hardest case for a ratio."""
    x = np.random.default_rng(0).standard_normal(megabytes * 2**18, np.float32)
    steps = 1
    while True:
        text = WORK.format(size=x.size, steps=steps)
        direct = direct_call(text)
        if min(seconds(direct, x) for _ in range(5)) >= 0.055:
            break
        steps += max(1, steps // 8)
    module = hl.load(text)
    np.testing.assert_array_equal(hl.run(module, [x]).outputs[0], direct(x))
    times = [(seconds(direct, x), seconds(hl.run, module, [x])) for _ in range(ROUNDS)]
    return [statistics.median(side) for side in zip(*times, strict=True)]


if __name__ == "__main__":
    print(f"jax {jax.__version__}, {os.cpu_count()} CPU cores, median of {ROUNDS}")
    print("data each way   direct PJRT   warm hl.run   ratio")
    for megabytes in (1, 64):
        direct, ours = measure(megabytes)
        columns = f"{direct * 1e3:10.1f} ms {ours * 1e3:10.1f} ms {ours / direct:7.2f}"
        print(f"{megabytes:10} MB {columns}")
