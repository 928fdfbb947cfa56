"""No control character of an input reaches a terminal."""

import json
import unicodedata
import zipfile

import pytest

import hlo_lab as hl
from hlo_lab.cli import build_parser, main
from support import entry, xla_text

# A title, a bell, C1's start of a sequence, a carriage return, a backspace and two bidi controls.
CODES = "\x1b]0;title\x07\x9b2J\r\x08\u202e\u2066"
METADATA = f'metadata={{op_name="a{CODES}/b" source_file="f{CODES}.py" source_line=3}}'
MODULE = entry(
    f"x = f32[2] parameter(0), {METADATA}",
    f"l = f32[2] log(x), {METADATA}",
    f'ROOT y = f32[2] negate(l), frontend_attributes={{k="{CODES}"}}, {METADATA}',
)
FILES = {
    "valid": MODULE,
    "target": MODULE.replace("log(x)", f'custom-call(x), custom_call_target="t{CODES}"'),
    "old": MODULE.replace("negate(l)", "less-than(l, l)").replace("ROOT y = f32", "ROOT y = pred"),
    "broken": MODULE.replace("log(x)", f"log(x{CODES}) /* {CODES} */"),
    "names": MODULE.replace("HloModule m", "HloModule m[\x1b\x9b\u202e]").replace("ENTRY e", "ENTRY e[\x1b\x9b]"),
    "log": f"E0101 00:00:00.0 1 x.cc:1] Check failed: a == b {CODES} said\nMetric: M{CODES}\n  TotalSamples: 1\n{MODULE}",
    "trace": json.dumps({"traceEvents": [{"ph": "X", "name": CODES, "ts": 1, "dur": 2, "pid": 1, "tid": 1, "args": {"hlo_op": CODES, "hlo_module": CODES}}]}),
}  # fmt: skip
FURTHER_WORDS = {
    "extract": [["y"], ["y", "-o", "out"], [CODES]],
    "upgrade": [[], ["-o", "out"], [f"--{CODES}"]],
    "explain": [["l"]],
    "diff": [["plain.hlo"]],
    "check": [["-o", f"{CODES}.csv"]],
    "cost": [["--by", "scope"], ["--by", "source"]],
    "profile": [["--by", "scope"]],
    "trace": [["--show", "l"]],
    "run": [[], ["--on", "reference"]],
    "lab": [["--no-start"]],
}
COMMANDS = build_parser()._subparsers._group_actions[0].choices


def controls_in(text):
    bidi = ("LRE", "RLE", "PDF", "LRO", "RLO", "LRI", "RLI", "FSI", "PDI")
    found = {
        c for c in text if unicodedata.category(c) == "Cc" or unicodedata.bidirectional(c) in bidi
    }
    return found - {"\n", "\t"}


@pytest.fixture
def paths(tmp_path, monkeypatch):
    """Files with the codes in their names too. The last is a saved run."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "plain.hlo").write_text(entry("x = f32[2] parameter(0)"))
    found = {kind: f"{kind}{CODES}" for kind in (*FILES, "run")}
    for kind, text in FILES.items():
        (tmp_path / found[kind]).write_bytes(text.encode())
    saved = hl.run(MODULE, on="reference").save("saved")
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(found["run"], "w") as new:
        manifest = json.loads(old.read("run.json"))
        manifest |= {"backend": CODES, "notes": [CODES], "details": {CODES: CODES}}
        for name in old.namelist():
            new.writestr(name, json.dumps(manifest) if name == "run.json" else old.read(name))
    return found


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command(command, paths, tmp_path, capsys):
    for path in [CODES] if command == "notebooks" else [*paths.values(), "."]:
        for further in FURTHER_WORDS.get(command, [[]]):
            try:
                main([command, path, *further])
            except SystemExit as usage:
                assert usage.code == 2  # noqa: PT017
            printed = "".join(capsys.readouterr())
            if (written := tmp_path / "out").exists():
                printed += written.read_bytes().decode()
                written.unlink()
            assert printed
            assert "Traceback" not in printed
            assert not controls_in(printed), (path, further)


def shown_forms(result, depth=2):
    """What printing it gives, and likewise its tables, its public attributes and its items."""
    if isinstance(result, str | bytes) or callable(result):
        return
    yield from (repr(result), str(result))
    parts = list(result)[:5] if isinstance(result, list | tuple) else []
    if type(result).__module__.startswith("hlo_lab"):
        for name in dir(result):
            try:
                if name in ("to_frame", "to_text"):
                    yield str(getattr(result, name)())
                elif not name.startswith(("_", "widget")):
                    parts.append(getattr(result, name, None))
            except hl.HloLabError as error:
                yield str(error)
        parts += list(result)[:5] if hasattr(result, "__len__") else []
    for part in parts if depth else ():
        yield from shown_forms(part, depth - 1)


VERBS = {
    **{name: getattr(hl, name) for name in ("load", "scan", "check", "upgrade", "cost", "trace")},
    **{name: getattr(hl, name) for name in ("run", "compare", "memory", "metrics", "graph")},
    **{name: getattr(hl, name) for name in ("explore", "load_run", "load_profile", "playground")},
    "diff": lambda path: hl.diff("plain.hlo", path),
    "explain": lambda path: hl.explain(path, "l"),
    "stepper": lambda path: hl.trace(path).stepper(),
    "reduce": lambda path: hl.reduce(path, lambda module: "metadata" in module.to_text()),
    "by": lambda path: hl.cost(path).by("scope"),
}


@pytest.mark.parametrize("verb", VERBS)
def test_every_result_and_error(verb, paths):
    for path in paths.values():
        try:
            result = VERBS[verb](path)
        except hl.HloLabError as error:
            result = error
        for text in shown_forms(result):
            assert not controls_in(text), (path, text)


@pytest.mark.parametrize(
    "attribute",
    [
        METADATA,
        f'backend_config="\\\\{CODES}7\\""',
        f'backend_config={{"name": "\\"{CODES}", "more": {{"n": 1}}}}',
        f'backend_config={{name = "{CODES}"}}',
        f'frontend_attributes={{a="{CODES}",b={{"name":"{CODES}"}}}}',
    ],
)
def test_printed_hlo_means_the_same_to_xla(attribute):
    text = entry(f'ROOT y = f32[] custom-call(), custom_call_target="t{CODES}", {attribute}')
    text = text.replace("\r", "")  # Loading takes it for the end of a line.
    module = hl.load(text)
    assert not controls_in(module.to_text())
    assert xla_text(module.to_text()) == xla_text(text)
    assert hl.load(module.to_text()) == module
    assert module["y"].ir.custom_call_target == f"t{CODES}".replace("\r", "")


def test_the_table_of_files_is_escaped():
    tables = f'FileNames\n1 "{CODES}.py"\n\nFunctionNames\n1 "f{CODES}"\n\nFileLocations\n1 {{file_name_id=1 function_name_id=1 line=3}}\n\nStackFrames\n1 {{file_location_id=1 parent_frame_id=1}}\n\n'
    tables = tables.replace("\r", "")
    module = hl.load(entry("x = f32[] parameter(0), metadata={stack_frame_id=1}", before=tables))
    again = hl.load(module.to_text())
    assert not controls_in(module.to_text())
    assert (again, again["x"].source.file) == (module, f"{CODES}.py".replace("\r", ""))
