"""What one run of each instruction costs."""

from collections.abc import Iterator
from typing import NamedTuple

from hlo_lab.analysis.uses import Use, Uses, holds_loosely, is_known, with_inferred_shapes
from hlo_lab.ir.module import Computation, Module
from hlo_lab.ir.shapes import UNBOUNDED, compatible
from hlo_lab.ir.traversal import callees_first
from hlo_lab.ops.faults import Invalid, Unsupported
from hlo_lab.ops.op import Traffic, Work, data_bytes
from hlo_lab.ops.opcodes.control import Fusion
from hlo_lab.ops.table import definition_of

_RUNS_OTHERS = ("call", "while", "conditional")
_VIEWS = ("bitcast", "get-tuple-element", "tuple")


class Cost(NamedTuple):
    """A fusion has the arithmetic of all that is inside. A loop, a call or a conditional has none:
    the instructions that it runs have their own."""

    flops: int | None = 0
    transcendentals: int | None = 0
    traffic: Traffic | None = Traffic()
    unknown: str = ""
    """Why a figure is None or too low, as the rest of a sentence about the instruction."""

    @property
    def bytes_accessed(self) -> int | None:
        return None if self.traffic is None else self.traffic.total


def costs_of(module: Module) -> dict[str, Cost]:
    """By `module.label`."""
    costs = Costs(module)
    return {
        module.label(owner, each.name): cost
        for owner in module.computations.values()
        for each, cost in zip(owner.instructions, costs.of[owner.name], strict=True)
    }


class Costs:
    """`of[computation.name]` has a `Cost` for each of its instructions, in order."""

    def __init__(self, module: Module) -> None:
        self._module = module = with_inferred_shapes(module)
        self._uses = Uses(module)
        self.order = callees_first(module)
        self.of: dict[str, list[Cost]] = {}
        self._sums: dict[str, Cost] = {}
        known: dict[Use, Cost] = {}
        for owner in self.order:
            uses = self._uses.of[owner.name]
            known.update({use: self._cost(use) for use in dict.fromkeys(uses) if use not in known})
            self.of[owner.name] = [known[use] for use in uses]
            self._sums[owner.name] = self._sum(owner)

    def _cost(self, use: Use) -> Cost:
        each, op = use.sample, use.op
        if each.opcode in _RUNS_OTHERS or (op and op.is_free):
            return Cost()
        if why := self._obstacle(use):
            return Cost(None, None, None, why)
        assert op is not None
        try:
            if isinstance(op, Fusion):
                inner = op.calls.computation
                return self._sums[inner.name]._replace(traffic=self._fused_traffic(inner))
            traffic, work = op.traffic(), op.work()
        except (Invalid, Unsupported) as fault:
            return Cost(None, None, None, str(fault))
        if work is None:
            what = f"calls {each.custom_call_target}" if each.custom_call_target else "is an op"
            return Cost(None, None, traffic, f"{what}, whose arithmetic is not known")
        return self._with_applied(work)._replace(traffic=traffic)

    def _obstacle(self, use: Use) -> str:
        each = use.sample
        if definition_of(each) is None:
            return f"has the opcode {each.opcode}, which is not known"
        if use.operands is None or any(x not in self._module.computations for x in use.calls):
            return "refers to something that is not defined"
        shapes = (each.shape, *use.operands)
        if not all(map(is_known, shapes)):
            return "has a shape that is not known"
        if any(UNBOUNDED in leaf.dimensions for shape in shapes for leaf in shape.leaves()):
            return "has a dimension with no bound"
        is_sound = use.shape is not None and compatible(each.shape, use.shape)
        if not use.op or not (is_sound or holds_loosely(self._module, use, may_mix=True)):
            return "is not valid; hl.check says why"
        return ""

    def _with_applied(self, work: Work) -> Cost:
        flops, transcendentals, unknown = work.flops, work.transcendentals, ""
        for callee, times in work.applies:
            inner = self._sums[callee.name]
            flops += times * (inner.flops or 0)
            transcendentals += times * (inner.transcendentals or 0)
            unknown = unknown or inner.unknown
        return Cost(flops, transcendentals, None, unknown)

    def _sum(self, owner: Computation) -> Cost:
        """The arithmetic of one pass through it, as part of a fusion or of a reduction."""
        parts = list(self._parts(owner))
        return Cost(
            sum(each.flops or 0 for each in parts),
            sum(each.transcendentals or 0 for each in parts),
            None,
            "holds something of unknown cost" * any(each.unknown for each in parts),
        )

    def _parts(self, owner: Computation) -> Iterator[Cost]:
        yield from self.of[owner.name]
        for each in owner.instructions:
            if each.opcode in _RUNS_OTHERS:
                yield from (self._sums[name] for _, name in each.calls if name in self._sums)
                yield Cost(unknown=each.opcode * (each.opcode != "call"))

    def _fused_traffic(self, inner: Computation) -> Traffic:
        """Only what enters and leaves touches memory. Of an array that is just sliced or updated
        in place, that is the slices."""
        costs = list(zip(inner.instructions, self.of[inner.name], strict=True))
        written: dict[str, int] = {}
        for each, cost in costs:
            if each.opcode in ("tuple", "bitcast"):
                written[each.name] = sum(written.get(name, 0) for name in each.operands)
            elif cost.traffic and cost.traffic.writes:
                written[each.name] = cost.traffic.writes
            else:
                written[each.name] = data_bytes(each.shape)
        wanted = {inner.root_name: data_bytes(inner.root.shape)}
        for each, cost in reversed(costs):
            own = wanted[each.name] = min(wanted.get(each.name, 0), data_bytes(each.shape))
            reads = cost.traffic.reads if cost.traffic and cost.traffic.reads else None
            for number, name in enumerate(each.operands):
                if reads or each.opcode in _VIEWS:
                    size = reads[number] if reads and number < len(reads) else own
                else:
                    size = data_bytes(inner.by_name[name].shape) if name in inner.by_name else 0
                wanted[name] = wanted.get(name, 0) + size
        return Traffic([wanted[each.name] for each in inner.parameters], written[inner.root_name])
