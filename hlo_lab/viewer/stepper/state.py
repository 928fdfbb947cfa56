"""The state of a stepper: what had run at each step, each step in words, and its still form.

Step n is when n instructions have run.
"""

from __future__ import annotations

import numbers
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hlo_lab.analysis.scopes import op_name, split_scope
from hlo_lab.analysis.uses import Obstacle, checked_op
from hlo_lab.backends.reference.store import History
from hlo_lab.backends.reference.trace import Trace
from hlo_lab.ir.diagnostics import Finding
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Module
from hlo_lab.ir.wording import count, printable, shorten
from hlo_lab.report.blocks import Block, Heading, Notes, Section, View
from hlo_lab.report.html import installed, render
from hlo_lab.report.result import Displayable
from hlo_lab.syntax.printer import to_text
from hlo_lab.values.convert import leaves_of
from hlo_lab.viewer.blocks import GraphPicture
from hlo_lab.viewer.explorer.facts import glance, meaning
from hlo_lab.viewer.explorer.session import Session
from hlo_lab.viewer.explorer.subject import Subject
from hlo_lab.viewer.outline.terms import UserTerms

if TYPE_CHECKING:
    from markupsafe import Markup

    from hlo_lab.viewer.stepper.widget import Stepper


_LISTED = 50
_WIDEST = 240


class Call(NamedTuple):
    """One run of a computation."""

    computation: str
    caller: str
    """Empty if the trace ends before the caller does."""
    iteration: int
    iterations: int
    """How often that run of the caller runs it."""


class Timeline:
    """The order of a trace's steps, and the calls that each is inside."""

    def __init__(self, trace: Trace) -> None:
        self.trace, self.labels = trace, list(trace)
        self._numbers = np.array(trace._order.numbers)
        self._depths = np.array(trace._order.depths)
        self.steps = len(self._numbers)
        self._sorted = np.argsort(self._numbers, kind="stable") + 1
        self._ends = np.cumsum([0, *np.bincount(self._numbers, minlength=len(self.labels))])
        self.owners = {label: trace.ir_module.find(label)[0].name for label in self.labels}
        """The name of each instruction's computation."""
        self._firsts = {self.owners[label]: label for label in reversed(self.labels)}

    @cached_property
    def left_out(self) -> int:
        """The steps at the end of a very long run, whose order is not recorded."""
        return sum(history.runs for history in self.trace._histories.values()) - self.steps

    def label(self, step: int) -> str:
        """The instruction that ran at a step. Empty at step 0."""
        return self.labels[self._numbers[step - 1]] if step else ""

    def steps_of(self, label: str) -> np.typing.NDArray[np.intp]:
        """The steps at which an instruction ran."""
        if (history := self.trace._histories.get(label)) is None:
            return self._sorted[:0]
        return self._sorted[self._ends[history.number] : self._ends[history.number + 1]]

    def runs(self, label: str, step: int) -> int:
        """How often an instruction had run by a step."""
        return int(np.searchsorted(self.steps_of(label), step, "right"))

    def step_of(self, finding: Finding) -> int | None:
        """The step at which a finding first arose."""
        steps = self.steps_of(finding.instruction or "")
        run = self.trace._first_runs.get(finding, 1)
        return int(steps[run - 1]) if run <= len(steps) else None

    def over(self, step: int) -> int:
        """The next step that is inside no further call."""
        return self._next_above(step, self._depth(step) + 1) or self.steps

    def out(self, step: int) -> int:
        """The step at which the innermost call or loop has its result."""
        return self._next_above(step, self._depth(step)) or self.steps

    def calls(self, step: int) -> list[Call]:
        """The calls that a step is inside, the outermost first."""
        found = []
        while depth := self._depth(step):
            owner = self.owners[self.label(step)]
            before, after = self._last_above(step, depth), self._next_above(step, depth)
            first, caller = self._firsts[owner], self.label(after)
            is_caller = caller and owner in (name for _, name in self.trace.ir_module[caller].calls)
            earlier = self.runs(first, before)
            iteration, iterations = (
                self.runs(first, at) - earlier for at in (step, after or self.steps)
            )
            found.append(Call(owner, caller if is_caller else "", iteration, iterations))
            step = before
        return found[::-1]

    def as_of(self, step: int) -> Trace:
        """The trace with only the values that stand at a step. One that was not kept is None."""
        return replace(self.trace, _histories=_Standing(self, step))

    def is_kept(self, label: str, run: int) -> bool:
        """Whether the trace kept the value of one run of an instruction, from 1."""
        history = self.trace._histories[label]
        return run == history.runs or run < len(history.values)

    def began(self, label: str, step: int) -> int:
        """The step at which the latest run of an instruction's computation began.

        It is 0 if there was none, or if a computation around it has begun again since.
        """
        starts, inside = [], step
        while label:
            first = self._firsts[self.owners[label]]
            runs = self.runs(first, step)
            if not runs or (start := int(self.steps_of(first)[runs - 1])) > inside:
                return 0
            starts.append(start)
            inside = self._last_above(start, self._depth(start))
            label = self.label(inside)
        return starts[0]

    def _depth(self, step: int) -> int:
        return int(self._depths[step - 1]) if step else 0

    def _next_above(self, step: int, depth: int) -> int:
        """The next step that is inside fewer than `depth` calls, or 0."""
        is_above = self._depths[step:] < depth
        return step + 1 + int(is_above.argmax()) if is_above.any() else 0

    def _last_above(self, step: int, depth: int) -> int:
        """The last step so far that is inside fewer than `depth` calls, or 0."""
        is_above = self._depths[:step] < depth
        return step - int(is_above[::-1].argmax()) if is_above.any() else 0


