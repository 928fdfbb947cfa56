"""What JAX traces, lowers and compiles in the user's own process, and its devices' memory.

JAX's events name a function but not its arguments. Those are read from the frames that send the
event, whose names are private: without them the counts stay right, and the arguments are unknown.
"""

import contextlib
import inspect
import itertools
import os
import re
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hlo_lab.backends.xla.calls import Argument, Call, caller, is_own_work, stack
from hlo_lab.backends.xla.wrappers import as_the_user_called, bound_values, transforms_of
from hlo_lab.ir.frames import file_label

_STAGES = {
    "/jax/core/compile/jaxpr_trace_duration": "TraceTime",
    "/jax/core/compile/jaxpr_to_mlir_module_duration": "LoweringTime",
    "/jax/core/compile/backend_compile_duration": "CompileTime",
}
_MEMORY = {"bytes_in_use": "InUse", "peak_bytes_in_use": "Peak", "bytes_limit": "Limit"}
_WRAPPED = re.compile(r"(?:jit|pmap)\((.*)\)", re.DOTALL)
_TRANSFORMS = {
    "_pjit_linearize": "grad",
    "_pjit_partial_eval": "grad",
    "_pjit_transpose": "backward",
    "_pjit_transpose_fancy": "backward",
    "_pjit_jvp": "jvp",
    "_pjit_batcher": "vmap",
}
"""JAX's rules that make another program of a jitted function, which keeps its name."""
_SETS_UP = re.compile(r"_*init(?:_|ial|$)")
_USUAL_FLAGS = ("jax_enable_x64", "jax_default_matmul_precision", "jax_numpy_dtype_promotion")


class Event(NamedTuple):
    """One of JAX's monitoring events."""

    name: str
    seconds: float | None = None
    call: Call | None = None
    """For a compile."""
    earlier: Sequence[Call] = ()
    """With a function's first compile in the recording, those from before it."""


def subscribe(callback: Callable[[Event], None]) -> Callable[[], None]:
    """Calls back on each of JAX's events. Returns the function that unsubscribes."""
    from jax import monitoring

    traces = _Traces()

    def on_event(event: str, **_: object) -> None:
        if not is_own_work():
            callback(Event(_named(event)))

    def on_duration(event: str, duration_secs: float, **details: object) -> None:
        if is_own_work():
            return
        if event not in _STAGES:
            callback(Event(_named(event), duration_secs))
            return
        stage, name = _STAGES[event], _WRAPPED.sub(r"\1", str(details.get("fun_name", "?")))
        if stage == "CompileTime":
            call, earlier = traces.compiled(name)
            callback(
                Event(f"Eager{stage}" if call.is_eager else stage, duration_secs, call, earlier)
            )
        else:
            call = traces.traced(name) if stage == "TraceTime" else traces.latest(name)
            callback(Event(f"Eager{stage}" if call.is_eager else stage, duration_secs))

    def unsubscribe() -> None:
        # Someone may have cleared all listeners.
        with contextlib.suppress(AssertionError, ValueError):
            monitoring.unregister_event_listener(on_event)
        with contextlib.suppress(AssertionError, ValueError):
            monitoring.unregister_event_duration_listener(on_duration)

    monitoring.register_event_listener(on_event)
    monitoring.register_event_duration_secs_listener(on_duration)
    return unsubscribe


def device_memory() -> dict[str, int]:
    """The bytes in use, at peak and at most, where a device tells. Asking opens no backend."""
    if "jax" not in sys.modules:
        return {}
    import jax

    from hlo_lab.backends.xla.worker.pjrt import initialised_platforms

    found = {}
    for device in jax.local_devices() if initialised_platforms() else ():
        stats = device.memory_stats() or {}
        for key in filter(stats.__contains__, _MEMORY):
            found[f"Memory{_MEMORY[key]}[{device.platform}:{device.id}]"] = stats[key]
    return found


def _named(event: str) -> str:
    return event.removeprefix("/").replace("jax/", "jax::", 1)


