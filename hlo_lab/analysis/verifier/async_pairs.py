"""Rules that tie the start of an asynchronous op to its done.

Newer versions of XLA let the value of a start travel through tuples and loops, so that passes here.
"""

from collections.abc import Iterator

from hlo_lab.analysis.verifier.subject import Fault, Subject, frontend_attributes, is_set
from hlo_lab.ir.attributes import unquote
from hlo_lab.ir.diagnostics import Finding
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation, Module
from hlo_lab.ir.shapes import TupleShape, compatible
from hlo_lab.ir.wording import count, listing
from hlo_lab.ops.numerics import elements_of
from hlo_lab.ops.op import OPCODES
from hlo_lab.ops.opcodes.asynchronous import AsyncDone, AsyncStart, AsyncUpdate
from hlo_lab.ops.rules import shown
from hlo_lab.ops.table import definition_of

_DONE_OF = {
    **{
        f"{stem}-start": f"{stem}-done"
        for stem in ("all-gather", "all-reduce", "collective-permute", "copy")
    },
    "send": "send-done",
    "recv": "recv-done",
}
"""The pairs that have opcodes of their own. Any other op is wrapped in an `async-start`."""
_START_OF = {done: start for start, done in _DONE_OF.items()}
_TRANSFERS = ("send", "recv")
_CONTROL_FLOW = ("while", "call", "conditional")
_HANDS_ON = ("opt-barrier", "copy", "domain")
_MARKERS = ("Sharding", "GlobalShape", "LocalShape")
"""How the targets end of the custom-calls that may stand between the halves."""


def pair_faults(subject: Subject) -> Iterator[Finding]:
    """Each start has one done, and each done has a start of its own kind."""
    module = subject.module
    if any(finding.code == "syntax.implied-parameter" for finding in module.findings):
        return  # A few lines out of a module need not hold both halves.
    opcodes = [
        opcode
        for opcode, (use, *_) in subject.by_opcode.items()
        if opcode in _DONE_OF or opcode in _START_OF or _is_wrapper(use.sample)
    ]
    halves: dict[str, list[Instruction]] = {}
    for owner, half, _ in subject.where(subject.of_opcodes(opcodes)):
        halves.setdefault(owner.name, []).append(half)
    for name, own in halves.items():
        pairing = _Pairing(module, module.computations[name], own)
        for half in own:
            if fault := pairing.fault_of(half):
                yield subject.error("pair", pairing.owner, half, fault)


def _is_wrapper(instruction: Instruction) -> bool:
    return definition_of(instruction) in (AsyncStart, AsyncUpdate, AsyncDone)


def _hands_on(instruction: Instruction) -> bool:
    return instruction.opcode in _HANDS_ON or instruction.custom_call_target.endswith(_MARKERS)


def _is_carrier(instruction: Instruction) -> bool:
    carriers = ("tuple", "get-tuple-element", *_CONTROL_FLOW)
    return instruction.opcode in carriers or _hands_on(instruction)


def _continues(half: Instruction) -> bool:
    return half.opcode.endswith(("-update", "-done"))


