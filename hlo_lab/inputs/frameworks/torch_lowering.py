"""Makes a module, with its inputs, paths and binding, of a PyTorch program or of lazy tensors."""

import copy
import inspect
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from hlo_lab.inputs.candidates import with_findings
from hlo_lab.inputs.frameworks import torch_state as state
from hlo_lab.inputs.frameworks.frame_tables import Frame
from hlo_lab.inputs.frameworks.torch_binding import (
    Frozen,
    Output,
    TorchBinding,
    mapped,
    overlapping,
    shape_of,
)
from hlo_lab.inputs.frameworks.torch_graphs import Graph, handle_of, is_pending, native
from hlo_lab.inputs.frameworks.torch_metadata import Site, with_sites
from hlo_lab.inputs.frameworks.torch_state import Walk
from hlo_lab.inputs.frameworks.torch_tracing import Read, Tracer
from hlo_lab.ir.cloning import legal_name
from hlo_lab.ir.diagnostics import Finding, Severity
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.frames import Source, is_library, user_source
from hlo_lab.ir.module import Module
from hlo_lab.ir.wording import listing, shorten

SEED = "rng_seed"
_CHECKS_OF_SIZES = ("_assert_scalar", "sym_constrain_range")
_STACK_ROW = re.compile(r'^\s*File "(.+)", line (\d+), in (.+)$', re.MULTILINE)


class _SharedMemory(Exception):
    """An argument is changed in place, and was given twice."""


def read_program(
    source: Any, args: Sequence[Any] | None, kwargs: Mapping[str, Any] | None
) -> Module:
    """Traces a model, a function or an `ExportedProgram`."""
    source = getattr(source, "_orig_mod", source) if state.is_model(source) else source
    name = getattr(source, "__name__", type(source).__name__).strip("<>")
    try:
        is_exported = isinstance(source, torch.export.ExportedProgram)
        if is_exported:
            if args is None and kwargs is None:
                args, kwargs = source.example_inputs or ((), {})
            source = source.module()
        trace = _Trace(source, name, args or (), kwargs or {}, is_exported=is_exported)
        try:
            return trace.module(shares=False)
        except _SharedMemory:
            return trace.module(shares=True)
    except Exception as error:
        # A stand-in that an old frame kept alive would be computed at the user's next sync.
        frames = traceback.extract_tb(error.__traceback__)
        traceback.clear_frames(error.__traceback__)
        if isinstance(error, HloLabError):
            raise
        place = user_source(Source(x.filename, x.lineno or 0) for x in reversed(frames))
        lacks_arguments = args is None and kwargs is None and isinstance(error, TypeError)
        hint = " Pass its arguments with hl.load(program, args=...)." if lacks_arguments else ""
        reason = shorten(
            f"{type(error).__name__}: {error}".partition("\nException raised")[0], 1000
        )
        where = f" at {place}" if place else ""
        raise HloLabError(f"torch_xla could not trace <{name}>{where}.{hint}\n{reason}") from error


