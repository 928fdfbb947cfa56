"""Convolutions, as XLA's GPU compiler hands them to cuDNN.

The attributes of all four describe the forward convolution. A second result is scratch space.
"""

import copy
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from hlo_lab.ir.shapes import kind_of
from hlo_lab.ir.wording import count
from hlo_lab.ops.custom_calls.library_call import ACTIVATIONS, ON_GPU, LibraryCall
from hlo_lab.ops.numerics import converted_to
from hlo_lab.ops.op import Example, Machine, Work, target
from hlo_lab.ops.opcodes.convolution import Convolution, DimLabels, placed
from hlo_lab.ops.rounding import Rounds
from hlo_lab.ops.rules import INTEGER, shown
from hlo_lab.ops.windows import Edge, Span, Window
from hlo_lab.values.dtypes import Array

_SECTION = "cudnn_conv_backend_config"
_ATTRIBUTES = ("window", "dim_labels", "feature_group_count", "batch_group_count")
# Older dumps give the activation by its place in this list.
MODES = ("none", "sigmoid", "relu", "relu6", "relux", "tanh", "bandpass", "elu", "leakyrelu")


def _example(name: str, size: int, gives: list[int], config: str = "", **given: object) -> Example:
    return Example(
        f"(f32[1,1,{size}], u8[0]) custom-call({', '.join(given)}), window={{size=2}}, "
        f'dim_labels=bf0_oi0->bf0, custom_call_target="__cudnn$conv{name}", '
        f"backend_config={{{config}}}",
        gives=([[gives]], ...),
        not_on_xla=ON_GPU,
        **given,  # type: ignore[arg-type]
    )


class Cudnn(LibraryCall):
    """The base of the cuDNN convolutions."""

    roles: ClassVar[tuple[int, int, int]] = (0, 1, 2)
    rounds = Rounds.NORMWISE
    is_product = True
    """Where the forward input, kernel and result are, among two operands and the result."""

    @property
    def forward(self) -> Convolution:
        if len(self.operands) < 2:
            raise self.misfit(f"does not take {count(len(self.operands), 'operand')}")
        x, kernel, y = ((*self.operands[:2], self.leaves[0])[place] for place in self.roles)
        if "?" in self.attributes.get("dim_labels", ""):
            raise self.unsupported("features that are packed into vectors")
        attributes = {key: self.attributes[key] for key in _ATTRIBUTES if key in self.attributes}
        op = self.like(Convolution, y, (x, kernel), attributes)
        if y.rank != x.rank:
            raise self.misfit(f"needs arrays of one rank, but has {shown(x, y)}")
        return op

    def scaled(self, machine: Machine, op: Convolution, x: Array, kernel: Array) -> Array:
        result = op.convolve(machine, _real(x), _real(kernel))
        return result * self.option(_SECTION, "conv_result_scale", default=1.0)

    def rounded(self, result: Array) -> list[Array]:
        """cuDNN rounds to the nearest integer, where `convert` truncates."""
        return [np.rint(result) if kind_of(self.leaves[0].element_type) in INTEGER else result]

    def work(self) -> Work:
        return self.forward.work()


@target("__cudnn$convForward")
class ConvForward(Cudnn):
    """A convolution, times `conv_result_scale`."""

    examples = (_example("Forward", 2, [12, 23], x=[[[1, 2, 3]]], kernel=[[[10, 1]]]),)

    def compute(self, machine: Machine, x: Array, kernel: Array) -> list[Array]:
        return self.rounded(self.scaled(machine, self.forward, x, kernel))


