"""A start and its done give what the plain op gives; sends reach their receivers."""

import pytest

import hlo_lab as hl
from hlo_lab.transforms.runnable import judge
from support import SUM, entry

X = "x = f32[4] parameter(0)"
INPUTS = hl.PerDevice([[[1, 2, 3, 4]], [[50, 60, 70, 80]]])
TWICE = "twice {\n a = f32[4] parameter(0)\n ROOT b = f32[4] add(a, a)\n}\n"
PAIRS = "frontend_attributes={_xla_send_recv_source_target_pairs=%s}"


def run(*lines, inputs=INPUTS):
    found = hl.run(entry(X, *lines, before=SUM + TWICE), inputs, on="reference")
    return [[(x.dtype, x.tolist()) for x in outputs] for outputs in found.per_device]


def faults(*lines):
    return [x.message for x in judge(hl.load(entry(X, *lines, before=SUM + TWICE)).ir).errors]


@pytest.mark.parametrize(
    ("shape", "opcode", "attributes"),
    [
        ("f32[2]", "slice", "slice={[0:4:2]}"),
        ("bf16[4]", "convert", "metadata={}"),
        ("f32[2]", "reduce-scatter", "replica_groups={{0,1}}, dimensions={0}, to_apply=sum"),
        ("f32[4]", "all-to-all", "replica_groups={{0,1}}, dimensions={0}"),
        ("f32[4]", "collective-broadcast", "replica_groups={{1,0}}"),
        ("f32[8]", "all-gather", "replica_groups={{1,0}}, dimensions={0}"),
        ("f32[4]", "collective-permute", "source_target_pairs={{1,0}}"),
        ("f32[4]", "custom-call", 'custom_call_target="MoveToHost"'),
        ("f32[4]", "fusion", "kind=kLoop, calls=twice"),
        ("f32[4]", "call", "to_apply=twice"),
    ],
)
def test_a_start_and_its_done_give_what_the_plain_op_does(shape, opcode, attributes):
    paired = run(
        f"s = ((f32[4]), {shape}, s32[]) {opcode}-start(x), {attributes}",
        f"ROOT y = {shape} {opcode}-done(s)",
    )
    assert paired == run(f"ROOT y = {shape} {opcode}(x), {attributes}")


@pytest.mark.parametrize(
    "lines",
    [
        ["s = (f32[4], f32[4], u32[]) async-start(x), calls=twice"],
        ["s = ((f32[4]), (), s32[]) call-start(x), to_apply=twice"],
        [
            "t = ((), (), ()) async-start(), calls=twice",
            "s = ((f32[4]), (), ()) async-update(t, x)",
        ],
        [
            "t = ((f32[4]), (), s32[]) call-start(x), to_apply=twice",
            "u = ((f32[4]), f32[4], s32[]) call-update(t, x)",
            "s = ((f32[4]), f32[4], s32[]) call-update(u)",
        ],
    ],
    ids=["bare operand", "result at the end", "operand later", "result at an update"],
)
def test_what_is_bound_when(lines):
    assert run(*lines, "ROOT y = f32[4] async-done(s)") == run("ROOT y = f32[4] add(x, x)")


def test_an_operand_that_never_comes():
    with pytest.raises(hl.BackendError, match=r"y .*still lacks 1 operand"):
        run("s = ((), f32[4], s32[]) async-start(), calls=twice", "y = f32[4] async-done(s)")


def test_a_wrapped_collective_tells_the_number_of_devices():
    start = "s = ((f32[4]), f32[4]) all-to-all-start(x), replica_groups=[1,4]<=[4], dimensions={0}"
    found = run(start, "ROOT y = f32[4] all-to-all-done(s)", inputs=[[1, 2, 3, 4]])
    assert [values for ((_, values),) in found] == [[n] * 4 for n in (1, 2, 3, 4)]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("((f32[4]), f32[3], s32[]) slice-start(x), slice={[0:2]}", "element 1 is f32[2]"),
        ("((f32[4]), f32[9], s32[]) slice-start(x), slice={[0:9]}", "9"),
        ("((f32[4]), f32[4], s32[]) slice-start(x)", "needs the attribute slice="),
        ("((f32[4]), f32[], s32[]) async-start(x), calls=sum", "to sum, which takes 2"),
        ("((f32[4]), f32[4], s32[]) async-start(x)", "needs the attribute calls="),
        ("f32[4] async-done(x)", "the tuple that its start gives"),
        ("(f32[4], f32[5], u32[]) copy-start(x)", "element 1 is f32[4]"),
        ("(f32[4], u32[], token[]) send(x, x), channel_id=1", "needs token[]"),
        ("(f32[4], u32[], token[]) recv(), channel_id=1", "needs a token"),
        ("(f32[4], token[]) infeed(x)", "needs token[]"),
    ],
)
def test_faults(line, message):
    (found,) = faults(f"ROOT y = {line}")
    assert message in found


def test_the_forms_of_earlier_years():
    assert not faults(
        "c = (f32[4], u32[]) copy-start(x)",
        "d = f32[4] copy-done(c)",
        "s = (f32[4], u32[]) send(x), channel_id=1",
        "t = () send-done(s), channel_id=1",
        "r = (f32[4], u32[]) recv(), channel_id=2",
        "q = f32[4] recv-done(r), channel_id=2",
        "i = f32[4] infeed()",
        "o = () outfeed(x)",
        "a = (f32[4], f32[4]) all-reduce-start(x), to_apply=sum",
        "b = f32[4] all-reduce-done(a)",
    )


def transfer(attributes):
    channel = ", channel_id=1" if "channel_id" in attributes else ""
    return (
        "t = token[] after-all()",
        f"s = (f32[4], u32[], token[]) send(x, t), {attributes}",
        "sent = token[] send-done(s)",
        f"r = (f32[4], u32[], token[]) recv(sent), {attributes}",
        f"got = (f32[4], token[]) recv-done(r){channel}",
        "ROOT y = f32[4] get-tuple-element(got), index=0",
    )


@pytest.mark.parametrize("channel", ["", ", channel_id=1"])
@pytest.mark.parametrize("pairs", ["{{0,1},{1,0}}", "{{1,0}}", "{{1,1}}"])
def test_a_send_and_a_recv_are_a_permute(pairs, channel):
    wanted = run(f"ROOT y = f32[4] collective-permute(x), source_target_pairs={pairs}{channel}")
    assert run(*transfer(PAIRS % pairs + channel)) == wanted
    assert run(*transfer(PAIRS % f'"{pairs}"' + channel)) == wanted


@pytest.mark.parametrize(
    ("attributes", "message"),
    [("channel_id=1, is_host_transfer=true", "on the host"), ("channel_id=1", "which device")],
)
def test_a_transfer_with_no_other_end(attributes, message):
    with pytest.raises(hl.BackendError, match=rf"run\.unsupported.*{message}"):
        run(*transfer(attributes))
