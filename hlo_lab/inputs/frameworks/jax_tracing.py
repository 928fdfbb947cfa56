"""Traces a function that is not jitted, and finds out which of its arguments must be static."""

import inspect
import itertools
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from hlo_lab.backends.xla.worker import pjrt
from hlo_lab.inputs.frameworks.jax_binding import ArrayType, Output, Returned
from hlo_lab.inputs.frameworks.jax_calls import Call, donated_arguments, is_under, static_arguments
from hlo_lab.inputs.frameworks.jax_guards import Steps, undoing_leaks, watching_type_tests
from hlo_lab.inputs.frameworks.jax_statics import holds_tracer
from hlo_lab.inputs.frameworks.jax_trees import SCALARS, Tree, is_array
from hlo_lab.ir.signature import output_name

_MOST_RETRACES = 16
_unused_versions = itertools.count(2**30)


@dataclass
class Trace:
    """A traced function, and the path of each of its flat arguments and results."""

    inputs: list[str]
    outputs: list[str] = field(default_factory=list)
    returned: Returned | None = None
    traced: Any = None
    steps: Steps = field(default_factory=set)
    """The way that it took through the user's functions that test types, if that was watched."""
    undone: list[str] = field(default_factory=list)
    """Where it stored arrays in the user's objects, which were then restored."""


def trace_afresh(call: Call, tree: Tree) -> Trace:
    """Traces a call, whose arguments are `tree`. Arrays are inputs, and numbers if they can be."""
    declared = call.named(*static_arguments(call.function))
    leaves = {path: leaf for path, leaf in tree.leaves.items() if not is_under(path, declared)}
    inputs = {path for path, leaf in leaves.items() if is_array(leaf) or type(leaf) in SCALARS}
    numbers = {}
    for path, leaf in leaves.items():
        kind = type(leaf.item() if isinstance(leaf, np.generic) else leaf)
        if kind in SCALARS and not is_under(path, tree.mutable):
            if not (path in tree.in_equinox or call.is_held(path)):
                numbers[path] = kind
            elif not is_array(leaf):
                # Equinox holds a module's numbers static, and a partial's are not for passing.
                inputs.remove(path)
    arrays = inputs - numbers.keys()

    def trace(chosen: Collection[str], watches: bool = bool(numbers)) -> Trace:
        return _trace(call, tree, arrays.union(chosen), watches)

    if numbers and sys.gettrace():
        trace([], watches=False)  # For a debugger's breakpoints.
    found = _with_most_numbers(trace, numbers)
    # `isinstance(size, int)` and `f"top{k}"` raise nothing for a tracer.
    if numbers.keys() & found.inputs and (found.steps or "Tracer" in "".join(found.outputs)):
        direct = trace([])

        def as_called_directly(chosen: list[str]) -> Trace:
            attempt = trace(chosen) if chosen else direct
            if (attempt.steps, attempt.outputs) != (direct.steps, direct.outputs):
                raise ValueError("A number's type decides what the function does.")
            return attempt

        if (found.steps, found.outputs) != (direct.steps, direct.outputs):
            inputs_so_far = {x: kind for x, kind in numbers.items() if x in found.inputs}
            found = _with_most_numbers(as_called_directly, inputs_so_far)
    # Nor does `flag is True` raise for a tracer, or a library's test of a type.
    for suspects in (_unused(found), {x for x in numbers if numbers[x] is bool}):
        if suspects := suspects.intersection(numbers, found.inputs):
            static = trace(set(found.inputs) - suspects)
            if not _take_the_same_way(static, found):
                found = static
    return found


def _with_most_numbers(trace: Callable[[list[str]], Trace], numbers: Mapping[str, type]) -> Trace:
    """JAX's errors do not always say which value it needed, so this searches by halves."""
    try:
        return trace(list(numbers))
    except Exception:
        if not numbers:
            raise
    found = trace([])  # What this raises is not our doing.
    inputs: list[str] = []
    pending = [[x for x in numbers if numbers[x] is kind] for kind in reversed(SCALARS)]
    pending = [group for group in pending if group]
    for _ in range(_MOST_RETRACES):
        if not pending:
            break
        group = pending.pop(0)
        if len(inputs) + len(group) < len(numbers):
            try:
                found = trace(inputs + group)
                inputs += group
                continue
            except Exception:
                pass
        if half := len(group) // 2:
            pending += [group[:half], group[half:]]
    return found


def _unused(trace: Trace) -> set[str]:
    jaxpr = trace.traced.jaxpr.jaxpr
    used = {id(x) for x in itertools.chain(jaxpr.outvars, *(eqn.invars for eqn in jaxpr.eqns))}
    variables = jaxpr.invars[len(jaxpr.invars) - len(trace.inputs) :]
    return {path for path, x in zip(trace.inputs, variables, strict=True) if id(x) not in used}


