"""What XLA leaves open is allowed, and nothing else: hand-written HLO, with answers from NumPy."""

import numpy as np
import pytest

import hlo_lab as hl
from hlo_lab.backends.noise.unspecified import may_be_unspecified
from support.choices import Judge

F, S = np.float32, np.int32
HELPERS = "\n".join(
    f"{name} {{\n a = f32[] parameter(0)\n b = f32[] parameter(1)\n {rest}\n}}"
    for name, rest in {
        "add": "ROOT c = f32[] add(a, b)",
        "max": "ROOT c = f32[] maximum(a, b)",
        "sub": "ROOT c = f32[] subtract(a, b)",
        "last": "ROOT c = f32[] copy(b)",
        "lt": "ROOT c = pred[] compare(a, b), direction=LT",
        "ge": "ROOT c = pred[] compare(a, b), direction=GE",
        **{
            f"by_{name}": "i = s32[] parameter(2)\n j = s32[] parameter(3)\n"
            f" ROOT c = pred[] compare(a, b), direction={how}"
            for name, how in {"lt": "LT", "le": "LE", "total": "LT, type=TOTALORDER"}.items()
        },
    }.items()
)
HELPERS += """
set {
 a = f32[] parameter(0)
 ROOT b = f32[] parameter(1)
}
argmax {
 a = f32[] parameter(0)
 i = s32[] parameter(1)
 b = f32[] parameter(2)
 j = s32[] parameter(3)
 p = pred[] compare(a, b), direction=GT
 c = f32[] select(p, a, b)
 k = s32[] select(p, i, j)
 ROOT t = (f32[], s32[]) tuple(c, k)
}
"""
RNG = """lo = f32[] constant(0)
hi = f32[] constant(1)
r = f32[4] rng(lo, hi), distribution=rng_uniform"""
SCATTER = (
    "x = f32[4] parameter(0)\nat = s32[4] parameter(1)\nu = f32[4] parameter(2)\n"
    "y = f32[4] scatter(x, at, u), update_window_dims={}, inserted_window_dims={0}, "
    "scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply="
)


def text(body, before="", header=""):
    *lines, root = body.strip().split("\n")
    lines = "\n".join(lines)
    return f"HloModule m{header}\n{HELPERS}\n{before}\nENTRY main {{\n{lines}\nROOT {root}\n}}"


def judge(body, *inputs, **more):
    return Judge(hl.load(text(body, **more)), list(inputs))


def sort(how, rest=""):
    return f"""x = f32[2,4] parameter(0)
    i = s32[2,4] iota(), iota_dimension=1
    s = (f32[2,4], s32[2,4]) sort(x, i), dimensions={{1}}, to_apply={how}{rest}"""


KEYS = F([[2, 1, 2, 0], [3, 1, 2, 0]])


@pytest.mark.parametrize("how", ["by_lt", "by_le, is_stable=true"])
def test_only_tied_elements_of_a_sort_may_trade_places(how):
    found = judge(sort(how), KEYS)
    assert found.accepts(1, [[3, 1, 0, 2], [3, 1, 2, 0]])
    assert found.accepts(1, [[3, 1, 2, 0], [3, 1, 2, 0]])
    assert not found.accepts(1, [[3, 1, 2, 2], [3, 1, 2, 0]])
    assert not found.accepts(1, [[1, 3, 2, 0], [3, 1, 2, 0]])
    assert not found.accepts(1, [[3, 1, 2, 0], [3, 1, 0, 2]])
    assert not found.accepts(0, [[0, 1, 2, 3], [0, 1, 2, 3]])
    assert found.kinds(1) == ["ties"]
    assert found.kinds(0) == []


def test_a_stable_sort_and_one_without_ties_leave_nothing_open():
    assert judge(sort("by_lt, is_stable=true"), KEYS).kinds(1) == []
    found = judge(sort("by_lt"), F([[2, 1, 5, 0], [3, 1, 2, 0]]))
    assert found.kinds(1) == []
    assert found.unspecified.runs == 1


