import gzip
import json
import random
import re

import pytest

import hlo_lab as hl
from support import shared, shared_files

OWN_FILE = r'source_file="(?![^"]*site-packages)'
STEM = "module_0007.jit_f.sm_8.0_gpu_after_optimizations"
MODULE = """HloModule jit_f, is_scheduled=true
ENTRY main {
  x = f32[256]{0} parameter(0)
  wide = f32[4,256]{1,0} broadcast(x), dimensions={1}, metadata={source_file="f.py" source_line=3}
  turned = f32[256,4]{1,0} copy(wide)
  ROOT y = f32[64,4]{1,0} slice(turned), slice={[0:64], [0:4]}
}
"""
ALLOCATIONS = """BufferAssignment:
allocation 0: size 1024, parameter 0, shape |f32[256]| at ShapeIndex {}:
 value: <0 x @0> (size=1024,offset=0): f32[256]{0}
allocation 1: size 1024, output shape is |f32[64,4]|, maybe-live-out:
 value: <3 y @0> (size=1024,offset=0): f32[64,4]{1,0}
allocation 2: size 8192, preallocated-temp:
 value: <1 wide @0> (size=4096,offset=0): f32[4,256]{1,0}
 value: <2 turned @0> (size=4096,offset=4096): f32[256,4]{1,0}

Total bytes used: 10240 (10.0KiB)
"""
RANGES = """HloLiveRange (max 4):
  InstructionSequence:
    0:x
    1:wide
    2:turned
    3:y
  BufferLiveRange:
    x{}:0-4
    wide{}:1-2
    turned{}:2-3
    y{}:3-4
  Live ranges at 2 (peak):
    wide: 4096 bytes
    turned: 4096 bytes
    x: 1024 bytes
"""
WHOLE = f"{ALLOCATIONS}\nUsed values:\n\n{RANGES}"
LIVE = [1024, 5120, 9216, 6144]


def dump(folder, **parts):
    for suffix, text in parts.items():
        name = "" if suffix == "module" else "-" + suffix.replace("_", "-")
        (folder / f"{STEM}{name}.txt").write_text(text)
    return folder


@pytest.mark.parametrize("path", shared_files("corpus/**/*-buffer-assignment.txt"))
def test_real_files_give_their_own_total_and_peak(path):
    text, found = path.read_text(), hl.memory(path)
    stated = int(re.search(r"Total bytes used: (\d+)", text)[1])
    assert found.total_bytes == sum(found.totals.values()) == stated
    listed = re.findall(r"([\w.\-]+): (\d+) bytes", text.partition("(peak)")[2])
    ours = zip(found.buffers.instruction, map(str, found.buffers.bytes), strict=True)
    assert sorted(ours) == sorted(listed)
    assert found.peak_bytes == sum(int(size) for _, size in listed)
    assert found.buffers.bytes.is_monotonic_decreasing
    assert found.buffers.source.notna().any() == bool(re.search(OWN_FILE, text))
    assert all(name in found.module for name in found.buffers.instruction)
    assert found.live.bytes.max() <= stated


@pytest.mark.parametrize("path", shared_files("corpus/**/*-memory-usage-report.txt"))
def test_a_usage_report_alone_agrees_with_its_assignment(path):
    alone, joined = hl.memory(path.read_text()), hl.memory(path)
    assert alone.total_bytes == joined.total_bytes
    assert alone.totals == pytest.approx(joined.totals, rel=1e-3)
    assert alone.peak_bytes is None
    assert joined.peak_bytes


def test_a_folder_gives_its_largest_compile_unless_one_is_chosen():
    folder = shared("corpus/alpa_v100")
    assert hl.memory(folder).total_bytes == 540672
    assert "largest of 3" in hl.memory(folder).notes[0]
    for choice in ({"index": 1}, {"name": "module_0082"}, {"name": "func_shard_parallel__1"}):
        assert hl.memory(folder, **choice).total_bytes == 30920


def test_files_written_apart_are_joined_from_any_of_them(tmp_path):
    dump(tmp_path, module=MODULE, buffer_assignment=ALLOCATIONS, live_range=RANGES)
    loaded = hl.scan(tmp_path), hl.load(tmp_path / f"{STEM}.txt")
    for source in (tmp_path, *tmp_path.iterdir(), *loaded):
        found = hl.memory(source)
        assert found.totals == {"argument": 1024, "output": 1024, "temporary": 8192}
        assert list(found.live.bytes) == LIVE
        assert list(found.buffers.source[:2]) == ["f.py:3"] * 2
        assert found.origins["peak_bytes"] == "XLA"


