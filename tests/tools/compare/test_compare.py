import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import hlo_lab as hl
from support import (
    CHECKOUT,
    ENDLESS,
    EXAMPLE_INPUTS,
    EXAMPLE_LOG,
    NEGATE,
    SUM,
    entry,
    python,
    shared,
)
from support.disagreements import ELIDED, FAST_MAX, LARGER, UNKNOWN_CALL, WITH_NANS, between, giving
from support.planting import needs_xla_with

NO_FUSION, NO_ALGSIMP = hl.Xla(disable_passes=["fusion"]), hl.Xla(disable_passes=["algsimp"])


def outputs(comparison):
    return [side.run.outputs[0].tolist() for side in comparison.sides]


def jax_of(comparison):
    return [side.run.details["jax"] for side in comparison.sides]


def test_the_reference_and_the_cpu_agree_on_the_example():
    found = hl.compare(EXAMPLE_LOG, EXAMPLE_INPUTS)
    assert found.equal
    assert "cpu agrees with reference" in repr(found)
    assert list(found.to_frame()["shape"]) == ["s32[3 of ≤6]", "f32[3 of ≤6]"]


def test_an_option_of_xla_makes_a_nan_mismatch():
    found = hl.compare(LARGER, WITH_NANS, on=["reference", "cpu", FAST_MAX])
    frame = found.to_frame()
    assert not found.equal
    assert list(frame["equal"]) == [True, False]
    assert list(frame["nan_mismatches"]) == [0, 1]
    assert found.rounding.verdict == "no"


def test_generated_inputs_and_invented_constants_are_those_of_run():
    found = hl.compare(ELIDED, seed=3, constants="random", rtol=0, atol=0)
    assert found.equal
    assert outputs(found)[0] == hl.run(ELIDED, seed=3, constants="random").outputs[0].tolist()
    assert "Invented the elided w" in repr(found)


def test_invented_indices_cover_their_table():
    text = entry(
        "table = f32[1000] iota(), iota_dimension=0",
        "at = s32[64,1] constant({...})",
        "ROOT y = f32[64] gather(table, at), offset_dims={}, collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1, slice_sizes={1}",
    )
    found = hl.compare(text, constants="random")
    assert found.equal
    assert max(outputs(found)[0]) > 100


def test_a_function_is_compared_at_its_arguments():
    found = hl.compare(lambda x: x * 2, [np.float32([1, 2])])
    assert outputs(found) == [[2, 4], [2, 4]]


def test_a_backend_that_fails_is_a_row_and_never_equal():
    hl.register_custom_call("nobodys", lambda x: x)
    try:
        found = hl.compare(UNKNOWN_CALL, on=["cpu", "reference", "reference"])
    finally:
        hl.register_custom_call("nobodys", None)
    frame = found.to_frame()
    assert not found.equal
    assert frame[["backend", "baseline", "status"]].values.tolist() == [
        ["cpu", "reference", "failed"],
        ["reference #2", "reference", "equal"],
    ]
    assert "nobodys" in frame["reason"][0]
    assert "failed" in found.table().data[0].cells.values[1][0]


def test_backends_that_all_hang_are_not_equal():
    found = hl.compare(ENDLESS, timeout=0.5)
    assert not found.equal
    assert list(found.to_frame()["status"]) == ["failed", "failed"]
    assert found.rounding.verdict == "unknown"


def test_time_that_runs_out_before_the_first_instruction_is_a_failure_too():
    assert "timeout" in repr(hl.compare(NEGATE, on=["reference", "reference"], timeout=1e-9))


def test_real_sizes_must_match():
    run = hl.run(entry("ROOT x = f32[<=4] parameter(0)"), [[1, 2, 0]], on="reference")
    found = hl.compare(run.module, on=["reference", giving(run, np.float32([1, 2]))])
    assert not found.equal
    assert "f32[2] against f32[3]" in repr(found)
    with pytest.raises(hl.HloLabError, match="nothing to draw"):
        found.heat_maps()


def test_padding_is_not_compared():
    text = entry("x = f32[<=4] parameter(0)", "ROOT y = f32[<=4] exponential(x)")
    assert hl.compare(text, [[1, 2]], on=[hl.Reference(padding=float("nan")), "cpu"]).equal


def test_every_device_is_compared():
    text = entry(
        "x = f32[2] parameter(0)",
        "s = f32[2] all-reduce(x), to_apply=sum",
        "ROOT y = f32[2] add(s, x)",
        before=SUM,
        header=", replica_count=2",
    )
    inputs = [hl.PerDevice([[1, 2], [10, 20]])]
    assert hl.compare(text, inputs).equal
    run = hl.run(text, inputs, on="reference")
    run.per_device[1][0][1] += 1
    found = hl.compare(text, on=["reference", run])
    assert found.to_frame()[["device", "equal"]].values.tolist() == [[0, True], [1, False]]
    assert found.rounding.verdict == "no"
    assert "device 1" in found.heat_maps().layout.title.text


