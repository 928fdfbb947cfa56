"""Every file of the corpus that holds modules gives them, and no other file gives any."""

import csv
import re

import pytest

import hlo_lab as hl
from support import SHARED, SKIP_ABSENT, shared

SIDE_FILE = re.compile(
    r"buffer-assignment|memory-usage|thunk_|autotune_results|target_config|xplane"
)
INCOMPLETE = ("deepseek3", "fused_computation.5", "triton_softmax_computation.2")


def manifest():
    if not SHARED.is_dir():
        return [pytest.param(None, marks=SKIP_ABSENT)]
    with shared("MANIFEST.tsv").open() as file:
        return [pytest.param(row, id=row["file"]) for row in csv.DictReader(file, delimiter="\t")]


@pytest.mark.parametrize("row", manifest())
def test_it_opens(row):
    path = shared(row["file"])
    dump = hl.scan(path)
    assert (dump.incidents, dump.findings) == ((), ())
    assert bool(dump.modules) != bool(SIDE_FILE.search(path.name))
    if row["instructions"]:
        (m,) = dump.modules
        assert (len(m.computations), len(m.instructions)) == (
            int(row["computations"]),
            int(row["instructions"]),
        )
    elif cases := path.read_bytes().count(b"\n// -----\n"):
        assert len(dump.modules) == cases + 1
    for m in dump.modules:
        has_errors = any(finding.severity == "error" for finding in m.findings)
        assert has_errors == any(name in path.name for name in INCOMPLETE)
        assert hl.load(m.to_text()) == m
        assert [finding for finding in m.findings if finding.code.startswith("load.")] == []


def test_a_file_cut_short_keeps_an_instruction_for_each_whole_line():
    path = shared("corpus/maxtext/reference_hlo_deepseek3.txt")
    assert len(hl.load(path).instructions) == len(re.findall(r"(?m)^  \S.* = ", path.read_text()))
