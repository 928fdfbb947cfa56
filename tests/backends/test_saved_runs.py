import json
import random
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import hlo_lab as hl
from hlo_lab.ir.shapes import ELEMENT_TYPES
from hlo_lab.values.dtypes import dtype_of
from support import EXAMPLE_INPUTS, EXAMPLE_LOG, NEGATE, SUM, entry
from support.disagreements import ELIDED, FAST_MAX, LARGER, WITH_NANS

VERSION_1 = Path(__file__).with_name("version_1.hlorun")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.hlorun"


def edited(path, change=None, **members):
    with zipfile.ZipFile(VERSION_1) as old, zipfile.ZipFile(path, "w") as new:
        manifest = json.loads(old.read("run.json"))
        if change:
            change(manifest)
        content = {name: old.read(name) for name in old.namelist()} | {
            "run.json": json.dumps(manifest)
        }
        for name, data in (content | members).items():
            if data is not None:
                new.writestr(name, data)
    return path


def test_the_sample_of_version_1_still_loads_and_compares():
    run = hl.load_run(VERSION_1)
    assert run.outputs[0].tolist() == [1, 4, 3]
    np.testing.assert_allclose(run.outputs[1], [0.45, 0.3, 0.25], rtol=1e-6)
    assert (run.details["platform"], run.details["jaxlib"]) == ("cpu", "0.10.2")
    np.testing.assert_array_equal(run.values["divide.32"], run.outputs[1])
    assert hl.compare(VERSION_1).equal
    assert hl.compare(EXAMPLE_LOG, EXAMPLE_INPUTS, on=["reference", str(VERSION_1)]).equal


@pytest.mark.parametrize("kind", ELEMENT_TYPES)
def test_every_element_type_keeps_its_bits(kind, path):
    name = ELEMENT_TYPES[kind].numpy_name
    if not (hasattr(np, name) or hasattr(ml_dtypes, name)):
        pytest.skip(f"this ml_dtypes has no {name}")
    dtype = dtype_of(kind)
    top = 2 if kind == "pred" else 2 ** min(8, ELEMENT_TYPES[kind].bits)
    data = (
        np.random.default_rng(0).integers(0, top, (2, 3 * dtype.itemsize), np.uint8).view(dtype).T
    )
    run = hl.load_run(
        hl.run(entry(f"ROOT x = {kind}[3,2] parameter(0)"), [data], on="reference").save(path)
    )
    for array in (run.inputs[0], run.outputs[0]):
        assert (array.dtype, array.shape, array.tobytes()) == (dtype, (3, 2), data.tobytes())
    assert hl.compare(run, on=["reference"]).equal


def test_tuples_tokens_scalars_and_dynamic_sizes(path):
    text = entry("ROOT t = ((f32[<=5], token[]), s32[], (), f32[0,2]) parameter(0)")
    given = ((np.float32([1, 2]), None), np.int32(7), (), np.zeros((0, 2), np.float32))
    before = hl.run(text, [given], on="reference")
    run = hl.load_run(before.save(path))
    np.testing.assert_equal(run.inputs, [given])
    assert repr(run) == repr(before)
    assert run.module == hl.load(text)
    assert hl.compare(text, [given], on=["reference", path]).equal


def test_several_devices(path):
    text = entry(
        "x = f32[] parameter(0)",
        "s = f32[] all-reduce(x), to_apply=sum",
        "ROOT y = f32[] add(s, x)",
        before=SUM,
        header=", replica_count=2",
    )
    inputs = [hl.PerDevice([1, 10])]
    run = hl.load_run(hl.run(text, inputs).save(path, values=True))
    assert run.per_device == [[12], [21]]
    assert run.values == {"s": 11, "y": 12}
    assert hl.compare(text, inputs, on=["reference", run]).equal


def test_invented_constants_travel_with_the_run(path):
    hl.run(ELIDED, constants="random", seed=5).save(path, values=["p"])
    run = hl.load_run(path)
    assert list(run.values) == ["p"]
    np.testing.assert_array_equal(run.values["p"], run.inputs[0] + run.constants["w"])
    assert hl.compare(path).equal
    assert hl.compare(ELIDED, on=["cpu", path], constants="random").equal
    with pytest.raises(hl.HloLabError, match="other values for the elided constants"):
        hl.compare(path, constants={"w": np.zeros(64, np.float32)})


