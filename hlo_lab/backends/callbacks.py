"""Answers a run's Python callbacks in the user's process, for XLA and the reference alike.

A pure callback is called whenever its value is needed. One with no result is called only where
effects are asked for. One with both an effect and a result is called once, and then replayed.
"""

import inspect
import traceback
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from hlo_lab.analysis.liveness import Liveness
from hlo_lab.ir.errors import BackendError
from hlo_lab.ir.frames import Source, user_source
from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.shapes import TupleShape
from hlo_lab.ir.tuple_tree import flatten
from hlo_lab.ir.wording import byte_size, listing, shorten
from hlo_lab.ops.custom_calls import registered
from hlo_lab.ops.custom_calls.callbacks import CALLBACK_TARGETS, PythonCallback, with_tokens
from hlo_lab.ops.faults import CallbackFailed, Invalid
from hlo_lab.ops.numerics import converted
from hlo_lab.ops.rules import shown
from hlo_lab.transforms.driver import users_own
from hlo_lab.values.dtypes import Array
from hlo_lab.values.tolerance import Tolerance, measure

_MOST_RECORDED = 2**28

OUT_OF_REACH = (
    "is a Python callback, which a cluster cannot call in this process. Leave executor= out"
)
_ONLY_IN_RUN = "Left out {}: prints and other effects happen only in hl.run."
_GONE = "Dropped {}: a Python callback with no result, whose function this module does not hold."
_REPLAYED = (
    "The results depend on {}, so each call was made once, with its effect, and then replayed: "
    "every backend and every probe gets the same values."
)
_FROM_RUN = "Did not repeat the effect of {}: its calls were replayed from hl.run."
_OTHER_OPERANDS = (
    "{} had other operands than in the call that was replayed, and its result does not show that."
)


class Site(NamedTuple):
    """An instruction that calls back."""

    owner: Computation
    instruction: Instruction
    op: PythonCallback


def sites_of(module: Module) -> Iterator[Site]:
    """The callbacks of a module."""
    for owner, instruction in module.walk():
        if instruction.opcode == "custom-call" and (
            instruction.custom_call_target in CALLBACK_TARGETS
        ):
            shapes = [owner.by_name[x].shape for x in instruction.operands if x in owner.by_name]
            yield Site(owner, instruction, PythonCallback(instruction, shapes, {}))


class _Call(NamedTuple):
    """One call of a function that has an effect and a result."""

    operands: list[Array]
    results: list[Array]
    note: str
    """Where the results are from. Empty for those of `hl.run`."""


@dataclass(eq=False)
class Callback:
    """A function of a live program, as `Module.callbacks` holds it: from arrays to arrays."""

    function: Callable[..., Sequence[Any]]
    is_needed: bool = False
    """Whether an ordered callback with a result may read what this one writes."""
    last_run: dict[int, list[_Call]] = field(default_factory=dict)
    """By device, its calls in the last `hl.run`, if it has an effect and a result."""
    origin: object = None
    """The user's own function behind `function`, if that is known."""

    def __call__(self, *arrays: Array) -> Sequence[Any]:
        return self.function(*arrays)


@dataclass(eq=False)
class Recording:
    """The calls that one verb has made of functions with an effect and a result."""

    calls: dict[Hashable, list[_Call]] = field(default_factory=dict)
    size: int = 0
    incomplete: set[Hashable] = field(default_factory=set)
    """The keys of `calls` with calls that there was no room for."""

    def adopt(self, other: "Recording") -> None:
        """Takes over the calls of a run that this verb compares with."""
        for key, calls in other.calls.items():
            self.calls.setdefault(key, list(calls))
        self.incomplete |= other.incomplete

    def add(self, key: Hashable, call: _Call) -> None:
        """Keeps a call, if there is room."""
        self.size += sum(array.nbytes + 128 for array in (*call.operands, *call.results))
        if self.size > _MOST_RECORDED:
            self.incomplete.add(key)
        else:
            self.calls[key].append(call)


@dataclass
class _Replay:
    """How far one run has come with one function on one device."""

    recorded: deque[_Call]
    """The calls of the verb's earlier runs that this one has not used yet."""
    last_run: deque[_Call]
    is_cut_short: bool
    is_astray: bool = False
    """Whether it has had operands that no recorded call had."""


