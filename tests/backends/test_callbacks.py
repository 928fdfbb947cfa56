"""A live JAX program's callbacks, on XLA and on the reference."""

import itertools
import logging
import os
import signal
import threading
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import checkify, io_callback
from jax.experimental.buffer_callback import buffer_callback

import hlo_lab as hl
from hlo_lab.backends import callbacks
from support import NEGATE, python

X = np.arange(6, dtype=np.float32).reshape(2, 3)
SCALAR = jax.ShapeDtypeStruct((), np.float32)
HERE = hl.Xla(in_process=True)
everywhere = pytest.mark.parametrize("on", ["cpu", "reference", HERE], ids=["cpu", "ref", "here"])
on_both = pytest.mark.parametrize("on", ["cpu", "reference"])


def noted(result, words):
    return any(words in note for note in result.notes)


def printing(x):
    def step(total, row):
        jax.debug.print("row {} of {name}", row, name="x", ordered=True)
        lax.cond(row[0] > 0, lambda: jax.debug.print("late", ordered=True), lambda: None)
        return total + row, None

    return lax.scan(step, jnp.zeros(3), x)[0]


def counting():
    """A program that adds the next three numbers of a counter, and the counter."""
    numbers = itertools.count(1)

    def program(x):
        def step(_, x):
            return x * 2 + io_callback(lambda: np.float32(next(numbers)), SCALAR, ordered=True)

        return lax.fori_loop(0, 3, step, x)

    return hl.load(program, args=(np.float32(0),)), numbers


@everywhere
def test_prints_are_jaxs_own(on, capsys):
    expected = jax.jit(printing)(X)
    jax.effects_barrier()
    printed = capsys.readouterr().out
    run = hl.run(printing, args=(X,), on=on)
    assert capsys.readouterr().out == printed == "row [0. 1. 2.] of x\nrow [3. 4. 5.] of x\nlate\n"
    np.testing.assert_array_equal(run.result, expected)
    assert not noted(run, "Left out")


@everywhere
def test_a_program_with_no_output_is_waited_for(on):
    seen = []

    def slow(x):
        time.sleep(0.05)
        seen.append(x.sum())

    hl.run(lambda x: jax.debug.callback(slow, x), args=(X,), on=on)
    assert seen == [15]


@on_both
def test_pure_callbacks_under_vmap_and_grad(on):
    @jax.custom_jvp
    def sine(x):
        return jax.pure_callback(np.sin, x, x, vmap_method="sequential")

    @sine.defjvp
    def _(primals, tangents):
        cosine = jax.pure_callback(np.cos, primals[0], primals[0], vmap_method="expand_dims")
        return sine(primals[0]), cosine * tangents[0]

    value, slope = hl.run(jax.vmap(jax.value_and_grad(sine)), args=(X[1],), on=on).result
    np.testing.assert_allclose([value, slope], [np.sin(X[1]), np.cos(X[1])], rtol=1e-6)


