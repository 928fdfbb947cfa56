"""Keras's models and optimisers, against Keras's own results."""

import linecache
import os

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import hlo_lab as hl
from support import python
from support.tutorials_tensorflow import PROGRAMS, Classifier

X = tf.constant(np.random.default_rng(0).normal(size=(4, 5)), tf.float32)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


def values(variables):
    return [variable.numpy().tolist() for variable in variables]


def assert_updates(run, module, scope):
    """Each output that is not returned has the value that its path now has."""
    updates = [x for x in zip(module.ir.output_paths, run.outputs, strict=True) if x[0]]
    assert updates
    for path, output in updates:
        assert_close(output, eval(path, scope).numpy())


def test_training_updates_are_outputs_and_the_model_stays_as_it_was():
    model = keras.Sequential([keras.Input((5,)), layers.BatchNormalization(), layers.Dropout(0.5)])
    before = values(model.variables)
    module = hl.load(model, args=(X,), kwargs={"training": True})
    runs = [hl.run(module, on=backend) for backend in ("cpu", "reference")]
    assert values(model.variables) == before
    assert module.ir.output_paths[-1] == "model.layers[1].seed_generator.state"
    expected = tf.function(lambda x: model(x, training=True), jit_compile=True)(X)
    for run in runs:
        assert_close(run.result, expected)
        assert_updates(run, module, {"model": model})
    with pytest.raises(hl.HloLabError, match="training is False, but True"):
        hl.run(module, args=(X,), kwargs={"training": False})


class Attention(keras.Model):
    def build(self, shape):
        self.attention = layers.MultiHeadAttention(2, 3)

    def call(self, x):
        return self.attention(x[None], x[None])


UNBUILT = {
    "layer": lambda: layers.Dense(2),
    "sequential": lambda: keras.Sequential([layers.Dense(3), layers.Dense(2)]),
    "subclassed": Classifier,
    "layers made in build": Attention,
}


@pytest.mark.parametrize("name", UNBUILT)
def test_a_model_that_is_not_built_stays_so_and_gets_the_same_weights(name, tmp_path):
    model = UNBUILT[name]()
    module = hl.load(model, args=(X,))
    assert (model.built, model.weights, module.ir.findings) == (False, [], ())
    assert_close(hl.run(module, on="reference").result, model(X))
    assert len(model.weights) == len(module.inputs) - 1
    assert len(tf.train.Checkpoint(model).save(tmp_path / "weights")) > 0


@pytest.mark.parametrize("optimizer", ["Adam", "SGD", "RMSprop"])
def test_a_first_training_step_changes_nothing_and_gives_every_update(optimizer):
    model, optimizer = (
        Classifier(),
        getattr(keras.optimizers, optimizer)(epsilon=1e-2)
        if optimizer != "SGD"
        else keras.optimizers.SGD(),
    )

    @tf.function
    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(x, training=True) - x[:, :3]) ** 2)
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
        return loss

    module = hl.load(step, args=(X,))
    run = hl.run(module)
    assert (model.built, optimizer.built, len(optimizer.variables)) == (False, False, 2)
    assert step.experimental_get_tracing_count() == 0
    assert_close(run.result, step(X))
    assert_updates(run, module, {"model": model, "optimizer": optimizer})


def test_what_another_function_has_traced_stays_built_and_is_noted():
    model = layers.Dense(2)
    forward = tf.function(lambda x: model(x))
    module = hl.load(lambda x: forward(x) + 1, args=(X,))
    assert [x.code for x in module.findings] == ["load.new-variables"]
    model.bias.assign([5, 5])
    assert_close(forward(X), model(X))


def test_a_model_that_is_an_argument_is_read_again():
    model = keras.Sequential([keras.Input((5,)), layers.Dense(2)])
    module = hl.load(tf.function(lambda net, x: net(x)), args=(model, X))
    assert module.ir.input_paths == ("x", "net.layers[0].kernel", "net.layers[0].bias")
    model.layers[0].bias.assign([1, 2])
    assert_close(hl.run(module, args=(model, X), on="reference").result, model(X))


def test_the_step_of_fit_loads():
    model = keras.Sequential([keras.Input((5,)), layers.Dense(1)])
    model.compile("sgd", "mse", metrics=["mae"])
    data = X, X[:, :1]
    model.fit(*data, verbose=0)
    run = hl.run(model.train_step, args=(data,))
    expected = model.train_step(data)
    for key in ("loss", "mae"):
        assert_close(run.result[key], expected[key])


def test_a_layer_gets_the_mask_that_a_tensor_carries():
    embed, pool = layers.Embedding(4, 2, mask_zero=True), layers.GlobalAveragePooling1D()
    first, second = (embed(tf.constant([tokens])) for tokens in ([1, 2, 0], [3, 0, 0]))
    module = hl.load(pool, args=(first,))
    assert_close(hl.run(module, args=(second,)).result, pool(second))


def test_named_inputs_and_outputs():
    a, b = keras.Input((5,), name="a"), keras.Input((5,), name="b")
    model = keras.Model({"a": a, "b": b}, {"sum": a + b, "dense": layers.Dense(1)(a)})
    batch = {"a": X, "b": X * 2}
    module = hl.load(model, args=(batch,))
    assert module.ir.input_paths[:2] == ("inputs['a']", "inputs['b']")
    result = hl.run(module, on="reference").result
    for key, expected in model(batch).items():
        assert_close(result[key], expected)


def code_of(module, opcode):
    return [module.ir.code_at(x.source) for x in module.instructions if x.opcode == opcode]


