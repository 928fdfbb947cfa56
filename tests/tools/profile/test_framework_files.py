"""Profiles that TensorFlow and torch_xla wrote."""

import json

import hlo_lab as hl
from hlo_lab.cli import main
from support import shared


def test_keras_ops_have_their_scope_and_never_tensorflows_line(tmp_path):
    profile = hl.load_profile(shared("frameworks/tf/keras.xplane.pb"))
    slowest = "gradient_tape/sequential/dense_1/MatMul/MatMul_1"
    assert profile.ops["source"].isna().all()
    assert profile.by("source").index[0] == slowest
    assert slowest in str(profile)
    assert slowest in profile.top_ops().data[0].text[0]
    assert "ops.py" not in str(profile) + profile.top_ops().to_json()


def test_tensorflow_without_xla_has_its_own_ops(capsys):
    path = shared("frameworks/tf/nojit.xplane.pb")
    profile = hl.load_profile(path)
    assert profile.by("kernel")["count"].to_dict() == {"MatMul": 3, "Tanh": 3}
    assert profile.ops.set_index("opcode")["count"].to_dict() == {"MatMul": 3, "Tanh": 3}
    assert profile.by("source")["count"].sum() == 6
    assert "2 ops that TensorFlow ran without XLA" in str(profile)
    assert "No XLA program ran" in profile.notes[0]
    assert main(["profile", str(path), "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)["tensorflow_ops"]
    assert [(row["kernel"], row["count"]) for row in rows] == [("MatMul", 3), ("Tanh", 3)]


def test_executions_are_told_where_ops_have_no_events():
    profile = hl.load_profile(shared("frameworks/torch/cpu.xplane.pb"))
    assert "3 executions of one graph, SyncTensorsGraph.13, and 0 compiles" in str(profile)
    assert "hl.profile(model, args=...)" in profile.notes[0]
