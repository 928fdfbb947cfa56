"""What library fusions hold. Each expected size is resident memory, as measured on two cores
in the way of benchmarks/library_memory.py."""

import json
import shutil
from importlib import metadata

import jax
import jax.numpy as jnp
import pytest

import hlo_lab as hl
from hlo_lab.cli import main
from hlo_lab.report.html import to_html
from hlo_lab.tools.memory import library_fusions
from hlo_lab.tools.memory.result import board
from hlo_lab.viewer.blocks import Dashboard
from support import SUM, entry

MIB = 2**20
TOKENS = jax.ShapeDtypeStruct((8192, 16), jnp.float32)
ATTENTION_TAKES = 386 * MIB if jax.__version__.startswith("0.11.") else 263 * MIB


def attention(a):
    return jax.nn.softmax(a @ a.T) @ a


def in_a_loop(a):
    return jax.lax.fori_loop(0, 3, lambda _, x: attention(x), a)


def in_a_branch(a):
    return jax.lax.cond(a[0, 0] > 0, attention, jnp.negative, a)


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(library_fusions, "_threads", lambda: 2)


@pytest.fixture(scope="module")
def dump(tmp_path_factory):
    """Holds attention, and a program for which XLA itself allocates more."""
    folder = tmp_path_factory.mktemp("dump")
    options = {"xla_dump_to": str(folder), "xla_dump_hlo_as_text": True}
    jax.jit(attention).lower(TOKENS).compile({**options, "xla_dump_hlo_as_proto": True})
    jax.jit(jnp.flip).lower(jax.ShapeDtypeStruct((2048, 2048), jnp.float32)).compile(options)
    return folder


def assert_counts_attention(found):
    assert found.peak_bytes == pytest.approx(ATTENTION_TAKES, rel=0.03)
    assert found.peak_bytes == found.live.bytes.max() == found.buffers.bytes.sum()
    assert found.peak_bytes == found.buffers_at(found.peak_step).bytes.sum()
    assert found.origins["peak_bytes"] == found.origins["live"] == "estimate"
    largest = found.buffers.iloc[0]
    assert (largest.bytes, largest.kind, largest.origin) == (256 * MIB, "library", "estimate")
    assert largest.source == f"{__file__}:{attention.__code__.co_firstlineno + 1}"
    assert largest.instruction in found.module


@pytest.mark.parametrize("function", [attention, in_a_loop, in_a_branch])
def test_a_compile_in_the_worker_and_one_by_jax(function):
    assert_counts_attention(hl.memory(hl.load(function, args=[TOKENS])))
    compiled = jax.jit(function).lower(TOKENS).compile()
    assert_counts_attention(hl.memory(compiled))
    assert_counts_attention(hl.memory(compiled.as_text()))


def test_a_dump_and_its_proto(dump):
    assert_counts_attention(hl.memory(dump))
    assert_counts_attention(hl.memory(next(dump.glob("*after_optimizations.hlo.pb"))))


def test_every_form_says_which_part_is_xlas(dump, capsys):
    found = hl.memory(dump)
    own = found.buffers.groupby("origin").bytes.sum()["XLA"]
    assert own == pytest.approx(2 * 8192 * 16 * 4, abs=100)
    assert (found.total_bytes, found.origins["total_bytes"]) == (pytest.approx(own, abs=100), "XLA")
    assert found.live.library_bytes[found.peak_step] == found.peak_bytes - own
    shown = board(found)
    page = to_html(x for x in found._blocks() if not isinstance(x, Dashboard))
    for words in (repr(found), page.unescape()):
        assert "1.0 MiB XLA's" in words
        assert "library, estimated" in words
    for chart in shown.charts.values():
        assert "+ our estimate" in chart.layout.title.text
    assert max(shown.charts["Live bytes"].data[-2].y) * MIB == found.peak_bytes
    assert main(["memory", str(dump), "--json"]) == 0
    data = json.loads(capsys.readouterr().out)
    assert data["peak_bytes"] == max(data["live_bytes"]) == found.peak_bytes
    assert {row["origin"] for row in data["buffers"]} == {"XLA", "estimate"}


