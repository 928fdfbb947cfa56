"""Rules that turn HLO of earlier years into today's. Each docstring is shown as the reason."""

import re
from dataclasses import replace
from functools import partial

from hlo_lab.ir.attributes import STRING, Attributes, braced
from hlo_lab.ir.cloning import clone_module, fresh_names, legal_name
from hlo_lab.ir.diagnostics import Change
from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.shapes import ArrayShape, kind_of
from hlo_lab.ir.traversal import callee_names, post_order
from hlo_lab.transforms.driver import S32, Emitter, Rewritten, Scope, rewrite, rule

_RENAMED = "A name can no longer have brackets in it."
_MOVED = "A computation now has to be defined before it is called."
_DIRECTIONS = {
    "equal-to": "EQ",
    "not-equal-to": "NE",
    "greater-than": "GT",
    "greater-than-or-equal-to": "GE",
    "less-than": "LT",
    "less-than-or-equal-to": "LE",
}
_MISPRINTED_COMPARISONS = {
    *(("UNSIGNED", kind) for kind in ("signed", "float", "complex")),
    *(("TOTALORDER", kind) for kind in ("signed", "unsigned", "pred")),
}
_RENAMED_OPCODES = {"cross-replica-sum": "all-reduce", "generate-token": "after-all"}
_RENAMED_GATHER_ATTRIBUTES = {
    "output_window_dims": "offset_dims",
    "elided_window_dims": "collapsed_slice_dims",
    "gather_dims_to_operand_dims": "start_index_map",
    "window_bounds": "slice_sizes",
}
_ARRAY_SHAPE = r"\b[a-z]\w*+\[[\d,]*+\](?:\{[\d,]*+\}(?=\s*+[({]))?"
_SHAPE_IN_LITERAL = re.compile(
    rf"\((?:[(\s]{{0,64}}+{_ARRAY_SHAPE}[\s)]*,?){{1,256}}(?<=\))\s*+(?=\()|{_ARRAY_SHAPE}\s*+"
)
_RETIRED_METADATA = re.compile(
    rf"({STRING})|\s*+\b(?:preserve_layout|(?:logical_)?creation_pass_id)=[\w\-]++"
)


@rule(*_DIRECTIONS)
def comparison_opcode(old: Instruction, scope: Scope) -> Instruction:
    """The six comparison opcodes became `compare` with a direction."""
    attributes = Attributes.of({"direction": _DIRECTIONS[old.opcode], **old.attributes})
    return replace(old, opcode="compare", attributes=attributes)


@rule("compare")
def comparison_type(old: Instruction, scope: Scope) -> Instruction | None:
    """XLA once printed a comparison type that did not fit the operands, and now rejects it.
    Without it, the operands' own type decides."""
    written, operands = old.attributes.get("type"), scope.arrays(old)
    kind = kind_of(operands[0].element_type) if operands else None
    if (written, kind) not in _MISPRINTED_COMPARISONS:
        return None
    return replace(old, attributes=old.attributes.without("type"))


@rule("dynamic-slice", "dynamic-update-slice")
def index_vector(old: Instruction, scope: Scope) -> Instruction | None:
    """Start indices were one vector, and are now one scalar for each dimension."""
    arrays = 1 if old.opcode == "dynamic-slice" else 2
    operands = scope.arrays(old)
    if len(operands) != arrays + 1 or operands[-1].dimensions != (operands[0].rank,):
        return None
    index_type, starts = operands[-1].element_type, []
    for axis in range(operands[0].rank):
        part = f"{{[{axis}:{axis + 1}]}}"
        element = scope.emit(
            old, "slice", ArrayShape(index_type, (1,)), old.operands[-1], slice=part
        )
        starts.append(scope.emit(old, "reshape", ArrayShape(index_type), element))
    return replace(old, operands=(*old.operands[:arrays], *starts))


@rule("constant")
def shape_in_literal(old: Instruction, scope: Scope) -> Instruction | None:
    """A literal no longer repeats its shape."""
    if "[" not in old.literal:
        return None
    literal = _SHAPE_IN_LITERAL.sub("", old.literal)
    return replace(old, literal=literal) if literal != old.literal else None


