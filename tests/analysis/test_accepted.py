"""Odd text that XLA accepts has no error, prints as XLA reads it, and has XLA's value."""

import numpy as np
import pytest

import hlo_lab as hl
from support import SUM, entry, xla_text

X = "x = f32[4] parameter(0)"
T = "t = token[] after-all()"
V = np.float32([1, 2, 3, 4])
FLIP = "flip {\n a = f32[4] parameter(0)\n ROOT b = f32[4] negate(a)\n}\n"
IN_A_TUPLE = SUM.replace("ROOT c", "c").replace("\n}", "\n ROOT d = (f32[]) tuple(c)\n}")
MAIN = f" {{\n {X}\n ROOT r = f32[4] call(x), to_apply=flip\n}}\n"


def codes(module, severity):
    return [found.code for found in hl.check(module) if found.severity == severity]


RUNNABLE = {
    "no ENTRY, scheduled": (f"HloModule m, is_scheduled=true\n{FLIP}main{MAIN}", -V),
    "no ENTRY, numbered": (f"HloModule m\n{FLIP}main.7{MAIN}", -V),
    "no ENTRY, named as the module": (f"HloModule f.7\n{SUM}{FLIP}f.7{MAIN}", -V),
    "comments everywhere": (f"/* a */ HloModule m\n{FLIP}ENTRY /* b */ main{MAIN}/* c */\n", -V),
    "a signature with no colon": (f"HloModule m\n{FLIP}ENTRY main (x f32[4]) -> f32[4]{MAIN}", -V),
    "a scalar literal": (entry(X, "c = f32[4] constant(10)", "r = f32[4] add(x, c)"), [11, 2, 3, 4]),
    "a scalar for a matrix": (entry(X, "c = pred[2,2]{0,1} constant(true)"), [[1, 0], [0, 0]]),
    "a scalar in a tuple": (entry(X, "c = (s32[2], f32[]) constant((-3, 1))"), [-3, 0]),
    "overridden shapes": (entry(X, "t = () after-all()", "r = s32[] add-dependency(x, t)"), V),
    "surplus operands": (entry(X, "z = s32[] constant(0)", "r = f32[4] fusion(x, z), kind=kLoop, calls=flip", before=FLIP), -V),
    "one reduction in a tuple": (entry(X, "z = f32[] constant(0)", "r = (f32[]) reduce(x, z), dimensions={0}, to_apply=sum", before=IN_A_TUPLE), 10),
    "one window in a tuple": (entry(X, "z = f32[] constant(0)", "r = (f32[3]) reduce-window(x, z), window={size=2}, to_apply=sum", before=IN_A_TUPLE), [3, 5, 7]),
    "an empty transform": (entry(X, "c = c64[0] constant({})", "r = c64[0] fft(c), fft_type=FFT, fft_length={1}"), []),
}  # fmt: skip


@pytest.mark.parametrize("name", RUNNABLE)
def test_it_prints_runs_and_traces(name):
    text, expected = RUNNABLE[name]
    module = hl.load(text)
    assert codes(module, "error") == []
    assert xla_text(module.to_text()) == xla_text(text)
    np.testing.assert_array_equal(hl.run(module, [V]).outputs[0], expected)
    np.testing.assert_array_equal(hl.trace(module, [V]).outputs[0], expected)


@pytest.mark.parametrize(
    "lines",
    [
        ["s = f32[4] send(x, t), channel_id=1", "d = (f32[4], token[]) send-done(s), channel_id=1"],
        ["r = (f32[4], token[]) recv(t), channel_id=1", "d = f32[9] recv-done(r), channel_id=1"],
        ["i = (f32[4]) infeed(t)", "o = () outfeed(x, t)"],
    ],
)
def test_transfers_get_the_shapes_that_xla_gives_them(lines):
    text = entry(X, T, *lines)
    module, theirs = hl.load(text), hl.load(xla_text(text))
    assert codes(module, "error") == []
    assert [found.code for found in module.findings] == ["syntax.overridden-shape"] * 2
    for instruction in module.instructions:
        assert instruction.shape.text(layout=False) == theirs[instruction.name].shape.text(
            layout=False
        )
    assert xla_text(module.to_text()) == xla_text(text)


