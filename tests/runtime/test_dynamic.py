"""A dynamic module must give what NumPy gives at the real sizes, or name what it cannot do."""

import numpy as np
import pytest

import hlo_lab as hl
from support import EXAMPLE_INPUTS, EXAMPLE_LOG, SUM, entry

CALLEES = (
    SUM
    + """
by_key { a = f32[] parameter(0) b = f32[] parameter(1) c = f32[] parameter(2) d = f32[] parameter(3)
  ROOT less = pred[] compare(a, b), direction=LT }
again { s = (s32[], f32[@5]) parameter(0) i = s32[] get-tuple-element(s), index=0
  ROOT more = pred[] compare(i, s32[] constant(3)), direction=LT }
double { s = (s32[], f32[@5]) parameter(0) i = s32[] get-tuple-element(s), index=0
  v = f32[@5] get-tuple-element(s), index=1
  ROOT next = (s32[], f32[@5]) tuple(s32[] add(i, s32[] constant(1)), f32[@5] add(v, v)) }
"""
)
GIVEN = (
    "x = f32[<=5] parameter(0)",
    "m = f32[<=5,4] parameter(1)",
    "q = f32[<=5,<=4] parameter(2)",
    "zero = f32[] constant(0)",
    "ramp = f32[5] iota(), iota_dimension=0",
)
X = np.float32([-3, -1, -2])
M = np.arange(1, 13, dtype=np.float32).reshape(3, 4)
Q = M[:, :2]
LOOP = "s = (s32[], f32[@5]) tuple(s32[] constant(0), x); l = (s32[], f32[@5]) while(s), condition=again, body=double"

# Each runs twice, with @ as `<=` and as nothing: a size travels with its value either way.
RIGHT = [
    ("r = f32[@5] negate(x)", -X),
    ("r = f32[@4,@5] transpose(q), dimensions={1,0}", Q.T),
    ("e = f32[@5] exponential(x); r = f32[] reduce(e, zero), dimensions={0}, to_apply=sum", np.exp(X).sum()),
    ("s = f32[@5] reduce(q, zero), dimensions={1}, to_apply=sum; r = f32[@5] abs(s)", Q.sum(1)),
    ("s = f32[@5] reduce(m, zero), dimensions={1}, to_apply=sum; r = s32[] get-dimension-size(s), dimensions={0}", 3),
    ("r = f32[@5,@5] dot(m, m), lhs_contracting_dims={1}, rhs_contracting_dims={1}", M @ M.T),
    ("r = f32[@10] concatenate(x, x), dimensions={0}", np.r_[X, X]),
    ("r = f32[@20] reshape(q)", Q.ravel()),
    ("r = f32[@5] reverse(x), dimensions={0}", X[::-1]),
    ("r = f32[@8] pad(x, zero), padding=1_2", np.pad(X, (1, 2))),
    ("r = f32[@2] slice(x), slice={[0:2]}", X[:2]),
    ("r = f32[@4] slice(x), slice={[0:4]}", X),
    ("r = f32[@4] slice(x), slice={[1:5]}", X[1:]),
    ("s = f32[1] slice(x), slice={[1:2]}; r = f32[] reshape(s)", X[1]),
    ("r = pred[@5] convert(x)", X != 0),
    ("i = f32[@5] iota(), iota_dimension=0; r = f32[@5] add(i, x)", X + np.arange(3)),
    ("a = f32[@5,@5] broadcast(x), dimensions={0}; b = f32[@5,@5] broadcast(x), dimensions={1}; r = f32[@5,@5] subtract(a, b)", X[:, None] - X),
    ("p = pred[@5] compare(x, x), direction=EQ; r = f32[@5] select(p, ramp, ramp)", [0, 1, 2]),
    ("r = f32[@5] clamp(x, ramp, ramp)", [0, 1, 2]),
    ("r = f32[@5] map(ramp, x), dimensions={0}, to_apply=sum", X + np.arange(3)),
    ("s = (f32[@5], f32[5]) sort(x, ramp), dimensions={0}, to_apply=by_key; r = f32[5] get-tuple-element(s), index=1", np.argsort(X)),
    ("r = f32[@4] reduce-window(x, zero), window={size=2}, to_apply=sum", X[1:] + X[:-1]),
]  # fmt: skip


def module(body, bound="<="):
    return entry(*GIVEN, *body.split("; "), before=CALLEES).replace("@", bound)


@pytest.mark.parametrize("bound", ["<=", ""], ids=["declared", "undeclared"])
@pytest.mark.parametrize(("body", "expected"), RIGHT, ids=[body[-40:] for body, _ in RIGHT])
def test_against_numpy(body, expected, bound):
    (output,) = hl.run(module(body, bound), [X, M, Q]).outputs
    assert output.shape == np.shape(expected)
    np.testing.assert_allclose(output, expected, rtol=1e-6)


