"""Rules about one instruction and its attributes, and about the entry's layout."""

import re
from collections.abc import Callable, Iterable, Iterator

from hlo_lab.analysis.uses import Use, Uses
from hlo_lab.analysis.verifier.faults import Fault, apply_rule, frontend_attributes, is_set
from hlo_lab.ir.attributes import COMMENT, STRING, braced, split_commas
from hlo_lab.ir.diagnostics import Change, Finding
from hlo_lab.ir.module import CONTROL_PREDECESSORS, Instruction, Module
from hlo_lab.ir.shapes import ArrayShape, Shape, TupleShape, compatible, kind_of
from hlo_lab.ir.tiling import is_tiled
from hlo_lab.ir.tuple_tree import subshapes
from hlo_lab.ir.wording import count
from hlo_lab.ops.opcodes.asynchronous import AllReduceStart
from hlo_lab.ops.rules import one_or_tuple, shown
from hlo_lab.syntax.parser import entry_layout_mismatches, is_numbered
from hlo_lab.syntax.shapes import shape_at

_ORIGIN_TOKEN = re.compile(rf"\{{(?:{STRING}|[^{{}}\"]|\{{[^{{}}]*+\}})*+\}}|{COMMENT}|[(,)]")
_RETYPES_COMPARE = "comparison-type"
"""The name of the upgrade rule."""
_SEED = ArrayShape("u64")
_VERSION = re.compile(r"\s*+\+?\d{1,19}\s*+")


def _element_types(use: Use) -> list[str]:
    """Of the result's leaves, and then the operands'."""
    shapes = TupleShape((use.sample.shape, *(use.operands or ())))
    return [leaf.element_type for leaf in shapes.leaves()]


def _iota(use: Use) -> Fault | None:
    if "pred" in _element_types(use):
        return Fault(f"counts in numbers, but is declared {shown(use.sample.shape)}", "shape")
    return None


def _rng(use: Use) -> Fault | None:
    result, operand, *_ = _element_types(use)
    # A TPU's compiler mixes bf16 and f32 freely, and its layouts have tiles.
    if result == operand or is_tiled(use.sample.shape):
        return None
    return Fault(f"is declared {shown(use.sample.shape)}, but its operands are {operand}", "shape")


def _bitcast_convert(use: Use) -> Fault | None:
    result, operand = _element_types(use)
    if (kind_of(result) == "complex") == (kind_of(operand) == "complex"):
        return None
    return Fault(f"reads {operand} as {result}, but both types or neither have to be complex")


def _scaled_dot(use: Use) -> Fault | None:
    _, _, *scales = use.operands or ()
    if any(isinstance(scale, ArrayShape) and scale.rank for scale in scales):
        return None
    return Fault(f"needs a scale that is not a scalar, but has {shown(*scales)}")


def _rising(key: str) -> Callable[[Use], Fault | None]:
    def fault_of(use: Use) -> Fault | None:
        axes = use.sample.attributes.integers(key) or ()
        if list(axes) == sorted(axes):
            return None
        return Fault(f"needs {key} in rising order, but has {braced(axes)}", key)

    return fault_of


def _composite(use: Use) -> Fault | None:
    if not is_set(use.sample, "is_composite"):
        return None
    given, at = frontend_attributes(use.sample), "frontend_attributes"
    if not given.get("composite.name"):
        return Fault(f"is a composite, and needs a composite.name in its {at}", "is_composite")
    if given.get("composite.attributes") == "":
        return Fault("has an empty composite.attributes, where {} stands for none", at)
    if not _VERSION.fullmatch(version := given.get("composite.version", "0")):
        return Fault(f"needs a whole number from 0 as composite.version, but has {version!r}", at)
    return None


def _custom_call(use: Use) -> Fault | None:
    call, key = use.sample, "operand_layout_constraints"
    if call.attributes.get("api_version") == "API_VERSION_UNSPECIFIED":
        return Fault("has API_VERSION_UNSPECIFIED, which names no version", "api_version")
    if call.custom_call_target == "GetRngSeed" and (
        use.operands or not compatible(call.shape, _SEED)
    ):
        return Fault(f"calls GetRngSeed, which takes nothing and gives {_SEED}")
    if key not in call.attributes or call.custom_call_target == "control_dep":
        return None
    stated, operands = shape_at(f"({call.attributes[key][1:-1]})"), TupleShape(use.operands or ())
    if stated is None or compatible(stated, operands):
        return None
    return Fault(f"has {key} for {shown(stated)}, but its operands are {shown(operands)}", key)