class _Traces:
    """Pairs each compile with the call that led to it."""

    def __init__(self) -> None:
        self._by_name: dict[str, Call] = {}
        self._by_line: dict[str, Call] = {}
        self._forward: dict[str, list[Call]] = {}
        self._compiled: set[tuple[str, str, str]] = set()
        self._identities: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._numbers = itertools.count(1)
        self._caches: _Caches | None = None
        with contextlib.suppress(Exception):
            self._caches = _Caches()

    def latest(self, name: str) -> Call:
        return self._by_name.get(name, Call(name))

    def traced(self, name: str) -> Call:
        call = Call(name)
        # An error here, as from a user's own `__repr__`, would end the user's call.
        with contextlib.suppress(Exception):
            known = _locals_of("_trace_for_jit")
            call = self._called(name, known["fun"], known["ji"], known["args"], known["kwargs"])
            self._by_line[known["dbg"].func_src_info] = call
        self._by_name[name] = call
        return call

    def compiled(self, name: str) -> tuple[Call, list[Call]]:
        """The call that is being compiled, and its function's compiles before the recording."""
        rules = (_TRANSFORMS.get(frame.f_code.co_name) for frame in stack())
        variant = " of ".join(filter(None, rules))
        call, earlier = self.latest(name)._replace(arguments=None, variant=variant), []
        with contextlib.suppress(Exception):
            call = self._described(name, variant)
            program = call.defined_at, variant, call.wrappers
            if self._caches and not call.is_eager and program not in self._compiled:
                self._compiled.add(program)
                earlier = list(self._caches.calls_like(call, self._identity))
        with contextlib.suppress(Exception):
            paths = _locals_of("_run_python_pjit")["p"].arg_names
            call = as_the_user_called(call, paths, _locals_of("cache_miss")["args"])
        if call.is_eager and any(_SETS_UP.match(frame.f_code.co_name) for frame in stack()):
            # A model's weights have many shapes, and each is made once.
            call = call._replace(variant=f"set-up {next(self._numbers)}")
        return call._replace(caller=caller()), earlier

    def _described(self, name: str, variant: str) -> Call:
        known = _locals_of("from_hlo")
        info = known["all_args_info"]
        if variant.startswith("backward") and self._forward.get(name):
            # Its own arguments are residuals, which the user never sees.
            return self._forward[name].pop()._replace(variant=variant)
        origin = info.debug_info.func_src_info
        names, avals = info.debug_info.arg_names, info.in_avals
        shardings = dict(zip(sorted(known["kept_var_idx"]), known["in_shardings"], strict=False))
        # A function that is compiled ahead of time has no call, only a trace.
        call = self._by_line.get(
            origin, Call(name, is_eager=_file(origin).startswith(_jax_folder()))
        )
        with contextlib.suppress(Exception):
            missed = _locals_of("cache_miss")
            call = self._called(
                name, missed["fun"], missed["jit_info"], missed["args"], missed["kwargs"]
            )
            if variant:
                traced = _locals_of("_run_python_pjit")["p"]
                shardings = shardings if len(avals) == len(traced.in_avals) else {}
                names, avals = traced.arg_names, traced.in_avals
        call = call._replace(
            name=name,
            defined_at=_place(origin),
            arguments={**dict(_arrays(names, avals, shardings)), **(call.arguments or {})},
            variant=variant,
            settings=_settings(),
        )
        if variant.startswith("grad"):
            self._forward.setdefault(name, []).append(call)
        return call

    def _called(
        self, name: str, function: Any, info: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Call:
        """What is known of a call besides its arrays."""
        from jax import tree

        call = Call(name, is_eager=_is_jax_own(function), identity=self._identity(function))
        with contextlib.suppress(Exception):
            names, places = _positional(info, len(args))
            values = {**dict(zip(names, args, strict=True)), **kwargs}
            static = {names[n] for n in places} | (kwargs.keys() & info.static_argnames)
            trees = {key: str(tree.structure(x)) for key, x in values.items() if key not in static}
            values = {key: x for key, x in values.items() if key in static} | _parameters(function)
            statics = {key: Argument(static=repr(x)) for key, x in values.items()}
            arguments = statics | bound_values(function)
            call = call._replace(
                arguments=arguments, structure=trees, wrappers=transforms_of(function)
            )
        return call

    def _identity(self, function: Any) -> int:
        try:
            return self._identities.setdefault(function, next(self._numbers))
        except TypeError:
            return 0


class _Caches:
    """The keys of JAX's caches as a recording starts, which tell what was compiled before it.

    A key has a weak reference to what was asked about, the config flags, and the other arguments.
    """

    def __init__(self) -> None:
        from hlo_lab.backends.xla.worker.pjrt import probe

        def keys(cache: str, module: str) -> Any:
            return probe(cache, f"jax._src.{module}").cache_keys()

        self._calls = keys("_infer_params_cached", "pjit")
        self._traces = keys("trace_to_jaxpr", "interpreters.partial_eval")
        self._lowerings = keys("_pjit_lower", "pjit")
        compiles = keys("_cached_compilation", "interpreters.pxla")
        self._names = {_WRAPPED.sub(r"\1", key[2][0]) for key in compiles}

    def calls_like(self, call: Call, identity: Callable[[Any], int]) -> Iterator[Call]:
        """The earlier compiles of the same function, under the same transform."""
        if call.name not in self._names or call.variant not in ("", "grad"):
            return
        for reference, context, (info, signature, avals, *_), _ in self._calls:
            if (function := reference()) is None or _place(info.fun_sourceinfo) != call.defined_at:
                continue
            if transforms_of(function) != call.wrappers:
                continue
            static, dynamic = _signature(info, signature)
            static |= bound_values(function)
            traces = (key[2] for key in self._traces if key[0]() is function)
            paths = next((x[1].arg_names for x in traces if tuple(x[0].vals) == tuple(avals)), ())
            for shardings in self._shardings(call, avals, context):
                yield call._replace(
                    identity=identity(function),
                    arguments=dict(_arrays(paths, avals, dict(enumerate(shardings)))) | static,
                    structure=dynamic,
                    settings=_settings(context),
                    is_warm=True,
                )

    def _shardings(self, call: Call, avals: Sequence[Any], context: Any) -> Iterator[Sequence[Any]]:
        """One for each lowering. A function that was only traced, as inside another, has none."""
        for reference, own_context, (shardings, *_), _ in self._lowerings:
            jaxpr = reference()
            if jaxpr is None or _place(jaxpr.debug_info.func_src_info) != call.defined_at:
                continue
            is_transformed = bool(avals) and not any(jaxpr.debug_info.arg_names or ())
            if (
                is_transformed == bool(call.variant)
                and tuple(jaxpr.in_avals) == tuple(avals)
                and _settings(own_context) == _settings(context)
            ):
                yield shardings


def _locals_of(function: str) -> Mapping[str, Any]:
    return next(frame.f_locals for frame in stack() if frame.f_code.co_name == function)


def _jax_folder() -> str:
    return f"{Path(str(sys.modules['jax'].__file__)).parent}{os.sep}"


def _file(origin: str) -> str:
    return origin.rpartition(" at ")[2].rpartition(":")[0]


def _place(origin: str) -> str:
    """`train.py:3`, from `loss at /home/me/train.py:3`."""
    return f"{Path(file_label(_file(origin))).name}:{origin.rpartition(':')[2]}"


def _settings(context: Sequence[object] | None = None) -> dict[str, str]:
    """The config flags that are part of JAX's keys: those of now, or those of a key."""
    import jax

    from hlo_lab.backends.xla.worker.pjrt import probe

    try:
        names = probe("trace_context_names", "jax._src.config")()
    except ImportError:
        return {} if context else {name: str(getattr(jax.config, name)) for name in _USUAL_FLAGS}
    values = context or probe("trace_context", "jax._src.config")()
    # An import, as of Pallas, may have added flags at the end since the key was made.
    pairs = zip(names, values, strict=False)
    return {name: str(value) for name, value in pairs if name != "axis_env_state"}


def _is_jax_own(function: Any) -> bool:
    """What JAX put under `jit` itself is not what its module exports under that name."""
    if not inspect.isfunction(function) or not str(function.__module__).startswith("jax."):
        return False
    if "<locals>" in function.__qualname__:  # A wrapper of the user's function, as pmap makes.
        return False
    return getattr(sys.modules.get(function.__module__), function.__name__, None) is not function


def _positional(info: Any, total: int) -> tuple[list[str], list[int]]:
    """The names of so many positional arguments, and the places of those that are static."""
    parameters = info.fun_signature.parameters.values() if info.fun_signature else ()
    names = [x.name for x in parameters if x.kind <= x.POSITIONAL_OR_KEYWORD][:total]
    rest = next((x.name for x in parameters if x.kind is x.VAR_POSITIONAL), "args")
    names += [f"{rest}[{n}]" for n in range(total - len(names))]
    return names, sorted({n % total for n in info.static_argnums if -total <= n < total})


def _signature(info: Any, signature: Any) -> tuple[dict[str, Argument], dict[str, str]]:
    """The static arguments in a key, and the others' pytrees. In both, keywords come last."""
    values, trees = signature.static_args, signature.dynamic_arg_treedefs
    keywords = len(signature.static_arg_names) + len(signature.dynamic_arg_names)
    names, places = _positional(info, len(values) + len(trees) - keywords)
    static = [*(names[n] for n in places), *signature.static_arg_names]
    dynamic = [*(x for n, x in enumerate(names) if n not in places), *signature.dynamic_arg_names]
    return (
        {name: Argument(static=repr(x)) for name, x in zip(static, values, strict=True)},
        dict(zip(dynamic, map(str, trees), strict=True)),
    )


def _parameters(function: Any) -> dict[str, object]:
    """The plain parameters of a primitive that is called outside `jit`, such as a shape."""
    if not hasattr(function, "_apply_primitive"):
        return {}
    found = inspect.getclosurevars(function).nonlocals["params"]
    return {key: x for key, x in found.items() if isinstance(x, int | str | tuple)}


def _arrays(
    paths: Sequence[str] | None, avals: Sequence[Any], shardings: Mapping[int, object]
) -> Iterator[tuple[str, Argument]]:
    names = paths if paths and len(paths) == len(avals) else [""] * len(avals)
    for number, value in enumerate(avals):
        sharding = str(shardings.get(number, ""))
        dtype = str(getattr(value, "dtype", value))
        yield (
            names[number] or f"argument {number}",
            Argument(
                tuple(getattr(value, "shape", ())),
                f"weak {dtype}" if getattr(value, "weak_type", False) else dtype,
                "" if sharding == "UnspecifiedValue" else sharding,
            ),
        )
