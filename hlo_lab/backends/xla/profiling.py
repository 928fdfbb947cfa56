"""Profiles the user's own process.

JAX, torch_xla and TensorFlow each have their own copy of XLA, and so their own profiler.
"""

import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.wording import count

JAX, TORCH_XLA, TENSORFLOW = "JAX", "PyTorch/XLA", "TensorFlow"

_session = threading.Lock()
_Stop = Callable[[], bytes]
"""Stops a profiler, and gives its serialised XSpace."""


@dataclass
class Capture:
    """What the profilers recorded of a block."""

    xspaces: dict[str, bytes] = field(default_factory=dict)
    """By the framework's name."""
    notes: list[str] = field(default_factory=list)
    """On work that is missing from them, or is not the block's own."""


class _Profiler(NamedTuple):
    """One framework's profiler."""

    name: str
    package: str
    wait: Callable[[], None]
    """Waits for the work that is under way. It opens no device."""
    start: Callable[[], _Stop]


@contextmanager
def profiling(capture: Capture) -> Iterator[None]:
    """Profiles each framework that is imported, and fills `capture` however the block ends."""
    with only_session():
        profilers = _wanted()
        waiting = _pending_tensors()
        failures: list[str] = []

        def keep(name: str, stop: _Stop) -> None:
            try:
                capture.xspaces[name] = stop()
            except Exception as error:  # Each framework has errors of its own.
                failures.append(f"{name}'s profiler recorded nothing: {_said(error)}")
                capture.notes.append(failures[-1])

        with ExitStack() as running:
            try:
                for profiler in profilers:
                    profiler.wait()
                for profiler in profilers:
                    running.callback(keep, profiler.name, profiler.start())
            except Exception as error:
                running.close()
                capture.xspaces.clear()
                capture.notes.clear()
                raise HloLabError(
                    f"{profiler.name}'s profiler cannot start: {_said(error)}."
                ) from None
            yield
            # Not after an error or an interrupt: the work may be endless.
            for profiler in profilers:
                profiler.wait()
        capture.notes += _notes_on_block(profilers, waiting)
        if failures and not capture.xspaces:
            raise HloLabError(" ".join(failures))


@contextmanager
def only_session() -> Iterator[None]:
    """Holds the one profiler of this process."""
    if not _session.acquire(blocking=False):
        raise HloLabError(
            "hl.profile() is recording already, and a process has only one profiler. "
            "To mark a part of the outer block, use jax.profiler.TraceAnnotation, "
            "torch_xla.debug.profiler.Trace or tf.profiler.experimental.Trace."
        )
    try:
        yield
    finally:
        _session.release()


def _wanted() -> list[_Profiler]:
    """Those of the frameworks that are imported, and JAX's if none is."""
    return [x for x in _PROFILERS if sys.modules.get(x.package)] or [_PROFILERS[0]]


def _said(error: Exception) -> str:
    return str(error).strip().rstrip(".") or type(error).__name__


def _notes_on_block(profilers: list[_Profiler], waiting: int) -> Iterator[str]:
    for profiler in _PROFILERS:
        if profiler not in profilers and sys.modules.get(profiler.package):
            yield (
                f"{profiler.package} was first imported inside the block, so nothing that it ran "
                "is in the profile. Import it before."
            )
    if waiting:
        yield (
            f"PyTorch/XLA had not yet computed {count(waiting, 'lazy tensor')} when the block "
            "began, so the profile may have work from before it. Call torch_xla.sync() first."
        )
    if left := _pending_tensors():
        yield (
            f"PyTorch/XLA had not yet computed {count(left, 'lazy tensor')} when the block ended, "
            "so that work is not in the profile. End the block with torch_xla.sync()."
        )


def _wait_for_jax() -> None:
    from hlo_lab.backends.xla.worker import pjrt

    # A device's tracer registers itself when its backend opens, so that is done first. But
    # TensorFlow imports jax for itself, and jax would take a device that another is to use.
    is_alone = not any(sys.modules.get(name) for name in ("torch_xla", "tensorflow"))
    if is_alone or pjrt.initialised_platforms():
        pjrt.await_dispatched()


def _start_jax() -> _Stop:
    from hlo_lab.backends.xla.worker import pjrt

    session = pjrt.start_profiler()
    return lambda: bytes(session.stop())


def _wait_for_torch_xla() -> None:
    native = sys.modules["torch_xla"]._XLAC
    if native._xla_runtime_is_initialized():
        native._xla_wait_device_ops([])


def _pending_tensors() -> int:
    """How many of torch_xla's tensors await a sync. Ours would cut the user's graph elsewhere."""
    native = getattr(sys.modules.get("torch_xla"), "_XLAC", None)
    if not (native and native._xla_runtime_is_initialized()):
        return 0
    return sum(native._check_device_tensor_need_materialization(""))


def _start_torch_xla() -> _Stop:
    native = sys.modules["torch_xla"]._XLAC
    state = getattr(sys.modules.get("torch_xla.debug.profiler"), "_profile_state", None)
    if getattr(state, "profile_session", None):
        raise RuntimeError("torch_xla.debug.profiler is recording already")
    session, had_frames = native.profiler.TslProfilerSessionWrapper(), native._get_ir_debug()
    native._set_ir_debug(True)  # A graph that is compiled in the block then has its Python lines.

    def stop() -> bytes:
        native._set_ir_debug(had_frames)
        return bytes(session.stop())

    return stop


def _wait_for_tensorflow() -> None:
    tf = sys.modules["tensorflow"]
    context = sys.modules["tensorflow.python.eager.context"].context_safe()
    if context and context._initialized and tf.executing_eagerly():
        tf.test.experimental.sync_devices()


def _start_tensorflow() -> _Stop:
    profiler = sys.modules["tensorflow"].profiler.experimental
    folder = tempfile.TemporaryDirectory(prefix="hlo-lab-")
    try:
        profiler.start(folder.name)
    except BaseException:
        folder.cleanup()
        raise

    def stop() -> bytes:
        with folder:  # It gives its XSpace only as a file.
            profiler.stop()
            return next(Path(folder.name).rglob("*.xplane.pb")).read_bytes()

    return stop


_PROFILERS = (
    _Profiler(JAX, "jax", _wait_for_jax, _start_jax),
    _Profiler(TORCH_XLA, "torch_xla", _wait_for_torch_xla, _start_torch_xla),
    _Profiler(TENSORFLOW, "tensorflow", _wait_for_tensorflow, _start_tensorflow),
)
"""A GPU is traced by the first to start, and TensorFlow is often there only to load data."""
