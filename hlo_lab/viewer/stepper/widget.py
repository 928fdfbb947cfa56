"""The stepper's widget: controls above an explorer."""

from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import traitlets

from hlo_lab.ir.wording import count, printable, shorten
from hlo_lab.report import assets
from hlo_lab.viewer.explorer.facts import glance, grids, real_shapes
from hlo_lab.viewer.explorer.payload import shown_in
from hlo_lab.viewer.explorer.session import Session, with_source
from hlo_lab.viewer.explorer.subject import Subject
from hlo_lab.viewer.graph import views
from hlo_lab.viewer.graph.boxes import boxes, refilled
from hlo_lab.viewer.graph.layout import Drawing, lay_out
from hlo_lab.viewer.graph.views import Place, call_key
from hlo_lab.viewer.stepper.state import StepperState, Timeline, describe_step
from hlo_lab.viewer.widgets.explorer import Companion, Explorer, Panel, reply_to

_ALL_IN_VIEW_UP_TO = 48
_SAMPLED_RUNS = 12
_MOST_OPERANDS = 6
_BLANK = "\N{NO-BREAK SPACE}"
_NOT_KEPT = "not kept"
_MOST_STOPS = 100
_MOST_SAID = 3


class _SubjectAtStep(Subject):
    """A subject whose trace has only the values that stand at one step."""

    def __init__(self, timeline: Timeline) -> None:
        super().__init__(timeline.trace.ir_module, timeline.trace)
        self.timeline = timeline

    def seen(self, label: str) -> tuple[list[str], str, int] | None:
        """An instruction's value at this step. A blank keeps the row of one that is to come."""
        whole = self.timeline.trace
        if not whole.runs(label):
            return None
        real, words, run = super().seen(label) or ([], _BLANK, 0)
        if run and not self.timeline.is_kept(label, run):
            real, words = [], _NOT_KEPT
        return real, words if glance(self.module[label].shape, whole[label]) else "", 0

    def widest(self, label: str) -> tuple[list[str], str, int] | None:
        """What takes the most room, among some of an instruction's values."""
        if not (history := self.timeline.trace._histories.get(label)):
            return None
        shape, values = self.module[label].shape, history.values
        chosen = np.unique(np.linspace(0, len(values) - 1, _SAMPLED_RUNS, dtype=int))
        real = max((real_shapes(shape, values[n]) for n in chosen), key=lambda x: len("".join(x)))
        return real, max((glance(shape, values[n]) for n in chosen), key=len), 0


class StepSession(Session):
    """An explorer's session at one step. The boxes stay in place while the values change."""

    sends_ahead = False
    subject: _SubjectAtStep

    def __init__(self, timeline: Timeline) -> None:
        super().__init__(_SubjectAtStep(timeline))
        self._layouts: dict[Place, Drawing] = {}
        self._filled: tuple[object, Drawing] | None = None
        module = self.subject.module
        if len(module.instructions) <= _ALL_IN_VIEW_UP_TO:
            ran = set(timeline.owners.values())
            callers = [(name, *x) for name, x in module.callers.items() if name in ran]
            keys = [call_key(module.label(owner, x.name), name) for name, owner, x in callers]
            self.place = views.restored(self.subject.group_index, module.entry_name, keys)

    def stand_at(self, step: int) -> None:
        timeline = self.subject.timeline
        self.subject.trace = timeline.as_of(step)
        self.select(timeline.label(step))

    @property
    def drawing(self) -> Drawing:
        if self._filled is None or self._filled[0] != (self.place, self.subject.trace):
            if self.place not in self._layouts:
                (self._layouts[self.place],) = lay_out([self.scene], self.subject.widest)
            layout = self._layouts[self.place]
            pairs = zip(boxes(self.scene, self.subject.seen), layout.boxes, strict=True)
            filled = [(refilled(box, new.rows), corner) for new, (box, corner) in pairs]
            self._filled = (self.place, self.subject.trace), replace(layout, boxes=filled)
        return self._filled[1]

    def look_up(self, request: dict[str, Any]) -> Any:
        """The details of an instruction have its operands' values too."""
        found = super().look_up(request)
        label, module = self.subject.label_of(request.get("details")), self.subject.module
        if not label or self.subject.trace is None:
            return found
        run, runs = self.subject.trace.runs(label), self.subject.timeline.trace.runs(label)
        found["facts"] = [pair for pair in found["facts"] if pair[0] != "runs"]
        if runs != 1 or not run:
            which = f"{run:,} of {runs:,}" if run else "yet to come" if runs else "none recorded"
            found["facts"].append(["run", which])
        if run:
            owner, instruction = module.find(label)
            names = list(dict.fromkeys(instruction.operands))[:_MOST_OPERANDS]
            operands = [x for name in names for x in self._grids(name, module.label(owner, name))]
            found["grids"] = [*operands, *self._grids("result", label)]
            found["about"] = ""
        return found

    def _grids(self, name: str, label: str) -> list[dict[str, Any]]:
        trace, shape = self.subject.trace, self.subject.module[label].shape
        if trace is None or not (run := trace.runs(label)):
            return []
        if not self.subject.timeline.is_kept(label, run):
            return [{"caption": f"{name}: {_NOT_KEPT}, to stay within budget=", "rows": []}]
        return [{**x, "caption": f"{name}: {x['caption']}"} for x in grids(shape, trace[label])]


