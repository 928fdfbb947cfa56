"""Functions, concrete functions and their arguments, against TensorFlow's own results."""

import collections
import dataclasses
from collections import OrderedDict
from functools import partial

import numpy as np
import pytest
import tensorflow as tf

import hlo_lab as hl
from support.tutorials_tensorflow import PROGRAMS

X = tf.constant([1.0, -2.0, 3.0])
Pair = collections.namedtuple("Pair", "left right")
STAGES = (
    *("hlo", "hlo_no_metadata", "hlo_serialized", "optimized_hlo", "optimized_hlo_serialized"),
    *("stablehlo", "stablehlo_serialized"),
)


def assert_same(found, expected, rtol=1e-4):
    tf.nest.assert_same_structure(found, expected)
    for own, other in zip(tf.nest.flatten(found), tf.nest.flatten(expected), strict=True):
        if other is None:
            assert own is None
        else:
            np.testing.assert_allclose(own, np.asarray(other), rtol=rtol, atol=1e-6, strict=True)


def result(program, *args, **kwargs):
    return hl.run(program, args=args, kwargs=kwargs, on="reference").result


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_tutorial_gives_its_own_result_and_raises_no_alarm(name):
    program = PROGRAMS[name]()
    module = hl.load(program.source, args=program.args, kwargs=program.kwargs)
    for backend in ("cpu", "reference"):
        assert_same(hl.run(module, on=backend).result, program.expected, program.rtol)
    findings = [*hl.check(module), *hl.trace(module).findings]
    assert [str(x) for x in findings if x.severity != "note"] == []


def nested(batch, pair, unused, *rest, scale=2, **more):
    total = batch["x"] * scale + pair.right - rest[0] * more["extra"]
    return {"total": total, "parts": Pair(pair.left, None), "rest": [rest[0]]}


@pytest.mark.parametrize(
    "wrap", [lambda f: f, tf.function, partial(tf.function, jit_compile=True)], ids=range(3)
)
def test_structures_go_in_and_come_out_by_path(wrap):
    args = {"x": X}, Pair(X + 1, np.float32([4, 5, 6])), X, X * 3
    module = hl.load(wrap(nested), args=args, kwargs={"scale": 3, "extra": X})
    assert module.ir.input_paths == (
        *("batch['x']", "pair.left", "pair.right", "unused", "rest[0]", "extra"),
    )
    assert module.ir.output_paths == ("['parts'].left", "['rest'][0]", "['total']")
    other = {"x": X * 5}, Pair(X, X), X, -X
    assert_same(result(module, *other, extra=X, scale=3), nested(*other, extra=X, scale=3))


@pytest.mark.parametrize(
    ("args", "kwargs", "words"),
    [
        (({"x": X[:2]},), {"n": 3}, r"b\['x'\] is float32\[2\], but was traced as float32\[3\]"),
        (({"x": np.ones(3)},), {"n": 3}, r"b\['x'\] is float64\[3\]"),
        (({"x": "text"},), {"n": 3}, r"b\['x'\] is 'text'"),
        (({"x": X},), {"n": 4}, "n is 4, but 3 is a constant"),
        (({"x": X},), {"n": 3.0}, r"n is 3\.0, but 3 is a constant"),
        (({"x": X},), {}, "n is 2, but 3"),
        (({"x": X, "y": X},), {"n": 3}, r"traced without b\['y'\]"),
        (({"x": X}, 3), {"n": 3}, "n is in both"),
        (({"x": X}, 3, True), {}, "flip is True, but False"),
    ],
)
def test_arguments_that_do_not_fit_are_refused_by_path(args, kwargs, words):
    module = hl.load(tf.function(lambda b, n=2, flip=False: b["x"] * n), args=({"x": X}, 3))
    assert_same(result(module, b={"x": X}, n=3, flip=False), X * 3)
    with pytest.raises(hl.HloLabError, match=words):
        result(module, *args, **kwargs)


def scaled_sum(batch, k=2, axes=(0, 1)):
    return tf.reduce_sum(tf.stack(list(batch.values())), axes) * k


@pytest.mark.parametrize("is_concrete", [False, True])
def test_a_default_counts_as_its_value(is_concrete):
    batch = {"x": tf.ones((4, 3))}
    concrete = tf.function(scaled_sum).get_concrete_function({"x": tf.TensorSpec([None, 3])})
    module = hl.load(concrete if is_concrete else scaled_sum, args=(batch,))
    for rest in ((), (2, (0, 1))):
        assert_same(hl.run(module, args=(batch, *rest)).result, scaled_sum(batch))
    with pytest.raises(hl.HloLabError, match="k is 3, but 2 is a constant"):
        hl.run(module, args=(batch, 3))