def test_a_size_goes_through_a_loop():
    np.testing.assert_array_equal(hl.run(module(LOOP), [X, M, Q]).outputs[1], 8 * X)


@pytest.mark.parametrize(
    ("body", "bound", "culprit"),
    [
        ("r = f32[@5,@4,2] broadcast(q), dimensions={0,1}", "<=", "r"),
        ("r = pred[@5,@4] convert(q)", "<=", "r"),
        ("r = f32[@5,@4,1] reshape(q)", "<=", "r"),
        ("r = f32[@5] reduce-window(x, zero), window={size=3 pad=1_1}, to_apply=sum", "<=", "r"),
        (
            "r = f32[@8] reduce-window(x, zero), window={size=2 lhs_dilate=2}, to_apply=sum",
            "<=",
            "r",
        ),
        # XLA's own messages name nothing in these two.
        ("r = f32[@10,2] reshape(m), inferred_dimension=0; n = f32[@10,2] abs(r)", "<=", "r"),
        (LOOP + "; r = f32[5] get-tuple-element(l), index=1", "", "l"),
    ],
)
def test_what_stablehlo_cannot_carry_is_refused_by_name(body, bound, culprit):
    with pytest.raises(hl.BackendError, match="StableHLO") as caught:
        hl.run(module(body, bound), [X, M, Q])
    assert caught.value.instruction == culprit


@pytest.mark.parametrize("size", range(6))
def test_every_size_shows_as_real(size):
    x = np.arange(size, dtype=np.float32)
    run = hl.run(entry("x = f32[<=5] parameter(0)", "y = f32[<=5] negate(x)"), [x])
    np.testing.assert_array_equal(run.outputs[0], -x, strict=True)
    assert f"f32[{size} of ≤5]" in repr(run)


def test_dynamic_parts_of_tuples_and_parameters_out_of_order():
    m = entry(
        "b = s32[<=3,2] parameter(1)",
        "a = (token[], (f32[], f32[2,<=4])) parameter(0)",
        "ROOT r = ((token[], (f32[], f32[2,<=4])), s32[<=3,2]) tuple(a, b)",
    )
    outputs = hl.run(m, [(None, (1, [[1, 2, 3], [4, 5, 6]])), [[7, 8]]]).outputs
    assert [x if x is None else x.tolist() for x in outputs] == [
        None,
        1,
        [[1, 2, 3], [4, 5, 6]],
        [[7, 8]],
    ]
    assert hl.run(m, [(None, (1, [[], []])), []]).outputs[3].shape == (0, 2)


ADD = entry("x = f32[<=5] parameter(0)", "y = f32[<=5] parameter(1)", "z = f32[<=5] add(x, y)")


@pytest.mark.parametrize("seed", range(4))
def test_generated_sizes_agree(seed):
    run = hl.run(ADD, seed=seed)
    np.testing.assert_array_equal(run.outputs[0], run.inputs[0] + run.inputs[1], strict=True)


@pytest.mark.parametrize("sizes", [(2, 3), (3, 2), (5, 2), (2, 5)])
def test_sizes_that_disagree_are_an_error(sizes):
    with pytest.raises(hl.BackendError, match=f"x has {sizes[0]} and y has {sizes[1]}"):
        hl.run(ADD, [[1] * size for size in sizes])


@pytest.mark.parametrize("size", [-1, 6])
def test_a_size_out_of_range_is_an_error(size):
    m = entry(
        "x = f32[5] parameter(0)",
        "n = s32[] parameter(1)",
        "sized = f32[<=5] set-dimension-size(x, n), dimensions={0}",
        "r = f32[] reduce(sized, f32[] constant(0)), dimensions={0}, to_apply=sum",
        before=SUM,
    )
    with pytest.raises(hl.BackendError, match=f"sized sets dimension 0 to size {size}, outside"):
        hl.run(m, [[1] * 5, size])


def test_a_dimension_with_no_bound_is_refused():
    with pytest.raises(hl.BackendError, match=r"x is f32\[\?\], and XLA needs a bound"):
        hl.run(entry("x = f32[?] parameter(0)"))


def test_the_bundled_log():
    scores = np.float32(EXAMPLE_INPUTS[0])
    kept = np.argsort(-scores)[: (scores > EXAMPLE_INPUTS[1]).sum()]
    positions, shares = hl.run(EXAMPLE_LOG, EXAMPLE_INPUTS).outputs
    np.testing.assert_array_equal(positions, kept)
    np.testing.assert_allclose(shares, scores[kept] / scores[kept].sum(), rtol=1e-6)
