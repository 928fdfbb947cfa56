"""Finds and names the tensors that a PyTorch program can reach.

A PyTorch program keeps its state in objects, and changes them in place. So for a trace each tensor
is exchanged for a stand-in, as `torch.func.functional_call` does it, and each object is put back
afterwards. This file does not import torch.
"""

import dataclasses
import dis
import functools
import inspect
import sys
import weakref
from collections import UserDict, UserList, deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FunctionType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple

from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.frames import is_library

_ATOMS = (type(None), bool, int, float, complex, str, bytes)
_MEMBERS = ("_parameters", "_buffers", "_modules")
_ABSENT = object()


class Part(NamedTuple):
    """A value inside another, and the place that holds it."""

    suffix: str
    """What it adds to a path: `.weight` or `[0]`."""
    holder: Any
    key: Any
    value: Any

    def put(self, value: object) -> None:
        """Stores a value there, past any `__setattr__` or `__setitem__` of the holder's own."""
        if isinstance(self.holder, dict):
            dict.__setitem__(self.holder, self.key, value)
        elif isinstance(self.holder, list | deque):
            self.holder[self.key] = value
        else:
            object.__setattr__(self.holder, self.key, value)


class Container(NamedTuple):
    """Stands for a value that has parts, among the leaves of the arguments."""

    kind: type


class Alias(NamedTuple):
    """Stands for an object that was met before, at this path."""

    path: str


def is_a(value: object, module: str, name: str) -> bool:
    """Whether a value is of a class of a module, which is not imported to find out."""
    return issubclass(type(value), getattr(sys.modules.get(module), name, ()))


def is_torch_tensor(value: object) -> bool:
    """Whether this is a tensor or a parameter."""
    return is_a(value, "torch", "Tensor")


def is_model(value: object) -> bool:
    """Whether this is an `nn.Module`."""
    return is_a(value, "torch.nn", "Module")


def is_array(value: object) -> bool:
    """Whether this is an array of NumPy or of JAX."""
    return is_a(value, "numpy", "ndarray") or is_a(value, "jax", "Array")


def package_of(value: object) -> str:
    """The top-level package that defines a module, a function, a class or an object's class."""
    if isinstance(value, ModuleType):
        return value.__name__.partition(".")[0]
    defined = value if isinstance(value, type | FunctionType | BuiltinFunctionType) else type(value)
    return str(defined.__module__).partition(".")[0]


def member(name: str) -> str:
    """The suffix for an attribute. The layers of a `Sequential` have numbers for names."""
    return f"[{name}]" if name.isdecimal() else f".{name}"


def argument_names(function: Any, given: int) -> list[str]:
    """The names of a program's positional parameters, of which there are at least `given`."""
    names: list[str] = []
    rest = "args"
    with suppress(TypeError, ValueError):
        function = inspect.unwrap(function)
        target = function.forward if is_model(function) else function
        for parameter in inspect.signature(target).parameters.values():
            if parameter.kind == parameter.VAR_POSITIONAL:
                rest = parameter.name
            elif parameter.kind <= parameter.POSITIONAL_OR_KEYWORD:
                names.append(parameter.name)
    return names + [f"{rest}[{number}]" for number in range(given - len(names))]


def parts_of(value: Any) -> list[Part] | None:
    """What a container, a model or a user's object holds. None for any other value."""
    if isinstance(value, dict):
        parts = [Part(f"[{_shown(key)}]", value, key, item) for key, item in dict.items(value)]
        # Some, such as the results of Hugging Face's models, hold each item as an attribute too.
        return parts + _attributes(value)
    if is_a(value, "torch", "Size"):
        return None
    if isinstance(value, list | tuple | deque):
        names = getattr(value, "_fields", None) or getattr(value, "__match_args__", ())
        suffixes = map(member, names) if len(names) == len(value) else None
        return [
            Part(next(suffixes) if suffixes else f"[{index}]", value, index, item)
            for index, item in enumerate(value)
        ]
    if is_model(value):
        is_keyed = is_a(value, "torch.nn", "ModuleDict") or is_a(value, "torch.nn", "ParameterDict")
        members = [
            Part(f"[{name!r}]" if is_keyed else member(name), holder, name, item)
            for holder in (vars(value)[table] for table in _MEMBERS)
            for name, item in holder.items()
        ]
        return members + [part for part in _attributes(value) if part.key not in _MEMBERS]
    return _attributes(value) if _has_state(value) else None


