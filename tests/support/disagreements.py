"""Modules and runs for the tests of `hl.compare`."""

from dataclasses import replace

import ml_dtypes
import numpy as np

import hlo_lab as hl
from hlo_lab.values.dtypes import element_type_of
from support import entry

FAST_MAX = hl.Xla(options={"xla_cpu_enable_fast_min_max": True})
LARGER = entry(
    "a = f32[2] parameter(0)", "b = f32[2] parameter(1)", "ROOT c = f32[2] maximum(a, b)"
)
WITH_NANS = [[1, np.nan], [np.nan, 1]]
UNKNOWN_CALL = entry(
    "x = f32[2] parameter(0)", 'ROOT y = f32[2] custom-call(x), custom_call_target="nobodys"'
)
ELIDED = entry(
    "x = f32[64] parameter(0)",
    "w = f32[64] constant({...})",
    "p = f32[64] add(x, w)",
    "ROOT y = f32[64] negate(p)",
)


def product(attributes=""):
    return entry(
        "a = f32[8,32] parameter(0)",
        "b = f32[32,8] parameter(1)",
        f"ROOT c = f32[8,8] dot(a, b), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}{attributes}",
    )


def giving(run, *outputs):
    """As if another machine had saved the run, with these outputs."""
    return replace(run, per_device=[list(map(np.asarray, outputs))], backend="elsewhere")


def between(expected, actual, **options):
    """A comparison of two arrays."""
    shape = f"{element_type_of(expected.dtype)}[{','.join(map(str, expected.shape))}]"
    run = hl.run(entry(f"ROOT x = {shape} parameter(0)"), [expected], on="reference")
    return hl.compare(run.module, on=["reference", giving(run, actual)], **options)


def to_bf16(x):
    return x.astype(ml_dtypes.bfloat16).astype(np.float32)


def to_tf32(x):
    """An f16 has the 10 bits of a TF32, for numbers near 1."""
    fraction, exponent = np.frexp(x)
    return np.ldexp(fraction.astype(np.float16).astype(np.float32), exponent)