class _Trace:
    """One program with its arguments."""

    def __init__(
        self,
        program: Any,
        name: str,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        *,
        is_exported: bool,
    ) -> None:
        self.program, self.name, self.is_exported = program, name, is_exported
        self.root = "model" if state.is_model(program) else "self"
        self.names = state.argument_names(program, len(args))
        self.positional, self.keywords = self.names[: len(args)], list(kwargs)
        self.named = {**dict(zip(self.names, args, strict=False)), **kwargs}
        if twice := set(self.positional) & set(kwargs):
            raise HloLabError(f"{min(twice)} is both in args= and in kwargs=.")

    def module(self, *, shares: bool) -> Module:
        """Traces the program. Unless `shares`, a tensor that is given twice is two parameters."""
        tracer = Tracer(shares=shares)
        try:
            with tracer.recording():
                return self._record(tracer, shares)
        finally:
            tracer.__dict__.clear()  # It is in a cycle, and holds pending tensors.

    def _record(self, tracer: Tracer, shares: bool) -> Module:
        walk = tracer.walk
        named = walk.arguments(self.named)
        walk.captured(self.program, self.root)
        function = _interpreted(self.program, tracer) if self.is_exported else self.program
        args, kwargs = [named[x] for x in self.positional], {x: named[x] for x in self.keywords}
        result = tracer.call(function, args, kwargs)

        outputs: list[tuple[str, Any]] = []
        returned = mapped(result, lambda leaf, path: _output(leaf, path, outputs, tracer))
        outputs += self._updates(tracer, named)
        if not outputs:
            raise HloLabError(
                f"<{self.name}> returns no tensor and changes none, so it has no HLO."
            )
        changed = {x.path for x in tracer.stand_ins if x.is_changed}
        if pair := overlapping({x.path: x.original for x in tracer.stand_ins if x.path}, changed):
            if not shares:
                raise _SharedMemory
            raise HloLabError(
                f"{pair[0]} shares memory with {pair[1]}, and the program changes it in place. "
                "A module's inputs are separate: pass a clone(), or take the view in the program."
            )

        tensors = [x if tracer.is_ours(x) else walk.stand_in(x) for _, x in outputs]
        graph = Graph.of(tensors, f"<{self.name}>")
        known = tracer.by_handle
        paths = [
            known[handle].path if handle in known else _unnamed(number)
            for handle, number in zip(graph.handles, graph.ids, strict=True)
        ]
        inputs = graph.inputs(known)
        binding = self._binding(tracer, paths, inputs, returned)
        binding.changed, binding.shares = changed, shares
        module = with_sites(graph.module, tracer.sites, paths)
        module = replace(module, name=legal_name(self.name), inputs=tuple(inputs), is_live=True)
        module = module.with_signature(paths, [path for path, _ in outputs], binding)
        return with_findings(module, list(self._findings(tracer, paths)))

    def _updates(self, tracer: Tracer, named: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        """The state that the program has changed or made, with its paths."""
        after = Walk(shares=True)
        after.arguments(named)
        after.captured(self.program, self.root)
        before, own = tracer.walk.places, {id(x.tensor) for x in tracer.stand_ins}
        for stand_in in tracer.stand_ins:
            is_in_place = after.places.get(stand_in.path, stand_in.tensor) is stand_in.tensor
            if stand_in.path and is_in_place and stand_in.is_changed:
                yield stand_in.path, stand_in.tensor
        for path, tensor in after.places.items():
            # The same tensor under a second name, as an RNN lists its weights, is no news.
            if tensor is not before.get(path) and (path in before or id(tensor) not in own):
                yield path, tensor
        for stand_in in tracer.stand_ins:
            old, new = stand_in.gradient, stand_in.tensor.is_leaf and stand_in.tensor.grad
            is_new = not old or new is not old.tensor or old.is_changed
            if stand_in.path and isinstance(new, torch.Tensor) and is_new:
                yield f"{stand_in.path}.grad", new

    def _binding(
        self, tracer: Tracer, paths: list[str], inputs: list[Any], returned: Any
    ) -> TorchBinding:
        walk = tracer.walk
        values = {x.path: x.value for x in tracer.by_handle.values()}
        leaves = {
            path: shape_of(values[path]) if path in values else _kept(leaf)
            for path, leaf in walk.leaves.items()
        }
        frozen = {
            path: Frozen(values[path], str(read.site.source))
            for read in reversed(tracer.reads)
            for path in (values if read.paths is None else read.paths)
            if path in leaves or path.removesuffix(".grad") in leaves
        }
        first_gradients = [
            x.path
            for x in tracer.stand_ins
            if x.path in leaves and not x.gradient and id(x.tensor) not in tracer.cleared
            if x.tensor.is_leaf and x.tensor.grad is not None
        ]
        captured = {path: walk.objects[path] for path in walk.also_captured}
        return TorchBinding(
            self.names, leaves, paths, inputs, returned, frozen, (), first_gradients, captured
        )

    def _findings(self, tracer: Tracer, paths: list[str]) -> Iterator[Finding]:
        file = f"<{self.name}>"
        reads: dict[Source | None, set[str]] = {}
        for read in tracer.reads:
            # An optimiser counts its steps on the host, whatever the device.
            is_count = read.paths is not None and all(x.endswith("['step']") for x in read.paths)
            if not is_count:
                reads.setdefault(read.site.source, set()).update(read.paths or ["its inputs"])
        for source, inputs in reads.items():
            message = (
                f"the program reads a tensor's value into Python. Whatever it does "
                f"with that value is fixed in the module, though it depends on "
                f"{listing(sorted(inputs), 3)}"
            )
            advice = "Keep the value as a tensor, and return it if it is needed outside."
            yield Finding("load.read", "warning", message, file=file, advice=advice, source=source)
        if syncs := [site.source for site in tracer.syncs if not _is_of_wrapper(site)]:
            places = listing(list(map(str, dict.fromkeys(syncs))), 3)
            message = f"torch_xla would end a graph at {places}, but this module goes on to the end"
            yield Finding("load.sync", "note", message, file=file, source=syncs[0])
        if tracer.checkpoints:
            source = tracer.checkpoints[0].source
            message = (
                "a checkpoint was left out, since torch's own does not work on XLA. "
                "The result is the same, but nothing is computed again to save memory"
            )
            advice = "Use torch_xla.utils.checkpoint.checkpoint."
            yield Finding("load.checkpoint", "note", message, None, None, file, "", advice, source)
        for (op, is_wrong), site in tracer.decomposed.items():
            fault = "can give a wrong result for" if is_wrong else "would use the CPU for"
            message = f"torch_xla {fault} {op}, so this module computes it with other ops"
            severity: Severity = "warning" if is_wrong else "note"
            yield Finding("load.decomposed", severity, message, file=file, source=site.source)
        unused = [
            x.path
            for x in tracer.stand_ins
            if x.path in tracer.walk.leaves and x.path not in paths and not x.is_changed
            if not any(x.path in (read.paths or ()) for read in tracer.reads)
        ]
        if unused:
            message = f"torch_xla dropped what the program does not use: {listing(unused)}"
            yield Finding("load.unused-arguments", "note", message, file=file, source=self._line())

    def _line(self) -> Source | None:
        """Where the program is defined."""
        function = inspect.unwrap(self.program)
        function = inspect.unwrap(function.forward) if state.is_model(function) else function
        code = getattr(function, "__code__", None)
        return user_source([Source(code.co_filename, code.co_firstlineno)] if code else [])


def _is_of_wrapper(site: Site) -> bool:
    """`torch_xla.compile` syncs before and after its function."""
    return any(frame.function == "_compile" for frame in site.frames[:3])


def _kept(leaf: Any) -> Any:
    return copy.copy(leaf) if state.is_array(leaf) or isinstance(leaf, set) else leaf


def _unnamed(tensor_id: int) -> str:
    return SEED if tensor_id == native._get_seed_info_id() else ""


def _output(leaf: Any, path: str, outputs: list[tuple[str, Any]], tracer: Tracer | None) -> Any:
    """Takes a tensor as the next output."""
    if tracer and isinstance(leaf, torch.SymInt):
        tracer.reads.append(Read(tracer.sites[-1], None))
        return int(leaf)
    if not isinstance(leaf, torch.Tensor):
        return leaf
    outputs.append((path, leaf))
    dtype = None if leaf.is_floating_point() else str(leaf.dtype).removeprefix("torch.")
    return Output(len(outputs) - 1, dtype)


def _interpreted(program: Any, tracer: Tracer) -> Callable[..., Any]:
    """An exported program's module as a function that gives each op the stack that it had."""

    class Interpreter(torch.fx.Interpreter):  # type: ignore[misc]
        def run_node(self, node: Any) -> Any:
            if node in checks:
                return None
            rows = _STACK_ROW.findall(node.meta.get("stack_trace") or "")
            frames = tuple(Frame(file, int(line), name) for file, line, name in reversed(rows))
            layers = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
            site = Site(frames, tuple(filter(None, layers[-1].split("."))) if layers else ())
            tracer.site = site if site.source else site._replace(frames=frames + caller.frames)
            return super().run_node(node)

    def run(*args: Any, **kwargs: Any) -> Any:
        for check in program._forward_pre_hooks.values():
            check(program, args, kwargs)
        flat = torch.fx._pytree.tree_flatten_spec((args, kwargs), program._in_spec)
        interpreter = Interpreter(program)
        interpreter.extra_traceback = False
        outputs = interpreter.run(*flat, enable_io_processing=False)
        return torch.utils._pytree.tree_unflatten(outputs, program._out_spec)

    # An export checks each dynamic size, which would read it.
    checks: set[Any] = set()
    for node in reversed(program.graph.nodes):
        is_size = isinstance(node.meta.get("val"), torch.SymInt | torch.SymBool)
        is_check = getattr(node.target, "__name__", "").startswith(_CHECKS_OF_SIZES)
        if is_check or (node.op == "call_function" and is_size and checks.issuperset(node.users)):
            checks.add(node)
    caller = tracer.here()
    return run


def read_tensors(source: Any) -> Module:
    """The pending graph of a lazy tensor, or of a structure of them."""
    outputs: list[tuple[str, Any]] = []
    returned = mapped(source, lambda leaf, path: _output(leaf, path, outputs, None))
    for path, tensor in outputs:
        if not tensor.is_xla:
            raise HloLabError(
                f"The tensor{path and ' at '}{path} is on {tensor.device}, where it has no HLO. "
                "Load the model or the function that made it: hl.load(model, args=(x,))."
            )
    tensors = [tensor for _, tensor in outputs]
    if not any(map(is_pending, tensors)):
        raise HloLabError(
            "torch_xla has already computed this, and has dropped its graph. Load a tensor before "
            "it is printed or synced, or load the model or the function: hl.load(f, args=(x,))."
        )
    try:
        graph = Graph.of(tensors, "<lazy tensors>")
    except RuntimeError as error:
        raise HloLabError(f"torch_xla could not lower it.\n{shorten(str(error), 1000)}") from error
    names = _variables()
    paths = [
        names.get(handle) or _unnamed(number)
        for handle, number in zip(graph.handles, graph.ids, strict=True)
    ]
    inputs = graph.inputs({})
    module = replace(graph.module, inputs=tuple(inputs), is_live=True)
    binding = TorchBinding((), {}, paths, inputs, returned)
    module = module.with_signature(paths, [path for path, _ in outputs], binding)
    if any(instruction.source for instruction in module.entry.instructions):
        return module
    message = "these tensors were made without XLA_HLO_DEBUG=1, so their ops have no Python lines"
    advice = "Load the model or the function itself: hl.load(model, args=(x,))."
    note = Finding("load.no-lines", "note", message, file="<lazy tensors>", advice=advice)
    return with_findings(module, [note])


def _variables() -> dict[int | None, str]:
    """By handle, the names that the caller has for data on the device: its tensors and weights."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    frame = next((x for x in frames if not is_library(x.f_code.co_filename)), None)
    variables = {**frame.f_globals, **frame.f_locals} if frame else {}
    walk = Walk()
    for is_wanted in (state.is_model, state.is_torch_tensor):
        for name, value in variables.items():
            if is_wanted(value) and not name.startswith("_"):
                walk.captured(value, name)
    found = reversed(walk.places.items())
    return {handle_of(x): path for path, x in found if x.is_xla and not is_pending(x)}
