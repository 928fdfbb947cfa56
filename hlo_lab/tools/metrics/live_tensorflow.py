"""What TensorFlow traces, compiles and runs in the user's own process.

XLA compiles a traced graph once for each set of input shapes and of values that it needs as
constants. So a call that may bring a new set is checked: XLA numbers each module that it compiles.
"""

import contextlib
import functools
import inspect
import itertools
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hlo_lab.backends.xla.calls import Argument, Call, caller, is_own_work, stack
from hlo_lab.ir.frames import Source
from hlo_lab.ir.wording import file_and_line, listing
from hlo_lab.tools.metrics.diagnosis import GRAPHS
from hlo_lab.tools.metrics.hooks import wrap
from hlo_lab.tools.metrics.recompiles import HOW_TO_DUMP
from hlo_lab.tools.metrics.samples import Emit, Sample

_FUNCTIONS = "tensorflow.python.eager.polymorphic_function"
_UNSEEN = "UnseenShapes"
_MOST_CONSTANT_ELEMENTS = 64
_MOST_IDLE_CHECKS = 100
"""After so many new values that did not compile, as a step's number gives, values are ignored."""


@dataclass
class _Graph:
    """What is known of one concrete function."""

    call: Call
    """With the arguments that it was traced for."""
    is_new: bool
    """Whether it was traced during the recording."""
    places: dict[str, int]
    """Of each argument among its flat inputs."""
    earlier: list[Call] = field(default_factory=list)
    keys: set[object] = field(default_factory=set)
    first_values: dict[str, str] = field(default_factory=dict)
    constants: set[str] | None = None
    """The small arguments whose values XLA needs, once that is known."""
    idle_checks: int = 0

    def inputs(self, tensors: Sequence[Any]) -> tuple[dict[str, Argument], dict[str, str]]:
        """The real shape of each input, and the value of those that XLA may take as constants."""
        arguments, values = dict(self.call.arguments or {}), {}
        for path, place in self.places.items() if self.call.uses_xla else ():
            tensor = tensors[place]
            if not hasattr(tensor, "_numpy") or tensor.dtype.name in ("resource", "variant"):
                continue
            arguments[path] = Argument(tuple(tensor.shape), tensor.dtype.name)
            is_small = tensor.shape.num_elements() <= _MOST_CONSTANT_ELEMENTS
            matters = self.constants is None or path in self.constants
            # To read any other tensor would be to wait for an accelerator.
            is_at_hand = tensor.dtype.is_integer or (
                not tensor.shape.rank and "CPU" in tensor.device
            )
            if is_small and is_at_hand and matters:
                values[path] = str(tensor.numpy().tolist())
        return arguments, values

    def learn(
        self, concrete: Any, tensors: Sequence[Any], values: dict[str, str], has_compiled: bool
    ) -> None:
        """Finds the constants when they first matter, since TensorFlow has to lower the graph."""
        if not self.keys:
            self.first_values = values
        if self.constants is not None or values == self.first_values:
            return
        if not has_compiled:
            self.idle_checks += 1
            self.constants = set() if self.idle_checks > _MOST_IDLE_CHECKS else None
            return
        from hlo_lab.inputs.frameworks.tensorflow_compiler import lower

        # If only a part of the graph is for XLA, it may be any of those that changed.
        self.constants = {x for x in values if values[x] != self.first_values.get(x)}
        with contextlib.suppress(Exception):
            kept = lower(concrete, tensors, self.call.name).parameters
            self.constants = {path for path, place in self.places.items() if place not in kept}


