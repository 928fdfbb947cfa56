"""A call of the user's program: the function that does the work, and a name for each argument."""

import functools
import inspect
import keyword
import linecache
import sys
import types
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax

from hlo_lab.inputs.frameworks.jax_trees import is_array, is_instance, is_nnx_object
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.frames import Source, is_library


@dataclass(frozen=True)
class Names:
    """What a function calls its positional arguments."""

    positional: tuple[str, ...] = ()
    rest: str = ""
    """The name of its `*args`, if it has that."""

    @classmethod
    def of(cls, function: Any) -> "Names":
        """The names in a function's signature, if it has one."""
        try:
            parameters = inspect.signature(function).parameters.values()
        except (TypeError, ValueError):
            return cls()
        positional = (x.name for x in parameters if x.kind <= x.POSITIONAL_OR_KEYWORD)
        rest = next((x.name for x in parameters if x.kind == x.VAR_POSITIONAL), "")
        return cls(tuple(positional), rest)

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments by name, in the order in which JAX flattens them."""
        first = 0 if self.rest else len(self.positional)
        extra = (f"{self.rest or 'args'}[{number}]" for number in range(first, len(args)))
        named = dict(zip((*self.positional, *extra), args, strict=False))
        for key in sorted(kwargs):
            if key in named:
                raise HloLabError(f"The argument {key} is in both args= and kwargs=.")
            named[_keyword_name(key)] = kwargs[key]
        return named


def _keyword_name(key: str) -> str:
    return key if key.isidentifier() and not keyword.iskeyword(key) else f"kwargs[{key!r}]"


@dataclass(frozen=True)
class Call:
    """A function with all its arguments, those that the program brought with it included."""

    function: Any
    name: str
    arguments: dict[str, Any]
    keywords: tuple[str, ...]
    """The keys of the last arguments, in the order in which they were given."""
    held: frozenset[str]
    """The arguments that the program brought: a model, or what a partial had bound."""
    names: Names
    """Of the arguments that the user passes."""

    @property
    def definition(self) -> Source | None:
        """The line of the function's `def`, if it is the user's."""
        code = getattr(inspect.unwrap(self.function), "__code__", None)
        if code is None or is_library(code.co_filename):
            return None
        first = code.co_firstlineno  # That of its first decorator.
        lines = enumerate(linecache.getlines(code.co_filename)[first - 1 :], first)
        start = "lambda" if code.co_name == "<lambda>" else "def "
        return Source(code.co_filename, next((n for n, text in lines if start in text), first))

    def split(self, arguments: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Values in the place of `arguments`, as positional and keyword arguments."""
        args = [arguments[name] for name in self._positional]
        return args, {key: arguments[_keyword_name(key)] for key in self.keywords}

    @property
    def _positional(self) -> list[str]:
        return list(self.arguments)[: len(self.arguments) - len(self.keywords)]

    def named(self, numbers: Sequence[int], keys: Sequence[str]) -> set[str]:
        """The names of the arguments that options such as `static_argnums` pick."""
        positional = self._positional
        size = len(positional)
        picked = {positional[number] for number in numbers if -size <= number < size}
        return picked | {_keyword_name(key) for key in self.keywords if key in keys}

    def is_held(self, path: str) -> bool:
        """Whether a path leads into an argument that the user does not pass."""
        return is_under(path, self.held)


def is_under(path: str, names: Any) -> bool:
    """Whether a path starts with one of these names."""
    return any(path == name or path.startswith((f"{name}.", f"{name}[")) for name in names)


