"""Calls that torch_xla would abort on, or treat otherwise than the CPU does."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils import _pytree as pytree

from hlo_lab.inputs.frameworks.torch_graphs import native

_TAKE_INDICES = {"embedding", "index_select", "index_add", "index_copy", "index_fill"}


def call(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Calls a torch function, in a way that gives the same result."""
    name = getattr(function, "__name__", "").partition(".")[0]
    if name.removesuffix("_") in _TAKE_INDICES:
        args, kwargs = pytree.tree_map_only(torch.Tensor, _own_op, (args, kwargs))
    if name in ("linalg_inv", "inverse") and len(args) == 1 and not kwargs:
        # The usual form reads a status, to raise an error if the matrix is singular.
        return torch.linalg.inv_ex(*args).inverse
    if kwargs.get("generator") and not pytree.tree_any(torch.is_tensor, (args, kwargs)):
        # Only the CPU can draw from a generator. The numbers become an input.
        return function(*args, **{**kwargs, "device": "cpu"})
    return function(*args, **kwargs)


def _own_op(tensor: Any) -> Any:
    """torch_xla 2.9 aborts on indices that come straight from an op with several results."""
    is_index = tensor.dtype in (torch.int32, torch.int64) and tensor.is_xla
    if is_index and "num_outputs=" in native._get_xla_tensor_debug_info(tensor):
        return tensor + 0
    return tensor


@contextmanager
def cpu_autocast() -> Iterator[None]:
    """Carries over `torch.autocast("cpu")`, which would do nothing to tensors on the XLA device."""
    if torch.is_autocast_enabled("cpu") and not torch.is_autocast_enabled("xla"):
        with torch.autocast("xla", torch.get_autocast_dtype("cpu")):
            yield
    else:
        yield
