"""Each op's rule for real sizes is that of XLA's dynamic dimension inference, with every strategy."""

import itertools
from random import Random

import jax
import numpy as np
import pytest

import hlo_lab as hl
from support import SUM, entry, shared
from support.static_equivalents import force_lowering

RAMP = np.float32([[1, 2], [3, 4], [5, 6], [7, 8]])


@pytest.fixture(params=["reference", "cpu", "lowered"])
def run(request, monkeypatch):
    if request.param == "lowered":
        force_lowering(monkeypatch)
    on = "reference" if request.param == "reference" else "cpu"
    return lambda module, *inputs: hl.run(module, inputs, on=on, timeout=60).outputs


def sized(name, number, size=None):
    """The rows of a parameter, with a real size from the next parameter or from a constant."""
    size = f"s32[] parameter({number + 1})" if size is None else f"s32[] constant({size})"
    return f"""{name}.all = f32[4,2] parameter({number})
      {name}.size = {size}
      {name} = f32[<=4,2] set-dimension-size({name}.all, {name}.size), dimensions={{0}}"""


def met(*arrays):
    """NumPy broadcasts a single row too. Of any other lengths, XLA takes the least."""
    length = min((len(x) for x in arrays if len(x) != 1), default=1)
    return [x if len(x) == 1 else x[:length] for x in arrays]


def test_every_pair_of_sizes_in_an_elementwise_op(run):
    m = hl.load(entry(sized("x", 0), sized("y", 2), "r = f32[<=4,2] subtract(x, y)"))
    for n, k in itertools.product(range(5), repeat=2):
        (found,) = run(m, RAMP, n, 10 * RAMP, k)
        np.testing.assert_array_equal(
            found, np.subtract(*met(RAMP[:n], 10 * RAMP[:k])), strict=True
        )


@pytest.mark.parametrize(("n", "k"), [(1, 3), (3, 2), (1, 4), (4, 1), (1, 0)])
def test_sizes_that_are_constants(n, k, run):
    m = entry(sized("x", 0, n), sized("y", 1, k), "r = f32[<=4,2] subtract(x, y)")
    (found,) = run(m, RAMP, 10 * RAMP)
    np.testing.assert_array_equal(found, np.subtract(*met(RAMP[:n], 10 * RAMP[:k])), strict=True)


def test_inputs_broadcast_in_two_dimensions_and_three_operands(run):
    m = entry(
        "p = pred[<=3,<=4] parameter(0)",
        "x = f32[<=3,<=4] parameter(1)",
        "y = f32[<=3,<=4] parameter(2)",
        "r = f32[<=3,<=4] select(p, x, y)",
    )
    p, x, y = np.array([[True], [False], [True]]), np.float32([[1, 2]]), np.float32([[9]])
    np.testing.assert_array_equal(run(m, p, x, y)[0], np.where(p, x, y), strict=True)


@pytest.mark.parametrize(
    "static",
    [
        "y = f32[4,2] copy(ones)",
        "y = f32[4,2] set-dimension-size(big, s32[] constant(4)), dimensions={0}",
    ],
)
def test_one_row_does_not_broadcast_to_a_static_operand(static, run):
    ones = "ones = f32[4,2] broadcast(f32[] constant(1)), dimensions={}"
    big = "big = f32[<=4,2] set-dimension-size(ones, x.size), dimensions={0}"
    (found,) = run(entry(sized("x", 0), ones, big, static, "r = f32[<=4,2] add(x, y)"), RAMP, 1)
    assert found.shape == (1, 2)


STATE = "(s32[], f32[<=4,2], f32[<=4,2])"
LOOP = f"""more {{ s = {STATE} parameter(0)
  i = s32[] get-tuple-element(s), index=0
  ROOT go = pred[] compare(i, s32[] constant(2)), direction=LT }}
step {{ s = {STATE} parameter(0)
  i = s32[] get-tuple-element(s), index=0
  x = f32[<=4,2] get-tuple-element(s), index=1
  total = f32[<=4,2] get-tuple-element(s), index=2
  ROOT next = {STATE} tuple(s32[] add(i, s32[] constant(1)), x, f32[<=4,2] add(total, x)) }}
"""


