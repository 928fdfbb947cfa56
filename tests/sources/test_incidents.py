import json
import random
import re

import pytest

import hlo_lab as hl
import wrapping
from hlo_lab.sources.incidents.kinds import KINDS
from support import EXAMPLE_LOG, NEGATE, entry

DOT = "%dot.4 = s4[2,2]{1,0} dot(%a, %b)"
RAISED = "jax.errors.JaxRuntimeError: "
# Each in the form that XLA, TensorFlow or a driver prints, with the instruction that it names.
MESSAGES = [
    ("grappler-layout", None, "layout failed: INVALID_ARGUMENT: Size of values 0 does not match size of permutation 4 @ fanin shape inm/dropout/SelectV2-2-TransposeNHWCToNCHW-LayoutOptimizer"),
    ("grappler-layout", None, "layout failed: Invalid argument: The graph couldn't be sorted in topological order."),
    ("slow-compile", "dot.4", f"Constant folding an instruction is taking > 1s:\n\n  {DOT}"),
    ("slow-compile", None, "[Compiling module jit_f for GPU] Very slow compile? If you want to file a bug"),
    ("out-of-memory", None, RAISED + "RESOURCE_EXHAUSTED: Out of memory allocating 40000000000 bytes."),
    ("out-of-memory", None, "ValueError: RESOURCE_EXHAUSTED: Error allocating device buffer: Attempting to allocate 1.00G. That was not possible. There are 2.1M free."),
    ("out-of-memory", None, "OOM when allocating tensor with shape[64,512,512] and type float"),
    ("out-of-memory", None, "Allocator (GPU_0_bfc) ran out of memory trying to allocate 2.00GiB with freed_by_count=0."),
    ("compile-error", None, RAISED + "RESOURCE_EXHAUSTED: Shared memory size limit exceeded: requested 131072, available: 101376"),
    ("tpu-session", None, "RuntimeError: Aborted: Session 0a1b2c is not found."),
    ("tpu-session", None, 'RPC failed with status = "UNAVAILABLE: Socket closed"'),
    ("tpu-session", None, "RuntimeError: Unable to initialize backend 'tpu': ABORTED: The TPU is already in use by process with pid 7."),
    ("tpu-session", None, RAISED + "INTERNAL: Core halted unexpectedly: An unexpected peer shows up"),
    ("dynamic-shape", "reduce.5", "INVALID_ARGUMENT: Fail to proof the equality of two dimensions at compile time: %reduce.5 = s32[] reduce(%a, %b) vs %reduce.1 = s32[] reduce(%c, %b)"),
    ("dynamic-shape", "dot.4", f"INTERNAL: RET_CHECK failure (xla/service/dynamic_padder.cc:17) ok {DOT}"),
    ("dynamic-shape", None, 'Non-OK-status: status.status()\nStatus: UNIMPLEMENTED: CustomCall "f" is not supported to have a dynamic dimension'),
    ("unimplemented", "dot.4", f"While rewriting computation to not contain X64 element types, XLA encountered an HLO for which this rewriting is not implemented: {DOT}"),
    ("unimplemented", "dot.4", f"{RAISED}UNIMPLEMENTED: unsupported operand type S4 in op dot: {DOT}"),
    ("unimplemented", None, RAISED + "NOT_FOUND: No FFI handler registered for my_op on a platform Host"),
    ("cuda", None, "failed call to cuInit: CUDA_ERROR_NO_DEVICE: no CUDA-capable device is detected"),
    ("cuda", "loop_fusion.15", "INTERNAL: Failed to launch CUDA kernel: loop_fusion_15 with block dimensions: 160x1x1: CUDA_ERROR_ILLEGAL_ADDRESS: an illegal memory access\ncould not synchronize on CUDA context: CUDA_ERROR_ILLEGAL_ADDRESS: an illegal memory access"),
    ("cudnn", None, "Could not create cudnn handle: CUDNN_STATUS_INTERNAL_ERROR\n" + RAISED + "FAILED_PRECONDITION: DNN library initialization failed."),
    ("cudnn", "conv.1", "UNKNOWN: Failed to determine best cudnn convolution algorithm for:\n%conv.1 = (f32[1,8]{1,0}, u8[0]{0}) custom-call(%a, %b)"),
    ("cudnn", None, RAISED + "FAILED_PRECONDITION: DNN library initialization failed."),
    ("rocm", None, RAISED + "INTERNAL: Failed to launch HIP graph: HIP_ERROR_InvalidValue"),
    ("rocm", None, "Memory access fault by GPU node-2 (Agent handle: 0x55) on address 0x7f00. Reason: Unknown."),
    ("collective", None, "INTERNAL: NCCL operation ncclGroupEnd() failed: unhandled system error"),
    ("failed-check", None, "F0000 00:00:1750000000.1 4 shape_util.cc:9] Check failed: IsTuple(shape)"),
    ("verifier", "add.2", "INTERNAL: Seen floating point types of different precisions in %add.2 = f32[] add(%a, %b), but mixed precision is disallowed."),
    ("compile-error", None, RAISED + "INTERNAL: libdevice not found at ./libdevice.10.bc"),
    ("compile-error", None, "Input 1 to node `Reshape` with op Reshape must be a compile-time constant."),
    ("compile-error", None, RAISED + "INTERNAL: Mosaic failed to compile TPU kernel: Bad lhs type"),
    ("mismatch", None, "Mismatch count 3 (1.0000%) in shape f32[300] (300 elements)"),
    ("crash", None, "Fatal Python error: Segmentation fault"),
    ("error", None, "Status: INTERNAL: something new\nRuntimeError: INTERNAL: From /job:w/task:0:\n  (0) INTERNAL: something new"),
]  # fmt: skip


