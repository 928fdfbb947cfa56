"""Rules about calls: fused computations, threads, and the start and done of an asynchronous op.

Newer versions of XLA let the value of a start travel through tuples and loops, so that passes here.
"""

from collections.abc import Iterator

from hlo_lab.analysis.uses import Use, Uses
from hlo_lab.analysis.verifier.faults import Fault, apply_rule, frontend_attributes, is_set
from hlo_lab.ir.attributes import unquote
from hlo_lab.ir.diagnostics import Finding
from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.shapes import TupleShape, compatible
from hlo_lab.ir.traversal import breadth_first
from hlo_lab.ir.wording import count, listing
from hlo_lab.ops import traits
from hlo_lab.ops.numerics import elements_of
from hlo_lab.ops.op import OPCODES
from hlo_lab.ops.opcodes.asynchronous import AsyncDone, AsyncStart, AsyncUpdate
from hlo_lab.ops.rules import shown
from hlo_lab.ops.table import async_phase, definition_of, plain_opcode

_MAIN_THREAD = "main"
_BESIDE_ASYNC_ROOT = frozenset({"parameter", "get-tuple-element"})
_TRANSFER_GROUP = _BESIDE_ASYNC_ROOT | {"send", "recv", "tuple", "bitcast"}
_START_OF = {done: start for start, done in traits.DONE_OF.items()}
_TRANSFERS = ("send", "recv")
_HANDS_ON = traits.IDENTITIES - {"add-dependency"}
_CARRIERS = traits.TUPLE_PLUMBING | traits.CONTROL_FLOW
_MARKERS = ("Sharding", "GlobalShape", "LocalShape")
"""How the targets end of the custom-calls that may stand between a start and its done."""


def fusion_faults(uses: Uses) -> Iterator[Finding]:
    """A fused computation belongs to one fusion, and holds nothing that its root does not need."""
    fusions: dict[str, str] = {}
    for owner, fusion, use in uses.where(uses.of_opcodes("fusion")):
        name = use.calls[0]
        if name in fusions:
            message = f"calls {name}, as {fusions[name]} does; no two fusions may share one"
            yield Fault(message, "calls").finding(uses.module, "fusion", owner, fusion)
            continue
        fusions[name] = fusion.name
        fused = uses.module.computations[name]
        used = {operand for inner in fused.instructions for operand in inner.operands}
        if fused.root_name in used:
            fault = Fault(f"is the root of the fusion {fusion.name}, so nothing may use it")
            yield fault.finding(uses.module, "fusion", fused, fused.root)
        elif len(used) + 1 < len(fused.instructions):
            for inner in fused.instructions:
                if not (inner.name in used or inner is fused.root or _has_effect(inner)):
                    fault = Fault(f"has no user, which XLA forbids inside the fusion {fusion.name}")
                    yield fault.finding(uses.module, "fusion", fused, inner)


def _has_effect(instruction: Instruction) -> bool:
    """Lenient with collectives: outside an SPMD module, a `channel_id` gives them an effect."""
    opcode = instruction.opcode
    is_effect = opcode in traits.KNOWN and traits.has_side_effect(instruction)
    return is_effect or opcode in traits.COLLECTIVES


def async_faults(uses: Uses) -> Iterator[Finding]:
    """On the main thread, the computation of an `async-start` is a single op."""

    def fault_of(use: Use) -> Fault | None:
        callee = uses.module.computations[use.calls[0]]
        if (extra := _second_op(use.sample, callee)) is None:
            return None
        allowed = "which may hold only its parameters and its root"
        return Fault(f"calls {callee.name}, {allowed}, but also has {extra.name}", "calls")

    return apply_rule(uses, "async", uses.of_opcodes("async-start"), fault_of)


def _second_op(start: Instruction, callee: Computation) -> Instruction | None:
    """An instruction beside the root, unless this is a kind of start that may have several."""
    thread = unquote(start.attributes.get("async_execution_thread", _MAIN_THREAD))
    if thread != _MAIN_THREAD or "_collectives_group" in frontend_attributes(start):
        return None
    if all(inner.opcode in _TRANSFER_GROUP for inner in callee.instructions):
        return None
    others = (inner for inner in callee.instructions if inner is not callee.root)
    return next((inner for inner in others if inner.opcode not in _BESIDE_ASYNC_ROOT), None)