@on_both
def test_any_type_and_tree(on):
    kinds = [jnp.bfloat16, jnp.int4, jnp.float8_e4m3fn, bool, jnp.complex64]
    tree = {"flags": [np.array([1, 0, 0]).astype(kind) for kind in kinds], "empty": X[:0]}

    def flip(tree):
        return jax.tree.map(lambda x: x[::-1], tree)

    result = hl.run(lambda x: jax.pure_callback(flip, x, x), args=(tree,), on=on).result
    for found, expected in zip(jax.tree.leaves(result), jax.tree.leaves(flip(tree)), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


@everywhere
def test_a_function_has_the_width_that_it_was_traced_with(on):
    def program(x):
        return jax.pure_callback(lambda x: np.float64(x) + 2.0**-40, x, x)

    with jax.enable_x64(True):
        wide = hl.load(program, args=(np.float64(1),))
    assert hl.run(wide, on=on).result == 1 + 2.0**-40
    assert hl.run(program, args=(np.float32(1),), on=on).result == 1


@on_both
def test_a_buffer_callback(on):
    def add_one(_, out, x):
        np.asarray(out)[0] += 1

    program = buffer_callback(add_one, X, input_output_aliases={0: 0})
    np.testing.assert_array_equal(hl.run(program, args=(X,), on=on).result, np.add(X, [[1], [0]]))


@on_both
def test_checkify(on):
    def program(x):
        checkify.check(x.sum() < 0, "the sum is {}", x.sum())

    error, _ = hl.run(checkify.checkify(program), args=(X,), on=on).result
    assert "the sum is 15.0" in error.get()


@everywhere
@pytest.mark.parametrize("kind", [ValueError, SystemExit])
def test_a_function_that_raises(on, kind, caplog):
    def refuse(x):
        if x[0, 0]:
            raise kind("not today")
        return x

    def program(x):
        return jax.pure_callback(refuse, x, x)

    module = hl.load(program, args=(X,))
    with pytest.raises(hl.BackendError, match=f"raised {kind.__name__} at .*: not today") as caught:
        hl.run(module, args=(X + 1,), on=on)
    assert caught.value.source == (__file__, program.__code__.co_firstlineno + 1)
    assert f"test_callbacks.py:{refuse.__code__.co_firstlineno + 2}: not" in str(caught.value)
    assert type(caught.value.__cause__) is kind
    assert not caplog.records
    assert not logging.getLogger("jax._src.callback").filters
    np.testing.assert_array_equal(hl.run(module, on=on).result, X)


@on_both
def test_a_result_of_the_wrong_shape(on):
    with pytest.raises(hl.BackendError, match=r"Expected: \(2, 3\), Actual: \(3,\)"):
        hl.run(lambda x: jax.pure_callback(lambda x: x[0], x, x), args=(X,), on=on)


@everywhere
def test_modules_of_one_text_keep_their_own_functions(on):
    def adding(number):
        return hl.load(lambda x: jax.pure_callback(lambda x: x + number, x, x), args=(X,))

    modules = [adding(1), adding(2)]
    assert [hl.run(module, on=on).result[0, 0] for module in modules * 2] == [1, 2, 1, 2]


@everywhere
def test_a_function_may_use_jax_and_hlo_lab(on):
    def outer(x):
        return jax.pure_callback(inner, x, x)

    def inner(x):
        if x[0] > 1:
            return jax.jit(jnp.negative)(x)
        return hl.run(module, args=(np.asarray(x) + 1,), on=on, timeout=60).result

    module = hl.load(outer, args=(np.float32([1]),))
    assert hl.run(module, on=on, timeout=60).result == [-2]


@pytest.mark.acceptance
@on_both
@pytest.mark.parametrize("how", ["timeout", "interrupt"])
def test_a_function_that_hangs(on, how):
    released = threading.Event()

    def hang():
        if how == "interrupt":
            os.kill(os.getpid(), signal.SIGINT)
        released.wait(30)

    module = hl.load(lambda: jax.debug.callback(hang), args=())
    stopped = {
        "timeout": pytest.raises(hl.BackendError, match=r"callback.* still running at the timeout"),
        "interrupt": pytest.raises(KeyboardInterrupt),
    }
    began = time.monotonic()
    with stopped[how]:
        hl.run(module, on=on, timeout=2 if how == "timeout" else 60)
    released.set()
    assert time.monotonic() - began < 25
    assert hl.run(NEGATE, [[1, 2]], on=on).outputs[0].tolist() == [-1, -2]


def test_only_run_prints(capsys, tmp_path):
    module = hl.load(printing, args=(X,))
    run = hl.run(module)
    capsys.readouterr()
    run.save(tmp_path / "run.npz", values=True)
    comparison = hl.compare(module)
    assert comparison.equal
    assert noted(hl.trace(module), "happen only in hl.run")
    assert "Left out debug_print" in repr(comparison)
    assert capsys.readouterr().out == ""


@everywhere
def test_each_run_has_its_effects(on):
    module, numbers = counting()
    assert [hl.run(module, on=on).result for _ in range(2)] == [4 + 4 + 3, 16 + 10 + 6]
    assert next(numbers) == 7


def test_a_comparison_makes_each_needed_call_once():
    module, numbers = counting()
    comparison = hl.compare(module, on=["reference", "cpu", HERE])
    assert [side.run.outputs[-1] for side in comparison.sides] == [11, 11, 11]
    assert "then replayed" in repr(comparison)
    assert next(numbers) == 4


def test_after_a_run_nothing_repeats_its_calls(tmp_path):
    module, numbers = counting()
    hl.run(module).save(tmp_path / "run.npz", values=True)
    assert [side.run.outputs[-1] for side in hl.compare(module).sides] == [11, 11]
    assert noted(hl.trace(module), "replayed from hl.run")
    assert next(numbers) == 4


def test_an_earlier_run_is_compared_on_its_own_calls():
    module, _ = counting()
    first, _ = hl.run(module), hl.run(module)
    assert hl.compare(first).equal


@pytest.mark.acceptance
def test_the_probes_of_locate_and_reduce_have_no_effect(capsys):
    numbers = itertools.count(1)

    def program(x):
        jax.debug.print("probed")
        x += io_callback(lambda: np.float32(next(numbers)), SCALAR)
        return jax.pure_callback(np.sqrt, x, x) * 1e-30 * 1e-10 * 1e30  # XLA flushes subnormals.

    comparison = hl.compare(program, args=(X,), atol=0)
    assert "multiply" in repr(hl.locate(comparison))
    hl.reduce(comparison, budget=20)
    assert (next(numbers), capsys.readouterr().out) == (2, "")


@pytest.mark.acceptance
def test_reducing_an_error_has_no_effect(capsys):
    def program(x):
        jax.debug.print("probed")
        return jax.pure_callback(lambda x: 1 // 0, x, jnp.sin(x))

    with pytest.raises(hl.BackendError) as caught:
        hl.run(program, args=(X,))
    capsys.readouterr()
    reduced = hl.reduce(caught.value, budget=20).module
    assert [x.opcode for x in reduced.instructions] == ["parameter", "custom-call"]
    assert capsys.readouterr().out == ""


def test_the_repeats_of_a_profile_are_replayed():
    module, numbers = counting()
    hl.profile(module, repeats=3)
    assert next(numbers) == 4


def test_a_run_on_other_arguments_is_not_replayed():
    module = hl.load(lambda x: io_callback(np.negative, x, x), args=(X,))
    hl.run(module)
    for side in hl.compare(module, args=(X + 1,)).sides:
        np.testing.assert_array_equal(side.run.outputs[0], -X - 1)


def test_an_ordered_write_is_made_for_the_read_that_follows_it(capsys):
    stack = []

    def program(x):
        jax.debug.print("pushing", ordered=True)
        io_callback(stack.append, None, x, ordered=True)
        return io_callback(stack.pop, x, ordered=True)

    for side in hl.compare(program, args=(X,)).sides:
        np.testing.assert_array_equal(side.run.outputs[-1], X)
    assert (stack, capsys.readouterr().out) == ([], "")


def test_calls_that_are_too_large_to_record_are_not_repeated(monkeypatch):
    monkeypatch.setattr(callbacks, "_MOST_RECORDED", 200)
    module, numbers = counting()
    assert "too large to record" in str(hl.compare(module).sides[1].failure)
    assert next(numbers) == 4


@on_both
def test_a_compiled_program_and_a_part_keep_their_functions(on):
    def program(x):
        return jax.pure_callback(np.transpose, x.T, x + 1) * 2

    compiled = hl.run(jax.jit(program).lower(X).compile(), args=(X,), on=on)
    np.testing.assert_array_equal(compiled.result, (X.T + 1) * 2)
    module = hl.load(program, args=(X,))
    (call,) = (x.name for x in module.instructions if x.opcode == "custom-call")
    np.testing.assert_array_equal(hl.run(hl.extract(module, call), on=on).outputs[0], X.T + 1)


@pytest.mark.acceptance
def test_a_cluster_says_what_it_cannot_call():
    distributed = pytest.importorskip("distributed")
    lock = threading.Lock()  # It cannot be pickled.
    pure = hl.load(lambda x: jax.pure_callback(lambda x: lock and x, x, x), args=(X,))
    with distributed.Client(processes=False, n_workers=1, dashboard_address=None) as client:
        cluster = hl.Xla(executor=client)
        for module in (pure, hl.load(printing, args=(X,))):
            with pytest.raises(hl.BackendError, match="Leave executor= out"):
                hl.run(module, on=cluster)
        assert hl.compare(printing, args=(X,), on=["reference", cluster]).equal


SHARDED = """
import itertools, jax, numpy as np, pytest
jax.config.update("jax_num_cpu_devices", 2)
import hlo_lab as hl
from jax.experimental import io_callback

mesh = jax.sharding.Mesh(jax.devices(), "i")
x = jax.device_put(np.arange(4, dtype=np.float32), jax.NamedSharding(mesh, jax.P("i")))
seen, numbers = [], itertools.count()

def note(x):
    seen.append(x.tolist())
    return x

def sharded(f):
    return jax.shard_map(f, mesh=mesh, in_specs=jax.P("i"), out_specs=jax.P("i"), check_vma=False)

def program(x):
    jax.debug.inspect_array_sharding(x, callback=lambda _: None)
    x = sharded(lambda x: (jax.debug.callback(note, x), jax.pure_callback(np.flip, x, x))[1])(x)
    return io_callback(note, x, x, ordered=True)

def divide(x):
    return x + 1 // int(x[0])

for on in ("cpu", "reference", hl.Xla(in_process=True)):
    seen.clear()
    assert hl.run(jax.jit(program), args=(x,), on=on).result.tolist() == [1, 0, 3, 2]
    assert sorted(seen) == [[0, 1], [1, 0, 3, 2], [2, 3]]
    failing = sharded(lambda x: jax.lax.psum(jax.pure_callback(divide, x, x), "i"))
    with pytest.raises(hl.BackendError, match="ZeroDivisionError"):
        hl.run(jax.jit(failing), args=(x,), on=on)

drawn = sharded(lambda x: x + io_callback(lambda: np.float32(next(numbers)), np.float32(0)))
assert hl.compare(jax.jit(drawn), args=(x,), on=["cpu", "reference", *["cpu"] * 8]).equal
assert next(numbers) == 2
"""


@pytest.mark.acceptance
def test_on_several_devices():
    python(SHARDED)
