"""A run on the interpreter, with the value of every instruction."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from hlo_lab.backends.options import RunOptions
from hlo_lab.backends.reference.recorder import NonFiniteDetector, Recorder
from hlo_lab.backends.reference.run import interpret
from hlo_lab.backends.reference.settings import Reference
from hlo_lab.backends.reference.store import History, Order, Store, Summary
from hlo_lab.backends.result import Run
from hlo_lab.ir.diagnostics import Finding, ranked
from hlo_lab.ir.errors import BackendError, HloLabError, UnknownNameError
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation, Module
from hlo_lab.ir.tuple_tree import map_values
from hlo_lab.ir.wording import byte_size, count
from hlo_lab.ops import traits
from hlo_lab.values.dtypes import Value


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
    _histories: Mapping[str, History] = field(default_factory=dict)
    _order: Order = field(default_factory=Order)
    _first_runs: Mapping[Finding, int] = field(default_factory=dict)
    """For a finding, the run of its instruction in which it arose."""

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
        for n, recorder in enumerate(recorders):
            told = {(finding.code, finding.instruction) for finding in found}
            own = recorder.findings(f", on device {n}" if len(recorders) > 1 else "")
            found |= {
                finding: at
                for finding, at in own
                if (finding.code, finding.instruction) not in told
            }
        nan, inf = (
            next((finding for finding in found if finding.code == code), None)
            for code in ("trace.nan", "trace.inf")
        )
        findings = ranked((*padding, *found, *_budget_notes(module, store, budget)))
        return Trace(module, findings, nan, inf, run, store.histories, store.order, found)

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
        yield module.document.finding("trace.budget", "note", message, None)
