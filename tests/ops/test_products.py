"""ragged-dot, scaled-dot and dot-general, against JAX's own functions."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import hlo_lab as hl
from hlo_lab.ir.attributes import braced
from support import entry, shared

# Each has the two shapes, contracting and batch dimensions, the ragged one, and the group ones.
RAGGED = {
    "rows": ((7, 3), (3, 3, 2), ([1], [1]), ([], []), 0, [0], ()),
    "rows_in_a_batch": ((2, 4, 7, 3), (3, 5, 2, 4), ([1], [3]), ([0], [2]), 2, [0], (2,)),
    "later_rows": ((2, 3, 7), (3, 4, 3), ([1], [0]), ([], []), 2, [2], (2,)),
    "sum": ((4, 7), (7, 2), ([1], [0]), ([], []), 1, [], ()),
    "later_sum": ((7, 3, 2, 4), (4, 2, 5, 7), ([3, 0], [0, 3]), ([2], [1]), 0, [], (2, 4)),
    "batch": ((7, 2, 3), (7, 3, 4), ([2], [1]), ([0], [0]), 0, [], ()),
}
ROWS_BY_COLUMNS = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
SHAPES = {
    "float32": "f32",
    "int32": "s32",
    "float8_e4m3fn": "f8e4m3fn",
    "float8_e8m0fnu": "f8e8m0fnu",
}


def module(opcode, result, arrays, attributes):
    shapes = [f"{SHAPES[x.dtype.name]}{list(x.shape)}".replace(" ", "") for x in (*arrays, result)]
    parameters = [f"p{n} = {shape} parameter({n})" for n, shape in enumerate(shapes[:-1])]
    names = ", ".join(f"p{n}" for n in range(len(arrays)))
    return entry(*parameters, f"ROOT r = {shapes[-1]} {opcode}({names}), {attributes}")


def assert_gives(wanted, opcode, arrays, attributes):
    (found,) = hl.run(module(opcode, wanted, arrays, attributes), arrays, on="reference").outputs
    np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-5)


def errors(text):
    return " ".join(finding.message for finding in hl.check(text) if finding.severity == "error")


@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.parametrize("name", RAGGED)
def test_ragged_dot(name, is_shared):
    left, right, contracting, batch, ragged, group, leading = RAGGED[name]
    random = np.random.default_rng(1)
    x, y = (random.normal(size=side).astype("float32") for side in (left, right))
    sizes = random.integers(0, 4, (3,) if is_shared else (*leading, 3)).astype("int32")
    numbers = lax.RaggedDotDimensionNumbers((contracting, batch), [ragged], group)
    lists = {"lhs_ragged": [ragged], "rhs_group": group}
    for side, prefix in enumerate(("lhs", "rhs")):
        lists |= {f"{prefix}_contracting": contracting[side], f"{prefix}_batch": batch[side]}
    attributes = ", ".join(f"{key}_dims={braced(axes)}" for key, axes in lists.items())
    wanted = jax.jit(lambda *z: lax.ragged_dot_general(*z, numbers))(x, y, sizes)
    assert_gives(np.asarray(wanted), "ragged-dot", [x, y, sizes], attributes)


def test_a_nan_stays_in_its_group():
    x, y = np.ones((2, 1), "float32"), np.array([[[np.nan]], [[2]]], "float32")
    attributes = "lhs_contracting_dims={1}, rhs_contracting_dims={1}, "
    attributes += "lhs_ragged_dims={0}, rhs_group_dims={0}"
    wanted = np.array([[np.nan], [2]], "float32")
    assert_gives(wanted, "ragged-dot", [x, y, np.ones(2, "int32")], attributes)


def test_xlas_own_ragged_dots_check_and_run():
    texts = shared("corpus/xla/tests/ragged_dot.hlo").read_text().split("// -----")
    assert len(texts) == 3
    for text in texts:
        (found,) = hl.run(text, on="reference").outputs
        assert found.shape == hl.load(text).entry.root.shape.dimensions


@pytest.mark.parametrize(
    ("sizes", "attributes", "message"),
    [
        ((3,), "lhs_ragged_dims={0,1}", "exactly one dimension in lhs_ragged_dims"),
        ((3,), "lhs_ragged_dims={0}", "exactly one dimension in rhs_group_dims"),
        ((3,), "lhs_ragged_dims={0}, rhs_group_dims={0}", "contracting dimension too"),
        ((3,), "lhs_ragged_dims={1}, rhs_group_dims={1}", "needs no rhs_group_dims"),
        ((2,), "lhs_ragged_dims={0}, rhs_group_dims={1}", "sizes for 2 groups"),
        ((4, 3), "lhs_ragged_dims={0}, rhs_group_dims={1}", "vector of group sizes"),
    ],
)
def test_a_wrong_ragged_dot(sizes, attributes, message):
    x, y = np.ones((4, 2), "float32"), np.ones((2, 3, 2), "float32")
    arrays = [x, y, np.ones(sizes, "int32")]
    assert message in errors(module("ragged-dot", x, arrays, f"{ROWS_BY_COLUMNS}, {attributes}"))


@pytest.fixture(scope="module")
def scaled():
    random = np.random.default_rng(2)
    x, y = (random.normal(size=sizes).astype(jnp.float8_e4m3fn) for sizes in ((3, 64), (64, 5)))
    p, q = (2.0 ** random.integers(-2, 3, sizes) for sizes in ((3, 2), (2, 5)))
    p, q = p.astype(jnp.float8_e8m0fnu), q.astype(jnp.float8_e8m0fnu)
    wanted = lax.scaled_dot(x, y, lhs_scale=p, rhs_scale=q, preferred_element_type=jnp.float32)
    return np.asarray(wanted), [x, y, p, q]


def test_scaled_dot(scaled):
    assert_gives(scaled[0], "scaled-dot", scaled[1], ROWS_BY_COLUMNS)


def test_a_scale_must_divide_its_operand(scaled):
    wanted, (x, y, p, q) = scaled
    assert "dimensions divide" in errors(
        module("scaled-dot", wanted, [x, y, q, p], ROWS_BY_COLUMNS)
    )


def test_dot_general_with_plain_scales(scaled):
    wanted, (x, y, p, q) = scaled
    config = "{lhs={scale_idx=3 strides=1x32 steps=1x1} rhs={scale_idx=2}}"
    attributes = f"{ROWS_BY_COLUMNS}, block_scaling_config={config}"
    assert_gives(wanted, "dot-general", [x, y, q, p], attributes)


@pytest.mark.parametrize(
    ("config", "columns", "message"),
    [
        ("block_scaling_config={lhs={scale_idx=2 zero_idx=3}}", 64, "unsupported.*zero_idx=3"),
        ("block_scaling_config={lhs={scale_idx=2 steps=1x2}}", 64, "unsupported.*steps=1x2"),
        ("block_scaling_config={lhs={scale_idx=4}}", 64, "needs scale_idx to be"),
        ("sparsity_config={lhs={sparsity=1x4 dimension=1 idx=2}}", 16, "unsupported.*sparse"),
        ("sparsity_config={lhs={sparsity=1x4 dimension=1 idx=2}}", 64, "of equal sizes"),
    ],
)
def test_what_dot_general_refuses(scaled, config, columns, message):
    wanted, (x, y, p, _) = scaled
    text = module("dot-general", wanted, [x[:, :columns], y, p, p], f"{ROWS_BY_COLUMNS}, {config}")
    with pytest.raises(hl.HloLabError, match=re.compile(message, re.DOTALL)):
        hl.run(text, on="reference")
