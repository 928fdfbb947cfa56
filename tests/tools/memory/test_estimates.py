import pytest

import hlo_lab as hl
from support import entry, shared, shared_files

V = "f32[256]"
KIB = 1024


def live(*lines, **parts):
    return [size / KIB for size in hl.memory(entry(*lines, **parts), estimate=True).live.bytes]


def test_a_value_lives_to_its_last_use_and_may_then_be_overwritten():
    start = f"x = {V} parameter(0)", f"a = {V} exponential(x)"
    assert live(*start, f"b = {V} negate(a)", f"c = {V} negate(b)") == [1, 2, 2, 2]
    assert live(*start, f"b = {V} negate(a)", f"c = {V} add(a, b)") == [1, 2, 3, 3]
    assert live(*start, f"b = {V} reverse(a), dimensions={{0}}", f"c = {V} negate(b)") == [
        1,
        2,
        3,
        2,
    ]


def test_a_tuple_keeps_only_the_element_that_is_used():
    assert live(
        f"x = {V} parameter(0)",
        f'pair = ({V}, f32[512]) custom-call(x), custom_call_target="f"',
        f"first = {V} get-tuple-element(pair), index=0",
        f"y = {V} reverse(first), dimensions={{0}}",
    ) == [1, 4, 2, 3]


@pytest.mark.parametrize(
    "header", [", input_output_alias={ {}: (0, {}, may-alias) }", ", buffer_donor={ (0, {}) }"]
)
def test_an_output_takes_a_donated_argument(header):
    lines = f"x = {V} parameter(0)", f"y = {V} negate(x)"
    assert (live(*lines), live(*lines, header=header)) == ([1, 2], [1, 1])


def test_donation_is_advised_only_where_it_is_missing():
    lines = "x = f32[1048576] parameter(0)", "y = f32[1048576] negate(x)"
    assert "donate" in hl.memory(entry(*lines), estimate=True).advice[0]
    assert not hl.memory(entry(*lines, header=", buffer_donor={ (0, {}) }"), estimate=True).advice


def test_an_asynchronous_op_holds_its_operand_until_it_is_done():
    assert live(
        f"x = {V} parameter(0)",
        f"a = {V} negate(x)",
        f"start = ({V}, f32[512]) all-gather-start(a), dimensions={{0}}",
        f"other = {V} negate(x)",
        "done = f32[512] all-gather-done(start)",
        f"both = (f32[512], {V}) tuple(done, other)",
    ) == [1, 2, 4, 5, 5, 4]


def test_the_update_of_a_wrapped_asynchronous_op_defines_no_buffer():
    """In XLA's dataflow analysis, `kAsyncUpdate` forwards all of its operand."""
    state = f"(({V}), f32[128], s32[0])"
    assert live(
        f"x = {V} parameter(0)",
        f"start = {state} slice-start(x), slice={{[0:128]}}",
        f"update = {state} slice-update(start)",
        "done = f32[128] slice-done(update)",
    ) == [1, 1.5, 1.5, 1.5]


def test_tuples_may_nest_deeper_than_their_shapes_say():
    chain = [f"t{n + 1} = ({V}) tuple(t{n})" for n in range(2000)]
    assert max(live(f"t0 = {V} parameter(0)", *chain)) == 1


def test_tiles_count_and_other_memories_do_not():
    found = hl.memory(
        entry(
            "x = f32[4096,1]{1,0:T(8,128)} parameter(0)",
            "near = f32[4096,1]{1,0:T(8,128)S(1)} copy(x)",
        )
    )
    assert (found.peak_bytes, found.padding_bytes) == (4096 * 128 * 4, 4096 * 127 * 4)
    assert set(found.origins.values()) == {"estimate"}
    assert "from 1 to 128" in found.advice[0]


def test_deep_and_circular_calls_end():
    def calling(name, callee):
        return f"{name} {{\n p = {V} parameter(0)\n ROOT r = {V} call(p), to_apply={callee}\n}}\n"

    before = calling("c0", "c0") + "".join(calling(f"c{n + 1}", f"c{n}") for n in range(2000))
    assert (
        max(live(f"x = {V} parameter(0)", f"y = {V} call(x), to_apply=c2000", before=before)) == 2
    )


def test_a_fragment_is_estimated_and_says_why():
    found = hl.memory(shared("pastes/fragment.md"))
    assert found.buffers.bytes[0] == 21_600_000_000
    assert "could not be compiled" in found.notes[0]


@pytest.mark.parametrize("path", shared_files("corpus/*100/**/*after_optimizations.txt"))
def test_the_estimate_is_near_xla_on_gpu_dumps(path):
    is_scheduled = "is_scheduled=true" in path.read_text()
    assert hl.memory(path, estimate=True).peak_bytes == pytest.approx(
        hl.memory(path).live.bytes.max(), rel=0.05 if is_scheduled else 0.3
    )