_BY_OPCODE = {
    "bitcast-convert": _bitcast_convert,
    "call": _composite,
    "custom-call": _custom_call,
    "gather": _rising("collapsed_slice_dims"),
    "iota": _iota,
    "rng": _rng,
    "scaled-dot": _scaled_dot,
    "scatter": _rising("inserted_window_dims"),
}


def opcode_faults(uses: Uses) -> Iterator[Finding]:
    """What XLA forbids an opcode, though the result would be well defined."""
    for opcode, fault_of in _BY_OPCODE.items():
        yield from apply_rule(uses, opcode, uses.bound(opcode), fault_of)


def attribute_faults(uses: Uses) -> Iterator[Finding]:
    """Attributes that have an entry for each leaf of the shape."""
    yield from apply_rule(uses, "origin", uses.with_attribute("origin"), _origin)
    replicated = uses.with_attribute("parameter_replication")
    yield from apply_rule(uses, "parameter", replicated, _replication)


def _leaf_indices(shape: Shape) -> set[tuple[int, ...]]:
    return {index for index, part in subshapes(shape) if not isinstance(part, TupleShape)}


def _origin(use: Use) -> Fault | None:
    text, shape = use.sample.attributes["origin"], use.sample.shape
    if text[1:].lstrip().startswith("["):  # `{[synthetic_call]}` has no leaves.
        return None
    named, index = set(), list[int]()
    for token in _ORIGIN_TOKEN.findall(text, 1, len(text) - 1):
        if token == "(":
            index.append(0)
        elif token == "," and index:
            index[-1] += 1
        elif token == ")":
            del index[-1:]
        elif token.startswith("{"):
            named.add(tuple(index))
    if not named or named == _leaf_indices(shape):
        return None
    return Fault(f"has an origin that is not nested as its shape, {shown(shape)}", "origin")


def _replication(use: Use) -> Fault | None:
    key, shape = "parameter_replication", use.sample.shape
    flags, leaves = split_commas(use.sample.attributes[key][1:-1]), _leaf_indices(shape)
    if len(flags) == len(leaves):
        return None
    wanted = f"{count(len(leaves), 'flag')} in {key}, one for each leaf of {shown(shape)}"
    return Fault(f"needs {wanted}, but has {len(flags)}", key)


def control_faults(uses: Uses) -> Iterator[Finding]:
    """A control predecessor has to stand above the instruction that waits for it."""
    positions: dict[str, dict[str, int]] = {}
    for owner, waiting, _ in uses.where(uses.with_attribute(CONTROL_PREDECESSORS)):
        if owner.name not in positions:
            positions[owner.name] = {x.name: n for n, x in enumerate(owner.instructions)}
        position = positions[owner.name]
        for name in waiting.control_predecessors:
            if position[name] >= position[waiting.name]:
                fault = Fault(f"runs after {name}, which is not defined before it", name)
                yield fault.finding(uses.module, "order", owner, waiting)


def entry_layout_faults(uses: Uses) -> Iterator[Finding]:
    """The header's `entry_computation_layout` has the signature of the entry."""
    module, entry = uses.module, uses.module.entry
    for what, declared, shape in entry_layout_mismatches(module):
        message = (
            f"entry_computation_layout says that {entry.name} {what} {shown(declared)}, but it "
            f"{what} {shown(shape)}"
        )
        yield module.document.finding("verifier.header", "error", message, entry.line)


def _may_be_old(module: Module, instruction: Instruction) -> bool:
    """In the years of these forms, XLA numbered every module, and nearly every instruction."""
    return is_numbered(module.name) or is_numbered(instruction.name)


def retired_faults(uses: Uses, changes: Iterable[Change]) -> Iterator[Finding]:
    """Forms that XLA once printed and now rejects are only in old dumps.

    `changes` are the upgrades that the module has had.
    """
    module = uses.module
    for change in changes:
        if change.rule == _RETYPES_COMPARE:
            owner, compare = module.find(change.instruction)
            if not _may_be_old(module, compare):
                operand = shown(owner.by_name[compare.operands[0]].shape)
                fault = Fault(f"has a type= that does not fit {operand}; leave it out", "type")
                yield fault.finding(module, "compare", owner, compare)
    for owner, start, use in uses.where(uses.of_opcodes("all-reduce-start")):
        op = use.op
        if isinstance(op, AllReduceStart) and op.has_state and not _may_be_old(module, start):
            declared, found = shown(start.shape), shown(one_or_tuple(op.operands))
            fault = Fault(f"is declared {declared}, but its operands give {found}", "shape")
            yield fault.finding(module, "all-reduce", owner, start)
