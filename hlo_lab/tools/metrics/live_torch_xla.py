"""What PyTorch/XLA compiles, runs and hands to the CPU in the user's own process.

It has counters, but no listeners. So they are read around each call that cuts a graph, and a thread
notes the user's line when any other call compiles, as an op that falls back to the CPU does.
"""

import contextlib
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from hlo_lab.backends.xla.calls import caller, is_own_work, stack
from hlo_lab.ir.frames import Source
from hlo_lab.tools.metrics.diagnosis import EXECUTIONS, SCALAR_READ
from hlo_lab.tools.metrics.graphs import Run, Trigger, nodes_in
from hlo_lab.tools.metrics.hooks import entry_points, surround, wrap
from hlo_lab.tools.metrics.samples import Emit, Sample

_COMPILES = ("CompileTime", "EagerOpCompileTime")
_METRICS = (*_COMPILES, *EXECUTIONS, "TransferToDeviceTime", "TransferFromDeviceTime")
_COUNTERS = ("aten::", "CachedCompile", "UncachedCompile")
_SYNCS: dict[str, Trigger] = {
    "_clear_pending_ops_before_compile": "sync before torch_xla.compile",
    "extract_compiled_graph": "dynamo",
    "extract_graph_helper": "dynamo",
    "next": "loader's sync",
}
"""PyTorch/XLA's own functions that sync."""
_READS = ("item", "cpu", "to", "tolist", "__bool__", "__float__", "__int__")
_TICK_SECONDS = 0.003
_FREE_SECONDS, _SHARE_OF_COMPILING, _SHARE_OF_ALL = 1.0, 0.1, 0.01
"""Graphs are printed before it is known whether they compile, within this much time."""
_PRINTING_PER_WALK, _LONGEST_WALK = 300, 0.02
"""A sync's graphs can only be printed one tensor at a time. Walking them tells what that costs."""


@dataclass
class _Step:
    """What has happened since the last sync."""

    forward: list[str] = field(default_factory=list)
    """The graph of each loss, or "" for one that was not printed."""
    moved: set[object] = field(default_factory=set)
    """The shapes that went to the device."""
    moved_before: set[object] = field(default_factory=set)


