"""What listeners hear of hlo-lab's own work."""

import numpy as np
import pytest

import hlo_lab as hl
from hlo_lab.backends.xla import activity, conversions

NEGATE = "HloModule {}\nENTRY e {{\n x = f32[100] parameter(0)\n ROOT y = f32[100] negate(x)\n}}"


@pytest.fixture
def heard():
    events = []
    unsubscribe = activity.subscribe(events.append)
    yield events
    unsubscribe()


@pytest.mark.parametrize("in_process", [False, True])
def test_two_runs_are_one_compile(heard, in_process):
    name = f"heard_{in_process}"
    module = hl.load(NEGATE.format(name))
    for _ in range(2):
        hl.run(module, [np.ones(100, np.float32)], on=hl.Xla(in_process=in_process))
    assert [event.kind for event in heard] == ["compile", "transfer", "run", "transfer", "run"]
    assert {event.name for event in heard} == {name}
    assert [event.size for event in heard if event.kind == "transfer"] == [800, 800]
    assert all(event.seconds > 0 for event in heard)


def test_a_crash_is_heard(heard):
    with pytest.raises(hl.BackendError):
        conversions._transform("reprint", NEGATE.format("gap").replace("(0)", "(1)").encode())
    assert [event.kind for event in heard] == ["crash"]


def test_nothing_is_heard_after_unsubscribing():
    events = []
    first, second = activity.subscribe(events.append), activity.subscribe(events.append)
    first()
    first()
    activity.report(activity.Event("run", 1.0, "m"))
    second()
    activity.report(activity.Event("run", 2.0, "m"))
    assert [event.seconds for event in events] == [1.0]