def test_without_live_ranges_the_module_gives_an_estimate_of_them(tmp_path):
    found = hl.memory(dump(tmp_path, module=MODULE, buffer_assignment=ALLOCATIONS))
    assert list(found.live.bytes) == LIVE
    assert (found.origins["total_bytes"], found.origins["peak_bytes"]) == ("XLA", "estimate")


def test_with_neither_there_is_no_peak():
    found = hl.memory(ALLOCATIONS)
    assert (found.total_bytes, found.peak_bytes, len(found.live)) == (10240, None, 0)
    assert list(found.buffers.bytes) == [4096, 4096, 1024, 1024]
    with pytest.raises(hl.HloLabError, match="no schedule"):
        found.buffers_at(0)


@pytest.mark.parametrize(
    "form",
    [
        WHOLE.replace(": size", ": 0x55d0c3a8, size"),
        WHOLE.replace(", parameter", ", page 0, parameter"),
        re.sub(r"<(.*)>", r"\1", WHOLE),
        re.sub(
            r"value: <(\d) (\w+) @0> \(size=(\d+),offset=(\d+)\)", r" \2[](#\1 @0) [\4,\3]", WHOLE
        ),
        re.sub(r"(?m)^", "I0102 03:04:05.678901 77 dump.cc:9] ", WHOLE),
        WHOLE.replace("\n", "\r\n").encode("utf-16"),
        gzip.compress(WHOLE.encode()),
        json.dumps({"message": WHOLE}) + "\n",
    ],
    ids=["address", "page", "2019", "2018", "logged", "windows", "gzip", "json"],
)
def test_forms(form):
    found = hl.memory(form)
    assert (found.total_bytes, found.peak_bytes, found.notes) == (10240, 9216, ())
    assert list(found.live.bytes) == LIVE


def test_a_peak_that_xla_misplaces_is_kept_and_corrected():
    found = hl.memory(WHOLE.replace("at 2 (peak)", "at 3 (peak)"))
    assert found.peak_bytes == 6144
    assert "buffers_at(2)" in found.notes[0]
    assert "3 buffers at the highest step" in repr(found)
    assert list(found.buffers_at(2).instruction) == ["wide", "turned", "x"]


def test_missing_rows_are_reported():
    assert "add up to 9,216" in hl.memory(re.sub(r"allocation 1.*\n.*\n", "", WHOLE)).notes[0]
    assert "cut short" in hl.memory(WHOLE[: WHOLE.index("allocation 2")]).notes[0]


def test_several_in_one_text():
    text = WHOLE + WHOLE.replace("8192", "9000").replace("10240", "11048")
    assert [hl.memory(text, index=n).total_bytes for n in (None, 0, 1)] == [11048, 10240, 11048]
    with pytest.raises(hl.HloLabError, match="holds 2 buffer assignments"):
        hl.memory(text, index=2)


def test_an_assignment_far_down_a_log_is_found():
    log = "Step done, and all is well so far.\n" * 40_000 + MODULE + WHOLE
    assert hl.memory(log).total_bytes == 10240


def test_damage_is_never_a_crash():
    chance = random.Random(7)
    for _ in range(150):
        start = chance.randrange(len(WHOLE))
        patch = chance.choice(["", "9" * 19, "\n", "0", "{"])
        text = WHOLE[:start] + patch + WHOLE[start + chance.choice([0, 1, 40, 9999]) :] + "\n"
        try:
            found = hl.memory(text)
        except hl.HloLabError:
            continue
        assert "memory, from" in repr(found)
        assert found.buffers.bytes.is_monotonic_decreasing


def test_wrong_arguments(tmp_path):
    dump(tmp_path, buffer_assignment=WHOLE)
    for source, options, words in [
        (tmp_path, {"name": "jit_g"}, "It has: jit_f"),
        (MODULE, {"on": "reference"}, "estimate=True"),
        (MODULE, {"on": "cpu", "estimate": True}, "takes no on="),
        ("All went well.\n", {}, "no module, buffer assignment or out-of-memory report"),
        ("absent.txt", {}, "No such file"),
        (3, {}, "got int"),
    ]:
        with pytest.raises(hl.HloLabError, match=words):
            hl.memory(source, **options)
    with pytest.raises(hl.HloLabError, match="empty, cut short or damaged"):
        hl.memory(dump(tmp_path, buffer_assignment=""))
