import functools
import gc
import os
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src import monitoring as jax_monitoring

import hlo_lab as hl
from hlo_lab.backends.xla import activity, monitoring
from support import entry, python


def totals(recorder):
    return recorder.to_frame().groupby("name").last()


def reasons(recorder):
    return [recompile.reason for recompile in recorder.recompiles]


def listeners():
    lists = jax_monitoring.get_event_listeners(), jax_monitoring.get_event_duration_listeners()
    return [*map(len, lists), len(activity._listeners)]


def test_three_shapes_are_three_compiles():
    @jax.jit
    def loss(weights, batch):
        return jnp.tanh(batch["x"] @ weights).sum()

    with hl.metrics() as recorder:
        for rows in (32, 48, 32, 64):
            loss(jnp.ones(7), {"x": jnp.ones((rows, 7))})
    assert recorder.compiles["loss"] == 3
    assert reasons(recorder) == [
        "batch['x']: dimension 0 from 32 to 48",
        "batch['x']: dimension 0 from 48 to 64",
    ]
    assert recorder.recompiles[0].where.startswith("test_recorder.py:")
    samples = totals(recorder)["samples"]
    assert (
        list(samples[["CompileTime", "CompileTime[loss]", "TraceTime", "LoweringTime"]]) == [3] * 4
    )
    assert samples["EagerCompileTime"] == sum(recorder.compiles.values()) - 3 > 0


def test_other_causes():
    @jax.jit(static_argnames="power")
    def scale(x, power):
        return x**power

    one = np.float32(1)
    with hl.metrics() as recorder:
        scale(1.0, 2)
        scale(1.0, power=3)
        scale(one, 3)
        scale(jax.device_put(one, jax.devices()[0]), 3)
    static, weak, placed = reasons(recorder)
    assert static == "power: static value from 2 to 3"
    assert weak == "x: type from weak float32 to float32"
    assert placed.startswith("x: sharding from uncommitted to SingleDeviceSharding")


def test_a_long_static_value_is_shown_where_it_differs():
    @jax.jit(static_argnums=0)
    def configured(settings):
        return 1

    with hl.metrics() as recorder:
        for last in ("relu", "gelu"):
            configured((*range(100), last))
    assert reasons(recorder) == [
        "settings: static value from …5, 96, 97, 98, 99, 'relu') to …5, 96, 97, 98, 99, 'gelu')"
    ]


def test_a_function_made_anew_is_not_two_of_one_name():
    with hl.metrics() as recorder:
        for _ in range(2):
            jax.jit(lambda x: x + 1)(1.0)
        jax.jit(lambda x: x + 2)(1.0)
    assert list(recorder.compiles.values()) == [2, 1]
    assert "the function was made anew" in repr(*recorder.recompiles)


def test_an_eager_op_is_explained_when_it_keeps_compiling():
    with hl.metrics() as recorder:
        for rows in range(101, 107):
            jax.lax.iota(np.int8, rows)
    assert recorder.compiles == {"iota (eager)": 6}
    assert reasons(recorder)[-1] == "shape: static value from (105,) to (106,)"


def test_steps_and_reading_while_it_runs():
    recorder, double = hl.metrics(), jax.jit(lambda x: x * 2)
    assert recorder.to_frame().empty
    assert "0 compiles" in repr(recorder)
    for rows in (1, 2, 3):
        double(np.ones(rows))
        recorder.step()
    assert [finding.code for finding in recorder.findings] == ["metrics.compile-every-step"]
    double(np.ones(3))
    recorder.step()
    result = recorder.stop()
    assert not result.findings
    assert list(result.to_frame().query("name == 'CompileTime'")["new_samples"]) == [1, 1, 1, 0]
    with pytest.raises(hl.HloLabError, match="has stopped"):
        recorder.step()
    with pytest.raises(hl.HloLabError, match="has stopped"), recorder:
        pass


def test_it_goes_on_from_cell_to_cell_and_names_the_cell(tmp_path):
    pytest.importorskip("IPython")
    printed = python(
        """
from IPython import InteractiveShell
shell = InteractiveShell.instance()
for cell in (
    "import hlo_lab as hl, jax; r = hl.metrics(); f = jax.jit(lambda x: x)",
    "y = f(1)\\ny = f(1.0)",
    "print(*r.recompiles)",
):
    shell.run_cell(cell, store_history=True)
""",
        env=os.environ | {"IPYTHONDIR": str(tmp_path)},
    )
    assert printed == "<lambda> (In[2]:2): x: type from weak int32 to weak float32"