@rule(*_RENAMED_OPCODES)
def renamed_opcode(old: Instruction, scope: Scope) -> Instruction:
    """The opcode has a new name."""
    return replace(old, opcode=_RENAMED_OPCODES[old.opcode])


@rule("cross-replica-sum")
def implied_sum(old: Instruction, scope: Scope) -> Instruction | None:
    """A sum across replicas named no computation, and gave each replica's group as a number."""
    ids, operands = old.attributes.integers("replica_group_ids"), scope.arrays(old)
    if not operands or ("to_apply" in old.attributes and ids is None):
        return None

    def add(body: Emitter) -> str:
        scalar = ArrayShape(operands[0].element_type)
        terms = [body.emit(old, "parameter", scalar, literal=number) for number in (0, 1)]
        return body.emit(old, "add", scalar, *terms)

    attributes = old.attributes.without("replica_group_ids")
    if ids is not None:
        groups = (braced(n for n, own in enumerate(ids) if own == x) for x in dict.fromkeys(ids))
        attributes = attributes.updated(replica_groups=f"{{{','.join(groups)}}}")
    if "to_apply" not in attributes:
        attributes = attributes.updated(to_apply=f"%{scope.define(f'{old.name}.sum', add)}")
    return replace(old, attributes=attributes)


@rule("call", "map", "reduce", "reduce-window")
def calls_attribute(old: Instruction, scope: Scope) -> Instruction | None:
    """The computation that an op applies was given as `calls`, and is now `to_apply`."""
    if "calls" not in old.attributes or "to_apply" in old.attributes:
        return None
    renamed = {"to_apply" if key == "calls" else key: v for key, v in old.attributes.items()}
    return replace(old, attributes=Attributes.of(renamed))


@rule("gather")
def gather_attributes(old: Instruction, scope: Scope) -> Instruction | None:
    """The attributes of `gather` have new names."""
    if not any(key in old.attributes for key in _RENAMED_GATHER_ATTRIBUTES):
        return None
    renamed = {_RENAMED_GATHER_ATTRIBUTES.get(key, key): v for key, v in old.attributes.items()}
    return replace(old, attributes=Attributes.of(renamed))


@rule("dot")
def dot_dimensions(old: Instruction, scope: Scope) -> Instruction | None:
    """A `dot` with no dimension numbers was a matrix product, and now has to say so."""
    operands = scope.arrays(old)
    if len(operands) != 2 or any(key.endswith("_dims") for key in old.attributes):
        return None
    lhs, rhs = operands
    if not (isinstance(old.shape, ArrayShape) and {lhs.rank, rhs.rank} <= {1, 2}):
        return None
    if old.shape.rank != lhs.rank + rhs.rank - 2:
        return None
    contracting = {"lhs_contracting_dims": braced([lhs.rank - 1]), "rhs_contracting_dims": "{0}"}
    return replace(old, attributes=old.attributes.updated(**contracting))


@rule("iota")
def iota_dimension(old: Instruction, scope: Scope) -> Instruction | None:
    """An `iota` was always a vector, and now names the dimension along which it counts."""
    if "iota_dimension" in old.attributes:
        return None
    if not isinstance(old.shape, ArrayShape) or old.shape.rank != 1:
        return None
    return replace(old, attributes=old.attributes.updated(iota_dimension=0))


@rule("sort")
def sort_comparator(old: Instruction, scope: Scope) -> Instruction | None:
    """A `sort` had no comparator, and put its first operand in ascending order."""
    operands = scope.arrays(old)
    if "to_apply" in old.attributes or not operands:
        return None

    def ascending(body: Emitter) -> str:
        types = [shape.element_type for shape in operands for _ in range(2)]
        left, right, *_ = (
            body.emit(old, "parameter", ArrayShape(element_type), literal=number)
            for number, element_type in enumerate(types)
        )
        # With a partial order, one NaN would leave the other keys unsorted.
        order = {"type": "TOTALORDER"} if kind_of(types[0]) == "float" else {}
        return body.emit(old, "compare", ArrayShape("pred"), left, right, direction="LT", **order)

    dimensions = old.attributes.get("dimensions", braced([operands[0].rank - 1]))
    comparator = scope.define(f"{old.name}.ascending", ascending)
    attributes = old.attributes.updated(dimensions=dimensions, to_apply=f"%{comparator}")
    return replace(old, attributes=attributes)


