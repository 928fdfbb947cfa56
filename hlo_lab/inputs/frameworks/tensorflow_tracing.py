"""Traces a TensorFlow program to a module that has its inputs, its paths and its lines."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import tensorflow as tf

from hlo_lab.inputs.candidates import read_printed, with_findings
from hlo_lab.inputs.frameworks import keras_layers
from hlo_lab.inputs.frameworks.keras_state import Unbuilt
from hlo_lab.inputs.frameworks.tensorflow_arguments import (
    Parameters,
    TensorFlowBinding,
    copied,
    is_array,
    leaves_by_path,
    packed,
    values_by_path,
)
from hlo_lab.inputs.frameworks.tensorflow_compiler import Lowered, folded_variables, lower, value_of
from hlo_lab.inputs.frameworks.tensorflow_lines import CALLS, Lines, graphs_in
from hlo_lab.inputs.frameworks.tensorflow_variables import reachable, variable_of
from hlo_lab.ir.cloning import clone_module, legal_name
from hlo_lab.ir.diagnostics import Finding
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.frames import Source, is_library
from hlo_lab.ir.module import Module
from hlo_lab.ir.wording import listing, shorten
from hlo_lab.syntax.printer import to_text

_Concrete = tf.types.experimental.ConcreteFunction
_Function = tf.types.experimental.PolymorphicFunction
_NODE = re.compile(r"\{\{node ([^}]+)\}\}|node [`']([^`']+)[`']")
_COUNTERS = re.compile(r"^a_(?:inference|forward)_|_\d+(?=[_.])")
_NO_KERNEL = re.compile(r"No registered '(\w+)' OpKernel")
_AFTER_REASON = re.compile(
    r"\s*(?:The op is created at|Stack trace for op definition|\[\[|tf2xla conversion failed)"
)


def read_program(
    source: Any, args: Sequence[Any] | None, kwargs: Mapping[str, Any] | None
) -> Module:
    """Lowers a function, a concrete function, a model, or what `get_compiler_ir` returns."""
    if getattr(source, "__name__", "") == "compiler_ir_generator":
        if args is not None or kwargs is not None:
            raise HloLabError(
                "What experimental_get_compiler_ir returns has its arguments already. "
                "To give others, load the function itself."
            )
        return _read_generator(source)
    name = _name_of(source)
    parameters = _parameters_of(source)
    is_bare = args is None and kwargs is None
    if is_bare:
        args, kwargs = _declared(source)
    arguments = parameters.bind(args or (), kwargs or {})
    try:
        if is_bare and not isinstance(source, _Concrete):
            parameters.signature.bind(*args or ())
        trace = _Trace(source, name, arguments, len(args or ()))
    except HloLabError:
        raise
    except Exception as error:
        hint = " Pass its arguments with hl.load(program, args=...)." if is_bare else ""
        reason = re.sub(r"\x1b\[\d*m", "", f"{type(error).__name__}: {error}")
        raise HloLabError(
            f"TensorFlow could not trace {name}.{hint}\n{shorten(reason, 2000)}"
        ) from error
    return trace.module(parameters)


def _name_of(source: Any) -> str:
    if isinstance(source, _Concrete):
        return str(source.graph.name).strip("<>")
    if keras_layers.is_layer(source):
        return str(source.name)
    return str(getattr(source, "__name__", type(source).__name__)).strip("<>")


def _declared(source: Any) -> tuple[Sequence[Any], Mapping[str, Any]]:
    """The specs that a program has for its positional and keyword arguments."""
    if isinstance(source, _Concrete):
        if source.structured_input_signature is None:
            own = source.inputs[: len(source.inputs) - len(source.captured_inputs)]
            return [tf.TensorSpec.from_tensor(x) for x in own], {}
        args, kwargs = source.structured_input_signature
        return args, kwargs
    return (source.input_signature if isinstance(source, _Function) else None) or (), {}


def _parameters_of(source: Any) -> Parameters:
    try:
        if isinstance(source, _Concrete):
            signature = source.function_type
        else:
            signature = inspect.signature(source.call if keras_layers.is_layer(source) else source)
    except (TypeError, ValueError):
        signature = None
    signature = signature or inspect.Signature()
    args, kwargs = _declared(source)
    names = Parameters(signature, {}).names(len(args))
    specs = {**dict(zip(names, args, strict=True)), **kwargs}
    return Parameters(signature, specs, keras_layers.is_layer(source))


def _traceable(source: Any) -> Any:
    """The program as a `tf.function`. One is copied, so that its own traces stay as they are."""
    if type(source).__name__ == "RestoredFunction" or not isinstance(source, _Function):
        return tf.function(source if inspect.isroutine(source) else partial(source))
    return tf.function(
        source.python_function,
        input_signature=source.input_signature,
        autograph=source._autograph,
        experimental_autograph_options=source._experimental_autograph_options,
    )


class _Trace:
    """A program, traced inside a function whose arguments and results are flat tensors."""

    def __init__(self, source: Any, name: str, arguments: dict[str, Any], positional: int) -> None:
        self._source, self._name, self._arguments = source, name, arguments
        self._positional = positional
        self._leaves = [pair for key, x in arguments.items() for pair in leaves_by_path(key, x)]
        self._tensors = {path: _tensor(path, x) for path, x in self._leaves if is_array(x)}
        self._specs = {path: tf.TensorSpec(x.shape, x.dtype) for path, x in self._tensors.items()}

        def flat(*tensors: Any) -> list[Any]:
            return self._call(dict(zip(self._tensors, tensors, strict=True)))

        flat.__name__ = legal_name(name)
        before = self._objects()
        unbuilt = Unbuilt(value for _, value in before.values())
        was_eager = tf.config.functions_run_eagerly()
        try:
            tf.config.run_functions_eagerly(False)
            # As under jit_compile, so that a loop's gradient keeps values in arrays of fixed size.
            function = tf.function(flat, autograph=False, jit_compile=True)
            self._flat = function.get_concrete_function(*self._specs.values())
        finally:
            tf.config.run_functions_eagerly(was_eager)
        self._found = self._objects()  # This also keeps new variables alive.
        used = [id(x) for x in self._flat.captured_inputs if x.dtype == tf.resource]
        new = [key for key in used if key in self._found and key not in before]
        # What was built has to stay if something that cannot be put back knows of it.
        if self._found.keys() >= set(used) and not self._is_used_by_another_trace(new):
            unbuilt.restore()
        now = self._objects() if new else {}
        self._created = [self._found[key][0] for key in new if key in now]

    def _call(self, tensors: dict[str, Any]) -> list[Any]:
        leaves = [tensors.get(path, leaf) for path, leaf in self._leaves]
        values = packed(list(self._arguments.values()), leaves)
        args = values[: self._positional]
        kwargs = dict(list(zip(self._arguments, values, strict=True))[self._positional :])
        function = self._program = self._source
        if not isinstance(function, _Concrete):
            function = _traceable(function)
            self._program = function.get_concrete_function(*args, **kwargs)
        result = function(*args, **kwargs)
        if isinstance(result, tf.Operation):
            result = None
        outputs = {path: x for path, x in leaves_by_path("", result) if x is not None}
        if strings := [f"result{path}" for path, x in outputs.items() if x.dtype == tf.string]:
            raise HloLabError(f"{self._name} returns strings, which XLA lacks: {listing(strings)}.")
        self._output_paths = list(outputs)
        self._structure = tf.nest.map_structure(
            lambda x: None if x is None else tf.type_spec_from_value(x), result
        )
        return list(outputs.values())

    def _objects(self) -> dict[int, tuple[str, Any]]:
        """What the program can reach, with its path, by its `id` or that of a variable's handle."""
        root = "function" if isinstance(self._source, _Function | partial) else "model"
        found: dict[int, tuple[str, Any]] = {}
        for path, value in reachable([*self._arguments.items(), (root, self._source)]):
            found.setdefault(_key(value), (path, value))
        return found

    def _is_used_by_another_trace(self, keys: Sequence[int]) -> bool:
        """Whether a `tf.function` that the program calls has kept a trace with these variables."""
        graphs = graphs_in(self._program.graph)
        called = (graph for name, graph in graphs.items() if name.startswith("__"))
        return any(_key(variable) in keys for graph in called for variable in graph.variables)

    def module(self, parameters: Parameters) -> Module:
        """The module, with its inputs unless an argument is only a spec."""
        captured = self._flat.captured_inputs
        lines = Lines(self._flat.graph, keras_layers.line_finder(self._source))
        abstract = [x for x, tensor in self._tensors.items() if isinstance(tensor, tf.TensorSpec)]
        tensors, lowered = self._lower(lines, abstract)
        folded = [x for n, x in enumerate(self._tensors) if n not in lowered.parameters]
        if unknown := [path for path in folded if path in abstract]:
            raise HloLabError(f"XLA needs the value of {listing(unknown)}, and not only a spec.")

        given = values_by_path(self._arguments)
        variables = {x: value for x, value in given.items() if variable_of(value) is not None}
        first_paths = {_key(value): path for path, value in reversed(variables.items())}
        passed = [handle for handle in captured if id(handle) in first_paths]
        folded += [first_paths[id(x)] for x in folded_variables(self._flat, tensors, passed)]
        own_names = _own_names(self._program, captured)
        own_names |= {key: self._found[key][0] for key in own_names.keys() & self._found.keys()}
        # Each of the function's inputs: its path, its tensor, and whether it is an argument.
        everything = [(path, x, True) for path, x in zip(self._tensors, tensors, strict=True)]
        for key, x in zip(map(id, captured), captured, strict=True):
            everything.append((first_paths.get(key) or own_names[key], x, key in first_paths))
        kept = [everything[number] for number in lowered.parameters]
        paths, inputs = [path for path, _, _ in kept], [value_of(x) for _, x, _ in kept]

        specs = self._specs | {x: _spec(variable_of(value)) for x, value in variables.items()}
        constants = {path: value for path, value in given.items() if path not in specs}
        constants |= parameters.left_out(self._arguments)
        constants |= {path: given[path] for path in folded}
        binding = TensorFlowBinding(
            parameters,
            specs,
            {
                x: copied(value) if hasattr(value, "__array__") else value
                for x, value in constants.items()
            },
            {path: first_paths[_key(value)] for path, value in variables.items()},
            [path if is_given else x for (path, _, is_given), x in zip(kept, inputs, strict=True)],
            self._structure,
        )
        call = next((op.name for op in self._flat.graph.get_operations() if op.type in CALLS), "")
        module = lines.annotate(lowered.module, paths, hidden_scope=call)
        module = _finished(module, self._name)
        module = replace(module, inputs=None if abstract else tuple(inputs))
        outputs = [*self._output_paths, *(paths[number] for number in lowered.updates)]
        module = module.with_signature(paths, outputs, binding)
        return _with_notes(module, self._source, lowered, lines, folded, self._created)

    def _lower(self, lines: Lines, abstract: Sequence[str]) -> tuple[list[Any], Lowered]:
        """TensorFlow takes either all specs or none, and folds in only what has a value."""
        inline = self._program.name.decode()
        if abstract:
            specs = list(self._specs.values())
            try:
                return specs, _lower(self._flat, specs, self._name, lines, inline)
            except HloLabError:
                if len(abstract) == len(specs):
                    raise
        tensors = [
            x if tf.is_tensor(x) else tf.ones(x.shape, x.dtype) for x in self._tensors.values()
        ]
        try:
            return tensors, _lower(self._flat, tensors, self._name, lines, inline)
        except HloLabError as error:
            if not abstract:
                raise
            raise HloLabError(f"{error}\nIt may need the value of {listing(abstract)}.") from error


