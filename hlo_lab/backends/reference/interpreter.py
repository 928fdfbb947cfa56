"""One device's run of a module: a loop over steps, with a hook for whoever watches."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol, cast

import numpy as np

from hlo_lab.analysis.device_counts import global_width, is_partitioned
from hlo_lab.backends.callbacks import Host, Recording, Site
from hlo_lab.backends.reference import dynamic_arrays
from hlo_lab.backends.reference.dynamic_arrays import FRESH, DynamicArray
from hlo_lab.backends.reference.places import Calls
from hlo_lab.backends.reference.plan import Failure, Place, Plan, Planner, Step, as_declared
from hlo_lab.backends.reference.settings import Exceeded, Filling, Limits, Overdue
from hlo_lab.ir.errors import BackendError, HloLabError
from hlo_lab.ir.module import Computation, Instruction
from hlo_lab.ops import traits
from hlo_lab.ops.collectives import Mode, Parcel, rendezvous
from hlo_lab.ops.custom_calls.callbacks import PythonCallback
from hlo_lab.ops.decoding import Callee
from hlo_lab.ops.faults import CallbackFailed, Invalid, Unsupported
from hlo_lab.ops.numerics import converted
from hlo_lab.ops.op import Op
from hlo_lab.ops.opcodes.control import Conditional
from hlo_lab.values.convert import leaves_of
from hlo_lab.values.dtypes import Array, dtype_of

_MAY_SET_SIZES = traits.SIZE_SETTERS | {"custom-call"}
_CODES = {
    Invalid: "run.invalid",
    Unsupported: "run.unsupported",
    Exceeded: "run.limit",
    CallbackFailed: "run.callback",
}
_WHOLE = "The reference shards no array, so {} was called once with the whole of each."


class Watcher(Protocol):
    """Is told of each value as the interpreter computes it."""

    def enter(self, calls: Calls) -> None:
        """Called as a computation begins and as it returns, with the calls that are then open."""

    def parameter(self, owner: Computation, instruction: Instruction, value: Any) -> None:
        """Called as a computation begins, for each of its parameters."""

    def result(self, step: Step, operands: Sequence[Any], value: Any) -> None:
        """Called after each step. `operands` are as the kernel got them."""


@dataclass
class PaddingRead:
    """An instruction at which padding entered a real element."""

    place: Place
    operand: str
    taint_bit: int
    calls: Calls
    elements: int = 0
    times: int = 0


@dataclass
class Setting:
    """What all the devices of a run share."""

    planner: Planner
    limits: Limits
    constants: Mapping[tuple[str, str], Any] = field(default_factory=dict)
    """The values of elided constants, by computation and name."""
    is_dynamic: bool = False
    replicas: int = 1
    partitions: int = 1
    seed: int = 0
    padding: Filling = 0
    host: Host | None = None
    exchange: Callable[[int, Sequence[int], Any], list[Any]] = lambda _, __, value: [value]
    """Takes the device that calls, the devices of the collective, and its value."""


class Interpreter:
    """Runs a module for one device. It is the `Machine` that kernels see."""

    def __init__(self, setting: Setting, device: int = 0, watcher: Watcher | None = None) -> None:
        self._setting, self._device, self._watcher = setting, device, watcher
        self.replicas, self.partitions = setting.replicas, setting.partitions
        self.replica, self.partition = divmod(device, setting.partitions)
        self.random = np.random.default_rng([setting.seed, 2, device])
        self.header = setting.planner.module.attributes
        self.state: dict[str, Any] = {}
        self.padding_reads: dict[int, PaddingRead] = {}
        self.truncations: dict[int, tuple[Place, str]] = {}
        """The elementwise ops whose operands differed in real size, each with a message."""
        self.running: Step | None = None
        """The step that was started last, until the run ends."""
        self._fill = dynamic_arrays.filler(
            setting.padding, np.random.default_rng([setting.seed, 3, device])
        )
        self._steps = self._held = self._steering = 0
        self._calls: Calls = ()

    def run(self, computation: Computation, values: Sequence[Any]) -> Any:
        """Runs the entry computation. Raises `Failure`."""
        with np.errstate(all="ignore"):
            result = self.call(Callee(computation), *values)
        self.running = None
        return result

    def call(self, callee: Callee, *values: Any) -> Any:
        """Runs a computation once."""
        computation, caller, outer = callee.computation, self.running, self._calls
        if caller:
            self._calls = (*outer, (caller.owner, caller.instruction))
        if self._watcher:
            self._watcher.enter(self._calls)
            for parameter, value in zip(computation.parameters, values, strict=True):
                self._watcher.parameter(computation, parameter, value)
        result = self.follow(self._setting.planner.plan(computation), values)
        self.running, self._calls = caller, outer
        if self._watcher:
            self._watcher.enter(outer)
        return result

    def map(self, callee: Callee, *arrays: Array) -> list[Array]:
        """Applies a scalar computation to each element: to whole arrays, where it allows."""
        watcher, self._watcher = self._watcher, None
        try:
            sizes = np.broadcast_shapes(*(array.shape for array in arrays))
            kinds = [dtype_of(next(shape.leaves()).element_type) for shape in callee.parameters]
            arrays = tuple(map(converted, arrays, kinds))
            if plan := self._setting.planner.vectorised(callee.computation):
                results = leaves_of(self.follow(plan, arrays))
                return [x if x.shape == sizes else np.broadcast_to(x, sizes) for x in results]
            outputs = [np.empty(sizes, dtype_of(x.element_type)) for x in callee.result.leaves()]
            arrays = np.broadcast_arrays(*arrays)
            for index in np.ndindex(sizes):
                found = self.call(callee, *(array[*index, ...] for array in arrays))
                for output, element in zip(outputs, leaves_of(found), strict=True):
                    output[index] = dynamic_arrays.plain(element)
            return outputs
        finally:
            self._watcher = watcher

    def decide(self, value: Any) -> int:
        """Reads a predicate or a branch index. Its taint goes to all that it decides."""
        if isinstance(value, DynamicArray):
            self._steering |= dynamic_arrays.taint_of(value)
            value = value.data
        return int(value)

    def exchange(self, devices: Sequence[int], value: Any) -> list[Any]:
        """Gives a value to a collective, and returns that of each of its devices."""
        return self._setting.exchange(self._device, devices, value)

    def call_back(self, arrays: Sequence[Array]) -> Sequence[Array]:
        """The results of the Python callback that is running."""
        step, module = self.running, self._setting.planner.module
        assert step
        op = cast(PythonCallback, step.op)
        host = self._setting.host or Host(module, effects=False, recording=Recording())
        site = Site(step.owner, step.instruction, op)
        if host.leaves_out(site):
            return []
        if op.partition is None or is_partitioned(module):
            return host.call(site, arrays, self._device)
        if op.is_partitioned and (self.partitions > 1 or global_width(module)):
            host.note(_WHOLE, site)
        if self.partitions == 1:
            return host.call(site, arrays, self._device)
        # Every partition holds the global arrays, and one call serves them all.
        devices = Mode.PARTITIONS.devices(self, tuple(range(self.partitions)))
        parcel = Parcel(("callback", op.key), arrays)
        return rendezvous(self, devices, parcel, lambda given: host.call(site, given[0]))  # type: ignore[no-any-return]

    def tick(self) -> None:
        """Raises if the run is out of steps or time."""
        self._setting.limits.check(self._steps)

    def follow(self, plan: Plan, arguments: Sequence[Any]) -> Any:
        """Executes the steps of a plan, and returns the value of its root."""
        values = dict(zip(plan.parameters, arguments, strict=True))
        limits, outer = self._setting.limits, self._held
        evaluate = self._evaluate_dynamic if self._setting.is_dynamic else self._evaluate
        self._steps += not plan.steps
        try:
            self.tick()
        except Exceeded as error:
            raise _failure((plan.owner, plan.owner.root), error) from None
        for step in plan.steps:
            operands = [values[name] for name in step.operands]
            self._steps += 1
            self.running = step
            self._held = outer + step.held
            try:
                if step.needed > 2**16 or limits.memory is not None:
                    limits.require(self._held, step.needed)
                    self.tick()
                values[step.instruction.name] = evaluate(step, operands)
            except Failure as failure:
                failure.calls = ((step.owner, step.instruction), *failure.calls)
                # Running out of steps or time is the outermost loop's fault, not its last op's.
                if failure.is_overdue and step.op.opcode == "while":
                    failure.place, failure.calls = failure.calls[0], ()
                raise
            except Exception as error:
                raise _failure((step.owner, step.instruction), error) from error
            for name in step.frees:
                del values[name]
        self._held = outer
        return values[plan.root]

    def _evaluate(self, step: Step, operands: list[Any]) -> Any:
        if step.instruction.literal and step.instruction.is_elided:
            result = self._setting.constants[step.owner.name, step.instruction.name]
        else:
            result = step.kernel(self, *operands) if step.needs_machine else step.kernel(*operands)
        if type(result) is np.ndarray and step.dtype is not None:
            result = converted(result, step.dtype)
        elif not step.op.is_opaque:
            result = as_declared(result, step.op.shape)
        if self._watcher:
            # The caller may have given up during the kernel, and taken the trace.
            self._setting.limits.check(steps=0)
            self._watcher.result(step, operands, result)
        return result

    def _evaluate_dynamic(self, step: Step, operands: list[Any]) -> Any:
        if step.op.is_opaque:
            return self._evaluate_steered(step, operands)
        has_sizes = any(isinstance(leaf, DynamicArray) for leaf in leaves_of(tuple(operands)))
        if not has_sizes and step.op.opcode not in _MAY_SET_SIZES:
            return self._evaluate(step, operands)

        result, arrays = dynamic_arrays.apply(
            step.op, partial(self._compute, step), operands, self._fill, step.operands
        )
        if step.makes_static:
            axis = step.instruction.attributes.integer("dimensions")
            result = dynamic_arrays.with_axes(result, lambda axes: axes - {axis})
        if truncated := dynamic_arrays.truncated_operand(step.op, operands, arrays):
            self._note_truncation(step, *truncated, operands, arrays)
        if dynamic_arrays.taint_of(result) & int(FRESH):
            result = self._attributed(step, operands, result)
        if self._watcher:
            self._watcher.result(step, arrays, result)
        return result

    def _compute(self, step: Step, op: Op, arrays: Sequence[Any]) -> Any:
        """The value of a step's op, or of a copy of that op at the real sizes."""
        result = op.evaluate(self, *arrays) if step.needs_machine else op.evaluate(*arrays)
        return as_declared(result, op.shape)

    def _evaluate_steered(self, step: Step, operands: list[Any]) -> Any:
        """If padding decided a branch or ended a loop, the whole result depends on it."""
        outer, self._steering = self._steering, 0
        result = self._evaluate(step, operands)
        if isinstance(step.op, Conditional):
            # To XLA, what is dynamic in one branch is dynamic in all.
            leaves = iter(self._setting.planner.dynamic_axes(step))
            result = dynamic_arrays.with_axes(result, lambda axes: axes | next(leaves))
        taint, self._steering = np.uint64(self._steering), outer
        return dynamic_arrays.with_taint(result, lambda old: old | taint) if taint else result

    def _note_truncation(
        self, step: Step, number: int, axis: int, operands: Sequence[Any], arrays: Sequence[Any]
    ) -> None:
        had, used = operands[number].data.shape[axis], arrays[number].shape[axis]
        message = (
            f"uses {used} of the {had} real elements in dimension {axis} of "
            f"{step.operands[number]}, because another operand has only {used}"
        )
        self.truncations.setdefault(id(step.instruction), ((step.owner, step.instruction), message))

    def _attributed(self, step: Step, operands: Sequence[Any], result: Any) -> Any:
        if id(step.instruction) not in self.padding_reads:
            pairs = zip(step.operands, operands, strict=True)
            operand = next(name for name, x in pairs if not isinstance(x, np.ndarray))
            # The last bit serves all that come after the others are taken.
            taint_bit = 1 << min(len(self.padding_reads), 62)
            place = step.owner, step.instruction
            first = PaddingRead(place, operand, taint_bit, self._calls)
            self.padding_reads[id(step.instruction)] = first
        read = self.padding_reads[id(step.instruction)]
        read.times += 1

        def own(taint: Array) -> Array:
            is_fresh = taint >= FRESH
            read.elements += int(np.count_nonzero(is_fresh))
            return np.where(is_fresh, taint ^ FRESH | np.uint64(read.taint_bit), taint)

        return dynamic_arrays.with_taint(result, own)


def _failure(place: Place, error: Exception) -> Failure:
    if isinstance(error, Overdue):
        return Failure(place, "run.limit", str(error), is_overdue=True)
    if type(error) in _CODES:
        return Failure(place, _CODES[type(error)], str(error))
    if isinstance(error, MemoryError | BackendError):
        size = math.prod(max((x.dimensions for x in place[1].shape.leaves()), default=()))
        return Failure(place, "run.limit", f"ran out of memory for {size:,} elements: {error}")
    if isinstance(error, RecursionError):
        return Failure(place, "run.limit", "is in calls nested deeper than Python's stack allows")
    kind = "" if isinstance(error, HloLabError) else f"{type(error).__name__}: "
    target = place[1].custom_call_target
    what = f"failed in the function for {target}" if target else "could not be computed"
    return Failure(place, "run.kernel", f"{what}. {kind}{error}")
