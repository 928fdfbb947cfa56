"""Ops whose result's size depends on the data, as bounded-dynamic HLO.

torch_xla has these only if XLA_EXPERIMENTAL named them when it first looked, which cannot be set
for one trace. Otherwise it runs them on the CPU. These lower as its own do: a stable sort brings
the chosen elements to the front, and `set-dimension-size` drops the rest.

Many of its ops then refuse such a tensor, and some silently use the bound for the size. So an op
that treats each row alone is applied at the bound, and only those known to be right are left to it.
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch_xla.core import xla_op_registry

_SET_SIZE = xla_op_registry.register(
    "set_dimension_size", lambda array, size: array.set_dimension_size(size, 0)
)
_ROWS = "_hlo_lab_rows"
"""The attribute in which a dynamic tensor keeps all its rows, in a static shape, and its size."""
_TRUSTED = {
    *("sum", "mean", "var", "std", "prod", "max", "min", "amax", "amin", "argmax", "argmin"),
    *("any", "all", "count_nonzero", "logsumexp", "norm", "cumsum", "softmax", "topk", "tril"),
    *("matmul", "mm", "linear", "batch_norm", "embedding", "index_select", "index_add", "getitem"),
    *("t", "flip", "cat", "stack", "repeat", "squeeze", "unsqueeze", "expand", "ones_like"),
    *("zeros_like", "size", "numel", "dim", "len", "is_floating_point"),
}
_OPERATORS = {"truediv", "rtruediv", "rdiv", "rsub", "rpow", "and", "or", "xor", "invert", "mod"}
_COPIES = {
    *("to", "type_as", "float", "double", "half", "bfloat16", "long", "int", "bool"),
    *("clone", "detach", "contiguous"),
}
_ALONG_AXIS = {
    *("softmax", "log_softmax", "normalize", "gather", "sort", "argsort", "cumsum", "squeeze"),
    *("sum", "mean", "prod", "max", "min", "amax", "amin", "argmax", "argmin", "any", "all"),
}
"""Ops that treat each row alone, if they are given a `dim` other than 0."""
_LOSSES = {
    *("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss", "cross_entropy", "nll_loss"),
    *("binary_cross_entropy", "binary_cross_entropy_with_logits"),
}


def is_dynamic(value: object) -> bool:
    """Whether this is a tensor with a dimension whose size is known only when it runs."""
    return isinstance(value, torch.Tensor) and bool(_dynamic_axes(value))


def lowered(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The result of a call to a torch function, or NotImplemented if torch_xla is to make it."""
    name = getattr(function, "__name__", "").partition(".")[0]
    if name == "index" and len(args) == 2 and isinstance(args[1], list) and len(args[1]) == 1:
        # How an exported program spells `x[mask]`.
        name, function, args = "__getitem__", torch.Tensor.__getitem__, (args[0], args[1][0])
    if {"nonzero", "masked_select"} & set(os.environ.get("XLA_EXPERIMENTAL", "").split(":")):
        return NotImplemented  # The user is looking at torch_xla's own, right or wrong.
    if dynamic := list(filter(is_dynamic, pytree.tree_leaves((args, kwargs)))):
        return _of_dynamic(name, function, args, kwargs, dynamic)
    if not args or "out" in kwargs:
        return NotImplemented
    if name == "masked_select":
        return _select(*torch.broadcast_tensors(*args, *kwargs.values()))
    if name in ("nonzero", "argwhere", "where") and len(args) == 1:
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


def _dynamic_axes(tensor: Any) -> list[int]:
    return [axis for axis, size in enumerate(tensor.shape) if isinstance(size, torch.SymInt)]


def _of_dynamic(
    name: str, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], dynamic: list[Any]
) -> Any:
    """A call with these dynamic tensors among its arguments."""
    plain, first = name.strip("_"), dynamic[0]
    is_pointwise = plain in _COPIES or _is_pointwise(plain)
    is_in_place = name.endswith("_") and not name.endswith("__")
    if is_in_place:
        vars(args[0]).pop(_ROWS, None)
    elif all(hasattr(x, _ROWS) for x in dynamic):
        if plain in _LOSSES and kwargs.get("weight") is None and "reduction" in kwargs:
            return _loss(plain, function, args, kwargs, first)
        if plain in ("sum", "mean") and len(args) == 1 and not kwargs and first.requires_grad:
            return _total(first, is_mean=plain == "mean")
        ranks = {x.ndim for x in pytree.tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)}
        is_aligned = all(x.ndim == max(ranks) for x in dynamic) and (plain != "where" or args[1:])
        if (is_pointwise and is_aligned) or _keeps_rows(plain, args, kwargs, dynamic):
            return _by_rows(function, args, kwargs, first)
        if args and first is args[0] and (moved := _rearranged(plain, args, kwargs)) is not None:
            return moved
    if is_pointwise or (plain in _TRUSTED and not (plain == "getitem" and first is args[0])):
        return NotImplemented
    raise NotImplementedError(
        f"torch_xla has no correct {name} of a tensor whose size depends on the data. "
        "Keep the whole tensor, and mask it with torch.where."
    )


def _is_pointwise(name: str) -> bool:
    op: Any = getattr(torch.ops.aten, name, None)
    overloads = [getattr(op, x) for x in op.overloads()] if hasattr(op, "overloads") else []
    is_tagged = any(torch.Tag.pointwise in overload.tags for overload in overloads)
    return name in _OPERATORS or (is_tagged and name not in ("max", "min"))