class _Pairing:
    """The starts, updates and dones of one computation."""

    def __init__(self, module: Module, owner: Computation, halves: list[Instruction]) -> None:
        self.module, self.owner = module, owner
        self._is_entry = owner.name == module.entry_name
        self._producers = {half.name: self._producer(half) for half in halves if _continues(half)}
        self._successors: dict[str, list[str]] = {}
        self._starts: dict[str, Instruction] = {}
        for name, producer in self._producers.items():
            if producer:
                self._successors.setdefault(producer.name, []).append(name)
                self._starts[name] = self._starts.get(producer.name, producer)

    def fault_of(self, half: Instruction) -> Fault | None:
        fault = self._as_successor(half) if _continues(half) else None
        return fault if fault or half.opcode.endswith("-done") else self._as_start(half)

    def _producer(self, half: Instruction) -> Instruction | None:
        """What made the first operand. None if that comes from another computation."""
        found, indices = self.owner.by_name[half.operands[0]], []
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
                is_foreign = indices or is_passed_in or found.opcode in _CONTROL_FLOW
                return None if is_foreign else found
            if operand >= len(found.operands):
                return None
            found = self.owner.by_name[found.operands[operand]]

    def _as_successor(self, half: Instruction) -> Fault | None:
        if (producer := self._producers[half.name]) is None:
            return None
        wanted = _START_OF.get(half.opcode)
        if wanted:
            is_start = producer.opcode == wanted
        else:
            is_start = definition_of(producer) in (AsyncStart, AsyncUpdate)
        if not is_start:
            wanted = wanted or f"{half.opcode.rpartition('-')[0]}-start"
            found = f"{producer.name} has the opcode {producer.opcode}"
            return Fault(f"needs its {wanted} as its operand, but {found}", half.operands[0])
        if wanted in _TRANSFERS:
            return _transfer_mismatch(producer, half)
        return None if wanted else self._wrapper_mismatch(self._starts[half.name], producer, half)

    def _wrapper_mismatch(
        self, start: Instruction, previous: Instruction, half: Instruction
    ) -> Fault | None:
        """An update or a done may repeat what its start says, and nothing else."""
        if definition_of(start) is not AsyncStart:
            return None
        callee = None
        wrapped, stem = start.opcode.removesuffix("-start"), half.opcode.rpartition("-")[0]
        if start.opcode == "async-start":
            callee = self.module.computations[dict(start.calls)["calls"]]
            wrapped = callee.root.opcode
        if stem not in ("async", wrapped) and wrapped in OPCODES:
            return Fault(f"is a {half.opcode}, but {start.name} began a {wrapped}", half.opcode)
        key = "async_execution_thread"
        thread = unquote(start.attributes.get(key, "main"))
        if (own := unquote(half.attributes.get(key, thread))) != thread:
            return Fault(f"is on the thread {own}, but {start.name} is on {thread}", key)
        if callee is None:
            return None
        named = dict(half.calls).get("calls", callee.name)
        if named != callee.name:
            return Fault(f"calls {named}, but {start.name} calls {callee.name}", "calls")
        if half.opcode.endswith("-update"):
            return None
        held = elements_of(previous.shape)[0]
        if isinstance(held, TupleShape) and len(held.elements) < len(callee.parameters):
            missing = count(len(callee.parameters) - len(held.elements), "operand")
            return Fault(f"ends {callee.name}, which still lacks {missing}")
        if not compatible(half.shape, result := callee.root.shape):
            message = f"is declared {shown(half.shape)}, but {callee.name} gives {shown(result)}"
            return Fault(message, "shape")
        return None

    def _as_start(self, start: Instruction) -> Fault | None:
        done = _DONE_OF.get(start.opcode, f"{start.opcode.rpartition('-')[0]}-done")
        successors = self._successors.get(start.name, [])
        if len(successors) > 1:
            return Fault(f"needs one {done}, but is continued by {listing(successors)}")
        users = [self.owner.by_name[name] for name in self.owner.users[start.name]]
        users = [user for user in users if user.custom_call_target != "control_dep"]
        for user in users:
            if user.name not in successors and not _is_carrier(user):
                return Fault(f"is still in flight, so {user.name} cannot use it; its {done} can")
        if start.opcode in _DONE_OF and len(users) > 1:
            names = listing([user.name for user in users])
            return Fault(f"may be used only by its {done}, but is used by {names}")
        if successors or self._leaves(start) or (start.opcode in _TRANSFERS and users):
            return None
        return Fault(f"has no {done}, so nothing waits for it")

    def _leaves(self, start: Instruction) -> bool:
        """Whether its value reaches another computation, where the done may be."""
        pending, seen = [start], {start.name}
        for found in pending:
            is_returned = found.name == self.owner.root_name and not self._is_entry
            if is_returned or found.opcode in _CONTROL_FLOW:
                return True
            for name in self.owner.users[found.name]:
                if name not in seen and _is_carrier(user := self.owner.by_name[name]):
                    seen.add(name)
                    pending.append(user)
        return False


def _transfer_mismatch(start: Instruction, done: Instruction) -> Fault | None:
    if done.operands[0] != start.name:
        return None
    ours, theirs = (half.attributes.get("channel_id", "none") for half in (done, start))
    if ours != theirs:
        return Fault(f"has the channel {ours}, but {start.name} has {theirs}", "channel_id")
    key = "is_host_transfer"
    if is_set(start, key) != is_set(done, key):
        return Fault(f"and {start.name} need {key}=true on both or on neither", key)
    return None


def host_channel_faults(subject: Subject) -> Iterator[Finding]:
    """Transfers to and from the host may share a channel only if they are alike."""
    with_host = (x for x in subject.of_opcodes(_TRANSFERS) if is_set(x.sample, "is_host_transfer"))
    first_on: dict[str, Instruction] = {}
    for owner, transfer, _ in subject.where(with_host):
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
            yield subject.error("channel", owner, transfer, fault)
