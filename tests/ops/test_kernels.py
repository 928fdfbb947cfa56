"""Corners of the kernels and shape rules. The expected values are XLA's, and are run on it too."""

import numpy as np
import pytest

import hlo_lab as hl
from support import SUM, entry

INF, NAN = np.inf, np.nan

COMPLEX_EDGES = [
    ("divide", [complex(INF, INF), 1j], complex(INF, -INF)),
    ("divide", [-2.5j, complex(INF, -INF)], 0),
    ("divide", [1 + 1j, complex(-0.0, 0)], complex(-INF, -INF)),
    ("rsqrt", [complex(0, INF)], 0),
    ("logistic", [complex(-INF, -2.5)], 0),
    ("exponential_minus_one", [complex(INF, 0)], INF),
    ("power", [1, complex(NAN, NAN)], 1),
]


@pytest.mark.parametrize("on", ["reference", "cpu"])
def test_complex_numbers_that_are_not_finite(on):
    b = hl.Builder()
    results = [
        getattr(b, name)(*(b.parameter("c64[]") for _ in given)) for name, given, _ in COMPLEX_EDGES
    ]
    inputs = [values for _, given, _ in COMPLEX_EDGES for values in given]
    found = hl.run(b.build(results), inputs, on=on).outputs
    assert [complex(output) for output in found] == [expected for *_, expected in COMPLEX_EDGES]


def test_a_product_of_an_integer_and_a_float_is_a_float():
    text = entry(
        "x = s32[2] parameter(0)",
        "y = f16[2] parameter(1)",
        "ROOT z = dot(x, y), lhs_contracting_dims={0}, rhs_contracting_dims={0}",
    )
    (found,) = hl.run(text, [[1, 2], [0.5, 1]], on="reference").outputs
    assert (found.dtype, found) == (np.float16, 2.5)


GE = "ge {\n a = s32[] parameter(0)\n b = s32[] parameter(1)\n ROOT c = pred[] compare(a, b), direction=GE\n}\n"


@pytest.mark.parametrize(
    ("root", "message"),
    [
        (
            "f32[2] select-and-scatter(n, x, zero), window={size=1}, select=ge, scatter=sum",
            "needs s32[2] as its source",
        ),
        (
            "(f32[2], f32[2], f32[2]) batch-norm-grad(x, x, x, x, n), epsilon=1, feature_index=0",
            "needs float operands, but has s32[2]",
        ),
    ],
)
def test_types_that_xla_refuses(root, message):
    operands = "x = f32[2] parameter(0)", "n = s32[2] parameter(1)", "zero = f32[] constant(0)"
    findings = hl.check(entry(*operands, f"ROOT r = {root}", before=SUM + GE))
    (error,) = (finding for finding in findings if finding.severity == "error")
    assert message in error.message


def test_fma_rounds_once_in_64_bits():
    """(1 + e)^2 is 1 + 2e + e^2, and a rounded product loses the last term."""
    e = 2.0**-52
    text = entry("x = f64[2] parameter(0)", "z = f64[2] parameter(1)", "r = f64[2] fma(x, x, z)")
    (found,) = hl.run(text, [[1 + e, INF], [-1 - 2 * e, 1]], on="reference").outputs
    assert found.tolist() == [e * e, INF]
