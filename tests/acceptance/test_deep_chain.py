"""Every verb on a chain that is far deeper than Python's stack."""

import pickle

import pytest

import hlo_lab as hl
from support import entry

pytestmark = pytest.mark.acceptance

DEPTH, X = 100_000, [[1, 2]]
MIDDLE, LAST = f"v{DEPTH // 2}", f"v{DEPTH}"
RESULT = [DEPTH + 1, 2 * (DEPTH + 1)]
TEXT = entry(
    "v0 = f32[2] parameter(0)", *(f"v{n + 1} = f32[2] add(v{n}, v0)" for n in range(DEPTH))
)


@pytest.fixture(scope="module")
def chain():
    return hl.load(TEXT)


def test_reading_and_writing(chain):
    assert hl.scan(TEXT).modules[0].entry.root.name == LAST
    assert list(hl.check(chain)) == []
    assert list(hl.upgrade(chain).changes) == []
    assert len(hl.extract(chain, MIDDLE).instructions) == DEPTH // 2 + 1
    assert pickle.loads(pickle.dumps(chain)).to_text() == chain.to_text()


def test_drawing(chain, tmp_path):
    assert MIDDLE in hl.graph(chain, around=MIDDLE).to_svg()
    explorer = hl.explore(chain, selected=MIDDLE)
    assert MIDDLE in explorer.to_svg()
    assert explorer.save(tmp_path / "chain.html").stat().st_size < 20e6


def test_teaching(chain):
    assert f"v{DEPTH // 2 - 1}" in str(hl.explain(chain, MIDDLE))
    with pytest.raises(hl.HloLabError, match="512"):
        hl.playground(chain)


def test_tracing(chain):
    trace = hl.trace(chain, X)
    assert trace.outputs[0].tolist() == RESULT
    stepper = trace.stepper()
    stepper.step = -1
    assert (stepper.instruction, stepper.value.tolist()) == (LAST, RESULT)


def test_counting(chain, tmp_path):
    cost = hl.cost(chain)
    assert cost.flops == 2 * DEPTH
    assert cost.save(tmp_path / "cost.html").stat().st_size < 20e6
    assert 16 <= hl.memory(chain, estimate=True).peak_bytes <= 24


def test_diffing_and_reducing(chain):
    edited = hl.load(TEXT.replace(f"{MIDDLE} = f32[2] add", f"{MIDDLE} = f32[2] subtract"))
    assert list(hl.diff(chain, edited).changed) == [MIDDLE]
    small = hl.reduce(edited, lambda m: any(x.opcode == "subtract" for x in m.instructions))
    assert len(small.module.instructions) <= 3


@pytest.mark.parametrize("verb", [hl.run, hl.passes, hl.profile, hl.memory])
def test_what_xla_is_slow_to_compile_ends_at_the_timeout(chain, verb):
    with pytest.raises(hl.BackendError, match="10 s"):
        verb(chain, on="cpu", timeout=10)


def test_a_comparison_reports_the_timeout(chain):
    comparison = hl.compare(chain, X, on=["reference", "cpu"], timeout=10)
    assert "timed out after 10 s" in str(comparison)
    with pytest.raises(hl.HloLabError, match="cpu failed"):
        hl.locate(comparison)
    found = hl.bisect(comparison, budget=5)
    assert (found.passes, found.ending) == ([], "out of time")


@pytest.mark.timeout(900)
def test_locating():
    before = f"v{DEPTH // 2 - 1}"
    reads_padding = f"""one = s32[] constant(1)
      two = s32[] constant(2)
      cut = f32[<=2] set-dimension-size({before}, one), dimensions={{0}}
      {MIDDLE} = f32[2] set-dimension-size(cut, two), dimensions={{0}}"""
    text = TEXT.replace(f"{MIDDLE} = f32[2] add({before}, v0)", reads_padding)
    sides = [hl.Reference(padding=0), hl.Reference(padding=1e6)]
    # Without a tolerance, the verdict is "unspecified" and names the op with no search.
    found = hl.locate(hl.compare(text, X, on=sides, rtol=1e-3))
    assert (found.instruction, found.together_with) == (MIDDLE, ())