@pytest.mark.parametrize(
    ("start", "rows"),
    [
        ("f32[4,2] copy(zeros)", 1),
        ("f32[<=4,2] set-dimension-size(zeros, four), dimensions={0}", 4),
    ],
    ids=["static", "dynamic"],
)
def test_a_sum_that_enters_a_loop_at_its_bound(start, rows, run):
    m = entry(
        sized("x", 0),
        "zeros = f32[4,2] broadcast(f32[] constant(0)), dimensions={}",
        "four = s32[] constant(4)",
        f"start = {start}",
        f"loop = {STATE} while({STATE} tuple(s32[] constant(0), x, start)), condition=more, body=step",
        "r = f32[<=4,2] get-tuple-element(loop), index=2",
        before=LOOP,
    )
    np.testing.assert_array_equal(run(m, RAMP, 1)[0], np.tile(2 * RAMP[:1], (rows, 1)), strict=True)


def test_what_is_dynamic_in_one_branch_is_dynamic_in_both(run):
    branches = """whole { ROOT a = f32[4,2] parameter(0) }
      part { b = f32[4,2] parameter(0)
        ROOT c = f32[<=4,2] set-dimension-size(b, s32[] constant(2)), dimensions={0} }\n"""
    m = entry(
        sized("x", 0),
        "p = pred[] parameter(2)",
        "y = f32[<=4,2] conditional(p, x.all, x.all), true_computation=whole, false_computation=part",
        "r = f32[<=4,2] add(x, y)",
        before=branches,
    )
    for p, rows in ((True, 4), (False, 2)):
        np.testing.assert_array_equal(run(m, RAMP, 1, p)[0], RAMP[:1] + RAMP[:rows], strict=True)


def test_a_trace_tells_of_real_elements_that_are_dropped():
    m = entry(sized("x", 0), sized("y", 2), "r = f32[<=4,2] add(x, y)")
    (finding,) = hl.trace(m, [RAMP, 3, RAMP, 2]).findings
    assert (finding.code, finding.instruction) == ("trace.size", "r")
    assert "uses 2 of the 3 real elements in dimension 0 of x" in finding.message
    assert not hl.trace(m, [RAMP, 3, RAMP, 1]).findings


RESHAPES = [
    ("<=1,3", "<=3", "", lambda n: (3 * n,)),
    ("<=1,3", "3", "", lambda n: (3 * n,)),
    ("<=1,3", "1,3", "", lambda n: (n, 3)),
    ("<=1,3", "3,<=1", "", lambda n: (3, n)),
    ("<=1,6", "2,3", "", lambda n: (2 * n, 3)),
    ("<=1,6", "2,<=3", "", lambda n: (2, 3 * n)),
    ("6,<=1", "2,3", "", lambda n: (2, 3 * n)),
    ("2,<=1,3", "<=6", "", lambda n: (6 * n,)),
    ("2,<=1,3", "2,<=3", "", lambda n: (2, 3 * n)),
    ("<=1", "1,1", "", lambda n: (n, 1)),
    ("<=1,4", "4,1", ", inferred_dimension=1", lambda n: (4, n)),
    ("<=1,4", "2,1,2", ", inferred_dimension=1", lambda n: (2, n, 2)),
]


@pytest.mark.parametrize(("old", "new", "how", "shape"), RESHAPES, ids=[f"{x[0]}>{x[1]}" for x in RESHAPES])  # fmt: skip
def test_a_dimension_of_bound_one_counts_in_a_reshape(old, new, how, shape, run):
    m = hl.load(entry(f"x = s32[{old}] parameter(0)", f"r = s32[{new}] reshape(x){how}"))
    for n in (0, 1):
        sizes = [n if "<" in size else int(size) for size in old.split(",")]
        x = np.arange(np.prod(sizes), dtype=np.int32).reshape(sizes)
        np.testing.assert_array_equal(run(m, x)[0], x.reshape(shape(n)), strict=True)


