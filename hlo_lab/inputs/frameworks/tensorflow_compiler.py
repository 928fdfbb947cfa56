"""Asks TensorFlow's compiler for the HLO of a concrete function.

It compiles copies of the function's definitions, so that it can change them for XLA.
"""

import itertools
import re
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.compiler.xla.service.hlo_pb2 import HloModuleProto
from tensorflow.python.eager import context
from tensorflow.python.ops.resource_variable_ops import get_eager_safe_handle_data

from hlo_lab.inputs.candidates import relocated
from hlo_lab.inputs.frameworks.tensorflow_lines import functions_called
from hlo_lab.inputs.protos.modules import binary_candidate
from hlo_lab.ir.diagnostics import errors, report
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Computation, Instruction, Module

_COPIES = itertools.count()
_PROBES, _PROBING = itertools.count(), threading.Lock()
_COUNTS = (tf.int32.as_datatype_enum, tf.int64.as_datatype_enum)
_PRINT_TARGET = "tf.print"


@dataclass(frozen=True)
class Lowered:
    """A function's module, and what its parameters and extra outputs stand for."""

    module: Module
    parameters: list[int]
    """For each parameter, its place among the function's inputs. XLA folded the others in."""
    updates: list[int]
    """For each output after the function's own, the parameter whose variable it updates."""
    asserts: list[str]
    """The names of the asserts, which XLA ignores."""


def lower(function: Any, arguments: Sequence[Any], name: str, inline: str = "") -> Lowered:
    """Lowers a concrete function for flat tensors or specs. `inline` names one that it calls."""
    inputs = [*arguments, *function.captured_inputs]
    definitions = _Definitions(f"_{next(_COPIES)}", inline)
    main = definitions.copy(function.function_def)
    module = definitions.compile(main, arguments, function.captured_inputs, name)
    kept = list(range(len(inputs)))
    if len(module.entry.parameters) < len(inputs):
        kept = _unfolded(function, arguments, name)
    aliases = re.findall(r"\{(\d*)\}: \((\d+),", module.attributes.get("input_output_alias", ""))
    updates = [int(number) for _, number in sorted(aliases, key=lambda x: int(x[0] or 0))]
    outputs = len(list(module.entry.root.shape.leaves()))
    expected = len(kept), len(main.signature.output_arg) + len(updates)
    if (len(module.entry.parameters), outputs) != expected:
        raise HloLabError(
            f"The HLO of {name} has {len(module.entry.parameters)} parameters and {outputs} "
            f"outputs, but its graph has {expected[0]} and {expected[1]}."
        )
    if definitions.prints:
        module = relocated(module, module.document, _as_callback)
    module = replace(module, callbacks=tuple(definitions.prints))
    return Lowered(module, kept, updates, definitions.asserts)


def _unfolded(function: Any, arguments: Sequence[Any], name: str) -> list[int]:
    """TensorFlow does not say what it folded in, so this has a copy return each of its inputs."""
    definitions = _Definitions(f"_{next(_COPIES)}")
    main = definitions.copy(function.function_def)
    first, resource = len(main.signature.output_arg), tf.resource.as_datatype_enum
    inputs = main.signature.input_arg
    tensors = [number for number, x in enumerate(inputs) if x.type != resource]
    for number in tensors:
        main.signature.output_arg.add(name=f"probe_{number}", type=inputs[number].type)
        main.ret[f"probe_{number}"] = inputs[number].name
    entry = definitions.compile(main, arguments, function.captured_inputs, name).entry
    outputs = entry.root.operands[first:] if entry.root.opcode == "tuple" else [entry.root_name]
    folded = {n for n, x in zip(tensors, outputs, strict=False) if not _is_parameter(entry, x)}
    return [number for number in range(len(inputs)) if number not in folded]


def folded_variables(function: Any, arguments: Sequence[Any], handles: Sequence[Any]) -> list[Any]:
    """Of these variables, those whose values are in the HLO, though they stay parameters.

    They are those for which another value gives other HLO, or none.
    """
    definitions = _Definitions(f"_{next(_COPIES)}")
    main = definitions.copy(function.function_def)

    def compiled(changed: Sequence[Any]) -> Module | None:
        others = {id(x): tf.Variable(np.array(value_of(x) + 1, value_of(x).dtype)) for x in changed}
        captured = [
            others[id(x)].handle if id(x) in others else x for x in function.captured_inputs
        ]
        try:
            return definitions.compile(main, arguments, captured, "")
        except (ValueError, tf.errors.OpError):
            return None

    # What XLA needs to know is shapes, axes, counts and the limits of ranges.
    kinds = map(_shape_and_type, handles)
    counts = [
        x
        for x, kind in zip(handles, kinds, strict=True)
        if kind.dtype in _COUNTS or not kind.shape.dim
    ]
    if not counts or compiled(counts) == (original := compiled([])):
        return []
    return [handle for handle in counts if compiled([handle]) != original]


def count_modules() -> int:
    """How many modules TensorFlow's XLA has made, which grows with each compile.

    XLA numbers them, so this has it make an empty one. That takes less than a millisecond.
    """
    with _PROBING:
        data = context.context().get_compiler_ir(
            device_name="/job:localhost/replica:0/task:0/device:CPU:0",
            platform_name=None,
            function_name=_empty_function().name,
            flat_args=[],
            captured_inputs=[],
            stage="hlo_serialized",
        )
        return int(HloModuleProto.FromString(data).id) - next(_PROBES)


