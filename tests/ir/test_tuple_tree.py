"""The leaves of nested shapes and values."""

from dataclasses import replace

from hlo_lab.ir import tuple_tree
from hlo_lab.syntax.shapes import shape_at

SHAPE = shape_at("(f32[2], (), (b(s32[]), token[]))")
VALUE = ("data", (), (7, None))


def test_leaves_have_their_indices():
    found = {index: str(leaf) for index, leaf in tuple_tree.indexed_leaves(SHAPE)}
    assert found == {(0,): "f32[2]", (2, 0): "s32[]", (2, 1): "token[]"}
    assert str(tuple_tree.subshape(SHAPE, (2, 1))) == "token[]"
    assert tuple_tree.subshape(SHAPE, (0, 0)) is None


def test_mapping_keeps_the_nesting_and_the_parts_that_stay():
    def longer(leaf):
        return replace(leaf, dimensions=(3,)) if leaf.rank else leaf

    mapped = tuple_tree.map_leaves(SHAPE, longer)
    assert str(mapped) == "(f32[3], (), (b(s32[]), token[]))"
    assert mapped.elements[2] is SHAPE.elements[2]
    backwards = tuple_tree.with_leaves(SHAPE, reversed(list(SHAPE.leaves())))
    assert str(backwards) == "(token[], (), (b(s32[]), f32[2]))"
    assert str(tuple_tree.without_buffers(SHAPE)) == "(f32[2], (), (s32[], token[]))"


def test_values_flatten_and_come_back():
    leaves = iter([*tuple_tree.flatten(VALUE), "next"])
    assert tuple_tree.unflatten(SHAPE, leaves) == VALUE
    assert list(leaves) == ["next"]
    assert tuple_tree.map_values(VALUE, str) == ("data", (), ("7", "None"))


def test_a_value_deeper_than_the_stack():
    value = "core"
    for _ in range(5000):
        value = (value,)
    assert list(tuple_tree.flatten(value)) == ["core"]
