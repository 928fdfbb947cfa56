"""JAX programs with their own arguments and results. Expected values are JAX's own."""

import collections
import copy
import dataclasses
import functools
import gc
import pickle
import struct
import sys
import threading
import types
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.ad_checkpoint import checkpoint_name

import hlo_lab as hl
from support import python
from support.jax_results import assert_same

X = np.arange(6, dtype="f4").reshape(2, 3)
Pair = collections.namedtuple("Pair", "left right")
plain_and_jitted = pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["plain", "jit"])


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Layer:
    weight: jax.Array
    name: str = dataclasses.field(metadata={"static": True})


@jax.tree_util.register_pytree_node_class
class Checked:
    """A node that names no child, and takes only JAX's arrays."""

    def __init__(self, data):
        assert isinstance(data, jax.Array)
        self.data = data

    def tree_flatten(self):
        return (self.data,), None

    @classmethod
    def tree_unflatten(cls, _, children):
        return cls(*children)


def result(source, *args, **kwargs):
    return hl.run(source, args=args, kwargs=kwargs, on="reference").result


def paths(m):
    return m.ir.input_paths, m.ir.output_paths


def refuses(m, message, *args, **kwargs):
    with pytest.raises(hl.HloLabError, match=message):
        hl.load(m, args=args, kwargs=kwargs)


@plain_and_jitted
def test_pytrees_go_in_and_come_out_by_path(wrap):
    def f(tree, *rest, scale):
        weight = tree["layer"].weight * tree["pair"].left * scale
        return {"pair": Pair(weight, None), "layer": Layer(rest[0] + 1, tree["layer"].name)}

    tree = {"layer": Layer(X, "first"), "pair": Pair(X + 1, None)}
    m = hl.load(wrap(f), args=(tree, X), kwargs={"scale": 2.0})
    assert paths(m) == (
        ("tree['layer'].weight", "tree['pair'].left", "rest[0]", "scale"),
        ("['layer'].weight", "['pair'].left"),
    )
    assert_same(result(m, tree, X * 2, scale=3.0), f(tree, X * 2, scale=3.0))


@plain_and_jitted
def test_an_argument_may_change_between_position_and_keyword(wrap):
    m = hl.load(wrap(lambda z, a: z - a), args=(X, X))
    assert_same(result(m, a=X, z=X * 3), X * 2)
    refuses(m, "z is in both", X, z=X)


def test_a_plain_function_sees_dicts_and_keywords_in_their_own_order():
    def f(layers, **more):
        x = 0
        for shift in (*layers.values(), *more.values()):
            x = x * 2 + shift
        return {"y": x, "a": x}

    layers = {"input": X, "hidden": X + 1}
    found = result(f, layers, z=X * 3, b=X)
    assert_same(found, f(layers, z=X * 3, b=X))
    assert list(found) == ["y", "a"]


def test_what_a_function_needs_concrete_is_static_and_the_rest_are_inputs():
    def f(x, size, shift, rate, scale, activation, mode, train, missing=None):
        y = activation(x.reshape(size, -1)) * scale + shift
        return y / (1 - rate) if train and rate > 0 and mode == "inverted" else y

    args = (X, 3, 1, 0.5, 2.0, jnp.tanh, "inverted", True, None)
    m = hl.load(f, args=args)
    assert m.ir.input_paths == ("x", "shift", "scale")
    other = (X + 1, 3, 7, 0.5, 4.0, jnp.tanh, "inverted", True, None)
    assert_same(result(m, *other), f(*other))
    for number, value, message in [
        (1, 2, "size is static: it was traced as 3, and is now 2"),
        (3, 0.1, "rate is static"),
        (5, jnp.sin, "activation is static"),
        (6, "plain", "mode is static"),
        (7, False, "train is static"),
        (7, 1, "train is static"),
        (8, X, "missing differs"),
    ]:
        refuses(m, message, *args[:number], value, *args[number + 1 :])


def test_a_test_that_a_tracer_passes_silently_makes_its_argument_static():
    def f(x, flag, size, mask):
        x = x * 2 if flag is True else x
        return jnp.where(mask, x + 1 if isinstance(size, int) else x, 0)

    m = hl.load(f, args=(X, True, 3, True))
    assert m.ir.input_paths == ("x", "mask")
    for mask in (True, False):
        assert_same(result(m, X, True, 3, mask), f(X, True, 3, mask))


