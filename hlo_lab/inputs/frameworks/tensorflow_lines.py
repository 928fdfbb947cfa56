"""Gives TensorFlow's HLO the user's Python lines, from the tracebacks of its graph's ops.

TensorFlow itself names the same line of `framework/ops.py` for every instruction.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby
from pathlib import Path
from typing import Any

from tensorflow.python.framework.ops import get_gradient_function

from hlo_lab.inputs.candidates import relocated
from hlo_lab.inputs.frameworks.frame_tables import Frame, FrameTablesBuilder, quoted
from hlo_lab.ir.attributes import STRING, fields
from hlo_lab.ir.frames import Source, is_library
from hlo_lab.ir.module import Computation, Instruction, Module

CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_HERE = str(Path(__file__).parent)
_FRAMEWORK = re.compile(r"[/\\](?:tensorflow[/\\](?:python|core)|(?:tf_)?keras[/\\]src)[/\\]")
_SOURCE_FIELDS = re.compile(rf"({STRING})|\s*\b(?:source_\w+|stack_frame_id)=(?:{STRING}|\d+)")
_TAPE = "gradient_tape/"
_GRADIENT_SCOPE = re.compile(r"gradients(?:_\d+)?/(?=(.+?)_grad(?:_\d+)?(?:/|$))")


Stack = tuple[Frame, ...]
"""The outermost frame first."""
Place = tuple[Any, ...]
"""An op, after the ops that call the functions that it is in."""


def functions_called(node: Any) -> Iterator[Any]:
    """The attributes of a `NodeDef` that name functions."""
    for value in list(node.attr.values()):
        yield from [value.func] if value.HasField("func") else value.list.func


def graphs_in(graph: Any) -> dict[str, Any]:
    """The graphs of the functions that a graph uses, however deep, by the functions' names."""
    graphs, pending = {}, [graph]
    while pending:
        for name, function in pending.pop()._functions.items():
            if name not in graphs and function.graph is not None:
                graphs[name] = function.graph
                pending.append(function.graph)
    return graphs


class Lines:
    """The Python stacks of a graph's ops, by the names that they have in HLO."""

    def __init__(self, graph: Any, made_at: Callable[[str], Frame | None] = lambda _: None) -> None:
        """`made_at` gives the line that made the Keras layer which an op's name is in."""
        self._made_at = made_at
        self._graphs = graphs_in(graph)
        self._forward: dict[Any, dict[Any, Any]] = {}
        self._stacks: dict[Place, tuple[Stack, Stack]] = {}
        self._main = graph
        self._places: dict[str, dict[str, Place]] = {}
        self._index("", graph, ())

    def _index(self, name: str, graph: Any, callers: Place) -> dict[str, Place]:
        """TensorFlow inlines a call, and puts the call's name before the names of its ops."""
        if name in self._places:
            return self._places[name]
        places = self._places[name] = {}
        for op in graph.get_operations():
            place = places[op.name] = (*callers, op)
            if not any(x.type in ("func", "list(func)") for x in op.op_def.attr):
                continue
            for callee in (x.name for x in functions_called(op.node_def) if x.name in self._graphs):
                inner = self._index(callee, self._graphs[callee], place)
                if op.type in CALLS:
                    places.update((f"{op.name}/{key}", found) for key, found in list(inner.items()))
        return places

    def source(self, op_name: str) -> Source | None:
        """The user's line of an op that a message names."""
        for places in self._places.values():
            if op_name in places:
                own = [x for x in chain(*self._stack(places[op_name])) if not is_library(x.file)]
                return Source(own[-1].file, own[-1].line) if own else None
        return None

    def annotate(self, module: Module, paths: Sequence[str], hidden_scope: str = "") -> Module:
        """The module with a stack for each instruction, and its op names without `hidden_scope`.

        Each parameter is named by its path, as in JAX.
        """
        tables = FrameTablesBuilder()
        by_computation = {module.entry_name: self._places[""]}
        prefixes = {re.sub(r"\W", "_", name[1:]): x for name, x in self._places.items() if name}
        for name, (caller, _) in module.callers.items():
            own = (x for x in prefixes if re.sub(r"\W", "_", name[1:]).startswith(f"{x}_"))
            prefix = max(own, key=len, default=None)
            by_computation[name] = prefixes[prefix] if prefix else by_computation[caller.name]

        stacks, scoped = {}, set()
        for owner, x in module.walk():
            op_name = fields(x.attributes.get("metadata", "")).get("op_name", "")
            if place := _place_of(by_computation.get(owner.name, {}), op_name):
                stacks[owner.name, x.name] = self._stack(place)
                if "/" in place[-1].name:
                    scoped.add((owner.name, x.name))
        # An operand's line tells more than the line that called hlo-lab. But an op with a scope is
        # of a layer, a loss or an optimiser, and must not take the line of another.
        stacks = {key: x for key, x in stacks.items() if x[1] or key in scoped} or stacks
        for owner, x in module.walk():
            known = (stacks[owner.name, y] for y in x.operands if (owner.name, y) in stacks)
            is_one_value = x.opcode != "tuple" or len(x.operands) == 1
            if is_one_value and (stack := next(known, None)):
                stacks.setdefault((owner.name, x.name), stack)

        def annotated(owner: Computation, instruction: Instruction) -> Instruction:
            if not (metadata := instruction.attributes.get("metadata")):
                return instruction
            if owner.name == module.entry_name and instruction.parameter_number is not None:
                named = f"{{op_name={quoted(paths[instruction.parameter_number])}}}"
                return replace(
                    instruction, attributes=instruction.attributes.updated(metadata=named)
                )
            text = _SOURCE_FIELDS.sub(lambda match: match[1] or "", metadata)[1:-1].strip()
            if hidden_scope:
                # XLA lists the names of ops that it has merged, with a semicolon between them.
                text = re.sub(rf'(op_name=")(?:[^";]*;)*{hidden_scope}/', r"\1", text)
            if frame_id := tables.frame_id(chain(*stacks.get((owner.name, instruction.name), ()))):
                text += f" stack_frame_id={frame_id}"
            attributes = instruction.attributes.updated(metadata=f"{{{text}}}")
            return replace(instruction, attributes=attributes)

        module = relocated(module, module.document, annotated)
        frames = tables.tables()
        module = relocated(module, module.document, lambda _, x: replace(x, frames=frames))
        return replace(module, frames=frames)

    def _stack(self, place: Place) -> tuple[Stack, Stack]:
        """The frames that led to hlo-lab, and then those of the program, if one is the user's."""
        if place not in self._stacks:
            op = place[-1]
            forward = self._forward_op(op)
            outer, inner = _frames(forward or op)
            if not inner and len(place) > 1:  # A restored function has no traceback of its own.
                outer, inner = self._stack(place[:-1])
            if all(is_library(frame.file) for frame in inner):
                made = self._made_at((forward or op).name)
                inner = (made,) if made else ()
            self._stacks[place] = outer, inner
        return self._stacks[place]

    def _forward_op(self, op: Any) -> Any:
        """The op that this one computes a gradient of, if that is known."""
        if not (_TAPE in op.name or _GRADIENT_SCOPE.search(op.name)):
            return None
        frames = _gradient_frames(op)
        if not frames or not all(is_library(frame.filename) for frame in frames):
            return None  # The user wrote this gradient.
        for match in list(_GRADIENT_SCOPE.finditer(op.name))[::-1]:
            # The graph of a gradient is named after that of its function.
            known = (self._main, *self._graphs.values())
            graphs = [x for x in known if x.name.partition("_rewritten")[0] in op.graph.name]
            for graph in sorted(graphs, key=lambda x: -len(x.name)):
                if found := _op_named(graph, match[1]):
                    return self._forward_op(found) or found
        if op.graph not in self._forward:
            self._forward[op.graph] = dict(_taped_pairs(op.graph))
        found = self._forward[op.graph].get(op)
        return found and (self._forward_op(found) or found)


