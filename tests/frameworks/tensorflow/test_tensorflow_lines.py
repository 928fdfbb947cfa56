"""The user's own lines, for instructions and for errors."""

import pytest
import tensorflow as tf

import hlo_lab as hl

X = tf.constant([0.5, 0.25])


def code_by_op(module, backward=False):
    """For each type of TensorFlow op, the code of its instructions."""
    ir, found = module.ir, {}
    for owner, x in ir.walk():
        op_type = x.attributes.get("metadata", "").partition('op_type="')[2].partition('"')[0]
        if op_type and ir.is_backward(owner, x) == backward:
            found.setdefault(op_type, set()).add(ir.code_at(ir.source_of(owner, x)))
    return found


@tf.function
def helper(x):
    return tf.tanh(x)


@tf.function(jit_compile=True)
def compiled(x):
    return tf.math.erf(x)


def flow(x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = helper(x)
        y = compiled(y)
        for _ in tf.range(3):
            y = tf.sin(y)
        if y[0] > 0:
            y = tf.exp(y)
        y = tf.nn.relu(y)
    return tape.gradient(y, x)


@pytest.mark.parametrize("form", ["function", "concrete", "text"])
def test_lines_reach_into_calls_loops_branches_and_gradients(form):
    program = tf.function(flow, jit_compile=True)
    module = hl.load(program.get_concrete_function(X) if form == "concrete" else program, args=(X,))
    if form == "text":
        module = hl.load(module.to_text(), source_root=__file__.rpartition("/")[0])
    forward, backward = code_by_op(module), code_by_op(module, backward=True)
    assert forward["Tanh"] == backward["TanhGrad"] == {"return tf.tanh(x)"}
    assert forward["Erf"] == backward["Square"] == {"return tf.math.erf(x)"}
    assert forward["Sin"] == backward["Cos"] == {"y = tf.sin(y)"}
    assert forward["Exp"] == {"y = tf.exp(y)"}
    assert forward["Exp"] < backward["Mul"]
    assert backward["ReluGrad"] == {"y = tf.nn.relu(y)"}
    assert "ops.py" not in module.to_text()


def test_gradients_of_ops_of_one_type_go_to_their_own_lines():
    def chain(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            a = tf.sin(x)
            b = tf.sin(a)
            c = tf.sin(b)
        return tape.gradient(c, x)

    module = hl.load(chain, args=(X,))
    cosines = [x for x in module.instructions if x.opcode == "cosine"]
    assert len(cosines) == 3
    first = chain.__code__.co_firstlineno + 3
    for cosine in cosines:
        operand = module.ir[module.ir[cosine.name].operands[0]]
        assert cosine.source.line == (
            operand.source.line + 1 if operand.opcode == "sine" else first
        )


def test_a_gradient_that_the_user_wrote_keeps_its_line():
    @tf.custom_gradient
    def clip(x):
        def gradient(upstream):
            return tf.minimum(upstream, x)

        return x * x, gradient

    def slope(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = clip(x)
        return tape.gradient(y, x)

    module = hl.load(slope, args=(X,))
    (minimum,) = (x for x in module.instructions if x.opcode == "minimum")
    assert module.ir.code_at(minimum.source) == "return tf.minimum(upstream, x)"


def test_loops_with_the_same_names_keep_their_own_lines():
    @tf.function
    def first(x):
        for _ in tf.range(2):
            x = tf.sin(x)
        return x

    @tf.function
    def second(y):
        for _ in tf.range(2):
            y = tf.sin(y)
        return y

    module = hl.load(lambda x: second(first(x)), args=(X,))
    assert code_by_op(module)["Sin"] == {"x = tf.sin(x)", "y = tf.sin(y)"}


def strings(x):
    return tf.strings.length(tf.as_string(x))


def python_function(x):
    return tf.numpy_function(abs, [x], tf.float32)


def random_shape(x):
    return tf.reshape(x, [tf.cast(tf.random.uniform([]), tf.int32)])


def in_a_loop(x):
    for _ in tf.range(2):
        x = tf.strings.to_number(tf.as_string(x))
    return x


def grows(x):
    while tf.reduce_sum(x) < 9:
        tf.autograph.experimental.set_loop_options(shape_invariants=[(x, tf.TensorShape([None]))])
        x = tf.concat([x, x], 0)
    return x


def ranks_differ(x):
    return tf.cond(x[0] > 0, lambda: x, lambda: x[None])


@pytest.mark.parametrize(
    ("function", "offset", "words"),
    [
        (strings, 1, "AsString"),
        (python_function, 1, "PyFunc"),
        (random_shape, 1, "must be a compile-time constant"),
        (in_a_loop, 2, "AsString"),
        (grows, 1, "shape"),
        (ranks_differ, 1, "branch"),
    ],
)
def test_what_xla_cannot_compile_is_named_with_its_line(function, offset, words):
    with pytest.raises(hl.HloLabError) as raised:
        hl.load(function, args=(X,))
    line = function.__code__.co_firstlineno + offset
    assert f"{__file__}:{line}" in str(raised.value).splitlines()[0]
    assert words in str(raised.value)


def test_a_fault_in_tracing_is_named_with_its_line():
    def mismatched(x):
        return x + tf.ones(3)

    line = mismatched.__code__.co_firstlineno + 1
    with pytest.raises(hl.HloLabError, match=f"(?s)could not trace mismatched.*line {line}"):
        hl.load(mismatched, args=(X,))


def test_a_trace_names_the_line_of_a_nan():
    def loss(x):
        shifted = x - 1
        return tf.reduce_sum(tf.math.log(shifted))

    (finding,) = (x for x in hl.trace(loss, args=(X,)).findings if x.severity != "note")
    assert finding.source == (__file__, loss.__code__.co_firstlineno + 2)


def test_two_loads_give_the_same_text():
    first, second = (hl.load(flow, args=(X,)).to_text() for _ in range(2))
    assert first.partition("\n%")[2] == second.partition("\n%")[2] != ""
