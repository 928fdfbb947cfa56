"""Runs a PyTorch program on stand-ins, so that all of it becomes one pending graph."""

import bisect
import dis
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import takewhile
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch
import torch_xla
from torch._subclasses.fake_tensor import is_fake
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils import _pytree as pytree
from torch.utils import checkpoint

from hlo_lab.inputs.frameworks import torch_dynamic, torch_workarounds
from hlo_lab.inputs.frameworks.frame_tables import Frame
from hlo_lab.inputs.frameworks.torch_decompositions import decomposing
from hlo_lab.inputs.frameworks.torch_graphs import (
    Graph,
    StandIn,
    is_pending,
    native,
    on_host,
    stand_in_for,
)
from hlo_lab.inputs.frameworks.torch_metadata import SCOPE, Site
from hlo_lab.inputs.frameworks.torch_runtime import patched, tracing
from hlo_lab.inputs.frameworks.torch_state import Walk
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.frames import is_library
from hlo_lab.ir.traversal import breadth_first

_OURS = f"{Path(__file__).parents[2]}{os.sep}"
_TORCH = f"{Path(torch.__file__).parent}{os.sep}"
_TORCH_XLA = f"{Path(torch_xla.__file__).parent}{os.sep}"
_CALL_OF_LAYER = torch.nn.Module._call_impl.__code__
_READS = {
    *("item", "tolist", "numpy", "__array__", "__bool__", "__int__", "__index__", "__float__"),
    *("__complex__", "__repr__", "__format__", "__contains__", "is_nonzero", "equal", "allclose"),
}
_READS_OF_SIZES = (
    *((torch.SymInt, name) for name in ("__int__", "__index__", "__bool__")),
    (torch.SymBool, "__bool__"),
)
_PACKING = {"BUILD_TUPLE", "BUILD_LIST", "BUILD_MAP", "BUILD_CONST_KEY_MAP"}
_EXPORTS = {"__reduce_ex__", "__dlpack__"}
_MOVES = {"cpu", "cuda", "pin_memory"}
_READ_OF_SCALAR = "aten::_local_scalar_dense"


class Read(NamedTuple):
    """A place where the program took a tensor's value into Python."""

    site: Site
    paths: set[str] | None
    """The inputs that the value depends on. None if it could be any."""