@cache
def _empty_function() -> Any:
    return tf.function(lambda: (), autograph=False).get_concrete_function()


def value_of(tensor: Any) -> Any:
    """A NumPy copy of a tensor, or of the variable that it is the handle of. None for a spec."""
    if isinstance(tensor, tf.TensorSpec):
        return None
    if tensor.dtype == tf.resource:
        dtype = _shape_and_type(tensor).dtype
        tensor = tf.raw_ops.ReadVariableOp(resource=tensor, dtype=dtype)
    return np.array(tensor.numpy())


def _shape_and_type(handle: Any) -> Any:
    return get_eager_safe_handle_data(handle).shape_and_type[0]


def _is_parameter(entry: Computation, name: str) -> bool:
    """Follows an output back through the reshapes and tuples that TensorFlow puts around it."""
    while (instruction := entry.by_name[name]).operands:
        name = instruction.operands[0]
        if instruction.opcode == "get-tuple-element":
            name = entry.by_name[name].operands[instruction.attributes.integer("index") or 0]
    return instruction.opcode == "parameter"


@dataclass
class _Definitions:
    """Copies of function definitions, under names of their own."""

    suffix: str
    inline: str = ""
    copies: dict[str, Any] = field(default_factory=dict)
    prints: list[Callable[..., Any]] = field(default_factory=list)
    asserts: list[str] = field(default_factory=list)

    def copy(self, original: Any) -> Any:
        """Copies a definition, and those that it calls."""
        name = original.signature.name
        definition = self.copies[name] = type(original)()
        definition.CopyFrom(original)
        definition.signature.name += self.suffix
        nodes = {node.name: node for node in definition.node_def}
        for node in nodes.values():
            for callee in functions_called(node):
                if callee.name == self.inline:
                    node.attr.pop("_XlaMustCompile", None)
                if callee.name not in self.copies:
                    self.copy(context.get_function_def(callee.name))
                callee.name += self.suffix
            if node.op in ("Assert", "CheckNumerics"):
                self.asserts.append(node.name)
            elif node.op == "PrintV2":
                self._print_by_callback(node, nodes[node.input[0].partition(":")[0]], definition)
        if name == self.inline:
            for key in ("_noinline", "_XlaMustCompile"):
                definition.attr.pop(key, None)
        return definition

    def _print_by_callback(self, node: Any, text: Any, definition: Any) -> None:
        """XLA has no strings, so a custom-call hands the tensors to Python, which prints them."""
        format_: Callable[..., Any]
        if text.op == "StringFormat":
            template, placeholder = text.attr["template"].s, text.attr["placeholder"].s
            settings = {"placeholder": placeholder, "summarize": text.attr["summarize"].i}
            format_ = partial(tf.raw_ops.StringFormat, template=template, **settings)
            types = list(text.attr["T"].list.type)
        elif text.op == "Const":
            constant = tf.make_ndarray(text.attr["value"].tensor)
            format_, types = (lambda inputs: constant), []
        else:
            return
        stream, end = node.attr["output_stream"].s, node.attr["end"].s

        def print_(*arrays: Any) -> tuple[()]:
            inputs = [tf.constant(array) for array in arrays]
            tf.raw_ops.PrintV2(input=format_(inputs=inputs), output_stream=stream, end=end)
            return ()

        node.op = "XlaCustomCallV2"
        node.input[:] = [*text.input, *node.input[1:]]
        node.attr.clear()
        node.attr["call_target_name"].s = _PRINT_TARGET.encode()
        node.attr["backend_config"].s = str(len(self.prints)).encode()
        node.attr["has_side_effect"].b = True
        node.attr["operand_dtypes"].list.type[:] = types
        for key in ("operand_dtypes", "result_dtypes", "result_shapes"):
            node.attr[key].list.SetInParent()
        if text.op == "StringFormat":
            text.op = "NoOp"
            text.attr.clear()
            del text.input[:]
        self.prints.append(print_)

    def compile(
        self, main: Any, arguments: Sequence[Any], captured: Sequence[Any], name: str
    ) -> Module:
        """The module of one of the copies."""
        runtime, added = context.context(), []
        try:
            for definition in self.copies.values():
                runtime.add_function_def(definition)
                added.append(definition.signature.name)
            # Left to find the device, TensorFlow would draw a random number from the user's seed.
            device = tf.raw_ops.Fill(dims=[], value=0.0).device
            data = runtime.get_compiler_ir(
                device_name=device,
                platform_name=None,
                function_name=main.signature.name,
                flat_args=list(arguments),
                captured_inputs=list(captured),
                stage="hlo_serialized",  # The text leaves out large constants.
            )
        finally:
            for copy in added:
                runtime.remove_function(copy)
        candidate = binary_candidate(data, name)
        assert candidate
        if faults := errors(candidate.module.findings):
            raise HloLabError(f"TensorFlow's HLO for {name} cannot be read.\n{report(faults)}")
        return candidate.module


def _as_callback(_: Computation, instruction: Instruction) -> Instruction:
    """Gives the custom-call of a print the form that XLA has for calls to Python."""
    if instruction.custom_call_target != _PRINT_TARGET:
        return instruction
    index = instruction.attributes["backend_config"].strip('"')
    attributes = instruction.attributes.updated(
        custom_call_target='"xla_ffi_python_cpu_callback"',
        api_version="API_VERSION_TYPED_FFI",
        backend_config=f"{{index = {index} : ui64}}",
    )
    return replace(instruction, attributes=attributes)
