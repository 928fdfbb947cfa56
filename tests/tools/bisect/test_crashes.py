"""Crashes, hangs and compile errors: real ones, and ones that are acted on a real dump."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest

import hlo_lab as hl
from hlo_lab.backends.options import RunOptions
from hlo_lab.backends.protocol import XlaBackend
from hlo_lab.cli import main
from support import NEGATE, SUM, entry, shared
from support.planting import against_faulty, needs_xla_with

# algsimp takes out the product, cse one of the sines, and fusion joins what is left.
MODULE = entry(
    "x = f32[4] parameter(0)",
    "one = f32[] constant(1)",
    "ones = f32[4] broadcast(one), dimensions={}",
    "y = f32[4] multiply(x, ones)",
    "a = f32[4] sine(y)",
    "b = f32[4] sine(x)",
    "c = f32[4] add(a, b)",
    "ROOT d = f32[4] negate(c)",
)
SEGFAULT = {"signal": "SIGSEGV"}
on_0_10 = pytest.mark.skipif(
    not metadata.version("jaxlib").startswith("0.10."), reason="a fault of jaxlib 0.10"
)


@dataclass(frozen=True, eq=False)
class Acted(XlaBackend):
    """XLA, which ends as `script` says, given the disabled passes."""

    script: Callable = None

    def run(self, module, inputs):
        run = super().run(module, inputs)
        ending = self.script(set(self.xla.disable_passes))
        if ending == "wrong":
            return replace(run, per_device=[[2 * run.outputs[0]]])
        if not ending:
            return run
        last, message, fields = ending
        if last and (folder := self.xla.options.get("xla_dump_to")):
            files = sorted(Path(folder).glob("*.[0-9][0-9][0-9][0-9].*"))
            kept = next(n for n, file in enumerate(files) if last in file.name)
            for file in [*files[kept + 1 :], *Path(folder).glob("*after_optimizations*")]:
                file.unlink()
        raise hl.BackendError(message, **{"stage": "compile", **fields})


def bisected(script, **keywords):
    backend = Acted(hl.Xla(), RunOptions(), script)
    return hl.bisect(against_faulty(MODULE, [[1, 2, 3, 4]], backend), **keywords)


def error_of(module, **keywords):
    with pytest.raises(hl.BackendError) as caught:
        hl.run(module, **keywords)
    return caught.value


def at_run_time(unless):
    crash = (None, "crashed", {"stage": "execute", **SEGFAULT})
    return lambda off: None if unless in off else crash


def test_a_crash_in_a_pass():
    found = bisected(lambda off: None if "cse" in off else ("before_cse.", "crashed", SEGFAULT))
    assert (found.passes, found.stopped_in, found.equal) == (["cse"], "cse", True)
    assert found.compiles == 4


def test_a_crash_in_the_code_that_an_earlier_pass_led_to():
    found = bisected(at_run_time(unless="cse"))
    assert (found.passes, found.stopped_in, found.equal) == (["cse"], None, True)
    assert {change.name for change in found.changes} == {"cse"}
    assert "without cse, the crash on cpu is gone" in repr(found)


def test_the_verifier_speaks_of_the_pass_before_the_one_that_is_next():
    rejected = ("after_algsimp.", "failed\n  Failed after algsimp", {})
    found = bisected(lambda off: None if "algsimp" in off else rejected)
    assert (found.passes, found.stopped_in, found.compiles) == (["algsimp"], "algsimp", 2)


def test_a_pass_that_only_comes_next_is_not_blamed():
    found = bisected(lambda off: ("after_algsimp.", "crashed", SEGFAULT))
    assert found.stopped_in
    assert (found.passes, found.backend) == ([], None)
    assert "no pass explains the crash" in repr(found)


def test_an_error_that_turns_into_another():
    def script(off):
        if "fusion" in off:
            return None, "failed\n  No emitter for this op", {}
        return "before_fusion.", "failed\n  Cannot fuse", {}

    found = bisected(script)
    assert (found.passes, found.is_cure, found.equal) == (["fusion"], False, False)
    assert "No emitter for this op" in repr(found)
    assert "disable_passes" not in repr(found)


def test_a_crash_that_comes_and_goes_blames_no_pass():
    endings = iter([at_run_time(unless="")(set())] * 2)
    found = bisected(lambda off: next(endings, None))
    assert found.passes == []
    assert "comes and goes" in repr(found)


def test_wrong_outputs_are_no_agreement():
    found = bisected(lambda off: at_run_time(unless="cse")(off) or "wrong")
    assert (found.passes, found.equal) == (["cse"], False)
    assert "another fault" in repr(found)


def test_an_interrupt_gives_the_best_so_far():
    def script(off):
        if off == {"cse"} and seen:
            raise KeyboardInterrupt
        seen.extend(off if off == {"cse"} else ())
        return at_run_time(unless="cse")(off)

    seen = []
    found = bisected(script, budget=None)
    assert (found.ending, found.passes, found.equal) == ("interrupted", ["cse"], False)
    assert "best so far" in repr(found)


def test_a_budget_that_is_spent_at_once():
    found = bisected(at_run_time(unless="cse"), budget=1e-9)
    assert (found.ending, found.passes) == ("out of time", [])
    assert "no pass explains" not in repr(found)
    with pytest.raises(hl.HloLabError, match="budget= takes"):
        hl.bisect(error_of(UNKNOWN_CALL), budget=0)


UNKNOWN_CALL = entry('ROOT y = f32[2] custom-call(), custom_call_target="nowhere"')


def test_a_failure_that_no_pass_causes(tmp_path, capsys):
    (tmp_path / "m.hlo").write_text(UNKNOWN_CALL)
    assert main(["bisect", str(tmp_path / "m.hlo"), "--json", "--budget", "200"]) == 1
    found = json.loads(capsys.readouterr().out)
    assert (found["passes"], found["ending"]) == ([], "finished")
    assert "nowhere" in found["failure"]


def test_a_refusal_takes_no_compile():
    found = hl.bisect(
        error_of(entry("t = token[] after-all()", "ROOT i = (f32[], token[]) infeed(t)"))
    )
    assert (found.passes, found.compiles) == ([], 0)
    assert "before any pass" in repr(found)


def test_what_has_no_passes():
    with pytest.raises(hl.HloLabError, match="reference's, which has no passes"):
        hl.bisect(error_of(UNKNOWN_CALL, on="reference"))
    with pytest.raises(hl.HloLabError, match="did not start"):
        hl.bisect(error_of(NEGATE, on=hl.Xla(python="no-such-python")))
    with pytest.raises(hl.HloLabError, match="does not have its module"):
        hl.bisect(hl.BackendError("made up"))
    with pytest.raises(hl.HloLabError, match="not a str"):
        hl.bisect(NEGATE)


@pytest.mark.acceptance
@on_0_10
def test_the_published_segfault():
    path = shared("faults/rank7_segfault.hlo")
    for failure in (error_of(path), hl.compare(path)):
        found = hl.bisect(failure)
        assert (found.passes, found.equal) == (["dot-library-rewriter"], True)


@pytest.mark.acceptance
@on_0_10
def test_an_error_that_the_dynamic_padder_raises():
    text = entry("x = f32[<=4] parameter(0)", "ROOT y = u8[<=4,4] bitcast-convert(x)")
    found = hl.bisect(error_of(text, check=False))
    assert (found.passes, found.is_cure) == (["dynamic_padder"], False)


@pytest.mark.acceptance
def test_a_loop_that_a_pass_makes_endless():
    needs_xla_with("reassociation")
    before = """
    unrounded {
      x = f32[] parameter(0)
      big = f32[] constant(12582912)
      up = f32[] add(x, big)
      rounded = f32[] subtract(up, big)
      zero = f32[] constant(0)
      ROOT go = pred[] compare(rounded, zero), direction=NE
    }
    flip {
      x = f32[] parameter(0)
      ROOT y = f32[] negate(x)
    }
    """
    text = entry(
        "x = f32[] parameter(0)",
        "ROOT end = f32[] while(x), condition=unrounded, body=flip",
        before=before,
    )
    found = hl.bisect(error_of(text, inputs=[0.25], timeout=4))
    assert (found.passes, found.equal, found.failure.stage) == (["algsimp"], True, "execute")


@pytest.mark.acceptance
def test_a_compile_that_hangs_in_a_pass():
    numbers = ", ".join(map(str, np.arange(64 * 64) % 7))
    text = entry(
        f"flat = f32[4096] constant({{{numbers}}})",
        "square = f32[64,64] reshape(flat)",
        "low = f32[] constant(0)",
        "ROOT sums = f32[127,127] reduce-window(square, low), "
        "window={size=64x64 pad=63_63x63_63}, to_apply=sum",
        before=SUM,
    )
    found = hl.bisect(error_of(text, timeout=4))
    assert (found.passes, found.stopped_in) == (["constant_folding"], "constant_folding")
