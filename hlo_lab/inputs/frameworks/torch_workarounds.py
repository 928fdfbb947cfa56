"""Calls that torch_xla would abort on, or treat otherwise than the CPU does."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils import _pytree as pytree

from hlo_lab.inputs.frameworks.torch_dynamic import is_dynamic
from hlo_lab.inputs.frameworks.torch_graphs import native

_TAKE_INDICES = {"embedding", "index_select", "index_add", "index_copy", "index_fill"}
_UNCHECKED = re.compile(
    r"(adaptive_)?(max|avg)_pool\dd.*|pixel_(un)?shuffle|einsum|glu|roll|arange"
)
"""torch_xla leaves the arguments of these to XLA, which aborts, hangs or accepts a mistake."""
_ON_HOST = {"tril_indices", "triu_indices", "logspace"}


def call(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Calls a torch function, in a way that gives the same result."""
    name = getattr(function, "__name__", "").partition(".")[0]
    if name.removesuffix("_") in _TAKE_INDICES:
        args, kwargs = pytree.tree_map_only(torch.Tensor, _own_op, (args, kwargs))
    if _UNCHECKED.fullmatch(name) and (empty := _rehearsed(function, args, kwargs)) is not None:
        return empty
    if name in ("linalg_inv", "inverse") and len(args) == 1 and not kwargs:
        # The usual form reads a status, to raise an error if the matrix is singular.
        return torch.linalg.inv_ex(*args).inverse
    if name == "fill_diagonal_" and len(args) == args[0].ndim == 2 and not kwargs:
        args[0].diagonal().fill_(args[1])
        return args[0]
    if name == "as_strided" and args and args[0]._is_view():
        raise NotImplementedError("torch_xla ignores a view's own strides. Use a clone() of it.")
    if name == "_pack_padded_sequence":
        # torch_xla's packs the wrong rows. So the CPU packs their numbers.
        padded, *rest = args
        numbers = torch.arange(padded.shape[:2].numel(), device="cpu").view(padded.shape[:2])
        rows, sizes = function(numbers, *rest)
        return padded.flatten(0, 1)[rows.to(padded.device)], sizes
    is_for_host = kwargs.get("generator") or name in _ON_HOST
    if is_for_host and not pytree.tree_any(torch.is_tensor, (args, kwargs)):
        # Only the CPU can make these, or draw from a generator. The numbers become an input.
        return function(*args, **{**kwargs, "device": "cpu"})
    return function(*args, **kwargs)


def _rehearsed(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Has torch check a call on tensors without data. Gives the result if it is empty."""
    tensors = list(filter(torch.is_tensor, pytree.tree_leaves((args, kwargs))))
    if function is torch.arange:
        if not tensors:
            function(*args, **{**kwargs, "device": "meta"})
        return None
    if "out" in kwargs or any(map(is_dynamic, tensors)):
        return None
    args, kwargs = pytree.tree_map_only(
        torch.Tensor, lambda x: torch.empty(x.shape, device="meta"), (args, kwargs)
    )
    result = function(*args, **kwargs)
    if pytree.tree_any(torch.numel, result):
        return None
    return pytree.tree_map(
        lambda x: tensors[0].new_empty(x.shape, dtype=None if x.is_floating_point() else x.dtype),
        result,
    )


def keep_on_device(optimizer: Any) -> None:
    """Has an optimiser work with tensors alone, so that the module holds for its later steps."""
    for group in optimizer.param_groups:
        if group.get("fused"):
            group["fused"] = False  # There is no such kernel for XLA.
        # The form that reads no count of steps divides by the learning rate.
        is_adam = isinstance(optimizer, torch.optim.Adam | torch.optim.AdamW)
        if is_adam and (torch.is_tensor(group["lr"]) or group["lr"]):
            group.update(capturable=True, foreach=False)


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