def test_a_bound_of_one_merges_with_another_dynamic_dimension(run):
    m = hl.load(entry("x = f32[<=1,<=4] parameter(0)", "r = f32[<=4] reshape(x)"))
    for x in (np.ones((0, 3), "f4"), np.ones((1, 3), "f4")):
        np.testing.assert_array_equal(run(m, x)[0], x.ravel(), strict=True)


def test_the_inferred_dimension_takes_a_split_even_if_its_bound_is_one(run):
    m = entry("x = f32[<=4] parameter(0)", "r = f32[4,1] reshape(x), inferred_dimension=1")
    assert run(m, [])[0].shape == (4, 0)


def test_a_static_operand_of_a_sort_stays_static(run):
    less = """less { a = f32[] parameter(0) b = f32[] parameter(1) c = s32[] parameter(2) d = s32[] parameter(3)
      ROOT r = pred[] compare(a, b), direction=LT }\n"""
    m = entry(
        "x = f32[<=5] parameter(0)",
        "ramp = s32[5] iota(), iota_dimension=0",
        "r = (f32[<=5], s32[5]) sort(x, ramp), dimensions={0}, to_apply=less",
        before=less,
    )
    assert [x.tolist() for x in run(m, [7, 9, 5])] == [[5, 7, 9], [2, 0, 1, 3, 4]]
    assert [f.code for f in hl.check(m) if f.severity == "warning"] == ["padding.mixed"]


def test_a_scatter_has_the_sizes_of_its_input(run):
    m = entry(
        "x = f32[2,3] parameter(0)",
        "at = s32[1] parameter(1)",
        "row = f32[1,<=3] parameter(2)",
        "r = f32[2,3] scatter(x, at, row), update_window_dims={1}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=sum",
        before=SUM,
    )
    assert run(m, [[1, 1, 1], [2, 2, 2]], [1], [[5, 6]])[0].tolist() == [[1, 1, 1], [7, 8, 2]]


def test_a_select_and_scatter_has_the_sizes_of_its_input(run):
    pick = "pick { a = f32[] parameter(0) b = f32[] parameter(1) ROOT r = pred[] compare(a, b), direction=GE }\n"
    m = entry(
        "x = f32[2,2] parameter(0)",
        "source = f32[<=2,1] parameter(1)",
        "r = f32[2,2] select-and-scatter(x, source, f32[] constant(0)), window={size=1x2}, select=pick, scatter=sum",
        before=SUM + pick,
    )
    assert run(m, [[1, 2], [4, 3]], [[5]])[0].tolist() == [[0, 5], [0, 0]]


def test_a_gather_of_one_element_is_static(run):
    m = entry(
        "x = f32[<=1,2] parameter(0)",
        "g = f32[1,1] gather(x, s32[1] constant({1})), offset_dims={1}, collapsed_slice_dims={1}, start_index_map={1}, index_vector_dim=1, slice_sizes={1,1}",
        "r = s32[] get-dimension-size(g), dimensions={1}",
    )
    assert run(m, [])[0] == 1


RESIZING = """more { s = (f32[<=4,2]) parameter(0)
  x = f32[<=4,2] get-tuple-element(s), index=0
  n = s32[] get-dimension-size(x), dimensions={0}
  ROOT go = pred[] compare(n, s32[] constant(2)), direction=NE }
step { s = (f32[<=4,2]) parameter(0)
  x = f32[<=4,2] get-tuple-element(s), index=0
  n = s32[] get-dimension-size(x), dimensions={0}
  y = f32[<=4,2] set-dimension-size(x, s32[] add(n, s32[] constant(-1))), dimensions={0}
  ROOT next = (f32[<=4,2]) tuple(y) }
"""