def _key(value: object) -> int:
    variable = variable_of(value)
    return id(value if variable is None else variable.handle)


def _spec(variable: Any) -> Any:
    return tf.TensorSpec(variable.shape, variable.dtype)


def _own_names(function: Any, captured: Sequence[Any]) -> dict[int, str]:
    """What a concrete function alone can tell: a variable's name, or else its place."""
    paths = {id(x): f"captured_inputs[{number}]" for number, x in enumerate(captured)}
    names = [variable.name.partition(":")[0] for variable in function.variables]
    for number, (name, variable) in enumerate(zip(names, function.variables, strict=True)):
        is_telling = name[:1].isidentifier() and name != "Variable" and names.count(name) == 1
        paths[id(variable.handle)] = name if is_telling else f"variables[{number}]"
    return paths


def _tensor(path: str, value: Any) -> Any:
    if isinstance(value, tf.TensorSpec) and not value.shape.is_fully_defined():
        raise HloLabError(
            f"XLA needs every size of {path}, whose shape is {value.shape}. "
            "Give a tensor or a whole tf.TensorSpec for it, in args=."
        )
    if not isinstance(value, tf.TensorSpec | tf.Tensor):
        value = tf.convert_to_tensor(copied(value))
    if value.dtype == tf.string:
        raise HloLabError(f"{path} is a tensor of strings, which XLA does not have.")
    return value


