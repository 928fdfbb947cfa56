"""JAX's pytrees and Flax's object graphs, flattened with a readable path for each leaf."""

import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

SCALARS = (bool, int, float, complex)


def is_array(value: object) -> bool:
    """Whether a value is an array, or stands for one."""
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind not in "OSUMm"
    return isinstance(value, jax.Array | jax.ShapeDtypeStruct | jax.Ref | jax.core.ShapedArray)


def data_of(array: Any) -> Any:
    """An array that NumPy can read: the contents of a Ref, or the data of a PRNG key."""
    if isinstance(array, jax.Ref):
        array = array[...]
    is_key = isinstance(array, jax.Array) and jax.numpy.issubdtype(array.dtype, jax.dtypes.prng_key)
    return jax.random.key_data(array) if is_key else array


def is_instance(value: object, library: str, name: str) -> bool:
    """Whether a value is of a library's class. Asking does not import the library."""
    return isinstance(value, getattr(sys.modules.get(library), name, ()))


def is_nnx_object(value: object) -> bool:
    """Whether this is a model, an optimiser or another of the mutable objects of Flax NNX."""
    return is_instance(value, "flax.nnx", "Pytree")


class _Node(NamedTuple):
    """One level of a pytree."""

    treedef: Any
    children: tuple["_Part", ...]
    keys: tuple[Any, ...]
    """A dict's, in its own order. JAX sorts them, which a function that loops over it notices."""


class _NnxObject(NamedTuple):
    """Stands for an object of NNX, which is flattened by NNX itself."""

    number: int


_Part = _Node | _NnxObject | int
"""An `int` is the number of a leaf."""


@dataclass(frozen=True)
class Structure:
    """How to put named values together from their leaves. It holds none of them."""

    roots: Mapping[str, _Part]
    graphdef: Any
    """Of all the NNX objects together, since they may share variables."""
    state: Mapping[tuple[Any, ...], _Part]

    def unflatten(self, leaves: Sequence[Any]) -> dict[str, Any]:
        """New values, by name, with these leaves."""
        objects: list[Any] = []

        def build(part: _Part) -> Any:
            if isinstance(part, _Node):
                node = part.treedef.unflatten([build(child) for child in part.children])
                for key in part.keys:
                    node[key] = node.pop(key)
                return node
            return objects[part.number] if isinstance(part, _NnxObject) else leaves[part]

        if self.graphdef is not None:
            nnx = sys.modules["flax.nnx"]
            state = {path: build(part) for path, part in self.state.items()}
            objects = nnx.merge(self.graphdef, nnx.from_flat_state(state))
        return {name: build(part) for name, part in self.roots.items()}


class Tree:
    """Named values, flattened.

    Args:
        values: By the name with which their paths start.
        as_graphs: Whether NNX objects keep what they share. If not, the leaves are JAX's own.
    """

    def __init__(self, values: Mapping[str, Any], as_graphs: bool = True) -> None:
        self.leaves: dict[str, Any] = {}
        self.nodes: dict[str, Any] = {}
        """The type and the static fields of each container, by path."""
        self.mutable: dict[str, Any] = {}
        """The outermost objects that a function can update in place, by path."""
        self.in_equinox: set[str] = set()
        """The paths of the leaves that are inside a module of Equinox."""
        self._numbers: dict[int, int] = {}
        self._unvisited: dict[int, list[tuple[tuple[Any, ...], Any]]] = {}
        self._state: dict[tuple[Any, ...], _Part] = {}
        self._graphdef = self._split(values) if as_graphs and "flax.nnx" in sys.modules else None
        roots = {name: self._visit(name, value) for name, value in values.items()}
        self.structure = Structure(roots, self._graphdef, self._state)

    def _split(self, values: Mapping[str, Any]) -> Any:
        leaves = jax.tree.leaves(list(values.values()), is_leaf=is_nnx_object)
        objects = {id(leaf): leaf for leaf in leaves if is_nnx_object(leaf)}
        if not objects:
            return None
        nnx = sys.modules["flax.nnx"]
        self._numbers = {identity: number for number, identity in enumerate(objects)}
        graphdef, state = nnx.split(list(objects.values()))
        for keys, variable in nnx.to_flat_state(state):
            self._unvisited.setdefault(keys[0], []).append((keys, variable))
        return graphdef

    def _visit(
        self, path: str, value: Any, in_mutable: bool = False, in_equinox: bool = False
    ) -> _Part:
        is_variable = is_instance(value, "flax.nnx", "Variable")
        if not in_mutable and (is_variable or is_nnx_object(value)):
            self.mutable[path], in_mutable = value, True
        if (number := self._numbers.get(id(value))) is not None:
            # Only the graph of them all says what they share, so the last one answers for that.
            own, is_last = sys.modules["flax.nnx"].graphdef(value), number == len(self._numbers) - 1
            self.nodes[path] = (own, self._graphdef) if is_last and number else own
            for keys, variable in self._unvisited.pop(number, ()):
                self._state[keys] = self._visit(path + _nnx_path(value, keys[1:]), variable, True)
            return _NnxObject(number)

        treedef: Any
        keyed, treedef = jax.tree.flatten_with_path(value, is_leaf=lambda x: x is not value)
        if treedef.node_data() is None:
            self.leaves[path] = value
            if in_equinox:
                self.in_equinox.add(path)
            return len(self.leaves) - 1
        self.nodes.setdefault(path, treedef)
        steps = [_step(value, keys[0], child) for keys, child in keyed]
        if is_variable and len(steps) == 1:
            steps = [""]
        elif len(set(steps)) < len(steps):
            steps = [f"[{position}]" for position in range(len(steps))]
        in_equinox = in_equinox or is_instance(value, "equinox", "Module")
        children = (
            self._visit(path + step, child, in_mutable, in_equinox)
            for step, (_, child) in zip(steps, keyed, strict=True)
        )
        return _Node(
            treedef, tuple(children), tuple(value) if type(value) in (dict, defaultdict) else ()
        )

    def updates(self) -> dict[str, Any]:
        """The arrays that were put into its mutable objects since it was flattened, by path."""
        return {
            path: leaf
            for path, leaf in Tree(self.mutable).leaves.items()
            if (is_array(leaf) or type(leaf) in SCALARS) and leaf is not self.leaves.get(path)
        }


def _step(parent: Any, key: Any, child: Any) -> str:
    """The Python that leads from a node to its child. A node need not say what it calls them."""
    if not isinstance(key, jax.tree_util.FlattenedIndexKey):
        return str(key)
    if isinstance(parent, Mapping):
        names = [f"[{name!r}]" for name, value in parent.items() if value is child]
    else:
        fields = getattr(parent, "__dict__", {})
        names = [f".{name}" for name, value in fields.items() if value is child]
    return names[0] if len(names) == 1 else f"[{key.key}]"


def _nnx_path(value: Any, keys: Sequence[Any]) -> str:
    """NNX's paths do not tell an attribute from an item, so this follows one through the object."""
    path = ""
    for key in keys:
        if isinstance(key, str) and key.isidentifier() and not isinstance(value, Mapping):
            path, value = f"{path}.{key}", getattr(value, key, None)
        else:
            path += f"[{key!r}]"
            try:
                value = value[key]
            except (TypeError, LookupError):
                value = None
    return path


def with_tracers(types: Sequence[Any], function: Any) -> Any:
    """Calls a function with a list of tracers, which every pytree takes as its leaves."""
    results = []
    shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in types]  # type: ignore[no-untyped-call]
    jax.eval_shape(lambda tracers: results.append(function(tracers)), shapes)
    return results[0]