def test_stopping_or_dropping_it_unregisters():
    before = listeners()
    with pytest.raises(ZeroDivisionError), hl.metrics() as recorder:
        _ = 1 / 0
    assert listeners() == before
    jax.jit(lambda x: x)(1)
    assert not recorder.stop().compiles
    recorder = hl.metrics()
    assert listeners() == [number + 1 for number in before]
    del recorder
    gc.collect()
    assert listeners() == before


def test_counts_do_not_need_jaxs_private_names(monkeypatch):
    monkeypatch.setattr(monitoring, "_locals_of", lambda _: {})
    triple = jax.jit(lambda x: x * 3)
    with hl.metrics() as recorder:
        triple(np.ones(1))
        triple(np.ones(2))
    assert recorder.compiles == {"<lambda>": 2}
    assert "does not show the arguments" in reasons(recorder)[0]


def test_cache_events_and_device_memory(monkeypatch):
    jax.devices()
    in_use = iter([900, 700, 700])
    device = SimpleNamespace(
        platform="gpu", id=0, memory_stats=lambda: {"bytes_in_use": next(in_use)}
    )
    monkeypatch.setattr(jax, "local_devices", lambda: [device])
    with hl.metrics() as recorder:
        recorder.step()
        jax.monitoring.record_event("/jax/compilation_cache/cache_hits")
        recorder.step()
    last = totals(recorder)
    assert last.loc["jax::compilation_cache/cache_hits", "value"] == 1
    assert list(last.loc["MemoryInUse[gpu:0]", ["value", "change", "unit"]]) == [700, -200, "bytes"]


def test_our_own_compiles_runs_transfers_and_crashes():
    module = hl.load(entry("x = f32[37] parameter(0)", "ROOT counted = f32[37] negate(x)"))
    with hl.metrics() as recorder:
        hl.run(module)
        hl.run(module)
        activity.report(activity.Event("crash", 0.1, "m"))
    last = totals(recorder)
    assert list(last.loc[["hlo_lab::CompileTime", "hlo_lab::RunTime"], "samples"]) == [1, 2]
    assert last.loc["hlo_lab::TransferData", "value"] == 2 * 2 * 37 * 4
    assert [finding.code for finding in recorder.findings] == ["metrics.crash"]


def test_a_recompile_is_a_finding_at_the_line_that_called():
    def call():
        jax.jit(lambda x: x + 1)(np.ones(3))

    with hl.metrics() as recorder:
        call()
        call()
    (recompile,) = recorder.recompiles
    assert recompile._finding.source == (__file__, call.__code__.co_firstlineno + 1)
    assert recompile._finding.advice.startswith("call jax.jit once")
    assert recompile.reason.endswith("made anew: call jax.jit on it once")


def test_the_passes_of_grad_are_programs_of_their_own():
    @jax.jit
    def loss(weights, batch):
        return jnp.tanh(batch["x"] @ weights).sum()

    with hl.metrics() as recorder:
        loss(np.ones((3, 2)), {"x": np.ones((4, 3))})
        for rows in (4, 5):
            jax.grad(loss)(np.ones((3, 2)), {"x": np.ones((rows, 3))})
    assert reasons(recorder) == [
        "batch['x']: dimension 0 from 4 to 5",
        "batch['x']: dimension 0 from 4 to 5 (its backward pass)",
    ]


def test_the_closest_earlier_call_is_the_one_compared():
    scale = jax.jit(lambda x, mode: x, static_argnums=1)
    with hl.metrics() as recorder:
        for rows, mode in ((2, "train"), (7, "test"), (3, "train")):
            scale(np.ones((rows, len(mode))), mode)
    assert reasons(recorder)[-1] == "x: dimension 0 from 2 to 3"
    (finding,) = recorder.findings
    assert (finding.code, finding.source.file) == ("metrics.recompile", __file__)
    assert finding.quote == "scale(np.ones((rows, len(mode))), mode)"
    assert "jnp.where" in finding.advice


def test_a_changed_flag_is_named():
    square, x = jax.jit(lambda x: x @ x), np.ones((2, 2), np.float32)
    with hl.metrics() as recorder:
        square(x)
        with jax.default_matmul_precision("highest"):
            square(x)
        with jax.enable_x64():
            square(x)
    assert reasons(recorder) == [
        "jax_default_matmul_precision: config value from None to highest",
        "jax_enable_x64: config value from False to True",
    ]


def test_a_static_field_of_a_pytree():
    @jax.tree_util.register_static
    class Mode(str):
        pass

    first = jax.jit(lambda state: state["x"])
    with hl.metrics() as recorder:
        for mode in ("train", "test"):
            first({"x": 1.0, "mode": Mode(mode)})
    (reason,) = reasons(recorder)
    assert reason.startswith("state: pytree from")
    assert reason.index("train") < reason.index("test")