@pytest.mark.parametrize(
    "start",
    [
        "f32[<=4,2] set-dimension-size(x, s32[] constant(4)), dimensions={0}",
        "f32[<=4,2] set-dimension-size(x, s32[] add(two, two)), dimensions={0}",
        "f32[4,2] copy(x)",
    ],
)
def test_a_loop_that_shrinks_its_state_from_the_bound(start, run):
    m = entry(
        "x = f32[4,2] parameter(0)",
        "two = s32[] constant(2)",
        f"start = {start}",
        "r = (f32[<=4,2]) while((f32[<=4,2]) tuple(start)), condition=more, body=step",
        before=RESIZING,
    )
    np.testing.assert_array_equal(run(m, RAMP)[0], RAMP[:2], strict=True)


def test_the_shared_faults(run):
    assert run(shared("faults/dynamic_bound1_reshape.hlo"))[0] == 0
    assert run(shared("faults/shrinking_loop.hlo"))[0].tolist() == [[0, 0], [1, 1], [2, 2]]


@pytest.mark.parametrize(
    ("size", "stride", "dilation"), [(3, 1, 1), (3, 2, 1), (2, 3, 2), (1, 2, 1)]
)
def test_same_padding_follows_the_real_size(size, stride, dilation, run):
    window = f"size={size} stride={stride} rhs_dilate={dilation}"
    result = f"f32[1,1,<={-(-7 // stride)}]"
    m = hl.load(
        entry(
            "x = f32[1,1,<=7] parameter(0)",
            f"k = f32[1,1,{size}] parameter(1)",
            f'c = {result} custom-call(x, k), custom_call_target="DynamicConvolutionForward", window={{{window}}}, dim_labels=bf0_oi0->bf0, padding_type=PADDING_SAME',
            f'p = {result} custom-call(x, f32[] constant(0)), custom_call_target="DynamicReduceWindowSamePadding", window={{{window.replace("=", "=1x1x")}}}, to_apply=sum',
            f"r = ({result}, {result}) tuple(c, p)",
            before=SUM,
        )
    )
    kernel = np.float32([[[1, 10, 100][:size]]])
    assert [x.shape for x in run(m, np.ones((1, 1, 0), "f4"), kernel)] == [(1, 1, 0)] * 2
    for n in range(1, 8):
        x = np.arange(1, n + 1, dtype="f4").reshape(1, 1, n)
        for found, taps in zip(run(m, x, kernel), (kernel, np.ones_like(kernel)), strict=True):
            expected = jax.lax.conv_general_dilated(x, taps, [stride], "SAME", None, [dilation])
            np.testing.assert_array_equal(found, expected, strict=True)


def factors(random, count):
    """Dimensions that hold this many elements, with some of 1 among them."""
    sizes = [1] * random.randint(1, 4)
    for prime in (2, 2, 3):
        if count % prime == 0:
            sizes[random.randrange(len(sizes))] *= prime
            count //= prime
    return sizes


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.acceptance) for n in range(4, 120))]
)
def test_a_random_reshape_keeps_the_real_elements_in_order(seed, run):
    random = Random(seed)
    count = random.choice([1, 2, 4, 6, 12])
    old, new = ([(n, random.random() < 0.5) for n in factors(random, count)] for _ in range(2))
    before, after = (",".join(f"<={n}" if bound else str(n) for n, bound in x) for x in (old, new))
    m = hl.load(entry(f"x = s32[{before}] parameter(0)", f"r = s32[{after}] reshape(x)"))
    for sizes in itertools.product(*({0, 1, n} if bound else [n] for n, bound in old)):
        x = np.arange(np.prod(sizes), dtype=np.int32).reshape(sizes)
        try:
            (found,) = run(m, x)
        except hl.BackendError as error:
            # Only a part of the array can fail to come out even.
            is_part = 0 < x.size < count
            if not (is_part and "cannot arrange" in str(error)):
                raise
        else:
            np.testing.assert_array_equal(found.ravel(), x.ravel())
            assert found.shape == hl.run(m, [x], on="reference").outputs[0].shape
