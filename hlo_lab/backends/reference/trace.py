"""A run on the interpreter, with the value of every instruction and what went wrong in them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np

from hlo_lab.backends.options import RunOptions
from hlo_lab.backends.reference.dynamic_arrays import plain
from hlo_lab.backends.reference.nans.findings import report
from hlo_lab.backends.reference.nans.ledger import Ledger
from hlo_lab.backends.reference.nans.origins import Link
from hlo_lab.backends.reference.nans.replay import Inspect, replay
from hlo_lab.backends.reference.nans.tracking import Tracker
from hlo_lab.backends.reference.places import Calls, Position, finding_at, own_place
from hlo_lab.backends.reference.plan import Place, Step
from hlo_lab.backends.reference.run import interpret
from hlo_lab.backends.reference.settings import Reference
from hlo_lab.backends.reference.store import (
    History,
    Order,
    Store,
    Summary,
)
from hlo_lab.backends.result import Run
from hlo_lab.ir.attributes import fields
from hlo_lab.ir.cloning import legal_name
from hlo_lab.ir.diagnostics import Finding, ranked
from hlo_lab.ir.errors import BackendError, HloLabError, UnknownNameError
from hlo_lab.ir.frames import Source, metadata_in
from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.tuple_tree import map_values
from hlo_lab.ir.wording import byte_size, count
from hlo_lab.ops import traits
from hlo_lab.ops.op import Op
from hlo_lab.values.dtypes import Value

_MOST_MESSAGES = 4
_SELECTS = re.compile(r"(?:^|/)(?:Where|Unique\w*|DynamicPartition)(?:_\d+)?$")
_EQUINOX_LOOP = re.compile(r"equinox[/\\]internal[/\\]_loop[/\\]")


@dataclass(frozen=True, repr=False, eq=False)
class Trace(Mapping[str, Any]):
    """Maps each instruction that ran to its last value. `tools/trace` has the form that users get.

    A value is an array at its real size, a tuple of values, or None for a token. Where the budget
    had no room for an array, a summary stands in for it.
    """

    ir_module: Module
    findings: Sequence[Finding]
    first_nan: Finding | None
    """The earliest origin of a NaN that reaches an output."""
    first_inf: Finding | None
    """That of an infinity which reaches an output, or which leads to `first_nan`."""
    _run: Run | None
    _histories: Mapping[str, History]
    _order: Order
    _first_runs: Mapping[Finding, int]
    """For a finding, the run of its instruction in which it arose."""
    _routes: Sequence[Calls]
    """Each chain of calls that ran, by the number that a history has for it."""

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    @property
    def name(self) -> str:
        """The module's name."""
        return self.ir_module.name

    @property
    def outputs(self) -> list[Value]:
        """The outputs, as `hl.run` gives them. Empty if the run failed."""
        return self._run.outputs if self._run else []

    @property
    def inputs(self) -> list[object]:
        """One value for each parameter, given or generated."""
        return self._run.inputs if self._run else []

    @property
    def notes(self) -> tuple[str, ...]:
        """Everything that was upgraded, adapted or invented."""
        return self._run.notes if self._run else ()

    def history(self, name: str) -> list[Any]:
        """Each value that an instruction had, in order. Empty if it never ran."""
        history = self._histories.get(self._label(name), History())
        return [map_values(value, _read_only) for value in history.values]

    def runs(self, name: str) -> int:
        """How many times an instruction ran."""
        return self._histories.get(self._label(name), History()).runs

    def __getitem__(self, name: str) -> Any:
        if (history := self._histories.get(self._label(name))) is None:
            raise UnknownNameError(
                f"{name} has no value: {self._why_not(*self.ir_module.find(name))}."
            )
        return map_values(history.values[-1], _read_only)

    def __iter__(self) -> Iterator[str]:
        return iter(self._histories)

    def __len__(self) -> int:
        return len(self._histories)

    def _value(self, label: str, position: int) -> Any:
        return map_values(self._histories[label].values[position], _read_only)

    def _label(self, name: str) -> str:
        owner, instruction = self.ir_module.find(name)
        return self.ir_module.label(owner, instruction.name)

    def _why_not(self, owner: Computation, instruction: Instruction) -> str:
        for caller in self.ir_module.instructions:
            callees = (name for _, name in caller.calls)
            if caller.opcode not in traits.CALLS_WHOLE and owner.name in callees:
                return (
                    f"{caller.name} applies {owner.name} to single elements, which are not recorded"
                )
        if self._run is None:
            return "the run failed before it had one"
        return f"{owner.name} did not run with these inputs"