class Tracer(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Sees each call of a torch function, keeps it on the XLA device, and notes where it was."""

    def __init__(self, *, shares: bool) -> None:
        super().__init__()
        self.walk = Walk(self._exchange, shares=shares)
        self.stand_ins: list[StandIn] = []
        self.by_handle: dict[int, StandIn] = {}
        self.sites: list[Site] = []
        self.reads: list[Read] = []
        self.syncs: list[Site] = []
        self.checkpoints: list[Site] = []
        self.decomposed: dict[tuple[str, bool], Site] = {}
        """By op, and whether torch_xla's own is wrong, where it was first written with others."""
        self.cleared: set[int] = set()
        """The ids of the tensors that `zero_grad` looked at while they had no gradient."""
        self.site: Site | None = None
        """If set, it stands in for Python's stack: an exported program has its own."""
        self.device = torch.device(native._xla_get_default_device())
        self._first_id = native._xla_get_tensor_id(torch.empty(0, device=self.device))
        self._nodes: list[tuple[int, int]] = []
        """For each site that made autograd nodes, the number after its last one, and the site's."""
        self._layer_names: dict[int, str] = {}
        self._layers: list[Any] = []
        """Keeps those ids in use."""
        self._batch_sizes: list[Any] = []
        """Those of packed sequences, which torch needs on the CPU."""
        self._evaluated: dict[object, Any] = {}
        self._counts = _counts()
        self._is_backward = False
        self._top: FrameType | None = None

    @contextmanager
    def recording(self) -> Iterator[None]:
        """The block in which to exchange the tensors, call the program and lower its graph."""
        with tracing(self._sync), self.walk.undo:
            yield

    def call(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Any) -> Any:
        """Calls the program."""
        run_backward, from_numpy = torch.autograd._engine_run_backward, torch.from_numpy

        def backward(roots: Sequence[Any], *rest: Any, **options: Any) -> Any:
            with self._backward_pass(roots), self, self.device:
                return run_backward(roots, *rest, **options)

        def as_tensor(array: Any) -> Any:
            return array if isinstance(array, torch.Tensor) else from_numpy(array)

        def adopt(optimizer: Any, *_: object) -> None:
            with torch._C.DisableTorchFunction():
                self.walk.captured(optimizer, "optimizer")
            torch_workarounds.keep_on_device(optimizer)

        def note_decomposed(op: str, is_wrong: bool) -> None:
            self.decomposed.setdefault(
                (op, is_wrong), self.sites[-1] if self.sites else self.here()
            )

        with ExitStack() as stack:
            stack.enter_context(patched(torch.autograd, "_engine_run_backward", backward))
            stack.enter_context(patched(torch, "from_numpy", as_tensor))
            for kind, name in _READS_OF_SIZES:
                stack.enter_context(patched(kind, name, self._noting_read(getattr(kind, name))))
            to_host = self._noting_read(native._xla_get_cpu_tensors)
            stack.enter_context(patched(native, "_xla_get_cpu_tensors", to_host))
            for name in ("_run_stablehlo", "_run_cached_graph"):
                stack.enter_context(patched(native, name, self._refuse_compiled))
            stack.enter_context(self._without_checkpoints())
            stack.enter_context(decomposing(note_decomposed))
            stack.callback(register_optimizer_step_pre_hook(adopt).remove)
            self._top, self._counts = sys._getframe(), _counts()
            stack.callback(setattr, self, "_top", None)
            with self.device, self:
                result = function(*args, **kwargs)
            self._note_hidden_reads(self.sites[-1] if self.sites else self.here())
            return result

    def is_ours(self, tensor: Any) -> bool:
        """Whether a tensor was made during the trace, and on the XLA device."""
        if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
            return True
        return bool(tensor.is_xla and native._xla_get_tensor_id(tensor) > self._first_id)

    def _exchange(self, tensor: Any, path: str) -> Any:
        if isinstance(tensor, torch.Tensor) and self.is_ours(tensor) and self._top:
            return tensor
        made = stand_in_for(tensor, path)
        self.stand_ins.append(made)
        self.by_handle.update((x.handle, x) for x in (made, made.gradient) if x)
        return made.tensor

    def __torch_function__(
        self, function: Any, _: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        caller = sys._getframe(1).f_code
        if _is_internal(caller, (args, kwargs)):
            with torch._C.DisableTorchFunction():
                return function(*args, **(kwargs or {}))
        name = getattr(function, "__name__", "")
        args, kwargs = self._on_device(args), self._on_device(kwargs or {})
        if name == "__get__":
            if caller.co_name == "zero_grad" and function.__self__ is torch._C.TensorBase.grad:
                self.cleared.add(id(args[0]))
            return function(*args)
        if name in _MOVES and isinstance(args[0], torch.Tensor):
            return args[0]
        site = self.here()
        self._note_hidden_reads(self.sites[-1] if self.sites else site)
        if name in ("item", "numpy") and self._is_only_returned(sys._getframe(1)):
            with self._scope(site):
                kept = args[0].detach().clone()
                return kept.reshape(()) if name == "item" else kept
        if name in _READS:
            return self._read(function, args, kwargs, site)
        leaves = pytree.tree_leaves((args, kwargs))
        takes_size = any(isinstance(x, torch.SymInt) for x in leaves) and name != "expand"
        if (
            takes_size
            or name in _EXPORTS
            or (name == "__len__" and torch_dynamic.is_dynamic(args[0]))
        ):
            self.reads.append(Read(site, None))
            # Most ops would take a placeholder for the size, and say nothing.
            args, kwargs = pytree.tree_map_only(torch.SymInt, int, (args, kwargs))
        if isinstance(kwargs.get("device"), str) and kwargs["device"] != "meta":
            kwargs["device"] = self.device
        if name in ("to", "type") and len(args) > 1:
            function, args = torch.Tensor.to, [args[0], self._destination(args[1]), *args[2:]]
        if name == "_pack_padded_sequence":
            args = [args[0], self._read(torch.clone, args[1:2], {}, site), *args[2:]]
            self.decomposed.setdefault((f"aten::{name}", True), site)
        number, first_node = len(self.sites), torch._C._autograd._get_sequence_nr()
        with self._scope(site), torch_workarounds.cpu_autocast():
            result = torch_dynamic.lowered(function, args, kwargs)
            if result is NotImplemented:
                result = torch_workarounds.call(function, args, kwargs)
        if name == "_pack_padded_sequence":
            self._batch_sizes.append(result[1])
        elif name == "__getitem__" and any(args[0] is sizes for sizes in self._batch_sizes):
            self._batch_sizes.append(result)
        if not self._nodes or torch._C._autograd._get_sequence_nr() > self._nodes[-1][0]:
            self._nodes.append((max(first_node, torch._C._autograd._get_sequence_nr()), number))
        self._note_hidden_reads(site)
        return result

    def _noting_read(self, read: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def noted(value: Any) -> Any:
            site = self.here()
            # torch's own code looks at sizes all the time, to check them.
            if not (site.frames and site.frames[0].file.startswith(_TORCH)):
                self.reads.append(Read(site, None))
            return read(value)

        return noted

    def _refuse_compiled(self, *_: object) -> None:
        raise HloLabError(
            f"At {self.here().source}, the program runs a graph that is already compiled, which "
            "cannot be part of another. Load the model that it was made from."
        )

    def _on_device(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            if any(value is sizes for sizes in self._batch_sizes):
                return value
            has_data = not (value.is_meta or is_fake(value))
            return self.walk.stand_in(value) if has_data and not self.is_ours(value) else value
        if isinstance(value, torch.Generator):
            self.walk.undo.callback(value.set_state, value.get_state())
        if type(value) in (list, tuple):
            return type(value)(map(self._on_device, value))
        if type(value) is dict:
            return {key: self._on_device(item) for key, item in value.items()}
        return self.device if isinstance(value, torch.device) and value.type != "meta" else value

    def _destination(self, target: Any) -> Any:
        """What `Tensor.to` or `Tensor.type` should be given, so as to change no device."""
        if isinstance(target, str) and target.endswith("Tensor"):
            target = getattr(torch, target.rpartition(".")[2])
        if isinstance(target, type):
            return getattr(target, "dtype", torch.get_default_dtype())
        return self.device if isinstance(target, str) else target

    @contextmanager
    def _scope(self, site: Site) -> Iterator[None]:
        scope = native.profiler.scope_pusher(f"{SCOPE}{len(self.sites)}")
        self.sites.append(site)
        try:
            yield
        finally:
            del scope

    def here(self) -> Site:
        """The program's frames. If none is the user's, the line that asked for the trace is."""
        if self.site:
            return self.site
        frames: list[Frame] = []
        layers: list[Any] = []
        frame: FrameType | None = sys._getframe(1)
        is_inside = self._top is not None
        while frame and (is_inside or not Site(tuple(frames)).source):
            code, is_inside = frame.f_code, is_inside and frame is not self._top
            if code is _CALL_OF_LAYER and is_inside:
                layers.insert(0, frame.f_locals["self"])
            file = code.co_filename
            if not file.startswith(_OURS) and (is_inside or not is_library(file)):
                frames.append(Frame(file, frame.f_lineno or 0, code.co_name))
            frame = frame.f_back
        return Site(tuple(frames), tuple(map(self._layer_name, layers)), self._is_backward)

    def _layer_name(self, layer: Any) -> str:
        """Its name in the layer that holds it, or else that of its class."""
        if id(layer) not in self._layer_names:
            self._layer_names[id(layer)] = type(layer).__name__
            self._layers.append(layer)
            _name_children(layer, "", self._layer_names)
        return self._layer_names[id(layer)]

    @contextmanager
    def _backward_pass(self, roots: Sequence[Any]) -> Iterator[None]:
        """Gives the ops of each autograd node the site of the forward op that made the node."""
        call = self.here()
        scope = ExitStack()

        def enter(site: Site) -> None:
            scope.close()
            scope.enter_context(self._scope(site._replace(is_backward=True)))

        starts = [x.grad_fn for x in roots if getattr(x, "grad_fn", None)]
        with ExitStack() as stack:
            for node in breadth_first(starts, lambda x: [y for y, _ in x.next_functions if y]):
                if hasattr(node, "variable") and not self.is_ours(node.variable):
                    raise HloLabError(
                        f"At {call.source}, the backward pass would change the gradient of a "
                        "tensor that hlo-lab could not find. Pass that tensor as an argument."
                    )
                place = bisect.bisect(self._nodes, node._sequence_nr(), key=lambda x: x[0])
                site = self.sites[self._nodes[place][1]] if place < len(self._nodes) else call
                stack.callback(node.register_prehook(lambda _, site=site: enter(site)).remove)
            stack.callback(scope.close)
            stack.callback(setattr, self, "_is_backward", self._is_backward)
            self._is_backward = True
            yield

    @contextmanager
    def _without_checkpoints(self) -> Iterator[None]:
        """torch's own checkpoints do not work on the XLA device, and do not change the result."""

        def call(function: Any, _: object, *args: Any) -> Any:
            self.checkpoints.append(self.here())
            return function(*args)

        def around(*_: object, **__: object) -> Iterator[None]:
            self.checkpoints.append(self.here())
            yield

        with (
            patched(checkpoint.CheckpointFunction, "apply", call),
            patched(checkpoint, "_checkpoint_without_reentrant_generator", around),
        ):
            yield

    def _sync(self, *_: object, **__: object) -> None:
        self.syncs.append(self.here())

    def _read(self, function: Any, args: Any, kwargs: Mapping[str, Any], site: Site) -> Any:
        """Computes a value on the side. If torch_xla did, the graph would go on from the result."""
        paths: set[str] = set()

        def value_of(tensor: Any) -> Any:
            if not isinstance(tensor, torch.Tensor) or tensor.is_cpu:
                return tensor
            data = native._get_tensors_xla_device_data_node([tensor])[1]
            inputs = [self.by_handle.get(handle) for handle in native._get_tensors_handle(data)]
            paths.update(x.path for x in inputs if x)
            # An optimiser reads the same count of steps for each of its parameters.
            scalars = [x.value.tobytes() for x in inputs if x and x.value.ndim == 0]
            is_small = len(scalars) == len(inputs) and is_pending(tensor)
            key = (native._get_graph_hash([tensor]), *scalars) if is_small else None
            if key is None or key not in self._evaluated:
                graph = Graph.of([tensor], "<a tensor that is read>")
                self._evaluated[key] = graph.evaluate(self.by_handle)
            return on_host(self._evaluated[key]).to(tensor.dtype)

        with torch._C.DisableTorchFunction():
            value = function(*map(value_of, args), **{k: value_of(v) for k, v in kwargs.items()})
        self.reads.append(Read(site, paths - {""}))
        return value

    def _is_only_returned(self, caller: FrameType) -> bool:
        """Whether the program's own `return` takes what is being read, as in `loss.item()`."""
        frames = (frame for frame, _ in traceback.walk_stack(caller))
        inside = takewhile(lambda frame: frame is not self._top, frames)
        own = [x for x in inside if not x.f_code.co_filename.startswith((_OURS, _TORCH))]
        return own == [caller] and _goes_to_return(caller)

    def _note_hidden_reads(self, site: Site) -> None:
        """Finds out from torch_xla's counters whether it has had to read a tensor."""
        counts = _counts()
        if counts == self._counts:
            return
        ops = [name for name in counts if counts[name] != self._counts.get(name)]
        self._counts = counts
        if fallbacks := [name for name in ops if name != _READ_OF_SCALAR]:
            raise HloLabError(
                f"At {site.source}, torch_xla has no HLO for {fallbacks[0]} and runs it on the "
                "CPU. So the program is several modules, and the last would hold only its end. "
                "Use another op there, or load the parts before and after it as two functions."
            )
        self.reads.append(Read(site, None))


def _is_internal(caller: CodeType, arguments: object) -> bool:
    """Whether a call is torch's own tracing with fake tensors, or torch_xla's work on the host."""
    if torch._C._len_torch_dispatch_stack() or caller.co_name == "preserve_rng_state":
        return True
    return caller.co_filename.startswith(_TORCH_XLA) and not any(
        x.is_xla if isinstance(x, torch.Tensor) else str(x).startswith("xla")
        for x in pytree.tree_leaves(arguments)
    )


def _goes_to_return(frame: FrameType) -> bool:
    """Whether the value of a frame's current call is returned, at most inside tuples and dicts."""
    depth = 1  # Of the interpreter's stack, from that value up.
    for step in dis.get_instructions(frame.f_code):
        if step.offset <= frame.f_lasti:
            continue
        if step.opname == "RETURN_VALUE":
            return depth == 1
        if step.opcode in dis.hasjrel or step.opname in ("SWAP", "COPY"):
            return False
        depth += dis.stack_effect(step.opcode, step.arg)
        if depth <= 1 and step.opname not in _PACKING:
            return False
        depth = max(depth, 1)
    return False


def _counts() -> dict[str, int]:
    names = [*native._get_executed_fallback_ops(), _READ_OF_SCALAR]
    return {name: native._xla_counter_value(name) or 0 for name in names}


def _name_children(layer: Any, prefix: str, names: dict[int, str]) -> None:
    for name, child in layer.named_children():
        names.setdefault(id(child), prefix + name)
        # A list of layers is never called, so its name goes into theirs.
        is_list = isinstance(child, torch.nn.ModuleList | torch.nn.ModuleDict)
        _name_children(child, f"{prefix}{name}." if is_list else "", names)
