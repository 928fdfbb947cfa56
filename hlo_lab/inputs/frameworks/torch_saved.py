"""The folder that torch_xla's `save_as_stablehlo` writes. Reading it needs no torch.

`functions/` has each program and a `.meta` file, which says where each parameter comes from: a
weight in `data/`, an array in `constants/`, or a leaf of the arguments.
"""

import io
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from hlo_lab.inputs import files
from hlo_lab.inputs.candidates import Candidate, with_findings
from hlo_lab.inputs.contents import module_at
from hlo_lab.inputs.frameworks.torch_state import member
from hlo_lab.ir.diagnostics import Finding
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Module
from hlo_lab.ir.shapes import Shape
from hlo_lab.ir.wording import listing, shorten


def saved_programs(paths: list[Path]) -> tuple[list[Candidate], list[Path]]:
    """The saved programs among a folder's files, and the files that are no part of one."""
    metas = [x for x in paths if x.suffix == ".meta" and x.parent.name == "functions"]
    found, present = [], frozenset(paths if metas else ())
    for meta in metas:
        forms = (meta.with_suffix(suffix) for suffix in (".bytecode", ".mlir"))
        if code := next((path for path in forms if path in present), None):
            read = partial(_read, meta, code, present)
            found.append(
                Candidate(meta.stem, "StableHLO", str(code), None, read, is_in_folder=True)
            )
    roots = {Path(candidate.file).parent.parent for candidate in found}
    own = {root / name for root in roots for name in ("functions", "data", "constants")}
    return found, [path for path in paths if path.parent not in own] if found else paths


class _Tree(NamedTuple):
    """The structure of the arguments or of the result. A leaf has no kind."""

    kind: type | None
    children: dict[Any, "_Tree"]

    @classmethod
    def of(cls, spec: Mapping[str, Any]) -> "_Tree":
        """Reads what torch's `treespec_dumps` wrote. A class with named fields becomes a dict."""
        children = [cls.of(child) for child in spec["children_spec"]]
        if spec["type"] is None:
            return cls(None, {})
        keys, is_text = spec["context"], str(spec["context"]).startswith("[")
        keys = json.loads(keys) if isinstance(keys, str) and is_text else keys
        if isinstance(keys, list) and keys and isinstance(keys[0], list):
            keys = keys[0]  # A dataclass's fields, before those that are None.
        if isinstance(keys, list) and len(keys) == len(children):
            return cls(dict, dict(zip(keys, children, strict=True)))
        return cls(list if spec["type"] == "builtins.list" else tuple, dict(enumerate(children)))

    def paths(self, path: str) -> list[str]:
        if self.kind is None:
            return [path]
        return [x for key, child in self.children.items() for x in child.paths(f"{path}[{key!r}]")]

    def leaves(self, value: Any, path: str) -> list[Any]:
        if self.kind is None:
            return [value]
        if isinstance(value, list | tuple) and self.kind is not dict:
            value = dict(enumerate(value))
        elif not isinstance(value, Mapping):
            value = {x: getattr(value, x) for x in map(str, self.children) if hasattr(value, x)}
        if value.keys() != self.children.keys():
            expected = listing(self.paths(path))
            raise HloLabError(f"{path} does not fit the saved program, which takes {expected}.")
        children = self.children.items()
        return [x for key, child in children for x in child.leaves(value[key], f"{path}[{key!r}]")]

    def filled(self, leaves: Iterator[Any]) -> Any:
        if self.kind is None:
            return next(leaves)
        items = {key: child.filled(leaves) for key, child in self.children.items()}
        return items if self.kind is dict else self.kind(items.values())


@dataclass(frozen=True, eq=False)
class _SavedBinding:
    """The binding of a saved program, which holds its weights."""

    arguments: _Tree
    returned: _Tree
    parameters: Sequence[tuple[str, Shape]]
    weights: Mapping[int, Any]
    """By the parameter's number."""
    positions: Mapping[int, int]
    """By the parameter's number, its place among the leaves of the arguments."""

    def inputs(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[object, ...]:
        from hlo_lab.values.convert import convert

        if kwargs:
            raise HloLabError("A saved program keeps no names of arguments. Pass them in args=.")
        leaves = self.arguments.leaves(args, "args")
        inputs = []
        for number, (path, shape) in enumerate(self.parameters):
            if number in self.positions:
                inputs += convert(leaves[self.positions[number]], shape, path)
            elif number in self.weights:
                inputs.append(self.weights[number])
            else:
                raise HloLabError(
                    f"The program was saved without {path or f'parameter {number}'}. "
                    "Give a value for each parameter: hl.run(m, inputs)."
                )
        return tuple(inputs)

    def result(self, outputs: Sequence[Any]) -> Any:
        return self.returned.filled(iter(outputs))


def _read(meta: Path, code: Path, present: frozenset[Path]) -> Module:
    module = replace(module_at(code), name=meta.stem)
    try:
        return _with_weights(module, json.loads(files.read_text(meta)), meta, present)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        reason = shorten(f"{type(error).__name__}: {error}", 200)
        raise HloLabError(
            f"{meta} does not describe the program beside it ({reason}). "
            f"To load that without its weights, name {code.name} itself."
        ) from None


def _with_weights(
    module: Module, meta: Mapping[str, Any], file: Path, present: frozenset[Path]
) -> Module:
    arguments = _Tree.of(json.loads(meta["input_pytree_spec"])[1]).children[0]
    returned = _Tree.of(json.loads(meta["output_pytree_spec"])[1])
    if len(returned.paths("")) != len(list(module.entry.root.shape.leaves())):
        raise ValueError("the number of outputs differs")
    names, root = arguments.paths("args"), file.parent.parent
    parameters, weights, positions, missing = [], {}, {}, []
    places = zip(module.entry.parameters, meta["input_locations"], strict=True)
    for number, (parameter, place) in enumerate(places):
        if place["type_"] == "input_arg":
            path, positions[number] = names[place["position"]], place["position"]
        else:
            is_weight = place["type_"] == "parameter"
            path = "model" + "".join(map(member, place["name"].split("."))) if is_weight else ""
            name = f"data/{place['name']}" if is_weight else f"constants/{place['position']}"
            if root / name in present:
                weights[number] = _array(root / name, parameter.shape)
            else:
                missing.append(name)
        parameters.append((path, parameter.shape))

    notes = []
    if missing:
        message = f"the folder lacks {listing(missing, 3)}"
        notes.append(Finding("load.weights", "warning", message, file=str(root)))
    if unused := [name for place, name in enumerate(names) if place not in positions.values()]:
        message = f"{listing(unused)}: not used, or fixed at the value that it was exported with"
        notes.append(Finding("load.unused-arguments", "note", message, file=str(root)))
    binding = _SavedBinding(arguments, returned, parameters, weights, positions)
    module = module.with_signature([path for path, _ in parameters], returned.paths(""), binding)
    return with_findings(module, notes)


def _array(path: Path, shape: Shape) -> Any:
    import numpy as np

    from hlo_lab.values.convert import convert

    try:
        array = np.lib.format.read_array(io.BytesIO(files.read_file(path)), allow_pickle=False)
    except (ValueError, MemoryError, EOFError) as error:
        raise HloLabError(f"{path} is not a plain NumPy array: {error}") from None
    return convert(array, shape, f"The parameter for {path}")[0]
