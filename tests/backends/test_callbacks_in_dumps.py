"""Python callbacks in a dump, which has lost their functions."""

import jax
import numpy as np
import pytest

import hlo_lab as hl
from hlo_lab.backends.options import RunOptions
from hlo_lab.backends.xla.program import Request, lower, prepare
from hlo_lab.backends.xla.run import program_of
from hlo_lab.ops.custom_calls import registered
from support import entry

TARGET = "xla_ffi_python_cpu_callback"
X = np.arange(6, dtype=np.float32).reshape(2, 3)
PARAMETER = "x = f32[2,3] parameter(0)"
on_both = pytest.mark.parametrize("on", ["cpu", "reference"])


@pytest.fixture(autouse=True)
def nothing_stays_registered(monkeypatch):
    monkeypatch.setattr(registered, "FUNCTIONS", {})


def call(operands, index=0, target=TARGET):
    return (
        f'custom-call({operands}), custom_call_target="{target}", '
        f"api_version=API_VERSION_TYPED_FFI, backend_config={{index = {index} : ui64}}"
    )


def program(x):
    jax.debug.print("{}", x, ordered=True)
    jax.debug.print("{}", x)
    first = jax.pure_callback(np.transpose, x.T, x)
    return first.T + jax.pure_callback(np.negative, x, x)


def dumps():
    lowered = jax.jit(program).lower(X)
    return {
        "hlo": lowered.as_text("hlo"),
        "stablehlo": lowered.as_text(),
        "optimised": lowered.compile().as_text(),
        "gpu": lowered.as_text("hlo").replace("python_cpu", "python_gpu"),
    }


@on_both
def test_each_form_of_dump(on, capsys):
    for form, text in dumps().items():
        target = TARGET.replace("cpu", "gpu") if form == "gpu" else TARGET
        module = hl.load(text)
        with pytest.raises(hl.BackendError, match=rf'register_custom_call\("{target}\[[23]\]", '):
            hl.run(module, [None, X], on=on)
        hl.register_custom_call(f"{target}[2]", np.transpose)
        hl.register_custom_call(target, lambda x: 10 * x)
        run = hl.run(module, [None, X], on=on)
        np.testing.assert_array_equal(run.outputs[1], 11 * X)
        assert any(note.startswith("Dropped") for note in run.notes)
        assert not [x for x in hl.check(module) if x.severity != "note"]
        assert "unknown" not in repr(hl.cost(module))
        hl.register_custom_call(f"{target}[2]", None)
        hl.register_custom_call(target, None)
    assert capsys.readouterr().out == ""


@on_both
@pytest.mark.parametrize("check", [True, False])
def test_the_error_says_what_to_call(on, check):
    advice = (
        f'hl.register_custom_call("{TARGET}", function) with a function that takes f32[2,3] and '
        "returns s32[]"
    )
    with pytest.raises(hl.BackendError) as caught:
        hl.run(entry(PARAMETER, f"r = s32[] {call('x')}"), on=on, check=check)
    assert advice in str(caught.value)


@on_both
def test_a_function_is_needed_only_where_the_run_goes(on):
    branches = (
        f"calls {{\n{PARAMETER}\nROOT r = f32[2,3] {call('x')}\n}}\n"
        f"copies {{\n{PARAMETER}\nROOT r = f32[2,3] copy(x)\n}}\n"
    )
    chosen = "r = f32[2,3] conditional(p, x, x), true_computation=calls, false_computation=copies"
    module = hl.load(entry(PARAMETER, "p = pred[] parameter(1)", chosen, before=branches))
    np.testing.assert_array_equal(hl.run(module, [X, False], on=on).outputs[0], X)
    with pytest.raises(hl.BackendError, match="register_custom_call") as caught:
        hl.run(module, [X, True], on=on)
    assert caught.value.instruction == "calls/r"


