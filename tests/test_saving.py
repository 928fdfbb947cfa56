"""A save replaces a file whole, or leaves it as it was."""

import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

import hlo_lab as hl
from hlo_lab.cli import main
from support import NEGATE, entry

resource = pytest.importorskip("resource")

TRACE = b'{"traceEvents": [{"ph": "X", "name": "step", "ts": 1, "dur": 2, "pid": 1, "tid": 1}]}'
RESULTS = {
    "x.html": lambda: hl.check(NEGATE),
    "x.csv": lambda: hl.cost(NEGATE),
    "graph.html": lambda: hl.graph(NEGATE),
    "x.svg": lambda: hl.graph(NEGATE),
    "x.png": lambda: hl.graph(NEGATE),
    "x.dot": lambda: hl.graph(NEGATE),
    "x.json": lambda: hl.load_profile(TRACE),
    "x.json.gz": lambda: hl.load_profile(TRACE),
    "x.hlorun": lambda: hl.run(NEGATE, on="reference"),
}
every_format = pytest.mark.parametrize("name", RESULTS)


@contextmanager
def room_for(size):
    """The system refuses to let a file grow beyond this, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def interrupt(*_):
    raise KeyboardInterrupt


@every_format
def test_a_full_disk_and_an_interrupt(name, tmp_path, monkeypatch):
    result, target = RESULTS[name](), tmp_path / name
    result.save(target).write_text("the old file")
    with room_for(5), pytest.raises(hl.HloLabError, match="File too large"):
        result.save(target)
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        result.save(target)
    assert contents(tmp_path) == {target: b"the old file"}


@every_format
def test_a_link_and_the_mode_are_kept(name, tmp_path):
    real, link = tmp_path / "real", tmp_path / name
    real.write_text("the old file")
    real.chmod(0o640)
    link.symlink_to("real")
    assert RESULTS[name]().save(link) == link
    assert link.is_symlink()
    assert real.read_bytes() != b"the old file"
    assert stat.S_IMODE(real.stat().st_mode) == 0o640


def test_a_new_file_has_the_mode_of_any_other(tmp_path):
    (tmp_path / "plain").touch()
    assert (
        hl.check(NEGATE).save(tmp_path / "x.html").stat().st_mode
        == (tmp_path / "plain").stat().st_mode
    )


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write any file")
@pytest.mark.parametrize("name", ["x.html", "x.hlorun"])
def test_a_read_only_file_stays(name, tmp_path):
    (tmp_path / name).touch(0o444)
    with pytest.raises(hl.HloLabError, match="Permission denied"):
        RESULTS[name]().save(tmp_path / name)


@pytest.mark.parametrize(("name", "start"), [("x.html", b"<!DOCTYPE"), ("x.hlorun", b"PK")])
def test_a_named_pipe(name, start, tmp_path):
    os.mkfifo(pipe := tmp_path / name)
    with ThreadPoolExecutor(1) as thread:
        saving = thread.submit(RESULTS[name]().save, pipe)
        assert pipe.read_bytes().startswith(start)
    assert saving.result().is_fifo()


def test_standard_output_as_a_pipe_and_as_a_file(tmp_path):
    (tmp_path / "m.hlo").write_text(NEGATE)

    def command(words, stdout):
        argv = [sys.executable, "-m", "hlo_lab", *words.split(), "/dev/stdout"]
        return subprocess.run(argv, cwd=tmp_path, stdout=stdout, check=True).stdout

    (tmp_path / "copy").write_bytes(command("run m.hlo --on reference --save", subprocess.PIPE))
    assert hl.load_run(tmp_path / "copy").module.name == "flip"
    assert b"Wrote" not in (tmp_path / "copy").read_bytes()
    (tmp_path / "log").write_text("before\n")
    with (tmp_path / "log").open("a") as log:
        command("upgrade m.hlo -o", log)
    assert (tmp_path / "log").read_text() == "before\n" + hl.load(NEGATE).to_text()


def test_a_reproducer_is_written_as_a_whole(tmp_path, monkeypatch):
    other = entry("x = f32[3] parameter(0)", "y = f32[3] abs(x)")
    old, new = (hl.reduce(text, lambda module: True) for text in (NEGATE, other))
    old.save(tmp_path / "bug")
    before = contents(tmp_path)
    for folder in ("bug", "new/bug"):
        # The module and the inputs fit, and the script does not.
        with room_for(2000), pytest.raises(hl.HloLabError, match="Cannot write"):
            new.save(tmp_path / folder)
        assert contents(tmp_path) == before

    rename = Path.replace
    for allowed in range(6):
        renames = []

        def interrupted(source, target, allowed=allowed, renames=renames):
            renames.append(rename(source, target))
            if len(renames) == allowed + 1:
                raise KeyboardInterrupt

        monkeypatch.setattr(Path, "replace", interrupted)
        with pytest.raises(KeyboardInterrupt):
            new.save(tmp_path / "bug")
        assert contents(tmp_path) == before


@pytest.mark.parametrize("words", ["notebooks", "lab m.hlo --no-start", "upgrade m.hlo -o new.hlo"])
def test_a_command_leaves_no_stump(words, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.hlo").write_text(NEGATE)
    with room_for(50):
        status = main(words.split())
    assert (status, "Cannot write" in capsys.readouterr().err) == (2, True)
    assert list(contents(tmp_path)) == [tmp_path / "m.hlo"]
