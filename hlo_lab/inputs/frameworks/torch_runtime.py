"""Imports torch_xla, and sets it up for a trace in a way that leaves nothing behind."""

import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from hlo_lab.ir.errors import HloLabError

# On a TPU host, the import asks the metadata server for the TPU's type unless it is told one.
_ON_CPU = {"PJRT_DEVICE": "CPU", "TPU_SKIP_MDS_QUERY": "1", "TPU_ACCELERATOR_TYPE": "v2-8"}
_MOST_DRAWS = 100_000


def import_torch_xla() -> Any:
    """torch_xla's native module. If the user has chosen no device, it starts on the CPU."""
    if sys.modules.get("torch_xla"):
        return sys.modules["torch_xla"]._XLAC
    import torch._dynamo
    import torch._functorch.config

    # The import changes these too, and the user did not ask for it.
    settings = [
        (torch.nn, "GRU"),
        (torch.nn.utils, "clip_grad_norm_"),
        (torch._dynamo.config, "automatic_dynamic_shapes"),
        (torch._dynamo.config, "specialize_float"),
        (torch._functorch.config, "view_replay_for_aliased_outputs"),
    ]
    values, handlers = [getattr(*setting) for setting in settings], logging.root.handlers[:]
    before = dict(os.environ)
    if "PJRT_DEVICE" not in before:
        os.environ.update({**_ON_CPU, **before})
    try:
        import torch_xla

        torch_xla.device()  # The runtime reads the environment now.
    except (ImportError, OSError, RuntimeError) as error:
        release = ".".join(torch.__version__.split(".")[:2])
        raise HloLabError(
            f"PyTorch makes HLO through torch_xla, which cannot be started: {error}. "
            f"Install the release that matches your torch: pip install 'torch-xla=={release}.*'"
        ) from None
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
        logging.root.handlers[:] = handlers
        for (owner, name), value in zip(settings, values, strict=True):
            setattr(owner, name, value)
    return torch_xla._XLAC


@contextmanager
def patched(owner: object, name: str, replacement: Callable[..., Any]) -> Iterator[None]:
    """Replaces a function for the length of a block, for calls from this thread only."""
    original, thread = getattr(owner, name), threading.get_ident()

    def either(*args: Any, **kwargs: Any) -> Any:
        return (replacement if threading.get_ident() == thread else original)(*args, **kwargs)

    is_inherited = name not in vars(owner)
    setattr(owner, name, either)
    try:
        yield
    finally:
        if is_inherited:
            delattr(owner, name)
        else:
            setattr(owner, name, original)


@contextmanager
def tracing(on_sync: Callable[..., None]) -> Iterator[None]:
    """Has torch_xla record one graph, with its metadata, and call `on_sync` in place of running."""
    native = import_torch_xla()
    import torch
    from torch.distributions import Distribution
    from torch.nn.modules import transformer
    from torch_xla.core import xla_model

    settings = (
        (native._get_ir_debug, native._set_ir_debug, True),
        (native._get_use_eager_mode, native._set_use_eager_mode, False),
        # Python's numbers become constants. As parameters, equal ones would be merged.
        (native._get_xla_handle_special_scalars, native._set_xla_handle_special_scalars, True),
        (
            native._get_xla_all_numbers_special_scalars,
            native._set_xla_all_numbers_special_scalars,
            True,
        ),
        # A distribution would check its arguments by reading them.
        (lambda: Distribution._validate_args, Distribution.set_default_validate_args, False),
        # The fast path of attention is for other devices, and finds that out by reading tensors.
        (torch.backends.mha.get_fastpath_enabled, torch.backends.mha.set_fastpath_enabled, False),
    )
    with ExitStack() as stack:
        # torch_xla cannot make a view in inference mode, which is otherwise like `no_grad`.
        has_gradients = torch.is_grad_enabled()
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.set_grad_enabled(has_gradients))
        stack.enter_context(
            patched(torch._C, "_InferenceMode", lambda on: torch.set_grad_enabled(not on))
        )
        stack.enter_context(_same_seed(native))
        stack.enter_context(torch.random.fork_rng(devices=[]))
        for get, put, value in settings:
            stack.callback(put, get())
            put(value)
        for name in ("_xla_step_marker", "_xla_sync_multi", "_xla_sync_live_tensors"):
            stack.enter_context(patched(native, name, on_sync))
        stack.enter_context(patched(xla_model, "_run_step_closures", xla_model._get_device_context))
        stack.enter_context(patched(xla_model, "add_step_closure", lambda *_, **__: None))
        stack.enter_context(patched(xla_model.ms, "save_metrics", lambda *_, **__: None))
        # A transformer would read its mask, only to pass on a hint that it is causal.
        stack.enter_context(
            patched(transformer, "_detect_is_causal_mask", lambda _, hint=None, *__: bool(hint))
        )
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        # Scopes and Python's frames belong to a thread, so the backward pass has to be on this one.
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        yield


@contextmanager
def _same_seed(native: Any) -> Iterator[None]:
    """Gives a block the random numbers that come next, and then gives them to the user again.

    torch_xla has a seed for the step, and a running one that each random op advances. Only the
    first can be set, so the second is reached by making as many ops, which never run.
    """
    import torch

    device = native._xla_get_default_device()
    running = native._xla_get_rng_seed("")
    base = int(native._get_base_seed_as_tensor(device).cpu()) % 2**64
    native._xla_set_rng_seed(running, "")
    try:
        yield
    finally:
        native._xla_set_rng_seed(base, "")
        for _ in range(_MOST_DRAWS):
            if native._xla_get_rng_seed("") == running:
                break
            torch.empty(1, device=device).uniform_()
