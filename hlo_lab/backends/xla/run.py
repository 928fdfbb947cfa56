"""Runs a module on XLA: prepares it once, and takes its values through a worker."""

import contextlib
import hashlib
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

from hlo_lab.backends.arguments import Arguments, constant_values, devices_in, resolve_arguments
from hlo_lab.backends.callbacks import Host
from hlo_lab.backends.generate import QUICKLY_GENERATED
from hlo_lab.backends.options import RunOptions
from hlo_lab.backends.reference.settings import overdue
from hlo_lab.backends.result import Execution, Plan, Run
from hlo_lab.backends.xla import failures, inprocess, pool
from hlo_lab.backends.xla.callbacks import Answers
from hlo_lab.backends.xla.devices import jax_platform
from hlo_lab.backends.xla.failures import detail_of, explain
from hlo_lab.backends.xla.headers import donation
from hlo_lab.backends.xla.program import (
    Prepared,
    Program,
    Request,
    is_rejection,
    lower,
    next_strategy,
    pad_inputs,
    prepare,
    trim_outputs,
)
from hlo_lab.backends.xla.settings import Xla
from hlo_lab.ir.deadlines import TIMEOUT_ADVICE, Deadline
from hlo_lab.ir.errors import BackendError, HloLabError
from hlo_lab.ir.module import Module
from hlo_lab.ir.traversal import without_dead_computations
from hlo_lab.ir.wording import count
from hlo_lab.ops.faults import CallbackFailed
from hlo_lab.ops.op import data_bytes
from hlo_lab.transforms.callbacks import resultless_callback
from hlo_lab.transforms.driver import rewrite
from hlo_lab.values.dtypes import Value
from hlo_lab.values.literals import to_literal
from hlo_lab.values.memory import require_memory

_T = TypeVar("_T")
_SEARCHED_UP_TO = 300
_ROUND_TRIP = "The time of {} includes the way from the worker process to this one and back."
_UNPARTITIONED = "With devices=1 in hl.Xla, one device computes it and nothing is partitioned."

_searches = ContextVar("searches", default=True)


@contextmanager
def without_search() -> Iterator[None]:
    """In the block, a compile that fails is not followed by others, to find the instruction."""
    token = _searches.set(False)
    try:
        yield
    finally:
        _searches.reset(token)


