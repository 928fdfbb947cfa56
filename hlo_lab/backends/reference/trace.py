"""A run on the interpreter, with the value of every instruction and what went wrong in them."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np

from hlo_lab.backends.options import RunOptions
from hlo_lab.backends.reference.dynamic_arrays import plain, projected
from hlo_lab.backends.reference.places import Calls, finding_at, own_place
from hlo_lab.backends.reference.plan import Place, Step
from hlo_lab.backends.reference.run import interpret
from hlo_lab.backends.reference.settings import Reference
from hlo_lab.backends.reference.store import (
    History,
    Order,
    Store,
    Summary,
    buffer_of,
    distinct,
    summary,
)
from hlo_lab.backends.result import Run
from hlo_lab.ir.attributes import fields
from hlo_lab.ir.cloning import legal_name
from hlo_lab.ir.diagnostics import Finding, Severity, ranked
from hlo_lab.ir.errors import BackendError, HloLabError, UnknownNameError
from hlo_lab.ir.frames import Source, metadata_in
from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.shapes import ArrayShape
from hlo_lab.ir.traversal import breadth_first
from hlo_lab.ir.tuple_tree import map_values
from hlo_lab.ir.wording import byte_size, count, listing
from hlo_lab.ops import traits
from hlo_lab.ops.collectives import Distributed
from hlo_lab.ops.dynamic_dimensions import DynamicDimensions
from hlo_lab.ops.numerics import native, type_info
from hlo_lab.ops.op import Op
from hlo_lab.ops.opcodes.custom_call import CustomCall
from hlo_lab.ops.pointwise import Pointwise
from hlo_lab.values.convert import leaves_of
from hlo_lab.values.dtypes import Array, Value

_MOST_MESSAGES = 4
_SELECTS = re.compile(r"(?:^|/)(?:Where|Unique\w*|DynamicPartition)(?:_\d+)?$")
_EQUINOX_LOOP = re.compile(r"equinox[/\\]internal[/\\]_loop[/\\]")
_Test = Callable[[Array], Array]
_KINDS: dict[str, tuple[str, _Test, _Test]] = {
    "nan": ("NaN", np.isnan, np.isnan),
    "inf": ("infinity", np.isinf, lambda x: ~np.isfinite(x)),
}
"""Its name, how to find it, and what in an operand accounts for it."""


@dataclass(frozen=True, repr=False, eq=False)
class Trace(Mapping[str, Any]):
    """Maps each instruction that ran to its last value. `tools/trace` has the form that users get.

    A value is an array at its real size, a tuple of values, or None for a token. Where the budget
    had no room for an array, a summary stands in for it.
    """

    ir_module: Module
    findings: Sequence[Finding]
    first_nan: Finding | None
    """The first op that made a NaN from numbers."""
    first_inf: Finding | None
    """The first op that made an infinity from finite numbers."""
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
    store, detector = Store(budget), NonFiniteDetector()
    recorders: list[Recorder] = []

    def watchers(devices: int) -> list[Recorder]:
        if device >= devices:
            raise HloLabError(f"device={device}, but this run is on {count(devices, 'device')}.")
        recorders.extend(
            Recorder(module, store if n == device else None, detector) for n in range(devices)
        )
        return recorders

    def result(run: Run | None, padding: list[Finding]) -> Trace:
        found: dict[Finding, int] = {}
        outputs = _floats_in(tuple(map(tuple, run.per_device))) if run else []
        is_healthy = run is not None and all(map(_is_finite, outputs))
        for n, recorder in enumerate(recorders):
            told = {(finding.code, finding.instruction, finding.source) for finding in found}
            own = recorder.findings(is_healthy, f", on device {n}" if len(recorders) > 1 else "")
            for finding, first_run in own:
                if (finding.code, finding.instruction, finding.source) not in told:
                    found[finding] = first_run
        nan, inf = (
            next((finding for finding in found if finding.code == code), None)
            for code in ("trace.nan", "trace.inf")
        )
        findings = ranked((*padding, *found, *_budget_notes(module, store, budget)))
        return Trace(
            module,
            findings,
            nan,
            inf,
            run,
            store.histories,
            store.order,
            found,
            recorders[device].routes,
        )

    try:
        done = interpret(module, inputs, on, options, watchers)
    except BackendError as error:
        if store.histories:
            error.trace = result(None, [])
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


class NonFiniteDetector:
    """Tells an op that makes a NaN or an infinity from one that hands it on.

    A NaN that is written in the module, as JAX's fill for a bad index is, counts as made by the
    op that puts it among data. An infinity that is written there is a mask, and does not.
    """

    def __init__(self) -> None:
        self._constants: dict[int, Array] = {}
        self.shared: set[str] = set()
        """The kinds that some device has handed to the others."""

    def made(self, step: Step, operands: Sequence[Any], value: Any) -> Iterator[tuple[str, str]]:
        """Each kind that the step made, with the rest of a sentence about it."""
        op = step.op
        if op.opcode == "constant":
            self._constants.update((id(x), x) for x in map(buffer_of, _floats_in(value)))
        if isinstance(op, Distributed):
            sent = [distinct(array)[0] for array in _floats_in(tuple(operands))]
            self.shared.update(
                k for k, (_, test, _) in _KINDS.items() if any(test(x).any() for x in sent)
            )
        if op.is_opaque or op.moves == 1:
            return
        leaves = enumerate(leaves_of(plain(value)))
        results = [(n, native(x)) for n, x in leaves if _floats_in(x) and not _is_finite(x)]
        for kind, (name, test, _) in _KINDS.items():
            for number, result in results:
                is_new = np.array(test(result))
                for excused in self._excused(kind, op, operands, number, result.ndim):
                    is_new &= ~excused
                if is_new.any():
                    shown = operands if isinstance(op, Pointwise) else ()
                    yield kind, _message(name, is_new, step, shown)
                    break

    def _excused(
        self, kind: str, op: Op, operands: Sequence[Any], leaf: int, rank: int
    ) -> Iterator[Array]:
        """For each operand, the elements of a result that depend on one that was already bad."""
        takes_arrays = all(isinstance(shape, ArrayShape) for shape in op.operands)
        rule = (
            op.dynamic_dimensions(*op.operands)
            if takes_arrays and not isinstance(op, CustomCall)
            else DynamicDimensions()
        )
        for number, operand in enumerate(operands):
            for x in _floats_in(operand):
                if kind != "nan" or id(buffer_of(x)) not in self._constants:
                    is_bad = np.asarray(_KINDS[kind][2](native(x)))
                    yield projected(is_bad, rule.operand(number, x.ndim), rule.result(leaf, rank))


@dataclass
class _Event:
    """A fault at one instruction, and how often it recurred."""

    code: str
    place: Place
    message: str
    """Of its first time."""
    first_run: int
    calls: Calls
    times: int = 0


class Recorder:
    """The `Watcher` of one device. All the devices of a run share one detector."""

    def __init__(self, original: Module, store: Store | None, detector: NonFiniteDetector) -> None:
        self._original, self._store = original, store
        self._owners = {
            legal_name(computation.name): computation for computation in original.definitions
        }
        self._owners.update(original.computations)
        self._labels: dict[int, str | None] = {}
        self._runs: dict[int, int] = {}
        self._events: dict[tuple[object, ...], _Event] = {}
        self._messages: dict[tuple[str, int], list[str]] = {}
        self._detector = detector
        self._collectives: set[int] = set()
        self.routes: list[Calls] = [()]
        self._route_numbers: dict[tuple[int, ...], int] = {(): 0}
        self._calls: Calls = ()
        self._route = 0
        self._lines: dict[tuple[int, int], Source | None] = {}

    def enter(self, calls: Calls) -> None:
        """Takes note that what follows runs inside these calls."""
        self._calls = calls
        key = tuple(id(call) for _, call in calls)
        self._route = self._route_numbers.setdefault(key, len(self.routes))
        if self._route == len(self.routes):
            self.routes.append(tuple(own_place(self._original, call) for call in calls))

    def parameter(self, owner: Computation, instruction: Instruction, value: Any) -> None:
        """Keeps a parameter, and notes an input that has a NaN."""
        self._keep(owner, instruction, value)
        if self._owners.get(owner.name) is self._original.entry:
            nans = sum(summary(array).nans for array in _floats_in(value))
            if nans:
                path = self._original.input_paths[int(instruction.literal)]
                alias = f"is {path}, which " if path else ""
                self._note("trace.input", (owner, instruction), f"{alias}comes with {nans:,} NaN")

    def result(self, step: Step, operands: Sequence[Any], value: Any) -> None:
        """Keeps a result, and notes an out-of-bounds index, a new NaN or a new infinity."""
        place = step.owner, step.instruction
        self._keep(*place, value)
        if (
            type(step.op).out_of_bounds is not Op.out_of_bounds
            and (fault := step.op.out_of_bounds(*plain(tuple(operands))))
            and not _drops_on_purpose(*place)
            and not self._clamps_on_purpose(place)
        ):
            self._note(f"index.{fault[0]}", place, fault[1])
        for kind, message in self._detector.made(step, operands, value):
            self._note(f"trace.{kind}", place, message)
            if isinstance(step.op, Distributed):
                self._collectives.add(id(step.instruction))

    def findings(self, is_healthy: bool, suffix: str) -> Iterator[tuple[Finding, int]]:
        """The findings, each with the run of its instruction in which it first arose.

        They come in that order. After the first NaN or infinity, more are notes. So is one that
        a library makes for itself, if the run `is_healthy`: if all its outputs are finite.
        """

        def frequency(event: _Event) -> float:
            """An index that is out of bounds in one iteration alone is the likelier fault."""
            is_index = event.code.startswith("index.")
            return event.times / self._runs[id(event.place[1])] if is_index else 0

        seen = {"trace.input"}
        for event in sorted(self._events.values(), key=frequency):
            code, message, runs = event.code, event.message, self._runs[id(event.place[1])]
            is_shared = code.removeprefix("trace.") in self._detector.shared
            if is_shared and id(event.place[1]) in self._collectives:
                continue  # It came from another device.
            if event.times == runs > 1:
                message += f" (in all {runs:,} runs)"
            elif runs > 1:
                again = f"; also in {event.times - 1:,} later" if event.times > 1 else ""
                message += f" (in run {event.first_run:,} of {runs:,}{again})"
            severity: Severity = "note" if code in seen and code.startswith("trace.") else "warning"
            if is_healthy and code in ("trace.nan", "trace.inf") and self._is_internal(event):
                severity = "note"
                message += ". That is inside a library's own op, and all outputs are finite"
            else:
                seen.add(code)
            found = finding_at(
                self._original, event.place, code, message + suffix, severity, event.calls
            )
            yield found, event.first_run

    def _clamps_on_purpose(self, place: Place) -> bool:
        """Whether an op is part of a loop of Equinox's, which reads and writes past its end."""
        origin = self._original.origins.own(own_place(self._original, place)[1])
        inside = takewhile(lambda frame: frame != origin.source, origin.stack)
        return any(_EQUINOX_LOOP.search(frame.file) for frame in inside)

    def _is_internal(self, event: _Event) -> bool:
        """Whether an op is a step of a library's function, and not one that the user wrote."""
        own = self._original.origins.own
        owner, instruction = own_place(self._original, event.place)
        op = own(instruction)
        calls = [own(own_place(self._original, call)[1]) for call in event.calls]
        if op.source is None and any(call.source for call in calls):
            return True
        if not op.op_name or any(call.op_name == op.op_name for call in calls):
            return bool(op.op_name)

        # JAX writes one call, such as that of `sigmoid`, as several ops with one frame.
        # Other frameworks have one frame for a whole line.
        frame = self._original.name.startswith("jit_") and _frame_of(instruction)
        readers = [owner.by_name[name] for name in owner.users[instruction.name]]
        if frame and readers and all(_frame_of(x) == frame and own(x) != op for x in readers):
            return True

        # One op of TensorFlow's or PyTorch's may discard the value itself, as `divide_no_nan` does.
        def users(name: str) -> Iterator[str]:
            return (user for user in owner.users[name] if own(owner.by_name[user]) == op)

        parts = breadth_first(users(instruction.name), users)
        return any(owner.by_name[name].opcode == "select" for name in parts)

    def _keep(self, owner: Computation, instruction: Instruction, value: Any) -> None:
        key = id(instruction)
        self._runs[key] = self._runs.get(key, 0) + 1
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
            self._store.add(label, kept, len(self._calls), self._route)

    def _note(self, code: str, place: Place, message: str) -> None:
        """Counts an event. Each out-of-bounds index is its own, up to a few for an instruction."""
        site = code, id(place[1])
        messages = self._messages.setdefault(site, [message])
        if code.startswith("index.") and message not in messages and len(messages) < _MOST_MESSAGES:
            messages.append(message)
        told = message if message in messages else messages[-1]
        event = _Event(code, place, told, self._runs[site[1]], self._calls)
        # A helper that two lines call has a finding for each.
        if (site[1], self._route) not in self._lines:
            finding = finding_at(self._original, place, code, "", calls=self._calls)
            self._lines[site[1], self._route] = finding.source
        self._events.setdefault((*site, told, self._lines[site[1], self._route]), event).times += 1


def _frame_of(op: Instruction) -> str | None:
    return fields(metadata_in(op.attributes.text)).get("stack_frame_id")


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


def _message(name: str, is_new: Array, step: Step, operands: Sequence[Any]) -> str:
    first = np.unravel_index(np.argmax(is_new), is_new.shape)
    message = f"makes {name}"
    if is_new.ndim:
        share = f"{np.count_nonzero(is_new):,} of {count(is_new.size, 'element')}"
        message += f" in {share}, first at {[int(index) for index in first]}"
    elements = (native(np.asarray(x[first] if x.ndim else x)).item() for x in operands)
    shown = [
        f"{element:.7g}" if isinstance(element, float) else str(element).lower()
        for element in elements
    ]
    return f"{message}: {step.op.opcode}({listing(shown)})" if shown else message


def _floats_in(value: Any) -> list[Array]:
    leaves = (leaf for leaf in leaves_of(plain(value)) if leaf is not None)
    return [leaf for leaf in leaves if type_info(leaf.dtype).kind in ("float", "complex")]


def _is_finite(x: Array) -> bool:
    return bool(np.isfinite(distinct(x)[0]).all())
