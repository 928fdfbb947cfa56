"""What torch_xla writes. None of it needs torch."""

import json
import shutil
import zipfile

import numpy as np
import pytest

import hlo_lab as hl
from support import shared, shared_files


def torch_file(name):
    return shared(f"frameworks/torch/{name}")


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(torch_file("export"), tmp_path / "export", copy_function=shutil.copyfile)


def lines_of(module, opcode):
    return {str(x.source) for x in module.instructions if x.opcode == opcode}


def test_a_log_of_stablehlo_with_debug_locations():
    log = torch_file("save_stablehlo_debug.txt")
    assert len(hl.scan(log).modules) == 3
    for index, rows in enumerate([2, 3, 3]):
        module = hl.load(log, index=index)
        assert not module.findings
        assert module.ir.input_paths == (None, None)
        assert lines_of(module, "dot") == {"/home/user/pr/fmt.py:6"}
        w, x = np.eye(4, dtype="f4"), np.ones((rows, 4), "f4")
        (total,) = hl.run(module, [w, x], on="reference").outputs
        np.testing.assert_allclose(total, np.tanh(x @ w).sum(), rtol=1e-6)


PRETTY = """#loc1 = <cell 3 (a)>:7:0
#loc2 = /lib/python3.12/site-packages/torch/nn/functional.py:9:0
#loc3 = "f"(#loc1)
#loc4 = "relu"(#loc2)
#loc5 = #loc4
 at #loc3
module @IrToHlo.4 {
  func.func @main(%arg0: tensor<2xf32> {mhlo.sharding = "{replicated}"} "xla__device_data"(#loc5)) -> tensor<2xf32> {
    %0 = "stablehlo.sort"(%arg0) <{dimension = 0 : i64}> ({
    ^bb0(%arg1: tensor<f32> "aten__topk"(#loc5), %arg2: tensor<f32> [unknown]):
      %2 = stablehlo.compare  GT, %arg1, %arg2 : (tensor<f32>, tensor<f32>) -> tensor<i1> "compare.7"
      stablehlo.return %2 : tensor<i1> [unknown]
    }) : (tensor<2xf32>) -> tensor<2xf32> "aten__topk"(#loc5)
    %1 = stablehlo.negate %0 : tensor<2xf32> "aten__neg"(#loc7)
    %3 = stablehlo.add %1, %1 : tensor<2xf32> [#loc3, #loc4]
    return %3 : tensor<2xf32> [unknown]
  } [unknown]
} [unknown]
#loc = [unknown]
#loc6 = C:\\my files\\m.py:8:0
#loc7 = "g"(#loc6)
#loc8 = "aten__neg"(#loc7)
"""


@pytest.mark.parametrize("prefix", ["", "[rank0]: "])
def test_each_form_of_pretty_location(prefix):
    module = hl.load("".join(prefix + line for line in PRETTY.splitlines(keepends=True)))
    assert lines_of(module, "sort") == {"<cell 3 (a)>:7"}
    assert lines_of(module, "negate") == {"C:\\my files\\m.py:8"}
    assert hl.run(module, [[1, 2]], on="reference").outputs[0].tolist() == [-4, -2]


def test_stablehlo_with_no_locations():
    w, x = np.eye(4, dtype="f4"), np.ones((3, 4), "f4")
    (y,) = hl.run(torch_file("stablehlo_nodebug.mlir"), [w, x], on="reference").outputs
    np.testing.assert_allclose(y, np.tanh(x), rtol=1e-6)


def test_the_lazy_tensor_ir_is_explained():
    with pytest.raises(hl.HloLabError, match="XLA_SAVE_TENSORS_FMT=hlo"):
        hl.load(torch_file("save_text.txt"))


@pytest.mark.parametrize("without", [None, "forward.bytecode"])
def test_a_saved_program_runs_with_its_weights(folder, without):
    if without:
        (folder / "functions").chmod(0o700)
        (folder / "functions" / without).unlink()
    known, module = np.load(torch_file("export_io.npz")), hl.load(folder)
    assert len(hl.scan(folder).modules) == 1
    assert module.ir.input_paths[2:] == ("model[0].bias", "model[0].weight", "args[0]")
    assert lines_of(module, "dot") == {"/home/user/pr/misc.py:61"}
    for source, on in ((folder, "cpu"), (module, "reference")):
        result = hl.run(source, args=(known["x"],), on=on).result
        np.testing.assert_allclose(result, known["y"], atol=1e-6)
    with pytest.raises(hl.HloLabError, match=r"args\[0\] is f32\[4,8\], but"):
        hl.run(module, args=(known["y"],))
    with pytest.raises(hl.HloLabError, match=r"takes args\[0\]"):
        hl.run(module, args=(known["x"], 1))


def test_only_the_arguments_of_a_saved_program_are_generated(folder):
    run = hl.run(folder, on="reference")
    np.testing.assert_array_equal(run.inputs[0], np.load(folder / "data/2.bias"))
    assert run.inputs[4].std() > 0


def test_a_saved_program_reads_only_plain_arrays_of_its_own_folder(folder):
    meta = folder / "functions/forward.meta"
    text = meta.read_text()
    shutil.copyfile(folder / "data/2.bias", folder.parent / "outside")
    meta.write_text(text.replace('"2.bias"', '"../../outside"'))
    assert "lacks data/../../outside" in hl.load(folder).findings[0].message
    with pytest.raises(hl.HloLabError, match="was saved without"):
        hl.run(folder, args=(np.ones((4, 8), "f4"),))
    meta.write_text(json.dumps({**json.loads(text), "input_locations": []}))
    with pytest.raises(hl.HloLabError, match="does not describe the program"):
        hl.load(folder)
    meta.write_text(text)
    with (folder / "data/2.bias").open("wb") as file:
        np.save(file, np.array([{}]), allow_pickle=True)
    with pytest.raises(hl.HloLabError, match=r"2\.bias is not a plain NumPy array"):
        hl.load(folder)


def test_a_pt2_file_is_not_unpickled(tmp_path):
    with zipfile.ZipFile(tmp_path / "m.pt2", "w") as archive:
        archive.writestr("m/data/weights/weight_0", bytes(64))
    with pytest.raises(hl.HloLabError, match=r"hl\.load\(torch\.export\.load"):
        hl.load(tmp_path / "m.pt2")


@pytest.mark.parametrize("on", ["reference", pytest.param("cpu", marks=pytest.mark.acceptance)])
@pytest.mark.parametrize("path", shared_files("frameworks/torch/cases/*.hlo"))
def test_a_case_gives_torchs_own_outputs(path, on):
    known = np.load(path.with_suffix(".npz"))
    inputs, outputs = (
        [known[f"{side}{n}"] for n in range(sum(name.startswith(side) for name in known))]
        for side in ("in", "out")
    )
    if path.stem == "arange":
        with pytest.raises(hl.HloLabError, match="elided"):
            hl.run(path, inputs, on=on)
        return
    tolerance = 1e-2 if path.stem == "bf16" else 1e-5
    for actual, expected in zip(hl.run(path, inputs, on=on).outputs, outputs, strict=True):
        np.testing.assert_allclose(
            actual.astype("f8"), expected.astype("f8"), tolerance, tolerance, strict=True
        )
