"""XLA's own figures come from `memory_analysis`, and from the text of its dump."""

import re
from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import pytest

import hlo_lab as hl
from hlo_lab.tools.memory.dumps import of_compiled

ARGS = (jnp.ones((3, 32, 32)), jnp.ones((256, 32)))
SCORES = 256 * 256 * 4


def layer(x, w):
    scores = jnp.tanh((x @ w) @ x.T)
    return scores @ x, None


def step(weights, x):
    return weights - jax.grad(lambda w: jax.lax.scan(layer, x, w)[0].sum())(weights)


def allocated(found):
    return sum(found.totals[kind] for kind in ("argument", "output", "temporary"))


def allocated_by_xla(compiled):
    stats = compiled.memory_analysis()
    sizes = stats.argument_size_in_bytes, stats.output_size_in_bytes, stats.temp_size_in_bytes
    return sum(sizes) - stats.alias_size_in_bytes


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dump")
    options = {"xla_dump_hlo_as_text": True, "xla_dump_hlo_as_proto": True}
    compiled = jax.jit(step).lower(*ARGS).compile({"xla_dump_to": str(folder), **options})
    text = "".join(path.read_text() for path in sorted(folder.glob("*optimizations-*.txt")))
    total = int(re.search(r"Total bytes used: (\d+)", text)[1])
    return SimpleNamespace(compiled=compiled, folder=folder, text=text, total=total)


def test_a_dump_gives_its_own_total_and_peak(made):
    found = hl.memory(made.folder)
    assert found.total_bytes == sum(found.totals.values()) == made.total
    listed = re.findall(r"(\S+?)(?:\{\})?: (\d+) bytes \(cumulative", made.text)
    ours = zip(found.buffers.buffer, map(str, found.buffers.bytes), strict=True)
    assert sorted(ours) == sorted(listed)


def test_a_compiled_object_and_its_proto(made):
    (proto,) = made.folder.glob("*after_optimizations.hlo.pb")
    highest = hl.memory(made.folder).live.bytes.max()
    for found in map(hl.memory, (made.compiled, proto)):
        assert (found.total_bytes, allocated(found)) == (
            made.total,
            allocated_by_xla(made.compiled),
        )
        assert found.peak_bytes == pytest.approx(highest, rel=0.01)
        assert (found.origins["total_bytes"], found.origins["peak_bytes"]) == ("XLA", "estimate")
        assert "test_compiles.py" in found.buffers.source[0]


def test_the_estimate_is_near_xla(made):
    highest = hl.memory(made.folder).live.bytes.max()
    assert hl.memory(made.compiled, estimate=True).peak_bytes == pytest.approx(highest, rel=0.05)
    assert highest / 2 < hl.memory(step, args=ARGS, estimate=True).peak_bytes < highest * 2


def test_a_module_is_compiled_and_its_own_names_are_used():
    module = hl.load(layer, args=(ARGS[1], ARGS[0][0]))
    found = hl.memory(module)
    assert allocated(found) == allocated_by_xla(jax.jit(layer).lower(ARGS[1], ARGS[0][0]).compile())
    assert found.peak_bytes == found.live.bytes.max() == found.buffers.bytes.sum()
    assert found.origins["peak_bytes"] == "XLA"
    assert found.buffers.bytes[0] == SCORES
    assert found.buffers.source[0] == f"{__file__}:{layer.__code__.co_firstlineno + 1}"
    assert found.module == module
    assert found.module.ir is module.ir
    assert all(name in module for name in found.buffers.instruction.dropna())


def test_a_jitted_function_keeps_its_donation():
    doubled = jax.jit(lambda x: x * 2, donate_argnums=0)
    assert hl.memory(doubled, args=ARGS[1:]).totals["argument"] == ARGS[1].nbytes
    assert "output" not in hl.memory(doubled.trace(ARGS[1])).totals


def test_a_module_and_a_partial_keep_their_donation():
    def step(scale, x, y, rate):
        return x * scale, y - rate

    donating, (x, y) = jax.jit(step, donate_argnums=1), [ARGS[1]] * 2
    stats = donating.lower(2.0, x, y, 0.5).compile().memory_analysis()
    assert stats.alias_size_in_bytes == x.nbytes
    module = hl.load(donating, args=(2.0, x, y, 0.5))
    for found in (hl.memory(module), hl.memory(partial(donating, 2.0, rate=0.5), args=(x, y))):
        assert found.totals["output"] == stats.output_size_in_bytes - stats.alias_size_in_bytes
        assert not any("donates" in note for note in found.notes)
    header = "input_output_alias={ {0}: (1, {}, may-alias) }"
    unpaired = module.to_text().replace(header, "buffer_donor={ (1, {}) }")
    assert header not in unpaired != module.to_text()
    assert hl.memory(unpaired).totals == hl.memory(module).totals
    in_a_tuple = """HloModule m, input_output_alias={ {}: (0, {0}, may-alias) }
    ENTRY e {
      p = (f32[8]) parameter(0)
      x = f32[8] get-tuple-element(p), index=0
      ROOT y = f32[8] negate(x)
    }"""
    assert "donates 1 argument" in hl.memory(in_a_tuple).notes[0]


def test_callbacks_are_counted_and_not_called():
    def step(x):
        jax.debug.callback(calls.append, x, ordered=True)
        return jax.pure_callback(calls.append, x, x) + 1

    calls = []
    expected = hl.memory(jax.jit(step), args=ARGS[1:]).totals
    module = hl.load(step, args=ARGS[1:])
    for source in (module, module.to_text()):
        assert hl.memory(source).totals == expected
    assert not calls


def test_a_backend_that_gives_only_totals(made):
    stats = made.compiled.memory_analysis()
    totals = SimpleNamespace(**{key: getattr(stats, key) for key in dir(stats) if "_size_" in key})
    compiled = SimpleNamespace(
        memory_analysis=lambda: totals, runtime_executable=made.compiled.runtime_executable
    )
    found = of_compiled(compiled, hl.load(made.compiled).ir)
    assert found.total_bytes == allocated_by_xla(made.compiled)
    assert (found.origins["total_bytes"], found.origins["buffers"]) == ("XLA", "estimate")