def test_tolerances_can_be_set():
    a, b = np.float32([100]), np.float32([101])
    assert [between(a, b, **x).equal for x in ({}, {"rtol": 0.02}, {"atol": 1})] == [
        False,
        True,
        True,
    ]


def test_small_values_are_no_nearer_for_being_small():
    a, b = np.float32([1e-6]), np.float32([3e-6])
    assert between(a, b).verdict == "mismatch"
    assert between(a, b, atol=1e-4).verdict == "equal"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"on": "cpu"}, "two or more backends"),
        ({"on": ["cpu"]}, "two or more backends"),
        ({"on": ["cpu", "cpuu"]}, "A backend is .* not 'cpuu'"),
        ({"on": ["cpu", 3]}, "A backend is"),
        ({"on": ["cpu", "absent.hlorun"]}, "there is no such file"),
        ({"inputs": [[1, 2, 3]]}, r"Parameter 0 \(x\) is f32\[2\]"),
        ({"timeout": 0}, "timeout= takes"),
    ],
)
def test_a_wrong_call_is_an_error_and_no_row(options, message):
    with pytest.raises(hl.HloLabError, match=message):
        hl.compare(NEGATE, **options)


def test_comparing_and_saving_need_no_notebook_packages(tmp_path):
    code = f"""
import sys
sys.modules.update(dict.fromkeys("plotly IPython ipywidgets anywidget tqdm dask distributed graphviz pygraphviz".split()))
import hlo_lab as hl
from hlo_lab.cli import main
hl.run({NEGATE!r}, on="reference").save("r.hlorun")
sys.exit(main(["compare", "r.hlorun", "--on", "reference", "-o", "c.html"]))"""
    assert "identical" in python(
        code, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(CHECKOUT)}
    )
    assert "<div" in (page := (tmp_path / "c.html").read_text())
    assert re.search(r">output 0 f32\[2\]</td><td[^>]*>identical<", page)


def test_without_plotly_a_page_lists_every_output(monkeypatch):
    monkeypatch.setitem(sys.modules, "plotly", None)
    root = f"ROOT t = ({', '.join(['f32[]'] * 30)}) tuple({', '.join(['x'] * 30)})"
    found = hl.compare(entry("x = f32[] parameter(0)", root), on=["reference", "reference"])
    assert found._repr_mimebundle_()["text/html"].count(">identical<") == 30
    assert repr(found).count("identical") == 6


def test_a_fused_multiply_and_add():
    needs_xla_with("fma")
    x = np.float32([0.1, 1.1, 3.3, 1000.1])
    found = hl.compare(shared("numerics/fused_multiply_add.hlo"), [x, x * x], on=[NO_FUSION, "cpu"])
    ((worst,),) = [[x for x in cell.error.worst if not x.agrees] for cell in found.cells]
    assert worst[:3] == ((3,), 0, pytest.approx(0.0237, abs=1e-4))
    assert (found.rounding.verdict, found.rounding.nearest) == ("yes", "cpu")


def test_rounding_by_adding():
    needs_xla_with("reassociation")
    x = np.float32([0.3, 1.5, 2.7, -4.2])
    found = hl.compare(shared("numerics/round_by_adding.hlo"), [x], on=[NO_ALGSIMP, "cpu"])
    assert outputs(found) == [[0, 2, 3, -4], x.tolist()]
    assert found.to_frame()["mismatches"][0] == 4


def test_the_pasted_mismatch():
    needs_xla_with("fma")
    inputs = [[1.000244140625, 2], [1.00048828125, 1], [2.98023224e-08, 0]]
    found = hl.compare(shared("pastes/backend_mismatch.md"), inputs)
    assert not found.equal
    assert "at [0]: 1.57079637 on cpu, -1.57079637 on reference" in repr(found)
    assert found.verdict == "rounding"
    assert "Rounding explains it. cpu is nearest to float64." in repr(found.rounding)


def test_the_log_of_an_exponential_differs_between_versions_of_jax():
    other = Path(os.environ.get("HLO_LAB_OTHER_PYTHON", CHECKOUT / ".venv-worker/bin/python"))
    if not other.exists() or subprocess.run([other, "-c", "import jaxlib"]).returncode:
        pytest.skip("no second jax: set HLO_LAB_OTHER_PYTHON, or make .venv-worker")
    on = ["cpu", hl.Xla(python=other)]
    found = hl.compare(shared("numerics/log_of_exp.hlo"), [[100, 1, 2, 3]], on=on)
    is_old = [version.startswith("0.10.") for version in jax_of(found)]
    if sum(is_old) != 1:
        pytest.skip(f"it takes jax 0.10 and a later one, but these are {jax_of(found)}")
    assert [x[0] for x in outputs(found)] == [100 if old else np.inf for old in is_old]
    assert found.to_frame()["inf_mismatches"][0] == 1


def test_random_numbers_are_not_expected_to_agree():
    ends = ("a = f32[] constant(0)", "b = f32[] constant(1)")
    text = entry(*ends, "r = f32[4] rng(a, b), distribution=rng_uniform")
    assert hl.compare(text).verdict == "unspecified"
