"""Rules about the computations that fusions, asynchronous ops and control flow call."""

from collections.abc import Iterator

from hlo_lab.analysis.uses import Use
from hlo_lab.analysis.verifier.subject import Fault, Subject, frontend_attributes
from hlo_lab.ir.attributes import unquote
from hlo_lab.ir.diagnostics import Finding
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation
from hlo_lab.ir.traversal import breadth_first
from hlo_lab.ops import traits
from hlo_lab.ops.opcodes.asynchronous import AsyncStart
from hlo_lab.ops.table import definition_of

_MAIN_THREAD = "main"
_BESIDE_ASYNC_ROOT = frozenset({"parameter", "get-tuple-element"})
_TRANSFER_GROUP = _BESIDE_ASYNC_ROOT | {"send", "recv", "tuple", "bitcast"}


def fusion_faults(subject: Subject) -> Iterator[Finding]:
    """A fused computation belongs to one fusion, and holds nothing that its root does not need."""
    fusions: dict[str, str] = {}
    for owner, fusion, use in subject.where(subject.of_opcodes(["fusion"])):
        name = use.calls[0]
        if name in fusions:
            message = f"calls {name}, as {fusions[name]} does; no two fusions may share one"
            yield subject.error("fusion", owner, fusion, Fault(message, "calls"))
            continue
        fusions[name] = fusion.name
        fused = subject.module.computations[name]
        used = {operand for inner in fused.instructions for operand in inner.operands}
        if fused.root_name in used:
            fault = Fault(f"is the root of the fusion {fusion.name}, so nothing may use it")
            yield subject.error("fusion", fused, fused.root, fault)
        elif len(used) + 1 < len(fused.instructions):
            for inner in fused.instructions:
                if not (inner.name in used or inner is fused.root or _has_effect(inner)):
                    fault = Fault(f"has no user, which XLA forbids inside the fusion {fusion.name}")
                    yield subject.error("fusion", fused, inner, fault)


def _has_effect(instruction: Instruction) -> bool:
    """Lenient with collectives: outside an SPMD module, a `channel_id` gives them an effect."""
    opcode = instruction.opcode
    is_effect = opcode in traits.KNOWN and traits.has_side_effect(instruction)
    return is_effect or opcode in traits.COLLECTIVES


def async_faults(subject: Subject) -> Iterator[Finding]:
    """On the main thread, the computation of an `async-start` is a single op."""

    def fault_of(use: Use) -> Fault | None:
        callee = subject.module.computations[use.calls[0]]
        if (extra := _second_op(use.sample, callee)) is None:
            return None
        allowed = "which may hold only its parameters and its root"
        return Fault(f"calls {callee.name}, {allowed}, but also has {extra.name}", "calls")

    return subject.errors("async", subject.of_opcodes(["async-start"]), fault_of)


def _second_op(start: Instruction, callee: Computation) -> Instruction | None:
    """An instruction beside the root, unless this is a kind of start that may have several."""
    thread = unquote(start.attributes.get("async_execution_thread", _MAIN_THREAD))
    if thread != _MAIN_THREAD or "_collectives_group" in frontend_attributes(start):
        return None
    if all(inner.opcode in _TRANSFER_GROUP for inner in callee.instructions):
        return None
    others = (inner for inner in callee.instructions if inner is not callee.root)
    return next((inner for inner in others if inner.opcode not in _BESIDE_ASYNC_ROOT), None)


def thread_faults(subject: Subject) -> Iterator[Finding]:
    """A fusion, a loop and a conditional call only computations on their own thread."""
    threads = {
        computation.name: unquote(computation.attributes["execution_thread"])
        for computation in subject.module.definitions
        if computation.attributes.text and "execution_thread" in computation.attributes
    }
    if not threads:
        return
    moved = _below_async_starts(subject)
    for owner, caller, use in subject.where(subject.of_opcodes(["fusion", "while", "conditional"])):
        own = threads.get(owner.name, _MAIN_THREAD)
        for name in dict.fromkeys(use.calls):
            if name not in moved and (other := threads.get(name, _MAIN_THREAD)) != own:
                message = f"is on the thread {own}, but calls {name}, which is on {other}"
                yield subject.error("thread", owner, caller, Fault(message, name))


def _below_async_starts(subject: Subject) -> set[str]:
    """The computations that XLA's parser moves to the thread of the start that leads to them."""
    uses = subject.uses

    def callees(name: str) -> list[str]:
        return [callee for use in uses.of[name] for callee in use.calls]

    starts = (use for use in uses.distinct if definition_of(use.sample) is AsyncStart)
    return set(breadth_first((name for start in starts for name in start.calls), callees))
