"""Has JAX lower the user's program, in the user's own process."""

import dataclasses
import functools
import os
import re
import traceback
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jax

from hlo_lab.backends.xla.worker import pjrt
from hlo_lab.inputs.frameworks import jax_calls, jax_exported
from hlo_lab.inputs.frameworks.jax_binding import (
    SURPLUS,
    Arguments,
    ArrayType,
    Returned,
    is_abstract,
)
from hlo_lab.inputs.frameworks.jax_calls import Call, Names, is_under, library_of
from hlo_lab.inputs.frameworks.jax_statics import Static
from hlo_lab.inputs.frameworks.jax_tracing import returned_of, run_on, trace_afresh
from hlo_lab.inputs.frameworks.jax_trees import SCALARS, Tree, is_array, with_tracers
from hlo_lab.ir.frames import Source
from hlo_lab.values import tensors

_STAGES = (jax.stages.Lowered, jax.stages.Compiled, jax.export.Exported)


class Input(NamedTuple):
    """One of the flat arguments of a stage."""

    path: str
    type: ArrayType
    held: Any = None
    """Its value, if the program brings it and the user does not pass it."""


@dataclass(frozen=True)
class Program:
    """A stage of JAX's, with the user's names for what it takes and gives."""

    stage: Any
    inputs: Sequence[Input] = ()
    outputs: Sequence[str] = ()
    arguments: Arguments | None = None
    returned: Returned | None = None
    traced: Any = None
    """The `Traced` that the stage was lowered from, if that is at hand."""
    definition: Source | None = None
    """The first line of the user's function."""
    undone: Sequence[str] = ()
    """Where tracing stored arrays in the user's objects, which were then restored."""


def lower(source: Any, args: Sequence[Any] | None, kwargs: Mapping[str, Any] | None) -> Program:
    """Lowers a function, a model or one of JAX's stages.

    A jitted function gives the program that JAX would run. Any other is traced afresh.
    """
    _hide_our_frames()
    if any(map(tensors.is_tensor, jax.tree.leaves((args, kwargs)))):
        args, kwargs = jax.tree.map(_without_tensor, (args, kwargs))
    has_arguments = args is not None or kwargs is not None
    if exported := jax_exported.exported_of(source):
        if jax_exported.stands_alone(exported):
            return _of_stage(exported)
        return _of_exported_call(exported, args, kwargs)
    is_wrapped = library_of(source) in ("flax", "equinox")
    if isinstance(source, jax.stages.Traced) or (is_wrapped and "traced" in dir(source)):
        traced = getattr(source, "traced", source)
        return dataclasses.replace(lower(source.lower(), args, kwargs), traced=traced)
    if isinstance(source, _STAGES):
        return _of_stage(source)
    if is_wrapped and isinstance(stage := _inner_stage(source), _STAGES):
        if has_arguments and not jax_calls.is_jit_partial(getattr(source, "jit_wrapped", None)):
            return _of_wrapper(source, _call_of_wrapper(source, args or (), kwargs or {}))
        return dataclasses.replace(_of_stage(stage), arguments=None)
    if not callable(source):
        return Program(source)

    call = jax_calls.call_of(source, args or (), kwargs or {})
    if not jax_calls.is_jitted(call.function):
        try:
            return _of_plain(call)
        except Exception as error:
            # NNX lets a trace change only the objects that were passed to it.
            if "trace level" in str(error) and (opened := jax_calls.with_captured_models(call)):
                return _of_plain(opened)
            raise
    if library_of(call.function) in ("flax", "equinox"):
        with warnings.catch_warnings():
            if getattr(call.function, "filter_warning", False):  # As Equinox does in a call.
                warnings.filterwarnings("ignore", "Some donated buffers were not usable")
            wrapper, traced = _lowered_by_library(call)
        return dataclasses.replace(_of_wrapper(wrapper, call), traced=traced)
    return _of_jitted(call)


def _without_tensor(leaf: Any) -> Any:
    return tensors.to_numpy(leaf) if tensors.is_tensor(leaf) else leaf


@functools.cache
def _hide_our_frames() -> None:
    """Otherwise JAX takes this file for the user's, and puts its lines in the metadata."""
    pjrt.probe("register_exclusion", "jax._src.source_info_util")(
        f"{Path(__file__).parents[2]}{os.sep}"
    )


def _of_plain(call: Call) -> Program:
    tree = Tree(call.arguments)
    trace = trace_afresh(call, tree)
    lowered = trace.traced.lower()
    inputs = _inputs(call, tree, trace.inputs, lowered)
    arguments = _arguments(call, inputs)
    program = Program(lowered, inputs, trace.outputs, arguments, trace.returned, trace.traced)
    return dataclasses.replace(program, undone=trace.undone)