def test_a_sum_over_the_ties_does_not_depend_on_their_order():
    found = judge(
        sort("by_lt")
        + """
        at = s32[2,4] get-tuple-element(s), index=1
        v = f32[2,4] convert(at)
        zero = f32[] constant(0)
        total = f32[2] reduce(v, zero), dimensions={1}, to_apply=add
        top = f32[2,1] slice(v), slice={[0:2], [3:4]}
        t = (f32[2], f32[2,1]) tuple(total, top)""",
        KEYS,
    )
    assert not found.accepts(0, [7, 6])
    assert found.accepts(1, [[0], [0]])
    assert found.accepts(1, [[2], [0]])
    assert found.unspecified.runs == 2


def test_nan_keys_open_their_own_row_even_of_a_stable_sort():
    found = judge(sort("by_lt, is_stable=true"), F([[2, np.nan, 1, 0], [3, 1, 2, 0]]))
    assert found.accepts(0, [[2, np.nan, 0, 1], [0, 1, 2, 3]])
    assert found.accepts_xla()
    assert not found.accepts(0, [[2, np.nan, 0, 7], [0, 1, 2, 3]])
    assert not found.accepts(0, [[2, np.nan, 0, 1], [1, 0, 2, 3]])
    assert found.kinds(0) == ["comparator"]


def test_the_sign_of_a_nan_is_open_only_if_the_program_made_it():
    bits = "x = f32[2] parameter(0)\nq = f32[2] divide(x, x)\ny = u32[2] bitcast-convert({})"
    found = judge(bits.format("q"), F([0, 1]))
    assert all(found.accepts(0, [nan, 0x3F800000]) for nan in (0x7FC00000, 0xFFC00000))
    assert not found.accepts(0, [0x7FC00000, 0])
    assert judge(bits.format("x"), F([np.nan, 1])).kinds(0) == []
    body = sort("by_total, is_stable=true").replace("x = f32[2,4] parameter(0)", "")
    found = judge("p = f32[2,4] parameter(0)\nx = f32[2,4] sqrt(p)" + body, KEYS - F([[1], [0]]))
    assert found.accepts(1, [[3, 1, 0, 2], [3, 1, 2, 0]])
    assert found.accepts(1, [[1, 0, 2, 3], [3, 1, 2, 0]])
    assert not found.accepts(1, [[1, 0, 2, 3], [1, 3, 2, 0]])


def test_random_numbers_reach_what_is_made_of_them():
    found = judge(
        f"""x = f32[4] parameter(0)
        {RNG}
        p = pred[4] compare(r, x), direction=GT
        n = f32[4] negate(x)
        both = f32[8] concatenate(r, n), dimensions={{0}}
        t = (f32[4], pred[4], f32[4], f32[8]) tuple(r, p, n, both)""",
        F([0.5] * 4),
    )
    assert found.accepts_xla()
    assert not found.accepts(0, [0.1, 0.2, 0.3, 1.5])
    assert found.accepts(1, ~found.run.outputs[1])
    assert not found.accepts(2, [0.5] * 4)
    assert not found.accepts(3, [0.5] * 8)
    (cause,) = found.unspecified.causes(0, 1)
    assert (cause.instruction, cause.code) == ("r", "unspecified.random")
    assert cause.message.startswith("r draws")
    assert "Threefry" in cause.advice
    assert found.unspecified.runs == 1


@pytest.mark.parametrize("algorithm", ["rng_default", "rng_philox", "rng_three_fry"])
def test_only_the_default_generator_is_open(algorithm):
    body = (
        f"s = u64[2] parameter(0)\nr = (u64[2], u32[2]) rng-bit-generator(s), algorithm={algorithm}"
    )
    assert judge(body, np.uint64([1, 2])).accepts(1, [5, 6]) == (algorithm == "rng_default")