class Host:
    """Answers the callbacks of one run. Without a `recording`, no function is within reach."""

    def __init__(self, module: Module, effects: bool, recording: Recording | None) -> None:
        self._module, self._effects, self._recording = module, effects, recording
        self._replays: dict[Hashable, _Replay] = {}
        self._notes: dict[str, dict[tuple[str, str], None]] = {}
        """For each kind of note, the computations and names of its instructions."""

    @property
    def notes(self) -> list[str]:
        """What was left out or replayed so far."""
        return [
            text.format(listing(sorted({self._named(*x) for x in places}), most=3))
            for text, places in self._notes.items()
        ]

    def note(self, text: str, site: Site) -> None:
        """Adds a note, in which `{}` stands for all the instructions that it is made of."""
        self._notes.setdefault(text, {})[site.owner.name, site.instruction.name] = None

    def leaves_out(self, site: Site) -> bool:
        """Whether the callback is not to be called in this run. If so, that is noted."""
        function = self._function(site.op)
        if _is_needed(site.op, function) or (function is not None and self._effects):
            return False
        self.note(_GONE if function is None and self._recording else _ONLY_IN_RUN, site)
        return True

    def require_functions(self, module: Module, sites: Sequence[Site]) -> None:
        """Raises if a callback that every run reaches has no function. `module` has the sites."""
        lost = [x for x in sites if x.op.results and self._function(x.op) is None]
        live = Liveness(module).live(module.entry) if lost else set()
        for site in lost:
            if site.owner.name == module.entry_name and site.instruction.name in live:
                raise self.error(site, self._missing(site.op), "prepare")

    def restart(self) -> None:
        """Begins a repeat of the run, in which what was recorded is replayed."""
        self._replays.clear()

    def call(self, site: Site, operands: Sequence[Array], device: int = 0) -> list[Array]:
        """The results of a callback for these arrays. Raises `CallbackFailed`."""
        op = site.op
        if self.leaves_out(site):
            return []
        if (function := self._function(op)) is None or self._recording is None:
            raise self._missing(op)
        # The function may keep what it gets, and XLA uses its buffers again.
        operands = [np.array(operand) for operand in operands]
        if not (op.is_effect and _is_needed(op, function)):
            return self._invoke(op, function, operands)

        key = (id(function), op.key, device)
        replay = self._replays.get(key) or self._begin(key, function, device)
        if replay.recorded:
            call = self._next(site, replay, operands)
            self.note(call.note or _FROM_RUN, site)
            return _fitted(op, call.results)
        if replay.is_cut_short:
            raise CallbackFailed(
                "has an effect, so it is not called again, and its calls were too large to record: "
                f"over {byte_size(_MOST_RECORDED)}"
            )
        if replay.last_run and are_close(replay.last_run[0].operands, operands):
            results, note = _fitted(op, replay.last_run.popleft().results), _FROM_RUN
        else:
            replay.last_run.clear()
            results, note = self._invoke(op, function, operands), "" if self._effects else _REPLAYED
        if note:
            self.note(note, site)
        self._recording.add(key, _Call(operands, results, note))
        return results

    def error(self, site: Site, failure: CallbackFailed, stage: str = "execute") -> BackendError:
        """The error that the user gets for a failed callback."""
        place = self._own(site.owner.name, site.instruction.name) or site[:2]
        finding = self._module.finding(*place, "run.callback", f"{place[1].name} {failure}")
        error = BackendError.of(finding, stage)
        error.__cause__ = failure.__cause__
        return error

    def _begin(self, key: Hashable, function: Callable[..., Any], device: int) -> _Replay:
        assert self._recording
        if self._effects:
            self._recording.calls.pop(key, None)
            self._recording.incomplete.discard(key)
        calls = self._recording.calls.setdefault(key, [])
        last_run: list[_Call] = []
        if isinstance(function, Callback) and self._effects:
            function.last_run[device] = calls
        elif isinstance(function, Callback) and not calls:
            last_run = function.last_run.get(device, [])
        is_cut_short = key in self._recording.incomplete
        self._replays[key] = _Replay(deque(calls), deque(last_run), is_cut_short)
        return self._replays[key]

    def _next(self, site: Site, replay: _Replay, operands: list[Array]) -> _Call:
        """The first unused call with these operands, since a probe may skip some. Else the next."""
        for number, call in enumerate(() if replay.is_astray else replay.recorded):
            if are_close(call.operands, operands):
                del replay.recorded[number]
                return call
        replay.is_astray = True
        self.note(_OTHER_OPERANDS, site)
        return replay.recorded.popleft()

    def _function(self, op: PythonCallback) -> Callable[..., Any] | None:
        """The program's own function, or else a registered one."""
        if op.index is not None and op.index < len(self._module.callbacks):
            return self._module.callbacks[op.index]
        if self._recording is None:
            return None
        for_all = registered.FUNCTIONS.get(op.custom_call_target) if op.results else None
        own = registered.FUNCTIONS.get(op.key) if op.key != op.custom_call_target else None
        return for_all if own is None else own

    def _invoke(
        self, op: PythonCallback, function: Callable[..., Any], operands: list[Array]
    ) -> list[Array]:
        try:
            if isinstance(function, Callback):
                returned = function(*operands)
            else:
                returned = registered.call(function, op, _arguments(op, function, operands))
        except (Exception, SystemExit) as error:
            raise CallbackFailed(_raised(error)) from error
        return _fitted(op, returned)

    def _missing(self, op: PythonCallback) -> CallbackFailed:
        if self._recording is None:
            return CallbackFailed(OUT_OF_REACH)
        keys = dict.fromkeys(
            x.op.key
            for x in sites_of(self._module)
            if x.op.results and x.op.custom_call_target == op.custom_call_target
        )
        takes = shown(*op.arguments) if op.arguments else "nothing"
        name = op.key if len(keys) > 1 else op.custom_call_target
        return CallbackFailed(
            "is a custom-call to a Python callback, whose function this module does not hold. "
            "Load the program itself, or call "
            f'hl.register_custom_call("{name}", function) with a function that takes '
            f"{takes} and returns {shown(*op.results)}"
        )

    def _own(self, owner: str, name: str) -> tuple[Computation, Instruction] | None:
        return users_own(self._module, f"{owner}/{name}") or users_own(self._module, name)

    def _named(self, owner: str, name: str) -> str:
        if (place := self._own(owner, name)) is None:
            return name
        label = self._module.label(place[0], place[1].name)
        has_line = self._module.source_of(*place) is not None
        return f"{label} ({self._module.where(*place, short=True)})" if has_line else label


