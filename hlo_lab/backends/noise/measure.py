"""`Noise`: how far rounding can move each output of one program on one set of inputs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, TypeVar

import numpy as np

from hlo_lab.backends.noise.amounts import is_amount
from hlo_lab.backends.noise.decisions import Decision
from hlo_lab.backends.noise.errors import Errors, Freedoms
from hlo_lab.backends.noise.growth import Amplifier
from hlo_lab.backends.noise.interpreters import Departing, Exact, Record
from hlo_lab.backends.noise.spread import FEWEST_SAMPLES, Spread
from hlo_lab.backends.noise.unspecified import Unspecified, find_unspecified, may_be_unspecified
from hlo_lab.backends.noise.widening import WidePlanner, widened
from hlo_lab.backends.options import RunOptions
from hlo_lab.backends.reference.dynamic_arrays import plain
from hlo_lab.backends.reference.interpreter import Interpreter
from hlo_lab.backends.reference.places import finding_at
from hlo_lab.backends.reference.run import Prepared
from hlo_lab.backends.reference.settings import Reference
from hlo_lab.backends.result import Run
from hlo_lab.ir.deadlines import Deadline
from hlo_lab.ir.diagnostics import Finding
from hlo_lab.ir.errors import BackendError
from hlo_lab.ir.module import Module
from hlo_lab.ir.tuple_tree import indexed_leaves
from hlo_lab.ops.rounding import Decides, Rounds
from hlo_lab.syntax.collector import collector_paused
from hlo_lab.values.convert import leaves_of
from hlo_lab.values.dtypes import Array, Value

MOST_RUNS = 6
_LONGER = 4
"""A flipped decision may make a loop endless. It is stopped at so many times the exact steps."""
_NOTABLE_GAIN = 8

_T = TypeVar("_T")


@dataclass(frozen=True)
class _Departure:
    """One run that departed from the exact one."""

    kind: Literal["samples", "flipped", "limited"]
    outputs: list[list[Value]]
    amplifiers: list[list[Amplifier | None]]


class Noise:
    """Runs of the reference in float64: an exact one, and then others as they are asked for.

    Making it, and `refine`, raise `HloLabError` if the reference cannot run the module.

    Args:
        declared: The reference's plain run, if that is at hand.
        follows_growth: Whether `amplifier` will be asked for.
    """

    def __init__(
        self,
        module: Module,
        inputs: object,
        options: RunOptions,
        freedoms: Freedoms,
        *,
        reference: Reference | None = None,
        declared: Run | None = None,
        follows_growth: bool = False,
    ) -> None:
        self._module, self._freedoms, self._declared = module, freedoms, declared
        self._deadline = deadline = Deadline(options.timeout)
        self._prepared = self._timed(
            partial(Prepared, module, inputs, reference or Reference(), options, deadline)
        )
        self._shapes = tuple(self._prepared.module.entry.root.shape.leaves())
        self._indices = [at for at, _ in indexed_leaves(self._prepared.module.entry.root.shape)]
        self._planner = WidePlanner(self._prepared.module)
        self._records = [
            Record(values={} if follows_growth else None, has_edges=freedoms.crosses_edges)
            for _ in range(self._prepared.devices)
        ]
        self._departures: list[_Departure] = []
        self._followed: list[_Departure] = []
        self._halves = [1, -1]
        self._is_adrift = self._has_tried_range = self._has_truncated = False
        self._options = options
        self._unspecified: Unspecified | None = None
        self.runs = 0
        """How many runs of the reference have been made."""
        self.exact = self._outputs(self._run(Exact)[1])
        """The outputs in float64, by device."""

    @property
    def declared(self) -> Run:
        """The reference's plain run."""
        if self._declared is None:
            prepared = self._prepared
            setting = prepared.setting(self._planner.narrow)
            devices = [Interpreter(setting, n) for n in range(prepared.devices)]
            self.runs += 1
            outputs = self._outputs(self._timed(partial(prepared.run, setting, devices)))
            inputs, name = prepared.given.inputs, self._module.name
            self._declared = Run(outputs, inputs, self._shapes, (), name, "reference")
        return self._declared

    @property
    def samples(self) -> int:
        """How many runs with errors have been made."""
        return sum(departure.kind == "samples" for departure in self._departures)

    def refine(self, *, needs_samples: bool = True) -> bool:
        """Makes the next run, which can only widen the noise. False if none is left.

        Without `needs_samples`, it makes no run that could only sharpen the estimate.
        """
        left = MOST_RUNS - self.runs
        if left <= 0 and self.samples:
            return False
        if self._declared is None and self.samples:
            _ = self.declared
            return True
        if self._unspecified is None and self.samples > 1:
            self._unspecified = Unspecified()
            if may_be_unspecified(self._prepared.module):
                given = self._prepared.given.inputs
                self._unspecified = find_unspecified(
                    self._module, given, self._options, self.declared
                )
                self.runs += self._unspecified.runs
                return True
        leans_down = self.samples == 1
        errors = partial(Errors, self.runs, self._freedoms, self._prepared.devices, leans_down)
        is_time = self.samples >= FEWEST_SAMPLES or (left <= len(self._halves) and self.samples > 1)
        if is_time and self._halves and (doubts := self._doubts()):
            with np.errstate(all="ignore"):
                self._is_adrift |= any(x.is_adrift for x in doubts)
            half = self._halves.pop(0)
            if not (self._is_adrift or any(x.has_halves for x in doubts)):
                self._halves.clear()
            self._depart("flipped", errors if self._is_adrift else None, half, has_range=True)
        elif needs_samples or self.samples < self._fewest() or not self._has_tried_range:
            fewest = FEWEST_SAMPLES if needs_samples else self._fewest()
            is_due = self.samples >= fewest - 1 or (left == 1 and self.samples)
            has_range = bool(is_due) and not (
                self._has_tried_range or (left > 1 and self._doubts())
            )
            self._depart("samples", errors=errors, has_range=has_range)
        else:
            return False
        return True

    def spread(self, device: int, output: int) -> Spread | None:
        """What the runs so far gave for one output. None for a token."""
        device = min(device, len(self.exact) - 1)
        if (exact := self.exact[device][output]) is None:
            return None

        def of(kind: str) -> list[Any]:
            return [x.outputs[device][output] for x in self._departures if x.kind == kind]

        declared = self._declared.per_device[device][output] if self._declared else None
        # In its own types a decomposition may take other signs than in float64. That is no noise.
        is_reached = self._unspecified is None or self.causes(device, output)
        if is_reached and any(record.choices for record in self._records):
            declared = None
        leaf = self._shapes[output]
        runs = of("samples"), of("flipped"), of("limited"), declared
        return Spread(
            exact,
            *runs,
            leaf.element_type,
            is_final=self.runs >= MOST_RUNS,
            is_adrift=self._is_adrift,
            has_truncated=self._has_truncated,
            is_amount=exact.dtype.kind in "iu"
            and is_amount(self._prepared.module, self._indices[output]),
        )

    def left_open(
        self,
        device: int,
        output: int,
        expected: Array,
        actual: Array,
        noise: Array,
        runs: tuple[Run, Run],
    ) -> Array | None:
        """The elements at which XLA promises neither answer, as far as the runs so far show."""
        device = min(device, len(self.exact) - 1)
        found = self._unspecified
        return found.allows(device, output, expected, actual, noise, runs) if found else None

    def causes(self, device: int, output: int) -> tuple[Finding, ...]:
        """The ops with no single answer that reach an output."""
        device = min(device, len(self.exact) - 1)
        return self._unspecified.causes(device, output) if self._unspecified else ()

    def amplifier(self, device: int, output: int, position: tuple[int, ...]) -> Finding | None:
        """The op that enlarges the error most, in the run that moved this element furthest."""
        device = min(device, len(self.exact) - 1)
        departure = max(self._followed, key=partial(self._distance, device, output, position))
        if (found := departure.amplifiers[device][output]) is None:
            return None
        place = found.step.owner, found.step.instruction
        return finding_at(
            self._module,
            place,
            "noise.amplifier",
            f"({found.step.op.opcode}) {_does(found)}",
            "note",
            found.calls,
        )

    def furthest(self, device: int, output: int, position: tuple[int, ...]) -> float:
        """How far any run with errors or flips has moved an element."""
        device = min(device, len(self.exact) - 1)
        return max(self._distance(device, output, position, x) for x in self._followed)

    def _distance(
        self, device: int, output: int, position: tuple[int, ...], departure: _Departure
    ) -> float:
        exact, other = self.exact[device][output], departure.outputs[device][output]
        assert exact is not None
        assert other is not None
        if other.shape != exact.shape or len(position) != exact.ndim:
            return np.inf if other.shape != exact.shape else 0.0
        a, b = complex(exact[position]), complex(other[position])
        if np.isfinite([a, b]).all():
            return abs(a - b)
        return 0.0 if departure.kind == "flipped" or str(a) == str(b) else np.inf

    def _fewest(self) -> int:
        """The samples that it takes to be sure of a difference far beyond the noise."""
        with np.errstate(all="ignore"):
            is_near = any(x.is_near for record in self._records for x in record.decisions.values())
        return FEWEST_SAMPLES if is_near else FEWEST_SAMPLES - 1

    def _doubts(self) -> list[Decision]:
        with np.errstate(all="ignore"):
            return [
                x for record in self._records for x in record.decisions.values() if x.is_in_doubt
            ]

    def _depart(
        self,
        kind: Literal["samples", "flipped", "limited"],
        errors: Callable[[], Errors] | None = None,
        half: int = 0,
        has_range: bool = False,
    ) -> None:
        made = [errors() if errors else None for _ in self._records]
        self._has_tried_range |= has_range
        # Further samples grow as the first does.
        follows = bool(half or not self._departures)

        def interpreter(setting: Any, device: int, record: Record) -> Departing:
            own = made[device]
            return Departing(
                setting,
                device,
                record,
                errors=own,
                half=half,
                has_range=has_range,
                follows_growth=follows,
            )

        try:
            devices, results = self._run(interpreter)
        except BackendError:
            if not self.samples or self._deadline.is_over:
                raise
            return
        outputs = self._outputs(results)
        amplifiers = [
            [device.growth and device.growth.amplifier_of(leaf) for leaf in leaves]
            for device, leaves in zip(devices, outputs, strict=True)
        ]
        kind = "limited" if any(device.left_range for device in devices) else kind
        self._has_truncated |= kind == "samples" and any(x and x.has_truncated for x in made)
        self._departures.append(_Departure(kind, outputs, amplifiers))
        self._followed += self._departures[-1:] if follows or kind == "limited" else []

    def _run(self, interpreter: Callable[..., Any]) -> tuple[list[Any], list[Any]]:
        setting = self._prepared.setting(self._planner)
        setting.constants = {key: widened(value) for key, value in setting.constants.items()}
        if steps := max(record.steps for record in self._records):
            setting.limits = replace(setting.limits, steps=_LONGER * steps + 10_000)
        devices = [interpreter(setting, *pair) for pair in enumerate(self._records)]
        self.runs += 1
        return devices, self._timed(partial(self._prepared.run, setting, devices))

    def _timed(self, work: Callable[[], _T]) -> _T:
        doing = f"measuring the rounding noise of {self._module.name}"
        with collector_paused():
            return self._deadline.prepare(work, doing)

    @staticmethod
    def _outputs(results: list[Any]) -> list[list[Any]]:
        return [list(leaves_of(plain(result))) for result in results]


def _does(found: Amplifier) -> str:
    """What the amplifier does, as the rest of a sentence."""
    step = found.step
    if found.gain == np.inf:
        return "makes a NaN or an infinity on one side of a rounding error or of its type's range"
    is_smooth = step.decides in (Decides.NOTHING, Decides.AT_AN_EDGE, Decides.AT_A_BOUND)
    if not is_smooth and step.rounds is not Rounds.ONCE:
        return "jumps at a point that is within the rounding error of its operands"
    if found.gain < _NOTABLE_GAIN:
        return "adds most to the rounding error, which builds up over many ops"
    times = f"{float(f'{found.gain:.1g}'):,.0f}" if found.gain < 1e7 else f"{found.gain:.0e}"
    return f"makes the rounding error about {times} times as large"
