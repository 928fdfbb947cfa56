"""Finds the lines that made a Sequential or functional model's layers.

No line of the user's is on the stack when such a model runs, and Keras does not keep where a layer
was made. So this looks in the user's code for the one place that can have made just these layers.
"""

import ast
import inspect
import linecache
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from hlo_lab.inputs.frameworks.frame_tables import Frame
from hlo_lab.ir.frames import is_library

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_BRANCHES = (ast.If, ast.IfExp, ast.BoolOp, ast.Try, ast.Match, ast.For, ast.While)
_COMPREHENSIONS = (ast.ListComp, ast.DictComp, ast.SetComp, ast.GeneratorExp)
_NUMBER = re.compile(r"_(\d+)$")


class _Call(NamedTuple):
    """A call in the user's code."""

    node: ast.Call
    frame: Frame
    statement: ast.AST
    runs_once: bool
    """Whether it is in no branch and no loop."""


def is_layer(value: object) -> bool:
    """Whether this is a Keras layer or model."""
    packages = (sys.modules.get(name) for name in ("keras", "tf_keras"))
    return any(package and isinstance(value, package.layers.Layer) for package in packages)


def line_finder(source: object) -> Callable[[str], Frame | None]:
    """A function from the name of an op to the line that made its layer, if that is certain."""
    model: Any = getattr(source, "__self__", source)
    scopes = cache(lambda: list(_calls_by_scope()))
    frames = cache(lambda owner: _made_at(owner, scopes()))
    layers_by_scope = cache(_layers_by_scope)

    def find(op_name: str) -> Frame | None:
        names = op_name.split("/")[:-1]
        if not (is_layer(model) and model.name in names):
            return None
        owner = layer = model
        for name in names[names.index(model.name) + 1 :]:
            if not _is_model(layer):
                break
            owner, layer = layer, layers_by_scope(layer).get(name)
        return frames(owner).get(id(layer))

    return find


def _is_model(layer: Any) -> bool:
    return hasattr(layer, "get_layer")


def _layers_by_scope(model: Any) -> dict[str, Any]:
    """TensorFlow numbers the scope of a layer that is used again, which may take another's name."""
    levels = sorted(getattr(model, "_nodes_by_depth", {}).items(), reverse=True)
    nodes = [node for _, level in levels for node in level]
    used = [x.operation if hasattr(x, "operation") else x.layer for x in nodes] or model.layers
    graph = sys.modules["tensorflow"].Graph()
    return {graph.unique_name(layer.name): layer for layer in used}


def _made_at(model: Any, scopes: list[list[_Call]]) -> dict[int, Frame]:
    """The line of each of the model's own layers, by its `id`."""
    own = model.layers if _is_model(model) else [model]
    layers = _as_made([x for x in own if type(x).__name__ != "InputLayer" and not _is_model(x)])
    kinds = {type(layer) for layer in layers}
    distinct, files = {}, _module_files()
    for number, scope in enumerate(scopes):
        calls = [x for x in scope if any(_is_called(kind, x.node) for kind in kinds)]
        # A cell that ran several times is there under as many names, and its last run counts.
        is_cell = calls and calls[0].frame.file not in files
        key = tuple((x.frame.function, ast.dump(x.statement)) for x in calls) if is_cell else number
        distinct[key] = calls
    runs = [run for calls in distinct.values() for run in _runs(layers, calls)]
    if len(runs) != 1:
        return {}
    others = [x.node for calls in distinct.values() for x in calls if x not in runs[0]]
    has_rival = [any(_makes(node, layer) for node in others) for layer in layers]
    if all(has_rival):  # A loop or a helper may have made them.
        return {}
    return {
        id(layer): call.frame
        for layer, call, is_doubtful in zip(layers, runs[0], has_rival, strict=True)
        if call.runs_once or not is_doubtful
    }


