"""Ops that torch_xla runs on the CPU or gets wrong, written with ops that it lowers correctly.

For the length of a trace each takes the place of its op's autograd kernel. So it is also found
inside other ops, and its gradient comes from its parts.
"""

import functools
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch._decomp import decomposition_table

aten = torch.ops.aten
_Form = Callable[..., Any]
"""Takes an op's arguments. It gives NotImplemented for those that torch_xla can be left with."""


def _addmm(bias: Any, a: Any, b: Any, *, beta: Any = 1, alpha: Any = 1) -> Any:
    if beta == alpha == 1:
        return NotImplemented
    return alpha * (a @ b) + (beta * bias if beta else 0)


def _adaptive_avg_pool(x: Any, sizes: list[int]) -> Any:
    if not any(old % new for old, new in zip(x.shape[-len(sizes) :], sizes, strict=True)):
        return NotImplemented
    for axis, new in enumerate(sizes, -len(sizes)):
        old = x.shape[axis]
        spans = [(i * old // new, math.ceil((i + 1) * old / new)) for i in range(new)]
        x = torch.stack([x.narrow(axis, a, b - a).mean(axis) for a, b in spans], axis)
    return x


def _embedding_bag(
    weight: Any,
    indices: Any,
    offsets: Any,
    by_frequency: bool = False,
    mode: int = 0,
    _sparse: bool = False,
    scales: Any = None,
    has_last_offset: bool = False,
    padding: int = -1,
) -> Any:
    if by_frequency or mode > 1 or padding >= 0:
        return NotImplemented
    places = torch.arange(len(indices), device=indices.device)
    bags = (places[:, None] >= offsets).sum(1) - 1
    rows = weight[indices] if scales is None else weight[indices] * scales[:, None]
    sums = rows.new_zeros(len(offsets), rows.shape[1]).index_add(0, bags, rows)
    counts = bags.new_zeros(len(offsets)).index_add(0, bags, torch.ones_like(bags))
    result = sums / counts.clamp(min=1)[:, None] if mode else sums
    return result[: len(offsets) - has_last_offset], bags, counts, counts


def _complex(real: Any, imaginary: Any) -> Any:
    dtype = real.dtype.to_complex()
    return real.to(dtype) + imaginary.to(dtype) * 1j


def _avg_pool(op: Any) -> _Form:
    def form(*args: Any) -> Any:
        has_divisor = len(args) == 7 and args[6] and not args[5]
        return op(*args[:5], True, args[6]) if has_divisor else NotImplemented

    return form


def _cumulative(op: Any) -> _Form:
    def form(x: Any, dim: int, dtype: Any = None) -> Any:
        is_narrow = x.dtype in (torch.bool, torch.uint8, torch.int8, torch.int16)
        return op(x.long(), dim) if is_narrow and dtype is None else NotImplemented

    return form


def _elu_backward(*args: Any) -> Any:
    """torch_xla always takes the last argument for the result, though it may be the input."""
    return NotImplemented if args[4] else decomposition_table[aten.elu_backward.default](*args)


def _nll_loss(x: Any, target: Any, *rest: Any) -> Any:
    """torch_xla crashes on a sample without a batch."""
    if x.ndim != 1:
        return NotImplemented
    loss, weight = aten.nll_loss_forward(x[None], target.reshape(1), *rest)
    return loss.reshape(()), weight


def _diagonal(x: Any, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Any:
    if x.ndim <= 2 or (dim1 % x.ndim, dim2 % x.ndim) != (0, 1):
        return NotImplemented
    return x.movedim((dim1, dim2), (-2, -1)).diagonal(offset, -2, -1)


def _extremum(op: Any) -> _Form:
    def form(x: Any, dim: Any = (), keepdim: bool = False) -> Any:
        return NotImplemented if dim or not x.ndim else op(x, list(range(x.ndim)), keepdim)

    return form


def _norm(x: Any, order: Any = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
    if order not in (0, math.inf, -math.inf):
        return NotImplemented
    x, dim = x.to(dtype or x.dtype).abs(), dim or list(range(x.ndim))
    if order == 0:
        return x.sign().sum(dim, keepdim)
    return (torch.amax if order > 0 else torch.amin)(x, dim, keepdim)


def _svd(x: Any, *rest: Any, **options: Any) -> Any:
    """torch_xla loses track of the batch dimensions of the singular values."""
    if x.ndim <= 2 or not len(x):
        return NotImplemented
    parts = zip(*(aten._linalg_svd(matrix, *rest, **options) for matrix in x), strict=True)
    return tuple(map(torch.stack, parts))


def _unfold(x: Any, dim: int, size: int, step: int) -> Any:
    """Below autograd a view would go by strides, which a lazy tensor does not have."""
    span = (x.shape[dim] - size) // step * step + 1
    return torch.stack([aten.slice_copy(x, dim, at, at + span, step) for at in range(size)], -1)


def _upsample(op: Any) -> _Form:
    """torch_xla takes the ratio of the sizes for the scale."""

    def form(x: Any, sizes: list[int], *rest: Any) -> Any:
        scales = [scale for scale in rest if isinstance(scale, float)]
        is_exact = all(
            old * scale == new for old, scale, new in zip(x.shape[2:], scales, sizes, strict=False)
        )
        return NotImplemented if is_exact else decomposition_table[op](x, sizes, *rest)

    return form


def _for_gradient(op: Any) -> _Form:
    """Only the backward op is missing."""

    def form(x: Any, *rest: Any) -> Any:
        has_gradient = x.requires_grad and torch.is_grad_enabled()
        return decomposition_table[op](x, *rest) if has_gradient else NotImplemented

    return form


_UPSAMPLES = (aten.upsample_nearest2d.default, aten.upsample_bilinear2d.default)
_TORCHS_OWN = """
    _weight_norm_interface vdot addmv aminmax nansum huber_loss multi_margin_loss renorm heaviside
    multilabel_margin_loss_forward logaddexp logaddexp2 sinc isposinf linalg_cross channel_shuffle
    grid_sampler_2d upsample_nearest1d upsample_nearest3d upsample_linear1d
    _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d special_entr
    special_xlog1py im2col col2im glu_backward logit_backward unfold_backward upsample_bicubic2d
"""
_ON_CPU: dict[Any, _Form] = {
    **{
        op: decomposition_table[op]
        for op in (getattr(aten, name).default for name in _TORCHS_OWN.split())
        if op in decomposition_table
    },
    **{op: _for_gradient(op) for op in _UPSAMPLES},
    aten.addmm.default: _addmm,
    aten._adaptive_avg_pool2d.default: _adaptive_avg_pool,
    aten._adaptive_avg_pool3d.default: _adaptive_avg_pool,
    aten._embedding_bag.default: _embedding_bag,
    aten._embedding_bag_forward_only.default: _embedding_bag,
    aten.unfold_copy.default: _unfold,
    aten.complex.default: _complex,
    aten.polar.default: lambda r, angle: _complex(r * angle.cos(), r * angle.sin()),
    aten.exp2.default: lambda x: 2.0**x,
    aten.isin.Tensor_Tensor: lambda x, among, invert=False, **_: (
        (x[..., None] == among.flatten()).any(-1) != invert
    ),
}
_WRONG: dict[Any, _Form] = {
    **{op: _avg_pool(op) for op in (aten.avg_pool2d.default, aten.avg_pool3d.default)},
    **{op: _extremum(op) for op in (aten.amax.default, aten.amin.default)},
    **{op: _upsample(op) for op in _UPSAMPLES},
    **{op: _cumulative(op) for op in (aten.cumsum.default, aten.cumprod.default)},
    aten.elu_backward.default: _elu_backward,
    aten.nll_loss_forward.default: _nll_loss,
    aten.diagonal.default: _diagonal,
    aten.linalg_vector_norm.default: _norm,
    aten.norm.ScalarOpt_dim: _norm,
    aten._linalg_svd.default: _svd,
}


@contextmanager
def decomposing(on_use: Callable[[str, bool], None]) -> Iterator[None]:
    """Uses the forms on this thread. `on_use` gets the op, and whether torch_xla's is wrong."""
    thread = threading.get_ident()

    def kernel(op: Any, original: Any, keys: Any, *args: Any, **kwargs: Any) -> Any:
        for forms in (_WRONG, _ON_CPU) if threading.get_ident() == thread else ():
            with torch._C.DisableTorchFunction():
                result = forms[op](*args, **kwargs) if op in forms else NotImplemented
            if result is not NotImplemented:
                on_use(op._schema.name, forms is _WRONG)
                return result
        return original.call_boxed(keys, *args, **kwargs)

    with torch.library._scoped_library("aten", "IMPL") as library:
        # Before torch 2.9, a kernel cannot hand a call on to the one that it replaces.
        for op in _ON_CPU | _WRONG if hasattr(torch.library, "get_kernel") else ():
            # A view has to stay one, and becomes a copy only below autograd.
            key = "XLA" if op is aten.unfold_copy.default else "AutogradXLA"
            original = torch.library.get_kernel(op, key)
            library.impl(op, functools.partial(kernel, op, original), key, with_keyset=True)
        yield
