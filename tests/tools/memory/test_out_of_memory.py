import pytest

import hlo_lab as hl
from support import CHECKOUT, shared

MIB, GIB = 2**20, 2**30
EXAMPLE = CHECKOUT / "notebooks/examples/attention_oom.log"
GPU = """RESOURCE_EXHAUSTED: Out of memory while trying to allocate 3145728 bytes.
BufferAssignment stats:
             parameter allocation:    1.00MiB
     preallocated temp allocation:    3.00MiB
                 total allocation:    4.00MiB
              total fragmentation:    1.00MiB (25.00%)
Peak buffers:
\tBuffer 1:
\t\tSize: 2.00MiB
\t\tOperator: op_name="jit(f)/exp" source_file="f.py" source_line=8
\t\tXLA Label: fusion
\t\tShape: f32[512,1024]
\t\t==========================
"""


def test_the_tpu_paste():
    found = hl.memory(shared("pastes/tpu_oom.log"))
    assert (found.total_bytes, found.capacity_bytes) == (12.5 * GIB, round(7.48 * GIB))
    first = found.buffers.iloc[0]
    assert (first.instruction, first.bytes) == ("fusion.310.remat2", 8 * GIB)
    assert first.bytes - first.padding_bytes == 64 * MIB
    assert "from 1 to 128" in found.advice[0]
    assert "all would fit" in found.advice[1]


def test_advice_is_a_finding_about_the_buffer_and_its_python_line():
    found = hl.memory(EXAMPLE)
    first = found._findings[0]
    assert (first.code, first.instruction) == ("memory.padding", "fusion.41")
    assert first.source == ("/srv/vision/attention.py", 19)
    assert first.advice.startswith("Reshape or transpose")
    assert found.advice[0] == f"{first.message} {first.advice}"


@pytest.mark.parametrize(
    ("shape", "size", "data", "padded"),
    [
        # The two padded buffers of the TPU paste, with the sizes that it gives.
        ("u32[16777216,1]{1,0:T(8,128)}", 8 * GIB, 64 * MIB, "dimension 1 from 1 to 128."),
        ("f32[1048576,8,4]{2,1,0:T(8,128)}", 4 * GIB, 128 * MIB, "dimension 2 from 4 to 128."),
        # By XLA's "Tiled layout", the second tile is laid over the first, and so pairs its rows.
        ("bf16[1,1048576]{1,0:T(1,128)(2,1)}", 4 * MIB, 2 * MIB, "dimension 0 from 1 to 2."),
    ],
)
def test_padding_is_explained_by_all_the_tiles(shape, size, data, padded):
    found = hl.memory(
        f"Ran out of memory in memory space hbm. Used {size}B of 1.00M hbm.\n"
        f"  1. Size: {size}B\n     Shape: {shape}\n     Unpadded size: {data}B\n"
    )
    assert f"because tiling pads {padded}" in found.advice[0]
    estimated = hl.memory(f"x = {shape} parameter(0)\n", estimate=True)
    assert (estimated.peak_bytes, estimated.padding_bytes) == (size, size - data)


def test_the_gpu_paste():
    found = hl.memory(shared("pastes/gpu_oom_ray.log"))
    assert (found.requested_bytes, found.total_bytes) == (6_442_450_944, 7.75 * GIB)
    assert list(found.buffers.bytes) == [4 * GIB, 2 * GIB, 1.5 * GIB]
    assert list(found.buffers.iloc[0][["opcode", "source"]]) == ["convert", "/srv/demo/head.py:27"]


def test_the_paste_with_no_buffers():
    found = hl.memory(shared("pastes/gpu_oom_no_buffers.log"))
    assert (found.requested_bytes, found.total_bytes) == (34_359_738_240, None)
    assert found.buffers.empty
    assert "no culprit" in found.advice[-1]
    assert "xla_dump_to" in found.advice[-1]


