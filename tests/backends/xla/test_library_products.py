"""Products in the forms that XLA's GPU compiler leaves, and comparison orders, against NumPy."""

import json

import numpy as np
import pytest

import hlo_lab as hl
from support import entry, shared

pytestmark = pytest.mark.parametrize("on", ["cpu", "reference"])


def numbers(*shape):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(np.float32)


def f32(x):
    return f"f32[{','.join(map(str, x.shape))}]"


def gemm(arrays, result, batch, contracting, layout="", **config):
    axes = {"batch": batch, "contracting": contracting}
    config["dot_dimension_numbers"] = {
        f"{side}_{role}_dimensions": pair[n]
        for role, pair in axes.items()
        for n, side in enumerate(("lhs", "rhs"))
    }
    operands = ", ".join(f"{f32(x)} parameter({n})" for n, x in enumerate(arrays))
    return entry(
        f'r = {f32(result)}{layout} custom-call({operands}), custom_call_target="__cublas$lt$matmul", '
        f"backend_config={json.dumps({'gemm_backend_config': config})}"
    )


@pytest.mark.parametrize(
    ("x", "y", "batch", "contracting"),
    [
        ((5, 2, 3), (3, 4), ([0], []), ([2], [0])),
        ((2, 3), (5, 3, 4), ([], [0]), ([1], [1])),
        ((2, 3), (6, 5, 3, 4), ([], [0, 1]), ([1], [2])),
        ((1, 2, 3), (5, 3, 4), ([0], [0]), ([2], [1])),
        ((1, 2, 3), (3, 4), ([0], []), ([2], [0])),
    ],
)
def test_one_matrix_serves_a_whole_batch(x, y, batch, contracting, on):
    x, y = numbers(*x), numbers(*y)
    (found,) = hl.run(gemm([x, y], x @ y, batch, contracting), [x, y], on=on).outputs
    np.testing.assert_array_equal(found, x @ y, strict=True)


@pytest.mark.parametrize("layout", ["{1,0}", "{0,1}"])
def test_a_bias_that_is_shorter_than_a_padded_product(layout, on):
    x, y, bias = numbers(8, 5), numbers(5, 8), numbers(6)
    m = gemm([x, y, bias], x @ y, ([], []), ([1], [0]), layout, epilogue="BIAS_RELU")
    (found,) = hl.run(m, [x, y, bias], on=on).outputs
    added = bias if layout == "{1,0}" else bias[:, None]
    np.testing.assert_array_equal(found[:6, :6], np.maximum((x @ y)[:6, :6] + added, 0))


def test_a_scalar_bias_of_a_matrix_times_a_vector(on):
    x, y, bias = numbers(4, 3), numbers(3), np.float32(2)
    m = gemm([x, y, bias], x @ y, ([], []), ([1], [0]), epilogue="BIAS")
    np.testing.assert_array_equal(hl.run(m, [x, y, bias], on=on).outputs[0], x @ y + bias)


@pytest.mark.parametrize("config", [{"epilogue": "BIAS"}, {"beta": 1}])
def test_an_addend_that_is_too_long_is_named(config, on):
    x, y = numbers(2, 2), numbers(9)
    with pytest.raises(hl.BackendError, match=r"r .*needs \d elements") as caught:
        hl.run(gemm([x, x, y], x, ([], []), ([1], [0]), **config), on=on)
    assert caught.value.signal is None


def test_the_shared_products(on):
    run = hl.run(shared("faults/gemm_one_side_batched.hlo"), on=on)
    np.testing.assert_allclose(run.outputs[0], np.matmul(*run.inputs), atol=1e-5)
    run = hl.run(shared("faults/gemm_short_bias.hlo"), on=on)
    x, y, bias = run.inputs
    np.testing.assert_allclose(run.outputs[0], (x @ y)[:7, :6] + bias, atol=1e-5)
    (found,) = hl.run(shared("faults/ragged_dot_inf.hlo"), on=on).outputs
    assert found.tolist() == [[2, 2], [2, 2], [np.inf, 2], [np.inf, 2]]


