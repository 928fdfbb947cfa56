"""The state of a stepper, each step in words, and how it reads with no kernel."""

from __future__ import annotations

import numbers
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from hlo_lab.backends.reference.trace import Trace
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Module
from hlo_lab.ir.wording import count, printable, shorten
from hlo_lab.ops.faults import Invalid
from hlo_lab.ops.table import bind
from hlo_lab.report.blocks import Block, Heading, Notes, Section, View
from hlo_lab.report.html import installed, render
from hlo_lab.report.result import Displayable
from hlo_lab.syntax.printer import to_text
from hlo_lab.values.convert import leaves_of
from hlo_lab.viewer.blocks import GraphPicture
from hlo_lab.viewer.explorer.facts import glance, meaning
from hlo_lab.viewer.explorer.session import Session
from hlo_lab.viewer.explorer.subject import Subject
from hlo_lab.viewer.stepper.timeline import Call, Timeline

if TYPE_CHECKING:
    from markupsafe import Markup

    from hlo_lab.viewer.stepper.widget import Stepper

_LISTED = 50
_WIDEST = 240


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
    instruction = module[label]
    where = " › ".join([module.entry_name, *map(_call, timeline.calls(step))])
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
    try:
        op = bind(
            instruction, [owner.by_name[x].shape for x in instruction.operands], module.computations
        )
        if op:
            op.checked()
    except Invalid:  # An old spelling, which ran in today's form.
        op = None
    return (op.describe(*instruction.operands).replace("`", "") if op else "") or meaning(
        instruction
    )


def _gives(timeline: Timeline, step: int) -> str:
    label = timeline.label(step)
    if not timeline.is_kept(label, timeline.runs(label, step)):
        return "not kept"
    value = timeline.as_of(step)[label]
    pairs = zip(timeline.trace.ir_module[label].shape.leaves(), leaves_of(value), strict=False)
    words = ", ".join(glance(*pair).removeprefix("= ") or "token" for pair in pairs)
    return f"({words})" if isinstance(value, tuple) else words