def _read_only(leaf: Value | Summary) -> Value | Summary:
    """A view that cannot be written, since instructions share their memory."""
    if leaf is None or isinstance(leaf, Summary):
        return leaf
    view = leaf.view()
    view.flags.writeable = False
    return view


def trace(
    module: Module, inputs: object, on: Reference, options: RunOptions, *, budget: int, device: int
) -> Trace:
    """Interprets a module, and keeps the values of one device, up to `budget` bytes of them."""
    store = Store(budget)
    recorders: list[Recorder] = []

    def watchers(devices: int) -> list[Recorder]:
        if device >= devices:
            raise HloLabError(f"device={device}, but this run is on {count(devices, 'device')}.")
        ledger = Ledger(module, devices)
        recorders.extend(
            Recorder(ledger, n, store if n == device else None) for n in range(devices)
        )
        return recorders

    def look_again(links: Sequence[Link], inspect: Inspect) -> None:
        replay(module, links, partial(interpret, module, inputs, on, options), inspect)

    def result(run: Run | None, padding: list[Finding]) -> Trace:
        nans = report(recorders[0].ledger, run.per_device if run else None, look_again)
        found: dict[Finding, int] = {}
        for n, recorder in enumerate(recorders):
            told = {(finding.code, finding.instruction, finding.source) for finding in found}
            own = recorder.findings(f", on device {n}" if len(recorders) > 1 else "")
            for finding, first_run in own:
                if (finding.code, finding.instruction, finding.source) not in told:
                    found[finding] = first_run
        findings = ranked((*nans.findings, *padding, *found, *_budget_notes(module, store, budget)))
        return Trace(
            module,
            findings,
            nans.first_nan,
            nans.first_inf,
            run,
            store.histories,
            store.order,
            found | nans.findings,
            recorders[device].routes,
        )

    try:
        done = interpret(module, inputs, on, options, watchers)
    except BackendError as error:
        if store.histories:
            error.trace = result(None, [])
            if first := error.trace.first_nan or error.trace.first_inf:
                error.add_note(f"Before that: {first}")
            error.add_note("The values up to there are in this error's .trace.")
        raise
    return result(done.run, done.findings)


def _budget_notes(module: Module, store: Store, budget: int) -> Iterator[Finding]:
    parts = [f"{count(store.summarised, 'value')} became summaries"] if store.summarised else []
    if store.dropped:
        parts.append(f"{store.dropped:,} late in long loops were left out of the histories")
    if parts:
        message = f"{' and '.join(parts)}, to stay within budget={byte_size(budget)}"
        yield module.quoting(module.document.finding("trace.budget", "note", message, None))


@dataclass
class _Event:
    """An index out of range at one instruction, and how often it recurred."""

    code: str
    place: Place
    message: str
    """Of its first time."""
    first_run: int
    calls: Calls
    times: int = 0