def holders_of(value: Any) -> list[Any]:
    """The dicts, lists and the like in which an object keeps its parts."""
    holders = [value] if isinstance(value, dict | list | deque | set) else []
    if isinstance(getattr(value, "__dict__", None), dict):
        holders.append(vars(value))
    return holders + [vars(value)[table] for table in _MEMBERS if is_model(value)]


def rebuilt(original: tuple[Any, ...], items: list[Any]) -> tuple[Any, ...]:
    """A tuple of the same class with other items."""
    kind = type(original)
    return tuple.__new__(kind, items) if hasattr(kind, "_fields") else kind(items)


def _shown(key: object) -> str:
    """Printing a lazy tensor would compute it."""
    return "tensor" if is_torch_tensor(key) else repr(key)


def _attributes(value: object) -> list[Part]:
    own = getattr(value, "__dict__", {})
    slots = [
        name
        for kind in type(value).__mro__
        if "__slots__" in vars(kind)
        for name, slot in vars(kind).items()
        if inspect.ismemberdescriptor(slot) and hasattr(value, name)
    ]
    return [
        *(Part(f".{name}", own, name, item) for name, item in own.items()),
        *(Part(f".{name}", value, name, getattr(value, name)) for name in slots),
    ]


def _has_state(value: object) -> bool:
    """Objects that have nothing to do with tensors, such as loggers, are left to themselves."""
    kind = type(value)
    if isinstance(value, type | ModuleType | FunctionType) or is_a(value, "enum", "Enum"):
        return False
    return (
        dataclasses.is_dataclass(kind)
        or isinstance(value, SimpleNamespace | UserDict | UserList)
        or is_a(value, "torch.optim", "Optimizer")
        or is_a(value, "torch.optim.lr_scheduler", "LRScheduler")
        or str(kind.__module__).startswith(("torch.distributions", "torch.amp", "torch.nn.utils"))
        or _is_own(kind)
        or (package_of(kind) not in ("torch", "torch_xla") and _uses_torch(kind))
    )


def _uses_torch(defined: type | FunctionType) -> bool:
    return "torch" in getattr(sys.modules.get(defined.__module__), "__dict__", ())


def _is_own(defined: type | ModuleType) -> bool:
    """Whether a class or a module is the user's, and not a library's."""
    name = defined.__name__ if isinstance(defined, ModuleType) else str(defined.__module__)
    if name.partition(".")[0] in sys.stdlib_module_names:
        return False
    if name not in sys.modules:
        return any(_is_own_function(x) for x in vars(defined).values())
    file = vars(sys.modules[name]).get("__file__")
    return not is_library(file) if file else name == "__main__"


def _is_own_function(value: object) -> bool:
    return isinstance(value, FunctionType) and not is_library(value.__code__.co_filename)


