"""Random bits against XLA's, and random numbers against their distributions."""

import itertools

import numpy as np
import pytest
from scipy import stats

import hlo_lab as hl
from hlo_lab.transforms.runnable import judge
from support import entry

SIZES = ["", "0", "1", "7", "3,4", "3,5,3", "5,1,5", "2,3", "3,0"]
OUTPUTS = [f"u{bits}[{sizes}]" for bits, sizes in itertools.product((32, 64), SIZES)]
OUTPUTS += ["u4[5]", "u8[3,3]", "u16[2,5]"]
LAST = 2**64 - 1


def generator(algorithm, words, outputs):
    """Each call goes on from the state that the one before it left."""
    state, lines = f"u64[{words}]", [f"state0 = u64[{words}] parameter(0)"]
    for n, shape in enumerate(outputs):
        lines += [
            f"g{n} = ({state}, {shape}) rng-bit-generator(state{n}), algorithm=rng_{algorithm}",
            f"state{n + 1} = {state} get-tuple-element(g{n}), index=0",
        ]
    shapes = ", ".join(f"({state}, {shape})" for shape in outputs)
    return entry(
        *lines, f"ROOT r = ({shapes}) tuple({', '.join(f'g{n}' for n in range(len(outputs)))})"
    )


@pytest.mark.parametrize(
    ("algorithm", "words", "outputs"),
    [
        ("three_fry", 2, ["u32[3,5]", "u64[3]"]),
        ("philox", 2, ["u8[7]"]),
        ("default", 3, ["u64[5]"]),
        *(
            pytest.param(*form, OUTPUTS, marks=pytest.mark.acceptance)
            for form in [("three_fry", 2), ("philox", 2), ("philox", 3), ("default", 3)]
        ),
    ],
)
def test_the_bits_are_those_of_xla(algorithm, words, outputs):
    m = hl.load(generator(algorithm, words, outputs))
    for state in ([0x0123456789ABCDEF, 42, 7], [LAST, LAST - 3, LAST], [5, 2**32 - 2, 0]):
        inputs = [np.array(state[:words], np.uint64)]
        found, wanted = (hl.run(m, inputs, on=on).outputs for on in ("reference", "cpu"))
        for a, b in zip(found, wanted, strict=True):
            np.testing.assert_array_equal(a, b, strict=True)


@pytest.mark.parametrize(("kind", "bits"), [("s8", 8), ("bf16", 16), ("f32", 32), ("s64", 64)])
def test_another_type_has_the_bits_of_the_unsigned_one(kind, bits):
    found = hl.run(generator("philox", 2, [f"{kind}[5]"]), [[1, 2]], on="reference")
    wanted = hl.run(generator("philox", 2, [f"u{bits}[5]"]), [[1, 2]], on="reference")
    assert found.outputs[1].tobytes() == wanted.outputs[1].tobytes()


def test_a_state_that_xla_does_not_define():
    with pytest.raises(hl.BackendError, match=r"has the state u64\[4\]"):
        hl.run(generator("philox", 4, ["u32[2]"]), on="reference")


def drawn(kind, distribution, a, b, **options):
    text = entry(
        f"a = {kind}[] parameter(0)",
        f"b = {kind}[] parameter(1)",
        f"ROOT r = {kind}[4000] rng(a, b), distribution=rng_{distribution}",
    )
    return hl.run(text, [a, b], on="reference", **options).outputs[0].astype(float)


def test_the_distributions():
    assert stats.kstest(drawn("f32", "uniform", -1, 3), stats.uniform(-1, 4).cdf).pvalue > 0.001
    assert stats.kstest(drawn("f32", "normal", 5, 2), stats.norm(5, 2).cdf).pvalue > 0.001


def test_the_upper_end_is_left_out():
    assert set(drawn("s8", "uniform", -2, 2)) == {-2, -1, 0, 1}
    assert set(drawn("bf16", "uniform", 256, 260)) == {256, 258}


def test_the_seed_decides():
    first, again, other = (drawn("f32", "normal", 0, 1, seed=seed) for seed in (1, 1, 2))
    assert first.tolist() == again.tolist() != other.tolist()


def test_the_counter_advances_in_a_loop_as_on_xla():
    callees = """more { s = (u64[2], s32[]) parameter(0)
      i = s32[] get-tuple-element(s), index=1
      end = s32[] constant(3)
      ROOT go = pred[] compare(i, end), direction=LT }
    step { s = (u64[2], s32[]) parameter(0)
      i = s32[] get-tuple-element(s), index=1
      one = s32[] constant(1)
      j = s32[] add(i, one)
      c = u64[2] rng-get-and-update-state(), delta=5
      ROOT t = (u64[2], s32[]) tuple(c, j) }\n"""
    text = entry(
        "s = (u64[2], s32[]) parameter(0)",
        "ROOT w = (u64[2], s32[]) while(s), condition=more, body=step",
        before=callees,
    )
    found, wanted = (hl.run(text, [([0, 0], 0)], on=on).outputs[0] for on in ("reference", "cpu"))
    assert found.tolist() == wanted.tolist()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("s32[2] rng(i, i), distribution=rng_normal", "needs float operands"),
        ("f32[2] rng(i, i), distribution=rng_uniform", "give s32[2]"),
        ("u64[2] rng(s, s), distribution=rng_uniform", "needs u64[] as each operand"),
        ("(u64[3], u32[2]) rng-bit-generator(s), algorithm=rng_philox", "give (u64[2], u32[2])"),
        ("(u64[2], u32[2]) rng-bit-generator(s), algorithm=mersenne", "rng_three_fry"),
    ],
)
def test_faults(line, message):
    text = entry("i = s32[] parameter(0)", "s = u64[2] parameter(1)", f"ROOT y = {line}")
    (fault,) = judge(hl.load(text).ir).errors
    assert message in fault.message
