"""Flax NNX and Equinox. Expected values come from calling the program on a copy of its objects."""

import functools
import gc
import pickle
import weakref

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen as nn
from flax import nnx
from flax.training.train_state import TrainState

import hlo_lab as hl
from support.jax_results import assert_same

X = np.arange(6, dtype="f4").reshape(2, 3)


class Scale(nnx.Module):
    def __init__(self, weight=2.0):
        self.weight = nnx.Param(jnp.full(3, weight))
        self.calls = nnx.Variable(jnp.zeros((), int))
        self.is_doubling = False

    def __call__(self, x):
        self.calls[...] += 1
        return x * self.weight * (2 if self.is_doubling else 1)

    @nnx.jit
    def jitted(self, x):
        return self(x)


def run(source, *args, **kwargs):
    return hl.run(source, args=args, kwargs=kwargs, on="reference")


def by_path(found):
    return dict(zip(found.module.ir.output_paths, found.outputs, strict=True))


def step(model, optimizer, x):
    loss, grads = nnx.value_and_grad(lambda model: model(x).sum())(model)
    optimizer.update(model, grads)
    return loss


def trained(rate=0.5):
    model = Scale()
    return model, nnx.Optimizer(model, optax.sgd(rate), wrt=nnx.Param)


STEPS = {
    "plain": lambda *_: step,
    "jit": lambda *_: nnx.jit(step),
    "donating": lambda *_: nnx.jit(step, donate_argnums=(0, 1)),
    "tree mode": lambda *_: nnx.jit(step, graph=False),
    "traced": lambda *args: nnx.jit(step).trace(*args),
    "compiled": lambda *args: nnx.jit(step).lower(*args).compile(),
}


@pytest.mark.parametrize("form", STEPS)
def test_updates_in_place_are_outputs_and_the_objects_stay(form):
    model, optimizer = trained()
    m = hl.load(STEPS[form](model, optimizer, X), args=(model, optimizer, X))
    assert m.ir.input_paths == ("model.calls", "model.weight", "optimizer.step", "x")
    assert ("input_output_alias" in m.attributes) == (form == "donating")
    outputs = by_path(run(m, model, optimizer, X * 2))
    assert (model.calls[...], model.weight[0], optimizer.step[...]) == (0, 2, 0)
    loss = step(model, optimizer, X * 2)
    updated = {"model.calls": model.calls[...], "model.weight": model.weight[...]}
    assert_same(outputs, {"": loss, "optimizer.step": optimizer.step[...], **updated})
    assert_same(run(m, model, optimizer, X).result, step(model, optimizer, X))


@pytest.mark.parametrize(
    "program",
    [
        lambda model: model,
        lambda model: model.__call__,
        lambda model: model.jitted,
        lambda model: functools.partial(Scale.__call__, model),
        lambda model: nnx.cached_partial(nnx.jit(lambda model, x: model(x)), model),
        lambda model: nnx.jit_partial(lambda model, x: model(x), model, graph=False),
        lambda model: lambda x: model(x),
    ],
    ids=["model", "method", "jitted method", "partial", "cached_partial", "jit_partial", "closure"],
)
def test_a_model_in_the_program_brings_its_weights(program):
    model = Scale()
    m = hl.load(program(model), args=(X,))
    assert {path.rpartition(".")[2] for path in m.ir.input_paths} == {"calls", "weight", "x"}
    model.weight[...] = jnp.zeros(3)
    assert_same(run(m, X + 1).result, (X + 1) * 2)
    assert model.calls[...] == 0


SHARED = None


def twice_through_a_global(x):
    return through_a_global(SHARED(x))


def through_a_global(x):
    return SHARED(x)


def test_a_global_model(monkeypatch):
    monkeypatch.setitem(globals(), "SHARED", Scale())
    assert_same(by_path(run(twice_through_a_global, X)), {"": X * 4, "SHARED.calls": np.int32(2)})
    assert SHARED.calls[...] == 0
    models = [SHARED]
    with pytest.raises(hl.HloLabError, match="Pass the NNX objects that it changes"):
        run(lambda x: models[0](x), X)


@pytest.mark.parametrize("wrap", [lambda f: f, nnx.jit], ids=["plain", "jit"])
def test_shared_variables_random_streams_and_modes(wrap):
    class Tied(nnx.Module):
        def __init__(self):
            first = Scale()
            self.layers = nnx.List([first, first])
            self.heads = nnx.Dict({"a": Scale(3.0)})

    def f(model, rngs, x):
        return model.heads["a"](model.layers[1](model.layers[0](x))) + rngs.noise.uniform(())

    model, rngs = Tied(), nnx.Rngs(noise=0)
    m = hl.load(wrap(f), args=(model, rngs, X))
    outputs = by_path(run(m, model, rngs, X))
    assert_same(outputs[""], f(model, rngs, X))
    assert (outputs["model.layers[0].calls"], outputs["rngs.noise.count"]) == (2, 1)
    assert "model.heads['a'].weight" in m.ir.input_paths
    model.heads["a"].is_doubling = True
    with pytest.raises(hl.HloLabError, match=r"model differs.*False.*True"):
        run(m, model, rngs, X)