def test_a_number_of_numpys_can_be_static():
    assert_same(result(lambda x, size: x.reshape(size), X, np.prod(X.shape)), X.ravel())


def by_case(x, n):
    match n:
        case int():
            return x * n
    return x + n


def is_whole(n):
    return isinstance(n, int)


@pytest.mark.parametrize(
    "f",
    [
        lambda x, n: x * n if isinstance(n, int) else x + n,
        lambda x, n: x * (2 * n if type(n + 1) is int else n),
        lambda x, n: x * n if np.isscalar(n) else x + n,
        lambda x, n: x * n if is_whole(n) else x + n,
        lambda x, n: {f"times{n}": x * n},
        by_case,
    ],
)
def test_only_a_number_whose_type_decides_a_branch_is_static(f):
    def outer(x, n, count):
        assert isinstance(x, jax.Array | np.ndarray)
        return f(x, n), count + 1

    before = sys.gettrace()
    m = hl.load(outer, args=(X, 3, 0))
    assert sys.gettrace() is before
    assert m.ir.input_paths == ("x", "count")
    assert_same(hl.run(m, args=(X, 3, 7), on="reference").result[0], f(X, 3))


LATEST = None


def test_objects_that_a_function_stores_arrays_in_are_restored():
    class Trainer:
        def __init__(self):
            self.w, self.steps, self.log = X, 0, {"losses": []}

        def step(self, x):
            global LATEST
            nonlocal total
            self.w, self.steps = self.w + x, self.steps + 1
            self.log["losses"].append(self.w.sum())
            LATEST, total = {"x": x}, total + x
            return self.w

    trainer, total = Trainer(), 0
    for f, args in ((trainer.step, (X,)), (Trainer.step, (trainer, X))):
        m = hl.load(f, args=args)
        assert trainer.w is X
        assert (trainer.steps, trainer.log, total, LATEST) == (0, {"losses": []}, 0, None)
        (note,) = m.findings
        assert all(x in note.message for x in ("self.w", "self.log['losses']", "total", "LATEST"))
        assert_same(hl.run(m, on="reference").result, X * 2)


def test_a_number_that_is_both_tested_and_used():
    def f(x, size):
        return x * size if isinstance(size, int) else x * size[0]

    def g(x, flag):
        return x * flag + (10 if flag is True else 0)

    assert_same(result(f, X, 3), X * 3)
    assert_same(result(g, X, True), X + 10)


@pytest.mark.parametrize("options", [{"static_argnums": 1}, {"static_argnames": "axes"}])
def test_declared_static_arguments(options):
    f = jax.jit(lambda x, axes: x.sum(axes), **options)
    for m in (hl.load(f, args=(X, (0,))), hl.load(f, args=(X,), kwargs={"axes": (0,)})):
        assert_same(result(m, X + 1, (0,)), f(X + 1, (0,)))
        refuses(m, r"axes\[0\] is static", X, (1,))


def test_a_static_object_that_was_changed_is_noticed():
    config = types.SimpleNamespace(sizes=[2], table=np.ones(3))
    m = hl.load(lambda x, config: x * config.sizes[0] * config.table, args=(X, config))
    assert_same(result(m, X, copy.deepcopy(config)), X * 2)
    config.table[0] = 5
    refuses(m, "config is static", X, config)


@plain_and_jitted
def test_new_arguments_that_do_not_fit_are_named(wrap):
    m = hl.load(
        wrap(lambda p, n: p["a"]["w"] * n + p["size"].size), args=({"a": {"w": X}, "size": X}, 2)
    )
    fitting = {"a": {"w": X}, "size": X}
    refuses(
        m,
        r"p\['a'\]\['w'\] was traced as float32\[2,3\], but is float32\[3,2\]",
        fitting | {"a": {"w": X.T}},
        2,
    )
    refuses(m, r"but is float16", fitting | {"a": {"w": X.astype("f2")}}, 2)
    refuses(m, r"p\['size'\] was traced as", fitting | {"size": X[0]}, 2)
    refuses(m, r"lack p\['a'\], and have p\['b'\],", {"b": {"w": X}, "size": X}, 2)
    refuses(m, "lack n", fitting)
    refuses(m, r"have args\[2\],", fitting, 2, 3)
    refuses(m, r"n was traced as int32\[\], but is a container", fitting, [2])
    refuses(m, r"n was traced as int32\[\], but is 2.5", fitting, 2.5)
    refuses(m, "but is 1099511627776", fitting, 2**40)
    refuses(m, "but is str", fitting, "2")
    layered = hl.load(wrap(lambda layer: layer.weight), args=(Layer(X, "first"),))
    refuses(layered, "layer differs.*'first'.*'second'", Layer(X, "second"))