class Listener:
    """Turns PyTorch/XLA's counters into samples, once it is attached."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._native: Any = None
        self._lock = threading.RLock()
        self._seen = Counter[str]()
        self._totals: dict[str, float] = {}
        self._inside = set[int]()
        """The threads that are in a call that is listened to."""
        self._unannounced: list[Source | None] = []
        self._fallbacks: dict[str, Source | None] = {}
        self._is_own = False
        self._steps: defaultdict[int, _Step] = defaultdict(_Step)
        """By thread."""
        self._start, self._printing, self._compiling = time.perf_counter(), 0.0, 0.0

    def attach(self, undo: ExitStack) -> None:
        """Listens until `undo` closes."""
        native, torch = getattr(sys.modules["torch_xla"], "_XLAC", None), sys.modules.get("torch")
        if native is None or torch is None:
            return
        self._native = native
        self._wait()
        self._news()
        undo.callback(self._detach)
        _hide_from_dynamo(torch)
        surround(native, "_xla_step_marker", self._sync, undo)
        surround(native, "_xla_sync_multi", partial(self._cut, "sync", str), undo)
        surround(native, "_xla_warm_up_cache", partial(self._cut, "dynamo", self._dynamos), undo)
        for name in _READS:
            wrap(torch.Tensor, name, partial(self._read, name), undo)
        wrap(torch.Tensor, "backward", self._backward, undo)
        for name in ("_clear_xla_counters", "_clear_xla_metrics"):
            wrap(native, name, self._clear, undo)
        stopped = threading.Event()
        watched = threading.get_ident()
        watcher = threading.Thread(target=self._watch, args=(watched, stopped), daemon=True)
        watcher.start()
        undo.callback(_stop, watcher, stopped)

    def poll(self) -> None:
        """Emits what has happened outside the calls that are listened to."""
        with self._lock:
            if self._native is None:
                return
            news, sources, self._unannounced = self._news(), self._unannounced, []
            is_own, self._is_own = self._is_own, False
            if is_own and not sources:
                return
            for sample in news:
                if sample.name == "CompileTime":
                    source = sources.pop(0) if sources else None
                    is_fallback = source is not None and source in self._fallbacks.values()
                    trigger: Trigger = "fallback" if is_fallback else "tensor read"
                    run = Run(trigger, source, True, worker=str(threading.get_ident()))
                    # With no line, it cannot be told from the compiles of other code.
                    sample = sample._replace(run=run._replace(is_copy=source is None))
                self._emit(sample._replace(source=self._fallbacks.get(sample.name)))

    def _detach(self) -> None:
        self._wait()
        self.poll()
        self._native = None

    def _wait(self) -> None:
        """An execution counts when it ends. Waiting would start a runtime that has not started."""
        with contextlib.suppress(Exception):
            if self._native._xla_runtime_is_initialized():
                self._native._xla_wait_device_ops([])

    def _news(self) -> list[Sample]:
        return [*self._new_samples(), *self._new_counts()]

    def _new_samples(self) -> Iterator[Sample]:
        for name in _METRICS:
            number, total, latest = self._native._xla_metric_data(name) or (0, 0.0, ())
            added, spent = number - self._seen[name], total - self._totals.get(name, 0)
            self._seen[name], self._totals[name] = number, total
            # It keeps only its latest samples, in nanoseconds.
            kept = [value for _, value in latest[-added:]] if added > 0 else []
            lost = added - len(kept)
            values = [(spent - sum(kept)) / lost] * lost + kept if lost > 0 else kept
            yield from (Sample(name, value / 1e9) for value in values)

    def _new_counts(self) -> Iterator[Sample]:
        for name, value in self._counters().items():
            added, self._seen[name] = value - self._seen[name], value
            if added > 0:
                yield Sample(name, times=added)

    def _counters(self) -> dict[str, int]:
        names = (x for x in self._native._xla_counter_names() if x.startswith(_COUNTERS))
        return {name: self._native._xla_counter_value(name) or 0 for name in names}

    def _clear(self, clear: Callable[[], None]) -> None:
        with self._lock:
            self.poll()
            clear()
            self._seen.clear()
            self._news()

    @contextlib.contextmanager
    def _sync(self) -> Iterator[None]:
        callers = {x.f_code.co_name for x in stack() if "torch_xla" in x.f_code.co_filename}
        trigger: Trigger = next((x for name, x in _SYNCS.items() if name in callers), "sync")
        is_step = trigger in ("sync", "loader's sync")
        step = self._steps[threading.get_ident()]
        forward, step.forward = step.forward, []
        step.moved_before, step.moved = step.moved_before | step.moved, set()
        with self._cut(trigger, self._pending_graphs, "".join(forward) if forward else None):
            yield
        if is_step and not is_own_work():
            self._emit(Sample("", seconds=time.perf_counter()))

    def _backward(self, backward: Any, loss: Any, *args: Any, **kwargs: Any) -> Any:
        """A training step has too many outputs to print, so its forward pass stands for it."""
        if type(loss).__name__ == "Tensor" and loss.is_xla:
            step = self._steps[threading.get_ident()]
            is_urgent = not step.moved <= step.moved_before
            step.forward.append(self._printed(partial(self._graph_of, [loss]), is_urgent=is_urgent))
        return backward(loss, *args, **kwargs)

    def _read(self, name: str, read: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
        is_plain = type(tensor).__name__ in ("Tensor", "Parameter")
        target = _target(args, kwargs) if is_plain and name == "to" else "cpu"
        if target == "xla":
            self._steps[threading.get_ident()].moved.add(tensor.shape)
        if not (is_plain and tensor.is_xla and target == "cpu"):
            return read(tensor, *args, **kwargs)
        with self._cut("tensor read", partial(self._graph_of, [tensor])):
            return read(tensor, *args, **kwargs)

    @contextlib.contextmanager
    def _cut(
        self, trigger: Trigger, graph: Callable[[], str], forward: str | None = None
    ) -> Iterator[None]:
        """Goes around a call that may compile or run a graph, and emits what it did."""
        thread = threading.get_ident()
        if thread in self._inside:
            yield
            return
        self.poll()
        is_own = is_own_work()
        text = self._printed(graph) if forward is None and not is_own else forward or ""
        self._inside.add(thread)
        try:
            yield
        finally:
            self._inside.discard(thread)
            if is_own:
                self._wait()
            with self._lock:
                news = self._news() if self._native else []
            if not is_own:
                self._report(
                    news,
                    Run(trigger, caller(), False, worker=str(thread), is_partial=bool(forward)),
                    text,
                )

    def _report(self, news: list[Sample], run: Run, text: str) -> None:
        compiles = [sample for sample in news if sample.name == "CompileTime"]
        self._compiling += sum(sample.value or 0 for sample in compiles)
        for sample in news:
            self._emit(sample)
        if compiles or any(sample.name == "CachedCompile" for sample in news):
            started = time.perf_counter()
            self._emit(
                Sample("", run=run._replace(is_compile=bool(compiles), nodes=nodes_in(text)))
            )
            self._printing += time.perf_counter() - started
        # The counters are shared, so the others are of replicas in other threads.
        for _ in compiles[1:]:
            self._emit(Sample("", run=run._replace(is_compile=True, is_copy=True)))

    def _spare_seconds(self) -> float:
        allowed = _SHARE_OF_ALL * (time.perf_counter() - self._start)
        return _FREE_SECONDS + _SHARE_OF_COMPILING * self._compiling + allowed - self._printing

    def _printed(self, graph: Callable[[], str], *, is_urgent: bool = False) -> str:
        started, text = time.perf_counter(), ""
        if is_urgent or self._spare_seconds() > 0:
            with contextlib.suppress(Exception):
                text = graph()
        self._printing += time.perf_counter() - started
        return text

    def _pending_graphs(self) -> str:
        started = time.thread_time()
        self._native._xla_tensors_report(2**31 - 1, "")
        walk = time.thread_time() - started
        is_cheap = walk < min(_LONGEST_WALK, self._spare_seconds() / _PRINTING_PER_WALK)
        return str(self._native._xla_tensors_report(0, "")) if is_cheap else ""

    def _dynamos(self) -> str:
        frame = next(x for x in stack() if x.f_code.co_name == "extract_graph_helper")
        return self._graph_of(frame.f_locals["args_and_out_tensor_only"])

    def _graph_of(self, tensors: list[Any]) -> str:
        """Printing a tensor that is still on the host would put it into the user's graph."""
        describe = self._native._get_xla_tensor_debug_info
        pending = [x for x in tensors if x.is_xla and "IR: None" not in describe(x)]
        return str(self._native._get_xla_tensors_text(pending)) if pending else ""

    def _watch(self, thread: int, stopped: threading.Event) -> None:
        """A compile is counted as it starts, and timed as it ends. In between, its caller waits."""
        native, started = self._native, self._native._xla_counter_value("UncachedCompile")
        counters = self._counters()
        while not stopped.wait(_TICK_SECONDS):
            now = native._xla_counter_value("UncachedCompile")
            if now == started:
                continue
            started = now
            with self._lock:
                if self._native is None:
                    return
                frame = sys._current_frames().get(thread)
                source, is_own = (caller(frame), is_own_work(frame)) if frame else (None, False)
                del frame
                before, counters = counters, self._counters()
                ended = sum((native._xla_metric_data(name) or [0])[0] for name in _COMPILES)
                missed = counters.get("UncachedCompile", 0) - self._seen["UncachedCompile"]
                is_compiling = missed > ended - sum(self._seen[name] for name in _COMPILES)
                if thread in self._inside or not is_compiling or native._get_use_eager_mode():
                    continue
                self._is_own |= is_own
                if not is_own:
                    self._unannounced.append(source)
                    for name in counters.keys() - {SCALAR_READ}:
                        if "::" in name and counters[name] > max(
                            before.get(name, 0), self._seen[name]
                        ):
                            self._fallbacks.setdefault(name, source)


def _stop(watcher: threading.Thread, stopped: threading.Event) -> None:
    stopped.set()
    if watcher is not threading.current_thread():  # A dropped recorder is collected on any thread.
        watcher.join(1)


def _target(args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    """The kind of device that `Tensor.to` is given, if any."""
    target = args[0] if args else kwargs.get("device")
    return target.partition(":")[0] if isinstance(target, str) else str(getattr(target, "type", ""))


def _hide_from_dynamo(torch: Any) -> None:
    """Dynamo compiles each Python frame that it meets."""
    with contextlib.suppress(AttributeError, TypeError):
        frames = torch._C._dynamo.eval_frame
        skip = frames._FrameAction.SKIP
        for code in entry_points():
            frames.set_code_exec_strategy(code, frames._FrameExecStrategy(skip, skip))
