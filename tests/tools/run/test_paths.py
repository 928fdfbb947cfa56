"""Results and messages in the program's own names."""

import json
import zipfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import io_callback

import hlo_lab as hl
from support import NEGATE, entry
from support.disagreements import FAST_MAX

PARAMS = {"key": {"bias": np.float32([1, 2])}, "scale": np.float32(3)}
X = np.float32([4, np.nan])
PATHS = ["[0]['key']['bias']", "[0]['scale']", "[1]"]


def step(params, x, *, factor=1.0):
    larger = jnp.maximum(params["key"]["bias"], x)
    return {"key": {"bias": larger}, "scale": params["scale"] * factor}, params["scale"] + 1


def test_a_run_has_the_structure_and_the_paths_of_its_function():
    run = hl.run(step, args=(PARAMS, X), kwargs={"factor": 2.0})
    jax.tree.map(np.testing.assert_array_equal, run.result, step(PARAMS, X, factor=2.0))
    assert run.to_frame()["path"].tolist() == PATHS
    assert "result[0]['scale']: f32[] = 6." in str(run)


def test_the_result_of_a_module_has_its_tuples():
    text = entry(
        "c = s32[] constant(7)", "t = (s32[]) tuple(c)", "u = ((s32[]), s32[]) tuple(t, c)"
    )
    run = hl.run(text, on="reference")
    assert run.result == ((7,), 7)
    assert run.to_frame()["path"].isna().all()


def test_of_many_outputs_the_loss_is_listed():
    weights = {f"layer{n}": np.float32(n) for n in range(30)}
    run = hl.run(lambda w: (w, w["layer7"] * 6), args=(weights,), on="reference")
    assert "result[1]: f32[] = 42." in str(run)
    assert "and 11 more" in str(run)


def test_a_saved_run_keeps_the_paths(tmp_path):
    path = hl.run(step, args=(PARAMS, X), on="reference").save(tmp_path / "step.hlorun")
    sample = Path(__file__).parents[2] / "backends/version_1_with_paths.hlorun"
    for saved in map(hl.load_run, (path, sample)):
        assert saved.to_frame()["path"].tolist() == PATHS
        jax.tree.map(np.testing.assert_array_equal, saved.result, step(PARAMS, X))
        assert "params['key']['bias']" in saved.module.to_frame()["path"].tolist()
    assert hl.compare(path).to_frame()["path"].tolist() == PATHS
    with zipfile.ZipFile(path) as archive:
        assert not any(b"jnp.maximum" in archive.read(name) for name in archive.namelist())


def test_paths_that_do_not_fit_are_damage(tmp_path):
    path = hl.run(step, args=(PARAMS, X), on="reference").save(tmp_path / "step.hlorun")
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(tmp_path / "bad.hlorun", "w") as new:
        manifest = json.loads(old.read("run.json"))
        manifest["paths"]["outputs"].pop()
        for name in old.namelist():
            new.writestr(name, json.dumps(manifest) if name == "run.json" else old.read(name))
    with pytest.raises(hl.HloLabError, match="damaged: its paths are not as many"):
        hl.load_run(tmp_path / "bad.hlorun")


def test_a_cut_does_not_take_the_names_of_the_whole():
    module = hl.load(step, args=(PARAMS, X))
    name = next(x.name for x in module.instructions if x.opcode == "maximum")
    run = hl.run(hl.extract(module, name), on="reference")
    np.testing.assert_array_equal(run.result, [4, np.nan])
    assert run.to_frame()["path"].isna().all()


def test_a_comparison_and_its_location_speak_of_the_program():
    comparison = hl.compare(step, args=(PARAMS, X), on=["reference", FAST_MAX])
    table = comparison.to_frame()
    assert table["path"][~table["equal"]].tolist() == [PATHS[0]]
    assert f"result{PATHS[0]} f32[2]: mismatch: 1 of 2 differ" in str(comparison)
    assert "bias" in comparison.heat_maps(PATHS[0]).layout.title.text
    with pytest.raises(hl.HloLabError, match=r"no output .*result\[0\]\['scale'\]"):
        comparison.heat_maps("result[0]['scael']")
    heading, _, creator, code, *_ = str(hl.locate(comparison)).splitlines()
    assert heading.endswith(f"test_paths.py:{step.__code__.co_firstlineno + 1}")
    assert "(line " not in creator
    assert code.strip() == 'larger = jnp.maximum(params["key"]["bias"], x)'


def test_searches_repeat_no_effect(capsys, tmp_path):
    calls = []

    def fetch():
        calls.append(1)
        return X

    def noisy(bias):
        jax.debug.print("bias is {}", bias)
        return jnp.maximum(bias, io_callback(fetch, jax.ShapeDtypeStruct((2,), np.float32)))

    comparison = hl.compare(noisy, args=(PARAMS["key"]["bias"],), on=["reference", FAST_MAX])
    assert comparison.module[hl.locate(comparison).instruction].opcode == "maximum"
    hl.bisect(comparison)
    assert (hl.reduce(comparison).save(tmp_path / "report") / "repro.py").exists()
    assert (len(calls), capsys.readouterr().out) == (1, "")


def test_a_reproducer_cannot_hold_a_function(tmp_path):
    def sine(x):
        return jax.pure_callback(np.sin, jax.ShapeDtypeStruct(x.shape, x.dtype), x)

    def calls_back(module):
        return "python_cpu_callback" in module.to_text()

    with pytest.raises(hl.HloLabError, match="needs the Python callback"):
        hl.reduce(sine, calls_back, args=(X,)).save(tmp_path / "report")
    saved = hl.load_run(hl.run(sine, args=(X,)).save(tmp_path / "sine.hlorun"))
    assert "does not hold the Python function" in saved.notes[-1]


@pytest.mark.parametrize(
    ("source", "keywords", "message"),
    [
        (step, {"inputs": [PARAMS, X], "args": (PARAMS, X)}, "args= or inputs, not both"),
        (step, {"args": X}, r"write args=\(x,\)"),
        (step, {"args": (PARAMS, X), "kwargs": [1]}, "kwargs= takes a dict"),
        (NEGATE, {"args": (X,)}, r"hl.run\(m, inputs\)"),
    ],
)
def test_arguments_in_the_wrong_form(source, keywords, message):
    with pytest.raises(hl.HloLabError, match=message):
        hl.run(source, **keywords)


def test_a_playground_of_text_does_not_ignore_arguments():
    with pytest.raises(hl.HloLabError, match="For HLO text, give inputs"):
        hl.playground(NEGATE, args=(X,))