@pytest.mark.parametrize("transform", [lambda f: f, jax.grad], ids=["plain", "grad"])
def test_the_first_recompile_of_a_warm_function(transform):
    @jax.jit(static_argnames="power")
    def energy(x, batch, power):
        return (x * batch["y"] ** power).sum()

    def first_reason(rows, power):
        with hl.metrics() as recorder:
            transform(energy)(1.0, {"y": np.ones(rows)}, power=power)
        return reasons(recorder)[:1]

    assert first_reason(2, 2) == first_reason(2, 2) == []
    assert first_reason(3, 2) == ["batch['y']: dimension 0 from 2 to 3"]
    assert first_reason(2, 4) == ["power: static value from 2 to 4"]


def test_a_warm_function_under_a_new_flag_or_sharding():
    halve, x = jax.jit(lambda x: x / 2), np.ones(2, np.float32)
    halve(x)
    with hl.metrics() as flagged, jax.numpy_rank_promotion("raise"):
        halve(x)
    with hl.metrics() as placed:
        halve(jax.device_put(x, jax.devices()[0]))
    assert reasons(flagged) == ["jax_numpy_rank_promotion: config value from allow to raise"]
    assert [(x.code, x.severity) for x in flagged.findings] == [("metrics.recompile", "note")]
    assert reasons(placed)[0].startswith("x: sharding from uncommitted to")


def test_loading_a_function_is_not_the_users_compile():
    @jax.jit
    def loaded(x):
        return x + jnp.ones(x.shape)

    hl.load(loaded, args=[np.ones(41)])
    with hl.metrics() as recorder:
        hl.load(loaded, args=[np.ones(42)])
        assert recorder.to_frame().query("name in ('TraceTime', 'LoweringTime')").empty
        loaded(np.ones(43))
    assert (recorder.compiles, recorder.recompiles) == ({"loaded": 1}, ())


def test_it_imports_no_framework_and_sees_one_that_comes_later():
    printed = python("""
import sys, hlo_lab as hl
with hl.metrics() as recorder:
    repr(recorder)
    assert not {"jax", "torch", "tensorflow"} & sys.modules.keys()
    import jax
    jax.jit(lambda x: x)(1)
assert not [x for x in sys.meta_path if "hlo_lab" in type(x).__module__]
assert "exec_module" not in vars(jax.__spec__.loader)
print(recorder.compiles)
""")
    assert printed == "{'<lambda>': 1}"


def test_transforms_inside_jit_and_partials():
    def energy(x, power=2):
        return x**power

    with hl.metrics() as recorder:
        jax.jit(energy)(1.0)
        jax.jit(jax.grad(energy))(1.0)
        jax.jit(jax.vmap(energy))(np.ones(2))
    assert not recorder.recompiles
    with hl.metrics() as recorder:
        for power in (3, 4):
            jax.jit(functools.partial(lambda x, power: x**power, power=power))(1.0)
    assert reasons(recorder) == ["power: static value from 3 to 4"]


def test_pmap_keeps_the_users_names():
    @jax.pmap
    def double(batch):
        return batch["x"] * 2

    @jax.pmap
    def halve(batch):
        return batch["x"] / 2

    with hl.metrics() as recorder:
        for function, size in ((double, 2), (halve, 2), (double, 3)):
            function({"x": np.ones((1, size))})
    assert [(x.name, x.reason) for x in recorder.recompiles] == [
        ("double", "batch['x']: dimension 1 from 2 to 3")
    ]


def test_equinox_keeps_the_users_names():
    eqx = pytest.importorskip("equinox")
    total = eqx.filter_jit(lambda weights, batch: (batch["x"] @ weights).sum())
    total(np.ones(3), {"x": np.ones((2, 3))})
    with hl.metrics() as recorder:
        total(np.ones(3), {"x": np.ones((4, 3))})
    assert reasons(recorder) == ["batch['x']: dimension 0 from 2 to 4"]


def test_a_flag_that_an_import_adds_explains_a_warm_functions_recompile():
    code = """
import jax, numpy as np, hlo_lab as hl
f = jax.jit(lambda x: x + 1)
f(np.ones(2))
jax._src.config.bool_state("late", False, "", include_in_jit_key=True, include_in_trace_context=True)
with hl.metrics() as recorder:
    f(np.ones(2))
print(f._cache_size(), [recompile.reason for recompile in recorder.recompiles])
"""
    assert python(code) == "2 ['late: config value from undefined to False']"


def test_making_a_models_weights_is_no_recompile():
    def init_params():
        return [jax.lax.iota(np.int16, rows) for rows in range(101, 107)]

    with hl.metrics() as recorder:
        init_params()
    assert (recorder.compiles, recorder.recompiles) == ({"iota (eager)": 6}, ())
