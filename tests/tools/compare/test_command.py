import json

import numpy as np
import pytest

import hlo_lab as hl
from hlo_lab.backends.protocol import parse_on
from hlo_lab.cli import main
from support import entry
from support.disagreements import LARGER, UNKNOWN_CALL, giving

INPUTS = ("--inputs", "[[1, NaN], [NaN, 1]]")
FAST = "cpu xla_cpu_enable_fast_min_max=true"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.hlo").write_text(LARGER)
    (tmp_path / "unknown.hlo").write_text(UNKNOWN_CALL)


def test_the_status_says_equal_different_or_impossible():
    assert main(["compare", "m.hlo", *INPUTS]) == 0
    assert main(["compare", "m.hlo", *INPUTS, "--on", FAST]) == 1
    assert main(["compare", "unknown.hlo"]) == 2


def test_a_run_is_saved_and_compared_later(capsys):
    assert main(["run", "m.hlo", *INPUTS, "--on", FAST, "--save", "far.hlorun", "--values"]) == 0
    assert "Wrote far.hlorun" in capsys.readouterr().out
    assert list(hl.load_run("far.hlorun").values) == ["c"]
    for words in (["far.hlorun"], ["m.hlo", "--on", "cpu", "--on", "far.hlorun"]):
        assert main(["compare", *words, "--json"]) == 1
        found = json.loads(capsys.readouterr().out)
        assert (found["rows"][0]["worst_expected"], found["rows"][0]["worst_actual"]) == ("nan", 1)
        assert (found["verdict"], found["rounding"]["verdict"]) == ("mismatch", "no")
        assert (found["rows"][0]["status"], found["rows"][0]["verdict"]) == (
            "different",
            "mismatch",
        )


def test_rounding_is_no_alarm_unless_a_tolerance_is_given(capsys):
    text = entry(
        *("x = f32[] parameter(0)", "y = f32[] parameter(1)", "q = f32[] divide(x, y)"),
        "ROOT band = f32[] floor(q)",
    )
    giving(hl.run(text, [55, 55], on="reference"), np.float32(0)).save("far.hlorun")
    words = ["compare", "far.hlorun", "--on", "reference"]
    assert main([*words, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["verdict"], found["equal"]) == ("rounding", False)
    assert found["amplifier"]["instruction"] == "band"
    assert main([*words, "--rtol", "1e-3", "--rounding"]) == 1
    assert "Rounding explains it" in capsys.readouterr().out


def test_a_folder_gives_a_row_for_each_module(capsys):
    assert main(["compare", ".", "--json"]) == 1
    assert [row["status"] for row in json.loads(capsys.readouterr().out)["rows"]] == [
        "equal",
        "failed",
    ]
    assert main(["compare", ".", "--name", "m.hlo"]) == 0


def test_settings_follow_a_platform():
    found = parse_on("cpu disable_passes=a,b python='my env/python' devices=2 x=1 y=False z=word")
    options = {"x": 1, "y": False, "z": "word"}
    assert found == hl.Xla(
        options=options, disable_passes=["a", "b"], python="my env/python", devices=2
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "unknown.hlo", "--save", "absent/r"], "there is no folder absent"),
        (["run", "m.hlo", "--values"], "add --save"),
        (["compare", "m.hlo", "--on", "cpu fast"], "name=value"),
        (["compare", "m.hlo", "--on", "m.hlo"], "m.hlo is not a saved run"),
        (["compare", "m.hlo", "--rtol", "nan"], "rtol= takes"),
        (["compare", ".", "--rounding"], "is for one module"),
    ],
)
def test_wrong_words(words, message, capsys):
    assert main(words) == 2
    assert message in capsys.readouterr().err