class Listener:
    """Turns TensorFlow's traces and calls into samples, once it is attached."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._graphs: weakref.WeakKeyDictionary[Any, _Graph | None] = weakref.WeakKeyDictionary()
        self._identities: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._numbers = itertools.count(1)
        self._tracing = set[int]()
        self._tf: Any = None

    def attach(self, undo: ExitStack) -> None:
        """Listens until `undo` closes."""
        self._tf = sys.modules["tensorflow"]
        tracing = sys.modules.get(f"{_FUNCTIONS}.tracing_compilation")
        if hasattr(tracing, "_create_concrete_function"):
            wrap(tracing, "_create_concrete_function", self._trace, undo)
        if functions := sys.modules.get(f"{_FUNCTIONS}.concrete_function"):
            wrap(functions.ConcreteFunction, "_call_flat", self._call, undo)

    def _trace(self, trace: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        thread = threading.get_ident()
        if thread in self._tracing:
            return trace(*args, **kwargs)
        self._tracing.add(thread)
        started = time.perf_counter()
        try:
            concrete = trace(*args, **kwargs)
        finally:
            self._tracing.discard(thread)
        seconds = time.perf_counter() - started
        # An error here, as from a user's own `__repr__`, would end the user's call.
        with contextlib.suppress(Exception):
            if (graph := self._graph(concrete, is_new=True)) and not is_own_work():
                self._emit(Sample("TraceTime", seconds))
                cache = args[-1].function_cache
                unseen = [x for x in (cache.values() if cache else ()) if x not in self._graphs]
                graph.earlier = [
                    graph.call._replace(arguments=dict(_arguments(x)[0]), is_warm=True)
                    for x in unseen
                ]
        return concrete

    def _call(self, call: Callable[..., Any], concrete: Any, *args: Any, **kwargs: Any) -> Any:
        if not self._tf.executing_eagerly() or is_own_work():
            return call(concrete, *args, **kwargs)
        called = None
        with contextlib.suppress(Exception):
            if graph := self._graph(concrete, is_new=False):
                called = self._calling(
                    graph, concrete, args[0] if args else kwargs["tensor_inputs"]
                )
        started = time.perf_counter()
        result = call(concrete, *args, **kwargs)
        seconds = time.perf_counter() - started
        if called:
            with contextlib.suppress(Exception):
                called(seconds)
        return result

    def _graph(self, concrete: Any, *, is_new: bool) -> _Graph | None:
        """None for TensorFlow's own functions, as those of a dataset's `map` are."""
        if concrete not in self._graphs:
            call, (arguments, places) = self._function(concrete), _arguments(concrete)
            self._graphs[concrete] = call and _Graph(
                call._replace(arguments=arguments, uses_xla=bool(_compiled_parts(concrete))),
                is_new,
                places,
            )
        return self._graphs[concrete]

    def _function(self, concrete: Any) -> Call | None:
        frames = (x for x in stack() if x.f_globals.get("__name__", "").startswith(_FUNCTIONS))
        owners = (frame.f_locals.get("self") for frame in frames)
        function = next((x for x in owners if hasattr(x, "_python_function")), None)
        call = Call(concrete.graph.name, framework="TensorFlow")
        if function is None:  # The user holds the concrete function.
            return call._replace(
                identity=self._identities.setdefault(concrete, next(self._numbers))
            )
        python, is_method = _unwrapped(function._python_function)
        code = getattr(python, "__code__", None)
        file = code.co_filename if code else ""
        is_restored = call.name == "restored_function_body"
        if file.startswith(f"{Path(self._tf.__file__).parent}{os.sep}") and not is_restored:
            return None
        return call._replace(
            defined_at=file_and_line(Source(file, code.co_firstlineno)) if code else "",
            identity=self._identities.setdefault(function, next(self._numbers)),
            is_method=is_method or is_restored or "keras" in Path(file).parts,
        )

    def _calling(
        self, graph: _Graph, concrete: Any, tensors: Sequence[Any]
    ) -> Callable[[float], None]:
        """Looks at a call before it is made, and returns what records it once it has a time."""
        from hlo_lab.inputs.frameworks.tensorflow_compiler import count_modules

        arguments, values = graph.inputs(tensors)
        key, is_first = (*arguments.values(), *values.items()), not graph.keys
        if key in graph.keys:
            return lambda seconds: self._emit(Sample("ExecuteTime", seconds))
        is_traced = graph.is_new and is_first
        before = count_modules() if graph.call.uses_xla and not is_traced else None

        def called(seconds: float) -> None:
            has_compiled = graph.call.uses_xla and (is_traced or count_modules() != before)
            graph.learn(concrete, tensors, values, has_compiled)
            graph.keys.add(key)
            call = graph.call._replace(caller=caller(), is_warm=not (has_compiled or is_traced))
            if is_first:
                self._first_called(graph, concrete, call)

            def settle() -> Sample:
                known = values.keys() & (graph.constants or ())
                final = call._replace(
                    arguments=arguments | {x: Argument(static=values[x]) for x in known}
                )
                return Sample("CompileTime" if has_compiled else "", seconds, call=final)

            if has_compiled or not graph.is_new:
                self._emit(Sample("", settle=settle))
            # A compile takes nearly all of its call's time, and the run cannot be timed apart.
            self._emit(Sample("ExecuteTime", 0.0 if has_compiled else seconds))

        return called

    def _first_called(self, graph: _Graph, concrete: Any, call: Call) -> None:
        is_static = all(None not in x.shape for x in (graph.call.arguments or {}).values())
        if hidden := _hidden_shapes(concrete, is_static):
            self._emit(Sample(f"{_UNSEEN}[{listing(hidden)}]"))
        if graph.is_new:
            for earlier in graph.earlier:
                self._emit(Sample("", call=earlier))
            self._emit(Sample(GRAPHS, call=None if call.uses_xla else call))


def hint(samples: Sequence[Sample]) -> str:
    """Words for the compiles that a recording cannot see, if there may be any."""
    names = dict.fromkeys(
        x.name[len(_UNSEEN) + 1 : -1] for x in samples if x.name.startswith(_UNSEEN)
    )
    if not names:
        return ""
    return (
        f"XLA compiles {listing(list(names))} again for each new shape that its graph gives it, "
        f"which Python cannot see. To count those, run with {HOW_TO_DUMP}."
    )


def _unwrapped(function: Any) -> tuple[Any, bool]:
    """The Python function under decorators and partials, and whether it is a method."""
    is_method = False
    for _ in range(20):
        is_method |= inspect.ismethod(function)
        if isinstance(function, functools.partial):
            function = function.func
        elif inner := getattr(function, "__func__", None) or getattr(function, "__wrapped__", None):
            function = inner
        elif not inspect.isfunction(function) and inspect.isfunction(type(function).__call__):
            function, is_method = type(function).__call__, True
        else:
            break
    return function, is_method


def _arguments(concrete: Any) -> tuple[dict[str, Argument], dict[str, int]]:
    """What a graph was traced for, by path, and the place of each tensor among its inputs."""
    arguments, places = {}, {}
    flat = list(concrete.function_type.flat_inputs)
    for name, parameter in concrete.function_type.parameters.items():
        for path, kind in _leaves(name, parameter.type_constraint):
            if not (hasattr(kind, "shape") and hasattr(kind, "dtype")):
                arguments[path] = Argument(static=repr(getattr(kind, "value", kind)))
                continue
            shape = (None,) if kind.shape.rank is None else tuple(kind.shape.as_list())
            arguments[path] = Argument(shape, kind.dtype.name)
            if (place := next((n for n, x in enumerate(flat) if x is kind), None)) is not None:
                places[path], flat[place] = place, None
    return arguments, places


def _leaves(path: str, kind: Any) -> Iterator[tuple[str, Any]]:
    """The parts of one of TensorFlow's trace types."""
    kind = getattr(kind, "named_attributes", getattr(kind, "components_tuple", kind))
    if hasattr(kind, "attribute_names"):
        parts = zip(
            [f".{x}" for x in kind.attribute_names], kind.attributes.components, strict=True
        )
    elif hasattr(kind, "mapping"):
        parts = zip([f"[{key!r}]" for key in kind.mapping], kind.mapping.values(), strict=True)
    elif hasattr(kind, "components"):
        parts = zip([f"[{n}]" for n in range(len(kind.components))], kind.components, strict=True)
    else:
        yield path, kind
        return
    for step, part in parts:
        yield from _leaves(path + step, part)


def _compiled_parts(concrete: Any) -> list[Any]:
    """The function, or those that it calls, if they have `jit_compile=True`."""
    parts = [concrete._inference_function, *concrete.graph._functions.values()]
    flags = (part.cached_definition.attr.get("_XlaMustCompile") for part in parts)
    return [part for part, flag in zip(parts, flags, strict=True) if flag and flag.b]


def _hidden_shapes(concrete: Any, is_static: bool) -> list[str]:
    """The compiled functions whose shapes are decided inside the graph, as by an iterator."""
    names = [
        part.graph.name
        for part in (_compiled_parts(concrete) if is_static else ())
        if part is not concrete._inference_function
        and not all(x.shape.is_fully_defined() for x in part.function_type.flat_inputs)
    ]
    return list(dict.fromkeys(names))
