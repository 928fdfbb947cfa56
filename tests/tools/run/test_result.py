"""The public forms of a run and of the list of backends."""

import json
import re

import hlo_lab as hl
from hlo_lab.report.text import to_json
from support import entry

LOG = entry("x = f32[2] parameter(0)", "y = f32[2] log(x)")


def test_a_run_and_its_saved_copy_have_a_public_module(tmp_path):
    module = hl.load(LOG)
    run = hl.run(module, [[1, 1]], on="reference")
    for found in (run, hl.load_run(run.save(tmp_path / "log.hlorun"))):
        assert isinstance(found.module, hl.Module)
        assert found.module.to_text() == module.to_text()
        assert found.to_frame()["shape"].tolist() == ["f32[2]"]


def test_json_spells_out_what_is_not_a_number():
    fields = to_json(hl.run(LOG, [[0, -1]], on="reference")._blocks())
    assert json.loads(json.dumps(fields, allow_nan=False))["outputs"] == [["-inf", "nan"]]


def test_the_backends_as_text_and_as_a_table():
    present = hl.backends()
    assert repr(present).endswith("\nreference: the NumPy interpreter")
    assert present.to_frame()["backend"].tolist() == list(present)


def cells_of(result):
    page = result._repr_mimebundle_()["text/html"]
    return [re.sub("<.*?>", "", cell) for cell in re.findall(r"<t[hd] .*?</t[hd]>", page)]


def test_a_notebook_shows_outputs_and_backends_as_tables():
    run = hl.run(LOG, [[1, 1]], on="reference")
    assert cells_of(run) == ["output", "shape", "value", "output 0", "f32[2]", "[0. 0.]"]
    assert cells_of(hl.backends())[-2:] == ["reference", "the NumPy interpreter"]


def test_a_notebook_says_how_many_outputs_it_leaves_out():
    wide = f"t = ({', '.join(['s32[]'] * 23)}) tuple({', '.join(['c'] * 23)})"
    run = hl.run(entry("c = s32[] constant(7)", wide), on="reference")
    assert cells_of(run).count("7") == 20
    assert run._repr_mimebundle_()["text/html"].count("and 3 more in .outputs") == 1


def test_a_trace_has_a_public_module():
    assert hl.trace(LOG).module.to_text() == hl.load(LOG).to_text()
