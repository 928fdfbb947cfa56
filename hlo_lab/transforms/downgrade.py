"""Rewrites a module for an older jaxlib, by what its worker has found that it lacks.

`backends/xla/worker/versions.py` names those features.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import count, cycle

from hlo_lab.ir.attributes import COMMENT, split_commas
from hlo_lab.ir.cloning import fresh_names
from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.shapes import ArrayShape, Layout, Shape, TupleShape
from hlo_lab.ir.tuple_tree import map_leaves
from hlo_lab.ops.collectives import Distributed
from hlo_lab.ops.table import definition_of
from hlo_lab.transforms.despecializer.matrices import lapack_triangular_solve
from hlo_lab.transforms.driver import Rewritten, map_instructions, rewrite
from hlo_lab.transforms.gspmd import to_gspmd
from hlo_lab.transforms.writer import Writer


def downgrade(module: Module, lacks: Collection[str], has_shardy: bool) -> Rewritten:
    """Replaces the ops that are too new. `has_shardy` says whether Shardy was to partition."""
    done = Rewritten(module, ())
    if "shardy" in lacks:
        module = _with_own_channels(module)
        done = to_gspmd(module) if has_shardy else Rewritten(module, ())
    if "trsm" in lacks:
        solved = rewrite(done.module, [lapack_triangular_solve])
        changes, refusals = done.changes + solved.changes, done.refusals + solved.refusals
        done = Rewritten(solved.module, changes, refusals)
    return done


def _with_own_channels(module: Module) -> Module:
    """Since Shardy, JAX gives all collectives one `channel_id`, which an older XLA refuses."""
    unused = count(1 + max(x.attributes.integer("channel_id") or 0 for x in module.instructions))
    seen = set()

    def renumbered(_: Computation, old: Instruction) -> Instruction:
        channel = old.attributes.integer("channel_id")
        if channel is None or not issubclass(definition_of(old) or object, Distributed):
            return old
        if channel in seen:
            return replace(old, attributes=old.attributes.updated(channel_id=next(unused)))
        seen.add(channel)
        return old

    return map_instructions(module, renumbered)


def flat_signature(module: Module) -> Module:
    """The module with a parameter for each leaf of its inputs, and one flat tuple of outputs.

    Today's conversion to StableHLO does that itself. It also drops the signature's layouts,
    on which the older one crashes.
    """
    entry, root = module.entry, module.entry.root
    parts = root.shape.elements if isinstance(root.shape, TupleShape) else (root.shape,)
    if all(map(_is_plain, (*parts, *(parameter.shape for parameter in entry.parameters)))):
        return module
    out, numbers = Writer(fresh_names(module), root, []), count()

    def assembled(shape: Shape, shardings: Iterator[dict[str, str]]) -> str:
        if isinstance(shape, TupleShape):
            return out.add("tuple", shape, *[assembled(x, shardings) for x in shape.elements])
        return out.add(
            "parameter", _without_layouts(shape), literal=next(numbers), **next(shardings)
        )

    for parameter in entry.parameters:
        if isinstance(parameter.shape, TupleShape):
            out.origin = parameter
            assembled(parameter.shape, _shardings(parameter))
            out.instructions.append(replace(out.instructions.pop(), name=parameter.name))
        else:
            shape = _without_layouts(parameter.shape)
            out.instructions.append(replace(parameter, shape=shape, literal=str(next(numbers))))
    out.instructions += (x for x in entry.instructions if x.opcode != "parameter")

    def leaves(name: str) -> list[str]:
        if not isinstance(out.shapes[name], TupleShape):
            return [name]
        return [leaf for part in out.parts(name) for leaf in leaves(part)]

    out.origin, out.shapes[root.name], root_name = root, root.shape, root.name
    if not all(map(_is_plain, parts)):
        kept = {key: root.attributes[key] for key in ("sharding",) if key in root.attributes}
        if kept and not isinstance(root.shape, TupleShape):
            kept = {"sharding": f"{{{kept['sharding']}}}"}
        flat = _without_layouts(TupleShape(tuple(root.shape.leaves())))
        root_name = out.add("tuple", flat, *leaves(root.name), **kept)
    entry = replace(entry, instructions=tuple(out.instructions), root_name=root_name)
    return module.with_computation(entry)


def _is_plain(shape: Shape) -> bool:
    """Whether it is an array that is stored row by row."""
    if not isinstance(shape, ArrayShape):
        return False
    return not shape.layout or shape.layout == Layout(tuple(reversed(range(shape.rank))))


def _without_layouts(shape: Shape) -> Shape:
    return map_leaves(shape, lambda leaf: replace(leaf, layout=None))


def _shardings(parameter: Instruction) -> Iterator[dict[str, str]]:
    """The attributes of each leaf of a tuple. One sharding can stand for them all."""
    text = re.sub(COMMENT, "", parameter.attributes.get("sharding", "")).strip()
    texts = split_commas(text[1:-1]) if text[1:].lstrip().startswith("{") else [text]
    return ({"sharding": own} if own else {} for own in cycle(texts))
