"""Python's operators and indexing, against NumPy's."""

import operator
import random

import ml_dtypes
import numpy as np
import pytest

import hlo_lab as hl

A = np.array([[7, 2, 3], [4, 5, 1]], np.int32)
BINARY = "add sub mul mod pow and_ or_ xor lshift rshift lt le gt ge eq ne"


@pytest.mark.parametrize("name", BINARY.split())
@pytest.mark.parametrize("other", [2, np.array([1, 2, 3]), np.array([[1], [2]]), np.int64(3)])
def test_an_operator_either_way_round(name, other):
    b, apply = hl.Builder(), getattr(operator, name)
    x = b.constant(A)
    for found, expected in ((apply(x, other), apply(A, other)), (apply(other, x), apply(other, A))):
        assert found.shape.element_type == ("pred" if expected.dtype == bool else "s32")
        assert b.evaluate(found).tolist() == expected.tolist()


def test_the_other_operators():
    b = hl.Builder()
    x = b.constant([-7, 7])
    found = b.evaluate([-x, abs(x), ~x, x / 2, 14 / x, x % 3, x >> 1, b.constant(200, "u8") >> 1])
    expected = [[7, -7], [7, 7], [6, -8], [-3, 3], [-2, 2], [-1, 1], [-4, 3], 100]
    assert [output.tolist() for output in found] == expected


@pytest.mark.parametrize("left", [(3,), (2, 3), (4, 2, 3), (5, 1, 2, 3)])
@pytest.mark.parametrize("right", [(3,), (3, 2), (4, 3, 2), (1, 3, 1)])
def test_matmul(left, right):
    x, y = (np.arange(np.prod(sizes), dtype=np.int32).reshape(sizes) for sizes in (left, right))
    b = hl.Builder()
    for found in (b.constant(x) @ y, x @ b.constant(y)):
        assert b.evaluate(found).tolist() == (x @ y).tolist()


def test_broadcasts_are_written_out():
    b = hl.Builder()
    x, y = b.parameter("f32[2,1]"), b.parameter("f32[3]")
    added = b.build((x + y) * 2).entry.instructions[2:]
    assert [f"{instruction.shape} {instruction.opcode}" for instruction in added] == [
        *("f32[2] reshape", "f32[2,3] broadcast", "f32[2,3] broadcast", "f32[2,3] add"),
        *("f32[] constant", "f32[2,3] broadcast", "f32[2,3] multiply"),
    ]


def test_random_indices():
    data, pick = np.arange(60, dtype=np.int32).reshape(3, 4, 5), random.Random(0).choice
    ends = (None, None, 0, 1, 2, -1, -2, 9, -9)
    for _ in range(300):
        b = hl.Builder()
        part = [slice(pick(ends), pick(ends), pick((None, 1, 2, -1, -3))) for _ in range(4)]
        key = [pick((bound, bound, pick((0, 2, -1)), None)) for bound in part[: pick((1, 2, 3))]]
        key.insert(pick((0, 1, 2)), pick((..., None)))
        found = b.evaluate(b.constant(data)[tuple(key)])
        np.testing.assert_array_equal(found, data[tuple(key)], strict=True)


def test_computed_indices():
    b, data = hl.Builder(), np.arange(24, dtype=np.int32).reshape(2, 3, 4)
    x, one, rows = b.constant(data), b.constant(1), b.constant([[2, 0]])
    for found, expected in (
        (x[one, :, one + 1], data[1, :, 2]),
        (x[:, rows], data[:, [[2, 0]]]),
        (x[None, 1, [-1, 0], ::2], data[None, 1, [-1, 0], ::2]),
    ):
        np.testing.assert_array_equal(b.evaluate(found), expected, strict=True)


def test_unpacking():
    b = hl.Builder()
    first, (top, bottom) = b.tuple(1.5, b.constant(A))
    assert [output.tolist() for output in b.evaluate([first, top, bottom])] == [1.5, *A.tolist()]


@pytest.mark.parametrize(
    ("given", "kind", "shape"),
    [
        (True, None, "pred[]"),
        ([[1, 2]], None, "s32[1,2]"),
        ([1, 0.5], None, "f32[2]"),
        (1j, None, "c64[]"),
        (np.zeros((2, 0)), None, "f64[2,0]"),
        (np.zeros((0, 2)), "s8", "s8[0,2]"),
        ([1, 2**64 - 1], "u64", "u64[2]"),
        (np.array([1.5], ml_dtypes.bfloat16), None, "bf16[1]"),
        ([np.finfo("f4").max, np.inf, -0.0], np.float32, "f32[3]"),
        ([-8, 7], "s4", "s4[2]"),
    ],
)
def test_constants(given, kind, shape):
    b = hl.Builder()
    value = b.constant(given, kind)
    assert str(value.shape) == shape
    for found in (b.evaluate(value), *hl.run(b.build()).outputs):
        assert found.tolist() == np.array(given, object).tolist()


def test_a_float_is_written_as_it_was_typed():
    assert repr(hl.Builder().constant(0.1, name="c")) == "%c = f32[] constant(0.1)"