def _keeps_rows(
    name: str, args: Sequence[Any], kwargs: Mapping[str, Any], dynamic: list[Any]
) -> bool:
    """Whether each row of the result comes from that row of the dynamic tensors alone."""
    if not args or dynamic[0] is not args[0]:
        is_index = len(args) == 2 and dynamic[0] is args[1] and args[1].dtype != torch.bool
        return name == "getitem" and is_index
    rank = args[0].ndim
    if name in _ALONG_AXIS or name == "unsqueeze":
        axis = kwargs.get("dim", args[1] if len(args) > 1 else None)
        return isinstance(axis, int) and axis % (rank + (name == "unsqueeze")) != 0
    if name == "getitem" and isinstance(args[1], tuple) and args[1]:
        head, *rest = args[1]
        is_whole = head is Ellipsis and len(rest) < rank
        is_whole = is_whole or (isinstance(head, slice) and head == slice(None))
        return is_whole and all(isinstance(x, int | slice | None) for x in rest)
    if name in ("linear", "matmul", "mm"):
        return len(dynamic) == 1 and rank > 1 and args[1].ndim <= 2
    return len(dynamic) == 1 and (
        name == "embedding" or (name == "layer_norm" and len(args[1]) < rank)
    )


def _rearranged(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """A dynamic tensor flattened, selected from again or sorted. None for any other op."""
    (rows, size), rest = getattr(args[0], _ROWS), args[1:]
    is_flat = name in ("view", "reshape") and pytree.tree_leaves(rest) == [-1]
    if is_flat or (name == "flatten" and not rest and not kwargs):
        return _shortened(rows.reshape(-1), size * rows.shape[1:].numel())
    if name in ("getitem", "masked_select") and rest and hasattr(rest[0], _ROWS):
        mask = getattr(rest[0], _ROWS)[0]
        if _is_mask_of(mask, rows) and (name == "getitem" or mask.ndim == rows.ndim):
            return _select(rows, mask & _is_real(mask, size))
    if name in ("sort", "argsort") and rows.ndim == 1:
        descending = kwargs.get("descending", rest[1] if len(rest) > 1 else False)
        values, indices = torch.sort(rows, descending=descending, stable=True)
        order, _ = _order(indices < size)
        both = [_shortened(x[order], size) for x in (values, indices)]
        return torch.return_types.sort(both) if name == "sort" else both[1]
    return None


def _is_real(rows: Any, size: Any) -> Any:
    """A mask of the first `size` rows."""
    return (torch.arange(len(rows), device=rows.device) < size).reshape(-1, *[1] * (rows.ndim - 1))


def _shortened(rows: Any, size: Any) -> Any:
    """A dynamic tensor with the first `size` rows."""
    result = _Resize.apply(rows, size)
    setattr(result, _ROWS, (rows, size))
    return result


def _by_rows(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], like: Any) -> Any:
    args, kwargs = pytree.tree_map(
        lambda x: getattr(x, _ROWS)[0] if is_dynamic(x) else x, (args, kwargs)
    )
    size = getattr(like, _ROWS)[1]
    return pytree.tree_map(lambda rows: _shortened(rows, size), function(*args, **kwargs))


def _total(array: Any, *, is_mean: bool) -> Any:
    """A sum or a mean with a mask, which has a gradient."""
    rows, size = getattr(array, _ROWS)
    total = torch.where(_is_real(rows, size), rows, 0).sum()
    return total / (size * rows.shape[1:].numel()) if is_mean else total


def _loss(
    name: str, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], like: Any
) -> Any:
    reduction = kwargs["reduction"]
    losses = _by_rows(function, args, {**kwargs, "reduction": "none"}, like)
    if reduction == "none":
        return losses
    has_classes = name in ("cross_entropy", "nll_loss") and not args[1].is_floating_point()
    if reduction == "mean" and has_classes:
        return _total(losses, is_mean=False) / (args[1] != kwargs["ignore_index"]).sum()
    return _total(losses, is_mean=reduction == "mean")


def _is_mask_of(index: object, array: Any) -> bool:
    return (
        isinstance(index, torch.Tensor)
        and index.dtype == torch.bool
        and index.ndim > 0
        and index.shape == array.shape[: index.ndim]
    )


def _order(mask: Any) -> tuple[Any, Any]:
    """The flat indices with the chosen ones first, and how many those are.

    The rest repeat the first, so that an op on all rows makes no NaN that the program would not.
    """
    chosen = mask.reshape(-1).to(torch.int32)
    flags, order = torch.sort(chosen, descending=True, stable=True)
    return torch.where(flags > 0, order, order[:1]), chosen.sum(dtype=torch.int32)


def _select(array: Any, mask: Any) -> Any:
    if mask.dtype != torch.bool:
        raise TypeError(f"masked_select: expected a mask of torch.bool, but got {mask.dtype}")
    order, size = _order(mask)
    rows = array.reshape(mask.numel(), *array.shape[mask.ndim :])
    return _shortened(rows[order], size)


def _nonzero(array: Any, *, as_tuple: bool) -> Any:
    rest, size = _order(array != 0)
    indices: list[Any] = []
    for extent in reversed(array.shape[1:]):
        indices.insert(0, rest % extent)
        rest = torch.div(rest, extent, rounding_mode="trunc")
    indices.insert(0, rest)
    if as_tuple:
        return tuple(_shortened(index, size) for index in indices)
    return _shortened(torch.stack(indices, dim=1), size)


class _Resize(torch.autograd.Function):  # type: ignore[misc]
    """Sets the size. The result would otherwise silently have no gradient."""

    @staticmethod
    def forward(_: Any, rows: Any, size: Any) -> Any:
        return _SET_SIZE(rows, size)

    @staticmethod
    def backward(*_: Any) -> Any:
        raise NotImplementedError("torch_xla has no gradient for a tensor of a dynamic size")