def test_an_empty_list_and_an_order_of_keys_are_not_silently_stale():
    batch = OrderedDict(a=tf.ones(2), b=tf.zeros(2))
    for traced, given, words in [
        ((batch,), (batch, 2, []), "axes"),
        ((batch, 2, []), (batch,), "axes"),
        ((batch,), (OrderedDict(reversed(batch.items())),), r"list\(batch\) is \['b', 'a'\]"),
    ]:
        with pytest.raises(hl.HloLabError, match=words):
            hl.run(hl.load(scaled_sum, args=traced), args=given)


def test_a_tensor_that_xla_folds_in_is_told_from_its_twin():
    @tf.function
    def fill(before, size, after):
        return tf.fill([size], before - after)

    module = hl.load(fill, args=(tf.constant(3), tf.constant(3), tf.constant(3)))
    assert module.ir.input_paths == ("before", "after")
    (note,) = module.findings
    assert (note.code, note.source.file) == ("load.constant-arguments", __file__)
    assert result(module, np.int32(9), tf.constant(3), 2).tolist() == [7, 7, 7]
    with pytest.raises(hl.HloLabError, match="size is 4, but 3 is a constant"):
        result(module, 9, tf.constant(4), 2)


def test_a_variable_that_xla_folds_in_is_not_silently_stale():
    function = tf.function(lambda size, step: tf.fill([size], step))
    module = hl.load(function, args=(tf.Variable(2), tf.Variable(5)))
    assert result(module, tf.Variable(2), tf.Variable(6)).tolist() == [6, 6]
    with pytest.raises(hl.HloLabError, match="size is 3, but 2 is a constant"):
        result(module, tf.Variable(3), tf.Variable(5))


class Scale(tf.Module):
    def __init__(self):
        self.factors = {"main": tf.Variable(2.0)}
        self.calls = tf.Variable(0)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.float32)])
    def __call__(self, x):
        self.calls.assign_add(1)
        if tf.reduce_sum(x) > 0:
            x = x * self.factors["main"]
        return {"y": x}


def test_a_method_with_an_input_signature_takes_lists_and_changes_nothing():
    model = Scale()
    module = hl.load(model.__call__, args=([1, 2],))
    assert module.ir.input_paths == ("x", "self.calls", "self.factors['main']")
    assert module.ir.output_paths == ("['y']", "self.calls")
    run = hl.run(module, args=(np.array([3.0, 4.0]),))
    assert (run.result["y"].tolist(), run.outputs[1]) == ([6, 8], 1)
    assert (model.calls.numpy(), model.__call__.experimental_get_tracing_count()) == (0, 0)
    assert hl.load(model, args=(X,)).ir.input_paths[1] == "model.calls"
    assert_same(result(model, X), model(X))
    with pytest.raises(hl.HloLabError, match=r"needs every size of x, whose shape is \(None,\)"):
        hl.load(model.__call__)
    with pytest.raises(hl.HloLabError, match="x does not fit the input signature"):
        hl.load(model.__call__, args=(tf.ones([2, 2]),))


def test_a_saved_model_loads_as_object_method_and_signature(tmp_path):
    model = Scale()
    tf.saved_model.save(model, tmp_path, signatures=model.__call__)
    loaded = tf.saved_model.load(tmp_path)
    signature = loaded.signatures["serving_default"]
    for program in (loaded, loaded.__call__, signature):
        assert_same(result(program, X), {"y": X * 2})
    assert_same(result(signature, x=X), {"y": X * 2})
    assert loaded.calls.numpy() == 0
    assert "model.factors['main']" in hl.load(loaded, args=(X,)).ir.input_paths


@pytest.mark.parametrize("jit_compile", [False, True])
def test_a_concrete_function_loads_with_arguments_or_without(jit_compile):
    weight = tf.Variable([1.0, 2.0, 3.0], name="weight")
    function = tf.function(lambda x, power: (x * weight) ** power, jit_compile=jit_compile)
    concrete = function.get_concrete_function(tf.TensorSpec([3]), 2)
    module = hl.load(concrete)
    assert (module.inputs, module.ir.input_paths) == (None, ("x", "weight"))
    assert "power" in [x.opcode for x in module.entry.instructions]
    for program in (module, concrete):
        assert_same(result(program, X), concrete(X))
        assert_same(result(program, X, power=2), concrete(X))
        with pytest.raises(hl.HloLabError, match="power"):
            result(program, X, 3)


def test_specs_stand_for_arguments():
    function = tf.function(lambda x, shape: tf.reshape(x, shape))
    module = hl.load(function, args=(tf.TensorSpec([3]), tf.constant([3, 1])))
    assert module.inputs is None
    assert result(module, X, np.int32([3, 1])).shape == (3, 1)
    with pytest.raises(hl.HloLabError, match="need the value of shape"):
        hl.load(function, args=(X, tf.TensorSpec([2], tf.int32)))


