import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.ad_checkpoint import checkpoint_name

import hlo_lab as hl
from hlo_lab.tools.locate.result import Location
from support import CHECKOUT, NEGATE, entry, python
from support.two_programs import PAIRS, X, bugs_at, outcome

slow = pytest.mark.acceptance


def located(source, against, *args):
    return hl.locate(hl.compare(source, against=against, args=args, on="reference"))


def cases(marks=(), **bugs):
    return [
        pytest.param(name.replace("__", " "), bug, marks=marks)
        for name, listed in bugs.items()
        for bug in listed.split()
    ]


@pytest.mark.parametrize(
    ("name", "bug"),
    [
        *cases(custom_vjp="rule loss", scan="decay", pallas="eps op", blockwise="rescale"),
        *cases(slow, same="eps weight term transpose", bf16="big-eps axis heads sign residual"),
        *cases(slow, remat="softmax activation", blockwise="scale mask", blockwise__bf16="scale"),
    ],
)
def test_the_line_of_a_bug_is_named(name, bug):
    assert outcome(name, bug)


@slow
@pytest.mark.parametrize("name", ["bf16", "remat", "blockwise", "custom_vjp", "scan", "pallas"])
def test_a_healthy_pair_raises_no_alarm_on_xla(name):
    assert outcome(name, "", on="cpu")


@slow
def test_sharded_programs():
    planted = {
        "tensor parallel": "psum pmean scale",
        "data parallel": "pmean psum",
        "compiled": "op",
    }
    code = f"""
import sys; sys.path[:0] = {[str(CHECKOUT), str(CHECKOUT / "tests")]}
import jax; jax.config.update("jax_num_cpu_devices", 4)
from support.two_programs import outcome
for name, bugs in {planted}.items():
    for bug in ["", *bugs.split()]:
        assert outcome(name, bug, "reference" if bug else "cpu"), (name, bug)
"""
    python(code)


def test_the_report_has_both_places_and_the_last_values_that_agree(tmp_path):
    source, against, args = PAIRS["scan"]("decay")
    found = located(source, against, *args)
    assert isinstance(found, Location)
    assert found.module[found.instruction].opcode == "multiply"
    assert [caller.iteration for caller in found.within if caller.iteration] == [1]
    assert [spot.module[spot.instruction].opcode for spot in found.agreeing[0]] == ["dot", "dot"]
    for phrase in ("1.125 times as large", "constant 0.9 in scanned", "states[-1] @ w * 0.8"):
        assert phrase in repr(found)
    assert found.to_frame().set_index("instruction")["role"][found.instruction] == "creates"
    assert "first differs from" in found.save(tmp_path / "found.html").read_text()


def test_a_difference_that_reaches_no_output_is_passed_over():
    def program(masked, scale):
        def attend(x):
            weights = jnp.exp(jnp.where(x > 0, x, masked))
            return (weights + 1) * scale  # scale

        return attend

    assert bugs_at(located(program(-1e3, 2), program(-1e4, 3), X).first[0].source) == ["scale"]


def test_rounded_constants_are_not_taken_for_the_bug():
    def program(dtype, scale):
        def apply(x):
            h = jnp.exp(x.astype(dtype) * 0.1) * 0.7
            return h * scale  # scale

        return apply

    found = located(program(jnp.bfloat16, 1.3), program(np.float32, 1.0001), X)
    assert bugs_at(found.first[0].source) == ["scale"]


def test_an_overflow_is_found_in_the_programs_own_types():
    def program(dtype):
        def norm(x):
            h = (x * 100).astype(dtype)
            squares = h * h  # overflow
            return jnp.sqrt(squares.astype(np.float32).sum(-1))

        return norm

    found = located(program(np.float16), program(np.float32), X)
    assert bugs_at(found.first[0].source) == ["overflow"]
    assert "one of precision" in repr(found)


def test_one_iteration_too_many_is_named():
    def program(trips):
        return lambda x: lax.fori_loop(0, trips, lambda _, h: jnp.sin(h) + x, x)

    found = located(program(5), program(4), X)
    assert [spot.within[0].iteration for spot in found.first] == [5, 4]