def _lower(
    function: Any, arguments: Sequence[Any], name: str, lines: Lines, inline: str = ""
) -> Lowered:
    try:
        return lower(function, arguments, f"<{name}>", inline)
    except (ValueError, tf.errors.OpError) as error:
        message = str(error).removeprefix("Failed getting HLO text: '").removesuffix("'")
        nodes = [first or second for first, second in _NODE.findall(message)]
        source = next(filter(None, map(lines.source, nodes)), None)
        reason = shorten(_AFTER_REASON.split(message)[0], 1500)
        if missing := _NO_KERNEL.search(reason):
            reason = f"It lacks the op {missing[1]}, or lacks it for these types, such as strings."
        place = f" at {source}" if source else ""
        raise HloLabError(f"XLA cannot compile {name}{place}.\n{reason}") from error


def _finished(module: Module, name: str) -> Module:
    """The module without the numbers that TensorFlow counts its traces by, and with its own text.

    So two loads of a program give the same names.
    """
    names = {}
    for number, old in enumerate(module.computations, 1):
        stem = name if old == module.entry_name else _COUNTERS.sub("", old).rpartition(".")[0]
        names[old] = legal_name(f"{stem.strip('_') or 'computation'}.{number}")
    text = to_text(replace(clone_module(module, callees=names), name=legal_name(name)))
    return replace(read_printed(text, f"<{name}>"), callbacks=module.callbacks, is_live=True)


