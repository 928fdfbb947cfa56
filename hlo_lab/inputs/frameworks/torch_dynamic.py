"""Ops whose result's size depends on the data, as bounded-dynamic HLO.

torch_xla has these only if XLA_EXPERIMENTAL named them when it first looked, which cannot be set
for one trace. Otherwise it runs them on the CPU. These lower as its own do: a stable sort brings
the chosen elements to the front, and `set-dimension-size` drops the rest.
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch_xla.core import xla_op_registry

_SET_SIZE = xla_op_registry.register(
    "set_dimension_size", lambda array, size: array.set_dimension_size(size, 0)
)


def is_dynamic(value: object) -> bool:
    """Whether this is a tensor with a dimension whose size is known only when it runs."""
    return isinstance(value, torch.Tensor) and any(isinstance(x, torch.SymInt) for x in value.shape)


def lowered(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The result of a call to the torch function of this name, or NotImplemented for any other."""
    if not args or is_dynamic(args[0]) or "out" in kwargs:
        return NotImplemented
    native = os.environ.get("XLA_EXPERIMENTAL", "").split(":")
    if name == "masked_select" and name not in native:
        array, mask = torch.broadcast_tensors(*args, *kwargs.values())
        return _select(array, mask)
    if name in ("nonzero", "argwhere", "where") and len(args) == 1 and "nonzero" not in native:
        if args[0].ndim and kwargs.keys() <= {"as_tuple"}:
            return _nonzero(args[0], as_tuple=name == "where" or kwargs.get("as_tuple", False))
    elif name == "__getitem__" and _is_mask_of(args[1], args[0]):
        return _select(*args)
    elif name == "__setitem__" and _is_mask_of(args[1], args[0]):
        array, mask, value = args
        if getattr(value, "ndim", 0) <= array.ndim - mask.ndim:
            mask = mask.reshape(*mask.shape, *[1] * (array.ndim - mask.ndim))
            array.copy_(torch.where(mask, torch.as_tensor(value).to(array), array))
            return None
    return NotImplemented


def _is_mask_of(index: object, array: Any) -> bool:
    return (
        isinstance(index, torch.Tensor)
        and index.dtype == torch.bool
        and index.ndim > 0
        and index.shape == array.shape[: index.ndim]
    )


def _order(mask: Any) -> tuple[Any, Any]:
    """The flat indices with the chosen ones first, and how many those are."""
    chosen = mask.reshape(-1).to(torch.int32)
    return torch.sort(chosen, descending=True, stable=True).indices, chosen.sum(dtype=torch.int32)


def _select(array: Any, mask: Any) -> Any:
    if mask.dtype != torch.bool:
        raise TypeError(f"masked_select: expected a mask of torch.bool, but got {mask.dtype}")
    order, size = _order(mask)
    rows = array.reshape(mask.numel(), *array.shape[mask.ndim :])
    return _Shorten.apply(rows[order], size)


def _nonzero(array: Any, *, as_tuple: bool) -> Any:
    rest, size = _order(array != 0)
    indices: list[Any] = []
    for extent in reversed(array.shape[1:]):
        indices.insert(0, rest % extent)
        rest = torch.div(rest, extent, rounding_mode="trunc")
    indices.insert(0, rest)
    if as_tuple:
        return tuple(_SET_SIZE(index, size) for index in indices)
    return _SET_SIZE(torch.stack(indices, dim=1), size)


class _Shorten(torch.autograd.Function):  # type: ignore[misc]
    """Keeps the first `size` rows. The gradient of the others is zero."""

    @staticmethod
    def forward(context: Any, rows: Any, size: Any) -> Any:
        context.size, context.shape = size, rows.shape
        return _SET_SIZE(rows, size)

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        size, bound = context.size, context.shape[0]
        whole = _WHOLE(gradient, bound=bound)
        kept = torch.arange(bound, device=size.device) < size
        return torch.where(kept.reshape(-1, *[1] * (whole.ndim - 1)), whole, 0), None


def _whole(array: Any, bound: int) -> Any:
    return array.set_dimension_size(type(array).scalar(array.builder(), bound, dtype="s32"), 0)


_WHOLE = xla_op_registry.register("remove_dynamic_dimension", _whole)