@functools.lru_cache(1024)
def _names_in(code: CodeType) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The global variables that some code uses, and all of its names, with those of attributes."""
    used = [x.argval for x in dis.get_instructions(code) if x.opname.endswith("_GLOBAL")]
    names = list(code.co_names)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            used += _names_in(inner)[0]
            names += _names_in(inner)[1]
    return tuple(dict.fromkeys(used)), tuple(dict.fromkeys(names))


class Walk:
    """One pass over a program's arguments, and then over all that its code refers to.

    With `exchange`, which gives the stand-in for a tensor at a path, each tensor is replaced where
    it is held, until `undo` is closed. An object that is reached twice has one path and one
    stand-in. But unless `shares`, each plain argument has its own, so that it can be changed alone.
    """

    def __init__(
        self, exchange: Callable[[Any, str], Any] | None = None, *, shares: bool = False
    ) -> None:
        self.undo = ExitStack()
        self.leaves: dict[str, Any] = {}
        """By path, all that the arguments are made of."""
        self.objects: dict[str, Any] = {}
        """By path, the arguments' parts that could be reached in another way too."""
        self.also_captured: set[str] = set()
        """The paths of those that are."""
        self.places: dict[str, Any] = {}
        """By path, each tensor or its stand-in, as often as it is held."""
        self.packages: set[str] = set()
        """Those that the program's code and objects come from."""
        self._exchange, self._shares = exchange, shares
        self._seen: dict[int, tuple[str, Any, Any]] = {}
        self._deferred: deque[tuple[Any, str]] = deque()
        self._code: deque[Any] = deque()
        self._seen_code: dict[int, Any] = {}
        self._is_argument = False

    def arguments(self, named: Mapping[str, Any]) -> dict[str, Any]:
        """Visits the arguments, and returns what to call the program with."""
        self._is_argument = True
        visited = {path: self._visit(named[path], path, is_plain=True) for path in sorted(named)}
        self._visit_deferred()
        self._is_argument = False
        return visited

    def captured(self, value: Any, path: str) -> None:
        """Visits an object that is not an argument, and all that the code met so far refers to."""
        self._visit(value, path)
        while self._code or self._deferred:
            while self._code:
                self._visit_code(self._code.popleft())
            self._visit_deferred()

    def stand_in(self, tensor: Any) -> Any:
        """The stand-in for a tensor that the program came by in some other way."""
        return self._visit(tensor, "")

    def _visit(self, value: Any, path: str, *, is_plain: bool = False) -> Any:
        if type(value) in _ATOMS:
            return self._leaf(value, path)
        self.packages.add(package_of(value))
        is_tensor = is_torch_tensor(value)
        if is_plain and (is_array(value) or (is_tensor and not self._is_shared(value))):
            return self._visit_tensor(value, path)
        if id(value) in self._seen:
            return self._revisit(value, path)
        if is_tensor:
            self._see(value, path, self._visit_tensor(value, path))
            return self._seen[id(value)][2]
        if isinstance(value, FunctionType | MethodType | functools.partial | type):
            self._note_code(value)
            return self._leaf(value, path)
        if is_a(value, "torch.jit", "ScriptModule"):
            if self._exchange:
                raise HloLabError(
                    f"{path} is TorchScript, whose weights cannot be exchanged for a trace. "
                    "Use the model that it was made from."
                )
            return self._leaf(value, path)
        is_keyed = isinstance(value, dict) and any(map(is_torch_tensor, value))
        if is_keyed or is_a(value, "torch.optim", "Optimizer"):
            # Their parameters are better named after the model, which may come later.
            self._see(value, path, value)
            self._deferred.append((value, path))
            return value
        return self._visit_parts(value, path, is_plain)

    def _is_shared(self, tensor: Any) -> bool:
        return self._shares or is_a(tensor, "torch.nn", "Parameter")

    def _leaf(self, value: Any, path: str) -> Any:
        # The device makes no difference to a trace, and a weak reference holds nothing.
        if self._is_argument and not (
            isinstance(value, weakref.ref) or is_a(value, "torch", "device")
        ):
            self.leaves[path] = value
        return value

    def _see(self, value: Any, path: str, replacement: Any) -> None:
        self._seen[id(value)] = path, value, replacement
        if self._is_argument:
            self.objects[path] = value

    def _revisit(self, value: Any, path: str) -> Any:
        first, _, replacement = self._seen[id(value)]
        self._leaf(Alias(first), path)
        if not self._is_argument and self.objects.get(first) is value:
            self.also_captured.add(first)
        if is_torch_tensor(value) and path:
            self.places.setdefault(path, replacement)
        return replacement

    def _visit_tensor(self, tensor: Any, path: str) -> Any:
        # Two functions may each have a variable of this name.
        while path in self.places:
            path = f"other_{path}"
        self._leaf(tensor, path)
        replacement = self._exchange(tensor, path) if self._exchange else tensor
        if path:
            self.places[path] = replacement
        return replacement

    def _visit_parts(self, value: Any, path: str, is_plain: bool) -> Any:
        parts = parts_of(value)
        if parts is None:
            if isinstance(value, set):
                self._keep(value, [])
            return self._leaf(value, path)
        self._leaf(Container(type(value)), path)
        if isinstance(value, tuple):
            items = [self._visit(x.value, path + x.suffix, is_plain=is_plain) for x in parts]
            is_same = all(item is part.value for item, part in zip(items, parts, strict=True))
            return value if is_same else rebuilt(value, items)
        self._see(value, path, value)
        self._keep(value, parts)
        self._note_code(type(value))
        is_plain = is_plain and not is_model(value)
        visited: dict[tuple[Any, int], Any] = {}
        for part in parts:
            if type(part.value) in _ATOMS and not self._is_argument:
                continue
            key = part.key, id(part.value)
            if key not in visited:
                visited[key] = self._visit(part.value, path + part.suffix, is_plain=is_plain)
            if visited[key] is not part.value:
                part.put(visited[key])
        return value

    def _visit_deferred(self) -> None:
        while self._deferred:
            value, path = self._deferred.popleft()
            if not isinstance(value, dict):
                self._visit_parts(value, path, is_plain=False)
                continue
            # Its keys are tensors, as those of an optimiser's state are.
            self._leaf(Container(type(value)), path)
            self._keep(value, [])
            items = {}
            for number, (key, item) in enumerate(value.items()):
                new, name = key, _shown(key)
                if is_torch_tensor(key):
                    if id(key) not in self._seen:
                        self._visit(key, f"list({path})[{number}]")
                    name, _, new = self._seen[id(key)]
                items[new] = self._visit(item, f"{path}[{name}]")
            if self._exchange:
                _restore(value, items)

    def _note_code(self, code: Any) -> None:
        if id(code) not in self._seen_code and not (isinstance(code, type) and not _is_own(code)):
            self._code.append(code)
        if isinstance(code, type):
            self.packages.update(map(package_of, code.__mro__))

    def _visit_code(self, code: Any) -> None:
        """Visits what a function or a class's methods could use besides their arguments."""
        if id(code) in self._seen_code:
            return
        self._seen_code[id(code)] = code
        if isinstance(code, type):
            members = (x for kind in code.__mro__ if _is_own(kind) for x in vars(kind).values())
            functions = (getattr(x, "__func__", x) for x in members)
            self._code += (x for x in functions if isinstance(x, FunctionType))
        elif isinstance(code, MethodType):
            self._visit(code.__self__, "model" if is_model(code.__self__) else "self")
            self._visit(code.__func__, "")
        elif isinstance(code, functools.partial):
            self._visit(code.func, "model")
            names = argument_names(code.func, len(code.args))
            for name, value in [*zip(names, code.args, strict=False), *code.keywords.items()]:
                self._visit(value, name)
        else:
            self._visit_variables(code)

    def _visit_variables(self, function: FunctionType) -> None:
        code = function.__code__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._visit_cell(cell, name if _is_own_function(function) else "model")
        defaults = reversed(function.__defaults__ or ())
        for name, value in zip(code.co_varnames[: code.co_argcount][::-1], defaults, strict=False):
            self._visit(value, name)
        if _is_own_function(function):
            used, names = _names_in(code)
            self._visit_globals(function.__globals__, used, names, "")
        elif _uses_torch(function) and package_of(function) != "hlo_lab":
            self.packages.add("torch")

    def _visit_cell(self, cell: CellType, name: str) -> None:
        try:
            value = cell.cell_contents
        except ValueError:
            return
        if self._exchange:
            self.undo.callback(setattr, cell, "cell_contents", value)
        if (visited := self._visit(value, name)) is not value:
            cell.cell_contents = visited

    def _visit_globals(
        self, variables: dict[str, Any], used: Sequence[str], names: Sequence[str], prefix: str
    ) -> None:
        for name in used:
            value = variables.get(name, _ABSENT)
            if self._exchange and not (prefix and value is _ABSENT):
                self.undo.callback(_restore_variable, variables, name, value)
            if value is _ABSENT:
                continue
            if (visited := self._visit(value, prefix + name)) is not value:
                variables[name] = visited
            if isinstance(value, ModuleType) and not prefix and _is_own(value):
                self._visit_globals(vars(value), names, names, f"{name}.")

    def _keep(self, value: Any, parts: list[Part]) -> None:
        """Arranges for an object to be as it is now, whatever the program does to it."""
        if not self._exchange:
            return
        for holder in holders_of(value):
            contents = dict(holder.items()) if isinstance(holder, dict) else list(holder)
            self.undo.callback(_restore, holder, contents)
        for part in parts:
            if part.holder is value and not isinstance(value, dict | list | deque):
                self.undo.callback(part.put, part.value)


def _restore(holder: Any, contents: Any) -> None:
    now = [*holder, *holder.values()] if isinstance(holder, dict) else list(holder)
    then = [*contents, *contents.values()] if isinstance(holder, dict) else contents
    if len(now) == len(then) and all(a is b for a, b in zip(now, then, strict=True)):
        return
    if isinstance(holder, dict) and list(map(id, holder)) == list(map(id, contents)):
        dict.update(holder, contents)
        return
    holder.clear()
    if isinstance(holder, dict | set):
        holder.update(contents)
    else:
        holder.extend(contents)


def _restore_variable(variables: dict[str, Any], name: str, value: object) -> None:
    if value is _ABSENT:
        variables.pop(name, None)
    else:
        variables[name] = value
