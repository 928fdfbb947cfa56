"""One run on the interpreter: values in, values out."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from hlo_lab.analysis.device_counts import device_counts
from hlo_lab.backends.arguments import devices_in, elided_in, resolve_arguments
from hlo_lab.backends.callbacks import Host
from hlo_lab.backends.generate import QUICKLY_GENERATED
from hlo_lab.backends.options import RunOptions
from hlo_lab.backends.reference import dynamic_arrays
from hlo_lab.backends.reference.interpreter import Interpreter, PaddingRead, Setting, Watcher
from hlo_lab.backends.reference.places import finding_at
from hlo_lab.backends.reference.plan import Failure, Planner
from hlo_lab.backends.reference.rendezvous import Rendezvous
from hlo_lab.backends.reference.settings import (
    Limits,
    Reference,
    has_only_short_steps,
    overdue,
    require_holdable,
)
from hlo_lab.backends.result import Run
from hlo_lab.ir.deadlines import Deadline, OutOfTime
from hlo_lab.ir.diagnostics import Finding
from hlo_lab.ir.errors import BackendError
from hlo_lab.ir.module import Module
from hlo_lab.ir.shapes import TupleShape
from hlo_lab.ir.signature import output_name
from hlo_lab.ir.tuple_tree import unflatten
from hlo_lab.ir.wording import count
from hlo_lab.ops.faults import CallbackFailed
from hlo_lab.ops.op import data_bytes
from hlo_lab.transforms.runnable import runnable
from hlo_lab.values.convert import leaves_of
from hlo_lab.values.dtypes import Value
from hlo_lab.values.memory import require_memory


@dataclass(frozen=True)
class Interpreted:
    """A run of the interpreter, with what it found on the way."""

    run: Run
    findings: list[Finding]
    """Where padding entered a real element, and where real elements were dropped."""


class Prepared:
    """A checked module with its inputs, which can be run several times."""

    def __init__(
        self,
        original: Module,
        inputs: object,
        on: Reference,
        options: RunOptions,
        deadline: Deadline,
    ) -> None:
        self.original, self._on, self._options, self._deadline = original, on, options, deadline
        # There is no crash to reproduce here, and the kernels rely on the shape rules.
        ready = runnable(original, check=True)
        self.module = module = ready.module
        require_holdable(module)
        *self._counts, notes = device_counts(module, on.devices or devices_in(inputs))
        self.devices: int = math.prod(self._counts)
        if inputs is None and original.inputs is None:
            _require_room(module, self.devices)
        elided, constants = elided_in(original, module), options.constants_in(original)
        self.given = resolve_arguments(
            original, module, inputs, elided, constants, options.seed, self.devices
        )
        self._constants = {
            (owner.name, constant.name): unflatten(constant.shape, leaves)
            for (_, owner, constant), leaves in zip(elided, self.given.constants, strict=True)
        }
        self.notes = (*self.given.notes, *ready.notes, *notes)

    def setting(self, planner: Planner) -> Setting:
        """What the devices of one run share."""
        on, options, (replicas, partitions) = self._on, self._options, self._counts
        return Setting(
            planner,
            Limits(on.max_steps, on.max_bytes, self._deadline),
            self._constants,
            self.module.is_dynamic,
            replicas,
            partitions,
            options.seed,
            on.padding,
            Host(self.original, options.effects, options.recording),
        )

    def run(self, setting: Setting, devices: Sequence[Interpreter]) -> list[Any]:
        """The result of each device, as the interpreter holds it. Raises `BackendError`."""
        entry = setting.planner.module.entry
        work = [
            partial(device.run, entry, _parameters(self.module, leaves))
            for device, leaves in zip(devices, self.given.leaves, strict=True)
        ]
        try:
            return _run_all(setting, work)
        except Failure as failure:
            place, calls = failure.place, failure.calls
            found = finding_at(self.original, place, failure.code, str(failure), calls=calls)
            cause = failure.__cause__
            if failure.code != "run.kernel":
                cause = cause.__cause__ if isinstance(cause, CallbackFailed) else None
            raise BackendError.of(found, "execute") from cause


def interpret(
    original: Module,
    inputs: object,
    on: Reference,
    options: RunOptions,
    watchers: Callable[[int], Sequence[Watcher]] | None = None,
) -> Interpreted:
    """Runs a module on the interpreter.

    `watchers` makes one for each of a number of devices. Dead code is then computed too.
    """
    deadline, devices = Deadline(options.timeout), list[Interpreter]()
    work = partial(_interpret, original, inputs, on, deadline, options, watchers, devices)
    try:
        return work() if has_only_short_steps(original) else deadline.call(work)
    except OutOfTime:
        step = next(filter(None, (device.running for device in devices)), None)
    if step is None:
        raise deadline.error(f"preparing the values of {original.name}")
    found = finding_at(original, (step.owner, step.instruction), "run.limit", overdue(deadline))
    raise BackendError.of(found, "execute")


def _interpret(
    original: Module,
    inputs: object,
    on: Reference,
    deadline: Deadline,
    options: RunOptions,
    watchers: Callable[[int], Sequence[Watcher]] | None,
    devices: list[Interpreter],
) -> Interpreted:
    """Fills `devices`, so that a caller who gives up can tell where they were."""
    prepared = Prepared(original, inputs, on, options, deadline)
    module = prepared.module
    setting = prepared.setting(Planner(module, keeps_dead=watchers is not None))
    watching = watchers(prepared.devices) if watchers else [None] * prepared.devices
    devices += [Interpreter(setting, n, watcher) for n, watcher in enumerate(watching)]
    results = prepared.run(setting, devices)

    findings = {}
    for device, result in reversed(list(zip(devices, results, strict=True))):
        for key, read in device.padding_reads.items():
            findings["padding", key] = _padding_finding(original, read, result)
        for key, (place, message) in device.truncations.items():
            findings["size", key] = finding_at(original, place, "trace.size", message, "warning")
    warnings = [finding.headline for finding in findings.values() if finding.severity == "warning"]
    shapes = tuple(module.entry.root.shape.leaves())
    require_memory(sum(shape.byte_count for shape in shapes) * len(results), "the outputs")
    outputs = [[_copied(leaf) for leaf in leaves_of(dynamic_arrays.plain(x))] for x in results]
    backend = "reference" + (f" ({count(len(devices), 'device')})" if len(devices) > 1 else "")
    assert setting.host
    notes = (*prepared.notes, *setting.host.notes, *warnings)
    run = Run(outputs, prepared.given.inputs, shapes, notes, original.name, backend)
    return Interpreted(run, list(findings.values()))


def _require_room(module: Module, devices: int) -> None:
    """Refuses at once what would run out only after minutes of generating inputs."""
    inputs = sum(data_bytes(parameter.shape) for parameter in module.entry.parameters)
    if inputs > QUICKLY_GENERATED:
        outputs = data_bytes(module.entry.root.shape)
        where = f" of {count(devices, 'device')}" if devices > 1 else ""
        require_memory(inputs + outputs * devices, f"the inputs and the outputs{where}")


def _run_all(setting: Setting, work: Sequence[Callable[[], Any]]) -> list[Any]:
    """`work` has one function for each device."""
    if len(work) == 1:
        return [work[0]()]
    rendezvous = Rendezvous(setting.limits, work)
    setting.exchange = rendezvous.exchange
    return rendezvous.run()


def _parameters(module: Module, leaves: Sequence[Value]) -> tuple[Any, ...]:
    """One device's inputs as the entry's parameters, dynamic where they are declared so."""
    shape = TupleShape(tuple(parameter.shape for parameter in module.entry.parameters))
    values = (
        None if data is None else dynamic_arrays.dynamic_array(data, leaf.dynamic, None, True)
        for leaf, data in zip(shape.leaves(), leaves, strict=True)
    )
    return tuple(unflatten(shape, values))


def _copied(leaf: Value) -> Value:
    """Copies an output, which may be a view of an input, a constant or one repeated element."""
    return None if leaf is None else np.array(leaf, order="C")


def _padding_finding(original: Module, read: PaddingRead, result: Any) -> Finding:
    taints = map(dynamic_arrays.taint_of, leaves_of(result))
    reached = [n for n, taint in enumerate(taints) if taint & read.taint_bit]
    times = f", over {read.times:,} of its runs" if read.times > 1 else ""
    message = (
        f"reads padding of {read.operand} into {count(read.elements, 'real element')}{times}. "
    )
    if not reached:
        message += "No output of this run depends on it"
        return finding_at(original, read.place, "trace.padding", message, "note", read.calls)
    paths = original.output_paths
    names = [output_name(paths[n], n) for n in reached[:8] if n < len(paths) and paths[n]]
    outputs = ", ".join(names) or f"Output {', '.join(map(str, reached[:8]))}"
    message += f"{outputs} depends on it, and padding has no defined value"
    return finding_at(original, read.place, "trace.padding", message, "warning", read.calls)
