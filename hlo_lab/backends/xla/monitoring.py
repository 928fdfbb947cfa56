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
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from hlo_lab.ir.frames import file_label

_STAGES = {
    "/jax/core/compile/jaxpr_trace_duration": "TraceTime",
    "/jax/core/compile/jaxpr_to_mlir_module_duration": "LoweringTime",
    "/jax/core/compile/backend_compile_duration": "CompileTime",
}
_MEMORY = {"bytes_in_use": "InUse", "peak_bytes_in_use": "Peak", "bytes_limit": "Limit"}
_WRAPPED = re.compile(r"(?:jit|pmap)\((.*)\)", re.DOTALL)


class Argument(NamedTuple):
    """What JAX's cache of compiles sees of one argument."""

    shape: tuple[object, ...] = ()
    dtype: str = ""
    sharding: str = ""
    static: str = ""
    """The repr of a static argument."""


class Call(NamedTuple):
    """A call that made JAX trace or compile a function."""

    name: str
    defined_at: str = ""
    is_eager: bool = False
    """Whether it is one of JAX's own ops, called outside `jit`."""
    identity: int = 0
    """Differs between two function objects."""
    arguments: dict[str, Argument] | None = None
    caller: str = ""

    @property
    def key(self) -> tuple[str, str]:
        """What tells its function from others of the same name."""
        return self.name, "JAX" if self.is_eager else self.defined_at


class Event(NamedTuple):
    """One of JAX's monitoring events."""

    name: str
    seconds: float | None = None
    call: Call | None = None
    """For a compile."""


def subscribe(callback: Callable[[Event], None]) -> Callable[[], None]:
    """Calls back on each of JAX's events. Returns the function that unsubscribes."""
    from jax import monitoring

    traces = _Traces()

    def on_event(event: str, **_: object) -> None:
        callback(Event(_named(event)))

    def on_duration(event: str, duration_secs: float, **details: object) -> None:
        if event not in _STAGES:
            callback(Event(_named(event), duration_secs))
            return
        stage, name = _STAGES[event], str(details.get("fun_name", "?"))
        if stage == "TraceTime":
            call = traces.traced(name)
        else:
            name = _WRAPPED.sub(r"\1", name)
            call = traces.compiled(name) if stage == "CompileTime" else traces.latest(name)
        event_name = f"Eager{stage}" if call.is_eager else stage
        callback(Event(event_name, duration_secs, call if stage == "CompileTime" else None))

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
    """Pairs each compile with the function that was last traced under its name and line."""

    def __init__(self) -> None:
        self._by_name: dict[str, Call] = {}
        self._by_line: dict[str, Call] = {}
        self._identities: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._numbers = itertools.count(1)

    def latest(self, name: str) -> Call:
        return self._by_name.get(name, Call(name))

    def traced(self, name: str) -> Call:
        call = Call(name)
        # An error here, as from a user's own `__repr__`, would end the user's call.
        with contextlib.suppress(Exception):
            known = _locals_of("_trace_for_jit")
            function = known["fun"]
            call = Call(name, is_eager=_is_jax_own(function))
            with contextlib.suppress(TypeError):
                number = self._identities.setdefault(function, next(self._numbers))
                call = call._replace(identity=number)
            with contextlib.suppress(Exception):
                call = call._replace(arguments=dict(_statics(known)))
            self._by_line[known["dbg"].func_src_info] = call
        self._by_name[name] = call
        return call

    def compiled(self, name: str) -> Call:
        call = self.latest(name)._replace(arguments=None)
        with contextlib.suppress(Exception):
            known = _locals_of("from_hlo")
            origin = known["all_args_info"].debug_info.func_src_info
            file, _, line = origin.rpartition(" at ")[2].rpartition(":")
            # It was traced before the recording began.
            unseen = Call(name, is_eager=file.startswith(_jax_folder()))
            call = self._by_line.get(origin, unseen)
            arguments = dict(_arrays(known)) | (call.arguments or {})
            call = call._replace(name=name, defined_at=_place(file, line), arguments=arguments)
        return call._replace(caller=_caller())


def _frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame


def _locals_of(function: str) -> Mapping[str, Any]:
    return next(frame.f_locals for frame in _frames() if frame.f_code.co_name == function)


def _jax_folder() -> str:
    return f"{Path(str(sys.modules['jax'].__file__)).parent}{os.sep}"


def _caller() -> str:
    """The innermost line that is not in a library, or else not in JAX."""
    ours = (_jax_folder(), __file__, contextlib.__file__)
    frames = [frame for frame in _frames() if not frame.f_code.co_filename.startswith(ours)]
    own = (frame for frame in frames if "-packages" not in frame.f_code.co_filename)
    frame = next(own, frames[0] if frames else None)
    return _place(frame.f_code.co_filename, frame.f_lineno) if frame else ""


def _place(file: str, line: object) -> str:
    return f"{Path(file_label(file)).name}:{line}"


def _is_jax_own(function: Any) -> bool:
    """What JAX put under `jit` itself is not what its module exports under that name."""
    if not inspect.isfunction(function) or not str(function.__module__).startswith("jax."):
        return False
    if "<locals>" in function.__qualname__:  # A wrapper of the user's function, as pmap makes.
        return False
    return getattr(sys.modules.get(function.__module__), function.__name__, None) is not function


def _statics(known: Mapping[str, Any]) -> Iterator[tuple[str, Argument]]:
    info, args = known["ji"], known["args"]
    names = list(info.fun_signature.parameters) if info.fun_signature else []
    places = [n % len(args) for n in info.static_argnums if -len(args) <= n < len(args)]
    values = {names[n] if n < len(names) else f"args[{n}]": args[n] for n in places}
    values |= {key: x for key, x in known["kwargs"].items() if key in info.static_argnames}
    if hasattr(known["fun"], "_apply_primitive"):
        settings = inspect.getclosurevars(known["fun"]).nonlocals["params"]
        values |= {key: x for key, x in settings.items() if isinstance(x, int | str | tuple)}
    for name, value in values.items():
        yield name, Argument(static=repr(value))


def _arrays(known: Mapping[str, Any]) -> Iterator[tuple[str, Argument]]:
    info = known["all_args_info"]
    shardings = dict(zip(sorted(known["kept_var_idx"]), known["in_shardings"], strict=False))
    names = info.debug_info.arg_names or ()
    for number, value in enumerate(info.in_avals):
        sharding = str(shardings.get(number, ""))
        dtype = str(getattr(value, "dtype", value))
        yield (
            names[number] if len(names) == len(info.in_avals) and names[number] else f"#{number}",
            Argument(
                tuple(getattr(value, "shape", ())),
                f"weak {dtype}" if getattr(value, "weak_type", False) else dtype,
                "" if sharding == "UnspecifiedValue" else sharding,
            ),
        )