def test_a_random_branch_and_a_random_map_are_open():
    branches = """one {
      a = f32[] parameter(0)
      ROOT b = f32[] negate(a)
    }
    noisy {
      a = f32[] parameter(0)
      ROOT b = f32[] rng(a, a), distribution=rng_normal
    }"""
    found = judge(
        """x = f32[] parameter(0)
        lo = s32[] constant(0)
        hi = s32[] constant(2)
        i = s32[] rng(lo, hi), distribution=rng_uniform
        c = f32[] conditional(i, x, x), branch_computations={one, one}
        m = f32[] map(x), dimensions={}, to_apply=noisy
        n = f32[] map(x), dimensions={}, to_apply=one
        t = (f32[], f32[], f32[]) tuple(c, m, n)""",
        F(1),
        before=branches,
    )
    assert [found.kinds(n) for n in range(3)] == [["random"], ["random"], []]


@pytest.mark.parametrize(
    ("collective", "reached"),
    [
        ("f32[4] all-reduce(m), to_apply=add", [[1, 0, 0, 0]] * 2),
        ("f32[8] all-gather(m), dimensions={0}", [[1, 0, 0, 0, 0, 0, 0, 0]] * 2),
        (
            "f32[4] collective-permute(m), source_target_pairs={{0,1},{1,0}}",
            [[0] * 4, [1, 0, 0, 0]],
        ),
    ],
)
def test_a_choice_reaches_other_devices_element_by_element(collective, reached):
    body = f"""p = pred[4] parameter(0)
    {RNG}
    ones = f32[4] broadcast(hi), dimensions={{}}
    m = f32[4] select(p, r, ones)
    y = {collective}"""
    masks = hl.PerDevice([np.array([True, False, False, False]), np.zeros(4, bool)])
    found = judge(body, masks, header=", replica_count=2")
    for device, (value,) in enumerate(found.run.per_device):
        allowed = found.unspecified.allows(device, 0, value, value + 1)
        assert (np.zeros(4) if allowed is None else allowed).tolist() == reached[device]


def test_colliding_updates_may_come_in_any_order():
    inputs = F([0, 0, 0, 0]), S([1, 1, 1, 3]), F([5, 7, 5, 9])
    found = judge(SCATTER + "set", *inputs)
    assert found.accepts(0, [0, 7, 0, 9])
    assert not found.accepts(0, [0, 6, 0, 9])
    assert not found.accepts(0, [0, 7, 0, 5])
    assert judge(SCATTER + "last", *inputs).accepts(0, [0, 7, 0, 9])
    assert judge(SCATTER + "set", *inputs[:2], F([5, 5, 5, 9])).kinds(0) == []
    # The order of subtractions from one place does not matter.
    assert [judge(SCATTER + how, *inputs).kinds(0) for how in ("add", "max", "sub")] == [[]] * 3


@pytest.mark.parametrize(
    ("promise", "kept", "broken"),
    [
        ("unique_indices", [3, 0, 1, 2], [1, 1, 2, 3]),
        ("indices_are_sorted", [1, 1, 2, 3], [1, 0, 2, 3]),
    ],
)
def test_a_broken_promise_is_open(promise, kept, broken):
    body, x = f"{SCATTER}add, {promise}=true", F([1, 2, 3, 4])
    assert judge(body, x, S(kept), x).kinds(0) == []
    assert judge(body, x, S(broken), x).kinds(0) == ["promise"]


def test_a_scatter_of_random_numbers_opens_only_their_places():
    found = judge(
        SCATTER.replace("u = f32[4] parameter(2)", RNG).replace("u)", "r)") + "add",
        F([0] * 4),
        S([1] * 4),
    )
    assert found.accepts(0, [0, 2, 0, 0])
    assert not found.accepts(0, [1, 2, 0, 0])


REDUCE = "x = f32[2,3] parameter(0)\ns = f32[] parameter(1)\ny = f32[2] reduce(x, s), dimensions={1}, to_apply="
ROWS = F([[1, 2, 3], [-4, -5, -6]])