class _Standing(Mapping[str, History]):
    """The histories of a trace, each cut to the one value that stands at a step."""

    def __init__(self, timeline: Timeline, step: int) -> None:
        self._timeline, self._step = timeline, step
        self._began: dict[str, int] = {}

    def __getitem__(self, label: str) -> History:
        timeline = self._timeline
        history, owner = timeline.trace._histories[label], timeline.owners[label]
        if owner not in self._began:
            self._began[owner] = timeline.began(label, self._step)
        run = timeline.runs(label, self._step)
        if not (run and 0 < self._began[owner] <= timeline.steps_of(label)[run - 1]):
            raise KeyError(label)
        position = -1 if run == history.runs else run - 1
        return History([history.values[position] if timeline.is_kept(label, run) else None], run)

    def __iter__(self) -> Iterator[str]:
        return (label for label in self._timeline.labels if label in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def stepper(trace: Trace) -> Stepper | StepperState:
    """The stepper's widget for a trace, or its state alone if the widget packages are missing."""
    if not installed("anywidget"):
        return StepperState(trace)
    from hlo_lab.viewer.stepper.widget import Stepper

    return Stepper(StepperState(trace))


class StepperState(Displayable):
    """The state of a stepper. It stands in for the widget where the widget packages are missing."""

    def __init__(self, trace: Trace) -> None:
        self._timeline = Timeline(trace)
        self._step = min(1, self.steps)

    @property
    def steps(self) -> int:
        return self._timeline.steps

    @property
    def step(self) -> int:
        return self._step

    @step.setter
    def step(self, step: object) -> None:
        is_whole = isinstance(step, numbers.Integral) and not isinstance(step, bool)
        if not (is_whole and abs(number := int(str(step))) <= self.steps):
            raise HloLabError(
                f"step is a whole number from 0 to {self.steps:,}, or -1 for the last; "
                f"not {step!r}."
            )
        self._step = number % (self.steps + 1)

    @property
    def instruction(self) -> str:
        return self._timeline.label(self.step)

    @property
    def value(self) -> Any:
        label, timeline = self.instruction, self._timeline
        if not label:
            raise HloLabError("At step 0 nothing has run, so there is no value.")
        if not timeline.is_kept(label, timeline.runs(label, self.step)):
            raise HloLabError(
                f"The value of {label} at step {self.step:,} was not kept: "
                "trace with a larger budget=."
            )
        return timeline.as_of(self.step)[label]

    def _blocks(self) -> Iterator[Block]:
        """The text form has the current step. A page has those around it, and the graph."""
        trace, words = self._timeline.trace, describe_step(self._timeline, self.step)
        lines = [words.text, words.does, words.gives and f"Gives {words.gives}"]
        yield Heading(f"Step {self.step:,} of {self.steps:,}, in {words.where}", only="text")
        yield Notes(lines, prefix="  ", only="text")
        first = max(1, min(self.step - _LISTED // 2, self.steps - _LISTED + 1))
        listed = range(first, min(first + _LISTED, self.steps + 1))
        heading = f"Trace of {trace.name}: {count(self.steps, 'step')}"
        if len(listed) < self.steps:
            heading += f", of which these are {listed[0]:,} to {listed[-1]:,}"
        yield Heading(heading, only="html")
        yield _StepTable(self._timeline, listed, self.step)
        picture = GraphPicture(lambda: Session(Subject(trace.ir_module, trace)))
        yield Section([picture], "The graph, with the last values")


@dataclass(frozen=True)
class _StepTable(View):
    """A table of steps that scrolls."""

    timeline: Timeline
    listed: range
    current: int

    def html(self) -> Markup:
        steps = {step: describe_step(self.timeline, step) for step in self.listed}
        return render("viewer/templates/steps.html", steps=steps, current=self.current)


class StepWords(NamedTuple):
    """One step in words: where it is, its instruction, what that does, and what it gives."""

    where: str
    text: str
    does: str
    gives: str


def describe_step(timeline: Timeline, step: int) -> StepWords:
    """Puts one step in words."""
    module = timeline.trace.ir_module
    if not (label := timeline.label(step)):
        return StepWords(module.entry_name, "", "Nothing has run yet.", "")
    owner, instruction = module.find(label)
    where = " › ".join([module.entry_name, *map(_call, timeline.calls(step))])
    if path := UserTerms(module).input_path(owner, instruction.name):
        where += f", the argument {path}"
    elif module.source_of(owner, instruction) or split_scope(op_name(instruction)):
        where += f", at {module.where(owner, instruction, short=True)}"
    text = to_text(replace(instruction, attributes=instruction.attributes.without("metadata")))
    parts = where, text, _does(module, label), _gives(timeline, step)
    return StepWords(*(printable(shorten(part, _WIDEST)) for part in parts))


def _call(call: Call) -> str:
    words = f"{call.caller}: {call.computation}" if call.caller else call.computation
    if call.iterations > 1:
        words += f", iteration {call.iteration:,} of {call.iterations:,}"
    return words


def _does(module: Module, label: str) -> str:
    owner, instruction = module.find(label)
    names = UserTerms(module).operand_names(owner, instruction)
    try:
        words = checked_op(instruction, owner, module.computations).describe(*names)
    except Obstacle:  # An old spelling, which ran in today's form.
        words = ""
    return words.replace("`", "") or meaning(instruction)


def _gives(timeline: Timeline, step: int) -> str:
    label = timeline.label(step)
    if not timeline.is_kept(label, timeline.runs(label, step)):
        return "not kept"
    value = timeline.as_of(step)[label]
    pairs = zip(timeline.trace.ir_module[label].shape.leaves(), leaves_of(value), strict=False)
    words = ", ".join(glance(*pair).removeprefix("= ") or "token" for pair in pairs)
    return f"({words})" if isinstance(value, tuple) else words