def test_solvers_that_end_apart_are_paired_in_the_same_iteration():
    def program(rate):
        def step(state):
            count, h, x = state
            change = rate * (h * h - x)  # rate
            return count + 1, h - change, x

        def root(x):
            start = 0, jnp.ones_like(x), x
            return lax.while_loop(lambda s: abs(s[1] ** 2 - s[2]).max() > 1e-2, step, start)[:2]

        return root

    found = located(program(0.1), program(0.3), np.abs(X[0]) + 1)
    assert bugs_at(found.first[0].source) == ["rate"]
    assert [spot.within[0].iteration for spot in found.first] == [1, 1]


def test_a_checkpoint_name_pairs_values_that_nothing_else_does():
    def source(x):
        return jnp.exp(checkpoint_name(jnp.cos(x), "hidden")) + 1

    def against(x):
        return 2 * jnp.tanh(checkpoint_name(x * x * x, "hidden"))

    found = located(source, against, X)
    assert found.module[found.instruction].opcode == "cosine"
    assert "'hidden'" in repr(found)


def test_programs_with_nothing_in_common_say_so():
    found = located(lambda x: jnp.exp(x).cumsum(1) * 2, lambda x: jnp.sin(x)[::-1] + 1, X)
    assert not found.has_common_value
    assert "no value in common but their inputs" in repr(found)


def test_programs_that_agree_have_nothing_to_locate():
    with pytest.raises(hl.HloLabError, match="nothing to locate"):
        hl.locate(hl.compare(NEGATE, against=NEGATE, on="reference"))


def test_a_difference_that_a_backend_makes_is_put_down_to_it():
    options = {"xla_cpu_enable_fast_min_max": True}
    lines = "a = f32[2] parameter(0)", "b = f32[2] parameter(1)", "ROOT c = f32[2] maximum(a, b)"
    inputs, on = [[1, np.nan], [np.nan, 1]], ["reference", hl.Xla("cpu", options=options)]
    c = hl.compare(entry(*lines), inputs, against=entry(*lines), on=on)
    with pytest.raises(hl.HloLabError, match="in the run of m on cpu xla_cpu"):
        hl.locate(c)


def test_a_spent_budget_gives_the_best_so_far():
    source, against, args = PAIRS["scan"]("decay")
    found = hl.locate(hl.compare(source, against=against, args=args, on="reference"), budget=1e-9)
    assert found.ending == "out of time"
    assert "The budget ran out" in repr(found)


def gated_cell(is_wrong, h, x):
    reset, update, new = jnp.split(x @ X[:4, :12], 3)
    reset, update = jnp.tanh(reset + h), jnp.tanh(update + h)
    new = jnp.tanh(new + (update if is_wrong else reset) * h)  # operand
    return h + update * new


def runge_kutta(is_wrong, y, _):
    def slope(y):
        return jnp.sin(y[::-1]) - y

    k1 = slope(y)
    k2 = slope(y + 0.1 * k1)
    k3 = slope(y + 0.1 * (k1 if is_wrong else k2))  # operand
    return y + (k1 + 2 * k2 + 2 * k3 + slope(y + 0.2 * k3)) / 30


def stale_state(is_wrong, state, x):
    keep, new, out = jnp.split(x @ X[4:8, :12] + state @ X[8:12, :12], 3)
    cell = jnp.tanh(keep) * state + jnp.tanh(new)
    return jnp.tanh(out) * jnp.tanh(state if is_wrong else cell) + cell  # operand


@pytest.mark.parametrize("step", [gated_cell, runge_kutta, stale_state])
def test_a_wrong_operand_in_a_loop_is_named_where_it_is_used(step):
    def program(is_wrong):
        return lambda xs: lax.scan(lambda h, x: (step(is_wrong, h, x), None), xs[0], xs[1:])[0]

    found = located(program(True), program(False), X[:6, :4])
    assert bugs_at(found.first[0].source) == ["operand"], found


def test_a_wrong_mask_is_named_though_it_fills_in_another_number():
    def source(x):
        mask = jnp.arange(16)[:, None] > jnp.arange(16)  # mask
        return jnp.exp(jnp.where(mask, x, -1e9))

    def against(x):
        return jnp.exp(jnp.where(jnp.tril(jnp.ones((16, 16), bool)), x, -1e30))

    assert bugs_at(located(source, against, X).first[0].source) == ["mask"]


def test_a_slice_at_a_wrong_offset_is_named():
    def program(start):
        def stencil(x):
            h = jnp.tanh(x)
            middle = h[start : start + 7]  # offset
            return h[:7] - 2 * middle

        return stencil

    assert bugs_at(located(program(2), program(1), X[0]).first[0].source) == ["offset"]