def test_flat_inputs_that_do_not_fit_are_named_by_path():
    m = hl.load(lambda params: params["a"] + params["b"], args=({"a": X, "b": X},))
    with pytest.raises(hl.HloLabError, match=r"2 inputs \(params\['a'\]: .* use args="):
        hl.run(m, [{"a": X, "b": X}], on="reference")
    with pytest.raises(hl.HloLabError, match=r"Parameter 1 \(params\['b'\]\)"):
        hl.run(m, [X, X[0]], on="reference")


def test_partials_and_methods():
    class Model:
        def apply(self, x, train):
            return x * 2 if train else x

        @functools.partial(jax.jit, static_argnums=0)
        def jitted(self, x):
            return x + 1

    donating = jax.jit(lambda x, n: x * n, static_argnames="n", donate_argnums=0)
    m = hl.load(functools.partial(donating, n=3), args=(X,))
    assert "input_output_alias" in m.attributes
    assert_same(result(m, X + 1), (X + 1) * 3)
    assert_same(result(functools.partial(jnp.add, X), X), X * 2)
    assert_same(result(functools.partial(jax.jit(lambda a, b: a - b), X), X * 3), X - X * 3)
    assert_same(result(Model().apply, X, train=True), X * 2)
    assert_same(result(Model().jitted, X), X + 1)


def test_a_wrapper_of_a_jitted_function_is_not_taken_for_it():
    jitted = jax.jit(lambda x: (x**2).sum())
    assert_same(result(jax.grad(jitted), X), X * 2)
    assert_same(result(functools.wraps(jitted)(lambda x: -jitted(x)), X), -jitted(X))


@plain_and_jitted
@pytest.mark.parametrize("key", [lambda: jax.random.key(1), lambda: jax.random.PRNGKey(1)])
def test_a_result_is_the_next_steps_arguments(wrap, key):
    def step(key, x, count):
        key, other = jax.random.split(key)
        return key, x + jax.random.uniform(other, x.shape), count + 1

    args = (key(), X, 0)
    m = hl.load(wrap(step), args=args)
    assert_same(hl.run(m, args=hl.run(m).result).result, step(*step(*args)))


def test_donation_is_kept_and_deletes_nothing():
    x = jnp.asarray(X)
    m = hl.load(jax.jit(lambda x: x + 1, donate_argnums=0), args=(x,))
    assert "input_output_alias" in m.attributes
    for on in ("cpu", hl.Xla("cpu", in_process=True)):
        assert_same(hl.run(m, args=(x,), on=on).result, X + 1)
    assert_same(x, X)
    x.delete()
    refuses(m, "x cannot be read", x)


@plain_and_jitted
def test_types_are_those_that_jax_gives(wrap):
    def f(half, scale, wide):
        return half * scale, wide + 1

    args = (jnp.ones(2, jnp.bfloat16), 1.5, np.arange(2))
    assert [x.dtype.name for x in result(wrap(f), *args)] == ["bfloat16", "int32"]
    with jax.enable_x64(True):
        m = hl.load(wrap(f), args=args)
    assert result(m, *args[:2], np.array([2**40, 0]))[1].tolist() == [2**40 + 1, 1]


@plain_and_jitted
def test_gradients_of_integers(wrap):
    f = jax.grad(lambda p: (p["w"] * p["n"]).sum(), allow_int=True)
    params = {"w": X, "n": np.int32(3)}
    assert_same(gradients := result(wrap(f), params), f(params))
    assert_same(result(wrap(lambda g: g), gradients), gradients)


@plain_and_jitted
def test_abstract_arguments_take_values_later(wrap):
    def f(x, key, y):
        return x @ y + jax.random.uniform(key)

    shapes = jax.eval_shape(lambda: (X, jax.random.key(0)))
    m = hl.load(wrap(f), args=(*shapes, X.T))
    assert m.inputs is None
    assert_same(result(m, X, jax.random.key(2), X.T), f(X, jax.random.key(2), X.T))
    refuses(m, "x, key", *shapes, X.T)


