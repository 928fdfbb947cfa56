"""The stepper's widget: controls above an explorer."""

from itertools import islice
from typing import Any

import traitlets

from hlo_lab.ir.wording import count, printable, shorten
from hlo_lab.report import assets
from hlo_lab.viewer.explorer.payload import shown_in
from hlo_lab.viewer.stepper.session import StepSession
from hlo_lab.viewer.stepper.timeline import Timeline
from hlo_lab.viewer.stepper.walk import Walk, describe_step
from hlo_lab.viewer.widgets.explorer import Explorer
from hlo_lab.viewer.widgets.panel import Companion, Panel, reply_to

_MOST_STOPS = 100
_MOST_SAID = 3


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
            "message": printable(shorten(finding.message, 400)),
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

    _shows: Walk
    step: Any = traitlets.TraitType[Any, Any](0)
    """How many instructions have run. -1 sets it to the last."""

    def __init__(self, walk: Walk) -> None:
        self._session = StepSession(walk._timeline)
        self._session.stand_at(walk.step)
        self._explorer = Explorer(self._session, ["details"], "auto")
        self._controls = _Controls(stops=stops(walk._timeline))
        super().__init__(walk, self._controls, "hl-stepper")
        self.children = self._controls, self._explorer
        self.step = walk.step
        self._tell()
        traitlets.dlink((self._explorer, "theme"), (self._controls, "theme"))
        self._explorer.observe(self._tell, "_shown")
        self._controls.on_msg(self._answer)

    @property
    def steps(self) -> int:
        return self._shows.steps

    @property
    def instruction(self) -> str:
        """The name of the one that ran at this step."""
        return self._shows.instruction

    @property
    def value(self) -> Any:
        """What it gave, as a trace gives values."""
        return self._shows.value

    @traitlets.validate("step")
    def _go(self, proposal: Any) -> int:
        """Moves here, so that a step that cannot be drawn raises and leaves all as it was."""
        walk, session, before = self._shows, self._session, self._shows.step
        walk.step = proposal.value
        try:
            self._explorer._move(lambda: session.stand_at(walk.step))
        except BaseException:
            walk.step, session.subject.trace = before, walk._timeline.as_of(before)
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
