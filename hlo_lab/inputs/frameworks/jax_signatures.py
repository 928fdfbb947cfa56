"""Pairs the parameters and outputs of a module with those of the JAX program that it came from."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax

from hlo_lab.inputs.candidates import with_findings
from hlo_lab.inputs.frameworks.jax_binding import (
    ArrayType,
    JaxBinding,
    Shards,
    is_abstract,
    to_numpy,
)
from hlo_lab.inputs.frameworks.jax_lowering import Input, Program
from hlo_lab.inputs.frameworks.jax_trees import data_of
from hlo_lab.ir.diagnostics import Finding, Severity
from hlo_lab.ir.frames import Source
from hlo_lab.ir.module import Module
from hlo_lab.ir.shapes import ArrayShape
from hlo_lab.ir.wording import listing
from hlo_lab.values.dtypes import dtype_of


class _Flat(NamedTuple):
    """The parameters and outputs that JAX gave a module, without the tokens that come first."""

    inputs: list[Input]
    outputs: list[str]
    dropped: list[str]


def with_signature(
    module: Module, program: Program, args: Sequence[Any] | None, kwargs: Mapping[str, Any] | None
) -> Module:
    """The module with its paths and its binding, and with the arguments as its inputs."""
    is_given = args is not None or kwargs is not None
    if program.returned is None:
        return _with_leaves(module, args, kwargs) if is_given else module
    inputs, outputs, dropped = _flat(program)
    if dropped:
        message = f"JAX dropped what the function does not use: {listing(dropped)}"
        module = _noted(module, "load.unused-arguments", "note", message, program.definition)
    if program.undone:
        message = (
            f"the function stores arrays in {listing(program.undone, most=4)}, which a run "
            "leaves unchanged. Return them to get their new values"
        )
        module = _noted(module, "load.side-effects", "note", message)
    shapes = [parameter.shape for parameter in module.entry.parameters]
    tokens = len(shapes) - len(inputs)
    if (
        tokens < 0
        or tokens + len(outputs) != len(list(module.entry.root.shape.leaves()))
        or not all(map(_is_token, shapes[:tokens]))
    ):
        return _without_inputs(module) if is_given else module

    paths = ["token"] * tokens + [x.path for x in inputs], ["token"] * tokens + outputs
    if program.arguments is None:
        module = module.with_signature(*paths, None)
        return _without_inputs(module) if is_given else module

    has_x64 = program.arguments.has_x64
    held = {x.path: to_numpy(x.path, x.held, x.type, has_x64) for x in inputs if x.held is not None}
    held |= {
        x.path: None for x, shape in zip(inputs, shapes[tokens:], strict=True) if _is_token(shape)
    }
    parameters = (*[None] * tokens, *(held.get(x.path, x.path) for x in inputs))
    shards = _shards(program.stage, tokens)
    binding = JaxBinding(program.arguments, parameters, program.returned, tokens, *shards)
    if any(is_abstract(x.held) for x in inputs):
        return module.with_signature(*paths, None)  # The model itself has no weights yet.
    module = module.with_signature(*paths, binding)
    if not is_given and program.arguments.leaves:
        return module
    arrays = program.arguments.arrays(args or (), kwargs or {})
    if any(arrays[x.path] is None for x in inputs if x.path not in held):
        return module
    return replace(module, inputs=binding.placed(arrays))


def _flat(program: Program) -> _Flat:
    """JAX may put the function's constants before its arguments, and puts its Refs after them."""
    stage = program.stage
    if isinstance(stage, jax.stages.Lowered):
        facts = stage._lowering.compile_args
        constants, kept, refs = stage._lowering.const_args, facts["kept_var_idx"], facts.get("mut")
    elif isinstance(stage, jax.stages.Compiled):
        executable: Any = stage._executable
        constants, kept = stage._params.const_args, executable._kept_var_idx
        refs = getattr(executable.unsafe_call, "mut", None)
    else:
        constants, kept, refs = [], stage.module_kept_var_idx, None
    numbered = list(enumerate([*_held("constants", constants), *program.inputs]))
    inputs = [x for number, x in numbered if number in kept]
    outputs = list(program.outputs)
    if refs:
        inputs += _held("refs", refs.in_mut)
        outputs += [inputs[number].path for number in refs.out_mut if number is not None]
    return _Flat(inputs, outputs, [x.path for number, x in numbered if number not in kept])


def _held(name: str, values: Sequence[Any]) -> list[Input]:
    return [Input(f"{name}[{n}]", ArrayType.of(value), value) for n, value in enumerate(values)]


def _is_token(shape: object) -> bool:
    return isinstance(shape, ArrayShape) and shape.is_token


def _shards(stage: Any, tokens: int) -> tuple[dict[int, Shards], dict[int, Shards]]:
    """Once a program is compiled for several devices, its parameters and outputs are shards."""
    if not isinstance(stage, jax.stages.Compiled):
        return {}, {}

    def by_number(avals: Sequence[Any], shardings: Sequence[Any]) -> dict[int, Shards]:
        found = {}
        for number, (aval, sharding) in enumerate(zip(avals, shardings, strict=True), tokens):
            if not sharding.is_fully_replicated:
                indices = sharding.devices_indices_map(aval.shape)
                found[number] = Shards(
                    aval.shape, tuple(indices[x] for x in sharding._device_assignment)
                )
        return found

    executable: Any = stage._executable
    return (
        by_number(executable.in_avals, executable._in_shardings),
        by_number(executable.out_avals, executable._out_shardings),
    )


def _with_leaves(
    module: Module, args: Sequence[Any] | None, kwargs: Mapping[str, Any] | None
) -> Module:
    """An object of jaxlib's knows no structure, so its parameters are the leaves in JAX's order."""
    leaves = jax.tree.leaves((args, dict(kwargs or {})))
    shapes = [parameter.shape for parameter in module.entry.parameters]
    arrays = [x for x in shapes if isinstance(x, ArrayShape) and not x.is_token]
    if len(arrays) != len(leaves) or len(arrays) + sum(map(_is_token, shapes)) != len(shapes):
        return _without_inputs(module)
    values = []
    for number, (leaf, shape) in enumerate(zip(leaves, arrays, strict=True)):
        traced = ArrayType(shape.dimensions, dtype_of(shape.element_type))
        values.append(to_numpy(f"Parameter {number}", data_of(leaf), traced, has_x64=False))
    if any(value is None for value in values):
        return module
    return replace(module, inputs=tuple(None if _is_token(x) else values.pop(0) for x in shapes))


def _without_inputs(module: Module) -> Module:
    message = "the arguments do not fit the parameters in shape or type, and were not kept"
    return _noted(module, "load.inputs", "warning", message)


def _noted(
    module: Module, code: str, severity: Severity, message: str, source: Source | None = None
) -> Module:
    source = source or module.source_of(module.entry, module.entry.root)
    finding = Finding(code, severity, message, file=module.document.name, source=source)
    return with_findings(module, [finding])