def test_the_functional_form_and_a_returned_model():
    @jax.jit
    def functional(graphdef, state, x):
        model = nnx.merge(graphdef, state)
        return model(x), nnx.state(model)

    graphdef, state = nnx.split(Scale())
    m = hl.load(functional, args=(graphdef, state, X))
    assert m.ir.output_paths == ("[0]", "[1]['calls']", "[1]['weight']")
    _, state = run(m, graphdef, state, X).result
    assert run(m, graphdef, state, X).result[1]["calls"].get_value() == 2
    assert_same(run(lambda weight: Scale(weight), 3.0).result.weight[...], np.full(3, 3, "f4"))


def test_an_optimiser_that_was_made_anew_fits_if_its_settings_are_the_same():
    m = hl.load(step, args=(*trained(), X))
    assert_same(run(m, *trained(), X).result, step(*trained(), X))
    with pytest.raises(hl.HloLabError, match="optimizer differs"):
        run(m, *trained(rate=0.1), X)


def test_a_train_state_that_was_made_anew():
    def state(rate):
        params = {"kernel": X.T, "bias": X[0, :2]}
        return TrainState.create(apply_fn=nn.Dense(2).apply, params=params, tx=optax.adam(rate))

    m = hl.load(lambda state, x: state.apply_fn({"params": state.params}, x), args=(state(0.1), X))
    assert_same(run(m, state(0.1), X).result, X @ X.T + X[0, :2])
    with pytest.raises(hl.HloLabError, match="state differs"):
        run(m, state(0.2), X)
    with pytest.raises(hl.HloLabError, match=r"pass model\.apply"):
        run(nn.Dense(2), X)


def test_an_abstract_model():
    m = hl.load(nnx.jit(lambda model, x: model(x)), args=(nnx.eval_shape(Scale), X))
    assert m.inputs is None
    assert_same(run(m, Scale(5.0), X).result, X * 5)


class Affine(eqx.Module):
    weight: jax.Array
    shift: float
    activation: object

    def __call__(self, x):
        return self.activation(x * self.weight) + self.shift


def affine(shift=1.0):
    return Affine(jnp.full(3, 0.1), shift, jnp.tanh)


@pytest.mark.parametrize(
    "program",
    [
        lambda model: model,
        lambda model: model.__call__,
        eqx.filter_jit,
        lambda model: eqx.filter_jit(model).lower(X),
        lambda model: eqx.Partial(eqx.filter_jit(lambda model, x: model(x)), model),
        eqx.filter_vmap,
    ],
    ids=["model", "method", "filter_jit", "lowered", "partial", "filter_vmap"],
)
def test_a_module_of_equinox_as_the_program(program):
    m = hl.load(program(affine()), args=(X,))
    assert [path for path in m.ir.input_paths if path.endswith(".weight")]
    assert_same(run(m, X + 1).result, affine()(X + 1))


@pytest.mark.parametrize(
    "wrap", [lambda f: f, eqx.filter_jit, eqx.filter_jit(donate="all")], ids=range(3)
)
def test_a_modules_other_leaves_are_static(wrap):
    def descend(model, x):
        grads = eqx.filter_grad(lambda model: model(x).sum())(model)
        return eqx.apply_updates(model, grads), "done"

    model = affine()
    m = hl.load(wrap(descend), args=(model, X))
    assert set(m.ir.input_paths) == {"model.weight", "x"}
    once, _ = run(pickle.loads(pickle.dumps(m)), model, X).result
    assert_same(run(m, once, X).result, descend(descend(model, X)[0], X))
    with pytest.raises(hl.HloLabError, match=r"model.shift is static: it was traced as 1.0"):
        run(m, affine(2.0), X)


def test_filter_jit_with_abstract_arguments_and_one_array_twice():
    f, x = eqx.filter_jit(lambda a, b, n: a - b * n), jnp.asarray(X)
    for args in [(x, x, 2), (jax.ShapeDtypeStruct(X.shape, "f4"), x, 2)]:
        assert_same(run(hl.load(f, args=args), X * 5, X, 2).result, X * 3)


def test_state_of_equinox():
    class Counter(eqx.Module):
        index: eqx.nn.StateIndex = eqx.field(
            default_factory=lambda: eqx.nn.StateIndex(jnp.zeros(()))
        )

        def __call__(self, x, state):
            return x, state.set(self.index, state.get(self.index) + 1)

    model, state = eqx.nn.make_with_state(Counter)()
    for program in (model, eqx.filter_jit(model)):
        m = hl.load(program, args=(X, state))
        _, once = run(m, X, state).result
        assert run(m, X, once).result[1].get(model.index) == 2


def test_error_if():
    m = hl.load(eqx.filter_jit(lambda x: eqx.error_if(x, x.min() < 0, "negative!")), args=(X,))
    assert_same(run(m, X).result, X)
    with pytest.raises(hl.HloLabError, match="negative!"):
        run(m, X - 1)


@pytest.mark.parametrize(
    ("make", "wrap"),
    [(Scale, lambda f: f), (Scale, nnx.jit), (affine, lambda f: f), (affine, eqx.filter_jit)],
)
def test_a_module_keeps_no_weight_alive(make, wrap):
    model = make()
    weight = weakref.ref(jax.tree.leaves(model.weight)[0])
    kept = [hl.load(wrap(lambda model, x: model(x)), args=(model, X)), hl.load(model, args=(X,))]
    del model
    gc.collect()
    assert weight() is None
    assert all(m.inputs for m in kept)
