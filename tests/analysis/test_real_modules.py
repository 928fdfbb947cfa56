import pytest

import hlo_lab as hl
from support import shared, shared_files


def by_severity(found, severity):
    return [finding for finding in found if finding.severity == severity]


@pytest.mark.parametrize("path", shared_files("hazards/invalid/*.hlo"))
def test_the_wrong_instruction_is_named(path):
    loaded = hl.load(path)
    module, (found,) = loaded.ir, by_severity(hl.check(loaded), "error")
    is_numbering = path.stem.startswith("param")
    wrong = module.entry.parameters[-1] if is_numbering else module.entry.root
    assert module[found.instruction] is wrong
    assert "^" in found.excerpt


def test_what_a_compiler_made_has_no_error_and_few_warnings():
    root, checked = shared("corpus"), 0
    folders = [path for path in root.iterdir() if path.is_dir() and path.name != "xla"]
    for path in sorted(
        x for folder in (*folders, root / "xla/models") for x in folder.rglob("*.*")
    ):
        for module in hl.scan(path).modules:
            found = hl.check(module)
            # A module that is cut short has the faults that loading found, and no others.
            assert {(x.code, x.line) for x in by_severity(found, "error")} == {
                (x.code, x.line) for x in by_severity(module.findings, "error")
            }, path
            assert "opcode.unknown" not in {finding.code for finding in found}
            assert len(by_severity(found, "warning")) <= 25
            checked += 1
    assert checked > 25


def test_the_padding_in_a_crash_log():
    found = hl.check(shared("cases/nms_crash_2020.log"))
    assert [(finding.code, finding.instruction) for finding in by_severity(found, "warning")] == [
        ("padding.read", "dynamic-slice.216"),
        ("padding.mixed", "sort.130"),
        ("dead.code", "minimum.279"),
    ]
    (size,) = found.sizes
    assert (size.instruction, size.set_by, size.outputs) == (
        "set-dimension-size.72",
        "reduce.56",
        (0,),
    )
    assert ("gather.106", 0) in size.reaches


def test_a_report_of_xlas_own_verifier():
    (found,) = by_severity(hl.check(shared("pastes/verifier_shape.md")), "error")
    assert found.message == "concatenate.4 is declared f32[8], but its operands give f32[10]"