def test_a_shape_is_overridden_by_one_that_was_left_out():
    text = entry(X, T, "y = negate(x)", "r = s32[] add-dependency(y, t)")
    assert codes(text, "error") == []
    assert xla_text(hl.load(text).to_text()) == xla_text(text)
    np.testing.assert_array_equal(hl.trace(text, [V]).outputs[0], -V)


@pytest.mark.parametrize(
    ("constant", "warnings", "errors"),
    [
        ("f32[3] constant(7)", ["constant.scalar"], []),
        ("f32[3] constant(0)", [], []),
        ("f32[1,1] constant(7)", [], []),
        ("f32[0] constant(7)", [], ["shape.constant"]),
        ("c64[2] constant((1, 2))", [], ["shape.constant"]),
        ("s8[2] constant(300)", [], ["shape.constant"]),
        ("f32[2] constant({7})", [], ["shape.constant"]),
    ],
)
def test_a_scalar_literal_that_would_mislead(constant, warnings, errors):
    text = entry(f"c = {constant}")
    assert (codes(text, "warning"), codes(text, "error")) == (warnings, errors)


@pytest.mark.parametrize(
    "lines",
    [
        ["r = f32[5] bitcast(x)"],
        ["c = c64[4] convert(x)", "r = c64[4] fft(c), fft_type=FFT, fft_length={8}"],
        ["c = c64[4] convert(x)", "r = c64[4] fft(c), fft_type=IFFT, fft_length={2}"],
        ["r = f32[4] all-reduce(x), to_apply=whole"],
        ["s = (f32[4]) tuple(x)", "r = u32[2] rng-bit-generator(s), algorithm=rng_default"],
        ["s = (f32[4], u32[], token[]) send(x, x)", "r = token[] send-done(s)"],
        [
            "i = s32[4,1] iota(), iota_dimension=0",
            "r = f32[4] gather(x, i), offset_dims={}, collapsed_slice_dims={}, start_index_map={0}, "
            "operand_batching_dims={0}, start_indices_batching_dims={0}, index_vector_dim=1, "
            "slice_sizes={1}",
        ],
    ],
)
def test_what_has_no_defined_value_is_a_warning_and_does_not_run(lines):
    text = entry(X, *lines, before=SUM.replace("sum", "whole").replace("[]", "[4]"))
    assert (codes(text, "warning"), codes(text, "error")) == (["value.undefined"], [])
    for verb in (hl.run, hl.trace):
        with pytest.raises(hl.HloLabError, match="no defined value"):
            verb(text)


@pytest.mark.parametrize(
    "text",
    [
        f"HloModule f.9\n{SUM.replace('sum', 'sum.3')}",
        f"HloModule f.9, is_scheduled=true\n{FLIP}",
        f"HloModule f\n{FLIP}{SUM.replace('sum', 'sum.3')}",
    ],
)
def test_an_old_dump_that_stops_before_its_entry_is_still_an_error(text):
    assert codes(text, "error") == ["syntax.cut-short"]


def test_the_results_of_a_start_may_come_one_by_one():
    both = "both {\n a = f32[4] parameter(0)\n ROOT b = (f32[4], f32[4]) tuple(a, a)\n}\n"
    text = entry(
        X,
        "s = ((f32[4]), (f32[4]), s32[]) async-start(x), calls=both",
        "u = ((f32[4]), (f32[4], f32[4]), s32[]) async-update(s)",
        "d = (f32[4], f32[4]) async-done(u)",
        before=both,
    )
    assert codes(text, "error") == []
    np.testing.assert_array_equal(hl.trace(text, [V]).outputs, [V, V])
