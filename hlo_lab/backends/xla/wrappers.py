"""The user's function and arguments under the wrappers that `jax.jit` may see in their place."""

import functools
import inspect
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hlo_lab.backends.xla.calls import Argument, Call, stack
from hlo_lab.ir.frames import Source
from hlo_lab.ir.wording import file_and_line

_DEEPEST = 20


def _layers(function: Any) -> Iterator[Any]:
    for _ in range(_DEEPEST):
        yield function
        is_partial = isinstance(function, functools.partial)
        function = function.func if is_partial else getattr(function, "__wrapped__", None)
        if function is None:
            return


def transforms_of(function: Any) -> str:
    """What tells `grad(f)` and `vmap(f)` from `f`, whose name and line they take."""
    wrappers = [x for x in _layers(function) if inspect.isfunction(x) and hasattr(x, "__wrapped__")]
    # JAX puts one function around all of its own, which hides their frames from tracebacks.
    inner = (inspect.getclosurevars(x).nonlocals.get("fun") for x in wrappers)
    return " ".join(x.__code__.co_name for x in (*wrappers, *inner) if inspect.isfunction(x))


def bound_values(function: Any) -> dict[str, Argument]:
    """The plain values that `functools.partial` has put into a function."""
    values: dict[str, object] = {}
    for layer in _layers(function):
        if isinstance(layer, functools.partial):
            values |= {f"partial's argument {n}": x for n, x in enumerate(layer.args)}
            values |= layer.keywords
    plain = bool | int | float | str | None
    return {name: Argument(static=repr(x)) for name, x in values.items() if isinstance(x, plain)}


def as_the_user_called(call: Call, paths: Sequence[str], jit_args: Sequence[Any]) -> Call:
    """Gives back the names that `jax.pmap` and Equinox's `filter_jit` hide from `jax.jit`."""
    for frame in stack():
        place = frame.f_globals.get("__name__"), frame.f_code.co_name
        if place == ("equinox._jit", "_call"):
            leaves = _leaves(
                frame.f_locals["jit_wrapper"]._signature,
                frame.f_locals["args"],
                frame.f_locals["kwargs"],
            )
            by_identity = {id(leaf): path for path, leaf in leaves}
            arrays = zip(paths, sys.modules["jax"].tree.leaves(jit_args[:2]), strict=True)
            aliases = {path: by_identity.get(id(leaf), path) for path, leaf in arrays}
            return call._replace(aliases=aliases | {"static": "an argument that is no array"})
        if place == ("jax._src.pmap", "wrapped") and not call.is_eager:
            known = frame.f_locals
            outer = inspect.getclosurevars(known["infer_params"]).nonlocals
            mapped = outer["fun"] if "fun" in outer else outer["wrapped_fun"].f
            function = list(_layers(mapped))[-1]
            leaves = _leaves(inspect.signature(mapped), known["args"], known["kwargs"])
            own = [path for path, _ in leaves]
            code = function.__code__
            return call._replace(
                name=function.__name__,
                defined_at=file_and_line(Source(code.co_filename, code.co_firstlineno)),
                aliases=dict(zip(paths, own, strict=True)) if len(own) == len(paths) else {},
            )
    return call


def _leaves(
    signature: inspect.Signature, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[tuple[str, Any]]:
    trees = sys.modules["jax"].tree_util
    return [
        (name + trees.keystr(keys), leaf)
        for name, value in signature.bind(*args, **kwargs).arguments.items()
        for keys, leaf in trees.tree_leaves_with_path(value)
    ]