def thread_faults(uses: Uses) -> Iterator[Finding]:
    """A fusion, a loop and a conditional call only computations on their own thread."""
    threads = {
        computation.name: unquote(computation.attributes["execution_thread"])
        for computation in uses.module.definitions
        if computation.attributes.text and "execution_thread" in computation.attributes
    }
    if not threads:
        return
    # XLA's parser moves all that a start leads to onto the start's thread.
    starts = (use for use in uses.distinct if definition_of(use.sample) is AsyncStart)
    moved = set(breadth_first((name for start in starts for name in start.calls), uses.callees))
    for owner, caller, use in uses.where(uses.of_opcodes("fusion", "while", "conditional")):
        own = threads.get(owner.name, _MAIN_THREAD)
        for name in dict.fromkeys(use.calls):
            if name not in moved and (other := threads.get(name, _MAIN_THREAD)) != own:
                message = f"is on the thread {own}, but calls {name}, which is on {other}"
                yield Fault(message, name).finding(uses.module, "thread", owner, caller)


def pair_faults(uses: Uses) -> Iterator[Finding]:
    """Each start has one done, and each done has a start of its own kind."""
    module = uses.module
    if any(finding.code == "syntax.implied-parameter" for finding in module.findings):
        return  # A few lines out of a module need not hold both a start and its done.
    opcodes = [
        opcode
        for opcode, (use, *_) in uses.by_opcode.items()
        if opcode in traits.DONE_OF or opcode in _START_OF or _is_wrapper(use.sample)
    ]
    steps: dict[str, list[Instruction]] = {}
    for owner, step, _ in uses.where(uses.of_opcodes(*opcodes)):
        steps.setdefault(owner.name, []).append(step)
    for name, own in steps.items():
        pairing = _Pairing(module, module.computations[name], own)
        for step in own:
            if fault := pairing.fault_of(step):
                yield fault.finding(uses.module, "pair", pairing.owner, step)


def _is_wrapper(instruction: Instruction) -> bool:
    return definition_of(instruction) in (AsyncStart, AsyncUpdate, AsyncDone)


def _hands_on(instruction: Instruction) -> bool:
    return instruction.opcode in _HANDS_ON or instruction.custom_call_target.endswith(_MARKERS)


def _is_carrier(instruction: Instruction) -> bool:
    return instruction.opcode in _CARRIERS or _hands_on(instruction)


def _continues(step: Instruction) -> bool:
    return async_phase(step.opcode) in ("update", "done")