@rule("get-dimension-size")
def unsigned_size(old: Instruction, scope: Scope) -> Instruction | None:
    """The size of a dimension was a u32, and is now an s32."""
    if old.shape != ArrayShape("u32"):
        return None
    size = scope.emit(old, old.opcode, S32, *old.operands, **old.attributes)
    return replace(old, opcode="convert", operands=(size,), attributes=Attributes())


@rule("fusion")
def surplus_operands(old: Instruction, scope: Scope) -> Instruction | None:
    """Nothing reads the operands of a fusion beyond its parameters, so they were dropped."""
    fused = scope.module.computations.get(old.attributes.get("calls", "").removeprefix("%"))
    if fused is None or len(old.operands) <= len(fused.parameters):
        return None
    attributes = old.attributes.without("output_to_operand_aliasing")
    return replace(old, operands=old.operands[: len(fused.parameters)], attributes=attributes)


@rule()
def retired_metadata(old: Instruction, scope: Scope) -> Instruction | None:
    """XLA no longer reads these metadata fields. They never affected a result."""
    if "preserve_layout=" not in old.attributes.text and "pass_id=" not in old.attributes.text:
        return None
    metadata = old.attributes.get("metadata", "")
    kept = _RETIRED_METADATA.sub(r"\1", metadata)
    if kept == metadata:
        return None
    return replace(old, attributes=old.attributes.updated(metadata=kept))


RULES = (
    comparison_opcode,
    comparison_type,
    index_vector,
    shape_in_literal,
    implied_sum,
    renamed_opcode,
    calls_attribute,
    gather_attributes,
    dot_dimensions,
    iota_dimension,
    sort_comparator,
    unsigned_size,
    surplus_operands,
    retired_metadata,
)


def upgrade(module: Module) -> Rewritten:
    """The module as today's HLO: first the names and order of its computations, then `RULES`."""
    renamed = _legally_named(module)
    ordered = _callees_first(renamed.module)
    rewritten = rewrite(ordered.module, RULES)
    return Rewritten(rewritten.module, renamed.changes + ordered.changes + rewritten.changes)


def _legally_named(module: Module) -> Rewritten:
    if not any("[" in name for name in (module.name, *module.computations)):
        return Rewritten(module, ())
    fresh, old = fresh_names(module), [x for x in module.definitions if "[" in x.name]
    names = {computation.name: fresh(legal_name(computation.name)) for computation in old}
    changes = [Change("legal-name", x.name, x.line, _RENAMED, x.name, names[x.name]) for x in old]
    name = legal_name(module.name)
    if name != module.name:
        changes.insert(0, Change("legal-name", module.name, None, _RENAMED, module.name, name))
    return Rewritten(replace(clone_module(module, callees=names), name=name), tuple(changes))


def _callees_first(module: Module) -> Rewritten:
    """Computations that call each other stay as they are, for the check to report."""
    computations = module.computations
    if len(computations) < len(module.definitions):
        return Rewritten(module, ())
    placed: dict[str, Computation] = {}
    changes = []

    def visit(first: str, name: str) -> list[str]:
        callee = computations[name]
        if name != first:
            before, after = (f"{name} {side} {first}" for side in ("below", "above"))
            changes.append(Change("callee-first", name, callee.line, _MOVED, before, after))
        return [x for x in reversed(callee_names(module, callee)) if x not in placed]

    for first in computations:
        if first not in placed:
            placed |= {x: computations[x] for x in post_order([first], partial(visit, first))}
    order = tuple(placed.values())
    return Rewritten(replace(module, definitions=order) if changes else module, tuple(changes))