def _definition_of(source: Any, module: Module) -> Source | None:
    """The line that defines a program, or else the first that has an instruction."""
    function = inspect.unwrap(getattr(source, "python_function", getattr(source, "call", source)))
    code = getattr(function, "__code__", None)
    if code and not is_library(code.co_filename):
        return Source(code.co_filename, code.co_firstlineno)
    return next(filter(None, (x.source for x in module.entry.instructions)), None)


def _with_notes(
    module: Module,
    program: Any,
    lowered: Lowered,
    lines: Lines,
    folded: Sequence[str],
    new: Sequence[str] = (),
) -> Module:
    note = partial(
        Finding, severity="note", file=module.document.name, source=_definition_of(program, module)
    )
    notes = []
    if folded:
        message = f"XLA needs to know {listing(folded)}, and so the module has that as a constant"
        notes.append(note("load.constant-arguments", message=message))
    if new:
        message = f"the program created {listing(new)}, as it does whenever it is first called"
        notes.append(note("load.new-variables", message=message))
    for source in dict.fromkeys(map(lines.source, lowered.asserts)):
        notes.append(note("load.assert", message="XLA ignores this assert", source=source))
    return with_findings(module, notes)


def _read_generator(generator: Callable[..., Any]) -> Module:
    """What `experimental_get_compiler_ir` returns holds a concrete function and flat arguments."""
    held = inspect.getclosurevars(generator).nonlocals
    function = held["concrete_fn"]
    arguments = list(held.get("filtered_flat_args", held.get("filtered_flat_specs", ())))
    name, lines = _name_of(function), Lines(function.graph)
    lowered = _lower(function, arguments, name, lines)
    captured = _own_names(function, function.captured_inputs)
    names = [x.op.name for x in function.inputs[: len(arguments)]]
    names += [captured[id(x)] for x in function.captured_inputs]
    values = [*arguments, *function.captured_inputs]
    paths = [names[number] for number in lowered.parameters]
    inputs = tuple(value_of(values[number]) for number in lowered.parameters)
    is_abstract = any(value is None for value in inputs)
    module = _finished(lines.annotate(lowered.module, paths), name)
    module = replace(module, inputs=None if is_abstract else inputs)
    outputs = [x for x, leaf in leaves_by_path("", function.structured_outputs) if leaf is not None]
    module = module.with_signature(paths, [*outputs, *(paths[n] for n in lowered.updates)], None)
    folded = [x for number, x in enumerate(names) if number not in lowered.parameters]
    return _with_notes(module, function, lowered, lines, folded)
