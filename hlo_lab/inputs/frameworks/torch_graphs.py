"""The pending graph of lazy tensors, and the stand-ins that a trace builds one from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from hlo_lab.backends.options import RunOptions
from hlo_lab.backends.protocol import live_backend_of
from hlo_lab.inputs.frameworks.torch_binding import copied
from hlo_lab.inputs.frameworks.torch_runtime import import_torch_xla
from hlo_lab.inputs.protos.modules import binary_candidate
from hlo_lab.ir.diagnostics import errors, report
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Module
from hlo_lab.ir.traversal import backward_slice, without_dead_computations
from hlo_lab.values.dtypes import Array, dtype_of

native = import_torch_xla()

_INTERPRETED = 200
"""A graph of so many instructions runs sooner on the reference than XLA compiles it."""


@dataclass(eq=False)
class StandIn:
    """A tensor on the XLA device with a copy of one of the user's."""

    path: str
    original: Any
    value: Array
    tensor: Any
    data: Any
    """Keeps the first data alive, so that no other gets its handle."""
    handle: int
    gradient: "StandIn | None" = None

    @property
    def is_changed(self) -> bool:
        """Whether the program has changed it in place."""
        return is_pending(self.tensor) or handle_of(self.tensor) != self.handle


def is_pending(tensor: Any) -> bool:
    """Whether a lazy tensor has yet to be computed."""
    return bool(native._check_tensor_need_materialization([tensor])[0])


def handle_of(tensor: Any) -> int | None:
    """What tells a lazy tensor's data on the device from any other."""
    data = native._get_tensors_xla_device_data_node([tensor])[1]
    return int(native._get_tensors_handle(data)[0]) if len(data) == 1 else None


def on_host(array: Array) -> Any:
    """A CPU tensor with a copy of an array, which may be of a type that NumPy itself lacks."""
    dtype = getattr(torch, array.dtype.name, None)
    if not isinstance(dtype, torch.dtype):
        raise TypeError(f"torch has no type for {array.dtype}")
    if not array.size:
        return torch.empty(array.shape, dtype=dtype, device="cpu")
    return torch.frombuffer(bytearray(array.tobytes()), dtype=dtype).reshape(array.shape)


def stand_in_for(original: Any, path: str) -> StandIn:
    """A new tensor of the same kind, with its gradient, its hooks and its sharding."""
    if torch.nn.parameter.is_lazy(original):
        raise HloLabError(f"{path} has no shape yet. Call the model once before loading it.")
    value = copied(original, path)
    # `.to()` would make a constant of a scalar, and one parameter of two that are equal.
    (tensor,) = native._xla_tensors_from_aten([on_host(value)], [native._xla_get_default_device()])
    is_tensor = isinstance(original, torch.Tensor)
    is_sharded = is_tensor and original.device.type == "xla"
    if is_sharded and native._get_xla_sharding_spec(original):
        native._xla_mark_sharding(tensor, native._get_xla_op_sharding(original))
    (data,) = native._get_tensors_xla_device_data_node([tensor])[1]
    stand_in = StandIn(path, original, value, tensor, data, native._get_tensors_handle([data])[0])
    if not is_tensor:
        return stand_in
    if isinstance(original, torch.nn.Parameter):
        tensor = stand_in.tensor = torch.nn.Parameter(tensor, requires_grad=False)
    tensor.requires_grad_(original.requires_grad)
    vars(tensor).update(vars(original))
    if original.is_leaf:
        for hook in (original._backward_hooks or {}).values():
            tensor.register_hook(hook)
        for hook in (original._post_accumulate_grad_hooks or {}).values():
            tensor.register_post_accumulate_grad_hook(hook)
        if original.grad is not None:
            stand_in.gradient = stand_in_for(original.grad, path and f"{path}.grad")
            tensor.grad = stand_in.gradient.tensor
    return stand_in


@dataclass(frozen=True)
class Graph:
    """What torch_xla would compile to get some tensors."""

    module: Module
    ids: list[int]
    """For each parameter, the id of the tensor that its data was made for."""
    data: list[Any]
    handles: list[int]

    @classmethod
    def of(cls, tensors: Sequence[Any], name: str) -> "Graph":
        """Lowers the tensors' pending graph, and leaves it pending."""
        found = binary_candidate(native._get_xla_tensors_hlo_proto(list(tensors)), name)
        assert found
        if faults := errors(found.module.findings):
            raise HloLabError(f"Cannot read the HLO that torch_xla made.\n{report(faults)}")
        ids, data = native._get_tensors_xla_device_data_node(list(tensors))
        return cls(_without_dead_code(found.module), ids, data, native._get_tensors_handle(data))

    def inputs(self, known: dict[int, StandIn]) -> list[Array]:
        """The value of each parameter. `known` has those that need not be read, by handle."""
        values = []
        parameters = self.module.entry.parameters
        for parameter, data, handle in zip(parameters, self.data, self.handles, strict=True):
            value = known[handle].value if handle in known else copied(data, parameter.name)
            # On some devices, torch_xla narrows a type as it sends the data.
            (shape,) = parameter.shape.leaves()
            values.append(value.astype(dtype_of(shape.element_type), copy=False))
        return values

    def evaluate(self, known: dict[int, StandIn]) -> Array:
        """The first tensor's value. torch_xla would count a compile, and cannot run all graphs."""
        on = "reference" if len(self.module.entry.instructions) < _INTERPRETED else "cpu"
        run = live_backend_of(on, RunOptions()).run(self.module, self.inputs(known))
        return np.asarray(run.outputs[0])


def _without_dead_code(module: Module) -> Module:
    """torch_xla lowers every result of an op, such as a pooling's indices, used or not."""
    entry = module.entry
    effects = [x.name for x in entry.instructions if "custom_call_has_side_effect" in x.attributes]
    kept = backward_slice(entry, [entry.root.name, *effects], keep_parameters=True)
    live = replace(entry, instructions=tuple(kept))
    definitions = tuple(live if owner is entry else owner for owner in module.definitions)
    return without_dead_computations(replace(module, definitions=definitions))