class _Pairing:
    """The starts, updates and dones of one computation."""

    def __init__(self, module: Module, owner: Computation, steps: list[Instruction]) -> None:
        self.module, self.owner = module, owner
        self._is_entry = owner.name == module.entry_name
        self._producers = {step.name: self._producer(step) for step in steps if _continues(step)}
        self._successors: dict[str, list[str]] = {}
        self._starts: dict[str, Instruction] = {}
        for name, producer in self._producers.items():
            if producer:
                self._successors.setdefault(producer.name, []).append(name)
                self._starts[name] = self._starts.get(producer.name, producer)

    def fault_of(self, step: Instruction) -> Fault | None:
        fault = self._as_successor(step) if _continues(step) else None
        return fault if fault or async_phase(step.opcode) == "done" else self._as_start(step)

    def _producer(self, step: Instruction) -> Instruction | None:
        """What made the first operand. None if that comes from another computation."""
        found, indices = self.owner.by_name[step.operands[0]], []
        while True:
            if found.opcode == "get-tuple-element":
                indices.append(found.attributes.integer("index") or 0)
                operand = 0
            elif found.opcode == "tuple" and indices:
                operand = indices.pop()
            elif _hands_on(found) and len(found.operands) == 1:
                operand = 0
            else:
                is_passed_in = found.opcode == "parameter" and not self._is_entry
                is_foreign = indices or is_passed_in or found.opcode in traits.CONTROL_FLOW
                return None if is_foreign else found
            if operand >= len(found.operands):
                return None
            found = self.owner.by_name[found.operands[operand]]

    def _as_successor(self, step: Instruction) -> Fault | None:
        if (producer := self._producers[step.name]) is None:
            return None
        wanted = _START_OF.get(step.opcode)
        if wanted:
            is_start = producer.opcode == wanted
        else:
            is_start = definition_of(producer) in (AsyncStart, AsyncUpdate)
        if not is_start:
            wanted = wanted or f"{plain_opcode(step.opcode)}-start"
            found = f"{producer.name} has the opcode {producer.opcode}"
            return Fault(f"needs its {wanted} as its operand, but {found}", step.operands[0])
        if wanted in _TRANSFERS:
            return _transfer_mismatch(producer, step)
        return None if wanted else self._wrapper_mismatch(self._starts[step.name], producer, step)

    def _wrapper_mismatch(
        self, start: Instruction, previous: Instruction, step: Instruction
    ) -> Fault | None:
        """An update or a done may repeat what its start says, and nothing else."""
        if definition_of(start) is not AsyncStart:
            return None
        callee = None
        wrapped, stem = plain_opcode(start.opcode), plain_opcode(step.opcode)
        if start.opcode == "async-start":
            callee = self.module.computations[dict(start.calls)["calls"]]
            wrapped = callee.root.opcode
        if stem not in ("async", wrapped) and wrapped in OPCODES:
            return Fault(f"is a {step.opcode}, but {start.name} began a {wrapped}", step.opcode)
        key = "async_execution_thread"
        thread = unquote(start.attributes.get(key, _MAIN_THREAD))
        if (own := unquote(step.attributes.get(key, thread))) != thread:
            return Fault(f"is on the thread {own}, but {start.name} is on {thread}", key)
        if callee is None:
            return None
        named = dict(step.calls).get("calls", callee.name)
        if named != callee.name:
            return Fault(f"calls {named}, but {start.name} calls {callee.name}", "calls")
        if async_phase(step.opcode) == "update":
            return None
        held = elements_of(previous.shape)[0]
        if isinstance(held, TupleShape) and len(held.elements) < len(callee.parameters):
            missing = count(len(callee.parameters) - len(held.elements), "operand")
            return Fault(f"ends {callee.name}, which still lacks {missing}")
        if not compatible(step.shape, result := callee.root.shape):
            message = f"is declared {shown(step.shape)}, but {callee.name} gives {shown(result)}"
            return Fault(message, "shape")
        return None

    def _as_start(self, start: Instruction) -> Fault | None:
        done = traits.DONE_OF.get(start.opcode, f"{plain_opcode(start.opcode)}-done")
        successors = self._successors.get(start.name, [])
        if len(successors) > 1:
            return Fault(f"needs one {done}, but is continued by {listing(successors)}")
        users = [self.owner.by_name[name] for name in self.owner.users[start.name]]
        users = [user for user in users if user.custom_call_target != "control_dep"]
        for user in users:
            if user.name not in successors and not _is_carrier(user):
                return Fault(f"is still in flight, so {user.name} cannot use it; its {done} can")
        if start.opcode in traits.DONE_OF and len(users) > 1:
            names = listing([user.name for user in users])
            return Fault(f"may be used only by its {done}, but is used by {names}")
        if successors or self._escapes(start) or (start.opcode in _TRANSFERS and users):
            return None
        return Fault(f"has no {done}, so nothing waits for it")

    def _escapes(self, start: Instruction) -> bool:
        """Whether its value reaches another computation, where the done may be."""
        owner = self.owner

        def is_exit(name: str) -> bool:
            is_returned = name == owner.root_name and not self._is_entry
            return is_returned or owner.by_name[name].opcode in traits.CONTROL_FLOW

        def carriers(name: str) -> list[str]:
            users = () if is_exit(name) else owner.users[name]
            return [user for user in users if _is_carrier(owner.by_name[user])]

        return any(map(is_exit, breadth_first([start.name], carriers)))


def _transfer_mismatch(start: Instruction, done: Instruction) -> Fault | None:
    if done.operands[0] != start.name:
        return None
    ours, theirs = (step.attributes.get("channel_id", "none") for step in (done, start))
    if ours != theirs:
        return Fault(f"has the channel {ours}, but {start.name} has {theirs}", "channel_id")
    key = "is_host_transfer"
    if is_set(start, key) != is_set(done, key):
        return Fault(f"and {start.name} need {key}=true on both or on neither", key)
    return None


def host_channel_faults(uses: Uses) -> Iterator[Finding]:
    """Transfers to and from the host may share a channel only if they are alike."""
    with_host = (x for x in uses.of_opcodes(*_TRANSFERS) if is_set(x.sample, "is_host_transfer"))
    first_on: dict[str, Instruction] = {}
    for owner, transfer, _ in uses.where(with_host):
        if (channel := transfer.attributes.get("channel_id")) is None:
            continue
        first = first_on.setdefault(channel, transfer)
        alike = {
            "opcode": first.opcode == transfer.opcode,
            "shape": compatible(first.shape, transfer.shape),
            "frontend_attributes": frontend_attributes(first) == frontend_attributes(transfer),
        }
        if difference := next((what for what, is_same in alike.items() if not is_same), None):
            message = f"shares channel {channel} to the host with {first.name}"
            fault = Fault(f"{message}, but differs in its {difference}", "channel_id")
            yield fault.finding(uses.module, "channel", owner, transfer)