def test_the_example_is_consistent_with_its_own_shapes():
    found = hl.memory(EXAMPLE)
    lines = [f"p{n} = {shape} parameter({n})" for n, shape in enumerate(found.buffers["shape"])]
    computed = hl.memory("\n".join(lines), estimate=True)
    assert list(computed.buffers.bytes) == list(found.buffers.bytes)
    assert computed.padding_bytes == found.buffers.padding_bytes.sum() == 8 * GIB - 128 * MIB
    assert sum(found.totals.values()) == pytest.approx(found.total_bytes, rel=1e-3)
    assert set(found.origins.values()) == {"XLA"}


def test_an_exception_and_a_list_with_no_head():
    found = hl.memory(RuntimeError(GPU))
    assert (found.requested_bytes, found.total_bytes, found.peak_bytes) == (
        3 * MIB,
        4 * MIB,
        3 * MIB,
    )
    assert "something else" in found.advice[-1]
    headless = hl.memory(GPU.partition("\n")[2])
    assert headless.requested_bytes is None
    assert headless.buffers.equals(found.buffers)


def test_the_report_that_lists_buffers_is_preferred():
    log = "RESOURCE_EXHAUSTED: Out of memory while trying to allocate 99 bytes.\n" + GPU
    assert [hl.memory(log, index=n).requested_bytes for n in (None, 0)] == [3 * MIB, 99]
    repeated = GPU.partition("\n")[0] + "\nretrying\n" + GPU
    assert len(hl.memory(repeated).buffers) == 1


@pytest.mark.parametrize(
    ("log", "requested", "capacity", "words"),
    [
        (
            "RESOURCE_EXHAUSTED: Attempting to reserve 2.00G at the bottom of memory. "
            "That was not possible. There are 3.00G free, 0B reserved, and 1.00G reservable.",
            2 * GIB,
            None,
            "fragmented",
        ),
        (
            "RESOURCE_EXHAUSTED: Ran out of memory in memory space vmem while allocating on stack. "
            "Scoped allocation with size 20.00M and limit 16.00M exceeded scoped vmem limit",
            20 * MIB,
            16 * MIB,
            "smaller blocks",
        ),
        (
            "RESOURCE_EXHAUSTED: Ran out of memory on HBM, the total memory required for HLO "
            "temporaries (40.00G) exceeds available HBM (32.00G).",
            40 * GIB,
            32 * GIB,
            "no culprit",
        ),
        (
            "Allocator (GPU_0_bfc) ran out of memory trying to allocate 1.0KiB (rounded to 1024)\n"
            "Limit:      4096\nInUse:      4000\n"
            "ResourceExhaustedError: OOM when allocating tensor with shape[256] and type float",
            1024,
            4096,
            "no culprit",
        ),
    ],
    ids=["reserve", "vmem", "temporaries", "tensorflow"],
)
def test_other_forms(log, requested, capacity, words):
    found = hl.memory(log + "\n")
    assert (found.requested_bytes, found.capacity_bytes) == (requested, capacity)
    assert words in " ".join(found.advice)


def test_an_old_tpu_report_lists_two_memories_and_only_a_share_of_padding():
    found = hl.memory(
        "Ran out of memory in memory space hbm. Used 10.00G of 8.00G hbm.\n"
        "    HLO temp         10.00G (75.0% utilization, 0.1% fragmentation (9.00M))\n"
        "  Largest program allocations in hbm:\n"
        "  1. Size: 1.00G\n     Shape: f32[16384,16384]{1,0}\n     Unpadded size: 1.00G\n"
        "  Largest program allocations in vmem:\n"
        "  1. Size: 1.00M\n     Shape: f32[512,512]{1,0}\n     Unpadded size: 1.00M\n"
    )
    assert (list(found.buffers.bytes), found.padding_bytes) == ([GIB], 2.5 * GIB)


def test_a_module_in_the_log_gives_the_python_line():
    found = hl.memory(
        "HloModule m\nENTRY e {\n x = f32[] parameter(0)\n ROOT big.1 = f32[1024,1024] "
        'broadcast(x), dimensions={}, metadata={source_file="m.py" source_line=5}\n}\n'
        "Ran out of memory in memory space hbm. Used 4.00M of 2.00M hbm.\n"
        "  1. Size: 4.00M\n     XLA label: %big.1 = f32[1024,1024] broadcast(f32[] %x)\n"
    )
    assert (found.module.name, list(found.buffers.source)) == ("m", ["m.py:5"])
