"""What each op says of one use of it."""

import pytest

import hlo_lab as hl
from hlo_lab.analysis.uses import Uses
from hlo_lab.ops.op import OPCODES, TARGETS
from support import entry, shared

DEFINITIONS = {
    definition.__name__: definition
    for definition in {**TARGETS, **OPCODES}.values()
    if definition.examples
}
del DEFINITIONS["CustomCall"]  # Its example has a target with a definition of its own.
ADD = "sum { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] add(a, b) }"


def described(module):
    for use in Uses(module.ir).distinct:
        if use.op and not use.fault:
            yield use, use.op.describe(*use.sample.operands)


@pytest.mark.parametrize("definition", DEFINITIONS.values(), ids=DEFINITIONS)
def test_every_op_names_its_first_operand(definition):
    modules = (hl.load(example.module_text()) for example in definition.examples)
    found = [x for module in modules for x in described(module) if type(x[0].op) is definition]
    assert found
    for use, words in found:
        assert words.endswith(".")
        assert all(name in words for name in use.sample.operands[:1])


@pytest.mark.parametrize(
    ("shapes", "root", "phrases"),
    [
        (
            ["f32[8,5,64]", "f32[64,8,7]"],
            "f32[8,5,7] dot(p0, p1), lhs_batch_dims={0}, rhs_batch_dims={1}, lhs_contracting_dims={2}, rhs_contracting_dims={0}",
            ["dimension 2 (size 64) of p0 with dimension 0 of p1", "64 products", "dimension 0 (size 8) of p0, paired with dimension 1 of p1", "then dimension 1 (size 5) of p0, then dimension 2 (size 7) of p1"],
        ),
        (
            ["f32[1000,32]", "s32[4,6,1]"],
            "f32[4,6,32] gather(p0, p1), offset_dims={2}, collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=2, slice_sizes={1,32}",
            ["size 1×32", "24 starts that p1 gives for dimension 0", "run along dimension 2"],
        ),
        (
            ["f32[2,9,9,6]", "f32[3,3,2,12]"],
            "f32[2,5,5,12] convolution(p0, p1), window={size=3x3 stride=2x2 pad=1_1x1_1}, dim_labels=b01f_01io->b01f, feature_group_count=3",
            ["dimensions 1 and 2 (sizes 9 and 9)", "3×3 window, in steps of 2×2", "12 features, each a sum of 18 products", "3 groups"],
        ),
        (["f32[<=5,3]", "f32[]"], "f32[3] reduce(p0, p1), dimensions={0}, to_apply=sum", ["the sum of p0", "size at most 5", "up to 5 elements"]),
        (["f32[6,8]"], "f32[6,3] slice(p0), slice={[0:6], [1:7:2]}", ["p0[:, 1:7:2]"]),
        (["f32[6,8]", "f32[]"], "f32[6,9] pad(p0, p1), padding=0_0x-1_2", ["1 fewer before and 2 after in dimension 1"]),
        (["f32[6,8]", "s32[]"], "f32[2,8] dynamic-slice(p0, p1, p1), dynamic_slice_sizes={2,8}", ["past [4, 0]"]),
        (["f32[4]"], "f32[4] all-reduce(p0), replica_groups=[2,2]<=[2,2]T(1,0), to_apply=sum", ["{0,2} and {1,3}"]),
    ],
)  # fmt: skip
def test_an_op_gives_its_own_numbers(shapes, root, phrases):
    parameters = [f"p{n} = {shape} parameter({n})" for n, shape in enumerate(shapes)]
    *_, (use, words) = described(hl.load(entry(*parameters, f"ROOT r = {root}", before=ADD)))
    assert use.sample.name == "r"
    assert [phrase for phrase in phrases if phrase not in words] == []


@pytest.mark.acceptance
def test_every_real_instruction_has_words_and_a_cost():
    for path in (x for x in shared("corpus").rglob("*") if x.is_file()):
        for module in hl.scan(path).modules:
            assert all(words for _, words in described(module))
            assert hl.cost(module).flops >= 0