@pytest.mark.parametrize(("kind", "instruction", "message"), MESSAGES, ids=[m[0] for m in MESSAGES])
def test_each_kind_is_found_once(kind, instruction, message):
    log = f"step 1 of 9\n{message}\n"
    (incident,) = hl.scan(log).incidents
    assert (incident.kind, incident.instruction) == (kind, instruction)
    assert incident.line in (2, 3)
    workers = "".join(f"(W pid={n}) {line}\n" for line in log.splitlines() for n in range(4))
    (repeated,) = hl.scan(workers).incidents
    assert (repeated.message, repeated.count) == (incident.message, 4 * incident.count)


def test_every_entry_of_the_table_has_an_example():
    meanings = [hl.scan(message + "\n").incidents[0].message for _, _, message in MESSAGES]
    assert [k.meaning for k in KINDS if not any(m.startswith(k.meaning) for m in meanings)] == []


@pytest.mark.parametrize(
    "log",
    [
        "Unable to register cuDNN factory: Attempting to register factory for plugin cuDNN when one has already been registered",
        "INFO:jax:Unable to initialize backend 'tpu': INTERNAL: Failed to open libtpu.so",
        "Executor start aborting (this does not indicate an error and you can ignore this message): INVALID_ARGUMENT: You must feed a value",
        entry('x = f32[] parameter(0), metadata={op_name="Check failed: CUDA_ERROR_X"}'),
        "cublas returned CUBLAS_STATUS_SUCCESS",
    ],
)
def test_what_is_no_incident(log):
    assert hl.scan(log + "\n").incidents == ()


def test_errors_that_this_jaxlib_really_raises():
    from support import python

    code = """import jax, jax.numpy as jnp, traceback
def missing(x): return jax.ffi.ffi_call("absent", x)(x)
def huge(x): return jnp.broadcast_to(x, (2**24, 2**24, 2)) + 1
for f in (missing, huge):
    try: jax.jit(f)(jnp.ones(2)).block_until_ready()
    except Exception: print(traceback.format_exc())"""
    unimplemented, memory = hl.scan(python(code)).incidents
    assert (unimplemented.kind, str(unimplemented.source)) == ("unimplemented", "<string>:5")
    assert memory.details["requested_bytes"] >= 2**51