def _as_made(layers: list[Any]) -> list[Any]:
    """A model lists its layers by depth, but Keras numbers those of a class as they are made."""
    by_stem: dict[str, list[Any]] = {}
    for layer in sorted(layers, key=lambda x: [*map(int, _NUMBER.findall(x.name))]):
        by_stem.setdefault(_NUMBER.sub("", layer.name), []).append(layer)
    return [by_stem[_NUMBER.sub("", x.name)].pop(0) for x in layers]


def _runs(layers: Sequence[Any], calls: list[_Call]) -> Iterator[list[_Call]]:
    """The runs of calls that make these layers in this order, with no other layer among them."""
    for start in range(len(calls) - len(layers) + 1 if layers else 0):
        run = calls[start : start + len(layers)]
        if all(_makes(call.node, layer) for call, layer in zip(run, layers, strict=True)):
            yield run


def _is_called(kind: type, call: ast.Call) -> bool:
    name = getattr(call.func, "attr", getattr(call.func, "id", ""))
    keras = sys.modules.get(kind.__module__.partition(".")[0])
    # Some classes have two names, such as MaxPool2D and MaxPooling2D.
    return name == kind.__name__ or getattr(getattr(keras, "layers", None), name, None) is kind


def _makes(call: ast.Call, layer: Any) -> bool:
    """Whether the call is of the layer's class, and nothing in it contradicts the layer."""
    if not _is_called(type(layer), call):
        return False
    parameters = inspect.signature(type(layer).__init__).parameters
    given = dict(zip(list(parameters)[1:], call.args, strict=False))
    given |= {x.arg or "": x.value for x in call.keywords}
    is_whole = "" not in given and not any(isinstance(x, ast.Starred) for x in call.args)
    # Keras keeps the arguments that a layer was made with, if they are all plain values.
    kept = getattr(getattr(layer, "_auto_config", None), "config", {})
    for name in kept.keys() - given.keys() - {"name"} if is_whole else ():
        if name not in parameters or not _is_alike(parameters[name].default, kept[name]):
            return False
    for name, node in given.items():
        try:
            literal = ast.literal_eval(node)
        except (ValueError, TypeError):
            continue
        actual = kept.get(name, getattr(layer, name, None))
        actual = getattr(actual, "__name__", actual)
        if (name in kept or type(actual) is type(literal)) and not _is_alike(actual, literal):
            return False
    return True


def _is_alike(one: object, other: object) -> bool:
    return one is other or repr(one) == repr(other)


def _calls_by_scope() -> Iterator[list[_Call]]:
    """For each function and top level of the user's files and cells, its calls in order."""
    files = _module_files()
    for file in dict.fromkeys([*files, *linecache.cache]):  # A notebook keeps its cells there.
        if is_library(file):
            continue
        text = "".join(linecache.getlines(file))
        # A cell may use a name that another has imported.
        if file in files and not re.search("keras|layers|Sequential", text):
            continue
        try:
            pending: list[ast.AST] = [ast.parse(text)]
        except (SyntaxError, ValueError, RecursionError):
            continue
        while pending:
            scope = pending.pop()
            name = getattr(scope, "name", "<module>")
            calls, nodes = [], [(x, x, True) for x in ast.iter_child_nodes(scope)]
            while nodes:
                node, statement, runs_once = nodes.pop()
                if isinstance(node, _SCOPES):
                    pending.append(node)
                    continue
                if isinstance(node, ast.Call):
                    calls.append(_Call(node, Frame(file, node.lineno, name), statement, runs_once))
                runs_once &= not isinstance(node, _BRANCHES + _COMPREHENSIONS)
                nodes += [(x, statement, runs_once) for x in ast.iter_child_nodes(node)]
            # In `b(a(x))`, the inner call ends first, and is the first to run.
            yield sorted(calls, key=lambda x: (x.node.end_lineno or 0, x.node.end_col_offset or 0))


def _module_files() -> list[str]:
    files = (getattr(x, "__dict__", {}).get("__file__") for x in list(sys.modules.values()))
    return [x for x in files if isinstance(x, str)]