@target("__cudnn$convBiasActivationForward")
class ConvBiasActivation(Cudnn):
    """The activation of a sum: a scaled convolution, a bias for each feature, and a scaled side
    input if there is one."""

    examples = (
        _example(
            "BiasActivationForward",
            2,
            [0, 16],
            '"conv_result_scale":2,"activation_mode":"kRelu"',
            x=[[[1, 2, 3]]],
            kernel=[[[10, 1]]],
            bias=[-30],
        ),
    )

    def compute(
        self, machine: Machine, x: Array, kernel: Array, bias: Array, side: Array | None = None
    ) -> list[Array]:
        op = self.forward
        total, features = self.scaled(machine, op, x, kernel), op.dim_labels.output[1]
        if bias.size != total.shape[features] or (side is not None and side.shape != total.shape):
            raise self.misfit(f"cannot add {shown(*self.operands[2:])} to {shown(self.leaves[0])}")
        total = total + _real(bias).reshape(-1, *[1] * (total.ndim - 1 - features))
        if side is not None:
            total = total + self.option(_SECTION, "side_input_scale", default=0.0) * _real(side)
        return self.rounded(self._activated(total))

    def _activated(self, x: Array) -> Array:
        mode = self.option(_SECTION, "activation_mode", default="kNone")
        name = {str(n): known for n, known in enumerate(MODES)}.get(mode, mode[1:].lower())
        if name == "leakyrelu":
            return np.where(x > 0, x, x * self.option(_SECTION, "leakyrelu_alpha", default=0.0))
        if name not in ACTIVATIONS:
            raise self.unsupported(f"the activation {mode}")
        return np.asarray(ACTIVATIONS[name](x))


@target("__cudnn$convBackwardInput")
class ConvBackwardInput(Cudnn):
    """The gradient of a convolution's input, from that of its result and from the kernel."""

    roles = (2, 1, 0)
    examples = (_example("BackwardInput", 3, [10, 21, 2], dy=[[[1, 2]]], kernel=[[[10, 1]]]),)

    def compute(self, machine: Machine, dy: Array, kernel: Array) -> list[Array]:
        op = self.forward
        labels, groups = op.dim_labels, op.feature_group_count
        sizes = [self.leaves[0].dimensions[axis] for axis in labels.input[2:]]
        counts = [dy.shape[axis] for axis in labels.output[2:]]
        outputs, inputs, *taps = (kernel := kernel.transpose(labels.kernel)).shape
        kernel = kernel.reshape(groups, outputs // groups, inputs, *taps).swapaxes(1, 2)
        kernel = kernel.reshape(groups * inputs, outputs // groups, *taps)
        spans = list(map(transposed_span, op.window.spans, sizes, counts))
        back = _changed(op, DimLabels(labels.output, tuple(range(dy.ndim)), labels.input), spans)
        return self.rounded(self.scaled(machine, back, dy, kernel))


@target("__cudnn$convBackwardFilter")
class ConvBackwardFilter(Cudnn):
    """The gradient of a convolution's kernel, from the input and the gradient of the result."""

    roles = (0, 2, 1)
    examples = (_example("BackwardFilter", 2, [12, 23], x=[[[1, 2, 3]]], dy=[[[10, 1]]]),)

    def compute(self, machine: Machine, x: Array, dy: Array) -> list[Array]:
        op = self.forward
        labels, spans = op.dim_labels, op.window.spans
        sizes = [x.shape[axis] for axis in labels.input[2:]]
        counts = [dy.shape[axis] for axis in labels.output[2:]]
        # The gradient slides over the input, and the sum is over the batch.
        swapped = ((z[1], z[0], *z[2:]) for z in (labels.input, labels.output, labels.kernel))
        back = _changed(op, DimLabels(*swapped), list(map(exchanged_span, spans, sizes, counts)))
        back.batch_group_count, back.feature_group_count = op.feature_group_count, 1
        flips = placed([False, False, *(span.is_reversed for span in spans)], labels.kernel)
        result = self.scaled(machine, back, x, dy)
        return self.rounded(np.flip(result, tuple(np.flatnonzero(flips))))


def _real(x: Array) -> Array:
    return converted_to(x, "f64")


def _changed(op: Convolution, labels: DimLabels, spans: Sequence[Span]) -> Convolution:
    other = copy.copy(op)
    other.dim_labels, other.window = labels, Window(tuple(spans))
    return other


def transposed_span(span: Span, size: int, count: int) -> Span:
    """The window dimension of the convolution that takes `count` results back to `size` inputs."""
    step = span.edge.interior + 1
    high = (size - 1) * step + span.edge.low - (count - 1) * span.stride
    edge = Edge(span.reach - 1 - span.edge.low, high, span.stride - 1)
    return Span(span.size, step, edge, span.dilation, not span.is_reversed)


def exchanged_span(span: Span, size: int, count: int) -> Span:
    """The window dimension that has the `count` results as its taps, and a result for each tap."""
    needed = span.reach + (count - 1) * span.stride
    edge = span.edge._replace(high=span.edge.high + needed - span.edge.applied_to(size))
    return Span(count, span.dilation, edge, span.stride)