def test_a_variable_argument_is_read_again_and_a_captured_one_is_not():
    captured, table = tf.Variable(1.0), tf.range(300.0)

    def step(weight, same):
        weight.assign_add(captured + table[2])
        return same * 1

    weight = tf.Variable(10.0)
    module = hl.load(step, args=(weight, weight))
    assert set(module.ir.input_paths) == {"captured", "table", "weight"}
    assert module.ir.output_paths == ("", "weight")
    weight.assign(20.0)
    captured.assign(100.0)
    assert (hl.run(module).result, result(module, weight, weight), weight.numpy()) == (13, 23, 20)
    with pytest.raises(hl.HloLabError, match="same and weight were one variable"):
        result(module, weight, tf.Variable(0.0))


def test_an_object_argument_is_not_silently_stale():
    @dataclasses.dataclass(eq=False)
    class Config:
        rate: float
        weight: tf.Variable

    config = Config(2.0, tf.Variable(3.0))
    module = hl.load(tf.function(lambda c, x: c.rate * c.weight * x), args=(config, X))
    config.weight.assign(4.0)
    assert_same(result(module, config, X), X * 8)
    config.rate = 5.0
    with pytest.raises(hl.HloLabError, match=r"c\.rate is 5\.0, but 2\.0"):
        result(module, config, X)


def test_a_list_that_grew_and_a_private_setting_are_not_silently_stale():
    class Settings:
        def __init__(self):
            self.terms, self._scale = [1.0], 2.0

    settings = Settings()
    module = hl.load(lambda x, s: x * sum(s.terms) * s._scale, args=(X, settings))
    settings._scale = 3.0
    with pytest.raises(hl.HloLabError, match=r"s._scale is 3.0"):
        hl.run(module, args=(X, settings))
    settings.terms.append(2.0)
    with pytest.raises(hl.HloLabError, match=r"without s.terms\[1\]"):
        hl.run(module, args=(X, settings))


def test_a_step_that_returns_nothing_has_only_its_update():
    total = tf.Variable(1.0)

    @tf.function
    def add(x):
        total.assign_add(tf.reduce_sum(x))

    run = hl.run(add, args=(X,))
    assert (run.result, run.outputs, total.numpy()) == (None, [3], 1)
    assert hl.run(tf.function(lambda: None)).result is None


def test_composite_tensors_go_by_their_parts():
    def double(sparse):
        return sparse.with_values(sparse.values * 2)

    sparse = tf.sparse.from_dense([[0.0, 1.0], [2.0, 0.0]])
    module = hl.load(double, args=(sparse,))
    assert module.ir.input_paths[:2] == ("sparse.indices", "sparse.values")
    assert module.ir.output_paths == (".indices", ".values", ".dense_shape")
    assert tf.sparse.to_dense(hl.run(module).result).numpy().tolist() == [[0, 2], [4, 0]]
    ragged = tf.ragged.constant([[1.0], [2.0, 3.0]])
    assert result(lambda rows: rows * 2, ragged).to_list() == [[2], [4, 6]]


DYNAMIC = {
    "boolean_mask": lambda x: tf.boolean_mask(x, x > 0),
    "unique": lambda x: tuple(tf.unique(tf.cast(x, tf.int32))),
    "where": lambda x: tf.where(x > 0),
    "partition": lambda x: tf.dynamic_partition(x, tf.cast(x > 0, tf.int32), 2),
    "size": lambda x: tf.size(x[x > 0]),
    "sort": lambda x: tf.sort(x[x > 0]),
    "softmax": lambda x: tf.nn.softmax(x[x > 0]),
}


@pytest.mark.parametrize("name", DYNAMIC)
def test_a_dynamic_result_has_its_real_size(name):
    function = tf.function(DYNAMIC[name], autograph=False)
    first = tf.constant([3.0, -1, 3, 2, -1, 7])
    module = hl.load(function, args=(first,))
    for x in (first, tf.constant([-5.0, -5, -5, 1, -5, -5])):
        for backend in ("cpu", "reference"):
            assert_same(hl.run(module, args=(x,), on=backend).result, function(x))
    findings = [*hl.check(module), *hl.trace(module).findings]
    assert [str(x) for x in findings if x.severity != "note"] == []


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_a_print_happens_once_in_a_run(backend, capfd):
    @tf.function
    def noisy(x):
        tf.print("start")
        for step in tf.range(2):
            x = x * 2
            tf.print("step", step, {"x": x})
        return x

    noisy(X)
    expected = [x for x in capfd.readouterr().err.splitlines() if x.startswith("st")]
    module = hl.load(noisy, args=(X,))
    hl.trace(module)
    assert_same(hl.run(module, on=backend).result, X * 4)
    printed = [x for x in capfd.readouterr().err.splitlines() if x.startswith("st")]
    assert (printed, len(expected)) == (expected, 3)