class Dispatcher:
    """Serves one call of `run`. `module` is the user's, in whose terms failures are told."""

    def __init__(self, module: Module, xla: Xla, timeout: float | None) -> None:
        self._module, self._xla = module, xla
        self._deadline = Deadline(timeout)
        self.platform = jax_platform(xla)
        if self.platform == "tpu" and not xla.in_process and inprocess.holds("tpu"):
            raise BackendError(
                "This process's own JAX holds the TPU, and only one process can. Pass "
                'on=hl.Xla("tpu", in_process=True) to run here, where a crash would end the '
                "kernel; or restart the kernel and call hl.run before using JAX.",
                stage="start",
            )

    def in_time(self, work: Callable[[], _T]) -> _T:
        """Does this process's own work on the module, under the call's timeout."""
        return self._deadline.prepare(work, f"preparing {self._module.name} and its inputs")

    def request(self, inputs: object) -> Request:
        """What decides how the module is prepared for a run on these inputs."""
        given, lacks = devices_in(inputs), frozenset[str]()
        if self._xla.python:
            try:
                lacks = pool.worker(self.platform, self._xla.python).lacks(self._deadline)
            except BackendError as failure:
                raise self._explained(failure, None) from None
        return Request(self.platform, self._xla.devices or given, given is not None, lacks)

    def reprint(self, text: str) -> str:
        """The text as XLA prints it, which spells out every shape."""
        worker = pool.worker("cpu" if self._xla.in_process else self.platform, self._xla.python)
        try:
            return worker.transform("reprint", text, self._deadline).decode()
        except BackendError as failure:
            raise self._explained(failure, self._named(failure, text)) from None

    def execute(
        self, program: Program, rows: Sequence[list[Value]], plan: Plan | None, host: Host
    ) -> Execution:
        """Runs the program: once, or by a plan and under the profiler."""
        answers, runner = Answers(host, program.prepared.callbacks), self._runner(program)
        try:
            with self._explaining(program):
                return runner.run(self._xla, program, rows, self._deadline, plan, answers)
        except BackendError:
            if answers.running and self._deadline.is_over:
                late = f"called a Python function that {overdue(self._deadline)}. {TIMEOUT_ADVICE}"
                answers.failure = host.error(answers.running, CallbackFailed(late))
            if not answers.failure:
                raise
        raise answers.failure

    def compile(self, program: Program) -> None:
        """Compiles the program, even if that was done before."""
        with self._explaining(program):
            self._runner(program).compile(self._xla, program, self._deadline, afresh=True)

    def _runner(self, program: Program) -> pool.Worker | inprocess.InProcess:
        return _runner_of(self._xla, self.platform, program.assignment.devices)

    @contextmanager
    def _explaining(self, program: Program) -> Iterator[None]:
        """Turns a worker's failure in the block into an error about the user's module."""
        try:
            yield
        except BackendError as failure:
            culprit = self._named(failure, program.text) or self._search(program, failure)
            error = self._explained(failure, culprit)
            assignment = program.assignment
            if assignment.is_global and assignment.rows < assignment.devices:
                error.args = (f"{error}\n{_UNPARTITIONED}",)
            raise error from None

    def _explained(self, failure: BackendError, culprit: failures.Culprit | None) -> BackendError:
        version = self._xla.python and pool.version_of(self.platform, self._xla.python)
        return explain(failure, self._module, self._xla.platform, culprit, version or "")

    def _named(self, failure: BackendError, text: str) -> failures.Culprit | None:
        return failures.named_in(detail_of(failure), without_dead_computations(self._module), text)

    def _search(self, program: Program, failure: BackendError) -> failures.Culprit | None:
        """Where XLA names nothing, as its dynamic-shape passes often do, compiles part by part."""
        prepared = program.prepared
        strategy = program.lowered.strategy if program.lowered else None

        def fails(part: Module) -> bool:
            try:
                cut = replace(prepared, module=part, strategy=strategy)
                piece = self.in_time(partial(lower, cut, program.literals))
                self._runner(piece).compile(self._xla, piece, self._deadline)
            except BackendError as error:
                if error.signal == "SIGKILL" or self._deadline.is_over:
                    raise
                return True
            return False

        if not _searches.get():
            return None
        if not is_rejection(failure) or self._xla.in_process or program.assignment.is_global:
            return None
        if not prepared.strategy and len(prepared.module.instructions) > _SEARCHED_UP_TO:
            return None
        try:
            return failures.first_failing(self._module, prepared.module, fails)
        except BackendError:
            return None  # Out of time or memory.


def _runner_of(xla: Xla, platform: str, devices: int = 1) -> pool.Worker | inprocess.InProcess:
    if xla.in_process:
        return inprocess.InProcess(platform)
    return pool.worker(platform, xla.python, devices)


def describe(xla: Xla) -> dict[str, str]:
    """The device and the versions of the process that runs modules for `xla`.

    The keys are `platform`, `device_kind`, `platform_version`, `jax`, `jaxlib` and `python`.
    """
    runner = _runner_of(xla, jax_platform(xla))
    try:
        return runner.details()
    except BackendError as failure:
        message = f"XLA on {xla.platform} did not start: {detail_of(failure)}"
        raise BackendError(message, **vars(failure)) from None


_BYTES_PER_LITERAL_ELEMENT = 200


@dataclass
class _Memo:
    """What is kept of a module from one run to the next."""

    prepared: Prepared
    programs: dict[str, Program] = field(default_factory=dict)
    fallbacks: dict[tuple[str, str], Program] = field(default_factory=dict)
    """What to run in place of a program that a backend has rejected."""


