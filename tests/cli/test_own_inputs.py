"""No command and no save writes over what it read."""

import os
import subprocess
import sys

import numpy as np
import pytest

import hlo_lab as hl
from hlo_lab.cli import build_parser, main
from support import ENDLESS, NEGATE, entry

TRACE = '{"traceEvents": [{"ph": "X", "name": "step", "ts": 1, "dur": 2, "pid": 1, "tid": 1}]}'
UNKNOWN = entry("x = f32[2] parameter(0)", 'y = f32[2] custom-call(x), custom_call_target="nobody"')
COMMANDS = build_parser()._subparsers._group_actions[0].choices
WRITERS = [
    (name, action.option_strings[0])
    for name, parser in COMMANDS.items()
    for action in parser._actions
    if action.option_strings and action.metavar in ("FILE", "FOLDER")
    if action.dest not in ("against", "dump", "source_root")
]
FURTHER_WORDS = {"extract": ["loop"], "explain": ["loop"], "diff": ["m.hlo"]}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.hlo").write_text(NEGATE)
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def refuses(folder, capsys):
    def check(*words):
        before = contents(folder)
        assert main(list(words)) == 2
        assert "Will not write over" in capsys.readouterr().err
        assert contents(folder) == before

    return check


@pytest.mark.parametrize(("command", "option"), WRITERS)
@pytest.mark.parametrize("output", ["page.html", "sub/../page.html", "soft.html", "hard.html"])
def test_the_source_by_any_name(command, option, output, folder, refuses):
    # A command that started on this module would never end.
    (folder / "page.html").write_text(ENDLESS)
    (folder / "sub").mkdir()
    (folder / "soft.html").symlink_to("page.html")
    (folder / "hard.html").hardlink_to("page.html")
    refuses(command, str(folder / "page.html"), *FURTHER_WORDS.get(command, []), option, output)


@pytest.mark.parametrize(
    "words",
    [
        "run m.hlo --inputs other.csv --save other.csv",
        "trace m.hlo --constants other.csv -o other.csv",
        "compare m.hlo --on reference --on other.csv -o other.csv",
        "diff m.hlo other.csv -o other.csv",
        "profile m.hlo --against other.csv -o other.csv",
        "metrics m.hlo --dump dump -o dump/deep/log.csv",
        "scan dump -o dump/deep/log.csv",
        "scan dump -o other.csv",
        "upgrade dump -o linked/deep/log.csv",
    ],
)
def test_every_other_input(words, folder, refuses):
    (folder / "other.csv").write_text("[[1, 2]]")
    (folder / "dump/deep").mkdir(parents=True)
    (folder / "dump/deep/log.csv").write_text(NEGATE)
    (folder / "dump/outside.log").symlink_to(folder / "other.csv")
    (folder / "linked").symlink_to("dump")
    refuses(*words.split())


def test_standard_input(folder):
    with (folder / "m.hlo").open() as stream:
        words = [sys.executable, "-m", "hlo_lab", "upgrade", "-", "-o", "m.hlo"]
        assert subprocess.run(words, stdin=stream, capture_output=True).returncode == 2
    assert (folder / "m.hlo").read_text() == NEGATE


def test_a_new_file_in_an_input_folder_is_no_input(folder):
    assert main(["scan", ".", "-o", "report.html"]) == 0
    assert "flip" in (folder / "report.html").read_text()


@pytest.fixture
def bug(folder):
    """An earlier reproducer."""
    return hl.reduce(UNKNOWN, lambda module: "y" in module).save(folder / "bug")


@pytest.mark.parametrize(
    "words",
    [
        "bug/module.hlo --inputs bug/inputs.npz -o bug",
        "bug/module.hlo -o bug/../bug/",
        "m.hlo --inputs bug/inputs.npz -o bug",
        "bug -o bug",
    ],
)
def test_reducing_a_reproducer_into_its_own_folder(words, bug, refuses):
    refuses("reduce", *words.split())


def test_a_reproducer_replaces_only_a_reproducer(bug, folder):
    small = hl.reduce(NEGATE, lambda module: True)
    (bug / "expected.npz").write_text("of the earlier one")
    (bug / "notes.txt").write_text("mine")
    small.save(bug)
    assert sorted(os.listdir(bug)) == ["inputs.npz", "module.hlo", "notes.txt", "repro.py"]  # noqa: PTH208
    assert hl.load(bug / "module.hlo").name == "flip"

    np.savez(folder / "inputs.npz", np.ones(2))
    with pytest.raises(hl.HloLabError, match=r"inputs\.npz: it is no part of an earlier"):
        small.save(folder)


@pytest.mark.parametrize(
    ("name", "result_of"),
    [
        ("log.csv", hl.scan),
        ("log.csv", hl.check),
        ("log.csv", hl.cost),
        ("log.csv", hl.trace),
        ("log.csv", lambda path: hl.memory(path, estimate=True)),
        ("log.csv", lambda path: hl.diff(NEGATE, path)),
        ("log.csv", lambda path: hl.compare(path, on=["reference", "reference"])),
        ("log.csv", lambda path: hl.run(path, on="reference")),
        ("page.html", lambda path: hl.reduce(path, lambda module: True)),
        ("page.html", hl.graph),
        ("page.html", lambda path: hl.explain(path, "x")),
        ("page.html", hl.passes),
        ("page.html", lambda path: hl.compare(path, on=["reference", "cpu"]).rounding),
        ("trace.json", hl.load_profile),
        ("old.hlorun", hl.load_run),
        ("old.hlorun", lambda path: hl.run(hl.load_run(path).module, on="reference")),
    ],
)
def test_a_result_is_not_saved_over_its_source(name, result_of, folder, monkeypatch):
    if name == "old.hlorun":
        hl.run(NEGATE, on="reference").save(name)
    else:
        (folder / name).write_text(TRACE if name == "trace.json" else NEGATE)
    result, before = result_of(name), contents(folder)
    with pytest.raises(hl.HloLabError, match="Will not write over"):
        result.save(folder / name)
    assert contents(folder) == before
    assert result.save(f"other-{name}").exists()


def test_the_source_is_known_after_the_current_folder_changes(bug, monkeypatch):
    small = hl.reduce("bug/module.hlo", lambda module: True)
    monkeypatch.chdir(bug)
    with pytest.raises(hl.HloLabError, match="Will not write over module"):
        small.save(".")


def test_a_report_replaces_its_earlier_self_in_the_input_folder(folder):
    (dump := folder / "another dump").mkdir()
    (dump / "module_0000.m.before_optimizations.txt").write_text(NEGATE)
    (theirs := dump / "module_0000.m.html").write_text("<html>XLA's drawing</html>")
    for _ in range(2):
        assert hl.scan(dump).save(dump / "report.html").exists()
    with pytest.raises(hl.HloLabError, match="Will not write over"):
        hl.scan(dump).save(theirs)