def call_of(source: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
    """Takes models out of a program and makes them arguments, so that their weights are inputs."""
    function, bound, bound_kwargs = _unwrapped(source)
    has_models = any(map(_is_model, (function, *bound, *bound_kwargs.values())))
    if not has_models and not _binds_only_static(function, bound, bound_kwargs):
        function, bound, bound_kwargs = source, (), {}
    name = getattr(function, "__name__", None) or type(function).__name__
    if isinstance(function, functools.partial):
        name = getattr(function.func, "__name__", name)
    own = Names.of(function)
    first = list(Names(own.positional, "bound").bind(bound, {}))
    names = Names(own.positional[len(bound) :], own.rest)
    if _is_model(function) and not is_jitted(function):
        function, bound, first = _call, (function, *bound), ["self", *first]
    passed = names.bind(args, {**bound_kwargs, **kwargs})
    if first[:1] == ["self"] and _is_model(bound[0]) and "model" not in (*first, *passed):
        first[0] = "model"
    held = {*first, *(_keyword_name(key) for key in bound_kwargs if key not in kwargs)}
    arguments = {**dict(zip(first, bound, strict=True)), **passed}
    keywords = tuple({**bound_kwargs, **kwargs})
    return Call(function, name, arguments, keywords, frozenset(held), names)


def with_captured_models(call: Call) -> Call | None:
    """The call with the NNX objects that its function closes over as arguments, if it has any."""
    function = call.function
    if not isinstance(function, types.FunctionType):
        return None
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    used = globals_used(function)
    captured = {**used, **inspect.getclosurevars(function).nonlocals}
    models = {
        name: value
        for name, value in captured.items()
        if is_nnx_object(value) and name not in call.arguments
    }

    def opened(*args: Any, **kwargs: Any) -> Any:
        copies = {name: kwargs.pop(name) for name in models}
        namespace = dict(function.__globals__)
        for name, value in used.items():
            if inspect.isfunction(value) and value.__globals__ is function.__globals__:
                namespace[name] = _rebound(value, namespace, value.__closure__)
            elif name in copies and name not in cells:
                namespace[name] = copies[name]
        closure = [types.CellType(copies[x]) if x in copies else cells[x] for x in cells]
        return _rebound(function, namespace, tuple(closure))(*args, **kwargs)

    arguments, keywords = {**call.arguments, **models}, (*call.keywords, *models)
    held = call.held.union(models)
    opened_call = replace(call, function=opened, arguments=arguments, keywords=keywords, held=held)
    return opened_call if models else None


def globals_used(function: types.FunctionType) -> dict[str, Any]:
    """The globals that a function names, with those of the functions of its file that it names."""
    namespace, used, pending = function.__globals__, {}, [function.__code__]
    for code in pending:
        pending += (x for x in code.co_consts if isinstance(x, types.CodeType))
        for name in code.co_names:
            if name in namespace and name not in used:
                used[name] = value = namespace[name]
                if inspect.isfunction(value) and value.__globals__ is namespace:
                    pending.append(value.__code__)
    return used


def _rebound(function: Any, namespace: dict[str, Any], closure: Any) -> Any:
    code, defaults = function.__code__, function.__defaults__
    copy = types.FunctionType(code, namespace, function.__name__, defaults, closure)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _call(model: Any, /, *args: Any, **kwargs: Any) -> Any:
    return model(*args, **kwargs)


def _unwrapped(function: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """The function inside partials and bound methods, and the arguments that they bind."""
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = {}
    while True:
        if isinstance(function, functools.partial) or is_instance(function, "equinox", "Partial"):
            args, kwargs = (*function.args, *args), {**function.keywords, **kwargs}
            function = function.func
        elif hasattr(function, "__func__") and _is_method(function):
            function, args = function.__func__, (function.__self__, *args)
        elif "cached_args" in (cells := closure_of(function, "flax.nnx")) and "f" in cells:
            function, args = cells["f"], (*cells["cached_args"], *args)  # nnx.cached_partial
        elif is_jit_partial(function):
            cells = closure_of(function.fun, "flax.nnx")
            bound = cells["partial_treedef"].unflatten(function.partial_args)
            if function.graph:
                bound = sys.modules["flax.nnx.extract"].from_tree2(bound)
            function, args = cells["fun"], (*bound, *args)
        else:
            return function, args, kwargs


def is_jit_partial(function: Any) -> bool:
    """Whether `nnx.jit_partial` made this. A call of it writes into the user's variables."""
    return library_of(function) == "flax" and bool(getattr(function, "partial_args", ()))


def _is_method(function: Any) -> bool:
    return isinstance(function, types.MethodType) or type(function).__name__ == "BoundMethod"


def closure_of(function: Any, library: str) -> Mapping[str, Any]:
    """The variables that a function closes over, if this library defined it."""
    if not isinstance(function, types.FunctionType):
        return {}
    is_theirs = function.__globals__.get("__name__", "").startswith(f"{library}.")
    return inspect.getclosurevars(function).nonlocals if is_theirs else {}


def _is_model(value: Any) -> bool:
    if is_instance(value, "equinox", "Module"):
        return any(map(is_array, jax.tree.leaves(value)))
    return is_nnx_object(value)


def _binds_only_static(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Whether a jitted function can be lowered as it stands, with no input that the user lacks."""
    if not is_jitted(function):
        return False
    if is_instance(function, "equinox", "Module"):
        return not any(map(is_array, jax.tree.leaves((args, kwargs))))
    numbers, keys = static_arguments(function)
    return set(range(len(args))) <= set(numbers) and set(kwargs) <= set(keys)


def library_of(value: object) -> str:
    """The package that defines a value's class."""
    return type(value).__module__.partition(".")[0]


def is_jitted(function: Any) -> bool:
    """Whether a function lowers itself. Having `lower` is no sign, since a wrapper copies it."""
    if library_of(function) in ("flax", "equinox"):
        return hasattr(type(function), "lower") and not is_jit_partial(function)
    if library_of(function) in ("jax", "jaxlib"):
        return hasattr(function, "_jit_info") and type(function).__name__ == "PjitFunction"
    return bool(_pmap_settings(function))


def _pmap_settings(function: Any) -> Mapping[str, Any]:
    settings = closure_of(closure_of(function, "jax").get("infer_params"), "jax")
    return settings if "static_broadcasted_tuple" in settings else {}


def static_arguments(function: Any) -> tuple[Sequence[int], Sequence[str]]:
    """The numbers and the names of the arguments that a jitted function declares static."""
    if settings := _pmap_settings(function):
        return settings["static_broadcasted_tuple"], ()
    options = jit_options(function)
    return (options.static_argnums, options.static_argnames) if options else ((), ())


def donated_arguments(call: Call) -> set[str]:
    """The names of the arguments that a jitted function donates, even from inside a partial."""
    function, bound, _ = _unwrapped(call.function)
    if not (options := jit_options(function)):
        return set()
    numbers = [number - len(bound) for number in options.donate_argnums if number >= len(bound)]
    return call.named(numbers, options.donate_argnames)


def jit_options(function: Any) -> Any:
    """What `jax.jit` or `nnx.jit` was given with this function, or None."""
    inner = getattr(function, "jitted_fn", function)
    is_jit = is_jitted(function) and not isinstance(function, types.FunctionType)
    return getattr(inner, "_jit_info", None) if is_jit else None
