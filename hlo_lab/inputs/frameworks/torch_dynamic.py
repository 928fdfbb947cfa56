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
_SET_SIZE_LIKE = xla_op_registry.register(
    "set_size_like", lambda array, like: array.set_dimension_size(like.get_dimension_size(0), 0)
)
_ELEMENTWISE = {
    *("add", "sub", "mul", "div", "truediv", "pow", "maximum", "minimum", "and", "or", "xor"),
    *("eq", "ne", "lt", "le", "gt", "ge"),
}


def is_dynamic(value: object) -> bool:
    """Whether this is a tensor with a dimension whose size is known only when it runs."""
    return isinstance(value, torch.Tensor) and bool(_dynamic_axes(value))


def _dynamic_axes(tensor: Any) -> list[int]:
    return [axis for axis, size in enumerate(tensor.shape) if isinstance(size, torch.SymInt)]


def lowered(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The result of a call to a torch function, or NotImplemented if torch_xla is to make it."""
    name = getattr(function, "__name__", "")
    if _is_elementwise_pair(name, args):
        whole = function(*(_Resize.apply(_AT_BOUND, x) for x in args), **kwargs)
        return _Resize.apply(_SET_SIZE_LIKE, whole, args[0])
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
    return _Resize.apply(_SET_SIZE, rows[order], size)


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


def _is_elementwise_pair(name: str, args: Sequence[Any]) -> bool:
    """torch_xla refuses these when both tensors are dynamic, as in `x[mask] - y[mask]`."""
    return (
        name.strip("_") in _ELEMENTWISE
        and (name.startswith("__") or not name.endswith("_"))
        and len(args) == 2
        and all(is_dynamic(x) and _dynamic_axes(x) == [0] for x in args)
        and args[0].ndim == args[1].ndim
        and str(args[0].shape[0]) == str(args[1].shape[0])
    )


def _at_bound(array: Any) -> Any:
    bound = array.shape().sizes[0]
    return array.set_dimension_size(array.scalar(array.builder(), bound, dtype="s32"), 0)


_AT_BOUND = xla_op_registry.register("at_bound", _at_bound)


class _Resize(torch.autograd.Function):  # type: ignore[misc]
    """Calls one of the ops above, whose results would otherwise silently have no gradient."""

    @staticmethod
    def forward(_: Any, op: Any, *args: Any) -> Any:
        return op(*args)

    @staticmethod
    def backward(*_: Any) -> Any:
        raise NotImplementedError("torch_xla has no gradient for a tensor of a dynamic size")
