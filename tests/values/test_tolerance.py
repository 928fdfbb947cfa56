import ml_dtypes
import numpy as np
import pytest

import hlo_lab as hl
from hlo_lab.values.tolerance import Tolerance, measure

DEFAULT = Tolerance()
FLOATS = [np.float64, np.float32, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn]
FLOATS += [ml_dtypes.float8_e5m2fnuz, ml_dtypes.float4_e2m1fn]


def test_the_measures():
    error = measure(np.float32([[1, 2], [-4, 0]]), np.float32([[1, 2.5], [-5, 1e-6]]), DEFAULT)
    assert (error.elements, error.mismatches, error.absolute, error.relative) == (4, 2, 1, 1)
    assert [(x.position, x.agrees) for x in error.worst] == [
        ((1, 0), False),
        ((0, 1), False),
        ((1, 1), True),
    ]
    assert error.worst[0][1:4] == (-4, -5, 1)


def test_it_agrees_with_numpy_on_what_is_close():
    random = np.random.default_rng(0)
    a = random.standard_normal(600_000)
    b = a + random.standard_normal(a.size) * 1e-3
    for array in (a, b):
        array[random.integers(0, 50, 30)] = random.choice([np.nan, np.inf, -np.inf], 30)
    error = measure(a, b, Tolerance(1e-3, 1e-4))
    assert error.mismatches == (~np.isclose(b, a, 1e-3, 1e-4, equal_nan=True)).sum()
    assert error.nan_mismatches == (np.isnan(a) != np.isnan(b)).sum()


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("start", [1, 0, -0.5])
def test_ulps_count_neighbours(dtype, start):
    first = last = np.array([start], dtype)
    for _ in range(3):
        last = np.nextafter(last, np.array([6], dtype))
    assert measure(first, last, DEFAULT).ulps == 3


def test_ulps_cross_zero_and_the_zeros_are_alike():
    tiny = np.float32([1e-45])
    assert measure(tiny, -tiny, DEFAULT).ulps == 2
    assert measure(np.float32([0.0]), np.float32([-0.0]), Tolerance(0, 0)).equal


@pytest.mark.parametrize("dtype", FLOATS)
def test_each_type_allows_one_step_and_no_doubling(dtype):
    two = np.array([2], dtype)
    assert measure(two, np.nextafter(two, two + two), DEFAULT).equal
    assert not measure(two, two + two, DEFAULT).equal


def test_no_tolerance_covers_a_nan_or_an_infinity():
    a, b = (
        np.float32([np.nan, np.nan, np.inf, np.inf, np.inf, 1]),
        np.float32([np.nan, 1, np.inf, -np.inf, 1, 3]),
    )
    error = measure(a, b, Tolerance(1e30, 1e300))
    assert (error.mismatches, error.nan_mismatches, error.inf_mismatches, error.absolute) == (
        3,
        1,
        2,
        2,
    )


def test_integers_are_exact_in_all_64_bits():
    assert measure(np.int64([2**62]), np.int64([2**62 + 1]), Tolerance(rtol=0.5)).mismatches == 1
    assert measure(np.int64([-(2**63)]), np.int64([2**63 - 1]), DEFAULT).ulps == 2**64 - 1
    assert measure(np.uint8([0]), np.uint8([1]), Tolerance(atol=1)).equal
    assert not measure(np.array([True]), np.array([False]), Tolerance(atol=1)).equal


def test_complex_numbers():
    error = measure(
        np.complex64([1 + 1j, complex(np.nan, 1)]),
        np.complex64([4 + 5j, complex(np.nan, 2)]),
        DEFAULT,
    )
    assert (error.mismatches, error.absolute) == (2, 5)


def test_the_worst_element_is_found_in_any_chunk():
    a = np.zeros((3, 200_000), np.float32)
    b = a + 1
    b[2, 199_990] = 7
    assert measure(a, b, DEFAULT).worst[0].position == (2, 199_990)


def test_sizes_and_tokens():
    assert measure(np.zeros(3), np.zeros(2), DEFAULT).incomparable == "f64[2] against f64[3]"
    assert measure(np.zeros(0), np.zeros(0), DEFAULT).equal
    assert measure(None, None, DEFAULT).equal
    assert not measure(None, np.zeros(1), DEFAULT).equal


@pytest.mark.parametrize("value", [-1, float("nan"), float("inf"), "1e-3"])
def test_a_wrong_tolerance_is_refused(value):
    with pytest.raises(hl.HloLabError, match="rtol= takes a finite number"):
        Tolerance(rtol=value)