def test_the_culprit_is_in_the_nearest_module_with_its_shape():
    def module(name, size):
        made = f'metadata={{source_file="{name}.py" source_line=7}}'
        return entry(
            f"x = f32[{size}] parameter(0)",
            f"y = f32[{size}] abs(x)",
            f"z = f32[{size}] sine(y), {made}",
        ).replace("HloModule m", f"HloModule {name}")

    error = "UNIMPLEMENTED: no such op: %z = f32[2]{0} sine(%y)\n"
    (incident,) = hl.scan(
        module("a", 2) + module("b", 2) + module("c", 3) + error + module("d", 2)
    ).incidents
    assert (incident.module.name, str(incident.source)) == ("b", "b.py:7")
    assert "z takes y (from x)" in incident.message


def test_it_says_when_there_is_no_culprit():
    (incident,) = hl.scan("Check failed: n > 0\n").incidents
    assert "cannot name a culprit" in incident.message
    assert "--xla_dump_to" in incident.advice


TPU_REPORT = """RESOURCE_EXHAUSTED: XLA:TPU compile permanent error. Ran out of memory in memory space hbm. Used 17.00G of 16.00G hbm.

  Largest program allocations in hbm:

  1. Size: 2.00G
     Operator: op_name="jit(f)/mul" source_file="/srv/f.py" source_line=9
     Shape: f32[2,4194304]{0,1:T(8,128)}
     Unpadded size: 32.00M
     XLA label: fusion.7 = fusion(p.1), kind=kLoop, calls=fused_computation.7
     ==========================
"""


@pytest.mark.parametrize(
    "name", ["tensorflow", "ray", "slurm", "timestamps", "repr", "json", "fence", "quotation"]
)
def test_a_report_of_many_lines_in_any_wrapper(name):
    (incident,) = hl.scan(wrapping.WRAPPERS[name](TPU_REPORT, random.Random(1)) + "\n").incidents
    assert (incident.instruction, str(incident.source)) == ("fusion.7", "/srv/f.py:9")
    assert incident.details["used_bytes"] == 17 * 2**30
    assert "pads dimension 0 from 2 to 128. Unpadded, all would fit" in incident.message


def test_it_does_not_promise_a_fit_that_is_not_there():
    (incident,) = hl.scan(TPU_REPORT.replace("17.00G", "19.00G")).incidents
    assert "would fit" not in incident.message


def test_metrics_reports():
    metric = "Metric: CompileTime\n  TotalSamples: 1\n  Counter: 01s\n"
    counter = "Counter: MarkStep\n  Value: 1\n"
    dump = hl.scan(metric + counter + metric.replace("Compile", "Alloc") + metric + counter)
    assert [(each.line, each.text.count("Metric:")) for each in dump.metrics] == [(1, 1), (6, 2)]


def test_the_report_keeps_text_as_text_and_marks_the_culprit(tmp_path):
    attack = "<script>alert(1)</script>"
    error = f'INTERNAL: RET_CHECK failure {attack} %y = f32[2] negate(%x), metadata={{source_file="{attack}" source_line=1}}\n'
    dump = hl.scan(NEGATE + error)
    page = dump.save(tmp_path / "report.html").read_text()
    assert "<script" not in page
    assert dump._repr_mimebundle_()["text/html"] in page
    assert re.search(r'data-name="y".*?stroke-width="3.5"', page)
    with pytest.raises(hl.HloLabError, match=r"use \.html"):
        dump.save(tmp_path / "report.pdf")


def test_the_command(tmp_path, capsys):
    from hlo_lab.cli import main

    assert main(["scan", str(EXAMPLE_LOG), "--json", "-o", str(tmp_path / "r.html")]) == 1
    data = json.loads(capsys.readouterr().out)
    assert [each["module"] for each in data["modules"]] == ["SyncTensorsGraph.40"]
    assert len(data["incidents"]) == 1
    assert "<svg" in (tmp_path / "r.html").read_text()
    (tmp_path / "fine.hlo").write_text(NEGATE)
    assert main(["scan", str(tmp_path / "fine.hlo")]) == 0
    assert "0 incidents, 1 module" in capsys.readouterr().out
    assert main(["scan", str(tmp_path / "absent")]) == 2
