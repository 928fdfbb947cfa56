import numpy as np
import pytest

import hlo_lab as hl
from support import ENDLESS, EXAMPLE_INPUTS, EXAMPLE_LOG, NEGATE, entry, python, shared_files


def run(text, inputs=None, **options):
    return hl.run(text, inputs, **{"on": "reference", **options})


def failure(text, inputs=None, **options):
    with pytest.raises(hl.BackendError) as caught:
        run(text, inputs, **options)
    return caught.value


def test_it_needs_no_jax():
    code = f"""import sys
sys.modules["jax"] = sys.modules["jaxlib"] = None
import hlo_lab as hl
print(hl.run({str(EXAMPLE_LOG)!r}, {EXAMPLE_INPUTS}, on="reference").outputs[0].tolist())"""
    assert python(code) == "[1, 4, 3]"


def test_it_takes_the_same_inputs_as_xla():
    text = entry(
        "x = (f32[<=9], s8[2]) parameter(0)",
        "c = bf16[30] constant({...})",
        "r = ((f32[<=9], s8[2]), bf16[30]) tuple(x, c)",
    )
    ours, theirs = (hl.run(text, on=on, seed=3, constants="random") for on in ("reference", "cpu"))
    for a, b in zip(ours.outputs, theirs.outputs, strict=True):
        assert (a.dtype, a.tolist()) == (b.dtype, b.tolist())


def test_outputs_are_the_callers_own():
    data = np.ones(2, np.float32)
    (output,) = run(entry("x = f32[2] parameter(0)"), [data]).outputs
    output[:] = 5
    assert data.tolist() == [1, 1]


def test_a_wrong_module_is_refused_even_unchecked():
    with pytest.raises(hl.HloLabError, match=r"shape\.negate"):
        run(NEGATE.replace("y = f32[2]", "y = f32[3]"), check=False)


def test_the_limit_on_steps_blames_the_loop():
    error = failure(ENDLESS, [0], on=hl.Reference(max_steps=100))
    assert error.instruction == "loop"
    assert "hl.Reference(max_steps=" in str(error)


def test_the_timeout():
    error = failure(ENDLESS, [0], on=hl.Reference(max_steps=None), timeout=0.2)
    assert "timeout of 0.2 s" in str(error)


def test_memory_is_freed_after_its_last_use():
    chain = [
        "v0 = f32[1000] parameter(0)",
        *(f"v{n + 1} = f32[1000] negate(v{n})" for n in range(200)),
    ]
    assert run(entry(*chain), on=hl.Reference(max_bytes=100_000)).outputs[0].shape == (1000,)
    everything = (
        f"r = ({', '.join(['f32[1000]'] * 200)}) tuple({', '.join(f'v{n}' for n in range(200))})"
    )
    assert "the limit is 97.7 KiB" in str(
        failure(entry(*chain, everything), on=hl.Reference(max_bytes=100_000))
    )


@pytest.mark.parametrize(
    "line",
    [
        "f32[1000000,1000000] broadcast(z), dimensions={}",
        "f32[1000000000000] iota(), iota_dimension=0",
        "f32[1] reduce-window(x, z), window={size=1000000000000 pad=0_999999999999}, to_apply=sum",
    ],
)
def test_more_than_the_host_has_is_refused(line):
    reducer = "sum { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] add(a, b) }\n"
    error = failure(
        entry("z = f32[] constant(0)", "x = f32[1] constant({1})", f"r = {line}", before=reducer)
    )
    assert error.instruction == "r"
    assert "memory" in str(error)


def test_calls_nested_too_deeply():
    calls = "c0 { ROOT a = f32[] parameter(0) }\n" + "".join(
        f"c{n + 1} {{ a = f32[] parameter(0) ROOT b = f32[] call(a), to_apply=c{n} }}\n"
        for n in range(2000)
    )
    text = entry("x = f32[] parameter(0)", "r = f32[] call(x), to_apply=c2000", before=calls)
    assert "nested deeper" in str(failure(text))


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("f32[] frobnicate(x)", "opcode frobnicate, which hlo-lab does not know"),
        ('f32[] custom-call(x), custom_call_target="mine"', 'hl.register_custom_call("mine"'),
    ],
)
def test_what_has_no_value_is_named_unless_it_is_dead(line, reason):
    error = failure(entry("x = f32[] parameter(0)", f"r = {line}"))
    assert (error.instruction, reason in str(error)) == ("r", True)
    assert run(entry("ROOT x = f32[] parameter(0)", f"r = {line}"), [2]).outputs == [2]


def test_a_reducer_with_control_flow_is_applied_element_by_element():
    callees = """first { t = (f32[], f32[]) parameter(0) ROOT a = f32[] get-tuple-element(t), index=0 }
second { t = (f32[], f32[]) parameter(0) ROOT b = f32[] get-tuple-element(t), index=1 }
larger {
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  p = pred[] compare(a, b), direction=GT
  t = (f32[], f32[]) tuple(a, b)
  ROOT c = f32[] conditional(p, t, t), true_computation=first, false_computation=second
}
"""
    lines = "x = f32[2,3] parameter(0)", "z = f32[] constant(-inf)"
    text = entry(*lines, "r = f32[2] reduce(x, z), dimensions={1}, to_apply=larger", before=callees)
    assert run(text, [[[1, 5, 2], [-3, -1, -2]]]).outputs[0].tolist() == [5, -1]


def test_sums_are_accumulated_wide():
    reducer = "sum { a = bf16[] parameter(0) b = bf16[] parameter(1) ROOT c = bf16[] add(a, b) }\n"
    lines = "x = bf16[1000] parameter(0)", "z = bf16[] constant(0)"
    text = entry(*lines, "r = bf16[] reduce(x, z), dimensions={0}, to_apply=sum", before=reducer)
    assert run(text, [[1] * 1000]).outputs == [1000]


def test_a_bitcast_goes_by_the_tiles():
    """The layout is the one worked through in XLA's page on tiled layouts."""
    text = entry("x = s32[3,5]{1,0:T(2,2)} parameter(0)", "r = s32[24]{0} bitcast(x)")
    data = np.arange(1, 16, dtype=np.int32).reshape(3, 5)
    (memory,) = run(text, [data]).outputs
    assert memory[17] == data[2, 3]
    assert memory[:8].tolist() == [1, 2, 6, 7, 3, 4, 8, 9]
    back = entry("x = s32[24]{0} parameter(0)", "r = s32[3,5]{1,0:T(2,2)} bitcast(x)")
    assert run(back, [memory]).outputs[0].tolist() == data.tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_steps": 0}, "max_steps="),
        ({"max_bytes": "1G"}, "max_bytes="),
        ({"padding": None}, "padding="),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(hl.HloLabError, match=message):
        hl.Reference(**options)


@pytest.mark.parametrize("path", shared_files("hazards/*/*.hlo"))
def test_hazards(path):
    with pytest.raises(hl.HloLabError, match=rf"{path.name}:\d+: error"):
        run(path, timeout=1)


def test_a_comparator_with_bitcasts_is_applied_to_whole_arrays():
    callee = """by_bits {
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  i = s32[] bitcast(a)
  j = s32[] bitcast(b)
  ROOT c = pred[] compare(i, j), direction=LT
}
"""
    lines = "x = f32[5000] parameter(0)", "r = f32[5000] sort(x), dimensions={0}, to_apply=by_bits"
    data = np.random.default_rng(0).random(5000, np.float32)
    (found,) = run(entry(*lines, before=callee), [data], on=hl.Reference(max_steps=1000)).outputs
    np.testing.assert_array_equal(found, np.sort(data))
