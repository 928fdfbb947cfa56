import json
import random
import re

import pytest

import hlo_lab as hl
import wrapping
from hlo_lab.sources.incidents.kinds import KINDS
from samples import MESSAGES, TPU_REPORT
from support import EXAMPLE_LOG, NEGATE, entry, python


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
    assert [(each["instruction"], each["source"]) for each in data["incidents"]] == [
        ("divide.32", "route.py:24")
    ]
    assert "<svg" in (tmp_path / "r.html").read_text()
    (tmp_path / "fine.hlo").write_text(NEGATE)
    assert main(["scan", str(tmp_path / "fine.hlo")]) == 0
    assert "0 incidents, 1 module" in capsys.readouterr().out
    assert main(["scan", str(tmp_path / "absent")]) == 2