def _take_the_same_way(first: Trace, second: Trace) -> bool:
    """Whether two traces agree, but for numbers that are literal in only one of them."""
    ours, theirs = (list(_steps(trace.traced.jaxpr.jaxpr)) for trace in (first, second))
    return (
        first.outputs == second.outputs
        and len(ours) == len(theirs)
        and all(a == b or None in (a, b) for a, b in zip(ours, theirs, strict=True))
    )


def _steps(jaxpr: Any) -> Iterator[str | None]:
    """Describes a jaxpr piece by piece, with None for a variable."""

    def literals(variables: Sequence[Any]) -> Iterator[str | None]:
        return (str(np.asarray(x.val, complex)) if hasattr(x, "val") else None for x in variables)

    for eqn in jaxpr.eqns:
        if eqn.primitive.name != "convert_element_type":
            options = [x for x in eqn.params.values() if isinstance(x, int | str | tuple)]
            yield f"{eqn.primitive} {[x.aval.str_short() for x in eqn.outvars]} {options}"
            yield from literals(eqn.invars)
            for inner in pjrt.probe("jaxprs_in_params", "jax._src.core")(eqn.params):
                yield from _steps(inner)
    yield from literals(jaxpr.outvars)


@jax.tree_util.register_pytree_with_keys_class
class _Leaves:
    """The inputs within one argument, under keys from which JAX names their parameters."""

    def __init__(self, keys: Sequence[str], values: Sequence[Any]) -> None:
        self.keys, self.values = tuple(keys), values

    def tree_flatten_with_keys(self) -> tuple[list[tuple[str, Any]], tuple[str, ...]]:
        return list(zip(self.keys, self.values, strict=True)), self.keys

    @classmethod
    def tree_unflatten(cls, keys: Sequence[str], values: Sequence[Any]) -> "_Leaves":
        return cls(keys, values)


def _trace(call: Call, tree: Tree, inputs: Collection[str], watches: bool) -> Trace:
    groups: dict[str, list[str]] = {}
    for path in tree.leaves:
        if path in inputs:
            groups.setdefault(re.split(r"[.\[]", path)[0], []).append(path)
    trace = Trace(list(itertools.chain(*groups.values())))

    def flat(*arguments: _Leaves) -> list[Any]:
        tracers = itertools.chain(*(argument.values for argument in arguments))
        given = dict(zip(trace.inputs, tracers, strict=True))
        static = [(path, leaf) for path, leaf in tree.leaves.items() if path not in given]
        with (
            undoing_leaks([("self", call.function), *static]) as trace.undone,
            watching_type_tests() if watches else nullcontext(trace.steps) as trace.steps,
        ):
            result, updates = run_on(call, call.function, tree, given)
        outputs = {
            path: leaf
            for path, leaf in result.leaves.items()
            if is_array(leaf) or (type(leaf) in SCALARS and path not in result.in_equinox)
        }
        trace.returned = returned_of(result, list(outputs))
        trace.outputs = [*outputs, *updates]
        return [*outputs.values(), *updates.values()]

    flat.__name__ = flat.__qualname__ = call.name
    if call.definition:  # For JAX's messages, which say where the function is.
        flat.__wrapped__ = call.function  # type: ignore[attr-defined]
    parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in groups]
    flat.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    donated = donated_arguments(call)
    numbers = [number for number, name in enumerate(groups) if name in donated]
    arguments = [
        _Leaves([path[len(name) :] for path in paths], [tree.leaves[path] for path in paths])
        for name, paths in groups.items()
    ]
    # JAX keeps the first trace of each function, loop bodies included, whatever globals have
    # changed since. This setting is part of the key of those caches, and only a compile reads
    # it. A `jax.make_user_context` would empty the caches of the user's own calls.
    with pjrt.probe("jax_xla_profile_version", "jax._src.config")(next(_unused_versions)):
        trace.traced = jax.jit(flat, keep_unused=True, donate_argnums=numbers).trace(*arguments)
    return trace


def run_on(
    call: Call, function: Any, tree: Tree, tracers: Mapping[str, Any]
) -> tuple[Tree, dict[str, Any]]:
    """Calls a function on copies of the arguments. Gives its result, and what it updated."""
    copies = tree.structure.unflatten(list({**tree.leaves, **tracers}.values()))
    before = Tree(copies) if tree.mutable else None
    args, kwargs = call.split(copies)
    return Tree({"": function(*args, **kwargs)}), before.updates() if before else {}


def returned_of(result: Tree, outputs: Sequence[str]) -> Returned:
    """The form of a result, whose leaves with these paths are the outputs."""
    numbers = {path: number for number, path in enumerate(outputs)}
    leaves = []
    for path, leaf in result.leaves.items():
        if path in numbers:
            leaf = Output(numbers[path], ArrayType.of(leaf))
        elif holds_tracer(leaf):
            raise TypeError(
                f"{output_name(path, 0)} is a {type(leaf).__name__} with arrays in it, which JAX "
                "cannot flatten. Register its class, as with jax.tree_util.register_dataclass."
            )
        leaves.append(leaf)
    return Returned(result.structure, tuple(leaves))