class Recorder:
    """The `Watcher` of one device. All the devices of a run share one ledger."""

    def __init__(self, ledger: Ledger, device: int, store: Store | None) -> None:
        original = ledger.module
        self.ledger, self._original, self._store = ledger, original, store
        self._position = Position()
        self._tracker = Tracker(ledger, device, self._position)
        self._owners = {
            legal_name(computation.name): computation for computation in original.definitions
        }
        self._owners.update(original.computations)
        self._labels: dict[int, str | None] = {}
        self._runs = self._position.runs
        self._events: dict[tuple[object, ...], _Event] = {}
        self._messages: dict[tuple[str, int], list[str]] = {}
        self.routes: list[Calls] = [()]
        self._route_numbers: dict[tuple[int, ...], int] = {(): 0}
        self._route = 0
        self._lines: dict[tuple[int, int], Source | None] = {}

    def enter(self, calls: Calls) -> None:
        """Takes note that what follows runs inside these calls."""
        self._position.enter(calls)
        key = tuple(id(call) for _, call in calls)
        self._route = self._route_numbers.setdefault(key, len(self.routes))
        if self._route == len(self.routes):
            self.routes.append(tuple(own_place(self._original, call) for call in calls))

    def parameter(self, owner: Computation, instruction: Instruction, value: Any) -> None:
        """Keeps a parameter, and tracks an input that is not finite."""
        self._position.advance(instruction)
        self._tracker.parameter(owner, instruction, value)
        self._keep(owner, instruction, value)

    def result(self, step: Step, operands: Sequence[Any], value: Any) -> None:
        """Keeps a result, tracks what is not finite in it, and notes an out-of-bounds index."""
        place = step.owner, step.instruction
        self._position.advance(step.instruction)
        self._tracker.result(step, operands, value)
        self._keep(*place, value)
        if (
            type(step.op).out_of_bounds is not Op.out_of_bounds
            and (fault := step.op.out_of_bounds(*plain(tuple(operands))))
            and not _drops_on_purpose(*place)
            and not self._clamps_on_purpose(place)
        ):
            self._note(f"index.{fault[0]}", place, fault[1])

    def findings(self, suffix: str) -> Iterator[tuple[Finding, int]]:
        """The indices out of range, each with the run of its instruction in which it first was."""

        def frequency(event: _Event) -> float:
            """An index that is out of bounds in one iteration alone is the likelier fault."""
            return event.times / self._runs[id(event.place[1])]

        for event in sorted(self._events.values(), key=frequency):
            code, message, runs = event.code, event.message, self._runs[id(event.place[1])]
            if event.times == runs > 1:
                message += f" (in all {runs:,} runs)"
            elif runs > 1:
                again = f"; also in {event.times - 1:,} later" if event.times > 1 else ""
                message += f" (in run {event.first_run:,} of {runs:,}{again})"
            found = finding_at(
                self._original, event.place, code, message + suffix, "warning", event.calls
            )
            yield found, event.first_run

    def _clamps_on_purpose(self, place: Place) -> bool:
        """Whether an op is part of a loop of Equinox's, which reads and writes past its end."""
        origin = self._original.origins.own(own_place(self._original, place)[1])
        inside = takewhile(lambda frame: frame != origin.source, origin.stack)
        return any(_EQUINOX_LOOP.search(frame.file) for frame in inside)

    def _keep(self, owner: Computation, instruction: Instruction, value: Any) -> None:
        key = id(instruction)
        if key not in self._labels:
            own = self._owners.get(owner.name)
            is_users = own is not None and instruction.name in own.by_name
            self._labels[key] = (
                self._original.label(own, instruction.name) if own and is_users else None
            )
        if not self._store:
            return
        if label := self._labels[key]:
            kept = value if type(value) is np.ndarray else plain(value)
            self._store.add(
                label, self.ledger.unmarked(kept), len(self._position.calls), self._route
            )

    def _note(self, code: str, place: Place, message: str) -> None:
        """Counts an event. Each out-of-bounds index is its own, up to a few for an instruction."""
        site = code, id(place[1])
        messages = self._messages.setdefault(site, [message])
        if message not in messages and len(messages) < _MOST_MESSAGES:
            messages.append(message)
        told = message if message in messages else messages[-1]
        event = _Event(code, place, told, self._runs[site[1]], self._position.calls)
        # A helper that two lines call has a finding for each.
        if (site[1], self._route) not in self._lines:
            finding = finding_at(self._original, place, code, "", calls=self._position.calls)
            self._lines[site[1], self._route] = finding.source
        self._events.setdefault((*site, told, self._lines[site[1], self._route]), event).times += 1


def _drops_on_purpose(owner: Computation, op: Instruction) -> bool:
    """Whether an op is how a framework selects elements: it sends the others out of range."""
    own = fields(metadata_in(op.attributes.text))
    if _SELECTS.search(own.get("op_type") or own.get("op_name", "")):
        return True
    # JAX's `nonzero`, `unique` and `repeat` scatter and then sum, all in one Python call.
    users = (owner.by_name[name] for name in owner.users.get(op.name, ()))
    return (
        op.opcode == "scatter"
        and "stack_frame_id" in own
        and any(
            theirs.get("stack_frame_id") == own["stack_frame_id"]
            and "cumsum" in theirs.get("op_name", "")
            for theirs in (fields(metadata_in(user.attributes.text)) for user in users)
        )
    )
