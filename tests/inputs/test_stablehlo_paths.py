"""The names that JAX leaves in its StableHLO."""

import jax
import numpy as np
import pytest

import hlo_lab as hl


def step(params, x):
    return {"loss": (params["w"] * x).sum()}, x


@pytest.mark.parametrize("form", ["debug", "plain", "bytecode"])
def test_inputs_and_outputs_have_their_paths(form):
    jitted, args = jax.jit(step), ({"w": np.ones(2, "f4")}, np.ones(2, "f4"))
    if form == "bytecode":
        module = hl.load(jax.export.export(jitted)(*args).mlir_module_serialized).ir
    else:
        module = hl.load(jitted.lower(*args).as_text(debug_info=form == "debug")).ir
    assert module.input_paths == ((None, None) if form == "plain" else ("params['w']", "x"))
    assert module.output_paths == ("[0]['loss']", "[1]")
    assert module.binding is None