def _of_jitted(call: Call) -> Program:
    args, kwargs = call.split(call.arguments)
    # A pmap has no `trace`.
    traced = call.function.trace(*args, **kwargs) if jax_calls.jit_options(call.function) else None
    try:
        lowered = traced.lower() if traced else call.function.lower(*args, **kwargs)
    except Exception as error:
        # JAX rebuilds the arguments around placeholders, which a node of the user's may refuse.
        if _was_in(error, "make_args_info"):
            return _of_plain(call)
        raise
    tree = Tree(call.arguments, as_graphs=False)
    static = call.named(*jax_calls.static_arguments(call.function))
    inputs = _inputs(call, tree, [x for x in tree.leaves if not is_under(x, static)], lowered)
    outputs, returned = _result_of(lowered)
    return Program(
        lowered, inputs, outputs, _arguments(call, inputs, False), returned, traced, call.definition
    )


def _was_in(error: Exception, function: str) -> bool:
    return any(x.f_code.co_name == function for x, _ in traceback.walk_tb(error.__traceback__))


def _inputs(call: Call, tree: Tree, paths: Sequence[str], stage: Any) -> list[Input]:
    return [
        Input(path, type_, tree.leaves[path] if call.is_held(path) else None)
        for path, type_ in zip(paths, _input_types(stage), strict=True)
    ]


def _arguments(call: Call, inputs: Sequence[Input], as_graphs: bool = True) -> Arguments:
    passed = {name: value for name, value in call.arguments.items() if name not in call.held}
    tree, types = Tree(passed, as_graphs), {x.path: x.type for x in inputs}
    leaves = {x: types[x] if x in types else Static.of(leaf) for x, leaf in tree.leaves.items()}
    return Arguments(call.names, tree.nodes, leaves, as_graphs, jax.enable_x64.value)


def _input_types(stage: Any) -> list[ArrayType]:
    if isinstance(stage, jax.export.Exported):
        return [ArrayType.of(aval) for aval in stage.in_avals]
    return [ArrayType.of(info._aval) for info in jax.tree.leaves(stage.args_info)]


def _output_types(stage: Any) -> list[ArrayType]:
    """Those of the result. The new contents of any Refs follow them."""
    if isinstance(stage, jax.stages.Lowered):
        avals = stage._lowering.compile_args["global_out_avals"]
    else:
        avals = getattr(stage, "_executable", stage).out_avals
    return [ArrayType.of(aval) for aval in avals[: stage.out_tree.num_leaves]]


def _result_of(stage: Any) -> tuple[list[str], Returned]:
    def describe(tracers: list[Any]) -> tuple[list[str], Returned]:
        result = Tree({"": stage.out_tree.unflatten(tracers)}, as_graphs=False)
        return list(result.leaves), returned_of(result, list(result.leaves))

    return with_tracers(_output_types(stage), describe)  # type: ignore[no-any-return]


def _of_stage(stage: Any) -> Program:
    """A stage knows the structure of its arguments, without the static ones."""
    types, names = _input_types(stage), _names_in(stage)
    tree = with_tracers(types, lambda x: Tree(names.bind(*stage.in_tree.unflatten(x)), False))
    inputs = [Input(path, type_) for path, type_ in zip(tree.leaves, types, strict=True)]
    leaves = {x.path: x.type for x in inputs}
    arguments = Arguments(names, tree.nodes, leaves, False, jax.enable_x64.value)
    outputs, returned = _result_of(stage)
    return Program(stage, inputs, outputs, arguments, returned)


def _flat_names(stage: Any) -> Sequence[str]:
    """JAX's own name for each flat argument, if it has kept them."""
    if isinstance(stage, jax.export.Exported):
        return jax_exported.argument_names(stage)
    if isinstance(stage, jax.stages.Lowered):
        info = stage._lowering.compile_args.get("all_args_info")
    else:
        info = getattr(getattr(stage, "_executable", None), "_all_args_info", None)
    names = getattr(getattr(info, "debug_info", None), "arg_names", None)
    count = stage.in_tree.num_leaves
    return names[len(names) - count :] if names and len(names) >= count else [""] * count


def _names_in(stage: Any) -> Names:
    flat, names = list(_flat_names(stage)), []
    for argument in stage.in_tree.children()[0].children():
        names.append(re.split(r"[.\[]", max(flat[: argument.num_leaves], default=""))[0])
        flat = flat[argument.num_leaves :]
    return Names(
        tuple(
            name if name not in ("", "args") and names.count(name) == 1 else f"args[{number}]"
            for number, name in enumerate(names)
        ),
        rest=SURPLUS,
    )


def _of_exported_call(
    exported: Any, args: Sequence[Any] | None, kwargs: Mapping[str, Any] | None
) -> Program:
    if args is None and kwargs is None:
        args, kwargs = jax_exported.abstract_arguments(exported)
    names, keywords = _names_in(exported), tuple(sorted(kwargs or ()))
    arguments = names.bind(args or (), kwargs or {})
    return _of_plain(
        Call(exported.call, exported.fun_name, arguments, keywords, frozenset(), names)
    )


# Flax NNX and Equinox rearrange the arguments for `jax.jit`, and have stages that wrap JAX's.


def _inner_stage(wrapper: Any) -> Any:
    return getattr(wrapper, "lowered", None) or getattr(wrapper, "compiled", None)