@plain_and_jitted
def test_ordered_effects_add_a_token(wrap, capsys):
    def f(x):
        jax.debug.print("sum {}", x.sum(), ordered=True)
        return {"y": x + 1}

    m = hl.load(wrap(f), args=(X,))
    assert paths(m) == (("token", "x"), ("token", "['y']"))
    assert_same(result(m, X * 2), {"y": X * 2 + 1})
    assert capsys.readouterr().out == "sum 30.0\n"


@plain_and_jitted
def test_refs_are_read_and_left_as_they_were(wrap):
    total, count = jax.new_ref(jnp.ones(3)), jax.new_ref(jnp.zeros(()))

    def f(total, x):
        total[...] += x
        count[...] += 1
        return total[...].sum()

    run = hl.run(wrap(f), args=(total, X[1]), on="reference")
    assert run.module.ir.output_paths == ("", "total", "refs[0]")
    assert [x.tolist() for x in run.outputs] == [15, [4, 5, 6], 1]
    assert (total[...].tolist(), count[...]) == ([1, 1, 1], 0)


@plain_and_jitted
def test_a_node_that_checks_its_children(wrap):
    m = hl.load(wrap(lambda box: [Checked(box.data + 1)]), args=(Checked(jnp.asarray(X)),))
    assert paths(m) == (("box.data",), ("[0].data",))
    assert_same(result(m, Checked(jnp.zeros((2, 3))))[0].data, np.ones((2, 3), "f4"))


def test_a_result_may_hold_what_is_no_array():
    assert_same(result(lambda x: (x, "done", jnp.tanh, None), X), (X, "done", jnp.tanh, None))
    assert result(lambda x: None, X) is None
    with pytest.raises(hl.HloLabError, match=r"result\[0\] is a SimpleNamespace with arrays"):
        result(lambda x: [types.SimpleNamespace(y=x + 1)], X)


def test_stages_take_arguments_as_their_function_does():
    f = jax.jit(lambda p, unused, *, shift: {"y": p["w"] + shift})
    args, kwargs = ({"w": X}, X), {"shift": 1.0}
    traced, exported = f.trace(*args, **kwargs), jax.export.export(f)(*args, **kwargs)
    for stage in (traced, traced.lower(), traced.lower().compile(), exported, exported.call):
        assert paths(hl.load(stage)) == (("p['w']", "shift"), ("['y']",))
        assert_same(result(stage, {"w": X * 2}, X, shift=3.0), {"y": X * 2 + 3})


def test_static_arguments_are_no_longer_a_stages():
    refuses(jax.jit(jnp.sum, static_argnums=1).lower(X, 0), "Leave out the static ones", X, 0)


def test_a_note_on_unused_arguments_quotes_the_definition():
    @jax.jit
    def first(x, y):
        return x + 1

    assert hl.load(first, args=(X, X)).findings[0].quote == "def first(x, y):"


def test_a_token_as_an_argument_and_a_pmap_of_a_jitted_function():
    m = hl.load(jax.jit(lambda token, x: (token, -x)), args=(jax.lax.create_token(), X))
    assert_same(result(m, jax.lax.create_token(), X), (None, -X))
    assert_same(result(jax.pmap(jax.jit(jnp.negative)), X[:1]), -X[:1])


def test_exports_for_any_size_and_for_several_platforms():
    def f(x):
        return jnp.sin(x).mean(0) * x.shape[0]

    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 3"), "f4")
    exported = jax.export.export(jax.jit(f))(shape)
    m = hl.load(exported, args=(X,))
    assert_same(hl.run(m).result, f(X))
    (sine,) = (x for x in m.instructions if x.opcode == "sine")
    assert (m.ir.input_paths, sine.source) == (("x",), (__file__, f.__code__.co_firstlineno + 1))
    assert_same(result(lambda x: exported.call(x[:1]), X), f(X[:1]))
    with pytest.raises(hl.HloLabError, match=r"symbolic shapes \(float32\[rows,3\]\)"):
        hl.load(exported)
    refuses(exported, "could not lower", X.T)
    portable = jax.export.export(jax.jit(f), platforms=["tpu", "cpu"])(X)
    assert_same(result(hl.load(portable), X), f(X))


def test_a_serialised_export_needs_no_flatbuffers():
    code = jax.export.export(jax.jit(jnp.negative))(X).mlir_module_serialized
    # The root's offset; its table of fields, of which only the fourteenth is set; the root.
    data = struct.pack("<I16HiII", 36, 32, 8, *[0] * 13, 4, 32, 4, len(code)) + code
    assert_same(hl.run(data, [X]).result, -X)