def _op_named(graph: Any, name: str) -> Any:
    try:
        return graph.get_operation_by_name(name)
    except (KeyError, ValueError):
        return None


def _place_of(places: dict[str, Place], op_name: str) -> Place | None:
    """An op that TensorFlow added while it compiled is named after the one that it is for."""
    name = op_name.rpartition(";")[2]
    while name and name not in places:
        name = name.rpartition("/")[0]
    return places.get(name)


def _frames(op: Any) -> tuple[Stack, Stack]:
    """The frames that led to hlo-lab, and those of the program that it traced."""
    outer: list[Frame] = []
    inner: list[Frame] = []
    for frame in op.traceback or ():
        if frame.filename.startswith(_HERE):
            outer, inner = outer + inner, []
        elif not _FRAMEWORK.search(frame.filename):
            inner.append(Frame(frame.filename, frame.lineno, frame.name))
    while outer and is_library(outer[-1].file):
        outer.pop()
    return tuple(outer), tuple(inner)


def _gradient_frames(op: Any) -> list[Any]:
    """The frames from the innermost gradient function on."""
    frames = list(op.traceback or ())
    starts = [n for n, x in enumerate(frames) if x.name in ("_gradient_function", "_MaybeCompile")]
    return frames[starts[-1] + 1 :] if starts else []


def _taped_pairs(graph: Any) -> Iterator[tuple[Any, Any]]:
    """Each op that a `GradientTape` made, with the op that it differentiates.

    A gradient function runs in its op's name scope, which other ops of that type may share. Among
    those, it is the last one not yet differentiated whose operands or results it uses.
    """
    ops = graph.get_operations()
    order = {op: number for number, op in enumerate(ops)}
    by_scope = defaultdict(list)
    for op in ops:
        try:
            function = get_gradient_function(op)
        except LookupError:
            continue
        name = op.name
        for scope in (name, name.rpartition("/")[0]):
            by_scope[getattr(function, "__name__", ""), scope].append(op)
    done = set()
    for function, run in _gradient_runs(ops):
        scope = run[0].name.partition(_TAPE)[2]
        found: list[Any] = []
        while scope and not found:
            scope = scope.rpartition("/")[0]
            found = [x for x in by_scope[function, scope] if order[x] < order[run[0]]]
        used = {id(tensor) for op in run for tensor in op.inputs}
        ranks = [
            (any(id(tensor) in used for tensor in (*x.inputs, *x.outputs)), x not in done, order[x])
            for x in found
        ]
        if ranks:
            done.add(forward := ops[max(ranks)[-1]])
            yield from ((op, forward) for op in run)


def _gradient_runs(ops: list[Any]) -> Iterator[tuple[str, list[Any]]]:
    """The ops of each call of a gradient function. A call is over when a line makes an op again."""
    made = [(op, _gradient_frames(op)) for op in ops if _TAPE in op.name]
    for function, group in groupby((x for x in made if x[1]), lambda x: x[1][0].name):
        run: dict[object, Any] = {}
        for op, frames in group:
            key = (op.name.rpartition("/")[0], *((x.filename, x.lineno) for x in frames))
            if op.type == "Const":
                key = (op,)
            first = next(iter(run.values()), op)
            if key in run or _scope_changed(first.name, op.name):
                yield function, list(run.values())
                run = {}
            run[key] = op
        yield function, list(run.values())


def _scope_changed(first: str, name: str) -> bool:
    one, other = (x.rpartition("/")[0] + "/" for x in (first, name))
    return not (one.startswith(other) or other.startswith(one))