def _is_needed(op: PythonCallback, function: Callable[..., Any] | None) -> bool:
    return bool(op.results) or (isinstance(function, Callback) and function.is_needed)


def _arguments(
    op: PythonCallback, function: Callable[..., Any], arrays: Sequence[Array]
) -> Sequence[Any]:
    """The arrays alone. A function that needs more also gets None for each token."""
    try:
        inspect.signature(function).bind(*arrays, **registered.keywords(function, op))
    except ValueError:  # Some functions that are written in C have no signature.
        return arrays
    except TypeError:
        return list(with_tokens(TupleShape(tuple(op.passed(op.operands))), arrays))
    return arrays


def _fitted(op: PythonCallback, returned: Any) -> list[Array]:
    """What a function returned, in the declared types. Tokens may be left out, and a lone tuple."""
    if not (results := op.results):
        return []
    if isinstance(returned, tuple):
        returned = tuple(leaf for leaf in flatten(returned) if leaf is not None)
    is_wrapped = isinstance(returned, tuple | list) and len(returned) == 1
    if isinstance(returned, list) and is_wrapped and results[0].rank:
        is_wrapped = isinstance(returned[0], np.ndarray) and returned[0].ndim == results[0].rank
    shape = TupleShape(tuple(results)) if is_wrapped or len(results) > 1 else results[0]
    try:
        return list(flatten(registered.fitted(returned, shape, "its Python function")))
    except Invalid as misfit:
        raise CallbackFailed(str(misfit)) from None


def are_close(recorded: Sequence[Array], operands: Sequence[Array]) -> bool:
    """Whether a call has the operands of a recorded one, apart from rounding."""
    return len(recorded) == len(operands) and all(
        old.shape == new.shape
        and (
            old.tobytes() == new.tobytes()
            or measure(old, converted(new, old.dtype), Tolerance()).equal
        )
        for old, new in zip(recorded, operands, strict=True)
    )


def _raised(error: BaseException) -> str:
    # After two blank lines, Equinox adds advice that is only true under `jax.jit`.
    message = shorten(str(error).partition("\n\n\n")[0].strip(), 2000)
    frames = reversed(traceback.extract_tb(error.__traceback__))
    source = user_source([Source(frame.filename, frame.lineno or 0) for frame in frames])
    where = f" at {source}" if source else ""
    what = f"called a Python function that raised {type(error).__name__.lstrip('_')}{where}"
    return f"{what}: {message}" if message else what
