"""Which text a playground starts with when its cell runs again."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest

import hlo_lab as hl
from hlo_lab.tools.playground import widget
from support import NEGATE

EDITED, OTHER = NEGATE.replace("negate", "abs"), NEGATE.replace("negate", "sine")
CLOCK = itertools.count(1)


@pytest.fixture
def start_cell(monkeypatch):
    """Starts a request to run a cell, as JupyterLab would send it."""
    monkeypatch.setattr(widget, "_remembered", {})

    def start(cell="one", stored=(), *, is_restarted=False):
        if is_restarted:
            widget._remembered.clear()
        metadata = {"cellId": cell, "hlo_lab_edits": list(stored)}
        request = {"header": {"msg_id": next(CLOCK)}, "metadata": metadata}
        monkeypatch.setattr(widget, "get_ipython", lambda: SimpleNamespace(parent_header=request))

    start()
    return start


def edit_of(playground, text):
    """What a browser would store."""
    return {**playground._editor.place, "text": text, "isInUse": True, "time": next(CLOCK)}


def test_the_kernel_remembers_an_edit_for_its_own_cell(start_cell):
    playground = hl.playground(NEGATE)
    playground._kept.keep(edit_of(playground, EDITED))
    start_cell()
    assert hl.playground(NEGATE).module["y"].opcode == "abs"
    start_cell("another")
    assert hl.playground(NEGATE).text == NEGATE


def test_the_newest_edit_counts(start_cell):
    playground = hl.playground(NEGATE)
    older, middle, newer = (edit_of(playground, text) for text in (NEGATE, EDITED, OTHER))
    playground._kept.keep(middle)
    for stored, expected in (older, EDITED), (newer, OTHER):
        start_cell(stored=[stored])
        assert hl.playground(NEGATE).text == expected


def test_a_changed_source_wins_and_the_edit_is_offered(start_cell):
    start_cell(stored=[edit_of(hl.playground(NEGATE), EDITED)])
    playground = hl.playground(OTHER)
    assert (playground.text, playground._editor.shown["edit"]["text"]) == (OTHER, EDITED)


def test_the_playgrounds_of_a_cell_stay_apart(start_cell):
    _, second = hl.playground(NEGATE), hl.playground(NEGATE)
    start_cell(stored=[edit_of(second, EDITED)])
    texts = [hl.playground(source).text for source in (OTHER, NEGATE, NEGATE)]
    assert texts == [OTHER, NEGATE, EDITED]


def test_a_function_is_the_same_source_in_a_new_kernel(start_cell):
    def playground(file):
        function = eval(compile("lambda x: x + 1", file, "eval"))
        return hl.playground(function, [np.float32([1, 2])])

    first = playground("first_kernel.py")
    start_cell(stored=[edit_of(first, EDITED)], is_restarted=True)
    second = playground("second_kernel.py")
    assert second._editor.original != first._editor.original
    assert second.text == EDITED


def test_damaged_metadata_is_passed_over(start_cell):
    edit = edit_of(hl.playground(NEGATE), EDITED)
    start_cell(stored=[None, "text", {}, {**edit, "text": 3}, {**edit, "time": "now"}])
    assert hl.playground(NEGATE).text == NEGATE
