"""Chooses how a dynamic module reaches XLA: with its own dynamic shapes, or lowered to static."""

from dataclasses import dataclass, replace

from hlo_lab.ir.errors import BackendError
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation, Module
from hlo_lab.ir.wording import listing
from hlo_lab.transforms.dynamic_padder.boundary import static_boundary
from hlo_lab.transforms.dynamic_padder.bounds import Bounding
from hlo_lab.transforms.dynamic_padder.guard import Watch
from hlo_lab.transforms.dynamic_padder.lowering import Lowering, Unlowerable
from hlo_lab.transforms.runnable import judge_as_is

_AT_BOUNDS = "Dynamic arrays cross PJRT at their bounds, and are cut to their real sizes."


@dataclass(frozen=True)
class LoweringStrategy:
    may_lower: bool
    """False when the module is unchecked, so that XLA's own crash can be reproduced."""
    lowered_because: str = ""
    """Empty while XLA's own dynamic shapes are to be tried."""


@dataclass(frozen=True)
class LoweredModule:
    module: Module
    """It has the signature of `static_boundary`. If it has watches, a fault ends its outputs."""
    route: LoweringStrategy
    watches: tuple[Watch, ...]
    notes: tuple[str, ...]


def carry(module: Module, route: LoweringStrategy) -> LoweredModule:
    try:
        return _carried(module, route)
    except RecursionError:
        message = f"{module.name} has dynamic shapes, and calls nested too deeply to follow them."
        raise BackendError(message, stage="prepare") from None


def _carried(module: Module, route: LoweringStrategy) -> LoweredModule:
    bordered, first_size = static_boundary(module), len(module.entry.parameters)
    if not route.may_lower and judge_as_is(module).errors:
        return LoweredModule(bordered, route, (), (_AT_BOUNDS,))
    if not route.lowered_because:
        bounding = Bounding(bordered, first_size)
        kept = bounding.rewritten()
        doubts = [f"{module.label(x, y.name)} {why}" for x, y, why in bounding.doubts[:1]]
        if not (doubts and route.may_lower):
            notes = [*_adapted(module, bounding.adapted), _AT_BOUNDS]
            notes += [f"XLA may get this wrong, and check=False keeps it: {x}." for x in doubts]
            return LoweredModule(kept, route, tuple(bounding.watches), tuple(notes))
        because = f"{doubts[0]}, which the route through StableHLO cannot be trusted to carry"
        route = replace(route, lowered_because=because)
    lowering = Lowering(bordered, first_size)
    try:
        lowered = lowering.rewritten()
    except Unlowerable as refusal:
        raise _refused(module, route, refusal) from None
    note = f"Lowered dynamic shapes to static ones with sizes and masks: {route.lowered_because}."
    return LoweredModule(lowered, route, tuple(lowering.watches), (note,))


def after_failure(route: LoweringStrategy, failure: BackendError) -> LoweringStrategy | None:
    """The route to try next. A worker that was killed ran out of time or of memory."""
    is_rejected = failure.stage in ("convert", "compile") and failure.signal != "SIGKILL"
    if route.lowered_because or not (route.may_lower and is_rejected):
        return None
    what = failure.instruction or "the module"
    because = f"with its own dynamic shapes, XLA could not {failure.stage} {what}"
    return replace(route, lowered_because=because)


def unlowerable_too(failure: BackendError, refusal: BackendError) -> BackendError:
    """XLA's own failure, and then why the lowering is no way round it."""
    failure.args = (f"{failure}\n{refusal}",)
    failure.instruction = failure.instruction or refusal.instruction
    return failure


def _refused(module: Module, route: LoweringStrategy, refusal: Unlowerable) -> BackendError:
    each = refusal.instruction
    message = (
        f"{each.name} {refusal}, so it cannot be lowered to static shapes. "
        f"That is needed, since {route.lowered_because}"
    )
    finding = module.finding(refusal.owner, each, "run.dynamic", message)
    return BackendError(str(finding), stage="prepare", instruction=finding.instruction)


def _adapted(module: Module, places: list[tuple[Computation, Instruction]]) -> list[str]:
    own = ((owner, x) for owner, x in places if x.name in module.computations[owner.name].by_name)
    names = list(dict.fromkeys(module.label(owner, each.name) for owner, each in own))
    reason = "StableHLO needs `<=` exactly where a size arrives, and operands of one size."
    return [f"Adapted {listing(names, most=3)}. {reason}"] if names else []
