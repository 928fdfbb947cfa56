"""Profiles and memory of TensorFlow programs."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import hlo_lab as hl
from support import python
from support.profiles import line_of, share_with_lines
from support.tutorials_tensorflow import PROGRAMS


def step(x):
    y = x @ x
    return tf.tanh(y)


def counts(profile):
    return profile.by("kernel")["count"].to_dict()


def test_a_compiled_function_has_its_ops_its_compile_and_its_lines():
    compiled, x = tf.function(step, jit_compile=True), tf.ones((512, 512))
    with hl.profile() as profile:
        for _ in range(3):
            compiled(x)
    first = profile.ops.iloc[0]
    assert (profile.name, first["count"]) == ("TensorFlow", 3)
    assert first["source"] == line_of(step, "x @ x")
    assert "y = x @ x" in str(profile)
    assert "on 1 compile" in str(profile)


def test_ops_without_xla_are_counted():
    graph, x = tf.function(step), tf.ones((512, 512))
    with hl.profile() as profile:
        for _ in range(3):
            graph(x)
    assert counts(profile) == {"MatMul": 3, "Tanh": 3}
    assert "No XLA program ran" in str(profile)
    with hl.profile() as eager:
        for _ in range(2):
            step(x)
    assert counts(eager) == {"MatMul": 2, "Tanh": 2}


@pytest.mark.parametrize("jit_compile", [True, False])
def test_keras_fit(jit_compile):
    model = keras.Sequential([keras.layers.Dense(256, name="wide"), keras.layers.Dense(1)])
    model.compile("sgd", "mse", jit_compile=jit_compile)
    with hl.profile() as profile:
        model.fit(np.ones((512, 256)), np.ones(512), batch_size=256, verbose=0)
    assert profile.ops["opcode"].str.contains("MatMul").any() != jit_compile
    assert "wide" in str(profile)
    assert "ops.py" not in str(profile)


def test_the_profiler_stops_after_an_error_and_respects_the_users_own(tmp_path):
    with pytest.raises(KeyboardInterrupt), hl.profile():
        raise KeyboardInterrupt
    with tf.profiler.experimental.Profile(str(tmp_path)):
        with pytest.raises(hl.HloLabError, match="TensorFlow's profiler cannot"), hl.profile():
            pass
        step(tf.ones((8, 8)))
    assert counts(hl.load_profile(tmp_path))["MatMul"] == 1
    with hl.profile() as idle:
        pass
    assert "ran no XLA program" in str(idle)


def test_jax_is_opened_only_by_the_user_and_then_is_in_the_same_profile():
    code = """import tensorflow as tf, jax, hlo_lab as hl
from jax._src import xla_bridge
square = tf.function(lambda x: x @ x, jit_compile=True, autograph=False)
with hl.profile() as alone:
    square(tf.ones((8, 8)))
print(alone.name, xla_bridge.backends_are_initialized())
with hl.profile() as both:
    square(tf.ones((8, 8)))
    jax.numpy.sort(jax.numpy.ones(8))
print(*sorted(set(both.ops.device)))"""
    assert python(code).splitlines() == ["TensorFlow False", "JAX/CPU:0 TensorFlow/CPU:0"]


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_time_of_a_tutorial_has_the_users_lines(name):
    assert share_with_lines(PROGRAMS[name]()) >= 0.95


def test_memory_has_paths_and_tensorflows_own_advice():
    def loss(batch, *, power):
        scores = batch["x"] @ tf.transpose(batch["x"])
        return tf.reduce_sum(tf.sort(scores * 2) * tf.sort(scores**power) * tf.sort(scores + 1))

    found = hl.memory(tf.function(loss), args=({"x": tf.ones((1024, 16))},), kwargs={"power": 2})
    assert found.buffers.set_index("path").loc["batch['x']", "bytes"] == 4 * 16 * 1024
    assert line_of(loss, "tf.sort") in found.advice[0]
    assert "tf.recompute_grad" in found.advice[0]