def _call_of_wrapper(wrapper: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
    def function() -> None: ...

    if hasattr(wrapper, "jit_wrapped"):
        return jax_calls.call_of(wrapper.jit_wrapped, args, kwargs)
    signature, arrays, rest, *_ = wrapper.info
    combine = pjrt.probe("hashable_combine", "equinox._compile_utils")
    vars(function).update(__signature__=signature, __wrapped__=combine(arrays, rest))
    return jax_calls.call_of(function, args, kwargs)


def _lowered_by_library(call: Call) -> tuple[Any, Any]:
    """The library's own `Lowered`, and JAX's `Traced` if that can be had."""
    tree = Tree(call.arguments)
    abstract = {path: leaf for path, leaf in tree.leaves.items() if is_abstract(leaf)}

    def lowered(stand_ins: Sequence[Any]) -> tuple[Any, Any]:
        leaves = {**tree.leaves, **dict(zip(abstract, stand_ins, strict=True))}
        args, kwargs = call.split(tree.structure.unflatten(list(leaves.values())))
        if hasattr(type(call.function), "trace"):
            traced = call.function.trace(*args, **kwargs)
            return traced.lower(), traced.traced
        wrapper, inner = (
            call.function.lower(*args, **kwargs),
            getattr(call.function, "_cached", None),
        )
        return wrapper, inner and inner.trace(*wrapper.preprocess(wrapper.info, args, kwargs, True))

    if abstract and library_of(call.function) == "equinox":  # It would hold them static.
        return with_tracers(list(abstract.values()), lowered)  # type: ignore[no-any-return]
    return lowered(list(abstract.values()))


class _Recorder:
    """Stands for an executable, to see what a library gives it and does with its results."""

    def __init__(self, result: Any) -> None:
        self.result = result
        self.arrays: list[Any] = []

    def compile(self, *_args: Any, **_kwargs: Any) -> "_Recorder":
        return self

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        self.arrays = [leaf for leaf in jax.tree.leaves((args, kwargs)) if is_array(leaf)]
        return self.result


def _of_wrapper(wrapper: Any, call: Call) -> Program:
    """Finds the paths by following tracers through the library's own call, which runs nothing."""
    stage, tree = _inner_stage(wrapper), Tree(call.arguments)
    static = call.named(*jax_calls.static_arguments(call.function))
    takes_numbers = library_of(wrapper) == "flax"
    types = {
        path: leaf if is_abstract(leaf) else jax.typeof(leaf)
        for path, leaf in tree.leaves.items()
        if not is_under(path, static)
        and (is_array(leaf) or (takes_numbers and type(leaf) in SCALARS))
    }
    own = Tree({"model": getattr(call.function, "__wrapped__", None)}).leaves

    def follow(tracers: list[Any]) -> Program:
        given, results = dict(zip(types, tracers, strict=False)), tracers[len(types) :]
        recorder = _Recorder(stage.out_tree.unflatten(results))
        if hasattr(wrapper, "lowered"):
            compiled = dataclasses.replace(wrapper, lowered=recorder).compile()
        else:
            compiled = dataclasses.replace(wrapper, compiled=recorder)
        result, updates = run_on(call, compiled, tree, given)

        paths = {id(leaf): path for path, leaf in (*own.items(), *given.items())}
        inputs = []
        for array, type_, name in zip(
            recorder.arrays, _input_types(stage), _flat_names(stage), strict=True
        ):
            path = paths.get(id(array), name)
            is_passed = path in given and not call.is_held(path)
            inputs.append(Input(path, type_, None if is_passed else tree.leaves.get(path, array)))
        paths = {id(leaf): path for path, leaf in (*updates.items(), *result.leaves.items())}
        outputs = [paths.get(id(tracer), "unused") for tracer in results]
        return Program(stage, inputs, outputs, None, returned_of(result, outputs))

    program: Program = with_tracers([*types.values(), *_output_types(stage)], follow)
    return dataclasses.replace(
        program, arguments=_arguments(call, program.inputs), definition=call.definition
    )


def text_of(program: Any) -> str | None:
    """The HLO of one of JAX's stages, or of an object of jaxlib's. It is safe to print here."""
    if isinstance(program, jax.stages.Compiled):
        return pjrt.printed(program.runtime_executable().hlo_modules()[0])  # type: ignore[union-attr]
    if isinstance(program, jax.stages.Lowered):
        state = program._lowering.compile_args.get("shape_poly_state")
        if getattr(state, "uses_dim_vars", False):
            return pjrt.text_of_mlir(jax_exported.refined(program.compiler_ir()))
        text = pjrt.printed(program.compiler_ir("hlo").get_hlo_module())  # type: ignore[union-attr]
        return pjrt.with_counts(text, program.compiler_ir())
    if hasattr(program, "mlir_module_serialized"):
        return pjrt.text_of_stablehlo(program.mlir_module_serialized)
    if isinstance(program, pjrt.probe("Module", "jaxlib.mlir.ir")):
        return pjrt.text_of_mlir(program)
    if hasattr(program, "get_hlo_module"):
        program = program.get_hlo_module()
    return pjrt.printed(program) if hasattr(program, "as_serialized_hlo_module_proto") else None