def test_an_assignment_without_its_module_is_no_all_clear(dump, tmp_path):
    for path in dump.glob("*jit_attention*after_optimizations-*.txt"):
        shutil.copy(path, tmp_path)
    assert any("library fusions allocate inside is not" in x for x in hl.memory(tmp_path).notes)


@pytest.mark.parametrize(
    "function",
    [jax.nn.softmax, lambda x: jnp.exp(x).sum(), lambda x: x.var(1), lambda x: (x * x).sum(0)],
)
def test_what_the_library_tiles_is_no_alarm(function):
    found = hl.memory(hl.load(function, args=[jax.ShapeDtypeStruct((4096, 4096), jnp.float32)]))
    assert found.peak_bytes <= found.total_bytes
    assert found.origins["peak_bytes"] == "XLA"


def softmax_of_dot(rows, columns):
    """The body of a fusion for `softmax(q @ k.T) @ k`."""
    scores = f"f32[{rows},{columns}]"
    return f"""{SUM}fused {{
      q = f32[{rows},16] parameter(0)
      k = f32[{columns},16] parameter(1)
      scores = {scores} dot(q, k), lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}}
      weights = {scores} exponential(scores)
      zero = f32[] constant(0)
      sums = f32[{rows}] reduce(weights, zero), dimensions={{1}}, to_apply=sum
      spread = {scores} broadcast(sums), dimensions={{0}}
      shares = {scores} divide(weights, spread)
      ROOT mixed = f32[{rows},16] dot(shares, k), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
    }}\n"""


def called_twice(library, rows=4096, columns=4096):
    queries, keys = f"f32[{rows},16]", f"f32[{columns},16]"
    config = json.dumps({"fusion_config": {"kind": f"__{library}_fusion"}})
    layer = f"""layer {{
      x = {queries} parameter(0)
      y = {keys} parameter(1)
      ROOT z = {queries} fusion(x, y), kind=kCustom, calls=fused, backend_config={config}
    }}\n"""
    return entry(
        f"u = {queries} parameter(0)",
        f"v = {keys} parameter(1)",
        f"once = {queries} call(u, v), to_apply=layer",
        f"twice = {queries} call(once, v), to_apply=layer",
        before=softmax_of_dot(rows, columns) + layer,
    )


@pytest.mark.parametrize(
    ("jaxlib", "columns", "measured"),
    [("0.10.2", 4096, 68), ("0.11.2", 4096, 67), ("0.12.2", 4096, 4), ("0.12.2", 8192, 130)],
)
def test_each_release_of_ynnpack(monkeypatch, jaxlib, columns, measured):
    monkeypatch.setattr(metadata, "version", lambda _: jaxlib)
    found = hl.memory(called_twice("ynn", columns=columns))
    assert found.totals["library"] / MIB == pytest.approx(measured, abs=5)
    assert any("If jaxlib 0.1" in note for note in found.notes) == (measured < 10)


@pytest.mark.parametrize("library", ["xnn", "onednn"])
def test_other_libraries_hold_a_whole_array_at_each_call(library):
    # XNNPACK, in jaxlib 0.8, takes 64 MiB for a chain of elementwise ops of this size.
    held = hl.memory(called_twice(library)).live.library_bytes
    assert held[held > 0].tolist() == [64 * MIB] * 2


def test_a_gpus_fusion_is_left_to_xla():
    text = called_twice("cudnn").replace("fusion_config", "fusion_backend_config")
    assert "library" not in hl.memory(text).totals


@pytest.mark.parametrize(
    ("sound", "damaged"),
    [
        ("calls=fused", "calls=absent"),
        ("lhs_contracting_dims={1}", "lhs_contracting_dims={7,-1}"),
        ("dimensions={1}", "dimensions={9}"),
        ("exponential(scores)", "exponential(missing)"),
        ("exponential(scores)", "exponential(shares)"),
        ("4096,4096", "0,4096"),
        ("4096,4096", "?,4096"),
    ],
)
def test_a_damaged_fusion_still_gives_a_peak(sound, damaged):
    assert hl.memory(called_twice("ynn").replace(sound, damaged)).peak_bytes >= 3 * 4096 * 16 * 4