def test_an_initial_value_that_is_no_identity_may_go_in_any_number_of_times():
    found = judge(REDUCE + "add", ROWS, F(10))
    assert found.accepts(0, [26, 15])
    assert found.kinds(0) == ["initial-value"]
    assert not found.accepts(0, [17, -5])
    assert judge(REDUCE + "add", ROWS, F(0)).kinds(0) == []
    found = judge(REDUCE + "max", ROWS, F(0))
    assert found.accepts(0, [3, -4])
    assert not found.accepts(0, [2, 0])


def test_windows_have_initial_values_too():
    start = "x = f32[4] parameter(0)\ns = f32[] parameter(1)\n"
    window = start + "y = f32[4] reduce-window(x, s), window={size=2 pad=1_0}, to_apply=add"
    picked = start + (
        "u = f32[2] constant({1, 2})\ny = f32[4] select-and-scatter(x, u, s), "
        "window={size=2 stride=2}, select=ge, scatter=add"
    )
    x = F([1, 1, 3, 4])
    assert judge(window, x, F(10)).accepts(0, [21, 12, 14, 17])
    assert judge(picked, x, F(10)).kinds(0) == ["initial-value"]
    assert judge(window, x, F(0)).kinds(0) == judge(picked, x, F(0)).kinds(0) == []


def test_a_reducer_that_depends_on_the_order():
    assert judge(REDUCE + "sub", ROWS, F(0)).accepts(0, [-4, 7])
    found = judge(
        """x = f32[2,3] parameter(0)
        i = s32[2,3] iota(), iota_dimension=1
        s = f32[] constant(-inf)
        z = s32[] constant(0)
        y = (f32[2], s32[2]) reduce(x, i, s, z), dimensions={1}, to_apply=argmax""",
        F([[7, 1, 7], [1, 7, 2]]),
    )
    assert found.accepts(1, [0, 1])
    assert found.accepts(1, [2, 1])
    assert found.kinds(1) == ["order"]
    assert not found.accepts(1, [0, 2])
    assert not found.accepts(0, [1, 7])


def test_cholesky_leaves_the_other_triangle_and_a_failure_open():
    body = "a = f32[2,2,2] parameter(0)\ny = f32[2,2,2] cholesky(a), lower=true"
    found = judge(body, F([[[4, 2], [2, 10]], [[-1, 0], [0, 1]]]))
    assert found.accepts(0, [[[2, 99], [1, 3]], [[1, 2], [3, 4]]])
    assert found.accepts_xla()
    assert not found.accepts(0, [[[2, 0], [1, 4]], [[1, 2], [3, 4]]])


def test_padding_and_an_unwritten_buffer_are_open_where_they_are_read():
    found = judge(
        """x = f32[4] parameter(0)
        n = s32[] parameter(1)
        d = f32[<=4] set-dimension-size(x, n), dimensions={0}
        all = s32[] constant(4)
        w = f32[<=4] set-dimension-size(d, all), dimensions={0}
        b = f32[4] custom-call(), custom_call_target="AllocateBuffer"
        h = f32[2] slice(x), slice={[0:2]}
        z = s32[] constant(0)
        u = f32[4] dynamic-update-slice(b, h, z)
        t = (f32[<=4], f32[4]) tuple(w, u)""",
        F([1, 2, 3, 4]),
        S(2),
    )
    for output, kind in enumerate(["padding", "uninitialised"]):
        assert found.accepts(output, [1, 2, 8, 9])
        assert not found.accepts(output, [1, 3, 8, 9])
        assert found.kinds(output) == [kind]


def test_integer_division_by_zero_is_open():
    body = "x = s32[3] parameter(0)\ny = s32[3] parameter(1)\nq = s32[3] divide(x, y)"
    found = judge(body, S([7, -(2**31), 7]), S([0, -1, 2]))
    assert found.accepts(0, [0, 0, 3])
    assert not found.accepts(0, [0, 0, 4])


def test_a_conversion_that_saturates_is_no_choice():
    assert not may_be_unspecified(hl.load(text("x = f32[] parameter(0)\ny = s8[] convert(x)")).ir)