def test_an_assert_is_said_to_be_ignored():
    @tf.function
    def checked(x):
        tf.debugging.assert_positive(x, "must be positive")
        return tf.debugging.check_numerics(x + 1, "must be finite")

    module = hl.load(checked, args=(X,))
    note, other = module.findings
    assert "check_numerics" in module.ir.code_at(other.source)
    assert note.code == "load.assert"
    assert "assert_positive" in module.ir.code_at(note.source)
    assert_same(hl.run(module).result, X + 1)


def test_loading_leaves_the_random_numbers_alone():
    tf.random.set_seed(1)
    expected = tf.random.normal([2])
    tf.random.set_seed(1)
    hl.load(tf.function(tf.tanh), args=(X,))
    assert_same(tf.random.normal([2]).numpy(), expected)


def test_loading_works_while_functions_run_eagerly():
    tf.config.run_functions_eagerly(True)
    try:
        assert_same(result(Scale(), X), {"y": X * 2})
    finally:
        tf.config.run_functions_eagerly(False)


def test_a_function_that_uses_tensorflow_may_take_numpy_arrays():
    assert_same(result(lambda x: tf.nn.relu(x), X.numpy()), tf.nn.relu(X))
    assert_same(result(tf.nn.relu, X.numpy()), tf.nn.relu(X))
    assert_same(result(lambda x: x + 1, tf.constant([1], tf.int64)), np.int64([2]))
    half = tf.cast(X, tf.bfloat16)
    assert result(lambda x: x * x, half).tolist() == [1, 4, 9]


@pytest.fixture(scope="module")
def generator():
    weight = tf.Variable([[1.0, 2], [3, 4], [5, 6]], name="weight")
    function = tf.function(lambda x: tf.nn.softmax(x[None] @ weight), jit_compile=True)
    return function.experimental_get_compiler_ir(X), [X, weight], function(X)


@pytest.mark.parametrize("stage", STAGES)
def test_each_stage_of_the_compiler_runs(generator, stage):
    ir_of, inputs, expected = generator
    assert_same(hl.run(ir_of(stage=stage), inputs).outputs[0], expected)


def test_the_generator_brings_its_inputs(generator):
    ir_of, _, expected = generator
    assert hl.load(ir_of).ir.input_paths == ("x", "weight")
    assert_same(hl.run(ir_of).outputs[0], expected)


def test_the_stage_without_data_has_elided_constants(generator):
    module = hl.load(generator[0](stage="optimized_hlo_proto_serialized"))
    assert {x.code for x in hl.check(module)} == {"constant.elided"}


def test_the_drawn_stage_is_told_from_hlo(generator):
    with pytest.raises(hl.HloLabError, match="Graphviz"):
        hl.load(generator[0](stage="optimized_hlo_dot"))


class Scaled(tf.experimental.ExtensionType):
    values: tf.Tensor
    factor: int


def test_a_python_field_of_an_extension_type_is_not_silently_stale():
    module = hl.load(lambda scaled: scaled.values * scaled.factor, args=(Scaled(X, 2),))
    assert_same(result(module, Scaled(-X, 2)), X * -2)
    with pytest.raises(hl.HloLabError, match=r"scaled\.factor is 3, but 2"):
        result(module, Scaled(X, 3))


def test_the_gradient_of_a_lookup_is_usable_as_slices():
    table = tf.Variable(tf.ones([3, 2]))

    def gradient(ids):
        with tf.GradientTape() as tape:
            loss = tf.gather(table, ids)
        return tape.gradient(loss, table)

    slices = result(gradient, tf.constant([2, 2]))
    assert tf.convert_to_tensor(slices).numpy().tolist() == [[0, 0], [0, 0], [2, 2]]


@pytest.mark.parametrize(
    ("program", "args", "words"),
    [
        (tf.function(lambda x: x), None, r"(?s)Pass its arguments.*missing.*'x'"),
        (lambda x: (x, "label"), (X,), r"returns strings, which XLA lacks: result\[1\]"),
        (lambda name: name, (tf.constant("a"),), "name is a tensor of strings"),
        (X, None, "cannot be called"),
    ],
    ids=range(4),
)
def test_what_cannot_be_lowered_is_explained(program, args, words):
    with pytest.raises(hl.HloLabError, match=words):
        hl.load(program, args=args)


def test_a_jax_function_that_is_given_a_tensor_stays_jaxs():
    import jax.numpy as jnp

    assert_same(result(lambda x: jnp.sort(x), X), tf.sort(X))
