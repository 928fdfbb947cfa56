"""`python on_gpu.py FILE` records what a GPU compiles from each program, and what it computes."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
from programs import (
    F8,
    convolutions,
    factorisations,
    inputs_for,
    products,
    rankings,
    record,
    save,
)

NO_GPU = 3


def recorded(program):
    name, function, shapes, options = program
    inputs = inputs_for(shapes)
    precision = None if any(dtype in (F8, "float16") for _, dtype in shapes) else "highest"
    with jax.default_matmul_precision(precision):
        compiled = jax.jit(function, keep_unused=True).lower(*inputs).compile(options)
    return name, record(compiled.as_text(), inputs, compiled(*inputs))


if __name__ == "__main__":
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    if jax.default_backend() != "gpu":
        sys.exit(NO_GPU)
    programs = [*products(), *convolutions(), *rankings(), *factorisations()]
    with ThreadPoolExecutor(8) as pool:
        save(dict(pool.map(recorded, programs)), sys.argv[1])
