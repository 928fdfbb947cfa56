"""Chooses how a dynamic module reaches XLA: with its own dynamic shapes, or lowered to static."""

from dataclasses import dataclass, replace

from hlo_lab.analysis.verifier import verify
from hlo_lab.ir.errors import BackendError
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation, Module
from hlo_lab.ir.wording import listing
from hlo_lab.transforms.dynamic_padder.boundary import static_boundary
from hlo_lab.transforms.dynamic_padder.bounds import Bounding
from hlo_lab.transforms.dynamic_padder.lowering import Lowering, Unlowerable
from hlo_lab.transforms.dynamic_padder.site import Watch

_AT_BOUNDS = "Dynamic arrays cross PJRT at their bounds, and are cut to their real sizes."


@dataclass(frozen=True)
class LoweringStrategy:
    """Whether to give XLA the dynamic shapes, or to lower them to static ones first."""

    may_lower: bool
    """False when the module is unchecked, so that XLA's own crash can be reproduced."""
    lowered_because: str = ""
    """Empty while XLA's own dynamic shapes are to be tried."""


@dataclass(frozen=True)
class LoweredModule:
    """A dynamic module in a form that can cross PJRT."""

    module: Module
    """It has the signature of `static_boundary`. If it has watches, a fault ends its outputs."""
    strategy: LoweringStrategy
    watches: tuple[Watch, ...]
    notes: tuple[str, ...]


def lower_dynamic(module: Module, strategy: LoweringStrategy) -> LoweredModule:
    """Gives a dynamic module a static signature, and static shapes if XLA is not to be trusted."""
    try:
        return _lower_dynamic(module, strategy)
    except RecursionError:
        message = f"{module.name} has dynamic shapes, and calls nested too deeply to follow them."
        raise BackendError(message, stage="prepare") from None


def _lower_dynamic(module: Module, strategy: LoweringStrategy) -> LoweredModule:
    bordered, first_size = static_boundary(module), len(module.entry.parameters)
    if not strategy.may_lower and verify(module).errors:
        return LoweredModule(bordered, strategy, (), (_AT_BOUNDS,))
    if not strategy.lowered_because:
        bounding = Bounding(bordered, first_size)
        kept = bounding.rewritten()
        risks = [f"{module.label(x, y.name)} {why}" for x, y, why in bounding.illegal[:1]]
        if not (risks and strategy.may_lower):
            notes = [*_adapted(module, bounding.adapted), _AT_BOUNDS]
            notes += [f"XLA may get this wrong, and check=False keeps it: {x}." for x in risks]
            return LoweredModule(kept, strategy, tuple(bounding.watches), tuple(notes))
        because = f"{risks[0]}, which the route through StableHLO cannot be trusted to carry"
        strategy = replace(strategy, lowered_because=because)
    lowering = Lowering(bordered, first_size)
    try:
        static = lowering.rewritten()
    except Unlowerable as refusal:
        raise _refused(module, strategy, refusal) from None
    note = (
        f"Lowered dynamic shapes to static ones with sizes and masks: {strategy.lowered_because}."
    )
    return LoweredModule(static, strategy, tuple(lowering.watches), (note,))


def next_strategy(strategy: LoweringStrategy, failure: BackendError) -> LoweringStrategy | None:
    """The strategy to try next, if any. A worker that was killed ran out of time or of memory."""
    is_rejected = failure.stage in ("convert", "compile") and failure.signal != "SIGKILL"
    if strategy.lowered_because or not (strategy.may_lower and is_rejected):
        return None
    what = failure.instruction or "the module"
    because = f"with its own dynamic shapes, XLA could not {failure.stage} {what}"
    return replace(strategy, lowered_because=because)


def _refused(module: Module, strategy: LoweringStrategy, refusal: Unlowerable) -> BackendError:
    instruction = refusal.instruction
    message = (
        f"{instruction.name} {refusal}, so it cannot be lowered to static shapes. "
        f"That is needed, since {strategy.lowered_because}"
    )
    finding = module.finding(refusal.owner, instruction, "run.dynamic", message)
    return BackendError(str(finding), stage="prepare", instruction=finding.instruction)


def _adapted(module: Module, places: list[tuple[Computation, Instruction]]) -> list[str]:
    own = ((owner, x) for owner, x in places if x.name in module.computations[owner.name].by_name)
    names = list(dict.fromkeys(module.label(owner, instruction.name) for owner, instruction in own))
    reason = "StableHLO needs `<=` exactly where a size arrives, and operands of one size."
    return [f"Adapted {listing(names, most=3)}. {reason}"] if names else []
