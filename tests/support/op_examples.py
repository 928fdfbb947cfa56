"""The examples in the table of ops, and operands to try the library calls with."""

import numpy as np
import pytest

import hlo_lab as hl
from hlo_lab.ops.table import OPCODES, TARGETS
from hlo_lab.values.dtypes import widened

DEFINITIONS = {**TARGETS, **OPCODES}
EXAMPLES = [
    pytest.param(example, id=f"{definition.__name__}-{number}")
    for definition in dict.fromkeys(DEFINITIONS.values())
    for number, example in enumerate(definition.examples)
]
# One target of each library call.
OURS = {
    definition: name for name, definition in TARGETS.items() if hasattr(definition, "compute")
}.values()
SHAPES = ["f32[]", "s32[]", "f32[2]", "f32[2,2]", "c64[3,2]", "f32[0,2]", "s32[2,2]", "f32[<=2,2]"]


def inputs_of(example):
    per_device = [example.inputs(device) for device in range(example.devices)]
    return hl.PerDevice(per_device) if example.devices > 1 else per_device[0]


def assert_gives(outputs, gives):
    wanted = gives if isinstance(gives, tuple) else (gives,)
    assert len(outputs) == len(wanted)
    for found, expected in zip(outputs, wanted, strict=True):
        if expected is None:
            assert found is None
        elif expected is not ...:
            assert found.shape == np.shape(expected)
            if found.dtype.kind in "iub":
                assert found.tolist() == expected
            else:
                np.testing.assert_allclose(widened(found), expected, rtol=2e-6, atol=1e-6)