def test_an_op_of_a_sequential_model_has_the_line_that_made_its_layer():
    program = PROGRAMS["keras_sequential_cnn"]()
    module = hl.load(program.source, args=program.args)
    assert [x[:15] for x in code_of(module, "convolution")] == [
        "layers.Conv2D(4",
        "layers.Conv2D(8",
    ]
    assert code_of(module, "reduce-window") == ["layers.MaxPooling2D(pool_size=(2, 2)),"]
    assert __file__ not in {x.source.file for x in module.instructions if x.source}


def test_layers_that_cannot_be_found_have_the_line_of_the_verb():
    model = keras.Sequential([layers.Dense(size, "softsign") for size in (71, 72, 73, 74, 75)])
    module = hl.load(model, args=(X,))
    assert set(code_of(module, "dot")) == {"module = hl.load(model, args=(X,))"}


ON_JAX = """
import sys
sys.modules["tensorflow"] = None
import keras, numpy as np, hlo_lab as hl
del sys.modules["tensorflow"]
layers = [keras.layers.Dense(3), keras.layers.BatchNormalization(), keras.layers.Dropout(0.5)]
model = keras.Sequential([keras.Input((2,)), *layers])
x = np.float32([[1, 2], [3, 5]])
module = hl.load(model, args=(x,), kwargs={"training": True})
run = hl.run(module, args=(-x,), kwargs={"training": True})
assert not layers[1].moving_mean.numpy().any()
np.testing.assert_allclose(run.result, model(-x, training=True), rtol=1e-4)
np.testing.assert_allclose(run.outputs[1], layers[1].moving_mean, rtol=1e-4)
print(module.ir.input_paths[0], module.ir.input_paths[-1], module.ir.output_paths[:2])
"""


def test_keras_on_jax_is_read_as_a_jax_program():
    printed = python(ON_JAX, env={**os.environ, "KERAS_BACKEND": "jax"})
    assert printed == "model.layers[0].kernel inputs ('', 'model.layers[1].moving_mean')"


def one_twin():
    return keras.Sequential([layers.Dense(81), layers.Softmax(), layers.Dense(82)])


def other_twin():
    return keras.Sequential([layers.Dense(81), layers.Softmax(), layers.Dense(82)])


def test_no_line_is_guessed_between_two_places_that_make_the_same_layers():
    for make in (one_twin, other_twin):
        module = hl.load(make(), args=(X,))
        assert set(code_of(module, "dot")) == {"module = hl.load(make(), args=(X,))"}


def lookalike():
    return keras.Sequential([layers.Dense(7, use_bias=False), layers.Dense(9, use_bias=False)])


def of_any_size(size):
    return layers.EinsumDense("ab,bc->ac", size)


def test_a_model_from_a_loop_or_a_file_does_not_take_the_lines_of_a_lookalike():
    looped = keras.Sequential([layers.Dense(size, use_bias=False) for size in (7, 9)])
    restored = layers.EinsumDense.from_config(
        {"equation": "ab,bc->ac", "output_shape": 3, "lora_rank": 0}
    )
    for model in (looped, restored):
        module = hl.load(model, args=(X,))
        assert set(code_of(module, "dot")) == {"module = hl.load(model, args=(X,))"}


def test_layers_keep_their_lines_out_of_order_and_beside_a_shared_one():
    keras.utils.clear_session()  # So that the second use of `rescaling` is named like another layer.
    shared = layers.Rescaling(2.0)
    last = layers.Rescaling(float(3))
    first = layers.Rescaling(float(5))
    inputs = keras.Input(X.shape[1:])
    module = hl.load(keras.Model(inputs, last(shared(shared(first(inputs))))), args=(X,))
    names = [code.partition(" ")[0] for code in code_of(module, "multiply")]
    assert names == ["first", "shared", "shared", "last"]


def test_a_loss_does_not_take_the_line_of_a_layer():
    model = keras.Sequential([layers.Dense(5, "softplus")])
    model.compile(loss="mae")
    module = hl.load(model.test_step, args=((X, X),))
    assert code_of(module, "dot")[0].startswith("model = ")
    assert code_of(module, "abs")[-1].startswith("module = ")


def test_a_model_that_is_an_argument_may_be_fitted_but_not_changed():
    model = keras.Sequential([keras.Input(X.shape[1:]), *(layers.Dense(n) for n in (2, 1))])
    model.compile("adam", "mse", metrics=["mae"])
    module = hl.load(lambda model, x: model(x), args=(model, X))
    model.fit(X, X[:, :1], verbose=0)
    assert_close(hl.run(module, args=(model, X)).result, model(X))
    for loop in (model.fit, model.predict, model.train_on_batch, model.train_function):
        with pytest.raises(hl.HloLabError, match="Give the model"):
            hl.load(loop, args=(X,))
    model.layers[1].activation = tf.tanh
    with pytest.raises(hl.HloLabError, match=r"model.layers\[1\].activation is"):
        hl.run(module, args=(model, X))
    model.layers[1].activation, model.trainable = keras.activations.linear, False
    with pytest.raises(hl.HloLabError, match="trainable is False"):
        hl.run(module, args=(model, X))


def test_layers_are_found_in_a_cell_that_ran_twice(monkeypatch):
    scope = {"Chain": keras.Sequential, "Dense": layers.Dense}
    cell = "model = Chain([\nDense(3, 'selu'),\nDense(2, 'selu'),\n])\n"
    for number, text in enumerate((cell, f"# Edited.\n{cell}")):
        name = f"<ipython-input-{number}-0>"  # IPython keeps its cells in this way.
        monkeypatch.setitem(linecache.cache, name, (len(text), None, text.splitlines(True), name))
        exec(compile(text, name, "exec"), scope)
    module = hl.load(scope["model"], args=(X,))
    assert [x.source for x in module.instructions if x.opcode == "dot"] == [(name, 3), (name, 4)]