@plain_and_jitted
def test_checkpoint_names_reach_a_trace(wrap):
    t = hl.trace(wrap(lambda x: checkpoint_name(x + 1, "hidden") * 2), args=(X,))
    assert_same(list(t.at("hidden").values()), [X + 1])


def test_a_fault_in_tracing_names_the_users_line():
    def f(x, size):
        return jnp.zeros(size) + x @ x

    line = f.__code__.co_firstlineno + 1
    refuses(lambda x: x if x.sum() else -x, f"tracing the function <lambda> at {__file__}", X)
    refuses(f, rf"py:{line}: return jnp.zeros\(size\) \+ x @ x\nTypeError: dot_general", X, 3)


def test_no_frame_is_ours():
    m = hl.load(lambda x: jnp.sort(x) + 1, args=(X,))
    assert not [x for op in m.instructions for x in op.stack if "/hlo_lab/" in x.file]


@plain_and_jitted
def test_a_module_keeps_no_array_alive(wrap):
    x, y = jnp.ones(3), jnp.ones(3)
    m = hl.load(wrap(lambda p, y: p["x"] * y), args=({"x": x},), kwargs={"y": y})
    again = hl.load(m, args=({"x": x}, y))
    references = [weakref.ref(x), weakref.ref(y)]
    del x, y
    gc.collect()
    assert [reference() for reference in references] == [None, None]
    assert_same(hl.run(again, on="reference").result, np.ones(3, "f4"))


def test_a_module_is_copied_and_pickled():
    assert pickle.loads(pickle.dumps(hl)) is hl
    key = jax.random.key(0)
    m = hl.load(lambda x, key, f: {"y": f(x), "key": key}, args=(X, key, jax.nn.identity))
    for other in (copy.deepcopy(m), pickle.loads(pickle.dumps(m))):
        assert_same(result(other, X + 1, key, jax.nn.identity), {"y": X + 1, "key": key})
    lock = threading.Lock()
    other = pickle.loads(pickle.dumps(hl.load(lambda x: (x, lock), args=(X,))))
    run = hl.run(other, on="reference")
    assert_same(run.outputs, [X])
    with pytest.raises(hl.HloLabError, match="could not be pickled"):
        _ = run.result


SEVERAL_DEVICES = """
import functools, tempfile, jax, numpy as np, hlo_lab as hl
jax.config.update("jax_num_cpu_devices", 4)
x = np.arange(32, dtype="f4").reshape(4, 8)
mesh = jax.sharding.Mesh(np.array(jax.devices()[::-1]).reshape(2, 2), ("a", "b"))
sharded = jax.device_put(x, jax.NamedSharding(mesh, jax.P("b", "a")))
keys = jax.device_put(jax.random.split(jax.random.key(0), 4), jax.NamedSharding(mesh, jax.P("a")))
explicit = jax.device_put(x, jax.NamedSharding(jax.make_mesh((4,), ("i",)), jax.P("i")))
mapped = jax.shard_map(
    lambda x: jax.lax.psum(x, "a"), mesh=mesh, in_specs=jax.P("b", "a"), out_specs=jax.P("b")
)
parallel = jax.pmap(
    lambda x, n: {"y": jax.lax.psum(x, "i")[:n] + x[0]}, "i", static_broadcasted_argnums=1
)
f = jax.jit(lambda x, y: {"rows": x * y, "sum": x.sum()})
draw = jax.jit(jax.vmap(jax.random.bits))
for source, args in [
    (f, (sharded, 2.0)), (f, (explicit, 2.0)), (f.lower(sharded, 2.0).compile(), (sharded, 2.0)),
    (draw.lower(keys).compile(), (keys,)), (mapped, (sharded,)), (parallel, (x, 3)),
    (jax.jit(mapped).lower(sharded).compile(), (sharded,)), (jax.pmap(abs).lower(x).compile(), (x,)),
]:
    m = hl.load(source, args=args)
    runs = [hl.run(m, args=given, on=on) for on in ("cpu", "reference") for given in (None, args)]
    with tempfile.TemporaryDirectory() as folder:
        saved = hl.load_run(hl.load_run(runs[0].save(f"{folder}/a")).save(f"{folder}/b"))
    for run in (*runs, hl.trace(m), saved):
        jax.tree.map(functools.partial(np.testing.assert_array_equal, strict=True), run.result, source(*args))
print("same")
"""


@pytest.mark.acceptance
def test_several_devices_give_whole_arrays():
    assert python(SEVERAL_DEVICES) == "same"
