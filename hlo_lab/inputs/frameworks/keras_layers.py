"""Finds the lines that made a Sequential or functional model's layers.

No line of the user's is on the stack when such a model runs, and Keras does not keep where a layer
was made. So this looks in the user's code for the one place that makes just these layers.
"""

import ast
import linecache
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

from hlo_lab.inputs.frameworks.frame_tables import Frame
from hlo_lab.ir.frames import is_library

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)


def is_layer(value: object) -> bool:
    """Whether this is a Keras layer or model."""
    packages = (sys.modules.get(name) for name in ("keras", "tf_keras"))
    return any(package and isinstance(value, package.layers.Layer) for package in packages)


def line_finder(source: object) -> Callable[[str], Frame | None]:
    """A function from the name of an op to the line that made its layer, if that is certain."""
    model = getattr(source, "__self__", source)

    @cache
    def frames() -> dict[str, Frame]:
        return _made_at(model, list(_calls_by_scope())) if is_layer(model) else {}

    def find(op_name: str) -> Frame | None:
        for scope in op_name.split("/")[-2::-1]:
            # A layer that is used again gets a number.
            if found := frames().get(scope) or frames().get(re.sub(r"_\d+$", "", scope)):
                return found
        return None

    return find


Calls = list[tuple[ast.Call, Frame]]


def _made_at(model: Any, scopes: list[Calls]) -> dict[str, Frame]:
    """The line of each layer by its name, with those of the models inside the model."""
    layers = [x for x in getattr(model, "layers", [model]) if type(x).__name__ != "InputLayer"]
    frames: dict[str, Frame] = {}
    for inner in (x for x in layers if hasattr(x, "get_layer")):
        frames |= _made_at(inner, scopes)
    layers = [x for x in layers if not hasattr(x, "get_layer")]
    matches = [calls for scope in scopes for calls in _matches(layers, scope)]
    # A cell that ran several times is there under as many names, and its last run counts.
    places = {
        tuple((frame.line, frame.function, ast.dump(call)) for call, frame in calls)
        for calls in matches
    }
    if len(places) == 1:
        calls = matches[-1]
        frames |= {layer.name: frame for layer, (_, frame) in zip(layers, calls, strict=True)}
    return frames


def _matches(layers: Sequence[Any], scope: Calls) -> Iterator[Calls]:
    """The runs of calls that make these layers in this order, with no other layer among them."""
    kinds = {type(layer) for layer in layers}
    calls = [pair for pair in scope if any(_is_called(kind, pair[0]) for kind in kinds)]
    for start in range(len(calls) - len(layers) + 1 if layers else 0):
        run = calls[start : start + len(layers)]
        if all(_makes(call, layer) for (call, _), layer in zip(run, layers, strict=True)):
            yield run


def _is_called(kind: type, call: ast.Call) -> bool:
    name = getattr(call.func, "attr", getattr(call.func, "id", ""))
    keras = sys.modules.get(kind.__module__.partition(".")[0])
    # Some classes have two names, such as MaxPool2D and MaxPooling2D.
    return name == kind.__name__ or getattr(getattr(keras, "layers", None), name, None) is kind


def _makes(call: ast.Call, layer: Any) -> bool:
    """Whether the call is of the layer's class, and no literal in it contradicts the layer."""
    if not _is_called(type(layer), call):
        return False
    code = type(layer).__init__.__code__
    given = [*zip(code.co_varnames[1 : code.co_argcount], call.args, strict=False)]
    for name, node in given + [(x.arg or "", x.value) for x in call.keywords]:
        actual = getattr(layer, name, None)
        actual = getattr(actual, "__name__", actual) if name == "activation" else actual
        is_comparable = isinstance(node, ast.Constant) and type(actual) is type(node.value)
        if is_comparable and isinstance(node, ast.Constant) and actual != node.value:
            return False
    return True


def _calls_by_scope() -> Iterator[Calls]:
    """For each function and top level of the user's files and cells, its calls in order."""
    for file in _user_files():
        text = "".join(linecache.getlines(file))
        try:
            pending: list[ast.AST] = (
                [ast.parse(text)] if re.search("keras|layers|Sequential", text) else []
            )
        except (SyntaxError, ValueError, RecursionError):
            continue
        while pending:
            scope = pending.pop()
            calls, nodes = [], list(ast.iter_child_nodes(scope))
            while nodes:
                if isinstance(node := nodes.pop(), _SCOPES):
                    pending.append(node)
                else:
                    nodes += ast.iter_child_nodes(node)
                    calls += [node] if isinstance(node, ast.Call) else []
            name = getattr(scope, "name", "<module>")
            # In `b(a(x))`, the inner call ends first, and is the first to run.
            calls.sort(key=lambda x: (x.end_lineno or 0, x.end_col_offset or 0))
            yield [(call, Frame(file, call.lineno, name)) for call in calls]


def _user_files() -> list[str]:
    modules = (getattr(x, "__dict__", {}).get("__file__") for x in list(sys.modules.values()))
    files = dict.fromkeys([*modules, *linecache.cache])  # A notebook keeps its cells there.
    return [x for x in files if isinstance(x, str) and not is_library(x)]
