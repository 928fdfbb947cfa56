"""JAX's objects, and StableHLO. Expected values are JAX's own results."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hlo_lab as hl
from support import NEGATE

TABLE = np.linspace(0, 1, 40, dtype="f4")
X = np.arange(40, dtype="f4")


def blend(x, scale):
    return jnp.tanh(x * TABLE) * scale


def assert_computes(m, expected, inputs=None):
    np.testing.assert_allclose(hl.run(m, inputs).outputs[0], expected, rtol=1e-5)


@pytest.mark.parametrize(
    "wrap", [lambda f: f, jax.jit, functools.partial], ids=["plain", "jit", "partial"]
)
def test_a_function_keeps_its_inputs(wrap):
    x = X.astype("f8")
    m = hl.load(wrap(blend), args=(x, 2))
    x[:] = 0
    assert_computes(m, blend(X, 2))
    assert_computes(m, blend(X, 3), [X, 3])
    (tanh,) = (instruction for instruction in m.instructions if instruction.opcode == "tanh")
    assert tanh.source == (__file__, blend.__code__.co_firstlineno + 1)


def test_run_takes_a_function_and_its_arguments():
    assert_computes(blend, blend(X, 2.0), [X, 2.0])


def test_trees_keys_and_static_or_unused_arguments():
    def f(tree, times, unused, key):
        return tree["w"] * times + jax.random.uniform(key, (40,))

    args = ({"w": X, "b": X + 1}, 3, X + 2, jax.random.key(7))
    m = hl.load(jax.jit(f, static_argnames="times"), args=args)
    assert_computes(m, f(*args))
    assert m.findings[0].message.endswith("tree['b'], unused")
    assert len(hl.load(f, args=args).inputs) == 5


def test_stages():
    jitted, expected = jax.jit(blend), blend(X, 2.0)
    lowered = jitted.lower(X, 2.0)
    for stage in (
        jitted.trace(X, 2.0),
        lowered,
        jax.export.export(jitted)(X, 2.0),
        lowered.compiler_ir("hlo"),
        lowered.compiler_ir(),
    ):
        m = hl.load(stage)
        assert m.inputs is None
        assert_computes(m, expected, [X, 2.0])
    assert_computes(hl.load(lowered, args=(X, 2.0)), expected)
    compiled = hl.load(lowered.compile())
    assert [x.name for x in compiled.instructions] == [
        x.name for x in hl.load(lowered.compile().as_text()).instructions
    ]
    assert not any(instruction.is_elided for instruction in compiled.ir.instructions)


def test_abstract_arguments_leave_no_inputs():
    m = hl.load(blend, args=(jax.ShapeDtypeStruct((40,), "f4"), 1.0))
    assert (m.inputs, m.findings) == (None, ())


@pytest.mark.parametrize(
    ("source", "args", "message"),
    [
        (blend, None, r"Pass its arguments with hl.load\(function, args="),
        (blend, X, r"write args=\(x,\)"),
        (blend, (X[:3], 1), "(?s)could not lower <blend>.*shapes"),
        (NEGATE, (X,), "args= is for a function"),
        (jnp.ones(2), None, "holds no HLO"),
    ],
    ids=range(5),
)
def test_mistakes(source, args, message):
    with pytest.raises(hl.HloLabError, match=message):
        hl.load(source, args=args)


def test_stablehlo_as_text_and_bytecode():
    def looped(x):
        return jax.lax.fori_loop(0, 3, lambda i, y: jnp.sort(blend(y, 2.0)) + y.sum(), x)

    lowered, exported = jax.jit(looped).lower(X), jax.export.export(jax.jit(looped))(X)
    text = lowered.as_text()
    generic = lowered.compiler_ir().operation.get_asm(print_generic_op_form=True)
    logged = "".join(f"(W pid=1) {line}\n" for line in text.splitlines())
    forms = [
        text,
        lowered.as_text(debug_info=True),
        generic,
        logged,
        repr(text),
        f"```mlir\n{text}```\nWhy?",
    ]
    for source in (*forms, exported.mlir_module_serialized, hl.load(text).to_stablehlo()):
        assert_computes(hl.load(source), looped(X), [X])
    assert hl.load(forms[1]).entry.root.source.file == __file__


LONE_FUNCTION = """func.func @twice(%x: tensor<2xf32>) -> tensor<2xf32> {
  %c = stablehlo.constant dense_resource<__elided__> : tensor<2xf32>
  %0 = stablehlo.add %x, %c : tensor<2xf32>
  return %0 : tensor<2xf32>
}
"""


def test_a_lone_function_with_an_elided_constant():
    m = hl.load("Look:\n" + LONE_FUNCTION)
    (constant,) = (instruction for instruction in m.ir.instructions if instruction.is_elided)
    assert (constant.line, m.entry.root.line) == (3, 4)
    assert hl.run(m, [[1, 2]], constants={constant.name: [3, 4]}).outputs[0].tolist() == [4, 6]


def test_a_fault_in_stablehlo_has_a_caret():
    with pytest.raises(hl.HloLabError, match=r"<text>:4: .*expected ','\n.*%x %c.*\n {25}\^"):
        hl.load("Look:\n" + LONE_FUNCTION.replace("%x, %c", "%x %c"))
    with pytest.raises(hl.HloLabError, match="Cannot read the StableHLO"):
        hl.load(b"ML\xefR" + bytes(40))


def test_hlo_and_stablehlo_in_one_file():
    dump = hl.scan(LONE_FUNCTION + NEGATE)
    assert [m.entry.root.opcode for m in dump.modules] == ["add", "negate"]


def test_a_librarys_function_is_made_at_the_callers_line():
    assert hl.load(jax.nn.softmax, args=(X,)).entry.root.source.file == __file__


def test_arguments_that_do_not_fit_are_not_kept():
    lowered = jax.jit(lambda a: a + 1).lower(np.arange(40))
    with pytest.raises(hl.HloLabError, match=r"a was traced as int32\[40\], but is float32"):
        hl.load(lowered, args=(X + 0.5,))
    m = hl.load(lowered.compiler_ir("hlo"), args=(X, X))
    assert (m.inputs, m.findings[0].code) == (None, "load.inputs")
    with pytest.raises(hl.HloLabError, match="lack a, z"):
        hl.load(jax.jit(lambda z, a: z - a).lower(z=1, a=2), args=(1, 2))


def test_stablehlo_of_earlier_years():
    m = hl.load('''code = """module @old {
  func @helper(%a: tensor<2x2xf32>) -> tensor<2x2xf32> {
    %0 = "stablehlo.transpose"(%a) {permutation = dense<[1, 0]> : tensor<2xi64>} : (tensor<2x2xf32>) -> tensor<2x2xf32>
    return %0 : tensor<2x2xf32>
  }
  func public @"step!"(%x: tensor<2xf32>) -> tensor<2x2xf32> {
    %0 = "stablehlo.broadcast_in_dim"(%x) {broadcast_dimensions = dense<1> : tensor<1xi64>} : (tensor<2xf32>) -> tensor<2x2xf32>
    %1 = call @helper(%0) : (tensor<2x2xf32>) -> tensor<2x2xf32>
    return %1 : tensor<2x2xf32>
  }
}"""''')
    assert (m.name, hl.run(m, [[1, 2]]).outputs[0].tolist()) == ("old", [[1, 1], [2, 2]])
    with pytest.raises(hl.HloLabError, match="cut short"):
        hl.load(LONE_FUNCTION[:-40])


def test_an_op_that_a_library_made_has_the_line_that_called_the_library():
    library = {"jnp": jnp}
    code = "def inner(x):\n    return jnp.sin(x)\ndef layer(x):\n    return inner(x)"
    exec(compile(code, "/env/lib/site-packages/layers.py", "exec"), library)
    own = dict(library)
    exec(compile("def f(x):\n    y = layer(x)\n    return layer(y + 1)", "net.py", "exec"), own)
    lowered = jax.jit(own["f"]).lower(X)
    for module in map(hl.load, (lowered, lowered.compile(), hl.load(lowered).to_proto())):
        sines = [instruction for instruction in module.instructions if instruction.opcode == "sine"]
        assert [str(sine.source) for sine in sines] == ["net.py:2", "net.py:3"]
        assert str(sines[0].stack[0]) == "/env/lib/site-packages/layers.py:2"


GAIN = 2


def helper(x):
    return x + 1


def accumulate(total, x):
    return total + GAIN * x, None


def test_a_plain_function_is_traced_afresh(monkeypatch):
    def f(x):
        return helper(jax.lax.scan(accumulate, 0.0, x)[0]) * GAIN

    assert hl.run(f, [X]).outputs[0] == (2 * X.sum() + 1) * 2
    monkeypatch.setitem(globals(), "helper", lambda x: x - 1)
    assert hl.run(f, [X]).outputs[0] == (2 * X.sum() - 1) * 2
    monkeypatch.setitem(globals(), "GAIN", 3)
    assert hl.run(hl.load(f, args=(X,))).outputs[0] == (3 * X.sum() - 1) * 3


def test_loading_leaves_the_users_own_traces_alone():
    traces = []
    own = jax.jit(lambda x: traces.append(1) or x + 1)
    own(X)
    hl.load(blend, args=(X, 2.0))
    own(X)
    assert len(traces) == 1


def test_a_functions_arguments_count_as_inputs():
    for result in (hl.run(blend, [X, 2.0]), hl.trace(blend, [X, 2.0])):
        assert not [note for note in result.notes if "No inputs" in note]
    assert "No inputs were given" in hl.run(hl.load(blend, args=(X, 2.0))).notes[0]