@pytest.mark.parametrize("group_axis", [0, 1, 2])
def test_a_row_never_meets_the_infinity_of_another_group(group_axis, on):
    x, y = numbers(6, 3) + 9, numbers(2, 3, 4)
    y[1, 0, 0], x[5, 0] = np.inf, np.nan
    expected = np.concatenate([x[:2] @ y[0], x[2:5] @ y[1], np.zeros((1, 4), "f4")])
    y = np.moveaxis(y, 0, group_axis)
    m = entry(
        f"r = f32[6,4] ragged-dot(f32[6,3] parameter(0), {f32(y)} parameter(1), s32[2] constant({{2,3}})), "
        f"lhs_contracting_dims={{1}}, rhs_contracting_dims={{{int(group_axis == 0)}}}, "
        f"lhs_ragged_dims={{0}}, rhs_group_dims={{{group_axis}}}"
    )
    np.testing.assert_array_equal(hl.run(m, [x, y], on=on).outputs[0], expected, strict=True)


def test_a_sum_never_meets_the_infinity_of_another_group(on):
    x, y = numbers(2, 5) + 9, numbers(5, 3) + 9
    x[0, 0], y[3, 1] = np.inf, np.inf
    m = entry(
        "r = f32[2,2,3] ragged-dot(f32[2,5] parameter(0), f32[5,3] parameter(1), s32[2] constant({2,3})), "
        "lhs_contracting_dims={1}, rhs_contracting_dims={0}, lhs_ragged_dims={1}"
    )
    expected = np.stack([np.einsum("ik,kj", x[:, k], y[k]) for k in (slice(2), slice(2, 5))])
    np.testing.assert_array_equal(hl.run(m, [x, y], on=on).outputs[0], expected, strict=True)


@pytest.mark.parametrize(
    ("order", "expected"),
    [("TOTAL", [1, 1, 1, 1]), ("WEAK", [0, 1, 0, 1]), ("PARTIAL", [0, 0, 0, 1])],
)
def test_each_comparison_order(order, expected, on):
    m = entry(f"r = pred[4] compare(f32[4] parameter(0), f32[4] parameter(1)), direction=LT, order={order}")  # fmt: skip
    x, y = np.float32([-0.0, np.inf, -np.nan, 1]), np.float32([0.0, np.nan, np.nan, 2])
    assert hl.run(m, [x, y], on=on).outputs[0].tolist() == expected


def test_tensorflows_top_k(on):
    x = np.float32([1, np.nan, 3, -0.0, 0, 2])
    m = hl.load(shared("frameworks/tf/topk_order_total.hlo"))
    for source in (m, m.to_proto(), m.to_stablehlo()):
        values, places = hl.run(source, [x], on=on).outputs
        np.testing.assert_array_equal(values, [np.nan, 3, 2])
        assert places.tolist() == [1, 2, 5]


def test_a_ragged_dot_keeps_real_sizes(on):
    x, w = np.arange(6, dtype="f4").reshape(3, 2), np.arange(8, dtype="f4").reshape(2, 2, 2)
    start = "x = f32[<=4,2] parameter(0)", "g = s32[2] constant({1, 2})"
    by_rows = entry(
        *start,
        "w = f32[2,2,2] parameter(1)",
        "y = f32[<=4,2] ragged-dot(x, w, g), lhs_contracting_dims={1}, rhs_contracting_dims={1}, "
        "lhs_ragged_dims={0}, rhs_group_dims={0}",
    )
    (found,) = hl.run(by_rows, [x, w], on=on).outputs
    np.testing.assert_array_equal(found, np.r_[x[:1] @ w[0], x[1:] @ w[1]])
    summed = entry(
        *start,
        "y = f32[2,2,2] ragged-dot(x, x, g), lhs_contracting_dims={0}, rhs_contracting_dims={0}, "
        "lhs_ragged_dims={0}",
    )
    (found,) = hl.run(summed, [x], on=on).outputs
    np.testing.assert_array_equal(found, [x[:1].T @ x[:1], x[1:].T @ x[1:]])