def test_a_difference_survives_the_file_with_its_settings(path):
    hl.run(LARGER, WITH_NANS, on=FAST_MAX).save(path)
    assert not hl.compare(path).equal
    assert hl.compare(path, on=[FAST_MAX]).equal
    assert hl.load_run(path).details["options"] == "xla_cpu_enable_fast_min_max=True"


def test_another_module_or_other_inputs_are_refused(path):
    hl.run(NEGATE, [[1, 2]], on="reference").save(path)
    with pytest.raises(hl.HloLabError, match="another module"):
        hl.compare(NEGATE.replace("negate", "abs"), on=["reference", path])
    with pytest.raises(hl.HloLabError, match="other inputs"):
        hl.compare(NEGATE, [[1, 3]], on=["reference", path])
    with pytest.raises(hl.HloLabError, match="other inputs"):
        hl.compare(path, on=[hl.run(NEGATE, [[1, 3]], on="reference")])
    traced_elsewhere = NEGATE.replace("negate(x)", 'negate(x), metadata={source_file="a.py"}')
    assert hl.compare(traced_elsewhere, on=["reference", path]).equal


def test_only_arrays_of_the_entry_are_saved_as_values(path):
    text = entry("x = f32[] parameter(0)", "ROOT y = f32[] call(x, x), to_apply=sum", before=SUM)
    with pytest.raises(hl.HloLabError, match=r"c is f32\[\] in sum"):
        hl.run(text, on="reference").save(path, values=["c"])
    assert not path.exists()


@pytest.mark.parametrize("fault", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(fault, path, monkeypatch):
    def fail(_):
        raise fault

    path.write_bytes(b"old")
    run = hl.run(NEGATE, on="reference")
    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises((hl.HloLabError, KeyboardInterrupt)):
        run.save(path)
    assert [(file, file.read_bytes()) for file in path.parent.iterdir()] == [(path, b"old")]


@pytest.mark.parametrize(
    ("change", "members", "message"),
    [
        (lambda m: m.update(version=2), {}, "format version 2.* Upgrade hlo-lab"),
        (lambda m: m.update(version="1"), {}, "damaged: 'version' in run.json is '1'"),
        (lambda m: m.pop("outputs"), {}, "lacks 'outputs'"),
        (lambda m: m["outputs"][0].pop(), {}, "not as many as their shapes"),
        (lambda m: m["outputs"][0].reverse(), {}, "output 0 is s32"),
        (
            lambda m: m["inputs"][0].update(sizes=[2**40, 2**40]),
            {},
            "has 24 bytes, which is no f32",
        ),
        (lambda m: m["inputs"][0].update(type="object"), {}, "unknown element type 'object'"),
        (lambda m: m["inputs"][0].update(data="../x"), {}, r"\.\./x is missing"),
        (None, {"run.json": None}, "a ZIP file, but not a saved run"),
        (None, {"run.json": "[" * 100_000}, "damaged"),
        (None, {"run.json": "{,}"}, "run.json is not JSON"),
        (None, {"module.hlo": "nothing"}, "holds no module"),
    ],
)
def test_a_wrong_file_says_what_is_wrong(change, members, message, path):
    with pytest.raises(hl.HloLabError, match=message):
        hl.load_run(edited(path, change, **members))


def test_what_is_no_saved_run(path):
    for source, message in (
        (path, "no such file"),
        (EXAMPLE_LOG, "expected the ZIP"),
        (path.parent, "expected the ZIP"),
        (b"PK", "got bytes"),
    ):
        with pytest.raises(hl.HloLabError, match=message):
            hl.load_run(source)


def test_a_damaged_file_is_refused_or_reads_the_same(path):
    data, choose = VERSION_1.read_bytes(), random.Random(0)

    def content(run):
        arrays = (*run.inputs, *run.outputs, *run.values.values())
        return run.module, run.details, [array.tobytes() for array in arrays]

    wanted, refused = content(hl.load_run(VERSION_1)), 0
    for _ in range(400):
        at = choose.randrange(len(data))
        flipped = data[:at] + bytes([data[at] ^ 1 << choose.randrange(8)]) + data[at + 1 :]
        path.write_bytes(choose.choice([flipped, flipped, data[:at]]))
        try:
            assert content(hl.load_run(path)) == wanted
        except hl.HloLabError:
            refused += 1
    assert refused > 200


def test_load_points_to_load_run(tmp_path):
    with pytest.raises(hl.HloLabError, match=r"hl\.load_run"):
        hl.load(hl.run(NEGATE, on="reference").save(tmp_path / "r.hlorun"))
