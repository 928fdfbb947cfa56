"""Custom-calls whose meaning is a function of the user's."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from hlo_lab.ir.shapes import ELEMENT_TYPES, ArrayShape, Shape, TupleShape, kind_of
from hlo_lab.ir.tuple_tree import map_values
from hlo_lab.ir.wording import count, shorten
from hlo_lab.ops.custom_calls.callbacks import CALLBACK_TARGETS
from hlo_lab.ops.faults import Invalid
from hlo_lab.ops.numerics import converted_to, type_info, wide
from hlo_lab.ops.op import OPCODES, TARGETS, Op
from hlo_lab.ops.opcodes.custom_call import CustomCall
from hlo_lab.ops.rules import INTEGER, shown
from hlo_lab.values.dtypes import Array, element_type_of, integer_range

FUNCTIONS: dict[str, Callable[..., Any]] = {}
"""Those for Python callbacks, by `PythonCallback.key` or by target."""
_BUILT_IN: dict[str, type[Op] | None] = {}
"""For each target that has a function, the definition that it hides."""
_WIDTH = {"pred": 0, "signed": 1, "unsigned": 1, "float": 2, "complex": 3}


def register(name: str, function: Callable[..., Any] | None) -> None:
    """Gives a custom-call target a function as its kernel. None restores the built-in one."""
    if name.partition("[")[0] in CALLBACK_TARGETS:
        FUNCTIONS.pop(name, None)
        if function is not None:
            FUNCTIONS[name] = function
        return
    # A built-in meaning that was entered later would replace the user's.
    import hlo_lab.ops.table  # noqa: F401

    hidden = _BUILT_IN.pop(name, TARGETS.pop(name, None))
    if function is not None:
        _BUILT_IN[name] = hidden
        # The shape rule and the dynamic dimensions stay, since other verbs use them too.
        base = hidden or OPCODES["custom-call"]
        members = {"function": staticmethod(function), "__doc__": base.__doc__}
        bases = (_Registered,) if base is CustomCall else (_Registered, base)
        TARGETS[name] = type(base.__name__, bases, members)
    elif hidden:
        TARGETS[name] = hidden


class _Registered(CustomCall):
    """A custom-call whose kernel is a registered function."""

    function: ClassVar[Callable[..., Any]]
    is_opaque = is_pure = is_identity = False
    finds_sizes = True
    moves = 0

    def evaluate(self, *values: Any, **_: Any) -> Any:
        source = f"the function registered for {self.custom_call_target}"
        return fitted(call(type(self).function, self, values), self.shape, source)


def call(function: Callable[..., Any], op: CustomCall, values: Sequence[Any]) -> Any:
    """Calls a registered function on read-only values, with the keywords that it asks for."""
    return function(*map_values(tuple(values), _read_only), **keywords(function, op))


def keywords(function: Callable[..., Any], op: CustomCall) -> dict[str, Any]:
    """What a registered function asks to be told of the instruction."""
    offered = {"backend_config": op.config, "shape": op.shape}
    return {key: offered[key] for key in _keywords(function) if key in offered}


def fitted(value: Any, shape: Shape, source: str, path: str = "") -> Any:
    """A copy of what `source` returned, in the declared types. Raises `Invalid` on a misfit."""
    if isinstance(shape, TupleShape):
        if isinstance(value, tuple | list) and len(value) == len(shape.elements):
            pairs = enumerate(zip(value, shape.elements, strict=True))
            return tuple(fitted(*pair, source, f"{path}[{n}]") for n, pair in pairs)
    elif not isinstance(shape, ArrayShape) or shape.is_token:
        if value is None:
            return None
    elif (data := _array(value)) is not None and _fits(shape, data) and _holds(shape, data, value):
        return converted_to(data, shape.element_type)
    where = f" as result{path}" if path else ""
    raise Invalid(f"needs {shown(shape)}{where} from {source}, but got {_described(value)}")


def _keywords(function: Callable[..., Any]) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # Some functions that are written in C have no signature.
        return []
    named = (x for x in parameters if x.kind in (x.KEYWORD_ONLY, x.POSITIONAL_OR_KEYWORD))
    # NumPy's functions have an optional `shape` that means something else.
    is_numpys = getattr(function, "__module__", "") == "numpy"
    return [] if is_numpys else [x.name for x in named]


def _read_only(value: Any) -> Any:
    if value is None:
        return None
    view = np.asarray(value).view()
    view.flags.writeable = False
    return view


def _array(value: Any) -> Array | None:
    """A copy, since the function may fill the same buffer at its next call."""
    try:
        data = np.array(value)
    except (TypeError, ValueError):
        return None
    is_known = element_type_of(data.dtype) in ELEMENT_TYPES and data.dtype.isnative
    return data if is_known else None


def _fits(shape: ArrayShape, data: Array) -> bool:
    pairs = enumerate(zip(data.shape, shape.dimensions, strict=False))
    fits = (
        size <= bound if axis in shape.dynamic else size == bound for axis, (size, bound) in pairs
    )
    return data.ndim == shape.rank and all(fits)


def _holds(shape: ArrayShape, data: Array, value: Any) -> bool:
    """A Python number has no type of its own, so 1 will do for a float."""
    found, wanted = type_info(data.dtype).kind, ELEMENT_TYPES[shape.element_type].kind
    is_widened = _WIDTH[found] < _WIDTH[wanted] and not hasattr(value, "dtype")
    if not data.size:
        return True
    if found in INTEGER and wanted in INTEGER:
        low, high = integer_range(shape.element_type)
        return low <= int(wide(data).min()) and int(wide(data).max()) <= high
    return found == wanted or is_widened


def _described(value: Any) -> str:
    if isinstance(value, tuple):
        return f"a tuple of {count(len(value), 'element')}"
    if (data := _array(value)) is None:
        return shorten(repr(value), 60)
    shape = ArrayShape(element_type_of(data.dtype), data.shape)
    if kind_of(shape.element_type) in INTEGER and data.size:
        return f"{shown(shape)} with values from {wide(data).min()} to {wide(data).max()}"
    return shown(shape)
