"""The state of a stepper, and how it reads with no kernel."""

import numbers
from typing import Any

from hlo_lab.backends.reference.trace import Trace
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.wording import count
from hlo_lab.legacy.markup import escape, folded, printable, table, title
from hlo_lab.viewer.explorer.page import still_picture
from hlo_lab.viewer.explorer.session import Session
from hlo_lab.viewer.explorer.subject import Subject
from hlo_lab.viewer.stepper.timeline import Timeline
from hlo_lab.viewer.stepper.words import told

_LISTED = 50


class Walk:
    """Stands in for the widget where the widget packages are missing."""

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

    def __repr__(self) -> str:
        words = told(self._timeline, self.step)
        head = f"Step {self.step:,} of {self.steps:,}, in {words.where}"
        lines = filter(None, [words.text, words.does, words.gives and f"Gives {words.gives}"])
        return printable("\n  ".join([head, *lines]))

    def _repr_html_(self) -> str:
        timeline = self._timeline
        first = max(1, min(self.step - _LISTED // 2, self.steps - _LISTED + 1))
        listed = range(first, min(first + _LISTED, self.steps + 1))
        head = f"Trace of {timeline.trace.name}: {count(self.steps, 'step')}"
        if len(listed) < self.steps:
            head += f", of which these are {listed[0]:,} to {listed[-1]:,}"
        steps = table(["step", "in", "instruction", "gives"], map(self._row, listed))
        picture = still_picture(Session(Subject(timeline.trace.module, timeline.trace)))
        scrolled = f'<div style="max-height:32em;overflow:auto">{steps}</div>'
        return title(head) + scrolled + folded("The graph, with the last values", picture)

    def _row(self, step: int) -> list[str]:
        where, text, does, gives = map(escape, told(self._timeline, step))
        does = f'<div style="opacity:.75">{does}</div>'
        number = f"<b>{step:,}</b>" if step == self.step else f"{step:,}"
        return [number, where, f"<code>{text}</code>{does}", f"<code>{gives}</code>"]