_memos: dict[tuple[int, bool, Request], _Memo] = {}


def run(module: Module, inputs: object, xla: Xla, options: RunOptions) -> Run:
    """Compiles the module, unless that was done before, and runs it once."""
    program, given, done = _execute(module, inputs, xla, options, None)
    rows, devices = program.assignment.rows, program.assignment.devices
    # Where the partitions of a replica agree, they share one row.
    per_device = [list(done.outputs[n * len(done.outputs) // rows]) for n in range(rows)]
    several = f"{count(devices, 'device')}, " if devices > 1 else ""
    backend = f"{xla.platform} ({several}{done.device})"
    return Run(per_device, given.inputs, program.outputs, done.notes, module.name, backend)


def sample(module: Module, inputs: object, xla: Xla, plan: Plan, options: RunOptions) -> Execution:
    """Runs as `run` would, several times and under the profiler. The outputs are not kept."""
    *_, done = _execute(module, inputs, xla, options, plan)
    return done._replace(outputs=[])


def compile_module(module: Module, xla: Xla, options: RunOptions) -> tuple[str, ...]:
    """Compiles as `run` would, each time that it is called, and runs nothing. Returns the notes."""
    dispatcher = Dispatcher(module, xla, options.timeout)

    def ready() -> tuple[_Memo, Program]:
        memo = _memo(module, options.check, dispatcher.request(None), dispatcher)
        source, elided = memo.prepared.source, memo.prepared.elided
        values = constant_values(module, source, elided, options.constants_in(module), options.seed)
        return memo, _program(memo, values)[0]

    memo, program = dispatcher.in_time(ready)
    if options.donates and (fields := donation(module)):
        text = program.text.replace("\n", f"{fields}\n", 1)
        program = replace(program, text=text, digest=f"{program.digest} donating")
    program, _ = _with_fallback(memo, program, xla, dispatcher.compile)
    return program.notes


def program_of(module: Module, inputs: object, xla: Xla, options: RunOptions) -> Program | None:
    """What a run gives to XLA, even if XLA then fails on it. None if it never gets that far.

    It has no Python callback without a result, so that a script with no function can run it.
    """
    program = None
    with contextlib.suppress(HloLabError):
        dispatcher = Dispatcher(module, xla, options.timeout)
        request = dispatcher.request(inputs)
        quiet = rewrite(module, [resultless_callback]).module
        prepared = prepare(quiet, options.check, dispatcher.reprint, request)
        program = lower(prepared, {})
        if program.lowered:
            # Where XLA rejects its dynamic shapes, a run lowers them.
            program, _ = _with_fallback(_Memo(prepared), program, xla, dispatcher.compile)
    return program


def _with_fallback(
    memo: _Memo, program: Program, xla: Xla, attempt: Callable[[Program], _T]
) -> tuple[Program, _T]:
    """Where XLA rejects a dynamic module, tries it lowered. Also returns the one that served."""
    key = (program.digest, repr(xla))
    program = memo.fallbacks.get(key, program)
    try:
        return program, attempt(program)
    except BackendError as failure:
        if not (program.lowered and (strategy := next_strategy(program.lowered.strategy, failure))):
            raise
        prepared = replace(memo.prepared, strategy=strategy)
        try:
            lowering = partial(lower, prepared, program.literals)
            program = Deadline(None).prepare(lowering, "lowering its dynamic shapes")
        except BackendError as refusal:
            # XLA's own failure, and then why lowering is no way round it.
            failure.args = (f"{failure}\n{refusal}",)
            failure.instruction = failure.instruction or refusal.instruction
            raise failure from None
        result = attempt(program)
        memo.fallbacks[key] = program
        return program, result


def _execute(
    module: Module, inputs: object, xla: Xla, options: RunOptions, plan: Plan | None
) -> tuple[Program, Arguments, Execution]:
    """Prepares and runs a module, and cuts its outputs to their real sizes."""
    dispatcher = Dispatcher(module, xla, options.timeout)

    def ready() -> tuple[_Memo, Program, Arguments, list[list[Value]]]:
        """The last result is a row of inputs for each device, or one for them all."""
        memo = _memo(module, options.check, dispatcher.request(inputs), dispatcher)
        prepared, devices = memo.prepared, memo.prepared.assignment.rows
        if inputs is None:
            _require_room(prepared)
        constants = options.constants_in(module)
        given = resolve_arguments(
            module, prepared.source, inputs, prepared.elided, constants, options.seed, devices
        )
        program, further = _program(memo, given.constants)
        is_shared = all(leaves is given.leaves[0] for leaves in given.leaves)
        distinct = given.leaves[:1] if is_shared else given.leaves
        return memo, program, given, [pad_inputs(program, leaves + further) for leaves in distinct]

    memo, program, given, rows = dispatcher.in_time(ready)
    host = Host(module, options.effects, options.recording)
    host.require_functions(memo.prepared.module, list(memo.prepared.callbacks.sites.values()))
    attempt = partial(dispatcher.execute, rows=rows, plan=plan, host=host)
    program, done = _with_fallback(memo, program, xla, attempt)
    outputs = [trim_outputs(program, row) for row in done.outputs]
    for site in program.prepared.callbacks.sites.values() if plan and not xla.in_process else ():
        if site.op.results:
            host.note(_ROUND_TRIP, site)
    notes = (*given.notes, *program.notes, *host.notes)
    return program, given, done._replace(outputs=outputs, notes=notes)


def _require_room(prepared: Prepared) -> None:
    """Refuses to generate inputs that will not fit: this process and the worker each hold all."""
    entry, assignment = prepared.module.entry, prepared.assignment
    sizes = [data_bytes(parameter.shape) for parameter in entry.parameters]
    if sum(sizes) < QUICKLY_GENERATED:
        return
    outputs = data_bytes(entry.root.shape) * assignment.for_pjrt[0]
    largest = sizes.index(max(sizes))
    where = f" on {count(assignment.devices, 'device')}" if assignment.devices > 1 else ""
    path = prepared.module.input_paths[largest] or entry.parameters[largest].name
    what = f"parameter {largest} ({path}) and the other values{where}"
    require_memory(2 * (sum(sizes) + outputs), what)


def _memo(module: Module, check: bool, request: Request, dispatcher: Dispatcher) -> _Memo:
    """A module's memo. It is kept by identity, since comparing large modules is slow."""
    key = (id(module), bool(check), request)
    if key not in _memos:
        _memos[key] = _Memo(prepare(module, check, dispatcher.reprint, request))
        weakref.finalize(module, _memos.pop, key, None)
    return _memos[key]


def _program(memo: _Memo, values: list[list[Value]]) -> tuple[Program, list[Value]]:
    """The program for these values of the elided constants, and those that it takes as inputs."""
    prepared, further, nested = memo.prepared, [], []
    digest = hashlib.sha256()
    for elided, leaves in zip(prepared.elided, values, strict=True):
        if elided.computation.name == prepared.module.entry_name:
            further += leaves
            continue
        nested.append((elided, leaves))
        for leaf in leaves:
            digest.update(b"" if leaf is None else leaf.tobytes())
    key = digest.hexdigest()
    if key not in memo.programs:
        literals = {}
        for (label, owner, constant), leaves in nested:
            size = sum(leaf.element_count for leaf in constant.shape.leaves())
            require_memory(size * _BYTES_PER_LITERAL_ELEMENT, f"the text of {label}")
            literals[owner.name, constant.name] = to_literal(constant.shape, iter(leaves))
        memo.programs = {key: lower(prepared, literals)}
    return memo.programs[key], further
