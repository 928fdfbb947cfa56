"""The public forms of a run and of the list of backends."""

import json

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
