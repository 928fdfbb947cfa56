"""What had run at each step of a trace. Step n is when n instructions have run."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hlo_lab.backends.reference.store import History
from hlo_lab.backends.reference.trace import Trace
from hlo_lab.ir.diagnostics import Finding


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
        self._owners = {label: trace.ir_module.find(label)[0].name for label in self.labels}
        self._firsts = {self._owners[label]: label for label in reversed(self.labels)}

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
            owner = self._owners[self.label(step)]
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
            first = self._firsts[self._owners[label]]
            runs = self.runs(first, step)
            if not runs or (start := int(self.steps_of(first)[runs - 1])) > inside:
                return 0
            starts.append(start)
            inside = self._last_above(start, self._depth(start))
            label = self.label(inside)
        return starts[0]

    def owner(self, label: str) -> str:
        """The name of an instruction's computation."""
        return self._owners[label]

    def _depth(self, step: int) -> int:
        return int(self._depths[step - 1]) if step else 0

    def _next_above(self, step: int, depth: int) -> int:
        """0 if there is none."""
        is_above = self._depths[step:] < depth
        return step + 1 + int(is_above.argmax()) if is_above.any() else 0

    def _last_above(self, step: int, depth: int) -> int:
        """0 if there is none."""
        is_above = self._depths[:step] < depth
        return step - int(is_above[::-1].argmax()) if is_above.any() else 0


class _Standing(Mapping[str, History]):
    """The histories of a trace, each cut to the one value that stands at a step."""

    def __init__(self, timeline: Timeline, step: int) -> None:
        self._timeline, self._step = timeline, step
        self._began: dict[str, int] = {}

    def __getitem__(self, label: str) -> History:
        timeline = self._timeline
        history, owner = timeline.trace._histories[label], timeline.owner(label)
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