@on_both
@pytest.mark.parametrize("function", [lambda x: -x, lambda token, x: (token, -x)])
def test_the_old_target_with_an_address_a_token_and_layouts(on, function):
    text = entry(
        PARAMETER,
        "address = u64[] constant(140234567890123)",
        "t = token[] after-all()",
        "c = (token[], f32[2,3]{0,1}) custom-call(address, t, x), "
        'custom_call_target="xla_python_gpu_callback", api_version=API_VERSION_STATUS_RETURNING, '
        'operand_layout_constraints={u64[], token[], f32[2,3]{0,1}}, backend_config="140234567890123"',
        "r = f32[2,3] get-tuple-element(c), index=1",
    )
    hl.register_custom_call("xla_python_gpu_callback[140234567890123]", function)
    np.testing.assert_array_equal(hl.run(text, [X], on=on).outputs[0], -X)


@on_both
def test_a_function_may_tell_callbacks_apart_itself(on):
    text = entry(PARAMETER, f"a = f32[2,3] {call('x', 3)}", f"b = (f32[2,3]) {call('a', 2**60)}")
    hl.register_custom_call(TARGET, lambda x, backend_config: x * min(backend_config["index"], 5))
    np.testing.assert_array_equal(hl.run(text, [X], on=on).outputs[0], X * 15)


@on_both
def test_a_print_takes_only_a_function_of_its_own(on):
    text = entry(
        PARAMETER, f"p = () {call('x', 1)}, custom_call_has_side_effect=true", "r = () tuple()"
    )
    seen = []
    hl.register_custom_call(TARGET, seen.append)
    hl.run(text, [X], on=on)
    assert not seen
    hl.register_custom_call(f"{TARGET}[1]", seen.append)
    hl.run(text, [X], on=on)
    np.testing.assert_array_equal(seen, [X])


@on_both
def test_a_result_that_misfits(on):
    hl.register_custom_call(TARGET, lambda x: x[0])
    with pytest.raises(hl.BackendError, match=r"r needs f32\[2,3\] .* but got f32\[3\]"):
        hl.run(entry(PARAMETER, f"r = f32[2,3] {call('x')}"), on=on)


def on_a_tpu(root):
    host = (
        "is_host_transfer=true, "
        'frontend_attributes={_xla_host_transfer_handler_name="pjrt_rendezvous"}'
    )
    return entry(
        PARAMETER,
        "t = token[] after-all()",
        f"send = (f32[2,3], u32[], token[]) send(x, t), channel_id=2, {host}",
        f"sent = token[] send-done(send), channel_id=2, {host}",
        f"recv = (f32[], u32[], token[]) recv(sent), channel_id=3, {host}",
        f"done = (f32[], token[]) recv-done(recv), channel_id=3, {host}",
        "data = f32[] get-tuple-element(done), index=0",
        "after = token[] get-tuple-element(done), index=1",
        root,
    )


@on_both
def test_a_tpus_print_is_dropped_but_no_result_is_made_up(on):
    run = hl.run(on_a_tpu("r = (token[], f32[2,3]) tuple(after, x)"), [X], on=on)
    np.testing.assert_array_equal(run.outputs[1], X)
    assert any("was dropped" in note for note in run.notes)
    with pytest.raises(hl.BackendError, match=r"recv.* needs a"):
        hl.run(on_a_tpu("r = f32[] negate(data)"), [X], on=on)


def test_each_platform_gets_its_own_target():
    def text_for(platform, root):
        module = hl.load(entry(PARAMETER, root)).ir
        return lower(prepare(module, True, str, Request(platform)), {}).text

    assert "xla_ffi_python_gpu_callback" in text_for("cuda", f"r = f32[] {call('x')}")
    assert "custom-call" not in text_for("tpu", f"r = () {call('x')}")
    with pytest.raises(hl.BackendError, match="cannot call from a TPU"):
        text_for("tpu", f"r = f32[] {call('x')}")


def test_custom_partitioning_is_refused():
    root = 'r = f32[2,3] custom-call(x), custom_call_target="CustomSPMDPartitioning"'
    with pytest.raises(hl.BackendError, match="r is JAX's custom_partitioning"):
        hl.run(entry(PARAMETER, root))


def test_a_reproducer_has_no_print():
    module = hl.load(entry(PARAMETER, "t = token[] after-all()", f"r = (token[]) {call('t, x')}"))
    text = program_of(module.ir, None, hl.Xla(), RunOptions()).text
    assert "custom-call" not in text
    assert hl.run(text).outputs == [None]
