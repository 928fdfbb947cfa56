"""Reads a Keras model that computes with JAX, as a JAX function of its variables."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import keras

from hlo_lab.inputs.frameworks.jax_objects import read_jax_object
from hlo_lab.inputs.frameworks.tensorflow_variables import reachable
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Module
from hlo_lab.ir.signature import Binding

_STATE = "keras_variables"


def read_on_backend(
    backend: str, source: Any, args: Sequence[Any] | None, kwargs: Mapping[str, Any] | None
) -> Module:
    """Lowers a layer, a model or one of their methods. A loss or a metric is called as it is."""
    if backend != "jax":
        raise HloLabError(
            f"Keras computes with {backend} here, and hlo-lab reads its models only with "
            "TensorFlow or JAX. Save the model, and load it with KERAS_BACKEND=jax."
        )
    model = getattr(source, "__self__", source)
    if not isinstance(model, keras.layers.Layer | keras.Metric):
        return read_jax_object(source, args, kwargs)
    if not getattr(model, "built", True):
        raise HloLabError(f"{model.name} has no weights yet. Call it once, and then load it.")
    variables = list(model.variables)

    def program(state: list[Any], /, *args: Any, **kwargs: Any) -> Any:
        with keras.StatelessScope(list(zip(variables, state, strict=True))) as scope:
            before = [scope.get_current_value(variable) for variable in variables]
            result = source(*args, **kwargs)
        after = map(scope.get_current_value, variables)
        return result, {n: new for n, new in enumerate(after) if new is not before[n]}

    own = inspect.signature(getattr(source, "call", source)).parameters.values()
    first = inspect.Parameter(_STATE, inspect.Parameter.POSITIONAL_ONLY)
    program.__dict__["__signature__"] = inspect.Signature([first, *own])
    program.__name__ = model.name
    state = [variable.numpy() for variable in variables]
    module = read_jax_object(program, (state, *(args or ())), kwargs)
    assert module.binding

    found = {id(value): path for path, value in reachable([("model", model)])}
    paths = [found.get(id(x), f"model.variables[{n}]") for n, x in enumerate(variables)]
    renamed = {f"{at}[{n}]": path for at in (_STATE, "[1]") for n, path in enumerate(paths)}
    inputs = [renamed.get(path or "", path or "") for path in module.input_paths]
    outputs = [renamed.get(x or "", (x or "").removeprefix("[0]")) for x in module.output_paths]
    return module.with_signature(inputs, outputs, _WithState(module.binding, state))


@dataclass(frozen=True)
class _WithState:
    """The binding of a function that takes the variables first, and returns their updates last."""

    binding: Binding
    state: list[Any]

    def inputs(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[object, ...]:
        return self.binding.inputs((self.state, *args), kwargs)

    def result(self, outputs: Sequence[Any]) -> Any:
        return self.binding.result(outputs)[0]