def stops(timeline: Timeline) -> list[dict[str, Any]]:
    """The steps at which something was found, the first NaN and infinity before all."""
    trace = timeline.trace
    titles = {trace.first_nan: "First NaN", trace.first_inf: "First infinity"}
    found = (
        {
            "step": step,
            "title": titles.get(finding, finding.code),
            "name": printable(shorten(finding.instruction or "", 60)),
            "severity": finding.severity,
            # The details have the rest.
            "message": printable(shorten(finding.message.partition(". ")[0], 400)),
        }
        for finding in dict.fromkeys([*titles, *trace.findings])
        if finding and (step := timeline.step_of(finding))
    )
    return list(islice(found, _MOST_STOPS))


def controls(session: StepSession, step: int, found: list[dict[str, Any]]) -> dict[str, Any]:
    """What `widgets/stepper.js` shows at a step. `found` are the stops."""
    timeline, standing = session.subject.timeline, session.subject.trace
    said = [[x["severity"], x["message"]] for x in found if x["step"] == step][:_MOST_SAID]
    if step == timeline.steps and timeline.left_out:
        later = count(timeline.left_out, "step")
        said.append(["note", f"The run went on for {later}, whose order is not recorded."])
    elif step == timeline.steps and timeline.trace._run is None:
        said.append(["error", "The run failed after this step."])
    assert standing is not None
    return {
        **describe_step(timeline, step)._asdict(),
        "step": step,
        "steps": timeline.steps,
        "isInside": bool(timeline.calls(step)),
        "said": said,
        "waiting": [label for label in shown_in(session.scene) if not standing.runs(label)],
    }


class _Controls(Companion):
    """The kernel's half of `widgets/stepper.js`."""

    _esm = assets.script("stepper.js")
    _css = assets.read("stepper.css")

    stops: Any = traitlets.List().tag(sync=True)


class Stepper(Panel):
    """The result of `Trace.stepper`."""

    _shows: StepperState
    step: Any = traitlets.TraitType[Any, Any](0)
    """How many instructions have run. -1 sets it to the last."""

    def __init__(self, state: StepperState) -> None:
        self._session = StepSession(state._timeline)
        self._session.stand_at(state.step)
        panes = with_source(self._session.subject.module, ["details"])
        self._explorer = Explorer(self._session, panes, "auto")
        self._controls = _Controls(stops=stops(state._timeline))
        super().__init__(state, self._controls, "hl-stepper")
        self.children = self._controls, self._explorer
        self.step = state.step
        self._tell()
        traitlets.dlink((self._explorer, "theme"), (self._controls, "theme"))
        self._explorer.observe(self._tell, "_shown")
        self._controls.on_msg(self._answer)

    @property
    def steps(self) -> int:
        return self._shows.steps

    @property
    def instruction(self) -> str:
        """The name of the instruction that ran at this step."""
        return self._shows.instruction

    @property
    def value(self) -> Any:
        """The value that it gave, as a trace gives values."""
        return self._shows.value

    @traitlets.validate("step")
    def _go(self, proposal: Any) -> int:
        """Moves here, so that a step that cannot be drawn raises and leaves all as it was."""
        state, session, before = self._shows, self._session, self._shows.step
        state.step = proposal.value
        try:
            self._explorer._move(lambda: session.stand_at(state.step))
        except BaseException:
            state.step, session.subject.trace = before, state._timeline.as_of(before)
            raise
        self._explorer._mirror()
        self._tell()
        return self._shows.step

    def _tell(self, _: object = None) -> None:
        self._controls.shown = controls(self._session, self._shows.step, self._controls.stops)

    def _answer(self, _: object, message: dict[str, Any], __: object) -> None:
        self._controls.send(reply_to(message, lambda: self._press(message["go"])))

    def _press(self, go: str | int) -> None:
        timeline, step = self._shows._timeline, self._shows.step
        moves = {
            "back": lambda: max(step - 1, 0),
            "next": lambda: min(step + 1, self.steps),
            "over": lambda: timeline.over(step),
            "out": lambda: timeline.out(step),
        }
        self.step = moves[go]() if isinstance(go, str) else go
