"""The live recorder, on real TensorFlow and Keras."""

import itertools
import os
from types import SimpleNamespace

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.eager.polymorphic_function import concrete_function, tracing_compilation

import hlo_lab as hl
from hlo_lab.tools.metrics import live_tensorflow
from support import python


def reasons(recorder):
    return [recompile.reason for recompile in recorder.recompiles]


def model():
    made = keras.Sequential([keras.Input((8,)), keras.layers.Dense(4)])
    made.compile("sgd", "mse", jit_compile=True)
    return made


def test_shapes_by_path_and_then_a_warm_function():
    @tf.function(jit_compile=True)
    def score(batch, scale=2):
        return tf.reduce_sum(batch["x"]) * scale

    with hl.metrics() as recorder:
        for rows in (2, 3, 2, 4):
            score({"x": tf.ones((rows, 3))})
    assert recorder.compiles == {"score": score.experimental_get_tracing_count()} == {"score": 3}
    assert reasons(recorder)[0] == "batch['x']: dimension 0 from 2 to 3"
    (finding,) = recorder.findings
    assert (finding.source.file, finding.quote) == (__file__, 'score({"x": tf.ones((rows, 3))})')
    assert "input_signature" in finding.advice
    assert recorder.to_frame().set_index("name").samples["ExecuteTime"] == 4

    with hl.metrics() as recorder:
        for rows in (2, 3, 4):
            score({"x": tf.ones((rows, 3))})
    assert (recorder.compiles, recorder.findings) == ({}, [])
    with hl.metrics() as recorder:
        score({"x": tf.ones((3, 3))}, scale=5)
    assert reasons(recorder) == ["scale: static value from 2 to 5"]


def test_a_warm_function_is_not_judged_by_its_time(monkeypatch):
    double = tf.function(lambda x: x * 2, input_signature=[tf.TensorSpec([None])], jit_compile=True)
    for size in (1, 2):
        double(tf.ones(size))
    seconds = itertools.count()
    monkeypatch.setattr(live_tensorflow, "time", SimpleNamespace(perf_counter=seconds.__next__))
    with hl.metrics() as recorder:
        for size in (1, 2, 3, 1):
            double(tf.ones(size))
    assert recorder.compiles == {"<lambda>": 1}
    assert reasons(recorder) == ["x: dimension 0 from 2 to 3"]


def test_retraces_without_xla():
    decay = tf.function(lambda x, rate: x * rate)
    with hl.metrics() as recorder:
        for rate in (0.1, 0.2, 0.3):
            decay(tf.ones(2), rate)
            recorder.step()
    (finding,) = recorder.findings
    assert finding.message.startswith("<lambda> was traced 3 times. The last time, rate: static")
    assert "tf.constant" in finding.advice


def test_a_function_made_anew_but_not_a_method_of_each_layer():
    class Double(tf.Module):
        @tf.function
        def __call__(self, x):
            return x * 2

    with hl.metrics() as recorder:
        for _ in range(3):
            Double()(tf.ones(2))
            tf.function(lambda x: x + 1)(tf.ones(2))
    assert [(x.name, "made anew" in x.reason) for x in recorder.recompiles] == [
        ("<lambda>", True)
    ] * 2


def test_keras_trains_validates_and_predicts_with_no_alarm():
    x, y = np.ones((8, 8), "f"), np.ones((8, 4), "f")
    with hl.metrics() as recorder:
        fitted = model()
        fitted.fit(x, y, batch_size=4, epochs=2, validation_data=(x, y), verbose=0)
        fitted.predict(x, verbose=0)
    assert (recorder.findings, recorder.recompiles) == ([], ())
    assert sum(recorder.compiles.values()) == 3


def test_a_step_that_makes_its_variables_compiles_once():
    net, optimizer = model(), keras.optimizers.Adam()

    @tf.function(jit_compile=True)
    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(net(x) ** 2)
        optimizer.apply(tape.gradient(loss, net.trainable_variables), net.trainable_variables)

    with hl.metrics() as recorder:
        for x in tf.data.Dataset.from_tensor_slices(tf.ones((12, 8))).map(tf.sin).batch(4):
            step(x)
    assert (recorder.compiles, recorder.findings) == ({"step": 1}, [])


def test_loading_is_not_the_users_retrace_and_all_is_put_back():
    def state():
        return dict(vars(tracing_compilation)), dict(vars(concrete_function.ConcreteFunction))

    before, double = state(), tf.function(lambda x: x * 2, jit_compile=True)
    with hl.metrics() as recorder:
        for rows in (2, 3, 4):
            hl.load(double, args=(tf.ones(rows),))
        assert recorder.to_frame().query("name == 'TraceTime'").empty
        double(tf.ones(4))
    assert (recorder.compiles, recorder.recompiles) == ({"<lambda>": 1}, ())
    assert state() == before


def test_an_import_in_the_block_counts_what_xla_dumps(tmp_path):
    printed = python(
        """
import hlo_lab as hl
with hl.metrics() as recorder:
    import tensorflow as tf
    @tf.function(jit_compile=True, input_signature=[tf.TensorSpec([None])])
    def any_size(x):
        return tf.exp(x)
    @tf.function(jit_compile=True)
    def count_up(limit, offset):
        return tf.reduce_sum(tf.range(limit)) + offset
    @tf.function(jit_compile=True)
    def window(start):
        return tf.slice(tf.range(9), [start], [2])
    for step, n in enumerate((2, 3, 3, 4)):
        any_size(tf.ones(n))
        window(tf.constant(n))
        count_up(tf.constant(min(n, 3)), tf.constant(step))
print(recorder.compiles, *(x.reason for x in recorder.recompiles if x.name == "count_up"))
""",
        env=os.environ | {"XLA_FLAGS": f"--xla_dump_to={tmp_path}"},
    )
    dumped = hl.metrics(tmp_path).compiles
    assert dumped == {"any_size": 3, "window": 3, "count_up": 2}
    assert printed == f"{dumped} limit: static value from 2 to 3"
